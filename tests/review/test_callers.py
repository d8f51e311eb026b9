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


def ones(count):
    return f"{{{', '.join('1' * count)}}}"


def lookup(count, body="y = Gather (t, x)"):
    table = f"<float[{count}] t = {ones(count)}, int64 two = {{2}}, int64 zero = {{0}}>"
    return f"g (int64[N] x) => (float[N] y) {table} {{ {body} }}"


def lookup_by_call(count):
    return (
        f'<ir_version: 9, opset_import: ["" : 18, "lib" : 1]> {lookup(count, "y = lib.F (t, x)")}'
        ' <domain: "lib", opset_import: ["" : 18]> F (a, b) => (c) { c = Gather (a, b) }'
    )


def embedding(words=5, places=4, kinds=3):
    tables = (
        f"float[{n},2] {t} = {ones(2 * n)}" for n, t in ((words, "w"), (places, "p"), (kinds, "k"))
    )
    return (
        '<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>'
        f" g (int32[1,N] x, int32[1,N] z) => (float[1,N,2] y) <{', '.join(tables)}, float[2] s = {{1, 2}}>"
        " { y, m = com.microsoft.EmbedLayerNormalization (x, z, w, p, k, s, s) }"
    )


def picking(last):
    """So many indices count as a weight."""
    indices = f"<int64[17] i = {{{'0, ' * 16}{last}}}>"
    return plain("float[N]", "float[17]", f"{indices} {{ y = Gather (x, i) }}")


def shapes_of(text, shapes, **values):
    """Return the shapes of the outputs, or None if the run fails."""
    stored = textir.export_onnx(model(text)).SerializeToString()
    feed = {name: np.ones(shape, np.float32) for name, shape in shapes.items()} | values
    try:
        session = onnxruntime.InferenceSession(stored)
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
        (picking(1), picking(5), "N must be at least 6, for Gather y"),
        (
            plain("float[N,1,8]", "float[N,8]", "<int64[1] a = {1}> { y = Squeeze (x, a) }"),
            plain("float[N,1,8]", "float[N,8]", "{ y = Squeeze (x) }"),
            "its rank can be 1, not 2",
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
        (
            plain("float[N]", "float[?]"),
            plain("float[N]", "float[?]", "{ u = Unique (x)  y = Relu (u) }"),
            "y",
            "its dim 0 need no longer be N",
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
        (lookup(5), lookup(3, "i = Clip (x, zero, two)  y = Gather (t, i)")),
        (plain("float[N]"), plain("float[N]", body="{ y = Neg (a)  a = Relu (x) }")),
        (
            plain("float[N]", body="{ y = Unknown (x) }"),
            plain("float[N]", body="{ a = Neg (x)  y = Unknown (a) }"),
        ),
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


@pytest.mark.parametrize(
    "body",
    [
        "{ a = Reluu (x)  y = Neg (a) }",
        "{ y = Neg (a) }",
        "<double k = {1}> { a = Add (x, k)  y = Neg (a) }",
        f"<float[3,2] w = {ones(6)}> {{ a = MatMul (x, w)  y = Neg (a) }}",
        "<float16[N,2] a> { a = Relu (x)  y = Neg (a) }",
    ],
)
def test_a_model_that_cannot_run_breaks_every_caller(body):
    old = plain("float[N,2]", body="<float[N,2] a> { a = Relu (x)  y = Neg (a) }")
    new = plain("float[N,2]", body=body)
    assert shapes_of(old, {"x": [1, 2]})
    assert not shapes_of(new, {"x": [1, 2]})
    write("a.onnx", old), write("b.onnx", new)
    assert (
        "every call fails" in cli("diff", "a.onnx", "b.onnx", "--fail-on", "breaking", status=1).out
    )


SHIFTED = "i = Add (x, two)  y = Gather (t, i)"


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (lookup(5), lookup(5, SHIFTED), 4),
        (lookup(6, SHIFTED), lookup(4, SHIFTED), 3),
        (lookup_by_call(5), lookup_by_call(3), 4),
        (lookup(3, "y = Cast <to = 1> (x)"), lookup(3), 3),
    ],
)
def test_the_value_that_is_named_lies_beyond_a_table(old, new, value):
    (found,) = textir.diff(model(old), model(new)).breaking
    assert found.detail.endswith(f"; try {value}")
    assert shapes_of(old, {}, x=np.array([value]))
    assert not shapes_of(new, {}, x=np.array([value]))


@pytest.mark.parametrize(
    ("shorter", "said", "x", "z"),
    [
        ({"words": 4}, "x: its values must be below 4, not 5", [4], [0]),
        ({"kinds": 2}, "z: its values must be below 2, not 3", [0], [2]),
        ({"places": 2}, "x: N must be 1 or 2", [0] * 3, [0] * 3),
    ],
)
def test_the_tables_of_a_fused_embedding(shorter, said, x, z):
    (found,) = textir.diff(model(embedding()), model(embedding(**shorter))).breaking
    assert f"{found.where}: {found.detail}".startswith(said)
    values = {"x": np.int32([x]), "z": np.int32([z])}
    assert shapes_of(embedding(), {}, **values)
    assert not shapes_of(embedding(**shorter), {}, **values)


@pytest.mark.parametrize("status", ["added", "deleted", "unreadable"])
def test_a_model_without_a_counterpart_has_a_proof_and_callers_too(status):
    graph = model(plain("float[2]"))
    versions = {"added": (None, graph), "deleted": (graph, None), "unreadable": (None, None, "bad")}
    revisions = [Revision("m", "m", *versions[status])]
    (text,), _ = render(revisions, Options("json"), Screen(), True)
    (data,) = json.loads(text)["models"]
    assert [data["proof"][key] for key in ("proved", "assumes", "unproved")] == [False, [], []]
    assert bool(data["breaking"]) == (status != "added")
    (line,), _ = render(revisions, Options("github"), Screen(), True)
    assert line.startswith("::warning" if status == "added" else "::error")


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
