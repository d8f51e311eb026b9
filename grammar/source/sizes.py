"""The nodes that textir makes for a size, such as `[batch, (x.shape[1] + 1) // 2]`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from textir.grammar.source.target import Target
from textir.grammar.source.values import Numbers, SizeValue, Value
from textir.ir import dtypes
from textir.ir.tensor import Tensor

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "%": "Mod", "min": "Min", "max": "Max"}
#: From these opsets on, Slice and Unsqueeze take as operands what were attributes.
SLICE_OPERANDS, AXES_OPERAND = 10, 13


def as_size(target: Target, value: Value) -> SizeValue:
    """A value that is no size yet must hold one whole number."""
    content = value.content
    if isinstance(content, SizeValue):
        return content
    if isinstance(content, Numbers):
        array = content.array
        return SizeValue(target.integers(array), bool(array.ndim), bool((array >= 0).all()))
    number = target.size_node("Cast", target.operand(value), to=dtypes.INT64)
    return SizeValue(target.size_node("Reshape", number, target.integers([])), False, False)


def shape_of(target: Target, tensor: Tensor) -> SizeValue:
    return SizeValue(target.size_node("Shape", tensor), True)


def entry_of(target: Target, sizes: SizeValue, index: Value) -> SizeValue:
    entry = target.size_node("Gather", sizes.tensor, as_size(target, index).tensor)
    return SizeValue(entry, False, sizes.is_natural)


def calculated(target: Target, sign: str, values: Sequence[Value]) -> SizeValue:
    sizes = [as_size(target, value) for value in values]
    tensors, is_list = [size.tensor for size in sizes], any(size.is_list for size in sizes)
    naturals = [size.is_natural for size in sizes]
    if sign == "//":
        if not all(naturals):  # Div rounds towards zero, so the remainder goes first
            tensors[0] = target.size_node("Sub", tensors[0], target.size_node("Mod", *tensors))
        return SizeValue(target.size_node("Div", *tensors), is_list, all(naturals))
    if sign == "-" and len(sizes) == 1:
        tensors.insert(0, target.integers(0))
    is_natural = {"-": False, "%": naturals[-1], "max": any(naturals)}.get(sign, all(naturals))
    return SizeValue(target.size_node(_OPERATORS[sign], *tensors), is_list, is_natural)


def listed(target: Target, values: Sequence[Value]) -> SizeValue:
    """A list among the values is spliced in."""
    pieces: list[SizeValue] = []
    for is_fixed, run in groupby(values, lambda value: value.whole_number is not None):
        if is_fixed:
            numbers = [value.whole_number or 0 for value in run]
            pieces.append(SizeValue(target.integers(numbers), True, min(numbers) >= 0))
        else:
            pieces += [_as_list(target, as_size(target, value)) for value in run]
    if len(pieces) == 1:
        return pieces[0]
    joined = target.size_node("Concat", *(piece.tensor for piece in pieces), axis=0)
    return SizeValue(joined, True, all(piece.is_natural for piece in pieces))


def _as_list(target: Target, size: SizeValue) -> SizeValue:
    if size.is_list:
        return size
    if target.opset < AXES_OPERAND:
        tensor = target.size_node("Unsqueeze", size.tensor, axes=[0])
    else:
        tensor = target.size_node("Unsqueeze", size.tensor, target.integers([0]))
    return SizeValue(tensor, True, size.is_natural)
