"""The first line of a text: the format version and the file's habits."""

from __future__ import annotations

import re
from typing import NamedTuple

from textir.errors import quoted, suggestion
from textir.grammar.document import Document, Mistake
from textir.ir.habits import Habits
from textir.storage.guard import SOURCE_SUFFIX

FLAT, LAYERED, SOURCE = 1, 2, 3
LAYERS_DOMAIN = "layers"
STALE_TYPES = "stale-types"
_KINDS = {str(LAYERED): "layered", str(SOURCE): "source"}
_WORDS = [name.replace("_", "-") for name in Habits._fields]
_LEADING_COMMENT = re.compile(r"\s*+((?:#|//)[^\n]*+)", re.ASCII)
_START = re.compile(r"#:\s*textir\b")
_DOMAIN = re.compile(r"domain=(\w+)", re.ASCII)


class FormatLine(NamedTuple):
    """What a text's first line says, and where it is."""

    habits: Habits
    start: int
    layers_domain: str | None  # None for a flat text
    stale_types: bool = False
    is_source: bool = False


def spell_source_line(habits: Habits) -> str:
    return spell_format_line(habits).replace(str(FLAT), f"{SOURCE} source", 1)


def is_source_text(document: Document) -> bool:
    """The format line decides, or without one, the file's extension."""
    try:
        line = find_format_line(document.text)
    except Mistake as mistake:
        raise document.error(mistake.diagnostic) from None
    return line.is_source if line else document.name.lower().endswith(SOURCE_SUFFIX)


def spell_format_line(habits: Habits, layers_domain: str | None = None) -> str:
    words = [word for word, present in zip(_WORDS, habits, strict=True) if present]
    if layers_domain is None:
        return " ".join(["#: textir", str(FLAT), *words])
    if layers_domain != LAYERS_DOMAIN:
        words.append(f"domain={layers_domain}")
    return " ".join(["#: textir", str(LAYERED), "layered", *words])


def with_stale_types(text: str) -> str:
    """Return a layered or a source text whose format line has that word."""
    line = find_format_line(text)
    assert line
    if line.stale_types:
        return text
    kind = "source" if line.is_source else "layered"
    return text[: line.start] + text[line.start :].replace(kind, f"{kind} {STALE_TYPES}", 1)


def read_format_line(comment: str, start: int) -> FormatLine:
    """`start` is the line's offset."""
    version, *words = comment.partition("textir")[2].split() or [""]
    end, domain, stale_types = start + len(comment), None, False
    if not (version.isascii() and version.isdigit() and version.strip("0")):
        raise Mistake(f"expected a format version, as in '#: textir {FLAT}'", start, end)
    if kind := _KINDS.get(version):
        if words[:1] != [kind]:
            raise Mistake(f"format {version} starts with '#: textir {version} {kind}'", start, end)
        stale_types = STALE_TYPES in words
        words = [word for word in words[1:] if word != STALE_TYPES]
        if version == str(LAYERED):
            named = _DOMAIN.fullmatch(words[-1]) if words else None
            domain, words = (named[1], words[:-1]) if named else (LAYERS_DOMAIN, words)
    elif version != str(FLAT):
        message = f"this text is in format {version[:9]}, newer than {SOURCE}; upgrade textir"
        raise Mistake(message, start, end)
    for word in words:
        if word not in _WORDS:
            raise Mistake(f"unknown habit {quoted(word)}{suggestion(word, _WORDS)}", start, end)
    habits = Habits(*(word in words for word in _WORDS))
    return FormatLine(habits, start, domain, stale_types, version == str(SOURCE))


def find_format_line(text: str) -> FormatLine | None:
    """Only comments may stand above it."""
    position = int(text.startswith("\ufeff"))
    while match := _LEADING_COMMENT.match(text, position):
        if _START.match(match[1]):
            return read_format_line(match[1].rstrip(), match.start(1))
        position = match.end()
    return None
