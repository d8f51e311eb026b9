"""Which values play the same part in two graphs, where places and numbers in names have shifted.

That is so for the caches of a decoder that has lost a layer, and for the outputs of its If.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from textir.analysis.keyed import grouped, paired
from textir.analysis.layers.caches import numbers, stem
from textir.ir.declaration import Declaration
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import captured
from textir.matching.ends import Partners
from textir.matching.fingerprints import Fingerprints
from textir.matching.function_pairs import Aliases
from textir.matching.matcher import Matcher, ValuePair
from textir.operators.constants import stored_value
from textir.operators.traits import CASTS, qualified_op

T = TypeVar("T")
#: The inputs, or the outputs, of the old model and of the new.
_Ends = tuple[Sequence[Declaration], Sequence[Declaration]]
_Numbers = tuple[str, ...]


def _one_to_one(pairs: Iterable[tuple[T, T]]) -> dict[T, T]:
    distinct = list(dict.fromkeys(pairs))
    ours, theirs = grouped(distinct, lambda p: p[0]), grouped(distinct, lambda p: p[1])
    return {a: b for a, b in distinct if len(ours[a]) == len(theirs[b]) == 1}


class Roles:
    """Tells them from the nodes that are paired, within the branches of an If too."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._inner: dict[tuple[Node, Node], list[ValuePair]] = {}

    def slots(self, ours: Node, theirs: Node) -> dict[int, int] | None:
        """Return the new place of each output that is left, if an If has lost or gained some."""
        if not (branches := _branches(ours, theirs)):
            return None
        same = self._within(ours, theirs)
        votes = []
        for old, new in branches:
            before, after = (  # a constant could be any other that is equal
                {t: at for at, t in enumerate(g.outputs) if stored_value(t) is None}
                for g in (old, new)
            )
            votes += [(before[a], after[b]) for a, b in same if a in before and b in after]
        found = _one_to_one(votes)
        lone = [t for at, t in enumerate(ours.outputs) if at not in found and t.name]
        spare = [t for at, t in enumerate(theirs.outputs) if at not in found.values() and t.name]
        named = paired(lone, spare, lambda tensor: tensor.name) if lone and spare else {}
        found |= {ours.outputs.index(a): theirs.outputs.index(b) for a, b in named.items()}
        # If none has moved up, those at the end came or went, and places still hold.
        return found if any(a != b for a, b in found.items()) else None

    def outputs(self, ours: Node, theirs: Node) -> list[ValuePair]:
        if (slots := self.slots(ours, theirs)) is None:
            return list(zip(ours.outputs, theirs.outputs, strict=False))
        return [(ours.outputs[a], theirs.outputs[b]) for a, b in sorted(slots.items())]

    def _values(self, nodes: Mapping[Node, Node]) -> Iterator[ValuePair]:
        for ours, theirs in nodes.items():
            yield from zip(ours.inputs, theirs.inputs, strict=False)
            yield from self.outputs(ours, theirs)
            yield from self._within(ours, theirs)

    def _within(self, ours: Node, theirs: Node) -> list[ValuePair]:
        if not (branches := _branches(ours, theirs)):
            return []
        if (ours, theirs) not in self._inner:
            found = self._inner[ours, theirs] = []
            for both in branches:
                outer = [{tensor: tensor.name for tensor in captured(graph)} for graph in both]
                seeds = paired(list(outer[0]), list(outer[1]), lambda tensor: tensor.name)
                old, new = map(Fingerprints, both, outer, self._aliases)
                found += self._values(Matcher(old, new, seeds.items()).run())
        return self._inner[ours, theirs]

    def renumbered(
        self, partners: Sequence[Partners], declared: Sequence[_Ends], nodes: Mapping[Node, Node]
    ) -> tuple[Partners, ...]:
        """Where some of a family came or went, pair the rest by what they do, not by number.

        Each argument but `nodes` has an item for the inputs, and one for the outputs.
        """
        shown = [self._moved(ends, nodes) for ends in declared]
        steps = _one_to_one(
            (numbers(a.tensor), numbers(b.tensor)) for x in shown for a, b in x.items()
        )
        related = []
        for named, ends, moved in zip(partners, declared, shown, strict=True):
            for pairs in (_likewise(ends, moved, steps), moved):
                taken = set(pairs.values())
                named = {a: b for a, b in named.items() if b not in taken} | pairs
            related.append(named)
        return tuple(related)

    def _moved(self, ends: _Ends, nodes: Mapping[Node, Node]) -> Partners:
        """Return the ends that paired nodes use under another number."""
        if len(ends[0]) == len(ends[1]):
            return {}
        ours, theirs = map(_by_value, ends)
        met = ((ours[a], theirs[b]) for a, b in self._values(nodes) if a in ours and b in theirs)
        return _one_to_one(
            (a, b)
            for a, b in met
            if a.tensor.name != b.tensor.name and stem(a.tensor) == stem(b.tensor)
        )


def _likewise(ends: _Ends, moved: Partners, steps: Mapping[_Numbers, _Numbers]) -> Partners:
    """A layer's caches move together, also one whose nodes were paired by its old number."""
    starts = {stem(end.tensor)[0] for end in moved}
    theirs = {(stem(end.tensor), numbers(end.tensor)): end for end in ends[1]}
    return {
        end: other
        for end in ends[0]
        if stem(end.tensor)[0] in starts
        and (other := theirs.get((stem(end.tensor), steps.get(numbers(end.tensor), ()))))
    }


def _by_value(ends: Sequence[Declaration]) -> dict[Tensor, Declaration]:
    """An end stands for its own value, and for the one beyond a Cast that converts it."""
    found: dict[Tensor, Declaration] = {}
    for entry in ends:
        end = entry.tensor
        for node in end.writers or end.readers:
            if qualified_op(node) in CASTS and node.inputs and node.outputs:
                found[node.inputs[0] if end.writers else node.outputs[0]] = entry
    return found | {entry.tensor: entry for entry in ends}


def _branches(ours: Node, theirs: Node) -> list[tuple[Graph, Graph]]:
    """Return those of two Ifs that differ in their number of outputs."""
    is_if = ours.standard_op == theirs.standard_op == "If"
    if not is_if or len(ours.outputs) == len(theirs.outputs):
        return []
    sizes = len(ours.outputs), len(theirs.outputs)
    both = [(a, theirs.attrs.get(name)) for name, a in ours.attrs.items() if isinstance(a, Graph)]
    found = [(a, b) for a, b in both if isinstance(b, Graph)]
    return found if all((len(a.outputs), len(b.outputs)) == sizes for a, b in found) else []
