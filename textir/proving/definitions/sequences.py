"""Sequences that are made in one step and then only read."""

from __future__ import annotations

from itertools import accumulate

from textir.proving.arithmetic import MAX_CASES
from textir.proving.node_view import NodeView, defines
from textir.proving.symbolic import Symbolic, concatenated


def _items(call: NodeView) -> list[Symbolic]:
    """Return the tensors in a node's first operand."""
    source = call.node.inputs[0].producer
    call.ignore(0)
    if source is None or source.standard_op not in ("SequenceConstruct", "SplitToSequence"):
        raise LookupError
    maker = NodeView(source, call.model)
    if source.op == "SequenceConstruct":
        return maker.operands
    x, axis, split = maker[0], maker[0].axis(maker.attr("axis")), maker.optional(1)
    size, counts = x.dims[axis], maker.numbers(1) or [1]
    if not (split and split.rank):
        (step,) = counts
        if not isinstance(size, int) or not 0 < size <= step * MAX_CASES:
            raise LookupError
        counts = [min(step, size - start) for start in range(0, size, step)]
    if sum(counts) != size or min(counts) < 1:
        raise LookupError
    parts = [x.part(axis, a, n) for a, n in zip(accumulate([0, *counts]), counts, strict=False)]
    if maker.attr("keepdims"):
        return parts
    if split:
        raise LookupError  # the standard ignores `keepdims` then, but onnxruntime may not
    return [part.reshape(*x.dims[:axis], *x.dims[axis + 1 :]) for part in parts]


@defines("SequenceAt")
def _item(call: NodeView) -> Symbolic:
    (place,) = call.numbers(1) or []
    return _items(call)[place]


@defines("ConcatFromSequence")
def _joined(call: NodeView) -> Symbolic:
    parts, axis = _items(call), call.attr("axis")
    if call.attr("new_axis"):
        axis = range(parts[0].rank + 1)[axis]
        parts = [x.reshape(*x.dims[:axis], 1, *x.dims[axis:]) for x in parts]
    return concatenated(parts, axis)
