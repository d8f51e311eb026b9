"""Operators that move values, or make them from their places."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Term, at_least, is_unnamed
from textir.analysis.sizes.layout_rules import OPEN_ENDS
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.proving import forms
from textir.proving.arithmetic import Calculus
from textir.proving.atoms import Linearity
from textir.proving.constants import stored
from textir.proving.forms import ZERO, Normal, Summands, as_index, if_negative, of_index
from textir.proving.indices import Position, variable, weighted
from textir.proving.node_view import NodeView, defines
from textir.proving.pointwise import truth
from textir.proving.proof import Assumption
from textir.proving.symbolic import Symbolic, concatenated, replaced
from textir.proving.tables import SMALL, Table


@defines("Reshape", "Flatten")
def _reshape(call: NodeView) -> Symbolic:
    x, dims = call[0], call.dims(1, "allowzero", "axis")
    copies = call.op == "Reshape" and not call.attr("allowzero")
    for axis, entry in enumerate(call.integers(1) or () if copies else ()):
        # Where a size comes to 0 it stands for the old dim, and the node may then fail.
        copied = x.dims[axis] if axis < x.rank else 1
        if not (
            isinstance(entry, int) or at_least(entry, 1) or algebra.where_zero(entry, copied) == 0
        ):
            x.arithmetic.rely(Assumption.ORDINARY_SIZES, (entry, copied))
    return x.reshape(*dims)


@defines("Unsqueeze")
def _unsqueeze(call: NodeView) -> Symbolic:
    x, axes = call[0], call.numbers(1, "axes") or []
    rank, rest = x.rank + len(axes), iter(x.dims)
    added = {range(rank)[axis] for axis in axes}
    if len(added) < len(axes):
        raise ValueError
    return x.reshape(*[1 if axis in added else next(rest) for axis in range(rank)])


@defines("Squeeze")
def _squeeze(call: NodeView) -> Symbolic:
    x, axes = call[0], call.numbers(1, "axes")
    if not axes:
        return x.reshape(*call.dims())
    kept = [axis for axis in range(x.rank) if axis not in map(x.axis, axes)]
    return x.made(
        [x.dims[axis] for axis in kept],
        lambda *i: x.at([i[kept.index(a)] if a in kept else 0 for a in range(x.rank)]),
    )


@defines("Transpose")
def _transpose(call: NodeView) -> Symbolic:
    return call[0].transpose(*call.attr("perm", range(call[0].rank)[::-1]))


@defines("Expand")
def _expand(call: NodeView) -> Symbolic:
    return call[0].expand(*map(algebra.as_size, call.integers(1) or ()))


@defines("Tile")
def _tile(call: NodeView) -> Symbolic:
    x = call[0]
    dims = [dim * times for dim, times in zip(x.dims, call.integers(1) or (), strict=True)]
    return x.made(dims, lambda *places: x.at([i % d for i, d in zip(places, x.dims, strict=True)]))


@defines("Concat")
def _concat(call: NodeView) -> Symbolic:
    return concatenated(call.operands, call.attr("axis"))


@defines("Split")
def _split(call: NodeView) -> list[Symbolic]:
    x, axis, start, parts = call[0], call.attr("axis"), 0, []
    for output in range(len(call.node.outputs)):
        count = call.dims(1, "split", "num_outputs", output=output)[axis]
        parts.append(x.part(axis, start, count))
        start += count
    return parts


@defines("Slice")
def _slice(call: NodeView) -> Symbolic:
    x, dims, starts = call[0], call.dims(2, "ends"), call.integers(1, "starts") or []
    axes = call.numbers(3, "axes") or range(len(starts))
    steps = call.numbers(4) or [1] * len(starts)
    if len({*map(x.axis, axes)}) < len(starts):
        raise ValueError
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size = x.dims[axis]
        if is_unnamed(dims[axis]) and not is_unnamed(size):
            raise LookupError  # its bounds are all that tells its length
        if isinstance(start, int) and abs(start) >= min(OPEN_ENDS) and not isinstance(size, int):
            if abs(start) < 2**62:
                raise LookupError
            start = size if start > 0 else -size
        # A start beyond the end leaves nothing to take, unless the steps go back.
        first = algebra.choose(algebra.is_negative(start), algebra.maximum(size + start, 0), start)
        if step < 0:
            first = algebra.minimum(first, size - 1)
        x = x.along(axis, dims[axis], lambda index: index * step + first)  # noqa: B023
    return x


def _continued(
    call: NodeView, x: Symbolic, mode: str, axis: int, first: Term, last: Term
) -> Symbolic:
    """Pad one axis with its own elements."""
    size = x.dims[axis]
    if not (at_least(first, 0) and at_least(last, 0)):
        raise LookupError
    if mode == "reflect":  # onnxruntime turns back no more than once
        call.demand_at_least(size, algebra.maximum(first, last) + 1)

    def element(*places: Position) -> Normal:
        index = places[axis] - first
        if mode == "wrap":
            return x.at(replaced(places, axis, index % size))
        back = index * {"edge": 0, "reflect": -1}[mode]
        ends = back, back + (size - 1) * (2 if mode == "reflect" else 1)
        before, after, within = (x.at(replaced(places, axis, i)) for i in (*ends, index))
        return if_negative(index, before, if_negative(index - size, within, after))

    return x.made(replaced(x.dims, axis, size + first + last), element)


@defines("Pad")
def _pad(call: NodeView) -> Symbolic:
    x, pads = call[0], call.integers(1, "pads") or []
    filler = call.optional(2) or x.number(call.attr("value", 0))
    axes = call.numbers(3) or range(x.rank)
    if (mode := call.attr("mode")) != "constant":
        for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
            if (first, last) != (0, 0):
                x = _continued(call, x, mode, x.axis(axis), first, last)
        return x
    before, dims = list[Term]([0] * x.rank), list(x.dims)
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], dims[axis] = first, dims[axis] + first + last
    value = filler.reshape().form
    return x.made(
        dims, lambda *i: x.padded_at([a - b for a, b in zip(i, before, strict=True)], value)
    )


@defines("DepthToSpace", "SpaceToDepth")
def _blocks(call: NodeView) -> Symbolic:
    x, block = call[0], call.attr("blocksize")
    (batch, channels, height, width), mode = x.dims, call.attr("mode", "DCR")
    if call.op == "SpaceToDepth":
        x = x.reshape(batch, channels, height // block, block, width // block, block)
        x = x.transpose(*{"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode])
    elif mode == "DCR":
        x = x.reshape(batch, block, block, channels // block**2, height, width)
        x = x.transpose(0, 3, 4, 1, 5, 2)
    elif mode == "CRD":
        x = x.reshape(batch, channels // block**2, block, block, height, width)
        x = x.transpose(0, 1, 4, 2, 5, 3)
    else:
        raise ValueError
    return x.reshape(*call.dims())


@defines("Trilu")
def _triangle(call: NodeView) -> Symbolic:
    x, (diagonal,) = call[0], call.integers(1) or [0]
    above = x.axes[-1] - x.axes[-2] - diagonal
    if call.attr("upper"):
        return x.like(if_negative(above, ZERO, x.form))
    return x.like(if_negative(above - 1, x.form, ZERO))


@defines("ConstantOfShape")
def _filled(call: NodeView) -> Symbolic:
    given = call.attr("value")
    data = given.data if given else TensorData.from_array(np.zeros((), np.float32))
    value = stored(call.model.arithmetic, data).reshape()
    return value.like(value.form, call.integers(0) or ())


@defines("Range")
def _range(call: NodeView) -> Symbolic:
    x, (count,) = call[0], call.dims(1)
    if x.is_float or is_unnamed(count):
        raise LookupError
    (start,), (step,) = call.integers(0) or [], call.integers(2) or []
    if all(isinstance(term, int) for term in (start, step, count)) and int(count) <= SMALL:
        values = (np.arange(count) * step + start).astype(dtypes.numpy_dtype(x.elem_type))
        return stored(x.arithmetic, TensorData.from_array(values))
    return x.made([count], lambda index: of_index(index * step + start))


@lru_cache(maxsize=256)
def _steps(table: Table) -> tuple[int, list[int], int, int] | None:
    """Of a table that rises or falls evenly: its first entry, its steps, its least and its most."""
    if table.count > SMALL or table.dense[0].dtype.kind != "i":
        return None
    values = table.dense[0]
    first = int(values.flat[0])
    steps = [int(values.take(1, axis).flat[0]) - first for axis in range(values.ndim)]
    even = sum(
        step * i for step, i in zip(steps, np.indices(values.shape, sparse=True), strict=True)
    )
    is_even = np.array_equal(values, even + first)
    return (first, steps, int(values.min()), int(values.max())) if is_even else None


def _place(call: NodeView, form: Summands, dim: Term) -> Position | None:
    """Return the place that an index names, if no data decides it."""
    index, known = as_index(form), forms.as_constant(form)
    if known and known.number == 1 and len(known.entries) == 1:
        table, places = known.entries[0]
        if (steps := _steps(table)) is None:
            return None
        index = weighted(zip(places, steps[1], strict=True)) + steps[0]
    if index is None or index.low is None or index.high is None:
        return None
    if at_least(index.low, 0):
        call.demand_at_least(dim, index.high + 1)
        return index
    if at_least(-1, index.high):
        call.demand_at_least(dim, -index.low)
        return index + dim
    return None


def _unnarrowed(arithmetic: Calculus, index: Summands) -> Normal:
    """An index that names a place at all is the same as an int32."""
    access = forms.as_access(index)
    if not access or arithmetic.atoms[access.atom].op != ("cast", False, dtypes.INT32):
        return index
    return arithmetic.opened(access)[0]


def looked_up(call: NodeView, x: Symbolic, wanted: Sequence[Position | Normal]) -> Normal:
    """Return the element of `x` at some indices, of which forms give some."""
    axes = [axis for axis, each in enumerate(wanted) if not isinstance(each, Position)]

    def element(*chosen: Summands) -> Normal:
        places: list[Any] = list(wanted)
        bound, operands = list[Position](), []
        for axis, form in zip(axes, chosen, strict=True):
            place = _place(call, form, x.dims[axis])
            if place is None:
                place = variable(f"k{len(bound)}", x.dims[axis])
                whole = forms.by_cases(partial(_unnarrowed, x.arithmetic), wanted[axis])  # type: ignore[arg-type]
                call.demand_of_data("place", whole, x.dims[axis])
                bound.append(place)
                operands.append(form)
            places[axis] = place
        source = x.at(places)
        if not bound:
            return source
        wide = [_unnarrowed(x.arithmetic, form) for form in operands]
        found = x.arithmetic.atoms.apply(
            ("lookup", x.is_float),
            (source, *wide),
            bound=bound,
            linearity=Linearity.LINEAR if x.is_float else Linearity.SMOOTH,
            is_data=x.is_float and forms.is_constant(source),
        )
        if wide != operands:
            x.arithmetic.rely(Assumption.ORDINARY_INDICES, forms.atoms_in(found))
        return truth(x.arithmetic, found) if x.elem_type == dtypes.BOOL else found

    return x.arithmetic.each(element, *(wanted[axis] for axis in axes))  # type: ignore[arg-type]


def gathered(call: NodeView, x: Symbolic, chosen: Symbolic, axis: int) -> Symbolic:
    axis = x.axis(axis)
    end = axis + chosen.rank
    return x.made(
        (*x.dims[:axis], *chosen.dims, *x.dims[axis + 1 :]),
        lambda *i: looked_up(call, x, [*i[:axis], chosen.at(i[axis:end]), *i[end:]]),
    )


def rows_of(call: NodeView, table: Symbolic, chosen: Symbolic) -> Symbolic:
    """For operators that refuse the negative indices that Gather takes."""
    found = gathered(call, table, chosen, 0)
    if any((i := as_index(form)) is None or i.span[0] < 0 for form in forms.leaves(chosen.form)):
        table.arithmetic.rely(Assumption.ORDINARY_INDICES, ("sign", forms.atoms_in(found.form)))
    return found


@defines("Gather")
def _gather(call: NodeView) -> Symbolic:
    return gathered(call, call[0], call[1], call.attr("axis"))


@defines("GatherElements")
def _gather_elements(call: NodeView) -> Symbolic:
    x, chosen = call.operands
    axis = x.axis(call.attr("axis"))
    return x.made(
        chosen.dims, lambda *i: looked_up(call, x, [*i[:axis], chosen.form, *i[axis + 1 :]])
    )


@defines("GatherND")
def _gather_nd(call: NodeView) -> Symbolic:
    (x, chosen), shared = call.operands, call.attr("batch_dims", 0)
    *rows, depth = chosen.dims
    if not isinstance(depth, int) or x.dims[:shared] != chosen.dims[:shared]:
        raise LookupError

    def element(*i: Position) -> Normal:
        own = [chosen.at([*i[: len(rows)], slot]) for slot in range(depth)]
        return looked_up(call, x, [*i[:shared], *own, *i[len(rows) :]])

    return x.made((*rows, *x.dims[shared + depth :]), element)
