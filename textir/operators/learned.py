"""The attributes in which the operators of `ai.onnx.ml` keep what they have learnt."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from textir.ir.data import TensorData
from textir.ir.node import Node
from textir.ir.tensor import Constant
from textir.operators.traits import TREES, qualified_op

_LINEAR = ("coefficients", "intercepts")
_SVM = ("coefficients", "support_vectors", "rho")
_LEARNED = {
    "Scaler": ("offset", "scale"),
    "Imputer": ("imputed_value_floats", "imputed_value_int64s"),
    "LinearClassifier": _LINEAR,
    "LinearRegressor": _LINEAR,
    "SVMClassifier": (*_SVM, "prob_a", "prob_b", "vectors_per_class"),
    "SVMRegressor": (*_SVM, "n_supports"),
}
_OF_TREES = ("nodes_", "class_", "target_", "leaf_", "base_values", "tree_roots", "membership_")
_LEAF_VALUES = ("class_weights", "target_weights", "leaf_weights", "base_values")
_COUNTS = ("vectors_per_class", "n_supports", "keys_")


def is_ensemble(node: Node) -> bool:
    return node.domain == "ai.onnx.ml" and qualified_op(node) in TREES


def learned_names(node: Node) -> list[str]:
    """Return those of a node's attributes that training sets."""
    if node.domain != "ai.onnx.ml":
        return []
    if is_ensemble(node):
        return [name for name in node._attrs if name.startswith(_OF_TREES)]
    if node.op == "LabelEncoder" and "values_floats" in node._attrs:  # as in an isolation forest
        return [name for name in node._attrs if name.startswith(("keys_", "values_"))]
    return [name for name in node._attrs if name in _LEARNED.get(node.op, ())]


def as_tensor(value: Any) -> TensorData | None:
    """Return an attribute that is a tensor or a list of numbers."""
    if isinstance(value, Constant):
        return value.data
    kinds = set(map(type, value)) if isinstance(value, list) else {None}
    if not kinds <= {int, float}:
        return None
    with np.errstate(all="ignore"), suppress(OverflowError):
        return TensorData.from_array(np.array(value, np.int64 if kinds == {int} else np.float32))
    return None


def value_count(value: Any) -> int:
    if isinstance(value, Constant):
        return max(value.data.count, 0)
    return len(value) if isinstance(value, list) else 0


def tree_count(node: Node) -> int:
    """Count an ensemble's trees without reading them."""
    ids = node._attrs.get("nodes_treeids")
    if isinstance(ids, list):
        return len(set(map(str, ids)))
    return value_count(node._attrs.get("tree_roots"))


def _thresholds(node: Node) -> int:
    modes = node._attrs.get("nodes_modes")
    return value_count(modes) - (modes.count("LEAF") if isinstance(modes, list) else 0)


def learned_count(nodes: Iterable[Node]) -> int:
    """Count the parameters in attributes. Those of trees are the thresholds and the leaves."""
    count = 0
    for node in nodes:
        names = [name for name in learned_names(node) if not name.startswith(_COUNTS)]
        if names and is_ensemble(node):
            count += _thresholds(node)
            names = [name for name in names if name.startswith(_LEAF_VALUES)]
        count += sum(value_count(node._attrs[name]) for name in names)
    return count
