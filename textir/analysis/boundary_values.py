"""The values of an input at which a graph does something else: thresholds, keys and table sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import is_size
from textir.operators.constants import stored_value
from textir.operators.traits import COMPARISONS, KINKED, MEASURING, RELAYING, ROUNDING, SELECTING

#: The lookups whose indices all count along one axis of the table.
AXIS_LOOKUPS = {"Gather", "GatherElements", "GatherBlockQuantized"}
#: The attributes that hold what an operator looks for in its input.
KEY_ATTRIBUTES = ("keys_", "cats_", "pool_", "stopwords")
_LIMIT_ATTRIBUTES = ("threshold", "min", "max", "lambd", "replaced_value")
_KEEPS_VALUES = RELAYING | {"Cast", "Slice", "Concat", "Split"}
#: These keep a value that fills their whole input.
_KEEPS_FILLS = {
    *(AXIS_LOOKUPS | SELECTING | ROUNDING),
    *("ReduceMean", "ReduceSum", "Abs", "GlobalAveragePool", "CastLike"),
}
#: Two straight lines that meet at zero.
_CORNERED = KINKED - {"Elu", "Selu", "Celu"}
_MAX_FOLLOWED = 400
_MAX_CONSTANT = 4096


@dataclass
class BoundaryValues:
    """What the graphs hold against one input. Each dict is an ordered set."""

    values: dict[Any, None] = field(default_factory=dict)
    sizes: dict[int, None] = field(default_factory=dict)
    #: The size of the smallest table that the input indexes.
    limit: int | None = None


def small_constant(tensor: Tensor | None) -> Array | None:
    while tensor and tensor.producer and tensor.producer.op in ("Cast", "CastLike", "Identity"):
        tensor = tensor.producer.input(0)
    data = stored_value(tensor) if tensor else None
    return data.array() if data and data.count <= _MAX_CONSTANT and not data.fault() else None


def attribute_values(node: Node, prefixes: tuple[str, ...]) -> list[Any]:
    found: list[Any] = []
    for name, value in node.attrs.items():
        if name.startswith(prefixes):
            if isinstance(value, Tensor):
                value = small_constant(value)
            found += [v for v in np.ravel(value).tolist() if isinstance(v, int | float | str)]
    return found


def table_size(node: Node) -> int | None:
    """Return how many entries a lookup chooses from."""
    table = node.inputs[0]
    while table.producer and table.producer.op in ("Cast", "DequantizeLinear", "Identity"):
        table = table.producer.inputs[0]
    data = stored_value(table)
    shape, axis = data.dims if data else table.shape or (), node.attrs.get("axis", 0)
    known = isinstance(axis, int) and -len(shape) <= axis < len(shape) and is_size(shape[axis])
    return int(shape[axis]) if known else None


def cast_ceiling(node: Node) -> int | None:
    """Return the largest value of a Cast to an integer type so small that counts outgrow it."""
    element = dtypes.ELEMENT_TYPES.get(node.attrs.get("to", 0)) if node.op == "Cast" else None
    if element is None or "int" not in element.name or element.bits > 16:
        return None
    return (1 << element.bits - element.name.startswith("int")) - 1


def cut_lengths(node: Node) -> list[int]:
    """Return the lengths up to which a Slice or a Trilu treats all elements alike."""
    found = []
    for slot in {"Slice": (1, 2), "Trilu": (1,)}.get(node.op, ()):
        if (bounds := small_constant(node.input(slot))) is not None:
            for bound in map(int, bounds.flat):
                if node.op == "Trilu":
                    found.append(abs(bound) + 1)
                else:
                    found.append(bound if slot == 2 else -bound)
    return [length for length in found if 1 < length < 2**31 - 1]


def _thresholds(node: Node, value: Tensor) -> Iterator[Any]:
    if node.op in COMPARISONS or node.op in ("Clip", "Min", "Max", "Mod"):
        for other in node.inputs:
            if other is not value and (constant := small_constant(other)) is not None:
                yield from dict.fromkeys(constant.reshape(-1).tolist())
    if node.op in _CORNERED:
        yield 0
    if ceiling := cast_ceiling(node):
        yield ceiling
    own = ("alpha",) if node.op == "ThresholdedRelu" else ()
    yield from attribute_values(node, (*KEY_ATTRIBUTES, *_LIMIT_ATTRIBUTES, *own))


def _affine(node: Node, value: Tensor) -> tuple[float, float] | None:
    """Return the factor and the offset by which a node maps a value, if that is all it does."""
    if node.op == "Neg":
        return -1, 0
    if node.op not in ("Add", "Sub", "Mul", "Div") or len(node.inputs) != 2:
        return None
    first = node.inputs[0] is value
    constant = small_constant(node.inputs[first])
    if constant is None or not constant.size or constant.dtype == object:
        return None
    number = float(constant.flat[0].real)
    match node.op:
        case "Add":
            return 1, number
        case "Sub":
            return (1, -number) if first else (-1, number)
        case "Mul" if number:
            return number, 0
        case "Div" if number and first:
            return 1 / number, 0
    return None


def find_boundary_values(tensors: list[Tensor], rows: Mapping[Node, list[int]]) -> BoundaryValues:
    """Follow one input through each model that has it. `rows` are entries to aim lookups at."""
    found = BoundaryValues()
    # Each value is `factor * input + offset`, or that of one of the input's sizes.
    waiting = [(tensor, 1.0, 0.0, "exact") for tensor in tensors]
    seen = set(tensors)
    for value, factor, offset, role in waiting:
        for node in value.readers if len(waiting) < _MAX_FOLLOWED else ():
            marks = list(_thresholds(node, value))
            step: tuple[float, float, str] | None = None
            if node.op in AXIS_LOOKUPS and node.input(1) is value:
                marks += rows.get(node, ())
                if role == "exact":
                    size = table_size(node)
                    size = 2 if size is None else size
                    found.limit = size if found.limit is None else min(found.limit, size)
            elif node.op in MEASURING:
                step = None if role == "size" else (1, 0, "size")
            elif node.op in _KEEPS_VALUES and node.input(0) is value:
                step = factor, offset, role
            elif line := (1, 0) if node.op in _KEEPS_FILLS else _affine(node, value):
                step = factor * line[0], offset * line[0] + line[1], role.replace("exact", "loose")
            if node.input(0) is value and role != "size":
                found.sizes |= dict.fromkeys(cut_lengths(node))
            elif node.op == "Slice" and role == "size" and (table := stored_value(node.inputs[0])):
                marks += table.dims
            for mark in marks:
                if not isinstance(mark, str) and (factor, offset) != (1, 0):
                    mark = (mark - offset) / factor
                if not (isinstance(mark, str) or np.isfinite(float(mark))):
                    continue
                if role != "size":
                    found.values[mark] = None
                elif not isinstance(mark, str):
                    found.sizes[int(mark)] = None
            if step and step[0]:
                waiting += [(output, *step) for output in node.outputs if output not in seen]
                seen.update(node.outputs)
    return found
