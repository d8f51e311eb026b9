"""One weight as the numbers that it stands for, and how near it is to another."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from textir.analysis.quantization.approximation import NEAREST, ROUNDED, Approximation
from textir.analysis.quantization.layouts import spacing
from textir.analysis.quantization.origins import Arrangement, arrangements
from textir.analysis.quantization.stored import as_stored
from textir.analysis.quantization.weights import QuantizedWeight, readings_of, scalings_of
from textir.analysis.statistics import Delta
from textir.errors import Error
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.tensor import Tensor
from textir.matching.weight_roles import SMALL
from textir.review.weights.uses import WeightUse, uses_by, uses_of

#: What reading a weight can raise, if its scale or its neighbours do not fit it.
MISFITS = (Error, ValueError, LookupError, TypeError)
_BLOCK, _SAMPLE = 1 << 17, 4096


@dataclass(eq=False)
class Weight:
    """A stored tensor. Its values are read when they are asked for, and not kept."""

    tensor: Tensor
    data: TensorData
    #: What it stands for to each of its readers, if it is quantised. The first is its value.
    readings: list[QuantizedWeight] = field(default_factory=list)

    @classmethod
    def of(cls, tensor: Tensor, data: TensorData) -> Weight:
        return cls(tensor, data, list(readings_of(tensor)))

    @property
    def quantization(self) -> QuantizedWeight | None:
        return self.readings[0] if self.readings else None

    @property
    def dims(self) -> tuple[int, ...]:
        return self.quantization.dims if self.quantization else self.data.dims

    @property
    def count(self) -> int:
        return self.quantization.count if self.quantization else self.data.count

    @cached_property
    def scaling(self) -> Hashable:
        return self.data.elem_type, self.quantization and self.quantization.key

    @property
    def content(self) -> Hashable:
        """Equal for weights that stand for the same numbers, in the same shape."""
        return self.data.content_key(), self.scaling

    def stands_for(self, other: Weight) -> bool:
        """Whether each of another's readers finds in it what one of this one's does."""
        if self.data.content_key() != other.data.content_key():
            return False
        ours, theirs = ({each.key for each in w.readings} or {None} for w in (self, other))
        return theirs <= ours

    def variants(self) -> list[Weight]:
        """Return it as the readers take it that differ from the first."""
        distinct = {reading.key: reading for reading in self.readings}
        return [Weight(self.tensor, self.data, [reading]) for reading in distinct.values()][1:]

    @cached_property
    def uses(self) -> list[WeightUse]:
        axes, first = tuple(range(len(self.dims))), self.quantization
        if first is None:
            return list(uses_of(self.tensor, axes))
        alike = (each for each in self.readings if each.key == first.key)
        return [use for each in alike for use in _uses(each, axes)]

    @cached_property
    def is_scaled(self) -> bool:
        return any(scalings_of(self.tensor))

    @property
    def is_real(self) -> bool:
        element = ELEMENT_TYPES.get(self.data.elem_type)
        return bool(self.readings or (element and element.is_float and not self.is_scaled))

    @property
    def is_raw(self) -> bool:
        """Whether it may hold a quantiser's numbers, and what they stand for is not known."""
        element = ELEMENT_TYPES.get(self.data.elem_type)
        is_narrow = bool(element and "int" in element.name and element.bits <= 8)
        return not self.readings and (is_narrow or self.is_scaled)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether it has values that can be read and measured."""
        return (
            self.data.fault() is None and ELEMENT_TYPES[self.data.elem_type].dtype.kind not in "Oc"
        )

    @property
    def is_absent(self) -> bool:
        parts = self.quantization.parts if self.quantization else ()
        return any(d.external and d.fault() for d in (self.data, *(part.data for part in parts)))

    @property
    def is_dense(self) -> bool:
        return self.is_numeric and not self.data.sparse

    @cached_property
    def moments(self) -> tuple[float, ...]:
        """The sum and the length of its values, which their order does not change; or nothing."""
        if not self.is_numeric:
            return ()
        total = squares = 0.0
        try:
            data = self.data.sparse.values if self.data.sparse else self.data
            is_scaled = self.quantization and self.is_dense
            chunks = [self.array()] if is_scaled else data.flat_chunks()
            for (block,) in chain.from_iterable(map(_blocks, chunks)):
                values = np.nan_to_num(block.astype(np.float64), copy=False, posinf=0, neginf=0)
                total += float(values.sum())
                squares += float(np.square(values, out=values).sum())
        except MISFITS:
            return ()
        return total, math.sqrt(squares)

    def typical(self) -> float:
        """Return the size of a usual value, which a few huge ones do not sway."""
        head = next(self.data.flat_chunks())
        sizes = np.abs(head[:: head.size // _SAMPLE | 1].astype(np.float64))
        return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 0.0

    def array(self) -> Array:
        return self.quantization.values() if self.quantization else self.data.array()

    def read(self) -> Approximation:
        return self.quantization.read() if self.quantization else Approximation(self.data.array())


def _uses(reading: QuantizedWeight, axes: tuple[int, ...]) -> Iterator[WeightUse]:
    if as_stored(reading.node.input(reading.slot)):
        return uses_by(reading.node, reading.slot, axes)
    return uses_of(reading.numbers.tensor, axes)  # it is picked from before it is scaled


class Expected(NamedTuple):
    """Values, with how far the arithmetic that gave them can be off: by a share, and outright."""

    values: Array
    share: float = 0.0
    margin: Array | float = 0.0
    #: Whether the new weight's quantiser cannot have moved them.
    is_strict: bool = False

    def times(self, gain: float) -> Expected:
        if gain == 1:
            return self
        values, margin = self.values.astype(np.float32) * gain, self.margin * abs(gain)
        return Expected(values, max(self.share, 1e-6), margin, self.is_strict)

    def laid_out(self, how: Arrangement) -> Expected:
        margin = how.of(np.asarray(self.margin)) if np.ndim(self.margin) else self.margin
        return self._replace(values=how.of(self.values), margin=margin)


class Fit(NamedTuple):
    """How a new weight compares with an old one, in the layout that suits them best."""

    layout: str  # "transposed", "reshaped", or nothing
    error: float  # relative, rounding included
    #: What is left when the rounding of a quantiser or a cast is allowed for.
    beyond: Delta
    #: How many values a quantiser has not rounded to the nearest.
    strays: int = 0
    #: The factor by which the old values must be multiplied for it to have done so, if one will do.
    gain: float | None = None


def _blocks(*arrays: Array) -> Iterator[list[Array]]:
    """Yield flat pieces of the first array, with those of the others. Their scalars stay so."""
    shape = arrays[0].shape or (1,)
    rows = max(_BLOCK // max(math.prod(shape[1:]), 1), 1)
    for start in range(0, shape[0], rows):
        yield [
            each
            if each.ndim < min(arrays[0].ndim, 1)
            else np.broadcast_to(each, shape)[start : start + rows].reshape(-1)
            for each in arrays
        ]


class _Rounding:
    """Gathers, a block at a time, how a quantiser's values lie to the exact ones."""

    def __init__(self) -> None:
        self.strays = 0
        #: The factors with which every exact value would be nearest to its quantised one.
        self._least, self._most = -math.inf, math.inf

    def take(self, exact: Array, rounded: Approximation) -> None:
        below, above = rounded.bounds(NEAREST)
        low, high = rounded.values - below, rounded.values + above
        self.strays += int(np.count_nonzero((exact < low) | (exact > high)))
        low, high = low / exact, high / exact
        self._least = np.fmax.reduce(np.minimum(low, high), initial=self._least)
        self._most = np.fmin.reduce(np.maximum(low, high), initial=self._most)

    @property
    def gain(self) -> float | None:
        """A few values fit some factor by chance."""
        gain = float(self._least + self._most) / 2
        is_found = self.strays > SMALL and self._least <= self._most
        return gain if is_found and math.isfinite(gain) and self._least * self._most > 0 else None


def fit(old: Expected, new: Weight, ways: Sequence[Arrangement] = ()) -> Fit:
    """Compare equally many numbers, in the best of these ways, or else of all."""
    reading = new.read()
    after = reading.values
    places = np.arange(min(after.size, _SAMPLE))
    if after.size > _SAMPLE:  # even steps could run along a diagonal, which no transposing moves
        places = np.random.default_rng(0).integers(after.size, size=_SAMPLE)
    sample = after.flat[places].astype(np.float64)

    def distance(how: Arrangement) -> float:
        gaps = np.nan_to_num(how.of(old.values).flat[places].astype(np.float64) - sample)
        # Another layout must be clearly better, or unrelated values would pick one by chance.
        return float(np.abs(gaps).sum()) * (2 if how.order else 1)

    how = min(ways or arrangements(old.values.shape, after.shape), key=distance)
    layout = "transposed" if how.order else "reshaped" * (old.values.shape != after.shape)
    before, share, margin, is_strict = old.laid_out(how)
    if before.dtype == after.dtype and not (share or np.any(margin) or new.quantization):
        if all(a.tobytes() == b.tobytes() for a, b in _blocks(before, after)):
            return Fit(layout, 0.0, Delta())
        delta = Delta.of(((a, b) for a, b in _blocks(before, after)), after.shape)
        return Fit(layout, delta.relative, delta)
    is_float = not new.quantization and ELEMENT_TYPES[new.data.elem_type].is_float
    is_narrower = is_float and after.dtype != before.dtype and after.itemsize <= before.itemsize
    rounding, squares = _Rounding(), [0.0]

    def excused(rounded: Approximation, reach: float) -> Iterator[tuple[Array, Array]]:
        is_first = rounded is reading and reach == ROUNDED and not np.any(margin)
        squares[0] = 0.0
        for a, ours, *fields in _blocks(before, np.asarray(margin), *rounded):
            block = Approximation(*fields)
            b, (below, above) = block.values.reshape(-1), block.bounds(reach)
            if is_first and new.quantization:
                rounding.take(a.astype(np.float32), block)
            least = 2 * spacing(b) if is_narrower else 0
            a, b = a.astype(np.float64), b.astype(np.float64)
            gaps, theirs = np.abs(a - b), np.where(a < b, below, above)
            # Two quantisers may have moved a value in opposite directions.
            slack = np.maximum(ours, theirs) + np.minimum(ours, theirs) / 2 + least
            is_finite = np.isfinite(gaps)
            squares[0] += float(np.square(gaps).sum(where=is_finite))
            yield a, np.where(is_finite & (gaps <= slack + share * np.abs(a)), a, b)

    def beyond(rounded: Approximation, reach: float = ROUNDED) -> Delta:
        return Delta.of(excused(rounded, reach), after.shape)

    delta = beyond(Approximation(after) if is_strict else reading)
    if rounding.gain:  # then rounding is no excuse
        delta = beyond(Approximation(after))
    elif 0 < delta.differing < rounding.strays / 20:
        # Rounding down moves a few values by all but a step. A wrong zero point moves all so.
        delta = beyond(reading, 1)
    error = math.sqrt(squares[0] / (delta.old_squares or 1))
    return Fit(layout, error, delta, rounding.strays, rounding.gain)
