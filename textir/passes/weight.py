"""`weight`: give a constant other values, or make a new one."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from textir.analysis.cache import analysis_cache
from textir.analysis.describe import describe_tensor, describe_type
from textir.analysis.literals import as_array, converted
from textir.analysis.selection import Index, is_glob
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, byte_size, quoted, suggestion
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, STRING, Array
from textir.ir.graph import Graph
from textir.ir.names import all_values
from textir.ir.rewiring import add_initializer
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR
from textir.operators.constants import stored_value
from textir.passes.declarations import declarations_following

#: The most that a command fills with one value.
MAX_NEW_BYTES = 2_000_000_000


def find_weight(index: Index, name: str) -> tuple[Tensor, TensorData]:
    """Return a constant, or the largest one that the named node reads."""
    found = index.one(name)
    own = [(tensor, data) for tensor in found.values if (data := stored_value(tensor))]
    inputs = found.node.inputs if found.node else []
    read = [(tensor, data) for tensor in inputs if (data := stored_value(tensor))]
    if not (own or read):
        raise Error(f"{quoted(found.item.name)} is no constant, and reads none")
    return max(own or read, key=lambda pair: pair[1].count)


def is_new_name(index: Index, name: str) -> bool:
    is_taken = is_glob(name) or index.ending_in(name) or index.within_branch(name)
    return bool(name) and not (is_taken or is_shown_weight(index, name))


def is_shown_weight(index: Index, name: str) -> bool:
    """Whether a text lists a weight under just this name."""
    shown = index.shown(name, in_full=True)
    return any(stored_value(tensor) for found in shown for tensor in found.values)


def zeros_of(type: str) -> Array:
    from textir.grammar.reading.fragments import read_type  # most edits need no lark

    stated = read_type(type)
    element, shape = ELEMENT_TYPES.get(stated.elem_type), stated.shape
    sizes = tuple(dim for dim in shape or () if isinstance(dim, int) and dim >= 0)
    if element is None or stated.kind != TENSOR or sizes != shape:
        raise Error(f"a weight needs an element type and sizes, not {describe_type(stated)}")
    if TensorData(element.code, sizes).count * element.dtype.itemsize > MAX_NEW_BYTES:
        raise Error(f"{describe_type(stated)} would take over {byte_size(MAX_NEW_BYTES)}")
    try:
        return (
            np.full(sizes, "", object) if element.code == STRING else np.zeros(sizes, element.dtype)
        )
    except ValueError:
        raise Error(f"numpy cannot hold a {describe_type(stated)}") from None


def add_weight(graph: Graph, name: str, values: ArrayLike, report: Reporter = ignore) -> None:
    """It stays until `cleanup`, though nothing reads it yet."""
    taken = [tensor.name for tensor in all_values(graph)]
    if not name or name in taken:
        raise Error(f"a new weight cannot be named {quoted(name)}")
    constant = Constant(name, TensorData.from_array(as_array(values, quoted(name))))
    add_initializer(graph, constant)
    graph.initializers[constant] = True
    weights = [other.name for other in graph.initializers if other.shape == constant.shape]
    made = f"{quoted(name)} is a new weight, {describe_tensor(constant.data)}"
    report(note(made + suggestion(name, weights)))


def weight(
    graph: Graph, name: str, values: ArrayLike, *, reshape: bool = False, report: Reporter = ignore
) -> Graph:
    """Replace a constant's values. Its type stays, and so does its shape unless `reshape`.

    If nothing has the name, or ends in it, a new weight is made.
    """
    index = analysis_cache(graph).index
    if is_new_name(index, name):
        add_weight(graph, name, values, report)
        return graph
    tensor, old = find_weight(index, name)
    values = converted(values, old.elem_type, quoted(tensor.name), report)
    if values.shape != old.dims and not reshape:
        shapes = f"{list(old.dims)}, not {list(values.shape)}"
        raise Error(f"{quoted(tensor.name)} has the shape {shapes}; --reshape allows another")
    data = old.with_values(values)
    with declarations_following(graph):
        store(tensor, data)
    return graph


def store(tensor: Tensor, data: TensorData) -> None:
    """Give an initializer, a Constant node or a ConstantOfShape another value."""
    if isinstance(tensor, Constant):
        tensor.data = data
    elif (node := tensor.producer) and isinstance(held := node.attrs.get("value"), Constant):
        held.data = data
    elif node:
        node.attrs, node.forms = {"value": Constant("", data)}, None
