"""Masks that are added to scores, which become a choice like those that a model tests."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import lru_cache

import numpy as np

from textir.ir import dtypes
from textir.proving import forms
from textir.proving.arithmetic import GROUPED, SEALED, Calculus
from textir.proving.constants import settled
from textir.proving.forms import TRUE, ZERO, Access, Normal, Summands, as_access, by_cases
from textir.proving.indices import axes_of
from textir.proving.pointwise import cast, compared, where
from textir.proving.proof import Assumption
from textir.proving.symbolic import Symbolic
from textir.proving.tables import Coefficient, Table, TableEntry

#: Integers with so large a factor in a score are there to hide keys.
_HIDING = 1e4 - 1
#: A larger constant is not looked at to see whether it is a mask.
_MAX_STORED = 1 << 22


def _kind(arithmetic: Calculus, access: Access) -> object:
    op: object = arithmetic.atoms[access.atom].op
    while isinstance(op, tuple):
        op = op[0]
    return op


def _as_given(arithmetic: Calculus, form: Normal) -> Access | None:
    """Return the element of an input of integers that a form is, but for casts."""
    while (access := as_access(form)) and _kind(arithmetic, access) == "cast":
        form = arithmetic.opened(access)[0]
    if access and _kind(arithmetic, access) == "input" and not arithmetic.atoms.is_data(form):
        return access
    return None


def _is_set(like: Symbolic, given: Access) -> Symbolic:
    return cast(like.like(forms.of_access(given), None, dtypes.INT64), dtypes.BOOL)


def is_given(mask: Symbolic) -> bool:
    return _as_given(mask.arithmetic, mask.form) is not None


def shown_by(mask: Symbolic, place: Hashable) -> Symbolic:
    """Return where a mask of integers is above 0."""
    arithmetic = mask.arithmetic

    def element(form: Summands) -> Normal:
        if given := _as_given(arithmetic, form):
            arithmetic.rely(Assumption.BINARY_MASKS, (place, forms.atoms_in(form)))
            return _is_set(mask, given).form
        return compared("<", mask.number(0), mask.like(form)).form

    return mask.each(element, elem_type=dtypes.BOOL)


def _is_sum(arithmetic: Calculus, factors: forms.Product) -> bool:
    if len(factors) != 1 or factors[0].power != 1:
        return False
    return (
        _kind(arithmetic, factors[0]) == GROUPED or arithmetic.atoms[factors[0].atom].op == SEALED
    )


def _integers_in(arithmetic: Calculus, form: Normal) -> Iterator[tuple[Access, float]]:
    """Yield the summands that are inputs of integers, with their factors."""
    for factors, c in () if isinstance(form, forms.Cases) else form:
        if c.entries or len(factors) != 1:
            continue
        if _is_sum(arithmetic, factors):
            inner = _integers_in(arithmetic, arithmetic.opened(factors[0])[0])
            yield from ((access, factor * c.number) for access, factor in inner)
        elif _as_given(arithmetic, forms.of_access(factors[0])):
            yield factors[0], c.number


def _with(arithmetic: Calculus, form: Normal, mask: Access, value: Summands) -> Normal:
    """Return a sum with a number in the place of a mask."""
    if isinstance(form, forms.Cases):
        return form
    total: Normal = ZERO
    for factors, c in form:
        inner: Normal | None = value if factors == (mask,) else None
        if _is_sum(arithmetic, factors):
            whole = arithmetic.opened(factors[0])[0]
            if any(found == mask for found, _ in _integers_in(arithmetic, whole)):
                inner = _with(arithmetic, whole, mask, value)
        own: Normal = ((factors, c),)
        if inner is not None:
            own = by_cases(arithmetic.multiply, inner, forms.constant(c))
        total = by_cases(arithmetic.add, total, own)
    return total


def by_mask(scores: Symbolic) -> Symbolic:
    """Take `score + (1 - mask) * -10000` by the two values that a mask has."""
    arithmetic = scores.arithmetic

    def element(form: Summands) -> Normal:
        mask = next((m for m, factor in _integers_in(arithmetic, form) if factor >= _HIDING), None)
        given = mask and _as_given(arithmetic, forms.of_access(mask))
        if not (mask and given):
            return form
        shown, hidden = (scores.like(_with(arithmetic, form, mask, v)) for v in (TRUE, ZERO))
        return where(_is_set(scores, given), shown, hidden).form

    return scores.each(element)


@lru_cache(maxsize=16)
def _filler_in(table: Table) -> Coefficient | None:
    """Return the one value of a table besides 0, if it has no more and that one hides a key."""
    first = table.read([np.array(0)] * len(table.dims))[0]
    if table.count > _MAX_STORED or -_HIDING < first != 0:
        return None
    values, slack = table.whole()
    place = np.unravel_index(values.argmin(), table.dims)
    if values[place] > -_HIDING or not np.isin(values, (0, values[place])).all():
        return None
    return Coefficient(float(values[place]), float(slack[place]))


def by_stored_mask(scores: Symbolic) -> Symbolic:
    """Take `score + mask` by the two values that a constant mask has."""
    arithmetic = scores.arithmetic

    def element(form: Summands) -> Normal:
        whole: Normal = form
        if len(form) == 1 and _is_sum(arithmetic, form[0][0]):
            inner = arithmetic.opened(form[0][0][0])[0]
            whole = by_cases(arithmetic.multiply, inner, forms.constant(form[0][1]))
        if isinstance(whole, forms.Cases) or not whole or whole[0][0]:
            return form
        mask, rest = whole[0][1], scores.like(whole[1:])
        filler = len(mask.entries) == 1 and mask.number == 1 and _filler_in(mask.entries[0].table)
        if not filler:
            return form
        ((table, places),) = mask.entries
        own = Coefficient(1, 0, (TableEntry(table, axes_of(table.dims)),))
        shown = settled(compared("==", scores.like(forms.constant(own), table.dims), 0))
        shown = shown.like(shown.at(places), scores.dims)
        return where(shown, rest, rest + scores.like(forms.constant(filler), ())).form

    return scores.each(element)
