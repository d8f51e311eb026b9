"""The rules for attention and rotary embeddings, and their guards."""

from functools import partial

import numpy as np
import pytest

import textir
from tests.rewriting import fusing
from tests.rewriting.fusing import Dice

fused = partial(fusing.fused, opset=23)

LOWEST = float(np.finfo(np.float32).min)
SCORES = "keys = Transpose <perm = [0,1,3,2]> (k)  p = MatMul (q, keys)  s = Div (p, '1.7')"
TRIANGLE = "ones = Expand ('1', square)  lower = Trilu <upper = 0> (ones)  up = Equal (lower, '0')"
SQUARE = "n = Shape <start = 2, end = 3> (q)  square = Concat <axis = 0> (n, n)"


def attention(masking="l = Identity (s)", axis=-1, scores=SCORES):
    return f"{scores}  {masking}  w = Softmax <axis = {axis}> (l)  y = MatMul (w, v)"


def heads(dice, batch=3, count=3, rows=3, columns=3, size=3):
    keys = {name: dice(batch, count, columns, size) for name in "kv"}
    return {"q": dice(batch, count, rows, size), **keys}


@pytest.mark.parametrize("seed", range(20))
def test_masks(seed):
    dice = Dice(seed)
    batch, count, rows, columns, size = dice.ints(2, 4, 5)
    feed = heads(dice, batch, count, rows, columns, size)
    shape = [(batch, 1, 1, columns), (rows, columns), (batch, count, rows, columns), (columns,)]
    keep = dice(*shape[seed % 4]) > 0
    keep.reshape(-1, columns)[0] = False  # a row that is all padding
    masking, mask = [
        ("l = Identity (s)", keep),
        ("l = Add (mask, s)", dice(*keep.shape)),
        ("l = Add (s, mask)", np.where(keep, 0, LOWEST).astype("f")),
        (f"l = Where (mask, s, '{LOWEST}')", keep),
        ("l = Where (mask, '-1e30', s)", ~keep),
    ][seed % 5]
    free = {"q": ["B", count, "S", size], **{name: ["B", count, "T", size] for name in "kv"}}
    dims = free if seed >= 10 and seed % 4 in (1, 3) else None
    found = fused(attention(masking, [-1, 3][seed % 2]), feed | {"mask": mask}, dims=dims)
    assert "Attention" in found
    assert not {"MatMul", "Softmax", "Transpose"} & set(found)


@pytest.mark.parametrize("count", [1, 3])
def test_query_heads_that_are_not_known(count):
    feed = heads(Dice()) | {"q": Dice(1)(3, count, 3, 3)}
    assert fused(attention(), feed, dims={"q": [3, "H", 3, 3]}) == ["Expand", "Attention"]


def test_pytorchs_zeros_for_a_row_that_is_all_hidden():
    dice = Dice()
    scores = "keys = Transpose <perm = [0,1,3,2]> (k)  a = Mul (q, '0.6')  b = Mul (keys, '0.6')"
    nodes = attention("l = Add (s, mask)", scores=f"{scores}  s = MatMul (a, b)").replace(
        "y = MatMul (w,", "bad = IsNaN (w)  safe = Where (bad, '0.0', w)  y = MatMul (safe,"
    )
    mask = np.where(np.tri(3, k=-1), 0, -np.inf).astype("f")
    assert "Attention" in fused(nodes, heads(dice) | {"mask": mask})
    assert "Attention" not in fused(nodes.replace("'0.0'", "'0.1'"), heads(dice) | {"mask": mask})


@pytest.mark.parametrize(("rows", "columns"), [(4, 4), (2, 5), (5, 3), (1, 4)])
@pytest.mark.parametrize("diagonal", [0, 1])
@pytest.mark.parametrize("is_added", [True, False])
def test_a_constant_causal_mask(rows, columns, diagonal, is_added):
    keep = np.tri(rows, columns, diagonal, bool)
    masking = "l = Add (s, mask)" if is_added else "l = Where (mask, s, '-1e30')"
    mask = np.where(keep, 0, -np.inf).astype("f") if is_added else keep
    found = fused(attention(masking), heads(Dice(), rows=rows, columns=columns), mask=mask)
    assert found == ["Attention"]


@pytest.mark.parametrize(
    ("old", "new", "is_causal"),
    [
        ("", "", True),
        ("l = Where (up, '-1e999', s)", "m = Where (up, '-1e999', '0.0')  l = Add (s, m)", True),
        ("(ones)", "(ones, '1')", False),
        ("upper = 0", "upper = 1", False),
        ("Expand ('1'", "Expand ('0'", False),
        ("-1e999", "-1e30", False),
        ("(n, n)", "(n, '[1]')", False),
    ],
)
def test_a_computed_causal_mask(old, new, is_causal):
    nodes = attention(f"{SQUARE}  {TRIANGLE}  l = Where (up, '-1e999', s)").replace(old, new)
    nodes = nodes.replace(
        "y = MatMul (w", "bad = IsNaN (w)  z = Where (bad, '0.0', w)  y = MatMul (z"
    )
    dims = {name: ["B", 3, "S", 3] for name in "qkv"}
    assert (fused(nodes, heads(Dice()), dims=dims) == ["Attention"]) == is_causal


@pytest.mark.parametrize(("below", "above"), [(0, -2), (np.eye(3), -1e30)])
def test_other_triangles_are_a_bias(below, above):
    mask = np.where(np.tri(3), below, above).astype("f")
    assert fused(attention("l = Add (s, mask)"), heads(Dice()), mask=mask) == ["Attention"]


@pytest.mark.parametrize(
    ("keep", "filler", "shape"),
    [
        (np.tri(3, k=1), -np.inf, (3, 3, 3, 3)),
        (np.tri(3).reshape(3, 1, 3), -np.inf, (3, 3, 3, 3)),  # a row for each head
        (np.tri(3), np.full((3, 1, 1), -np.inf), (3, 1, 3, 3)),  # which makes three heads of one
        (None, np.full((3, 1, 1), -np.inf), (3, 1, 3, 3)),
    ],
)
def test_a_choice_that_only_looks_causal(keep, filler, shape):
    feed, weights = heads(Dice(), *shape), {"filler": np.float32(filler)}
    if keep is None:
        nodes, dims = f"{SQUARE}  {TRIANGLE}  l = Where (up, filler, s)", [3, 1, "S", 3]
    else:
        nodes, dims, weights["keep"] = "l = Where (keep, s, filler)", shape, keep > 0
    fused(attention(nodes), feed, dims=dict.fromkeys("qkv", dims), **weights)


@pytest.mark.parametrize("scaling", ["Div (p, '0.0')", "Mul (p, '1e-40')"])
def test_a_scale_must_be_an_ordinary_float(scaling):
    proto = fusing.build(attention().replace("Div (p, '1.7')", scaling), heads(Dice()), 23)
    assert "Attention" not in fusing.ops(textir.fuse(textir.import_onnx(proto)))


def far_apart():
    """Scores of either sign: ordinary in the first row of the batch, and 1e19 in the last."""
    feed = heads(Dice())
    return feed | {"q": feed["q"] * np.float32([1, 1e6, 1e19]).reshape(3, 1, 1, 1)}


@pytest.mark.parametrize("filler", [-1e4, -1e9, -1e30, LOWEST, -np.inf, np.inf])
def test_only_minus_infinity_is_causal(filler):
    mask = np.where(np.tri(3), 0, filler).astype("f")
    proto = fusing.build(attention("l = Add (s, mask)"), far_apart(), 23, mask=mask)
    (node,) = textir.fuse(textir.import_onnx(proto)).nodes
    assert (node.op, "is_causal" in node.attrs) == ("Attention", filler == -np.inf)


@pytest.mark.parametrize("filler", [-1e4, -1e9, LOWEST])
@pytest.mark.parametrize(
    "masking",
    [
        "l = Where (keep, s, '{0}')",
        "m = Where (keep, '0.0', '{0}')  l = Add (s, m)",
        f"{SQUARE}  {TRIANGLE}  l = Where (up, '{{0}}', s)",
        f"{SQUARE}  {TRIANGLE}  m = Where (up, '{{0}}', '0.0')  l = Add (s, m)",
    ],
)
def test_large_scores_beat_a_finite_causal_mask_as_before(masking, filler):
    dims = {name: [3, 3, "S", 3] for name in "qkv"} if "Trilu" in masking else None
    nodes = attention(masking.format(filler))
    found = fused(nodes, far_apart(), dims=dims, keep=np.tri(3, dtype=bool))
    assert ("Attention" in found) == ("Add" in masking or filler == LOWEST)


@pytest.mark.parametrize(("dtype", "filler"), [("f", -1e9), ("f", -2.0), ("e", -65504.0)])
@pytest.mark.parametrize("masking", ["l = Where (mask, s, '{}')", "l = Where (mask, '{}', s)"])
def test_any_filler_fuses_where_whole_keys_are_hidden(masking, dtype, filler):
    feed = far_apart() if dtype == "f" else {n: v.astype(dtype) for n, v in heads(Dice()).items()}
    feed["mask"] = np.array([[0, 0, 0], [1, 1, 0], [0, 1, 0]], bool).reshape(3, 1, 1, 3)
    dims = {name: ["B", 3, "S", 3] for name in "qkv"} | {"mask": ["B", 1, 1, "S"]}
    tolerance = 1e-4 if dtype == "f" else 4e-3
    nodes = attention(masking.format(filler))
    assert "Attention" in fused(nodes, feed, dims=dims, tolerance=tolerance)


@pytest.mark.parametrize(("filler", "is_moved"), [("-1e999", False), (LOWEST, True)])
def test_the_lowest_float_is_looked_for_only_where_it_can_be(filler, is_moved):
    masking = f"m = Where (keep, '0.0', '{filler}')  t = Transpose (m)  l = Add (s, t)"
    keep = np.tri(3, k=-is_moved, dtype=bool).T
    assert ("Equal" in fused(attention(masking), heads(Dice()) | {"keep": keep})) == is_moved


def test_a_mild_filler_hides_nothing():
    nodes = attention("l = Where (mask, s, '-2.0')")
    assert "Attention" not in fused(nodes, heads(Dice()), mask=np.tri(3, dtype=bool))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("known", "is_fused"), [(3, True), ("G", False)])
def test_the_keys_heads_must_be_known_if_the_querys_are_not(count, known, is_fused):
    dice, dims = Dice(), {"q": [3, "H", 3, 3], "k": [3, known, 3, 3], "v": [3, known, 3, 3]}
    found = fused(attention(), heads(dice) | {"q": dice(3, count, 3, 3)}, dims=dims)
    assert ("Attention" in found) == is_fused


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        (attention(axis=2), {}),
        (attention(axis=1), {}),
        (attention().replace("'1.7'", "'-1.7'"), {}),
        (attention().replace("'1.7'", "'[1.0, 2.0, 3.0]'"), {}),
        (attention("b = Greater (mask, '0.0')  l = Where (b, s, '-3.0')"), {"mask": (3, 3)}),
        (attention(), {"k": (1, 3, 3, 3), "v": (1, 3, 3, 3)}),
        (attention(), {"v": (3, 1, 3, 3)}),
        (attention(), {"v": (3, 3)}),
        (attention(), {"q": (3, 1, 3, 3)}),
        (attention(), {"q": (3, 3, 3)}),
        (attention("l = Add (s, mask)"), {"mask": (2, 1, 1, 3, 3)}),
        (attention("l = Add (s, mask)"), {"mask": (3, 3), "q": (3, 3, 1, 3)}),
        (
            attention("l = Add (s, mask)"),
            {"mask": (2, 1, 3, 3)} | dict.fromkeys("qkv", (1, 3, 3, 3)),
        ),
    ],
)
def test_what_attention_cannot_say(nodes, shapes):
    dice = Dice()
    feed = heads(dice) | {name: dice(*shape) for name, shape in shapes.items()}
    assert "Attention" not in fused(nodes, feed)


def test_batches_of_other_names_may_differ():
    dims = {"q": ["B", 3, 3, 3], "k": ["C", 3, 3, 3], "v": ["C", 3, 3, 3]}
    assert "Attention" not in fused(attention(), heads(Dice()), dims=dims)


def test_weights_that_are_an_output_and_double_stay():
    feed = heads(Dice())
    assert "Attention" not in fused(attention(), feed, outputs="y, w")
    assert "Attention" not in fused(attention(), {n: v.astype("d") for n, v in feed.items()})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("axis", [2, 1])
def test_grouped_heads(seed, axis):
    """Along axis 1, the heads take turns, which is not how Attention shares them."""
    dice = Dice(seed)
    batch, shared, times, length, size = dice.ints(2, 3, 5)
    five = [batch, *([shared, times] if axis == 2 else [times, shared]), length, size]
    four = [batch, shared * times, length, size]
    repeating = "".join(
        f"{n}1 = Unsqueeze ({n}0, '[{axis}]')  {n}2 = Expand ({n}1, '{five}')"
        f"  {n} = Reshape ({n}2, '{four}')  "
        for n in "kv"
    )
    feed = {"q": dice(*four), **{n: dice(batch, shared, length, size) for n in ("k0", "v0")}}
    found = fused(repeating + attention(), feed)
    assert (found[-1], found.count("Expand")) == ("Attention", 0 if axis == 2 else 2)


def test_keys_and_values_that_are_grouped_differently():
    repeating = "".join(
        f"{n}1 = Unsqueeze ({n}0, '[2]')  {n}2 = Expand ({n}1, '[1, {count}, {6 // count}, 3, 3]')"
        f"  {n} = Reshape ({n}2, '[1, 6, 3, 3]')  "
        for n, count in (("k", 2), ("v", 3))
    )
    dice = Dice()
    feed = {"q": dice(1, 6, 3, 3), "k0": dice(1, 2, 3, 3), "v0": dice(1, 3, 3, 3)}
    assert fused(repeating + attention(), feed).count("Expand") == 2


@pytest.mark.parametrize("perm", [[0, 2, 1, 3], [2, 0, 1, 3]])
@pytest.mark.parametrize("is_rotary", [False, True])
def test_splitting_into_heads(perm, is_rotary):
    dice = Dice()
    nodes = "".join(
        f"{n}1 = Reshape ({n}0, '[0, 0, 3, -1]')  {n}2 = Transpose <perm = {perm}> ({n}1)  {n} = "
        + (f"RotaryEmbedding ({n}2, cos, sin) " if is_rotary and n != "v" else f"Identity ({n}2) ")
        for n in "qkv"
    )
    nodes += attention() + "  t = Transpose <perm = [0,2,1,3]> (y)  z = Reshape (t, '[0, 0, 6]')"
    feed = {"q0": dice(3, 3, 12), "k0": dice(3, 3, 12), "v0": dice(3, 3, 6)}
    found = fused(nodes, feed, outputs="z", cos=dice(3, 3, 2), sin=dice(3, 3, 2))
    assert found.count("Transpose") == (4 if perm[0] else 0)
    assert perm[0] or found == ["RotaryEmbedding"] * 2 * is_rotary + ["Attention"]


@pytest.mark.parametrize(
    ("three", "four", "left"),
    [([6, 4, 5], [2, 3, 5, 4], 1), ([6, 5, 4], [2, 3, 5, 4], 3), ([6, 4, 5], [3, 2, 5, 4], 3)],
)
def test_batched_transpose(three, four, left):
    nodes = f"a = Reshape (x, '{three}')  b = Transpose <perm = [0,2,1]> (a)"
    assert len(fused(f"{nodes}  y = Reshape (b, '{four}')", {"x": Dice()(2, 3, 4, 5)})) == left


def rotary(half):
    return (
        "both = Concat <axis = -1> (angles, angles)  cos = Cos (both)  sin = Sin (both)"
        f"  low = Slice (x, '[0]', '[{half}]', '[3]')  high = Slice (x, '[{half}]', '[99]', '[-1]')"
        "  minus = Neg (high)  swapped = Concat <axis = -1> (minus, low)"
        "  a = Mul (x, cos)  b = Mul (swapped, sin)  y = Add (a, b)"
    )


@pytest.mark.parametrize("seed", range(8))
def test_rotary_embedding(seed):
    dice = Dice(seed)
    batch, second, third, half = dice.ints(2, 4, 4)
    shapes = [(batch, 1, third), (third,), (batch, second, 1), (second, 1)]
    feed, angles = {"x": dice(batch, second, third, 2 * half)}, dice(*shapes[seed % 4], half)
    feed, weights = (feed, {"angles": angles}) if seed >= 4 else (feed | {"angles": angles}, {})
    nodes = rotary(half)
    if seed % 3 == 0:
        slices = nodes[nodes.index("low =") : nodes.index("minus =")]
        nodes = nodes.replace(slices, "low, high = Split <axis = 3, num_outputs = 2> (x)  ")
    found = fused(nodes, feed, **weights)
    assert "RotaryEmbedding" in found
    assert "Neg" not in found


@pytest.mark.parametrize(
    ("old", "new", "shape"),
    [
        ("", "", (4, 4, 2)),  # other angles for each head
        ("", "", (2, 1, 1, 4, 2)),
        ("(angles, angles)", "(angles, other)", (4, 2)),
        ("<axis = -1> (angles, angles)", "<axis = 0> (angles, angles)", (2, 4)),
        ("Cos (both)", "Mul (both, '[1.0, 2.0, 3.0, 4.0]')", (4, 2)),
        ("Sin (both)", "Gather <axis = 1> (both, '[0, 0, 1, 1]')", (4, 2)),
        ("(minus, low)", "(low, minus)", (4, 2)),
        ("'[2]', '[99]'", "'[1]', '[3]'", (4, 2)),
        ("'[2]', '[99]', '[-1]'", "'[2]', '[0]', '[-1]', '[-1]'", (4, 2)),
    ],
)
def test_what_rotary_embedding_cannot_say(old, new, shape):
    dice = Dice()
    feed = {"x": dice(2, 4, 4, 4), "angles": dice(*shape), "other": dice(*shape)}
    assert "RotaryEmbedding" not in fused(rotary(2).replace(old, new), feed)


@pytest.mark.parametrize("table", ["Tanh (both)", "Add (both, '0.5')", "Flatten (both)"])
def test_elementwise_operators_and_views_keep_twin_halves(table):
    dice = Dice()
    feed = {"x": dice(2, 4, 4, 4), "angles": dice(4, 2), "other": dice(4, 2)}
    assert "RotaryEmbedding" in fused(rotary(2).replace("Cos (both)", table), feed)


def test_a_table_without_twin_halves_and_double_stay():
    dice, nodes = Dice(), rotary(2)
    x, tables = dice(2, 4, 4, 4), nodes[nodes.index("low =") :]
    assert "Neg" in fused(tables, {"x": x}, cos=dice(4, 4), sin=dice(4, 4))
    assert "Neg" in fused(tables, {"x": x}, cos=dice(4, 1), sin=dice(4, 1))
    twice = np.tile(dice(4, 2), 2).astype("d")
    assert "Neg" in fused(tables, {"x": x.astype("d")}, cos=twice, sin=-twice)


def test_a_filler_that_the_user_lowers_fuses():
    feed = heads(Dice()) | {"mask": ~np.tri(3, k=-1, dtype=bool)}  # the first row is all hidden
    proto = fusing.build(attention("l = Where (mask, '-1e9', s)"), feed, 23)
    graph = textir.import_onnx(proto)
    textir.rewrite(graph, "y = Where (hidden, -1e9, s)", "y = Where (hidden, -1e30, s)")
    assert "Attention" in fusing.ops(textir.fuse(graph))
    fusing.assert_close(fusing.run(graph, feed), fusing.run(proto, feed))
