"""`toposort`: producers before consumers, moving as little as possible."""

from __future__ import annotations

from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart
from textir.ir.order import sorted_functions, sorted_nodes
from textir.ir.walk import nested


def sort_graph(graph: Graph, subgraphs: bool, functions: bool, mode: str) -> None:
    if mode not in ("full", "nodes", "functions"):
        raise Error("mode must be 'full', 'nodes' or 'functions'")
    tops = [graph, *graph.functions] if functions else [graph]
    scopes = [scope for top in tops for scope in (nested(top) if subgraphs else [top])]
    # Everything is sorted before anything is changed, so a cycle leaves the model as it was.
    orders = [(scope, sorted_nodes(scope)) for scope in scopes if mode != "functions"]
    if mode != "nodes":
        graph.functions = sorted_functions(graph.functions)
    moved = False
    for scope, nodes in orders:
        if list(map(id, nodes)) != list(map(id, scope.nodes)):
            scope.nodes, moved = nodes, True
    if moved:
        keep_scopes_apart(graph)


def toposort(graph: Graph) -> Graph:
    """Put producers before consumers, in subgraphs and functions too. Sorted nodes stay put."""
    return Graph.toposort(graph)  # not a subclass's, which may order by depth
