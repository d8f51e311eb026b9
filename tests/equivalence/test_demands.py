"""Obeying the old model's demands must hide no difference."""

import pytest

from tests.sampling.test_sizes import CACHE, GROUPED
from tests.support import model
from textir.equivalence.verifying import verify
from textir.matching.compare import compare

#: It adds a table of positions, of which there are only so many.
POSITIONS = """
g (float[N,T] x) => (float[N,T] y) <int64[1] zero = {0}, int64[1] rows = {ROWS}> {
  table = ConstantOfShape (rows)
  t = Shape <start = 1> (x)
  part = Slice (table, zero, t)
  y = Add (x, part)
}"""


def verdict(old, new):
    return verify(compare(model(old), model(new)))


@pytest.mark.parametrize("text", [CACHE, GROUPED])
def test_a_model_with_a_cache_agrees_with_its_like(text):
    like = text.replace("z = Neg (x)", "n = Neg (x)  z = Identity (n)")
    like = like.replace("last = Sub (count, one)", "n = Neg (one)  last = Add (count, n)")
    found = verdict(text, like)
    assert found.outcome == "agree"
    assert ("'mask' had only ones" in found.limits) == (text is GROUPED)


def test_a_fault_that_only_an_empty_cache_shows():
    fault = "s = Size (past_key)  b = Cast <to = 9> (s)  n = Neg (x)  z = Where (b, n, x)"
    found = verdict(CACHE, CACHE.replace("z = Neg (x)", fault))
    assert found.outcome == "differ"
    assert [t.feed["past_key"].shape for t in found.trials if t.diverges] == [(2, 0, 4)]


def test_a_limit_that_only_the_new_model_has():
    found = verdict(POSITIONS.replace("ROWS", "900"), POSITIONS.replace("ROWS", "700"))
    assert not found
    assert "the new model cannot run on x[2,701]" in found.reason


def test_a_demand_that_only_the_old_model_has():
    text = (
        "g (float[N,T] x) => (float[N,T] y) <int64[3] pairs = {0, -1, 2}, int64[2] rows = {0, -1}>"
    )
    paired = text + "{ p = Reshape (x, pairs)  n = Neg (p)  y = Reshape (n, rows) }"
    found = verdict(paired, text + "{ y = Neg (x) }")
    assert found.outcome == "agree"
    assert "only the new model runs on x[2,7]" in found.limits
    assert "the new model cannot run" in verdict(text + "{ y = Neg (x) }", paired).reason


def test_a_mask_on_which_the_old_model_gives_nan_is_no_input_of_it():
    text = """
    g (float[N,T] x, int64[N,T] mask) => (float[N,T] y) <float one = {1}, float low = {-3e38}> {
      m = Cast <to = 1> (mask)
      hidden = Sub (one, m)
      bias = Mul (hidden, low)
      s = Add (x, bias)
      y = Softmax (s)
    }"""
    bounded = text.replace(
        "s = Add (x, bias)",
        "high = Neg (low)  b = Min (bias, high)  s = Add (x, b)",
    )
    assert verdict(text, bounded).status == "inconclusive"  # the bound was never seen to matter
