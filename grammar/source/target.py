"""The graph that statements add their nodes to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from textir.grammar.source.values import Numbers, SizeValue, TableWeight, Value
from textir.ir.contents import IR_WITH_DEFAULTS
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.origin import Origin, OriginText
from textir.ir.tensor import Constant, Tensor, Variable


@dataclass
class Expansion:
    """A text's model under textir's own names, with what the text left to textir."""

    graph: Graph
    document: OriginText
    #: Operands that still wait for their type, which only inference can tell.
    untyped: dict[Tensor, Numbers] = field(default_factory=dict)
    #: The nodes that compute sizes, which no statement names.
    size_nodes: set[Node] = field(default_factory=set)
    #: The line of the table that each weight is from.
    weights: dict[Tensor, TableWeight] = field(default_factory=dict)
    table: dict[str, TableWeight] = field(default_factory=dict)
    #: The initializers that are declared in the standard way, and so stay as they are.
    declared: set[Tensor] = field(default_factory=set)
    has_layers: bool = False

    def is_given(self, tensor: Tensor) -> bool:
        """Whether an operand is a literal, a weight or a size, and not a statement's result."""
        is_stored = isinstance(tensor, Constant) and tensor not in self.declared
        return is_stored or tensor.producer in self.size_nodes


class Target:
    """Collects the nodes of one graph. Equal constants and equal sizes are made once."""

    def __init__(self, graph: Graph, expansion: Expansion, outer: Target | None = None) -> None:
        self.graph, self.expansion, self.outer = graph, expansion, outer
        self.root: Target = outer.root if outer else self
        self.opset: int = outer.opset if outer else graph.opset
        self.nodes: list[Node] = []
        self._made: dict[Hashable, Tensor] = {}

    def node(
        self, op: str, inputs: Sequence[Tensor], count: int = 1, domain: str = "", **attrs: Any
    ) -> Node:
        stored = domain if domain or self.expansion.graph.habits.empty_domains else None
        node = Node(op, "", attrs, inputs, [Variable(op.lower()) for _ in range(count)], stored)
        node.loaded_domain = stored
        self.nodes.append(node)
        return node

    def size_node(self, op: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        key = op, *map(id, inputs), repr(attrs)
        if key not in self._made:
            node = self.node(op, inputs, **attrs)
            self.expansion.size_nodes.add(node)
            self._made[key] = node.outputs[0]
            node.outputs[0].name = "size"
        return self._made[key]

    def constant(self, data: TensorData) -> Tensor:
        # Before IR 4 an initializer is an input too, which a subgraph cannot have.
        is_early = 0 < (self.expansion.graph.ir_version or 0) < IR_WITH_DEFAULTS
        owner, key = self.root if is_early else self, data.content_key()
        if key not in owner._made:
            owner._made[key] = owner.stored("constant", data)
        return owner._made[key]

    def stored(self, name: str, data: TensorData) -> Constant:
        constant = Constant(name, data)
        self.graph.initializers[constant] = False
        return constant

    def integers(self, values: Any) -> Tensor:
        return self.constant(TensorData.from_array(np.array(values, np.int64)))

    def weight(self, weight: TableWeight) -> Tensor:
        root = self.root
        if weight not in root._made:
            tensor = root._made[weight] = root.stored(weight.name, weight.data)
            tensor.origin = Origin(self.expansion.document, weight.token.start, weight.token.end)
            self.expansion.weights[tensor] = weight
        return root._made[weight]

    def operand(self, value: Value) -> Tensor:
        match content := value.content:
            case None:
                return Variable.empty()
            case Numbers():
                waiting = Variable("number")
                self.expansion.untyped[waiting] = content
                return waiting
            case SizeValue():
                return content.tensor
            case TensorData():
                return self.constant(content)
            case TableWeight():
                return self.weight(content)
        return content
