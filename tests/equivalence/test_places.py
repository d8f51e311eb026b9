"""What is proved needs few trials, and what is not is tried alone. `«OLD|NEW»` marks the edit."""

import re

import pytest

from tests.equivalence.test_verdicts import NEVER, TRIGONOMETRY, X, verdict_on
from tests.support import cli, model, write
from textir.equivalence.verifying import verify
from textir.matching.compare import compare
from textir.proving.alignment import Alignment
from textir.proving.proof import Proof


@pytest.mark.parametrize(("edit", "trials"), [("«a|b» = Neg (x)  y = Sin («a|b»)", 1), ("«a = Neg (x)  y = Sub (x, a)|y = Add (x, x)»", 3)])  # fmt: skip
def test_a_proved_pair_gets_only_ordinary_inputs(edit, trials):
    verdict = verdict_on(X + "{" + edit + "}")
    assert verdict and verdict.proof.proved
    assert (len(verdict.trials), verdict.pieces, verdict.limits) == (trials, [], [])


def test_a_model_that_cannot_run_does_not_agree_with_itself():
    header = '<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>'
    verdict = verdict_on(header + X + "{ «a|b» = mine.Unknown (x)  y = Neg («a|b») }")
    assert verdict.proof.to_the_bit and verdict.status == "not run"


def test_an_overflow_that_exact_arithmetic_does_not_see_is_blamed():
    verdict = verdict_on(
        X + """<float big = {3e38}> { e = Cosh (x)
        «a = Identity (e)|m = Mul (e, big)  a = Div (m, big)»  y = Sqrt (a) }"""
    )  # fmt: skip
    assert verdict.outcome == "differ"
    assert "+ m = Mul (e, 3e+38)" in verdict.pieces[0].lines


def test_a_proof_that_was_given_up_leaves_no_verdict():
    aligned = Alignment(compare(*(model(X + f"{{ y = {op} (x, x) }}") for op in ("Add", "Sum"))))
    verdict = verify(aligned, Proof(reason="it took too long"))
    assert verdict.status == "inconclusive"
    assert verdict.unseen == ["the proof was given up: it took too long"]


def test_the_repl_shows_the_proof():
    write("m.onnx", X + "{ a = Neg (x)  y = Sub (x, a) }")
    shown = cli("apply", "m.onnx", "-c", "y = Add (x, x); verify").out
    assert re.search(
        "^proof: proved equivalent\n(.*\n)?run: the outputs are identical", shown, re.M
    )


@pytest.mark.parametrize(("code", "length"), [(16, 258), (10, 2050)])
def test_sizes_go_beyond_the_type_limits_of_a_place(code, length):
    verdict = verdict_on(
        "g (float[B,N] x) => (float[B,N] y) <int64 z = {0}, int64 o = {1}> {"
        "s = Shape (x)  n = Gather (s, o)  r = Range (z, n, o)"
        f"«f = Cast <to = 1> (r)|h = Cast <to = {code}> (r)  f = Cast <to = 1> (h)»"
        "w = Sin (f)  y = Add (x, w) }"
    )
    assert [t.feed["x"].shape for t in verdict.trials if t.diverges] == [(1, length)]


def test_sizes_go_beyond_the_constants_of_a_place():
    verdict = verdict_on(
        """g (float[N] x) => (float[N] y) <float z = {0}, float o = {1}, float top = {5000}> {
        s = Size (x)  f = Cast <to = 1> (s)  r = Range (z, f, o)  m = «Identity (r)|Min (r, top)»
        w = Sin (m)  y = Add (x, w) }"""
    )
    assert [t.feed["x"].shape for t in verdict.trials if t.diverges] == [(5002,)]


def test_a_difference_on_a_places_own_edge_values_is_no_agreement():
    """No input brings the variance near 0, but it is not for the trials to vouch for that."""
    verdict = verdict_on(
        X + """<float k = {9}, float[4] b = {0, 30, 60, 90}, float[4] g = {1, 2, 3, 4}> {
        s = Sin (x)  a = Add (s, b)  y = LayerNormalization <epsilon = «1e-12|1e-9»> (a, g) }"""
    )  # fmt: skip
    assert verdict.status == "inconclusive"
    assert verdict.unseen[0] == "y (LayerNormalization) differs on values that no trial led to it"


def test_a_places_own_values_meet_cases_that_no_input_reaches():
    verdict = verdict_on(
        X + """<float far = {1e6}, float k = {1}> { s = Sin (x)  a = Add (s, k)
        «m = Min (a, far)  y = Ceil (m)|m = Min (a, far)  n = Neg (m)  f = Floor (n)  y = Neg (f)» }"""
    )  # fmt: skip
    assert verdict


def test_a_place_gets_only_what_the_operator_before_it_can_give():
    verdict = verdict_on(X + "{ e = Exp (x)  r = Sqrt (e)  «y = Identity (r)|q = Mul (r, r)  y = Sqrt (q)» }")  # fmt: skip
    assert not any("no trial led" in each for each in verdict.unseen)


def test_a_difference_that_the_outputs_hide_is_named():
    verdict = verdict_on(X + "{" + NEVER + "k = Constant <value_float = «2.0|3.0»> ()  a = Mul (x, k)  b = Sin (a)  y = Where (never, b, x) }")  # fmt: skip
    assert verdict.unseen[0] == "a (Mul) differs, but the outputs did not show that"
    assert [(piece.where, piece.agrees) for piece in verdict.pieces] == [("a", False)]


def test_a_place_within_a_loop_gets_the_values_of_its_turns():
    body = TRIGONOMETRY.replace("x", "v").replace("y =", "t =")
    verdict = verdict_on(
        X + """<int64 three = {3}, bool yes = {1}> { y = Loop (three, yes, x) <body =
        b (int64 i, bool go, float[N,4] v) => (bool on, float[N,4] t) { on = Identity (go) """ + body + "}> }"
    )  # fmt: skip
    assert verdict and [piece.where for piece in verdict.pieces] == ["t"]
    assert not verdict.unchecked


def test_a_place_that_only_large_inputs_reach_is_tried_on_small_values_too():
    verdict = verdict_on(
        """g (float x) => (float y) <float top = {70000}, float k = {«0.5|0.75»}> {
        c = Greater (x, top)
        y = If (c) <then_branch = t () => (float a) { a = Sub (x, k) },
                    else_branch = e () => (float b) { b = Neg (x) }> }"""
    )
    assert verdict.unseen == ["a (Sub) differs on values that no trial led to it"]


def test_a_changed_row_counts_only_where_its_lookup_ran():
    table = "{" + "1, 2, " * 400 + "«3|4»" + ", 5" * 99 + "}"
    verdict = verdict_on(
        "g (int64[1] i) => (float[1] y) <float[900] t = " + table + """, int64 few = {400}> {
        c = Less (i, few)
        y = If (c) <then_branch = t () => (float[1] a) { a = Gather (t, i) },
                    else_branch = e () => (float[1] b) { b = Cast <to = 1> (i) }> }"""
    )  # fmt: skip
    assert verdict.unseen == ["a (Gather) was not asked for the changed entries of its table"]


def test_rounding_that_a_proved_pair_blows_up_is_a_limit():
    text = """g (float[N,64] x) => (float[N,64] y) <float k = {21000}, float a = {3}, float b = {7000}> {
        «m = Mul (x, k)|h = Mul (x, a)  m = Mul (h, b)»  y = Sin (m) }"""
    verdict = verdict_on(text)
    assert verdict.proof.proved and verdict.status == "close"
    assert verdict.limits[0].startswith("on 3 inputs rounding grew beyond the tolerance")
    assert verdict_on(text, atol=1e-5).status == "different"
