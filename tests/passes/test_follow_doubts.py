"""Another picture size. The judge is the same text, written for that size or with the old numbers."""

import re

import numpy as np
import pytest

import textir
from tests.support import assert_allclose, assert_valid, cli, model, run, wire, write

OLD = 8, 10


def written(text, h, w, holds=None):
    """Work out each `expression`. H and W are the input's, and h and w those that it `holds`."""

    def value(match):
        sizes = dict(zip("HWhw", (h, w, *(holds or (h, w))), strict=True))
        found = eval(match[1], {**sizes, "np": np, "grid": lambda *n: np.indices(n) + 0.5})
        if isinstance(found, np.ndarray):
            kind = "int64" if found.dtype.kind == "i" else "float"
            return f"{kind}{list(found.shape)} {{{', '.join(map(str, found.ravel().tolist()))}}}"
        return str(found)

    graph = model(f"g (float[1,2,{h},{w}] x) => (float[] y) {{ y = Identity (x) }}")
    for line in re.sub(r"`([^`]*)`", value, text).split("; "):
        textir.put(graph, line)
    textir.cleanup(graph)
    graph.outputs[0].shape = list(run(graph, x=np.zeros((1, 2, h, w), "f"))[0].shape)
    return graph


def assert_alike(graph, judge):
    assert_valid(graph)
    x = 9 * np.random.default_rng(0).normal(size=judge.inputs[0].shape).astype("f")
    got, expected = run(graph, x=x)[0], run(judge, x=x)[0]
    assert got.shape == expected.shape
    assert_allclose(got, expected, atol=1e-4)


HALVED = "p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x); "
DOUBTFUL = {
    "mean": "s = ReduceSum (x, [2, 3]); y = Div (s, `h*w`)",
    "mean by a factor": "s = ReduceSum (x, [2, 3]); y = Mul (s, `1/(h*w)`)",
    "divided first": "s = Div (x, `h*w`); y = ReduceSum (s, [2, 3])",
    "mean of all": "s = ReduceSum (x, [1, 2, 3]); y = Div (s, `2*h*w`)",
    "variance": "s = ReduceSumSquare (x, [2, 3]); y = Div (s, `h*w - 1`)",
    "root": "s = ReduceL2 (x, [2, 3]); y = Div (s, `(h*w) ** 0.5`)",
    "mean of a smaller map": HALVED + "s = ReduceSum (p, [3]); y = Div (s, `w//2`)",
    "computed area": "a = Mul (`h`., `w`); s = ReduceSum (x, [2, 3]); y = Div (s, a)",
    "with an epsilon": "s = ReduceSum (x, [2, 3]); y = Div (s, `h*w + 0.125`)",
    "percent": "s = ReduceSum (x, [2, 3]); y = Mul (s, `100 / (h*w)`)",
    "mean of bytes": "a = ReduceSum (x, [2]); s = ReduceSum (a, [3]); y = Div (s, `255*h*w`)",
    "from the middle": "y = Sub (x, `w / 2`)",
    "divided long before": HALVED + "d = Div (p, `w//2`); e = Neg (d); y = ReduceSum (e, [3])",
    "one hot": "a = ArgMax <axis = 2, keepdims = 0> (x); y = OneHot (a, `h`, [0., 1.])",
    "sum from a mean": "s = ReduceMean (x, [2, 3]); y = Mul (s, `h*w`)",
    "clip": "y = Clip (x, 0, `w`)",
    "clip at the last pixel": "y = Min (x, `w - 1`)",
    "clip to a smaller map": HALVED + "y = Clip (p, 0, `w//2`)",
    "boxes": "m = ReduceMax (x, [2, 3]); t = Tile (m, [1, 1, 1, 4]); y = Mul (t, `np.array([w, h, w, h], float)`)",
    "to a grid": "y = Mul (x, `2 / (w - 1)`)",
    "column of a peak": "f = Reshape (x, [1, 2, -1]); a = ArgMax <axis = 2> (f); m = Mod (a, `w`); y = Cast <to = float> (m)",
    "last column": "y = Gather <axis = 3> (x, `w - 1`)",
    "middle column": "y = Gather <axis = 3> (x, `w // 2`)",
    "all but a border": "y = Slice (x, [1], [`w - 1`], [3])",
    "as wide as the other side": "t = Tile (x, [1, 1, 1, 2]); y = Slice (t, [0], [`h`], [3])",
    "right half": "y = Slice (x, [`w // 2`], [99], [3])",
    "resize": "y = Resize (x, , , [1, 2, `h // 2`, `w // 2`])",
    "resize to itself": "y = Resize (x, , , [1, 2, `h`, `w`])",
    "spread": "m = ReduceMax (x, [2, 3]); y = Expand (m, [1, 2, `h`, `w`])",
    "root of a side": "y = Div (x, `w ** 0.5`)",
    "logarithm": "y = Mul (x, `np.log(w)`)",
    "aspect": "y = Mul (x, `w / h`)",
    "diagonal": "y = Div (x, `np.hypot(h, w)`)",
    "one turn": "y = Mul (x, `2 * np.pi / w`)",
    "one more": "y = Div (x, `w + 1`)",
    "twice": "y = Mul (x, `2 * w`)",
    "pairs": "t = Transpose <perm = [0, 1, 3, 2]> (x); m = MatMul (t, x); s = ReduceSum (m, [2, 3]); y = Div (s, `w * (w - 1)`)",
    "a quarter": "f = Reshape (x, [1, 2, -1]); y = Slice (f, [0], [`h * w // 4`], [2])",
    "central crop": "y = Slice (x, [`w//2 - 2`], [`w//2 + 2`], [3])",
    "last element": "y = GatherElements <axis = 3> (x, `np.full((1, 2, 1, 1), w - 1)`)",
    "filled up": "y = Pad (x, [0, 0, 0, 0, 0, 0, 0, `-w % 8`])",
    "filled up to patches": "p = Pad (x, [0, 0, 0, 0, 0, 0, 0, `-w % 3`]); y = MaxPool <kernel_shape = [1, 3], strides = [1, 3]> (p)",
    "adaptive pool": "y = AveragePool <kernel_shape = [`h//2`, `w//2`], strides = [`h//2`, `w//2`]> (x)",
    "pool of rows": "y = MaxPool <kernel_shape = [1, `w`]> (x)",
    "two that must agree": "a = Resize (x, , , [1, 2, `h//2`, `w//2`]); m = ReduceMax (x, [1]); b = Resize (m, , , [1, 1, `h//2`, `w//2`]); y = Concat <axis = 1> (a, b)",
    "spectrum": "u = Unsqueeze (x, [4]); y = DFT <axis = 3> (u, `w`)",
    "diagonal of a mask": "y = Trilu <upper = 0> (x, `-w`)",
    "sorted": "y, i = TopK (x, [`w`])",
}  # fmt: skip


@pytest.mark.parametrize("is_free", [False, True], ids=["pinned", "free"])
@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_is_refused_with_words_that_settle_it_either_way(name, is_free):
    text, new = DOUBTFUL[name], (12, 14)
    dims = [1, 2, "H", "W"] if is_free else [1, 2, *new]
    graph = written(text, *OLD)
    before = wire(graph)
    with pytest.raises(textir.Error, match="may stand for") as refusal:
        textir.dims(graph, x=dims)
    assert wire(graph) == before
    kept, adapted = re.search(
        r'give --keep (\S+) or --adapt "?([^\s"]+)', str(refusal.value)
    ).groups()
    assert_alike(textir.dims(graph.copy(), x=dims, keep=kept), written(text, *new, holds=OLD))
    assert_alike(textir.dims(graph, x=dims, adapt=adapted), written(text, *new))


PLAIN = {
    "other numbers": "a = Add (x, 3); c = Clip (a, 0, 6); d = Div (c, 6); y = Mul (d, 0.5)",
    "a sum that is scaled": "s = ReduceSum (x, [2, 3]); y = Div (s, 1000)",
    "first columns": "s = Slice (x, [1], [3], [3]); y = Gather <axis = 2> (s, 0)",
    "last column": "y = Gather <axis = 3> (x, -1)",
    "a measured size": "t = Tile (x, [1, 5, 1, 1]); n = Shape <start = 1, end = 2> (t); c = Cast <to = float> (n); y = Div (x, c)",
    "sides swapped": "y = Reshape (x, [1, 2, `w`, `h`])",
    "mirrored": "y = Slice (x, [-1], [`-w - 1`], [3], [-1])",
    "scaled up": "y = Resize (x, , [1., 1, 2, 1.5])",
    "whole pool": "y = LpPool <kernel_shape = [`h`, `w`], p = 1> (x)",
    "a head fixes the size": "r = Resize (x, , , [1, 2, 3, 3]); f = Flatten (r); y = MatMul (f, `np.eye(18)`)",
    "a skip fixes the size": HALVED + "q = MaxPool <kernel_shape = [2, 2]> (p); r = Resize (q, , , [1, 2, `h//2`, `w//2`]); y = Add (r, p)",
    "back to the input's size": HALVED + "y = Resize (p, , , [1, 2, `h`, `w`])",
    "from one pixel": "m = GlobalAveragePool (x); r = Resize (m, , , [1, 2, `h`, `w`]); y = Concat <axis = 1> (r, x)",
    "spread and joined": "m = GlobalAveragePool (x); r = Expand (m, [1, 2, `h`, `w`]); y = Concat <axis = 1> (r, x)",
    "blocks": "r = Reshape (x, [1, 2, `h//2`, 2, `w//2`, 2]); y = ReduceMax (r, [3, 5])",
    "halves that meet": "a = Slice (x, [0], [`w//2`], [3]); p = MaxPool <kernel_shape = [1, 2], strides = [1, 2]> (x); y = Add (a, p)",
    "two halves": "b = Slice (x, [`w//2`], [`w`], [3]); a = Slice (x, [0], [`w//2`], [3]); y = Mul (b, a)",
    "normalized whole": "y = LayerNormalization <axis = 2> (x, `np.ones((h, w))`)",
    "first row filled": "n = Shape (x); s = ScatterElements (n, [2], [1]); i = Expand (0, s); v = Expand (9., s); y = ScatterElements <axis = 2> (x, i, v)",
    "a border": "y = Pad (x, [0, 0, 1, 1, 0, 0, 1, 1])",
    "padded for a kernel": "p = Pad (x, [0, 0, 0, 1, 0, 0, 0, 2]); y = MaxPool <kernel_shape = [1, 4]> (p)",
    "anchors": HALVED + "a = Reshape (x, [1, 2, `h*w`]); b = Reshape (p, [1, 2, `h*w//4`]); c = Concat <axis = 2> (a, b); "
        "d = Add (c, `np.concatenate([grid(h, w).reshape(2, -1), grid(h//2, w//2).reshape(2, -1)], 1)`); "
        "e = Mul (d, `np.repeat([16., 32.], [h*w, h*w//4])`); y, z = Split <axis = 2> (e, [`h*w`, `h*w//4`])",
}  # fmt: skip


@pytest.mark.parametrize("dims", [[1, 2, 12, 14], ["N", 2, "H", "W"]], ids=["pinned", "free"])
@pytest.mark.parametrize("name", PLAIN)
def test_what_the_graph_decides_needs_no_word(name, dims):
    assert_alike(textir.dims(written(PLAIN[name], *OLD), x=dims), written(PLAIN[name], 12, 14))


@pytest.mark.parametrize(
    ("text", "way"),
    [
        ("y = Add (x, `np.linspace(-1, 1, w)`)", "y=ends"),
        ("y = Add (x, `(np.arange(w) + 0.5) / w`)", "y=centres"),
        ("y = Add (x, `np.arange(w) / w`)", "y=starts"),
        ("y = Pad (x, [0, 0, 0, 0, 0, 0, 0, `32 - w`])", "y=size32"),
        ("y = Pad (x, `np.array([0, 0, 0, (32 - w) // 2] * 2)`)", "y=size32"),
        ("y = Add (x, `np.arange(1. - w, 1)`)", "y=last"),
        ("y = Add (x, `np.arange(w) - w / 2`)", "y=middle"),
        ("y = Mul (x, `np.sin(np.arange(w))`)", "y"),
        ("r = Reshape (x, [1, 2, `h`, 2, `w//2`]); y = ReduceMax (r, [3])", "r=axis4"),
        ("y, z = Split <axis = 3> (x, [`w - 4`, 4])", "y=piece0"),
    ],
)
def test_one_of_several_ways_is_chosen_by_its_name(text, way):
    with pytest.raises(textir.Error, match=f"--adapt \\w+{way[1:]}"):
        textir.dims(written(text, *OLD), x=[1, 2, 8, "W"])
    assert_alike(textir.dims(written(text, *OLD), x=[1, 2, 8, "W"], adapt=way), written(text, 8, 6))


@pytest.mark.parametrize(
    "text",
    [
        "y = Gather <axis = 3> (x, `np.arange(w)[::-1]`)",
        "y = LpPool <kernel_shape = [1, `w//2`], strides = [1, `w//2`]> (x)",
        "y = Conv (x, `np.ones((1, 2, h, w))`)",
        "y = Resize (x, , [1., 1, 1, `224 / 300`])",
        "f = Reshape (x, [2, -1]); y = Gemm <transB = 1, alpha = `1/(h*w)`> (f, f)",
    ],
)
def test_what_cannot_be_adapted_can_only_be_kept(text):
    with pytest.raises(textir.Error, match=r"give --keep \w+$"):
        textir.dims(written(text, *OLD), x=[1, 2, 8, 12])
    graph = textir.dims(written(text, *OLD), x=[1, 2, 8, 12], keep="*")
    assert_alike(graph, written(text, 8, 12, holds=OLD))


@pytest.mark.parametrize(
    "text",
    [
        "y = Conv <strides = [1, 2], pads = [0, `w % 2`, 0, 1]> (x, `np.ones((1, 2, 1, 3))`)",
        "p = Pad (x, [0, 0, 0, `w % 2`, 0, 0, 0, 1]); y = Conv <strides = [1, 2]> (p, `np.ones((1, 2, 1, 3))`)",
    ],
)
def test_same_padding_is_in_doubt_only_if_the_stride_leaves_another_rest(text):
    assert_alike(textir.dims(written(text, *OLD), x=[1, 2, 8, 14]), written(text, 8, 14))
    with pytest.raises(textir.Error, match=r"'x_3' from 10 to 13: .* or --adapt"):
        textir.dims(written(text, *OLD), x=[1, 2, 8, 13])
    assert_alike(textir.dims(written(text, *OLD), x=[1, 2, 8, 13], adapt="*"), written(text, 8, 13))


def test_what_stays_unchecked_is_said():
    graph = model("""g (float[1,8] x) => (float[1,8] y, int64[1] length) {
        y = Relu (x)  length = Constant <value = int64[1] {8}> () }""")
    said = []
    textir.dims(graph, x=[1, 12], report=said.append)
    text = " ".join(line.message for line in said)
    assert "'length' is a constant" in text
    assert "folded into other numbers" in text


@pytest.mark.parametrize("old", [1, 2])
def test_an_index_into_each_row_follows_the_batch(old):
    def picking(n):
        starts = ", ".join(str(5 * row) for row in range(n))
        return model(f"""g (float[{n},5] x) => (float[{n}] y) <int64[{n}] starts = {{{starts}}}, int64[1] all = {{-1}}> {{
            best = ArgMax <axis = 1, keepdims = 0> (x)  flat = Reshape (x, all)
            places = Add (best, starts)  y = Gather (flat, places) }}""")

    assert_alike(textir.dims(picking(old), x=["N", 5]), picking(7))


def test_a_square_has_two_sides_to_choose_from():
    text = "y = Clip (x, 0, `w`)"
    with pytest.raises(textir.Error, match=r"--adapt \w+=H or --adapt \w+=W"):
        textir.dims(written(text, 8, 8), x=[1, 2, "H", "W"])
    graph = textir.dims(written(text, 8, 8), x=[1, 2, "H", "W"], adapt="y=W")
    assert_alike(graph, written(text, 3, 5))


def test_a_size_that_the_graph_forbids_is_named():
    graph = written(HALVED + "u = Resize (p, , [1., 1, 2, 2]); y = Add (u, x)", *OLD)
    with pytest.raises(textir.Error, match=r"'y' \(Add\) cannot take .*, at x_3 = 7"):
        textir.dims(graph, x=[1, 2, 8, 7])


def test_the_words_at_the_prompt():
    write("m.onnx", """g (float[1,2,8,8] x) => (float[1,2] y) <float area = {64}, int64[2] hw = {2, 3}> {
        s = ReduceSum <keepdims = 0> (x, hw)  y = Div (s, area) }""")  # fmt: skip

    def dims(words, status=0):
        return cli(
            "apply", "m.onnx", "-c", f"dims x=[1,2,4,4] {words}", "-o", "o.onnx", status=status
        )

    assert "give --keep area or --adapt area" in dims("", 2).err
    assert "no such choice to make: 'aera'" in dims("--keep aera --keep area", 2).err
    assert "both be kept and adapted" in dims("--keep area --adapt area", 2).err
    assert "nothing to keep" in dims("--keep area --no-follow", 2).err
    for words, mean in (("--adapt area", 1), ("--keep area", 0.25), ("--no-follow", 0.25)):
        dims(words)
        assert run("o.onnx", x=np.ones((1, 2, 4, 4), "f"))[0].tolist() == [[mean] * 2]


def test_a_range_in_shares_of_the_size_is_in_doubt():
    graph = written("r = Range (0., 0.999, `1 / w`); y = Add (x, r)", *OLD)
    with pytest.raises(textir.Error, match="step that may depend on the old size"):
        textir.dims(graph, x=[1, 2, 8, 12])


def test_two_operands_that_must_both_adapt():
    text = "a = MaxPool <kernel_shape = [1, `w`], strides = [1, `w`]> (x); "
    text += "b = MaxPool <kernel_shape = [`h`, 1], strides = [`h`, 1]> (x); y = Add (a, b)"
    assert_alike(textir.dims(written(text, *OLD), x=[1, 2, "H", "W"]), written(text, 12, 14))


def test_a_picture_that_is_turned_gets_new_anchors_though_it_has_as_many():
    turned = textir.dims(written(PLAIN["anchors"], 8, 10), x=[1, 2, 10, 8])
    assert_alike(turned, written(PLAIN["anchors"], 10, 8))


def test_anchors_that_an_earlier_change_computes_follow_the_next():
    text = PLAIN["anchors"]
    graph = textir.dims(written(text, *OLD), x=[1, 2, 120, 140])
    assert_alike(
        textir.dims(textir.simplify(graph, max_growth=0), x=[1, 2, 12, 14]), written(text, 12, 14)
    )
