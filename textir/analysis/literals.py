"""Giving plain numbers, and the names of types, the meaning that an operator's schema demands."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from textir.analysis.operators import domain_of, find_schema
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, clip, quoted, suggestion
from textir.ir.dtypes import CODES, ELEMENT_TYPES, STRING, Array
from textir.ir.node import Node
from textir.ir.proto import TypeProto
from textir.ir.tensor import Tensor

#: The integer attributes that hold an element type.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision", "precision")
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
    schema = find_schema(node.op, domain_of(node), opsets.get(domain_of(node)))
    formals = list(schema.inputs) if schema else []
    alike, allowed = [slot], list(CODES)
    if schema and formals:
        variables = [formals[min(i, len(formals) - 1)].type_str for i in range(len(node.inputs))]
        if formals[min(slot, len(formals) - 1)].is_homogeneous:
            alike = [i for i, variable in enumerate(variables) if variable == variables[slot]]
        choices = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        spelled = choices.get(variables[slot], [variables[slot]])
        allowed = [text[7:-1] for text in spelled if text[7:-1] in CODES] or allowed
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


def converted(values: Array, code: int, subject: str, report: Reporter = ignore) -> Array:
    """Cast to an element type. Floats may be rounded, with a note; any other loss is refused."""
    element = ELEMENT_TYPES.get(code)
    if element is None or values.dtype == element.dtype:
        return values
    shown = clip(str(values.tolist())) if values.size == 1 else f"these {values.dtype} values"
    refusal = Error(f"{subject} is {element.name}, which cannot hold {shown}")
    if values.dtype.kind in "mM" or values.dtype.names:  # times and records are no numbers
        raise refusal
    if (code == STRING) != (values.dtype.kind in "OSU"):
        raise refusal
    if code == STRING:
        return values.astype(object)
    if values.dtype.kind == "c" and element.dtype.kind != "c":
        raise refusal
    with np.errstate(all="ignore"):
        result: Array = values.astype(element.dtype)
        back = result.astype(values.dtype)
    if element.dtype.kind in "iu" and ((result < 0) != (values < 0)).any():
        raise refusal  # it wrapped around, and would wrap back
    if not np.array_equal(back, values, equal_nan=True):
        if not element.is_float or (np.isfinite(back) != np.isfinite(values)).any():
            raise refusal
        report(note(f"rounded the {values.dtype} values to {element.name}"))
    return result
