"""Whether coefficients are equal to within rounding, or are so up to a factor."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from textir.proving.forms import Normal, leaves
from textir.proving.indices import Digit
from textir.proving.tables import (
    SMALL,
    Coefficient,
    ComputedTable,
    Rough,
    StoredTable,
    TableEntry,
    blocks,
)
from textir.proving.transposed import is_transposed

#: This many entries are compared at a time. A first look takes a corner with the shorter sides.
_BLOCK, _CORNER = 1 << 19, 12
#: Factors are looked for at no more places than this.
_MAX_FACTORS = 1 << 20
#: A bias may have lost so much to cancelling. Its summands were at most so many times the median.
_CANCELLED, _OUTLIER = 2.0**16, 16
#: A tuned weight has moved by no more than this share of itself.
_NEAR = 0.25
#: What float64 loses in working out a coefficient.
_NOISE = 2.0**-50

#: From which number to which each variable runs. The ends may be infinite.
Spans = Mapping[Digit, tuple[float, float]]
#: A new coefficient, and the one that it is held against.
Slot = tuple[Coefficient, Coefficient]


class Factors(NamedTuple):
    """What the new coefficients are times the old, for each value of some variables."""

    values: Any
    slack: Any
    box: dict[Digit, range]


def paired(new: Normal, old: Normal) -> list[Slot]:
    """Return the coefficients of two forms of one outline."""
    slots = []
    for ours, theirs in zip(leaves(new), leaves(old), strict=True):
        for (factors, a), (_, b) in zip(ours, theirs, strict=True):
            is_bias = not factors and len(ours) > 1 and a != b and _are_folded_apart(a, b)
            slots.append((_as_bias(a), b) if is_bias else (_beside(a, b), _beside(b, a)))
    return slots


def _beside(one: Coefficient, other: Coefficient) -> Coefficient:
    if not (one.entries and other.entries):
        return one
    partners = {entry.indices: entry.table for entry in other.entries if entry not in one.entries}
    entries = (TableEntry(t.beside(partners[i]) if i in partners else t, i) for t, i in one.entries)
    return one._replace(entries=tuple(entries))


def _are_folded_apart(*both: Coefficient) -> bool:
    """Whether two stored vectors differ here and there, as by rounding, not in just one place."""
    if not all(c.is_verbatim and c.entries[0].table.count <= SMALL for c in both):
        return False
    few, many = sorted((c.entries[0].table.dense[0] for c in both), key=np.size)
    return bool(np.isin(few, many, invert=True).sum() > 1)


def _is_stored(coefficient: Coefficient) -> bool:
    return all(isinstance(entry.table, StoredTable) for entry in coefficient.entries)


def _as_bias(coefficient: Coefficient) -> Coefficient:
    """A folded bias is a difference of unknown summands. Its neighbours tell their size."""
    ((table, indices),) = coefficient.entries

    def entries(places: Sequence[Any]) -> Rough:
        values, slack = table.read(places)
        sizes = abs(table.dense[0])
        summands = min(sizes.max(), np.median(sizes) * _OUTLIER)
        return values, slack * np.clip(np.nan_to_num(2 * summands / abs(values)), 1, _CANCELLED)

    wider = ComputedTable(None, table.dims, entries)
    return coefficient._replace(entries=(TableEntry(wider, indices),))


def _variables(coefficient: Coefficient) -> set[Digit]:
    return {v for entry in coefficient.entries for i in entry.indices for v in i.variables}


def _extent(name: Digit, new: Coefficient, spans: Spans) -> range:
    """Return the values to try. Where the new coefficient has no entry, nothing reads one."""
    low, high = spans[name]
    for table, indices in new.entries:
        for index, dim in zip(indices, table.dims, strict=True):
            if len(index.terms) == 1 and index.terms[0][0] == name:
                step, offset = index.terms[0][1], index.offset
                if isinstance(step, int) and isinstance(offset, int) and step > 0:
                    low, high = max(low, -(offset // step)), min(high, (dim - 1 - offset) // step)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise LookupError
    return range(int(low), int(high) + 1)


def _without_common(slot: Slot) -> Slot:
    """The same entries on both sides need no reading."""
    common = Counter(slot[0].entries) & Counter(slot[1].entries)
    if not common:
        return _without_rounded(slot)
    new, old = (c._replace(entries=(*(Counter(c.entries) - common).elements(),)) for c in slot)
    return _without_rounded((new, old))


def _without_rounded(slot: Slot) -> Slot:
    """Leave out a gain that both sides have, so that its step excuses no other weight."""
    new, old = slot
    if len(new.entries) < 2 or not any(entry.table.lenient for entry in new[2] + old[2]):
        return slot
    for ours, theirs in product(new.entries, old.entries):
        one, other = ours.table, theirs.table
        if ours.indices == theirs.indices and one.dims == other.dims and one.count <= SMALL:
            if np.all(_close(one.dense[0], other.dense[0], one.dense[1] + other.dense[1])):
                return _without_rounded((_without(new, ours), _without(old, theirs)))
    return slot


def _without(coefficient: Coefficient, entry: TableEntry) -> Coefficient:
    place = coefficient.entries.index(entry)
    return coefficient._replace(entries=coefficient[2][:place] + coefficient[2][place + 1 :])


def lenient(slot: Slot) -> Slot:
    """Let a quantised weight be up to a whole step off, if nothing else can hide in that."""
    new, old = _without_common(slot)
    if len(new.entries) == len(old.entries) == 1 and _close(new[0], old[0], new[1] + old[1]):
        ((a, ours),), ((b, theirs),) = new.entries, old.entries
        if a.lenient and not b.lenient:
            return new._replace(entries=(TableEntry(a.lenient, ours),)), old
        if b.lenient and not a.lenient:
            return new, old._replace(entries=(TableEntry(b.lenient, theirs),))
    return slot


class SlotComparison:
    """Compares coefficients at all values of their variables. `tick` may end it by raising."""

    def __init__(self, spans: Spans, tick: Callable[[], None]) -> None:
        self._spans, self._tick = spans, tick

    def _blocks(
        self, slot: Slot, is_glance: bool
    ) -> Iterator[tuple[dict[Digit, range], list[Any]]]:
        """Yield boxes, with both sides' values and slack, and where the new side has any."""
        new, old = slot
        names = sorted(_variables(new) | _variables(old))
        extents = [_extent(name, new, self._spans) for name in names]
        for box in blocks([e[:_CORNER] for e in extents] if is_glance else extents, _BLOCK):
            self._tick()
            grid = dict(zip(names, np.ix_(*(np.arange(r.start, r.stop) for r in box)), strict=True))
            (a, a_slack, needed), (b, b_slack, exists) = new.at(grid), old.at(grid)
            if np.any(np.logical_and(needed, np.logical_not(exists))):
                raise LookupError
            yield dict(zip(names, box, strict=True)), [a, a_slack, b, b_slack, needed]

    def are_equal(self, slots: Sequence[Slot], is_strict: bool = False) -> bool:
        """If `is_strict`, what is not worked out from tables gets no slack."""
        tables = []
        for new, old in (_without_common(slot) for slot in slots if slot[0] != slot[1]):
            if is_transposed(new.entries, old.entries, self._tick):
                new, old = new._replace(entries=()), old._replace(entries=())
            if new.entries or old.entries:
                tables.append(((new, old), is_strict and _is_stored(new) and _is_stored(old)))
            elif not _close(new.number, old.number, 0 if is_strict else new.slack + old.slack):
                return False
        try:
            return all(
                np.all(_close(a, b, 0 if is_exact else a_slack + b_slack) | np.logical_not(needed))
                for is_glance in (True, False)
                for slot, is_exact in tables
                for _, (a, a_slack, b, b_slack, needed) in self._blocks(slot, is_glance)
            )
        except LookupError:
            return False

    def are_near(self, slots: Sequence[Slot]) -> bool:
        """Whether plain numbers are equal, and a corner of each table is alike. That is a guess."""
        tables = [slot for slot in slots if slot[0].entries and slot[1].entries]
        if not self.are_equal([slot for slot in slots if slot not in tables]):
            return False
        try:
            corners = (found for slot in tables for _, found in self._blocks(slot, True))
            return all(np.sum(abs(a - b)) <= _NEAR * np.sum(abs(b)) for a, _, b, *_ in corners)
        except LookupError:
            return False

    def factors(self, slots: Sequence[Slot], bound: frozenset[Digit]) -> Factors | None:
        """Return a factor that serves all slots, and depends on no `bound` variable.

        Each pair of entries allows an interval of factors, and these must meet.
        """
        slots = [_without_common(slot) for slot in slots]
        free = sorted({v for slot in slots for side in slot for v in _variables(side)} - bound)
        ends = [self._spans[name] for name in free]
        if not math.prod(high - low + 1 for low, high in ends) <= _MAX_FACTORS:
            free, ends = [], []
        box = {v: range(int(low), int(high) + 1) for v, (low, high) in zip(free, ends, strict=True)}
        shape = [len(extent) for extent in box.values()]
        try:
            for is_glance in (True, False):
                low, high = np.full(shape, -math.inf), np.full(shape, math.inf)
                for slot in slots:
                    for part, found in self._blocks(slot, is_glance):
                        if not _narrow(low, high, box, part, found):
                            return None
        except LookupError:
            return None
        if low.size and low.max() <= high.min():
            low, high, box = low.max(), high.min(), {}
        is_open = ~np.isfinite(high - low)
        if np.any(is_open & ((low > 1) | (high < 1))):
            return None  # the old ones are 0, and a huge factor would only blow up their slack
        middle = np.where(is_open, 1.0, (low + high) / 2)
        return Factors(middle, np.where(is_open, math.inf, (high - low) / 2), box)


def _close(a: Any, b: Any, slack: Any) -> Any:
    if np.result_type(a, b).kind != "f":
        return (a == b) | (abs(a - b) <= slack if np.any(slack) else False)
    if np.all(a == b):
        return True
    gap = abs(a - b)
    return (a == b) | ((gap <= slack + abs(b) * _NOISE) & (gap < math.inf)) | (a != a) & (b != b)


def _narrow(
    low: Any, high: Any, box: dict[Digit, range], part: dict[Digit, range], found: list[Any]
) -> bool:
    """Narrow the intervals by one block of values. Return whether each still holds a factor."""
    shape = [len(extent) for extent in part.values()]
    a, a_slack, b, b_slack, needed = (np.broadcast_to(each, shape) for each in found)
    within = tuple(axis for axis, name in enumerate(part) if name not in box)
    is_finite = np.isfinite(a) & np.isfinite(b)
    # -inf is any positive multiple of itself.
    if not np.all(is_finite | (a == b) | ~needed):
        return False
    counts = is_finite & needed
    a, b = np.where(counts, a, 0.0), np.where(counts, b, 0.0)
    slack = a_slack + abs(a) * _NOISE
    # A factor f scales b's slack too: |a - f·b| <= slack + f·reach, if f has the likelier sign.
    reach = b_slack * np.where((a * b).sum(within, keepdims=True) < 0, -1, 1)
    least = np.where(needed & ~is_finite, np.finfo(float).tiny, -math.inf)
    most = np.full(shape, math.inf)
    for slope, limit in ((b + reach, a - slack), (reach - b, -a - slack)):  # f·slope >= limit
        if np.any((slope == 0) & ~(limit <= 0) & counts):
            return False
        bound = limit / slope
        np.fmax(least, bound, out=least, where=counts & (slope > 0))
        np.fmin(most, bound, out=most, where=counts & (slope < 0))
    least, most = least.max(within, initial=-math.inf), most.min(within, initial=math.inf)
    place = tuple(
        slice(part[v].start - r.start, part[v].stop - r.start) if v in part else slice(None)
        for v, r in box.items()
    )
    lined = [len(part[name]) if name in part else 1 for name in box]
    low[place] = np.maximum(low[place], np.reshape(least, lined))
    high[place] = np.minimum(high[place], np.reshape(most, lined))
    return bool(np.all(low[place] <= high[place]))
