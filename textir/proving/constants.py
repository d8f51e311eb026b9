"""The forms of constants: the same whether a model stores one or computes it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import Size, Term
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.proving import forms
from textir.proving.arithmetic import Calculus
from textir.proving.forms import TRUE, ZERO, Cases, Normal, Summands, if_negative, of_index
from textir.proving.indices import Position, axes_of, evaluated, position, raveled, real_axes
from textir.proving.symbolic import Symbolic
from textir.proving.tables import (
    NARROW_FLOATS,
    SMALL,
    Coefficient,
    ComputedTable,
    Rough,
    StoredTable,
    Table,
    TableEntry,
    blocks,
    is_numeric,
    widened,
)

#: A larger table is not looked at to see whether it is a triangular mask.
_MAX_MASK = 1 << 24
_BLOCK = 1 << 18
#: No tool folds a constant of more elements.
_MAX_SETTLED = 1 << 32
#: Converters raise what float16 would take as 0 to 1e-7 at most, which rounds to this.
_RAISED = 2.0**-23


class Unreadable(Exception):
    """A constant's values cannot be had."""


def is_unknown(data: TensorData) -> bool:
    """Whether neither a tensor's values nor their digest can be had."""
    return bool(data.fault()) and not (data.blob and data.blob.absent)


def stored(arithmetic: Calculus, data: TensorData) -> Symbolic:
    if is_unknown(data):
        raise Unreadable(data.fault())
    if data.fault() or not (is_numeric(data.elem_type) and data.count):
        form = arithmetic.atoms.apply(("stored", data.content_key()), at=axes_of(data.dims))
    elif data.count <= SMALL:
        form = _of_array(arithmetic, data.array(), data)
    else:
        form = _of_table(arithmetic.atoms.table(StoredTable(data)), real_axes(data.dims))
    if arithmetic.ignores_rounding and data.elem_type in NARROW_FLOATS:
        form = forms.by_cases(lambda leaf: _as_narrowed(arithmetic, leaf), form)
    return Symbolic(arithmetic, data.elem_type, data.dims, form)


def holds_positions(form: Normal) -> bool:
    """Whether it is a row of rising whole numbers. Rounding those is no matter of precision."""
    known = forms.as_constant(form)
    if not (known and len(known.entries) == 1 and len((table := known.entries[0].table).dims) == 1):
        return False
    values = table.read([np.arange(min(table.count, _BLOCK))])[0] * known.number
    return bool((values % 1 == 0).all() and (np.diff(values) >= 0).all())


def _as_narrowed(arithmetic: Calculus, form: Summands) -> Normal:
    """Return a narrow constant with the slack that converters need."""
    known = forms.as_constant(form)
    if known is None:
        return form
    is_exact = holds_positions(form)

    def loosened(values: Any, slack: Any) -> Rough:
        return values, 0 if is_exact else np.where(abs(values) <= _RAISED, _RAISED, slack)

    if not known.entries:
        return _number(loosened(known.number, known.slack))
    ((table, places),) = known.entries
    own = ComputedTable(("narrowed", table), table.dims, lambda at: loosened(*table.read(at)))
    return forms.constant(
        known._replace(entries=(TableEntry(arithmetic.atoms.table(own), places),))
    )


def _of_array(arithmetic: Calculus, values: Array, data: TensorData | None = None) -> Normal:
    """Axes along which nothing changes are left out, as if the values had been expanded."""
    axes, least = axes_of(values.shape), values
    for axis, dim in enumerate(values.shape):
        if dim > 1 and (least == (first := least.take([0], axis))).all():
            least = first
    if least.size == 1 and least.item() == least.item():
        return _number(widened(least.reshape(()), dtypes.element_code(values.dtype)))
    table = StoredTable(data if data and least is values else TensorData.from_array(least))
    kept = tuple(index for index, dim in zip(axes, least.shape, strict=True) if dim > 1)
    return _of_table(arithmetic.atoms.table(table), kept)


def _number(rough: Rough) -> Summands:
    return forms.constant(Coefficient(np.asarray(rough[0]).item(), float(rough[1])))


def _of_table(table: Table, axes: tuple[Position, ...]) -> Normal:
    plain = forms.constant(Coefficient(1, 0, (TableEntry(table, axes),)))
    if not axes:
        return plain
    is_mask = isinstance(table, StoredTable) and table.data.elem_type == dtypes.BOOL
    row = table.read([*np.zeros(len(axes) - 1, int), np.arange(min(table.dims[-1], SMALL))])[0]
    if (row == row[0]).all() and table.count > SMALL and _holds(table, lambda *_: row[0]):
        return _number(table.read([0] * len(axes)))
    if len(axes) == 1 and is_mask and table.count <= SMALL:
        (first, *others) = np.flatnonzero(row[1:] != row[:-1]).tolist() or [0]
        if not others:  # one row of a triangle
            return if_negative(axes[0] - first - 1, _number((row[0], 0)), _number((row[-1], 0)))
    if len(axes) == 2 and table.count <= _MAX_MASK and np.count_nonzero(row[1:] != row[:-1]) < 2:
        return _as_triangle(table, axes) or plain
    return plain


def _holds(table: Table, expected: Any) -> bool:
    for box in blocks([range(dim) for dim in table.dims], _BLOCK):
        grid = np.ix_(*(np.arange(side.start, side.stop) for side in box))
        if not np.all(table.read(grid)[0] == expected(*grid)):
            return False
    return True


def _as_triangle(table: Table, axes: tuple[Position, ...]) -> Normal | None:
    """Return a mask that has one value up to a diagonal and another above it, one of them 0."""
    rows, columns = table.dims
    below, above = table.read([rows - 1, 0]), table.read([0, columns - 1])
    if (below[0] == 0) == (above[0] == 0):
        return None
    top, left = table.read([0, np.arange(columns)])[0], table.read([np.arange(rows), 0])[0]
    diagonal = int((top == below[0]).sum() or 1 - (left == above[0]).sum())
    if not _holds(table, lambda row, column: np.where(column - row < diagonal, below[0], above[0])):
        return None
    return if_negative(axes[1] - axes[0] - diagonal, _number(below), _number(above))


def of_entries(
    arithmetic: Calculus, elem_type: int, dims: tuple[int, ...], entries: Sequence[Term]
) -> Symbolic:
    """Return a small tensor of sizes."""
    if not any(isinstance(entry, Size) for entry in entries):
        values = np.array(entries, dtypes.numpy_dtype(elem_type)).reshape(dims)
        return stored(arithmetic, TensorData.from_array(values))
    flat, form = raveled(axes_of(dims), dims), None
    for place, entry in reversed([*enumerate(entries)]):
        index = position(entry)
        own = if_negative(index - 1, ZERO, TRUE) if elem_type == dtypes.BOOL else of_index(index)
        form = own if form is None else if_negative(flat - (place + 1), own, form)
    assert form is not None
    return Symbolic(arithmetic, elem_type, dims, form)


def values_at(form: Normal, values: Mapping[Any, Any]) -> Rough:
    """Return a constant form's values for arrays of its variables."""
    if isinstance(form, Cases):
        holds = evaluated(form.test.indices[0], values) < 0
        yes, no = values_at(form.then, values), values_at(form.otherwise, values)
        return np.where(holds, yes[0], no[0]), np.where(holds, yes[1], no[1])
    return form[0][1].at(values)[:2] if form else (0, 0)


def _rounded(values: Any, elem_type: int) -> Array:
    return np.asarray(values).astype(dtypes.numpy_dtype(elem_type))


def static_dims(value: Symbolic) -> tuple[int, ...] | None:
    """Return the dims of a value that is a constant."""
    dims: Any = value.shape
    if dims is None or any(type(dim) is not int for dim in dims) or not all(dims):
        return None
    if not (is_numeric(value.elem_type) and forms.is_constant(value.form)):
        return None
    zeros = {axis.digit: 0 for axis in value.axes}
    try:
        for index in forms.indices_in(value.form):
            evaluated(index, zeros)
    except LookupError:
        return None
    return tuple(dims)


def array_of(value: Symbolic, dims: tuple[int, ...]) -> Array:
    grid = dict(
        zip((axis.digit for axis in value.axes), np.indices(dims, sparse=True), strict=True)
    )
    return np.broadcast_to(_rounded(values_at(value.form, grid)[0], value.elem_type), dims)


def settled(value: Symbolic) -> Symbolic:
    """Round what is constant in a node's result, as running or folding the node would."""
    form, arithmetic, elem_type = value.form, value.arithmetic, value.elem_type
    if value.shape is None or not is_numeric(elem_type):
        return value
    keeps_slack = arithmetic.ignores_rounding and any(
        c.slack or c.entries for c in forms.coefficients(form)
    )
    if keeps_slack and value.is_float:
        return value
    has_tables = any(c.entries for c in forms.coefficients(form))
    dims = static_dims(value) if has_tables or isinstance(form, Cases) else None
    if dims and math.prod(dims) <= SMALL:
        return value.like(_of_array(arithmetic, array_of(value, dims)))
    if dims and math.prod(dims) > _MAX_SETTLED:
        return value
    if dims and has_tables and not _is_only_moved(form, elem_type):
        axes = real_axes(value.dims)

        def entries(places: Sequence[Any]) -> Rough:
            arithmetic.atoms.tick()
            found = values_at(form, {a.digit: i for a, i in zip(axes, places, strict=True)})[0]
            whole = np.broadcast_to(found, np.broadcast_shapes(*map(np.shape, places)))
            return widened(_rounded(whole, elem_type), elem_type)

        table = ComputedTable((form, dims, elem_type), [d for d in dims if d > 1], entries)
        return value.like(_of_table(arithmetic.atoms.table(table), axes))

    def rounded(leaf: Summands) -> Normal:
        number = forms.as_number(leaf)
        return _number(widened(_rounded(number, elem_type), elem_type)) if number else leaf

    return (
        value.like(forms.by_cases(rounded, form))
        if any(map(forms.as_number, forms.leaves(form)))
        else value
    )


def _is_only_moved(form: Normal, elem_type: int) -> bool:
    found = forms.as_constant(form)
    if found is None or found[:2] != (1, 0) or len(found.entries) != 1:
        return False
    table = found.entries[0].table
    return isinstance(table, StoredTable) and table.data.elem_type == elem_type
