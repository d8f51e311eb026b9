"""Each case is a model in which `OLD|NEW` within « » marks the edit."""

import re

import numpy as np
import pytest

from tests.support import model
from textir.equivalence.verdict import Verdict
from textir.equivalence.verifying import verify_comparison
from textir.matching.compare import compare
from textir.review.report import Report
from textir.sampling.arrays import Gap, Tolerance
from textir.sampling.given import read_given

X = "g (float[N,4] x) => (float[N,4] y) "
BRANCH = """g (float[2] x, int64 sr) => (float[2] y) <int64 k = {16000}> {
    CONDITION
    y = If (c) <then_branch = t () => (float[2] a) { a = «Relu|NEW» (x) },
                else_branch = e () => (float[2] b) { b = Neg (x) }> }"""
RARE = BRANCH.replace("CONDITION", "c = Equal (sr, k)")
UNREACHED = BRANCH.replace("CONDITION", "s = Mul (sr, sr)  q = Mul (s, sr)  r = Mul (k, k)  u = Add (r, k)  c = Equal (q, u)")  # fmt: skip
LOOP = """g (float[2] x, int64 n) => (float[2] y) <int64 k = {TRIPS}, bool yes = {1}> {
    m = Min (n, k)
    y = Loop (m, yes, x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
        d = Identity (c)  t = «Add|NEW» (s, x) }> }"""
#: `never` is true only where no made-up input goes.
NEVER = "w = Sin (x)  v = Cos (x)  p = Mul (w, v)  top = Constant <value_float = 0.4999999999> ()  never = Greater (p, top) "  # fmt: skip
FLOOR = """g (float[N,8] x) => (float[N,8] y) <float e = {1e-7}, float f = {1e-9}, float t = {6}> {
    d = Add (x, t)  r = Relu (d)  s = «Add (r, e)|NEW»  y = LAST }"""
#: The same, by a law that the prover does not know.
TRIGONOMETRY = (
    "«d = Add (x, x)  y = Sin (d)|s = Sin (x)  c = Cos (x)  p = Mul (s, c)  y = Add (p, p)»"
)
ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>'

CASES = {
    "rare branch": ("differ", RARE.replace("NEW", "Exp")),
    "rare branch, equal": ("agree", RARE.replace("NEW", "LeakyRelu <alpha = 0.0>")),
    "branch never taken": ("no verdict", UNREACHED.replace("NEW", "Exp")),
    "loop": ("differ", LOOP.replace("TRIPS", "3").replace("NEW", "Sub")),
    "loop, equal": ("agree", LOOP.replace("TRIPS", "3").replace("NEW", "Sum")),
    "loop without a turn": ("no verdict", LOOP.replace("TRIPS", "0").replace("NEW", "Sub")),
    "scan, equal": ("agree", """g (float[2] s0, float[T,2] x) => (float[2] y) {
        y = Scan (s0, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] e) => (float[2] t) {
            t = «Add|Sum» (s, e) }> }"""),
    "masked logits": ("differ", X + "<float[4] m = {0, -1e9, -1e9, -1e9}> { l = «Relu|Neg» (x)  y = Add (l, m) }"),
    "negative inputs": ("differ", "g (float[4] x) => (float[4] y) { y = «Relu|Abs» (x) }"),
    "near zero": ("agree", X + """<float three = {3}, float third = {0.33333334}> {
        a = Div (x, three)  b = «Div (x, three)|Mul (x, third)»  y = Sub (a, b) }"""),
    "tiny outputs": ("no verdict", X + "<float k = {«1e-9|2e-9»}> { s = Sin (x)  y = Mul (s, k) }"),
    "empty output": ("differ", """g (float[4] x) => (float[K] y) <float bar = {5e4}, float k = {2}> {
        good = Greater (x, bar)  p = Compress (x, good)  y = «Mul|Div» (p, k) }"""),
    "always empty": ("no verdict", X + "<float k = {2}> {" + NEVER + "e = Compress <axis = 0> (x, f)  y = «Mul|Div» (e, k) }".replace("e = ", "i = Constant <value_ints = [0]> ()  r = Gather <axis = 1> (never, i)  f = Squeeze (r)  e = ")),
    "all NaN": ("no verdict", X + "<float k = {-2}> { s = Sin (x)  a = Add (s, k)  n = Sqrt (a)  y = «Sin|Cos» (n) }"),
    "never picked": ("no verdict", X + "{" + NEVER + "a = «Sin|Cos» (x)  y = Where (never, a, x) }"),
    "mask of zeros": ("no verdict", X + "{" + NEVER + "m = Cast <to = 1> (never)  y = «Add|Sub» (x, m) }"),
    "times zero": ("no verdict", X + "{" + NEVER + "m = Cast <to = 1> (never)  a = «Sin|Cos» (x)  b = Mul (a, m)  y = Add (x, b) }"),
    "far bound": ("differ", X + "<float top = {«5e5|6e5»}> { y = Min (x, top) }"),
    "bound removed": ("no verdict", X + "<float top = {1e12}> { q = Mul (x, x)  y = «Min (q, top)|Identity (q)» }"),
    "threshold nudged": ("differ", "g (float[N] x) => (bool[N] y) <float k = {«16000|16001»}> { y = Equal (x, k) }"),
    "tie": ("differ", "g (float[N] x) => (bool[N] y) <float k = {0.3}> { y = «Greater|GreaterOrEqual» (x, k) }"),
    "one row": ("differ", "g (int64[1] i) => (float[1] y) <float[900] t = {" + "1, 2, " * 400 + "«3|4»" + ", 5" * 99 + "}> { y = Gather (t, i) }"),
    "table key": ("differ", ML + """g (string[N] x) => (int64[N] y) {
        y = ai.onnx.ml.LabelEncoder <keys_strings = ["cat", "dog"], values_int64s = [1, «2|3»]> (x) }"""),
    "default overridden": ("differ", "g (float[2] x, float k) => (float[2] y) <float k = {0}> { y = «Add|Sub» (x, k) }"),
    "default changed": ("differ", "g (float[2] x, float k) => (float[2] y) <float k = {«1|2»}> { y = Add (x, k) }"),
    "sequence": ("differ", "g (seq(float[2]) x) => (float[M] y) { c = ConcatFromSequence <axis = 0> (x)  y = «Relu|Abs» (c) }"),
    "long input": ("differ", """g (float[T] x) => (float[M] y) <int64[1] a = {0}, int64[1] b = {«512|600»}> { y = Slice (x, a, b) }"""),
    "long input, uncut": ("differ", """g (float[T] x) => (float[M] y) <int64[1] a = {0}, int64[1] b = {512}> { y = «Slice (x, a, b)|Identity (x)» }"""),
    "size threshold": ("differ", """g (float[T] x) => (float[T] y) <int64[1] k = {300}> {
        s = Shape (x)  c = Greater (s, k)  n = Neg (x)  y = «Where (c, n, x)|Identity (x)» }"""),
    "shifted size threshold": ("differ", """g (float[T] x) => (float[T] y) <int64[1] k = {300}, int64 o = {0}> {
        s = Shape (x)  d = Sub (s, k)  c = Greater (d, o)  n = Neg (x)  y = «Where (c, n, x)|Identity (x)» }"""),
    "equal sizes": ("differ", """g (float[T] x, float[S] z) => (float[T] y) {
        s = Shape (x)  t = Shape (z)  c = Equal (s, t)  n = Neg (x)  y = «Where (c, n, x)|Identity (x)» }"""),
    "bound bypassed": ("no verdict", """g (float[N] x) => (float[N] y, float[N] m) <float top = {1e12}> {
        q = Mul (x, x)  m = Min (q, top)  y = Neg («m|q») }"""),
    "branches swapped": ("agree", X + "{ s = Sin (x)  c = Less (x, s)  «y = Where (c, x, s)|n = Not (c)  y = Where (n, s, x)» }"),
    "output type": ("differ", "g (float[2] x) => («float|double»[2] y) { y = Cast <to = «1|11»> (x) }"),
    "opset": ("differ", '<ir_version: 7, opset_import: ["" : «12|13»]> g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax <axis = 1> (x) }'),
    "function": ("no verdict", '<ir_version: 8, opset_import: ["" : 17, "f" : 1]>' + X + "{" + NEVER + """a = f.F (x)  y = Where (never, a, x) }
        <domain: "f", opset_import: ["" : 17]> F (a) => (b) { b = «Sin|Cos» (a) }"""),
    "dead node": ("agree", X + "{ unused = «Sin|Cos» (x)  y = Neg (x) }"),
    "renamed": ("agree", X + "{ «a|b» = Sub (x, x)  y = Neg («a|b») }"),
    "factor moved": ("agree", X + "<float k = {2}> { «a = Mul (x, k)  b = Sin (x)|a = Identity (x)  s = Sin (x)  b = Mul (s, k)»  y = Mul (a, b) }"),
    **{
        f"through type {code}": ("differ", "g (int64[N] x) => (int64[N] y) { «y = Identity (x)|b = Cast <to = CODE> (x)  y = Cast <to = 7> (b)» }".replace("CODE", str(code)))
        for code in (1, 3, 5, 6)
    },
    "product overflows": ("differ", "g (int32[N] x) => (int32[N] y) <int32 k = {1000}> { «y = Identity (x)|m = Mul (x, k)  y = Div (m, k)» }"),
    "any rank": ("differ", "g (float[] x) => (float[] y) { y = Softmax <axis = «0|-1»> (x) }"),
    "size through int8": ("differ", "g (float[N] x) => (int64[1] y) { s = Shape (x)  «y = Identity (s)|b = Cast <to = 3> (s)  y = Cast <to = 7> (b)» }"),
    "index through int32": ("agree", "g (int64[N] i) => (float[N] y) <float[3] t = {1, 2, 3}> { a = «Identity|Cast <to = 6>» (i)  y = Gather (t, a) }"),
    "epsilon dropped": ("differ", "g (float[N,64] x) => (float[N,64] y) <float e = {1e-12}> { a = ReduceL2 (x)  b = «Add (a, e)|Identity (a)»  y = Div (x, b) }"),
    "epsilon dropped, some zeros": ("differ", FLOOR.replace("NEW", "Identity (r)").replace("LAST", "Div (r, s)")),
    "epsilon dropped before a step": ("differ", FLOOR.replace("NEW", "Identity (r)").replace("LAST", "Sign (s)")),
    "another floor before a log": ("differ", FLOOR.replace("NEW", "Max (r, f)").replace("LAST", "Log (s)")),
    "epsilon of a norm": ("differ", X + "<float[4] s = {1, 2, 3, 4}> { y = LayerNormalization <epsilon = «1e-12|1e-9»> (x, s) }"),
    "epsilon made zero": ("differ", "g (float[N,64] x) => (float[N,64] y) <float e = {«1e-12|0»}> { a = ReduceL2 (x)  b = Add (a, e)  y = Div (x, b) }"),
    "empty mask": ("differ", """g (float[64,64] x, int64[64,64] m) => (float[64,64] y) <float e = {1e-9}> {
        f = Cast <to = 1> (m)  n = ReduceL1 (f)  c = «Add (n, e)|Identity (n)»  y = Div (x, c) }"""),
    "rest of a stride": ("differ", "g (float[1,1,H] x) => (float[1,1,A] y) { y = MaxPool <kernel_shape = [3], strides = [3], pads = [0, «0|1»]> (x) }"),
    "differs, then fails": ("differ", "g (float[A,B] x) => (float[C,D] y) <int64[2] k = {«0|2», -1}> { y = Reshape (x, k) }"),
    "half rounded up": ("differ", X + "<float h = {0.5}> { «y = Round (x)|a = Add (x, h)  y = Floor (a)» }"),
    "length of one": ("differ", "g (float[2,T,1] x) => (float[2,T] y) <int64[1] k = {2}> { y = Squeeze («x, k|x») }"),
    "broadcast dropped": ("differ", "g (float[N,4] x, float[M,4] z) => (float[K,4] y) { s = Shape (x)  e = Expand (z, s)  y = Neg («e|z») }"),
    "window dropped": ("differ", "g (float[T,T] x) => (float[T,T] y) <int64 k = {100}> { y = «Trilu <upper = 0> (x, k)|Identity (x)» }"),
    "tail uncut": ("differ", "g (float[T] x) => (float[M] y) <int64[1] a = {-512}, int64[1] b = {9223372036854775807}> { y = «Slice (x, a, b)|Identity (x)» }"),
    "late position": ("differ", "g (float[T] x) => (float[T] y) <int64[1] z = {0}, float[100] t = {" + "1, 2, " * 49 + "3, «4|5»}> { s = Shape (x)  p = Slice (t, z, s)  y = Add (x, p) }"),
    "capitals": ("differ", """g (string[N] x) => (string[M] y) { y = «StringNormalizer <case_change_action = "LOWER", locale = "C">|Identity» (x) }"""),
    "bfloat16": ("differ", "g (bfloat16[N] x) => (bfloat16[N] y) { f = Cast <to = 1> (x)  r = «Relu|Abs» (f)  y = Cast <to = 16> (r) }"),
}  # fmt: skip


def verdict_on(text, *settings, **tolerances):
    old, new = (model(re.sub(r"«([^|]*)\|([^»]*)»", side, text)) for side in (r"\1", r"\2"))
    return verify_comparison(
        compare(old, new), read_given(old, None, settings), Tolerance(**tolerances)
    )


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    expected, text = CASES[name]
    verdict = verdict_on(text)
    assert verdict.outcome == expected, list(verdict.lines())
    assert verdict.status != "not run", verdict.reason
    assert bool(verdict) == (expected == "agree")


def test_given_values_decide_what_is_reached():
    assert "sr=16000" in list(verdict_on(RARE.replace("NEW", "Exp")).lines())[1]
    verdict = verdict_on(RARE.replace("NEW", "Exp"), "sr=8000")
    assert verdict.json()["status"] == "inconclusive"
    assert verdict.json()["trials"][0]["scalars"] == {"sr": 8000}
    assert "never ran" in verdict.unseen[0]


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("x got only what both", "g (float[«N|1»] x) => (float[«N|1»] y) { y = Neg (x) }"),
        ("x got only what both", "g («int64|int32»[2] x) => (float[2] y) { y = Cast <to = 1> (x) }"),
        ("the new model no longer takes", "g (float x«, float k|») => (float y) <float k = {2}> { y = Add (x, k) }"),
        ("only the new model gives", "g (float x) => (float y«|, float z») { y = Neg (x)  z = Abs (x) }"),
        ("the outputs are in another", "g (float x) => («float y, float z|float z, float y») { y = Neg (x)  z = Abs (x) }"),
        ("the inputs are in another", "g («float x, float z|float z, float x») => (float y) { y = Sub (x, z) }"),
        ("no free dim was larger than 3", "g (float[N,99] x) => (float[N,99] y) {" + TRIGONOMETRY + "}"),
        ("no NaN", X + "{" + TRIGONOMETRY + "}"),
    ],
)  # fmt: skip
def test_an_agreement_says_what_it_does_not_cover(limit, text):
    verdict = verdict_on(text)
    assert verdict
    assert any(line.startswith(f"  but {limit}") for line in verdict.lines())


@pytest.mark.parametrize(
    ("expected", "rest"),
    [
        ("agree", NEVER + "a = Relu (b)  y = Where (never, a, b)"),
        ("no verdict", NEVER + "a = «Sin|Cos» (x)  y = Where (never, a, b)"),
        ("no verdict", "o = Constant <value_float = «-5.0|-5.2»> ()  y = Max (b, o)"),
        (
            "no verdict",
            "o = Constant <value_floats = [1.0, 1.0, 1.0, «1.0|5.0»]> ()  m = Mul (b, o)  "
            "c = Constant <value_floats = [0.0, 0.0, 0.0, -50.0]> ()  a = Add (m, c)  y = Relu (a)",
        ),
        ("no verdict", "o = Constant <value_float = «1e-9|2e-9»> ()  y = Mul (b, o)"),
        ("agree", "o = Constant <value_float = 1e-9> ()  y = Mul (b, o)"),
        ("differ", "o = Constant <value_float = «5e5|6e5»> ()  m = Mul (x, k)  y = Min (m, o)"),
    ],
)
def test_a_tolerated_change_does_not_vouch_for_a_hidden_one(expected, rest):
    text = X + "<float k = {«1|1.001»}> { s = Tanh (x)  b = Mul (s, k) " + rest + "}"
    assert verdict_on(text, rtol=0.02).outcome == expected


def test_rounding_that_the_old_model_magnifies_too_is_a_limit():
    verdict = verdict_on(
        "g (float[N,64] x) => (float[N,64] y) <float k = {3}, float b = {100}> {"
        "«h = Add (x, k)  m = Mul (h, x)|h = Mul (x, k)  q = Mul (x, x)  m = Add (h, q)»"
        "  s = Sin (m)  y = Div (s, b) }"
    )
    assert verdict.status == "close"
    assert "rounding grew beyond the tolerance" in verdict.limits[0]
    assert "identical" not in list(verdict.lines())[1]


def test_a_new_model_that_fails_is_told_where():
    verdict = verdict_on(X + "<int64[2] k = {«-1|2», 4}> { r = Reshape (x, k)  y = Neg (r) }")
    assert verdict.status == "not run" and "the new model cannot run on x[3,4]" in verdict.reason
    assert "fails here" in verdict.pieces[0].problem
    assert "+ r = Reshape (x, [2, 4])" in verdict.pieces[0].lines


def test_outputs_that_differ_fail_whatever_the_comparison_found():
    same = compare(*(model(X + "{ y = Neg (x) }") for _ in range(2)))
    assert Report(same, verdict=Verdict("different")).fails_on(["outputs"])
    assert not Report(same, verdict=Verdict("random")).fails_on(["outputs"])


def test_inputs_that_are_never_made_up_can_be_given():
    text = "g (float[N] x) => (bool[N] y) <float k = {1}> { «y = GreaterOrEqual (x, k)|l = Less (x, k)  y = Not (l)» }"  # fmt: skip
    assert verdict_on(text, "x=nan").outcome == "differ"
    text = "g (float[N,4] x) => (float[K] y) <int64[1] k = {-1}> { a = Reshape (x, k)  y = «Abs|Neg» (a) }"  # fmt: skip
    assert verdict_on(text, "N=0").json()["trials"][0]["shapes"] == {"x": [0, 4]}


def test_a_random_model_gets_no_verdict():
    assert verdict_on(X + "{ r = RandomNormalLike (x)  y = «Add|Sum» (x, r) }").status == "random"


def test_tolerances():
    text = X + "<float k = {«1|1.01»}> { s = Sin (x)  y = Mul (s, k) }"
    assert verdict_on(text).status == "different"
    assert verdict_on(text, rtol=0.02).status == verdict_on(text, atol=0.02).status == "close"
    assert verdict_on(CASES["near zero"][1], rtol=0, atol=0).status == "different"
    rows = "«" + "1, " * 899 + "1|" + "1.01, " * 899 + "9»"
    table = "g (int64[1] i) => (float[1] y) <float[900] t = {" + rows + "}> { y = Gather (t, i) }"
    assert verdict_on(table, atol=0.02).status == "different"
    assert not verdict_on(CASES["never picked"][1], atol=0.02)


@pytest.mark.parametrize(
    ("dtype", "step", "diverges"),
    [("f2", 1e-3, False), ("f4", 1e-3, True), ("f4", 1e-6, False), ("f8", 1e-6, True)],
)
def test_default_tolerances_suit_the_type(dtype, step, diverges):
    old, new = (np.array([first, -6e4], dtype) for first in (1, 1 + step))
    assert Gap.between("y", old, new).diverges == diverges
