"""The difference of two forests in words: each edit, or a few lines on very many."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from textir.analysis.keyed import grouped
from textir.analysis.trees.forest import Forest, Split
from textir.analysis.trees.wording import (
    describe_tree,
    has_one_score,
    node_name,
    spell_apart,
    spell_leaf,
    spell_number,
    spell_ranges,
    spell_set,
    spell_split,
    spell_target,
)
from textir.errors import first_few, plural
from textir.matching.forests import EditKind, ForestDiff, Trail, TreeEdit

#: So many edits, and so many trees that came or went, are listed one by one.
_EDITS, _TREES = 8, 3
_FEW_VALUES = 6
_KINDS: dict[EditKind, tuple[str, str]] = {
    "threshold": ("split", " with another threshold"),
    "feature": ("split", " on another feature"),
    "comparison": ("split", " with another comparison"),
    "missing": ("split", " sending missing values the other way"),
    "leaf": ("leaf", " with other values"),
    "branch": ("subtree", " rebuilt"),
}


class TreeLine(NamedTuple):
    """One thing to say, with its keys for JSON."""

    sign: str
    text: str
    facts: dict[str, Any]


def _count(count: int, noun: str) -> str:
    return plural(count, noun).replace("leafs", "leaves")


def _from_to(old: int, new: int) -> str:
    return f"{old:,}" if old == new else f"{old:,} → {new:,}"


def tree_counts(old: int, new: int) -> str:
    return plural(old, "tree") if old == new else f"{_from_to(old, new)} trees"


def _trees(numbers: set[int]) -> str:
    return f"tree{'s' * (len(numbers) > 1)} {spell_ranges(numbers)}"


class ForestWords:
    """Words a ForestDiff. Trees and nodes go by the old model's numbers."""

    def __init__(self, diff: ForestDiff) -> None:
        self._diff, self._old, self._new = diff, diff.old, diff.new
        self._are_double = diff.old.is_double, diff.new.is_double

    def lines(self, full: bool) -> Iterator[TreeLine]:
        diff = self._diff
        if diff.added or diff.removed or self._old.size != self._new.size:
            yield TreeLine("~", self._overview(), {})
        if diff.rescored:
            yield TreeLine("~", f"onnxruntime reads the leaves as {' → '.join(diff.rescored)}", {})
        if not diff.has_same_base:
            yield TreeLine("~", f"base values: {self._base(full)}", {"attribute": "base_values"})
        yield from map(self._edit, diff.edits) if full else self._some_edits()
        if diff.scaled:
            yield TreeLine("~", self._scaling(), {"factor": diff.factor})
        for sign, trees in (("-", diff.removed), ("+", diff.added)):
            if full or len(trees) <= _TREES:
                for tree in trees:
                    text = f"tree {tree.number}: {describe_tree(tree)}"
                    yield TreeLine(sign, text, {"tree": tree.number})
            elif diff.pairs:
                nodes = plural(sum(len(tree.nodes) for tree in trees), "node")
                yield TreeLine(sign, f"{_trees({tree.number for tree in trees})}: {nodes}", {})
        if diff.added or diff.removed or len(diff.edits) > _EDITS:
            yield from (TreeLine("~", text, {}) for text in self._features())
            if 2 * len(diff.pairs) <= len(self._new.trees):
                yield from (TreeLine("~", text, {}) for text in self._retrained())

    def _overview(self) -> str:
        old, new = self._old, self._new
        text = (
            f"{tree_counts(len(old.trees), len(new.trees))}, {_from_to(old.size, new.size)} nodes"
        )
        text += f", depth {_from_to(old.depth, new.depth)}"
        return text + "; no tree is like an old one" * (not self._diff.pairs)

    def _base(self, full: bool) -> str:
        old, new = self._old.base, self._new.base
        if len(old) != len(new):
            sides = zip((old, new), self._are_double, strict=True)
            texts = ([spell_number(value, is_double) for value in own] for own, is_double in sides)
            most = max(len(old), len(new)) if full else _FEW_VALUES
            return " → ".join(f"[{', '.join(first_few(own, most))}]" for own in texts)
        parts = [
            f"[{index}] " * (len(old) > 1) + self._numbers(a, b)
            for index, (a, b) in enumerate(zip(old, new, strict=True))
            if (a,) != (b,)
        ]
        return ", ".join(parts if full else first_few(parts, _FEW_VALUES))

    def _numbers(self, old: float, new: float) -> str:
        return " → ".join(spell_apart(old, new, self._are_double))

    def _scaling(self) -> str:
        diff = self._diff
        trees = {edit.old.number: edit.old for edit in diff.scaled}
        edited = {edit.at.old for edit in diff.scaled + diff.edits}
        others = (at for tree in trees.values() for at in tree.nodes if at not in edited)
        leaves = (leaf for at in others if not isinstance(leaf := self._old.contents[at], Split))
        rest = sum(any(weight for _, weight in leaf) for leaf in leaves)
        counts = len(self._old.trees), len(self._new.trees)
        factor = f"{diff.factor:.7g}"
        if math.isclose(diff.factor * counts[1], counts[0], rel_tol=1e-6):
            factor = f"{counts[0]}/{counts[1]}"
        text = f"{_trees({*trees})}: {_count(len(diff.scaled), 'leaf')} × {factor}"
        text += ", to within rounding"
        return text + f", but not {_count(rest, 'other leaf')}" * bool(rest)

    def _some_edits(self) -> Iterator[TreeLine]:
        """The rare kinds are listed, since one of those may be the mistake."""
        room = _EDITS
        for edits in sorted(grouped(self._diff.edits, lambda edit: edit.kind).values(), key=len):
            if len(edits) <= max(room, 1):
                room -= len(edits)
                yield from map(self._edit, edits)
                continue
            noun, how = _KINDS[edits[0].kind]
            largest = max(edits, key=self._distance)
            text = f"{_count(len(edits), noun)}{how} in {_trees({e.old.number for e in edits})}"
            lead = "the largest" if self._distance(largest) else "such as"
            yield TreeLine("~", f"{text}; {lead}: {self._edit(largest).text}", {})

    def _distance(self, edit: TreeEdit) -> float:
        a, b = self._old.contents[edit.at.old], self._new.contents[edit.at.new]
        if edit.kind == "leaf":
            return self._diff.leaf_gap(edit.at.old, edit.at.new)
        if edit.kind == "threshold" and isinstance(a, Split) and isinstance(b, Split):
            if isinstance(a.value, float) and isinstance(b.value, float):
                return gap if (gap := abs(a.value - b.value)) == gap else math.inf
        return 0

    def _edit(self, edit: TreeEdit) -> TreeLine:
        at, numbers = edit.at, (edit.old.number, edit.new.number)
        names = node_name(self._old, at.old), node_name(self._new, at.new)
        place = f"tree {numbers[0]}, {names[0]}"
        if numbers[0] != numbers[1] or names[0] != names[1]:
            place += f" (now {f'tree {numbers[1]}, ' * (numbers[0] != numbers[1])}{names[1]})"
        word = {"leaf": self._leaf, "branch": self._branch}.get(edit.kind, self._split)
        facts = {"tree": numbers[0], "node": self._old.ids[at.old], "edit": edit.kind}
        facts |= {"new_tree": numbers[1], "new_node": self._new.ids[at.new]}
        return TreeLine("~", f"{place}: {word(at)}", facts)

    def _split(self, at: Trail) -> str:
        a, b = self._old.contents[at.old], self._new.contents[at.new]
        assert isinstance(a, Split) and isinstance(b, Split)
        before = spell_split(a, self._old.is_double)
        if a._replace(if_missing=b.if_missing) == b:
            ways = "true → false" if a.if_missing else "false → true"
            return f"{spell_split(a, self._old.is_double, False)}, for a missing value: {ways}"
        if a._replace(value=b.value) != b:
            return f"{before} → {spell_split(b, self._new.is_double)}"
        if isinstance(a.value, tuple) and isinstance(b.value, tuple):
            ours, theirs, is_double = set(a.value), set(b.value), any(self._are_double)
            moved = (("gains", theirs - ours), ("loses", ours - theirs))
            said = [f"{verb} {spell_set(sorted(own), is_double)}" for verb, own in moved if own]
            return f"feature {a.feature} in {spell_set(a.value, is_double, 8)} {' and '.join(said)}"
        assert isinstance(a.value, float) and isinstance(b.value, float)
        return f"feature {a.feature} {a.comparison} {self._numbers(a.value, b.value)}"

    def _leaf(self, at: Trail) -> str:
        a, b = self._diff.leaves(at)
        targets = [[target for target, _ in leaf] for leaf in (a, b)]
        if targets[0] != targets[1]:
            texts = (
                ", ".join(f"{spell_target(f, t)}: {spell_number(w, f.is_double)}" for t, w in leaf)
                for f, leaf in ((self._old, a), (self._new, b))
            )
            return "leaf " + " → ".join(f"({text})" for text in texts)
        return "leaf " + ", ".join(
            ("" if has_one_score(self._old) else f"{spell_target(self._old, ours[0])}: ")
            + self._numbers(ours[1], theirs[1])
            for ours, theirs in zip(a, b, strict=True)
            if ours != theirs
        )

    def _branch(self, at: Trail) -> str:
        diff = self._diff
        before, after = _subtree(self._old, at.old), _subtree(self._new, at.new)
        if diff.is_swapped(at):
            is_same = self._old.contents[at.old] == self._new.contents[at.new]
            return f"{before if is_same else self._split(at)}; its two branches have changed places"
        if (held := diff.kept_side(at, 1)) is not None:
            other = _subtree(self._new, (self._new.no if held else self._new.yes)[at.new])
            return f"a new split above it, {after}, leads to {other} if {str(not held).lower()}"
        if (held := diff.kept_side(at, 0)) is not None:
            return f"{before} is gone; its {str(held).lower()} branch stays"
        return f"{before} → {after}"

    def _features(self) -> Iterator[str]:
        old, new = ({split.feature for split in f.splits} for f in (self._old, self._new))
        for label, features in (("no longer read", old - new), ("newly read", new - old)):
            if features:
                yield f"features {label}: {spell_ranges(features, 12)}"

    def _retrained(self) -> Iterator[str]:
        """Compare as wholes two forests whose trees have little in common."""
        forests = self._old, self._new
        uses = [Counter(split.feature for split in forest.splits) for forest in forests]
        if min(own.total() for own in uses) >= 100:  # or a share says little
            old, new = ({f: n / own.total() for f, n in own.items()} for own in uses)
            moved = sorted(old | new, key=lambda f: (-abs(old.get(f, 0) - new.get(f, 0)), f))
            shares = ((f, f"{old.get(f, 0):.1%}", f"{new.get(f, 0):.1%}") for f in moved[:3])
            if said := [f"feature {f} {a} → {b}" for f, a, b in shares if a != b]:
                yield f"the shares of the splits that moved most: {', '.join(said)}"
        if (ranges := list(map(_leaf_range, forests)))[0] != ranges[1]:
            yield f"leaves: {' → '.join(ranges)}"
        missing = [sum(split.if_missing for split in forest.splits) for forest in forests]
        if missing[0] != missing[1]:
            yield f"splits that hold for a missing value: {_from_to(*missing)}"
        kinds = [" ".join(sorted({s.comparison for s in f.splits})) or "none" for f in forests]
        if kinds[0] != kinds[1]:
            yield f"comparisons: {' → '.join(kinds)}"


def _leaf_range(forest: Forest) -> str:
    contents = (forest.contents[at] for tree in forest.trees for at in tree.nodes)
    weights = [w for leaf in contents if not isinstance(leaf, Split) for _, w in leaf]
    known = [weight for weight in weights if weight == weight] or [0.0]
    ends = (spell_number(end(known), forest.is_double) for end in (min, max))
    return f"from {' to '.join(ends)}" + " or NaN" * any(map(math.isnan, weights))


def _subtree(forest: Forest, at: int) -> str:
    content = forest.contents[at]
    if isinstance(content, Split):
        return spell_split(content, forest.is_double)
    return f"leaf {spell_leaf(forest, content)}"
