"""A comparison for a reviewer: a verdict in four classes, and a list in order of concern."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from textir.analysis.layers.alike import stored_source
from textir.analysis.layers.layer import Layer
from textir.analysis.summary import interface, interface_change, size_change, weight_bytes
from textir.errors import clip, plural
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import CATEGORIES, Category, Change, Comparison
from textir.matching.weight_roles import is_weight
from textir.review.entries import Entry, Rank, fitting
from textir.review.graph_entries import GraphEntries, label_of
from textir.review.grouping import ChangeGroups
from textir.review.learned import LearnedWords
from textir.review.places import Places, spell, stack_member
from textir.review.weights.account import EXACT
from textir.review.weights.ledger import Ledger
from textir.review.weights.wording import WeightWords
from textir.review.whole_layers import working

_COSMETIC_WIDTH = 120


def _cosmetic_kind(change: Change) -> str:
    if change.gist.startswith("ir_version"):
        return change.gist.replace(":", "")
    return {"header": "header field", "doc": "metadata field"}.get(change.kind, change.gist)


def _weights(change: Change) -> list[tuple[Tensor | None, Tensor | None]]:
    """Return the stored values that a change of weights is about, before and after."""
    if change.rewired:
        return list(change.rewired.values())
    ends = (next(iter(items), None) for items in (change.old, change.new))
    old, new = (next(iter(i.outputs), None) if isinstance(i, Node) else i for i in ends)
    return [(old, new)]


class Review:
    """Sorts out a comparison. Nothing here depends on a format, and the models stay as they are."""

    def __init__(self, result: Comparison) -> None:
        self.result = result
        self.places, self._ledger = Places(result), Ledger(result)
        self._ends = result.fed.union(*(graph.outputs for graph in result.graphs))
        self._shown_by: dict[Tensor, Change] = {}
        changes = [change for change in result.changes if change.category != "cosmetic"]
        self._listed = [c for c in changes if not (c.is_learned or self._is_in_ledger(c))]
        self.learned = LearnedWords(result, self.places)
        self.weights = WeightWords(self._ledger, self.places, self._shown_by)
        self.categories: list[Category] = [c for c in CATEGORIES if self._has(c)]
        self.headline = {category: self._summary(category) for category in CATEGORIES}

    def _is_in_ledger(self, change: Change) -> bool:
        """Whether the account of the weights says all that this change does."""
        if change.category != "weights" and change.kind != "weight" and not change.rewired:
            return False
        shown: dict[Tensor, Change] = {}
        for old, new in _weights(change):
            old, new = (tensor and stored_source(tensor) for tensor in (old, new))
            account = new and self._ledger.accounts.get(new)
            if new is None:
                return old in self._ledger.dropped and not change.rewired
            if account and old and change.kind == "weight" and self._has_moved(old, new):
                # Only their name links the two, and the nodes that read them are listed.
                if account.status in EXACT:
                    change.counts_as, change.gist = "cosmetic", "stored constant"
                self._shown_by[new] = change
                return True
            if not account or account.status in EXACT or not account.old:
                return False
            if account.old.tensor is not old:
                return False
            if change.category != "weights" and account.status != "resized":
                return False
            shown[new] = change
        self._shown_by |= shown
        return True

    def _has_moved(self, old: Tensor, new: Tensor) -> bool:
        return is_weight(old) and old not in self._ends and self.result.has_moved(old, new)

    def _of(self, category: Category) -> list[Change]:
        return [change for change in self.result.changes if change.category == category]

    def _has(self, category: Category) -> bool:
        result = self.result
        if category == "cosmetic" and (result.renames or result.reordered or result.encoding):
            return True
        return bool(self._of(category)) or (category == "weights" and self.weights.differ)

    def computation(self, proved: str = "") -> str:
        """What was `proved` says more than where the changes are."""
        changes = self._of("computation")
        reshaped = list(dict.fromkeys(c.text for c in changes if c.is_learned))
        changes = [change for change in changes if not change.is_learned]
        homes = [] if proved else list(map(self._homes, changes))
        layers = [layer for found in homes for layer in found]
        place = f" in {spell(layers)}{' and elsewhere' * (not all(homes))}" if layers else ""
        counted = plural(len(changes), "change") + place if changes else "graph unchanged"
        return "; ".join([counted + f", {proved}" * bool(proved), *reshaped])

    def _summary(self, category: Category) -> str:
        result, changes = self.result, self._of(category)
        if category == "interface":
            said = interface_change(interface(result.old), interface(result.new))
            if not changes:
                return "unchanged"
            is_told = said != ["inputs and outputs unchanged"]
            return ", ".join(said) if is_told else plural(len(changes), "change")
        if category == "computation":
            return self.computation()
        if category == "weights":
            size = size_change(weight_bytes(result.old), weight_bytes(result.new))
            others = sum(change.category == "weights" for change in self._listed)
            said = [self.learned.summary(self.weights.summary())]
            said += [each.removeprefix("weights ") for each in size]
            if others:
                said[0] = said[0].replace("unchanged", "the same values")
                said.append(f"{plural(others, 'change')} in which are stored or read where")
            return "; ".join(said)
        return self._cosmetic(changes) or "none"

    def _homes(self, change: Change) -> list[Layer]:
        """Return its layers, or if it spans members of a stack and nothing else, those."""
        places = self.places
        if found := [layer for layer in places.of_change(change) if layer not in places.trunk]:
            return found
        nodes = filter(working(change).__contains__, change.nodes)
        members = [layer and stack_member(layer) for layer in map(places.of, nodes)]
        return list(filter(None, members)) if all(members) else []

    def _cosmetic(self, changes: list[Change]) -> str:
        result, parts = self.result, []
        if result.renamed:
            parts.append(f"{plural(result.renamed, 'node')} renamed")
        elif result.renames:
            parts.append(f"{plural(len(result.renames), 'name')} changed")
        if result.reordered:
            parts.append(f"{plural(result.reordered, 'node')} reordered")
        if len(changes) == 1:
            parts.append(clip(f"{label_of(changes[0])}: {changes[0].text}", 80))
        counts = Counter(map(_cosmetic_kind, changes if len(changes) > 1 else ()))
        parts[:0] = [what for what in counts if what.startswith("ir_version")]
        parts += [plural(n, what) for what, n in counts.items() if what not in parts]
        if result.encoding:
            parts.append("encoding" if parts else f"encoding ({'; '.join(result.encoding)})")
        shown = fitting(parts, _COSMETIC_WIDTH)
        more = f" and {plural(len(parts) - shown, 'more kind')}" * (shown < len(parts))
        return ", ".join(parts[:shown]) + more

    @cached_property
    def _grouping(self) -> ChangeGroups:
        return ChangeGroups(self.result, self._ledger)

    @cached_property
    def groups(self) -> list[list[Change]]:
        """The changes that are listed, each with those that are the same."""
        return self._grouping.of(self._listed)

    def entries(self, full: bool = False) -> list[Entry]:
        """Return the list, the odd ones first. With `full`, each weight and cosmetic is in it."""
        wording = GraphEntries(self.result, self.places, self._grouping)
        entries = wording.of(self.groups, self.weights.is_bulk)
        has_bulk = any(entry.rank == Rank.REPEATED for entry in entries)
        entries = [*self.weights.entries(has_bulk, full), *entries, *self.learned.entries(full)]
        for change in self._of("cosmetic") if full else ():
            text = clip(change.text, 400)
            entries.append(Entry(change.sign, label_of(change), text, Rank.COSMETIC, [change]))
        return sorted(entries, key=lambda entry: (entry.rank, entry.order))
