"""The real numbers that a quantised weight stands for."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from textir.analysis.quantization.layouts import Grid, Operands, grid, spacing, value_dims
from textir.analysis.quantization.operands import Scaling, scaling
from textir.analysis.quantization.stored import MOST_VIEWS, Dims, StoredOperand, as_stored
from textir.errors import Error, clip
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import LOOKUPS, RELAYING

#: The attributes that bear on what stored numbers mean.
_SETTINGS = ("axis", "bits", "block_size", "quantize_axis", "quant_type", "transA", "transB")
#: A value that is a whole step off, as by a wrong zero point, was not rounded.
_NEARLY = np.float32(0.999)
#: A symmetric quantiser maps the largest size to -8, and so clips +8 to +7. One that searches for
#: the best scale clips as much, and may round its zero point by half a step more.
_CLIPPED = np.float32(1.5)


class Approximation(NamedTuple):
    """Values, and how far from each its original can lie. The two arrays broadcast."""

    values: Array
    slack: Array


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """Stored numbers, as one node reads them. Nothing is read until values are asked for."""

    node: Node
    slot: int
    #: Those of the float operator's weight: [K, N] for a MatMulNBits, an LSTM's for its like.
    dims: Dims
    numbers: StoredOperand
    scale: StoredOperand
    zero: StoredOperand | None = None
    factor: StoredOperand | None = None  # for a bias, the scale of the node's input
    groups: StoredOperand | None = None  # the `g_idx` of a MatMulNBits

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def elem_type(self) -> int:
        """The type of the floats that the node computes with."""
        return int(self.node.attrs.get("output_dtype") or self.scale.data.elem_type)

    @property
    def parts(self) -> list[StoredOperand]:
        """All that it is made of, but for its numbers."""
        return [part for part in (self.scale, self.zero, self.factor, self.groups) if part]

    @property
    def key(self) -> Hashable:
        """Equal for weights that give the same numbers the same meaning."""
        settings = [repr(self.node.attrs.get(name)) for name in _SETTINGS]
        parts = (part and part.key for part in (self.scale, self.zero, self.factor, self.groups))
        return self.node.op, self.dims, self.numbers.views, self._gain, *settings, *parts

    @property
    def precision(self) -> float:
        """By which share the rounding of its scale, or of the product, can move a value."""
        element = ELEMENT_TYPES[self.scale.data.elem_type]
        return 2 * float(spacing(np.ones((), element.dtype if element.is_float else np.float32)))

    @property
    def _gain(self) -> float:
        alpha = self.node.attrs.get("alpha") if self.factor else None
        return alpha if isinstance(alpha, float) else 1.0

    def _grid(self) -> Grid:
        zero, groups = (part.array() if part else None for part in (self.zero, self.groups))
        try:
            scale = self.scale.array().astype(np.float32)
            if self.factor:
                scale = scale * self.factor.array().astype(np.float32) * np.float32(self._gain)
            found = grid(
                Operands(self.node, self.slot, self.dims, self.numbers, scale, zero, groups)
            )
            if np.broadcast_shapes(*(each.shape for each in found[:3])) == self.dims:
                return found
        except (ValueError, TypeError, LookupError, ZeroDivisionError):
            pass
        raise Error(
            f"cannot read {clip(self.numbers.tensor.name, 60)}: it does not fit the scale,"
            f" zero point or attributes of its {self.node.op}"
        )

    def values(self) -> Array:
        """Return what it stands for, as float32."""
        return _values(self._grid())

    def steps(self) -> Array:
        """Return how far each value is from the next that could have been stored."""
        return np.broadcast_to(_steps(self._grid()), self.dims)

    def read(self) -> Approximation:
        """Return the values, and how far a quantiser may have moved each.

        That is less than a step, up or down, and more at the ends of the range.
        """
        found = self._grid()
        values, slack = _values(found), _steps(found) * _NEARLY
        if found.limits:
            at_end = (found.numbers == found.limits[0]) | (found.numbers == found.limits[1])
            slack = np.where(at_end, slack * _CLIPPED, slack)
        with np.errstate(all="ignore"):
            return Approximation(values, slack + np.abs(values) * np.float32(self.precision))


def _values(found: Grid) -> Array:
    values = found.numbers.astype(np.float32)
    with np.errstate(all="ignore"):
        values -= found.zero.astype(np.float32)
        values *= found.scale
    return values


def _steps(found: Grid) -> Array:
    steps: Array = np.abs(found.scale) * np.asarray(found.spacing, np.float32)
    return steps


def _weight(node: Node, slot: int, numbers: StoredOperand | None) -> QuantizedWeight | None:
    how = scaling(node, slot)
    if not (how and numbers) or (dims := value_dims(node, numbers)) is None:
        return None
    if node.attrs.get("weight_prepacked"):  # in the order that one kind of GPU likes
        return None
    parts = [as_stored(tensor) for tensor in how]
    if parts[0] is None or any(t and not part for t, part in zip(how, parts, strict=True)):
        return None
    return QuantizedWeight(node, slot, dims, numbers, parts[0], *parts[1:])


def quantized_weight(node: Node, slot: int) -> QuantizedWeight | None:
    """Return the operand as a weight, if it is quantised, and stored along with its scale."""
    return _weight(node, slot, as_stored(node.input(slot)))


def scalings_of(tensor: Tensor, depth: int = MOST_VIEWS) -> Iterator[tuple[Node, int, Scaling]]:
    """Yield each node and slot in which a tensor is scaled, even if rearranged or picked from."""
    for node in dict.fromkeys(tensor.readers):
        for slot in (slot for slot, operand in enumerate(node.inputs) if operand is tensor):
            if how := scaling(node, slot):
                yield node, slot, how
            elif depth and slot == 0 and node.standard_op in RELAYING | LOOKUPS and node.outputs:
                yield from scalings_of(node.outputs[0], depth - 1)


def readings_of(tensor: Tensor) -> Iterator[QuantizedWeight]:
    """Yield what a stored tensor stands for, to each node that takes it as quantised."""
    for node, slot, _ in scalings_of(tensor):
        if whole := quantized_weight(node, slot):
            yield whole
        elif picked := _weight(node, slot, as_stored(tensor)):
            # One scale for all suits a table as well as whatever is picked from it.
            if all(part.data.count == 1 for part in picked.parts):
                yield picked


def scale_tensors(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the stored scales, zero points and groups by which a tensor's readers scale it."""
    for _, _, how in scalings_of(tensor):
        yield from (part.tensor for part in map(as_stored, how) if part)
