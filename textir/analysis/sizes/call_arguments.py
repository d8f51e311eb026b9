"""What a function's calls tell of the types of its inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from textir.analysis.calls import Calls
from textir.analysis.sizes.algebra import opaque
from textir.analysis.sizes.facts import Facts
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.order import sorted_functions
from textir.ir.value_type import TENSOR, Dim, ValueType
from textir.ir.walk import nested_nodes


def callers_first(graph: Graph, fitting: bool = False) -> Iterator[tuple[Graph, Facts]]:
    """Yield each root with empty facts that assume what all its calls have in common.

    The caller gathers those facts before it asks for the next root.
    """
    calls = Calls.of(graph)
    functions = graph.functions if calls.excess else sorted_functions(graph.functions)[::-1]
    passed: dict[tuple[str, str, str], list[list[ValueType | None]]] = defaultdict(list)
    for root in dict.fromkeys([graph, *functions]):
        facts = Facts(root, graph, fitting=fitting, calls=calls)
        if isinstance(root, Function) and not calls.excess:
            names: dict[object, Dim] = {}
            for slot, tensor in enumerate(root.inputs):
                given = [types[slot] if slot < len(types) else None for types in passed[root.key]]
                if common := _common(given, names, root):
                    facts.assumed[tensor] = common
        yield root, facts
        for node in nested_nodes(root):
            if node.callee in calls.functions:
                passed[node.callee].append([facts.types.get(tensor) for tensor in node.inputs])


def _common(
    given: list[ValueType | None], names: dict[object, Dim], callee: Function
) -> ValueType | None:
    """Two dims get one name if they are equal in every call."""
    types = [known for known in given if known is not None and known.kind == TENSOR]
    if len(types) < len(given) or len({known.elem_type for known in types}) != 1:
        return None
    shapes = [known.shape for known in types if known.shape is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) > 1:
        return ValueType(types[0].elem_type, None)
    dims: list[Dim] = []
    for sizes in zip(*shapes, strict=True):
        own = opaque("argument", len(names), *callee.key)
        dims.append(sizes[0] if len(set(sizes)) == 1 else names.setdefault(sizes, own))
    return ValueType(types[0].elem_type, tuple(dims))
