"""Turning names into tensors, scope by scope. Protobuf and text are both read through this."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textir.ir.declaration import Declaration, Role
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType


class LooseNode(NamedTuple):
    node: Node
    inputs: list[str]
    outputs: list[str]


class LooseValue(NamedTuple):
    name: str
    type: ValueType | None = None
    extra: bytes = b""
    origin: Any = None


@dataclass
class LooseGraph:
    """What goes into one graph, still connected by name only."""

    nodes: list[LooseNode] = field(default_factory=list)
    initializers: list[Constant] = field(default_factory=list)
    values: dict[Role, list[LooseValue]] = field(
        default_factory=lambda: {"input": [], "output": [], "value_info": []}
    )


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
        scope: dict[str, Tensor] = {c.name: c for c in reversed(parts.initializers) if c.name}
        for value in parts.values["input"]:
            if value.name and value.name not in scope:
                scope[value.name] = Variable(value.name)
        # A name that shadows an outer one means the outer one until its own node has run.
        shadowing: dict[str, Tensor] = {}
        for loose in parts.nodes:
            for name in loose.outputs:
                if name and name not in scope:
                    (shadowing if name in outer else scope)[name] = Variable(name)
        own = {*scope.values(), *shadowing.values()}
        visible = ChainMap(scope, outer)  # type: ignore[arg-type]

        def find(name: str) -> Tensor:
            tensor = visible.get(name)
            if tensor is None:
                tensor = Variable(name)
                own.add(tensor)
                if name:
                    scope[name] = tensor
            return tensor

        used: set[Tensor] = set()
        for node, inputs, outputs in parts.nodes:
            if inputs:
                node.inputs.extend([scope.get(name) or find(name) for name in inputs])
            if self.parts and node.attrs:
                for body in node.bodies():
                    body.nest_in(graph)
                    used |= self.link(body, visible)
            if shadowing:
                scope.update({name: shadowing[name] for name in outputs if name in shadowing})
            node.outputs.extend([scope.get(name) or find(name) for name in outputs])
        graph.nodes = [loose.node for loose in parts.nodes]
        if isinstance(graph, Function):
            for default in Node("", attrs=graph.attrs).bodies():
                self.link(default, {})
        for role, values in parts.values.items():
            graph.declared[role] = [
                Declaration(find(value.name), value.type, None, value.extra, value.origin)
                for value in values
            ]
        graph.inputs = [entry.tensor for entry in graph.declared["input"]]
        graph.outputs = [entry.tensor for entry in graph.declared["output"]]
        used.update(graph.mentioned())
        graph.initializers = {constant: constant not in used for constant in parts.initializers}
        _settle_types(graph, own, used)
        return used


def _settle_types(graph: Graph, own: set[Tensor], used: set[Tensor]) -> None:
    """Give each variable the first type that its own graph declares for it."""
    entries = [entry for group in graph.declared.values() for entry in group]
    settled: dict[Tensor, ValueType] = {}
    for entry in entries:
        tensor = entry.tensor
        if (
            entry.stated
            and isinstance(tensor, Variable)
            and tensor in own
            and tensor not in settled
        ):
            tensor.value_type = settled[tensor] = entry.stated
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
