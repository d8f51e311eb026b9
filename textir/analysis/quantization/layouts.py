"""Where each operator keeps the number, the scale and the zero point of each value of a weight."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from textir.analysis.quantization.operands import BIASES
from textir.analysis.quantization.stored import Dims, StoredOperand
from textir.ir.dtypes import CODES, ELEMENT_TYPES, Array
from textir.ir.node import Node

_NF4 = (
    -1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1.0,
)  # fmt: skip
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]


class Operands(NamedTuple):
    """What a node reads of one weight, and the dims of the values that this stands for."""

    node: Node
    slot: int
    dims: Dims
    numbers: StoredOperand
    scale: Array
    zero: Array | None
    groups: Array | None


class Grid(NamedTuple):
    """Values as (numbers - zero) × scale, in the float operator's layout once they broadcast."""

    numbers: Array
    scale: Array
    zero: Array
    #: The least and the greatest number that can be stored, if those are whole numbers.
    limits: tuple[int, int] | None
    #: How far each number is from the next that can be stored.
    spacing: Array | float = 1.0

    def transposed(self) -> Grid:
        arrays = (self.numbers, self.scale, self.zero, self.spacing)
        numbers, scale, zero, spacing = (
            np.swapaxes(each, -1, -2) if np.ndim(each) else np.asarray(each) for each in arrays
        )
        return Grid(numbers, scale, zero, self.limits, spacing)


def spacing(values: Array) -> Array:
    """Return about how far each float is from the next one of its type."""
    import ml_dtypes

    limits = ml_dtypes.finfo(values.dtype)
    sizes: Array = np.maximum(np.abs(values.astype(np.float32)), np.float32(limits.tiny))
    return sizes * np.float32(limits.eps)


def value_dims(node: Node, numbers: StoredOperand) -> Dims | None:
    """Return the dims that the float operator's weight would have, if the node says them."""
    dims, attrs = numbers.dims, node.attrs
    if node.op in ("MatMulNBits", "MatMulBnb4"):
        sizes = attrs.get("K", -1), attrs.get("N", -1)
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            return None
        return sizes if attrs.get("transB", 1) else sizes[::-1]
    if node.op == "DynamicQuantizeLSTM":
        return (dims[0], dims[2], dims[1]) if len(dims) == 3 else None
    if node.op == "GatherBlockQuantized" and numbers.data.elem_type == CODES["uint8"]:
        bits = attrs.get("bits", 4)
        return (*dims[:-1], dims[-1] * 8 // bits) if dims and bits in (2, 4, 8) else None
    return dims


def grid(given: Operands) -> Grid:
    """Raises what numpy does, if the operands do not fit each other."""
    return _LAYOUTS.get(given.node.op, _by_channel)(given)


def _unpacked(packed: Array, bits: int) -> Array:
    """Spread the bytes of the last axis, lowest bits first."""
    if bits not in (2, 4, 8) or packed.dtype != np.uint8:
        raise ValueError("only 2, 4 or 8 bits in a uint8 can be read")
    parts = np.empty((*packed.shape, 8 // bits), np.uint8)
    for place in range(8 // bits):
        parts[..., place] = (packed >> place * bits) & ((1 << bits) - 1)
    return parts.reshape(*packed.shape[:-1], -1)


def _plain(given: Operands, spread: Callable[[Array], Array]) -> Grid:
    """For numbers that are stored one to an element."""
    numbers, element = given.numbers.array(), ELEMENT_TYPES[given.numbers.data.elem_type]
    scale, zero = (
        each.reshape(()) if each.size == 1 else spread(each)
        for each in (given.scale, np.zeros(1, np.int8) if given.zero is None else given.zero)
    )
    if element.is_float:
        return Grid(numbers, scale, zero, None, spacing(numbers))
    return Grid(numbers, scale, zero, element.limits)


def _along(values: Array, axis: int, dims: Dims) -> Array:
    shape = [1] * len(dims)
    shape[axis] = dims[axis]
    return values.reshape(shape)


def _in_blocks(values: Array, axis: int, block: int, dims: Dims) -> Array:
    if values.ndim != len(dims) or values.shape[axis] != -(-dims[axis] // block):
        raise ValueError("there must be one scale for each block")
    return np.take(values, np.arange(dims[axis]) // block, axis)


def _by_channel(given: Operands) -> Grid:
    node, dims = given.node, given.dims
    if (node.op, given.slot) in BIASES:
        return _plain(given, lambda values: values.reshape(-1))
    if "Conv" in node.op:
        return _plain(given, lambda values: _along(values, 0, dims))
    # The rows of a left factor, or the columns of a right one; maybe of each matrix in a stack.
    axis = -1 if given.slot else -2
    if node.attrs.get("transB" if given.slot else "transA"):
        axis = -3 - axis

    def spread(values: Array) -> Array:
        if values.ndim == 1:
            return _along(values, axis, dims)
        return values.reshape(values.shape[-len(dims) :])

    return _plain(given, spread)


def _linear(given: Operands) -> Grid:
    axis, block = given.node.attrs.get("axis", 1), given.node.attrs.get("block_size", 0)
    if block:
        return _plain(given, lambda values: _in_blocks(values, axis, block, given.dims))
    return _plain(given, lambda values: _along(values, axis, given.dims))


def _recurrent(given: Operands) -> Grid:
    return _plain(given, lambda values: values.reshape(given.dims[0], 1, -1)).transposed()


def _packed_zero(given: Operands, scale: Array, bits: int) -> Array:
    if given.zero is None:
        return np.array(1 << bits - 1)
    if given.zero.dtype != np.uint8:
        return given.zero.reshape(scale.shape)
    return _unpacked(given.zero.reshape(*scale.shape[:-1], -1), bits)[..., : scale.shape[-1]]


def _packed_matrix(given: Operands) -> Grid:
    (depth, width), attrs = given.dims, given.node.attrs
    bits, block = attrs.get("bits", 4), attrs["block_size"]
    blocks = -(-depth // block)
    numbers = _unpacked(given.numbers.array().reshape(width, blocks * block * bits // 8), bits)
    groups = np.arange(depth) // block if given.groups is None else given.groups[:depth]
    scale = given.scale.reshape(width, blocks)
    scale, zero = (
        np.take(each, groups, 1) if each.ndim else each
        for each in (scale, _packed_zero(given, scale, bits))
    )
    return Grid(numbers[:, :depth], scale, zero, (0, (1 << bits) - 1)).transposed()


def _table(given: Operands) -> Grid:
    attrs, dims = given.node.attrs, given.dims
    axis, bits = attrs.get("quantize_axis", 1), attrs.get("bits", 4)
    block = attrs.get("block_size", 128) or dims[axis]

    def spread(values: Array) -> Array:
        return _in_blocks(values, axis, block, dims) if values.ndim else values

    if given.numbers.data.elem_type != CODES["uint8"]:
        return _plain(given, spread)
    numbers, zero = _unpacked(given.numbers.array(), bits), _packed_zero(given, given.scale, bits)
    return Grid(numbers, spread(given.scale), spread(zero), (0, (1 << bits) - 1))


def _coded_matrix(given: Operands) -> Grid:
    """bitsandbytes: each four bits, the high ones first, name one of 16 levels."""
    attrs = given.node.attrs
    shape = attrs["N"], attrs["K"]
    levels = np.array(_NF4 if attrs["quant_type"] else _FP4, np.float32)
    codes = _unpacked(given.numbers.array().reshape(-1, 1), 4)[:, ::-1].reshape(-1)
    codes = codes[: shape[0] * shape[1]].reshape(shape)
    scale = _in_blocks(given.scale.reshape(-1), 0, attrs["block_size"], (codes.size,))
    rising = np.unique(levels)
    gaps, at = np.diff(rising, prepend=rising[0], append=rising[-1]), rising.searchsorted(levels)
    steps = np.maximum(gaps[at], gaps[at + 1])
    found = Grid(levels[codes], scale.reshape(shape), np.array(0), None, steps[codes])
    return found.transposed() if attrs.get("transB", 1) else found


_LAYOUTS: dict[str, Callable[[Operands], Grid]] = {
    "DequantizeLinear": _linear,
    "DynamicQuantizeLSTM": _recurrent,
    "GatherBlockQuantized": _table,
    "MatMulBnb4": _coded_matrix,
    "MatMulNBits": _packed_matrix,
}
