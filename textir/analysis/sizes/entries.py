"""The entries of small tensors that are computed from sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import (
    Size,
    Term,
    at_least,
    choose,
    is_negative,
    is_zero,
    maximum,
    minimum,
    product,
)
from textir.analysis.sizes.demands import AT_LEAST
from textir.analysis.sizes.given import MAX_ENTRIES, KnownOperands
from textir.analysis.sizes.layout_rules import OPEN_ENDS, slice_bounds
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.operators.traits import CASTS, VIEWS

_DOUBLE = dtypes.CODES["double"]
#: Up to here a float holds every whole number, and no quotient of two is rounded onto one.
WHOLE_FLOATS = {dtypes.FLOAT: 2**23, _DOUBLE: 2**39}
_LARGEST = {dtypes.INT64: 2**63 - 1, dtypes.INT32: 2**31 - 1, dtypes.BOOL: 1, **WHOLE_FLOATS}
#: A constant such as 0.9 has so many digits that hardly a product with it is exact.
MAX_FACTOR = 256


@dataclass(frozen=True)
class Ratio:
    """An entry of a float tensor: the float nearest to a quotient. `below` is positive."""

    above: Term
    below: Term = 1

    def exact(self) -> tuple[Term, int]:
        """Return both parts, if the float is the quotient itself."""
        if not isinstance(self.below, int) or self.below.bit_count() != 1:
            raise ValueError
        return self.above, self.below


def constant_entries(data: TensorData) -> Array | None:
    if data.elem_type not in _LARGEST or data.count > MAX_ENTRIES or data.fault():
        return None
    if data.elem_type not in WHOLE_FLOATS:
        return data.array().astype(np.int64).astype(object)
    numbers = data.array().reshape(-1).tolist()
    if not all(map(math.isfinite, numbers)):
        return None
    pairs = [number.as_integer_ratio() for number in numbers]
    if any(abs(a) > (MAX_FACTOR if b > 1 else WHOLE_FLOATS[data.elem_type]) for a, b in pairs):
        return None
    return np.array([Ratio(*pair) for pair in pairs], object).reshape(data.dims)


def is_static(entries: Array) -> bool:
    return all(isinstance(entry, int) for entry in entries.flat)


def _truncated(a: Term, b: Term) -> Term:
    """Return a quotient that is rounded towards zero, as Div and Cast do."""
    if not at_least(b, 0):
        if not at_least(0, b):
            raise ValueError
        return -_truncated(a, -b)
    return a // b if at_least(a, 0) or a % b == 0 else maximum(a, 0) // b - maximum(-a, 0) // b


def _less(a: Term, b: Term) -> Term:
    return 0 if at_least(a, b) else 1 if at_least(b, a + 1) else is_negative(a - b)


def _equal(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int):
        return int(a == b)
    is_below = (isinstance(b, int) and at_least(a, b + 1)) or (
        isinstance(a, int) and at_least(b, a + 1)
    )
    return 0 if is_below else is_zero(a - b)


_OF_INTEGERS: dict[str, Callable[..., Term]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Abs": lambda a: a if at_least(a, 0) else maximum(a, -a),
    "Relu": lambda a: maximum(a, 0),
    "Min": minimum,
    "Max": maximum,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Not": lambda a: 1 - a,
    "And": minimum,
    "Or": maximum,
    "Xor": lambda a, b: 1 - _equal(a, b),
    "Where": choose,
}
_OF_FLOATS: dict[str, Callable[..., tuple[Term, Term]]] = {
    "Add": lambda a, b, c, d: (a * d + c * b, b * d),
    "Sub": lambda a, b, c, d: (a * d - c * b, b * d),
    "Mul": lambda a, b, c, d: (a * c, b * d),
    "Div": lambda a, b, c, d: (a * d, b * c),
    "Neg": lambda a, b: (-a, b),
}


def _calculated(given: KnownOperands, *entries: Any) -> Term | Ratio:
    """Return one entry of an elementwise operator's result."""
    op, last = given.node.op, entries[-1]
    if not isinstance(last, Ratio):
        if op == "Mod" and given.attr("fmod"):
            rest: Term = entries[0] - _truncated(*entries) * last
            return rest
        return _OF_INTEGERS[op](*entries)
    if op in ("Floor", "Ceil"):
        return Ratio(last.above // last.below if op == "Floor" else -(-last.above // last.below))
    return Ratio(*_OF_FLOATS[op](*(part for entry in entries for part in entry.exact())))


def _cast(entry: Any, target: int) -> Term | Ratio:
    if not isinstance(entry, Ratio):
        entry = Ratio(entry)
    if target in WHOLE_FLOATS:
        return Ratio(*entry.exact())
    if target == dtypes.BOOL:
        return 1 - _equal(entry.above, 0)
    return entry.above if entry.below == 1 else _truncated(entry.above, entry.below)


def _is_held(given: KnownOperands, entry: Any, elem_type: int) -> bool:
    """Whether an entry neither wraps around in its type, nor is rounded by more than we think."""
    largest = _LARGEST[elem_type]
    if isinstance(entry, Ratio):
        is_positive = given.assume(AT_LEAST, entry.below, 1)
        return is_positive and all(_is_held(given, p, elem_type) for p in vars(entry).values())
    if isinstance(entry, int):
        return -largest - 1 <= entry <= largest
    if elem_type in (dtypes.INT64, dtypes.BOOL):
        return True
    return given.assume(AT_LEAST, largest, entry) and given.assume(AT_LEAST, entry, -largest)


def computed_entries(given: KnownOperands) -> list[Array]:
    """Return the entries of each of a node's outputs. Raises one of `NOT_KNOWN` if it has none."""
    node, facts = given.node, given.facts
    shape, elem_type = facts.static_shape(node.outputs[0]), facts.types[node.outputs[0]].elem_type
    if shape is None or elem_type not in _LARGEST or math.prod(shape) > MAX_ENTRIES:
        return []
    found = _from_shapes(given, shape)
    if found is None:
        operands = _operands(given)
        if operands is None:
            return []
        if node.op == "Split":
            axis = given.attr("axis", 0)
            lengths = [(facts.static_shape(tensor) or ())[axis] for tensor in node.outputs]
            return np.split(operands[0], np.cumsum(lengths)[:-1], axis)
        found = _from_entries(given, operands, shape)
    entries = np.array(found, object).reshape(shape)
    return [entries] if all(_is_held(given, e, elem_type) for e in entries.flat) else []


def _from_shapes(given: KnownOperands, shape: tuple[int, ...]) -> Any:
    match given.node.op:
        case "Shape":
            return given.shape(0)[given.attr("start", 0) : given.attr("end")]
        case "Size":
            return product(given.shape(0))
        case "ConstantOfShape":
            value = given.attr("value")
            filling = np.array(Ratio(0)) if value is None else constant_entries(value.data)
            return None if filling is None else np.broadcast_to(filling.reshape(()), shape)
    return None


def _operands(given: KnownOperands) -> list[Any] | None:
    """Return the entries of the operands that decide the result, or None if one has none."""
    node, facts, operands = given.node, given.facts, []
    if node.op == "Concat" and any(facts.symbolic_value(t) is not None for t in node.inputs):
        operands = [*map(facts.entries_or_atoms, node.inputs)]  # what is known stays known
        return None if any(operand is None for operand in operands) else operands
    is_first_alone = node.op in VIEWS or node.op in CASTS or node.op in ("Expand", "Split")
    for tensor in node.inputs[: 1 if is_first_alone else None]:
        operands.append(facts.entries(tensor) if tensor.name else None)
        if tensor.name and operands[-1] is None:
            return None
    return operands


def _from_entries(given: KnownOperands, operands: list[Any], shape: tuple[int, ...]) -> Any:
    op, first = given.node.op, operands[0]
    if op in VIEWS:
        return first
    if op in CASTS:
        target = given.facts.types[given.node.outputs[0]].elem_type
        return [_cast(entry, target) for entry in first.flat]
    match op:
        case "Expand":
            return np.broadcast_to(first, shape)
        case "Transpose":
            return first.transpose(given.attr("perm"))
        case "Concat":
            return np.concatenate(operands, given.attr("axis"))
        case "Gather":
            return np.take(first, _numbers(operands[1]), given.attr("axis", 0))
        case "ScatterElements" | "ScatterND" if first.ndim == 1:
            if given.attr("reduction", "none") != "none":
                raise ValueError
            changed = first.copy()
            changed[_numbers(operands[1]).item()] = operands[2].item()
            return changed
        case "Slice":
            return _slice(given, operands)
        case "Range":
            return [first.item() + step * operands[2].item() for step in range(shape[0])]
        case "ReduceProd" | "ReduceSum" if math.prod(shape) == 1 and first.size:
            return reduce(operator.mul if op == "ReduceProd" else operator.add, first.flat)
    if given.facts.opset < 7 and len(operands) > 1 and first.shape != operands[1].shape:
        raise ValueError  # operands were aligned in another way then
    return [_calculated(given, *entries) for entries in np.broadcast(*operands)]


def _numbers(entries: Array) -> Array:
    if any(isinstance(entry, Size) for entry in entries.flat):
        raise ValueError
    return entries.astype(np.int64)


def _slice(given: KnownOperands, operands: list[Any]) -> Array:
    data: Array = operands[0]
    for axis, start, end, step in slice_bounds(given.node, operands) or ():
        if step < 0 and end in OPEN_ENDS:
            raise ValueError
        # Backwards, Python would make a start before the first entry empty; ONNX clamps it.
        first = max(start, -data.shape[axis]) if step < 0 else start
        data = np.take(data, np.arange(data.shape[axis])[first:end:step], axis)
    return data
