"""Products of 8-bit integers are exact, whichever CPU runs them.

Only some CPUs saturate on signed operands. So that these tests fail on the others too, onnxruntime
is made to refuse every model in which such an operand reaches a product.
"""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import textir
from tests.support import assert_allclose, cli, model, needs, ops, run, write
from textir.ir.blob import CHUNK_BYTES, MemoryBlob
from textir.ir.data import TensorData
from textir.runtime import integer_products
from textir.runtime.process import WORKER, RuntimeFailure
from textir.runtime.run import runnable
from textir.runtime.steps import Stepper

MICROSOFT = "com.microsoft"
HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1, "com.microsoft" : 1]>\n'
OPERANDS = {
    **dict.fromkeys(["MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "QAttention"], (0, 1)),
    **dict.fromkeys(["QLinearMatMul", "QLinearConv", "QGemm"], (0, 3)),
    "DynamicQuantizeMatMul": (1,),
    "DynamicQuantizeLSTM": (1, 2),
}
SIGNS = list(itertools.product(["uint8", "int8"], repeat=2))
ONE, STEP = np.float32(1), np.float32(4096)
FOUR = "uint8[1,4] a = {255, 255, 255, 255}, int8[4,1] w = {127, 127, 127, 127}"


def refuse_signed_operands(scope, numbers):
    """Before each product whose result is read, add a Concat of its operands with a uint8."""
    ends = {getattr(end, "name", end) for end in scope.output}
    read = ends | {name for node in scope.node for name in node.input}
    nodes = []
    for node in scope.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                refuse_signed_operands(attribute.g, numbers)
        for place in OPERANDS.get(node.op_type, ()) if read & set(node.output) else ():
            flat, byte, row, both = (f"probe{next(numbers)}" for _ in range(4))
            nodes += [
                helper.make_node("Constant", [], [flat], value=numpy_helper.from_array(np.array([-1]))),
                helper.make_node("Constant", [], [byte], value=numpy_helper.from_array(np.zeros(1, "u1"))),
                helper.make_node("Reshape", [node.input[place], flat], [row]),
                helper.make_node("Concat", [byte, row], [both], axis=0),
            ]  # fmt: skip
        nodes.append(node)
    holder = onnx.GraphProto(node=nodes)
    del scope.node[:]
    scope.node.extend(holder.node)


@pytest.fixture(autouse=True)
def handed(monkeypatch):
    """Each model that onnxruntime is given, by job."""
    models, call, seen = [], WORKER.call, set()

    def strict_call(job, arguments, seconds):
        if job in ("evaluate", "run", "step", "trace") and (given := arguments[0]) not in seen:
            wire = given if isinstance(given, bytes) else Path(given).read_bytes()
            models.append((job, onnx.load_from_string(wire)))
            proto, numbers = onnx.load_from_string(wire), itertools.count()
            for root in (proto.graph, *proto.functions) if job != "trace" else ():
                refuse_signed_operands(root, numbers)
            if isinstance(given, bytes):
                arguments = (proto.SerializeToString(), *arguments[1:])
            else:
                Path(given).write_bytes(proto.SerializeToString())
                seen.add(given)
        return call(job, arguments, seconds)

    monkeypatch.setattr(WORKER, "call", strict_call)
    return models


def extremes(dtype, *shape):
    limits = np.iinfo(dtype)
    choices = [limits.min, limits.min + 1, limits.max - 1, limits.max]
    return np.random.default_rng(shape).choice(choices, shape).astype(dtype)


def one_node(op, operands, way, opset=18, **attrs):
    """Return a model, and its feed. Operands are `stored`, `given`, or `computed` from weights."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    values = {name: np.asarray(v) for name, v in zip(names, operands, strict=True) if name}
    domain, _, op = op.rpartition(".")
    nodes = [helper.make_node(op, names, ["y"], domain=domain, **attrs)]
    if way == "computed":
        nodes[:0] = [helper.make_node("Identity", [f"{name}_"], [name]) for name in values]
        values = {f"{name}_": value for name, value in values.items()}
    feed, stored = (values, {}) if way == "given" else ({}, values)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in feed.items()
    ]
    weights = [numpy_helper.from_array(value, name) for name, value in stored.items()]
    graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name="y")], weights)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feed


def ran(graph, **feed):
    with runnable(graph) as loaded:
        outputs = loaded.run(feed)
    assert isinstance(outputs, dict), outputs
    return outputs["y"]


def results(op, operands, **attrs):
    """Yield the node's result by each road that leads to onnxruntime."""
    for way in ("stored", "given", "computed"):
        proto, feed = one_node(op, operands, way, **attrs)
        yield ran(textir.import_onnx(proto), **feed)
    graph = textir.import_onnx(one_node(op, operands, "stored", **attrs)[0])
    stored = {tensor: tensor.data for tensor in graph.nodes[0].inputs if tensor.name}
    yield Stepper(graph).run(graph.nodes[0], stored, {}, 1, 60)[graph.outputs[0]][0]
    textir.fold(graph, max_growth=None, report=pytest.fail)
    yield graph.outputs[0].values


def assert_all(op, operands, expected, rtol=0, atol=0, **attrs):
    for got in results(op, operands, **attrs):
        assert_allclose(got, expected, rtol, atol)


def matrices(left, right, zeros):
    """Return two operands, their zero points, and their product."""
    a, b = extremes(left, 3, 32), extremes(right, 32, 6)
    a_zero = None if zeros == "omitted" else np.array(3, left)
    b_zero = {"omitted": None, "one": np.array(2, right), "by column": extremes(right, 6)}[zeros]
    a_steps, b_steps = (v.astype(int) - (0 if z is None else z) for v, z in ((a, a_zero), (b, b_zero)))  # fmt: skip
    return a, b, a_zero, b_zero, a_steps @ b_steps


def quantized(product, dtype):
    limits = np.iinfo(dtype)
    return np.clip(np.rint(product / STEP) + 100, limits.min, limits.max).astype(dtype)


@pytest.mark.parametrize("zeros", ["omitted", "one", "by column"])
@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_products_of_matrices(left, right, zeros):
    a, b, a_zero, b_zero, product = matrices(left, right, zeros)
    scales = ONE if zeros == "one" else np.ones(6, "f4")
    assert_all("MatMulInteger", [a, b, a_zero, b_zero], product.astype("i4"), opset=10)
    operands = [a, b, ONE, scales, a_zero, b_zero]
    assert_all(f"{MICROSOFT}.MatMulIntegerToFloat", operands, product.astype("f4"))
    if zeros != "omitted":
        operands = [a, ONE, a_zero, b, scales, b_zero]
        result = [STEP, np.array(100, left)]
        assert_all("QLinearMatMul", [*operands, *result], quantized(product, left), opset=21)
        assert_all(f"{MICROSOFT}.QGemm", [*operands, None, *result], quantized(product, left))
        assert_all(f"{MICROSOFT}.QGemm", operands, product.astype("f4"))


@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_convolutions_pad_with_the_zero_point(left, right):
    x, w = extremes(left, 1, 16, 5), extremes(right, 4, 16, 3)

    def convolved(x_zero):
        padded = np.pad(x[0].astype(int) - x_zero, [(0, 0), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 1)
        return np.einsum("cpk,mck->mp", windows, w.astype(int))[None]

    assert_all("ConvInteger", [x, w], convolved(0).astype("i4"), pads=[1, 1])
    assert_all("ConvInteger", [x, w, np.array(3, left)], convolved(3).astype("i4"), pads=[1, 1])
    bias = np.array([0, 9000, -9000, 1], "i4")
    operands = [x, ONE, np.array(3, left), w, np.ones(4, "f4"), np.zeros(4, right)]
    operands += [STEP, np.array(100, left), bias]
    expected = quantized(convolved(3) + bias[:, None], left)
    for op in ("QLinearConv", f"{MICROSOFT}.QLinearConv"):
        assert_all(op, operands, expected, pads=[1, 1])


@pytest.mark.parametrize("zeros", ["omitted", "by column"])
def test_a_product_that_quantizes_its_own_input(zeros):
    a, b, _, b_zero, _ = matrices("uint8", "int8", zeros)
    product = a.astype(int) @ (b.astype(int) - (0 if b_zero is None else b_zero))
    operands = [a.astype("f4"), b, np.ones(6, "f4"), b_zero]
    assert_all(f"{MICROSOFT}.DynamicQuantizeMatMul", operands, product.astype("f4"))


@pytest.mark.parametrize("scales", [(), (48,)])
def test_attention_to_one_token_gives_its_value(scales):
    x, w = extremes("uint8", 1, 1, 16), extremes("int8", 16, 48)
    operands = [x, w, np.zeros(48, "f4"), ONE, np.ones(scales, "f4")]
    value = (x.astype(int) @ w.astype(int))[..., 32:].astype("f4")
    assert_all(f"{MICROSOFT}.QAttention", operands, value, 1e-6, num_heads=2)


@pytest.mark.parametrize("scales", [(1,), (1, 16)])
def test_a_step_of_an_lstm(scales):
    x, h = extremes("uint8", 1, 2, 32), extremes("uint8", 1, 2, 4)
    x[..., 0] = h[..., 0] = 255  # so they are quantized to themselves
    w, r = extremes("int8", 1, 32, 16), extremes("int8", 1, 4, 16)
    scale, zero = np.full(scales, 2.0**-17, "f4"), np.zeros(scales, "i1")
    sums = (x.astype(int) @ w.astype(int) + h.astype(int) @ r.astype(int)) * 2.0**-17
    entry, exit_, _, cell = np.split(sums, 4, -1)
    state = np.tanh(np.tanh(cell) / (1 + np.exp(-entry))) / (1 + np.exp(-exit_))
    operands = [x.astype("f4"), w, r, None, None, h.astype("f4"), None, None, *[scale, zero] * 2]
    op = f"{MICROSOFT}.DynamicQuantizeLSTM"
    assert_all(op, operands, state[None].astype("f4"), atol=1e-5, hidden_size=4)


@pytest.mark.parametrize("level", [2, 4])
def test_four_bit_weights_meet_an_input_that_is_not_rounded(level, handed):
    rng = np.random.default_rng(0)
    a, w = rng.standard_normal((2, 64)).astype("f4"), rng.integers(0, 16, (8, 2, 32))
    operands = [a, (w[..., ::2] + 16 * w[..., 1::2]).astype("u1"), np.ones(16, "f4")]
    expected = (a @ (w.reshape(8, 64) - 8).T).astype("f4")
    sizes = {"K": 64, "N": 8, "bits": 4, "block_size": 32}
    assert_all(f"{MICROSOFT}.MatMulNBits", operands, expected, atol=1e-4, accuracy_level=level, **sizes)  # fmt: skip
    assert not any("accuracy_level" in str(proto.graph.node) for _, proto in handed)


@needs("onnxruntime", "1.23")
@pytest.mark.parametrize(("version", "is_kept"), [("1.22.1", True), ("1.23.0", False)])
def test_eight_bit_weights_keep_their_only_kernel(version, is_kept, handed, monkeypatch):
    runtime = integer_products.installed()._replace(version=version)
    monkeypatch.setattr(integer_products, "installed", lambda: runtime)
    a, w = np.full((1, 32), 127, "f4"), extremes("uint8", 4, 1, 32)
    sizes = {"K": 32, "N": 4, "bits": 8, "block_size": 32, "accuracy_level": 4}
    proto, _ = one_node(f"{MICROSOFT}.MatMulNBits", [a, w, np.ones(4, "f4")], "stored", **sizes)
    assert_allclose(ran(textir.import_onnx(proto)), a @ (w[:, 0].astype("f4") - 128).T, 1e-6)
    assert ("accuracy_level" in str(handed[0][1].graph.node)) == is_kept


def test_an_empty_operand():
    operands = [np.zeros((0, 4), "i1"), np.ones((4, 2), "i1")]
    assert ran(textir.import_onnx(one_node("MatMulInteger", operands, "computed")[0])).shape == (0, 2)  # fmt: skip


def test_names_that_are_not_utf8(monkeypatch):
    monkeypatch.delattr(WORKER, "call")  # the probes take no such name
    graph = model(f"""g () => (int8[1,1] y) <{FOUR}, float s = {{1}}, float k = {{1024}}, int8 z = {{0}}>
      {{ t = Transpose (w)  p = QLinearMatMul (t, s, z, w, s, z, k, z)  y = Identity (p) }}""")
    for node in graph.nodes[:2]:
        node.name = node.outputs[0].name = f"{node.op}\udcff"
    assert ran(graph).item() == 63


def test_fold_stores_the_true_sum():
    write("a.onnx", f"g (int32[1,1] x) => (int32[1,1] y) <{FOUR}> {{ p = MatMulInteger (a, w)  y = Add (x, p) }}")  # fmt: skip
    cli("apply", "a.onnx", "-c", "fold", "-o", "b.onnx")
    assert ops(textir.load("b.onnx")) == ["Add"]
    assert run("b.onnx", x=np.zeros((1, 1), "i4"))[0].item() == 129_540


def test_signed_weights_agree_with_their_unsigned_twins():
    text = "g (uint8[n,4] a) => (int32[n,1] y) <{0}[4,1] w = {{{1}, {1}, {1}, {1}}}, {0} z = {{{2}}}> {{ y = MatMulInteger (a, w, \"\", z) }}"  # fmt: skip
    write("a.onnx", text.format("int8", 127, 0))
    write("b.onnx", text.format("uint8", 255, 128))
    np.savez("in.npz", a=np.full((2, 4), 255, "u1"))
    assert "run: the outputs are identical" in cli("diff", "--run", "--inputs", "in.npz", "a.onnx", "b.onnx", status=None).out  # fmt: skip


def test_a_weight_of_the_outer_graph_stays_for_its_other_readers():
    graph = model(f"""g (bool c) => (int32[1,1] y) <{FOUR}> {{ y = If (c) <
      then_branch = t () => (int32[1,1] p) {{ p = MatMulInteger (a, w) }},
      else_branch = e () => (int32[1,1] q) {{ v = Cast <to = 6> (w)  q = ReduceSum (v) }}> }}""")
    assert [ran(graph, c=np.array(c)).item() for c in (True, False)] == [129_540, 508]


def test_a_weight_that_is_also_an_input_takes_what_is_fed():
    graph = model(f"g (int8[4,1] w) => (int32[1,1] y) <{FOUR}> {{ y = MatMulInteger (a, w) }}")
    assert ran(graph, w=np.full((4, 1), -128, "i1")).item() == -130_560


def test_a_function_is_called_with_either_type_and_without_its_zero_point():
    graph = model(f"""{HEADER}g () => (int32[3,1] y) <{FOUR}, uint8[4,1] u = {{200, 200, 200, 200}}, int8 z = {{-1}}> {{
      p = local.Outer (a, w)  q = local.Outer (a, u, "")  r = local.Outer (a, w, z)
      y = Concat <axis = 0> (p, q, r) }}
    <domain: "local", opset_import: ["local" : 1]>
    Outer (a, w, z) => (y) {{ y = local.Inner (a, w, z) }}
    <domain: "local", opset_import: ["" : 18]>
    Inner (a, w, z) => (y) {{ y = MatMulInteger (a, w, "", z) }}""")
    expected = [[129_540], [204_000], [130_560]]
    assert ran(graph).tolist() == expected
    assert textir.fold(graph).outputs[0].values.tolist() == expected


def test_a_model_that_imports_none_of_onnxs_operators():
    graph = model(f"""<ir_version: 10, opset_import: ["com.microsoft" : 1]>
      g () => (float[1,1] y) <{FOUR}, float s = {{1}}> {{ y = com.microsoft.MatMulIntegerToFloat (a, w, s, s) }}""")
    assert ran(graph).item() == 129_540


@pytest.mark.parametrize("way", ["stored", "computed"])
@pytest.mark.parametrize(("weight", "zero"), [("i1", "u1"), ("u1", "i1"), ("f4", None)])
def test_operands_of_wrong_types_are_still_refused(way, weight, zero):
    operands = [np.ones((1, 4), "u1"), np.ones((4, 1), weight), None, zero and np.zeros((), zero)]
    graph = textir.import_onnx(one_node("MatMulInteger", operands, way, name="product")[0])
    with pytest.raises(RuntimeFailure, match=r"Type Error.*product"):
        ran(graph)


def test_a_large_weight_is_moved_in_pieces_and_is_handed_over_once(handed):
    class Watched(MemoryBlob):
        def read(self, start=0, length=None):
            assert length is not None and length <= CHUNK_BYTES
            return super().read(start, length)

    a, w = extremes("uint8", 1, 2048), extremes("int8", 2048, 4096)
    graph = textir.import_onnx(one_node("MatMulInteger", [a, w[:, :1]], "stored")[0])
    graph.nodes[0].inputs[1].data = TensorData(onnx.TensorProto.INT8, w.shape, Watched(w.tobytes()))
    expected = (a.astype("f8") @ w).astype("i4")
    assert_allclose(ran(graph), expected)
    assert_allclose(textir.fold(graph).outputs[0].values, expected)
    for _, proto in handed:
        assert [t.data_type for t in proto.graph.initializer] == [onnx.TensorProto.UINT8] * 2


def test_profile_times_the_models_own_kernels(handed):
    write("a.onnx", "g (uint8[1,2] a) => (int32[1,1] y) <int8[2,1] w = {1, 2}> { y = MatMulInteger (a, w) }")  # fmt: skip
    cli("profile", "a.onnx")
    ((job, proto),) = handed
    assert (job, proto.graph.initializer[0].data_type) == ("trace", onnx.TensorProto.INT8)
