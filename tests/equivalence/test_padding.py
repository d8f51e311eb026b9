"""Masks are made up as a tokenizer gives them. `«OLD|NEW»` marks the edit."""

import numpy as np
import pytest

from tests.equivalence.test_pieces import culprits
from tests.equivalence.test_verdicts import verdict_on

DECODER = """g (float[B,T,4] x, int64[B,T] m) => (float[B,T,4] y)
    <int64[1] one = {1}, float z = {0}, float low = {LOW}> {
    t = Transpose <perm = [0, 2, 1]> (x)  both = MatMul (x, t)  scores = Tanh (both)
    u = Unsqueeze (m, one)  dims = Shape (scores)  e = Expand (u, dims)  past = Trilu <upper = 0> (e)
    c = Cast <to = 9> (past)  w = Where (c, z, low)  a = Add (scores, w)  p = Softmax (a)
    o = MatMul (p, x)  y = LAST }"""


def decoder(low, last="Sin (o)"):
    return verdict_on(DECODER.replace("LOW", low).replace("LAST", last))


@pytest.mark.parametrize("low", ["«-3e38|-inf»", "«-3e38|-1e4»"])
def test_a_difference_at_padded_positions_alone_is_told_and_is_no_fault(low):
    verdict = decoder(low)
    assert verdict
    assert verdict.limits[0].startswith("with padding at the start of 'm', the padded positions differ: y")  # fmt: skip
    for trial in verdict.trials:
        mask = trial.feed["m"]
        assert mask[:, 0].all() and np.isin(mask, (0, 1)).all() and (np.diff(mask) <= 0).all()


def test_nans_that_spread_from_padded_positions_are_a_difference():
    verdict = decoder("«-3e38|-inf»", "MatMul (p, o)")
    assert verdict.outcome == "differ"
    assert "differ when 'm' has padding at the start" in next(verdict.lines())
    assert verdict.json()["odd_masks"] == {"m": "padding at the start"}


def test_a_batch_on_which_the_old_model_gives_nans_is_no_input_of_it():
    verdict = decoder("«-inf|-3e38»", "MatMul (p, o)")
    assert verdict and "the old model gives NaN" in verdict.limits[0]


def test_another_number_for_masked_is_no_culprit():
    assert culprits(decoder("«-3e38|-1e4»", "«Sin|Cos» (o)")) == ["y"]


def test_a_mask_that_is_read_as_a_length_differs_with_padding_at_the_start():
    verdict = verdict_on(
        """g (float[B,T] x, int64[B,T] m) => (float[B,T] y)
        <int64 one = {1}, int64[1] axis = {1}, float low = {-3e38}> {
        «c = Cast <to = 9> (m)|e = Max (m, one)  p = CumSum (e, one)  n = ReduceSum (m, axis)
         c = LessOrEqual (p, n)»  w = Where (c, x, low)  y = Softmax (w) }"""
    )
    assert (verdict.outcome, verdict.odd_masks) == ("differ", {"m": "padding at the start"})
    assert culprits(verdict) == ["c"]


def test_rows_of_integers_that_attention_does_not_read_take_any_values():
    verdict = verdict_on(
        """g (float[B,T] x, int64[B,T] m) => (float[B,T] y) {
        «k = Cast <to = 1> (m)|b = Cast <to = 9> (m)  k = Cast <to = 1> (b)»  y = Mul (x, k) }"""
    )
    assert verdict.outcome == "differ" and not verdict.odd_masks
