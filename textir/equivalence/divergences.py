"""Where two models part, found by walking back from their outputs in step.

Two values that the same operator computes are equal if its inputs are. So the models are equal if
they are at each divergence: a pair of values that are computed in different ways. What no output
depends on is never reached, and names play no part.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from textir.analysis.dependence import Dependence, Level
from textir.analysis.numbering import Numbering
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import nested, reads
from textir.operators.constants import stored_value
from textir.operators.schemas import schema_attributes
from textir.operators.traits import COMMUTATIVE, IDEMPOTENT, MEASURING

Pair = tuple[Tensor, Tensor]


@dataclass
class Divergence:
    """The nodes that compute a pair of values in each model, back to where they are in step."""

    old: list[Node] = field(default_factory=list)
    new: list[Node] = field(default_factory=list)


def _returned(tensor: Tensor) -> Tensor | None:
    """Return the input of a value's node, if the node provably returns that."""
    if (node := tensor.producer) and node.standard_op in IDEMPOTENT and (first := node.input(0)):
        if node.op == "Identity" or (first.producer and first.producer.callee == node.callee):
            return first
    return None


def source(tensor: Tensor) -> Tensor:
    """Look through nodes that provably return their input."""
    while earlier := _returned(tensor):
        tensor = earlier
    return tensor


def _operands_behind(tensor: Tensor, node: Node) -> list[Tensor]:
    """Attention's present keys and values come of the new and the past ones alone."""
    if node.standard_op == "Attention" and (slot := node.outputs.index(tensor)) in (1, 2):
        return [operand for at in (slot, slot + 3) if (operand := node.input(at))]
    return node.inputs


def _number_of_input(numbering: Numbering, tensor: Tensor) -> int | None:
    return numbering.value(earlier) if (earlier := _returned(tensor)) else None


def settings(node: Node, model: Graph) -> dict[str, Any]:
    """Return a node's attributes, with the defaults of those that it leaves out."""
    known = schema_attributes(node, model) or {}
    return {name: default for name, (_, default) in known.items()} | node.attrs


class Divergences:
    """`inputs` are fed the same values. `hints` are values that probably correspond.

    `overridden` are inputs of the old model alone, whose defaults do not count.
    """

    def __init__(
        self,
        models: tuple[Dependence, Dependence],
        inputs: list[Pair],
        hints: Mapping[Tensor, Tensor],
        overridden: list[Tensor],
    ) -> None:
        self.found: dict[Pair, Divergence] = {}
        #: Every pair that is not provably equal, with the pairs that it is computed from.
        self.parts: dict[Pair, list[Pair]] = {}
        self._models, self._hints = models, hints
        self._depths: dict[Tensor, int] = {}
        self._carried: set[Pair] = set()
        leaves: dict[Tensor, Hashable] = {tensor: object() for tensor in overridden}
        for index, pair in enumerate(inputs):
            defaults = all(isinstance(tensor, Constant) for tensor in pair)
            for tensor in pair:
                data = stored_value(tensor) if defaults else None
                leaves[tensor] = index, tensor.elem_type, data and data.content_key()
        self._numbering = Numbering(normalise=_number_of_input)
        self._number = self._numbering.value
        numbers = [self._number_all(model.graph, leaves) for model in models]
        self._shared = numbers[0] & numbers[1]
        self._in_step = {
            ours: theirs
            for ours, theirs in hints.items()
            if ours.producer and theirs.producer and ours.producer.op == theirs.producer.op
            if ours.producer.op != "Shape" or self._alike(ours, theirs)  # or it gives other dims
        }
        self._in_step_back = {theirs: ours for ours, theirs in self._in_step.items()}

    def _number_all(self, model: Graph, leaves: Mapping[Tensor, Hashable]) -> set[int]:
        """Note how deep each computed value lies, and return their numbers and the inputs'."""
        self._numbering.add(model, leaves)
        depths, found = self._depths, list(model.inputs)
        for node in (node for scope in nested(model) for node in sorted_nodes(scope)):
            if node.outputs and not stored_value(node.outputs[0]):
                depth = 1 + max((depths.get(tensor, 0) for tensor in reads(node)), default=0)
                depths |= dict.fromkeys(node.outputs, depth)
                found += [tensor for tensor in node.outputs if tensor.name]
        return set(map(self._number, found))

    def _alike(self, ours: Tensor, theirs: Tensor) -> bool:
        a, b, head = ours.producer, theirs.producer, self._numbering.head
        if a is None or b is None or stored_value(ours) or head(a) != head(b):
            return False
        slots = zip_longest(a.inputs, b.inputs)
        same_slots = all(bool(x and x.name) == bool(y and y.name) for x, y in slots)
        return same_slots and a.outputs.index(ours) == b.outputs.index(theirs)

    def follow(self, ends: list[Pair]) -> None:
        """Find the divergences behind pairs of outputs."""
        waiting = self._open(ends)
        while waiting:
            pair = waiting.pop()
            if pair in self.parts:
                continue
            ours, theirs = pair
            if pair in self._carried:
                parts = []
            elif self._alike(*pair) and not self._is_crossed(ours, theirs):
                parts = list(self._operands(ours, theirs))
            else:
                parts = self._cut(pair)
            self.parts[pair] = self._open(parts)
            waiting += self.parts[pair]

    def _is_crossed(self, ours: Tensor, theirs: Tensor) -> bool:
        """Whether a value's real counterpart is another, so that going on would pair strangers."""
        a, b = ours.producer, theirs.producer
        assert a and b
        if self._reads_only_sizes(ours):
            return not self.are_fed_alike(a, b)
        if a.op == "Where" and not self._corresponds((a.inputs[1], b.inputs[1])):
            if self._corresponds((a.inputs[1], b.inputs[2])):
                return True
        hinted, back = self._in_step.get(ours, theirs), self._in_step_back.get(theirs, ours)
        return (source(hinted) is not theirs and self._alike(ours, hinted)) or (
            source(back) is not ours and self._alike(back, theirs)
        )

    def _reads_only_sizes(self, tensor: Tensor) -> bool:
        """Whether this is a shape that no input's values bear on."""
        is_shape = tensor.producer is not None and tensor.producer.standard_op in MEASURING
        return is_shape and all(model(tensor) < Level.DATA for model in self._models)

    def _open(self, pairs: list[Pair]) -> list[Pair]:
        return [(source(a), source(b)) for a, b in pairs if self._number(a) != self._number(b)]

    def _operands(self, ours: Tensor, theirs: Tensor) -> Iterator[Pair]:
        a, b = ours.producer, theirs.producer
        assert a and b
        inputs = list(zip(a.inputs, b.inputs, strict=False))
        if a.standard_op in COMMUTATIVE:
            swapped = list(zip(a.inputs, reversed(b.inputs), strict=False))
            inputs = max(inputs, swapped, key=lambda pairs: sum(map(self._corresponds, pairs)))
        yield from inputs
        for name, body in a.attrs.items():
            if isinstance(body, Graph):
                results = list(zip(body.outputs, b.attrs[name].outputs, strict=True))
                yield from [results[a.outputs.index(ours)]] if a.op == "If" else results
                # What a body is handed is judged where it comes from: the operands and results.
                self._carried.update(zip(body.inputs, b.attrs[name].inputs, strict=True))

    def are_fed_alike(self, ours: Node, theirs: Node) -> bool:
        """Whether two nodes' first inputs are counterparts."""
        return self._corresponds((ours.inputs[0], theirs.inputs[0]))

    def _corresponds(self, pair: Pair) -> bool:
        return self._hints.get(pair[0]) is pair[1] or not self._open([pair])

    def _cut(self, pair: Pair) -> list[Pair]:
        """Record a divergence, and return the pairs at which its two sides are in step again."""
        passed: set[Hashable] = {self._stop(end) for end in pair if not self._may_stop_at(end)}
        if self._stop(pair[0]) == self._stop(pair[1]):
            passed.add(self._stop(pair[0]))
        while True:  # a stop counts only if both sides come to it
            (old, ours), (new, theirs) = (self._behind(end, passed) for end in pair)
            lone = {stop: (ours | theirs)[stop] for stop in ours.keys() ^ theirs.keys()}
            if not lone:
                self.found[pair] = Divergence(old, new)
                return [(tensor, theirs[stop]) for stop, tensor in ours.items()]
            # One side may have come to what lies behind the other's stop, so pass the latest first.
            latest = max(self._depths[tensor] for tensor in lone.values())
            passed.update(stop for stop, t in lone.items() if self._depths[t] == latest)

    def _stop(self, tensor: Tensor) -> Hashable:
        """Return what a value has in common with its counterpart, or None if it has none."""
        if self._number(tensor) in self._shared:
            return self._number(tensor)
        return tensor if tensor in self._in_step else self._in_step_back.get(tensor)

    def _may_stop_at(self, end: Tensor) -> bool:
        """Whether one side is the other without its last nodes, rather than with them fused in."""
        twin = self._in_step.get(end) or self._in_step_back.get(end)
        if not (twin and twin.producer and end.producer):
            return True
        operands = zip(end.producer.inputs, twin.producer.inputs, strict=False)
        weights = [pair for pair in operands if any(map(stored_value, pair))]
        return self._alike(end, twin) and not self._open(weights)

    def _behind(
        self, end: Tensor, passed: set[Hashable]
    ) -> tuple[list[Node], dict[Hashable, Tensor]]:
        nodes: dict[Node, None] = {}
        reached: dict[Hashable, Tensor] = {}
        waiting, seen = [end], set[Tensor]()
        for tensor in waiting:
            tensor = source(tensor)
            node = tensor.producer
            if node is None or tensor in seen or stored_value(tensor):
                continue
            if (stop := self._stop(tensor)) is not None and stop not in passed:
                reached[stop] = tensor
                continue
            nodes[node] = None
            seen.add(tensor)
            if not self._reads_only_sizes(tensor):
                waiting += _operands_behind(tensor, node)
                waiting += [result for body in node.bodies() for result in body.outputs]
        return list(nodes), reached
