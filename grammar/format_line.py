"""The first line of a text: the format version and the file's habits."""

from __future__ import annotations

import re

from textir.errors import quoted, suggestion
from textir.grammar.document import Mistake
from textir.ir.habits import Habits

VERSION = 1
_WORDS = [name.replace("_", "-") for name in Habits._fields]
_START = re.compile(r"#:\s*textir\b")


def spell_format_line(habits: Habits) -> str:
    words = [word for word, present in zip(_WORDS, habits, strict=True) if present]
    return " ".join(["#: textir", str(VERSION), *words])


def is_format_line(comment: str) -> bool:
    return bool(_START.match(comment))


def read_format_line(comment: str, start: int) -> Habits:
    """Return the habits that the line lists. `start` is its offset, for errors."""
    version, *words = comment.partition("textir")[2].split() or [""]
    end = start + len(comment)
    if not (version.isascii() and version.isdigit() and version.strip("0")):
        raise Mistake(f"expected a format version, as in '#: textir {VERSION}'", start, end)
    if version != str(VERSION):
        message = f"this text is in format {version[:9]}, newer than {VERSION}; upgrade textir"
        raise Mistake(message, start, end)
    for word in words:
        if word not in _WORDS:
            raise Mistake(f"unknown habit {quoted(word)}{suggestion(word, _WORDS)}", start, end)
    return Habits(*(word in words for word in _WORDS))


def find_format_line(text: str) -> tuple[Habits, int] | None:
    """Return the habits and the line's offset. Only comments may stand above it."""
    position = int(text.startswith("\ufeff"))
    while match := _LEADING_COMMENT.match(text, position):
        if is_format_line(match[1]):
            return read_format_line(match[1].rstrip(), match.start(1)), match.start(1)
        position = match.end()
    return None


_LEADING_COMMENT = re.compile(r"\s*+((?:#|//)[^\n]*+)", re.ASCII)
