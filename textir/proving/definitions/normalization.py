"""The normalisations."""

from __future__ import annotations

from collections.abc import Iterable

from textir.ir import dtypes
from textir.proving.definitions.products import with_bias
from textir.proving.node_view import NodeView, defines
from textir.proving.pointwise import cast, holds_all, sqrt
from textir.proving.symbolic import Symbolic


def normalized(
    x: Symbolic,
    axes: Iterable[int],
    epsilon: float,
    centres: bool = True,
    stash: int = dtypes.FLOAT,
) -> Symbolic:
    """The statistics are worked out in the type `stash`, if that is wider."""
    axes, wide = list(axes), cast(x, stash) if holds_all(stash, x.elem_type) else x
    if stash not in (dtypes.FLOAT, wide.elem_type):
        raise LookupError
    if centres:
        wide -= wide.mean(axes)
    return cast(wide / sqrt((wide * wide).mean(axes) + epsilon), x.elem_type)


@defines("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _by_layer(call: NodeView) -> Symbolic:
    x, centres = call[0], call.op == "LayerNormalization"
    axes = range(x.axis(call.attr("axis", -1)), x.rank)
    unit = normalized(x, axes, call.attr("epsilon", 1e-5), centres, call.attr("stash_type", 1))
    found, bias = cast(unit, call[1].elem_type) * call[1], call.optional(2) if centres else None
    return found + bias if bias else found


def _by_channel(x: Symbolic, each: Symbolic) -> Symbolic:
    (count,) = each.dims
    return cast(each, x.elem_type).reshape(count, *[1] * (x.rank - 2))


@defines("BatchNormalization")
def _by_batch(call: NodeView) -> Symbolic:
    x, scale, bias, mean, variance = call.operands
    if call.attr("training_mode") or not call.attr("spatial", 1):
        raise LookupError
    call.ignore("momentum")
    root = sqrt(_by_channel(x, variance) + call.attr("epsilon"))
    return (x - _by_channel(x, mean)) * (_by_channel(x, scale) / root) + _by_channel(x, bias)


@defines("InstanceNormalization")
def _by_instance(call: NodeView) -> Symbolic:
    x, scale, bias = call.operands
    unit = normalized(x, range(2, x.rank), call.attr("epsilon"))
    return with_bias(unit * _by_channel(x, scale), bias)


def by_groups(
    x: Symbolic,
    groups: int,
    epsilon: float,
    scale: Symbolic,
    bias: Symbolic,
    stash: int = dtypes.FLOAT,
) -> Symbolic:
    """The scale and the bias are for each channel."""
    split = x.reshape(x.dims[0], groups, x.dims[1] // groups, *x.dims[2:])
    unit = normalized(split, range(2, split.rank), epsilon, stash=stash)
    return unit.reshape(*x.dims) * _by_channel(x, scale) + _by_channel(x, bias)


@defines("GroupNormalization")
def _by_group(call: NodeView) -> Symbolic:
    (x, scale, bias), groups = call.operands, call.attr("num_groups")
    if call.version < 21:  # its scale is for each group there
        raise LookupError
    return by_groups(x, groups, call.attr("epsilon"), scale, bias, call.attr("stash_type", 1))
