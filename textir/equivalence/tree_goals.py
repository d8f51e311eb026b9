"""For each change to a forest, the rows on which the two versions end in different leaves."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.keyed import grouped
from textir.analysis.trees.forest import DecisionTree, Forest, Split
from textir.analysis.trees.regions import FeatureValues, Region, narrowed
from textir.analysis.trees.wording import node_name
from textir.matching.forests import ForestDiff, Trail, TreeEdit

#: How many splits are followed below one change, and in all.
_STEPS_BELOW, _STEPS = 400, 150_000
#: Leaves that differ by less than this share are the same but for rounding.
_ROUNDING = 1e-5
#: How far from a threshold a row lies that rounding should not move across it.
_BESIDE = 1e-3


@dataclass(eq=False)
class TreeGoal:
    """A change shows on the rows of any of its `regions`. Without one, `obstacle` says why."""

    place: str
    regions: list[Region] = field(default_factory=list)
    #: For each region, the most by which the two leaves differ.
    gaps: list[float] = field(default_factory=list)
    is_rounding: bool = False
    obstacle: str = "no row passes the splits above it"
    is_reached: bool = False
    #: Whether the scores of a row that reached it moved as far as they should.
    is_shown: bool = False


class _Ending(NamedTuple):
    """Two different leaves that the rows of a region end in."""

    gap: float
    size: float
    region: Region


class GoalSearch:
    """Finds regions that hold rows of a NumPy type, within a limit of work."""

    def __init__(self, diff: ForestDiff, kind: Any) -> None:
        self._diff, self._kind, self._steps = diff, kind, _STEPS
        self._lone = [(diff.old, tree, "") for tree in diff.removed]
        self._lone += [(diff.new, tree, "new ") for tree in diff.added]
        self._above: dict[Trail, Region | None] = {}

    @property
    def count(self) -> int:
        """Of the changes: edits, and the leaves of trees that came or went."""
        leaves = (f.contents[at] for f, tree, _ in self._lone for at in tree.nodes if f.yes[at] < 0)
        return len(self._diff.edits + self._diff.scaled) + sum(map(_counts, leaves))

    def goals(self, most: int) -> list[TreeGoal]:
        """Take turns among the kinds of edit and the lone trees, so that none is left out."""
        edits = grouped(self._diff.edits, lambda edit: edit.kind).values()
        sources: list[Iterator[TreeGoal]] = [map(self._of_edit, own) for own in edits]
        sources += [self._of_leaves(*lone) for lone in self._lone[:: len(self._lone) // most + 1]]
        in_turns = filter(None, chain.from_iterable(zip_longest(*sources)))
        return list(islice(chain(in_turns, map(self._of_edit, self._diff.scaled)), most))

    def _narrowed(self, region: Region | None, split: object, holds: bool) -> Region | None:
        assert isinstance(split, Split)
        self._steps -= 1
        if region is None or self._steps < 0:
            return None
        return narrowed(region, split, holds, self._kind)

    def _way_to(self, at: Trail) -> Region | None:
        way = []
        while at not in self._above and at.above:
            way.append(at)
            at = at.above
        region = self._above.get(at, {})
        for step in reversed(way):
            a, b = self._diff.old.contents[at.old], self._diff.new.contents[at.new]
            for split in dict.fromkeys((a, b)):
                region = self._narrowed(region, split, step.held)
            self._above[at := step] = region
        return region

    def _of_edit(self, edit: TreeEdit) -> TreeGoal:
        old, new, at = self._diff.old, self._diff.new, edit.at
        goal = TreeGoal(f"tree {edit.old.number}, {node_name(old, at.old)}")
        starts = [] if (region := self._way_to(at)) is None else [(at.old, at.new, region)]
        if starts and edit.kind not in ("leaf", "branch"):
            goal.obstacle, starts = "no row that gets there tells the two splits apart", []
            for holds, ours, theirs in ((True, old.yes, new.no), (False, old.no, new.yes)):
                part = self._narrowed(region, old.contents[at.old], holds)
                if (part := self._narrowed(part, new.contents[at.new], not holds)) is not None:
                    starts.append((ours[at.old], theirs[at.new], part))
        if starts:
            goal.obstacle = "no way below it was found that ends in different leaves"
        if self._steps < 0:
            goal.obstacle = "the search gave up"
        best = (max(self._endings(*start), key=lambda e: e.gap, default=None) for start in starts)
        endings = [ending for ending in best if ending]
        goal.regions = [ending.region for ending in endings]
        goal.gaps = [ending.gap for ending in endings]
        goal.is_rounding = all(ending.gap <= _ROUNDING * ending.size for ending in endings)
        return goal

    def _endings(self, ours: int, theirs: int, region: Region) -> Iterator[_Ending]:
        """Walk down both trees with the same rows."""
        diff, waiting, last = self._diff, [(ours, theirs, region)], self._steps - _STEPS_BELOW
        old, new, has_found = diff.old, diff.new, False
        while waiting and (self._steps > last or not has_found):
            a, b, region = waiting.pop()
            if diff.are_equal(a, b):
                continue
            if old.yes[a] < 0 and new.yes[b] < 0:
                has_found = True
                size = max(
                    (abs(w) for leaf in diff.leaves(Trail(a, b)) for _, w in leaf), default=0
                )
                yield _Ending(diff.leaf_gap(a, b), size if size < math.inf else 0, region)
                continue
            if self._steps < last - 20 * _STEPS_BELOW:
                return
            split = old.contents[a] if old.yes[a] >= 0 else new.contents[b]
            for holds, left, right in ((False, old.no, new.no), (True, old.yes, new.yes)):
                if (part := self._narrowed(region, split, holds)) is not None:
                    ours = left[a] if old.contents[a] == split else a
                    waiting.append((ours, right[b] if new.contents[b] == split else b, part))

    def _of_leaves(self, forest: Forest, tree: DecisionTree, lead: str) -> Iterator[TreeGoal]:
        waiting: list[tuple[int, Region | None]] = [(tree.root, {})]
        seen: set[int] = set()
        while waiting:
            at, region = waiting.pop()
            if at in seen:
                continue
            seen.add(at)
            if isinstance(content := forest.contents[at], Split):
                waiting.append((forest.no[at], self._narrowed(region, content, False)))
                waiting.append((forest.yes[at], self._narrowed(region, content, True)))
            elif _counts(content):
                goal = TreeGoal(f"{lead}tree {tree.number}, {node_name(forest, at)}")
                if region is not None:
                    goal.regions, goal.gaps = [region], [max(abs(w) for _, w in content)]
                goal.obstacle = "the search gave up" if self._steps < 0 else goal.obstacle
                yield goal


def _counts(leaf: Any) -> bool:
    return any(weight for _, weight in leaf)


def beside_splits(forest: Forest, kind: Any, count: int) -> Iterator[Region]:
    """Yield regions close to some splits, where a change before the forest shows."""
    generator, spans = np.random.default_rng(0), thresholds_by_feature(forest)
    for index in generator.integers(len(forest.trees), size=count) if forest.trees else ():
        at, region = forest.trees[index].root, Region()
        way: list[tuple[Split, Region]] = []
        while isinstance(split := forest.contents[at], Split) and len(way) < 64:
            holds = bool(generator.integers(2))
            if (part := narrowed(region, split, holds, kind)) is None:
                break
            way.append((split, region := part))
            at = (forest.yes if holds else forest.no)[at]
        if not way:
            continue
        split, region = way[int(generator.integers(len(way)))]
        own = spans[split.feature] or [0.0]
        yield region | {split.feature: _beside(split, region[split.feature], max(own) - min(own))}


def _beside(split: Split, values: FeatureValues, span: float) -> FeatureValues:
    """Return those of the values that are close to a threshold, or else all."""
    threshold = split.value
    if isinstance(threshold, float) and math.isfinite(threshold) and values.only is None:
        step = _BESIDE * max(abs(threshold), span, _BESIDE)
        for low in (threshold + step, threshold - 2 * step):
            if values.has(low) and values.has(low + step):
                return FeatureValues(low, low + step, may_be_missing=False)
    return values


def thresholds_by_feature(forest: Forest) -> dict[int, list[float]]:
    found: dict[int, list[float]] = {}
    for split in forest.splits:
        values = split.value if isinstance(split.value, tuple) else (split.value,)
        found.setdefault(split.feature, []).extend(filter(math.isfinite, values))
    return found
