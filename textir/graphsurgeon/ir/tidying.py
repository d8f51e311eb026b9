"""`cleanup` and `toposort`, with GraphSurgeon's results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from textir.graphsurgeon.ir.standing_in import take_over
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import callees_among, ordered, producers
from textir.ir.walk import nested, reads
from textir.passes.cleanup import remove_dead

T = TypeVar("T", Node, Function)


def clean(root: Graph, subgraphs: bool, node_outputs: bool) -> None:
    for tensor in root.inputs:
        tensor.inputs = list(tensor.writers)  # only those that have left the graph are dropped
    remove_dead(root, subgraphs=subgraphs, functions=False)
    for scope in nested(root) if subgraphs else [root]:
        returned = {tensor.name for tensor in scope.outputs}
        for node in scope.nodes:
            for tensor in node.outputs[:]:
                take_over(tensor)
                if node_outputs and tensor.name and not (tensor.readers or tensor.name in returned):
                    node.outputs.remove(tensor)


def drop_unused_inputs(graph: Graph) -> None:
    read = {tensor.name for node in graph.nodes for tensor in reads(node)}
    read.update(tensor.name for tensor in graph.outputs)
    graph.inputs = [tensor for tensor in graph.inputs if tensor.name in read]


def _by_depth(
    items: Sequence[T], needs: Callable[[T], list[T]], kind: str, label: Callable[[T], str]
) -> list[T]:
    """Order by the longest chain of needs; ties go as a depth-first search finishes them."""
    needed = {item: needs(item) for item in items}
    depths: dict[T, int] = {}
    for item in ordered(items, needed.__getitem__, kind, label, as_needed=True):
        depths[item] = max((depths.get(other, -1) for other in needed[item]), default=-1) + 1
    return sorted(depths, key=depths.__getitem__)


def sort_nodes(roots: list[Graph], subgraphs: bool) -> None:
    scopes = [scope for root in roots for scope in (nested(root) if subgraphs else [root])]
    # Everything is sorted before anything is changed, so a cycle leaves the model as it was.
    orders = [_by_depth(s.nodes[:], producers, "nodes", lambda node: node.label) for s in scopes]
    for scope, nodes in zip(scopes, orders, strict=True):
        scope.nodes = nodes


def functions_by_depth(functions: list[Function]) -> list[Function]:
    return _by_depth(functions, callees_among(functions), "functions", lambda each: each.name)
