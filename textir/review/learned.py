"""The part of a review on the weights that nodes keep in attributes."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Any

from textir.analysis.keyed import grouped
from textir.analysis.trees.wording import describe_forests
from textir.errors import clip, plural
from textir.ir.walk import all_nodes
from textir.matching.changes import Change, Comparison
from textir.operators.learned import is_ensemble, learned_count, learned_names, tree_count
from textir.review.entries import Entry, Rank, some_of
from textir.review.forest_words import ForestWords, TreeLine, tree_counts
from textir.review.places import Places

_FEW = 4
_ACTIONS = {"+": "added", "-": "removed", "~": "changed"}


def _is_of_trees(change: Change) -> bool:
    return change.is_learned and is_ensemble(change.nodes[0])


def _lines(change: Change, full: bool) -> Iterator[TreeLine]:
    if change.trees is None or not change.trees.differs:
        return iter([TreeLine(change.sign, change.text, {})])
    return ForestWords(change.trees).lines(full)


def tree_details(change: Change) -> Iterator[dict[str, Any]]:
    """Yield JSON's keys for each line on a changed forest."""
    for sign, text, facts in _lines(change, full=True):
        yield {"action": _ACTIONS[sign], "detail": text, **facts}


def tree_lines(result: Comparison) -> Iterator[str]:
    """Yield the changes to trees, which a patch of their arrays does not show."""
    for change in (change for change in result.changes if change.trees):
        for sign, text, _ in _lines(change, full=False):
            yield f"{sign} {clip(change.where, 80)}: {text}"


class LearnedWords:
    """Words the changes to trees, scales and coefficients."""

    def __init__(self, result: Comparison, places: Places) -> None:
        self._places = places
        self._changes = [c for c in result.changes if c.is_learned and c.category == "weights"]
        self._nodes = [list(filter(learned_names, all_nodes(m))) for m in (result.old, result.new)]

    def summary(self, of_tensors: str) -> str:
        """Add to what the headline says of the stored tensors."""
        said = [part for part in (self._trees(), self._lists()) if part]
        if not said:
            return of_tensors
        if same := re.fullmatch(r"unchanged \((.*)\)", of_tensors):
            of_tensors = f"{same[1]} unchanged"
        said += [of_tensors] * (of_tensors != "none")
        if all(part.endswith(" unchanged") for part in said) and not self._changes:
            return f"unchanged ({', '.join(part.removesuffix(' unchanged') for part in said)})"
        return "; ".join(said)

    def _trees(self) -> str:
        old, new = (sum(map(tree_count, filter(is_ensemble, nodes))) for nodes in self._nodes)
        changes = [change for change in self._changes if _is_of_trees(change)]
        if not changes:
            return f"{plural(new, 'tree')} unchanged" if old or new else ""
        diffs = [change.trees for change in changes if change.trees]
        if any(change.sign == "~" and not change.trees for change in changes):
            return f"{tree_counts(old, new)}, with arrays that changed"
        lone = [(change.sign, tree_count(change.nodes[0])) for change in changes]
        added = sum(len(d.added) for d in diffs) + sum(n for sign, n in lone if sign == "+")
        removed = sum(len(d.removed) for d in diffs) + sum(n for sign, n in lone if sign == "-")
        changed = sum(len(diff.changed) for diff in diffs)
        edited = sum(len({edit.old.number for edit in diff.edits}) for diff in diffs)
        counts = {"the same": new - added - changed, "changed": edited}
        counts |= {"with scaled leaves": changed - edited, "new": added, "dropped": removed}
        parts = [f"{count:,} {label}" for label, count in counts.items() if count > 0]
        parts += ["other base values"] * any(not diff.has_same_base for diff in diffs)
        parts += ["read in another way"] * any(diff.rescored for diff in diffs)
        return f"{tree_counts(old, new)}: {', '.join(parts)}"

    def _lists(self) -> str:
        nodes = (node for node in self._nodes[1] if not is_ensemble(node))
        total = sum(len(learned_names(node)) for node in nodes)
        changes = [change for change in self._changes if not _is_of_trees(change)]
        if not changes:
            return f"{plural(total, 'attribute')} unchanged" if total else ""
        return f"{plural(len(changes), 'change')} in attributes"

    def entries(self, full: bool) -> Iterator[Entry]:
        """A model may have an ensemble for each tree, so many alike changes share a line."""
        groups = grouped(self._changes, id if full else _likeness).values()
        for group in sorted(groups, key=lambda group: not _is_of_trees(group[0])):
            if len(group) > _FEW:
                yield self._together(group)
                continue
            for change in group:
                layers = self._places.of_change(change)
                for sign, text, _ in _lines(change, full):
                    yield Entry(sign, clip(change.where, 80), text, Rank.SINGLE, [change], layers)

    def _together(self, group: list[Change]) -> Entry:
        first, node = group[0], group[0].nodes[0]
        if diffs := [change.trees for change in group if change.trees]:
            old, new = (
                describe_forests([d.old for d in diffs]),
                describe_forests([d.new for d in diffs]),
            )
            text = f"no tree is like an old one: {old} → {new}"
        elif first.sign == "~":
            text = f"{len(group):,}× other {clip(first.facts['attribute'])} in {clip(node.op)}"
        else:
            count = learned_count(change.nodes[0] for change in group)
            text = f"{len(group):,}× {clip(node.op)}, {plural(count, 'parameter')}"
        layers = [layer for change in group for layer in self._places.of_change(change)]
        place = some_of([clip(change.where, 80) for change in group], 1)
        return Entry(first.sign, place, text, Rank.REPEATED, group, layers, count=len(group))


def _likeness(change: Change) -> Hashable:
    if diff := change.trees:
        return change if diff.pairs or not diff.has_same_base else "replaced"
    if change.sign == "~" and "attribute" not in change.facts:
        return change
    return change.sign, change.nodes[0].op, change.facts.get("attribute")
