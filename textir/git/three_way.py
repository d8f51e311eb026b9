"""Joining two edits of one text. Unlike git's own, changes to neighbouring lines both apply."""

from __future__ import annotations

from collections.abc import Sequence

from textir.diff.lines import align
from textir.grammar.writing.lines import Line


class _Edits:
    """What one side did to each line of the base, and what it put between them."""

    def __init__(self, base: Sequence[Line], edited: Sequence[Line]) -> None:
        self.inserted: list[list[Line]] = [[] for _ in range(len(base) + 1)]  # before each line
        self.became: list[list[Line]] = [[] for _ in base]
        position = 0
        for old, new, _ in align(base, edited):
            if old is not None:
                position = old + 1
            if new is not None:
                (self.inserted[position] if old is None else self.became[old]).append(edited[new])


def _conflict(ours: list[Line], theirs: list[Line]) -> list[str]:
    return ["<<<<<<< ours", *ours, "=======", *theirs, ">>>>>>> theirs"]


def _are_separate_items(ours: list[Line], theirs: list[Line]) -> bool:
    """Whether two insertions define different names, so that both can stay."""
    names = [{line.name for line in lines} for lines in (ours, theirs)]
    return "" not in names[0] | names[1] and names[0].isdisjoint(names[1])


def merge_lines(
    base: Sequence[Line], ours: Sequence[Line], theirs: Sequence[Line]
) -> tuple[list[str], int]:
    """Return the joined lines, with markers around each conflict, and the number of those."""
    mine, other = _Edits(base, ours), _Edits(base, theirs)
    merged: list[str] = []
    conflicts = 0
    for index in range(len(base) + 1):
        choices: list[tuple[list[Line], list[Line], list[Line]]] = [
            ([], mine.inserted[index], other.inserted[index])
        ]
        if index < len(base):
            choices.append(([base[index]], mine.became[index], other.became[index]))
        for was, a, b in choices:
            if b in (a, was):
                merged += a
            elif a == was:
                merged += b
            elif not was and _are_separate_items(a, b):
                merged += a + b
            else:
                merged += _conflict(a, b)
                conflicts += 1
    return merged, conflicts
