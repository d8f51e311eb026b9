"""Turning names into tensors, scope by scope. Protobuf and text are both read through this."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from textir.ir.declaration import Declaration, Role
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType


class LooseNode(NamedTuple):
    """A node that is not connected yet, with the names that it reads and writes."""

    node: Node
    inputs: list[str]
    outputs: list[str]


class LooseValue(NamedTuple):
    """A declaration that does not have its tensor yet."""

    name: str
    type: ValueType | None = None
    extra: bytes = b""
    origin: Origin | None = None


@dataclass
class LooseGraph:
    """What goes into one graph, still connected by name only."""

    nodes: list[LooseNode] = field(default_factory=list)
    initializers: list[Constant] = field(default_factory=list)
    values: dict[Role, list[LooseValue]] = field(
        default_factory=lambda: {"input": [], "output": [], "value_info": []}
    )


class NameTable(dict[str, Tensor]):
    """What each name means in one graph. A name that means nothing yet gets a new variable."""

    def __init__(self, names: Mapping[str, Tensor], outer: Mapping[str, Tensor]) -> None:
        super().__init__(names)
        self._outer = outer
        self.own: set[Tensor] = set()  # the tensors that belong to this graph
        #: A name that shadows an outer one means the outer one until its own node has run.
        self.shadowing: dict[str, Tensor] = {}

    def __missing__(self, name: str) -> Tensor:
        tensor = self._outer.get(name)
        if tensor is None:
            tensor = Variable(name)
            self.own.add(tensor)
            if name:  # each omitted slot has a tensor of its own
                self[name] = tensor
        return tensor

    def visible(self) -> Mapping[str, Tensor]:
        """Return a live view for a subgraph. Its `get` and `in` define nothing."""
        return ChainMap(self, self._outer)  # type: ignore[arg-type]


class Linker:
    """Collects the parts of graphs, inner ones in any order, and then connects them all."""

    def __init__(self) -> None:
        self.parts: dict[Graph, LooseGraph] = {}

    def link_model(self, graph: Graph, functions: list[Function]) -> None:
        graph.functions = functions
        self.link(graph, {})
        for function in functions:
            function.nest_in(graph)
            self.link(function, {})

    def link(self, graph: Graph, outer: Mapping[str, Tensor]) -> set[Tensor]:
        """Fill `graph`, and return the tensors that it mentions at any depth."""
        parts = self.parts.pop(graph)
        graph.loaded = True
        scope = NameTable({c.name: c for c in reversed(parts.initializers) if c.name}, outer)
        for value in parts.values["input"]:
            if value.name and value.name not in scope:
                scope[value.name] = Variable(value.name)
        for loose in parts.nodes:
            for name in loose.outputs:
                if name and name not in scope:
                    (scope.shadowing if name in outer else scope)[name] = Variable(name)
        scope.own.update(scope.values(), scope.shadowing.values())
        used = self.connect(parts.nodes, graph, scope)
        graph.nodes = [loose.node for loose in parts.nodes]
        if isinstance(graph, Function):
            for default in Node("", attrs=graph.attrs).bodies():
                self.link(default, {})
        for role, values in parts.values.items():
            graph.declared[role] = [
                Declaration(scope[value.name], value.type, None, value.extra, value.origin)
                for value in values
            ]
        graph.inputs = [entry.tensor for entry in graph.declared["input"]]
        graph.outputs = [entry.tensor for entry in graph.declared["output"]]
        used.update(graph.mentioned())
        graph.initializers = {constant: constant not in used for constant in parts.initializers}
        settle_types(graph, scope.own, used)
        return used

    def connect(self, nodes: list[LooseNode], graph: Graph, scope: NameTable) -> set[Tensor]:
        """Give nodes meant for `graph` their tensors. Return those that their subgraphs mention."""
        used: set[Tensor] = set()
        find, shadowing = scope.__getitem__, scope.shadowing
        for node, inputs, outputs in nodes:
            if inputs:
                node.inputs.extend(map(find, inputs))
            if self.parts:
                for body in node.bodies():
                    body.nest_in(graph)
                    used |= self.link(body, scope.visible())
            if shadowing:
                scope.update({name: shadowing[name] for name in outputs if name in shadowing})
            node.outputs.extend(map(find, outputs))
        return used


def settle_types(graph: Graph, own: set[Tensor], used: set[Tensor]) -> None:
    """Give each variable the first type that its own graph declares for it."""
    entries = [entry for group in graph.declared.values() for entry in group]
    settled: dict[Tensor, ValueType] = {}
    for entry in entries:
        tensor = entry.tensor
        if entry.stated and isinstance(tensor, Variable) and tensor in own:
            tensor.value_type = settled.setdefault(tensor, entry.stated)
    for entry in entries:
        tensor = entry.tensor
        entry.basis = settled.get(tensor) or tensor.value_type
        entry.unused = tensor not in used
        entry.of_constant = isinstance(tensor, Constant)
    # A subgraph may declare an outer value, whose own type is known only now.
    for body in graph.subgraphs(recursive=True) if settled else ():
        for group in body.declared.values():
            for entry in group:
                entry.basis = settled.get(entry.tensor, entry.basis)
