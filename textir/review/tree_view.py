"""A model's layers as a tree in which each row says how it changed. Alike rows are one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from textir.analysis.keyed import grouped
from textir.analysis.layers.alike import spell_names
from textir.analysis.layers.layer import Layer
from textir.review.entries import Entry, Rank
from textir.review.places import stem
from textir.review.review import Review
from textir.review.weights.account import EXACT


@dataclass
class TreeRow:
    """Some sibling layers that changed in the same way."""

    name: str
    kind: str
    count: int
    #: "added", "removed", "changed", "weights" if only those changed, or nothing.
    status: str
    entries: list[Entry]  # those about the first of the layers, or within it
    children: list[TreeRow] = field(default_factory=list)

    @property
    def is_odd(self) -> bool:
        return any(entry.rank <= Rank.ODD for entry in self.entries)


class TreeView:
    """`rows` are the outermost layers."""

    def __init__(self, review: Review, entries: list[Entry]) -> None:
        self._within: dict[Layer, dict[Entry, None]] = {}
        self._whole: dict[Layer, str] = {}
        self._tuned: set[Layer] = set()
        self._added: dict[str, list[Layer]] = {}
        known = {layer.path: layer for layer in review.places.root.walk()}
        for entry in (entry for entry in entries if entry.rank != Rank.COSMETIC):
            for layer in dict.fromkeys(entry.layers):
                if entry.is_whole_layers:
                    self._whole[layer] = "added" if entry.sign == "+" else "removed"
                    if layer.parent and layer.path not in known:
                        self._added.setdefault(layer.parent.path, []).append(layer)
                for outer in layer.outwards():
                    for each in (outer, known.get(outer.path, outer)):
                        self._within.setdefault(each, {})[entry] = None
        for account in review.weights.accounts:
            if account.status not in (*EXACT, "unread"):
                self._tuned.update(
                    x for y in review.weights.layers_of(account) for x in y.outwards()
                )
        self.rows = self._rows(review.places.root) if review.places.found else []

    def _status(self, layer: Layer) -> str:
        entries = self._within.get(layer, {})
        if any(c.category != "weights" for entry in entries for c in entry.changes):
            return self._whole.get(layer, "changed")
        return "weights" if layer in self._tuned or entries else ""

    def _look(self, layer: Layer) -> Hashable:
        return stem(layer), *((self._status(x), *self._within.get(x, ())) for x in layer.walk())

    def _rows(self, parent: Layer) -> list[TreeRow]:
        alike = grouped((*parent.children, *self._added.get(parent.path, ())), self._look)
        return [
            TreeRow(
                spell_names(layer.parts[-1] for layer in layers),
                layers[0].kind,
                len(layers),
                self._status(layers[0]),
                list(self._within.get(layers[0], ())),
                [] if layers[0] in self._whole else self._rows(layers[0]),
            )
            for layers in alike.values()
        ]
