"""Proofs that set the rounding of data aside, on what onnxruntime's own quantisers make."""

from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantType

import textir
from tests import quantizing
from tests.proving.interpreting import assert_defined, proof_of
from tests.quantizing import network, quantize
from tests.support import assert_valid, model, needs
from textir.proving.proof import Assumption

SIGNED = {"weight_type": QuantType.QInt8, "activation_type": QuantType.QInt8}
UNSIGNED = {"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8}
SCHEMES = {
    "QDQ": ("QDQ", SIGNED),
    "QDQ by channel": ("QDQ", SIGNED | {"per_channel": True}),
    "QDQ symmetric": ("QDQ", SIGNED | {"extra_options": {"ActivationSymmetric": True}}),
    "QDQ of float weights": ("QDQ", SIGNED | {"extra_options": {"AddQDQPairToWeight": True}}),
    "QDQ 16": ("QDQ", {"activation_type": QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}}),
    "QOperator": ("QOperator", UNSIGNED),
    "QOperator by channel": ("QOperator", {"activation_type": QuantType.QUInt8, "per_channel": True}),
    "dynamic": ("dynamic", {"weight_type": QuantType.QUInt8}),
    "dynamic by channel": ("dynamic", {"per_channel": True}),
}  # fmt: skip
RMS = """g (float[2,6,32] x) => (float[2,6,8] y) <float tiny = {1e-5}, float half = {0.5}> {
  square = Mul (x, x)  mean = ReduceMean <axes = [-1]> (square)
  ["/norm/Add"] safe = Add (mean, tiny)  root = Sqrt (safe)  unit = Div (x, root)
  ["/norm/Mul"] n = Mul (unit, gain)
  ["/up/MatMul"] h = MatMul (n, q_w)  ["/up/Mul"] less = Mul (h, half)  ["/up/Tanh"] t = Tanh (less)
  ["/down/MatMul"] y = MatMul (t, out_w)
}"""
NETWORKS = {name: getattr(quantizing, name) for name in ["CNN", "TEXT", "TIED", "SELECTING", "LSTM", "FUSED", "BRANCHES"]}  # fmt: skip
NETWORKS["RMS"] = RMS


@cache
def quantized(name, scheme):
    how, options = SCHEMES[scheme]
    return quantize(network(NETWORKS[name]), how, **options)


@cache
def in_blocks(name, form="QOperator", **options):
    tools = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    config = tools.DefaultWeightOnlyQuantConfig(
        block_size=16,
        quant_format=tools.QuantFormat[form],
        op_types_to_quantize=("MatMul",) if form == "QDQ" else ("MatMul", "Gather"),
        **options,
    )
    source = textir.export_onnx(textir.opset(textir.import_onnx(network(NETWORKS[name])), 21))
    quantizer = tools.MatMulNBitsQuantizer(source, algo_config=config)
    quantizer.process()
    return quantizer.model.model


def as_graph(source):
    return textir.import_onnx(source) if isinstance(source, onnx.ModelProto) else source


def both_ways(one, other):
    return [proof_of(as_graph(a), as_graph(b)) for a, b in ((one, other), (other, one))]


def assert_but_for_precision(one, other):
    for proof in both_ways(one, other):
        assert proof.but_for_precision and not proof.proved, proof.json()


def assert_unproved(one, other):
    for proof in both_ways(one, other):
        assert proof.unproved and not (proof.but_for_precision or proof.proved)


def changed(source, name, change):
    """Return a model in which a function has been applied to one initializer."""
    result = onnx.ModelProto.FromString(source.SerializeToString())
    (tensor,) = [each for each in result.graph.initializer if each.name == name]
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values)).astype(values.dtype), name))
    return result


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *((name, scheme) for name in ("CNN", "TEXT") for scheme in SCHEMES),
        *((n, s) for n in ("TIED", "RMS") for s in ("QDQ", "QOperator", "dynamic")),
        ("SELECTING", "QDQ"),
        *((n, s) for n in ("LSTM", "FUSED") for s in ("dynamic", "dynamic by channel")),
        ("BRANCHES", "dynamic"),
    ],
)
def test_what_the_quantisers_make(name, scheme):
    assert_but_for_precision(network(NETWORKS[name]), quantized(name, scheme))


@pytest.mark.parametrize("name", ["TEXT", "RMS"])
@pytest.mark.parametrize(
    "options",
    [{}, {"is_symmetric": True}, {"form": "QDQ"}, {"accuracy_level": 4}],
    ids=["plain", "symmetric", "QDQ", "rounded inputs"],
)
def test_weights_in_blocks(name, options):
    assert_but_for_precision(network(NETWORKS[name]), in_blocks(name, **options))


@pytest.mark.parametrize(
    ("one", "other"),
    [("QDQ", "QOperator"), ("QDQ", "QDQ by channel"), ("QDQ", "dynamic"), ("QDQ", "QDQ 16")],
)
@pytest.mark.parametrize("name", ["CNN", "TEXT"])
def test_two_quantisations(name, one, other):
    assert_but_for_precision(quantized(name, one), quantized(name, other))


@pytest.mark.parametrize("scheme", ["QDQ", "QOperator", "dynamic"])
def test_after_dequantize(scheme):
    original, graph = as_graph(network(quantizing.CNN)), as_graph(quantized("CNN", scheme))
    assert_but_for_precision(graph, textir.dequantize(graph.copy()))
    partly = textir.dequantize(graph.copy(), "block", original=original)
    assert_but_for_precision(graph, partly)
    assert_but_for_precision(original, partly)


@pytest.mark.parametrize("scheme", ["QDQ by channel", "QOperator", "dynamic"])
@pytest.mark.parametrize("name", ["CNN", "TEXT"])
def test_rewrites_of_a_quantised_model_are_proved_outright(name, scheme):
    graph = as_graph(quantized(name, scheme))
    for rewritten in (textir.simplify(graph.copy()), textir.opset(graph.copy(), 21)):
        proof = proof_of(graph, rewritten)
        assert proof.proved and not proof.assumptions, proof.json()


def test_only_static_ranges_are_assumed_to_be_wide():
    for scheme, assumed in (("QDQ", [Assumption.WIDE_RANGES]), ("dynamic", [])):
        for proof in both_ways(network(quantizing.CNN), quantized("CNN", scheme)):
            assert proof.assumptions == assumed


def _one_column(values):
    return values * np.where(np.arange(values.shape[0]) == 1, 1.04, 1).reshape(-1, *[1] * (values.ndim - 1))  # fmt: skip


@pytest.mark.parametrize(
    ("scheme", "tensor", "change", "layer"),
    [
        ("QDQ", "conv1_w_scale", lambda s: s * 1.005, "conv1"),
        ("QDQ", "conv1_w_zero_point", lambda z: z + 1, "conv1"),
        ("QDQ", "conv1_w_quantized", lambda q: q.swapaxes(0, 1), "conv1"),
        ("QDQ", "conv1_b_quantized", lambda q: q + 2, "conv1"),
        ("QDQ by channel", "conv1_w_scale", _one_column, "conv1"),
        ("QDQ by channel", "conv1_w_scale", lambda s: s[::-1], "conv1"),
        ("QDQ", "r0_zero_point", lambda z: z + 1, "act"),
        ("QDQ", "r1_scale", lambda s: s * 1.1, "act1"),
        ("QOperator", "neck_w_scale", lambda s: s * 2, "conv"),
        ("dynamic", "conv2_w_scale", lambda s: s * 1.01, "conv2"),
        ("dynamic", "conv2_w_zero_point", lambda z: z - 1, "conv2"),
    ],
)
def test_a_fault_amid_a_quantisation_is_a_place(scheme, tensor, change, layer):
    for proof in both_ways(
        network(quantizing.CNN), changed(quantized("CNN", scheme), tensor, change)
    ):
        assert not proof.but_for_precision
        assert [place.layer.split(".")[-1] for place in proof.unproved] == [layer], proof.json()


@pytest.mark.parametrize(
    ("tensor", "change"),
    [
        ("q_w_scales", lambda s: s * 1.03),
        ("q_w_scales", lambda s: _one_column(s.reshape(32, 2)).reshape(s.shape)),
        ("q_w_Q4", lambda q: (q >> 4) | (q << 4)),
        ("q_w_zero_points", lambda z: z ^ 1),
        ("gain", lambda g: g * 1.02),
        ("gain", _one_column),
        ("half", lambda h: h * 1.001),
        ("tiny", lambda e: e * 0),
    ],
    ids=["scales", "a column", "packing", "zeros", "gains", "a gain", "a scalar", "epsilon"],
)
def test_wide_steps_hide_nothing_else(tensor, change):
    assert_unproved(network(RMS), changed(in_blocks("RMS"), tensor, change))


def test_the_step_of_a_small_gain_does_not_excuse_its_row():
    original = changed(
        network(RMS), "gain", lambda g: np.where(np.arange(32) == 0, g.max() / 200, g)
    )
    right = quantize(original, "QOperator", **UNSIGNED)
    assert_but_for_precision(original, right)
    wrong = changed(
        right,
        "q_w_quantized",
        lambda q: q - 2 * (np.arange(q.size) == q[0].argmax()).reshape(q.shape),
    )
    assert_unproved(original, wrong)


def weight_only(numbers, scale, weight, attributes="", zero=None):
    """Return `x @ weight`, and the same with a DequantizeLinear."""
    rows, columns = weight.shape
    text = f"g (float[N,{rows}] x) => (float[N,{columns}] y) {{ NODES m = MatMul (x, w)  y = Tanh (m) }}"
    node = f"w = DequantizeLinear {attributes} (q, s{'' if zero is None else ', z'})"
    found = []
    for nodes, arrays in (("", {"w": weight}), (node, {"q": numbers, "s": scale, "z": zero})):
        header = '<ir_version: 10, opset_import: ["" : 21]>'
        found.append(onnx.parser.parse_model(header + text.replace("NODES", nodes)))
        found[-1].graph.initializer.extend(
            numpy_helper.from_array(a, name) for name, a in arrays.items() if a is not None
        )
    return found


WEIGHT = np.random.default_rng(0).uniform(-1, 1, (64, 64)).astype("f4")
STEP = np.array(1 / 127, "f4")


@pytest.mark.parametrize(
    ("rounding", "is_within"),
    [
        (np.rint, True),
        (lambda x: np.floor(x + 0.01), True),
        (lambda x: np.rint(x).clip(-126) - 1, False),
    ],
    ids=["nearest", "down", "a step more"],
)
def test_a_weight_may_be_less_than_a_step_off(rounding, is_within):
    pair = weight_only(rounding(WEIGHT / STEP).astype("i1"), STEP, WEIGHT)
    (assert_but_for_precision if is_within else assert_unproved)(*pair)


@pytest.mark.parametrize(("beyond", "is_within"), [(1.4, True), (1.6, False), (-1.2, False)])
def test_a_step_and_a_half_may_be_cut_off_at_the_ends(beyond, is_within):
    weight, numbers = WEIGHT.copy(), np.rint(WEIGHT / STEP).astype("i1")
    weight[3, 5], numbers[3, 5] = (127 + beyond) * STEP, 127
    (assert_but_for_precision if is_within else assert_unproved)(
        *weight_only(numbers, STEP, weight)
    )


def test_a_large_scale_does_not_excuse_a_column_of_zeros():
    numbers, scale = np.rint(WEIGHT / STEP).astype("i1"), np.full(64, STEP)
    numbers[:, 7], scale[7] = 0, 4
    assert_unproved(*weight_only(numbers, scale, WEIGHT))
    assert_but_for_precision(*weight_only(numbers, scale, WEIGHT * (np.arange(64) != 7)))


def test_the_axis_counts():
    scale = np.linspace(1, 2, 64, dtype="f4") * STEP
    numbers = np.rint(WEIGHT / scale).astype("i1")
    assert_but_for_precision(*weight_only(numbers, scale, WEIGHT, "<axis = 1>"))
    assert_unproved(*weight_only(numbers, scale, WEIGHT, "<axis = 0>"))


def test_a_factor_that_was_folded_in_before_the_quantisation():
    gains = np.linspace(0.5, 1, 64, dtype="f4")
    plain, folded = weight_only(np.rint(WEIGHT * gains / STEP).astype("i1"), STEP, WEIGHT)
    plain.graph.node[0].output[0] = "p"
    plain.graph.node.insert(1, onnx.helper.make_node("Mul", ["p", "gains"], ["m"]))
    plain.graph.initializer.append(numpy_helper.from_array(gains, "gains"))
    assert_but_for_precision(plain, folded)
    assert_unproved(changed(plain, "gains", _one_column), folded)


def through(nodes, constants="float s = {0.1}, int8 z = {3}", x="float[N,4]"):
    return f"g ({x} x) => (float[N,4] y) <{constants}> {{ t = Tanh (x) {nodes} y = Exp (u) }}"


PLAIN = through("u = Identity (t)")
PAIR = "q = QuantizeLinear (t, s, z)  u = DequantizeLinear (q, s, z)"


@pytest.mark.parametrize(
    "nodes",
    [
        PAIR,
        "q, a, b = DynamicQuantizeLinear (t)  u = DequantizeLinear (q, a, b)",
        "h = Cast <to = 10> (t)  u = Cast <to = 1> (h)",
        "h = Cast <to = 16> (t)  u = Cast <to = 1> (h)",
    ],
)
def test_added_rounding_is_never_proved(nodes):
    assert_but_for_precision(PLAIN, through(nodes))


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear (t, s, z)  u = DequantizeLinear (q, s2, z)",
        "q = QuantizeLinear (t, s, z)  u = DequantizeLinear (q, s, z2)",
        "q = QuantizeLinear (t, s, z)  u = Cast <to = 1> (q)",
        "q, a, b = DynamicQuantizeLinear (t)  r, c, d = DynamicQuantizeLinear (x)  u = DequantizeLinear (q, c, b)",
        "q, a, b = DynamicQuantizeLinear (t)  r, c, d = DynamicQuantizeLinear (x)  u = DequantizeLinear (q, a, d)",
    ],
    ids=["scale", "zero point", "no scale", "dynamic scale", "dynamic zero point"],
)  # fmt: skip
def test_both_ends_of_a_pair_must_agree(nodes):
    constants = "float s = {0.1}, float s2 = {0.1001}, int8 z = {3}, int8 z2 = {4}"
    assert_unproved(PLAIN, through(nodes, constants))


@pytest.mark.parametrize(
    ("scale", "zero", "stands_for"),
    [(6 / 255, -128, True), (4 / 255, -128, True), (7 / 255, -128, False), (4 / 255, -127, False)],
)
def test_a_range_stands_for_a_clip_that_holds_it(scale, zero, stands_for):
    clipping = through("u = Clip (t, low, high)", "float low = {0}, float high = {6}")
    pair = through(PAIR, f"float s = {{{scale}}}, int8 z = {{{zero}}}")
    (assert_but_for_precision if stands_for else assert_unproved)(clipping, pair)


def test_a_range_that_lost_its_relu_between_two_quantisations():
    signed = through(PAIR, "float s = {0.1}, int8 z = {-128}")
    assert_but_for_precision(signed, through(PAIR, "float s = {0.2}, uint8 z = {0}"))
    assert not proof_of(signed, through(PAIR, "float s = {0.2}, uint8 z = {9}")).but_for_precision


def test_a_recalibration_has_places():
    proof = proof_of(through(PAIR), through(PAIR, "float s = {0.2}, int8 z = {3}"))
    assert proof.unproved and not proof.ignores_rounding


@pytest.mark.parametrize(
    "rounding",
    [
        "h = Cast <to = 16> (r)  p = Cast <to = 1> (h)",
        "q = QuantizeLinear (r, four)  p = DequantizeLinear (q, four)",
    ],
)
@pytest.mark.parametrize("size", ["N", "600"])
def test_positions_are_not_data(size, rounding):
    text = f"""g (float[{size}] x) => (float[{size}] y) <int64 zero = {{0}}, int64 one = {{1}}, float four = {{4}}> {{
      n = Size (x)  i = Range (zero, n, one)  r = Cast <to = 1> (i)  ROUNDING  s = Sin (p)  y = Mul (x, s)
    }}"""
    assert_unproved(
        text.replace("ROUNDING", "p = Identity (r)"), text.replace("ROUNDING", rounding)
    )


MASKED = """g (FLOAT[N,L,4] x, int64[N,1,L] mask) => (FLOAT[N,L,4] y) <FLOAT one = {1.0}, FLOAT filler = {FILLER}> {
  m = Cast <to = CODE> (mask)  hidden = Sub (one, m)  bias = Mul (hidden, filler)
  k = Transpose <perm = [0,2,1]> (x)  scores = MatMul (x, k)  total = Add (scores, bias)
  p = Softmax (total)  y = MatMul (p, x)
}"""


def masked(filler, kind="float", text=MASKED):
    code = {"float": 1, "float16": 10, "bfloat16": 16}[kind]
    return (
        text.replace("FLOAT", kind).replace("CODE", str(code)).replace("FILLER", str(float(filler)))
    )


@pytest.mark.parametrize(
    ("kind", "filler"), [("float16", -65504), ("float16", -10000), ("bfloat16", -9984)]
)
def test_a_mask_hides_as_well_in_a_narrow_float(kind, filler):
    for proof in both_ways(masked(-3e38), masked(filler, kind)):
        assert proof.but_for_precision
        assert proof.assumptions == [Assumption.NO_MASKED_ROW, Assumption.BINARY_MASKS]


def test_a_mask_that_hides_too_little_is_a_place():
    assert_unproved(masked(-3e38), masked(-10, "float16"))


def test_an_input_of_positions_is_no_mask():
    text = MASKED.replace("p = Softmax (total)", "p = Sin (total)")
    assert_unproved(masked(-10000, text=text), masked(-10000, "float16", text))


@pytest.mark.parametrize("keeps_ends", [False, True])
@pytest.mark.parametrize("name", ["CNN", "TEXT", "RMS"])
def test_onnxruntimes_float16_converter(name, keeps_ends):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    original = network(NETWORKS[name].replace("1e-5", "1e-12"))
    if name == "TEXT":
        original = changed(original, "q_w", lambda w: w * 10.0 ** -np.arange(32))
    copy = onnx.ModelProto.FromString(original.SerializeToString())
    narrowed = convert_float_to_float16(copy, keep_io_types=keeps_ends)
    assert_but_for_precision(original, narrowed)
    weight = "conv2_w" if name == "CNN" else "out_w"
    assert_unproved(changed(original, weight, lambda w: w * 1.002), narrowed)


def test_the_scales_of_a_resize_may_be_narrowed():
    text = """g (float[1,1,H,4] x) => (float[1,1,?,8] y) <%s> {
      %s  r = Resize (x, "", twice)  h = Cast <to = %d> (r)  y = Cast <to = 1> (h)
    }"""
    narrow = text % ("float16[4] s = {1.0, 1.0, 2.0, 2.0}", "twice = Cast <to = 1> (s)", 10)
    assert_but_for_precision(text % ("float[4] twice = {1, 1, 2, 2}", "", 1), narrow)


@pytest.mark.parametrize(("number", "survives"), [(0.1, True), (1e-12, False), (1e6, False)])
def test_a_constant_must_survive_its_cast(number, survives):
    constant = f"float c = {{{number}}}"
    narrowed = "h = Cast <to = 10> (c)  w = Cast <to = 1> (h)  u = Add (t, w)"
    pair = through("u = Add (t, c)", constant), through(narrowed, constant)
    (assert_but_for_precision if survives else assert_unproved)(*pair)


def test_an_infinite_filler_spoils_what_a_mask_shows():
    assert_unproved(masked(-3e38), masked("-inf", "float16"))


def test_an_index_that_data_decides_is_not_data():
    text = "g (float[N,L] x) => (float[1,L] y) { i = ArgMax (x)  f = Cast <to = 1> (i)  h = Cast <to = %d> (f)  y = Cast <to = 1> (h) }"
    assert_unproved(text % 1, text % 16)


def test_pixels_are_data():
    text = """g (uint8[N,4] x) => (float[N,4] y) <float most = {255}, float s = {0.1}, int8 z = {3}> {
      f = Cast <to = 1> (x)  t = Div (f, most)  %s  y = Exp (u)
    }"""
    assert_but_for_precision(text % "u = Identity (t)", text % PAIR)


def test_two_quantisations_with_the_same_steps_must_agree():
    numbers = np.rint(WEIGHT / STEP).clip(-100, 100).astype("i1")
    signed = weight_only(numbers, STEP, WEIGHT, zero=np.array(0, "i1"))[1]
    unsigned = weight_only(numbers.view("u1") ^ 128, STEP, WEIGHT, zero=np.array(128, "u1"))[1]
    assert proof_of(as_graph(signed), as_graph(unsigned)).proved
    assert_unproved(signed, changed(unsigned, "z", lambda z: z + 1))


def test_an_epsilon_that_float16_lost_is_a_place():
    text = (
        "g (T[N] x) => (T[N] y) <T tiny = {E}> { a = Abs (x)  b = Add (a, tiny)  y = Div (x, b) }"
    )
    wide, narrow = text.replace("T", "float"), text.replace("T", "float16")
    assert_but_for_precision(wide.replace("E", "1e-12"), narrow.replace("E", "1e-7"))
    assert_unproved(wide.replace("E", "1e-12"), narrow.replace("E", "0"))
    assert_unproved(wide.replace("E", "1e-5"), narrow.replace("E", "1e-7"))


def test_no_run_is_asked_to_pair_integers_with_floats():
    wrong = changed(quantized("CNN", "QOperator"), "c1_zero_point", lambda z: z + 9)
    for proof in both_ways(network(quantizing.CNN), wrong):
        (place,) = proof.unproved
        assert place.reason and place.old is None
        assert "Clip" in [node.op for node in place.old_nodes + place.new_nodes]
        paired = [*proof.equal, *proof.equal.values()]
        assert not [tensor for tensor in paired if tensor.name.endswith("_quantized")]


def test_the_places_of_a_quantised_old_model_lie_in_it():
    old = as_graph(changed(quantized("CNN", "QDQ"), "conv1_w_zero_point", lambda z: z + 1))
    new = as_graph(network(quantizing.CNN))
    proof = proof_of(old, new)
    (place,) = proof.unproved
    assert "DequantizeLinear" in [node.op for node in place.old_nodes]
    assert "DequantizeLinear" not in [node.op for node in place.new_nodes]
    assert all(
        theirs.producer.op != "DequantizeLinear" for theirs in proof.equal if theirs.producer
    )


def numbers(kind, *dims):
    values = np.random.default_rng(1).integers(0, 100, np.prod(dims, dtype=int))
    return f"{kind}[{','.join(map(str, dims))}]".removesuffix("[]") + " %s = {" + ",".join(map(str, values)) + "}"  # fmt: skip


@pytest.mark.parametrize(
    ("signature", "constants", "nodes"),
    [
        ("(uint8[2,3] x) => (float[2,3] y)", {"s": ("float", 2), "z": ("uint8", 2)}, "y = DequantizeLinear <axis = 0> (x, s, z)"),
        ("(int8[2,5] x) => (float[2,5] y)", {"s": ("float", 2, 3)}, "y = DequantizeLinear <block_size = 2> (x, s)"),
        ("(float[4,5] x) => (int8[4,5] y)", {"w": ("float", 4, 5), "s": ("float", 5), "z": ("int8", 5)}, "y = QuantizeLinear (w, s, z)"),
        ("(uint8[2,3] x) => (int32[2,4] y)", {"w": ("uint8", 3, 4), "a": ("uint8",), "b": ("uint8", 4)}, "y = MatMulInteger (x, w, a, b)"),
        ("(uint8[1,2,4,4] x) => (int32[1,3,4,4] y)", {"w": ("uint8", 3, 2, 3, 3), "a": ("uint8",), "b": ("uint8",)}, "y = ConvInteger <pads = [1,1,1,1]> (x, w, a, b)"),
        ("(uint8[2,3] x) => (float[2,4] y)", {"w": ("uint8", 3, 4), "s": ("float",), "t": ("float", 4), "a": ("uint8",), "b": ("uint8", 4), "c": ("float", 4)}, "y = com.microsoft.MatMulIntegerToFloat (x, w, s, t, a, b, c)"),
        ("(uint8[2,3] x) => (float[2,4] y)", {"w": ("uint8", 4, 3), "s": ("float",), "t": ("float", 4), "a": ("uint8",), "b": ("uint8", 4), "c": ("int32", 4)}, "y = com.microsoft.QGemm <alpha = 0.5, transB = 1> (x, s, a, w, t, b, c)"),
        ("(float[2,40] x) => (float[2,3] y)", {"w": ("uint8", 3, 3, 8), "s": ("float", 3, 3), "z": ("uint8", 3, 2)}, "y = com.microsoft.MatMulNBits <K = 40, N = 3, bits = 4, block_size = 16> (x, w, s, z)"),
        ("(float[2,32] x) => (float[2,3] y)", {"w": ("uint8", 3, 2, 8), "s": ("float", 6)}, "y = com.microsoft.MatMulNBits <K = 32, N = 3, bits = 4, block_size = 16> (x, w, s)"),
        pytest.param("(int64[3] x) => (float[3,48] y)", {"w": ("uint8", 2, 24), "s": ("float", 2, 3), "z": ("uint8", 2, 2)}, "y = com.microsoft.GatherBlockQuantized <block_size = 16> (w, x, s, z)", marks=needs("onnxruntime", "1.23")),
    ],
)  # fmt: skip
def test_exact_definitions(signature, constants, nodes):
    listed = ", ".join(numbers(*kind) % name for name, kind in constants.items())
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    graph = model(f"{header} g {signature} <{listed}> {{ {nodes} }}")
    assert_valid(graph)
    assert_defined(graph, tolerance=1e-3)
