"""The cases that an operator tells apart. A changed one must be seen in each of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import ml_dtypes
import numpy as np

from textir.analysis.boundary_values import (
    AXIS_LOOKUPS,
    KEY_ATTRIBUTES,
    attribute_values,
    cast_ceiling,
    cut_lengths,
    small_constant,
    table_size,
)
from textir.analysis.dependence import Dependence, Level
from textir.errors import clip
from textir.ir import dtypes
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import (
    CASTS,
    COMPARISONS,
    KINKED,
    LOGICAL,
    NONNEGATIVE,
    RELAYING,
    ROUNDING,
    SATURATING,
    TREES,
    qualified_op,
)
from textir.sampling.arrays import is_float

_COUNTING = {"ArgMax", "ArgMin", "CumSum", "NonZero", "Range", "ReduceSum", "TopK"}
_EARLIER_VALUES = 16


@dataclass
class Case:
    """Something that some trial must show of `tensors`. `lack` says what it means if none does."""

    lack: str
    tensors: list[Tensor]
    holds: Callable[..., Any]

    def is_met(self, values: list[Any]) -> bool:
        try:
            with np.errstate(all="ignore"):
                return bool(np.any(self.holds(*values)))
        except (ValueError, TypeError):
            return False  # a subgraph's values come flat, and then may not broadcast


def _numbers(value: Any) -> Any:
    """Return all the elements of an array, a sequence or a map."""
    if isinstance(value, dict):
        value = np.array(list(value.values()))
    if isinstance(value, list):
        return np.concatenate([_numbers(each) for each in value] or [np.zeros(0)])
    return np.zeros(0) if value is None else value.reshape(-1)


def varies(tensor: Tensor, alone: bool) -> Case:
    """With `alone` it is the same in every trial, so its elements must do."""
    earlier: list[Any] = []

    def holds(value: Any) -> bool:
        flat = _numbers(value)
        if is_float(flat):  # a mask may well hold nothing but 0 and -inf
            is_finite = np.isfinite(flat)
            flat = flat[is_finite | (is_finite.any() & (flat == -np.inf))]
        if not flat.size:
            return False
        if alone:
            return bool(np.any(flat != flat[0]) or (flat.size == 1 and flat[0] not in (0, 1)))
        if not earlier:
            earlier.append(flat[:: flat.size // 65536 + 1].copy())
        return (
            not np.isin(flat[:: flat.size // 1024 + 1], earlier[0]).all()
            or (flat.size == earlier[0].size and bool(np.any(flat != earlier[0])))
            or ((flat.dtype.kind in "biu" or -np.inf in flat) and bool(np.any(flat != flat[0])))
        )

    return Case("never ran, or was always empty, NaN or the same", [tensor], holds)


def _takes_all(keys: list[Any] | range, tensor: Tensor, wrap: int = 0) -> Case:
    left = set(keys)

    def holds(value: Any) -> bool:
        left.difference_update((value % wrap if wrap else value).reshape(-1).tolist())
        return not left

    return Case("was not asked for every entry of its table", [tensor], holds)


def reads_rows(lookup: Node, rows: list[int]) -> Case:
    case = _takes_all(rows, lookup.inputs[1], table_size(lookup) or 0)
    return replace(case, lack="was not asked for the changed entries of its table")


def _each_bound(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Hold once the test has held for every element of a bound that stays the same."""
    met: list[Any] = [False]

    def holds(value: Any, bound: Any) -> Any:
        found = test(value, bound)
        shape = (1,) * (found.ndim - np.ndim(bound)) + np.shape(bound)
        met[0] = met[0] | found.any(tuple(i for i, size in enumerate(shape) if size == 1))
        return np.all(met[0])

    return holds


def _against(lack: str, test: Callable[[Any, Any], Any], value: Tensor, other: Tensor) -> Case:
    if small_constant(other) is not None:
        return Case(lack, [value, other], _each_bound(test))
    if small_constant(value) is not None:
        return Case(lack, [other, value], _each_bound(lambda a, b: test(b, a)))
    return Case(lack, [value, other], test)


def _limits(node: Node, known: dict[str, Any]) -> Iterator[float]:
    """Yield the points at which a function of one value bends."""
    if node.op in KINKED:
        yield 0
    elif node.op == "Clip":
        yield from (
            known[name]
            for name in ("min", "max")
            if abs(known.get(name) or 0) < 1e38 and name in node.attrs
        )
    elif node.op == "HardSigmoid" and known["alpha"]:
        yield from ((end - known["beta"]) / known["alpha"] for end in (0, 1))
    elif node.op == "Shrink":
        yield from (-known["lambd"], known["lambd"])
    elif node.op in ("ThresholdedRelu", "Binarizer"):
        yield known["alpha" if "alpha" in known else "threshold"]


def _is_never_negative(tensor: Tensor) -> bool:
    node = tensor.producer
    if node and node.op in AXIS_LOOKUPS and (table := small_constant(node.input(0))) is not None:
        return bool(np.all(table >= 0))
    return node is not None and node.op in NONNEGATIVE


def exact_limit(node: Node) -> int | None:
    """Return the number up to which a Cast to a small type keeps every count."""
    code = node.attrs.get("to") if node.op == "Cast" else None
    element = dtypes.ELEMENT_TYPES.get(code or 0)
    if element and element.is_float and element.bits <= 16:
        return 2 << int(ml_dtypes.finfo(element.dtype).nmant)
    return cast_ceiling(node)


def is_integer(tensor: Tensor, model: Dependence) -> bool:
    known = model.facts.types.get(tensor)
    return known is not None and known.elem_type in (dtypes.INT32, dtypes.INT64)


def is_count(tensor: Tensor, model: Dependence) -> bool:
    """Whether it grows with a size or with a loop's turns, as positions do."""
    waiting = [tensor]
    for each in islice(waiting, _EARLIER_VALUES):
        node, is_whole = each.producer, is_integer(each, model)
        if model(each) == Level.SIZES:
            return True
        if node is None:  # a loop's turn, or what it carries
            if is_whole and model(each) == Level.DATA and each not in model.graph.inputs:
                return True
        elif node.op in _COUNTING and (is_whole or _is_made_of_integers(node)):
            return True
        elif node.op in RELAYING | CASTS or (is_whole and node.op in ("Add", "Sub", "Mul")):
            waiting += node.inputs[: 1 if node.op in RELAYING | CASTS else 2]
    return False


def _is_made_of_integers(node: Node) -> bool:
    source = node.inputs[0].producer
    return source is not None and source.op in CASTS


def cases_of(
    node: Node, known: dict[str, Any], ties: bool, is_kept: bool, counts: bool
) -> Iterator[Case]:
    """`known` are its attributes, with defaults. `ties` asks for a comparison of equal values.

    It `is_kept` if the other model computes its value with this operator too. Its operand
    `counts` if it grows with a size.
    """
    op, first = node.op, node.input(0)
    if first is None:
        return
    for limit in _limits(node, known):
        yield Case(f"never got a value above {limit:g}", [first], partial(np.less, limit))
        if limit > 0 or not _is_never_negative(first):
            yield Case(f"never got a value below {limit:g}", [first], partial(np.greater, limit))
    if op in SATURATING or op == "HardSwish":
        yield Case("was always saturated", [first], lambda x: abs(x) < 3)
    elif op in ("If", "Where", "Compress", "IsNaN", "IsInf") or op in COMPARISONS:
        condition = {"If": first, "Where": first, "Compress": node.input(1)}.get(op)
        condition = condition or node.outputs[0]
        yield Case("never had a true condition", [condition], lambda c: c)
        yield Case("never had a false condition", [condition], np.logical_not)
        if ties and op in COMPARISONS:
            yield _against("never compared equal values", np.equal, *node.inputs[:2])
    elif op in LOGICAL and len(node.inputs) == 2:
        for wanted in ((True, True), (True, False), (False, True), (False, False)):
            # If both decide, neither's fault shows. A window's two bounds never do that.
            is_idle = is_kept and (op, *wanted) in (("And", False, False), ("Or", True, True))
            if not is_idle and all(small_constant(tensor) is None for tensor in node.inputs):
                yield Case(
                    f"never got {wanted}".lower(),
                    node.inputs[:2],
                    partial(lambda w, a, b: (a == w[0]) & (b == w[1]), wanted),
                )
    elif op in ("Clip", "Min", "Max"):
        for other in node.inputs[1:]:
            bound = small_constant(other)
            if other.name and other is not first and (bound is None or np.any(abs(bound) < 1e38)):
                name = clip(other.name)
                yield _against(f"never got a value above {name}", np.greater, first, other)
                yield _against(f"never got a value below {name}", np.less, first, other)
    elif op == "Slice" and cut_lengths(node):
        yield Case("never cut anything off", [first, node.outputs[0]], lambda a, b: b.size < a.size)
    elif op == "Trilu" and (lengths := cut_lengths(node)):
        yield Case("never reached its diagonal", [first], lambda x: min(x.shape[-2:]) > lengths[0])
    elif ceiling := cast_ceiling(node):
        yield Case(
            f"never got a value above {ceiling}",
            [first],
            lambda x: (x.dtype.kind in "biu" and x.itemsize == 1) or x > ceiling,
        )
    elif counts and (exact := exact_limit(node)):
        yield Case(f"never got a value above {exact}", [first], lambda x: abs(x) > exact)
    elif op == "Mod":
        yield Case("never wrapped around", node.inputs[:2], lambda a, b: abs(a) >= abs(b))
    elif op == "Div":
        yield Case("always gave 0", node.outputs[:1], lambda y: y != 0)
    elif op in ROUNDING:
        yield Case("never got a fraction", [first], lambda x: x % 1 > 0)
    elif op in AXIS_LOOKUPS and (index := node.input(1)) and (size := table_size(node)):
        yield _takes_all(range(size), index, size)
    elif qualified_op(node) in TREES:
        yield Case("has leaves that may not have been reached", [], lambda: False)
    elif keys := attribute_values(node, KEY_ATTRIBUTES):
        is_text = any(isinstance(key, str) for key in keys)
        if op == "CategoryMapper" and is_text:  # it has both lists, and reads one
            keys = [key for key in keys if isinstance(key, str) == (first.elem_type == 8)]
        yield _takes_all(keys, first)
        yield Case("never missed its table", [first], lambda x: ~np.isin(x, keys))
