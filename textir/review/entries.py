"""The lines of a report's list, and which of them stay when there is no room for all."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate

from textir.analysis.keyed import grouped
from textir.analysis.layers.layer import Layer
from textir.errors import clip, plural
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Change
from textir.numbered import families
from textir.review.places import spell

_FEW_PLACES, _MOST_ALIKE = 4, 2


class Rank(IntEnum):
    """The order of a list."""

    UNPROVED = -1  # it lies where a proof of the rest fails
    ODD = 0  # it breaks the pattern of a bulk change
    CALLERS = 1  # inputs, outputs and opsets
    SINGLE = 2
    REPEATED = 3
    COSMETIC = 4


@dataclass(eq=False)
class Entry:
    """One line: a change, all the repeats of one, or something about weights."""

    sign: str
    place: str
    text: str
    rank: Rank
    changes: list[Change] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    #: The value for each NAME in `place` and `text`.
    mentions: list[Tensor] = field(default_factory=list)
    #: Within a rank, the lower comes first.
    order: tuple[float, ...] = ()
    #: Whether it is only about how sizes and shapes are worked out.
    is_of_sizes: bool = False
    is_whole_layers: bool = False
    count: int = 1
    #: Of one that is about no change, the nodes of the new model that it is about.
    nodes: list[Node] = field(default_factory=list)


def some_of(texts: list[str], most: int, separator: str = ", ") -> str:
    return separator.join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def fitting(texts: list[str], room: int) -> int:
    """Return how many of a list fit into `room` characters; the first always does."""
    ends = accumulate(len(text) + len(", ") for text in texts)
    return max(sum(end - len(", ") <= room for end in ends), 1)


def spell_places(layers: list[Layer], others: list[str], ends: Container[str] = ()) -> str:
    """Name some layers, and then a few of the places that lie in none. `ends` form families."""
    found = families(others, lambda name: name in ends or name)
    texts = [clip(family.spelling, 80) for family in found[:_FEW_PLACES]]
    texts = texts if len(", ".join(texts)) <= 60 else texts[:1]
    more = sum(len(family.names) for family in found[len(texts) :])
    return ", ".join(filter(None, (spell(layers), *texts))) + f" and {more:,} more" * bool(more)


def shortened(entries: list[Entry], room: int) -> tuple[list[Entry], list[str]]:
    """Return the entries that fit, in their order, and lines that count the others."""
    if len(entries) <= room:
        return entries, []
    repeated = [entry for entry in entries if entry.rank == Rank.REPEATED]
    # The largest repeats explain most of the change; a single one may be the mistake.
    assured = {*[entry for entry in repeated if not entry.is_of_sizes][: room // 3]}

    # Changes that differ in a way which their lines do not show must not crowd out all others.
    alike = grouped(entries, lambda entry: (entry.sign, entry.text))
    echoes = {entry for same in alike.values() for entry in same[_MOST_ALIKE:]}

    def urgency(entry: Entry) -> tuple[bool, bool, bool, Rank, bool]:
        is_minor = entry.rank > Rank.CALLERS
        return entry in echoes, is_minor, entry not in assured, entry.rank, entry.is_of_sizes

    kept = set(sorted(entries, key=urgency)[: max(room - 2, 0)])
    rest = [entry for entry in entries if entry not in kept]
    cuts = list(map(counted, grouped(rest, lambda entry: entry.rank < Rank.REPEATED).values()))
    return [entry for entry in entries if entry in kept], cuts


def counted(entries: list[Entry]) -> str:
    count = sum(entry.count for entry in entries)
    what = plural(count, "more change")
    if count > len(entries):
        what += f" of {plural(len(entries), 'kind')}"
    if all(entry.is_of_sizes for entry in entries):
        what += ", all in how sizes are computed"
    layers = [layer for entry in entries for layer in entry.layers]
    unplaced = [entry.place for entry in entries if not entry.layers and not entry.mentions]
    places = spell_places(layers, unplaced)
    return f"… {what}{', in ' * bool(places)}{places}; see --full"
