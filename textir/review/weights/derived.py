"""What an optimiser makes of a convolution's weights and its BatchNorm's."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from textir.analysis.layers.alike import stored_source
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.review.weights.weight import Expected, Weight

#: Float32 arithmetic on a few terms is off by less than this share of the largest.
_ROUNDING = 1e-5
_MOST_STEPS = 4


class Derived(NamedTuple):
    """The values that a new weight should have, and the old ones that they come from."""

    expected: Expected
    sources: list[Tensor]


class _ChannelMap(NamedTuple):
    """For each channel: (x - mean) × scale + shift."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0
    mean: Array | float = 0.0


def _source(tensor: Tensor) -> Tensor:
    """Look through the Reshape with which some exporters make a bias broadcast."""
    node = tensor.producer
    is_reshaped = node and node.standard_op == "Reshape" and len(node.inputs) == 2
    return stored_source(node.inputs[0] if node and is_reshaped else tensor)


def _values(tensor: Tensor) -> Array | None:
    data = stored_value(_source(tensor))
    if data is None:
        return None
    values = data.array().astype(np.float64)
    if tensor.producer and tensor.producer.op == "Reshape":
        shape = stored_value(stored_source(tensor.producer.inputs[1]))
        return values.reshape(shape.array()) if shape else None
    return values


def _step(node: Node, operands: list[Tensor], rank: int) -> _ChannelMap | None:
    """Return what a node does to each channel of a value of this rank, if that is all it does."""
    if node.standard_op not in ("BatchNormalization", "Mul", "Add"):
        return None
    arrays = [values for values in map(_values, operands) if values is not None]
    if len(arrays) != len(node.inputs) - 1 or not arrays:
        return None
    if node.op == "BatchNormalization":
        gain, shift, mean, variance = arrays
        return _ChannelMap(gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5)), shift, mean)
    values = arrays[0]
    if values.size > 1 and (values.ndim < rank - 1 or values.shape[1 - rank] != values.size):
        return None
    return (
        _ChannelMap(scale=values.ravel()) if node.op == "Mul" else _ChannelMap(shift=values.ravel())
    )


def folded(conv: Node, new: Weight, kept: Container[Node]) -> Iterator[Derived]:
    """Yield a convolution's kernel or bias with one, two or more of the next nodes folded in."""
    data = stored_value(stored_source(conv.inputs[1]))
    axis = int(conv.op == "ConvTranspose")
    if not data or len(data.dims) < 3 or new.dims not in (data.dims, (data.dims[axis],)):
        return
    rank, sources = len(data.dims), [stored_source(t) for t in conv.inputs[1:] if t.name]
    scale, bias = np.ones(data.dims[axis]), None
    node, largest = conv, 0.0
    for _ in range(_MOST_STEPS):
        value, readers = node.outputs[0], list(node.outputs[0].readers)
        if len(readers) != 1 or (node := readers[0]) in kept:
            return
        operands = [tensor for tensor in node.inputs if tensor is not value]
        if not (step := _step(node, operands, rank)):
            return
        if bias is None:
            own = _values(sources[1]) if sources[1:] else None
            bias = np.zeros_like(scale) if own is None else own
        sources = [*sources, *map(_source, operands)]
        terms = (bias * step.scale, step.mean * step.scale, step.shift)
        largest = max(largest, *(float(np.abs(term).max()) for term in terms))
        scale, bias = scale * step.scale, (bias - step.mean) * step.scale + step.shift
        if len(new.dims) == 1:
            yield Derived(Expected(bias, _ROUNDING, _ROUNDING * largest), sources)
        else:
            factors = scale.reshape(-1, *[1] * (rank - 1 - axis))
            yield Derived(Expected(data.array() * factors, _ROUNDING), sources)
