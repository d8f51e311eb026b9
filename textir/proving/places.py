"""The smallest places that keep two models from being proved equal."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.traits import COMMUTATIVE
from textir.proving.alignment import Alignment
from textir.proving.counterparts import are_equal, kind_of
from textir.proving.normalizer import Normalizer, named_bodies
from textir.proving.proof import Unproved
from textir.proving.realigning import Pair, Realignment, operands_of

#: A place is narrowed down only while no more pairs of values differ at once.
_WIDEST = 8


class UnprovedPlaces:
    """Of two models that have been worked out."""

    def __init__(self, aligned: Alignment, old: Normalizer, new: Normalizer) -> None:
        self._aligned, self.old, self.new = aligned, old, new
        self.are_none = not self._unequal_outputs()
        self.equal: dict[Tensor, Tensor] = {}
        self._reached: set[Tensor] = set()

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
        pairs = dict.fromkeys(self._narrowed(*pair) for pair in taken + self._unequal_outputs())
        # A value that has a counterpart as it is keeps that one.
        is_known = {
            theirs: theirs in realigned.equal and theirs not in realigned.taken
            for _, theirs in pairs
        }
        for ours, theirs in pairs:
            realigned.equal.setdefault(theirs, []).append(ours)
        self.equal = {theirs: each[0] for theirs, each in realigned.equal.items()}
        self._reached = {ours for each in realigned.equal.values() for ours in each}
        places = [self._place(ours, theirs, is_known[theirs]) for ours, theirs in pairs]
        assert places or self.are_none
        return sorted(places, key=lambda p: self._ranks.get(p.new and p.new.producer, -1))

    @cached_property
    def _ranks(self) -> dict[Any, int]:
        return {node: rank for rank, node in enumerate(self.old.steps + self.new.steps)}

    def _place(self, ours: Tensor, theirs: Tensor, is_known: bool) -> Unproved:
        """If nodes were only put in, or only taken out, one model has none at the place."""
        equal = self._realigned.equal
        is_passed = any(ours in set(equal[each]) for each in self._behind_new(theirs))
        old_nodes = [] if is_passed and not is_known else _cone(ours, self._reached, self._ranks)
        new_nodes = _cone(theirs, self.equal, self._ranks)
        if is_known and old_nodes and self._lies_behind(theirs, ours):
            # A node that no longer does anything, as a Mul by 1, stays in view.
            before = (set(equal.get(each, ())) for each in self._behind_new(theirs))
            new_nodes = new_nodes if any(each & set(equal[theirs]) for each in before) else []
        where = self._changed_weight(ours, theirs) or ours
        layer = self._layer(old_nodes[-1:], new_nodes[-1:])
        return Unproved(layer, where.name, ours, theirs, old_nodes, new_nodes)

    def _lies_behind(self, theirs: Tensor, ours: Tensor) -> bool:
        """Whether an old value that the new model lacks follows from a new one's equal."""
        own = set(self._realigned.equal.get(theirs, ())) - {ours}
        stops = self._realigned.reached
        nodes = [] if ours in stops else _cone(ours, stops, self._ranks)
        return any(not own.isdisjoint(node.inputs) for node in nodes)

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
        for (_, body), (_, twin) in zip(named_bodies(a), named_bodies(b), strict=True):
            results = [*zip(body.outputs, twin.outputs, strict=True)]
            orders[0] += [results[slot]] if a.standard_op == "If" else results
        return min(([p for p in order if not realigned.is_equal(*p)] for order in orders), key=len)

    def _narrowed(self, ours: Tensor, theirs: Tensor) -> Pair:
        """Go back through nodes that are alike, to the last pair from which all else follows."""
        narrowest, unequal = (ours, theirs), {(ours, theirs): None}
        while len(unequal) <= _WIDEST:
            last = max(unequal, key=lambda pair: [self._ranks.get(t.producer, -1) for t in pair])
            operands = self._unequal_operands(*last)
            if not operands or not all(self._may_be_a_place(*pair) for pair in operands):
                break
            del unequal[last]
            unequal |= dict.fromkeys(operands)
            if len(unequal) == 1:
                (narrowest,) = unequal
        return narrowest

    def _may_be_a_place(self, ours: Tensor, theirs: Tensor) -> bool:
        """Where a constant changed, or another known value is read, the reader is the place."""
        realigned = self._realigned
        if kind_of(self.old.value(ours)) != kind_of(self.new.value(theirs)):
            return False
        if stored_value(ours) or stored_value(theirs) or realigned.is_constant(ours, theirs):
            return False
        is_known = theirs in realigned.equal and not self._lies_behind(theirs, ours)
        return not is_known and bool(ours.producer or theirs.producer)

    def _changed_weight(self, ours: Tensor, theirs: Tensor) -> Tensor | None:
        found = (a for a, _ in self._unequal_operands(ours, theirs) or ())
        return next((a for a in found if (data := stored_value(a)) and data.count > 1), None)

    def _layer(self, old: list[Node], new: list[Node]) -> str:
        layers = self._aligned.layers
        return next((layers[n].name for n in old + new if n in layers and layers[n].name), "")

    def without_integers(self, found: list[Unproved]) -> list[Unproved]:
        """Quantised integers equal a float only in what they stand for, so no run can pair them."""
        held = {*self.old.scalings, *self.new.scalings}
        self.equal = {a: b for a, b in self.equal.items() if a not in held and b not in held}

        def is_held(place: Unproved) -> bool:
            nodes = place.old_nodes + place.new_nodes
            read = {t for node in nodes for t in node.inputs} - {
                t for n in nodes for t in n.outputs
            }
            return not held.isdisjoint({place.old, place.new, *read})

        reason = "the quantised operator does more than round it"
        return [replace(p, old=None, new=None, reason=reason) if is_held(p) else p for p in found]

    def turn_back(self, found: list[Unproved]) -> list[Unproved]:
        """Undo it that the two models were given the other way round."""
        self.old, self.new = self.new, self.old
        pairs = reversed(self._realigned.equal.items())
        self.equal = {ours: theirs for theirs, each in pairs for ours in each}
        return [
            replace(p, old=p.new, new=p.old, old_nodes=p.new_nodes, new_nodes=p.old_nodes)
            for p in found
        ]

    def unproved_node(self, node: Node, reason: str) -> Unproved:
        """Return a place in the new model at which no value is wrong."""
        return Unproved(self._layer([], [node]), node.label, new_nodes=[node], reason=reason)


def _cone(end: Tensor, stops: Container[Tensor], ranks: dict[Any, int]) -> list[Node]:
    nodes: dict[Node, None] = {}
    waiting = [end]
    for tensor in waiting:
        node = tensor.producer
        if node and node in ranks and node not in nodes and not stored_value(tensor):
            nodes[node] = None
            waiting += [operand for operand in operands_of(node) if operand not in stops]
    return sorted(nodes, key=ranks.__getitem__)
