"""The rules for activations and normalizations, and their guards."""

import re
from functools import partial

import numpy as np
import pytest

from tests.rewriting import fusing
from tests.rewriting.fusing import Dice

fused = partial(fusing.fused, opset=24)

RAMP = "a = Add (x, '3.0')  g = Clip (a, '0.0', '6.0')"
ERF = "d = Div (x, '1.4142135')  e = Erf (d)"
HALVED = "a = Add (e, '1.0')  m = Mul (x, a)  y = Mul (m, '0.5')"
TANH = "s = Add (x, t)  i = Mul (s, '0.7978846')  e = Tanh (i)"
FORMS = [
    ("HardSigmoid", f"{RAMP}  y = Div (g, '6.0')"),
    ("HardSigmoid", "m = Mul ('0.2', x)  a = Add (m, '0.5')  y = Clip (a, '0.0', '1.0')"),
    ("HardSigmoid", "a = Add (x, '3.0')  r = Relu (a)  g = Min (r, '6.0')  y = Div (g, '6.0')"),
    ("HardSwish", f"{RAMP}  m = Mul (x, g)  y = Div (m, '6.0')"),
    ("HardSwish", f"{RAMP}  m = Mul (x, '0.16666667')  y = Mul (g, m)"),
    ("HardSwish", "g = HardSigmoid <alpha = 0.16666667> (x)  y = Mul (g, x)"),
    ("Swish", "g = Sigmoid (x)  y = Mul (g, x)"),
    ("Swish", "m = Mul (x, '1.702')  g = Sigmoid (m)  y = Mul (x, g)"),
    ("Gelu", f"{ERF}  {HALVED}"),
    ("Gelu", f"{ERF}  a = Add ('1.0', e)  h = Mul (x, '0.5')  y = Mul (h, a)"),
    ("Gelu", f"{ERF}  a = Add (e, '1.0')  h = Div (a, '2.0')  y = Mul (h, x)"),
    ("Gelu", f"{ERF}  h = Mul (e, '0.5')  a = Add (h, '0.5')  y = Mul (x, a)"),
    ("Gelu", f"p = Pow (x, '3.0')  t = Mul (p, '0.044715')  {TANH}  {HALVED}"),
    ("Gelu", f"q = Mul (x, x)  p = Mul (x, q)  t = Mul ('0.044715', p)  {TANH}  {HALVED}"),
    ("Gelu", f"q = Mul (x, '0.044715')  p = Mul (q, x)  t = Mul (p, x)  {TANH}  {HALVED}"),
    (
        "Gelu",
        "q = Mul (x, '0.044715')  t = Mul (q, x)  s = Add (t, '1.0')  r = Mul (x, '0.7978846')"
        f"  i = Mul (r, s)  e = Tanh (i)  {HALVED}",
    ),
]


def sample(seed, dtype="f"):
    dice = Dice(seed)
    return {"x": (3 * dice(*dice.ints(3, 5, dice.ints(2, 4)))).astype(dtype)}


def each_constant(nodes, change):
    """Yield the nodes with one constant changed."""
    for found in re.finditer(r"'([-\d.e]+)'", nodes):
        yield f"{nodes[: found.start()]}'{change(float(found[1]))}'{nodes[found.end() :]}"


@pytest.mark.parametrize(("op", "nodes"), FORMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f", 1e-5), ("e", 3e-3)])
def test_activations(op, nodes, dtype, tolerance):
    assert fused(nodes, sample(len(nodes), dtype), tolerance=tolerance) == [op]


@pytest.mark.parametrize(("op", "nodes"), FORMS)
def test_other_constants_make_another_function(op, nodes):
    for other in each_constant(nodes, lambda number: number + (0.01 if number != 3 else 1)):
        assert fused(other, sample(0)) != [op] or op in ("HardSigmoid", "Swish")  # with attributes


@pytest.mark.parametrize(("op", "nodes"), [FORMS[2], FORMS[7], FORMS[8], FORMS[12]])
def test_a_constant_that_adds_a_dim_or_varies_is_no_number(op, nodes):
    feed = {"x": Dice()(3, 2)}
    for change in (lambda number: [[[number]]], lambda number: [number, 2 * number]):
        for other in each_constant(nodes, change):
            assert fused(other, feed) != [op]


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("g = HardSigmoid (x)  y = Mul (g, x)", 2),
        ("g = HardSigmoid <alpha = 0.16666667, beta = 0.4> (x)  y = Mul (g, x)", 2),
        ("g = Sigmoid (x)  y = Mul (g, z)", 2),
        ("a = Add (x, '3.0')  g = Clip (a, '-1.0', '6.0')  y = Div (g, '6.0')", 3),
        (f"{RAMP}  y = Div (g, '5.0')", 3),
        (f"{RAMP}  m = Mul (x, g)  y = Div (m, '5.0')", 4),
        (f"{ERF}  {HALVED.replace('(x', '(z')}", 5),
    ],
)
def test_look_alikes(nodes, left):
    dice = Dice()
    assert len(fused(nodes, {"x": 3 * dice(9), "z": dice(9)})) == left


def test_an_old_clip():
    nodes = "a = Add (x, '3.0')  g = Clip <min = 0.0, max = 6.0> (a)  y = Div (g, '6.0')"
    assert fused(nodes, sample(0), opset=10) == ["HardSigmoid"]


@pytest.mark.parametrize(("op", "nodes"), [FORMS[0], FORMS[6], FORMS[12]])
def test_double_is_left(op, nodes):
    assert op not in fused(nodes, sample(0, "d"))


DIVISIONS = [
    "r = Sqrt (e)  u = Div (c, r)",
    "r = Sqrt (e)  i = Reciprocal (r)  u = Mul (i, c)",
    "r = Sqrt (e)  i = Div ('1.0', r)  u = Mul (c, i)",
    "i = Pow (e, '-0.5')  u = Mul (c, i)",
]


def norm(axes, centre=None, last="y = Mul (u, w)", form=0, opset=23, more=""):
    """Without `centre`, the axes of a mean to subtract, the input is `c`."""

    def mean(of, axes):
        if opset < 18:
            return f"ReduceMean <axes = {axes}> ({of})"
        return f"ReduceMean {more} ({of}, '{axes}')"

    first = f"m = {mean('x', centre)}  c = Sub (x, m)" if centre else ""
    square = "Pow (c, '2.0')" if form % 2 else "Mul (c, c)"
    variance = f"s = {square}  v = {mean('s', axes)}  e = Add (v, '0.01')"
    return f"{first}  {variance}  {DIVISIONS[form % 4]}  {last}"


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_normalizations(op, seed):
    dice, is_layer = Dice(seed), op == "LayerNormalization"
    shape = dice.ints(2, 4, dice.ints(2, 4))
    count, opset = dice.ints(1, len(shape) - 1), 17 if is_layer and seed % 2 else 23
    axes = [axis + len(shape) * (seed // 6) for axis in range(-count, 0)][:: 1 - seed % 2 * 2]
    last = ["y = Identity (u)", "y = Mul (w, u)", "t = Mul (u, w)  y = Add (t, b)"][seed % 3]
    weights = {name: dice(*[1] * (seed >= 6), *shape[-count:]) for name in "wb"}
    nodes = norm(axes, axes if is_layer else None, last, seed, opset)
    found = fused(nodes, {"x" if is_layer else "c": dice(*shape)}, opset=opset, **weights)
    assert found == [op] + ["Add"] * (seed % 3 == 2 and not is_layer)


@pytest.mark.parametrize(
    "nodes",
    [
        norm([1], [1]),
        norm([0, 2], [0, 2]),
        norm([-2], [-2]),
        norm([-1], [-1], more="<keepdims = 0>"),
        norm([-1], [-1]).replace("Mul (c, c)", "Pow (c, '4.0')"),
        norm([-1], [-1]).replace("Mul (c, c)", "Mul (x, x)"),
        norm([-1], [-1]).replace("'0.01'", "'[0.01, 0.1, 1.0]'"),
        norm([-1], [-1], form=3).replace("-0.5", "0.5"),
        norm([-1], [-1], form=2).replace("'1.0'", "'2.0'"),
    ],
)
def test_what_is_no_normalization_of_the_last_dims(nodes):
    dice = Dice()
    assert "Normalization" not in str(fused(nodes, {"x": dice(3, 3, 3)}, w=dice(3)))


@pytest.mark.parametrize("centre", [[1], [1, 2]])
def test_a_mean_over_other_axes_is_subtracted_first(centre):
    dice = Dice()
    found = fused(norm([2], centre), {"x": dice(3, 3, 3)}, w=dice(3))
    assert found == ["ReduceMean", "Sub", "RMSNormalization"]


@pytest.mark.parametrize("shape", [(3, 1), (3, 3), (3, 1, 1), (1, 1, 1, 3), ()])
@pytest.mark.parametrize(("centre", "op"), [([-1], "Mul"), ([-1], "Add"), (None, "Mul")])
def test_a_scale_or_bias_along_another_axis_stays(centre, op, shape):
    dice, nodes = Dice(), norm([-1], centre, f"y = {op} (u, w)")
    assert fused(nodes, {"x" if centre else "c": dice(3, 3, 3)}, w=dice(*shape))[1:] == [op]


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_a_second_scale_stays(op):
    dice, nodes = Dice(), f"u = {op} (x, w)  y = Mul (u, c)"
    assert fused(nodes, {"x": dice(2, 3)}, w=dice(3), c=dice(3)) == [op, "Mul"]


def test_a_normalization_in_double_is_left():
    found = fused(norm([-1], [-1]), {"x": Dice()(2, 3).astype("d")}, w=np.arange(3.0))
    assert "Normalization" not in str(found)


@pytest.mark.parametrize(("to", "left"), [(10, 1), (11, 3)])
def test_casts_around_rms_norm(to, left):
    dice = Dice()
    nodes = "c = Cast <to = 1> (x)" + norm([-1], last=f"y = Cast <to = {to}> (u)")
    nodes = nodes.replace("'0.01'", "small")
    feed = {"x": (300 * dice(2, 8)).astype("e")}
    assert len(fused(nodes, feed, tolerance=2e-3, small=np.float32(0.01))) == left


@pytest.mark.parametrize(("dtype", "scale"), [("d", 1), ("e", 1.2345)])
def test_casts_that_change_the_type_or_round_a_scale_stay(dtype, scale):
    nodes = "c = Cast <to = 1> (x)  u = RMSNormalization (c, w)  y = Cast <to = 10> (u)"
    assert len(fused(nodes, {"x": Dice()(2, 8).astype(dtype)}, w=np.full(8, scale, "f"))) == 3
