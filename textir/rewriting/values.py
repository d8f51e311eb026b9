"""What a rule's expressions work on: the values of a graph, and what is known of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import Size, Term
from textir.analysis.sizes.demands import AT_LEAST, EQUAL, Demand
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.reading import declared_form
from textir.errors import clip, quoted
from textir.ir import dtypes
from textir.ir.attributes import AttributeRef
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value

#: Covers a constant that was typed with five digits, such as 1.4142.
_TOLERANCE = 3e-5
_NOT_FIXED = "that depends on sizes that are known only at run time"


class Unknown(Exception):
    """An expression has no value here. The message says why."""


@dataclass(eq=False)
class FreeDim:
    """A size that is known only at run time, and is a dim of `tensor` if that is given.

    Unlike its bare `term`, it is no string to NumPy, and says when a comparison cannot be told.
    """

    term: Size
    tensor: Tensor | None = None

    def __eq__(self, other: object) -> bool:
        return self.term == _term(other) or _decided(Demand(EQUAL, self.term, _term(other)))

    def __ge__(self, other: object) -> bool:
        return _decided(Demand(AT_LEAST, self.term, _term(other)))

    def __le__(self, other: object) -> bool:
        return _decided(Demand(AT_LEAST, _term(other), self.term))

    def __gt__(self, other: object) -> bool:
        return not self <= other

    def __lt__(self, other: object) -> bool:
        return not self >= other

    def __repr__(self) -> str:
        return clip(str(declared_form(self.term) or "?"))


def as_dim(term: Any, tensor: Tensor | None = None) -> int | FreeDim:
    return FreeDim(term, tensor) if isinstance(term, Size) else term


def _term(value: object) -> Term:
    if isinstance(value, FreeDim):
        return value.term
    if isinstance(value, int | float | np.integer | np.floating) and value % 1 == 0:
        return int(value)
    raise Unknown(_NOT_FIXED)


def _decided(demand: Demand) -> bool:
    if (holds := demand.holds()) is None:
        raise Unknown(_NOT_FIXED)
    return holds


def with_sizes(operation: Callable[..., Any], arrays: list[Array]) -> Any:
    """Apply an operation of the algebra to each element."""
    elementwise = np.frompyfunc(lambda *dims: as_dim(operation(*map(_term, dims))), len(arrays), 1)
    return elementwise(*arrays)


class ElementCode(int):
    """An element type. It equals its number, as in Cast's `to`."""

    def __repr__(self) -> str:
        return dtypes.type_name(self)


@dataclass
class Typed:
    """Values that are to be stored with this element type."""

    values: Array
    code: int


class Lazy:
    """A `let`, which is worked out when it is first used, since it may read a weight."""

    def __init__(self, compute: Callable[[Evaluation], Any]) -> None:
        self._compute = compute
        self._result: tuple[Any, list[Tensor]] | None = None

    def value(self, reading: Evaluation) -> Any:
        if self._result is None:
            own = Evaluation(reading.scene)
            self._result = self._compute(own), own.constants
        reading.constants += self._result[1]
        return self._result[0]


class RuleScope:
    """A main graph or function, as rules see it. Inputs' dims of one name are taken to be equal."""

    def __init__(self, root: Graph, facts: Facts) -> None:
        self.root, self.facts = root, facts
        #: Whether anyone will read why a condition failed.
        self.explaining = False

    def constant(self, tensor: Tensor) -> TensorData | None:
        data = self.facts.values.get(tensor)
        if data is None and tensor not in self.facts.calls.replaceable:
            data = None if self.facts.is_opaque(tensor.producer) else stored_value(tensor)
        return None if data is None or data.fault() else data

    def element_type(self, tensor: Tensor) -> int:
        """Return 0 if it is not known."""
        known = self.facts.types.get(tensor) or self.constant(tensor)
        return known.elem_type if known else 0

    def shape(self, tensor: Tensor) -> list[int | FreeDim]:
        shape = self.facts.shape(tensor)
        if shape is None and (data := self.constant(tensor)):
            shape = data.dims
        if shape is None:
            raise Unknown(f"the shape of {quoted(tensor.name)} is not known")
        return [as_dim(dim, tensor) for dim in shape]


class Evaluation:
    """One evaluation. It notes the constants that it reads, whose types set its tolerance."""

    def __init__(self, scene: RuleScope) -> None:
        self.scene = scene
        self.constants: list[Tensor] = []

    def array(self, value: Any) -> Array:
        """Floats are widened to double, so that a new weight is rounded only once."""
        if value is None:
            raise Unknown("it needs a value that is left out")
        if isinstance(value, AttributeRef):
            raise Unknown(f"each call of the function gives its own @{clip(value.name)}")
        if isinstance(value, Typed):
            return value.values
        if isinstance(value, Tensor):
            return self._content(value)
        if isinstance(value, FreeDim) or (isinstance(value, list) and FreeDim in map(type, value)):
            return np.array(value, object)
        if isinstance(value, np.ndarray) and value.dtype == object and not has_sizes(value):
            # The known part of a shape that is not all known.
            return np.array(value.tolist(), None if value.size else np.int64)
        return np.asarray(value)

    def numbers(self, value: Any) -> Array:
        """Return an array that can be computed with."""
        array = self.array(value)
        if has_sizes(array):
            raise Unknown(_NOT_FIXED)
        return array

    def _content(self, tensor: Tensor) -> Array:
        data = self.scene.constant(tensor)
        if data is None:
            entries = self.scene.facts.symbolic_value(tensor)
            if entries is None:
                raise Unknown(f"{quoted(tensor.name)} is no constant")
            return self.array(list(map(as_dim, entries.flat))).reshape(entries.shape)
        self.constants.append(tensor)
        is_float = dtypes.ELEMENT_TYPES[data.elem_type].is_float
        return data.array().astype(np.float64) if is_float else data.array()

    @property
    def rounding(self) -> float:
        """The relative error with which the constants that were read may have been stored."""
        elements = (dtypes.ELEMENT_TYPES[self.scene.element_type(t)] for t in self.constants)
        narrow = (e for e in elements if e.is_float and e.bits < 32)
        return max((float(float_limits(e.code).eps) / 2 for e in narrow), default=_TOLERANCE)

    def close(self, one: Any, other: Any, roundings: float = 1) -> bool:
        """Whether two values are equal but for rounding. Integers must be equal."""
        ours, theirs = self.array(one), self.array(other)
        if ours.dtype.kind != "f" or theirs.dtype.kind not in "fi":
            return equal(ours, theirs)
        tolerance = max(self.rounding * roundings, _TOLERANCE)
        return _comparable(ours, theirs) and bool(np.isclose(ours, theirs, tolerance, 0).all())


def has_sizes(array: Array) -> bool:
    return array.dtype == object and FreeDim in map(type, array.flat)


def float_limits(code: int) -> Any:
    import ml_dtypes  # it knows numpy's own types too

    return ml_dtypes.finfo(dtypes.numpy_dtype(code))


def _comparable(one: Array, other: Array) -> bool:
    return one.shape == other.shape or not (one.ndim and other.ndim)


def equal(one: Array, other: Array) -> bool:
    """A single number is compared with every element; lists must have one shape."""
    if (one.dtype.kind == "U") != (other.dtype.kind == "U") and object not in (
        one.dtype,
        other.dtype,
    ):
        raise Unknown("it compares a string with a number; a type is written bare, as in float")
    return _comparable(one, other) and bool(np.all(one == other))
