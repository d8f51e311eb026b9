"""What differs between two forests: trees that came or went, and edits to the others."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Literal, NamedTuple

from textir.analysis.trees.forest import DecisionTree, Forest, Leaf, Split
from textir.ir.walk import bulk_allocation
from textir.matching.tree_pairs import NumberedForest, TreePairs

EditKind = Literal["threshold", "feature", "comparison", "missing", "leaf", "branch"]
#: Two float32 roundings of the leaves, and two of the ratio that is taken for their factor.
_ROUNDING = 3e-7
_FEWEST_SCALED = 8


@dataclass(eq=False, slots=True)
class Trail:
    """A node in each forest, and the way that leads to both."""

    old: int
    new: int
    above: Trail | None = None
    #: Whether the splits above held.
    held: bool = True


class TreeEdit(NamedTuple):
    """One node that differs. For a "branch", all below it does."""

    kind: EditKind
    old: DecisionTree
    new: DecisionTree
    at: Trail


class ForestDiff:
    """The leaves that only took on a common `factor` are `scaled`, and not among the `edits`.

    A split of the `new` forest that is written as its partner's mirror image is turned round.
    """

    def __init__(self, old: Forest, new: Forest) -> None:
        new = replace(new, contents=[*new.contents], yes=[*new.yes], no=[*new.no])
        self.old, self.new, self._turned = old, new, set[int]()
        with bulk_allocation():
            table: dict[Hashable, int] = {}
            sides = NumberedForest(old, table), NumberedForest(new, table)
            #: Of each forest's nodes, equal where all below them is.
            self.numbers = sides[0].numbers, sides[1].numbers
            found = TreePairs(*sides)
            self.pairs = [(old.trees[a], new.trees[b]) for a, b in sorted(found.pairs.items())]
            self.removed, self.added = (list(found.left(side).values()) for side in (0, 1))
            self.changed = [(a, b) for a, b in self.pairs if not self.are_equal(a.root, b.root)]
            self.edits = [edit for pair in self.changed for edit in self._edits(*pair)]
            self.factor = 1.0
            self.scaled: list[TreeEdit] = []
            self._take_out_factor()

    @property
    def has_same_trees(self) -> bool:
        is_read_alike = self.rescored is None
        return is_read_alike and not (self.changed or self.removed or self.added)

    @property
    def rescored(self) -> tuple[str, str] | None:
        """How the scores of two classes were read and are, if that has changed."""
        both = self.old.scoring, self.new.scoring
        return both if all(both) and both[0] != both[1] else None

    @property
    def has_same_base(self) -> bool:
        """Only for a classifier do zeros mean more than no base values."""
        old, new = self.old, self.new
        return old.base == new.base or not (old.labels or new.labels or any(old.base + new.base))

    @property
    def is_restructured(self) -> bool:
        """Whether more has changed than thresholds, leaves and base values."""
        kinds = {edit.kind for edit in self.edits} - {"threshold", "leaf"}
        return bool(kinds or self.added or self.removed)

    @property
    def differs(self) -> bool:
        return not (self.has_same_trees and self.has_same_base)

    def are_equal(self, ours: int, theirs: int) -> bool:
        return self.numbers[0][ours] == self.numbers[1][theirs]

    def is_swapped(self, at: Trail) -> bool:
        """Whether two splits lead to the same, but the other way round."""
        old, new, same = self.old, self.new, self.are_equal
        if min(old.yes[at.old], new.yes[at.new]) < 0 or same(old.yes[at.old], new.yes[at.new]):
            return False
        return same(old.yes[at.old], new.no[at.new]) and same(old.no[at.old], new.yes[at.new])

    def kept_side(self, at: Trail, side: int) -> bool | None:
        """Return the outcome for which one forest's split leads to the other's node, if any."""
        forest, own, other = (self.new, at.new, at.old) if side else (self.old, at.old, at.new)
        for held, below in ((True, forest.yes[own]), (False, forest.no[own])):
            if below >= 0 and self.numbers[side][below] == self.numbers[1 - side][other]:
                return held
        return None

    def _edits(self, ours: DecisionTree, theirs: DecisionTree) -> Iterator[TreeEdit]:
        old, new, waiting = self.old, self.new, [Trail(ours.root, theirs.root)]
        seen: set[tuple[int, int]] = set()
        # Shared nodes can be paired in very many ways. What is left then differs as a whole.
        most = 4 * (len(ours.nodes) + len(theirs.nodes))
        while waiting:
            at = waiting.pop()
            if self.are_equal(at.old, at.new) or (at.old, at.new) in seen:
                continue
            seen.add((at.old, at.new))
            self._turn(at)
            a, b = old.contents[at.old], new.contents[at.new]
            if not (isinstance(a, Split) and isinstance(b, Split)):
                is_leaf = not (isinstance(a, Split) or isinstance(b, Split))
                yield TreeEdit("leaf" if is_leaf else "branch", ours, theirs, at)
            elif self.is_swapped(at) or len(seen) > most or (a != b and self._is_spliced(at)):
                yield TreeEdit("branch", ours, theirs, at)
            else:
                if a != b and not self._is_respelled(at):
                    yield TreeEdit(_kind(a, b), ours, theirs, at)
                waiting.append(Trail(old.no[at.old], new.no[at.new], at, False))
                waiting.append(Trail(old.yes[at.old], new.yes[at.new], at, True))

    def _turn(self, at: Trail) -> None:
        """Only when a split is first met, since the trails below it go by its sides."""
        old, new, same = self.old, self.new, self.are_equal
        a, b = old.contents[at.old], new.contents[at.new]
        if at.new in self._turned or not (isinstance(a, Split) and isinstance(b, Split)):
            return
        self._turned.add(at.new)
        yes, no, opposite = new.yes[at.new], new.no[at.new], b.negated()
        has_stayed = same(old.yes[at.old], yes) or same(old.no[at.old], no)
        if opposite and opposite.comparison == a.comparison and not has_stayed:
            new.contents[at.new], new.yes[at.new], new.no[at.new] = opposite, no, yes

    def _is_respelled(self, at: Trail) -> bool:
        """As a set of one member is a test for equality."""
        (a, ours, _), (b, theirs, _) = self.old.normal_form(at.old), self.new.normal_form(at.new)
        return a == b and (ours == self.old.yes[at.old]) == (theirs == self.new.yes[at.new])

    def _is_spliced(self, at: Trail) -> bool:
        return self.kept_side(at, 0) is not None or self.kept_side(at, 1) is not None

    def leaves(self, at: Trail) -> tuple[Leaf, Leaf]:
        a, b = self.old.contents[at.old], self.new.contents[at.new]
        assert not isinstance(a, Split) and not isinstance(b, Split)
        return a, b

    def leaf_gap(self, ours: int, theirs: int) -> float:
        """Return the most by which two leaves differ in what they add to one target."""
        sums: dict[int, float] = {}
        for sign, leaf in zip((1, -1), self.leaves(Trail(ours, theirs)), strict=True):
            for target, weight in leaf:
                sums[target] = sums.get(target, 0) + sign * weight
        return max((abs(gap) if gap == gap else math.inf for gap in sums.values()), default=0)

    def _take_out_factor(self) -> None:
        """A forest that averages has each leaf divided by its count of trees."""
        leaves = {i: self.leaves(e.at) for i, e in enumerate(self.edits) if e.kind == "leaf"}
        weights = (pair for a, b in leaves.values() for pair in zip(a, b, strict=False))
        ratios = [b / a for (_, a), (_, b) in weights if a and math.isfinite(b / a)]
        if len(leaves) < _FEWEST_SCALED or not ratios:
            return
        factor = median_low(ratios)
        scaled = {i for i, (a, b) in leaves.items() if _is_scaled(a, b, factor)}
        if abs(factor - 1) < 10 * _ROUNDING or 2 * len(scaled) <= len(leaves):
            return
        self.factor, self.scaled = factor, [self.edits[i] for i in sorted(scaled)]
        self.edits = [edit for i, edit in enumerate(self.edits) if i not in scaled]


def _is_scaled(old: Leaf, new: Leaf, factor: float) -> bool:
    return len(old) == len(new) and all(
        ours == theirs and math.isclose(a * factor, b, rel_tol=_ROUNDING)
        for (ours, a), (theirs, b) in zip(old, new, strict=True)
    )


def _kind(old: Split, new: Split) -> EditKind:
    if old.feature != new.feature:
        return "feature"
    if old.comparison != new.comparison:
        return "comparison"
    return "missing" if old.if_missing != new.if_missing else "threshold"
