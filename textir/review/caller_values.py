"""The values that a caller may give for an input which indexes a table."""

from __future__ import annotations

from collections.abc import Iterator

from textir.analysis.boundary_values import AXIS_LOOKUPS, small_constant, table_size
from textir.analysis.dataflow import closure
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import is_size
from textir.operators.traits import MEASURING, RELAYING

_KEEPS_VALUES = RELAYING | {"Cast", "Slice", "Split"}
#: The slot of each kind of ids, and that of its table.
_EMBEDDINGS = {0: 2, 1: 4}
_EMBEDDING_OPS = ("EmbedLayerNormalization", "QEmbedLayerNormalization")


def _rows(node: Node, slot: int) -> int | None:
    if node.op in _EMBEDDING_OPS and slot in _EMBEDDINGS:
        table = node.input(_EMBEDDINGS[slot])
        rows = table.shape[0] if table and table.shape else None
        return rows if is_size(rows) else None
    return table_size(node) if node.op in AXIS_LOOKUPS and slot == 1 else None


def _shift(node: Node, slot: int) -> int | None:
    """Return what a node adds to the values of an operand, if it does nothing else to them."""
    if node.op == "Concat" or (node.op in _KEEPS_VALUES and slot == 0):
        return 0
    if (node.op, slot) in (("Add", 0), ("Add", 1), ("Sub", 0)):
        other = small_constant(node.input(1 - slot))
        if other is not None and other.size and other.dtype.kind in "iu":
            return int(other.max()) if node.op == "Add" else -int(other.min())
    return None


def value_limit(ids: Tensor) -> int | None:
    """Return the least value that lies beyond a table. The model must have no calls."""
    limits, shifts, waiting = list[int](), {ids: 0}, [ids]
    for value in waiting:
        for node in value.readers:
            for slot in (slot for slot, operand in enumerate(node.inputs) if operand is value):
                if (rows := _rows(node, slot)) is not None:
                    limits.append(rows - shifts[value])
                elif (shift := _shift(node, slot)) is not None:
                    results = [tensor for tensor in node.outputs if tensor not in shifts]
                    shifts |= dict.fromkeys(results, shifts[value] + shift)
                    waiting += results
    return min(limits, default=None)


def takes_any_value(ids: Tensor) -> bool:
    """Whether nothing that is computed from an input can be an index."""

    def results(value: Tensor) -> Iterator[Tensor]:
        return (t for node in value.readers if node.op not in MEASURING for t in node.outputs)

    return not any(
        not node.standard_op
        or (node.op.startswith(("Gather", "Scatter")) and node.input(1) is value)
        for value in closure([ids], results)
        for node in value.readers
    )
