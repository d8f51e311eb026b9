"""Texts that may say the merge of three source texts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from textir.git.three_way import merge_lines, plain_lines
from textir.grammar.document import BOM, Mistake
from textir.grammar.literals import STRING
from textir.grammar.writing.lines import Line
from textir.ir.graph import Graph
from textir.source.keeping import with_changes
from textir.source.reading import stored_source
from textir.source.text import Source
from textir.source.units import TABLE, Block, units_of

#: A remark is one word, and ends where a person's comment starts.
_WORD = re.compile(rf"#=[^#]*|#.*|{STRING}|[\w.]+|\s+|.")
_RANGE = re.compile(rf"({STRING})|\d+\.\.\d+")


def _words(line: str) -> list[Line]:
    words = list(map(Line, _WORD.findall(line)))
    for word in words:
        word.role = word.name = word.note = ""
        word.kind = "value" if word.startswith("#=") else ""  # of two remarks, ours will do
    return words


def _by_words(base: str, ours: str, theirs: str) -> str | None:
    """A statement is many nodes, so two edits of one line need not meet."""
    words, conflicts = merge_lines(*map(_words, (base, ours, theirs)))
    return None if conflicts else "".join(words)


def joined_source(texts: Sequence[str]) -> str | None:
    """Return the three texts joined as they are written, if no two edits meet."""
    base, ours, theirs = map(plain_lines, texts)
    lines, conflicts = merge_lines(base, ours, theirs, settle=_by_words)
    return None if conflicts else "\n".join(lines)


def _but_for_ranges(text: str) -> tuple[list[str], set[str]]:
    """Return a text's code without the ends of its ranges, and the lines of its table."""
    code, rows = [], set[str]()
    for unit in units_of(text).units:
        if unit.key == TABLE:
            rows = {
                row.code for part in unit.parts if isinstance(part, Block) for row in part.units
            }
        else:
            code.append(_RANGE.sub(lambda found: found[1] or "..", unit.code))
    return code, rows


def only_recounts(texts: Sequence[str]) -> bool:
    """Whether one side only changed the length of loops, so the other's edit serves each trip.

    It does not serve a new layer if it changed weights, which that layer's would have to follow.
    """
    (base, weights), *sides = map(_but_for_ranges, texts)
    return any(
        code == base and (rows <= weights or (rows > weights and others == weights))
        for (code, rows), (_, others) in (sides, sides[::-1])
    )


def source_drafts(merged: Graph, graphs: Sequence[Graph], texts: Sequence[str]) -> Iterator[str]:
    """Yield first those that keep the most of what both sides wrote."""
    if joined := joined_source(texts):
        yield joined
    base, ours, theirs = (text.removeprefix(BOM).replace("\r\n", "\n") for text in texts)
    with suppress(Mistake):
        yield with_changes(ours, base, theirs)
        yield with_changes(theirs, base, ours)
    model = merged.copy()
    model.layout, model.stored_as = None, stored_source(graphs[1]) or stored_source(graphs[2])
    yield Source(model).confirmed().print().text
