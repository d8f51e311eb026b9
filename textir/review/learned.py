"""The part of a review on the weights that nodes keep in attributes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from textir.errors import clip, plural
from textir.ir.walk import all_nodes
from textir.matching.changes import Change, Comparison
from textir.operators.learned import is_ensemble, learned_names, tree_count
from textir.review.entries import Entry, Rank
from textir.review.forest_words import ForestWords, TreeLine, tree_counts
from textir.review.places import Places

_ACTIONS = {"+": "added", "-": "removed", "~": "changed"}


def _lines(change: Change, full: bool) -> Iterator[TreeLine]:
    if change.trees is None:
        return iter([TreeLine(change.sign, change.text, {})])
    return ForestWords(change.trees).lines(full)


def tree_details(change: Change) -> Iterator[dict[str, Any]]:
    """Yield JSON's keys for each line on a changed forest."""
    for sign, text, facts in _lines(change, full=True):
        yield {"action": _ACTIONS[sign], "detail": text, **facts}


class LearnedWords:
    """Words the changes to trees, scales and coefficients."""

    def __init__(self, result: Comparison, places: Places) -> None:
        self._places = places
        self._changes = [c for c in result.changes if c.is_learned and c.category == "weights"]
        self._nodes = [list(filter(learned_names, all_nodes(m))) for m in (result.old, result.new)]

    def summary(self, of_tensors: str) -> str:
        """Add to what the headline says of the stored tensors."""
        said = [part for part in (self._trees(), self._lists()) if part]
        if not self._changes and said and of_tensors == "none":
            return f"unchanged ({', '.join(part.removesuffix(' unchanged') for part in said)})"
        if said and not self._changes and of_tensors.startswith("unchanged ("):
            rest = ", ".join(part.removesuffix(" unchanged") for part in said)
            return f"{of_tensors.removesuffix(')')}, {rest})"
        return "; ".join(said + [of_tensors] * (of_tensors != "none" or not said))

    def _trees(self) -> str:
        old, new = (sum(map(tree_count, filter(is_ensemble, nodes))) for nodes in self._nodes)
        changes = [change for change in self._changes if is_ensemble(change.nodes[0])]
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
        parts += ["other base values"] * any(diff.old.base != diff.new.base for diff in diffs)
        return f"{tree_counts(old, new)}: {', '.join(parts)}"

    def _lists(self) -> str:
        nodes = (node for node in self._nodes[1] if not is_ensemble(node))
        total = sum(len(learned_names(node)) for node in nodes)
        changes = [change for change in self._changes if not is_ensemble(change.nodes[0])]
        if not changes:
            return f"{plural(total, 'attribute')} unchanged" if total else ""
        return f"{plural(len(changes), 'change')} in attributes"

    def entries(self, full: bool) -> Iterator[Entry]:
        for change in self._changes:
            layers = self._places.of_change(change)
            for sign, text, _ in _lines(change, full):
                yield Entry(sign, clip(change.where, 80), text, Rank.SINGLE, [change], layers)

    def plain_lines(self) -> Iterator[str]:
        """Yield the changes to trees, which a patch of their arrays does not show."""
        for change in (change for change in self._changes if change.trees):
            lines = _lines(change, full=False)
            yield from (f"{sign} {clip(change.where, 80)}: {text}" for sign, text, _ in lines)
