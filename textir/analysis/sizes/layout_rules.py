"""The shapes that operators give which move, cut, join or make values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import (
    Term,
    as_size,
    at_least,
    choose,
    is_negative,
    is_unnamed,
    is_zero,
    maximum,
    minimum,
    opaque,
    product,
    where_zero,
)
from textir.analysis.sizes.demands import AT_LEAST, EQUAL
from textir.analysis.sizes.given import Dims, KnownOperands, shape_rule
from textir.ir.dtypes import Array
from textir.ir.node import Node

#: onnxruntime takes these ends of a Slice to mean "all the way", even backwards.
OPEN_ENDS = (2**31 - 1, 2**63 - 1)
#: A position that lies beyond any dim.
_FAR = 2**40


@shape_rule("Reshape")
def _reshaped(given: KnownOperands) -> Dims:
    target = given.listed(1, "shape") or []
    old = given.shape(0) if given.has_shape(0) else None
    dims = [_target_dim(given, target, axis, old) for axis in range(len(target))]
    if old is None or dims.count(None) > (-1 in target):
        return dims
    before, after = Counter(old), Counter(dim for dim in dims if dim is not None)
    whole, part = product((before - after).elements()), product((after - before).elements())
    if -1 in target:  # then no other dim may be 0, so they cancel
        given.demand(EQUAL, whole % part, 0)
        dims[target.index(-1)] = whole // part
    else:
        given.demand(EQUAL, whole, part, cases=product((before & after).elements()))
    return dims


def _target_dim(given: KnownOperands, target: list[Term], axis: int, old: Any) -> Term | None:
    """Return what an entry of a target stands for. A 0 copies the old dim, also if computed."""
    entry, copies = target[axis], not given.attr("allowzero")
    if not at_least(entry, 0):
        is_taken = not is_unnamed(entry) and given.assume(AT_LEAST, entry, 1)
        return as_size(entry) if is_taken else None
    if not copies or at_least(entry, 1) or (old is not None and axis >= len(old)):
        return entry
    copied = given.unknown("copied", axis) if old is None else old[axis]
    if isinstance(entry, int) or entry == copied or where_zero(entry, copied) == 0:
        return entry or copied
    others = target[:axis] + target[axis + 1 :]
    if old and all(at_least(e, 1) for e in others) and where_zero(entry, product(old)) == 0:
        return entry  # a copied dim would make elements out of none
    return entry if given.assume(AT_LEAST, entry, 1) else choose(is_zero(entry), copied, entry)


@shape_rule("Flatten")
def _flattened(given: KnownOperands) -> Dims:
    dims, axis = given.shape(0), given.attr("axis", 1)
    return [product(dims[:axis]), product(dims[axis:])]


@shape_rule("Squeeze", "Unsqueeze", may_deviate=True)
def _with_ones(given: KnownOperands) -> Dims:
    """Before opset 11 ONNX skips negative axes. To onnxruntime, an empty list means every 1."""
    dims = given.shape(0)
    axes = [int(axis) for axis in given.listed(1, "axes") or ()]
    if given.node.op == "Unsqueeze":
        rank, rest = len(dims) + len(axes), iter(dims)
        added = {axis % rank for axis in axes}
        return [1 if axis in added else next(rest, None) for axis in range(rank)]
    if not axes:
        is_certain = all(isinstance(dim, int) or at_least(dim, 2) for dim in dims)
        return [dim for dim in dims if dim != 1] if is_certain else None
    for axis in axes:
        given.demand(EQUAL, dims[axis], 1)
    dropped = {axis % len(dims) for axis in axes}
    return [dim for axis, dim in enumerate(dims) if axis not in dropped]


@shape_rule("Concat")
def _concatenated(given: KnownOperands) -> Dims:
    """The standard wants the other dims equal, but onnxruntime ignores those of an empty value."""
    shapes = [given.shape(index) for index in range(len(given.node.inputs))]
    along, dims = given.attr("axis") % len(shapes[0]), []
    shapes.sort(key=lambda shape: 0 not in shape)
    for axis, column in enumerate(zip(*shapes, strict=True)):
        if axis == along:
            dims.append(sum(column))
            continue
        is_certain = given.facts.fitting or len(set(column)) == 1
        dims.append(column[-1] if is_certain else opaque("Concat", axis, *chain(*shapes)))
        for dim in column[:-1]:
            given.demand(EQUAL, dim, column[-1])
    return dims


@shape_rule("Split")
def _split(given: KnownOperands) -> Dims:
    dims, axis, count = given.shape(0), given.attr("axis", 0), len(given.node.outputs)
    if parts := given.listed(1, "split"):
        if not given.output:
            given.demand(EQUAL, dims[axis], sum(parts))
        dims[axis] = parts[given.output]
    elif given.attr("num_outputs"):
        part = (dims[axis] + count - 1) // count
        dims[axis] = part if given.output < count - 1 else dims[axis] - part * (count - 1)
    else:
        given.demand(EQUAL, dims[axis] % count, 0)
        dims[axis] //= count
    return dims


def slice_bounds(node: Node, operands: Sequence[Array | None]) -> list[tuple[Any, ...]] | None:
    """Return a Slice's (axis, start, end, step) for each axis, or None if not all are known."""
    lists: list[Any] = [node.attrs.get(name) for name in ("starts", "ends", "axes", "steps")]
    for index in range(1, min(len(operands), 5)):
        if node.inputs[index].name:
            operand = operands[index]
            if operand is None:
                return None
            lists[index - 1] = operand.reshape(-1).tolist()
    starts, ends, axes, steps = lists
    count = len(starts)
    return list(zip(axes or range(count), starts, ends, steps or [1] * count, strict=True))


@shape_rule("Slice", may_deviate=True)
def _sliced(given: KnownOperands) -> Dims:
    """At opset 10 ONNX keeps a sliced symbol. onnxruntime goes backwards to an open end too."""
    dims, inputs = given.shape(0), given.node.inputs
    bounds = slice_bounds(given.node, [None, *map(given.facts.entries_or_atoms, inputs[1:])])
    if bounds is None:
        raise LookupError
    for axis, start, end, step in bounds:
        dims[axis] = _slice_length(dims[axis], start, end, step)
    return dims


def _slice_length(size: Term, start: Term, end: Term, step: Term) -> Term | None:
    if isinstance(step, int) and step < 0 and end in OPEN_ENDS:
        return None
    end = _FAR if end in OPEN_ENDS else end
    if not isinstance(step, int) or any(is_unnamed(e) and not at_least(e, 0) for e in (start, end)):
        return opaque("Slice", size, start, end, step)
    if step < 0:
        first = minimum(maximum(_position(start, size), 0), size - 1)
        last = minimum(maximum(_position(end, size), -1), size - 1)
        return (maximum(first - last, 0) - step - 1) // -step

    def length(ends: list[Term]) -> Term:
        def since(*starts: Term) -> Term:
            return maximum(minimum(*(e - s for e in ends for s in starts)), 0)

        if isinstance(start, int) and abs(start) >= _FAR:
            return since(0) if start < 0 else 0
        return _by_sign(start, lambda: since(start), lambda: since(0, size + start))

    if isinstance(end, int) and abs(end) >= _FAR:
        span = length([size]) if end > 0 else 0
    else:
        span = _by_sign(end, lambda: length([size, end]), lambda: length([size + end]))
    return (span + step - 1) // step if step > 1 else span


def _position(index: Term, size: Term) -> Term:
    """Return an index as counted from the front."""
    if isinstance(index, int) and abs(index) >= _FAR:
        return size if index > 0 else -1
    return _by_sign(index, lambda: index, lambda: size + index)


def _by_sign(term: Term, natural: Callable[[], Term], negative: Callable[[], Term]) -> Term:
    condition = is_negative(term)
    if isinstance(condition, int):
        return negative() if condition else natural()
    return choose(condition, negative(), natural())


@shape_rule("Pad")
def _padded(given: KnownOperands) -> Dims:
    dims, pads = given.shape(0), given.listed(1, "pads") or []
    axes = given.entries(3) if given.node.input(3) else range(len(dims))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        dims[axis] += before + after
        if given.attr("mode") == "reflect" and at_least(before, 0) and at_least(after, 0):
            if pad := maximum(before, after):
                given.demand(AT_LEAST, given.shape(0)[axis], pad + 1, cases=pad)
    return dims


@shape_rule("Tile")
def _tiled(given: KnownOperands) -> Dims:
    return [dim * n for dim, n in zip(given.shape(0), given.sizes(1), strict=True)]


@shape_rule("DepthToSpace", "SpaceToDepth")
def _blocked(given: KnownOperands) -> Dims:
    (batch, channels, *image), block = given.shape(0), given.attr("blocksize")
    if given.node.op == "DepthToSpace":
        given.demand(EQUAL, channels % block**2, 0)
        return [batch, channels // block**2, *(dim * block for dim in image)]
    for dim in image:
        given.demand(EQUAL, dim % block, 0)
    return [batch, channels * block**2, *(dim // block for dim in image)]


@shape_rule("Gather")
def _gathered(given: KnownOperands) -> Dims:
    size, indices = given.shape(0)[given.attr("axis", 0)], given.node.inputs[1]
    entries = given.facts.symbolic_value(indices)
    reached = list(given.facts.ramps.get(indices, ()) if entries is None else entries.flat)
    if all(isinstance(index, int) for index in reached):
        reached = sorted(reached)[:1] + sorted(reached)[-1:]
    for index in reached:
        needed = -index if at_least(0, index + 1) else index + 1
        if not at_least(size, needed):
            given.demand(AT_LEAST, size, needed, cases=product(given.shape(1)))
    return None


@shape_rule("TopK")
def _top(given: KnownOperands) -> Dims:
    dims, axis = given.shape(0), given.attr("axis", -1)
    (count,) = given.entries(1) if given.node.input(1) else [given.attr("k")]
    given.demand(AT_LEAST, dims[axis], count)
    dims[axis] = count
    return dims


@shape_rule("OneHot")
def _one_hot(given: KnownOperands) -> Dims:
    dims, (depth,) = given.shape(0), given.entries(1)
    dims.insert(given.attr("axis", -1) % (len(dims) + 1), depth)
    return dims


@shape_rule("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow")
def _generated(given: KnownOperands) -> Dims:
    return given.sizes(0)


@shape_rule("AffineGrid")
def _grid(given: KnownOperands) -> Dims:
    batch, _, *image = given.entries(1)
    return [batch, *image, len(image)]


@shape_rule("GridSample")
def _sampled(given: KnownOperands) -> Dims:
    picture, grid = given.shape(0), given.shape(1)
    given.demand(EQUAL, grid[0], picture[0])
    given.demand(EQUAL, grid[-1], len(picture) - 2)
    return None


@shape_rule("Col2Im")
def _folded_back(given: KnownOperands) -> Dims:
    batch, columns, _ = given.shape(0)
    return [batch, columns // product(given.entries(2)), *given.entries(1)]


@shape_rule("CenterCropPad")
def _centred(given: KnownOperands) -> Dims:
    dims = given.shape(0)
    for axis, size in zip(given.attr("axes") or range(len(dims)), given.entries(1), strict=True):
        dims[axis] = size
    return dims


@shape_rule("Range", may_deviate=True)
def _counted(given: KnownOperands) -> Dims:
    """The count depends on the precision of the difference and of the quotient."""
    if not all(map(given.is_constant, range(3))):
        start, limit, step = (given.facts.whole_number(t) for t in given.node.inputs)
        if not isinstance(step, int):
            return [None]
        return [maximum(limit - start if step == 1 else -((start - limit) // step), 0)]
    first, last, by = (given.array(index).reshape(())[()] for index in range(3))
    with np.errstate(all="ignore"):
        spans = float(last - first), float(last) - float(first)
    counts = {max(math.ceil(span / float(by)), 0) for span in spans}
    if isinstance(by, np.integer):
        counts.add(max(-((int(first) - int(last)) // int(by)), 0))
    return [counts.pop() if len(counts) == 1 else None]


@shape_rule("NonZero", may_deviate=True)
def _coordinates(given: KnownOperands) -> Dims:
    """onnxruntime gives a scalar one coordinate."""
    return [max(len(given.shape(0)), 1), None]


@shape_rule("SplitToSequence", may_deviate=True)
def _pieces(given: KnownOperands) -> Dims:
    """The standard ignores `keepdims` if `split` is given. onnxruntime does not, for a scalar."""
    squeezes = given.node.input(1) and not given.attr("keepdims", 1)
    inferred: Dims = given.inferred
    return None if squeezes and not given.types[given.node.inputs[1]].shape else inferred
