"""The merge by structure: a clean result computes what both edits do, or a conflict says why."""

import random

import numpy as np
import pytest

import textir
from tests.edge_models import edge_models
from tests.git.random_edits import random_edit, renumbered
from tests.random_graphs import random_feeds, random_text
from tests.stacks import STYLES, Normed, X, stack
from tests.support import HEADER, assert_allclose, assert_valid, model, names, run, wire
from textir.merging.merge import merge

FEEDS = list(random_feeds())[:2]


def results(graph, feeds):
    return [dict(zip(names(graph.outputs), run(graph, feed), strict=True)) for feed in feeds]


def assert_computes(merged, wanted, feeds=None):
    assert_valid(merged)
    chance = np.random.default_rng(0)
    feeds = feeds or [
        {
            t.name: chance.normal(size=[n if isinstance(n, int) else 2 for n in t.shape]).astype(
                "f"
            )
            for t in wanted.inputs
        }
    ]
    for got, expected in zip(results(merged, feeds), results(wanted, feeds), strict=True):
        assert got.keys() == expected.keys()
        for name in got:
            assert_allclose(got[name], expected[name], 1e-4, 1e-5)


@pytest.mark.parametrize(("rewrites", "least_clean"), [(False, 0.8), (True, 0.3)])
def test_random_edits_under_renaming(rewrites, least_clean):
    """A rewrite keeps what a model computes, so it must not alter the other edit's effect."""
    outcomes = []
    for seed in range(30):
        chance, base = random.Random(seed), model(random_text(seed, 10))
        (here, first), (there, second) = (random_edit(base, chance, tag) for tag in "ab")
        if rewrites:
            first = chance.choice([textir.simplify, textir.fold, textir.inline, textir.cleanup])
        elif here == there:
            continue
        sides = [renumbered(edit(base.copy()), chance.random()) for edit in (first, second)]
        merged = merge(base, *sides[:: chance.choice([1, -1])]).graph
        outcomes.append(merged is not None)
        if merged is not None:
            assert_computes(merged, first(second(base.copy())), FEEDS)
    assert np.mean(outcomes) >= least_clean


@pytest.mark.parametrize("version", [13, 21])
def test_random_edits_against_another_opset(version):
    clean = 0
    for seed in range(8):
        chance, base = random.Random(seed), model(random_text(seed, 6))
        _, edit = random_edit(base, chance, "a")
        sides = textir.opset(base.copy(), version), renumbered(edit(base.copy()), seed)
        stored = [textir.import_onnx(textir.export_onnx(side)) for side in sides]
        if merged := merge(base, *stored[:: chance.choice([1, -1])]).graph:
            assert merged.opset == version
            assert_computes(merged, edit(base.copy()), FEEDS[:1])
            clean += 1
    assert clean >= 6


def edited(text, edit):
    """An edit is a function of the graph, or replacements `old→new` in the text, with `|` between."""
    if callable(edit):
        return edit(model(text))
    text = text if text.startswith("<") else HEADER + text
    for old, _, new in (part.partition("→") for part in edit.split("|")):
        assert old in text
        text = text.replace(old, new)
    return model(text)


def g(body, weights="", outputs="float[2,4] y", inputs="float[2,4] x"):
    return f"g ({inputs}) => ({outputs}) {weights and f'<{weights}>'} {{ {body} }}"


CHAIN = g("t1 = Relu (x) t2 = Exp (t1) s = LeakyRelu <alpha = 0.5> (t2) y = Neg (s)")
READER = "[2,4] y)→[2,4] y, float[2,4] z)|y = →z = Abs ({}) y = "
SCALED = g("a = Mul (x, k) y = Add (a, j)", "float k = {2}, float j = {2}")
OLD = '<ir_version: 9, opset_import: ["" : 11]>' + g(
    "a = Relu (x) y = Neg (a)", "", "float[2,3,4] y", "float[2,3,4] x"
)
LIBRARY = '<ir_version: 10, opset_import: ["" : 18, "lib" : 1]>'
FUNCTION = ' <domain: "lib", opset_import: ["" : 18]> '
CALLS = LIBRARY + g("a = lib.F (x, x) b = Sin (a) y = lib.F (b, x)") + FUNCTION
CALLS += "F (p, q) => (r) { n = Elu <alpha = 2.0> (p) r = Sub (n, q) }"
BRANCH = g(
    """a = Sin (x) y = If (c) <then_branch = t () => (float[2,4] p) { m = Elu <alpha = 2.0> (a) p = Neg (m) },
    else_branch = e () => (float[2,4] q) { q = Cos (a) }>""",
    "bool c = {1}",
)
LINEAR = g(
    "m = MatMul (x, w) a = Add (m, b) y = Relu (a)",
    "float[4,4] w = {1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}, float[4] b = {1,2,3,4}",
)
GEMM = "m = MatMul (x, w) a = Add (m, b)→a = Gemm (x, w, b)"
TWO = g("a = Elu (i1) b = Elu (i2) y = Sub (a, b)", inputs="float[2,4] i1, float[2,4] i2")

#: The base, ours, theirs, and the edit that gives the result, if that is not both in turn.
CLEAN = {
    "one insertion, after other nodes": (CHAIN, "y = Neg (s)→u = Cos (s) y = Neg (u)",
        *["s = LeakyRelu <alpha = 0.5> (t2) y = Neg (s)→s = Max (t2, x) u = Cos (s) y = Neg (u)"] * 2),
    "one new node on both sides, after one that is replaced": (g("a = Relu (x) y = Sin (a)"), "y = Sin (a)→n = Neg (a) y = Sin (n)",
        "a = Relu (x)→a = Tanh (x)|y = Sin (a)→n = Neg (a) y = Sin (n)", "a = Relu (x)→a = Tanh (x)|y = Sin (a)→n = Neg (a) y = Sin (n)"),
    "a leftover declaration of a new value's name": (SCALED, "<float k→<int64[7] u, float k", "a = Mul (x, k)→u = Sin (x) a = Mul (u, k)",
        "a = Mul (x, k)→u = Sin (x) a = Mul (u, k)"),
    "fine-tune, tied reader": (LINEAR, "{1,2,3,4,5→{9,2,3,4,5", "[2,4] y)→[2,4] y, float[2,4] z)|y = →z = MatMul (x, w) y = "),
    "free batch, free reshape": (CHAIN, "[2,→[N,", "y = Neg (s)→k = Constant <value = int64[2] {-1,4}> () u = Reshape (s, k) y = Neg (u)"),
    "renumbering, new reader": (CHAIN, "t1→t0|t2→t1", READER.format("t1"), READER.format("t1")),
    "neighbouring operators": (CHAIN, " Relu→ Tanh", "Exp→Sin"),
    "insertion, attribute": (CHAIN, "s = LeakyRelu <alpha = 0.5> (t2)→u = Cos (t2) s = LeakyRelu <alpha = 0.5> (u)", "0.5→0.1"),
    "one name for two new values": (CHAIN, "t2 = Exp (t1)→u = Cos (t1) t2 = Exp (u)", "y = Neg (s)→u = Sin (s) y = Neg (u)",
        "t2 = Exp (t1)→u = Cos (t1) t2 = Exp (u)|y = Neg (s)→v = Sin (s) y = Neg (v)"),
    "the same addition": (CHAIN, "y = Neg (s)→u = Sin (s) y = Neg (u)", "y = Neg (s)→v = Sin (s) y = Neg (v)|Relu (x)→Abs (x)",
        "y = Neg (s)→v = Sin (s) y = Neg (v)|Relu (x)→Abs (x)"),
    "one value under two names": (CHAIN, READER.format("s"), READER.format("s").replace("z", "w"),
        "[2,4] y)→[2,4] y, float[2,4] z, float[2,4] w)|y = →z = Abs (s) w = Abs (s) y = "),
    "renamed ends": (CHAIN, " x)→ in)|(x)→(in)| y)→ out)|y = →out = ", "y = Neg (s)→u = Neg (s) y = Add (u, x)",
        " x)→ in)|(x)→(in)| y)→ out)|y = Neg (s)→u = Neg (s) out = Add (u, in)"),
    "two sizes of an input": (CHAIN, "[2,→[N,", ",4]→,6]"),
    "new output, wider input": (CHAIN, READER.format("t1"), ",4]→,6]"),
    "opset, new node": (OLD, lambda m: textir.opset(m, 13), "y = Neg (a)→b = Softmax (a) y = Neg (b)",
        "y = Neg (a)→b = Softmax (a) y = Neg (b)"),
    "fusion, fine-tune": (LINEAR, GEMM, "{1,2,3,4,5→{9,2,3,4,5"),
    "fusion, reader of its result": (LINEAR, GEMM, READER.format("a")),
    "a constant's last reader, and a new one": (SCALED, "y = Add (a, j)→y = Abs (a)|, float j = {2}→", "a = Mul (x, k)→u = Sub (x, j) a = Mul (u, k)",
        "y = Add (a, j)→y = Abs (a)|a = Mul (x, k)→u = Sub (x, j) a = Mul (u, k)"),
    "initializers for Constants": (g("k = Constant <value = float {2}> () y = Mul (x, k)"), textir.fold, "{2}→{3}", "{2}→{3}"),
    "function, new call": (CALLS, "2.0→3.0", "b = Sin (a)→u = lib.F (a, a) b = Sin (u)"),
    "function renamed, and changed": (CALLS, "F (→G (", "2.0→3.0"),
    "one name for two new functions": (CALLS, f"b = Sin (a)→b = lib.H (a)|q) }}→q) }}{FUNCTION}H (p) => (r) {{ r = Cos (p) }}",
        f"a = lib.F (x, x)→u = lib.H (x) a = lib.F (u, x)|q) }}→q) }}{FUNCTION}H (p) => (r) {{ r = Abs (p) }}",
        "Sin→Cos|a = lib.F (x, x)→u = Abs (x) a = lib.F (u, x)"),
    "one resizing, and a reshape for it": (CHAIN, "[2,→[6,|Relu (x)→Abs (x)", "[2,→[6,|" + "y = Neg (s)→k = Constant <value = int64[2] {6,4}> () u = Reshape (s, k) y = Sin (u)",
        "[2,→[6,|Relu (x)→Abs (x)|y = Neg→y = Sin"),
    "within a branch": (BRANCH, "2.0→3.0", "p = Neg (m)→p = Mul (m, x)"),
    "captured value renamed": (BRANCH, "a = Sin→h = Sin|(a)→(h)", "p = Neg (m)→p = Mul (m, a)", "p = Neg (m)→p = Mul (m, a)"),
}  # fmt: skip


@pytest.mark.parametrize("case", CLEAN)
def test_independent_edits_merge(case):
    text, ours, theirs, *both = CLEAN[case]
    for sides in ((ours, theirs), (theirs, ours)):
        result = merge(model(text), *(edited(text, edit) for edit in sides))
        assert not result.conflicts
        assert_computes(result.graph, edited(text, both[0] if both else f"{ours}|{theirs}"))


TWINS = g(
    "a = Elu <alpha = 2.0> (x) b = Elu <alpha=2.0> (x) c = Sin (a) d = Sin (b) y = Sub (c, d)"
)
RESHAPED = g("a = Concat <axis = 0> (x, x) b = Reshape (a, to) y = ReduceSum (b, zero)",
    "int64[2] to = {4,4}, int64[1] zero = {0}", "float[?,?] y")  # fmt: skip
SHARED = g("a = Mul (x, k) b = Sin (a) y = Add (b, k)", "float k = {1}")
BLOCKS = g("a = Sin (x) b = Relu (a) c = Sin (b) d = Relu (c) e = Sin (d) y = Neg (e)")
WEIGHTED = LINEAR.replace("a = Add (m, b)", "a = Mul (m, k)").replace(
    "float[4] b = {1,2,3,4}", "float k = {2}"
)
FOLDED = "a = Mul (m, k) y = Relu (a)→y = Relu (m)|{1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}, float k = {2}→{2,4,6,8,10,12,14,16,18,2,4,6,8,10,12,14}"
PLAIN = LINEAR.replace("m = MatMul (x, w) a = Add (m, b)", "a = Gemm (x, w, b)")
TRANSPOSED = "Gemm→Gemm <transB = 1>|2,3,4,5,6,7,8,9,1,2,3,4,5,6→5,9,4,2,6,1,5,3,7,2,6,4,8,3"
TIED = "[2,4] y)→[2,4] y, float[2,4] z)|y = →z = {} y = "
ONES = g("a = Mul (x, k) y = Sin (a)", "float[4] k = {1,1,1,1}")
DEFAULTED = LIBRARY + g("a = lib.F (x) y = lib.F <s = 2.0> (a)") + FUNCTION
DEFAULTED += "F <s: float = 2.0> (p) => (r) { r = Elu <alpha: float = @s> (p) }"
COPIED = CALLS.replace("y = lib.F", "y = lib.G") + FUNCTION
COPIED += "G (p, q) => (r) { n = Elu <alpha = 2.0> (p) r = Sub (n, q) }"
TURNED = g("a = Transpose (x) b = Relu (a) c = Sin (b) d = Cos (c) y = Transpose (d)")
NORMED = g(
    """a = LayerNormalization <epsilon = 0.1> (x, k) b = Sin (a) c = Cos (b)
    d = LayerNormalization <epsilon = 0.1> (c, j) e = Sin (d) f = Cos (e) y = Neg (f)""",
    "float[4] k = {1,2,3,4}, float[4] j = {4,3,2,1}",
)
PASSED = LIBRARY + g("y = lib.F (x, k)", "float k = {2}") + FUNCTION
PASSED += "F (p, q) => (r) { r = Mul (p, q) }"
AFTER_CALL = LIBRARY + g("a = lib.F (x) b = Relu (a) y = Neg (b)") + FUNCTION
AFTER_CALL += "F (p) => (r) { r = Sigmoid (p) }"
INWARD = "b = Relu (a) y = Neg (b)→y = Neg (a)|r = Sigmoid (p)→s = Sigmoid (p) r = Relu (s)"
RESHAPE = (
    "y = Neg (s)→k = Constant <value = int64[2] {%s}> () t = Abs (s) u = Reshape (t, k) y = Neg (u)"
)

#: The base, ours, theirs, and words of the reason.
CONFLICTS = {
    "dropped bias": (PLAIN.replace("b = {1,2,3,4}", "b = {0,0,0,0}"), "w, b)→w)", "{0,0→{5,0", "no longer reads 'b'"),
    "parameter fixed, changed": (PASSED, "r = Mul (p, q)→two = Constant <value = float {2}> () r = Mul (p, two)", "k = {2}→k = {3}", "no longer depends on 'k'"),
    "work moved into a function, reader": (AFTER_CALL, INWARD, READER.format("a"), "across it"),
    "work moved into a function, call": (AFTER_CALL, INWARD, TIED.format("lib.F (x)"), "the function 'F'"),
    "a no-op after a call": (AFTER_CALL, "b = Relu (a) y = Neg (b)→y = Neg (a)", "Sigmoid→Tanh", "whose work"),
    "axis from the front, rank": (g("a = Softmax <axis = -1> (x) y = ReduceMax <keepdims = 0> (a)", outputs="float y"), "-1→1", "[2,4] x→[5,2,4] x", "the axes of"),
    "free batch, reshape fixed": (g("a = Reshape (x, s) y = Sin (a)", "int64[2] s = {-1,4}", "float[?,4] y"), "{-1,4}→{2,4}", "[2,4] x→[N,4] x", "the sizes of"),
    "transposed weight, new reader": (PLAIN, TRANSPOSED, TIED.format("MatMul (x, w)"), "for its own readers"),
    "trained ones, new reader": (ONES, "1,1,1,1→1,2,1,3", TIED.format("Div (x, k)"), "for its own readers"),
    "commuted operands, operator": (g("a = Sin (x) b = Cos (x) y = Add (a, b)"), "(a, b)→(b, a)", "Add→Sub", "replaced"),
    "commuted nodes, factor": (g("a = Relu (x) b = Mul (a, k) y = Sin (b)", "float k = {2}"),
        "a = Relu (x) b = Mul (a, k)→a = Mul (x, k) b = Relu (a)", "{2}→{-2}", "past Relu"),
    "moved transpose, axis": (TURNED, "a = Transpose (x) b = Relu (a)→b = Relu (x)|y = Transpose (d)→y = Identity (d)", "Sin→Softmax", "the axes of"),
    "free batch, fixed reshape": (CHAIN, "[2,→[N,", RESHAPE % "2,4", "the sizes of"),
    "wider input, reshape": (CHAIN.replace("[2,4] y", "[?,?] y"), ",4]→,8]", RESHAPE % "-1,4", "the sizes of"),
    "default left out, changed": (DEFAULTED, "<s = 2.0> →", "float = 2.0→float = 5.0", "leaves out the default 's'"),
    "default stated, changed": (DEFAULTED, "F (x)→F <s = 2.0> (x)", "float = 2.0→float = 5.0", "states the default 's'"),
    "attribute fixed, changed": (DEFAULTED, "@s→2.0", "<s = 2.0>→<s = 4.0>", "lost a use of 's'"),
    "merged functions": (COPIED, "lib.G→lib.F", "F (p, q) => (r) { n = Elu <alpha = 2→F (p, q) => (r) { n = Elu <alpha = 3", "which is like it"),
    "a third layer": (NORMED, "0.1→0.2", "{4,3,2,1}→{4,3,2,1}, float[4] i = {5,6,7,8}|y = Neg (f)→"
        "l = LayerNormalization <epsilon = 0.1> (f, i) m = Sin (l) n = Cos (m) y = Neg (n)", "one more"),
    "attribute": (CHAIN, "0.5→0.25", "0.5→0.75", "LeakyRelu 's', in its alpha: 0."),
    "weight": (SCALED, "k = {2}→k = {3}", "k = {2}→k = {4}", "both sides changed the values of 'k'"),
    "operator": (CHAIN, "Exp→Sin", "Exp→Cos", "both sides replaced"),
    "operator, attribute": (CHAIN, "LeakyRelu→Elu", "0.5→0.1", "replaced"),
    "two insertions": (CHAIN, "Neg (s)→Sin (s) y = Neg (u)|y = Sin→u = Sin", "Neg (s)→Cos (s) y = Neg (u)|y = Cos→u = Cos", "in what it reads"),
    "swap, insertion": (TWO.replace("Elu (i2)", "Cos (i2)"), "(a, b)→(b, a)", "y = Sub (a, b)→u = Abs (a) y = Sub (u, b)", "in what it reads"),
    "merged constants, the kept one": (SCALED, textir.simplify, "k = {2}→k = {5}", "'k'"),
    "merged constants, the lost one": (SCALED, textir.simplify, "j = {2}→j = {5}", "'j'"),
    "merged nodes": (TWINS, "b = Elu <alpha=2.0> (x) →|d = Sin (b) →|(c, d)→(c, c)", "alpha = 2.0→alpha = 3.0", "Elu"),
    "a constant's copy": (SHARED, "k = {1}→k = {1}, float j = {1}|Add (b, k)→Add (b, j)", "k = {1}→k = {5}", "no longer depends on 'k'"),
    "a shared constant, a new use": (SHARED, "k = {1}→k = {5}", "b = Sin (a)→u = Sub (a, k) b = Sin (u)", "for its own readers"),
    "a no-op's constant": (SHARED, "a = Mul (x, k) b = Sin (a)→b = Sin (x)", "k = {1}→k = {5}", "the value of 'k'"),
    "a no-op's shape": (RESHAPED, "b = Reshape (a, to) →|(b, zero)→(a, zero)|int64[2] to = {4,4}, →", "axis = 0→axis = 1", "the type or shape of 'a'"),
    "a no-op's neighbour": (g("a = Sigmoid (x) b = Relu (a) y = Neg (b)"), "b = Relu (a) y = Neg (b)→y = Neg (a)", "Sigmoid→Tanh", "whose work"),
    "fusion, reader within": (LINEAR, GEMM, READER.format("m"), "needs 'm'"),
    "fusion, change within": (LINEAR, GEMM, "Add→Sub", "removed"),
    "folded factor, reader before it": (WEIGHTED, FOLDED, READER.format("m"), "across it"),
    "folded factor, other weight": (WEIGHTED, FOLDED, "MatMul (x, w)→Gemm <alpha = 2.0> (x, w)", "whose work"),
    "insertion, new reader": (CHAIN, "t2 = Exp (t1)→u = Cos (t1) t2 = Exp (u)", READER.format("t1"), "another value in its place"),
    "which of two": (CHAIN, "y = Neg (s)→u = LeakyRelu <alpha = 0.5> (s) y = Neg (u)", "0.5→0.1", "several"),
    "each removes one of a row": (g("a = Neg (x) b = Neg (a) c = Neg (b) d = Elu (c) y = Sin (d)"), "a = Neg (x) b = Neg (a)→b = Neg (x)",
        "c = Neg (b) d = Elu (c)→d = Elu (b)|Sin→Cos", "may not be the same"),
    "swapped lookalikes": (g("u = Mul (x, k) a = Elu <alpha = 2.0> (u) b = Elu <alpha = 3.0> (u) y = Sub (a, b)", "float k = {2}"),
        "{2}→{3}|(a, b)→(b, a)", "b = Elu <alpha = 3.0> (u)→v = Sin (u) b = Elu <alpha = 3.0> (v)", "several"),
    "bypassed, replaced": (SCALED, "a = Mul (x, k) y = Add (a→y = Add (x", "a = Mul (x, k)→u = Max (x, k) a = Sin (u)", "no longer reads it"),
    "which twin": (TWINS, "(c, d)→(d, c)", "alpha = 2.0→alpha = 3.0", "several"),
    "renumbered inputs": (TWO, "i1→i0|i2→i1", "a = Elu (i1)→a = Elu <alpha = 3.0> (i1)", "several"),
    "one more layer": (BLOCKS, "Relu→Tanh", "y = Neg (e)→f = Cos (e) h = Sin (f) i = Relu (h) j = Sin (i) y = Abs (j)", "one more"),
    "two names for an output": (CHAIN, " y)→ p)|y = →p = ", " y)→ q)|y = →q = ", "the output"),
    "one name for two outputs": (CHAIN, READER.format("t1"), READER.format("t2"), "the output 'z'"),
    "one name for two ends": (CHAIN, READER.format("t1"), " x)→ z)|(x)→(z)", "the name 'z'"),
    "two sizes": (CHAIN, ",4]→,5]", ",4]→,6]", "float[2,"),
    "lost input": (TWO, ", float[2,4] i2→|Elu (i2)→Cos (i1)", READER.format("i2"), "needs 'i2'"),
    "two opsets": (OLD, ": 11→: 13", ": 11→: 14", "both sides changed the opset"),
    "another domain's opset": (LIBRARY + CHAIN, '"lib" : 1→"lib" : 2', "Exp→lib.Other", "opset 2 of lib"),
    "inlined, changed": (CALLS, textir.inline, "2.0→3.0", "Elu"),
    "one call inlined": (CALLS, "a = lib.F (x, x)→n = Elu <alpha = 2.0> (x) a = Sub (n, x)", "2.0→3.0", "the function 'F'"),
    "parameters, new call": (CALLS, "F (p, q)→F (q, p)|(b, x)→(x, b)", "b = Sin (a)→u = lib.F (a, x) b = Sin (u)", "the function 'F'"),
    "branch taken, changed": (BRANCH, textir.fold, "2.0→3.0", "Elu"),
    "one insertion, after a node that is bypassed": (g("a = Relu (x) s = Identity (a) y = Neg (s)"), "y = Neg (s)→u = Add (s, x) y = Neg (u)",
        "s = Identity (a) y = Neg (s)→u = Add (a, x) y = Neg (u)", "done twice"),
    "a new source for a lost node": (g("a = Cast <to = 1> (x) b = Tanh (a) c = Add (b, x) y = Sin (c)"),
        "a = Cast <to = 1> (x) b = Tanh (a) c = Add (b, x)→c = Add (x, x)", "Cast <to = 1> (x)→Max (x, x)", "in a new way"),
    "two transposes joined, one removed": (g("a = Transpose <perm = [1,0,2]> (x) [second] b = Transpose <perm = [0,2,1]> (a) y = Sin (b)", "", "float[?,?,?] y", "float[2,4,4] x"),
        "a = Transpose <perm = [1,0,2]> (x) →|(a)→(x)|0,2,1→1,2,0", "a = Transpose <perm = [1,0,2]> (x) →|(a)→(x)", "whose work"),
    "cycle": (g("a = Sin (x) b = Cos (x) y = Sub (a, b)"), "a = Sin (x) b = Cos (x)→b = Cos (x) a = Sin (b)", "Cos (x)→Cos (a)", "cycle"),
    "misfit": (CHAIN, "float→double", "y = Neg (s)→k = Constant <value = float {2}> () u = Mul (s, k) y = Neg (u)", "do not fit"),
}  # fmt: skip


@pytest.mark.parametrize("case", CONFLICTS)
def test_entangled_edits_conflict(case):
    text, ours, theirs, reason = CONFLICTS[case]
    for sides in ((ours, theirs), (theirs, ours)):
        result = merge(model(text), *(edited(text, edit) for edit in sides))
        assert result.graph is None
        assert reason in "\n".join(conflict.reason for conflict in result.conflicts)


def test_names_order_and_metadata_never_conflict():
    def side(who):
        graph = renumbered(model(TWINS), who)
        graph.nodes = [graph.nodes[i] for i in ((1, 0, 2, 3, 4) if who == "a" else (0, 2, 1, 3, 4))]
        textir.set(graph, "model", doc_string=who, **{f"metadata.{who}": "1"})
        textir.set(graph, graph.nodes[-1].name, doc_string=who)
        return graph

    result = merge(model(TWINS), side("a"), side("b"))
    assert names(result.graph.nodes) == names(side("a").nodes)
    assert [entry.key for entry in result.graph.header.metadata_props] == ["a", "b"]
    assert result.remarks == ["both sides changed doc_string; ours is kept"]


def test_a_new_input_follows_a_renamed_size():
    text = CHAIN.replace("[2,", "[N,")
    edits = "[N,→[batch,", "[N,4] x→[N,4] x, float[N,4] m|y = Neg (s)→y = Add (s, m)"
    for sides in (edits, edits[::-1]):
        merged = merge(model(text), *(edited(text, edit) for edit in sides)).graph
        assert [tensor.shape[0] for tensor in merged.inputs] == ["batch", "batch"]


def test_twins_under_new_names_and_a_new_order():
    text = g("a = Elu (x) b = Elu (x) c = Sin (a) d = Cos (b) y = Sub (c, d)")
    ours = edited(text, "a = Elu (x) b = Elu (x)→q = Elu (x) p = Elu (x)|(a)→(p)|(b)→(q)")
    theirs = edited(text, "a = Elu→a = Abs")
    assert_computes(merge(model(text), ours, theirs).graph, theirs)


def test_graphs_that_give_one_file_from_other_objects():
    """A script's two equal constants of one name are saved once."""
    text = g("a = Mul (x, k) b = Sin (a) y = Add (b, k)", "float k = {2}")
    twins = model(text)
    twins.nodes[2].inputs[1] = textir.Constant("k", np.array(2, np.float32))
    assert wire(twins) == wire(model(text))
    theirs = edited(text, "Sin→Cos")
    assert_computes(merge(model(text), twins, theirs).graph, theirs)


def test_odd_models_lose_nothing():
    tidied = ("duplicate_node_names", "unsorted_nodes", "subgraph_shadows_outer_names")
    for name, proto in edge_models().items():
        base, ours, theirs, both = (textir.import_onnx(proto) for _ in range(4))
        ours.producer_name = both.producer_name = "ours"
        theirs.producer_version = both.producer_version = "theirs"
        merged = merge(base, ours, theirs).graph
        if name == "metadata_order_and_duplicates":
            assert len(merged.header.metadata_props) == len(proto.metadata_props)
        else:
            assert (wire(merged) == wire(both)) == (name not in tidied), name


def test_weights_stay_listed_as_inputs_before_ir_4():
    ours, theirs = stack(activation="Tanh", ir_version=3), stack(ir_version=3)
    both = stack(activation="Tanh", ir_version=3)
    for graph in (theirs, both):
        textir.put(graph, "y = Softmax (y)")
        graph.tensors()["blocks.1.up.weight"].values[0] = 1
    merged = merge(stack(ir_version=3), ours, theirs).graph
    assert names(merged.inputs) == names(ours.inputs)
    assert_computes(merged, both, [{"x": X}])


@pytest.mark.parametrize("seed", range(4))
def test_an_edit_against_none_is_that_edit_to_the_byte(seed):
    base = textir.infer(model(random_text(seed)))
    side = textir.simplify(base.copy())
    for sides in ((side, base), (base, side), (side, side)):
        assert wire(merge(base, *sides).graph) == wire(side)


def test_a_conversion_passes_on_its_warning():
    text = "g (float[n,m] x, int64[2] s) => (float[a,b] y) { r = Relu (x) y = Neg (r) }"
    reshaped = model(text.replace("Neg (r)", "Reshape <allowzero = 1> (r, s)"))
    remarks = merge(model(text), textir.opset(model(text), 13), reshaped).remarks
    assert ["allowzero" in remark for remark in remarks] == [False, True]


class Shortened(Normed):
    """An export of some of the blocks, numbered afresh. One of them may have another norm."""

    kept, edited = (0, 1, 2, 3), None

    def parameter(self, name, *shape, **options):
        scopes = self.scopes
        self.scopes = [(self.first_name(step), kind) for step, kind in scopes]
        found, self.scopes = super().parameter(name, *shape, **options), scopes
        return found

    def first_name(self, step):
        return f"blocks.{self.kept[int(step[-1])]}" if step.startswith("blocks.") else step

    def node(self, op, *inputs, **options):
        if op == "Pow" and self.first_name(self.scopes[0][0]) == f"blocks.{self.edited}":
            inputs = inputs[0], self.literal(4)
        return super().node(op, *inputs, **options)


@pytest.mark.parametrize("style", STYLES)
def test_a_removed_layer_takes_no_edit_of_its_neighbours(style):
    base, short = Shortened(style).graph(), Shortened(style, 3, kept=(0, 2, 3)).graph()
    assert merge(base, short, Shortened(style, edited=1).graph()).graph is None
    merged = merge(base, short, Shortened(style, edited=2).graph()).graph
    assert_computes(merged, Shortened(style, 3, kept=(0, 2, 3), edited=2).graph())


def test_renumbered_caches_go_with_their_layers():
    def cached(*gains):
        body, last = "", "x"
        for n, gain in enumerate(gains):
            body += f"k{n} = Mul ({last}, w{gain[0]}) present_{n} = Add (k{n}, past_{n}) "
            body += f"h{n} = Sub ({last}, present_{n}) "
            last = f"h{n}"
        ends = (
            ", ".join(f"float[2,4] {e}_{n}" for n in range(len(gains))) for e in ("present", "past")
        )
        weights = ", ".join(f"float[4] w{gain[0]} = {{{gain},2,3,4}}" for gain in gains)
        outputs, inputs = f"float[2,4] y, {next(ends)}", f"float[2,4] x, {next(ends)}"
        return model(g(f"{body} y = Sin ({last})", weights, outputs, inputs))

    sides = cached("5", "7", "8"), cached("5", "6", "7.5", "8")
    result = merge(cached("5", "6", "7", "8"), *sides)
    assert not result.conflicts
    assert_computes(result.graph, cached("5", "7.5", "8"))
