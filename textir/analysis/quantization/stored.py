"""Stored values as a node sees them, through a Reshape or a Transpose on the way."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value

Dims = tuple[int, ...]
#: So many nodes in a row are looked through.
MOST_VIEWS = 4


@dataclass(frozen=True, eq=False)
class StoredOperand:
    """An initializer or a Constant's output, with the dims that its reader sees."""

    tensor: Tensor
    data: TensorData
    dims: Dims
    #: For each node on the way: the dims that it reshapes to, and the order of the axes after that.
    views: tuple[tuple[Dims, Dims], ...] = ()

    @property
    def key(self) -> Hashable:
        """Equal for equal values."""
        return self.data.content_key(), self.views

    def array(self) -> Array:
        values = self.data.array()
        for dims, order in self.views:
            values = values.reshape(dims).transpose(order)
        return values


def as_stored(tensor: Tensor | None, depth: int = MOST_VIEWS) -> StoredOperand | None:
    """Return the stored value that a tensor is, or is a rearrangement of."""
    if tensor is None:
        return None
    if data := stored_value(tensor):
        return StoredOperand(tensor, data, data.dims)
    node = tensor.producer
    if not (node and depth and node.standard_op in ("Identity", "Reshape", "Transpose")):
        return None
    source = as_stored(node.input(0), depth - 1)
    if source is None or node.op == "Identity":
        return source
    if node.op == "Transpose":
        dims, order = source.dims, permutation(node, len(source.dims))
    else:
        dims = _reshaped(node, source.dims)
        order = tuple(range(len(dims)))
    if order is None or math.prod(dims) != source.data.count:
        return None
    return replace(source, dims=tuple(dims[a] for a in order), views=(*source.views, (dims, order)))


def permutation(transpose: Node, rank: int) -> Dims | None:
    """Return the order in which a Transpose puts the axes, if it suits the rank."""
    order = transpose.attrs.get("perm", [*range(rank)][::-1])
    is_valid = isinstance(order, list) and len(order) == rank and set(order) == {*range(rank)}
    return tuple(order) if is_valid else None


def _reshaped(node: Node, before: Dims) -> Dims:
    """Return the dims that a Reshape gives, or (0,) if they are not stored."""
    shape = as_stored(node.input(1), 1)
    if not shape or len(shape.dims) != 1 or shape.data.fault() or shape.array().dtype.kind != "i":
        return (0,)
    dims = [int(size) for size in shape.array()]
    dims = [size or (before[at] if at < len(before) else 0) for at, size in enumerate(dims)]
    rest = math.prod(size for size in dims if size != -1)
    return tuple(math.prod(before) // max(rest, 1) if size == -1 else size for size in dims)
