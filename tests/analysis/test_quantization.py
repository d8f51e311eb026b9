"""What a quantised weight stands for is what onnxruntime computes with."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import textir
from tests.support import assert_allclose, needs, run
from textir.analysis.quantization.approximation import ROUNDED, Approximation
from textir.analysis.quantization.origins import OriginSearch
from textir.analysis.quantization.weights import quantized_weight, readings_of
from textir.errors import Error
from textir.ir.data import TensorData

CHANCE = np.random.default_rng(0)
K, N = 40, 6
EYE = np.eye(K, dtype=np.float32)
ONE, ZERO = np.float32(1), np.uint8(0)


def codes(*shape, dtype=np.uint8, below=256):
    return np.asarray(CHANCE.integers(0, below, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(CHANCE.uniform(0.1, 1, shape), np.float32)


def node(text, **attributes):
    output, _, op, *inputs = text.split()
    domain = "com.microsoft" if op.startswith("ms.") else ""
    inputs = [name.strip("-") for name in inputs]
    return helper.make_node(op.removeprefix("ms."), inputs, [output], domain=domain, **attributes)


def graph_of(*nodes, **stored):
    weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in stored.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", [], [output], weights)
    return textir.import_onnx(helper.make_model(graph, ir_version=10, opset_imports=imports))


def reading(graph, name="w"):
    (found,) = readings_of(graph.tensors()[name])
    return found


def linear(w, s, z=None, op="DequantizeLinear", **attributes):
    more = {} if z is None else {"z": z}
    return graph_of(node(f"y = {op} w s {' '.join(more)}", **attributes), w=w, s=s, **more)


def packed(bits=4, z=None, g=None):
    more = {name: each for name, each in (("z", z), ("g", g)) if each is not None}
    text = f"y = ms.MatMulNBits x w s {'z' if 'z' in more else '-'} {'g' * ('g' in more)}"
    product = node(text, K=K, N=N, bits=bits, block_size=16)
    return graph_of(product, x=EYE, w=codes(N, 3, 2 * bits), s=scales(N * 3), **more)


def table(w, s, z=None, **attributes):
    more = {} if z is None else {"z": z}
    lookup = node(f"y = ms.GatherBlockQuantized w i s {' '.join(more)}", **attributes)
    return graph_of(lookup, w=w, i=np.arange(len(w)), s=s, **more)


def product(*nodes, w=None, **stored):
    w = codes(K, N) if w is None else w
    return graph_of(*nodes, x=EYE.astype(np.uint8), w=w, one=ONE, zero=ZERO, **stored)


def later(op, w, x, s, z):
    nodes = [node(f"p = {op} q w qz z"), node("f = Cast p", to=1), node("m = Mul qs s")]
    first = helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "qs", "qz"])
    return graph_of(first, *nodes, node("y = Mul f m"), x=x, w=w, s=s, z=z)


def coded(kind):
    attributes = {"K": K, "N": N, "block_size": 16, "quant_type": kind}
    nodes = node("y = ms.MatMulBnb4 x w s", **attributes)
    return graph_of(nodes, x=EYE, w=codes(K * N // 2), s=scales(K * N // 16))


INT4, FLOAT8 = ml_dtypes.int4, ml_dtypes.float8_e4m3fn
#: Each model's output is its weight, as the float operator would take it.
LAYOUTS = {
    "per tensor": linear(codes(K, N), scales(), codes()),
    "per row": linear(codes(K, N), scales(K), codes(K), axis=0),
    "per column": linear(codes(N, N, dtype=np.int8), scales(N)),
    "blocks": linear(codes(K, N), scales(4, N), codes(4, N), axis=0, block_size=12),
    "int4": linear(codes(K, N, dtype=INT4), scales(K, 2), axis=-1, block_size=4),
    "float8": linear(scales(K, N).astype(FLOAT8), scales()),
    "int16": linear(codes(K, N, dtype=np.int16), scales(N), op="ms.DequantizeLinear", axis=1),
    "packed 2 bits": packed(2),
    "packed 4 bits": packed(),
    "packed 8 bits": packed(8),
    "packed 2 bits, zero points": packed(2, codes(N)),
    "packed 4 bits, zero points": packed(z=codes(N * 2)),
    "packed 8 bits, zero points": packed(8, codes(N * 3)),
    "packed, float zero points": packed(z=8 * scales(N * 3)),
    # With groups, the kernel for CPUs overlooks packed zero points, so it cannot judge those.
    "packed, groups": packed(z=8 * scales(N * 3), g=codes(K, dtype=np.int32, below=3)),
    "table of int4": table(codes(N, K, dtype=INT4), scales(N, 3), codes(N, 3, dtype=INT4), block_size=16),
    "table along rows": table(codes(K, N, dtype=INT4), scales(3, N), block_size=16, quantize_axis=0),
    "table of bytes": table(codes(N, 24), scales(N, 3), block_size=16),
    "table of bytes, zero points": table(codes(N, 24), scales(N, 3), codes(N, 2), block_size=16),
    "table of bytes, 8 bits": table(codes(N, K), scales(N, 3), codes(N, 3), block_size=16, bits=8),
    "fp4": coded(0),
    "nf4": coded(1),
    "QGemm": product(node("y = ms.QGemm x one zero w s z"), s=scales(N), z=codes(N)),
    "to float": product(node("y = ms.MatMulIntegerToFloat x w one s zero z"), s=scales(N), z=codes(N)),
    "by matrix": product(node("y = ms.MatMulIntegerToFloat x w one s zero z"), w=codes(2, K, N), s=scales(2, 1, N), z=codes(2, 1, N)),
    "dynamic": graph_of(node("y = ms.DynamicQuantizeMatMul x w s z"), x=EYE, w=codes(K, N), s=scales(N), z=codes(N)),
    "scaled later": later("MatMulInteger", codes(K, N), EYE, scales(N), codes(N)),
    "transposed first": graph_of(node("t = Transpose w"), node("y = DequantizeLinear t s"), w=codes(N, N), s=scales(N)),
    "picked first": graph_of(node("t = Gather w i"), node("y = DequantizeLinear t s"), w=codes(K, N), i=np.arange(K), s=scales()),
}  # fmt: skip


RECENT = re.compile("[28] bits|bytes, zero"), needs("onnxruntime", "1.32")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=RECENT[1] if RECENT[0].search(n) else ()) for n in LAYOUTS]
)
def test_a_layout_gives_what_onnxruntime_computes_with(name):
    (expected,), weight = run(LAYOUTS[name]), reading(LAYOUTS[name])
    assert weight.dims == expected.shape
    assert_allclose(weight.values(), expected, 1e-5, 1e-6)


def test_a_convolution_s_scales_go_by_its_filters():
    pixels = np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1)
    graph = later("ConvInteger", codes(3, 3, 1, 1), pixels, scales(1, 3, 1, 1), codes())
    assert_allclose(reading(graph).values(), run(graph)[0].swapaxes(0, 1), 1e-5)


@pytest.mark.parametrize("op", ["QLinearMatMul", "QLinearConv"])
def test_an_operator_that_rounds_its_result(op):
    ends = (1, 1) if "Conv" in op else ()
    x, w = np.eye(N, dtype=np.uint8).reshape(N, N, *ends), codes(N, N, *ends, below=100)
    nodes = node(f"q = {op} x one zero w s z one mid"), node("y = DequantizeLinear q one mid")
    stored = {"s": scales(N), "z": np.full(N, 50, np.uint8), "mid": np.uint8(128)}
    graph = graph_of(*nodes, x=x, w=w, one=ONE, zero=ZERO, **stored)
    (expected,) = run(graph)
    assert_allclose(reading(graph).values(), expected.swapaxes(0, 1) if ends else expected, 0, 0.51)


def test_the_bias_of_a_qgemm_is_scaled_by_alpha_and_its_weight_is_not():
    gemm = node("y = ms.QGemm x xs zero w s z b", alpha=2.0, transB=1)
    stored = {"s": scales(N), "z": codes(N), "b": codes(N, dtype=np.int32), "xs": np.float32(0.5)}
    graph = product(gemm, w=codes(N, K), **stored)
    expected = 2 * 0.5 * reading(graph).values().T + reading(graph, "b").values()
    assert_allclose(run(graph)[0], expected, 1e-5, 1e-4)


@pytest.mark.parametrize("shape", [(2,), (2, 12)])
def test_a_recurrent_layer_s_weights_are_those_of_an_lstm(shape):
    settings = {"hidden_size": 3, "direction": "bidirectional"}
    stored = {"s": scales(*shape) / 100, "z": np.zeros(shape, np.int8)}
    stored |= {"w": codes(2, 5, 12, dtype=np.int8), "r": codes(2, 3, 12, dtype=np.int8)}
    x = scales(4, 1, 5)
    lstm = node("y = ms.DynamicQuantizeLSTM x w r - - - - - s z s z", **settings)
    graph = graph_of(lstm, x=x, **stored)
    w, r = (reading(graph, name).values() for name in "wr")
    plain = graph_of(node("y = LSTM x w r", **settings), x=x, w=w, r=r)
    assert_allclose(run(graph)[0], run(plain)[0], 0, 0.02)


def test_attention_s_weight():
    x, bias = codes(1, 3, 4, below=4), scales(12)
    attention = node("y = ms.QAttention x w b one s - zero z", num_heads=2)
    stored = {"w": codes(4, 12), "s": scales(12) / 100, "z": codes(12)}
    graph = graph_of(attention, x=x, b=bias, one=ONE, zero=ZERO, **stored)
    plain = node("y = ms.Attention x w b", num_heads=2)
    expected = run(graph_of(plain, x=x.astype(np.float32), w=reading(graph).values(), b=bias))
    assert_allclose(run(graph)[0], expected[0], 1e-4, 1e-4)


@pytest.mark.parametrize(
    "graph",
    [
        linear(codes(K, N), scales(K)),
        linear(codes(K, N), scales(N), axis=5),
        linear(codes(K, N), scales(5, N), axis=0, block_size=12),
        packed(3),
        packed(g=np.full(K, 3, np.int32)),
    ],
)
def test_operands_that_do_not_fit_are_an_error(graph):
    with pytest.raises(Error, match="cannot read w: it does not fit the scale"):
        reading(graph).values()


def test_a_scale_that_is_computed_gives_no_weight():
    graph = graph_of(node("t = Abs s"), node("y = DequantizeLinear w t"), w=codes(K), s=scales())
    assert quantized_weight(graph.nodes[1], 0) is None


def test_only_the_ends_of_the_range_can_be_a_whole_step_off():
    weight = reading(linear(np.array([-8, -7, 6, 7]).astype(INT4), np.float32(-2)))
    below, above = weight.read().bounds(ROUNDED)  # of 16, 14, -12 and -14
    assert (below >= 2).tolist() == [False, False, False, True]
    assert (above >= 2).tolist() == [True, False, False, False]


FLOATS = [CHANCE.normal(size=(8, n)).astype(np.float32) for n in (8, 8, 4, 4, 4)]


@pytest.mark.parametrize(
    ("values", "parts"),
    [
        (FLOATS[1], [1]),
        (FLOATS[1].T, [1]),
        (FLOATS[3].T[:, :, None], [3]),
        (np.hstack([FLOATS[1], FLOATS[4], FLOATS[2]]), [1, 4, 2]),
        (np.hstack([FLOATS[3], FLOATS[2], FLOATS[0]]).T, [3, 2, 0]),
        (FLOATS[0] + 0.2 * np.eye(8), None),
    ],
)
def test_the_weights_that_one_was_made_of(values, parts):
    sources = [TensorData.from_array(each) for each in FLOATS]
    found = OriginSearch(sources).find(Approximation(values.round(1), np.array(0.06)))
    assert (found and [sources.index(source) for source in found.sources]) == parts
    assert not found or np.array_equal(found.values(), values)
