"""Joining the halves of a rewrite that the proof has cut in two.

A merged LoRA changes a product, and drops the sum that made up for it. The proof takes the two
products as equal and goes on, so it leaves two places, which both differ.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from textir.analysis.dependence import Level
from textir.equivalence.pairs import ModelPair
from textir.equivalence.parts import behind
from textir.equivalence.places import can_jump
from textir.errors import Error
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import all_nodes, reads
from textir.operators.traits import ATTENTION, PRODUCTS
from textir.proving.proof import Proof, Unproved
from textir.sampling.arrays import SLACK, Tolerance
from textir.sampling.distance import inner_gap
from textir.sampling.given import Feed
from textir.sampling.probes import probed

#: An old value and a new one.
Twins = tuple[Tensor, Tensor]
_COMBINING = PRODUCTS | ATTENTION | {"Add", "Sub", "Mul", "Div"}
_ROUNDING = Tolerance(slack=SLACK, least_size=0)


def untangled(pair: ModelPair, proof: Proof) -> Proof:
    """Where one value is taken for two, of which one leads to the other, keep the later one."""
    places = _places(proof)
    refuted = set()
    for (old, new), place in places.items():
        refuted |= {(t, new) for t in _touched(place.old_nodes) if (t, new) in places}
        refuted |= {(old, t) for t in _touched(place.new_nodes) if (old, t) in places}
    wider = _without(pair, proof, refuted, ())
    return proof if wider is None else wider


def widened(pair: ModelPair, proof: Proof, feeds: list[Feed]) -> Proof | None:
    """Take back what a run of both models refutes, if that leaves better places."""
    places, model = _places(proof), pair.models[0]
    twins = [each for each in _twins(pair, proof) if model(each[0]) or each in places]
    operands = {each for old, new in twins for each in _operands(old, new) if model(each[0])}
    try:
        refuted = set(_refuted(pair, [*{*twins, *operands}], feeds))
    except Error:
        return None
    return _without(pair, proof, refuted.intersection(twins), operands - refuted)


def _places(proof: Proof) -> dict[Twins, Unproved]:
    return {(place.old, place.new): place for place in proof.unproved if place.old and place.new}


def _twins(pair: ModelPair, proof: Proof) -> list[Twins]:
    equal = ((old, new) for new, old in proof.equal.items())
    return list(dict.fromkeys([*equal, *_places(proof), *pair.outputs.items()]))


def _without(
    pair: ModelPair, proof: Proof, refuted: set[Twins], confirmed: Container[Twins]
) -> Proof | None:
    """End each place where the models meet again, behind the values that are not equal.

    Return None if they never do, or if the difference may be hidden rather than undone.
    """
    places = _places(proof)
    if refuted.isdisjoint(places) or not refuted.isdisjoint(pair.outputs.items()):
        return None
    kept = [each for each in _twins(pair, proof) if each not in refuted]
    known = {tensor for each in kept for tensor in each}
    # Two values that both have other twins, as after a rewiring, put all their readers in doubt.
    doubtful = {tensor for each in refuted for tensor in {*each} - known or each}
    unproved = [place for place in proof.unproved if not (place.old and place.new)]
    for old, new in kept:
        ours, theirs = (_cone(end, known) for end in (old, new))
        if not doubtful.isdisjoint(_touched([*ours, *theirs])):
            apart = {
                each
                for each in _operands(old, new)
                if each not in confirmed and any(_is_tainted(t, known, doubtful) for t in each)
            }
            if (old, new) not in places and _only_hides(old, apart):
                return None
            sides = zip((ours, theirs), pair.models, strict=True)
            if any(can_jump(n) and m(n.outputs[0]) == Level.DATA for own, m in sides for n in own):
                return None
            layer = pair.aligned.layers[ours[-1]].name if ours else ""
            unproved.append(Unproved(layer, old.name, old, new, ours, theirs))
        elif (old, new) in places:
            unproved.append(places[old, new])
    order = {tensor: at for at, n in enumerate(all_nodes(pair.old)) for tensor in n.outputs}
    unproved.sort(key=lambda place: order.get(place.old, 0) if place.old else 0)
    return replace(proof, unproved=unproved, equal={new: old for old, new in reversed(kept)})


def _operands(old: Tensor, new: Tensor) -> list[Twins]:
    """Pair what the two are made of, if one operator makes both."""
    a, b = old.producer, new.producer
    return list(zip(a.inputs, b.inputs, strict=False)) if a and b and a.op == b.op else []


def _only_hides(end: Tensor, apart: set[Twins]) -> bool:
    """Whether an operator gets operands that are `apart`, of which none makes up for another."""
    may_cancel = len(apart) > 1 and any(node.op in _COMBINING for node in end.writers)
    return bool(apart) and not may_cancel


def _is_tainted(tensor: Tensor, known: set[Tensor], doubtful: set[Tensor]) -> bool:
    earlier = _touched(behind([tensor], known.__contains__))
    return not doubtful.isdisjoint([tensor, *earlier])


def _cone(end: Tensor, known: set[Tensor]) -> list[Node]:
    return behind([end], lambda tensor: tensor is not end and tensor in known)


def _touched(nodes: Iterable[Node]) -> Iterator[Tensor]:
    for node in nodes:
        yield from reads(node)
        yield from (tensor for body in node.bodies() for tensor in body.outputs)


def _refuted(pair: ModelPair, twins: list[Twins], feeds: list[Feed]) -> Iterator[Twins]:
    ours, theirs = zip(*twins, strict=True)
    types = [model.facts.types.get for model in pair.models]
    with probed(pair.old, ours, types[0]) as first, probed(pair.new, theirs, types[1]) as second:
        for feed in feeds:
            new, old = second.run(pair.for_new(feed), second.ends), first.run(feed, first.ends)
            if isinstance(old, str) or isinstance(new, str):
                raise Error("a model does not return its inner values")
            for a, b in twins:
                if a in old and b in new and inner_gap(old[a], new[b], _ROUNDING).diverges:
                    yield a, b
