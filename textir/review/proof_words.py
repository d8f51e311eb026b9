"""What a proof adds to a report: words for its headline, and the places that lead its list."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from textir.errors import clip, first_few, plural
from textir.ir.tensor import Tensor
from textir.matching.changes import Change, NodeOrValue, nodes_among
from textir.matching.details import operators
from textir.proving.proof import Proof, Unproved
from textir.proving.wording import place_name
from textir.review.attempt import ProofAttempt
from textir.review.entries import Entry, Rank

#: More places than these are no exception to a proof.
_FEW_PLACES = 5
_NAMED_PLACES, _MOST_LEADING, _FEW_ODD = 2, 20, 3
#: Of a longer list of changes that a proof has cleared, half as many are shown.
LONG_LIST = 16


class ProofWords:
    """Places count only where some change lies outside them, so that the proof has cleared it.

    Otherwise, as after a fine-tune or one edit, "equivalent but for" would sound like approval.
    """

    def __init__(self, attempt: ProofAttempt, proof: Proof) -> None:
        self._proof, self._uncovered = proof, attempt.uncovered
        self._scope = " in the old outputs" * attempt.has_new_outputs
        places = [] if proof.reason else proof.unproved
        self._places_of: dict[NodeOrValue, set[int]] = {}
        self._ending_at: dict[Tensor | None, list[tuple[Tensor | None, int]]] = {}
        for number, place in enumerate(places):
            ours, theirs = attempt.original(place.old), attempt.original(place.new)
            self._ending_at.setdefault(theirs, []).append((ours, number))
            for item in attempt.items(place):
                self._places_of.setdefault(item, set()).add(number)
        # A scale or a new layout can be carried along, and then shows in nodes that did not change.
        changes = (c for c in attempt.result.changes if c.category != "cosmetic")
        caused = {number for change in changes for number in self._places(change)}
        self._strays = [p for n, p in enumerate(places) if n not in caused and p.old and p.new]
        if self._strays:
            self._uncovered = self._uncovered | attempt.first_changes_before(self._strays)
        edits = (c for c in attempt.result.changes if c.category == "computation" and c.nodes)
        has_cleared = any(map(self._is_cleared, edits))
        #: The places that the report speaks of.
        self.places = places if has_cleared else []
        #: Whether the proof accounts for all changes, or for all but a few places.
        self.is_close = proof.proved or proof.but_for_precision or self._are_few

    @property
    def _are_few(self) -> bool:
        return 0 < len(self.places) <= _FEW_PLACES

    def _places(self, change: Change) -> set[int]:
        """A node that reads something else lies just after its place."""
        items = (*change.old, *change.new) if change.kind != "interface" else ()
        found = self._holding(items)
        before = {*_operands(change.old), *(ours for ours, _ in change.feeds)}
        for tensor in (*_operands(change.new), *(theirs for _, theirs in change.feeds)):
            found.update(n for ours, n in self._ending_at.get(tensor, ()) if ours in before)
        return found

    def _is_cleared(self, change: Change) -> bool:
        return self._uncovered.isdisjoint((*change.old, *change.new)) and not self._places(change)

    def clears(self, entry: Entry) -> bool:
        """Whether the proof accounts for all that a line of the list is about."""
        if not self.is_close or self._strays or entry.rank in (Rank.UNPROVED, Rank.CALLERS):
            return False
        if entry.changes:
            return all(map(self._is_cleared, entry.changes))
        return self._uncovered.isdisjoint(entry.mentions) and not self._holding(entry.mentions)

    def _holding(self, items: Iterable[NodeOrValue]) -> set[int]:
        return {number for item in items for number in self._places_of.get(item, ())}

    def clause(self) -> str:
        """Return what follows the count of changes, if anything."""
        proof = self._proof
        if proof.proved:
            return f"proved equivalent{self._scope}"
        if proof.but_for_precision:
            return f"the same{self._scope} but for precision"
        if not self.places:
            return ""
        count = plural(len(self.places), "place")
        names = list(dict.fromkeys(place_name(replace(p, reason="")) for p in self.places))
        named = ", ".join(first_few(names, _NAMED_PLACES)).replace(", and ", " and ")
        if not self._are_few:
            return f"not proved equivalent in {count}: {named}"
        if proof.ignores_rounding:
            return f"the same{self._scope} but for precision and {count}: {named}"
        return f"proved equivalent{self._scope} but for {count}: {named}"

    def ordered(self, entries: list[Entry]) -> list[Entry]:
        """Put first the entries that lie in the places. Each of a few places gets at least one."""
        first: list[Entry] = []
        told: set[int] = set()
        for entry in entries if self.places else ():
            found = list(map(self._places, entry.changes)) or [self._holding(entry.mentions)]
            if entry.rank != Rank.COSMETIC and 2 * sum(map(bool, found)) > len(found):
                first.append(entry)
                told.update(*found)
        if self._are_few:
            first += [
                _entry(place) for number, place in enumerate(self.places) if number not in told
            ]
        elif len(first) > _MOST_LEADING:
            first = []
        for entry in first:
            entry.rank = Rank.UNPROVED
        rest = [entry for entry in entries if entry.rank != Rank.UNPROVED]
        odd = [entry for entry in rest if entry.rank == Rank.ODD]
        if self.is_close and (len(odd) > _FEW_ODD or len(rest) > LONG_LIST):
            for entry in odd if len(odd) > _FEW_ODD else ():  # they are harmless
                entry.rank = Rank.SINGLE
            rest.sort(key=_weight)
        return [*first, *rest]


def _operands(items: list[NodeOrValue]) -> Iterator[Tensor]:
    return (tensor for node in nodes_among(items) for tensor in node.inputs)


def _weight(entry: Entry) -> tuple[bool, bool, int]:
    """After the odd ones and the ends come those that say most of a rewrite: the most frequent."""
    is_first = entry.rank <= Rank.CALLERS
    return not is_first, entry.rank == Rank.COSMETIC, 0 if is_first else -entry.count


def _entry(place: Unproved) -> Entry:
    """For a place that no line of the list is about."""
    old, new = (operators(nodes) or "no node" for nodes in (place.old_nodes, place.new_nodes))
    text = clip(place.reason, 200) or f"not proved equal: {old} → {new}"
    entry = Entry("~", place_name(replace(place, reason="")), text, Rank.UNPROVED, count=0)
    entry.nodes = place.new_nodes[::-1]
    return entry
