"""Which of two models' inputs, or outputs, are the same one: by name, or else renamed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from textir.analysis.dataflow import closure
from textir.analysis.keyed import paired
from textir.ir.declaration import Declaration
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.fingerprints import Fingerprints

Partners = dict[Declaration, Declaration]
#: The nodes next to a value, and the values beyond a node, on the way into a graph from one side.
_Way = tuple[Callable[[Tensor], Iterable[Node]], Callable[[Node], Iterable[Tensor]]]


def by_name_or_place(ours: Sequence[Declaration], theirs: Sequence[Declaration]) -> Partners:
    """Pair by name, and guess the rest, for `without_unrelated` to check."""
    named = paired(ours, theirs, lambda entry: entry.tensor.name)
    taken = set(named.values())
    lone = {entry: place for place, entry in enumerate(ours) if entry not in named}
    spare = {entry: place for place, entry in enumerate(theirs) if entry not in taken}
    keys: list[Callable[[Declaration], Hashable]] = [(lone | spare).get]
    if [*lone.values()] != [*spare.values()]:  # others came or went, so places have shifted
        keys.insert(0, lambda entry: (entry.type, _use(entry.tensor)))
    guessed = paired(list(lone), list(spare), *keys)
    return named | {a: b for a, b in guessed.items() if _could_be_one(a, b)}


def _use(tensor: Tensor) -> Hashable:
    if tensor.producer:
        return tensor.producer.op
    slots = ((node, slot) for node in tensor.readers for slot in range(len(node.inputs)))
    return frozenset((node.op, slot) for node, slot in slots if node.inputs[slot] is tensor)


def _could_be_one(ours: Declaration, theirs: Declaration) -> bool:
    """Whether they have a shape in common, or else their operators."""
    if not (ours.type and theirs.type) or ours.type._replace(elem_type=0).admits(theirs.type):
        return True
    return bool(use := _use(ours.tensor)) and use == _use(theirs.tensor)


def without_unrelated(
    inputs: Partners,
    outputs: Partners,
    sides: tuple[Fingerprints, Fingerprints],
    nodes: Mapping[Node, Node],
) -> tuple[Partners, Partners]:
    """Drop the guesses whose two ends serve different parts of what both models have.

    The renamed ends are taken together, so that two which also changed places are still renamed.
    """
    shared = {a: a for a in nodes}, {b: a for a, b in nodes.items()}

    def related(partners: Partners, downward: bool) -> Partners:
        guesses = {a: b for a, b in partners.items() if a.tensor.name != b.tensor.name}
        old, new = (
            _Walk(_way(side, downward), known, [entry.tensor for entry in ends])
            for side, known, ends in zip(sides, shared, (guesses, guesses.values()), strict=True)
        )
        both = old.met.keys() & new.met.keys()
        apart = {
            x for walk in (old, new) for x in walk.leading_to(walk.met) - walk.leading_to(both)
        }
        return {
            a: b
            for a, b in partners.items()
            if a not in guesses or not {a.tensor, b.tensor} & apart
        }

    return related(inputs, True), related(outputs, False)


def _way(side: Fingerprints, downward: bool) -> _Way:
    if downward:
        return (lambda t: (node for node, _ in side.uses.get(t, ()))), lambda node: node.outputs
    return (lambda t: t.writers), lambda node: side.reads.get(node, ())


class _Walk:
    """Goes from some ends through the nodes that only their model has, up to the `shared` ones."""

    def __init__(self, way: _Way, shared: Mapping[Node, Node], ends: list[Tensor]) -> None:
        nodes_at, values_beyond = way
        #: For each shared node, as the old model has it, the values by which it was reached.
        self.met: dict[Node, list[Tensor]] = {}
        self._before: dict[Tensor | Node, list[Tensor | Node]] = {end: [] for end in ends}
        waiting = list(self._before)
        for item in waiting:
            steps = values_beyond(item) if isinstance(item, Node) else nodes_at(item)
            for step in steps:
                if isinstance(step, Node) and step in shared:
                    assert isinstance(item, Tensor)
                    self.met.setdefault(shared[step], []).append(item)
                elif isinstance(step, Node) or step.name:
                    waiting += [step] * (step not in self._before)
                    self._before.setdefault(step, []).append(item)

    def leading_to(self, nodes: Iterable[Node]) -> set[Tensor | Node]:
        met: list[Tensor | Node] = [tensor for node in nodes for tensor in self.met[node]]
        return set(closure(met, self._before.__getitem__))
