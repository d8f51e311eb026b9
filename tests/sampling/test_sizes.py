"""Made-up inputs obey what the graph demands of their sizes."""

import numpy as np
import pytest

import textir
from tests.support import cli, model, run, write
from textir.sampling.given import Given, as_given
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import VARIED_PLANS

CACHE = """
g (float[b,seq,4] x, float[b,past,4] past_key, float[b,"past + seq"] mask)
    => (float[b,"past + seq",4] y, float[b,seq,4] z) <int64[1] last = {-1}> {
  key = Concat <axis = 1> (past_key, x)
  m = Unsqueeze (mask, last)
  [masking] y = Mul (key, m)
  z = Neg (x)
}"""
PICTURE = """
g (float[N,C,?,?] x, float[2,3,40,1] w) => (float[N,?,?,?] y) {
  [stem] c = Conv (x, w)
  y = SpaceToDepth <blocksize = 5> (c)
}"""
GROUPED = """
<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
g (float[b,seq,32] q, float[b,1,past,width] k, float[b,1,past,width] v, int64[b,total] mask)
    => (float[b,seq,32] y, float[b,1,total,16] keys, float[b,1,total,16] values)
    <int64[1] ones = {1}, int64 one = {1}, int64[2] halves = {16, 16}> {
  key, value = Split <axis = 2> (q, halves)
  count = ReduceSum <keepdims = 0> (mask, ones)
  last = Sub (count, one)
  lasts = Cast <to = 6> (last)
  dims = Shape (mask)
  length = Gather (dims, one)
  total = Cast <to = 6> (length)
  [attend] y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
      (q, key, value, k, v, lasts, total)
}"""
BRANCHES = """
g (float[N,T] x, bool[1] c, float[13,1] w, float[17,1] v) => (float[N,1] y) {
  y = If <then_branch = a () => (float[N,1] p) { p = MatMul (x, w) },
          else_branch = b () => (float[N,1] q) { q = MatMul (x, v) }> (c)
}"""
SQUEEZING = """
g (float[N,T] x) => (float[?] y) <int64[1] one = {1}> {
  t = Shape <start = 1> (x)
  c = Equal (t, one)
  y = If <then_branch = a () => (float[?] p) { p = Squeeze (x, one) },
          else_branch = b () => (float[?] q) { q = ReduceMax <keepdims = 0> (x, one) }> (c)
}"""


def shapes(text, **inputs):
    graph = model(text)
    sampler = Sampler(graph, as_given(graph, inputs))
    feeds = [sampler.make(plan) for plan in VARIED_PLANS]
    for feed in feeds:
        run(graph, feed)
    return [{name: value.shape for name, value in feed.items()} for feed in feeds]


@pytest.mark.parametrize("label", ['"past + seq"', "total", '"past + 1"', "?"])
def test_a_mask_is_as_long_as_the_cache_and_the_tokens_however_it_is_labelled(label):
    found = shapes(CACHE.replace('"past + seq"] mask', f"{label}] mask"))
    assert [each["mask"] for each in found] == [(2, 16), (3, 36), (1, 68)]


def test_what_is_given_settles_the_rest():
    assert shapes(CACHE, past=0)[0]["mask"] == (2, 7)
    given = shapes(CACHE, mask=np.ones((1, 5)), seq=2)
    assert {each["past_key"] for each in given} == {(1, 3, 4)}
    assert shapes(CACHE, **{"past + seq": 9})[0]["past_key"] == (2, 2, 4)


def test_dims_without_names_are_solved_too():
    assert shapes(PICTURE)[0]["x"] == (2, 3, 49, 10)


def test_grouped_attention_gets_a_full_mask_and_a_batch_that_it_takes():
    for each in shapes(GROUPED):
        (batch, seq, _), past = each["q"], each["k"][2]
        assert each["mask"] == (batch, past + seq)
    assert Sampler(model(GROUPED), Given()).make(VARIED_PLANS[2])["mask"].all()
    with pytest.raises(textir.Error, match=r"'attend' .*b must be 1, unless seq is 1 or total is"):
        textir.run(model(GROUPED), {"b": 2, "seq": 3, "past": 4, "total": 7})


@pytest.mark.parametrize(("taken", "length"), [("true", 13), ("false", 17)])
def test_each_branch_gets_its_own_sizes(taken, length):
    write("m.onnx", BRANCHES)
    assert f"on x[2,{length}]" in cli("apply", "m.onnx", "-c", f"run c={taken}").out


def test_a_branch_that_the_sizes_choose_demands_nothing_of_other_sizes():
    sampler = Sampler(model(SQUEEZING), Given())
    assert all(sampler.make(plan)["x"].shape[1] > 1 for plan in sampler.plans)


@pytest.mark.parametrize("command", ["run", "profile", "profile --no-run"])
@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("C=4", "node 'stem' (Conv): C must be 3"),
        ("--shape x=1,3,9,5", "node 'stem' (Conv): x.shape[2] must be at least 40"),
    ],
)
def test_sizes_against_a_demand_are_refused_with_its_node(command, given, reason):
    write("m.onnx", PICTURE)
    assert reason in cli("apply", "m.onnx", "-c", f"{command} {given}", status=2).err


def test_sizes_against_a_label_are_named():
    with pytest.raises(textir.Error, match=r"dim 1 of 'mask' is 3, but past \+ seq is 4; "):
        textir.run(model(CACHE), {"seq": 2, "past": 2}, shapes={"mask": [1, 3]})


@pytest.mark.parametrize("text", [CACHE, GROUPED, PICTURE])
def test_profile_needs_no_options(text):
    assert textir.profile(model(text)).total.seconds
    assert not any("size" in note for note in textir.profile(model(text), run=False).notes)


def test_precision_needs_no_options():
    said = []
    textir.precision(model(CACHE), "float16", report=said.append)
    assert any("ran it with rounding" in line for line in said)


def test_the_inputs_of_a_cache_are_described_once():
    caches = ", ".join(f"float[N,2,T] k{layer}" for layer in range(12))
    write("m.onnx", f"g (float[N] x, {caches}, float s) => (float[N] y) {{ y = Neg (x) }}")
    said = cli("apply", "m.onnx", "-c", "run s=2").out
    assert "on x[7], k[0-11][7,2,7], s=2\n" in said


def test_strides_leave_more_than_one_position():
    pool = "MaxPool <kernel_shape = [1,1], strides = [32,32]>"
    found = shapes(f"g (float[1,1,H,W] x) => (float[1,1,?,?] y) {{ y = {pool} (x) }}")
    assert [each["x"][2:] for each in found] == [(33, 34), (33, 34), (65, 66)]


def test_a_cache_holds_what_the_model_returned_for_a_prompt():
    text = """
    g (float[b,seq] x, float[b,past] k, float[b,past] v)
        => (float[b,seq,1] u, float[b,?] keys, float[b,?] values) <int64[1] last = {2}> {
      y = Sigmoid (x)
      u = Unsqueeze (y, last)
      n = Neg (y)
      keys = Concat <axis = 1> (k, y)
      values = Concat <axis = 1> (v, n)
    }"""
    sampler = Sampler(model(text), Given(sizes={"past": 50}))
    sampler.fill_caches()
    feed = sampler.make(VARIED_PLANS[0])
    assert feed["k"].shape == (2, 50)
    assert (feed["k"] > 0).all()
    assert (feed["v"] == -feed["k"]).all()
    assert (feed["k"][0] != feed["k"][1]).any()


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization (x, scale)",
        "GridSample (x, x)",
        "Expand (one, less)",
        "Tile (one, less)",
        "ConstantOfShape (less)",
    ],
)
def test_a_scale_a_grid_and_a_computed_size_make_demands(node):
    graph = model(f"""g (float[N,C,H,W] x, float[13] scale) => (y)
        <int64[1] many = {{10000}}, float[1] one = {{1}}> {{
        width = Shape <start = 3> (x)  less = Sub (width, many)  y = {node} }}""")
    sampler = Sampler(textir.infer(graph), Given())
    assert run(graph, **sampler.make(VARIED_PLANS[0]))
