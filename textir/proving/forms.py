"""The normal form of one element of a value.

It is a sum of `coefficient · Π atom[indices]`, or a choice between forms by a test. Products are
never multiplied out. The functions here make no atom; `arithmetic.py` has those that do.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from textir.proving.indices import Digit, Position, below_zero, follows, position
from textir.proving.tables import ONE, Coefficient

#: Two atoms are built in: whether their one index is negative, and that index as a number.
NEGATIVE, INDEX = 0, 1


class Access(NamedTuple):
    """An element of an atom, raised to a power."""

    atom: int
    indices: tuple[Position, ...]
    power: int = 1


Product: TypeAlias = tuple[Access, ...]
#: Sorted, and without zeros. The constant, whose product is empty, is first.
Summands: TypeAlias = tuple[tuple[Product, Coefficient], ...]


class Cases(NamedTuple):
    """Tests come in one order along each path, and none follows from an earlier one."""

    test: Access
    then: Normal
    otherwise: Normal


Normal: TypeAlias = Cases | Summands
ZERO: Summands = ()


def constant(coefficient: Coefficient) -> Summands:
    return (((), coefficient),) if coefficient.number else ZERO


TRUE = constant(ONE)


def of_access(access: Access, coefficient: Coefficient = ONE) -> Summands:
    return (((access,), coefficient),) if coefficient.number else ZERO


def of_index(index: Position) -> Summands:
    if not index.terms and isinstance(index.offset, int):
        return constant(Coefficient(index.offset))
    return of_access(Access(INDEX, (index,)))


def as_constant(form: Normal) -> Coefficient | None:
    if isinstance(form, Cases) or (form and form[-1][0]):
        return None
    return form[0][1] if form else Coefficient(0)


def as_number(form: Normal) -> float | None:
    found = as_constant(form)
    return None if found is None or found.entries else found.number


def as_access(form: Normal) -> Access | None:
    """Return the element of an atom that a form is, if it is no more."""
    if isinstance(form, Cases) or len(form) != 1 or form[0][1] != ONE or len(form[0][0]) != 1:
        return None
    return form[0][0][0] if form[0][0][0].power == 1 else None


def as_index(form: Normal) -> Position | None:
    if isinstance(number := as_number(form), int):
        return position(number)
    access = as_access(form)
    return access.indices[0] if access and access.atom == INDEX else None


def _access_order(access: Access) -> Any:
    return access.atom, access.power, [index.rank for index in access.indices]


def product_of(factors: Iterable[Access]) -> Product:
    """`x / x` stays, since it is not 1 where x is 0."""
    powers: dict[tuple[int, tuple[Position, ...], bool], int] = {}
    for atom, indices, power in factors:
        key = atom, indices, power > 0
        powers[key] = powers.get(key, 0) + power
    found = [Access(atom, indices, power) for (atom, indices, _), power in powers.items()]
    return tuple(sorted(found, key=_access_order) if len(found) > 1 else found)


def _summand_order(summand: tuple[Product, Coefficient]) -> Any:
    """Atoms come before indices, so that the order seldom depends on how the axes lie."""
    factors = summand[0]
    return [(f.atom, f.power) for f in factors], [[i.rank for i in f.indices] for f in factors]


def in_order(summands: Iterable[tuple[Product, Coefficient]]) -> Summands:
    found = [summand for summand in summands if summand[1].number]
    return tuple(sorted(found, key=_summand_order) if len(found) > 1 else found)


def leaves(form: Normal) -> Iterator[Summands]:
    if isinstance(form, Cases):
        yield from leaves(form.then)
        yield from leaves(form.otherwise)
    else:
        yield form


def leaf_count(form: Normal) -> int:
    return leaf_count(form.then) + leaf_count(form.otherwise) if isinstance(form, Cases) else 1


def accesses(form: Normal) -> Iterator[Access]:
    if isinstance(form, Cases):
        yield form.test
        yield from accesses(form.then)
        yield from accesses(form.otherwise)
    else:
        for factors, _ in form:
            yield from factors


def atoms_in(form: Normal) -> tuple[int, ...]:
    return tuple(access.atom for access in accesses(form))


def coefficients(form: Normal) -> list[Coefficient]:
    return [coefficient for leaf in leaves(form) for _, coefficient in leaf]


def indices_in(form: Normal) -> Iterator[Position]:
    for access in accesses(form):
        yield from access.indices
    for coefficient in coefficients(form):
        for entry in coefficient.entries:
            yield from entry.indices


def variables_of(form: Normal) -> set[Digit]:
    return {name for index in indices_in(form) for name in index.variables}


def outline(form: Normal) -> Hashable:
    """Return all of a form but its coefficients, which only a tolerance can compare."""
    if isinstance(form, Cases):
        return form.test, outline(form.then), outline(form.otherwise)
    return tuple([factors for factors, _ in form])


def is_constant(form: Normal) -> bool:
    """Whether it depends on nothing but its indices."""
    return all(access.atom == NEGATIVE for access in accesses(form))


def _decided(test: Access, known: Access, holds: bool) -> bool | None:
    if test == known:
        return holds
    if test.atom == known.atom == NEGATIVE:
        return follows(test.indices[0], known.indices[0], holds)
    return None


def given(form: Normal, known: Access, holds: bool) -> Normal:
    """Return what a form is where a test holds, or fails."""
    if not isinstance(form, Cases):
        return form
    if (answer := _decided(form.test, known, holds)) is not None:
        return given(form.then if answer else form.otherwise, known, holds)
    then, otherwise = given(form.then, known, holds), given(form.otherwise, known, holds)
    if then is form.then and otherwise is form.otherwise:
        return form
    return _reduced(form.test, then, otherwise)


def _reduced(test: Access, then: Normal, otherwise: Normal) -> Normal:
    """Leave a test out if one side serves for both, as where padding lies next to padding."""
    if given(otherwise, test, True) == then:
        return otherwise
    if given(then, test, False) == otherwise:
        return then
    return Cases(test, then, otherwise)


def _first_test(forms: Iterable[Normal]) -> Access | None:
    return min((f.test for f in forms if isinstance(f, Cases)), key=_access_order, default=None)


def select(test: Access, then: Normal, otherwise: Normal) -> Normal:
    if test.atom == NEGATIVE:
        index, is_same = below_zero(test.indices[0])
        then, otherwise = (then, otherwise) if is_same else (otherwise, then)
        if index is None:
            return then
        test = Access(NEGATIVE, (index,))
    then, otherwise = given(then, test, True), given(otherwise, test, False)
    first = _first_test((then, otherwise))
    if first is None or _access_order(test) < _access_order(first):
        return _reduced(test, then, otherwise)

    def side(holds: bool) -> Normal:
        yes, no = given(then, first, holds), given(otherwise, first, holds)
        answer = _decided(test, first, holds)
        return select(test, yes, no) if answer is None else yes if answer else no

    return _reduced(first, side(True), side(False))


def if_negative(index: Position, then: Normal, otherwise: Normal) -> Normal:
    return select(Access(NEGATIVE, (index,)), then, otherwise)


def by_cases(function: Callable[..., Normal], *forms: Normal) -> Normal:
    """Apply a function of sums to each case of some forms."""
    test = _first_test(forms)
    if test is None:
        return function(*forms)
    sides = (by_cases(function, *(given(f, test, holds) for f in forms)) for holds in (True, False))
    return select(test, *sides)
