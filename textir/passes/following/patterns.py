"""Continuing a constant that follows a rule: position ids, a grid of coordinates, a causal mask."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from textir.analysis.sizes.algebra import Term
from textir.ir.dtypes import FLOAT, INT64, Array, element_code
from textir.ir.tensor import Tensor
from textir.passes.following.building import RepairBuilder
from textir.passes.following.choices import KEEP
from textir.passes.following.tracking import Tracker


def is_uniform(values: Array, axis: int) -> bool:
    first = values.take([0], axis)
    return bool(((values == first) | ((values != values) & (first != first))).all())


def continued(build: RepairBuilder, tensor: Tensor, wanted: Mapping[int, Term]) -> Tensor | None:
    """Return a stored constant with some axes at other sizes, if its values follow a rule."""
    values = build.array(tensor)
    if values is None or values.dtype.kind not in "bif":
        return None
    return _ramp(build, tensor, values, wanted) or _triangle(build, values, wanted)


def _ramp(
    build: RepairBuilder, tensor: Tensor, values: Array, wanted: Mapping[int, Term]
) -> Tensor | None:
    if values.dtype == bool or not np.isfinite(values).all():
        return None
    exact, grid = values.astype(np.float64), np.indices(values.shape, sparse=True)
    corner = tuple(slice(1 if axis in wanted else None) for axis in range(values.ndim))
    first, lasts = exact[corner], {axis: exact.take([-1], axis)[corner] for axis in wanted}
    steps = {axis: (last - first) / (values.shape[axis] - 1) for axis, last in lasts.items()}
    is_whole = all((step % 1 == 0).all() for step in steps.values())
    if not is_whole and min(values.shape[axis] for axis in wanted) < 3:
        return None
    error = 0 if is_whole or values.dtype.kind == "i" else 4 * np.finfo(values.dtype).eps
    rebuilt = first + sum(grid[axis] * step for axis, step in steps.items())
    if (np.abs(exact - rebuilt) > error * np.abs(exact).max()).any():
        return None
    # Only a count in whole steps, away from 0, surely goes on from its first value.
    ways = [] if is_whole else ["ends", "starts", "centres"]
    ways += ["last", "middle"] * any((first * step < 0).any() for step in steps.values())
    claim = "goes up in even steps, which may depend on the old size"
    way = ways and build.choices.way(build.node, build.source(tensor), claim, [KEEP, *ways])
    is_integer = is_whole and not (first % 1).any() and way != "middle"
    code, dtype = (INT64, np.int64) if is_integer else (FLOAT, np.float32)
    result = build.constant(first.astype(dtype), tensor)
    for axis, step in steps.items():
        size, old = wanted[axis], values.shape[axis]
        ramp = build.cast(build.positions(size, axis, values.ndim), code)
        if way in ("last", "middle"):
            shift = build.count(old - size, code)
            shift = shift if way == "last" else build.emit("Div", shift, np.float32(2))
            ramp = build.emit("Add", ramp, shift)
        elif way:
            less, half = int(way == "ends"), np.float32((way == "centres") / 2)
            ratio = build.emit("Div", np.float32(old - less), build.count(size - less, code))
            ramp = build.emit("Sub", build.emit("Mul", build.emit("Add", ramp, half), ratio), half)
        ramp = ramp if step.size == 1 and step == 1 else build.emit("Mul", ramp, step.astype(dtype))
        result = build.emit("Add", result, ramp)
    return build.cast(result, element_code(values.dtype))


def _triangle(build: RepairBuilder, values: Array, wanted: Mapping[int, Term]) -> Tensor | None:
    """A causal mask has one value on either side of the diagonal that ends in its last corner."""
    if len(wanted) == 1:  # a mask is met by the keys' padding before it meets the queries
        ((axis, size),) = wanted.items()
        wanted = {other: size for other, n in enumerate(values.shape) if n == values.shape[axis]}
        wanted = wanted if len(wanted) > 1 else _with_cache(build.tracker, values.shape, axis, size)
    if len(wanted) != 2:
        return None
    rows, columns = sorted(wanted)
    grid: list[Array] = list(np.indices(values.shape, sparse=True))
    cached = values.shape[columns] - values.shape[rows]
    if cached < 0 or values.shape[rows] < 3 - bool(cached):
        return None
    grid[rows] = grid[rows] + cached
    above = values.take([0], rows).take([-1], columns)
    below = values.take([-1], rows).take([0], columns)
    for low, high, inside, outside in (rows, columns, above, below), (columns, rows, below, above):
        if (values == np.where(grid[low] < grid[high], inside, outside)).all():
            ramps = {axis: build.positions(wanted[axis], axis, values.ndim) for axis in (low, high)}
            if cached:
                shift = build.count(wanted[columns] - wanted[rows])
                ramps[rows] = build.emit("Add", ramps[rows], shift)
            less = build.emit("Less", *ramps.values())
            if values.dtype == bool:  # onnxruntime has no Where for bools
                return build.emit("Xor", build.emit("And", less, inside ^ outside), outside)
            return build.emit("Where", less, inside, outside)
    return None


def _with_cache(tracker: Tracker, shape: tuple[int, ...], axis: int, size: Term) -> dict[int, Term]:
    """Return the new sizes of a mask's last two axes, its queries and its keys, from one."""
    lengths: dict[int, Term] = {dim.old: dim.variable for dim in tracker.change.lengths}
    if axis == len(shape) - 1 > 0:
        return {axis - 1: lengths.get(shape[-2], shape[-2]), axis: size}
    cache = lengths.get(shape[-1] - shape[axis])
    return {axis: size, axis + 1: cache + size} if cache and axis == len(shape) - 2 else {}
