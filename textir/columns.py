"""Measuring and cutting printable text by the columns that it takes in a terminal.

wcwidth takes 40 ms to load, so it is imported only by a command that has use for it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def pad(text: str, room: int) -> str:
    return text + " " * (room - width(text))


def wrap(text: str, room: int) -> list[str]:
    """Break at spaces and hyphens, and within a name only if it is longer than a line."""
    import wcwidth

    return wcwidth.wrap(text, room, line_break="ascii")


def _fitting(graphemes: Iterable[str], room: int) -> Iterator[str]:
    for grapheme in graphemes:
        room -= width(grapheme)
        if room < 0:
            return
        yield grapheme


def head(text: str, room: int) -> str:
    """Return the longest start that fits. A letter stays with its accents."""
    from wcwidth import iter_graphemes

    return "".join(_fitting(iter_graphemes(text), room))


def tail(text: str, room: int) -> str:
    """Return the longest end that fits. A letter stays with its accents."""
    from wcwidth import iter_graphemes_reverse

    return "".join(reversed([*_fitting(iter_graphemes_reverse(text), room)]))


def cut_end(text: str, room: int) -> str:
    return text if width(text) <= room else f"{head(text, room - 1)}…"


def cut_start(text: str, room: int) -> str:
    return text if width(text) <= room else f"…{tail(text, room - 1)}"


def cut_middle(text: str, room: int) -> str:
    return text if width(text) <= room else f"{head(text, room // 2)}…{tail(text, room // 2 - 1)}"
