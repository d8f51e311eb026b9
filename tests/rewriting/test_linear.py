"""The rules that move factors, offsets and padding into other nodes, and their guards."""

import numpy as np
import pytest

import textir
from tests.rewriting.fusing import Dice, build, fused
from tests.support import assert_same_bits, names, ops, run

NORM = "BatchNormalization <epsilon = 0.1> (t, gamma, beta, mean, var)"
STEPS = [NORM, "Mul (t, c)", "Mul (c, t)", "Div (t, c)", "Add (c, t)", "Sub (t, c)"]


def by_channel(dice, channels, spatial):
    stats = {"gamma": dice(channels), "beta": dice(channels), "mean": dice(channels)}
    return stats | {"var": dice.positive(channels), "c": dice.positive(channels, *[1] * spatial)}


def window(dice, spatial):
    strides, pads = dice.ints(1, 2, spatial), dice.ints(0, 1, 2 * spatial)
    return f"strides = {strides}, pads = {pads}"


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_into_convolutions(op, seed):
    dice = Dice(seed)
    spatial, groups, ins, outs = dice.ints(1, 3, 4)
    first = (groups * outs, ins) if op == "Conv" else (groups * ins, outs)
    weights = by_channel(dice, groups * outs, spatial)
    weights |= {"w": dice(*first, *dice.ints(1, 3, spatial)), "b": dice(groups * outs)}
    attributes = (
        f"group = {groups}, dilations = {dice.ints(1, 2, spatial)}, {window(dice, spatial)}"
    )
    nodes = f"t = {op} <{attributes}> (x, w{', b' * (seed // 6 % 2)})  y = {STEPS[seed % 6]}"
    feed = {"x": dice(2, groups * ins, *dice.ints(5, 6, spatial))}
    assert fused(nodes, feed, **weights) == [op]


@pytest.mark.parametrize("seed", range(18))
def test_into_gemm(seed):
    dice = Dice(seed)
    rows, inner, columns = dice.ints(2, 3, 3)
    turn_x, turn_w = dice.ints(0, 1, 2) if seed >= 6 else (0, 0)
    bias = dice(*[(), (columns,), (rows, 1), (rows, columns)][seed % 4])
    attributes = f"alpha = 0.5, beta = 3.0, transA = {turn_x}, transB = {turn_w}"
    first = f"Gemm <{attributes}> (x, w{', b' * (seed >= 9)})" if seed >= 6 else "MatMul (x, w)"
    x, w = dice(rows, inner), dice(inner, columns)
    weights = {"w": w.T if turn_w else w, "b": bias, **by_channel(dice, columns, 0)}
    feed = {"x": x.T if turn_x else x}
    assert fused(f"t = {first}  y = {STEPS[seed % 6]}", feed, **weights) == ["Gemm"]


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        *[("Mul (t, c)", s) for s in [(3,), (3, 1), (3, 1, 1, 1), (3, 3, 1), (1, 1, 3, 1, 1)]],
        ("Add (t, c)", (3,)),
        ("Add (t, c)", (1, 1, 1, 1, 1)),
        ("Sub (c, t)", (3, 1, 1)),
        ("Div (c, t)", (3, 1, 1)),
    ],
)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_another_axis_of_the_same_size_is_no_channel(op, step, shape):
    dice = Dice()
    nodes, weights = f"t = {op} (x, w)  y = {step}", {"w": dice(3, 3, 1, 1), "c": dice(*shape)}
    assert fused(nodes, {"x": dice(3, 3, 3, 3)}, **weights) == [op, step[:3]]


@pytest.mark.parametrize(
    ("step", "fed"),
    [("Mul (t, c)", n) for n in "wbc"] + [(NORM, n) for n in ("gamma", "beta", "mean", "var")],
)
@pytest.mark.parametrize(("op", "spatial"), [("Conv", 1), ("ConvTranspose", 1), ("Gemm", 0)])
def test_what_is_fed_stays_apart(op, spatial, step, fed):
    dice, ones = Dice(), [1] * spatial
    weights = {"w": dice(3, 3, *ones), "b": dice(3), **by_channel(dice, 3, spatial)}
    feed = {"x": dice(2, 3, *ones), fed: weights.pop(fed)}
    assert len(fused(f"t = {op} (x, w, b)  y = {step}", feed, **weights)) == 2


@pytest.mark.parametrize(("op", "ones"), [("Conv", [1]), ("ConvTranspose", [1]), ("Gemm", [])])
@pytest.mark.parametrize(
    ("width", "step", "left"), [(4, "Mul", 2), (257, "Mul", 3), (257, "Add", 2)]
)
def test_a_shared_weight_is_copied_only_if_small(op, ones, width, step, left):
    dice = Dice()
    nodes = f"t = {op} (x, w)  u = {step} (t, c)  y = {op} (u, w)"
    weights = {"w": dice(width, width, *ones), "c": dice(width, *ones)}
    assert len(fused(nodes, {"x": dice(1, width, *ones)}, **weights)) == left


def test_a_value_that_is_used_elsewhere_stays():
    dice = Dice()
    feed, weights = {"x": dice(1, 2, 3)}, {"w": dice(2, 2, 1), "c": dice(2, 1)}
    nodes = "t = Conv (x, w)  y = Mul (t, c)"
    assert fused(nodes, feed, outputs="y, t", **weights) == ["Conv", "Mul"]
    assert len(fused(f"{nodes}  z = Neg (t)", feed, outputs="y, z", **weights)) == 3


def test_a_training_batch_normalization_stays():
    dice = Dice()
    step = NORM.replace("epsilon = 0.1", "training_mode = 1")
    weights = {"w": dice(2, 2, 1), **by_channel(dice, 2, 1)}
    assert len(fused(f"t = Conv (x, w)  y, m, v = {step}", {"x": dice(4, 2, 3)}, **weights)) == 2


def test_a_weight_that_would_overflow_stays():
    feed, w = {"x": np.full((1, 1, 2), 1e-3, np.float16)}, np.full((1, 1, 1), 300, np.float16)
    assert fused("t = Conv (x, w)  y = Mul (t, '300.0')", feed, w=w) == ["Conv", "Mul"]


@pytest.mark.parametrize(
    ("a", "b", "c", "dtype", "left"),
    [
        *[((2, 3), (3, 4), c, "f", 1) for c in [(), (4,), (2, 1), (2, 4)]],
        ((2, 3), (3, 4), (4,), "d", 1),
        ((2, 3), (3, 4), (4,), "q", 2),
        ((2, 3), (3, 4), (1, 2, 4), "f", 2),
        ((1, 3), (3, 4), (2, 4), "f", 2),
        ((1, 2, 3), (3, 4), (4,), "f", 2),
        ((2, 3), (1, 3, 4), (4,), "f", 2),
        ((3,), (3, 4), (4,), "f", 2),
    ],
)
@pytest.mark.parametrize("is_fed", [True, False])
def test_gemm(a, b, c, dtype, left, is_fed):
    dice = Dice()
    a, b, c = (np.array(9 * dice(*shape), dtype) for shape in (a, b, c))
    feed, weights = ({"a": a, "b": b, "c": c}, {}) if is_fed else ({"a": a}, {"b": b, "c": c})
    found = fused("t = MatMul (a, b)  y = Add (c, t)", feed, **weights)
    assert found == (["Gemm"] if left == 1 else ["MatMul", "Add"])


def test_a_factor_for_each_row_stays():
    dice = Dice()
    weights = {"w": dice(3, 3), "c": dice(3, 1)}
    assert fused("t = Gemm (x, w)  y = Mul (t, c)", {"x": dice(3, 3)}, **weights) == ["Gemm", "Mul"]


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool", "LpPool"])
def test_padding(op, seed):
    dice = Dice(seed)
    spatial, value = dice.ints(1, 3), -3.4028235e38 if op == "MaxPool" else 0.0
    before, after = dice.ints(0, 1, spatial), dice.ints(0, 1, spatial)
    pads, axes = [0, 0, *before, 0, 0, *after], list(range(-spatial, 0))
    opset, pad = [
        (10, f"Pad <pads = {pads}, value = {value}> (x)"),
        (13, f"Pad (x, '{pads}', '{value}')"),
        (18, f"Pad (x, '{before[::-1] + after[::-1]}', '{value}', '{axes[::-1]}')"),
    ][seed % 3]
    attributes = f"kernel_shape = {[3] * spatial}, {window(dice, spatial)}"
    attributes += {"AveragePool": ", count_include_pad = 1", "LpPool": ", p = 3"}.get(op, "")
    nodes = f"t = {pad}  y = {op} <{attributes}> (t{', w' * (op == 'Conv')})"
    feed = {"x": dice(2, 2, *dice.ints(4, 6, spatial))}
    assert fused(nodes, feed, opset=opset, w=dice(3, 2, *[3] * spatial)) == [op]


ZEROS, LOWEST = "Pad (x, '[0,0,1,0,0,1]')", "Pad (x, '[0,0,1,0,0,1]', '-3.4028235e38')"


@pytest.mark.parametrize(
    ("pad", "reader", "stays"),
    [
        (ZEROS, 'Conv <auto_pad = "VALID"> (t, w)', False),
        (ZEROS, 'Conv <auto_pad = "SAME_UPPER"> (t, w)', True),
        (ZEROS, "ConvTranspose (t, w)", True),
        ("Pad (x, '[0,0,1,0,0,1]', '1e-9')", "Conv (t, w)", True),
        ("Pad (x, '[0,0,1,0,0,1]', fed)", "Conv (t, w)", True),
        ("Pad <mode = \"reflect\"> (x, '[0,0,1,0,0,1]')", "Conv (t, w)", True),
        ("Pad (x, '[0,0,-1,0,0,1]')", "Conv (t, w)", True),
        ("Pad (x, '[1,0,1,0,0,1]')", "Conv (t, w)", True),
        ("Pad (x, '[0,0,1,1,0,1]')", "Conv (t, w)", True),
        ("Pad (x, '[0,1,1,0,0,1]')", "AveragePool <kernel_shape = [3]> (t)", True),
        (ZEROS, "MaxPool <kernel_shape = [2]> (t)", True),
        ("Pad (positive, '[0,0,1,0,0,1]')", "MaxPool <kernel_shape = [2]> (t)", False),
        ("Pad (positive, '[0,0,1,0,0,1]', '0.5')", "MaxPool <kernel_shape = [2]> (t)", True),
        (ZEROS, "AveragePool <kernel_shape = [3]> (t)", False),
        (ZEROS, "AveragePool <kernel_shape = [3], pads = [1,0]> (t)", True),
        (LOWEST.replace("-3.4028235e38", "1.0"), "AveragePool <kernel_shape = [3]> (t)", True),
        (LOWEST.replace("-3.4028235e38", "1.0"), "LpPool <kernel_shape = [3]> (t)", True),
        *[
            (LOWEST if op == "MaxPool" else ZEROS, f"{op} <kernel_shape = {rest}> (t)", True)
            for op in ("MaxPool", "AveragePool", "LpPool")
            for rest in (
                "[1]",
                "[3], strides = [2], ceil_mode = 1",
                "[2], dilations = [2]",
                '[3], auto_pad = "SAME_UPPER"',
            )
        ],
    ],
)
def test_padding_guards(pad, reader, stays):
    dice = Dice()
    feed = {"x": dice(1, 2, 6), "fed": dice()}
    nodes = f"positive = Relu (x)  t = {pad}  y = {reader}"
    assert ("Pad" in fused(nodes, feed, w=dice(2, 2, 3))) == stays


def test_max_pools_indices_keep_the_pad():
    nodes = f"t = {LOWEST}  y, at = MaxPool <kernel_shape = [2]> (t)"
    assert "Pad" in fused(nodes, {"x": Dice()(1, 2, 6)}, outputs="y, at")


@pytest.mark.parametrize(
    ("shape", "nudge", "kept"),
    [((40, 24), 0, 1), ((32, 32), 0, 1), ((40, 24), 1e-3, 2), ((4, 6), 0, 2)],
)
def test_tied_weights(shape, nudge, kept):
    table, feed = Dice()(*shape), {"ids": np.array([1, 3])}
    head = table.T.copy()
    head[-1, -1] += nudge
    proto = build("t = Gather (table, ids)  y = MatMul (t, head)", feed, table=table, head=head)
    graph = textir.fuse(textir.import_onnx(proto), "tied_weights")
    assert names(textir.export_onnx(graph).graph.initializer) == ["table", "head"][:kept]
    assert ("Transpose" in ops(graph)) == (kept == 1)
    assert_same_bits(run(graph, feed), run(proto, feed))
