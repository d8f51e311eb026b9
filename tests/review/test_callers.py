"""Whether a caller of the old model can break. onnxruntime judges the sizes that are named."""

import json

import numpy as np
import onnxruntime
import pytest

import textir
from tests.decoders import decoder
from tests.review.bulk import report
from tests.support import cli, model, write
from textir.grammar.display.terminal import Screen
from textir.review.formats import Options, Revision, render

RELU = "{ y = Relu (x) }"
TWO = "{ a = Relu (x)  b = Sigmoid (x) }"
SUB = "{ y = Sub (x, z) }"


def plain(given, result="", body=RELU):
    return f"g ({given} x) => ({result or given} y) {body}"


def reshaped(*shape):
    dims = ", ".join(map(str, shape))
    return f"<int64[{len(shape)}] s = {{{dims}}}> {{ y = Reshape (x, s) }}"


def positions(count):
    return (
        f"g (float[N] x) => (float[N] y) <int64[1] zero = {{0}}, float[{count}] t = "
        f"{{{', '.join('1' * count)}}}>"
        " { n = Shape (x)  p = Slice (t, zero, n)  y = Add (x, p) }"
    )


def lookup(count):
    table = f"<float[{count}] t = {{{', '.join('1' * count)}}}>"
    return f"g (int64[N] x) => (float[N] y) {table} {{ y = Gather (t, x) }}"


def shapes_of(text, shapes):
    """Return the shapes of the outputs, or None if the run fails."""
    session = onnxruntime.InferenceSession(textir.export_onnx(model(text)).SerializeToString())
    feed = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    try:
        return [value.shape for value in session.run(None, feed)]
    except Exception:
        return None


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (plain("float[N,8]"), plain("float[1,8]"), "it must be float[1,8], not float[N,8]"),
        (plain("float[N,8]"), plain("float[2,8]"), "it must be float[2,8], not float[N,8]"),
        (plain("float[?,8]"), plain("float[3,8]"), "it must be float[3,8], not float[?,8]"),
        (positions(6), positions(4), "N must be at most 4, for Add y"),
        (
            plain("float[N]", "float[?,?]", reshaped(-1, 2)),
            plain("float[N]", "float[?,?]", reshaped(-1, 4)),
            "N must be a multiple of 4, for Reshape y",
        ),
        (
            plain("float[N,8]"),
            plain("float[N,8]", body=reshaped(1, 8)),
            "N must be 1, for Reshape y",
        ),
        (
            plain("float[N,8]"),
            plain("float[N,8]", body="{ y = Concat <axis = 0> (x, x) }"),
            "its dim 0 is 2*N, not N",
        ),
    ],
)
def test_the_input_that_is_named_breaks_a_caller(old, new, said):
    first = textir.diff(model(old), model(new)).breaking[0]
    assert first.detail == said
    assert shapes_of(old, first.shapes) not in (None, shapes_of(new, first.shapes))


@pytest.mark.parametrize(
    ("old", "new", "where", "said"),
    [
        (plain("float[1,8]"), plain("float[2,8]"), "x", "it must be float[2,8]"),
        (plain("float[N]"), plain("double[N]"), "x", "it must be double[N], not float[N]"),
        (plain("float[N]"), plain("float[N,1]"), "x", "it must be float[N,1]"),
        (plain("float[]"), plain("float[N]"), "x", "not of any rank"),
        (plain("float[N,M]"), plain("float[N,N]"), "x", "its dim 1 must be N, not M"),
        (lookup(5), lookup(3), "x", "its values must be below 3, not 5; try 4"),
        (
            "g (seq(float[N]) x) => (int64 y) { y = SequenceLength (x) }",
            "g (seq(float[2]) x) => (int64 y) { y = SequenceLength (x) }",
            "x",
            "it must be seq(float[2])",
        ),
        (
            f"g (float[N] x, float[M] z) => (float[?] y) {SUB}".replace("Sub", "Concat <axis = 0>"),
            f"g (float[N] x, float[N] z) => (float[?] y) {SUB}".replace("Sub", "Concat <axis = 0>"),
            "z",
            "its dim 0 must be N, not M",
        ),
        (plain("float[2]"), "g (float[2] u) => (float[2] y) { y = Relu (u) }", "x", "another name"),
        (plain("float[2]"), f"g (float[2] x, float z) => (float[2] y) {SUB}", "z", "must be given"),
        (f"g (float[2] x, float z) => (float[2] y) {SUB}", plain("float[2]"), "z", "is gone"),
        (
            f"g (float[2] x, float z = {{1}}) => (float[2] y) {SUB}",
            f"g (float[2] x, float z) => (float[2] y) {SUB}",
            "z",
            "can no longer be left out",
        ),
        (
            f"g (float[2] x, float z) => (float[2] y) {SUB}",
            f"g (float z, float[2] x) => (float[2] y) {SUB}",
            "x",
            "by position meets the input 'z'",
        ),
        (
            f"g (float[2] x) => (float[2] a, float[2] b) {TWO}",
            f"g (float[2] x) => (float[2] a) {TWO}",
            "b",
            "this output is gone",
        ),
        (
            f"g (float[2] x) => (float[2] b) {TWO}",
            f"g (float[2] x) => (float[2] a, float[2] b) {TWO}",
            "b",
            "by position meets the output 'a'",
        ),
        (
            plain("float[2]"),
            plain("float[2]", "double[2]", "{ y = Cast <to = 11> (x) }"),
            "y",
            "it is double[2], not float[2]",
        ),
        (
            plain("float[2,3]", "float[?,?]"),
            plain("float[2,3]", "float[?,?]", "{ y = Transpose (x) }"),
            "y",
            "its dim 0 is 3, not 2",
        ),
        (
            plain("float[2]"),
            plain("float[2]", "float[K]", "{ y = Unique (x) }"),
            "y",
            "its dim 0 need no longer be 2",
        ),
    ],
)
def test_what_breaks_a_caller(old, new, where, said):
    first = textir.diff(model(old), model(new)).breaking[0]
    assert first.where == where
    assert said in first.detail


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (plain("float[1,8]"), plain("float[N,8]")),
        (plain("float[N,8]"), plain("float[batch,8]")),
        (plain("float[N,M]"), plain("float[M,N]")),
        (plain("float[N,N]"), plain("float[N,M]")),
        (plain("float[N,N]"), plain("float[M,M]")),
        (plain("float[N,8]"), plain("float[?,?]")),
        (plain("float[N,8]"), plain("float[]")),
        (plain("float[N,8]", body=reshaped(1, 8)), plain("float[1,8]", body=reshaped(1, 8))),
        (plain("float[N]"), plain("float[N]", body="{ y = Tanh (x) }")),
        (positions(4), positions(6)),
        (lookup(3), lookup(5)),
        (plain("float[2]"), f"g (float z = {{1}}, float[2] x) => (float[2] y) {SUB}"),
        (
            f"g (float[2] x, float z) => (float[2] y) {SUB}",
            f"g (float[2] x, float z = {{1}}) => (float[2] y) {SUB}",
        ),
        (
            f"g (float[2] x) => (float[2] a) {TWO}",
            f"g (float[2] x) => (float[2] a, float[2] b) {TWO}",
        ),
    ],
)
def test_what_breaks_none(old, new):
    found = textir.diff(model(old), model(new))
    assert found
    assert not found.breaking


def test_breaking_gates_on_that_alone():
    write("one.onnx", plain("float[1,8]")), write("any.onnx", plain("float[N,8]"))
    shown = cli("diff", "one.onnx", "any.onnx", "--fail-on", "breaking", status=0).out
    assert "callers:     none breaks" in shown.splitlines()
    shown = cli("diff", "any.onnx", "one.onnx", "--fail-on", "breaking", status=1).out
    assert shown.splitlines()[4:6] == [
        "callers:     can break",
        "  x: it must be float[1,8], not float[N,8]; try x of shape [2,8]",
    ]
    data = json.loads(cli("diff", "any.onnx", "one.onnx", "--format", "json", status=1).out)
    assert [(each["where"], each["shapes"]) for each in data["breaking"]] == [("x", {"x": [2, 8]})]


def test_a_model_that_was_added_has_no_callers():
    options, graph = Options(fail_on=("breaking",)), model(plain("float[2]"))
    assert not render([Revision("m", "m", None, graph)], options, Screen(), True)[1]
    assert render([Revision("m", "m", graph, None)], options, Screen(), True)[1]


def test_a_family_takes_one_line():
    new = textir.rename(decoder("genai"), "past_key_values.*", "past.*")
    assert report(decoder("genai"), new)[4:6] == [
        "callers:     can break",
        "  past_key_values.[0-3].{key,value}: this input has another name",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            f"g (float[4] x) => (float[4] a, float[4] b) {TWO}",
            "g (float[4] x) => (float[4] p, float[4] q) { q = Relu (x)  p = Sigmoid (x) }",
        ),
        (
            f"g (float[4] x) => (float[4] a, float[4] b) {TWO}",
            "g (float[4] x) => (float[4] r, float[4] p, float[4] q)"
            " { q = Relu (x)  p = Sigmoid (x)  r = Neg (x) }",
        ),
        (
            f"g (float[4] x, float[4] z) => (float[4] y) {SUB}",
            "g (float[4] u, float[4] v) => (float[4] y) { y = Sub (v, u) }",
        ),
        (
            f"g (float[4] x, float[4] z) => (float[4] y) {SUB}",
            "g (float k = {1}, float[4] u, float[4] v) => (float[4] y) { y = Sub (v, u) }",
        ),
    ],
)
def test_ends_that_are_both_renamed_and_swapped_differ(old, new):
    found = textir.diff(model(old), model(new), run=True)
    assert not found.proof
    assert found.verdict.outcome == "differ"
