"""Takes the indices out of a form, so that one atom serves it however its result is laid out.

`exp(x[b, 64*h + d])` becomes the atom `exp(x[p0, p1])`, read at `(b, 64*h + d)`. Indices that only
tables read, as the columns of a weight are, become one more: the column.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from textir.analysis.sizes.algebra import Term
from textir.proving.forms import Access, Cases, Normal, accesses, coefficients
from textir.proving.indices import (
    Digit,
    Position,
    linear,
    position,
    raveled,
    rebuilt,
    unraveled,
    variable,
)
from textir.proving.tables import Coefficient, Entry

Terms = tuple[tuple[Digit, Term], ...]


def parameter(slot: int) -> Position:
    return variable(f"p{slot}")


COLUMN = variable("column")


class Abstraction:
    """`operands` are the forms in terms of parameters, for which `arguments` are the indices.

    `leading` indices come first, whether or not the forms use them. `bound` variables stay.
    """

    def __init__(
        self, forms: Sequence[Normal], leading: Sequence[Position], bound: frozenset[Digit]
    ) -> None:
        self._bound = bound
        self.arguments = list(leading)
        #: For the terms of an index, what they sum up to in terms of the parameters.
        self._sums: dict[Terms, Position] = {}
        self._inner: dict[tuple[Position, ...], tuple[Position, ...]] = {}
        for slot, index in enumerate(leading):
            if index.terms:
                self._sums.setdefault(index.terms, parameter(slot) - index.offset)
        for access in (access for form in forms for access in accesses(form)):
            if access.indices not in self._inner:
                self._inner[access.indices] = tuple(map(self._of_data, access.indices))
        self.column, self.columns = position(0), 1
        self._of_tables: dict[tuple[Position, ...], tuple[Position, ...]] = {}
        entries = [e for form in forms for c in coefficients(form) for e in c.entries]
        if entries:
            self._place_tables(entries)
        self.operands = tuple(map(self._rewritten, forms))

    def _parts(self, index: Position) -> tuple[Terms, Terms]:
        """Return the terms that hold a bound variable, and the others."""
        if self._bound.isdisjoint(index.variables):
            return (), index.terms
        held = tuple(term for term in index.terms if not self._bound.isdisjoint(term[0].variables))
        return held, tuple(term for term in index.terms if term not in held)

    def _of_data(self, index: Position) -> Position:
        held, free = self._parts(index)
        inner = position(index.offset)
        if free or not held:
            if free not in self._sums:
                self._sums[free] = parameter(len(self.arguments)) - index.offset
                self.arguments.append(linear(free, index.offset))
            inner += self._sums[free]
        for digit, c in held:
            own = rebuilt(digit, self._of_data(digit.operand)) if digit.operand else None
            inner += own * c if own else linear(((digit, c),))
        return inner

    @cached_property
    def _solved(self) -> dict[Digit, Position]:
        """The digits that follow from the parameters, as `h` and `d` do from `64*h + d`."""
        solved: dict[Digit, Position] = {}
        for terms, total in sorted(self._sums.items(), key=lambda item: len(item[0])):
            total = sum((solved[d] * -c for d, c in terms if d in solved), total)
            unknown = [(c, d) for d, c in terms if d not in solved and isinstance(c, int) and c > 0]
            if len(unknown) + sum(digit in solved for digit, _ in terms) < len(terms):
                continue
            unknown.sort(reverse=True)
            found = {}
            for place, (step, digit) in enumerate(unknown):
                low, high = linear(tuple(sorted((d, c) for c, d in unknown[place + 1 :]))).span
                if low < 0 or high >= step:
                    break
                found[digit], total = total // step, total % step
            else:
                solved |= found
        return solved

    def _split(self, index: Position, columns: dict[Terms, Position]) -> Position:
        """Return a table's index in terms of the parameters, and of `columns` for what is left."""
        held, free = self._parts(index)
        inner = position(index.offset)
        for digit, c in held:
            own = rebuilt(digit, self._split(digit.operand, columns)) if digit.operand else None
            inner += own * c if own else linear(((digit, c),))
        if free and free in self._sums:
            return inner + self._sums[free]
        left = []
        for digit, c in free:
            if (own := self._in_parameters(digit)) is None:
                left.append((digit, c))
            else:
                inner += own * c
        return inner + columns.setdefault(tuple(left), position(0)) if left else inner

    def _in_parameters(self, digit: Digit) -> Position | None:
        if digit in self._solved or digit.operand is None:
            return self._solved.get(digit)
        unknown: dict[Terms, Position] = {}
        operand = self._split(digit.operand, unknown)
        return None if unknown else rebuilt(digit, operand)

    def _place_tables(self, entries: Iterable[Entry]) -> None:
        wanted = dict.fromkeys(entry.indices for entry in entries)
        columns: dict[Terms, Position] = {}
        for index in (index for indices in wanted for index in indices):
            self._split(index, columns)
        lows, extents = {}, []
        for terms in columns:
            low, high = linear(terms).span
            if math.isfinite(high - low):
                lows[terms] = int(low)
                extents.append(int(high - low) + 1)
            else:
                columns[terms] = parameter(len(self.arguments))
                self.arguments.append(linear(terms))
        self.columns = math.prod(extents)
        self.column = raveled([linear(terms, -low) for terms, low in lows.items()], extents)
        for (terms, least), own in zip(lows.items(), unraveled(COLUMN, extents), strict=True):
            columns[terms] = own + least
        self._of_tables = {i: tuple(self._split(index, columns) for index in i) for i in wanted}

    def _access(self, access: Access) -> Access:
        return Access(access.atom, self._inner[access.indices], access.power)

    def _coefficient(self, old: Coefficient) -> Coefficient:
        if not old.entries:
            return old
        entries = (Entry(table, self._of_tables[indices]) for table, indices in old.entries)
        return Coefficient(old.number, old.slack, tuple(entries))

    def _rewritten(self, form: Normal) -> Normal:
        if isinstance(form, Cases):
            sides = map(self._rewritten, form[1:])
            return Cases(self._access(form.test), *sides)
        return tuple([(tuple(map(self._access, f)), self._coefficient(c)) for f, c in form])
