"""The recipe for a quantised ResNet, run as the docs give it on a tiny one with one bad layer."""

import re

import onnx
from onnxruntime.quantization import QuantType

import textir
from tests.passes.test_dequantize import error, optimized
from tests.quantizing import CNN, network, quantize
from tests.support import ROOT, cli, ops


def test_the_worst_layer_goes_back_to_float():
    source = network(CNN.replace("/block/", "/layer1/layer1.0/"))
    stored = {tensor.name: tensor for tensor in source.graph.initializer}
    first, bias = (onnx.numpy_helper.to_array(stored[n]).copy() for n in ("conv1_w", "stem_b"))
    # A huge weight on a channel that is always 0 coarsens the others, and changes nothing in float.
    first[0, 0, 0, 0], bias[0] = 200, -50
    for name, values in (("conv1_w", first), ("stem_b", bias)):
        stored[name].CopyFrom(onnx.numpy_helper.from_array(values, name))
    unsigned = dict.fromkeys(("activation_type", "weight_type"), QuantType.QUInt8)
    onnx.save(source, "resnet18.onnx")
    onnx.save(quantize(source, "QDQ", **unsigned), "resnet18_qdq.onnx")

    page = (ROOT / "docs" / "recipes.md").read_text("utf-8")
    (recipe,) = re.findall(r"```textir\n(open resnet18_qdq.onnx\n.*?)```", page, re.DOTALL)
    said = cli(stdin=recipe, status=None)
    assert (said.err, "warning" in said.out) == ("", False)
    best = re.findall(r"(?m)^    (\S+) .*%", said.out)[:2]
    assert "conv1" in best and set(best) < {"conv1", "layer1", "layer1.0"}

    onnx.checker.check_model("mixed.onnx", full_check=True)
    before, after = (error(f"{n}.onnx", source, optimise=True) for n in ("resnet18_qdq", "mixed"))
    assert after < before / 2
    assert ops(optimized(textir.load("mixed.onnx"))).count("QLinearConv") == 3
