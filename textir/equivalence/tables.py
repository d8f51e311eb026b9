"""Which rows of a model's lookup tables are different in another, however that one reads them."""

from __future__ import annotations

import numpy as np

from textir.analysis.boundary_values import AXIS_LOOKUPS, table_size
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import nested_nodes
from textir.operators.constants import stored_value

_ROWS, _TABLES = 8, 4
_BLOCK = 1 << 20
#: Rounding moves all rows alike, so in a converted table a changed one must stand out this much.
_STANDS_OUT = 4


def _table(tensor: Tensor) -> TensorData | None:
    while tensor.producer and tensor.producer.op in ("Cast", "DequantizeLinear", "Identity"):
        tensor = tensor.producer.inputs[0]
    data = stored_value(tensor)
    is_numeric = data and data.elem_type != dtypes.STRING and not data.fault()
    return data if data and is_numeric and data.dims and data.count else None


def row_changes(old: Array, new: Array) -> Array:
    """Return each row's largest change. Another type is first fitted with a scale and an offset."""
    ours, theirs = (table.reshape(len(old), -1) for table in (old, new))
    scale, offset, step = 1.0, 0.0, max(1, _BLOCK // ours.shape[1])
    with np.errstate(all="ignore"):
        if ours.dtype != theirs.dtype:
            a, b = (
                each.reshape(-1)[:: each.size // 65536 + 1].astype("f8") for each in (ours, theirs)
            )
            scale = float(((a - a.mean()) * (b - b.mean())).mean() / (b.var() or 1))
            offset = float(a.mean() - scale * b.mean())
        blocks = []
        for start in range(0, len(ours), step):
            a, b = (each[start : start + step].astype("f8") for each in (ours, theirs))
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            blocks.append(
                np.where(same, 0, np.nan_to_num(abs(a - scale * b - offset), nan=1)).max(1)
            )
    changes: Array = np.concatenate(blocks)
    if ours.dtype != theirs.dtype:
        changes[changes <= _STANDS_OUT * np.median(changes)] = 0
    return changes


def worst_rows(changes: Array) -> list[int]:
    return [int(row) for row in np.argsort(-changes)[:_ROWS] if changes[row]]


def changed_rows(old: Graph, new: Graph) -> dict[Node, list[int]]:
    """Return the old model's lookups in changed tables, each with the rows that differ most."""
    lookups = {
        node: table
        for node in nested_nodes(old)
        if node.op in AXIS_LOOKUPS and table_size(node) and (table := _table(node.inputs[0]))
    }
    if not lookups:
        return {}
    shapes = {table.dims for table in lookups.values()}
    ours, theirs = (
        {
            data.content_key(): data
            for tensor in dict.fromkeys(t for node in nested_nodes(graph) for t in node.inputs)
            if (data := _table(tensor)) and data.dims in shapes
        }
        for graph in (old, new)
    )
    found = {}
    for node, table in lookups.items():
        others = [
            data for key, data in theirs.items() if key not in ours and data.dims == table.dims
        ]
        if others and table.content_key() not in theirs:
            axis = node.attrs.get("axis", 0)
            first, *rest = (np.moveaxis(d.array(), axis, 0) for d in (table, *others[:_TABLES]))
            changes = (row_changes(first, other) for other in rest)
            if rows := worst_rows(min(changes, key=np.sum)):
                found[node] = rows
    return found
