"""The smallest places that keep two models from being proved equal."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cached_property

from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.traits import COMMUTATIVE
from textir.proving import forms
from textir.proving.alignment import Alignment
from textir.proving.counterparts import are_equal, kind_of
from textir.proving.normalizer import Normalizer
from textir.proving.proof import Unproved
from textir.proving.realigning import Pair, Realignment, operands_of


class UnprovedPlaces:
    """Of two models that have been worked out."""

    def __init__(self, aligned: Alignment, old: Normalizer, new: Normalizer) -> None:
        self._aligned, self.old, self.new = aligned, old, new
        self.are_none = not self._unequal_outputs()
        self.equal: dict[Tensor, Tensor] = {}

    @cached_property
    def _realigned(self) -> Realignment:
        hints = {} if self.are_none else self._aligned.hints
        return Realignment(self.old, self.new, hints, self._aligned.outputs)

    def _unequal_outputs(self) -> list[Pair]:
        pairs = self._aligned.outputs.items()
        return [(a, b) for a, b in pairs if not are_equal(self.new.value(b), self.old.value(a))]

    def found(self) -> list[Unproved]:
        """Return the places in running order, and fill `equal`."""
        realigned = self._realigned
        if self.are_none:
            realigned.match()
        else:
            realigned.run()
        taken = [(ours, theirs) for theirs, ours in realigned.taken.items()]
        pairs = dict.fromkeys(self._narrowed(pair) for pair in taken + self._unequal_outputs())
        for ours, theirs in pairs:
            realigned.equal.setdefault(theirs, []).insert(0, ours)
        self.equal = {theirs: each[0] for theirs, each in realigned.equal.items()}
        reached = {ours for each in realigned.equal.values() for ours in each}
        ranks = [{node: n for n, node in enumerate(model.steps)} for model in (self.old, self.new)]
        places = []
        for ours, theirs in {(id(a), id(b)): (a, b) for a, b in pairs}.values():
            is_passed = any(
                ours is each
                for o in self._behind_new(theirs)
                for each in realigned.equal.get(o, ())
            )
            old_nodes = [] if is_passed else _cone(ours, reached, ranks[0])
            new_nodes = _cone(theirs, self.equal, ranks[1])
            where = self._changed_weight(ours, theirs) or ours
            layer = self._layer(old_nodes[-1:], new_nodes[-1:])
            places.append(Unproved(layer, where.name, ours, theirs, old_nodes, new_nodes))
        assert places or self.are_none
        return sorted(places, key=lambda p: ranks[1][p.new_nodes[-1]] if p.new_nodes else -1)

    def _behind_new(self, theirs: Tensor) -> Iterator[Tensor]:
        """Yield the values with counterparts from which a new one is computed."""
        waiting, seen = [theirs], {theirs}
        for tensor in waiting:
            for operand in operands_of(tensor.producer) if tensor.producer else ():
                if operand not in seen:
                    seen.add(operand)
                    if operand in self._realigned.equal:
                        yield operand
                    else:
                        waiting.append(operand)

    def _unequal_operands(self, ours: Tensor, theirs: Tensor) -> list[Pair] | None:
        """Return the operands that differ, if the same operator computes both values."""
        a, b, realigned = ours.producer, theirs.producer, self._realigned
        if not (a and b and realigned.is_alike(a, b)) or stored_value(ours):
            return None
        slot = [tensor is ours for tensor in a.outputs].index(True)
        if slot >= len(b.outputs) or b.outputs[slot] is not theirs:
            return None
        orders = [[*zip(a.inputs, b.inputs, strict=True)]]
        if a.standard_op in COMMUTATIVE:
            orders.append([*zip(a.inputs, b.inputs[::-1], strict=True)])
        for name in a.attrs if a.bodies() else ():
            for body, twin in zip(
                *(Node("", attrs={name: n.attrs[name]}).bodies() for n in (a, b)), strict=True
            ):
                results = [*zip(body.outputs, twin.outputs, strict=True)]
                orders[0] += [results[slot]] if a.standard_op == "If" else results
        return min(([p for p in order if not realigned.is_equal(*p)] for order in orders), key=len)

    def _narrowed(self, pair: Pair) -> Pair:
        """Go back for as long as both nodes are alike, and just one computed operand differs."""
        while (unequal := self._unequal_operands(*pair)) and len(unequal) == 1:
            old, new = self.old.value(unequal[0][0]), self.new.value(unequal[0][1])
            if kind_of(old) != kind_of(new) or not all(t.producer for t in unequal[0]):
                break
            if any(map(stored_value, unequal[0])) or (
                forms.is_constant(old.form) and forms.is_constant(new.form)
            ):
                break
            pair = unequal[0]
        return pair

    def _changed_weight(self, ours: Tensor, theirs: Tensor) -> Tensor | None:
        found = (a for a, _ in self._unequal_operands(ours, theirs) or ())
        return next((a for a in found if (data := stored_value(a)) and data.count > 1), None)

    def _layer(self, old: list[Node], new: list[Node]) -> str:
        layers = self._aligned.layers
        return next((layers[n].name for n in old + new if n in layers and layers[n].name), "")

    def unproved_node(self, node: Node, reason: str) -> Unproved:
        """Return a place in the new model at which no value is wrong."""
        return Unproved(self._layer([], [node]), node.label, new_nodes=[node], reason=reason)


def _cone(end: Tensor, stops: Container[Tensor], ranks: dict[Node, int]) -> list[Node]:
    nodes: dict[Node, None] = {}
    waiting = [end]
    for tensor in waiting:
        node = tensor.producer
        if node in ranks and node not in nodes and not stored_value(tensor):
            nodes[node] = None
            waiting += [operand for operand in operands_of(node) if operand not in stops]
    return sorted(nodes, key=ranks.__getitem__)
