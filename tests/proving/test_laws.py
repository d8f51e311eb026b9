"""Each law of the normal form: two formulas that it makes equal, and near misses that it must not."""

import pytest

from tests.proving.formulas import graph_of, proof_between, runs_differ
from tests.proving.interpreting import assert_defined
from textir.proving.proof import Assumption

CONV = "Conv(image, F, pads=[1, 1, 1, 1])"
FOLD = "(R / np.sqrt(P + f32(1e-5)))"
NORM = f"BatchNormalization({CONV}, R, S, W[0], P)"
JOINED = "x @ np.hstack([W, U])"
CENTRED = "(x - ReduceMean(x, [1]))"
COLUMN, ROW = "Unsqueeze(count(s), [1])", "Range(0, size(s, 1), 1)"

#: The old formula, one that is equal to it, and those that are not.
LAWS = {
    "sums are put in order": ["(x + y) + z", "Sum(z, x, y)", "(x + y) + y", "(x - y) + z"],
    "products are put in order": ["(x * y) * z", "z * (y * x)", "z * (y * y)", "z * (y + x)"],
    "factors move": ["(x * 2.0) * (y / 8.0)", "x * y * 0.25", "x * y * 0.25001"],
    "factors move out of sums": ["(x * 3.0 + y * 3.0) * z", "(x + y) * (z * 3.0)", "(x * 3.0 + y) * z"],
    "factors move out of matrix products": ["(x * 0.5) @ W", "x @ (W / 2)", "x @ (W / 2.001)"],
    "like terms are gathered": ["x + x + x", "x * 3.0", "x * 2.0"],
    "differences": ["x - y", "-(y - x)", "y - x"],
    "powers": ["x ** 3.0", "x * x * x", "x * x", "Abs(x) ** 3.0"],
    "quotients": ["x / y / z", "x * Reciprocal(y * z)", "x / (y / z)"],
    "roots": ["Sqrt(Abs(x) * 4.0)", "Abs(x) ** 0.5 * 2.0", "Sqrt(Abs(x)) * 4.0"],
    "roots keep their sign": ["Sqrt(x * -4.0)", "Sqrt(-x) * 2.0", "Sqrt(x) * 2.0", "Sqrt(x) * -2.0"],
    "constants are evaluated": ["x * Sqrt(Add(P, 1.0))", "x * np.sqrt(P + 1)", "x * np.sqrt(P)"],
    "constants of other operators are too": ["x + CumSum(R, 0)", "x + np.cumsum(R)", "x + R"],
    "means": ["ReduceMean(x, [1])", "ReduceSum(x, [-1]) / 4.0", "ReduceSum(x, [1]) / 3.0"],
    "a product of elements": ["17: ReduceProd(x * 2.0, axes=[1])", "ReduceProd(x + x, [-1])", "ReduceProd(x, [1]) * 2.0"],
    "the largest integer": ["17: ReduceMax(i, axes=[1])", "ReduceMax(i, [-1])", "ReduceMin(i, [1])"],
    "a logarithm of a sum": ["ReduceLogSumExp(x, [1])", "Log(ReduceSum(Exp(x), [1]))", "ReduceLogSum(x, [1])"],
    "pools are means": ["GlobalAveragePool(image)", "ReduceMean(image, [3, 2])", "ReduceMean(image, [1, 2, 3])"],
    "a maximum takes positive factors": ["ReduceMax(x * 2.0, [1])", "ReduceMax(x, [1]) * 2.0", "ReduceMax(x * -2.0, [1]) * -1.0"],
    "defaults are filled in": ["Elu(x)", "Elu(x, alpha=1.0)", "Elu(x, alpha=1.001)"],
    "opsets that mean the same": ["11: LogSoftmax(t, axis=1)", "12: LogSoftmax(t)", "13: LogSoftmax(t, axis=1)"],
    "an old Softmax flattens": ["11: Softmax(t, axis=2)", "Softmax(t)", "11: Softmax(t)"],
    "clips are rescaled": ["x * Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSwish(x)", "x * HardSigmoid(x)", "x * Clip(x + 3.0, 0.0, 6.1) / 6.0"],
    "clips are joined": ["Min(Relu(x), 6.0)", "Clip(x, 0.0, 6.0)", "Clip(x, -6.0, 6.0)", "Relu(x)"],
    "clips that miss each other": ["Max(Min(x, 0.5), 1.0)", "x * 0.0 + 1.0", "Min(Max(x, 1.0), 0.5)"],
    "a Relu takes positive factors": ["Relu(x * P)", "Relu(x) * P", "Relu(x * -P) * -1.0"],
    "what is not negative needs no Relu": ["Sigmoid(x) * y * y", "Relu(Sigmoid(x) * y * y)", "Relu(Sigmoid(x) * y) * y"],
    "leaks": ["LeakyRelu(x, alpha=0.1)", "PRelu(x, 0.1)", "PRelu(x, 0.1001)"],
    "no leak": ["LeakyRelu(x, alpha=0.0)", "Relu(x)", "LeakyRelu(x, alpha=1e-30)"],
    "Gelu": ["x * 0.5 * (Erf(x / 1.4142135) + 1.0)", "Gelu(x)", "Gelu(x, approximate='tanh')", "x * 0.5 * (Erf(x / 1.414) + 1.0)"],
    "LayerNormalization": [f"{CENTRED} / Sqrt(ReduceMean({CENTRED} ** 2.0, [1]) + 1e-5) * R + S", "LayerNormalization(x, R, S)", "LayerNormalization(x, R, S, epsilon=1e-12)", "LayerNormalization(x, S, R)"],
    "comparisons turn round": ["x < y", "y > x", "LessOrEqual(x, y)"],
    "integers have no NaN": ["Not(i < j)", "GreaterOrEqual(i, j)", "i > j"],
    "cases": ["Where(p, x, y) + Where(p, z, 1.0)", "Where(Not(p), y + 1.0, x + z)", "Where(q, x + z, y + 1.0)"],
    "logic": ["Not(And(p, q))", "Or(Not(q), Not(p))", "Xor(p, q)"],
    "a choice between equals": ["Elu(Selu(Where(p, x * 1.0, x)))", "Elu(Selu(x))", "Elu(Selu(Where(p, x * 1.001, x)))"],
    "a mask is a choice": ["Cast(p, to=FLOAT) * x", "Where(p, x, 0.0)", "Where(p, 0.0, x)"],
    "a value is what it equals": ["Where(Equal(x, 3.0), 3.0, x)", "x", "Where(Equal(x, 3.0), 3.5, x)"],
    "transposes are joined": ["Transpose(Transpose(t, perm=[1, 2, 0]), perm=[1, 2, 0])", "Transpose(t, perm=[2, 0, 1])", "Transpose(t, perm=[1, 2, 0])"],
    "square axes stay apart": ["Transpose(Transpose(s))", "s", "Transpose(s)"],
    "reshapes are joined": ["Reshape(Reshape(t, [0, 0, 2, 2]), [-1, 4])", "Flatten(t, axis=2)", "Flatten(Transpose(t, perm=[1, 0, 2]), axis=2)"],
    "layout passes what is pointwise": ["Transpose(Tanh(x * R))", "Tanh(Transpose(x) * R[:, None])", "Tanh(Transpose(x) * R[::-1, None])"],
    "slices are joined": ["Slice(Slice(x, [1], [4], [1]), [1], [3], [1])", "Slice(x, [-2], [END], [1])", "Slice(x, [1], [3], [1])"],
    "a slice undoes a join": ["Slice(Concat(x, y, axis=1), [4], [8], [1])", "y", "Slice(Concat(x, y, axis=1), [3], [7], [1])"],
    "a gather may be a slice": ["Gather(x, [3, 2, 1], axis=1)", "Slice(x, [3], [0], [1], [-1])", "Gather(x, [3, 1, 2], axis=1)"],
    "repeated heads": ["Reshape(Expand(Unsqueeze(x, [2]), [1, 1, 2]), [0, 8])", "Reshape(Tile(Unsqueeze(x, [2]), [1, 1, 2]), [0, 8])", "Tile(x, [1, 2])"],
    "enlarging repeats": ["9: Upsample(t, [1.0, 1.0, 2.0])", "Resize(t, None, [1.0, 1.0, 2.0])", "Tile(t, [1, 1, 2])", "Resize(t, None, [1.0, 1.0, 2.2])", "Resize(t, None, [1.0, 1.0, 2.0], nearest_mode='floor')"],
    "broadcasting needs no Expand": ["x + Expand(R, Shape(x))", "x + R", "x + Expand(S, Shape(x))"],
    "a dim may be 1 when it runs": ["x + u", "u + Expand(x, Shape(u))", "x + Reshape(u, Shape(x))"],
    "padding joins a Conv": ["Conv(Pad(image, [0, 0, 1, 1, 0, 0, 1, 1]), F)", CONV, "Conv(image, F, pads=[2, 1, 0, 1])", "Conv(Pad(image, [0, 0, 1, 1, 0, 0, 1, 1], 1.0), F)"],
    "zeros pad a MaxPool of what is not negative": ["MaxPool(Pad(Relu(t), [0, 0, 1, 0, 0, 1]), kernel_shape=[2])", "MaxPool(Relu(t), kernel_shape=[2], pads=[1, 1])", "MaxPool(Relu(t), kernel_shape=[3], pads=[2, 1])"],
    "triangles": [f"Where({COLUMN} < {ROW}, 0.0, s)", "Trilu(s, upper=0)", "Trilu(s, -1, upper=0)", "Trilu(s)"],
    "a row of a triangle": ["Trilu(ReduceSum(x, [0]), 1)", "Where([False, True, True, True], ReduceSum(x, [0]), 0.0)", "Where([False, False, True, True], ReduceSum(x, [0]), 0.0)"],
    **{
        f"a stored mask, from diagonal {k}": [f"Trilu(ReduceSum(x, [0]) * W, {k})", f"Where(np.tri(4, k={k} - 1, dtype=bool), 0.0, ReduceSum(x, [0]) * W)", f"Trilu(ReduceSum(x, [0]) * W, {k} + 1)"]
        for k in (-1, 0, 1)
    },
    "a stored triangle": ["(x @ Trilu(W))", "x @ np.triu(W)", "x @ np.triu(W, 1)"],
    "a transposed weight": ["x @ W + R", "Gemm(x, W.T.copy(), R, transB=1)", "Gemm(x, W, R, transB=1)", "Gemm(x, changed(W.T, (3, 1)), R, transB=1)"],
    "joined weights": ["Concat(x @ W, x @ U, axis=1)", "x @ np.hstack([W, U])", "x @ np.hstack([U, W])", "x @ changed(np.hstack([W, U]), (2, 7))"],
    "a weight that was cut": [f"Slice({JOINED}, [4], [8], [1]) - Slice({JOINED}, [0], [4], [1])", "x @ U - x @ W", "x @ W - x @ U", "x @ changed(U, (3, 3)) - x @ W"],
    "a folded BatchNormalization": [
        NORM,
        f"Conv(image, F * {FOLD}[:, None, None, None], S - W[0] * {FOLD}, pads=[1, 1, 1, 1])",
        f"Conv(image, changed(F * {FOLD}[:, None, None, None], (3, 1, 2, 2)), S - W[0] * {FOLD}, pads=[1, 1, 1, 1])",
        f"Conv(image, F * {FOLD}[:, None, None, None], changed(S - W[0] * {FOLD}, 2), pads=[1, 1, 1, 1])",
    ],
    "a gain folded into the next weight": ["(x * R) @ W", "x @ (R[:, None] * W)", "x @ (R * W)"],
    "large weights": ["wide @ BIG", "Gemm(wide, BIG.T.copy(), transB=1)", *(f"Gemm(wide, changed(BIG.T, {place}), transB=1)" for place in ((1499, 199), (750, 100), (13, 0)))],
    "large weights with factors": ["wide @ BIG * BIG[0]", "wide @ (BIG * BIG[0])", "wide @ changed(BIG * BIG[0], (199, 1499))", "wide @ changed(BIG * BIG[0], (slice(None), 900))"],
    "a large table": ["Gather(BIG, i) * 2.0", "Gather(BIG * 2, i)", "Gather(changed(BIG * 2, (1, 1499)), i)"],
    "a wider type changes nothing": ["Cast(Cast(h, to=FLOAT), to=FLOAT16)", "h", "Cast(Cast(h, to=BFLOAT16), to=FLOAT16)"],
    "nor does a wider integer": ["Cast(Cast(b, to=INT32), to=INT64)", "Cast(b, to=INT64)", "Cast(Cast(b, to=UINT8), to=INT64)"],
    "integers are a ring": ["(i + j) * 3 - j", "i * 3 + j * 2", "i * 3 + j"],
    "sizes may come from floats": ["Tile(x, Cast(Ceil(Mul([9.0, 11.0], 0.1)), to=INT64))", "Tile(x, [1, 2])", "Tile(x, [2, 1])"],
    "sizes are algebra": ["count(x) * 2 + size(x) - count(x)", "Range(size(x), size(x) * 2, 1)", "count(x) + 3"],
    "branches": ["choose(flag, x + y, Tanh(x))", "choose(Not(flag), Tanh(x), y + x)", "choose(flag, Tanh(x), y + x)", "choose(other, x + y, Tanh(x))"],
    "branches of other shapes": ["choose(flag, x, u)", "choose(Not(flag), u, x)", "choose(flag, u, x)"],
    "a branch that is never taken": ["choose(Constant(value=np.array(True)), x, y)", "x", "y"],
    "loop bodies": ["repeated(x, lambda v: v * 2.0 + y * z)", "repeated(x, lambda v: z * y + v + v)", "repeated(x, lambda v: x * 2.0 + y * z)", "repeated(x, lambda v: v * 2.0 + y * z, 3)"],
    "a loop in a branch": ["choose(Constant(value=np.array(True)), repeated(x, Tanh), x)", "repeated(x, Tanh)", "repeated(x, Sin)"],
    "loops in loops": ["repeated(x, lambda v: repeated(v, lambda w: w - v * 0.5))", "repeated(x, lambda v: repeated(v, lambda w: w - v / 2.0))", "repeated(x, lambda v: repeated(v, lambda w: v - w * 0.5))"],
}  # fmt: skip

#: Pairs that differ, though they look equal in exact arithmetic or at ordinary values.
TRAPS = [
    # Casts
    ("x", "Cast(Cast(x, to=FLOAT16), to=FLOAT)"),
    ("i", "Cast(Cast(i, to=INT32), to=INT64)"),
    ("i", "Cast(Cast(i, to=DOUBLE), to=INT64)"),
    ("k", "Cast(Cast(k, to=FLOAT), to=INT32)"),
    ("x", "Cast(Cast(x, to=INT64), to=FLOAT)"),
    ("Cast(count(x), to=FLOAT)", "Cast(Cast(count(x), to=FLOAT16), to=FLOAT)"),
    ("Cast(count(x), to=FLOAT)", "Cast(Cast(Cast(count(x), to=FLOAT), to=BFLOAT16), to=FLOAT)"),
    ("count(x)", "Cast(Cast(count(x), to=INT8), to=INT64)"),
    ("Cast(h, to=FLOAT) + Cast(g, to=FLOAT)", "Cast(Cast(Cast(h, to=FLOAT) + Cast(g, to=FLOAT), to=FLOAT16), to=FLOAT)"),
    ("Cast(i, to=FLOAT)", "Cast(i, to=FLOAT, saturate=0)"),
    ("x * R", "x * Cast(Cast(R, to=FLOAT16), to=FLOAT)"),
    ("Cast(repeated(b, lambda v: v, 2, INT8), to=INT32) + repeated(k, lambda v: v, 2, INT32)", "Cast(repeated(b, lambda v: v, 2, INT8), to=INT32) + repeated(k, lambda v: Cast(Cast(v, to=INT8), to=INT32), 2, INT32)"),
    # Integers
    ("i + (2**53 + 1)", "i + 2**53"),
    ("i + np.array([2**53 + 1, 1, 2, 3])", "i + np.array([2**53, 1, 2, 3])"),
    ("i * 10**9", "i * (10**9 + 1)"),
    ("i", "i * 2 / 2"),
    ("i", "i / 2 * 2"),
    ("i < j", "i + 1 < j + 1 * 2"),
    ("i < j", "i * 2 < j * 2"),
    ("Cast(b, to=INT32) + Cast(b, to=INT32)", "Cast(b + b, to=INT32)"),
    ("Abs(Cast(b, to=INT32))", "Cast(Abs(b), to=INT32)"),
    ("-Cast(k, to=INT64)", "Cast(-k, to=INT64)"),
    ("Cast(Expand(i8([100, 1, 2, 5]), Shape(x)), to=INT32) + i32(100)", "Cast(Expand(i8([100, 1, 2, 5]), Shape(x)) + i8(100), to=INT32)"),
    ("count(x) < 0", "count(x) * 2**31 * 2**31 < 0"),
    ("Cast(b, to=INT32) / i32(-1)", "Cast(b / i8(-1), to=INT32)"),
    ("Mod(i, 3)", "Mod(i, 3, fmod=1)"),
    ("(count(x) - 2) / 2", "count(x) / 2 - 1"),
    # Terms that cancel
    ("x", "x + 12582912.0 - 12582912.0"),
    ("x", "x + 4096.0 - 4096.0"),
    ("x", "x + R * 1e6 - R * 1e6"),
    ("x", "x + y * 1e6 - y * 1e6"),
    ("x", "x + y - y"),
    ("x", "(x + 2048.0 + y) - (y + 2048.0)"),
    ("x", "x + 60000.0 - 30000.0 - 15000.0 - 7500.0 - 3700.0 - 2000.0 - 1000.0 - 500.0 - 150.0 - 150.0"),
    ("x * 0.0", "x * Sub(16777216.0, 16777215.0)"),
    ("x * 0.0", "x * (Sub(1.0000002, 1.0) * 1e7)"),
    # Thresholds
    ("x < 1.0", "x < 1.0000001 * 1.0000001"),
    ("x > 1.0", "x > 1.0000001"),
    ("x > f32([1, 2, 3, 4])", "x > f32([1.0000001, 2, 3, 4])"),
    ("Equal(x, 1.0)", "Equal(x, 1.0000001)"),
    ("Floor(x)", "Floor(x * 0.99999994)"),
    ("Cast(x, to=INT32)", "Cast(x * 0.99999994, to=INT32)"),
    ("Floor(x * f32([1, 2, 3, 4]))", "Floor(x * f32([0.99999994, 2, 3, 4]))"),
    ("x ** 9.0", "x ** 9.000001"),
    ("x + f32([5, 4, 3, 1e-3])", "x + f32([5, 4, 3, 1.0001e-3])"),
    # What is not a number
    ("x * 0.0 + 1.0", "x / x"),
    ("x", "x * y / y"),
    ("x", "Sqrt(x) ** 2.0"),
    ("x", "Exp(Log(x))"),
    ("Sqrt(x * y)", "Sqrt(x) * Sqrt(y)"),
    ("x", "x + Log(y) * 0.0"),
    ("x", "x + Tanh(Sqrt(y)) * 0.0"),
    ("x * 0.0", "x * 0.0 / y"),
    ("x * 0.0", "x * 0.0 * nan"),
    ("x * 0.0", "x * 0.0 * f32([1, 2, inf, 3])"),
    ("Where(Equal(y, 0.0), 0.0, x / y)", "Cast(Not(Equal(y, 0.0)), to=FLOAT) * (x / y)"),
    ("Where(p, -inf, 0.0)", "Cast(p, to=FLOAT) * -inf"),
    ("Softmax(x + Cast(p, to=FLOAT) * LOWEST)", "Softmax(x + Cast(p, to=FLOAT) * -inf)"),
    ("Where(p, 0.0, x / y) @ W", "(Cast(Not(p), to=FLOAT) * x / y) @ W"),
    ("x / f32([0, 1, 2, 3]) - y / f32([0, 1, 2, 3])", "(x - y) / f32([0, 1, 2, 3])"),
    ("Not(Sqrt(x) < y)", "GreaterOrEqual(Sqrt(x), y)"),
    ("Where(IsNaN(Sqrt(x)), 0.0, Sqrt(x))", "Sqrt(x)"),
    ("Where(IsNaN(Softmax(Sqrt(x))), 0.0, Softmax(Sqrt(x)))", "Softmax(Sqrt(x))"),
    ("Max(Where(p, x, -inf), LOWEST)", "Where(p, x, -inf)"),
    ("x * 0.0 + 1.0", "Clip(Log(x), 1.0, 1.0)"),
    ("Max(Log(Abs(x)), LOWEST)", "Log(Abs(x))"),
    ("Clip(h * g, f16(-65504), f16(65504))", "h * g"),
    ("Where(p, x, LOWEST)", "Where(p, x, -inf)"),
    # Masks
    ("Softmax(Where(p, x, -inf))", "Softmax(Where(p, x, -1e4))"),
    ("Softmax(Where(p, x * 1e37, -inf))", "Softmax(Where(p, x * 1e37, -1e30))"),
    ("Softmax(x)", "Softmax(x + LOWEST)"),
    # Chance
    ("RandomNormalLike(x, seed=1.0) * 0.0", "RandomNormalLike(x, seed=1.0) - RandomNormalLike(x, seed=2.0)"),
    ("RandomUniformLike(x) * 2.0", "RandomUniformLike(x) + RandomUniformLike(x)"),
    ("x", "Dropout(x, 0.5, True)"),
    ("x", "Dropout(x, 0.5, flag)"),
    # Sizes at which only the old one runs, or at which they part
    ("x", "Reshape(Reshape(x, [3, 4]), Shape(x))"),
    ("x", "Reshape(Reshape(x, [-1, 8]), [-1, 4])"),
    ("x", "Slice(x, [0], [2048])"),
    ("x", "x + u * 0.0"),
    ("count(x)", "Slice(np.arange(512), [0], Shape(x, end=1))"),
    ("count(x)", "Gather(np.arange(512), count(x))"),
    ("x", "Gather(Concat(Unsqueeze(x, [0]), Unsqueeze(Expand(Gather(u, 2), Shape(x)), [0]), axis=0), 0)"),
    ("x @ W + u", "Gemm(x, W, u)"),
    ("LayerNormalization(x, R) * u", "LayerNormalization(x, u * R)"),
    ("choose(size(x) > 2, Gather(x, 2), Gather(x, 0))", "Where(size(x) > 2, Gather(x, 2), Gather(x, 0))"),
    ("choose(size(u) > 2, Gather(u, 2), Gather(x, 0))", "choose(size(u) > 2, Gather(u, 2), Gather(x, 0)) + choose(size(u) < 9, Gather(u, 2) * 0.0, Gather(x, 0) * 0.0)"),
    ("Where(i < 4, Gather(R, Where(i < 4, Abs(i) * 0 + Max(i, 0), 0)), 0.0)", "Where(i < 4, Gather(R, Max(i, 0)), 0.0)"),
    ("x", "x + Gather(R, i) * 0.0"),
    ("x", "x + ScatterElements(y, i, x) * 0.0"),
    ("Where(i < 0, x, x)", "Where(i < 0, x, Where(i < 0, Gather(R, i), x))"),
    ("MaxPool(Pad(t, [0, 0, 1, 0, 0, 1]), kernel_shape=[2])", "MaxPool(t, kernel_shape=[2], pads=[1, 1])"),
]  # fmt: skip


@pytest.mark.parametrize("law", LAWS)
def test_a_law_proves_what_is_equal(law):
    old, new, *_ = LAWS[law]
    assert not runs_differ(old, new, is_hard=False)
    assert proof_between(old, new).proved
    assert proof_between(new, old).proved


@pytest.mark.parametrize(("law", "miss"), [(law, m) for law in LAWS for m in LAWS[law][2:]])
def test_a_law_does_not_prove_a_near_miss(law, miss):
    assert not proof_between(LAWS[law][0], miss).proved
    assert runs_differ(LAWS[law][1], miss, is_hard=True)


@pytest.mark.parametrize(("old", "new"), TRAPS)
def test_a_trap_is_not_proved(old, new):
    assert runs_differ(old, new, is_hard=True)
    proof = proof_between(old, new)
    assert not proof.proved
    assert proof.unproved or proof.but_for_precision


@pytest.mark.parametrize(
    ("old", "new", "assumption"),
    [
        ("Softmax(s + Where(keep, 0.0, LOWEST))", "Softmax(Where(keep, s, -inf))", Assumption.NO_MASKED_ROW),
        ("Where(IsNaN(Softmax(Where(p, x, -inf))), 0.0, Softmax(Where(p, x, -inf)))", "Softmax(Where(p, x, -inf))", Assumption.NO_MASKED_ROW),
        ("Reshape(x, Concat(Shape(x, end=1) - 2, [-1], axis=0))", "Reshape(x, Concat(Shape(x, end=1) - 2, [-1], axis=0), allowzero=1)", Assumption.ORDINARY_SIZES),
        ("Unsqueeze(x, [0])", "Reshape(x, Concat([1], Shape(x), axis=0))", Assumption.ORDINARY_SIZES),
        ("x + y", "Reshape(x + y, Shape(x))", None),
        ("count(x)", "Cast(Cast(count(x), to=INT32), to=INT64)", Assumption.ORDINARY_SIZES),
        ("Softmax(s + Where(keep, 0.0, LOWEST))", "Softmax(Where(keep, 0.0, LOWEST) + s * 1.0)", None),
    ],
)  # fmt: skip
def test_an_assumption_is_named_where_it_is_needed(old, new, assumption):
    proof = proof_between(old, new)
    assert proof.proved
    assert proof.assumptions == [assumption] * bool(assumption)


@pytest.mark.parametrize(("x", "by"), [("count(i)", "Max(size(u) - 3, 0)"), ("i", "j")])
def test_a_new_division_by_0_is_not_proved_harmless(x, by):
    """It is not run, since it ends the process under older versions of onnxruntime."""
    proof = proof_between(f"Add({x}, {by}) * 0", f"Div({x}, {by}) * 0")
    assert ["only" in place.reason for place in proof.unproved] == [True]


OPAQUE = {
    "a choice between equals",
    "a loop in a branch",
    "branches of other shapes",
    "defaults are filled in",
    "opsets that mean the same",
    "loop bodies",
    "loops in loops",
}


@pytest.mark.parametrize("law", [law for law in LAWS if law not in OPAQUE and "large" not in law])
def test_a_law_keeps_the_values(law):
    for formula in LAWS[law][:2]:
        assert_defined(graph_of(formula), {"H": 4}, {"N": 1, "M": 1}, {"N": 3, "M": 1})
