"""`profile`: counts against formulas and PyTorch's own counter, and the table."""

import numpy as np
import pytest

import textir
from tests.support import cli, model, wire, write
from textir.columns import width
from textir.grammar.display.terminal import Screen
from textir.profiling.result import table

NEW = '<ir_version: 10, opset_import: ["" : 23]>\n'


@pytest.mark.parametrize(
    ("inputs", "node", "macs", "others"),
    [
        ("float[5,2,3] a, float[3,7] b", "MatMul (a, b)", 5 * 2 * 3 * 7, 0),
        ("float[3,2] a, float[3,7] b, float[7] c", "Gemm <transA = 1> (a, b, c)", 42, 14),
        (
            "float[2,4,9,9] a, float[6,2,3,3] b",
            "Conv <group = 2, strides = [2, 2]> (a, b)",
            2 * 6 * 4 * 4 * 2 * 9,
            0,
        ),
        ("float[1,4,5] a, float[4,3,2] b", "ConvTranspose <strides = [2]> (a, b)", 4 * 5 * 6, 0),
        ("float[2,3,4] a, float[4,5] b", 'Einsum <equation = "...j,jk->...k"> (a, b)', 120, 0),
        (
            "float[5,2,3] a, float[1,16,3] b, float[1,16,4] c",
            "LSTM <hidden_size = 4> (a, b, c)",
            10 * 16 * (3 + 4),
            10 * 4 * 17,
        ),
        (
            "float[1,4,3,8] q, float[1,2,5,8] k, float[1,2,5,6] v",
            "Attention (q, k, v)",
            4 * 3 * 5 * (8 + 6),
            4 * 3 * 5 * 6,
        ),
        (
            "float[1,3,32] q, float[1,5,16] k, float[1,5,12] v",
            "Attention <q_num_heads = 4, kv_num_heads = 2> (q, k, v)",
            4 * 3 * 5 * (8 + 6),
            4 * 3 * 5 * 6,
        ),
        ("float[1,2,3,4] a, float[1,3,2] c", "RotaryEmbedding (a, c, c)", 0, 24 * 3),
        ("float[2,4] a, float[4] w", "RMSNormalization (a, w)", 0, 8 * 4),
        ("float[2,4] a, float[4] w", "LayerNormalization (a, w)", 0, 8 * 7),
        ("float[2,4] a", "Gelu (a)", 0, 8 * 5),
        ("float[2,4] a", "ReduceSum (a)", 0, 8),
        ("float[2,4] a", "Transpose (a)", 0, 0),
    ],
)
@pytest.mark.parametrize("run", [False, True])
def test_counts(inputs, node, macs, others, run):
    found = textir.profile(model(f"{NEW} g ({inputs}) => (float[] y) {{ y = {node} }}"), run=run)
    assert (found.total.macs, found.total.flops) == (macs, 2 * macs + others)
    assert not any("leave out" in note for note in found.notes)


def flops(inputs, node, stored="", opset=21, run=False):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    text = f"{header} g ({inputs}) => (float[] y) {f'<{stored}>' * bool(stored)} {{ {node} }}"
    found = textir.profile(model(text), run=run)
    assert not any("leave out" in note for note in found.notes)
    assert (found.total.seconds is not None) == run
    return found.total.macs, found.total.flops


def zeros(kind, name, *dims):
    return f"{kind}{list(dims)} {name} = {{{', '.join('0' * int(np.prod(dims)))}}}"


SIGNAL, HEADS = "float[1,1024,1,1] x", "num_heads = 4"
GROUPED = f"y, pk, pv = com.microsoft.GroupQueryAttention <{HEADS}, kv_num_heads = 2>"
CACHE = "float[1,2,5,8] k0, float[1,2,5,8] v0"
LENGTHS = "int32[1] last = {7}, int32 total = {8}"
ATTENDED = "float[1,3,32] q, float[1,8,32] k, float[1,8,32] v"
#: Each is counted as the plain nodes beside it are.
ALIKE = {
    "DFT, axis as input": ((SIGNAL, 'y = DFT (x, "", a)', "int64 a = {1}"), (SIGNAL, "y = DFT <axis = 1> (x)", "", 17)),
    "DFT, default axis": (("float[1,1024,2,1] x", "y = DFT (x)", "", 17), ("float[1,2,1024,1] x", "y = DFT (x)")),
    "DFT, padded": (("float[1,100,1] x", "y = DFT (x, n)", "int64 n = {256}"), ("float[1,256,1] x", "y = DFT (x)")),
    "DFT, padded and one-sided": (("float[1,100,1] x", "y = DFT <onesided = 1> (x, n)", "int64 n = {256}"), ("float[1,256,1] x", "y = DFT <onesided = 1> (x)")),
    "STFT": (("float[1,1024,1] x", 'y = STFT <onesided = 1> (x, s, "", n)', "int64 s = {128}, int64 n = {256}"), ("float[7,256,1] x", "y = DFT <onesided = 1> (x)")),
    "STFT, window": (("float[1,1024,1] x, float[256] w", "y = STFT <onesided = 0> (x, s, w)", "int64 s = {128}"), ("float[7,256,1] x", "y = DFT (x)")),
    "FusedMatMul": (("float[64,2,3] a, float[2,64,5] b", "y = com.microsoft.FusedMatMul <transA = 1, transBatchA = 1> (a, b)"), ("float[2,3,64] a, float[2,64,5] b", "y = MatMul (a, b)")),
    "FusedMatMul, batch alone": (("float[3,2,64] a, float[2,64,5] b", "y = com.microsoft.FusedMatMul <transBatchA = 1> (a, b)"), ("float[2,3,64] a, float[2,64,5] b", "y = MatMul (a, b)")),
    "QGemm": (("uint8[3,2] a, uint8[3,7] b, int32[7] c", "y = com.microsoft.QGemm <transA = 1> (a, s, z, b, s, z, c)", "float s = {1}, uint8 z = {0}"), ("float[2,3] a, float[3,7] b, float[7] c", "y = Gemm (a, b, c)")),
    "DynamicQuantizeLSTM": (("float[5,2,3] a", 'y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 4> (a, b, c, "", "", "", "", "", s, z, s, z)', f"{zeros('int8', 'b', 1, 3, 16)}, {zeros('int8', 'c', 1, 4, 16)}, float[1] s = {{1}}, int8[1] z = {{0}}"), ("float[5,2,3] a, float[1,16,3] b, float[1,16,4] c", "y = LSTM <hidden_size = 4> (a, b, c)")),
    "GroupQueryAttention": ((f"float[1,3,32] q, float[1,3,16] k, float[1,3,16] v, {CACHE}", f"{GROUPED} (q, k, v, k0, v0, last, total)", LENGTHS), None),
    "GroupQueryAttention, packed": ((f"float[1,3,64] q, {CACHE}", f'{GROUPED} (q, "", "", k0, v0, last, total)', LENGTHS), None),
    "GroupQueryAttention, room to spare": (("float[1,3,64] q, float[1,2,50,8] k0", f'{GROUPED} (q, "", "", k0, k0, last, total)', LENGTHS), None),
    "MultiHeadAttention": ((ATTENDED, f"y = com.microsoft.MultiHeadAttention <{HEADS}> (q, k, v)"), None),
    "MultiHeadAttention, by head": (("float[1,3,32] q, float[1,4,8,8] k", f"y = com.microsoft.MultiHeadAttention <{HEADS}> (q, k, k)"), None),
    "MultiHeadAttention, past": (("float[1,3,32] q, float[1,4,5,8] p", f'y, pk, pv = com.microsoft.MultiHeadAttention <{HEADS}> (q, q, q, "", "", "", p, p)'), None),
}  # fmt: skip


@pytest.mark.parametrize("name", ALIKE)
@pytest.mark.parametrize("run", [False, True])
def test_an_operator_counts_as_its_plain_equivalent(name, run):
    ours, plain = ALIKE[name]
    scores = 4 * 3 * 8  # three queries and eight keys, in four heads of eight
    assert flops(*ours, run=run) == (flops(*plain) if plain else (scores * 16, scores * (32 + 6)))


def test_a_fast_fourier_transform():
    assert flops(SIGNAL, "y = DFT <axis = 1> (x)", opset=17) == (0, 5 * 1024 * 10)


@pytest.mark.parametrize("run", [False, True])
def test_attention_that_makes_its_own_queries(run):
    node = f"y = com.microsoft.Attention <{HEADS}> (x, w, b)"
    macs, _ = flops("float[1,3,32] x, float[32,96] w, float[96] b", node, run=run)
    assert macs == 3 * 32 * 96 + 2 * 3 * 3 * 32


def stack(blocks=3):
    nodes = "".join(
        f"""["/block.{i}/up/MatMul"] a{i} = MatMul (x{i}, w{i})
            ["/block.{i}/act/HardSwish"] b{i} = HardSwish (a{i})
            ["/block.{i}/Add"] x{i + 1} = Add (b{i}, x{i})
        """
        for i in range(blocks)
    )
    weights = ", ".join(f"float[2,2] w{i} = {{1, 2, 3, {i}}}" for i in range(blocks))
    return f"""net (float[N,2] x0) => (float[N,2] y) <{weights}>
               {{ {nodes} ["/head/MatMul"] y = MatMul (x{blocks}, w0) }}"""


def test_alike_layers_add_up():
    graph = model(stack())
    before, found = wire(graph), textir.profile(graph, inputs={"N": 10})
    assert wire(graph) == before
    assert (found.by, found.inputs) == ("layer", "x0[10,2]")
    blocks, up = found["block.0-2"], found["up"]
    assert (blocks.layers, blocks.nodes, blocks.depth, up.depth) == (3, 9, 1, 2)
    assert (up.macs, up.weight_bytes, up.activation_bytes) == (3 * 40, 3 * 16, 3 * 80)
    assert found.total.weight_bytes == 3 * 16  # the head shares one
    assert found.total.flops == blocks.flops + found["head"].flops
    assert found.total.seconds == pytest.approx(blocks.seconds + found["head"].seconds)
    # onnxruntime runs a HardSwish as two nodes without names.
    assert (found["act"].flops, found["act"].seconds > 0) == (3 * 20 * 4, True)


def test_one_layer_by_operator():
    found = textir.profile(model(stack()), "block.1", by="operator", inputs={"N": 1}, run=False)
    assert [(row.name, row.flops) for row in found.rows] == [
        ("MatMul", 8),
        ("HardSwish", 8),
        ("Add", 2),
    ]
    assert found.total.seconds is None
    assert "time" not in str(found)


CONTROL = """<ir_version: 10, opset_import: ["" : 18, "f" : 1]>
    g (float[2,2] x, int64 n, bool c) => (float[2,2] y) {
    s = Loop (n, "", x) <body = b (int64 i, bool go, float[2,2] v) => (bool on, float[2,2] w) {
        on = Identity (go)  p = f.Square (v)  w = HardSwish (p) }>
    y = If (c) <then_branch = t () => (float[2,2] a) { a = Relu (s) },
                else_branch = e () => (float[2,2] d) { d = Neg (s) }> }
    <domain: "f", opset_import: ["" : 18]> Square (v) => (w) { w = MatMul (v, v) }"""


def test_loops_count_each_trip_and_ifs_one_branch():
    found = textir.profile(model(CONTROL), inputs={"n": 5, "c": True})
    assert [found[op].flops for op in ("MatMul", "HardSwish", "Relu", "Neg")] == [80, 80, 4, 0]
    assert "1 node did not run" in str(found)
    assert "a loop's body counts once" in str(textir.profile(model(CONTROL), run=False))


def test_a_mapped_body_counts_for_each_item():
    found = textir.profile(
        model("""g (float[3,2] x) => (float[3,2] y) {
          s = SplitToSequence (x)
          m = SequenceMap (s) <body = b (float[1,2] e) => (float[1,2] o) { o = Tanh (e) }>
          y = ConcatFromSequence <axis = 0> (m) }""")
    )
    assert found["Tanh"].flops == 3 * 2
    assert "did not run" not in str(found)


def test_a_function_is_refused():
    graph = model("""<ir_version: 10, opset_import: ["" : 18, "f" : 1]>
        g (float[2] x) => (float[2] y) { y = f.F (x) }
        <domain: "f", opset_import: ["" : 18]> F (a) => (b) { b = Neg (a) }""")
    before = wire(graph)
    with pytest.raises(textir.Error, match="profile the model that calls it"):
        textir.profile(graph.functions[0])
    assert wire(graph) == before


def test_sizes_that_depend_on_data():
    graph = model("g (float[4] x) => (int64[1,?] y) { i = NonZero (x)  y = Neg (i) }")
    assert textir.profile(graph, inputs={"x": [1, 0, 1, 1]})["Neg"].flops == 3
    assert "sizes are not known: 'Neg'" in str(textir.profile(graph, run=False))


def test_float16_has_half_the_bytes():
    graph = model(stack())
    wide = textir.profile(graph).total
    narrow = textir.profile(textir.precision(graph, "float16", run=False)).total
    assert (narrow.flops, 2 * narrow.activation_bytes) == (wide.flops, wide.activation_bytes)


def test_a_model_that_cannot_run_is_still_counted():
    found = textir.profile(
        model(
            """<ir_version: 10, opset_import: ["" : 18, "mine" : 1]>
            g (float[3] x) => (float[3] y) { r = Relu (x)  y = mine.Op (r) }"""
        )
    )
    assert (found.total.flops, found.total.seconds) == (3, None)
    assert "no time was measured" in found.notes[0]
    assert "no formula for them: 'Op'" in found.notes[1]


@pytest.mark.parametrize("columns", [80, 100, 200])
def test_the_table_fits_and_names_stay_text(columns):
    graph = model(stack().replace("/head/", f"/\x1b[31m{'長' * 70}/"))
    lines = list(table(textir.profile(graph), Screen(width=columns)))
    assert max(map(width, lines)) < columns
    assert "█" in lines[1]
    assert "\x1b" not in "".join(lines)


def test_commands():
    write("m.onnx", stack())
    np.savez("x.npz", x0=np.ones((6, 2), "f"))
    assert "on x0[4,2]" in cli("profile", "m.onnx", "N=4").out
    shown = cli("m.onnx", stdin="profile block.1 --inputs x.npz --by operator").out
    assert "HardSwish" in shown
    assert "on x0[6,2]" in shown
    assert "did you mean 'head'" in cli("profile", "m.onnx", "haed", status=2).err
    assert "'M' is no input" in cli("profile", "m.onnx", "M=4", status=2).err


@pytest.mark.real
def test_against_pytorchs_counter():
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.down = torch.nn.Conv2d(4, 8, 3, stride=2, groups=2)
            self.up = torch.nn.ConvTranspose2d(8, 6, 2, stride=2)
            self.mix = torch.nn.Linear(14, 5)

        def forward(self, x):
            y = self.mix(self.up(self.down(x).relu()))
            return (y @ y.transpose(-1, -2)).softmax(-1)

    net, x = Net().eval(), torch.ones(2, 4, 16, 16)
    with FlopCounterMode(display=False) as counter:
        net(x)
    torch.onnx.export(net, (x,), "m.onnx", dynamo=True, verbose=False)
    found = textir.profile(textir.load("m.onnx"))
    assert 2 * found.total.macs == counter.get_total_flops()
    for name in ("down", "up", "mix"):
        assert 2 * found[name].macs == sum(counter.get_flop_counts()[f"Net.{name}"].values())
