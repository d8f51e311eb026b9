"""A source text as the statements that a patch speaks of."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from textir.grammar.format_line import find_format_line
from textir.grammar.literals import STRING
from textir.layered.comments import without_remarks
from textir.source.reading import code_of
from textir.source.units import GRAPH, HEADER, TABLE, Block, Unit, units_of

_COMMENT = re.compile(rf"({STRING})|(#[^\r\n]*)")
_NAME = re.compile(rf"{STRING}|(?<![\w.])[A-Za-z_](?:[\w.]|\{{[^{{}}]*\}}(?<=[\w]\}}))*")
_TARGETS = re.compile(rf'(?:\[(?:{STRING}|[^\]])*\])?((?:{STRING}|[^="<(])*)=')
_FORMAT_LINE = re.compile(r"^ *#: *textir\b.*", re.MULTILINE)
_RANGE = re.compile(r"\d+\.\.\d+")
END = "the end"


def _names_in(code: str) -> list[str]:
    return [name.removesuffix(".shape") for name in _NAME.findall(code)]


@dataclass(eq=False)
class Passage:
    """A statement, a signature, or a loop's first or last line, from the end of the line before."""

    text: str

    @cached_property
    def code(self) -> str:
        line = _FORMAT_LINE.search(self.text)
        return code_of(self.text) or (line[0].strip() if line else "")

    @cached_property
    def comments(self) -> list[str]:
        found = (match[2] for match in _COMMENT.finditer(without_remarks(self.text)))
        return [comment.rstrip() for comment in found if comment and comment != self.code]

    @property
    def said(self) -> str:
        """On one line, without comments."""
        bare = _COMMENT.sub(lambda match: match[1] or "", self.text)
        return " ".join(line.strip() for line in bare.split("\n")).strip() or self.code

    @property
    def lines(self) -> list[str]:
        text = without_remarks(self.text).removeprefix("\n")
        return [line.rstrip() for line in text.split("\n")]

    @cached_property
    def landmark(self) -> str:
        """What it is known by above a change, which a longer stack or other ends leave alone."""
        is_signature = "=>" in self.code and not self.targets
        return self.code.partition("(")[0] if is_signature else _RANGE.sub("..", self.code)

    @cached_property
    def names(self) -> list[str]:
        return _names_in(self.said)

    @cached_property
    def expression(self) -> str:
        """What follows its targets."""
        match = _TARGETS.match(self.said)
        return self.said[match.end() :] if match else self.said

    @cached_property
    def reads(self) -> list[str]:
        return _names_in(self.expression)

    @cached_property
    def targets(self) -> list[str]:
        match = _TARGETS.match(self.code)
        return _NAME.findall(match[1]) if match else []


def _stretches(unit: Unit) -> Iterator[tuple[str, bool]]:
    """Yield a unit's text in pieces, each with whether it is code."""
    yield unit.lead, False
    for part in unit.parts:
        if isinstance(part, str):
            yield part, True
            continue
        yield part.opening, False
        for inner in part.units:
            yield from _stretches(inner)
        yield part.closing, False
    yield unit.trail, False


def _passages(unit: Unit) -> list[Passage]:
    texts, has_code = [""], False
    for text, is_code in _stretches(unit):
        if has_code and not is_code and "\n" in text:
            end = text.index("\n")
            texts[-1] += text[:end]
            texts.append("")
            text, has_code = text[end:], False
        texts[-1] += text
        has_code |= is_code and bool(text)
    return [Passage(text) for text in texts if text]


def sections_of(text: str) -> dict[str, list[Passage]]:
    """Return the header, the graph, each function and the table. Joined, they are the text."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    whole = units_of(text)
    first, last = whole.units[0], whole.units[-1]
    first.lead = whole.opening + first.lead
    sections = {str(unit.key): _passages(unit) for unit in whole.units}
    if last.key == TABLE:
        rows = last.parts[1]
        assert isinstance(rows, Block)
        listed = [row.lead + row.text() + row.trail for row in rows.units]
        ends = f"{last.lead}{last.parts[0]}{rows.opening}", f"{rows.closing}}}{last.trail}"
        sections[TABLE] = [*map(Passage, (ends[0], *listed, ends[1]))]
    if line := find_format_line(text):  # which is more than a comment
        head = "".join(passage.text for passage in sections[HEADER])
        end = (head + "\n").index("\n", min(line.start, len(head)))
        sections[HEADER] = [Passage(piece) for piece in (head[:end], head[end:]) if piece]
    return sections | {END: [Passage(whole.closing)]}


def statements_by_function(text: str) -> dict[str, list[str]]:
    """Return the lines of each function, and under "" all the others, a statement on each."""
    found: dict[str, list[str]] = {}
    for name, passages in sections_of(text).items():
        lines = found.setdefault("" if name in (HEADER, GRAPH, TABLE, END) else name, [])
        for passage in passages:
            own = [line for line in passage.lines if line]
            is_wrapped = len(own) > 1 and not passage.comments and "=>" not in passage.code
            lines += [" ".join([own[0], *map(str.strip, own[1:])])] if is_wrapped else own
    return found
