"""Models that differ from what a rule matches in one condition alone."""

import numpy as np
import pytest

import textir
from tests.rewriting.fusing import Dice, build, fused
from tests.rewriting.test_attention import SCORES, SQUARE, TRIANGLE, attention, heads, rotary
from tests.rewriting.test_guards import NORM
from tests.support import model

LOWER = np.tri(3, dtype=bool)
WIDE_FILLER = "'[[[[[-1e30]]]]]'"


def reason(nodes, feed, rule, at="y", **more):
    """Return what `why` says, having checked that all rules together keep the outputs."""
    fused(nodes, feed, **more)
    return textir.why(textir.import_onnx(build(nodes, feed, **more)), at, rule=rule)


def shaped(**shapes):
    dice = Dice(1)
    return {name: dice(*shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("nodes", "feed", "weights"),
    [
        (attention(scores=SCORES.replace("0,1,3,2", "0,2,1")), shaped(k=(3, 3, 3)), {}),
        (attention("l = Add (s, m)"), {}, {"m": np.where(LOWER, 0, -np.inf).astype("f")[None, None, None]}),
        (attention("l = Where (m, s, '-1e30')"), {}, {"m": LOWER[None, None, None]}),
        (attention(f"l = Where (m, s, {WIDE_FILLER})"), {}, {"m": LOWER}),
        (attention(f"l = Where (m, s, {WIDE_FILLER})"), {"m": LOWER}, {}),
        (attention("l = Add (s, m)"), shaped(k=(3, 3, 1, 3), m=(3, 3)), {}),
    ],
)  # fmt: skip
def test_operands_that_would_change_the_scores_dims(nodes, feed, weights):
    assert "Attention" not in fused(nodes, heads(Dice()) | feed, opset=23, **weights)


def test_a_computed_triangle_whose_filler_adds_a_dim():
    nodes = attention(f"{SQUARE}  {TRIANGLE}  l = Where (up, {WIDE_FILLER}, s)")
    dims = {name: ["B", 3, "S", 3] for name in "qkv"}
    assert "Attention" not in fused(nodes, heads(Dice()), opset=23, dims=dims)


def test_a_triangle_with_a_penalty_below_the_diagonal_is_a_bias():
    mask = np.where(LOWER, -np.eye(3), -np.inf).astype("f")
    assert fused(attention("l = Add (s, m)"), heads(Dice()), opset=23, m=mask) == ["Attention"]


@pytest.mark.parametrize(
    ("own", "copies", "joined", "guard"),
    [
        ((1, 2, 3, 3), [1, 2, 2, 3, 3], [2, 2, 3, 3], "shape(y) =="),
        ((1, 2, 1, 3), [1, 2, 2, 3, 3], [1, 4, 3, 3], "shape(copies) =="),
        ((1, 2, 3, 3, 1), [1, 2, 2, 3, 3, 1], [1, 4, 3, 3], "shape(copies) =="),
    ],
)
def test_copies_that_are_not_shared_heads(own, copies, joined, guard):
    nodes = "".join(
        f"{n}1 = Unsqueeze ({n}0, '[2]')  {n}2 = Expand ({n}1, '{copies}')"
        f"  {n} = Reshape ({n}2, '{joined}')  "
        for n in "kv"
    )
    feed = shaped(q=joined, k0=own, v0=own)
    assert f"`{guard}" in reason(nodes + "y = Attention (q, k, v)", feed, "attention", opset=23)


def test_shared_heads_whose_count_is_stated():
    nodes = "".join(
        f"{n}1 = Unsqueeze ({n}0, '[2]')  {n}2 = Expand ({n}1, '[1, 2, 2, 3, 3]')"
        f"  {n} = Reshape ({n}2, '[1, 4, 3, 3]')  "
        for n in "kv"
    )
    nodes += "y = Attention <q_num_heads = 4, kv_num_heads = 4> (q, k, v)"
    feed = shaped(q=(1, 4, 3, 3), k0=(1, 2, 3, 3), v0=(1, 2, 3, 3))
    assert fused(nodes, feed, opset=23).count("Expand") == 2


def test_heads_of_a_free_size_stay_apart():
    nodes = "".join(f"{n} = Transpose <perm = [0,2,1,3]> ({n}0)  " for n in "qkv")
    nodes += "m = Attention (q, k, v)  y = Transpose <perm = [0,2,1,3]> (m)"
    feed = shaped(**{f"{n}0": (2, 3, 2, 4) for n in "qkv"})
    dims = {name: [2, 3, 2, "D"] for name in feed}
    assert "`static(" in reason(nodes, feed, "attention", opset=23, dims=dims)


def test_a_batched_transpose_of_another_rank():
    nodes = "a = Reshape (x, '[6, 4, 5]')  b = Transpose <perm = [0,2,1]> (a)  y = Reshape (b, '[2, 3, 5, 4]')"
    assert "`rank(x) == 4`" in reason(nodes, shaped(x=(2, 3, 4, 5, 1)), "batched_transpose")


TABLES = rotary(2)[rotary(2).index("low =") :]
SLICES = TABLES[: TABLES.index("minus =")]
TWINS = np.tile(Dice()(4, 2), 2)


LOW, HIGH = "low = Slice (x, '[0]', '[1]', '[3]')", "high = Slice (x, '[1]', '[2]', '[3]')"


@pytest.mark.parametrize(
    ("halves", "axis", "guard"),
    [
        (f"{LOW}  {HIGH}", 0, "joined in [-1, 3]"),
        (f"{LOW}  high = Slice (x, '[1]', '[1]', '[3]')", 3, "shape(high)[3] == half"),
        ("low, high = Split <axis = 3> (x, '[2, 0]')", 3, "shape(low)[3] == half"),
    ],
)
def test_halves_that_are_cut_or_joined_otherwise(halves, axis, guard):
    nodes = halves + "  " + TABLES.removeprefix(SLICES).replace("-1", str(axis))
    table = np.tile(Dice()(4, 1), 2)
    found = reason(
        nodes, shaped(x=(1, 4, 4, 2)), "rotary_embedding", opset=23, cos=table, sin=table
    )
    assert f"`{guard}`" in found


@pytest.mark.parametrize(
    "halves",
    [
        "low = Slice (x, '[0, 0]', '[1, 1]', '[2, 3]')  high = Slice (x, '[1, 1]', '[2, 2]', '[2, 3]')",
        "low = Slice (x, '[0]', '[1]', '[2]')  high = Slice (x, '[1]', '[2]', '[2]')",
        "low, high = Split <axis = 2, num_outputs = 2> (x)",
    ],
)
def test_halves_that_are_cut_along_the_length(halves):
    rest = TABLES.removeprefix(SLICES).replace("-1", "3" if "0, 0" in halves else "2")
    nodes, table = f"{halves}  {rest}", np.tile(Dice()(2, 1), 2)
    assert "Neg" in fused(nodes, shaped(x=(1, 4, 2, 2)), opset=23, cos=table, sin=table)


@pytest.mark.parametrize(
    ("x", "cos", "sin", "guard"),
    [
        ((2, 4, 4, 4, 4), TWINS, TWINS, "rank(x) == 4"),
        ((4, 4, 4, 4), TWINS, np.tile(Dice()(4, 1, 2), 2), "shape(cos) == shape(sin)"),
        ((2, 4, 4, 4), TWINS[:, :1], TWINS[:, :1], "shape(cos)[-1] == shape(x)[3]"),
        ((2, 4, 4, 4), TWINS.astype("d"), TWINS.astype("d"), "type(x) in [float, float16, bfloat16]"),
    ],
)  # fmt: skip
def test_rotations_of_other_dims_and_types(x, cos, sin, guard):
    nodes, feed = TABLES.replace("-1", "3"), {"x": Dice()(*x).astype(cos.dtype)}
    assert f"`{guard}`" in reason(nodes, feed, "rotary_embedding", opset=23, cos=cos, sin=sin)


def test_a_rotation_before_the_transpose_needs_a_count_of_heads():
    table, dims = TWINS.reshape(4, 1, 4), {"x": [2, 4, "H", 4]}
    found = reason(TABLES, shaped(x=(2, 4, 3, 4)), "rotary_embedding", opset=23, dims=dims, cos=table, sin=table)  # fmt: skip
    assert "`static(shape(x)[2])`" in found


BATCH_NORM = "p = Conv (x, w, b)  y = BatchNormalization (p, gamma, beta, mean, var)"
CHANNELS = dict.fromkeys(("b", "gamma", "beta", "mean", "var"), (2,))
SCALED = {"x": (1, 2, 3), "w": (2, 2, 1), "b": (2,), "c": (2, 1)}
MATRICES = {"x": (3, 2), "w": (2, 2), "c": (2,), "k": (2,)}


@pytest.mark.parametrize(
    ("rule", "nodes", "shapes", "fed"),
    [
        (rule, nodes, shapes, fed)
        for rule, nodes, shapes, operands in [
            ("conv_affine", BATCH_NORM, {"x": (1, 2, 3), "w": (2, 2, 1), **CHANNELS}, "gamma beta mean var"),
            ("conv_affine", "p = Conv (x, w, b)  y = Mul (p, c)", SCALED, "w b c"),
            ("conv_transpose_affine", "p = ConvTranspose (x, w, b)  y = Mul (p, c)", SCALED, "w b"),
            ("gemm_affine", "p = Gemm (x, w, c)  y = Mul (p, k)", MATRICES, "w c"),
        ]
        for fed in operands.split()
    ],
)  # fmt: skip
def test_an_operand_that_is_fed_goes_into_no_weight(rule, nodes, shapes, fed):
    weights = {name: Dice().positive(*shape) for name, shape in shapes.items()}
    feed = {name: weights.pop(name) for name in ("x", fed)}
    assert f"`constant({fed})`" in reason(nodes, feed, rule, **weights)


def test_a_stack_of_matrices_is_no_gemm():
    weights = shaped(w=(2, 2, 2), k=(2,))
    nodes = "p = MatMul (x, w)  y = Mul (p, k)"
    assert fused(nodes, shaped(x=(2, 2)), **weights) == ["MatMul", "Mul"]


@pytest.mark.parametrize(
    ("operands", "fed", "guard"),
    [
        ("pads", "pads", "constant(all)"),
        ("pads, filler", "filler", "constant(filler)"),
        ("some, filler, axes", "filler", "constant(filler)"),
        ("some, filler, axes", "axes", "constant(axes)"),
    ],
)
def test_a_pad_with_an_operand_that_is_fed(operands, fed, guard):
    known = {"pads": [0, 0, 1, 0, 0, 1], "some": [1, 1], "axes": [2], "filler": np.float32(0)}
    weights = {name: np.array(known[name]) for name in operands.split(", ")} | shaped(w=(2, 2, 2))
    feed = shaped(x=(1, 2, 3)) | {fed: weights.pop(fed)}
    nodes = f"p = Pad (x, {operands})  y = Conv (p, w)"
    assert f"`{guard}`" in reason(nodes, feed, "pad_conv", **weights)


def test_an_epsilon_that_adds_a_dim():
    nodes = NORM.replace("'1e-5'", "'[[[1e-5]]]'")
    assert "LayerNormalization" not in fused(nodes, shaped(x=(2, 3)), opset=17)


@pytest.mark.parametrize(
    ("axes", "x", "scale"),
    [("[-1]", (2, 3), (2, 3)), ("[-1]", (2, 3), (1,)), ("[-2, -1]", (2, 3, 1), (3, 4))],
)
def test_a_scale_that_does_not_tell_the_free_sizes(axes, x, scale):
    nodes = NORM.replace("[-1]", axes).replace("y = Div (c, s)", "u = Div (c, s)  y = Mul (u, k)")
    assert fused(nodes, shaped(x=x, k=scale), opset=17, dims={"x": [*x[:-1], "N"]})[-1] == "Mul"


def test_a_mean_over_no_axes_is_over_all():
    nodes = "q = Mul (x, x)  v = ReduceMean (q, axes)  t = Add (v, '1e-5')  s = Sqrt (t)  y = Div (x, s)"
    found = reason(nodes, shaped(x=(2, 3)), "rms_norm", opset=23, axes=np.zeros(0, np.int64))
    assert "`count > 0`" in found


def test_a_batch_normalization_for_other_channels():
    graph = model("""g (float[1,2,3] x) => (float[1,2,3] y) <float[2,2,1] w = {1, 2, 3, 4}, float[1] k = {1}> {
      p = Conv (x, w)  y = BatchNormalization (p, k, k, k, k) }""")
    assert "`shape(gamma) == [channels]`" in textir.why(graph, "y", rule="conv_affine")


def test_an_offset_for_each_row_is_no_bias():
    nodes = "u = LayerNormalization (x, k)  y = Add (u, c)"
    found = reason(nodes, shaped(x=(2, 3)), "layer_norm", **shaped(k=(3,), c=(2, 3)))
    assert "`size(c) == size(scale)`" in found


def test_a_double_that_is_normalized_as_float():
    nodes = "w = Cast <to = 1> (x)  u = RMSNormalization (w, ones)  y = Cast <to = 11> (u)"
    feed = {"x": Dice()(2, 3).astype("d")}
    assert fused(nodes, feed, opset=23, ones=np.ones(3, "f")).count("Cast") == 2
