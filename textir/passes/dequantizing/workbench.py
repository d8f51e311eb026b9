"""Adding nodes and weights to any graph of a model, and clearing away what they replace."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from textir.analysis.sizes.facts import inferred_types
from textir.ir.contents import import_standard_domain
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import (
    discard,
    drop_unread_weights,
    new_constant,
    pinned_values,
    take_over_output,
    true_inputs,
)
from textir.ir.tensor import Tensor, Variable
from textir.ir.walk import all_graphs, defined, nested, roots
from textir.operators.constants import replaceable_weights

#: What onnxruntime's quantisers append to the names that they were given.
_ENDING = re.compile(r"(_quantized|_quant|_Q[248]|_Bnb4|_QuantizeLinear_(Input|Output))$")
#: From this opset, the type of a QuantizeLinear's input need not be that of its scale.
_MIXED_TYPES = 23


def unquantized_name(name: str) -> str:
    return _ENDING.sub("", name)


@dataclass
class Irreversible(Exception):
    """Why a node cannot be returned to float."""

    reason: str


class Workbench:
    """One edit of a model. New nodes get their places and their names in `finish`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.pinned = graph, pinned_values(graph)
        self.inputs, self.replaceable = set(true_inputs(graph)), replaceable_weights(graph)
        self.types = inferred_types(graph) if graph.opset >= _MIXED_TYPES else {}
        #: The nodes that are to compute in float, with all that are added.
        self.chosen: set[Node] = set()
        #: Why some of them cannot.
        self.stuck: dict[Node, str] = {}
        self._roots = {scope: root for root in roots(graph) for scope in nested(root)}
        self._homes = {t: scope for scope in all_graphs(graph) for t in defined(scope)}
        self._wanted: dict[Node | Tensor, str] = {}
        self._shared: dict[Hashable, Tensor] = {}
        self._suspects: list[Tensor] = []
        self._added: list[Node] = []

    def opset(self, node: Node) -> int:
        return self._roots[self._scope(node)].opset

    def _scope(self, node: Node) -> Graph:
        assert node.graph is not None
        return node.graph

    def name(self, item: Node | Tensor, wanted: str) -> None:
        item.name, self._wanted[item] = wanted, wanted

    def value(self, wanted: str) -> Tensor:
        self.name(tensor := Variable(wanted), wanted)
        self._suspects.append(tensor)
        return tensor

    def add(
        self, beside: Node, op: str, inputs: list[Tensor], into: Tensor | None = None, **attrs: Any
    ) -> Tensor:
        """Add a node to the graph and the layer of another, and return its result."""
        path, slash, _ = beside.name.rpartition("/")
        name = f"{path}/{op}" if slash else f"{beside.label}_{op}"
        result = self.value(f"{name}_output_0") if into is None else into
        node = Node(op, "", attrs, inputs, [result])
        if beside.name:
            self.name(node, name)
        self._scope(beside).nodes.append(node)
        self._added.append(node)
        self.chosen.add(node)
        return result

    def constant(self, reader: Node, name: str, values: Array) -> Tensor:
        return self._constant(self._scope(reader), name, values)

    def _constant(self, scope: Graph, name: str, values: Array) -> Tensor:
        tensor, nodes = new_constant(scope, self.graph, name, TensorData.from_array(values))
        scope.nodes.extend(nodes)
        self._added += nodes
        self._homes[tensor] = scope
        self._suspects.append(tensor)
        self.name(tensor, name)
        return tensor

    def shared(self, old: Tensor, key: Hashable) -> Tensor | None:
        return self._shared.get((old, key))

    def in_place_of(
        self, old: Tensor, key: Hashable, reader: Node, name: str, values: Array
    ) -> Tensor:
        """Store values where `old` is stored, so that all its readers can share them."""
        scope = self._homes.get(old) or self._scope(reader)
        self._shared[old, key] = self._constant(scope, name, values)
        return self._shared[old, key]

    def rewire(self, node: Node, inputs: list[Tensor]) -> None:
        self._suspects += node.inputs
        while not inputs[-1].name:
            inputs = inputs[:-1]
        node.inputs = inputs

    def redirect(self, reader: Node, old: Tensor, new: Tensor) -> None:
        self.rewire(reader, [new if tensor is old else tensor for tensor in reader.inputs])

    def release(self, node: Node) -> None:
        """Take a node's result from it, for another to compute."""
        node.outputs = [self.value(node.outputs[0].name)]

    def settle(self) -> None:
        """Leave only what is read, in running order."""
        self._drop_dead()
        for scope in all_graphs(self.graph):
            scope.nodes = sorted_nodes(scope)

    def finish(self) -> None:
        self._skip_identities()
        self.settle()
        self.make_runnable()

    def make_runnable(self) -> None:
        """Give each new node and value a name that no other has."""
        for root in roots(self.graph):
            import_standard_domain(root, root.opset)
            self._give_names(root)

    def _drop_dead(self) -> None:
        """Drop what this edit has left unread, and nothing else."""
        dead, gone = set[Node](), set[Tensor]()
        while self._suspects:
            tensor = self._suspects.pop()
            node = tensor.producer
            values = list(node.outputs) if node else [tensor]
            if not any(t.name and (t.readers or t in self.pinned) for t in values):
                gone.update(values)
                if node:
                    self._suspects += node.inputs
                    dead.add(node)
                    discard(node)
        self._forget(dead, gone - self.inputs)

    def _forget(self, nodes: set[Node], values: set[Tensor]) -> None:
        drop_unread_weights(self.graph, values)
        self._shared = {key: new for key, new in self._shared.items() if new not in values}
        for scope in all_graphs(self.graph):
            scope.nodes = [node for node in scope.nodes if node not in nodes]
            scope.initializers = {
                c: kept for c, kept in scope.initializers.items() if c not in values
            }
            entries = scope.declared["value_info"]
            scope.declared["value_info"] = [each for each in entries if each.tensor not in values]

    def _skip_identities(self) -> None:
        """An output keeps its name by an Identity only if no node beside it can take that name."""
        dead, gone = set[Node](), set[Tensor]()
        for node in (each for each in self._added if each.op == "Identity" and each.homes):
            (source,), (result,) = node.inputs, node.outputs
            maker = source.producer
            if maker and maker.graph is node.graph and source not in self.pinned:
                discard(node)
                take_over_output(source, result)
                dead.add(node)
                gone.add(source)
        self._forget(dead, gone)

    def _give_names(self, root: Graph) -> None:
        scopes = nested(root)
        values = dict.fromkeys(t for s in scopes for t in (*defined(s), *s.mentioned()))
        nodes = [node for scope in scopes for node in scope.nodes]
        for items in (values, nodes):
            namer = Namer(item.name for item in items if item not in self._wanted)
            for item in items:
                if wanted := self._wanted.get(item):
                    item.name = namer.fresh(wanted)
