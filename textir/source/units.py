"""A source text as a tree of its statements, each with the comments that are its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import FunctionSyntax, GraphSyntax, GroupSyntax, ValueSyntax
from textir.grammar.source.syntax import AliasSyntax, AssignmentSyntax, LoopSyntax, inner_parts
from textir.source.reading import code_of

HEADER, GRAPH, TABLE = "the header", "the graph", "the weights"


@dataclass(eq=False)
class Block:
    """What stands between a pair of braces. Joined, its pieces are that text."""

    opening: str = ""  # the rest of the line of its "{"
    units: list[Unit] = field(default_factory=list)
    closing: str = ""  # from the end of the last unit's line to its "}"
    is_ordered: bool = True  # unlike the functions, and the lines of the table

    def text(self) -> str:
        pieces = [self.opening]
        for unit in self.units:
            pieces += [_after(pieces[-1], unit.lead) + unit.text(), unit.trail]
        return "".join([*pieces, _after(pieces[-1], self.closing)])


def _after(trail: str, lead: str) -> str:
    """Nothing may follow a comment on its line."""
    return "\n" + lead if trail.strip() and not lead.startswith(("\n", "\r\n")) else lead


@dataclass(eq=False)
class Unit:
    """A header, a graph, a function, the table, or one of their statements or lines."""

    key: Hashable  # what it is known by, even if it is changed
    parts: list[str | Block]
    lead: str = ""  # the spacing and the comment lines above it
    trail: str = ""  # the rest of its last line
    start: int = 0

    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text() for part in self.parts)

    @cached_property
    def code(self) -> str:
        return code_of(self.text())


def units_of(text: str) -> Block:
    """Split a text, or raise a Mistake. The header is the first unit, even if it is empty."""
    syntax = parse_syntax(text, "source")[0]
    parts = [syntax.header, syntax.graph, *syntax.functions, *filter(None, [syntax.table])]
    whole = _block(text, parts, 0, len(text))
    whole.units[0].key, whole.units[1].key, whole.is_ordered = HEADER, GRAPH, False
    if syntax.table:
        table, rows = whole.units[-1], syntax.table
        start = text.index("{", rows.start) + 1
        block = _block(text, rows.items, start, rows.end - 1)
        table.key, table.parts, block.is_ordered = (
            TABLE,
            [text[rows.start : start], block, "}"],
            False,
        )
    return whole


def _block(text: str, listed: Sequence[Any], start: int, end: int) -> Block:
    edges = [start, *(edge for item in listed for edge in (item.start, item.end)), end]
    gaps = [_split(text[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True)]
    units = [
        Unit(_key(item), _parts(text, item), before[1], after[0], item.start)
        for item, before, after in zip(listed, gaps, gaps[1:], strict=False)
    ]
    return Block(gaps[0][0], units, gaps[-1][1])


def _split(gap: str) -> tuple[str, str]:
    """Return what belongs to the line above a gap, and the rest."""
    line, end, rest = gap.partition("\n")
    if not end:
        return (gap, "") if gap.strip() else ("", gap)
    return (line[:-1], f"\r\n{rest}") if line.endswith("\r") else (line, end + rest)


def _bodies(syntax: Any) -> Iterator[GroupSyntax[Any]]:
    if isinstance(syntax, GraphSyntax | LoopSyntax):
        yield syntax.body
    else:
        for inner in inner_parts(syntax):
            yield from _bodies(inner)


def _parts(text: str, syntax: Any) -> list[str | Block]:
    parts: list[str | Block] = []
    position = syntax.start
    has_braces = "{" in text[syntax.start : syntax.end]
    for body in sorted(_bodies(syntax) if has_braces else (), key=lambda body: body.start):
        parts += [
            text[position : body.start + 1],
            _block(text, body.items, body.start + 1, body.end - 1),
        ]
        position = body.end - 1
    return [*parts, text[position : syntax.end]]


def _key(syntax: Any) -> Hashable:
    match syntax:
        case AssignmentSyntax() if syntax.label:
            return f"[{syntax.label.text}]"
        case AssignmentSyntax():
            return ", ".join(token.text if token else "" for token in syntax.targets)
        case LoopSyntax():
            return "for", *map(_key, syntax.body.items[:1])
        case FunctionSyntax():
            domains = (e.value for e in syntax.header.items if e.key.text in ("domain", "overload"))
            return ".".join([*(getattr(each, "value", "") for each in domains), syntax.name.value])
        case ValueSyntax() | AliasSyntax() if syntax.name:
            return syntax.name.value
    return None
