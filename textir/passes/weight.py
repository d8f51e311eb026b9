"""`weight`: give a constant other values."""

from __future__ import annotations

import numpy as np

from textir.analysis.knowledge import knowledge
from textir.analysis.operators import stored_value
from textir.analysis.selection import Index
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, quoted
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, STRING, Array
from textir.ir.graph import Graph
from textir.ir.tensor import Constant, Tensor
from textir.passes.declarations import declarations_following


def find_weight(index: Index, name: str) -> tuple[Tensor, TensorData]:
    """Return a constant, or the largest one that the named node reads."""
    found = index.one(name)
    own = [(tensor, data) for tensor in found.values if (data := stored_value(tensor))]
    inputs = found.node.inputs if found.node else []
    read = [(tensor, data) for tensor in inputs if (data := stored_value(tensor))]
    if not (own or read):
        raise Error(f"{quoted(found.item.name)} is no constant, and reads none")
    return max(own or read, key=lambda pair: pair[1].count)


def weight(
    graph: Graph, name: str, values: Array, *, reshape: bool = False, report: Reporter = ignore
) -> Graph:
    """Replace a constant's values. Its type stays, and so does its shape unless `reshape`."""
    tensor, old = find_weight(knowledge(graph).index, name)
    values = np.asarray(values)
    if values.shape != old.dims and not reshape:
        shapes = f"{list(old.dims)}, not {list(values.shape)}"
        raise Error(f"{quoted(tensor.name)} has the shape {shapes}; --reshape allows another")
    data = old.with_values(_converted(values, old, tensor.name, report))
    with declarations_following(graph):
        _store(tensor, data)
    return graph


def _store(tensor: Tensor, data: TensorData) -> None:
    if isinstance(tensor, Constant):
        tensor.data = data
    elif (node := tensor.producer) and isinstance(held := node.attrs.get("value"), Constant):
        held.data = data
    elif node:
        node.attrs = {"value": Constant("", data)}


def _converted(values: Array, old: TensorData, name: str, report: Reporter) -> Array:
    """Cast to the weight's type. Floats may be rounded, with a note; any other loss is refused."""
    element = ELEMENT_TYPES.get(old.elem_type)
    if element is None or values.dtype == element.dtype:
        return values
    refusal = Error(
        f"{quoted(name)} is {element.name}, which cannot hold these {values.dtype} values"
    )
    if (old.elem_type == STRING) != (values.dtype.kind in "OSU"):
        raise refusal
    if old.elem_type == STRING:
        return values.astype(object)
    if values.dtype.kind == "c" and element.dtype.kind != "c":
        raise refusal
    with np.errstate(all="ignore"):
        converted: Array = values.astype(element.dtype)
        back = converted.astype(values.dtype)
    if not np.array_equal(back, values, equal_nan=True):
        if not element.is_float or (np.isfinite(back) != np.isfinite(values)).any():
            raise refusal
        report(note(f"rounded the {values.dtype} values to {element.name}"))
    return converted
