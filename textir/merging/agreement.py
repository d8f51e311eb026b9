"""What proofs about the three versions say that their merge must compute."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache

from textir.errors import first_few
from textir.ir.graph import Graph
from textir.merging.conflict import Conflict
from textir.merging.joining import Joined
from textir.merging.version import INPUT, OUTPUT, Key, Version
from textir.merging.version_proofs import KeyedPlace, VersionProver, WeightFinder
from textir.proving.wording import place_name

_PLACES = 3
_TWICE = "both sides made the same change, each in its own way, and the merge may differ from both"


class Agreement:
    """A side that is equivalent to the base, or to the other side, must add nothing to it."""

    def __init__(self, joined: Joined, find_weight: WeightFinder) -> None:
        self._joined = joined
        self._prover = VersionProver(joined, find_weight)
        self._between = cache(self._prover.prove)
        self._given_up = ""

    @property
    def remarks(self) -> list[str]:
        reason = self._given_up or "that would take too long" * self._prover.was_late
        return [f"the merge was not checked by proof: {reason}"] * bool(reason)

    def _equivalents(self) -> Iterator[tuple[Version, Version, Version]]:
        """Yield two versions that are proved equivalent, and the side that the merge must equal."""
        base, ours, theirs = self._joined.versions
        sides = [(base, ours, theirs), (base, theirs, ours)]
        if not self._joined.edits[0].replaced:  # a rewrite is likelier to be one than a fine-tune
            sides.reverse()
        for old, new, wanted in (*sides, (ours, theirs, ours)):
            if self._prover.prove(old, new, finds_places=False).proof:
                yield old, new, wanted
                if _interface(old) == _interface(new):
                    return  # the rest follows

    def conflicts(self, merged: Graph) -> list[Conflict]:
        """A proof that is given up is no reason against a merge, only for a remark."""
        ours, theirs = self._joined.edits
        if not (ours and theirs) or ours.equals(theirs):
            return []  # the merge is one of the sides
        is_settled = False
        for old, new, wanted in self._equivalents():
            proof, places = self._prover.prove(wanted, merged, within=(old, new))
            is_settled, self._given_up = True, proof.reason or self._given_up
            if proof or proof.reason:
                continue
            if old is not self._joined.base:
                return [self._conflict(_TWICE, places, "take either side")]
            said = f"{new.side} computes the same as the base, but the merge may differ from"
            advice = f"take {wanted.side}, and make the other edit again"
            return [self._conflict(f"{said} {wanted.side}", places, advice)]
        return [] if is_settled else self._done_twice(merged)

    def _done_twice(self, merged: Graph) -> list[Conflict]:
        """Sides that differ in some places must still get their way where they agree."""
        base, ours, theirs = self._joined.versions
        apart = self._between(ours, theirs).places
        disputed = {key for place in apart for key in place.old | place.new}

        def is_agreed(nodes: set[Key]) -> bool:
            return bool(nodes) and disputed.isdisjoint(nodes)

        def has_own_way(side: Version, other: Version) -> bool:
            changes = (p.new for p in self._between(base, side).places if is_agreed(p.new))
            return any(
                side.steps[key] != other.steps.get(key) or side.form(key) != other.form(key)
                for nodes in changes
                for key in nodes
            )

        if not (apart and has_own_way(ours, theirs) and has_own_way(theirs, ours)):
            return []
        found = self._prover.prove(ours, merged, within=(theirs,)).places
        places = [place for place in found if is_agreed(place.old)]
        return [self._conflict(_TWICE, places, "keep only one of the two")] if places else []

    def _conflict(self, said: str, places: list[KeyedPlace], advice: str) -> Conflict:
        names = first_few(list(dict.fromkeys(place_name(each.place) for each in places)), _PLACES)
        where = f"at {', '.join(names)}" if names else "in its rounding"
        nodes = [key for place in places for key in place.old]
        steps = (v.steps[key] for v in self._joined.versions for key in nodes if key in v.steps)
        operands = (value for step in steps for value in step.inputs)
        return Conflict(f"{said} {where}; {advice}", (*nodes, *operands))


def _interface(version: Version) -> dict[Key, Hashable]:
    ends = ((key, step) for key, step in version.steps.items() if step.op in (INPUT, OUTPUT))
    return {key: step.attrs["type"] if step.op == INPUT else None for key, step in ends}
