"""What onnxruntime's quantisers write is accounted for, and a mistake in it is a change."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import textir
from tests.analysis.test_quantization import graph_of, node
from tests.review.bulk import listed, quantised, report
from tests.review.test_weights import accounts, weight
from tests.support import cli, needs, run
from textir.analysis.quantization.counts import parameter_count

pytestmark = pytest.mark.filterwarnings("ignore")
CHANCE = np.random.default_rng(0)
EYE = np.eye(32, dtype=np.float32)


def normal(*shape):
    return CHANCE.normal(size=shape).astype(np.float32)


STORED = {
    "table": normal(40, 32), "square": normal(32, 32), "wide": normal(32, 56),
    "narrow": normal(56, 32), "turned": normal(32, 32), "bias": normal(32),
    "kernel": normal(8, 8, 2, 2), "shift": normal(8), "gates": normal(2, 32, 8),
    "recurrence": normal(2, 32, 8),
}  # fmt: skip


def network():
    nodes = [
        node("a = Gather table ids"),
        node("b = MatMul a square"),
        node("c = MatMul b wide"),
        node("d = MatMul c narrow"),
        node("e = Gemm d turned bias", transB=1),
        node("f = Reshape e image"),
        node("g = Conv f kernel shift"),
        node("h = Reshape g steps"),
        node("y = LSTM h gates recurrence", hidden_size=8, direction="bidirectional"),
    ]
    for each in nodes:
        each.name = f"make_{each.output[0]}"
    shapes = {"image": np.array([-1, 8, 2, 2]), "steps": np.array([-1, 1, 8])}
    stored = [numpy_helper.from_array(v, name) for name, v in (STORED | shapes).items()]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [5])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [5, 2, 1, 8])
    graph = helper.make_graph(nodes, "g", [ids], [y], stored)
    imports = [helper.make_opsetid("", 21)]
    return textir.import_onnx(helper.make_model(graph, ir_version=10, opset_imports=imports))


def static(form, kind="QInt8", **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        inputs = iter([{"ids": np.arange(5)}])

        def get_next(self):
            return next(self.inputs, None)

    textir.save(network(), "float.onnx")
    options |= {"weight_type": quantization.QuantType[kind]}
    form = quantization.QuantFormat[form]
    quantization.quantize_static("float.onnx", "q.onnx", Reader(), form, **options)
    return textir.import_onnx(onnx.load("q.onnx"))


def blockwise(form="QOperator", method="Default", **options):
    tools = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    if method == "HQQ":
        pytest.importorskip("torch")
    if method in ("Default", "HQQ"):
        options = {"block_size": 16, "op_types_to_quantize": ("MatMul", "Gather")} | options
    config = getattr(tools, f"{method}WeightOnlyQuantConfig")
    config = config(quant_format=tools.QuantFormat[form], **options)
    quantizer = tools.MatMulNBitsQuantizer(
        textir.export_onnx(network()), block_size=16, algo_config=config
    )
    quantizer.process()
    return textir.import_onnx(quantizer.model.model)


def bitsandbytes(kind):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(textir.export_onnx(network()), kind, 16)
    quantizer.process()
    return textir.import_onnx(quantizer.model.model)


MATMUL = {"op_types_to_quantize": ("MatMul",)}
#: Each quantiser, and how many weights it takes.
QUANTIZERS = {
    "QDQ": (lambda: static("QDQ"), 8),
    "QDQ by channel": (lambda: static("QDQ", per_channel=True, reduce_range=True), 8),
    "QDQ int4": (lambda: static("QDQ", "QInt4", per_channel=True), 8),
    "QOperator": (lambda: static("QOperator"), 8),
    "QOperator by channel": (lambda: static("QOperator", per_channel=True), 8),
    "dynamic": (lambda: quantised(network()), 8),
    "dynamic by channel": (lambda: quantised(network(), per_channel=True), 8),
    "4 bits": (blockwise, 4),
    "4 bits, symmetric": (lambda: blockwise(is_symmetric=True), 4),
    "4 bits, QDQ": (lambda: blockwise("QDQ", is_symmetric=True, **MATMUL), 3),
    "4 bits, padded": (lambda: blockwise(block_size=128), 4),
    "2 bits": (lambda: blockwise(bits=2, **MATMUL), 3),
    "8 bits": (lambda: blockwise(bits=8, is_symmetric=True, **MATMUL), 3),
    "RTN": (lambda: blockwise(method="RTN"), 3),
    "k-quant": (lambda: blockwise(method="KQuant"), 3),
    "HQQ": (lambda: blockwise(method="HQQ", **MATMUL), 3),
    "fp4": (lambda: bitsandbytes(0), 3),
    "nf4": (lambda: bitsandbytes(1), 3),
}
CURRENT = {"QDQ int4", "2 bits", "8 bits", "k-quant", "RTN", "HQQ"}


def parameters(graph):
    learned = (each for each in graph.initializers if each.dtype != np.int64)
    return parameter_count({each: each.data for each in learned})


def statuses(old, new):
    found = json.loads(report(old, new, format="json")[0])["weights"]
    return Counter(each["status"] for each in found if each["status"] not in ("scale", "same"))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=needs("onnxruntime", "1.32") if n in CURRENT else ())
        for n in QUANTIZERS
    ],
)
def test_a_quantiser_s_work_in_both_directions(name):
    make, count = QUANTIZERS[name]
    old, new = network(), make()
    assert statuses(old, new) == {"quantised": count}
    assert statuses(new, old) == {"dequantised": count}
    assert statuses(new, textir.dequantize(new.copy())) == {"dequantised": count}
    assert parameters(new) == sum(values.size for values in STORED.values())
    weight(old, "square").values = STORED["square"].T.copy()
    assert statuses(old, new) == {"quantised": count - 1, "changed": 1}
    assert statuses(new, old) == {"dequantised": count - 1, "changed": 1}
    assert "lies the wrong way round" in "".join(report(old, new, full=True))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("QDQ", "QOperator", {"quantised"}),
        ("4 bits", "4 bits, symmetric", {"quantised"}),
        ("dynamic", "4 bits, symmetric", {"quantised", "dequantised"}),
        ("4 bits, QDQ", "dynamic by channel", {"quantised"}),
    ],
)
def test_one_quantiser_against_another(old, new, expected):
    found = accounts(QUANTIZERS[old][0](), QUANTIZERS[new][0]())
    learned = [
        each for name, each in found.items() if not any(w in f"{name}" for w in ("scale", "zero"))
    ]
    assert {each["status"] for each in learned} - {"same"} == expected


def packed(values, order=None, **more):
    """Whole numbers from -8 to 7 times the scales 1 and 2, as a MatMulNBits."""
    groups = np.arange(32) // 16 if order is None else order
    codes = (values / (groups[:, None] + 1) + 8).T.astype(np.uint8)
    stored = {"w": (codes[:, ::2] | codes[:, 1::2] << 4).reshape(-1, 2, 8), "x": EYE}
    stored |= {"s": np.tile(np.float32([1, 2]), len(codes))} | more
    slots = " ".join(name if name in more else "-" for name in "zg")
    product = node(f"y = ms.MatMulNBits x w s {slots}", K=32, N=len(codes), bits=4, block_size=16)
    return graph_of(product, **stored)


def plain(values):
    return graph_of(node("y = MatMul x v"), x=EYE, v=values.astype(np.float32))


EVEN = 2.0 * CHANCE.integers(-3, 4, (32, 32))
ORDER = CHANCE.permutation(np.arange(32, dtype=np.int32) // 16)


@pytest.mark.parametrize(
    ("new", "status"),
    [
        (packed(EVEN), "quantised"),
        (packed(EVEN, ORDER, g=ORDER), "quantised"),
        (packed(EVEN, ORDER), "changed"),
        (packed(EVEN, g=ORDER), "changed"),
        (packed(EVEN.T), "changed"),
        (packed(EVEN, z=np.full(32, 0x88, np.uint8)), "quantised"),
        (packed(EVEN, z=np.uint8([0x89, *[0x88] * 31])), "changed"),
        (packed(EVEN, s=np.tile(np.float32([2, 1]), 32)), "changed"),
    ],
)
def test_a_packed_weight_agrees_if_its_product_does(new, status):
    assert np.array_equal(run(new)[0], EVEN) == (status == "quantised")
    assert accounts(plain(EVEN), new)["w"]["status"] == status
    again = accounts(packed(EVEN), new).get("w", {})
    assert (again.get("status") == "changed") == (status == "changed")


def test_a_scale_that_is_a_little_off_is_a_change_if_the_numbers_stayed():
    new = packed(EVEN, s=np.tile(np.float32([1.02, 2]), 32))
    assert accounts(packed(EVEN), new)["w"]["status"] == "changed"


@pytest.mark.parametrize(("value", "status"), [(8, "quantised"), (9, "changed")])
def test_a_symmetric_quantiser_may_clip_by_a_step(value, status):
    old, kept = EVEN.copy(), EVEN.copy()
    old[0, 0], kept[0, 0] = value, 7
    assert accounts(plain(old), packed(kept))["w"]["status"] == status


@pytest.mark.parametrize(("axis", "status"), [(1, "quantised"), (0, "changed")])
def test_the_axis_of_a_square_weight(axis, status):
    scale = np.arange(1, 33, dtype=np.float32)
    nodes = node("v = DequantizeLinear w s", axis=axis), node("y = MatMul x v")
    new = graph_of(*nodes, x=EYE, w=EVEN.astype(np.int8), s=scale)
    assert accounts(plain(EVEN * scale), new)["w"]["status"] == status


@pytest.mark.parametrize(
    ("attributes", "scale", "bias", "wrong"),
    [
        ({"alpha": 2.0}, 1, 1, set()),
        ({"alpha": 2.0}, 1, 2, {"c"}),
        ({}, 1, 2, {"w"}),
        ({}, 2, 1, set()),
        ({"alpha": 2.0, "transB": 1}, 1, 1, {"w"}),
    ],
)
def test_a_qgemm_s_weights_agree_if_its_result_does(attributes, scale, bias, wrong):
    gemm = node("y = Gemm x v b", alpha=2.0, beta=0.5)
    old = graph_of(gemm, x=EYE, v=np.float32(EVEN), b=np.float32(4 * EVEN[0]))
    nodes = (
        node("q = QuantizeLinear x one zero"),
        node("y = ms.QGemm q one zero w s z c", **attributes),
    )
    stored = {"w": np.int8(EVEN), "s": np.float32(scale), "z": np.int8(0)}
    stored |= {"c": np.int32(bias * EVEN[0]), "one": np.float32(1), "zero": np.uint8(0)}
    new = graph_of(*nodes, x=EYE, **stored)
    assert np.array_equal(run(old), run(new)) == (not wrong)
    found = accounts(old, new)
    assert {name: found[name]["status"] for name in "wc"} == {
        name: "changed" if name in wrong else "quantised" for name in "wc"
    }


PARTS = {"q": EVEN, "k": EVEN[::-1, :8], "v": EVEN[:, 8:16]}


def separate():
    products = [node(f"{name}x = MatMul x {name}") for name in PARTS]
    stored = {name: np.float32(values) for name, values in PARTS.items()}
    return graph_of(*products, node("y = Concat qx kx vx", axis=1), x=EYE, **stored)


def test_weights_that_were_joined_and_then_quantised():
    new = packed(np.hstack(list(PARTS.values())))
    found = accounts(separate(), new)["w"]
    assert (found["status"], found["form"], found["sources"]) == ("quantised", "joined", [*"qkv"])
    back = accounts(new, separate())
    assert {(back[n]["status"], back[n]["form"]) for n in PARTS} == {("dequantised", "split")}
    turned = packed(np.hstack([EVEN.T, PARTS["k"], PARTS["v"]]))
    assert statuses(separate(), turned) == {"changed": 1}
    assert statuses(turned, separate()) == {"changed": 1, "dequantised": 2}


def test_a_join_that_differs_is_named_for_its_wrong_part():
    found = accounts(separate(), packed(np.hstack([EVEN, PARTS["k"], np.zeros((32, 8))])))["w"]
    assert (found["status"], found["old_name"]) == ("changed", "v")


def test_two_quantisers_may_round_apart():
    def rounded(number, scale):
        stored = {"w": np.full((32, 32), number, np.int8), "s": np.float32(scale)}
        return graph_of(node("y = DequantizeLinear w s"), **stored)

    # 128.1 is clipped to 127 by one, and rounded to 128.75 by the other.
    assert accounts(rounded(127, 1), rounded(103, 1.25))["w"]["status"] == "quantised"
    assert accounts(rounded(127, 1), rounded(104, 1.25))["w"]["status"] == "changed"


def test_a_weight_that_is_packed_for_a_gpu_is_not_read():
    new = packed(EVEN.T)
    new.nodes[0].attrs["weight_prepacked"] = 1
    assert accounts(plain(EVEN), new)["w"]["status"] == "unread"


def test_parameters_are_values_wherever_they_are_shown():
    graph = packed(EVEN, ORDER, g=ORDER, z=np.full(32, 0x88, np.uint8))
    graph.nodes[0].name = "/block/product"
    graph.nodes.append(textir.Node("Relu", "/end/Relu", {}, graph.outputs, [textir.Variable("r")]))
    graph.outputs = graph.nodes[1].outputs
    textir.save(graph, "m.onnx")
    assert "2,048 parameters" in cli("m.onnx", stdin="info").out  # x is stored too
    assert textir.layers(graph)["block"].parameters == 2048


def test_a_weight_that_was_split():
    assert statuses(plain(np.hstack(list(PARTS.values()))), separate()) == {"split": 3}


def test_wider_weights_of_like_values_were_not_joined():
    def stack(width):
        stored = {name: np.ones(width, np.float32) for name in "ab"}
        return graph_of(node("t = Relu a"), node("y = Mul t b"), **stored)

    assert statuses(stack(20), stack(40)) == {"resized": 2}


@pytest.mark.parametrize(("scale", "status"), [("s", "quantised"), ("other", "changed")])
def test_each_reader_of_a_tied_table_is_checked(scale, status):
    nodes = node("x = Gather table i"), node("y = MatMul x head")
    old = graph_of(*nodes, i=np.arange(32), table=np.float32(EVEN.T), head=np.float32(EVEN))
    nodes = (
        node("rows = Reshape w shape"),
        node(f"x = ms.GatherBlockQuantized rows i {scale}", block_size=16),
        node("y = ms.MatMulNBits x w s", K=32, N=32, bits=4, block_size=16),
    )
    scales = np.tile(np.float32([1, 2]), (32, 1))
    stored = {"w": weight(packed(EVEN), "w").values, "s": scales, "other": scales * 3}
    stored = {name: stored[name] for name in ("w", "s", scale)}
    new = graph_of(*nodes, i=np.arange(32), shape=np.array([32, 16]), **stored)
    assert np.array_equal(run(old), run(new)) == (status == "quantised")
    assert accounts(old, new)["w"]["status"] == status
    assert status == "changed" or statuses(old, new) == {"quantised": 1}


@pytest.mark.parametrize(
    "nodes",
    [
        [node("t = Abs s"), node("u = DequantizeLinear v t")],
        [node("t = Cast v", to=1), node("u = Mul t s")],
    ],
    ids=["computed scale", "no quantised operator"],
)
def test_integers_whose_scale_is_unknown_are_not_compared_with_floats(nodes):
    new = graph_of(*nodes, node("y = MatMul x u"), x=EYE, v=np.int8(EVEN * 2), s=np.float32(0.5))
    assert accounts(plain(EVEN), new)["v"]["status"] == "unread"
    assert accounts(new, plain(EVEN))["v"]["status"] == "unread"
    assert "not compared, since no stored scale" in "".join(listed(report(plain(EVEN), new)))
