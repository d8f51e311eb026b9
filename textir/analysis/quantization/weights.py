"""The real numbers that a quantised weight stands for."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from textir.analysis.quantization.approximation import Approximation
from textir.analysis.quantization.layouts import Grid, Operands, grid, spacing, value_dims
from textir.analysis.quantization.operands import Scaling, scaling
from textir.analysis.quantization.stored import MOST_VIEWS, Dims, StoredOperand, as_stored
from textir.errors import Error, clip
from textir.ir.dtypes import CODES, ELEMENT_TYPES, Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import LOOKUPS, RELAYING

#: The attributes that bear on what stored numbers mean.
_SETTINGS = ("axis", "bits", "block_size", "quantize_axis", "quant_type", "transA", "transB")
#: Quantisers overflow on the reciprocal of anything smaller.
_TINY = 1e-36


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
        return 2 * self._spacing(1)

    def _spacing(self, scale: float) -> float:
        element = ELEMENT_TYPES[self.scale.data.elem_type]
        return float(spacing(np.array(scale, element.dtype if element.is_float else np.float32)))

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

    def read(self) -> Approximation:
        """Return the values, and how far a quantiser may have moved each."""
        found = self._grid()
        values, ends, noise = _values(found), _ends(found), self._noise(found)
        steps = np.abs(found.scale)
        steps *= found.spacing
        # Any scale suits a block of zeros, so it excuses no more than the others do.
        # But that of a bias is not the quantiser's choice.
        in_use = np.broadcast_to(steps, self.dims).max(where=values != 0, initial=0)
        if 0 < in_use < steps.max(initial=0) and self.numbers.data.elem_type != CODES["int32"]:
            steps = np.minimum(steps, in_use)
        return Approximation(values, steps, ends, np.array(self.precision, np.float32), noise)

    def _noise(self, found: Grid) -> Array:
        """A scale that is too small for its type has lost more than a share of itself."""
        least, noise = self._spacing(0), np.array(_TINY, np.float32)
        if (is_coarse := np.abs(found.scale) < least / self.precision).any():
            sizes = np.abs(found.numbers.astype(np.float32) - found.zero.astype(np.float32))
            noise = noise + is_coarse * (sizes + 1) * np.float32(least)
        return noise


def _values(found: Grid) -> Array:
    values = found.numbers.astype(np.float32)
    with np.errstate(all="ignore"):
        values -= found.zero.astype(np.float32)
        values *= found.scale
    return values


def _ends(found: Grid) -> Array:
    if not found.limits:
        return np.zeros((), np.int8)
    bottom, top = (np.asarray(found.numbers == limit).view(np.int8) for limit in found.limits)
    return np.where(found.scale < 0, bottom - top, top - bottom)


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
