"""Letting a function read an input or a weight of the main graph, which each call then passes."""

from __future__ import annotations

from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.order import sorted_functions
from textir.ir.tensor import Tensor, Variable
from textir.ir.walk import nested, roots


def pass_into(model: Graph, function: Function, value: Tensor) -> Tensor:
    """Return the function's input that holds `value`. The functions on the way get one too."""
    calls: dict[object, list[tuple[Graph, Node]]] = {}
    for root in roots(model):
        for node in (node for scope in nested(root) for node in scope.nodes):
            calls.setdefault(node.callee, []).append((root, node))
    order, needed = sorted_functions(model.functions), set[Graph]([function])
    for callee in order:
        if callee in needed:
            needed.update(root for root, _ in calls.get(callee.key, ()))
    held: dict[Graph, Tensor] = {model: value}
    for callee in reversed(order):
        if callee in needed:
            given = {call: held[root] for root, call in calls.get(callee.key, ())}
            held[callee] = _input_for(callee, given, value.name)
    return held[function]


def _input_for(function: Function, given: dict[Node, Tensor], name: str) -> Tensor:
    for slot, formal in enumerate(function.inputs):
        if given and all(call.input(slot) is value for call, value in given.items()):
            return formal
    for call, value in given.items():
        left_out = [Variable.empty() for _ in function.inputs[len(call.inputs) :]]
        call.inputs += [*left_out, value]
    function.inputs.append(Variable(Namer.of_values(function).fresh(name)))
    return function.inputs[-1]
