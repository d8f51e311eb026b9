"""Lines and diffs for a terminal, light or dark, with colour or without."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from textir.grammar.display.line_diff import LinePair
from textir.grammar.display.marked_line import MarkedLine

_RESET = "\x1b[0m"
#: Untinted text uses the terminal's own palette, which suits its background.
_PLAIN = {
    "comment": "2",
    "label": "2",
    "type": "36",
    "operator": "1;34",
    "attribute": "35",
    "keyword": "35",
    "number": "33",
    "string": "32",
    "dim": "2",
    "bold": "1",
    "error": "1;31",
    "warning": "1;33",
    "-": "31",
    "+": "32",
    "~": "33",
}
#: A tinted line sets both its colours, so it is readable even if the theme is guessed wrong.
_ROLES = ("", "comment", "label", "type", "operator", "attribute", "number", "string", "keyword")
_ON_TINT = {
    False: dict(zip(_ROLES, (253, 248, 248, 116, 153, 219, 222, 187, 219), strict=True)),
    True: dict(zip(_ROLES, (234, 241, 241, 23, 19, 90, 94, 236, 90), strict=True)),
}
_TINTS = {False: {"-": (52, 124), "+": (22, 28)}, True: {"-": (224, 217), "+": (194, 120)}}


def is_light_terminal() -> bool:
    theme = os.environ.get("TEXTIR_THEME", "").lower()
    return theme == "light" if theme else os.environ.get("COLORFGBG", "").endswith((";7", ";15"))


@dataclass(frozen=True)
class Screen:
    """What an output can show. Without colour, its methods add no escape sequences."""

    colour: bool = False
    width: int | None = None  # None leaves lines as they are
    light: bool = False

    def paint(self, text: str, role: str) -> str:
        """Colour text that is printable already."""
        return f"\x1b[{_PLAIN[role]}m{text}{_RESET}" if self.colour and role and text else text

    def code(self, text: str, sign: str = "", other: str | None = None, spare: int = 0) -> str:
        """Return a line of model text, after its `sign` in a diff; `spare` columns stay free."""
        gutter = sign and f"{sign} "
        line = MarkedLine(text, other)
        if self.width is not None:
            line.fit(max(self.width - len(gutter) - spare, 30))
        if not self.colour:
            return gutter + line.text
        if sign not in ("-", "+"):
            return gutter + "".join(self.paint(piece, role) for piece, role, _ in line.runs())
        tint, strong = _TINTS[self.light][sign]
        inks = _ON_TINT[self.light]
        pieces = [
            f"\x1b[0;1;38;5;{16 if self.light else 231};48;5;{strong}m{piece}"
            if marked
            else f"\x1b[0;38;5;{inks[role]};48;5;{tint}m{piece}"
            for piece, role, marked in ((gutter, "", False), *line.runs())
        ]
        return "".join(pieces) + _RESET

    def rows(
        self, rows: Sequence[LinePair], old: Sequence[str], new: Sequence[str]
    ) -> Iterator[str]:
        for row in rows:
            before = None if row.old is None else old[row.old]
            after = None if row.new is None else new[row.new]
            if before is not None and row.changed:
                yield self.code(before, "-", after)
            if after is not None:
                yield self.code(after, "+", before) if row.changed else self.code(after, " ")

    def hunks(
        self,
        rows: Sequence[LinePair],
        runs: Sequence[range],
        old: Sequence[str],
        new: Sequence[str],
    ) -> Iterator[str]:
        """Yield the `runs` of rows, with a mark for each gap between them."""
        for number, run in enumerate(runs):
            if number:
                yield self.paint("  ⋮", "dim")
            yield from self.rows(rows[run.start : run.stop], old, new)


def height(rows: Sequence[LinePair], runs: Sequence[range]) -> int:
    """Return how many lines `Screen.hunks` gives."""
    shown = (rows[index] for run in runs for index in run)
    doubled = sum(row.changed and row.old is not None and row.new is not None for row in shown)
    return sum(map(len, runs)) + doubled + len(runs) - 1
