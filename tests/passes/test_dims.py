"""What `dims` does by default, and with dims that are declared as expressions."""

import numpy as np
import pytest

import textir
from tests.support import assert_valid, model, ops, run, wire


def changed(text, **settings):
    graph, said = model(text), []
    textir.dims(graph, report=said.append, **settings)
    return graph, "\n".join(said)


MIXING = "g (float[1,4] x) => (float[1,4] y) { p = ReduceMax (x)  y = Div (x, p) }"


@pytest.mark.parametrize("rows", ["N", 3, -1])
def test_rows_are_never_mixed_without_a_word(rows):
    with pytest.raises(textir.Error, match="'p' is the first value that is wrong"):
        changed(MIXING, x=[rows, 4])
    graph, said = changed(MIXING, x=[rows, 4], follow=False)
    assert graph.inputs[0].shape[0] != 1
    assert "'p' (ReduceMax) mixes the rows" in said


def test_rows_are_not_mixed_in_a_branch_that_no_trial_takes():
    text = """g (float[1,4] x, bool on = {0}) => (float[1,4] y) { y = If (on) <
        then_branch = a () => (float[1,4] p) { p = Softmax <axis = 0> (x) },
        else_branch = b () => (float[1,4] q) { q = Neg (x) }> }"""
    with pytest.raises(textir.Error, match="mixes the rows"):
        changed(text, x=["N", 4])


def test_an_output_that_is_a_shape_may_change():
    graph, _ = changed("g (float[1,4] x) => (int64[2] y) { y = Shape (x) }", x=["N", 4])
    assert run(graph, x=np.ones((3, 4), "f"))[0].tolist() == [3, 4]


def test_a_model_that_cannot_run_is_declared_and_reported_as_unchecked():
    text = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[1,2,2] x) => (float[1,4] y) <float[1,2,2] t, int64[2] to = {1, 4}> {
        t = my.Op (x)  y = Reshape (t, to) }"""
    graph, said = changed(text, x=["N", 2, 2])
    assert graph.inputs[0].shape == ["N", 2, 2]
    assert "only declared, and unchecked" in said
    assert "the Reshape 'y' still has the fixed target [1, 4]" in said
    with pytest.raises(textir.Error, match="cannot free 'N'"):
        changed(text, x=["N", 2, 2], follow=True)


def test_a_random_model_is_repaired_and_reported_as_unchecked():
    text = """g (float[1,2,2] x) => (float[1,4] y) <int64[2] to = {1, 4}> {
        r = RandomNormalLike (x)  s = Add (x, r)  y = Reshape (s, to) }"""
    graph, said = changed(text, x=["N", 2, 2])
    assert run(graph, x=np.ones((3, 2, 2), "f"))[0].shape == (3, 4)
    assert "unchecked, since 'r' is random" in said
    with pytest.raises(textir.Error, match="mixes the rows"):
        changed(text.replace("Add (x, r)", "Softmax <axis = 0> (r)"), x=["N", 2, 2])


def test_nothing_runs_if_no_fixed_size_changes(monkeypatch):
    monkeypatch.setattr("textir.passes.following.trials.runnable", pytest.fail)
    graph, said = changed(MIXING.replace("[1,", "[N,"), N=3)
    assert (graph.outputs[0].shape, said) == ([3, 4], "")


def test_a_large_size_is_not_run():
    _, said = changed("g (float[1,4] x) => (float[1,4] y) { y = Neg (x) }", x=[10**9, 10**9])
    assert "at N" not in said
    assert "not run, since its inputs are too large" in said


@pytest.mark.parametrize("settings", [{"x": ["N", "S", 2]}, {"N": 4, "S": 5}])
@pytest.mark.parametrize(
    ("flat", "back"),
    [("3, 2", "1, 3, 2"), ("-1, 2", "1, 3, 2"), ("6, 2", "2, 3, 2")],
)
def test_sizes_that_are_already_free_are_repaired_on_request(flat, back, settings):
    text = f"""g (float[N,S,2] x) => (float[N,S,2] y) <int64[2] a = {{{flat}}}, int64[3] b = {{{back}}}> {{
        f = Reshape (x, a)  n = Neg (f)  y = Reshape (n, b) }}"""
    graph, _ = changed(text, follow=True, **settings)
    assert_valid(graph)
    x = np.arange(40, dtype="f").reshape(4, 5, 2)
    np.testing.assert_array_equal(run(graph, x=x)[0], -x)


def test_a_size_that_a_free_model_cannot_take_is_a_warning():
    text = "g (float[N,2] x) => (float[2] y) <int64[1] to = {2}> { y = Reshape (x, to) }"
    assert "'y' cannot take these sizes" in changed(text, N=3)[1]


CACHED = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[past] cache, float[seq] new, float["LABEL"] mask) => (float["LABEL"] y, float["2*past + seq"] z)
    <float["past + seq"] t> { all = Concat <axis = 0> (cache, new)  y = Add (all, mask)  t = my.Op (y)  z = my.Op (t) }"""


@pytest.mark.parametrize("label", ["past + seq", "seq+past", "past + 1"])
@pytest.mark.parametrize(
    ("settings", "total", "double"),
    [
        ({"past": 16, "seq": 2}, 18, 34),
        ({"past": 16}, "seq + 16", "seq + 32"),
        ({"past": 0}, "seq", "seq"),
        ({"past": "p"}, "p + seq", "2*p + seq"),
        ({"past": "seq", "seq": "past"}, "past + seq", "past + 2*seq"),
    ],
)
def test_expressions_are_settled_as_the_graph_demands(label, settings, total, double):
    graph, said = changed(CACHED.replace("LABEL", label), **settings)
    shapes = [graph.tensors()[name].shape for name in ("mask", "y", "t", "z")]
    assert (shapes, said) == ([[total]] * 3 + [[double]], "")


def test_an_expression_that_is_not_concerned_keeps_its_spelling():
    text = 'g (float[N,S] x, float[N,"1+S"] m) => (float[N,S] y) { y = Neg (x) }'
    assert changed(text, N=2)[0].inputs[1].shape == [2, "1+S"]


def test_an_input_cannot_become_negative():
    graph = model('g (float[S] x, float["S - 2"] m) => (float[S] y) { y = Neg (x) }')
    before = wire(graph)
    with pytest.raises(textir.Error, match="'S - 2', a dim of 'm', would be no size"):
        textir.dims(graph, S=1)
    assert (wire(graph), ops(graph)) == (before, ["Neg"])


def test_a_free_batch_that_a_transposed_reshape_holds_is_repaired():
    text = """g (float[N,3,2] x) => (float[N,3,2] y) <int64[2] a = {3, 2}, int64[3] b = {3, -1, 2}> {
        t = Transpose <perm = [1, 0, 2]> (x)  f = Reshape (t, a)  n = Neg (f)
        u = Reshape (n, b)  y = Transpose <perm = [1, 0, 2]> (u) }"""
    graph, _ = changed(text, x=["N", 3, 2], follow=True)
    x = np.arange(24, dtype="f").reshape(4, 3, 2)
    np.testing.assert_array_equal(run(graph, x=x)[0], -x)


def test_a_label_that_one_branch_refutes_is_not_made_a_number():
    text = """g (float[past] cache, float[seq] new, bool cached) => (float["past + seq"] y) { y = If (cached) <
        then_branch = a () => (float[?] p) { p = Concat <axis = 0> (cache, new) },
        else_branch = b () => (float[?] q) { q = Neg (new) }> }"""
    assert changed(text, past=16, seq=1)[0].outputs[0].shape == [None]
    assert changed(text, past=0, seq=3)[0].outputs[0].shape == [3]


@pytest.mark.parametrize(
    "text",
    [
        "g (seq(float[1,4]) x) => (int64 y) { y = SequenceLength (x) }",
        "g (float[1,4] x) => (float[1,4] y) { y = Transpose <perm = [7, 7]> (x) }",
        "g (float[1,4] x) => (float[1,4] y) { y = If (x) }",
    ],
)
def test_what_cannot_be_tried_is_only_declared(text):
    graph, said = changed(text, x=["N", 4])
    assert graph.inputs[0].shape == ["N", 4]
    assert "only declared, and unchecked" in said


def test_a_fault_that_was_there_before_is_not_blamed_on_the_sizes():
    text = "g (float[N,2] x, float[N,3] z) => (float[N,2] y) { y = Add (x, z) }"
    graph, said = changed(text, N=3)
    assert (graph.inputs[0].shape, said) == ([3, 2], "")
