"""Models with caches and demands: obeying them must hide no difference, and invent none."""

import numpy as np
import pytest

from tests.sampling.test_sizes import CACHE, GROUPED
from tests.support import model
from textir.equivalence.cases import varies
from textir.equivalence.verifying import verify_comparison
from textir.matching.compare import compare
from textir.sampling.given import Given

#: It adds a table of positions, of which there are only so many.
POSITIONS = """
g (float[N,T] x) => (float[N,T] y) <int64[1] zero = {0}, int64[1] rows = {ROWS}> {
  table = ConstantOfShape (rows)
  t = Shape <start = 1> (x)
  part = Slice (table, zero, t)
  y = Add (x, part)
}"""


def verdict(old, new):
    return verify_comparison(compare(model(old), model(new)))


@pytest.mark.parametrize("text", [CACHE, GROUPED])
def test_a_model_with_a_cache_agrees_with_its_like(text):
    like = text.replace("z = Neg (x)", "n = Neg (x)  z = Identity (n)")
    like = like.replace("last = Sub (count, one)", "n = Neg (one)  last = Add (count, n)")
    found = verdict(text, like)
    assert found.outcome == "agree"
    assert ("'mask' had only ones" in found.limits) == (text is GROUPED)


def test_a_proved_pair_is_run_on_an_empty_cache_too():
    found = verdict(CACHE, CACHE.replace("z = Neg (x)", "d = Add (x, x)  z = Sub (x, d)"))
    assert found and found.proof.proved
    assert (2, 0, 4) in [trial.feed["past_key"].shape for trial in found.trials]


def test_a_fault_that_only_an_empty_cache_shows():
    fault = "s = Size (past_key)  b = Cast <to = 9> (s)  n = Neg (x)  z = Where (b, n, x)"
    found = verdict(CACHE, CACHE.replace("z = Neg (x)", fault))
    assert found.outcome == "differ"
    assert [t.feed["past_key"].shape for t in found.trials if t.diverges] == [(2, 0, 4)]


def test_a_limit_that_only_the_new_model_has():
    found = verdict(POSITIONS.replace("ROWS", "900"), POSITIONS.replace("ROWS", "700"))
    assert not found
    assert "the new model cannot run on x[2,701]" in found.reason


@pytest.mark.parametrize("sound", ["x", "both"])
@pytest.mark.parametrize(("window", "stride"), [(400, 160), (50, 1)])
def test_a_long_window_gets_several_positions(window, stride, sound):
    text = f"""
    g (float[N,C,T] x, float[N,C,P] before) => (float[N,C,1] y) {{
      both = Concat <axis = 2> (before, x)
      p = AveragePool <kernel_shape = [{window}], strides = [{stride}]> ({sound})
      y = GlobalMaxPool (p)
    }}"""
    assert verdict(text, text.replace("GlobalMax", "GlobalAverage")).outcome == "differ"


def test_sizes_at_which_the_models_compute_other_sizes_are_tried():
    text = """
    g (float[N,T] x) => (float[N,T] y) <int64[1] block = {100}> {
      t = Shape <start = 1> (x)
      blocks = Div (t, block)
      count = Cast <to = 1> (blocks)
      y = Add (x, count)
    }"""
    found = verdict(text, text.replace("100", "200"))
    assert [t.feed["x"].shape for t in found.trials if t.diverges] == [(2, 100)]


def test_a_demand_that_only_the_old_model_has():
    text = (
        "g (float[N,T] x) => (float[N,T] y) <int64[3] pairs = {0, -1, 2}, int64[2] rows = {0, -1}>"
    )
    paired = text + "{ p = Reshape (x, pairs)  n = Neg (p)  y = Reshape (n, rows) }"
    found = verdict(paired, text + "{ y = Neg (x) }")
    assert found.outcome == "agree"
    assert "only the new model runs on x[2,7]" in found.limits
    assert "the new model cannot run" in verdict(text + "{ y = Neg (x) }", paired).reason


def test_a_difference_is_found_at_sizes_that_both_models_take():
    text = (
        "g (float[N,T] x) => (float[N,T] y) <int64[3] pairs = {0, -1, 2}, int64[2] rows = {0, -1}>"
    )
    paired = text + "{ p = Reshape (x, pairs)  n = Abs (p)  y = Reshape (n, rows) }"
    found = verdict(text + "{ y = Neg (x) }", paired)
    assert (found.outcome, found.limits) == ("differ", ["only the old model runs on x[2,7]"])


@pytest.mark.parametrize(
    "own",
    [
        "ids = Sub (zero, zero)",
        "ids = Add (zero, one)",
        "ids = Range (zero, length, one)",
        "end = Add (before, length)  ids = Range (before, end, one)",
    ],
)
def test_integers_that_the_new_model_makes_itself_agree_only_on_ordinary_inputs(own):
    text = """g (float[N,T] x, IDS float[N,past] cache) => (float[N,T] y, float[N,total] present)
      <int64 zero = {0}, int64 one = {1}> { present = Concat <axis = 1> (cache, x)
      s = Shape (x)  length = Gather (s, one)  c = Shape (cache)  before = Gather (c, one)  OWN
      f = Cast <to = 1> (ids)  y = Add (x, f) }"""
    found = verdict(
        text.replace("IDS", "int64[N,T] ids,").replace("OWN", ""),
        text.replace("IDS", "").replace("OWN", own),
    )
    assert found.outcome == "differ"
    assert [trial.diverges for trial in found.trials[:3]] == [False] * 3


def test_a_decoder_against_its_form_with_grouped_attention():
    """That counts its mask, and takes several tokens after a past only in a batch of one."""
    plain = """g (float[b,seq,32] q, float[b,1,past,16] k, float[b,1,past,16] v, int64[b,"past + seq"] mask)
      => (float[b,seq,32] y, float[b,1,total,16] keys, float[b,1,total,16] values)
      <int64[1] one = {1}, int64[2] halves = {16, 16}> { y = Neg (q)  u = Unsqueeze (q, one)
      key, value = Split <axis = 3> (u, halves)
      keys = Concat <axis = 2> (k, key)  values = Concat <axis = 2> (v, value) }"""
    found = verdict(plain, GROUPED)
    assert (found.outcome, len(found.trials)) == ("differ", 3)
    assert all(each.feed["mask"].all() and each.feed["q"].shape[1] > 1 for each in found.trials)


ATTENDING = """
<ir_version: 10, opset_import: ["" : 23]>
g (int64[b,seq] ids, float[b,1,past,4] k, float[b,1,past,4] v, bool[b,1,seq,"past + seq"] mask)
    => (float[b,1,seq,4] y, float[b,1,?,4] keys, float[b,1,?,4] values)
    <int64[1] one = {1}, float zero = {0}, float lowest = {-inf}, int64[2] size = {5000, 4}> {
  table = ConstantOfShape <value = float[1] {0.5}> (size)
  rows = Gather (table, ids)
  q = Unsqueeze (rows, one)
  bias = Where (mask, zero, lowest)
  BODY
}"""


def test_attention_that_takes_in_its_cache_agrees():
    apart = """
      keys = Concat <axis = 2> (k, x)
      values = Concat <axis = 2> (v, x)
      y = Attention (q, keys, values, bias)"""
    fused = "y, keys, values = Attention (q, x, x, bias, k, v)"
    text = ATTENDING.replace("int64[b,seq] ids", "int64[b,seq] ids, float[b,1,seq,4] x")
    old, new = (model(text.replace("BODY", body)) for body in (apart, fused))
    assert verify_comparison(compare(old, new))


def test_a_mask_of_zeros_and_infinities_varies():
    case = varies(None, alone=False)
    assert not case.is_met([np.full(3, -np.inf)])
    assert case.is_met([np.array([0, -np.inf])])


@pytest.mark.parametrize(
    ("scale", "last", "outcome"),
    [(1, "Add", "agree"), (1, "Max", "no verdict"), (1e-5, "Add", "no verdict")],
)
def test_rounding_that_goes_on_just_within_the_tolerance_is_not_hidden(scale, last, outcome):
    text = f"""
    g (float[N,64] x) => (float[N,64] y) <float k = {{{scale}}}, float ten = {{10}}> {{
      t = Tanh (x)
      a = Mul (t, k)
      y = {last} (a, ten)
    }}"""
    moved = text.replace("a = Mul (t, k)", "m = Mul (t, k)  a = Add (m, d)")
    moved = moved.replace("float ten", "float d = {0.00005}, float ten")
    given = Given({"x": np.linspace(-3, 3, 64, dtype=np.float32)[None]})
    assert verify_comparison(compare(model(text), model(moved)), given).outcome == outcome


def test_a_window_need_not_be_left_on_both_sides_at_once():
    text = """
    g (float[N,T] x) => (float[N,T] y) <float low = {-0.5}, float high = {0.5}, bool yes = {1}> {
      above = Greater (x, low)
      below = Less (x, high)
      inside = And (above, below)
      y = Where (inside, x, low)
    }"""
    wrapped = text.replace("y = Where (inside", "same = And (yes, inside)  y = Where (same")
    wrapped = wrapped.replace("inside = And (above", "a = And (yes, above)  inside = And (a")
    assert verdict(wrapped, text).outcome == "agree"
    assert verdict(text.replace("And", "Equal"), text).outcome == "no verdict"
