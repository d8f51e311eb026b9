"""Constants as functions of their indices. They are read only to be compared, a block at a time.

Each value comes with its slack: how far rounding may have moved it from the number that was meant.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.proving.indices import Position, evaluated

#: Values, and their slack. Either may be a number.
Rough = tuple[Any, Any]
#: A table of no more entries is worked out once, and kept.
SMALL = 1 << 14
#: The last axes of a table count as one until they have this many entries.
_SHORTEST_ROW = 256
#: Whole rows are read at once if they have no more entries than this.
_BAND = 1 << 23


class Precision(NamedTuple):
    """What a float type can hold."""

    digits: int
    tiniest: float
    largest: float
    #: By how many half steps tools may miss a constant that they fold.
    misses: int

    def slack(self, values: Any) -> Any:
        size = abs(values)
        rough = size * (self.misses / 2**self.digits) + self.tiniest
        return rough if np.max(size) < math.inf else np.where(size < math.inf, rough, 0.0)


FLOAT16, DOUBLE = dtypes.CODES["float16"], dtypes.CODES["double"]
NARROW_FLOATS = FLOAT16, dtypes.BFLOAT16
PRECISIONS = {
    DOUBLE: Precision(53, 0.0, float(np.finfo(np.float64).max), 4),
    dtypes.FLOAT: Precision(24, 2.0**-149, float(np.finfo(np.float32).max), 4),
    FLOAT16: Precision(11, 2.0**-25, 65504.0, 1),
    dtypes.BFLOAT16: Precision(8, 2.0**-134, 2.0**127 * (2 - 2**-7), 1),
}


def is_numeric(elem_type: int) -> bool:
    """Whether float64 or int64 holds each value of a type."""
    element = ELEMENT_TYPES.get(elem_type)
    return element is not None and not element.name.startswith(("string", "complex", "uint64"))


def widened(values: Array, elem_type: int) -> Rough:
    """Return stored values as float64 or int64, with the slack of their type."""
    wide = values.astype(np.float64 if ELEMENT_TYPES[elem_type].is_float else np.int64)
    return wide, PRECISIONS[elem_type].slack(wide) if elem_type in PRECISIONS else 0


class Table(ABC):
    """Tables of equal `key` are one object. No dim is 1."""

    key: Hashable
    dims: tuple[int, ...]
    serial = 0
    #: Whether it holds float32s as a model stores them, or sums of such.
    is_verbatim = False
    #: Of a quantised weight: the same, but it need not have been rounded to the nearest step.
    lenient: Table | None = None

    def __lt__(self, other: Table) -> bool:
        return self.serial < other.serial

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @abstractmethod
    def compute(self, indices: Sequence[Any]) -> Rough:
        """Return the entries at arrays of indices, which broadcast and lie within the dims."""

    def beside(self, other: Table) -> Table:
        """Return this table with the slack that it has when it is held against another."""
        return self

    def read(self, indices: Sequence[Any]) -> Rough:
        if self.count > SMALL:
            return self.compute(indices)
        values, slack = self.dense
        return values[tuple(indices)], slack[tuple(indices)]

    def whole(self) -> Rough:
        found = self.compute(np.indices(self.dims, sparse=True))
        return np.broadcast_to(found[0], self.dims), np.broadcast_to(found[1], self.dims)

    @cached_property
    def dense(self) -> Rough:
        return self.whole()

    @cached_property
    def peak(self) -> float:
        """The largest size of an entry. That of a large table is not looked for."""
        return float(abs(self.dense[0]).max()) if self.count <= SMALL else math.inf


class StoredTable(Table):
    """A constant of a model."""

    def __init__(self, data: TensorData) -> None:
        self.data, self.dims = data, tuple(dim for dim in data.dims if dim != 1)
        content: Any = data.content_key()
        self.is_verbatim = data.elem_type == dtypes.FLOAT
        self.key = data.elem_type, self.dims, content[-1], bool(data.sparse) and data.dims

    def compute(self, indices: Sequence[Any]) -> Rough:
        if self.count <= SMALL or self.data.blob is None or self.data.sparse:
            values = self.data.array().reshape(self.dims)[tuple(indices)]
        else:
            values = self._in_rows(*map(np.asarray, indices))
        return widened(np.asarray(values), self.data.elem_type)

    def box(self, sides: Sequence[range]) -> Array:
        """Return a part of a matrix as it is stored."""
        (rows, columns), width = sides, self.dims[1]
        if len(rows) * width <= _BAND:
            band = self._run(rows.start * width, rows.stop * width).reshape(-1, width)
            return band[:, columns.start : columns.stop]
        ends = ((row * width + columns.start, row * width + columns.stop) for row in rows)
        return np.stack([self._run(*each) for each in ends])

    def _in_rows(self, *indices: Array) -> Array:
        """Read the rows that are asked for, each from the least to the greatest column."""
        dims = self.dims
        cut = max((a for a in range(len(dims)) if math.prod(dims[a:]) >= _SHORTEST_ROW), default=0)
        rows = np.ravel_multi_index(indices[:cut] or [0], dims[:cut] or 1)
        columns, width = np.ravel_multi_index(indices[cut:], dims[cut:]), math.prod(dims[cut:])
        left, right = int(columns.min()), int(columns.max()) + 1
        start, end = int(np.min(rows)) * width + left, int(np.max(rows)) * width + right
        if end - start <= max(4 * np.broadcast(rows, columns).size, SMALL):
            return self._run(start, end).take(rows * width - start + columns)
        wanted, places = np.unique(rows, return_inverse=True)
        runs = [self._run(row * width + left, row * width + right) for row in wanted.tolist()]
        return np.concatenate(runs).take(
            places.reshape(np.shape(rows)) * (right - left) - left + columns
        )

    def _run(self, start: int, end: int) -> Array:
        element, blob = ELEMENT_TYPES[self.data.elem_type], self.data.blob
        assert blob is not None
        early = start % 8  # so that packed values start at a byte
        count = end - start + early
        raw = blob.read(element.byte_count(start - early), element.byte_count(count))
        return dtypes.decode(element, raw, count)[early:]


class ComputedTable(Table):
    """One whose entries a function gives."""

    def __init__(
        self, key: Hashable, dims: Sequence[int], entries: Callable[[Sequence[Any]], Rough]
    ) -> None:
        self.key, self.dims, self._entries = key, tuple(dims), entries

    def compute(self, indices: Sequence[Any]) -> Rough:
        return self._entries(indices)


class TableEntry(NamedTuple):
    """The element of a table that some indices name."""

    table: Table
    indices: tuple[Position, ...]


class Coefficient(NamedTuple):
    """A number with its slack, times some entries of tables. Integers have no slack."""

    number: float
    slack: float = 0
    entries: tuple[TableEntry, ...] = ()

    def times(self, other: Coefficient) -> Coefficient:
        if other == ONE:
            return self
        if self == ONE:
            return other
        number = self.number * other.number
        slack = abs(self.number) * other.slack + abs(other.number) * self.slack
        if not math.isfinite(number):
            if math.isnan(number):
                raise ArithmeticError
            slack = 0
        return Coefficient(number, slack, tuple(sorted(self.entries + other.entries)))

    @property
    def is_verbatim(self) -> bool:
        return len(self.entries) == 1 and self.entries[0].table.is_verbatim

    @property
    def is_finite(self) -> bool:
        small = (table for table, _ in self.entries if table.count <= SMALL)
        return math.isfinite(self.number) and all(math.isfinite(table.peak) for table in small)

    @property
    def is_finite_or_hidden(self) -> bool:
        """Whether it holds only numbers and -inf."""
        if not self.entries:
            return self.number < math.inf
        (table, _), *others = self.entries
        return self.is_finite or (
            not others and table.count <= SMALL and (table.dense[0] * self.number).max() < math.inf
        )

    @property
    def peak(self) -> float:
        return abs(self.number) * math.prod(entry.table.peak for entry in self.entries)

    def at(self, values: Mapping[Any, Any]) -> tuple[Any, Any, Any]:
        """Return its values and slack for arrays of the variables, and where it has any."""
        found, slack, exists = self.number, self.slack, True
        for table, indices in self.entries:
            wanted = [np.asarray(evaluated(index, values)) for index in indices]
            held = [np.clip(i, 0, dim - 1) for i, dim in zip(wanted, table.dims, strict=True)]
            for one, other in zip(wanted, held, strict=True):
                if (one != other).any():
                    exists = exists & (one == other)
            found, slack = multiplied((found, slack), table.read(held))
        return found, slack, exists


ONE = Coefficient(1)


def _is_none(slack: Any) -> bool:
    return np.ndim(slack) == 0 and slack == 0


def multiplied(one: Rough, other: Rough) -> Rough:
    (a, a_slack), (b, b_slack) = one, other
    if _is_none(a_slack) and np.ndim(a) == 0 and a == 1:
        return other
    slack = 0 if _is_none(a_slack) else abs(b) * a_slack
    return a * b, slack if _is_none(b_slack) else slack + (abs(a) + a_slack) * b_slack


def applied(function: Callable[..., Any], operands: Sequence[Rough], is_smooth: bool) -> Rough:
    """Return a function's values. If it `is_smooth`, its operands' slack is carried through it."""
    values = [np.asarray(value) for value, _ in operands]
    result = np.asarray(function(*values))
    result = result.astype(np.float64 if result.dtype.kind == "f" else np.int64)
    slack: Any = 0
    for slot, (value, off) in enumerate(operands):
        if is_smooth and not _is_none(off):
            moved = abs(function(*values[:slot], value + off, *values[slot + 1 :]) - result)
            slack = slack + np.where(np.isfinite(moved), moved, 0)
    return result, slack


def blocks(extents: Sequence[range], size: int) -> Iterator[tuple[range, ...]]:
    """Cut a box into nearly cubic ones, so that a table and its transpose are both read in runs."""
    sides = [len(extent) for extent in extents]
    while math.prod(sides) > size:
        longest = sides.index(max(sides))
        sides[longest] = (sides[longest] + 1) // 2
    return _cut(extents, sides)


def _cut(extents: Sequence[range], sides: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """One box at a time, as there may be too many to list."""
    if not extents:
        yield ()
        return
    for start in range(0, len(extents[0]), sides[0] or 1):
        for rest in _cut(extents[1:], sides[1:]):
            yield extents[0][start : start + sides[0]], *rest
