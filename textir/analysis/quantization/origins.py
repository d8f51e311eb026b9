"""Finding the weights that another was made of: rearranged, joined, and then rounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, permutations
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from textir.analysis.keyed import grouped
from textir.analysis.quantization.approximation import Approximation
from textir.analysis.quantization.stored import Dims
from textir.errors import Error
from textir.ir.dtypes import Array

#: So many of a weight's values tell it from the others.
_PROBES = 256
#: Values that are all alike are near to nothing: they would match too much.
_TINY = 1e-30
#: Samples that are further apart are not of one weight, however coarsely it was quantised.
ALIKE = 0.8
_MOST_ORDERS, _MOST_PARTS, _MOST_TRIES = 24, 64, 4


class Readable(Protocol):
    """Values that are read when they are asked for, as those of a `TensorData` are."""

    @property
    def dims(self) -> Dims: ...

    def array(self) -> Array: ...


S = TypeVar("S", bound=Readable)


class Arrangement(NamedTuple):
    """How values take other dims: in their own order, or with their longer axes in `order`."""

    dims: Dims
    order: Dims = ()

    def of(self, values: Array) -> Array:
        if not self.order:
            return values.reshape(self.dims)
        ones = tuple(axis for axis, size in enumerate(self.dims) if size == 1)
        return np.expand_dims(values.squeeze().transpose(self.order), ones)

    def places(self, before: Dims, flat: Array) -> tuple[Array, ...]:
        """Return where the values at these flat positions go."""
        if self.order:
            core = [size for size in before if size != 1]
            at = np.unravel_index(flat, core)
            flat = np.ravel_multi_index([at[a] for a in self.order], [core[a] for a in self.order])
        return np.unravel_index(flat, self.dims)


def arrangements(before: Dims, after: Dims) -> Iterator[Arrangement]:
    """Yield the ways in which equally many values can take other dims, the plainest first."""
    yield Arrangement(after)
    core, wanted = ([size for size in dims if size != 1] for dims in (before, after))
    for order in islice(permutations(range(len(core))), 1, _MOST_ORDERS):
        if [core[axis] for axis in order] == wanted:
            yield Arrangement(after, order)


@dataclass
class Composition(Generic[S]):
    """One weight, or several that are joined along an axis."""

    parts: list[tuple[S, Arrangement]]
    axis: int = 0
    #: How far the nearest part's sample is off, as a share of its spread. Unrelated ones give 1.4.
    distance: float = 0.0

    @property
    def sources(self) -> list[S]:
        return [source for source, _ in self.parts]

    def cut(self, whole: Array) -> list[Array]:
        """Return the piece of the whole that each part fills."""
        ends = np.cumsum([how.dims[self.axis] for _, how in self.parts[:-1]], dtype=int)
        return np.split(whole, ends, self.axis)

    def values(self) -> Array:
        arrays = [how.of(source.array()) for source, how in self.parts]
        return np.concatenate(arrays, self.axis) if arrays[1:] else arrays[0]


class _Nearness(NamedTuple, Generic[S]):
    """A weight in some layout, and how far its sample is off."""

    distance: float
    source: S
    how: Arrangement


def _positions(count: int) -> Array:
    """Scatter them, so that they keep to no row or column."""
    if count <= _PROBES:
        return np.arange(count)
    shares: Array = np.arange(_PROBES) * (math.sqrt(5) - 1) / 2 % 1
    return (shares * count).astype(np.int64)


class OriginSearch(Generic[S]):
    """Searches some numeric weights by their values. Each is read once, for a sample."""

    def __init__(self, sources: Iterable[S]) -> None:
        self._sources = [source for source in sources if math.prod(source.dims)]
        self._by_dims = grouped(self._sources, lambda source: source.dims)
        self._samples: dict[Dims, Array] = {}

    def find(
        self, weight: Approximation, prefer: Callable[[S], bool] = lambda _: False
    ) -> Composition[S] | None:
        """Return what every value of a weight is a rounding of. `prefer` comes first if it fits."""
        singles = self.singles(weight.values)
        preferred = (origin for origin in singles if prefer(origin.sources[0]))
        joins = self.joins(weight.values)
        tried = chain(islice(preferred, _MOST_TRIES), singles[:_MOST_TRIES], joins)
        return next((origin for origin in tried if weight.fits(origin.values())), None)

    def singles(self, values: Array) -> list[Composition[S]]:
        """Return weights with as many values, those first whose samples are nearest."""
        options = [
            (dims, how)
            for dims in self._by_dims
            if math.prod(dims) == values.size
            for how in arrangements(dims, values.shape)
        ]
        ranked = self._ranked(np.atleast_1d(values), options)
        return [Composition([(m.source, m.how)], 0, m.distance) for m in ranked]

    def joins_for(self, weight: Readable) -> Iterator[Composition[S]]:
        """As `joins`, but the weight is read only if some have dims to be a part of it."""
        if any(any(self._slices(weight.dims, axis)) for axis in range(len(weight.dims))):
            yield from self.joins(weight.array())

    def joins(self, values: Array) -> Iterator[Composition[S]]:
        """Yield, for each axis along which several weights can fill the values, the best ones."""
        for axis, length in enumerate(values.shape):
            options = list(self._slices(values.shape, axis))
            parts, start = list[_Nearness[S]](), 0
            while len(parts) < _MOST_PARTS:
                fitting = [(d, how) for d, how in options if start + how.dims[axis] <= length]
                rest = values[(slice(None),) * axis + (slice(start, None),)]
                ranked = self._ranked(rest, fitting)
                spare = (m for m in ranked if all(m.source is not p.source for p in parts))
                if not (best := next(spare, None)):
                    break
                parts.append(best)
                start += best.how.dims[axis]
            if parts and start == length:
                yield self._completed(parts, axis)

    def _completed(self, parts: list[_Nearness[S]], axis: int) -> Composition[S]:
        """For a part that is like no weight, take the one that is stored next to the others."""
        found = [(part.source, part.how) for part in parts]
        best = min(range(len(parts)), key=lambda at: parts[at].distance)
        order = {id(source): number for number, source in enumerate(self._sources)}
        for at, (distance, source, how) in enumerate(parts):
            if parts[best].distance < ALIKE <= distance:
                taken = [id(other) for other, _ in found if other is not source]
                spare = (each for each in self._by_dims[source.dims] if id(each) not in taken)
                wanted = order[id(parts[best].source)] + at - best
                found[at] = min(spare, key=lambda each: abs(order[id(each)] - wanted)), how
        return Composition(found, axis, parts[best].distance)

    def _slices(self, whole: Dims, axis: int) -> Iterator[tuple[Dims, Arrangement]]:
        """Yield the dims of the weights that can be a part of the whole, with how."""
        across = math.prod(whole[:axis] + whole[axis + 1 :])
        for dims in self._by_dims:
            length, rest = divmod(math.prod(dims), across or 1)
            part = (*whole[:axis], length, *whole[axis + 1 :])
            if across and not rest and length < whole[axis] and sorted(dims) == sorted(part):
                ways = arrangements(dims, part)
                yield from ((dims, how) for how in ways if how.order or dims == part)

    def _ranked(self, values: Array, options: list[tuple[Dims, Arrangement]]) -> list[_Nearness[S]]:
        """Return the weights that are nearest to the values, or to the first of those."""
        found: list[_Nearness[S]] = []
        for dims, how in options:
            flat, sources = _positions(math.prod(dims)), self._by_dims[dims]
            there = _finite(values[how.places(dims, flat) if how.dims else flat])
            if dims not in self._samples:
                self._samples[dims] = np.stack([_sample(source, flat) for source in sources])
            spread = np.abs(there - there.mean()).mean()
            gaps = (np.abs(self._samples[dims] - there).mean(1) + _TINY) / (spread + _TINY)
            nearest = np.argsort(gaps, kind="stable")[: min(_MOST_PARTS, np.isfinite(gaps).sum())]
            found += [_Nearness(float(gaps[at]), sources[at], how) for at in nearest]
        return sorted(found, key=lambda match: match.distance)


def _finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0).clip(-1e100, 1e100)


def _sample(source: Readable, flat: Array) -> Array:
    try:
        return _finite(source.array().flat[flat])
    except Error:
        return np.full(flat.shape, np.inf)
