"""Takes the indices out of a form, so that one atom serves it however its result is laid out.

`exp(x[b, 64*h + d])` becomes the atom `exp(x[p0, p1])`, read at `(b, 64*h + d)`. Indices that only
tables read, as the columns of a weight are, become one more: the column.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from textir.analysis.sizes.algebra import Term, terms_of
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
    weighted,
)
from textir.proving.tables import Coefficient, TableEntry

Terms = tuple[tuple[Digit, Term], ...]


def parameter(slot: int) -> Position:
    return variable(f"p{slot}")


COLUMN = variable("column")


@lru_cache(maxsize=1 << 14)
def primitive_of(terms: Terms) -> tuple[Terms, int]:
    """Return terms without a common factor, the last of them positive, and that factor."""
    numbers = [number for _, c in terms[::-1] for _, number in terms_of(c)] or [1]
    scale = math.gcd(*numbers) * (1 if numbers[0] > 0 else -1)
    return tuple((digit, c // scale) for digit, c in terms), scale


class Abstraction:
    """`operands` are the forms in terms of parameters, for which `arguments` are the indices.

    `leading` indices come first, whether or not the forms use them. `bound` variables stay.
    """

    def __init__(
        self, forms: Sequence[Normal], leading: Sequence[Position], bound: frozenset[Digit]
    ) -> None:
        self._bound = bound
        self.arguments = list(leading)
        #: For the terms of an argument, what they sum up to in terms of its parameter.
        self._sums: dict[Terms, Position] = {}
        #: Indices that are multiples of each other share one argument, up to a shift.
        self._units: dict[Terms, list[Terms]] = {}
        wanted = dict.fromkeys(access.indices for form in forms for access in accesses(form))
        self._choose_arguments([p for indices in wanted for i in indices for p in self._free(i)])
        self._inner = {indices: tuple(map(self._of_data, indices)) for indices in wanted}
        self.column, self.columns = position(0), 1
        self._of_tables: dict[tuple[Position, ...], tuple[Position, ...]] = {}
        entries = [e for form in forms for c in coefficients(form) for e in c.entries]
        if entries:
            self._place_tables(entries, not any(isinstance(form, Cases) for form in forms))
        self.operands = tuple(map(self._rewritten, forms))

    def _parts(self, index: Position) -> tuple[Terms, Terms]:
        """Return the terms that hold a bound variable, and the others."""
        if self._bound.isdisjoint(index.variables):
            return (), index.terms
        held = tuple(term for term in index.terms if not self._bound.isdisjoint(term[0].variables))
        return held, tuple(term for term in index.terms if term not in held)

    def _free(self, index: Position) -> Iterator[Position]:
        """Yield the parts of an index that no bound variable has a say in."""
        held, free = self._parts(index)
        if free or not held:
            yield linear(free, index.offset) if held else index
        for digit, _ in held:
            if digit.operand:
                yield from self._free(digit.operand)

    def _choose_arguments(self, parts: list[Position]) -> None:
        for slot, index in enumerate(self.arguments):
            if index.terms and self._of_terms(index.terms) is None:
                self._adopt(index, slot)
        groups: dict[Terms, list[Position]] = {}
        for index in dict.fromkeys(parts):
            if not index.terms or self._of_terms(index.terms) is None:
                groups.setdefault(primitive_of(index.terms)[0], []).append(index)
        for terms, group in groups.items():
            unit = math.gcd(*(primitive_of(index.terms)[1] for index in group))
            finest = (index for index in group if abs(primitive_of(index.terms)[1]) == unit)
            self.arguments.append(next(finest, linear(terms) * unit))
            self._adopt(self.arguments[-1], len(self.arguments) - 1)

    def _adopt(self, argument: Position, slot: int) -> None:
        self._sums[argument.terms] = parameter(slot) - argument.offset
        self._units.setdefault(primitive_of(argument.terms)[0], []).append(argument.terms)

    def _of_terms(self, terms: Terms) -> Position | None:
        """Return a sum in terms of the parameters, if it is a multiple of an argument's."""
        primitive, scale = primitive_of(terms)
        for unit in self._units.get(primitive, ()):
            if scale % (step := primitive_of(unit)[1]) == 0:
                return self._sums[unit] * (scale // step)
        return None

    def _of_data(self, index: Position) -> Position:
        held, free = self._parts(index)
        inner = position(index.offset)
        if free or not held:
            inner += self._of_terms(free) or 0
        for digit, c in held:
            own = rebuilt(digit, self._of_data(digit.operand)) if digit.operand else None
            inner += own * c if own else linear(((digit, c),))
        return inner

    @cached_property
    def _solved(self) -> dict[Digit, Position]:
        """The digits that follow from the parameters, as `h` and `d` do from `64*h + d`."""
        solved: dict[Digit, Position] = {}
        for terms, total in sorted(self._sums.items(), key=lambda item: len(item[0])):
            total -= weighted((solved[d], c) for d, c in terms if d in solved)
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
        if free and (own := self._of_terms(free)) is not None:
            return inner + own
        left = []
        for digit, c in free:
            if (own := self._in_parameters(digit)) is None:
                left.append((digit, c))
            else:
                inner += own * c
        terms, scale = primitive_of(tuple(left))
        return inner + columns.setdefault(terms, position(0)) * scale if left else inner

    def _in_parameters(self, digit: Digit) -> Position | None:
        if digit in self._solved or digit.operand is None:
            return self._solved.get(digit)
        unknown: dict[Terms, Position] = {}
        operand = self._split(digit.operand, unknown)
        return None if unknown else rebuilt(digit, operand)

    def _place_tables(self, entries: Sequence[TableEntry], are_all_read: bool) -> None:
        wanted = dict.fromkeys(entry.indices for entry in entries)
        columns: dict[Terms, Position] = {}
        for index in (index for indices in wanted for index in indices):
            self._split(index, columns)
        lows, extents = {}, []
        for terms in columns:
            low, high = linear(terms).span
            # Within one case of a choice, an index has a smaller range than it seems to.
            for table, indices in entries if are_all_read and math.isfinite(high - low) else ():
                for index, dim in zip(indices, table.dims, strict=True):
                    if index.terms == terms and isinstance(shift := index.offset, int):
                        if -shift <= high and low < dim - shift:
                            low, high = max(low, -shift), min(high, dim - 1 - shift)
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
        entries = (TableEntry(table, self._of_tables[indices]) for table, indices in old.entries)
        return Coefficient(old.number, old.slack, tuple(entries))

    def _rewritten(self, form: Normal) -> Normal:
        if isinstance(form, Cases):
            sides = map(self._rewritten, form[1:])
            return Cases(self._access(form.test), *sides)
        return tuple([(tuple(map(self._access, f)), self._coefficient(c)) for f, c in form])
