"""Copying graphs. Tensors are told apart by identity, so shadowed names stay apart."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, TypeVar, cast

from textir.ir.attributes import AttributeRef
from textir.ir.contents import model_functions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.links import NodeList
from textir.ir.node import Node
from textir.ir.proto import TypeProto
from textir.ir.tensor import Constant, Tensor
from textir.ir.transaction import Transaction
from textir.ir.walk import bulk_allocation, captured

G = TypeVar("G", bound=Graph)
_IMMUTABLE = {int, float, str}


class Copier(dict[Tensor, Tensor]):
    """Maps each tensor to its copy, which it makes on first use."""

    def __init__(self, functions: list[Function] | None = None) -> None:
        self.functions = functions

    def __missing__(self, tensor: Tensor) -> Tensor:
        twin = self[tensor] = tensor.copy()
        return twin

    @classmethod
    def for_nested(cls, bodies: Iterable[Graph], outer: dict[str, Tensor] | None) -> Copier:
        copier = cls()
        for body in bodies if outer else ():
            copier.update({t: outer[t.name] for t in captured(body) if outer and t.name in outer})
        return copier

    def value(self, value: Any) -> Any:
        if type(value) in _IMMUTABLE:
            return value
        if isinstance(value, Constant):
            return value.copy()
        if isinstance(value, Graph):
            return self.graph(value)
        if isinstance(value, list):
            plain = not value or type(value[0]) in _IMMUTABLE
            return value[:] if plain else [self.value(item) for item in value]
        return deepcopy(value) if isinstance(value, AttributeRef | TypeProto) else value

    def node(
        self, node: Node, inputs: Iterable[Tensor] | None, outputs: Iterable[Tensor] | None
    ) -> Node:
        attrs = {name: self.value(v) for name, v in node._attrs.items()}
        twin = Node(node.op, node.name, attrs, inputs, outputs, node.domain)
        twin.loaded_domain, twin.origin, twin.extra = node.loaded_domain, node.origin, node.extra
        twin.overload, twin.blank_name = node.overload, node.blank_name
        twin.forms = node.forms and dict(node.forms)
        return twin

    def connected(self, node: Node) -> Node:
        twin_of = self.__getitem__
        return self.node(node, map(twin_of, node.inputs), map(twin_of, node.outputs))

    def graph(self, graph: G) -> G:
        twin = copy(graph)
        vars(twin)["born"] = Transaction.latest
        twin._nodes = NodeList.of(twin)
        twin.nodes = [self.connected(node) for node in graph.nodes]
        twin.inputs = [self[tensor] for tensor in graph.inputs]
        twin.outputs = [self[tensor] for tensor in graph.outputs]
        twin.initializers = {
            cast(Constant, self[constant]): kept for constant, kept in graph.initializers.items()
        }
        twin.declared = {
            role: [replace(entry, tensor=self[entry.tensor]) for entry in entries]
            for role, entries in graph.declared.items()
        }
        twin.header = deepcopy(graph.header)
        twin.import_domains = deepcopy(graph.import_domains)
        if self.functions is not None:
            twin._functions = self.functions
        if isinstance(twin, Function):
            twin.attrs = {name: self.value(value) for name, value in twin.attrs.items()}
        return twin


def copy_graph(graph: G, outer: dict[str, Tensor] | None, kind: type[Copier] = Copier) -> G:
    with bulk_allocation():
        if outer is not None or isinstance(graph, Function):
            return kind.for_nested([graph], outer).graph(graph)
        functions: list[Function] = []
        functions += [kind(functions).graph(function) for function in model_functions(graph)]
        return kind(functions).graph(graph)
