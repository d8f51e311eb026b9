"""The values of a node's `attrs`: plain Python objects, and what they need to lose nothing."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from textir.errors import Error, clip, quoted
from textir.ir.data import to_str
from textir.ir.dtypes import element_code
from textir.ir.proto import TypeProto
from textir.ir.tensor import Constant


class Kind(IntEnum):
    """AttributeProto's types. In lower case, the names are the text's annotations."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


PLURAL = {kind: Kind[f"{kind.name}S"] for kind in Kind if f"{kind.name}S" in Kind.__members__}
SINGULAR = {many: one for one, many in PLURAL.items()}


class AttributeForm(NamedTuple):
    """What a loaded attribute had beyond its name and value."""

    kind: Kind  # decides the type of an empty list
    untyped: bool = False
    valueless: bool = False  # the value field was unset, and so read as its default
    extra: bytes = b""


@dataclass
class AttributeRef:
    """In a function, the value of the caller's attribute `name`."""

    name: str
    type: Any  # a Python type such as `float` or `list[int]`, or None


@dataclass(frozen=True)
class NoValue:
    """The value of an attribute that was stored without one."""


class RepeatedName(str):
    """An attribute name that its node already has; it is a dict key apart from the first."""

    __slots__ = ()
    __hash__ = object.__hash__


class Body:
    """The base of Graph, so that a node can recognise its subgraphs."""


def _scalar(value: Any) -> tuple[Kind, Any]:
    if isinstance(value, Constant):
        return Kind.SPARSE_TENSOR if value.is_sparse else Kind.TENSOR, value
    if isinstance(value, numbers.Integral | np.bool_):
        return Kind.INT, int(value)
    if isinstance(value, numbers.Real):
        return Kind.FLOAT, float(value)
    if isinstance(value, str | bytes):
        return Kind.STRING, to_str(value)
    if isinstance(value, Body):
        return Kind.GRAPH, value
    if isinstance(value, TypeProto):
        return Kind.TYPE_PROTO, value
    if isinstance(value, type | np.dtype):
        return Kind.INT, element_code(value)
    return Kind.UNDEFINED, value


_EXACT = {int: Kind.INT, float: Kind.FLOAT, str: Kind.STRING}


def classify(name: str, value: Any, form: AttributeForm | None = None) -> tuple[Kind, Any]:
    """Return the ONNX type of an attribute's value, and the value in plain Python types."""
    if kind := _EXACT.get(type(value)):
        return kind, value
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if type(value) is not list:
        kind, value = _scalar(value)
        if kind:
            return kind, value
    if isinstance(value, Iterable):
        items = list(value)
        if not items:
            return (form.kind if form and form.kind in SINGULAR else Kind.INTS), items
        types = set(map(type, items))
        if len(types) == 1 and (kind := _EXACT.get(types.pop())):
            return PLURAL[kind], items
        scalars = [_scalar(item) for item in items]
        kinds = {kind for kind, _ in scalars}
        if kinds == {Kind.INT, Kind.FLOAT}:
            return Kind.FLOATS, [float(item) for _, item in scalars]
        if len(kinds) == 1 and Kind.UNDEFINED not in kinds:
            return PLURAL[kinds.pop()], [item for _, item in scalars]
    raise Error(f"attribute {quoted(name)} cannot hold {clip(repr(value))}")
