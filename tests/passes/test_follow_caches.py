"""Dims of several inputs that go together, as a cache's, the new tokens' and their mask's do."""

import numpy as np
import pytest

import textir
from tests.passes.test_follow import sized
from tests.support import assert_allclose, assert_valid, model, run

# Here b is the length of the past.
DECODER = """g (float[1,`s`,4] x, float[1,`b`,4] past, float[1,1,`b+s`] mask) => (float[1,`s`,`b+s`] y)
    <int64[3] to = {1, `b+s`, 4}, float[`s`,`b+s`] causal = {`np.triu(np.full((s, b+s), -9), b+1)`}> {
    joined = Concat <axis = 1> (past, x)
    keys = Reshape (joined, to)
    turned = Transpose <perm = [0, 2, 1]> (keys)
    scores = MatMul (x, turned)
    masked = Add (scores, mask)
    y = Add (masked, causal)
}"""


def changed(graph, **dims):
    said = []
    assert_valid(textir.dims(graph, report=said.append, **dims))
    return "\n".join(said)


@pytest.mark.parametrize("label", ["P + S", "total"])
def test_a_mask_goes_with_the_cache_and_the_tokens(label):
    graph = sized(DECODER, 5, 3)
    said = changed(graph, x=[1, "S", 4], past=[1, "P", 4], mask=[1, 1, label])
    assert ("warning: total must be P + S" in said) == (label == "total")
    assert "with P it also runs at 2, 4, 6 and 10;" in said
    judge, r = sized(DECODER, 7, 4), np.random.default_rng(0)
    feeds = {tensor.name: r.normal(size=tensor.shape).astype("f") for tensor in judge.inputs}
    assert_allclose(run(graph, **feeds)[0], run(judge, **feeds)[0], atol=1e-5)


@pytest.mark.parametrize(("past", "new"), [(7, 3), (4, 4), (6, 2), (9, 1)])
def test_a_causal_mask_that_meets_the_padding_first(past, new):
    text = DECODER.replace("(scores, mask)", "(causal, mask)").replace(", causal)", ", scores)")
    text = text.replace("masked = Add (causal, mask)", "")
    text = text.replace("joined =", "masked = Add (causal, mask) joined =")
    judge, r = sized(text, past, new), np.random.default_rng(0)
    feeds = {tensor.name: r.normal(size=tensor.shape).astype("f") for tensor in judge.inputs}
    pinned = {name: array.shape for name, array in feeds.items()}
    for dims in pinned, {"x": [1, "S", 4], "past": [1, "P", 4], "mask": [1, 1, "P + S"]}:
        graph = textir.dims(sized(text, 5, 3), dims)
        assert_allclose(run(graph, **feeds)[0], run(judge, **feeds)[0], atol=1e-5)


def test_a_mask_of_another_length_is_refused():
    with pytest.raises(textir.Error, match="needs 11 in axis 1 of 'joined', not 10"):
        changed(sized(DECODER, 5, 3), past=[1, 7, 4], mask=[1, 1, 11])


def test_lengths_that_are_freed_apart_may_have_to_be_equal():
    graph = model("g (float[1,6] a, float[1,6] b) => (float[1,6] y) { y = Add (a, b) }")
    assert "warning: b_1 must be a_1" in changed(graph, a=[1, -1], b=[1, -1])


def test_the_sides_of_one_input_are_not_tied():
    graph = model(
        "g (float[1,6,6] x) => (float[1,6,6] y) { t = Transpose <perm = [0, 2, 1]> (x) y = Add (x, t) }"
    )
    with pytest.raises(textir.Error, match=r"needs [HW] in axis . of 'x', not [HW]"):
        changed(graph, x=[1, "H", "W"])


ONE = "g (float[1,1,2] x) => (float[1,1,2] y) <float[%s] at = {0.3, 0.7}> { %s }"
ALONE = "k = Transpose <perm = [0, 2, 1]> (x) s = MatMul (x, k) w = Softmax (s) y = MatMul (w, x)"
CACHED = """g (float[1,1,2] x, float[1,5,2] past) => (float[1,6,2] y) <float[%s] at = {0.3, 0.7}> {
    new = Add (x, at)  y = Concat <axis = 1> (past, new) }"""
SAMPLED = """g (float[1,1,1,2] x) => (float[1,1,1,2] y) <float[1,1,2,2] at = {-1, 0, 1, 0}> {
    y = GridSample (x, at) }"""


@pytest.mark.parametrize(
    ("text", "dims", "name"),
    [
        (ONE % ("1,2", "y = Add (x, at)"), {"x": [1, "S", 2]}, "S"),
        (ONE % ("2", ALONE), {"x": [1, "S", 2]}, "S"),
        (CACHED % "1,2", {"past": [1, "P", 2]}, "P"),
        (SAMPLED, {"x": [1, 1, 1, "W"]}, "at"),
    ],
)
def test_what_may_be_made_for_the_old_positions_needs_a_word(text, dims, name):
    graph = model(text)
    with pytest.raises(textir.Error, match=f"cannot be adapted: give --keep {name}$"):
        changed(graph, **dims)
    assert "the outputs are the original's" in changed(graph, keep=[name], **dims)


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        (ONE % ("2", "y = Add (x, at)"), {"x": [1, "S", 2]}),
        (ONE % ("1,2", "y = Add (x, at)"), {"x": ["N", 1, 2]}),
        (ONE % ("2", "n = LayerNormalization (x, at) y = Softmax (n)"), {"x": [1, "S", 2]}),
        (CACHED % "2", {"past": [1, "P", 2]}),
    ],
)
def test_a_bias_needs_none(text, dims):
    assert "warning" not in changed(model(text), **dims)


def test_an_output_that_stays_at_the_old_size():
    graph = sized(
        "g (float[1,1,3,4] x) => (float[1,1,3,4] y) <float[1,3,4,2] at = {`np.zeros(24)`}>"
        "{ y = GridSample (x, at) }",
        1,
        1,
    )
    assert "'y' stays at the old size, 3 x 4" in changed(graph, x=[1, 1, "H", "W"], keep=["at"])


JOINED = """g (float[{},2] p, float[seq,2] x, float["past + seq",2] m) => (float[?,2] y) {{
    c = Concat <axis = 0> (p, x) y = Add (c, m) }}"""


def test_a_new_name_with_a_dash_is_no_difference():
    graph = textir.dims(model(JOINED.format("past")), past="past-len")
    assert graph.inputs[2].shape == graph.outputs[0].shape == ["'past-len' + seq", 2]


def test_an_empty_cache_is_not_followed():
    assert "warning: 'p' was empty" in changed(model(JOINED.format(0)), p=["past", 2])
