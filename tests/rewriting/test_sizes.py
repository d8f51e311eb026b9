"""`simplify` computes each size once, and rules compute with sizes that are not fixed."""

import itertools
from unittest import mock

import numpy as np
import pytest

import textir
from tests.rewriting.test_rules import branches, build
from tests.support import assert_same_bits, model, ops, run, wire
from textir.rewriting.driver import Driver

ONE = "s = Shape (wide) m = Gather (s, {int64 1})"
SHARED = {
    "there and back": (f"{ONE} u = Add (m, {{int64 1}}) t = Sub (u, {{int64 1}})", "Shape Gather"),
    "a sum, and the length of a Concat": (
        "i = Shape <end = 1> (x) j = Shape <end = 1> (z) u = Add (i, j) v = Concat <axis = 0> (x, z)"
        " w = Shape <end = 1> (v) t = Mul (u, w)", "Shape Shape Add Mul"),
    "a list of one": (f"{ONE} t = Unsqueeze (m, {{int64[1] 0}})", "Shape"),
    "a list of one, before Shape could slice": (f"{ONE} t = Unsqueeze (m, {{int64[1] 0}})", "Shape Gather", 13),
    "a part of a later shape": (
        f"{ONE} u = Transpose (wide) v = Shape (u) w = Gather (v, {{int64 1}}) t = Sub (m, w)", "Shape Gather Gather Sub"),
    "pads that are turned about": (
        "s = Shape <end = 1> (x) u = Concat <axis = 0> ({int64[1] 1}, s, {int64[2] 2, 3})"
        " v = Reshape (u, {int64[2] 2, 2}) w = Transpose (v) t = Reshape (w, {int64[1] -1})", "Shape Concat"),
    "a value that is only measured": ("u = Sin (wide) v = Cos (u) t = Shape (v)", "Shape"),
    "within a branch": (
        "s = Shape (x) w = Cast <to = 1> (s) "
        + branches("u = Transpose (x) v = Shape (u) i = Gather (v, {int64 1}) f = Cast <to = 1> (i) p = Mul (x, f)",
                   "m = ReduceSum (w) q = Mul (x, m)"), "Shape Cast If Gather Cast Mul ReduceSum Mul"),
    # These are other sizes, or must stay.
    "half and double": (f"{ONE} u = Div (m, {{int64 2}}) t = Mul (u, {{int64 2}})", "Shape Gather Div Mul"),
    "inputs that share a name": ("i = Shape (x) j = Shape (n) t = Sub (i, j)", "Shape Shape Sub"),
    "all but the first, and one more": (
        "i = Shape <end = 1> (x) u = Slice (x, {int64[1] 1}, {int64[1] 9223372036854775807})"
        " j = Shape <end = 1> (u) v = Add (j, {int64[1] 1}) t = Concat <axis = 0> (i, v)", "Shape Slice Shape Add Concat"),
    "another type": (f"{ONE} t = Cast <to = 6> (m)", "Shape Gather Cast"),
}  # fmt: skip


@pytest.mark.parametrize("case", SHARED)
def test_each_size_is_computed_once(case):
    nodes, left, *opset = SHARED[case]
    original = build(nodes, *opset, outputs="t")
    graph = textir.simplify(original.copy())
    assert sorted(op for op in ops(graph) if op != "Constant") == sorted(left.split())
    assert wire(textir.simplify(graph.copy())) == wire(graph)
    for rows, others in itertools.product((0, 1, 3), repeat=2):
        shapes = {"x": (rows, 4), "z": (others, 4), "n": (others, 4), "wide": (rows, others)}
        feed = {t.name: np.ones(shapes.get(t.name, ()), t.dtype) for t in graph.inputs}
        assert_same_bits(run(graph, feed), run(original, feed))


def test_a_value_that_others_read_keeps_its_shape_node():
    """A new reader of `wide` could keep a rule from fusing its producer."""
    graph = textir.simplify(build("u = Sin (wide) t = Shape (u) v = Cos (u)", outputs="t, v"))
    assert [node.inputs[0].name for node in graph.nodes] == ["wide", "u", "u"]


def test_a_long_chain_that_is_only_measured_goes_at_once():
    chain = " ".join(f"s{i} = Sin (v{i})  v{i + 1} = Add (v{i}, s{i})" for i in range(1000))
    graph = model(f"g (float[N] v0) => (y) {{ {chain} y = Shape (v1000) }}")
    with mock.patch.object(Driver, "sweep", autospec=True, side_effect=Driver.sweep) as sweep:
        assert ops(textir.simplify(graph)) == ["Shape"]
    assert sweep.call_count < 10


def test_a_computed_zero_in_a_target_copies_a_dim():
    nodes = (
        "s = Shape <end = 1> (z) d = Concat <axis = 0> (s, {int64[1] -1}) u = Reshape (x, d)"
        " o = Shape <end = 1> (u) t = Concat <axis = 0> (s, o)"
    )
    graph = textir.simplify(build(nodes, outputs="t"))
    assert run(graph, x=np.ones((3, 4), "f"), z=np.ones((0, 4), "f"))[0].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("shape(y)[0] == shape(a)[0] + shape(b)[0]", True),
        ("shape(y) - shape(a) == [shape(b)[0], 0]", True),
        ("(2 * shape(y)[0] + 1) % 2 == 1", True),
        ("shape(y)[0] >= shape(a)[0]", True),
        ("shape(a)[0] < shape(y)[0] + 1", True),
        ("shape(y)[0] != shape(y)[0] + 1", True),
        ("-shape(y)[0] <= 0", True),
        ("shape(y)[0] > shape(a)[0]", False),
        ("not shape(y)[0] > shape(a)[0]", False),
        ("shape(y)[0] != shape(a)[0]", False),
        ("shape(y)[0] * 0.5 == 0", False),
        ("shape(y)[0] / 1 == shape(y)[0]", False),
    ],
)
def test_a_condition_on_free_dims_must_hold_on_every_run(condition, holds):
    graph = model("g (float[P,2] p, float[S,2] s) => (y) { y = Concat <axis = 0> (p, s) }")
    textir.rewrite(graph, f"y = Concat (a, b)  where {condition}", "y = Concat (b, a)")
    assert (graph.nodes[0].inputs[0].name == "s") == holds
