"""Giving plain numbers, and the names of types, the meaning that an operator's schema demands."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, clip, first_line, quoted, suggestion
from textir.ir.data import to_str
from textir.ir.dtypes import BFLOAT16, BOOL, CODES, ELEMENT_TYPES, STRING, Array, ElementType
from textir.ir.node import Node
from textir.ir.proto import TypeProto
from textir.ir.tensor import Tensor
from textir.operators.constants import TYPE_ATTRIBUTES
from textir.operators.schemas import signature_of

#: Where the schema leaves a choice, by numpy's kind of the literal.
_PREFERRED = {
    "b": ("bool", "int64", "int32", "float"),
    "i": ("int64", "int32", "float"),
    "f": ("float", "double", "float16"),
}


def element_named(name: str) -> int:
    """Return the code of an element type, by ONNX's name for it or by numpy's."""
    known = {element.numpy_name: code for code, element in ELEMENT_TYPES.items()} | CODES
    if not (code := known.get(name.lower())):
        raise Error(f"no element type is named {quoted(name)}{suggestion(name, CODES)}")
    return code


def number_type_attributes(node: Node) -> None:
    """Turn `to = float`, which reads as a type, into the number that the operator takes."""
    for name in TYPE_ATTRIBUTES:
        if isinstance(value := node.attrs.get(name), TypeProto) and node.standard_op:
            if not value.tensor_type.elem_type or value.tensor_type.shape.dim:
                raise Error(f"{clip(node.op)}'s {quoted(name)} takes an element type, as in float")
            node.attrs[name] = value.tensor_type.elem_type


def literal_type(
    node: Node,
    slot: int,
    literals: Mapping[int, Array],
    opsets: Mapping[str, int],
    elem_type: Callable[[Tensor], int],
) -> int | Tensor:
    """Return the element type for one of a node's `literals`, which are keyed by their slots.

    `elem_type` gives that of any other operand, or 0. If the literal must have the type of an
    operand for which that is 0, the result is that operand.
    """
    known, alike, allowed = signature_of(node, opsets), [slot], list(CODES)
    if known and known.inputs.listed:
        formal, slots = known.inputs.at(slot), range(len(node.inputs))
        if formal.is_homogeneous:
            alike = [i for i in slots if known.inputs.at(i).variable == formal.variable]
        allowed = [text[7:-1] for text in formal.types if text[7:-1] in CODES] or allowed
    others = [node.inputs[i] for i in alike if i not in literals and node.input(i)]
    if code := next(filter(None, map(elem_type, others)), 0):
        return code
    if len(allowed) == 1:
        return CODES[allowed[0]]
    if others:
        return others[0]
    if node.standard_op == "Pow" and slot and 0 not in literals:
        # Any exponent is allowed, but runtimes have kernels for few pairs of types.
        base = ELEMENT_TYPES.get(elem_type(node.inputs[0]))
        if base and base.is_float and base.name in allowed:
            return base.code
    if node.standard_op == "Pow" and not slot and (exponent := node.input(1)):
        # The result has the base's type, so an integer base would cut a fractional power short.
        if 1 in literals:
            if literals[1].dtype.kind == "f" or (literals[1] < 0).any():
                return CODES["float"]
        elif power := ELEMENT_TYPES.get(elem_type(exponent)):
            if power.is_float and power.name in allowed:
                return power.code
        elif literals[0].dtype.kind != "f":
            return exponent
    kinds = {literals[i].dtype.kind for i in alike if i in literals}
    preferred = _PREFERRED["f" if "f" in kinds else "b" if kinds == {"b"} else "i"]
    candidates = [CODES[name] for name in (*preferred, "int64", *allowed) if name in allowed]
    return next(
        (c for c in candidates if all(_fits(literals[i], c) for i in alike if i in literals)),
        candidates[0],
    )


def _fits(values: Array, code: int) -> bool:
    try:
        converted(values, code, "")
    except Error:
        return False
    return True


def as_array(values: Any, subject: str) -> Array:
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # ragged, or on a GPU
        raise Error(f"the value of {subject} is no array: {first_line(error)}") from None


def converted(given: Any, code: int, subject: str, report: Reporter = ignore) -> Array:
    """Cast to an element type. Floats may be rounded, with a note; any other loss is refused."""
    values, element = as_array(given, subject), ELEMENT_TYPES.get(code)
    if element is None or (values.dtype == element.dtype and code != STRING):
        return values
    if values.dtype.str[1:] == f"V{element.dtype.itemsize}" and code >= BFLOAT16:
        if values.dtype.type is np.void and not values.dtype.names:  # as np.save writes these types
            return np.asarray(values.view(element.dtype))
    source = values.dtype.name
    if isinstance(given, list | tuple) and values.dtype.kind in ("U" if element.is_float else "Uf"):
        values = np.array(given, object)  # NumPy made text of numbers, or floats of integers
    elif values.dtype.type.__module__.startswith("ml_dtypes"):
        values = values.astype(np.float32)  # which holds bfloat16 and its like exactly
    result, lost = _as_text(values) if code == STRING else _as_numbers(values, element)
    if lost.any():
        place = np.unravel_index(lost.argmax(), values.shape)
        shown = clip(repr(values.item(place)), 40)
        at = f" at {list(map(int, place))}" * (values.size > 1)
        raise Error(f"{subject} is {element.name}, which cannot hold {shown}{at}")
    if element.is_float and report is not ignore:
        with np.errstate(all="ignore"):
            back = result.astype(values.dtype)
        if ((back != values) & (back == back)).any():
            report(note(f"rounded the {source} values to {element.name}"))
    return result


def _are_not(values: Array, kinds: Any) -> Array:
    return np.array([not isinstance(x, kinds) for x in values.flat], bool).reshape(values.shape)


def _as_text(values: Array) -> tuple[Array, Array]:
    """Return the strings, and which values are none."""
    texts = [to_str(item) if isinstance(item, bytes) else item for item in values.ravel().tolist()]
    return np.array(texts, object).reshape(values.shape), _are_not(values, str | bytes)


def _as_numbers(values: Array, element: ElementType) -> tuple[Array, Array]:
    """Return the values in a numeric type, and which of them lost more than their last digits."""
    is_complex = element.dtype.kind == "c"
    if values.dtype.kind not in "biufO" + "c" * is_complex:  # text, times and records
        return values, np.ones(values.shape, bool)
    with np.errstate(all="ignore"):
        if values.dtype.kind == "O":
            if (odd := _are_not(values, Real | np.bool_)).any():
                return values, odd
            huge = (abs(values) > sys.float_info.max) & (abs(values) != np.inf)
            if np.any(huge):
                return values, np.asarray(huge)
        if element.is_float or is_complex:
            values = values.astype(float) if values.dtype.kind == "O" else values
            result = values.astype(element.dtype)
            lost = (np.isnan(result) != np.isnan(values)) | (np.isinf(result) != np.isinf(values))
            if element.bits < 8:  # these have no infinity, and stop at their largest value
                lost |= abs(values - result.astype(float)) > abs(values) / 4 + 0.25
            return result, lost
        bits = 1 if element.code == BOOL else element.bits
        low: float = -(1 << bits - 1) if element.name.startswith("int") else 0
        high = low + (1 << bits)
        if values.dtype.kind in "bf":  # doubles hold these bounds exactly
            values, low, high = values.astype(float), float(low), float(high)
        lost = np.asarray((values < low) | (values >= high) | (values % 1 != 0), bool)
        if lost.any():
            return values, lost
        return (values.astype(np.int8) if bits < 8 else values).astype(element.dtype), lost
