"""Whether one model rounds its data more than the other, and which inputs are masks to that end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from textir.analysis.quantization.operands import scaling
from textir.ir import dtypes
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import all_constants, all_nodes
from textir.operators.constants import stored_value
from textir.operators.traits import (
    ELEMENTWISE,
    LOOKUPS,
    MEASURING,
    MOVING,
    QUANTIZATION,
    QUANTIZED,
    qualified_op,
)
from textir.proving.alignment import Alignment
from textir.proving.tables import NARROW_FLOATS, PRECISIONS

#: A mask is multiplied by, or chooses, a number at least this large. It is -1e4 as a bfloat16.
FILLER = 9.9e3


def _is_quantizing(node: Node) -> bool:
    return qualified_op(node) in QUANTIZATION or qualified_op(node) in QUANTIZED


def _scheme(node: Node) -> Hashable:
    """Equal for nodes that quantise alike, though maybe by other scales and zero points."""
    scalings = filter(None, (scaling(node, slot) for slot in range(len(node.inputs))))
    stored = (stored_value(tensor) for how in scalings for tensor in how[:2] if tensor)
    sizes = (node.attrs.get(name) for name in ("bits", "block_size", "accuracy_level"))
    kinds = ((data.elem_type, data.count > 1) for data in stored if data)
    return qualified_op(node), *map(repr, sizes), *kinds


def _roundings(graph: Graph) -> Counter[Hashable]:
    found: Counter[Hashable] = Counter()
    for node in all_nodes(graph):
        if _is_quantizing(node):
            found[_scheme(node)] += 1
        elif node.op == "Cast" and node.attrs.get("to") in (*NARROW_FLOATS, dtypes.CODES["double"]):
            found["Cast", node.attrs["to"]] += 1
    types = {constant.data.elem_type for constant in all_constants(graph)}
    types |= {tensor.elem_type for tensor in graph.inputs}
    found.update(types & PRECISIONS.keys() - {dtypes.FLOAT})
    return found


def differ_in_precision(old: Graph, new: Graph) -> bool:
    return _roundings(old) != _roundings(new)


def is_coarser(one: Graph, other: Graph) -> bool:
    """Whether a model quantises more of its values than another does."""

    def count(graph: Graph) -> int:
        return sum(
            node.op == "QuantizeLinear" or node.op.startswith(("QLinear", "QGemm"))
            for node in all_nodes(graph)
        )

    return count(one) > count(other)


def _is_filler(tensor: Tensor) -> bool:
    while (node := tensor.producer) and node.op == "Cast" and node.inputs:
        tensor = node.inputs[0]
    data = stored_value(tensor)
    if not (data and data.count == 1 and data.elem_type in PRECISIONS) or data.fault():
        return False
    return abs(float(data.array().item())) >= FILLER


def _spread_of(start: Tensor) -> list[Node]:
    """Return the nodes that only move a value, or work on each element, up to the first Add."""
    nodes: dict[Node, None] = {}
    waiting = [start]
    for tensor in waiting:
        for node in tensor.readers:
            if node not in nodes and node.op not in MEASURING:
                nodes[node] = None
                is_index = node.op in LOOKUPS and node.inputs[0] is not tensor
                is_local = node.op in MOVING or node.op in ELEMENTWISE or node.op in QUANTIZATION
                if is_local and not is_index and not node.op.endswith("Add"):
                    waiting += node.outputs
    return list(nodes)


def _is_mask(tensor: Tensor) -> bool:
    """Whether an input is turned into a huge number, which is added to scores before a Softmax."""
    nodes = _spread_of(tensor)
    if any(node.op in LOOKUPS and node.input(1) is tensor for node in nodes):
        return False
    hides = any(node.op in ("Mul", "Where") and any(map(_is_filler, node.inputs)) for node in nodes)
    sums = (total for node in nodes if node.op == "Add" for total in node.outputs)
    attends = any("Attention" in node.op for node in nodes) or any(
        reader.op == "Softmax" for total in sums for reader in _spread_of(total)
    )
    return hides and attends


def _is_rounded(tensor: Tensor) -> bool:
    return tensor.elem_type in NARROW_FLOATS or any(
        _is_quantizing(node) or (node.op == "Cast" and node.attrs.get("to") in NARROW_FLOATS)
        for node in _spread_of(tensor)
    )


def rounded_masks(aligned: Alignment) -> list[tuple[Tensor, Tensor]]:
    """Return the inputs that are masks, and that one model rounds. Only 0 and 1 are safe there."""
    pairs = (pair for pair in aligned.inputs.items() if pair[0].elem_type != dtypes.BOOL)
    return [pair for pair in pairs if any(map(_is_rounded, pair)) and any(map(_is_mask, pair))]
