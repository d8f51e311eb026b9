"""Which node of a model each node of its source text stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from textir.grammar.source.target import Expansion
from textir.ir.contents import model_functions
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.source.stored_values import NoSugar


class Pairing:
    """Walks a model and the expansion of its text back from their outputs, side by side.

    So it serves any text that says the model. Only nodes that lead to no output go by their order
    in `shown`. Raises NoSugar if the two differ.
    """

    def __init__(
        self, model: Graph, expansion: Expansion, shown: Mapping[Graph, Sequence[Node]]
    ) -> None:
        self._expansion = expansion
        self.nodes: dict[Node, Node] = {}
        self.scopes: dict[Graph, Graph] = {}
        #: The text's operand, wherever the model has a stored value or a size instead.
        self.given: dict[Tensor, Tensor] = {}
        self._waiting: list[tuple[Node, Node]] = []
        self._taken: set[Node] = set()
        functions = {function.key: function for function in expansion.graph.functions}
        self._enter(model, expansion.graph)
        for function in model_functions(model):
            self._enter(function, functions.get(function.key))
        self._follow()
        done: set[Graph] = set()
        while scopes := [scope for scope in self.scopes if scope not in done]:
            for scope in scopes:
                self._pair_dead(shown[scope], self.scopes[scope])
            done.update(scopes)

    def _enter(self, scope: Graph, twin: Graph | None) -> None:
        if twin is None or len(scope.outputs) != len(twin.outputs):
            raise NoSugar
        if len(true_inputs(scope)) != len(twin.inputs):
            raise NoSugar
        self.scopes[scope] = twin
        for pair in zip(scope.outputs, twin.outputs, strict=True):
            self._meet(*pair)

    def _meet(self, ours: Tensor, theirs: Tensor) -> None:
        if self._expansion.is_given(theirs):
            self.given.setdefault(ours, theirs)
        elif ours.producer and theirs.producer:
            self._pair(ours.producer, theirs.producer)

    def _pair(self, node: Node, twin: Node) -> None:
        if node not in self.nodes:
            if twin in self._taken or twin.callee[1:] != node.callee[1:]:
                raise NoSugar
            self.nodes[node] = twin
            self._taken.add(twin)
            self._waiting.append((node, twin))

    def _follow(self) -> None:
        while self._waiting:
            node, twin = self._waiting.pop()
            for pair in zip(node.inputs, twin.inputs, strict=False):
                self._meet(*pair)
            for name in node.attrs if node.bodies() else ():
                ours, theirs = (
                    Node("", attrs={name: n.attrs.get(name)}).bodies() for n in (node, twin)
                )
                for place, body in enumerate(ours):
                    self._enter(body, theirs[place] if place < len(theirs) else None)

    def _pair_dead(self, shown: Sequence[Node], twin: Graph) -> None:
        """The last statement of what is left is read by none of the rest, on either side."""
        made = self._expansion.size_nodes
        theirs = (n for n in reversed(twin.nodes) if n not in self._taken and n not in made)
        for node in reversed(shown):
            if node not in self.nodes and (other := next(theirs, None)):
                self._pair(node, other)
                self._follow()
