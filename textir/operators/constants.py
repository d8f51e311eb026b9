"""The values that a model stores, as initializers or in Constant nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from textir.ir import dtypes
from textir.ir.attributes import AttributeRef
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.names import trained_names
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_graphs

#: The integer attributes that hold an element type.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision", "precision")
#: The element types of the lists that an attribute can be.
LIST_TYPES = {dtypes.FLOAT: float, dtypes.INT64: int, dtypes.STRING: str}
#: An attribute with more entries than this is kept apart, as a weight is.
LONGEST_LIST = 16
_CONSTANT_FORMS: dict[str, Any] = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_string": object,
    "value_strings": object,
}


def constant_value(node: Node) -> TensorData | None:
    """Return what a Constant node produces."""
    if node.op != "Constant" or not node.standard_op:
        return None
    if len(node._attrs) != 1 or len(node.outputs) != 1:
        return None
    ((name, value),) = node._attrs.items()
    if name == "value" and isinstance(value, Constant):
        return value.data
    if name not in _CONSTANT_FORMS or isinstance(value, AttributeRef):
        return None
    try:
        with np.errstate(all="ignore"):
            return TensorData.from_array(np.array(value, _CONSTANT_FORMS[name]))
    except (ValueError, TypeError, OverflowError):
        return None


def long_list(value: object) -> TensorData | None:
    """Return a long attribute, such as a forest's thresholds, as a tensor."""
    if type(value) is list and len(value) > LONGEST_LIST:
        for code, kind in LIST_TYPES.items():
            if all(type(item) is kind for item in value):
                dtype = object if kind is str else dtypes.numpy_dtype(code)
                with np.errstate(all="ignore"):
                    return TensorData.from_array(np.array(value, dtype))
    return None


def stored_value(tensor: Tensor) -> TensorData | None:
    """Return the content of an initializer, or of a Constant node's output."""
    if isinstance(tensor, Constant):
        return tensor.data
    producer = tensor.producer
    return constant_value(producer) if producer else None


def replaceable_weights(graph: Graph) -> set[Tensor]:
    """Return the stored values that are mere defaults: a caller or training may change them."""
    found: set[Tensor] = set()
    for scope in all_graphs(graph):
        found.update(tensor for tensor in true_inputs(scope) if isinstance(tensor, Constant))
        if trained := trained_names(scope):
            found.update(c for c in scope.initializers if c.name in trained)
    return found
