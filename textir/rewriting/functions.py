"""The functions that a rule's expressions may call. docs/rules.md lists them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from textir.errors import quoted
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.tensor import Tensor
from textir.operators.traits import ELEMENTWISE, VIEWS
from textir.rewriting.values import (
    ElementCode,
    Evaluation,
    Typed,
    Unknown,
    equal,
    float_limits,
    has_sizes,
)

#: Each takes the reading first.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
#: The most elements that `full`, `range` and broadcasting make.
_MAX_MADE = 1 << 26
#: These keep two halves of the last dim equal, if they leave that dim alone.
_KEEP_ROWS = VIEWS | {"Expand"}
_PICKING = _KEEP_ROWS | {"Where", "Slice", "Gather", "Transpose"}


def _function(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__.strip("_")] = function
    return function


def _numpy(name: str, function: Callable[..., Any]) -> None:
    FUNCTIONS[name] = lambda reading, values: function(reading.numbers(values))


for _name in ("sqrt", "exp", "log", "abs", "floor", "min", "max", "sum", "prod", "sort", "tril"):
    _numpy(_name, getattr(np, _name))


def whole_numbers(reading: Evaluation, value: Any) -> list[int]:
    numbers = reading.array(value).reshape(-1).tolist()
    if any(not isinstance(number, int | float) or number % 1 != 0 for number in numbers):
        raise Unknown(f"it needs whole numbers that are known now, not {numbers[:8]}")
    return [int(number) for number in numbers]


def _graph_value(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise Unknown("it needs a value of the graph")
    return value


@_function
def _given(reading: Evaluation, value: Any) -> bool:
    return value is not None


@_function
def _default(reading: Evaluation, value: Any, otherwise: Any) -> Any:
    return otherwise if value is None else value


@_function
def _constant(reading: Evaluation, value: Any) -> bool:
    return not isinstance(value, Tensor) or reading.scene.constant(value) is not None


@_function
def _readers(reading: Evaluation, value: Any) -> int:
    return len(_graph_value(value).readers)


@_function
def _shape(reading: Evaluation, value: Any) -> list[Any]:
    if isinstance(value, Tensor):
        return reading.scene.shape(value)
    return list(reading.array(value).shape)


@_function
def _rank(reading: Evaluation, value: Any) -> int:
    return len(_shape(reading, value))


@_function
def _size(reading: Evaluation, value: Any) -> int:
    return math.prod(whole_numbers(reading, _shape(reading, value)))


@_function
def _static(reading: Evaluation, sizes: Any) -> bool:
    return not has_sizes(reading.array(sizes))


@_function
def _type(reading: Evaluation, value: Any) -> ElementCode:
    code = reading.scene.element_type(_graph_value(value))
    if not code:
        raise Unknown(f"the type of {quoted(value.name)} is not known")
    return ElementCode(code)


@_function
def _scalar(reading: Evaluation, value: Any, beside: Any) -> bool:
    """One constant number, which adds no dim when it is broadcast against `beside`."""
    if not _constant(reading, value) or _size(reading, value) != 1:
        return False
    return not _rank(reading, value) or _rank(reading, value) <= _rank(reading, beside)


@_function
def _fits(reading: Evaluation, shape: Any, target: Any) -> bool:
    """Whether `shape` broadcasts to `target` and leaves it as it is."""
    ours, theirs = reading.array(shape).tolist(), reading.array(target).tolist()
    pairs = zip(ours[::-1], theirs[::-1], strict=False)
    return len(ours) <= len(theirs) and all((type(a) is int and a == 1) or a == b for a, b in pairs)


@_function
def _close(reading: Evaluation, one: Any, other: Any) -> bool:
    return reading.close(np.asarray(reading.array(one), np.float64), other, roundings=2)


@_function
def _lowest(reading: Evaluation, code: Any) -> float:
    return float(float_limits(code).min)


@_function
def _ulp(reading: Evaluation, number: Any, code: Any) -> float:
    """The gap between `number` and its neighbours in a float type."""
    return math.ldexp(
        float(float_limits(code).eps), math.frexp(reading.array(number).item())[1] - 1
    )


@_function
def _cast(reading: Evaluation, values: Any, code: Any) -> Typed:
    if code not in ELEMENT_TYPES:
        raise Unknown("it needs an element type, as in float")
    return Typed(reading.array(values), int(code))


def check_count(count: int) -> None:
    if count > _MAX_MADE:
        raise Unknown(f"it would make over {_MAX_MADE:,} numbers")


@_function
def _full(reading: Evaluation, shape: Any, value: Any) -> Array:
    dims = whole_numbers(reading, shape)
    check_count(math.prod(dims))
    return np.full(dims, reading.array(value))


@_function
def _range(reading: Evaluation, start: Any, stop: Any) -> Array:
    first, end = whole_numbers(reading, start) + whole_numbers(reading, stop)
    check_count(end - first)
    return np.arange(first, end)


@_function
def _reshape(reading: Evaluation, values: Any, shape: Any) -> Array:
    return reading.array(values).reshape(whole_numbers(reading, shape))


@_function
def _transpose(reading: Evaluation, values: Any, order: Any = None) -> Array:
    return reading.array(values).transpose(None if order is None else whole_numbers(reading, order))


@_function
def _concat(reading: Evaluation, first: Any, *others: Any) -> Array:
    parts = [np.atleast_1d(reading.array(part)) for part in (first, *others)]
    return np.concatenate([part for part in parts if part.size] or parts)


@_function
def _scatter(reading: Evaluation, values: Any, places: Any, length: Any) -> Array:
    """Zeros, with `values` at `places`."""
    given = reading.array(values)
    result: Array = _full(reading, length, 0).astype(given.dtype)
    result[whole_numbers(reading, places)] = given
    return result


@_function
def _lacks(reading: Evaluation, value: Any, number: Any) -> bool:
    """Whether a value is only picked from constants, none of which holds the number."""
    sources = [_graph_value(value)]
    for tensor in sources:
        node = tensor.producer
        if reading.scene.constant(tensor):
            if np.any(reading.array(tensor) == reading.array(number)):
                return False
        elif node and node.standard_op in _PICKING:
            picked = node.inputs[1:] if node.op == "Where" else node.inputs[:1]
            sources += [each for each in picked if each not in sources]
        else:
            return False
    return True


@_function
def _twin_halves(reading: Evaluation, value: Any) -> bool:
    """Whether the last dim holds the same values twice over, on every run."""
    tensor: Tensor | None = _graph_value(value)
    width = _shape(reading, tensor)[-1]
    while tensor is not None and _shape(reading, tensor)[-1] == width:
        if reading.scene.constant(tensor):
            return not width % 2 and equal(*np.split(reading.array(tensor), 2, -1))
        node = tensor.producer
        if node is None or not node.inputs:
            return False
        op, last = node.standard_op, (-1, _rank(reading, tensor) - 1)
        if op == "Concat" and node.attrs.get("axis") in last:
            return len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        if op in ELEMENTWISE:
            varying = [t for t in node.inputs if not _scalar(reading, t, tensor)]
            tensor = varying[0] if len(varying) == 1 else None
        else:
            axis = node.attrs.get("axis", 0)
            picks_rows = op == "Gather" and axis not in (-1, _rank(reading, node.inputs[0]) - 1)
            if op == "Slice":  # the width is the same, but a step may have reversed it
                picks_rows = node.input(4) is None or equal(
                    reading.array(node.inputs[4]), np.array(1)
                )
            tensor = node.inputs[0] if picks_rows or op in _KEEP_ROWS else None
    return False
