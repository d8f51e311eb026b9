"""Finding the map's nodes again in a source text that may have been edited."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from textir.analysis.keyed import grouped
from textir.analysis.numbering import attributes_key
from textir.grammar.display.line_diff import common
from textir.grammar.source.places import labels_of, written_as
from textir.grammar.source.target import Expansion
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.layered.source_map import Entry, get, texts_in


class NodePlace(NamedTuple):
    """A node's layer and rank in the text, and what tells it from its neighbours there."""

    labels: tuple[str, ...]
    rank: int
    op: str
    name: str  # of its result, if it has one
    settings: int  # a sum of its attributes
    operands: int  # a sum of what it reads

    @classmethod
    def read(cls, entry: Entry) -> NodePlace:
        words, numbers = texts_in(entry, "as"), get(entry, "sums", list[object]())
        op, name = [*words, "", ""][:2]
        rank, settings, operands = [*(n for n in numbers if type(n) is int), 0, 0, 0][:3]
        return cls(tuple(texts_in(entry, "in")), rank, op, name, settings, operands)

    def fields(self) -> Entry:
        sums = [self.rank, self.settings, self.operands]
        return {"in": self.labels, "as": [self.op, self.name], "sums": sums}


def places_of(nodes: Iterable[Node], expansion: Expansion) -> dict[Node, NodePlace]:
    """Of the nodes of one graph that a text names, as the text has just given them."""

    def source(tensor: Tensor) -> object:
        if weight := expansion.weights.get(tensor):
            return weight.name
        if isinstance(tensor, Constant):
            return tensor.data.content_key() if tensor.data.count <= 64 else ""
        return "" if expansion.is_given(tensor) or not tensor.producer else tensor.producer.op

    places: dict[Node, NodePlace] = {}
    counts: dict[tuple[str, ...], int] = {}
    for node in nodes:
        if (written := written_as(node)) is not None:
            labels = tuple(labels_of(written.site))
            name = next(
                (each[written.site] for each in written.results if written.site in each), ""
            )
            rank = counts[labels] = counts.get(labels, -1) + 1
            sums = _sum(attributes_key(node, lambda _: None)), _sum([*map(source, node.inputs)])
            places[node] = NodePlace(labels, rank, node.op, name, *sums)
    return places


def _sum(content: object) -> int:
    return zlib.crc32(ascii(content).encode()) & 0xFFFFFF


Likeness = Callable[[NodePlace], Hashable]
#: From the surest sign of being the same node to the weakest.
_SIGNS: list[Likeness] = [
    lambda place: place[2:],
    lambda place: (place.op, place.settings, place.operands),
    lambda place: (place.op, place.settings),
    lambda place: place.op,
]


def match_places(old: Sequence[NodePlace], new: Sequence[NodePlace]) -> dict[int, int]:
    """Return the index in `old` of each place in `new` that has a counterpart.

    Each layer is aligned with its former self. What is left may have moved to another layer.
    """
    found: dict[int, int] = {}
    former = grouped(sorted(range(len(old)), key=lambda i: old[i].rank), lambda i: old[i].labels)
    layers = grouped(range(len(new)), lambda i: new[i].labels)
    # A layer under a new label is the next of those whose labels are gone that says the same.
    gone = [theirs for labels, theirs in former.items() if labels not in layers]
    alike = grouped(gone[::-1], lambda theirs: _wording(theirs, old))
    for labels, ours in layers.items():
        theirs = former.get(labels) or (alike.get(_wording(ours, new)) or [[]]).pop()
        found.update(_aligned(ours, theirs, new, old, _SIGNS, by_place=True))
    taken = set(found.values())
    ours = [index for index in range(len(new)) if index not in found]
    theirs = [index for index in range(len(old)) if index not in taken]
    return found | dict(_aligned(ours, theirs, new, old, _SIGNS[:3], by_place=False))


def _wording(layer: list[int], places: Sequence[NodePlace]) -> Hashable:
    """What a layer's statements say, apart from what they read, which its label changes."""
    return tuple((places[i].op, places[i].name, places[i].settings) for i in layer)


def _aligned(
    ours: list[int],
    theirs: list[int],
    new: Sequence[NodePlace],
    old: Sequence[NodePlace],
    signs: list[Likeness],
    by_place: bool,
) -> Iterator[tuple[int, int]]:
    """With `by_place`, nodes that took the place of as many others are those others, changed."""
    if not signs or not (ours and theirs):
        if by_place and len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)
        return
    sign, *weaker = signs
    same = sorted(common([sign(new[i]) for i in ours], [sign(old[i]) for i in theirs]))
    yield from ((ours[a], theirs[b]) for a, b in same)
    for (a, b), (c, d) in pairwise([(-1, -1), *same, (len(ours), len(theirs))]):
        if c > a + 1 and d > b + 1:
            yield from _aligned(ours[a + 1 : c], theirs[b + 1 : d], new, old, weaker, by_place)
