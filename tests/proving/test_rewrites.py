"""Standard operators that tools rewrite into each other: their definitions, and such rewrites."""

import ast

import numpy as np
import pytest

import textir
from tests.proving.interpreting import assert_defined, proof_of
from tests.support import model, needs, ops

IMAGE = "float[N,2,H,5] x"
CUBE = "float[N,3,4] x"
QKV = "float[N,2,3,4] q, float[N,2,3,4] k, float[N,2,3,4] v"
SIZES = {"N": 1, "H": 4}, {"N": 2, "H": 7}
ATTENTION = needs("onnxruntime", "1.24")


def graph(inputs, nodes, opset=19, outputs="y"):
    """An operand in single quotes is a constant."""
    parts, constants = nodes.split("'"), ""
    for place in range(1, len(parts), 2):
        values = np.array(ast.literal_eval(parts[place].replace("inf", "1e999")))
        kind = {"f": "float", "i": "int64", "b": "bool"}[values.dtype.kind]
        listed = ", ".join(map(str, (values.reshape(-1) + 0).tolist()))
        dims = list(values.shape) or ""
        constants += f"c{place} = Constant <value = {kind}{dims} {{{listed}}}> () "
        parts[place] = f"c{place}"
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    return model(f"{header} g ({inputs}) => ({outputs}) {{ {constants} {''.join(parts)} }}")


@pytest.mark.parametrize(
    ("inputs", "nodes", "opset"),
    [
        (f"{CUBE}, float[4,2] w", 'y = Einsum <equation = "bij,jk->kbi"> (x, w)', 19),
        (f"{CUBE}, float[N,2,4] w", 'y = Einsum <equation = "...ij, ...kj"> (x, w)', 19),
        (f"{CUBE}, float[3,4] w", 'y = Einsum <equation = "bij,ij->b"> (x, w)', 19),
        ("float[3] x, float[N] w", 'y = Einsum <equation = "i,j->ji"> (x, w)', 19),
        ("float[3,3,N] x", 'y = Einsum <equation = "iib->bi"> (x)', 19),
        (CUBE, 'y = Einsum <equation = "cba"> (x)', 19),
        (IMAGE, "y = MaxPool <kernel_shape = [3,2], strides = [2,2], ceil_mode = 1> (x)", 19),
        (IMAGE, "y = MaxPool <kernel_shape = [3,3], strides = [2,3], pads = [1,0,1,0], ceil_mode = 1> (x)", 19),
        (IMAGE, "y = MaxPool <kernel_shape = [2,2], dilations = [2,3]> (x)", 19),
        (IMAGE, "y = AveragePool <kernel_shape = [2,2], dilations = [2,3]> (x)", 19),
        (IMAGE, "y = LpPool <kernel_shape = [2,3], pads = [1,0,0,2]> (x)", 19),
        (IMAGE, "y = LpPool <kernel_shape = [2,3], p = 1, strides = [2,1]> (x)", 19),
        (IMAGE, "y = GlobalLpPool <p = 3> (x)", 19),
        (IMAGE, """y = Pad <mode = "edge"> (x, '[0,1,2,0, 0,0,1,9]')""", 19),
        (IMAGE, """y = Pad <mode = "reflect"> (x, '[0,0,3,1, 0,0,2,4]')""", 19),
        (IMAGE, """y = Pad <mode = "wrap"> (x, '[2,3]', "", '[-2]')""", 19),
        (IMAGE, """y = Resize (x, "", '[1.0,1,2,3]')""", 19),
        (IMAGE, """y = Resize <nearest_mode = "round_prefer_ceil", coordinate_transformation_mode = "pytorch_half_pixel"> (x, "", '[1.0,1,7,4]')""", 19),
        ("float[1,2,3,2] x", """y = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"> (x, "", "", '[1,2,9,14]')""", 19),
        (IMAGE, "y = Upsample (x, '[1.0,1,3,2]')", 9),
        (IMAGE, "y = Resize (x, '[1.0,1,3,2]')", 10),
        (CUBE, "y = LogSoftmax <axis = 1> (x)", 19),
        (CUBE, "y = LogSoftmax (x)", 11),
        (CUBE, "y = Hardmax <axis = 1> (x)", 19),
        (CUBE, "y = Hardmax (x)", 11),
        (CUBE, "d, y = Dropout (x)", 19),
        (CUBE, "s = SplitToSequence <axis = 1, keepdims = 0> (x) y = SequenceAt (s, '-2')", 19),
        (CUBE, "s = SplitToSequence <axis = -1> (x, '3') y = SequenceAt (s, '1')", 19),
        (CUBE, "s = SplitToSequence <axis = 2> (x, '[1,3]') y = ConcatFromSequence <axis = 2> (s)", 19),
        (CUBE, "n = Neg (x) s = SequenceConstruct (x, n) y = ConcatFromSequence <axis = -1, new_axis = 1> (s)", 19),
        (f"{CUBE}, float[4] b", "t = Add (x, b) s = Mul (t, t) m = Mul (s, '0.3') a = Add (m, '2.0') i = Mul (t, a) y = Tanh (i)", 19),
        (CUBE, "s = Add (x, '[0.0,-1e30,0,-1e30]') y = Softmax (s)", 19),
        (CUBE, "s = Add (x, '[-inf,0,0,-inf]') y = Softmax (s)", 19),
        (CUBE, "s = Add (x, '[-1e4,-1e4,0,-2e4]') y = Softmax (s)", 19),
        (CUBE, "y = Where ('[False,True,False,True]', x, '3.0')", 19),
        pytest.param(QKV, "y = Attention <softcap = 0.7> (q, k, v)", 23, marks=ATTENTION),
    ],
)  # fmt: skip
def test_a_definition_gives_what_onnxruntime_gives(inputs, nodes, opset):
    assert_defined(graph(inputs, nodes, opset), *SIZES)


@pytest.mark.parametrize(
    ("inputs", "nodes", "old", "new"),
    [
        (IMAGE, """y = Resize <mode = "linear"> (x, '[1.0,1,2,2]')""", 10, 13),
        ("float[1,2,4,8] x", "y = Resize (x, '[1.0,1,0.75,0.5]')", 10, 11),
        (IMAGE, "y = Upsample <scales = [1.0,1.0,2.0,2.0]> (x)", 7, 13),
        (IMAGE, """y = Pad <mode = "wrap"> (x, '[0,0,2,0, 0,0,3,0]')""", 19, 11),
        (CUBE, "y = Hardmax (x)", 11, 13),
        (CUBE, "y = LogSoftmax (x)", 11, 13),
        (CUBE, "y = LogSoftmax <axis = 1> (x)", 13, 11),
        pytest.param(QKV.replace("3", "S"), "y = Attention (q, k, v)", 23, 13, marks=ATTENTION),
        pytest.param(f"{QKV}, float[N,1,3,3] m", "y = Attention (q, k, v, m)", 23, 13, marks=ATTENTION),
        pytest.param(f"{QKV}, bool[3,3] m", "y = Attention <is_causal = 1> (q, k, v, m)", 23, 13, marks=ATTENTION),
    ],
)  # fmt: skip
def test_a_conversion_is_proved(inputs, nodes, old, new):
    assert proof_of(graph(inputs, nodes, old), textir.opset(graph(inputs, nodes, old), new)).proved


SCORES = "t = Transpose <perm = [0,1,3,2]> (k) s = MatMul (q, t)"
MIXED = "w = Softmax (m) y = MatMul (w, v)"
BAND = "[[True,False,False], [True,True,False], [False,True,True]]"
GAPS = "[[False,True,True], [False,False,True], [True,False,False]]"


@pytest.mark.parametrize(
    ("inputs", "nodes", "left"),
    [
        (
            f"{CUBE}, float[4] b",
            """t = Add (x, b) q = Mul (t, '0.044715') u = Mul (q, t) s = Add (u, '1.0')
            r = Mul (t, '0.7978846') i = Mul (r, s) e = Tanh (i) a = Add (e, '1.0')
            m = Mul (t, a) y = Mul (m, '0.5')""",
            "Gelu",
        ),
        (IMAGE, "p = Pad (x, '[0,0,1,0, 0,0,0,1]') y = LpPool <kernel_shape = [2,2]> (p)", "LpPool"),
        (
            "float[N,4,3] x",
            """c = ConvTranspose <group = 2> (x, '[[[1.0,2],[3,4]], [[5,6],[7,8]], [[2,1],[9,3]], [[4,4],[1,7]]]')
            y = Mul (c, '[[2.0],[3],[5],[7]]')""",
            "ConvTranspose",
        ),
        (QKV, f"{SCORES} m = Where ('{BAND}', s, '-1e30') {MIXED}", "Attention"),
        (QKV, f"{SCORES} m = Where ('{GAPS}', '-inf', s) {MIXED}", "Attention"),
        (QKV, f"{SCORES} m = Where ('[True,True,False]', s, '-1e30') {MIXED}", "Attention"),
    ],
    ids=["factored Gelu", "LpPool", "grouped ConvTranspose", "shown band", "hidden band", "step"],
)  # fmt: skip
def test_a_fusion_is_proved(inputs, nodes, left):
    fused = textir.fuse(graph(inputs, nodes, 23))
    assert ops(fused)[-1] == left
    assert proof_of(graph(inputs, nodes, 23), fused).proved


GUARDED = """
    s = Add (x, m)  w = Softmax (s)  peak = ReduceMax (m, '[-1]')
    empty = Equal (peak, '-inf')  y = Where (empty, '0.0', w)
"""
LINEAR = """y = Resize <mode = "linear"> (x, "", '[1.0,1,2,2]')"""


@pytest.mark.parametrize(
    ("inputs", "old", "new", "is_equal"),
    [
        (f"{CUBE}, float[4,2] w", 'y = Einsum <equation = "bij,jk->bik"> (x, w)', "y = MatMul (x, w)", True),
        (f"{CUBE}, float[4,4] w", 'y = Einsum <equation = "bij,kj->bik"> (x, w)', "y = MatMul (x, w)", False),
        (CUBE, "w = Softmax (x) y = Log (w)", "y = LogSoftmax (x)", True),
        (CUBE, "s = Add (x, '[0.0,-1e30,0,0]') w = Softmax (s) y = Log (w)", "s = Add (x, '[0.0,-inf,0,0]') y = LogSoftmax (s)", False),
        (CUBE, "s = Add (x, '[0.0,-1e30,0,0]') y = Softmax (s)", "s = Add (x, '[0.0,0,-1e30,0]') y = Softmax (s)", False),
        (CUBE, "s = Add (x, '[0.0,-1e30,0,0]') y = Softmax (s)", "s = Add (x, '[0.0,-1e30,0,1]') y = Softmax (s)", False),
        (CUBE, "s = SplitToSequence <axis = 2> (x, '2') y = SequenceAt (s, '1')", "y = Slice (x, '[2]', '[4]', '[2]')", True),
        (CUBE, "y = Hardmax (x)", "y = Softmax (x)", False),
        ("float[N,2,6,6] x", "y = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (x)", "y = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [0,0,1,1]> (x)", True),
        (IMAGE, """y = Pad <mode = "edge"> (x, '[0,0,1,0, 0,0,0,0]')""", """y = Pad <mode = "reflect"> (x, '[0,0,1,0, 0,0,0,0]')""", False),
        ("float[1,2,3,3] x", LINEAR, """y = Resize <mode = "linear"> (x, "", "", '[1,2,6,6]')""", True),
        ("float[1,2,3,3] x", LINEAR, LINEAR.replace("2,2]", "2,2.1]"), False),
        (IMAGE, LINEAR, LINEAR.replace("linear", "cubic"), False),
        (IMAGE, LINEAR, LINEAR.replace(">", ', coordinate_transformation_mode = "align_corners">'), False),
        (IMAGE, LINEAR.replace("linear", "cubic"), LINEAR.replace('"linear"', '"cubic", cubic_coeff_a = -0.5'), False),
        (IMAGE, LINEAR.replace("linear", "nearest"), LINEAR.replace('mode = "linear"', 'nearest_mode = "floor"'), False),
        ("float[4,4] x, float[4,4] m", "s = Add (x, m) y = Softmax (s)", GUARDED, True),
        ("float[4,4] x, float[4,4] m", "s = Add (x, m) y = Softmax (s)", GUARDED.replace("[-1]", "[0]"), False),
        ("float[4,4] x, float[4,4] m", "s = Sub (x, m) y = Softmax (s)", GUARDED.replace("Add", "Sub"), False),
        ("float[4,4] x, float[4,4] m", "s = Add (x, m) y = Softmax (s)", GUARDED.replace("-inf", "0.0"), False),
    ],
)  # fmt: skip
def test_pairs(inputs, old, new, is_equal):
    assert proof_of(graph(inputs, old), graph(inputs, new)).proved == is_equal


def test_a_size_that_follows_from_data_without_a_formula_is_the_same_in_both_models():
    nodes = (
        """kept = Compress <axis = 0> (x, c)  r = Resize <mode = "linear"> (kept, "", '[0.3]')"""
    )
    old, new = (
        graph("float[N] x, bool[N] c", nodes + last)
        for last in ("y = Add (r, r)", "y = Mul (r, '2.0')")
    )
    assert proof_of(old, new).proved
