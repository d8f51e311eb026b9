"""Sizes that clash. onnxruntime is the judge of each example."""

import re

import numpy as np
import pytest

import textir
from tests.sampling.test_sizes import BRANCHES, CACHE, GROUPED, PICTURE, SQUEEZING
from tests.support import cli, model, run, write
from textir.checking.model import all_problems
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session

JOINED = (
    "g (float[b,seq] x, float[b,past] c) => (float[?,?] y) {{ k = Concat <axis = 1> (c, x) {} }}"
)
STRIDED = """
g (float[b,1,H] x) => (float[?,?,?] y) {{
  half = MaxPool <kernel_shape = [2], strides = [2]> (x)
  quarter = MaxPool <kernel_shape = [2], strides = [2]> (half)
  {}
}}"""


def problems(text):
    return textir.check(model(text))


@pytest.mark.parametrize(
    ("text", "demand"),
    [
        (JOINED.format("y = Add (k, x)"), "past + seq must broadcast with seq"),
        (JOINED.format("y = Concat <axis = 0> (k, x)"), "past must be 0"),
        (JOINED.format("t = Transpose (c)  y = MatMul (k, t)"), "seq must be 0"),
        (STRIDED.format("y = Add (half, quarter)"), "H // 2 must broadcast with H // 4"),
    ],
)
def test_a_clash_is_shown_with_sizes_at_which_the_model_fails(text, demand):
    (problem,) = problems(text)
    assert (problem.severity, problem.subject.outputs[0].name) == ("warning", "y")
    assert f"at most sizes: {demand}; at " in problem
    sizes = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", problem)}
    graph = model(text)
    feed = {t.name: np.ones([sizes.get(d, d) for d in t.shape], "f") for t in graph.inputs}
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(graph, feed)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PICTURE.replace("N,C,", "N,4,"), "float[2,3,40,1]): a size of 4 must be 3"),
        (
            "g (float[N,4] x) => (float[N,5] y) <int64[2] s = {0, 5}> { y = Reshape (x, s) }",
            "a size of 4 must be 5",
        ),
        (
            "g (float[N] x, float[1] e) => (float[?] y) "
            "{ k = Concat <axis = 0> (x, e)  y = MatMul (k, x) }".replace("float[?]", "float"),
            "N + 1 must be N",
        ),
    ],
)
def test_a_demand_that_never_holds_is_an_error(text, words):
    (problem,) = problems(text)
    assert problem.severity == "error"
    assert problem.endswith(words)


@pytest.mark.parametrize(
    "text",
    [
        *(CACHE, GROUPED, PICTURE, BRANCHES, SQUEEZING),
        CACHE.replace('"past + seq"', "total"),
        JOINED.format("y = Add (c, x)"),
        STRIDED.format("up = Concat <axis = 2> (half, half)  y = Add (up, x)"),
        BRANCHES.replace("[N,T]", "[N,13]")
        .replace("q = MatMul (x, v)", "s = Constant <value_ints = [0, 1]> ()  q = Reshape (x, s)")
        .replace("y = If", "never = Constant <value = bool {1}> ()  y = If")
        .replace("> (c)", "> (never)"),
    ],
)
def test_what_may_be_meant_is_no_problem(text):
    assert problems(text) == []


def test_an_output_that_is_declared_as_another_expression():
    write("m.onnx", CACHE.replace('"past + seq",4] y', "seq,4] y"))
    said = cli("check", "m.onnx").out
    assert "its dim 1 is 448 at seq=192, past=256" in said
    remedy = re.search("`(.*)` restates it", said)[1]
    assert "no problems" in cli("apply", "m.onnx", "-c", f"{remedy}; check").out


def test_declared_numbers_do_not_hide_a_dim_without_a_name():
    (problem,) = problems(
        "g (float[?,4] x) => (float[1,4] y) <float[1,4] t> { t = Abs (x) y = Neg (t) }"
    )
    assert "its dim 0 is 3 at x.shape[0]=3" in problem


def test_a_label_that_the_graph_overrules():
    write(
        "m.onnxtxt", textir.to_text(model(CACHE.replace('"past + seq"] mask', '"past + 1"] mask')))
    )
    said = cli("check", "m.onnxtxt").out
    assert "warning: dim 1 of 'mask' must be past + seq, not past + 1" in said


def test_the_check_after_each_edit_is_that_of_the_whole_model():
    text = JOINED.format("a = Abs (x)  s = Add (a, x)  u = Neg (c)  y = Neg (u)")
    write("m.onnx", text.replace("float[?,?] y", "float[b,past] y"))
    session = Session(Console())
    run_commands(session, "open m.onnx; check")
    edits = {
        "a = Abs (k)": 1,
        "a = Relu (k)": 1,
        "a = Abs (x)": 0,
        "u = Neg (x)": 1,
        "a = Abs (c)": 0,  # then seq and past are one size
        "a = Neg (x)": 1,
    }
    for edit, count in edits.items():
        run_commands(session, edit)
        afresh = all_problems(session.graph.copy())
        assert session.state.known_problems == afresh, edit
        assert len(afresh) == count, edit


@pytest.mark.parametrize(
    ("text", "demands"),
    [
        (CACHE, []),
        (
            CACHE.replace('"past + seq"] mask', "total] mask"),
            ["past + seq must broadcast with total"],
        ),
        (
            CACHE.replace('"past + seq"] mask', '"past + 1"] mask'),
            ["dim 1 of 'mask' must be past + seq, not past + 1"],
        ),
        (
            PICTURE,
            [
                "C must be 3",
                "x.shape[2] must be 4 more than a multiple of 5 and at least 44",
                "x.shape[3] must be a multiple of 5",
            ],
        ),
        (
            GROUPED,
            [
                "width must be 16",
                "b must be 1, unless seq is 1 or total is seq",
                "total must be past + seq",
            ],
        ),
    ],
)
def test_info_says_what_the_graph_demands(text, demands):
    write("m.onnx", text)
    found = re.search(r"^demands(.*)^nodes", cli("apply", "m.onnx", "-c", "info").out, re.S | re.M)
    assert [line.strip() for line in (found[1] if found else "").splitlines()] == demands


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("u = MatMul (x, five)  y = MatMul (x, six)", "n must be 6, but for 'u' n must be 5"),
        (
            "u = MatMul (x, z)  k = Concat <axis = 0> (x, five)  y = MatMul (k, z)",
            "n + 5 must be m, but for 'u' n must be m",
        ),
    ],
)
def test_demands_that_clash_only_with_each_other(nodes, words):
    ends = "(float[n] x, float[m] z, float[5] five, float[6] six) => (float u, float y)"
    (problem,) = problems(f"g {ends} {{ {nodes} }}")
    assert problem.endswith(words)


@pytest.mark.parametrize(
    ("label", "nodes", "overruled"),
    [
        ("p + n", "y = Mul (mask, other)", ""),
        ("p + n", "m = Mul (mask, other)  k = Concat <axis = 0> (c, x)  y = Mul (k, m)", ""),
        ("p + 1", "m = Mul (mask, other)  k = Concat <axis = 0> (c, x)  y = Mul (k, m)", "n + p"),
        ("n - 1", "s = Slice (x, zero, last)  y = Mul (s, mask)", ""),
    ],
)
def test_a_label_is_overruled_only_by_the_dims_that_it_names(label, nodes, overruled):
    inputs = f'float[p] c, float[n] x, float["{label}"] mask, float[total] other'
    weights = "<int64[1] zero = {0}, int64[1] last = {-1}>"
    found = problems(f"g ({inputs}) => (float[?] y) {weights} {{ {nodes} }}")
    warning = f"warning: dim 0 of 'mask' must be {overruled}, not {label}, for the graph to run"
    assert found == [warning] * bool(overruled)


@pytest.mark.parametrize(("other", "count"), [("z", 0), ("x", 1)])
def test_a_name_that_stands_twice_ties_no_dims(other, count):
    ends = "(float[any,any] x, float[any,any] z) => (float[?,?] y) <int64[4] pads = {0, 0, 0, 1}>"
    nodes = f"k = Pad (x, pads)  y = Concat <axis = 0> (k, {other})"
    assert len(problems(f"g {ends} {{ {nodes} }}")) == count


@pytest.mark.parametrize(("start", "end", "count"), [(1, 10**9, 1), (0, 10**9, 0), (0, 77, 0)])
def test_a_far_end_hides_no_clash(start, end, count):
    ends = f"(float[n] x) => (float[?] y) <int64[1] a = {{{start}}}, int64[1] b = {{{end}}}>"
    assert len(problems(f"g {ends} {{ s = Slice (x, a, b)  y = Add (s, x) }}")) == count
