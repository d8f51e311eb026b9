"""Each definition gives what onnxruntime gives."""

import numpy as np
import pytest

from tests.proving.differential import GRAPHS, KINDS, tally
from tests.proving.formulas import graph_of
from tests.proving.interpreting import assert_defined
from tests.support import needs

UNARY = "Identity Neg Reciprocal Abs Exp Sin Cos Tanh Erf Sigmoid Softplus Relu HardSigmoid HardSwish Mish Gelu LeakyRelu Dropout Softmax"
COMPARING = "Equal Less LessOrEqual Greater GreaterOrEqual"
WINDOW = "kernel_shape=[2, 3], pads=[1, 0, 0, 2], strides=[2, 1]"

FORMULAS = [
    *(f"{op}(x)" for op in UNARY.split()),
    *(f"{op}({a}, {b})" for op in f"Add Sub Mul Max Min {COMPARING}".split() for a, b in ("xu", "ij", ("count(x)", "size(u)"))),
    *(f"{op}(p, q)" for op in ("And", "Or", "Xor")),
    *(f"{op}(i * 7 - 4, j * 5 - 2)" for op in ("Div", "Mod")),
    *(f"{op}(count(x) + {n}, 2)" for op in ("Div", "Mod") for n in (3, -3)),
    *(f"Abs(x) ** {power}" for power in (0.0, 0.5, -0.5, -2.0, 1.5, 9.0, "y")),
    *(f"Cast({x}, to={to})" for x in ("x * 9.0", "h", "i * 300", "p") for to in ("FLOAT16", "DOUBLE", "INT8", "BOOL")),
    "Mod(x, y, fmod=1)", "Mod(i * 7 - 4, 3, fmod=1)", "CastLike(x, h)", "Not(p)", "Where(p, x, u)",
    "(b * i8(100) + i8(100)) * i8(3)", "Abs(b - i8(127) - i8(1))", "k * i32(2**31 - 1) + k",
    "Log(x)", "Sqrt(x)", "IsNaN(Log(x))", "Log(x) * 0.0", "Sum(x, y, u)", "Mean(x, y, u)", "PRelu(x, R)",
    "Gelu(x, approximate='tanh')", "HardSigmoid(x, alpha=-0.7, beta=0.1)", "d * d + Sqrt(Abs(d))", "h * g + h",
    "Clip(x, -0.5)", "Clip(x, None, -0.5)", "Clip(Clip(x, -1.0, 0.5) * 3.0, -1.0, 2.0)", "10: Clip(x, min=0.2)", "10: Clip(x)",
    "Trilu(t, -1)", "Trilu(t, size(x), upper=0)", "Pad(t, [1, 0, -1, 0, 2, -1], 0.5)", "10: Pad(x, pads=[0, 1, 1, 0], value=2.0)",
    "Gather(t, i * -1, axis=2)", "GatherElements(x, i * 3, axis=1)", "GatherND(t, Slice(i * 0, [0], [2], [1]))", "Gather(p, i, axis=1)",
    "Gemm(x, W, R, alpha=0.5, beta=-2.0, transB=1)", "Gemm(x, y, transA=1)", "i @ np.arange(8).reshape(4, 2)",
    "Conv(Pad(image, [0, 0, 2, 2, 0, 0, 2, 2]), F[:, :1], R, group=2, dilations=[2, 1], strides=[1, 2])",
    "Conv(image, F, auto_pad='SAME_LOWER', strides=[2, 2])", "ConvTranspose(image, F[:2], R[:2], strides=[2, 1], output_padding=[1, 0])",
    f"MaxPool(image, {WINDOW})", f"AveragePool(image, {WINDOW}, count_include_pad=1)",
    "BatchNormalization(image, R[:2], S[:2], W[0, :2], P[:2], epsilon=0.1)", "InstanceNormalization(image, R[:2], S[:2], epsilon=0.1)",
    "GroupNormalization(Transpose(t, perm=[0, 2, 1]), R, S, num_groups=2, epsilon=0.1)", "LayerNormalization(h, f16(R), f16(S), epsilon=0.1)",
    *(f"23: Attention(Q, K, V{more})" for more in ("", ", is_causal=1", ", scale=0.3", ", Expand(Cast(count(Transpose(Q, perm=[2, 1, 0, 3])), to=FLOAT), Concat(Shape(Q, start=2, end=3), Shape(Q, start=2, end=3), axis=0))")),
    *(f"23: RotaryEmbedding({more})" for more in ("Q, ANGLES, ANGLES[::-1], places", "Q, ANGLES, -ANGLES, places, interleaved=1", "flat, ANGLES, -ANGLES, places, num_heads=1, rotary_embedding_dim=4")),
    "23: RMSNormalization(t, R, epsilon=0.1)", "24: Swish(x, alpha=1.7)",
    *(f"Resize(image, None, [1.0, 1.0, 3.0, 2.0], {how})" for how in ("nearest_mode='round_prefer_ceil'", "coordinate_transformation_mode='pytorch_half_pixel'", "coordinate_transformation_mode='asymmetric', nearest_mode='floor'")),
    "Resize(t, None, None, Shape(t) * [1, 1, 3])", "10: Resize(image, [1.0, 1.0, 2.0, 5.0])", "8: Upsample(image, scales=[1.0, 1.0, 3.0, 2.0])",
    "choose(flag, x + y, Tanh(x))",
]  # fmt: skip


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_definition(formula):
    assert_defined(graph_of(formula), {"H": 4}, {"N": 1}, {"M": 1, "B": 1})


@pytest.mark.parametrize("formula", ["x + u", "t @ W", "ReduceSum(t, [0])", "Concat(x, u, axis=0)"])
def test_a_size_may_be_0(formula):
    assert_defined(graph_of(formula), {"N": 0, "M": 1}, {"N": 1, "M": 0})


def test_integers_stay_exact():
    values = np.array([[2**53 + 1, -(2**63), 2**63 - 1, 3]])
    assert_defined(graph_of("i * 3 + (2**60 + 1) - i / 2"), i=values)


#: Few of their random nodes both run and have a definition.
SELDOM = ("Resize", "Upsample", "GlobalLpPool")


@needs("onnxruntime", "1.24")
@pytest.mark.parametrize("kind", KINDS)
def test_random_nodes_and_graphs(kind):
    counts = tally(kind, 10 if kind in GRAPHS else 8)
    assert counts["agrees"] or kind in SELDOM
    assert not counts["wrong"]
