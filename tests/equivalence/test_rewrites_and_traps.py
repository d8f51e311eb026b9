"""Right rewrites that the prover has no law for, and faults that ordinary inputs do not show."""

import numpy as np
import pytest

from tests.equivalence.test_pieces import numbers
from tests.equivalence.test_verdicts import verdict_on

ROWS = "g (float[N,4] x) => (float[N,4] y)"
W, V, A, B = (np.random.default_rng(n).normal(size=(4, 4)).round(1) for n in range(4))
ORDER = [2, 0, 3, 1]
LOOP = """g (float[4] x, int64 n) => (float[4] y) { y = Loop (n, "", x) <
    body = b (int64 i, bool c, float[4] h) => (bool d, float[4] o) { d = Identity (c)
    «f = Cast <to = 1> (i)|j = Cast <to = 10> (i)  f = Cast <to = 1> (j)»
    k = Sin (f)  o = Add (h, k) }> }"""


def stored(**weights):
    """A tuple has the old value and the new."""
    spelled = (
        f"«{numbers(w[0])}|{numbers(w[1])}»" if isinstance(w, tuple) else numbers(w)
        for w in weights.values()
    )
    return "<" + ", ".join(map("float[4,4] {} = {}".format, weights, spelled)) + ">"


def lora(x, w, y):
    return f"""«{y}0 = MatMul ({x}, {w})  {y}1 = MatMul ({x}, a)  {y}2 = MatMul ({y}1, b)
        {y} = Add ({y}0, {y}2)|{y} = MatMul ({x}, {w})»"""


REWRITES = {
    "a merged LoRA": ROWS + stored(w=(W, W + A @ B), a=A, b=B) + "{" + lora("x", "w", "y") + "}",
    "channels in another order": ROWS
    + stored(w=(W, W[:, ORDER]), v=(V, V[ORDER]))
    + "{ m = MatMul (x, w)  r = Relu (m)  y = MatMul (r, v) }",
    "queries and keys in another order": "g (float[N,4] x) => (float[N,N] y)"
    + stored(w=(W, W[:, ORDER]), v=(V, V[:, ORDER]))
    + "{ q = MatMul (x, w)  k = MatMul (x, v)  t = Transpose (k)  y = MatMul (q, t) }",
    "a bias in the next layer": ROWS + stored(w=W)[:-1]
    + f", float[4] b = «{numbers(V[0])}|{numbers(V[0] @ W)}»>"
    + "{ «a = Add (x, b)  n = MatMul (a, w)|a = MatMul (x, w)  n = Add (a, b)»  y = Relu (n) }",
    "a Relu behind its pool": """g (float[1,2,8] x) => (float[1,2,7] y) {
        «a = Relu (x)  y = MaxPool <kernel_shape = [2]> (a)|a = MaxPool <kernel_shape = [2]> (x)  y = Relu (a)» }""",
    "a covariance from two means": """g (float[N,8] x) => (float[N,8] y) <int64[1] o = {1}> {
        m = ReduceMean (x, o)  d = Sub (x, m)
        «s = Mul (d, x)|a = Mul (x, x)  b = Mul (m, x)  s = Sub (a, b)»  y = Add (s, d) }""",
}  # fmt: skip
TRAPS = {
    "behind an equality": ROWS + """<float t = {7.25}, float k = {«1|2»}> {
        m = Add (x, x)  s = Sinh (m)  e = Equal (s, t)  y = Where (e, k, s) }""",
    "hidden by a maximum": """g (float[N,2] x) => (float[N,1] y)
        <float[2] b = {«-25|-20», 0}, int64[1] o = {1}> {
        t = Tanh (x)  a = Add (t, b)  y = ReduceMax (a, o) }""",
    "cut off before a maximum": """g (float[N] x) => (float[1] y)
        <int64[1] a = {-4096}, int64[1] z = {4000000000}> {
        s = «Identity (x)|Slice (x, a, z)»  y = ReduceMax (s) }""",
    "a loop's turn in float16": LOOP,
    "a running count in float16": """g (bool[N] x) => (float[N] y) <int64 z = {0}> {
        f = Cast <to = 1> (x)  c = CumSum (f, z)
        «y = Identity (c)|h = Cast <to = 10> (c)  y = Cast <to = 1> (h)» }""",
    "a position in float16": """g (float[N] x) => (int64[1] y) { c = ArgMax (x)
        «y = Identity (c)|h = Cast <to = 10> (c)  y = Cast <to = 7> (h)» }""",
    "a difference that wraps": """g (int32[B,N] x, int32[B,N] w) => (bool[B,N] y) <int32 z = {0}> {
        «y = Less (x, w)|d = Sub (x, w)  y = Less (d, z)» }""",
    "the Log of a Softmax": ROWS + "{ «y = LogSoftmax (x)|s = Softmax (x)  y = Log (s)» }",
}  # fmt: skip


@pytest.mark.parametrize("name", REWRITES)
def test_a_right_rewrite_agrees(name):
    verdict = verdict_on(REWRITES[name])
    assert verdict and all(piece.agrees for piece in verdict.pieces), list(verdict.lines())


@pytest.mark.parametrize("name", TRAPS)
def test_a_fault_that_seldom_shows_does_not_agree(name):
    verdict = verdict_on(TRAPS[name])
    assert verdict.status in ("different", "inconclusive"), list(verdict.lines())


def test_of_two_merged_loras_only_the_wrong_one_is_blamed():
    weights = stored(w=(W, W + 0.9 * A @ B), v=(V, V + A @ B), a=A, b=B)
    body = f"{lora('x', 'w', 'h')}  t = Tanh (h)  {lora('t', 'v', 'y')}"
    verdict = verdict_on(ROWS + weights + "{" + body + "}")
    assert verdict.outcome == "differ"
    (culprit,) = (piece for piece in verdict.pieces if not piece.agrees)
    assert "- h = Add (h0, h2)" in culprit.lines


def test_an_attribute_that_has_shown_within_the_given_tolerance_is_no_doubt():
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    pool = "AveragePool <kernel_shape = [256], pads = [1, 0], count_include_pad = «0|1»>"
    text = f"g (float[1,1,256] x) => (float[1,1,2] y) {{ y = {pool} (x) }}"
    assert verdict_on(header + text, rtol=0.01).status == "close"


def test_an_overflow_of_float16_is_seen_though_the_cpu_computes_in_float():
    verdict = verdict_on(
        ROWS + """<float k = {300}> { m = Mul (x, k)
        «s = Mul (m, m)|h = Cast <to = 10> (m)  t = Mul (h, h)  s = Cast <to = 1> (t)»
        y = Sqrt (s) }""",
        atol=5,
    )  # fmt: skip
    assert verdict.proof.but_for_precision and verdict.pieces[0].nans
    assert not verdict and "by precision alone" not in next(verdict.lines())
