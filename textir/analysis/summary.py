"""One line on what an edit did."""

from __future__ import annotations

from collections import Counter
from copy import copy
from itertools import islice

from textir.analysis.describe import describe_type
from textir.errors import byte_size, clip
from textir.ir.contents import declarations
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.structure import LocalChange, Structure
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import all_constants, all_nodes, attribute_tensors, nested
from textir.numbered import NameFamily, families

Ends = list[tuple[str, ValueType | None]]


def interface(graph: Graph) -> dict[str, Ends]:
    return {
        "inputs": [
            (e.tensor.name, e.type) for e in declarations(graph, "input", true_inputs(graph))
        ],
        "outputs": [(e.tensor.name, e.type) for e in declarations(graph, "output", graph.outputs)],
    }


def end_families(ends: Ends) -> list[tuple[NameFamily, ValueType | None]]:
    """Return the numbered ones of one type together, and each other one on its own."""
    types = dict(ends)
    return [(family, types[family.names[0]]) for family in families(types, types.get)]


def describe_family(family: NameFamily, known: ValueType | None) -> str:
    count = f" ({len(family.names):,})" * (len(family.names) > 1)
    return f"{describe_type(known)} {family.spelling}{count}"


def end_names(graph: Graph) -> set[str]:
    return {tensor.name for tensor in (*graph.inputs, *graph.outputs)}


def signature_line(graph: Graph) -> str:
    sides = (
        ", ".join(
            [f"{describe_type(known)} {clip(each.spelling, 60)}" for each, known in found[:6]]
            + ["…"] * (len(found) > 6)
        )
        for found in map(end_families, interface(graph).values())
    )
    return " => ".join(f"({side})" for side in sides)


def weight_bytes(graph: Graph) -> int:
    return sum(constant.data.nbytes for constant in all_constants(graph))


def interface_change(old: dict[str, Ends], new: dict[str, Ends]) -> list[str]:
    said = []
    for role, before in old.items():
        after = new[role]
        if len(before) != len(after):
            said.append(f"{role} {len(before)} → {len(after)}")
        elif [name for name, _ in before] != [name for name, _ in after]:
            same_types = [known for _, known in before] == [known for _, known in after]
            said.append(
                f"{role} {'renamed' if same_types and dict(before) != dict(after) else 'changed'}"
            )
        elif before != after:
            said.append(f"{role} retyped")
    return said or ["inputs and outputs unchanged"]


def size_change(before: int, after: int) -> list[str]:
    old, new = byte_size(before), byte_size(after)
    if old == new or abs(after - before) < max(1000, before // 100):
        return []
    number, unit = old.split()
    return [f"weights {number if new.endswith(f' {unit}') else old} → {new}"]


class ModelSummary:
    """What the summary needs to know of one state of a model."""

    def __init__(self, graph: Graph) -> None:
        self.operators = Counter([node.op for node in all_nodes(graph)])
        self.interface = interface(graph)
        self.weight_bytes = weight_bytes(graph)
        self.functions = len(graph.functions)
        self.opset = graph.opset

    def summary(self, new: ModelSummary) -> str:
        before, after = self.operators, new.operators
        total = before.total()
        parts = [f"nodes {total:,}" + (f" → {after.total():,}" if after.total() != total else "")]
        moved = sorted(before | after, key=lambda op: -abs(after[op] - before[op]))
        parts += [
            f"{clip(op, 30)} {before[op]:,} → {after[op]:,}"
            for op in moved[:2]
            if before[op] != after[op]
        ]
        if self.functions != new.functions:
            parts.append(f"functions {self.functions} → {new.functions}")
        if self.opset != new.opset:
            parts.append(f"opset {self.opset} → {new.opset}")
        parts += size_change(self.weight_bytes, new.weight_bytes)
        return " · ".join(parts + interface_change(self.interface, new.interface))


class Census:
    """Keeps a model's summary up to date, by what each node and weight adds to it."""

    def __init__(self, graph: Graph) -> None:
        self.summary = ModelSummary(graph)
        self._nodes = {node: (node.op, _held_bytes(node)) for node in graph.nodes}
        self._elsewhere: Counter[str] = Counter()
        if self.summary.operators.total() > len(graph.nodes):
            inner = islice(all_nodes(graph), len(graph.nodes), None)
            self._elsewhere.update(node.op for node in inner)
        self._first = {node.op: node for node in reversed(graph.nodes)}
        ends = {t for scope in nested(graph) for t in (*scope.inputs, *scope.outputs)}
        self._weights: dict[Tensor, int] = {
            constant: constant.data.nbytes
            for constant, kept in graph.initializers.items()
            if kept or constant in ends or any(node.homes for node in constant.readers)
        }

    def update(self, change: LocalChange, structure: Structure) -> None:
        summary = self.summary = copy(self.summary)
        operators = summary.operators.copy()
        for node in (*change.removed, *change.nodes):
            if known := self._nodes.pop(node, None):
                operators[known[0]] -= 1
                summary.weight_bytes -= known[1]
        for node in change.nodes:
            self._nodes[node] = node.op, _held_bytes(node)
            operators[node.op] += 1
            summary.weight_bytes += self._nodes[node][1]
        summary.operators = self._in_order(operators, change, structure)
        for tensor in change.values:
            summary.weight_bytes -= self._weights.pop(tensor, 0)
            if isinstance(tensor, Constant) and structure.is_stored(tensor):
                self._weights[tensor] = tensor.data.nbytes
                summary.weight_bytes += self._weights[tensor]
        if not structure.ends.isdisjoint(change.fields):
            summary.interface = interface(structure.graph)

    def _in_order(
        self, operators: Counter[str], change: LocalChange, structure: Structure
    ) -> Counter[str]:
        """List the operators as they first appear, since that decides between equal counts."""
        first, rank = self._first, structure.rank
        for op, node in list(first.items()):
            if operators[op] == self._elsewhere[op]:
                del first[op]
            elif node not in rank or node.op != op:
                first[op] = next(other for other in structure.graph.nodes if other.op == op)
        for node in change.nodes:
            first[node.op] = min(first.get(node.op, node), node, key=rank.__getitem__)
        order = sorted(first, key=lambda op: rank[first[op]])
        return Counter({op: operators[op] for op in (*order, *self._elsewhere)})


def _held_bytes(node: Node) -> int:
    attrs = node._attrs
    return sum([constant.data.nbytes for constant in attribute_tensors(attrs)]) if attrs else 0
