"""What an ensemble's trees are, whichever operator and version stored them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from textir.errors import Error

#: In the order of TreeEnsemble's codes.
COMPARISONS = ("≤", "<", "≥", ">", "=", "≠", "in")
_OPPOSITES = {"≤": ">", "<": "≥", "=": "≠", ">": "≤", "≥": "<", "≠": "="}


class Split(NamedTuple):
    """The condition at an inner node. `value` is a threshold, or for "in" the sorted members."""

    feature: int
    comparison: str
    value: float | tuple[float, ...]
    #: Whether it holds for a NaN.
    if_missing: bool

    def negated(self) -> Split | None:
        """Return the split that holds just where this does not. A NaN threshold has none."""
        if self.comparison not in _OPPOSITES or self.value != self.value:
            return None
        return Split(self.feature, _OPPOSITES[self.comparison], self.value, not self.if_missing)


#: What a leaf adds, as pairs of a class or target and a weight, in the order of those.
Leaf = tuple[tuple[int, float], ...]


class DecisionTree(NamedTuple):
    """One tree. Its `nodes` are places in the forest's lists, each after those below it."""

    number: int
    nodes: list[int]
    depth: int

    @property
    def root(self) -> int:
        return self.nodes[-1]


@dataclass(eq=False)
class Forest:
    """The nodes of all trees, in lists of one length. Several parents may share a node."""

    contents: list[Split | Leaf]
    #: Where a split leads if it holds, and if not.
    yes: list[int]
    no: list[int]
    #: The model's own number for each node.
    ids: list[int]
    base: list[float] = field(default_factory=list)
    #: Those of a classifier.
    labels: list[int | str] = field(default_factory=list)
    #: How onnxruntime reads the scores of two classes. Every stored weight has a say in that.
    scoring: str = ""
    is_double: bool = False
    #: Whether leaves are numbered apart from splits.
    numbers_leaves: bool = False
    trees: list[DecisionTree] = field(default_factory=list)
    #: Of each node, the most splits on a way down from it.
    _heights: dict[int, int] = field(default_factory=dict)

    def add_tree(self, number: int, root: int) -> None:
        """Take in all that lies below a node."""
        contents, yes, no, heights = self.contents, self.yes, self.no, self._heights
        nodes: list[int] = []
        is_done: dict[int, bool] = {}
        waiting = [root]
        while waiting:
            at = waiting.pop()
            if at < 0:  # all below it is done
                at = ~at
                heights[at] = 1 + max(heights[yes[at]], heights[no[at]])
            elif at in is_done:
                if not is_done[at]:
                    raise Error(f"tree {number} has a cycle through node {self.ids[at]}")
                continue
            elif isinstance(contents[at], Split):
                is_done[at] = False
                waiting += (~at, no[at], yes[at])
                continue
            else:
                heights[at] = 0
            is_done[at] = True
            nodes.append(at)
        self.trees.append(DecisionTree(number, nodes, heights[root]))

    def normal_form(self, at: int) -> tuple[Split | Leaf, int, int]:
        """Return a node and those below it, alike for each way to write its condition."""
        content, yes, no = self.contents[at], self.yes[at], self.no[at]
        if isinstance(content, Split):
            if content.comparison in "≥>≠" and (opposite := content.negated()):
                return opposite, no, yes
            if isinstance(content.value, tuple) and len(content.value) == 1:
                return content._replace(comparison="=", value=content.value[0]), yes, no
        return content, yes, no

    @property
    def size(self) -> int:
        """How many nodes the trees have."""
        return sum(len(tree.nodes) for tree in self.trees)

    @property
    def depth(self) -> int:
        return max((tree.depth for tree in self.trees), default=0)

    @property
    def unused(self) -> int:
        """How many stored nodes no tree leads to."""
        return len(self.contents) - len(self._heights)

    @cached_property
    def splits(self) -> list[Split]:
        return [split for at in self._heights if isinstance(split := self.contents[at], Split)]

    @cached_property
    def targets(self) -> set[int]:
        """The classes or targets that the leaves add to."""
        leaves = (leaf for leaf in self.contents if not isinstance(leaf, Split))
        return {target for leaf in leaves for target, _ in leaf}
