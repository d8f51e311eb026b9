"""What a subgraph may be called, whether or not it has layers."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import combinations, permutations

from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes, nested

#: These mean the attribute, whatever graph has such a name.
ATTRIBUTES = ("then_branch", "else_branch", "body")
#: What parts a branch from the rest of a name. A diff writes "y/else_branch: m0".
SEPARATOR = re.compile(r"[./]|: ")


def attribute_of(node: Node | None, body: Graph) -> str:
    """Return the name of the attribute that holds a subgraph."""
    attrs = node._attrs if node else {}
    return next((name for name, value in attrs.items() if value is body), "graphs")


def own_name(graph: Graph) -> str:
    """Return a graph's name, unless that would be taken for an attribute."""
    return "" if graph.name in ATTRIBUTES else graph.name


def subgraphs_named(name: str, scope: Graph) -> list[Graph]:
    """Return the outermost that go by a name, an attribute, NODE/ATTRIBUTE, or a row of those."""
    bodies = {body: node for node in scope.nodes for body in node.bodies()}
    found = []
    for body, node in bodies.items():
        attribute = attribute_of(node, body)
        for word in {own_name(body), attribute, f"{node.label}/{attribute}"} - {""}:
            if name == word:
                found.append(body)
            elif name.startswith(word) and (gap := SEPARATOR.match(name, len(word))):
                found += subgraphs_named(name[gap.end() :], body)
    return found or [inner for body in bodies for inner in subgraphs_named(name, body)]


def exclude_each_other(model: Graph, scopes: Collection[Graph]) -> bool:
    """Whether any two of these lie in different branches of an If."""
    sides = [
        [set(nested(body)) for body in node.bodies()]
        for node in all_nodes(model)
        if node.standard_op == "If"
    ]
    return all(
        any(a in one and b in other for pair in sides for one, other in permutations(pair, 2))
        for a, b in combinations(scopes, 2)
    )
