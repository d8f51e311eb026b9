"""Defaults, names of dims and look-alike nodes, each once taken for what it is not."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.support import assert_same_bits, cli, floats, model, names, ops, run, write

DROPOUT = "Dropout (x, ratio, training)"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"d = {DROPOUT}  y = Neg (d)", 1),
        (f"a = {DROPOUT}  b = {DROPOUT}  y = Sub (a, b)", 2),
        (
            f"""y = If (training) <then_branch = t () => (float[N] p) {{ d = {DROPOUT} p = Neg (d) }},
            else_branch = e () => (float[N] q) {{ q = Neg (x) }}>""",
            1,
        ),
    ],
)
def test_a_default_training_mode_is_not_its_value(body, left):
    signature = "g (float[N] x, bool training = {0}) => (float[N] y) <float ratio = {0.5}>"
    assert ops(textir.simplify(model(f"{signature} {{ {body} }}"))).count("Dropout") == left
    fixed = signature.replace(", bool training = {0}", "").replace("<", "<bool training = {0}, ")
    assert "Dropout" not in ops(textir.simplify(model(f"{fixed} {{ {body} }}")))


def test_remove_takes_an_input_with_a_default_for_an_input():
    text = "g (float[1] x = {1}) => (float[1] y) <float[1] k = {2}> { a = Mul (k, x) y = Neg (a) }"
    assert run(textir.remove(model(text), "a"), x=floats(5))[0] == -5


def test_a_pattern_constant_does_not_match_a_loops_carried_default():
    graph = model(
        """g (float x, int64 n) => (float y) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float s = {1}) => (bool d, float r)
          { d = Identity (c)  r = Mul (x, s) }> }"""
    )
    textir.rewrite(graph, "k = Constant <value_float = 1.0> () q = Mul (p, k)", "q = Identity (p)")
    assert "Mul" in ops(graph)


def test_dims_leaves_the_names_of_functions_and_subgraphs():
    text = """<ir_version: 10, opset_import: ["" : 18, "l" : 1]>
    g (float[N] x, float[2,3] z) => (int64[1] a, int64[1] b, int64[2,1] c) {
      a = l.f (x)
      row = ReduceMax <keepdims = 0> (z, zero)
      b = l.f (row)
      c = Scan (z) <num_scan_inputs = 1, body = s (float[N] r) => (int64[1] n) { n = Shape (r) }>
    }
    <domain: "l", opset_import: ["" : 18]>
    f (float[N] p) => (q) { q = Shape (p) }""".replace("c) {", "c) <int64[1] zero = {0}> {")
    graph = textir.simplify(textir.dims(model(text), N=5))
    feed = {"x": np.ones(5, "f"), "z": np.ones((2, 3), "f")}
    assert [value.tolist() for value in run(graph, feed)] == [[5], [3], [[3], [3]]]


def test_nodes_that_differ_in_omitted_inputs_and_output_count_stay_apart():
    text = """<ir_version: 9, opset_import: ["" : 13]> g (float[6] x) => (float[?] y, float[?] z)
    { a, b, c = Split (x)  d, e = Split (x, "")  y = Neg (c)  z = Abs (e) }"""
    x = floats(1, 2, 3, 4, 5, 6)
    assert_same_bits(run(textir.simplify(model(text)), x=x), run(model(text), x=x))


@pytest.mark.parametrize("pattern", ["a{99999999999}", "(" * 5000 + ")" * 5000, "(?P<"])
def test_a_regular_expression_that_cannot_be_compiled(pattern):
    with pytest.raises(textir.Error, match="bad regular expression"):
        textir.rename(model("g (float a) => (float b) { b = Neg (a) }"), pattern, "b", regex=True)


def test_merging_into_one_line_lists_puts_the_new_items_on_lines_of_their_own():
    write("a.onnxtxt", "g (float x) => (float y) <float k = {2}> { y = Mul (x, k) }")
    weights = ", ".join(f"float w{i} = {{{i}}}" for i in range(20))
    nodes = " ".join(f"v{i + 1} = Add (v{i}, w{i})" for i in range(20))
    write("b.onnx", f"h (float v0) => (float v20) <{weights}> {{ {nodes} }}")
    cli("apply", "a.onnxtxt", "-c", "merge b.onnx y=v0", "-o", "out.onnxtxt")
    text = Path("out.onnxtxt").read_text()
    assert max(map(len, text.splitlines())) < 70
    assert run(onnx.parser.parse_model(text), x=np.array(1, "f"))[0] == 192


def test_merge_outputs_keeps_unused_inputs():
    first = model("g (float x, float idle) => (float y) { y = Neg (x) }")
    second = model("h (float a, float b) => (float p, float q) { p = Abs (a)  q = Abs (b) }")
    textir.merge(first, second, [("y", "a")], outputs=["p"])
    assert (names(first.inputs), ops(first)) == (["x", "idle", "b"], ["Neg", "Abs"])


def test_strip_counts_the_notes_that_it_removes():
    graph = model(
        f"g (float v0) => (float v9) {{ {' '.join(f'v{i + 1} = Neg (v{i})' for i in range(9))} }}"
    )
    proto = textir.export_onnx(graph)
    proto.graph.doc_string = "the graph"
    for node in proto.graph.node:
        node.metadata_props.add(key="stack_trace", value="File net.py, line 3\n" * 50)
    onnx.save(proto, "m.onnx")
    assert cli("apply", "m.onnx", "-c", "strip", "-o", "o.onnx").out.splitlines()[1:] == [
        "… notes were removed from 10 lines; see `diff --full`",
        "saved o.onnx",
    ]
    assert 'doc_string: "one"' in cli("apply", "m.onnx", "-c", "set v3 doc_string=one").out
