"""Which trees of two forests correspond, whatever their order and numbering."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

from textir.analysis.keyed import grouped
from textir.analysis.trees.forest import DecisionTree, Forest, Split

#: So many of a tree's top nodes stand for it. What more trees than `_COMMON` have names none.
_TOP, _COMMON = 64, 8
_CANDIDATES = 3


class NumberedForest:
    """A forest with a number for each node, which is equal where all below it is equal."""

    def __init__(self, forest: Forest, table: dict[Hashable, int]) -> None:
        self.forest, self._table = forest, table
        self.numbers = self._numbered(with_leaves=True)

    @cached_property
    def skeletons(self) -> list[int]:
        """Like `numbers`, but all leaves are equal."""
        return self._numbered(with_leaves=False)

    def _numbered(self, with_leaves: bool) -> list[int]:
        forest, table = self.forest, self._table
        numbers = [-1] * len(forest.contents)
        for tree in forest.trees:
            for at in tree.nodes:
                content, yes, no = forest.normal_form(at)
                if yes >= 0:
                    numbers[at] = table.setdefault((content, numbers[yes], numbers[no]), len(table))
                elif with_leaves:
                    numbers[at] = table.setdefault(content, len(table))
        return numbers


class _TreeMarks(NamedTuple):
    """What a tree's top holds anywhere, and which feature it asks about where."""

    contents: set[Hashable]
    layout: set[Hashable]


def _marks(forest: Forest, tree: DecisionTree) -> _TreeMarks:
    marks, waiting = _TreeMarks(set(), set()), [(tree.root, 1)]
    for at, position in waiting:
        content, yes, no = forest.normal_form(at)
        marks.contents.add(content)
        if isinstance(content, Split):
            marks.layout.add((position, content.feature))
            if len(waiting) < _TOP:
                waiting += (yes, 2 * position), (no, 2 * position + 1)
    return marks


class TreePairs:
    """`pairs` has the place of a new tree for that of an old one. Stronger evidence goes first."""

    def __init__(self, old: NumberedForest, new: NumberedForest) -> None:
        self._sides = old, new
        self.pairs: dict[int, int] = {}
        self._taken: set[int] = set()
        self._by_key(lambda side, tree: (side.numbers[tree.root], tree.number))
        self._by_key(lambda side, tree: side.numbers[tree.root])
        self._by_key(lambda side, tree: side.skeletons[tree.root], only_unique=True)
        self._by_likeness()
        self._by_key(lambda side, tree: side.skeletons[tree.root])

    def left(self, side: int) -> dict[int, DecisionTree]:
        """Return the trees without a partner, by their places."""
        paired = self._taken if side else self.pairs
        return {i: tree for i, tree in enumerate(self._sides[side].forest.trees) if i not in paired}

    def _pair(self, ours: int, theirs: int) -> None:
        if ours not in self.pairs and theirs not in self._taken:
            self.pairs[ours] = theirs
            self._taken.add(theirs)

    def _by_key(
        self, key: Callable[[NumberedForest, DecisionTree], Hashable], only_unique: bool = False
    ) -> None:
        (old, new), ours, theirs = self._sides, self.left(0), self.left(1)
        if not (ours and theirs):
            return
        others = grouped(theirs, lambda place: key(new, theirs[place]))
        for value, own in grouped(ours, lambda place: key(old, ours[place])).items():
            if not only_unique or len(own) == 1 == len(others.get(value, ())):
                for pair in zip(own, others.get(value, ()), strict=False):
                    self._pair(*pair)

    def _by_likeness(self) -> None:
        """Pair the trees that have half of their contents in common, or all of their layout."""
        (old, new), ours, theirs = self._sides, self.left(0), self.left(1)
        if not (ours and theirs):
            return
        marks = {place: _marks(new.forest, tree) for place, tree in theirs.items()}
        holders: dict[Hashable, list[int]] = {}
        for place, found in marks.items():
            for mark in found.contents | found.layout:
                holders.setdefault(mark, []).append(place)
        rare = {mark: places for mark, places in holders.items() if len(places) <= _COMMON}
        by_number = {tree.number: place for place, tree in theirs.items()}
        scored = []
        for place, tree in ours.items():
            own, namesake = _marks(old.forest, tree), by_number.get(tree.number)
            votes = Counter(p for mark in own.contents | own.layout for p in rare.get(mark, ()))
            likely = sorted(votes, key=lambda other: (-votes[other], other))[:_CANDIDATES]
            for other in likely + ([] if namesake is None else [namesake]):
                both = zip(own, marks[other], strict=True)
                shares = [len(a & b) / (max(len(a), len(b)) or 1) for a, b in both]
                if shares[0] >= 0.5 or sum(shares) >= 1:
                    scored.append((-sum(shares), other != namesake, place, other))
        for *_, place, other in sorted(scored):
            self._pair(place, other)
