"""What optimisers and static quantisers do takes few lines, and a mistake in it comes first."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import textir
from tests.review.bulk import listed, optimised, report
from tests.review.test_weights import SQUARE, accounts, linear
from tests.support import model


def convolutions(normalised, count=4):
    chance, nodes, stored = np.random.default_rng(0), [], []

    def add(op, index, inputs, result, shapes=()):
        for number, shape in enumerate(shapes):
            values = chance.uniform(0.5, 1.5, shape) * (
                chance.normal(size=shape) if not number else 1
            )
            inputs = [*inputs, f"{op}_{index}.{number}"]
            stored.append(numpy_helper.from_array(values.astype(np.float32), inputs[-1]))
        nodes.append(helper.make_node(op, inputs, [result], f"/stage.{index}/{op}"))

    for i in range(count):
        add("Conv", i, [f"x{i}"], f"c{i}", [(6, 6, 1, 1), (6,)][: 2 - normalised])
        if normalised:
            add("BatchNormalization", i, [f"c{i}"], f"n{i}", [(6,)] * 4)
        add("Relu", i, [f"{'cn'[normalised]}{i}"], f"x{i + 1}")
    ends = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, 6, 2, 2])]
        for i in (0, count)
    ]
    graph = helper.make_graph(nodes, "g", *ends, stored)
    imports = [helper.make_opsetid("", 17)]
    return textir.import_onnx(helper.make_model(graph, ir_version=10, opset_imports=imports))


def statuses(old, new):
    found = json.loads(report(old, new, format="json")[0])["weights"]
    return Counter(each["status"] for each in found)


@pytest.mark.parametrize("optimise", [optimised, textir.fuse])
@pytest.mark.parametrize("slot", [1, 2], ids=["kernel", "bias"])
def test_a_batch_norm_is_checked_where_it_was_folded(optimise, slot):
    old = convolutions(normalised=True)
    new = optimise(old.copy())
    assert statuses(old, new) == {"folded": 8}
    lines = listed(report(old, new))
    assert len([line for line in lines if "opset" not in line]) <= 2
    assert "Conv_" not in "".join(lines)  # no one weight speaks for all
    stored = [node for node in new.nodes if "Conv" in node.op][2].inputs[slot]
    stored.values = stored.values * np.float32(1.001)
    first = listed(report(old, new))[0]
    assert "stage.2" in first
    assert "folded, but differs" in first


def test_a_bias_that_moved_into_its_convolution():
    old = convolutions(normalised=False)
    new = old.copy()
    for conv in [node for node in old.nodes if node.op == "Conv"]:
        bias, result = conv.inputs.pop(), conv.outputs[0]
        bias.values, conv.outputs[0] = (
            bias.values.reshape(6, 1, 1),
            textir.Variable(f"{result.name}_"),
        )
        old.nodes.append(
            textir.Node("Add", conv.name + "_", inputs=[conv.outputs[0], bias], outputs=[result])
        )
    assert len(listed(report(old.toposort(), new))) == 2


def statically_quantised(graph, form):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        inputs = iter([{"x0": np.random.default_rng(0).normal(size=(1, 6, 2, 2)).astype("f")}])

        def get_next(self):
            return next(self.inputs, None)

    onnx.save(textir.export_onnx(graph), "float.onnx")
    quantization.quantize_static("float.onnx", "q.onnx", Reader(), quantization.QuantFormat[form])
    return textir.import_onnx(onnx.load("q.onnx"))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_static_quantiser_s_biases_and_nodes(form):
    old = convolutions(normalised=False, count=6)
    new = statically_quantised(old, form)
    found = statuses(old, new)
    assert (found["quantised"], found.keys()) == (12, {"quantised", "scale"})
    assert "{" not in "".join(listed(report(old, new)))
    conv = [node for node in new.nodes if "Conv" in node.op][3]
    conv.attrs["strides"] = [2, 2]
    first = listed(report(old, new))[0]
    assert first.startswith("~ stage.3: Conv")
    assert "strides" in first


def test_dequantising_by_another_scale_than_was_quantised_by():
    old = convolutions(normalised=False, count=6)
    new = statically_quantised(old, "QDQ")
    node = next(n for n in new.nodes if n.op == "DequantizeLinear" and n.name.startswith("x3"))
    node.inputs[1] = textir.Constant("planted", node.inputs[1].values * 2 + np.zeros((), "f"))
    first = listed(report(old, new))[0]
    assert first.startswith("~ stage.2: ")
    assert "another scale or zero point" in first


def test_weights_that_were_joined_into_one():
    parts = dict(zip("wuv", (SQUARE, SQUARE[::-1] * 2, SQUARE.T[:, :8] + 1), strict=True))
    products = [helper.make_node("MatMul", ["x", name], [f"{name}x"]) for name in parts]
    concat = helper.make_node("Concat", ["wx", "ux", "vx"], ["y"], axis=1)
    old = linear(SQUARE, *products, concat, u=parts["u"], v=parts["v"])
    gemm = helper.make_node("Gemm", ["x", "w"], ["y"])
    values = np.concatenate([parts[name] for name in "uvw"], 1)
    assert statuses(old, linear(values, gemm)) == {"joined": 1}
    values[3, 40] += 1
    assert "joined, but differs" in "\n".join(listed(report(old, linear(values, gemm))))


def test_many_weights_of_one_size_are_found_when_no_node_stays():
    def stack(op, turn, **attrs):
        values = np.random.default_rng(0).normal(size=(20, 32, 32)).astype(np.float32)
        names = ["x", *(f"{op}{i}" for i in range(19)), "y"]
        nodes = [
            helper.make_node(op, [names[i], f"w{op}{i}"], [names[i + 1]], **attrs)
            for i in range(20)
        ]
        return linear(SQUARE, *nodes, **{f"w{op}{i}": turn(v) for i, v in enumerate(values)})

    found = accounts(stack("MatMul", np.array), stack("Gemm", np.transpose, transB=1))
    assert [found[f"wGemm{i}"]["old_name"] for i in range(20)] == [f"wMatMul{i}" for i in range(20)]
    assert found["wGemm19"]["status"] == "transposed"


def test_weights_that_only_share_a_name_are_not_taken_for_each_other():
    def two(op, names, values, **attrs):
        ends = zip("xt", names, "ty", strict=True)
        nodes = [helper.make_node(op, [a, name], [b], **attrs) for a, name, b in ends]
        return linear(values["w"], *nodes, v=values["v"])

    old = two("MatMul", "wv", {"w": SQUARE, "v": SQUARE + 1})
    new = two("Gemm", "vw", {"v": SQUARE.T, "w": SQUARE.T + 1}, transB=1)
    assert statuses(old, new) == {"transposed": 2}
    assert not json.loads(report(old, new, format="json")[0])["classes"]["weights"]
    assert len(listed(report(old, new))) == 1


def test_a_normalisation_is_paired_with_the_nodes_that_spelled_it_out():
    scale = f"<float[32] w = {{{', '.join(map(str, range(32)))}}}>"
    head = f'<ir_version: 10, opset_import: ["" : 18]> g (float[2,32] x) => (float[2,32] y) {scale}'
    old = model(
        f"{head} {{ a = Sin (x)  n = MeanVarianceNormalization <axes = [1]> (a)"
        "  m = Mul (w, n)  y = Cos (m) }"
    )
    new = model(f"{head} {{ b = Tan (x)  k = LayerNormalization (b, w)  y = Exp (k) }}")
    assert listed(report(old, new)) == [
        "~ m: Sin, MeanVarianceNormalization, Mul → Tan, LayerNormalization",
        "~ y: Cos → Exp",
    ]
