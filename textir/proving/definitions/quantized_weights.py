"""Quantised constants as tables, whose slack is how far a quantiser can have moved each entry."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from textir.analysis.quantization.approximation import CLIPPED, NEAREST, ROUNDED
from textir.analysis.quantization.layouts import spacing
from textir.ir import dtypes
from textir.ir.dtypes import ELEMENT_TYPES
from textir.proving import forms
from textir.proving.constants import static_dims, values_at
from textir.proving.forms import Normal
from textir.proving.indices import Position
from textir.proving.symbolic import Symbolic
from textir.proving.tables import (
    DOUBLE,
    PRECISIONS,
    Coefficient,
    ComputedTable,
    Rough,
    Table,
    TableEntry,
    blocks,
)

_BLOCK = 1 << 18
Limits = tuple[float, float]


class ConstantGrid:
    """Constant forms, as functions of the axes that any of them depends on."""

    def __init__(self, like: Symbolic, operands: Sequence[Normal]) -> None:
        used = {name for form in operands for name in forms.variables_of(form)}
        self.axes: tuple[Position, ...] = tuple(a for a in like.axes if a.digit in used)
        self.dims = tuple(int(axis.span[1]) + 1 for axis in self.axes)
        self.key: Hashable = tuple(operands), self.axes
        self.operands = operands

    def at(self, places: Sequence[Any]) -> list[Rough]:
        values = {axis.digit: place for axis, place in zip(self.axes, places, strict=True)}
        return [values_at(form, values) for form in self.operands]


def _of_table(like: Symbolic, table: Table, grid: ConstantGrid) -> Normal:
    if grid.axes:
        entry = TableEntry(like.arithmetic.atoms.table(table), grid.axes)
        return forms.constant(Coefficient(1, 0, (entry,)))
    value, slack = table.compute([])
    return forms.constant(Coefficient(np.asarray(value).item(), float(slack)))


def are_static(*operands: Symbolic) -> bool:
    return all(static_dims(operand) is not None for operand in operands)


def tabulated(
    name: Hashable, function: Callable[..., Any], elem_type: int, x: Symbolic, *others: Symbolic
) -> Symbolic:
    """Return an exact function of constants that broadcast to the first. It is read lazily."""
    if not are_static(x, *others):
        raise LookupError
    grid = ConstantGrid(x, [each.spread_at(x.axes) for each in (x, *others)])

    def entries(places: Sequence[Any]) -> Rough:
        return function(*(np.asarray(values) for values, _ in grid.at(places))), 0

    table = ComputedTable((name, grid.key), grid.dims, entries)
    return x.like(_of_table(x, table, grid), None, elem_type)


def unpacked(packed: Symbolic, bits: int) -> Symbolic:
    """Spread the bytes of the last axis, lowest bits first."""
    if bits not in (2, 4, 8) or packed.elem_type != dtypes.CODES["uint8"]:
        raise TypeError
    if bits == 8:
        return packed
    each = 8 // bits
    holders = packed.along(-1, packed.dims[-1] * each, lambda index: index // each)
    if not are_static(holders):
        raise LookupError
    # An entry of a table of counts is the index itself, and keeps the axis among those in use.
    count = int(holders.dims[-1])
    shifts = ComputedTable(("shifts", bits, count), [count], lambda i: (i[0] % each * bits, 0))
    entry = TableEntry(packed.arithmetic.atoms.table(shifts), holders.axes[-1:])
    shift = holders.like(forms.constant(Coefficient(1, 0, (entry,))))
    return tabulated(
        ("unpacked", bits),
        lambda byte, by: (byte >> by) & ((1 << bits) - 1),
        packed.elem_type,
        holders,
        shift,
    )


class SteppedTable(Table):
    """`(numbers - zero) * scale`, where the numbers were rounded by `reach` steps at most."""

    def __init__(
        self, grid: ConstantGrid, types: tuple[int, int], limits: Limits, reach: float = NEAREST
    ) -> None:
        self._grid, self._types, self._limits, self._reach = grid, types, limits, reach
        self.key, self.dims = ("stepped", grid.key, types, limits, reach), grid.dims
        if reach == NEAREST:
            self.lenient = SteppedTable(grid, types, limits, ROUNDED)

    def beside(self, other: Table) -> Table:
        """Two quantisers that take the same steps round a weight alike."""
        is_alike = (
            isinstance(other, SteppedTable) and other._grid.operands[1] == self._grid.operands[1]
        )
        return SteppedTable(self._grid, self._types, self._limits, 0) if is_alike else self

    def _read(self, places: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
        """Return numbers, their distance from the zero point, scales and steps."""
        (numbers, _), (scale, _), (zero, _) = self._grid.at(places)
        element = ELEMENT_TYPES[self._types[0]]
        is_wide = element.bits > 16 or self._types[1] == DOUBLE
        held: Any = np.float64 if is_wide else np.float32
        numbers, scale, zero = (np.asarray(each, held) for each in (numbers, scale, zero))
        steps = abs(scale)
        if element.is_float:
            steps = steps * spacing(numbers.astype(element.dtype))
        return numbers, numbers - zero, scale, steps

    @cached_property
    def _largest_step(self) -> float:
        boxes = blocks([range(dim) for dim in self.dims], _BLOCK)
        grids = (np.ix_(*(np.arange(side.start, side.stop) for side in box)) for box in boxes)
        return max(_in_use(*self._read(grid)[1::2]) for grid in grids)

    def compute(self, indices: Sequence[Any]) -> Rough:
        numbers, counts, scale, steps = self._read(indices)
        # Any scale suits a block of zeros, so it excuses no more than the others do.
        # But that of a bias is not the quantiser's choice.
        if self._types[0] != dtypes.INT32 and steps.max() > _in_use(counts, steps):
            steps = np.minimum(steps, self._largest_step)
        values, precision = counts * scale, PRECISIONS[self._types[1]]
        # The scale was rounded too, and the product is.
        slack = abs(values) * 2.0 ** (2 - precision.digits) + steps * self._reach
        if abs(scale).min() < precision.tiniest * 2**precision.digits:
            slack = slack + (abs(counts) + 1) * precision.tiniest
        if self.dims:  # a scalar sets its own range, so that nothing of it is cut off
            least, most = self._limits
            ends = np.subtract(numbers == most, numbers == least, dtype=np.int8)
            beyond = np.copysign(steps, scale) * ends * ((CLIPPED - self._reach) / 2)
            values, slack = values + beyond, slack + abs(beyond)
        return values.astype(np.float64), slack


def _in_use(counts: Any, steps: Any) -> float:
    return float((steps * (counts != 0)).max())


def stepped(like: Symbolic, operands: Sequence[Normal], elem_type: int, limits: Limits) -> Normal:
    """Return the real values of constant numbers, scales and zero points, in `like`'s axes."""
    if operands[0] == operands[2]:
        return forms.ZERO
    grid = ConstantGrid(like, operands)
    return _of_table(like, SteppedTable(grid, (like.elem_type, elem_type), limits), grid)
