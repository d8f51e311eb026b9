"""Attention with a cache, of rank 3, and in the other forms that exporters write."""

import re
from functools import partial

import numpy as np
import pytest

import textir
from tests.rewriting import fusing
from tests.rewriting.fusing import Dice, assert_close, build
from tests.rewriting.generating import greedy
from tests.rewriting.test_attention import LOWEST, SCORES, attention, heads
from tests.support import assert_valid, ops, run

fused = partial(fusing.fused, opset=23)

LAYER = """
  q1 = MatMul (x#, wq#)  q2 = Reshape (q1, '[0, 0, 4, 2]')  q = Transpose <perm = [0,2,1,3]> (q2)
  k1 = MatMul (x#, wk#)  k2 = Reshape (k1, '[0, 0, 2, 2]')  k3 = Transpose <perm = [0,2,1,3]> (k2)
  v1 = MatMul (x#, wv#)  v2 = Reshape (v1, '[0, 0, 2, 2]')  v3 = Transpose <perm = [0,2,1,3]> (v2)
  present_k# = Concat <axis = -2> (past_k#, k3)  present_v# = Concat <axis = 2> (past_v#, v3)
  b = Shape <end = 1> (present_k#)  n = Shape <start = 2, end = 3> (present_k#)
  five = Concat <axis = 0> (b, '[2, 2]', n, '[2]')  four = Concat <axis = 0> (b, '[4]', n, '[2]')
  k4 = Unsqueeze (present_k#, '[2]')  k5 = Expand (k4, five)  k = Reshape (k5, four)
  v4 = Unsqueeze (present_v#, '[2]')  v5 = Expand (v4, five)  v = Reshape (v5, four)
  keys = Transpose <perm = [0,1,3,2]> (k)  p = MatMul (q, keys)  s = Div (p, '1.4')
  cut = Slice (mask, '[0]', n, '[3]')  l = Add (s, cut)  w = Softmax (l)  m = MatMul (w, v)
  t = Transpose <perm = [0,2,1,3]> (m)  a = Reshape (t, '[0, 0, 8]')  next = Add (x#, a)"""
MASK = f"""
  x0 = Gather (table, input_ids)
  before = Shape (past_k0)  past = Gather (before, '2')  ids = Shape (input_ids)
  seq = Gather (ids, '1')  total = Add (past, seq)  columns = Range ('0', total, '1')
  places = Range (past, total, '1')  rows = Unsqueeze (places, '[1]')
  causal = LessOrEqual (columns, rows)  real = Cast <to = 9> (attention_mask)
  wide = Unsqueeze (real, '[1, 2]')  shown = And (causal, wide)  mask = Where (shown, '0.0', '{LOWEST}')"""


def decoder(total="past + seq"):
    """Two layers of grouped attention, as PyTorch exports them."""
    dice, nodes, caches = Dice(), MASK, [f"{n}{at}" for at in "01" for n in "kv"]
    inner = re.findall(r"  (\w+) = ", LAYER)
    for at in range(2):
        layer = re.sub(rf"\b({'|'.join(inner)})\b(?!#)", rf"\1_{at}", LAYER).replace("#", str(at))
        nodes += layer.replace(f"next_{at}", f"x{at + 1}")
    feed = {f"past_{name}": dice(2, 2, 3, 2) for name in caches}
    dims = {name: ["batch", 2, "past", 2] for name in feed}
    feed |= {"input_ids": np.ones((2, 2), np.int64), "attention_mask": np.ones((2, 5), np.int64)}
    dims |= {"input_ids": ["batch", "seq"], "attention_mask": ["batch", total]}
    weights = {f"w{name}": dice(8, 4) for name in caches} | {"wq0": dice(8, 8), "wq1": dice(8, 8)}
    outputs = ", ".join(["logits", *(f"present_{name}" for name in caches)])
    nodes += "  logits = MatMul (x2, head)"
    return build(nodes, feed, 23, outputs, dims, table=dice(30, 8), head=dice(8, 30), **weights)


@pytest.mark.parametrize("total", ["past + seq", "past + 1", "total"])
def test_a_decoder_generates_the_same_tokens(total):
    original = decoder(total)
    graph = textir.fuse(textir.import_onnx(original))
    assert_valid(graph)
    attentions = [node for node in graph.nodes if node.op == "Attention"]
    assert [(len(node.inputs), len(node.outputs)) for node in attentions] == [(6, 3)] * 2
    assert not {"Softmax", "Transpose", "Reshape"} & set(ops(graph))
    prompt = np.array(Dice().ints(1, 29, (3, 5)))
    mask = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1], [0, 0, 0, 0, 1]])
    expected, last = greedy(original, prompt, mask, 8)
    tokens, outputs = greedy(textir.export_onnx(graph), prompt, mask, 8)
    assert tokens.tolist() == expected.tolist()
    assert len(np.unique(tokens)) > 3
    assert_close(outputs, last)


CACHE = "k = Concat <axis = 2> (past_k, new_k)  v = Concat <axis = 2> (past_v, new_v)  "
FREE = {"q": ["B", 3, "S", 3]} | {
    f"{kind}_{n}": ["B", 3, length, 3] for kind, length in (("past", "P"), ("new", "S")) for n in "kv"
}  # fmt: skip


def cached(past=2, new=3, rows=3, dtype="f"):
    dice, lengths = Dice(), {"q": rows, "past_k": past, "past_v": past, "new_k": new, "new_v": new}
    return {name: dice(2, 3, length, 3).astype(dtype) for name, length in lengths.items()}


@pytest.mark.parametrize("past", [0, 1, 4])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f", 1e-4), ("e", 4e-3)])
def test_a_cache_goes_into_attention(past, rows, dtype, tolerance):
    feed = cached(past, rows, rows, dtype)
    found = fused(CACHE + attention(), feed, outputs="y, k, v", dims=FREE, tolerance=tolerance)
    assert found == ["Attention"]


@pytest.mark.parametrize(
    "edit", [partial(textir.cleanup, node_outputs=True), lambda graph: textir.opset(graph, 21)]
)
def test_a_fused_cache_survives_other_edits(edit):
    original = build(CACHE + attention(), cached(), 23, dims=FREE)
    graph = edit(textir.fuse(textir.import_onnx(original)))
    assert_valid(graph)
    assert_close(run(graph, cached()), run(original, cached()))


def test_a_cache_to_which_nothing_may_be_added_stays():
    dims = FREE | {name: ["B", 3, "N", 3] for name in ("new_k", "new_v")}
    assert fused(CACHE + attention(), cached(new=0), dims=dims) == ["Concat", "Concat", "Attention"]


def test_a_concat_along_another_axis_is_no_cache():
    feed = cached(3) | {"q": Dice()(2, 6, 3, 3)}
    assert fused(CACHE.replace("2", "1") + attention(), feed) == ["Concat", "Concat", "Attention"]


def test_a_causal_triangle_keeps_its_corner():
    mask = np.where(np.tri(3, 5), 0, -np.inf).astype("f")
    found = fused(CACHE + attention("l = Add (s, mask)"), cached(), mask=mask)
    assert found == ["Concat", "Concat", "Attention"]


@pytest.mark.parametrize("measured", "kv")
def test_a_mask_that_is_as_long_as_the_cache(measured):
    masking = (
        f"n = Shape <start = 2, end = 3> ({measured})  m = Slice (bias, '[0]', n)  l = Add (s, m)"
    )
    original = build(CACHE + attention(masking), cached(), 23, "y, k, v", FREE, bias=Dice()(9))
    graph = textir.fuse(textir.import_onnx(original))
    assert [len(node.outputs) for node in graph.nodes if node.op == "Attention"] == [3]
    assert_valid(graph)
    for feed in (cached(0), cached(4, 1, 1)):
        assert_close(run(graph, feed), run(original, feed))


@pytest.mark.parametrize(
    "mask",
    [
        "m = ReduceMax <keepdims = 0> (k, '[0, 1, 3]')",
        """m = If (c) <then_branch = a () => (float[5] t) { t = ReduceMax <keepdims = 0> (k, '[0, 1, 3]') },
          else_branch = b () => (float[5] e) { e = Neg ('[1.0, 2.0, 3.0, 4.0, 5.0]') }>""",
    ],
)
def test_a_mask_that_reads_the_cache_keeps_it_outside(mask):
    found = fused(CACHE + attention(f"{mask}  l = Add (s, m)"), cached() | {"c": np.array(True)})
    assert found.count("Concat") == 2
    assert "Attention" in found


FLAT = SCORES.replace("[0,1,3,2]", "[0,2,1]")


@pytest.mark.parametrize("shape", [(3, 3, 3), (3, 1, 3), (1, 3, 3), (3, 3), (3,)])
@pytest.mark.parametrize(
    "masking",
    [
        "l = Identity (s)",
        "l = Add (s, mask)",
        "b = Less (mask, '0.0')  l = Where (b, s, '-1e30')",
        "b = Less (mask, '0.0')  l = Where (b, s, '-3.0')",
        "l = Add (s, causal)",
    ],
)
def test_rank_3(masking, shape):
    dice, causal = Dice(1), np.where(np.tri(3), 0, -np.inf).astype("f")
    feed = {"q": dice(3, 3, 4), "k": dice(3, 3, 4), "v": dice(3, 3, 2), "mask": dice(*shape)}
    found = fused(attention(masking, 2, FLAT), feed, causal=causal)
    assert ("Attention" in found) == ("-3.0" not in masking or shape in [(3, 1, 3), (3,)])


STACKED = "".join(f"{n} = Reshape ({n}4, '[6, -1, 4]')  " for n in "qkv")
APART = "  z = Reshape (y, '[2, 3, 3, 4]')"
BY_HEAD = "u = Reshape (s, '[2, 3, 3, 5]')  m = Add (u, mask)  l = Reshape (m, '[6, 3, 5]')"


def stacked(**shapes):
    shapes = {"q4": (2, 3, 3, 4), "k4": (2, 3, 5, 4), "v4": (2, 3, 5, 4)} | shapes
    return {name: Dice(seed)(*shape) for seed, (name, shape) in enumerate(shapes.items())}


@pytest.mark.parametrize(
    ("masking", "shapes", "is_unstacked"),
    [
        ("l = Identity (s)", {}, True),
        ("l = Add (s, mask)", {"mask": (3, 5)}, True),
        (BY_HEAD, {"mask": (2, 1, 3, 5)}, True),
        ("l = Add (s, mask)", {"mask": (6, 3, 5)}, False),
        ("l = Identity (s)", {"k4": (3, 2, 5, 4), "v4": (3, 2, 5, 4)}, False),
        ("l = Identity (s)", {"v4": (3, 2, 5, 4)}, False),
        ("l = Identity (s)", {"k4": (2, 3, 4, 5)}, False),
    ],
)
def test_heads_that_are_stacked_into_the_batch(masking, shapes, is_unstacked):
    scores = FLAT.replace("s = Div (p, '1.7')", "s = Identity (p)")
    found = fused(STACKED + attention(masking, 2, scores) + APART, stacked(**shapes), outputs="z")
    assert "Attention" in found
    assert ("Reshape" not in found) == is_unstacked


def test_keys_that_are_turned_before_they_are_split():
    scores = """t = Transpose <perm = [1,2,0]> (flat)  keys = Reshape (t, '[3, 3, 3, 3]')
      s = MatMul (q, keys)"""
    assert "Attention" in fused(attention(scores=scores), heads(Dice()) | {"flat": Dice()(3, 9, 3)})


@pytest.mark.parametrize("opset", [10, 21])
@pytest.mark.parametrize(
    ("old", "new", "left"),
    [("", "", 0), ("axis = 2", "axis = 1", 3), ("[2, 3, 3, 4]", "[3, 2, 3, 4]", 3)],
)
def test_batched_matmul(opset, old, new, left):
    nodes = (
        "l = Reshape (q4, '[6, 3, 5]')  v = Reshape (v4, '[6, 5, 4]')  w = Softmax <axis = 2> (l)"
    )
    nodes = f"{nodes}  y = MatMul (w, v){APART}".replace(old, new)
    found = fused(nodes, stacked(q4=(2, 3, 3, 5)), opset=opset, outputs="z")
    assert found.count("Reshape") == left


@pytest.mark.parametrize(("filler", "is_fused"), [(LOWEST, True), (-1e30, True), (-3.0, False)])
@pytest.mark.parametrize("where", ["Where (keep, s, '{}')", "Where (hide, '{}', s)"])
def test_a_causal_filler_and_then_padding(where, filler, is_fused):
    padding = np.float32([[0, 0, 0], [LOWEST, 0, 0], [LOWEST] * 3]).reshape(3, 1, 1, 3)
    nodes, keep = attention(f"f = {where.format(filler)}  l = Add (f, padding)"), np.tri(3) > 0
    found = fused(nodes, heads(Dice()) | {"padding": padding}, keep=keep, hide=~keep)
    assert ("Attention" in found) == is_fused


@pytest.mark.parametrize(
    ("axis", "other", "is_fused"),
    [(-1, "", True), (2, "", False), (3, "k", False), (3, "v", False)],
)
def test_positions_last(axis, other, is_fused):
    nodes = f"""p = MatMul (q, k)  s = Mul (p, '0.6')  w = Softmax <axis = {axis}> (s)
      t = Transpose <perm = [0,1,3,2]> (w)  y = MatMul (v, t)"""
    feed = heads(Dice()) | ({other: Dice()(1, 3, 3, 3)} if other else {})
    assert ("Attention" in fused(nodes, feed)) == is_fused


@pytest.mark.parametrize(
    ("nodes", "ranks"),
    [
        (attention(scores=SCORES.replace("[0,1,3,2]", "[1,0]")), (2, 2, 2)),
        (attention(scores=SCORES.replace("[0,1,3,2]", "[0,1,2,4,3]")), (5, 5, 5)),
        (attention(scores=FLAT), (4, 3, 3)),
        (
            attention("b = Less (q, '0.0')  f = Where (b, s, '-1e30')  l = Add (f, k)", 2, FLAT),
            (3, 3, 3),
        ),
    ],
)
def test_other_ranks_stay(nodes, ranks):
    dice = Dice()
    feed = {name: dice(*[3] * rank) for name, rank in zip("qkv", ranks, strict=True)}
    assert "Attention" not in fused(nodes, feed)


def test_a_cache_of_rank_3_stays_outside():
    feed = {name: value[0] for name, value in cached().items()}
    nodes = CACHE.replace("2", "-2") + attention(scores=FLAT)
    found = fused(nodes, feed, dims={"q": [3, "S", 3]})
    assert found == ["Concat", "Concat", "Attention"]


def test_stacks_of_rank_4_stay():
    nodes = """l = Reshape (a, '[4, 2, 2, 2]')  r = Reshape (b, '[4, 2, 2, 2]')  p = MatMul (l, r)
      y = Reshape (p, '[2, 2, 2, 2, 2]')"""
    assert fused(nodes, {"a": Dice()(*[2] * 5), "b": Dice(1)(*[2] * 5)}).count("Reshape") == 3


def test_a_cache_that_is_measured_several_times():
    sizes = "a = Shape <start = 2> (k)  b = Shape <start = 1> (v)  n = Gather (b, '1')  "
    masking = "r = Range ('0', n, '1')  m = Gather (bias, r)  l = Add (s, m)"
    dims = {name: [2, 3, "P", 3] for name in ("past_k", "past_v")}
    nodes = CACHE + sizes + attention(masking)
    original = build(nodes, cached(2, 1, 1), 23, "y, k, v, a, b", dims, bias=Dice()(9))
    graph = textir.fuse(textir.import_onnx(original))
    assert [len(node.outputs) for node in graph.nodes if node.op == "Attention"] == [3]
    assert_close(run(graph, cached(4, 1, 1)), run(original, cached(4, 1, 1)))


@pytest.mark.parametrize("count", [1, 3])
def test_rank_3_has_no_heads_to_expand(count):
    feed = {"q": Dice()(2, count, 4), "k": Dice(1)(2, 5, 4), "v": Dice(2)(2, 5, 4)}
    assert fused(attention(scores=FLAT), feed, dims={"q": [2, "S", 4]}) == ["Attention"]
