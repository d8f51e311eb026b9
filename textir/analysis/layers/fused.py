"""The layers of the nodes that an optimiser has made, which have no path of their own."""

from __future__ import annotations

from collections.abc import Container, Mapping

from textir.analysis.layers.layer import Layer
from textir.analysis.layers.paths import by_metadata, by_names
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.operators.constants import stored_value


class FusedNodes:
    """Such a node belongs where its weights' names say, and else with the nodes around it.

    The layer tree goes by readers alone. A norm that also adds the residual serves two layers.
    """

    def __init__(self, members: Mapping[Layer, list[Node]]) -> None:
        self._members = members
        named = {
            scope: None
            for layer, nodes in members.items()
            if all(instance.found_by in ("names", "metadata") for instance, _ in layer.portions())
            for scope in {node.graph for node in nodes}
            if scope and layer.plain and not layer.body
        }
        self._pathless = {scope: _pathless(scope) for scope in named}
        parents = {layer.parent: None for layer in members}
        around = (x for parent in parents if parent for x in parent.children if not x.body)
        paths = {".".join(layer.plain): layer.plain for layer in around}
        #: The paths of the layers, these or their siblings, that each node has weights of.
        self._claims = {
            node: claims
            for nodes in self._pathless.values()
            for node in nodes
            if (claims := {paths[x] for x in _modules(node) if x in paths})
        }

    def nodes_of(self, layer: Layer) -> list[Node]:
        """Return a layer's nodes, with those that only work for it and without those that don't."""
        own = self._members[layer]
        scopes = [scope for scope in dict.fromkeys(n.graph for n in own) if scope in self._pathless]
        inside = set(own)
        for scope in scopes:
            for node in reversed(self._pathless[scope]):
                if self._belongs(node, layer, inside):
                    inside.add(node)
                else:
                    inside.discard(node)
        if inside == set(own):
            return own
        order = (
            node for scope in dict.fromkeys(n.graph for n in own) if scope for node in scope.nodes
        )
        return [node for node in order if node in inside]

    def _belongs(self, node: Node, layer: Layer, inside: Container[Node]) -> bool:
        if node in self._claims:
            return self._claims[node] == {layer.plain}
        readers = [reader in inside for tensor in node.outputs for reader in tensor.readers]
        if any(readers):
            return all(readers) or any(tensor.producer in inside for tensor in node.inputs)
        return node in inside and not readers

    def shared(self, layer: Layer) -> list[Node]:
        """Return the nodes that have weights of this layer and of another."""
        return [
            node for node, paths in self._claims.items() if layer.plain in paths and len(paths) > 1
        ]


def _pathless(scope: Graph) -> list[Node]:
    nodes = scope.nodes[:]
    described = by_metadata(nodes)[0]
    placed = described | by_names(nodes, described)
    return [node for node in nodes if node not in placed and not node.bodies()]


def _modules(node: Node) -> set[str]:
    """Return each dotted beginning of the names of the weights that only this node reads."""
    own = (t for t in node.inputs if len(t.readers) == 1 and stored_value(t) is not None)
    steps = (tensor.name.split(".") for tensor in own)
    return {".".join(each[:length]) for each in steps for length in range(1, len(each))}
