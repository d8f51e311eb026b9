"""Parsing a source text past syntax errors, by blanking each broken statement and trying again."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from textir.diagnostics import Diagnostic
from textir.grammar.document import Mistake
from textir.grammar.literals import unquote
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import GraphSyntax, Token
from textir.grammar.source.expander import Parsed
from textir.grammar.source.syntax import (
    AssignmentSyntax,
    ListSyntax,
    LoopSyntax,
    SourceSyntax,
    inner_parts,
)

_MOST_ERRORS = 25
_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
#: A name with its braces, as far as it has been typed.
LOOSE_NAME = rf"(?:[A-Za-z_](?:[\w.]|\{{[\w.,+ -]*+\}})*+|{_QUOTED})"
_PIECE = re.compile(rf"#[^\n]*+|(?<!\S)//(?! *\w+ *[-+*/%,:)\]])[^\n]*+|{LOOSE_NAME}|=>|<=|\n|\S")
_TARGETS = re.compile(rf"(?:^|[\]{{])\s*+((?:{LOOSE_NAME}|[\s,])++)[-+*/@]?=(?![=>])", re.MULTILINE)
_LINE = re.compile(r"\n([ \t]*+)([^\n]*+)")
_CONFLICT_MARKER = re.compile(r"[<=>|]{7}")
#: A sign that ends its line, and then a name or a label, which was taken for its operand.
_AFTER_BREAK = re.compile(
    rf"([-+*/@%=])[ \t\r]*(?:#[^\n]*)?\n\s*(?:(\[){LOOSE_NAME}\]|{LOOSE_NAME})[ \t]*\Z"
)


@dataclass(slots=True)
class BrokenStatement(AssignmentSyntax):
    """Stands in the tree for what could not be read. Its targets are those that it seems to set."""

    error: Diagnostic
    names: list[str]  # all that it mentions, as they are spelled

    def may_define(self, name: str) -> bool:
        patterns = (map(re.escape, re.split(r"\{.*?\}", unquote(each))) for each in self.names)
        return any(re.fullmatch(".*".join(parts), name) for parts in patterns)


def all_parts(syntax: Any) -> Iterator[Any]:
    """Yield a part of a source text and all that lies within it, each before its own parts."""
    waiting = [syntax]
    if isinstance(syntax, SourceSyntax):
        waiting = [*reversed(syntax.functions), syntax.graph]
    while waiting:
        yield (part := waiting.pop())
        waiting += reversed([*inner_parts(part)])


def parse_source(text: str) -> tuple[Parsed | None, list[BrokenStatement]]:
    """Return the syntax of what could be read, if any, and the statements that could not."""
    broken: list[BrokenStatement] = []
    while len(broken) < _MOST_ERRORS:
        try:
            parsed: Parsed = parse_syntax(text, "source")
            _refuse_run_on(parsed[0], text)
        except Mistake as mistake:
            error = mistake.diagnostic
        else:
            for statement in broken:
                _insert(statement, parsed[0])
            return parsed, broken
        span = _statement_around(text, error.start)
        if span is None:
            if not broken:  # else it is more likely an effect of the blanking
                broken.append(_broken(text, error.start, error.start, error))
            break
        broken.append(_broken(text, *span, error))
        text = text[: span[0]] + re.sub(r"[^\n]", " ", text[slice(*span)]) + text[span[1] :]
    return None, broken


def _refuse_run_on(syntax: SourceSyntax, text: str) -> None:
    """A line that ends in a sign takes the next statement's first name for its operand."""
    for part in all_parts(syntax):
        if isinstance(part, AssignmentSyntax):
            above = text.rfind("\n", 0, max(text.rfind("\n", 0, part.start), 0))
            found = _AFTER_BREAK.search(text, max(above, part.start - 400, 0), part.start)
            if found and (found[2] or text[part.start] in ",="):
                raise Mistake(f"expected a value after this '{found[1]}'", found.start())


def _broken(text: str, start: int, end: int, error: Diagnostic) -> BrokenStatement:
    lines = text[start:end]
    targets: list[Token | None] = [
        Token("NAME", name[0], start + found.start(1) + name.start())
        for found in _TARGETS.finditer(lines)
        for name in re.finditer(LOOSE_NAME, found[1])
        if "{" not in name[0]
    ]
    names = re.findall(LOOSE_NAME, lines)
    return BrokenStatement(start, end, None, targets, ListSyntax(start, end, []), error, names)


def _insert(statement: BrokenStatement, syntax: SourceSyntax) -> None:
    blocks = [part.body for part in all_parts(syntax) if isinstance(part, GraphSyntax | LoopSyntax)]
    if around := [block for block in blocks if block.start < statement.start < block.end]:
        around[-1].items.append(statement)
        around[-1].items.sort(key=lambda each: each.start)


def _statement_around(text: str, position: int) -> tuple[int, int] | None:
    """Return the span of the statement or the table's line at a place, if one is there."""
    line_start = text.rfind("\n", 0, position) + 1
    if _CONFLICT_MARKER.match(text, line_start):
        return line_start, (text + "\n").index("\n", line_start)
    start = statement_start(text, position)
    if start is None:
        return None
    end = position if text.startswith("}", position) else _statement_end(text, start, position)
    return (start, end) if text[start:end].strip() else None


def statement_start(text: str, position: int) -> int | None:
    """Return where the innermost statement at a place starts. The text before it must be sound."""
    opened: list[tuple[str, int | None]] = []  # each bracket, with its block's last statement
    previous, is_new_line = "", False
    for found in _PIECE.finditer(text):
        piece = found[0]
        if found.start() > position:
            break
        if piece == "\n" or piece.startswith(("#", "//")):
            is_new_line = is_new_line or piece == "\n"
            continue
        if opened and opened[-1][0] == "block" and piece != "}":
            goes_on = previous in tuple("+-*/@%=,") or piece in tuple("+-*/@%=,(<")
            if previous == "{" or (is_new_line and not goes_on):
                opened[-1] = ("block", found.start())
        if found.start() == position:
            break
        if piece in tuple("([<{"):
            is_block = previous in (")", ">", "weights") or previous.isdigit()
            opened.append(("block" if piece == "{" and is_block else piece, None))
        elif piece in tuple(")]>}") and opened:
            opened.pop()
        previous, is_new_line = piece, False
    return next((start for kind, start in reversed(opened) if kind == "block"), None)


def _statement_end(text: str, start: int, position: int) -> int:
    """Its brackets cannot be trusted, so it goes on for as long as the lines are indented more."""
    head = text[text.rfind("\n", 0, start) + 1 : start]
    indent, end = len(head) - len(head.lstrip()), len(text)
    for line in _LINE.finditer(text, position):
        if line[2].strip() and len(line[1]) <= indent and line[2][0] not in ")>]{":
            ends_loop = text.startswith("for ", start) and (len(line[1]), line[2][0]) == (
                indent,
                "}",
            )
            opens = text.count("{", start, line.start()) > text.count("}", start, line.start())
            if len(line[1]) == indent and line[2][0] == "}" and (ends_loop or opens):
                return line.end()
            end = line.start()
            break
    depth = 0
    for found in _PIECE.finditer(text, start, end):  # the block may end on the same line
        depth += (found[0] == "{") - (found[0] == "}")
        if depth < 0 and head.strip():
            return found.start()
    return end
