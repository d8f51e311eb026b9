"""What a proof adds to a report: words for its headline, and the places that lead its list."""

from __future__ import annotations

from dataclasses import replace

from textir.errors import clip, first_few, plural
from textir.matching.changes import Change, NodeOrValue
from textir.matching.details import operators
from textir.proving.proof import Proof, Unproved
from textir.proving.wording import place_name
from textir.review.attempt import ProofAttempt
from textir.review.entries import Entry, Rank

#: More places than these are no exception to a proof.
_FEW_PLACES = 5
_NAMED_PLACES, _MOST_LEADING = 2, 20


class ProofWords:
    """Places count only where some change lies outside them, so that the proof has cleared it.

    Otherwise, as after a fine-tune or one edit, "equivalent but for" would sound like approval.
    """

    def __init__(self, attempt: ProofAttempt, proof: Proof) -> None:
        self._proof = proof
        places = [] if proof.reason else proof.unproved
        self._places_of: dict[NodeOrValue, set[int]] = {}
        for number, place in enumerate(places):
            for item in attempt.items(place):
                self._places_of.setdefault(item, set()).add(number)
        edits = (c for c in attempt.result.changes if c.category == "computation" and c.nodes)
        has_cleared = any(not self._places(change) for change in edits)
        #: The places that the report speaks of.
        self.places = places if has_cleared else []
        #: Whether the proof accounts for all changes, or for all but a few places.
        self.is_close = proof.proved or proof.but_for_precision or self._are_few

    @property
    def _are_few(self) -> bool:
        return 0 < len(self.places) <= _FEW_PLACES

    def _places(self, change: Change) -> set[int]:
        items = (*change.old, *change.new) if change.kind != "interface" else ()
        return {number for item in items for number in self._places_of.get(item, ())}

    def clause(self) -> str:
        """Return what follows the count of changes, if anything."""
        proof = self._proof
        if proof.proved:
            return "proved equivalent"
        if proof.but_for_precision:
            return "the same but for precision"
        if not self.places:
            return ""
        count = plural(len(self.places), "place")
        names = list(dict.fromkeys(place_name(replace(p, reason="")) for p in self.places))
        named = ", ".join(first_few(names, _NAMED_PLACES)).replace(", and ", " and ")
        if not self._are_few:
            return f"not proved equivalent in {count}: {named}"
        if proof.ignores_rounding:
            return f"the same but for precision and {count}: {named}"
        return f"proved equivalent but for {count}: {named}"

    def ordered(self, entries: list[Entry]) -> list[Entry]:
        """Put first the entries that lie in the places. Each of a few places gets at least one."""
        leading: list[tuple[int, Entry]] = []
        told: set[int] = set()
        for entry in entries if self.places else ():
            found = [places for change in entry.changes if (places := self._places(change))]
            if entry.rank != Rank.COSMETIC and 2 * len(found) > len(entry.changes):
                leading.append((min(map(min, found)), entry))
                told.update(*found)
        if not self._are_few:  # the odd ones out then say more than the order of running
            first = [entry for _, entry in leading] * (len(leading) <= _MOST_LEADING)
        else:
            untold = ((n, place) for n, place in enumerate(self.places) if n not in told)
            leading += [(number, _entry(place)) for number, place in untold]
            first = [entry for _, entry in sorted(leading, key=lambda each: each[0])]
        for entry in first:
            entry.rank = Rank.UNPROVED
        rest = [entry for entry in entries if entry.rank != Rank.UNPROVED]
        if self.is_close:  # an odd change that is proved harmless is no longer odd
            for entry in (entry for entry in rest if entry.rank == Rank.ODD):
                entry.rank = Rank.SINGLE
            rest.sort(key=_weight)
        return [*first, *rest]


def _weight(entry: Entry) -> tuple[bool, bool, int]:
    """After the ends come the changes that say most about a rewrite: the most frequent."""
    is_first = entry.rank == Rank.CALLERS
    return not is_first, entry.rank == Rank.COSMETIC, 0 if is_first else -entry.count


def _entry(place: Unproved) -> Entry:
    """For a place that no line of the list is about."""
    old, new = (operators(nodes) or "no node" for nodes in (place.old_nodes, place.new_nodes))
    text = clip(place.reason, 200) or f"not proved equal: {old} → {new}"
    entry = Entry("~", place_name(replace(place, reason="")), text, Rank.UNPROVED, count=0)
    entry.nodes = place.new_nodes[::-1]
    return entry
