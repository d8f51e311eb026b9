"""The order and the names of the weights in a layered text. No counter can change either."""

from __future__ import annotations

from collections.abc import Iterable

from textir.analysis.layers.paths import MAX_DEPTH
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads
from textir.layered import naming
from textir.layered.placement import written_bodies
from textir.layered.plan import RunTree

_LAST = 1 << 60


class Weights:
    """Knows each weight of a plan by its first reader, within any subgraphs and calls."""

    def __init__(self, plan: RunTree) -> None:
        self._plan = plan
        self._functions = {f.key: f for f in plan.trees if isinstance(f, Function)}
        self._readers: dict[Graph, dict[Tensor, Node]] = {}

    def among(self, stored: Iterable[Tensor], scope: Graph) -> list[Tensor]:
        """Return those of a scope's stored values that are no literals, as the text lists them."""
        constants = self._plan.constants
        weights = dict.fromkeys(tensor for tensor in stored if tensor not in constants.literals)
        used = [t for t in self._first_readers(scope) if t in weights] if weights else []
        return sorted(
            dict.fromkeys([*used, *weights]),
            key=lambda t: placement.rank if (placement := constants.placement(t)) else _LAST,
        )

    def name(self, weight: Tensor, scope: Graph) -> str:
        placement = self._plan.constants.placement(weight)
        if placement and placement.is_weight:
            return placement.item.name
        if placement and isinstance(scope, Function) and isinstance(placement.item, Node):
            return placement.item.outputs[0].name
        return naming.weight_name(weight, self._uses(weight, scope), self._plan.by_path)

    def _first_readers(self, scope: Graph) -> dict[Tensor, Node]:
        """Return what a scope reads, in the order of first use, with the reader at any depth."""
        if scope not in self._readers:
            readers = self._readers[scope] = {}
            for node in self._plan.nodes[scope]:
                if node.bodies():
                    for tensor in node.inputs:
                        readers.setdefault(tensor, node)
                    for body in filter(self._plan.trees.__contains__, written_bodies(node)):
                        for tensor, reader in self._first_readers(body).items():
                            readers.setdefault(tensor, reader)
                for tensor in reads(node):
                    readers.setdefault(tensor, node)
        return self._readers[scope]

    def _uses(self, tensor: Tensor, scope: Graph) -> list[naming.WeightReader]:
        """Return a value's first use, and if that is a call, those within the function."""
        uses: list[naming.WeightReader] = []
        while (reader := self._first_readers(scope).get(tensor)) and len(uses) < MAX_DEPTH:
            uses.append(naming.WeightReader(reader, tensor, self._layer_name(reader, scope)))
            if (callee := self._functions.get(reader.callee)) is None:
                break
            pairs = zip(reader.inputs, callee.inputs, strict=False)
            tensor, scope = next((inner for t, inner in pairs if t is tensor), tensor), callee
        return uses

    def _layer_name(self, node: Node, scope: Graph) -> str:
        layer, root = self._plan.layer_of[node], self._plan.roots[scope]
        if isinstance(root, Function):
            return ".".join(naming.steps_below(layer, self._plan.trees[root].layer))
        return naming.short_path(layer)
