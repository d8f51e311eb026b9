"""Letting a Shape take its sizes from other values, so that the one that it measures can go."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from textir.analysis.sizes.algebra import Size, Term, size_of, terms_of
from textir.analysis.sizes.facts import Facts
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import new_constant
from textir.ir.tensor import Tensor, Variable

#: A fixed size, or an axis of a value.
_Summand = int | tuple[Tensor, int]


class Remeasurement(NamedTuple):
    """Where a Shape can get its result: from a `twin` with those dims, or as a sum for each."""

    node: Node
    twin: Tensor | None
    sums: list[list[_Summand]]


def remeasurement(node: Node, witnesses: Sequence[Tensor], facts: Facts) -> Remeasurement | None:
    """Return how, if at all. The node must be able to read the `witnesses`; the first are best."""

    def measured(tensor: Tensor) -> Sequence[Term]:
        shape = cast(Sequence[Term], facts.shape(tensor) or ())
        return shape[node.attrs.get("start", 0) : node.attrs.get("end")]

    if node.standard_op != "Shape" or not (wanted := measured(node.inputs[0])):
        return None
    if twin := next((tensor for tensor in witnesses if measured(tensor) == wanted), None):
        return Remeasurement(node, twin, [])
    axes: dict[Term, _Summand] = {}
    for tensor in witnesses:
        for axis, dim in enumerate(facts.shape(tensor) or ()):
            if isinstance(dim, Size):
                axes.setdefault(dim, (tensor, axis))
    parts = [[dim] if dim in axes or not dim else _summands(dim) for dim in wanted]
    if any(isinstance(part, Size) and part not in axes for own in parts for part in own):
        return None
    sums = [[axes[part] if isinstance(part, Size) else part for part in own] for own in parts]
    return Remeasurement(node, None, sums)


def _summands(size: Term) -> list[Term]:
    return [size_of((term,)) for term in terms_of(size)]


def remeasure(graph: Graph, plans: Iterable[Remeasurement]) -> list[Node]:
    """Carry plans out, and return the new nodes. Each Shape keeps its name and its result."""
    added: list[Node] = []
    names = None
    for plan in plans:
        if plan.twin:
            plan.node.inputs[0] = plan.twin
        else:
            names = names or Namer.of_values(graph)
            added += _SumBuilder(graph, plan.node, names).replace(plan.sums)
    return added


class _SumBuilder:
    """Turns a Shape into a Concat of sums."""

    def __init__(self, graph: Graph, node: Node, names: Namer) -> None:
        assert node.graph is not None
        self._graph, self._scope, self._node, self._names = graph, node.graph, node, names
        self._added: list[Node] = []
        self._shapes: dict[Tensor, Tensor] = {}

    def replace(self, sums: list[list[_Summand]]) -> list[Node]:
        node, entries = self._node, []
        for summands in sums:
            total, *rest = map(self._summand, summands)
            for more in rest:
                total = self._emit("Add", total, more)
            entries.append(total)
        node.op, node.attrs, node.inputs, node.forms = "Concat", {"axis": 0}, entries, None
        place = self._scope.nodes.index(node)
        self._scope.nodes[place:place] = self._added
        return self._added

    def _summand(self, summand: _Summand) -> Tensor:
        if isinstance(summand, int):
            return self._number(summand)
        tensor, axis = summand
        if tensor not in self._shapes:
            self._shapes[tensor] = self._emit("Shape", tensor)
        return self._emit("Gather", self._shapes[tensor], self._number(axis))

    def _number(self, number: int) -> Tensor:
        data = TensorData.from_array(np.array([number], np.int64))
        tensor, nodes = new_constant(self._scope, self._graph, self._name(number), data)
        self._added += nodes
        return tensor

    def _emit(self, op: str, *inputs: Tensor) -> Tensor:
        result = Variable(self._name(op.lower()))
        self._added.append(Node(op, inputs=[*inputs], outputs=[result]))
        return result

    def _name(self, ending: str | int) -> str:
        return self._names.fresh(f"{self._node.outputs[0].name}_{ending}")
