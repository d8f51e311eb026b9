"""Whether one model rounds its data more than the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from textir.ir.graph import Graph
from textir.ir.walk import all_constants, all_nodes
from textir.operators.traits import QUANTIZATION, QUANTIZED, qualified_op
from textir.proving.tables import PRECISIONS


def _roundings(graph: Graph) -> Counter[Hashable]:
    found: Counter[Hashable] = Counter()
    for node in all_nodes(graph):
        if (op := qualified_op(node)) in QUANTIZATION or op in QUANTIZED:
            found[op] += 1
        elif op == "Cast" and node.attrs.get("to") in PRECISIONS.keys() - {1}:
            found[op, node.attrs["to"]] += 1
    types = {constant.data.elem_type for constant in all_constants(graph)}
    found.update((types | {tensor.elem_type for tensor in graph.inputs}) & PRECISIONS.keys() - {1})
    return found


def differ_in_precision(old: Graph, new: Graph) -> bool:
    return _roundings(old) != _roundings(new)
