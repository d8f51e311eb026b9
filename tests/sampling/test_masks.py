import numpy as np

from tests.support import model
from textir.sampling.given import Given
from textir.sampling.masks import Masks


def test_a_mask_is_known_by_an_attention_within_a_branch():
    graph = model("""g (int64[2,3] mask, int64[2,3] counts, bool on) => (float[2,3] y) {
        low = Constant <value_float = -1e4> ()  f = Cast <to = 1> (mask)  m = Mul (f, low)
        c = Cast <to = 1> (counts)
        y = If (on) <then_branch = t () => (float[2,3] a) { a = Softmax (m) },
                     else_branch = e () => (float[2,3] b) { b = Neg (c) }> }""")
    odd = np.array([[-1, 0, 0], [2, 1, 0]])
    padded = Masks(graph, Given()).padded({"mask": odd, "counts": odd})
    assert padded["mask"].tolist() == [[1, 0, 0], [1, 1, 0]]
    assert padded["counts"] is odd


def test_positions_that_reach_attention_are_no_mask():
    graph = model("""g (int64[2,3] mask, int64[2,3] at) => (float[2,3] y) <float low = {-1e4}> {
        f = Cast <to = 1> (at)  s = Sin (f)  keep = Cast <to = 9> (mask)  w = Where (keep, s, low)
        y = Softmax (w) }""")
    feed = dict.fromkeys(["mask", "at"], np.array([[0, 1, 2], [0, 1, 2]]))
    masks = Masks(graph, Given())
    assert masks.names(feed) == ["mask"]
    assert masks.left_padded(feed)["mask"].tolist() == [[1, 1, 1], [0, 1, 1]]
