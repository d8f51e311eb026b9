"""`dequantize` on what onnxruntime's quantisers write, judged by what onnxruntime then computes."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import textir
from tests import quantizing as nets
from tests.quantizing import CNN, TEXT, both, feed_of, network, quantize
from tests.support import assert_allclose, assert_valid, cli, ops, run, wire

UNSIGNED = {"weight_type": QuantType.QUInt8}
STATIC = {
    "plain": {},
    "by channel": {"per_channel": True},
    "unsigned": {"activation_type": QuantType.QUInt8, **UNSIGNED},
    "symmetric": {"extra_options": {"ActivationSymmetric": True}},
}
SIXTEEN = {"activation_type": QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}}
UNKNOWN_TYPES = {"extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
CASES = [
    *((net, how, kind, STATIC[kind]) for net in ("CNN", "TEXT") for how in ("QDQ", "QOperator") for kind in STATIC),
    ("CNN", "QDQ", "16 bits", SIXTEEN),
    ("CNN", "QDQ", "float weights", {"extra_options": {"AddQDQPairToWeight": True}}),
    ("CNN", "QDQ", "a pair for each reader", {"extra_options": {"DedicatedQDQPair": True}}),
    ("CNN", "QDQ", "activations kept", {"extra_options": {"QDQKeepRemovableActivations": True}}),
    ("SELECTING", "QDQ", "plain", {}),
    ("SELECTING", "QOperator", "forced", {"extra_options": {"ForceQuantizeNoInputCheck": True}}),
    ("CNN", "dynamic", "plain", UNSIGNED),
    ("TEXT", "dynamic", "plain", {}),
    ("TEXT", "dynamic", "by channel", {"per_channel": True}),
    ("TEXT", "dynamic", "all products", {"extra_options": {"MatMulConstBOnly": False}}),
    ("TIED", "dynamic", "all products", {"extra_options": {"MatMulConstBOnly": False}}),
    ("LSTM", "dynamic", "plain", {}),
    ("LSTM", "dynamic", "by channel", {"per_channel": True}),
    ("FUSED", "dynamic", "plain", UNKNOWN_TYPES),
    ("FUSED", "dynamic", "by channel", {"per_channel": True, **UNKNOWN_TYPES}),
    ("BRANCHES", "dynamic", "subgraphs", {"extra_options": {"EnableSubgraph": True}}),
]  # fmt: skip


def quantized_ops(graph):
    marks = ("Quant", "QLinear", "Integer", "QGemm", "QAtt", "QEmbed", "NBits", "Bnb4")
    return [op for op in ops(graph) if any(mark in op for mark in marks) or "quant" in op]


def error(graph, source, **options):
    feeds = [feed_of(source, seed) for seed in (0, 1)]
    pairs = [(run(graph, feed, **options)[0].astype("f8"), run(source, feed)[0]) for feed in feeds]
    return max(np.linalg.norm(a - b) / np.linalg.norm(b.astype("f8")) for a, b in pairs)


def dequantized(graph, *names, **options):
    said = []
    result = textir.dequantize(graph.copy(), *names, report=said.append, **options)
    assert_valid(result)
    assert [each for each in textir.check(result) if each.severity == "error"] == []
    return result, said


def warnings(said):
    return [each.message for each in said if each.severity == "warning"]


def assert_returns(source, quantized, rounded=0.04, exact=1e-6):
    graph = textir.import_onnx(quantized)
    assert quantized_ops(graph)
    for original, limit in ((None, rounded), (textir.import_onnx(source), exact)):
        result, said = dequantized(graph, original=original)
        assert (quantized_ops(result), warnings(said)) == ([], [])
        assert error(result, source) <= limit
        proto = textir.export_onnx(result)
        assert proto.graph.output == quantized.graph.output
        assert not [t.name for t in proto.graph.initializer if t.data_type in (2, 3, 21, 22)]
    return result


def optimized(graph):
    """Return the model as onnxruntime runs it."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(wire(graph), options)
    return textir.load("optimized.onnx")


@pytest.mark.parametrize(
    ("net", "how", "options"), [pytest.param(n, h, o, id=f"{n}-{h}-{k}") for n, h, k, o in CASES]
)
def test_the_whole_model(net, how, options):
    source = network(getattr(nets, net))
    result = assert_returns(source, quantize(source, how, **options))
    if how != "dynamic":
        assert Counter(ops(result)) == Counter(ops(textir.import_onnx(source)))


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
def test_just_the_dropped_activations_come_back(how):
    result, said = dequantized(both(CNN, how)[1])
    assert Counter(ops(result)) == Counter(ops(both(CNN, how)[0]))
    assert "put back 2 Relu and 1 Clip, which the quantised ranges stood for" in said
    (clip,) = (node for node in result.nodes if node.op == "Clip")
    assert [tensor.values for tensor in clip.inputs[1:]] == [0, 6]


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
def test_the_float_model_settles_what_a_range_cannot(how):
    """Calibration never reaches this Relu6's top, and finds the last MatMul to be positive."""
    source = network("""g (float[4,32] x) => (float[4,32] y) <float zero = {0}, float six = {6}> {
      h = MatMul (x, q_w)  c = Clip (h, zero, six)  y = MatMul (c, k_w) }""")
    weight = source.graph.initializer[-1]
    weight.CopyFrom(onnx.numpy_helper.from_array(abs(onnx.numpy_helper.to_array(weight)), "k_w"))
    graph = textir.import_onnx(quantize(source, how))
    assert ops(dequantized(graph)[0]) == ["MatMul", "Relu", "MatMul", "Relu"]
    result, _ = dequantized(graph, original=textir.import_onnx(source))
    assert ops(result) == ["MatMul", "Clip", "MatMul"]
    x = feed_of(source)["x"] * 10
    assert_allclose(run(result, x=x)[0], run(source, x=x)[0])


def between_products(activation):
    return network(f"""g (float[32,32] x) => (float[32,32] y) <float zero = {{0}}, float one = {{1}},
      float three = {{3}}, float six = {{6}}, float low = {{-0.377}}, float high = {{0.4321}}, float many = {{999}}>
      {{ h = MatMul (x, q_w)  {activation}  y = MatMul (c, k_w) }}""")


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
@pytest.mark.parametrize("ends", ["low, high", "zero, high", '"", high', "low", '"", zero'])
def test_a_clip_that_its_range_does_not_give_away(how, ends):
    source = between_products(f"c = Clip (h, {ends})")
    graph = textir.import_onnx(quantize(source, how))
    assert "Clip" not in ops(graph)
    assert error(dequantized(graph)[0], source) < 0.03
    renamed = textir.import_onnx(source)
    for name in "hc":
        renamed.tensors()[name].name = f"other_{name}"
    assert error(dequantized(graph, original=renamed)[0], source) < 1e-6


def test_a_clip_that_the_quantiser_kept_is_not_doubled():
    source = between_products("c = Clip (h, low, high)")
    options = {"activation_type": QuantType.QUInt8, **STATIC["symmetric"]}
    result, _ = dequantized(textir.import_onnx(quantize(source, "QDQ", **options)))
    assert ops(result) == ["MatMul", "Clip", "MatMul"]


def test_a_clip_whose_range_was_widened_to_hold_zero():
    source = between_products("c = Clip (h, high, one)")
    graph = textir.import_onnx(quantize(source, "QDQ"))
    assert error(dequantized(graph, original=textir.import_onnx(source))[0], source) < 1e-6


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    "gate",
    [
        "s = Sigmoid (a)  c = Mul (a, s)",
        "c = HardSwish (a)",
        "b = Add (a, three)  s = Clip (b, zero, six)  m = Mul (a, s)  c = Div (m, six)",
        "b = Mul (a, high)  e = Erf (b)  s = Add (e, one)  m = Mul (a, s)  c = Mul (m, high)",
    ],
    ids=["SiLU", "HardSwish", "spelled HardSwish", "GELU"],
)
def test_a_dip_below_zero_that_is_rounded_away_is_no_relu(how, gate):
    source = between_products(f"a = Mul (h, many)  {gate}")
    result, _ = dequantized(textir.import_onnx(quantize(source, how)))
    assert Counter(ops(result)) == Counter(ops(textir.import_onnx(source)))


def test_simplify_keeps_the_sum_that_keeps_a_conv_in_float():
    result, _ = dequantized(both(CNN, "QDQ")[1], "block.conv1")
    assert ops(textir.simplify(result)).count("Sum") == 1
    assert ops(optimized(result)).count("QLinearConv") == 3


def test_what_onnxruntime_has_fused():
    source, graph = both(TEXT, "dynamic")
    fused = optimized(graph)
    assert {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"} <= set(ops(fused))
    result, _ = dequantized(fused, original=source)
    assert quantized_ops(result) == []
    assert error(result, network(TEXT)) < 1e-6


@pytest.mark.parametrize("half", [False, True], ids=["float32", "float16"])
@pytest.mark.parametrize("symmetric", [False, True], ids=["asymmetric", "symmetric"])
@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_weights_in_four_bits(form, symmetric, half):
    tools = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    source = network(TEXT, half=half)
    quantizer = tools.MatMulNBitsQuantizer(
        network(TEXT, half=half),
        block_size=16,
        is_symmetric=symmetric,
        quant_format=QuantFormat[form],
        op_types_to_quantize=("MatMul", "Gather") if form == "QOperator" else ("MatMul",),
    )
    quantizer.process()
    quantized = quantizer.model.model
    assert_returns(source, quantized, rounded=0.3, exact=2e-3 if half else 1e-6)
    # Only the weights were rounded, so the same must come out.
    assert error(dequantized(textir.import_onnx(quantized))[0], quantized) < (
        5e-3 if half else 1e-5
    )


def test_a_float16_model_in_qdq():
    source = onnx.version_converter.convert_version(network(TEXT, half=True), 19)
    assert_returns(source, quantize(source, "QDQ"), exact=2e-3)


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("names", "floats"),
    [(["stem"], 1), (["block"], 2), (["block.conv1"], 1), (["conv2", "neck.conv"], 2), (["fc"], 0)],
)
def test_neighbours_stay_fused_and_the_layer_stays_float(how, names, floats):
    source, graph = both(CNN, how)
    result, said = dequantized(graph, *names, original=source)
    assert warnings(said) == []
    assert error(result, network(CNN)) < 1.5 * error(graph, network(CNN))
    before, after = (Counter(ops(optimized(each))) for each in (graph, result))
    assert (after["QLinearConv"], after["Conv"] + after["FusedConv"]) == (4 - floats, floats)
    assert after["QGemm"] == before["QGemm"] - ("fc" in names) == ("fc" not in names)
    assert after["QLinearAdd"] == before["QLinearAdd"] - ("block" in names)
    assert after["QLinearSigmoid"] == before["QLinearSigmoid"] == 1


@pytest.mark.parametrize("how", ["QDQ", "QOperator", "dynamic"])
def test_layer_by_layer_gives_the_float_model(how):
    source, graph = both(CNN, how)
    for name in ("block.conv1", "neck", "stem", "head", "block"):
        graph, _ = dequantized(graph, name, original=source)
    graph, _ = dequantized(graph, original=source)
    assert not {"Sum", *quantized_ops(graph)} & set(ops(graph))
    assert (ops(graph).count("Relu"), ops(graph).count("Clip")) == (2, 1)
    assert error(graph, network(CNN)) < 1e-6


def test_a_shared_dynamic_quantizer_stays_for_the_others():
    _, graph = both(TEXT, "dynamic")
    result, _ = dequantized(graph, "attn.q")
    assert Counter(quantized_ops(graph)) - Counter(quantized_ops(result)) == {"MatMulInteger": 1}
    assert error(result, network(TEXT)) < 0.05


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("MatMulInteger", 0),
        ("/attn/k/MatMul_quant", 2),
        ("k_w_quantized", 2),
        ("k", 2),
        ("attn.[qk]", 1),
    ],
)
def test_what_a_name_may_be(name, left):
    assert ops(dequantized(both(TEXT, "dynamic")[1], name)[0]).count("MatMulInteger") == left


def test_another_models_weights_are_refused():
    graph = both(CNN, "QDQ")[1]
    before = wire(graph)
    with pytest.raises(textir.Error, match=r"the float model is another one: .* rounds to '\w+_w'"):
        textir.dequantize(graph, original=textir.import_onnx(network(CNN, seed=1)))
    assert wire(graph) == before


def test_a_weight_that_was_trained_further_is_named():
    source, graph = both(CNN, "QDQ")
    source.tensors()["conv2_w"].values[0, 0] += 0.1
    result, said = dequantized(graph, original=source)
    assert warnings(said) == [
        "the float model lacks the originals of 'conv2_w', which stay rounded"
    ]
    assert error(result, network(CNN)) < 0.01


def test_the_command():
    for graph, path in zip(both(CNN, "QOperator"), ("float.onnx", "int8.onnx"), strict=True):
        textir.save(graph, path)
    said = cli(
        "int8.onnx", stdin="dequantize --from float.onnx\nverify float.onnx\nundo\nsave same.onnx"
    )
    assert "4 QLinearConv" in said.out and "the outputs are identical" in said.out
    assert onnx.load("same.onnx") == onnx.load("int8.onnx")
    cli("apply", "int8.onnx", "-c", "dequantize", "-o", "out.onnx")
    assert [entry.domain for entry in onnx.load("out.onnx").opset_import] == [""]
    assert (
        "nothing is named 'blok'"
        in cli("apply", "int8.onnx", "-c", "dequantize blok", "-o", "no.onnx", status=2).err
    )


def test_weights_in_data_files():
    for graph, name in zip(both(TEXT, "dynamic"), ("float", "int8"), strict=True):
        external = {"save_as_external_data": True, "location": f"{name}.data", "size_threshold": 0}
        onnx.save(textir.export_onnx(graph), f"{name}.onnx", **external)
    cli("apply", "int8.onnx", "-c", "dequantize attn --from float.onnx", "-o", "mixed.onnx")
    cli("apply", "mixed.onnx", "-c", "dequantize --from float.onnx", "-o", "out.onnx")
    for name in ("float.data", "int8.data"):
        Path(name).unlink()
    assert error("out.onnx", network(TEXT)) < 1e-6
