"""One version of a model as tables, under keys that all three versions share."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from textir.analysis.numbering import Numbering, attributes_key
from textir.analysis.sizes.facts import Facts
from textir.errors import clip, quoted
from textir.ir.contents import ContentsTable, declarations
from textir.ir.data import TensorData
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import running_order
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import all_graphs, nested, reads, roots
from textir.operators.constants import constant_value, stored_value
from textir.operators.schemas import domain_of
from textir.storage.binary import fingerprint

#: A number for a node, a value, a graph or an output; None for an omitted value. The model's
#: input `k` is also the step ("input", k), and the ends of any other graph `k` are ("ends", k).
Key = Hashable
Item = Graph | Node | Tensor | Declaration
MAIN = 0
INPUT, OUTPUT, ENDS = "input", "output", "ends"


class Computation(NamedTuple):
    """What a node computes, without its names and notes. A graph's ends are steps too."""

    home: Key
    op: Hashable  # a function's key, or the domain, operator and overload
    attrs: dict[str, Any]
    inputs: tuple[Key, ...]
    outputs: tuple[Key, ...]

    @property
    def standard_op(self) -> str:
        return self.op[1] if isinstance(self.op, tuple) and not self.op[0] else ""

    @property
    def is_node(self) -> bool:
        return not isinstance(self.op, str)


def holds_weight(node: Node) -> bool:
    """A Constant node counts as a weight, since that is only another way to store one."""
    return constant_value(node) is not None and bool(node.outputs[0].name)


def items_of(graph: Graph) -> list[Item]:
    """Return all that gets a key, in an order that every copy of the model shares."""
    found: dict[Item, None] = {}
    for scope in all_graphs(graph):
        found[scope] = None
        found |= {node: None for node in scope.nodes if not holds_weight(node)}
        found |= {t: None for t in (*scope.mentioned(), *scope.initializers) if t.name}
    return [*found, *graph.declared["output"]]


def settled(graph: Graph) -> Graph:
    """Drop the weights that an edit left unused, as a save would, and declare each output."""
    contents = ContentsTable()
    for scope in all_graphs(graph):
        held = {*contents[scope].initializers, *scope.mentioned()}
        scope.initializers = {c: kept for c, kept in scope.initializers.items() if c in held}
    graph.declared["output"] = declarations(graph, "output", graph.outputs)
    return graph


class Version:
    """`steps` are in running order within each graph, and outer graphs come first."""

    def __init__(self, graph: Graph, keys: dict[Item, Key], side: str) -> None:
        self.graph, self.keys, self.side = graph, keys, side
        self.items: dict[Key, Any] = {key: item for item, key in keys.items()}
        self.functions = {function.key: keys[function] for function in graph.functions}
        self.steps: dict[Key, Computation] = {}
        self.weights: dict[Key, TensorData] = {}
        self.homes: dict[Key, Key] = {}  # of the weights
        self.producers: dict[Key, Key] = {}
        self.readers: dict[Key, list[Key]] = {}
        for scope in all_graphs(graph):
            self._enter(scope)
        for key, step in self.steps.items():
            self.producers |= {value: key for value in step.outputs if value is not None}
            for value in step.inputs:
                if value is not None:
                    self.readers.setdefault(value, []).append(key)

    def keys_of(self, tensors: list[Tensor]) -> tuple[Key, ...]:
        return tuple(map(self.keys.get, tensors))

    def _attributes(self, holder: Node | Function) -> dict[str, Any]:
        def body_key(body: Graph) -> Hashable:
            return self.keys[body] if body in self.keys else fingerprint(body)

        return dict(attributes_key(holder, body_key))

    def _enter(self, scope: Graph) -> None:
        keys, home = self.keys, self.keys[scope]
        held = [node.outputs[0] for node in scope.nodes if holds_weight(node)]
        for tensor in (*scope.initializers, *held, *scope.mentioned()):
            if tensor.name and keys[tensor] not in self.weights and (data := stored_value(tensor)):
                self.weights[keys[tensor]], self.homes[keys[tensor]] = data, home
        if home == MAIN:
            for entry in declarations(scope, "input", true_inputs(scope)):
                key = (INPUT, keys.get(entry.tensor))
                self.items[key] = entry
                self.steps[key] = Computation(home, INPUT, _port(entry), (), key[1:])
        for node in running_order(scope):
            if node in keys:
                op = self.functions.get(node.callee, (domain_of(node), *node.callee[1:]))
                ports = self.keys_of(node.inputs), self.keys_of(node.outputs)
                self.steps[keys[node]] = Computation(home, op, self._attributes(node), *ports)
        if home == MAIN:
            for entry in scope.declared["output"]:
                step = Computation(home, OUTPUT, _port(entry), (keys.get(entry.tensor),), ())
                self.steps[keys[entry]] = step
        else:
            attrs = self._attributes(scope) if isinstance(scope, Function) else {}
            ports = self.keys_of(scope.outputs), self.keys_of(scope.inputs)
            self.items[ENDS, home] = scope
            self.steps[ENDS, home] = Computation(home, ENDS, attrs, *ports)

    def content(self, value: Key) -> Hashable:
        return self.weights[value].content_key() if value in self.weights else None

    def form(self, key: Key) -> Hashable:
        """Equal for steps that do the same, to whichever values."""
        step = self.steps[key]
        return step.op, frozenset(step.attrs.items()), tuple(map(self.content, step.inputs))

    def node_of(self, value: Key) -> Key:
        """Return the node that computes a value, if one does."""
        key = self.producers.get(value)
        return key if key is not None and self.steps[key].is_node else None

    def neighbours(self, key: Key) -> tuple[list[Key], list[Key]]:
        """Return the nodes right above a node, and those right below."""
        step = self.steps[key]
        if not step.is_node:
            return [], []
        below = (reader for value in step.outputs for reader in self.readers.get(value, ()))
        above = [node for node in map(self.node_of, step.inputs) if node is not None]
        return above, [reader for reader in below if self.steps[reader].is_node]

    def needs(self, key: Key) -> tuple[Key, ...]:
        """Return what a node reads, in its subgraphs too."""
        node = self.items[key]
        return self.keys_of(reads(node)) if node.bodies() else self.steps[key].inputs

    def runs(self, key: Key) -> tuple[Key, ...]:
        """Return a node's operator or function, and its subgraphs."""
        return self.steps[key].op, *map(self.keys.get, self.items[key].bodies())

    def nodes(self) -> Iterator[tuple[Key, Computation]]:
        return ((key, step) for key, step in self.steps.items() if step.is_node)

    @cached_property
    def numbers(self) -> dict[Key, int]:
        """Equal for twins: values that are computed in the same way from equal weights."""
        # Two random nodes are as easily taken for each other as any two.
        numbering = Numbering(draws=False).add(self.graph)
        return {key: numbering.value(t) for t, key in self.keys.items() if isinstance(t, Tensor)}

    def are_twins(self, first: Key, second: Key) -> bool:
        return first == second or self.numbers.get(first, -1) == self.numbers.get(second, -2)

    def result_of(self, key: Key) -> Key:
        """Return the first value that a node computes, if it is a node."""
        outputs = self.steps[key].outputs if key in self.steps else ()
        return next((value for value in outputs if self.node_of(value) is not None), None)

    @cached_property
    def types(self) -> dict[Key, ValueType]:
        """What inference can prove, which is what an exact rewrite may have relied on."""
        facts = Facts(self.graph, self.graph)
        facts.gather(self.graph)
        return {self.keys[t]: known for t, known in facts.types.items() if t in self.keys}

    def root_of(self, key: Key) -> Graph:
        """Return the main graph or the function that a step is in."""
        return self._roots[self.steps[key].home]

    @cached_property
    def _roots(self) -> dict[Key, Graph]:
        return {self.keys[scope]: root for root in roots(self.graph) for scope in nested(root)}

    def name(self, key: Key) -> str:
        """Return the name that starts an item's line in a text."""
        item = self.items[key]
        if isinstance(item, Node):
            return next((tensor.name for tensor in item.outputs if tensor.name), "")
        return str(item.tensor.name if isinstance(item, Declaration) else item.name)

    def describe(self, key: Key) -> str:
        item = self.items[key]
        if isinstance(item, Node):
            return f"{clip(item.op, 60)} {quoted(item.label)}"
        if isinstance(item, Declaration):
            return f"the {self.steps[key].op} {quoted(item.tensor.name)}"
        if isinstance(item, Graph):
            kind = "function" if isinstance(item, Function) else "subgraph"
            return f"{'the ends of ' * (key in self.steps)}the {kind} {quoted(item.name)}"
        return quoted(item.name)


def _port(entry: Declaration) -> dict[str, Any]:
    """A caller goes by the name, so here it is no mere label."""
    return {"name": entry.tensor.name, "type": entry.type}
