"""Statistics of a weight, and of the change between two, computed a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from textir.errors import Error, byte_size, plural
from textir.ir.data import TensorData
from textir.ir.dtypes import STRING, Array

#: Comparing makes several float64 arrays of this many elements.
_STEP = 1 << 16


def _wide(chunk: Array) -> Array:
    """Return the values as float64; complex ones as their magnitudes."""
    with np.errstate(all="ignore"):
        return (
            np.abs(chunk).astype(np.float64)
            if chunk.dtype.kind == "c"
            else chunk.astype(np.float64)
        )


def _finite_chunks(data: TensorData) -> Iterator[Array]:
    for chunk in map(_wide, data.flat_chunks()):
        yield chunk[np.isfinite(chunk)]


@dataclass
class Statistics:
    """Of the finite values; for complex ones, of their magnitudes."""

    finite: int = 0
    zeros: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    mean: float = 0.0
    spread: float = 0.0  # the sum of squared deviations

    @classmethod
    def of(cls, data: TensorData) -> Statistics:
        total = cls()
        for chunk in _finite_chunks(data):
            if not chunk.size:
                continue
            with np.errstate(all="ignore"):
                mean, spread = float(chunk.mean()), float(chunk.var()) * chunk.size
            count, shift = total.finite + chunk.size, mean - total.mean
            total.spread += spread + shift * shift * total.finite * chunk.size / count
            total.mean += shift * chunk.size / count
            total.finite = count
            total.zeros += chunk.size - int(np.count_nonzero(chunk))
            total.minimum = min(total.minimum, float(chunk.min()))
            total.maximum = max(total.maximum, float(chunk.max()))
        return total

    @property
    def deviation(self) -> float:
        return math.sqrt(self.spread / self.finite) if self.finite else 0.0


def describe_weight(data: TensorData) -> str:
    """Return a weight's size and statistics on one line, or why it cannot be read."""
    if data.elem_type == STRING or data.sparse:
        return f"{plural(data.count, 'value')}, {byte_size(data.nbytes)}"
    try:
        found = Statistics.of(data)
    except Error as error:
        return str(error)
    parts = [byte_size(data.nbytes)]
    if found.finite:
        parts += [
            f"min {found.minimum:.4g}",
            f"max {found.maximum:.4g}",
            f"mean {found.mean:.3g}",
            f"std {found.deviation:.3g}",
        ]
    if found.zeros:
        parts.append(plural(found.zeros, "zero"))
    if found.finite < data.count:
        parts.append(f"{data.count - found.finite:,} NaN or infinite")
    return ", ".join(parts)


def histogram(data: TensorData, bins: int) -> list[tuple[float, int]]:
    """Return each bin's lower edge and count."""
    found = Statistics.of(data)
    span = found.maximum - found.minimum
    if not found.finite or not 0 < span < math.inf:
        return [(found.minimum, found.finite)] if found.finite else []
    counts = np.zeros(bins, np.int64)
    for chunk in _finite_chunks(data):
        places = np.minimum(((chunk - found.minimum) / span * bins).astype(np.int64), bins - 1)
        counts += np.bincount(places, minlength=bins)
    return [(found.minimum + span * index / bins, int(count)) for index, count in enumerate(counts)]


@dataclass
class Delta:
    """How two tensors of one shape differ. The sums are over the values that are finite in both."""

    differing: int = 0
    largest: float = 0.0
    new_nans: int = 0
    #: The first element that differs: its flat position, and its two values.
    first: tuple[int, str, str] | None = None
    old_squares: float = 0.0
    new_squares: float = 0.0
    error_squares: float = 0.0
    #: The squared error of each row, for a tensor that has rows.
    rows: Array | None = None

    @property
    def cosine(self) -> float | None:
        product = (self.old_squares + self.new_squares - self.error_squares) / 2
        lengths = math.sqrt(self.old_squares) * math.sqrt(self.new_squares)
        return product / lengths if 0 < lengths < math.inf and math.isfinite(product) else None

    @property
    def relative(self) -> float:
        """The length of the difference, over that of the old tensor, or else of the new one."""
        return math.sqrt(self.error_squares / (self.old_squares or self.new_squares or 1))

    @classmethod
    def between(cls, old: TensorData, new: TensorData) -> Delta:
        if STRING in (old.elem_type, new.elem_type):
            return cls(int((old.array() != new.array()).sum()))
        return cls.of(_in_step(old.flat_chunks(), new.flat_chunks()), new.dims)

    @classmethod
    def of(cls, chunks: Iterable[tuple[Array, Array]], dims: tuple[int, ...]) -> Delta:
        """`chunks` are the flat values of both tensors, in pieces of equal length."""
        delta, start, width = cls(), 0, math.prod(dims[1:])
        if width > 1 and dims[0] > 1:
            delta.rows = np.zeros(dims[0])
        for ours, theirs in chunks:
            with np.errstate(all="ignore"):
                delta._take(ours, theirs, start, width)
            start += ours.size
        return delta

    def _take(self, ours: Array, theirs: Array, start: int, width: int) -> None:
        a, b = _wide(ours), _wide(theirs)
        if ours.dtype == theirs.dtype:
            # By bits, so that -0.0, NaN payloads and huge integers count.
            differs = np.not_equal(*map(_bits, (ours, theirs))).any(axis=1)
        else:
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        if self.first is None and differs.any():
            at = int(differs.argmax())
            self.first = start + at, str(ours[at]), str(theirs[at])
        self.differing += int(np.count_nonzero(differs))
        gaps = np.abs(ours - theirs if ours.dtype.kind == "c" else a - b)
        self.largest = max(self.largest, float(np.fmax.reduce(gaps, initial=0)))
        if not (finite := np.isfinite(gaps)).all():
            self.new_nans += int((np.isnan(b) & ~np.isnan(a)).sum())
            a, b, gaps = (np.where(finite, each, 0) for each in (a, b, gaps))
        squares = np.square(gaps)
        self.old_squares += float(np.square(a).sum())
        self.new_squares += float(np.square(b).sum())
        self.error_squares += float(squares.sum())
        if self.rows is not None and squares.size:
            edges = np.arange(-(start % width), squares.size, width).clip(0)
            self.rows[start // width :][: len(edges)] += np.add.reduceat(squares, edges)


def _bits(chunk: Array) -> Array:
    word = min(chunk.itemsize, 8)
    return np.ascontiguousarray(chunk).view(f"u{word}").reshape(-1, chunk.itemsize // word)


def _in_step(ours: Iterator[Array], theirs: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Chunks of different element types hold different counts."""
    waiting: Array = np.zeros(0)
    for chunk in ours:
        while chunk.size:
            if not waiting.size:
                waiting = next(theirs)
            size = min(chunk.size, waiting.size, _STEP)
            yield chunk[:size], waiting[:size]
            chunk, waiting = chunk[size:], waiting[size:]
