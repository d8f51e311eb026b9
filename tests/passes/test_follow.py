"""Following sizes. Each model is written for any sizes, so the same text at others is the judge."""

import re

import numpy as np
import onnx
import pytest

import textir
from tests.support import assert_allclose, assert_valid, cli, model, ops, run, wire, write

FUNCTIONS = '<ir_version: 10, opset_import: ["" : 18, "f" : 1]>\n'
FUNCTION = '\n<domain: "f", opset_import: ["" : 18]>\n'


def sized(text, b, s):
    """Work out each `expression` of the batch b and the length s. W(…) is a random weight."""

    def weight(*shape):
        values = np.random.default_rng(0).normal(size=shape).round(2)
        return f"float{list(shape)} {{{listed(values)}}}"

    def listed(values):
        return ", ".join(map(str, np.ravel(values).tolist()))

    def value(match):
        found = eval(match[1], {"b": b, "s": s, "np": np, "W": weight})
        return listed(found) if isinstance(found, np.ndarray) else str(found)

    text = re.sub(r"`([^`]*)`", value, text)
    if "=>" not in text.partition("\n")[0] and not text.startswith("<"):
        text = f"g (float[{b},{s},4] x) => (float[] y) {{\n y = Identity (x)\n}}\0{text}"
    text, _, typed = text.partition("\0")
    graph = model(text)
    for line in typed.splitlines():
        textir.put(graph, line)
    if typed:
        textir.cleanup(graph)
        graph.outputs[0].shape = list(run(graph, x=np.zeros((b, s, 4), "f"))[0].shape)
    return graph


def followed(text, b, s, dims, **options):
    graph, said = sized(text, b, s), []
    textir.dims(graph, x=dims, report=said.append, **options)
    assert_valid(graph)
    return graph, "\n".join(said)


def assert_like_the_text(graph, text, b, s):
    x = np.random.default_rng(1).normal(size=(b, s, 4)).astype("f")
    for got, expected in zip(run(graph, x=x), run(sized(text, b, s), x=x), strict=True):
        assert_allclose(got, expected, atol=1e-5)


EITHER = {
    "flat": "y = Reshape (x, [`b`, -1])",
    "batch and length folded": """r = Reshape (x, [`b*s`, 4])
        g = Gemm (r, `W(4, 3)`)
        y = Reshape (g, [`b`, `s`, 3])""",
    "batch and heads folded": """t = Transpose <perm = [1, 0, 2]> (x)
        r = Reshape <allowzero = 1> (t, [`s`, `b*2`, 2])
        q = Transpose <perm = [1, 0, 2]> (r)
        k = Transpose <perm = [1, 2, 0]> (r)
        p = MatMul (q, k)
        m = Add (p, float[`b*2`,1,1] {`np.tile([1, 2], b)`})
        y = Reshape (m, [`b`, 2, `s`, `s`])""",
    "the less likely fold": """t = Transpose <perm = [1, 0, 2]> (x)
        r = Reshape (t, [`s`, `b*4`])
        u = Reshape (r, [`s*b`, 4])
        g = MatMul (u, `W(4, 4)`)
        v = Reshape (g, [`s`, `b`, 4])
        y = Transpose <perm = [1, 0, 2]> (v)""",
    "windows, length first": """w = Reshape (x, [`b*2`, `s`, 2])
        t = Transpose <perm = [1, 0, 2]> (w)
        r = Reshape (t, [`s*b*2`, 2])
        g = MatMul (r, `W(2, 2)`)
        v = Reshape (g, [`s`, `b*2`, 2])
        p = Transpose <perm = [1, 0, 2]> (v)
        y = Reshape (p, [`b`, `2*s`, 2])""",
    "batch last in its axis": """t = Transpose <perm = [1, 2, 0]> (x)
        r = Reshape (t, [`s*4*b`, 1])
        g = MatMul (r, `W(1, 3)`)
        v = Reshape (g, [`s`, `4*b`, 3])
        p = Transpose <perm = [1, 0, 2]> (v)
        q = Reshape (p, [4, `b`, `s*3`])
        y = Transpose <perm = [1, 0, 2]> (q)""",
    "resize": 'y = Resize <mode = "nearest"> (x, , , [`b`, `2*s`, 8])',
    "class token": """c = Expand (`W(1, 1, 4)`, [`b`, 1, 4])
        y = Concat <axis = 1> (c, x)""",
    "tiled token": """c = Tile (`W(1, 1, 4)`, [`b`, 1, 1])
        y = Concat <axis = 1> (c, x)""",
    "filled": """z = ConstantOfShape ([`b`, `s`, 1])
        y = Concat <axis = 2> (x, z)""",
    "expanded": """u = Unsqueeze (x, [1])
        y = Expand (u, [`b`, 3, `s`, 4])""",
    "slice ends": "y = Slice (x, [0, 1, 0], [`b`, `s`, 2])",
    "two batches": """n = Neg (x)
        c = Concat <axis = 0> (x, n)
        p, q = Split (c, [`b`, `b`])
        r = Slice (c, [`b`], [`2*b`])
        y = Sum (p, q, r)""",
    "split": """p, q = Split <axis = 1> (x, [1, `s-1`])
        y = Mul (p, q)""",
    "causal mask": """k = Transpose <perm = [0, 2, 1]> (x)
        p = MatMul (x, k)
        y = Add (p, float[`b`,`s`,`s`] {`np.triu(np.full((b, s, s), -9), 1)`})""",
    "position ids": """e = Gather (`W(40, 4)`, int64[`b`,`s`] {`np.tile(np.arange(2, s + 2), b)`})
        y = Add (x, e)""",
    "computed positions": """r = Range (0., `s`, 1)
        u = Unsqueeze (r, [1])
        a = MatMul (u, `W(1, 4)`)
        c = Cos (a)
        y = Mul (x, c)""",
    "sliced table": """t = Slice (`W(40, 4)`, [0], [`s`])
        y = Add (x, t)""",
    "coordinates": "y = GatherND (x, int64[`b`,`s`,2] {`np.indices((b, s)).transpose(1, 2, 0)`})",
    "flat indices": """f = Flatten <axis = 2> (x)
        y = Gather (f, int64[`b`,`s`] {`np.arange(b * s)`})""",
    "scatter": """at = Identity (int64[`b`,1,2] {`np.indices((b, 1)).transpose(1, 2, 0)`})
        y = ScatterND (x, at, float[`b`,1,4] {`np.ones(b * 4)`})""",
    "elements": "y = GatherElements <axis = 2> (x, int64[`b`,`s`,1] {`np.full(b * s, 3)`})",
    "state": """t = Transpose <perm = [1, 0, 2]> (x)
        h = Identity (float[1,`b`,2] {`np.tile([0.5, 1], b)`})
        o, y = GRU <hidden_size = 2> (t, `W(1, 6, 4)`, `W(1, 6, 2)`, , int32[`b`] {`np.full(b, s)`}, h)""",
    "whole pool": """t = Transpose <perm = [0, 2, 1]> (x)
        p = AveragePool <kernel_shape = [`s`]> (t)
        y = Reshape (p, [`b`, 4])""",
    "branches": """g (float[`b`,`s`,4] x, bool on = {1}) => (float[`b`,`s*4`] y) {
        y = If (on) <
          then_branch = a () => (float[`b`,`s*4`] p) <int64[2] to = {`b`, `s*4`}> { p = Reshape (x, to) },
          else_branch = c () => (float[`b`,`s*4`] q) <int64[2] at = {`b`, `s*4`}> { q = ConstantOfShape (at) }>
        }""",
    "loop": """g (float[`b`,`s`,4] x) => (float[`b`,4] y, float[`s`,`b`,4] z)
        <int64 n = {`s`}, float[`b`,4] h = {`np.zeros(b * 4)`}, int64[2] to = {`b`, 4}> {
        y, z = Loop (n, , h) <body = a (int64 i, bool on, float[`b`,4] old) => (bool go, float[`b`,4] new, float[`b`,4] seen) {
          go = Identity (on)  e = Gather <axis = 1> (x, i)  r = Reshape (e, to)
          seen = Tanh (old)  new = Add (seen, r) }> }""",
    "a loop over the rows": """g (float[`b`,`s`,4] x) => (float[`b`,`s`,4] y) <int64 first = {0}> {
        all = Shape (x)  n = Gather (all, first)
        y = Loop (n, "") <body = a (int64 i, bool on) => (bool go, float[`s`,4] row) {
          go = Identity (on)  e = Gather (x, i)  row = Softmax <axis = 0> (e) }> }""",
    "scan": """g (float[`b`,`s`,4] x) => (float[`b`,4] y, float[`b`,`s`,2,2] z)
        <float[`b`,4] h = {`np.zeros(b * 4)`}, int64[3] to = {`b`, 2, 2}> {
        y, z = Scan (h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
          body = a (float[`b`,4] old, float[`b`,4] e) => (float[`b`,4] new, float[`b`,2,2] seen) {
          new = Add (old, e)  seen = Reshape (new, to) }> }""",
    "functions": FUNCTIONS + """g (float[`b`,`s`,4] x) => (float[`b`,`s`,4] y) {
        p = f.Flat <slope = 0.5> (x)  q = f.Flat <slope = 0.25> (x)  r = Add (p, q)  y = f.Back (r) }"""
        + FUNCTION + """Flat <slope> (a) => (c) { to = Constant <value_ints = [`b*s`, 4]> ()
        r = Reshape (a, to)  c = LeakyRelu <alpha: float = @slope> (r) }"""
        + FUNCTION + "Back (a) => (c) { to = Constant <value_ints = [`b`, `s`, 4]> ()  c = Reshape (a, to) }",
}  # fmt: skip


@pytest.mark.parametrize(
    ("b", "dims", "sizes"),
    [(1, ["N", 6, 4], (3, 6)), (2, ["N", 6, 4], (3, 6)), (2, ["N", "S", 4], (3, 9))],
    ids=["from 1", "from 2", "with the length"],
)
@pytest.mark.parametrize("name", EITHER)
def test_the_result_is_the_model_as_written_for_other_sizes(name, b, dims, sizes):
    adapt = ["y"] if name == "resize" and "S" in dims else []
    graph, said = followed(EITHER[name], b, 6, dims, adapt=adapt)
    assert_like_the_text(graph, EITHER[name], *sizes)
    assert "each row is what the original gives for it alone" in said
    assert "warning" not in said
    assert "N" in graph.outputs[0].shape


def test_a_folded_table_is_cut_and_its_limit_is_told():
    text = "y = Add (x, `W(1, s, 4)`)"
    graph, said = followed(text, 1, 6, [1, "S", 4])
    assert_like_the_text(graph, text, 1, 4)
    assert "is cut to S, which must be at most 6" in said
    assert "runs at 3 and 5, but not at 7 and 12; its values there were not checked" in said


def test_an_output_gets_the_batch_first_if_any_reading_allows_it():
    text = """t = Transpose <perm = [1, 0, 2]> (x)
        r = Reshape (t, [`s`, `b*4`])
        p = Transpose <perm = [1, 0]> (r)
        y = Reshape (p, [`b`, `4*s`])"""
    graph, said = followed(text, 1, 6, ["N", 6, 4])
    assert_like_the_text(graph, text, 3, 6)
    assert "stays 1" not in said


def test_an_output_that_hides_the_batch_is_a_warning():
    text = "t = Transpose <perm = [1, 0, 2]> (x)\ny = Flatten <axis = 0> (t)"
    graph, said = followed(text, 1, 6, ["N", 6, 4])
    assert_like_the_text(graph, text, 3, 6)
    assert "'y' has the rows of the batch within its axis 1" in said


def test_another_fixed_size():
    graph, _ = followed(EITHER["class token"], 1, 6, [8, 3, 4])
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ([8, 3, 4], [8, 4, 4])
    assert_like_the_text(graph, EITHER["class token"], 8, 3)


def test_functions_keep_their_names_and_attributes():
    graph, _ = followed(EITHER["functions"], 1, 6, ["N", 6, 4])
    assert [function.name for function in graph.functions] == ["Flat", "Back"]
    assert "@slope" in textir.to_text(graph)


def test_a_function_stays_for_a_call_that_has_no_batch():
    text = FUNCTIONS + """g (float[`b`,`s`,4] x) => (float[`b`,24] y) <float[1,6,4] w = {`np.arange(24)`}> {
        p = f.Flat (x)  q = f.Flat (w)  y = Add (p, q) }""" + FUNCTION + """Flat (a) => (c) {
        to = Constant <value_ints = [1, 24]> ()  c = Reshape (a, to) }"""  # fmt: skip
    graph, _ = followed(text, 1, 6, ["N", 6, 4])
    assert [function.name for function in graph.functions] == ["Flat", "Flat_1"]
    assert run(graph, x=np.ones((3, 6, 4), "f"))[0].tolist() == [list(range(1, 25))] * 3


def test_a_dim_that_was_free_all_along_stays_free():
    text = """g (float[1,S,4] x, float[N,1] z) => (float[1,S,4] y) <int64[1] one = {1}, int64[1] four = {4}> {
        s = Shape <start = 1, end = 2> (x)  flat = Concat <axis = 0> (s, four)  r = Reshape (x, flat)
        back = Concat <axis = 0> (one, s, four)  t = Reshape (r, back)
        u = Unsqueeze (z, one)  y = Add (t, u) }"""
    graph = textir.dims(model(text), x=["N", "S", 4], follow=True)
    x, z = np.arange(60, dtype="f").reshape(3, 5, 4), np.arange(3, dtype="f")[:, None]
    np.testing.assert_array_equal(run(graph, x=x, z=z)[0], x + z[:, None])


@pytest.mark.parametrize(
    ("b", "text", "reason"),
    [
        (1, "m = Softmax <axis = 0> (x)\ny = Neg (m)", "'m' .*(mixes the rows|first value that is wrong)"),
        (1, "n = Neg (x)\nm = CumSum (n, 0)\ny = Neg (m)", "'m' is the first value that is wrong"),
        (2, "m = ReduceMean (x, [0])\ny = Sub (x, m)", "'m' "),
        (1, "m = Gather (x, 0)\ny = Neg (m)", "'m' "),
        (1, "m = Squeeze (x, [0])\ny = Neg (m)", r"'m' \(Squeeze\) cannot take another size"),
        (2, "y = Add (x, [[[1]], [[2]]])", "differs from row to row"),
        # The outputs are right on any inputs that are made up.
        (1, "m = CumSum (x, 0)\ng = Greater (m, 1000)\ny = Cast <to = float> (g)", "'m' is the first value that is wrong"),
        (1, "t = Mul (x, 1e-9)\ny = CumSum (t, 0)", "'y' is the first value that is wrong"),
        (1, "m = CumSum (x, 0)\nl = Sub (m, 30)\ny = Sigmoid (l)", "'m' is the first value that is wrong"),
        # So are the inner values.
        (1, "l = Sub (x, 40)\nr = Relu (l)\ny = CumSum (r, 0)", "'y' .*mixes the rows"),
        (1, "l = Sub (x, 40)\nr = Relu (l)\nm = ReduceMax (r)\ny = Add (x, m)", "'m' .*mixes the rows"),
        (1, "r = RandomNormalLike (x)\ny = Add (x, r)", "'r' is random"),
    ],
)  # fmt: skip
def test_what_mixes_rows_is_refused_and_left_as_it_was(b, text, reason):
    graph = sized(text, b, 6)
    before = wire(graph)
    with pytest.raises(textir.Error, match=f"cannot free 'N': .*{reason}"):
        textir.dims(graph, x=["N", 6, 4], follow=True)
    assert wire(graph) == before


def test_a_saturated_output_may_round_differently():
    """A detector finds nothing in noise. Here a nudge stands for another batch size's kernel."""
    text = """n = Shape <end = 1> (x)
        c = Cast <to = float> (n)
        nudge = Mul (c, 2e-8)
        l = Sub (x, 30)
        p = Sigmoid (l)
        y = Add (p, nudge)"""
    assert "each row is what the original gives" in followed(text, 1, 6, ["N", 6, 4])[1]


def test_a_length_that_a_weight_fixes_is_refused():
    with pytest.raises(textir.Error, match=r"'y' \(MatMul\) cannot take another size"):
        followed("r = Reshape (x, [1, -1])\ny = MatMul (r, `W(24, 2)`)", 1, 6, [1, "S", 4])


def test_an_input_that_stays_fixed_is_named():
    graph = model("g (float[2,3] x, float[2,3] z) => (float[2,3] y) { y = Add (x, z) }")
    with pytest.raises(textir.Error, match="also needs the input 'z' freed"):
        textir.dims(graph, x=["N", 3], follow=True)


def test_a_first_dim_can_be_a_length():
    write("m.onnx", "g (float[6,3] x) => (float[6,3] y) { y = Softmax <axis = 0> (x) }")
    assert "give --length T" in cli("apply", "m.onnx", "-c", "dims x=[T,3] --follow", status=2).err
    said = cli("apply", "m.onnx", "-c", "dims x=[T,3] --follow --length T").out
    assert "also runs at 3, 5, 7 and 12" in said
    assert (
        "nothing to follow" in cli("apply", "m.onnx", "-c", "dims y=[T,3] --follow", status=2).err
    )


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("resize", "the Resize 'y' still has the fixed sizes [2, 12, 8]"),
        ("expanded", "the Expand 'y' still has the fixed shape [2, 3, 6, 4]"),
        ("slice ends", "the Slice 'y' still has the fixed ends [2, 6, 2]"),
        ("class token", "the Concat 'y' still has the fixed operand 'c', of shape [2, 1, 4]"),
        ("tiled token", "the Concat 'y' still has the fixed operand 'c', of shape [2, 1, 4]"),
        ("causal mask", "the Add 'y' still has the fixed operand 'y_operand', of shape [2, 6, 6]"),
        ("functions", "the Reshape 'r' still has the fixed target [12, 4]"),
    ],
)
def test_if_only_declared_each_is_a_warning(name, warning):
    graph, said = sized(EITHER[name], 2, 6), []
    before = ops(graph)
    textir.dims(graph, x=["N", 6, 4], follow=False, report=said.append)
    assert f"warning: {warning}" in said
    assert ops(graph) == before


@pytest.mark.real
@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "legacy"])
@pytest.mark.parametrize(
    ("network", "batch"), [("upsampling", 2), ("vit", 1), ("attention", 1), ("lstm", 2)]
)
def test_a_fixed_export_gives_what_pytorch_gives_for_another_batch(network, batch, dynamo):
    import torch

    from tests import exports

    make = getattr(exports, network)
    graph = textir.load(exports.export(make, "m.onnx", batch, dynamo))
    textir.dims(graph, x=["N", *graph.inputs[0].shape[1:]], follow=True)
    textir.save(graph, "freed.onnx")
    onnx.checker.check_model("freed.onnx", full_check=True)
    net, _ = exports.seeded(make, batch)
    x = torch.randn(4, *graph.inputs[0].shape[1:])
    (got,) = run("freed.onnx", x=x.numpy())
    assert_allclose(got, net(x).detach(), atol=1e-5)
