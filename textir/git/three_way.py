"""Joining two edits of one text. Unlike git's own, changes to neighbouring lines both apply."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Sequence

from textir.grammar.display.line_diff import align
from textir.grammar.document import BOM
from textir.grammar.literals import STRING
from textir.grammar.writing.lines import Line

OURS, BETWEEN, THEIRS = "<<<<<<< ours", "=======", ">>>>>>> theirs"
#: The name before the `=` of a node or a weight.
_DEFINED = re.compile(rf"({STRING}|\w+)\s*=")


def plain_lines(text: str) -> list[Line]:
    """Return the lines of a text that need not be readable, each with a guess at its name."""
    lines = [Line(line) for line in re.split(r"\r?\n", text.removeprefix(BOM))]
    for line in lines:
        defined = _DEFINED.search(line[:300].partition("#")[0])
        is_comment = line.lstrip().startswith(("#", "//"))
        line.role, line.kind, line.note = "", "#" if is_comment else "item" * bool(defined), ""
        line.name = defined[1].strip('"') if defined else line * is_comment
    return lines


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
    return [OURS, *ours, BETWEEN, *theirs, THEIRS]


def _are_separate_items(ours: list[Line], theirs: list[Line]) -> bool:
    """Whether two insertions define different names, so that both can stay."""
    names = [{line.name for line in lines} for lines in (ours, theirs)]
    return "" not in names[0] | names[1] and names[0].isdisjoint(names[1])


def merge_lines(
    base: Sequence[Line],
    ours: Sequence[Line],
    theirs: Sequence[Line],
    disputed: Container[str] = (),
    *,
    settle: Callable[[str, str, str], str | None] = lambda *versions: None,
) -> tuple[list[str], int]:
    """Return the joined lines, with markers around each conflict, and the number of those.

    Any difference in a line whose name is `disputed` is a conflict. `settle` may join the three
    versions of a line that both sides changed.
    """
    mine, other = _Edits(base, ours), _Edits(base, theirs)
    merged: list[str] = []

    def is_disputed(line: Line) -> bool:
        return line.name in disputed and line.kind != "value"

    for index in range(len(base) + 1):
        choices = [(list[Line](), mine.inserted[index], other.inserted[index])]
        if index < len(base):
            choices.append(([base[index]], mine.became[index], other.became[index]))
        for was, a, b in choices:
            # Of a stretch that one side added, only the disputed lines get markers.
            if not was and not (a and b):
                for line in a + b:
                    sides = ([line], []) if a else ([], [line])
                    merged += _conflict(*sides) if is_disputed(line) else [line]
            elif a != b and any(map(is_disputed, a + b)):
                merged += _conflict(a, b)
            elif b in (a, was):
                merged += a
            elif a == was:
                merged += b
            elif not was and _are_separate_items(a, b):
                merged += a + b
            elif all(line.kind == "value" for line in a + b):
                merged += a and b and a  # only declared types
            elif was and a and b and (joined := settle(was[0], a[0], b[0])):
                merged.append(joined)
            else:
                merged += _conflict(a, b)
    return merged, merged.count(OURS)
