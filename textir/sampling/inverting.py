"""Rows of a model's inputs for which a forest's features lie in given regions.

The nodes before the forest are run and not read, so any operator will do, with its own rounding.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.trees.regions import Region
from textir.ir.dtypes import Array
from textir.sampling.features import FeatureMap, InputColumn, Rows

_SIZES = (1e-3, 1, 1e3, 1e9, 1e30)
_FEW_COLUMNS = 256
_MOST_KEYS, _NEWTON_STEPS, _MOST_MIXED = 512, 12, 128


class _Response(NamedTuple):
    """Some values of one input column, with the features that they move, and where to."""

    values: Array
    features: list[int]
    results: Array
    #: Those that move without a NaN.
    by_numbers: set[int]


def _trial_values(dtype: Any, keys: list[Any]) -> Array:
    """Numbers come in rising order, with NaN last."""
    if dtype.kind in "OU":
        return np.array([*[key for key in keys if isinstance(key, str)][:_MOST_KEYS], ""], object)
    if dtype.kind == "b":
        return np.array([False, True])
    numbers = [key for key in keys if not isinstance(key, str)][:_MOST_KEYS]
    values = np.array([0, *_SIZES, *(-size for size in _SIZES), *numbers, math.nan])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = values[np.isfinite(values)].clip(max(limits.min, -(2**53)), min(limits.max, 2**53))
    return np.unique(values.astype(dtype))


def _varying(results: Array) -> list[int]:
    """Return the features that take several numbers. A row that was refused has none."""
    return [int(f) for f in np.flatnonzero(np.fmax.reduce(results) > np.fmin.reduce(results))]


def _halfway(low: Array, high: Array) -> Array:
    """Return what lies in the middle of all the values that a type has between two."""
    if low.dtype.kind != "f":
        return np.asarray((low >> 1) + (high >> 1) + (low & high & 1))
    signed = np.dtype(f"i{low.itemsize}")
    least = np.iinfo(signed).min

    def in_order(bits: Array) -> Array:
        return np.where(bits < 0, least - bits, bits).astype(signed)

    middle = _halfway(in_order(low.view(signed)), in_order(high.view(signed)))
    return in_order(middle).view(low.dtype)


def _misses(region: Region, features: Array, among: Sequence[int]) -> int:
    return sum(
        not region[f].has(x) for f, x in zip(among, features.tolist(), strict=True) if f in region
    )


class RowBuilder:
    """Learns which column moves which feature, and then solves for many regions at once."""

    def __init__(self, features: FeatureMap, wanted: set[int]) -> None:
        """Of very many columns, only those that move the `wanted` features are set."""
        self._map, columns = features, features.columns
        with np.errstate(all="ignore"):
            self._values = {t: _trial_values(t, features.keys) for t in {c.dtype for c in columns}}
            if len(columns) > _FEW_COLUMNS:
                columns = list(self._moving(columns, wanted))
            traces = {column: self._trace(column) for column in columns}
        movers = Counter(feature for trace in traces.values() for feature in trace.by_numbers)
        #: The features that several columns move, as after a PCA.
        self._mixed = {feature for feature, count in movers.items() if count > 1}
        self._traces: dict[InputColumn, _Response] = {}
        for column, trace in traces.items():
            # A NaN may spread to the features of other columns, which stay theirs.
            own = [
                i for i, f in enumerate(trace.features) if f in trace.by_numbers or not movers[f]
            ]
            if own:
                moved = [trace.features[index] for index in own]
                self._traces[column] = trace._replace(features=moved, results=trace.results[:, own])

    def _moving(self, columns: list[InputColumn], wanted: set[int]) -> Iterator[InputColumn]:
        """Halve the columns for as long as they move one of some features."""
        count = max(len(self._values[dtype]) for dtype in {column.dtype for column in columns})
        rows, steps = self._map.start.take([0] * count), np.arange(count)
        numbers = {dtype: values[values == values] for dtype, values in self._values.items()}
        for column in columns:  # each in another order, so that they do not cancel out
            rows[column][:] = numbers[column.dtype].take(steps + column.index, mode="wrap")
        if wanted.isdisjoint(_varying(self._map(rows))):
            return
        if len(columns) <= 2:
            yield from columns
        else:
            yield from self._moving(columns[: len(columns) // 2], wanted)
            yield from self._moving(columns[len(columns) // 2 :], wanted)

    def _trace(self, column: InputColumn) -> _Response:
        values = self._values[column.dtype]
        rows = self._map.start.take([0] * len(values))
        rows[column][:] = values
        results = self._map(rows)
        moved = _varying(results)
        return _Response(values, moved, results[:, moved], set(_varying(results[values == values])))

    def build(self, regions: list[Region], usual: Mapping[int, list[float]]) -> Rows:
        """Return a row for each region, which may miss it. Features stay near `usual` values."""
        generator, width = np.random.default_rng(0), self._map.width
        targets = np.zeros((len(regions), width))
        for feature, values in usual.items():
            if values and feature < width:
                ends = generator.choice(values, (2, len(regions)))
                spread = (max(values) - min(values)) or abs(values[0]) or 1
                targets[:, feature] = ends.mean(0) + spread * generator.normal(0, 0.1, len(regions))
        for row, region in zip(targets, regions, strict=True):
            for feature in (feature for feature in region if feature < width):
                value = region[feature].pick(self._map.kind, row[feature])
                row[feature] = row[feature] if value is None else value
        rows = self._map.start.take([0] * len(regions))
        with np.errstate(all="ignore"):
            self._solve_apart(rows, regions, targets)
            if self._mixed:
                self._solve_together(rows, regions, targets)
        return rows

    def _solve_apart(self, rows: Rows, regions: list[Region], targets: Array) -> None:
        """Set the columns that have features of their own."""
        owned = {
            c: own
            for c, t in self._traces.items()
            if (own := [f for f in t.features if f not in self._mixed])
        }
        aims = {
            column: np.array([next((f for f in own if f in region), own[0]) for region in regions])
            for column, own in owned.items()
            if column.dtype.kind in "iuf"
        }
        ends = self._bisected(rows, aims, targets)
        results, generator = [self._map(end) for end in ends], np.random.default_rng(0)
        for column, own in owned.items():
            trace = self._traces[column]
            listed = trace.results[:, [trace.features.index(feature) for feature in own]]
            is_taken = ~np.isnan(listed).all(1) | (trace.values != trace.values)
            rows[column][:] = (
                ends[0][column]
                if column in aims
                else generator.choice(trace.values[is_taken], len(rows))
            )
            for place, region in enumerate(regions):
                if not region.keys().isdisjoint(own):
                    options = [
                        (end[column][place], r[place, own])
                        for end, r in zip(ends, results, strict=True)
                    ] * (column in aims)
                    if not options or _misses(region, options[0][1], own):
                        options += zip(trace.values[is_taken], listed[is_taken], strict=True)
                    best = min(options, key=lambda option: _misses(region, option[1], own))
                    rows[column][place] = best[0]

    def _bisected(self, rows: Rows, aims: dict[InputColumn, Array], targets: Array) -> list[Rows]:
        """Return in each column the two neighbours between which a feature passes its target."""
        places = np.arange(len(rows))
        ends, rises = [rows.take(places), rows.take(places)], {}
        for column, features in aims.items():
            trace = self._traces[column]
            is_number = np.isfinite(trace.values) & np.isfinite(trace.results).any(1)
            values, results = trace.values[is_number], trace.results[is_number]
            curves = results[:, np.searchsorted(trace.features, features)]
            if not len(values):
                continue
            is_beyond = curves >= targets[places, features]
            passes = is_beyond[1:] != is_beyond[:-1]
            nearest = np.nan_to_num(abs(curves - targets[places, features]), nan=np.inf).argmin(0)
            first = np.where(passes.any(0), passes.argmax(0), nearest) if len(passes) else nearest
            ends[0][column][:] = values[first]
            ends[1][column][:] = values[first + passes.any(0)]
            rises[column] = ~is_beyond[first, places]
        for _ in range(8 * max((column.dtype.itemsize for column in rises), default=0)):
            middle = ends[0].take(places)
            for column in rises:
                middle[column][:] = _halfway(ends[0][column].copy(), ends[1][column].copy())
            results = self._map(middle)
            for column, is_rising in rises.items():
                at = places, aims[column]
                is_past = (results[at] >= targets[at]) == is_rising
                ends[1][column][is_past] = middle[column][is_past]
                ends[0][column][~is_past] = middle[column][~is_past]
        return ends[::-1]

    def _solve_together(self, rows: Rows, regions: list[Region], targets: Array) -> None:
        """Take Newton's steps, for the rows that still lie outside their regions."""
        columns = [
            c
            for c, t in self._traces.items()
            if c.dtype.kind == "f" and self._mixed.intersection(t.features)
        ]
        if not 0 < len(columns) <= _MOST_MIXED:
            return
        lacks = np.isnan(targets[:, sorted(self._mixed)]).any(1)
        everything, waiting = range(self._map.width), np.flatnonzero(~lacks)
        rows[columns[0]][lacks] = np.nan  # which spreads to all that it moves
        is_bound = np.array([[feature in region for feature in everything] for region in regions])
        for step in range(_NEWTON_STEPS):
            now = self._map(part := rows.take(waiting)) if waiting.size else targets[:0]
            is_off = [
                not step or _misses(regions[p], row, everything) > 0
                for p, row in zip(waiting, now, strict=True)
            ]
            if not any(is_off):
                return
            waiting, now, part = waiting[is_off], now[is_off], part.take(is_off)
            # The first step also brings the other features to usual values.
            counts = is_bound[waiting] | (not step)
            slopes = np.stack([self._slopes(part, now, column) for column in columns], 2)
            gaps = np.nan_to_num((targets[waiting] - now) * counts, posinf=0, neginf=0)
            moves = np.linalg.pinv(slopes * counts[..., None], 1e-6) @ gaps[..., None]
            for column, move in zip(columns, moves[..., 0].T, strict=True):
                rows[column][waiting] = part[column] + move

    def _slopes(self, rows: Rows, now: Array, column: InputColumn) -> Array:
        moved = rows.take(np.arange(len(rows)))
        moved[column][:] += 0.01 * (abs(rows[column]) + 1)
        slopes = (self._map(moved) - now) / (moved[column] - rows[column])[:, None]
        return np.asarray(np.nan_to_num(slopes, posinf=0, neginf=0))
