"""The algebra of indices, against Python's integers."""

import itertools
import operator
import random

import pytest

from tests.proving.interpreting import index_value
from textir.analysis.sizes.algebra import broadcast, named, substitute
from textir.proving import indices
from textir.proving.indices import axes_of, below_zero, follows, raveled, unraveled, variable

A, B = named("a"), named("b")
DIMS = [2, 3, 4, 6, 12, A, B, A * 2, A * B, A + 1, broadcast(A, B)]


def _grown(r, axes, depth):
    """Return an index, and a function of the variables and sizes that computes it plainly."""
    if not depth:
        axis = r.choice(axes)
        return axis, lambda values, sizes: values[axis.digit]
    index, plain = _grown(r, axes, depth - 1)
    how = r.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if how in (operator.add, operator.sub) and r.random() < 0.7:
        other, its = _grown(r, axes, r.randrange(depth))
        return how(index, other), lambda *at: how(plain(*at), its(*at))
    by = r.choice(DIMS + [1, -1, -2] * (how is operator.mul))
    return how(index, by), lambda values, sizes: how(plain(values, sizes), substitute(by, sizes))


def _points(r, axes):
    for a, b in ((1, 1), (1, 3), (2, 1), (2, 2), (5, 5)):
        sizes = {"a": a, "b": b}
        extents = [substitute(axis.high + 1, sizes) for axis in axes]
        ends = itertools.product(*((0, extent - 1, r.randrange(extent)) for extent in extents))
        for point in set(ends):
            yield dict(zip((axis.digit for axis in axes), point, strict=True)), sizes


@pytest.mark.parametrize("seeds", [range(60), range(60, 120)], ids=str)
def test_an_index_has_the_value_the_ends_and_the_sign_of_plain_arithmetic(seeds):
    for r in map(random.Random, seeds):
        axes = axes_of(tuple(r.choices(DIMS, k=2)))
        index, plain = _grown(r, axes, r.randint(1, 5))
        (test, is_same), shift = below_zero(index), r.randint(-2, 2)
        for values, sizes in _points(r, axes):
            expected = plain(values, sizes)
            assert index_value(index, values, sizes) == expected, index
            assert index.low is None or substitute(index.low, sizes) <= expected, index
            assert index.high is None or substitute(index.high, sizes) >= expected, index
            holds = test is None or index_value(test, values, sizes) < 0
            assert (holds == is_same) == (expected < 0), index
            assert follows(index + shift, index, expected < 0) in (None, expected + shift < 0)


def test_a_substitution_is_a_call():
    for r in map(random.Random, range(60)):
        axes, dims = axes_of(tuple(r.choices(DIMS, k=2)), "j"), tuple(r.choices(DIMS, k=2))
        index, plain = _grown(r, axes_of(dims), 3)
        arguments = tuple(_grown(r, axes, 2)[0] % dim for dim in dims)
        (moved,) = indices.substitution(axes_of(dims), arguments)((index,))
        for values, sizes in _points(r, axes):
            given = zip(axes_of(dims), arguments, strict=True)
            inner = {axis.digit: index_value(each, values, sizes) for axis, each in given}
            assert index_value(moved, values, sizes) == plain(inner, sizes), moved


@pytest.mark.parametrize("dims", [(2, 3, 4), (A, 1, 6), (A, B, 2), (3, A + 1, B, 2)], ids=str)
def test_counting_row_by_row_is_undone_to_the_letter(dims):
    assert unraveled(raveled(axes_of(dims), dims), dims) == axes_of(dims)
    flat = variable("flat")
    assert raveled(unraveled(flat, dims), dims) == flat


def test_an_index_into_a_dim_that_is_broadcast_is_0_where_that_is_1():
    (axis,) = axes_of((broadcast(A, B),))
    index = indices.spread(axis, A)
    assert [index_value(index, {axis.digit: 2}, {"a": a, "b": 3}) for a in (1, 3)] == [0, 2]
    assert indices.spread(axis, broadcast(A, B)) == axis
