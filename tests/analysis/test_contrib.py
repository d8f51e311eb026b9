"""The types of onnxruntime's own operators, judged by running them."""

import numpy as np
import pytest

import textir
from tests.analysis.beliefs import Refutation
from tests.support import cli, model, ops, run, write
from textir.analysis.sizes.facts import gather_facts, inferred_types
from textir.ir.dtypes import element_code

HEADER = '<ir_version: 10, opset_import: ["" : 14, "com.microsoft" : 1]>\n'
SCALES = "float s = {0.5}, uint8 z = {0}, int32[2] lengths = {2, 2}, int32 total = {3}"
X, Q = "float[2,3,8] x", "uint8[1,2,4,6] q"
NODES = [
    (X, "y = Gelu (x)"),
    (X, "y = QuickGelu (x)"),
    (f"{X}, float[8] b", "y = FastGelu (x, b)"),
    (f"{X}, float[8] b", 'y, "", "", sum = SkipLayerNormalization (x, x, b)'),
    (f"{X}, float[8] b", "y = SkipSimplifiedLayerNormalization (x, x, b)"),
    ("int32[2,3] i, float[9,8] w, float[8] b", 'y, n = EmbedLayerNormalization (i, "", w, w, "", b, b)'),
    (X, "y = QuantizeLinear (x, s, z)"),
    (Q, "y = DequantizeLinear (q, s, z)"),
    (f"{Q}, uint8[3,1,1,6] r", "y = QLinearMul (q, s, z, r, s, z, s, z)"),
    (f"{Q}, bool[3,1,1,1] c", "y = QLinearWhere (c, q, s, z, q, s, z, s, z)"),
    (Q, "y = QLinearSigmoid (q, s, z, s, z)"),
    (Q, "y = QLinearConcat <axis = 2> (s, z, q, s, z, q, s, z)"),
    (Q, "y = QLinearGlobalAveragePool <channels_last = 1> (q, s, z, s, z)"),
    (Q, "y = QLinearAveragePool <kernel_shape = [2,3], strides = [2,1]> (q, s, z, s, z)"),
    (f"{X}, float[5,3,3] w", 'y = FusedConv <activation = "Relu", strides = [2]> (x, w)'),
    (Q, "y = QLinearAveragePool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (q, s, z, s, z)"),
    (Q, 'y = QLinearAveragePool <kernel_shape = [2,3], strides = [3,2], auto_pad = "SAME_UPPER"> (q, s, z, s, z)'),
    (f"{X}, float[5,3,9] w", 'y = FusedConv <activation = "Relu", strides = [3], auto_pad = "SAME_LOWER"> (x, w)'),
    ("float[2,3] a, float[4,3] b", 'y = FusedGemm <activation = "Relu", transB = 1> (a, b)'),
    ("uint8[2,3] a, uint8[3,4] b", "y = QGemm (a, s, z, b, s, z)"),
    ("uint8[2,3] a, uint8[3,4] b", 'y = QGemm (a, s, z, b, s, z, "", s, z)'),
    (f"{X}, float[2,5,8] b", "y = FusedMatMul <transB = 1> (x, b)"),
    (f"{X}, float[3,2,5] b", "y = FusedMatMul <transA = 1, transBatchA = 1> (x, b)"),
    (f"{X}, uint8[8,5] w", "y = DynamicQuantizeMatMul (x, w, s)"),
    (f"{Q}, uint8[6,5] w", "y = MatMulIntegerToFloat (q, w, s, s)"),
    ("float[2,3,32] x, uint8[5,1,16] w, float[5] k", "y = MatMulNBits <K = 32, N = 5, bits = 4, block_size = 32> (x, w, k)"),
    ("uint8[4,16] w, int64[2,3] i, float[4,1] k", "y = GatherBlockQuantized <block_size = 32> (w, i, k)"),
    (f"{X}, uint8[1,8,20] w, uint8[1,5,20] r, float[1] k, uint8[1] o", 'y, h, c = DynamicQuantizeLSTM <hidden_size = 5> (x, w, r, "", "", "", "", "", k, o, k, o)'),
    (f"{X}, float[8,36] w, float[36] b", "y = Attention <num_heads = 2> (x, w, b)"),
    (f"{X}, uint8[2,3,8] q, uint8[8,36] w, float[36] b", "y = QAttention <num_heads = 2> (q, w, b, s, s)"),
    (f"{X}, float[2,5,8] k, float[2,5,12] v", "y = MultiHeadAttention <num_heads = 2> (x, k, v)"),
    ("float[2,3,32] x", 'y, keys, values = GroupQueryAttention <num_heads = 2, kv_num_heads = 1> (x, "", "", "", "", lengths, total)'),
    ("float[2,3,32] x, float[2,3,16] k", 'y, keys, values = GroupQueryAttention <num_heads = 2, kv_num_heads = 1> (x, k, k, "", "", lengths, total)'),
    ("float[2,1,3,8] x, int64[2,3] i, float[9,4] c", "y = RotaryEmbedding (x, i, c, c)"),
]  # fmt: skip


@pytest.mark.parametrize(("inputs", "node"), NODES, ids=lambda text: text[:40])
def test_the_inferred_types_are_what_onnxruntime_gives(inputs, node):
    written, call = node.split(" = ", 1)
    outputs = written.replace('"", ', "")
    graph = model(f"{HEADER}g ({inputs}) => ({outputs}) <{SCALES}> {{ {written} = com.microsoft.{call} }}")  # fmt: skip
    types = inferred_types(graph)
    proto = textir.export_onnx(graph, do_type_check=False)
    results = run(proto, {t.name: np.ones(t.shape, t.dtype) for t in graph.inputs})
    assert types[graph.outputs[0]].shape == results[0].shape
    for tensor, result in zip(graph.outputs, results, strict=True):
        assert types[tensor].elem_type == element_code(result.dtype)
        assert all(a in (b, None) for a, b in zip(types[tensor].shape, result.shape, strict=True))

    arrays = {t: np.ones(t.shape, t.dtype) for t in graph.inputs}
    for tensor in graph.inputs:
        tensor.shape = [f"n{size}" for size in tensor.shape]
    facts = gather_facts(graph)
    refutation = Refutation(facts)
    for tensor, array in (arrays | dict(zip(graph.outputs, results, strict=True))).items():
        refutation.shape(tensor, array.shape)
    assert refutation.verdict(graph) == []
    assert None not in facts.stated(graph.outputs[0]).shape


def test_sizes_fold_behind_them():
    nodes = "t = com.microsoft.QLinearAdd (q, s, z, q, s, z, s, z)  y = Size (t)"
    graph = textir.simplify(model(f"{HEADER}g ({Q}) => (int64 y) <{SCALES}> {{ {nodes} }}"))
    assert "Size" not in ops(graph)


def test_a_value_behind_them_can_be_exposed():
    nodes = """t = com.microsoft.QLinearAdd (q, s, z, q, s, z, s, z)
               real = DequantizeLinear (t, s, z)  y = Size (real)"""
    graph = model(f"{HEADER}g ({Q}) => (int64 y) <{SCALES}> {{ {nodes} }}")
    real = textir.expose(graph, "real").outputs[-1]
    assert (real.dtype, real.shape) == (np.float32, graph.inputs[0].shape)


def test_a_malformed_node_is_left_unknown():
    graph = model(f"{HEADER}g ({X}) => (y) {{ y = com.microsoft.GroupQueryAttention (x) }}")
    assert graph.outputs[0] not in inferred_types(graph)


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_those_in_onnxs_domain_are_warnings(op):
    branch = f"b () => (float[2,3,8] t) {{ t = {op} (x, w) }}"
    nodes = f"u = If (c) <then_branch = {branch}, else_branch = {branch}>  y = {op} (u, w)"
    text = f"{HEADER}g ({X}, float[8] w, bool c) => (float[2,3,8] y) {{ {nodes} }}"
    said = cli("check", write("m.onnxtxt", text)).out
    assert said.count("only onnxruntime runs it") == said.count("warning:") == 3
    wrong = write("m.onnxtxt", text.replace("[2,3,8] y", "[2,3,9] y"))
    assert "float[2,3,8]" in cli("check", wrong, status=1).out
