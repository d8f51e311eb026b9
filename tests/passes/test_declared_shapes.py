"""A declared shape is what an exporter saw once, so no exact edit builds on it."""

import numpy as np
import pytest

import textir
from tests.support import model, ops, run

HEAD = '<ir_version: 10, opset_import: ["" : 18, "l" : 1, "com.microsoft" : 1, "custom" : 1]>'
FUNCTION = '<domain: "l", opset_import: ["" : 18]>'
BRANCHES = """<then_branch = t () => (float[?] a) { a = Squeeze (x) },
    else_branch = e () => (float[?] c) { c = Squeeze (x) }>"""


def measured(declared, nodes, functions=""):
    """A model that returns the shape of `q` and its rank."""
    return model(f"""{HEAD} g (float[N,3] x) => (int64[?] s, int64 r)
        <{declared}, float zero = {{0}}, int64[1] all = {{-1}}, int64[1] first = {{0}}>
        {{ {nodes}  s = Shape (q)  r = Size (s) }} {functions}""")


@pytest.mark.parametrize("edit", [textir.fold, textir.simplify, textir.fuse])
@pytest.mark.parametrize(
    ("declared", "nodes", "functions"),
    [
        ("float[?,3] q", "q = Squeeze (x)", ""),
        ("float[2,3] q", "p = Squeeze (x)  q = Relu (p)", ""),
        ("float[2,3] q", "p = Squeeze (x)  q = com.microsoft.Gelu (p)", ""),
        ("float[2,3] q", "q = com.microsoft.Trilu (x)", ""),
        ("float[?,?] q", "n = Shape <end = 1> (x)  u = ConstantOfShape <value = int64[1] {1}> (n)  q = Expand (zero, u)", ""),
        ("float[2] q", "n = ReduceMax <keepdims = 0> (x)  q = com.microsoft.Range (zero, n)", ""),
        ("float[?] q", f"m = ReduceMax (x)  k = Greater (m, zero)  q = If (k) {BRANCHES}", ""),
        ("float[?,3] q", "q = l.f (x)", f"{FUNCTION} f (p) => (o) {{ o = Squeeze (p) }}"),
        ("float[?,?] u", "q = l.f (x)", f"{FUNCTION} f (float[2,3] p) => (o) {{ n = Shape (p)  o = ConstantOfShape (n) }}"),
        ("float[?,?] u", "q = l.f (x)", f"{FUNCTION} f (p) => (o) <float[2,3] h> {{ h = Neg (p)  o = Neg (h) }}"),
        (
            "float[?,?] u",
            "m = ReduceMax (x)  k = Greater (m, zero)  q = l.f (x, k)",
            f"""{FUNCTION} f (p, k) => (o) {{ o = If (k) <
                then_branch = t () => (float[?,?] a) <float[2,3] h> {{ h = Neg (p)  a = Neg (h) }},
                else_branch = e () => (float[?,?] c) <float[2,3] j> {{ j = Abs (p)  c = Neg (j) }}> }}""",
        ),
        (
            "float[?] u",
            "q = l.f <keep = 0> (x, first)",
            f"""{FUNCTION} f <keep> (p, a) => (o) <float[1,3] h> {{
                h = ReduceSum <keepdims: int = @keep> (p, a)  n = Shape (h)  o = ConstantOfShape (n) }}""",
        ),
        (
            "float[?] u",
            """p = Squeeze (x)  w = SequenceConstruct (p)
            m = SequenceMap (w) <body = b (float[?,?] i) => (int64[?] o) { n = Shape (i)  o = Shape (n) }>
            j = ConcatFromSequence <axis = 0> (m)  q = ConstantOfShape (j)""",
            "",
        ),
    ],
)  # fmt: skip
def test_the_shape_is_that_of_each_run(declared, nodes, functions, edit):
    before = measured(declared, nodes, functions)
    after = edit(before.copy())
    for rows in (1, 2, 4):
        x = np.full((rows, 3), rows, np.float32)
        assert [v.tolist() for v in run(after, x=x)] == [v.tolist() for v in run(before, x=x)]


def test_a_custom_operator_has_only_its_declaration():
    assert ops(textir.simplify(measured("float[2,3] q", "q = custom.Op (x)"))) == []
    squeezed = measured("float[2,3] q", "p = Squeeze (x)  q = custom.Op (p)")
    assert {"Shape", "Size"} <= set(ops(textir.simplify(squeezed)))


def test_a_runtimes_own_operator_has_its_inferred_shape_and_not_the_declared_one():
    left = ops(textir.simplify(measured("float[2,3] q", "q = com.microsoft.Trilu (x)")))
    assert left == ["Shape"]  # of x
