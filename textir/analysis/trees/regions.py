"""The rows that take one way through some splits: for each feature, the values that are left."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.trees.forest import Split
from textir.analysis.trees.wording import spell_number
from textir.ir.dtypes import Array


class FeatureValues(NamedTuple):
    """The numbers from `low` to `high`, both included, and perhaps NaN."""

    low: float = -math.inf
    high: float = math.inf
    only: frozenset[float] | None = None
    never: frozenset[float] = frozenset()
    may_be_missing: bool = True

    def where(self, split: Split, holds: bool) -> FeatureValues:
        """Return those for which a split holds, or does not."""
        left = self._replace(may_be_missing=self.may_be_missing and split.if_missing == holds)
        value, sign = split.value, split.comparison
        if isinstance(value, tuple) or sign in "=≠":
            members = frozenset(value if isinstance(value, tuple) else [value]) - {math.nan}
            if holds == (sign == "≠"):
                return left._replace(never=left.never | members)
            return left._replace(only=members if left.only is None else left.only & members)
        is_below, is_strict = (sign in "≤<") == holds, (sign in "<>") == holds
        beyond = -math.inf if is_below else math.inf
        if value != value:  # no number compares with a NaN
            return left._replace(only=frozenset()) if holds else left
        if is_strict and value == beyond:
            return left._replace(only=frozenset())
        bound = math.nextafter(value, beyond) if is_strict else value
        if is_below:
            return left._replace(high=min(left.high, bound))
        return left._replace(low=max(left.low, bound))

    def has(self, value: float) -> bool:
        if value != value:
            return self.may_be_missing
        is_listed = self.only is None or value in self.only
        return self.low <= value <= self.high and is_listed and value not in self.never

    def have(self, values: Array) -> Array:
        """Like `has`, for each of some doubles."""
        found = (self.low <= values) & (values <= self.high)
        if self.only is not None:
            found &= np.isin(values, list(self.only))
        if self.never:
            found &= ~np.isin(values, list(self.never))
        return np.asarray(found | (np.isnan(values) & self.may_be_missing))

    def _candidates(self, kind: Any, near: float) -> Iterator[float]:
        yield near
        if self.only is not None:
            yield from sorted(self.only)
            return
        ends = [end for end in (self.low, self.high) if math.isfinite(end)]
        if len(ends) == 2:
            yield self.low / 2 + self.high / 2
        elif ends:
            yield ends[0] + math.copysign(abs(ends[0]) / 8 or 1, self.low + self.high - ends[0])
        start = round(ends[0] if ends else 0)  # a category is likely a whole number
        yield from (float(start + way * n) for n in range(len(self.never) + 2) for way in (1, -1))
        for end, inwards in ((self.low, math.inf), (self.high, -math.inf)):
            yield from (end, np.nextafter(kind(end), kind(inwards)))

    def pick(self, kind: Any, near: float = 0) -> float | None:
        """Return one that a NumPy type can hold: `near` if it may, and NaN only if it must."""
        with np.errstate(all="ignore"):
            for candidate in self._candidates(kind, near):
                if (value := float(kind(candidate))) == value and self.has(value):
                    return value
        return math.nan if self.may_be_missing else None

    def spelled(self, kind: Any) -> str:
        """As in "0.5 to 2", of the numbers that a NumPy type can hold."""
        if (value := self.pick(kind)) is None or math.isnan(value):
            return "missing"
        if self.only is not None or self.never:
            return spell_number(value, kind is np.float64)
        ends = []
        for end, inwards in ((self.low, math.inf), (self.high, -math.inf)):
            with np.errstate(all="ignore"):
                held = kind(end)
            held = held if self.has(float(held)) else np.nextafter(held, kind(inwards))
            ends.append(spell_number(float(held), kind is np.float64))
        return " to ".join(dict.fromkeys(ends))


#: By feature. One that is not listed can have any value.
Region = dict[int, FeatureValues]
_ANY = FeatureValues()


def narrowed(region: Region, split: Split, holds: bool, kind: Any) -> Region | None:
    """Return the part in which a split holds, or does not; None if no row of a type lies there."""
    values = region.get(split.feature, _ANY).where(split, holds)
    return None if values.pick(kind) is None else region | {split.feature: values}


def rows_within(region: Region, rows: Array) -> Array:
    """Return whether each row of doubles lies in a region."""
    found = np.full(len(rows), max(region, default=0) < rows.shape[1])
    for feature, values in region.items() if found.any() else ():
        found &= values.have(rows[:, feature])
    return found
