"""The atoms of both models: all that is no sum, product or choice. Equal ones get one number.

They are looked up by their structure, and their coefficients are then compared as numbers.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from textir.ir.dtypes import ELEMENT_TYPES
from textir.proving.agreement import Factors, Slot, SlotComparison, lenient, paired
from textir.proving.forms import (
    Access,
    Cases,
    Normal,
    accesses,
    coefficients,
    if_negative,
    in_order,
    leaves,
    of_access,
    outline,
    product_of,
    variables_of,
)
from textir.proving.indices import Digit, Position, linear, substitution
from textir.proving.parameters import COLUMN, Abstraction, parameter
from textir.proving.tables import ONE, SMALL, Coefficient, ComputedTable, Table, TableEntry

#: A weight is looked for at no more places within a joined one, and among no more rivals.
_MAX_OFFSETS, _MAX_RIVALS = 64, 128
#: No more slack passes from one atom to the next, so that it cannot grow with the depth.
_PASSED_SLACK = 2.0**-21


(_COLUMN,) = COLUMN.variables


class OutOfTime(Exception):
    """The time for a proof is up."""


class Linearity(Enum):
    """How an atom's value follows the coefficients of its first operand."""

    SMOOTH = auto()
    #: It jumps, so that the last digit of a threshold counts.
    JUMPING = auto()
    #: A factor of the operand is one of the result.
    LINEAR = auto()
    #: That holds for a positive factor.
    POSITIVE = auto()


_SCALING = Linearity.LINEAR, Linearity.POSITIVE


@dataclass(slots=True)
class Application:
    """An operation on forms, which are written in its parameters, its column and bound indices."""

    op: Hashable
    operands: tuple[Normal, ...] = ()
    parameters: int = 0
    columns: int = 1
    #: How many atoms lie between it and the inputs.
    depth: int = 0
    #: Whether it stems from a float input or a weight, rather than from sizes and positions.
    is_data: bool = False
    is_nonnegative: bool = False
    is_positive: bool = False
    #: Whether finite inputs can make it NaN or infinite, in exact arithmetic too.
    is_partial: bool = False
    #: Whether -inf in its operand only marks what it leaves out, as a mask does.
    hides_infinity: bool = False
    #: Whether it stems from a Softmax of which data may mask a whole row.
    has_masked_rows: bool = False
    #: An element type that holds its values exactly, if one is known.
    held_by: int = 0
    #: It only holds its first operand in another form, so it is no more new or deep than that.
    is_transient: bool = False


class _Columns(NamedTuple):
    """Columns up to `end` are those of an atom, from `shift` further on, times a factor."""

    end: int
    atom: int
    shift: int = 0
    factor: Coefficient = ONE


class Atoms:
    """The old model's atoms come first. Those from `first_new` on are the new one's alone."""

    def __init__(self, deadline: float = math.inf) -> None:
        # The only indices that a float is made of are sizes.
        self.items = [Application("negative"), Application("index", is_positive=True)]
        self.first_new = math.inf
        self.ignores_rounding = False
        self._deadline = deadline
        self._tables: dict[Hashable, Table] = {}
        self._buckets: dict[Hashable, list[int]] = defaultdict(list)
        self._rivals: dict[int, list[int]] = {}
        self._exact: dict[Hashable, int] = {}
        self._runs: dict[Hashable, list[_Columns]] = {}

    def __getitem__(self, atom: int) -> Application:
        return self.items[atom]

    def tick(self) -> None:
        if time.process_time() > self._deadline:
            raise OutOfTime

    def table(self, table: Table) -> Table:
        """Return the one table with this one's key."""
        table.serial = len(self._tables)
        return self._tables.setdefault(table.key, table)

    def has_new(self, form: Normal) -> bool:
        new = (self.items[a.atom] for a in accesses(form) if a.atom >= self.first_new)
        return any(not atom.is_transient or self.has_new(atom.operands[0]) for atom in new)

    def depth(self, form: Normal) -> int:
        return max((self.items[access.atom].depth for access in accesses(form)), default=0)

    def is_data(self, form: Normal) -> bool:
        return any(self.items[access.atom].is_data for access in accesses(form))

    def has_masked_rows(self, form: Normal) -> bool:
        return any(self.items[access.atom].has_masked_rows for access in accesses(form))

    def is_partial(self, form: Normal) -> bool:
        """Whether it may be no finite number. A large table is taken to hold none but those."""
        return not all(c.is_finite for c in coefficients(form)) or self._has_partial(form)

    def _has_partial(self, form: Normal) -> bool:
        return any(
            self[f.atom].is_partial or (f.power < 0 and not self[f.atom].is_positive)
            for leaf in leaves(form)
            for factors, _ in leaf
            for f in factors
        )

    def are_equal(self, new: Normal, old: Normal) -> bool:
        """Whether two forms are equal at all values of their variables."""
        if new == old:
            return True
        if outline(new) != outline(old):
            return False
        return self._compared(new, old).are_equal([*map(lenient, paired(new, old))])

    def are_near(self, new: Normal, old: Normal) -> bool:
        """Whether two forms look as if only their weights had been tuned."""
        return outline(new) == outline(old) and self._compared(new, old).are_near(paired(new, old))

    def untuned(self, form: Normal) -> Normal:
        """Return a sum in which an old atom stands for each new one of near weights."""
        if isinstance(form, Cases):
            return form
        return in_order(
            (product_of(f._replace(atom=self._untuned(f.atom)) for f in factors), coefficient)
            for factors, coefficient in form
        )

    def _untuned(self, atom: int) -> int:
        for rival in self._rivals[atom][:_MAX_RIVALS] if atom >= self.first_new else ():
            if rival < self.first_new and self[rival].columns == self[atom].columns:
                if all(map(self.are_near, self[atom].operands, self[rival].operands)):
                    return rival
        return atom

    def _compared(self, new: Normal, old: Normal) -> SlotComparison:
        spans = {v: linear(((v, 1),)).span for v in variables_of(new) | variables_of(old)}
        return SlotComparison(spans, self.tick)

    def apply(
        self,
        op: Hashable,
        operands: Sequence[Normal] = (),
        *,
        at: Sequence[Position] = (),
        bound: Sequence[Position] = (),
        linearity: Linearity = Linearity.SMOOTH,
        only_old: bool = False,
        **traits: Any,
    ) -> Normal:
        """Return the form of an operation's result `at` some indices, by an old atom if one fits.

        It looks at its operands at all values of the `bound` variables. `traits` are the fields of
        a new `Application`. With `only_old`, a LookupError is raised instead of making one.
        """
        held = frozenset(v for index in bound for v in index.variables)
        found = Abstraction(operands, at, held)
        arguments, inner = tuple(found.arguments), found.operands
        bucket = op, tuple(bound), len(at), len(arguments), found.columns > 1, *map(outline, inner)
        exact = bucket, inner, found.columns
        if (atom := self._exact.get(exact)) is not None:
            runs = [_Columns(found.columns, atom)]
        elif not (runs := self._alike(bucket, found, held, linearity)):
            runs = [_Columns(found.columns, len(self.items))]
            if not only_old:
                self._exact[exact] = len(self.items)
                self._buckets[bucket].append(len(self.items))
                self._rivals[len(self.items)] = self._buckets[bucket]
                self._add(Application(op, inner, len(arguments), found.columns, **traits))
        if only_old and runs[0].atom >= min(self.first_new, len(self.items)):
            raise LookupError
        outer = substitution(
            (*map(parameter, range(len(arguments))), COLUMN), (*arguments, found.column)
        )
        form: Normal = ()
        for run in reversed(runs):
            column = (found.column + run.shift,) if found.columns > 1 else ()
            entries = tuple(
                TableEntry(table, outer(indices)) for table, indices in run.factor.entries
            )
            own = of_access(
                Access(run.atom, arguments + column), run.factor._replace(entries=entries)
            )
            form = own if run is runs[-1] else if_negative(found.column - run.end, own, form)
        return form

    def _add(self, atom: Application) -> None:
        atom.depth = max(map(self.depth, atom.operands), default=0) + (not atom.is_transient)
        atom.is_data = atom.is_data or any(map(self.is_data, atom.operands))
        is_whole = atom.held_by and not ELEMENT_TYPES[atom.held_by].is_float
        atom.is_partial |= not is_whole and any(map(self._has_partial, atom.operands))
        for c in coefficients(atom.operands[0]) if atom.operands and not is_whole else ():
            atom.is_partial |= not (c.is_finite_or_hidden if atom.hides_infinity else c.is_finite)
        atom.has_masked_rows |= any(map(self.has_masked_rows, atom.operands))
        self.items.append(atom)

    def _alike(
        self, bucket: Hashable, found: Abstraction, held: frozenset[Digit], linearity: Linearity
    ) -> list[_Columns]:
        """Return the known atoms that make up all columns of a new one, or nothing."""
        rivals = self._buckets.get(bucket, [])[:_MAX_RIVALS]
        if any(
            e.table.count > SMALL for f in found.operands for c in coefficients(f) for e in c[2]
        ):
            # A model's own large weights are not held against each other.
            rivals = [atom for atom in rivals if atom < self.first_new < math.inf]
        if not rivals:
            return []
        spans: dict[Any, tuple[float, float]] = {v: linear(((v, 1),)).span for v in held}
        spans |= {parameter(slot).digit: index.span for slot, index in enumerate(found.arguments)}
        key = bucket, found.operands, found.columns, tuple(spans.items())
        if key in self._runs:
            return self._runs[key]
        runs: list[_Columns] = []
        while (start := runs[-1].end if runs else 0) < found.columns:
            search = self._matches(found, start, rivals, spans, held, linearity)
            if (run := next(search, None)) is None:
                return []
            runs.append(run)
        self._runs[key] = runs
        return runs

    def _matches(
        self,
        found: Abstraction,
        start: int,
        rivals: list[int],
        spans: dict[Any, tuple[float, float]],
        held: frozenset[Digit],
        linearity: Linearity,
    ) -> Iterator[_Columns]:
        """Yield the atoms that have the columns from `start` on; first those without a factor."""
        left = found.columns - start
        # A scale that is a little off is a factor, though it may move no weight by a whole step.
        tries = [(False, False), (True, False)] if linearity in _SCALING else []
        if self.ignores_rounding or not tries:
            tries.append((False, self.ignores_rounding))
        for scales, is_lenient in tries:
            for atom in sorted(rivals, key=lambda rival: self[rival].columns != left):
                columns = self[atom].columns
                end = start + min(left, columns)
                compared = SlotComparison(spans | {_COLUMN: (start, end - 1)}, self.tick)
                offsets = range(0, max(columns - left, 0) + 1, math.gcd(columns, left))
                for shift in (offset - start for offset in offsets[:_MAX_OFFSETS]):
                    first, *others = [*_slots(found.operands, self[atom].operands, shift)] or [[]]
                    fixed = [slot for slots in others for slot in slots] + ([] if scales else first)
                    fixed = [*map(lenient, fixed)] if is_lenient else fixed
                    if not compared.are_equal(fixed, linearity is Linearity.JUMPING):
                        continue
                    if not scales:
                        yield _Columns(end, atom, shift)
                    elif factors := compared.factors(first, held):
                        if linearity is Linearity.LINEAR or np.all(factors.values > 0):
                            yield _Columns(end, atom, shift, self._as_coefficient(factors))

    def _as_coefficient(self, factors: Factors) -> Coefficient:
        values, slack, box = factors
        # Where any factor does, the atom is 0. Where 0 does, the new coefficients are too tiny.
        passed = abs(values) * _PASSED_SLACK
        if self.ignores_rounding:  # rounded weights tell a factor only roughly
            passed = np.maximum(passed, slack)
        slack = np.where(slack >= abs(values), slack, passed)
        if not box:
            return Coefficient(float(values), float(slack) if math.isfinite(slack) else 0)
        kept = {name: extent for name, extent in box.items() if len(extent) > 1}
        dims = [len(extent) for extent in kept.values()]
        values, slack = values.reshape(dims), slack.reshape(dims)
        table = ComputedTable(object(), dims, lambda at: (values[tuple(at)], slack[tuple(at)]))
        indices = tuple(linear(((name, 1),), -extent.start) for name, extent in kept.items())
        return Coefficient(1, 0, (TableEntry(self.table(table), indices),))


def _slots(new: Sequence[Normal], old: Sequence[Normal], shift: int) -> Iterator[list[Slot]]:
    """Yield the pairs of coefficients of each operand, with the old columns shifted."""
    moved = substitution((COLUMN,), (COLUMN + shift,))
    for ours, theirs in zip(new, old, strict=True):
        slots = paired(ours, theirs)
        if moved:
            slots = [
                (a, b._replace(entries=tuple(TableEntry(t, moved(i)) for t, i in b[2])))
                for a, b in slots
            ]
        yield slots
