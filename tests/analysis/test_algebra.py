"""Sizes compute as Python's integers do, have one spelling, and are read back from it."""

import itertools
import operator
import random
from contextlib import suppress

import pytest

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import at_least, bounds, is_unnamed, named, substitute
from textir.analysis.sizes.demands import AT_LEAST, BROADCASTS, EQUAL, Demand
from textir.analysis.sizes.reading import declared_form, names_in, read_size

A, B, C = map(named, "abc")
POINTS = [dict(zip("abc", p, strict=True)) for p in itertools.product([0, 1, 2, 7], repeat=3)]


def broadcast(x, y):
    if min(x, y) < 0 or (x != y and 1 not in (x, y)):
        raise ZeroDivisionError  # no size, as after a division by zero
    return y if x == 1 else x


def our_broadcast(x, y):
    return algebra.broadcast(algebra.as_size(x), algebra.as_size(y))


OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul) * 2),
    *((op, op) for op in (operator.floordiv, operator.floordiv, operator.mod)),
    (algebra.minimum, min),
    (algebra.maximum, max),
    (our_broadcast, broadcast),
    (lambda x, y: algebra.is_zero(x - y), lambda x, y: int(x == y)),
    (lambda x, y: algebra.is_negative(x - y), lambda x, y: int(x < y)),
    (lambda x, y: algebra.choose(algebra.is_zero(x), y, x), lambda x, y: x or y),
    (lambda x, y: algebra.choose(algebra.is_negative(x), x + y, x), lambda x, y: x + y * (x < 0)),
]


def random_size(r, depth):
    """Return a size, and its value at each of the points where it has one."""
    if not depth or r.random() < 0.15:
        leaf = r.choice([A, A, B, C, r.randint(-3, 8), 2])
        return leaf, {i: point.get(leaf, leaf) for i, point in enumerate(POINTS)}
    (x, xs), (y, ys) = random_size(r, depth - 1), random_size(r, r.randrange(depth))
    ours, theirs = r.choice(OPERATIONS)
    values = {}
    for i in xs.keys() & ys.keys():
        with suppress(ZeroDivisionError):
            values[i] = theirs(xs[i], ys[i])
    return (ours(x, y), values) if values else (x, xs)


@pytest.mark.parametrize("seed", range(4))
def test_every_rewrite_keeps_the_value(seed):
    r = random.Random(seed)
    for _ in range(120):
        (size, values), (other, others) = random_size(r, 4), random_size(r, 2)
        if is_unnamed(size):
            continue
        least, most = bounds(size)
        for i in r.sample(sorted(values), min(len(values), 12)):
            assert substitute(size, POINTS[i]) == values[i], (size, POINTS[i])
        assert all(least <= value <= most for value in values.values()), size
        if at_least(size, other):
            assert all(values[i] >= others[i] for i in values.keys() & others.keys()), (size, other)
        if isinstance(size, str):
            read = read_size(str(size))
            assert all(substitute(read, POINTS[i]) == values[i] for i in sorted(values)[::9]), size


@pytest.mark.parametrize(
    ("size", "text"),
    [
        ((A + 1) - 1, "a"),
        (B + A, "a + b"),
        (2 * (A + B) * 3 // 6, "a + b"),
        ((A * B * 64 + C * B * 64) // (A + C), "64*b"),
        (((A + 1) // 2 + 1) // 2, "(a + 3) // 4"),
        (A - A // 8 * 8, "a % 8"),
        (A % 8 + 8 * (A // 8), "a"),
        (algebra.minimum(A + B, A), "a"),
        (algebra.maximum(A // 2, A, 0), "a"),
        (algebra.broadcast(algebra.minimum(A, 512), A), "a"),
        (algebra.broadcast(B, A, 1), "broadcast(a, b)"),
        (algebra.is_zero(-2 * A), "(a == 0)"),
        (A // 2 * 2, "2*(a // 2)"),
    ],
)
def test_one_spelling(size, text):
    assert str(size) == text
    assert read_size(text) == size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("b+a", A + B),
        ("floor(a/2 - 1/2) + 1", (A + 1) // 2),
        ("ceiling(a/4)", (A + 3) // 4),
        ("Min(512, a)", algebra.minimum(A, 512)),
        ("((a//2)) + Mod(b, 3)", A // 2 + B % 3),
        ("a**2", A * A),
        ("(p2o.Dim.1 + 3) // 8", (named("p2o.Dim.1") + 3) // 8),
        ("batch size*in", named("batch size") * named("in")),
    ],
)
def test_what_exporters_write(text, size):
    assert read_size(text) == size


@pytest.mark.parametrize(
    "name",
    ["a/2", "1", "a +", "a // 0", "f(a)", "a'b\\", "a\nb", "[" * 300, "a" + "+a" * 9999, "9**9**9"],
    ids=lambda name: ascii(name[:12]),
)
def test_any_other_name_is_a_variable_of_its_own(name):
    size = read_size(name)
    assert declared_form(size) == name
    assert names_in(size) == {name}
    if len(name) < 500:
        assert read_size(str(size + A)) == size + A


def test_a_size_does_not_grow_without_bound():
    size = A
    for turn in range(200):
        size = size * (B + turn) + size // 3
        assert len(size) < 2000
    assert is_unnamed(size)


@pytest.mark.parametrize(
    ("demand", "text", "holds"),
    [
        (Demand(AT_LEAST, (A + 3) // 4 - 2, 0), "a must be at least 5", None),
        (Demand(EQUAL, 3, C), "c must be 3", None),
        (Demand(EQUAL, 2 * A + B, B + 2 * C), "a must be c", None),
        (Demand(BROADCASTS, algebra.minimum(A, 512), A), "a must be at most 512", None),
        (Demand(BROADCASTS, algebra.minimum(A, 1), A), "min(a, 1) must broadcast with a", None),
        (Demand(BROADCASTS, A + 2, A + 3), "a + 2 must broadcast with a + 3", False),
        (Demand(BROADCASTS, A + 1, A + 2), "a + 1 must broadcast with a + 2", None),
    ],
)
def test_a_demand_in_its_simplest_form_says_the_same(demand, text, holds):
    simple = demand.simplified()
    assert (str(simple), simple.holds()) == (text, holds)
    for point in [*POINTS, {"a": 5, "b": 0, "c": 3}, {"a": 513, "b": 0, "c": 3}]:
        assert simple.holds(point) == demand.holds(point)
