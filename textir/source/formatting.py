"""Giving a source text the canonical layout. Only what lies between its tokens changes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from textir.errors import Error
from textir.grammar.document import Document, Mistake
from textir.grammar.format_line import spell_format_line
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import GraphSyntax, GroupSyntax, Token
from textir.grammar.source.syntax import LoopSyntax, inner_parts
from textir.grammar.text import read_document
from textir.grammar.writing.render import CONTINUATION, STEP
from textir.ir.habits import Habits
from textir.source.layout import wrapped
from textir.source.reading import code_of
from textir.source.signatures import header_lines, signature_lines
from textir.source.spacing import gaps, spelled


def formatted_source(document: Document) -> str:
    """Return the text in the canonical layout, having confirmed that its code is the same."""
    try:
        before = _SourceFormatter(document.text)
    except Mistake as mistake:
        raise document.error(mistake.diagnostic) from None
    text = "".join(line + document.newline for line in before.lines())
    with suppress(Mistake):
        if code_of(text) == code_of(document.text) and _SourceFormatter(text).said == before.said:
            return text
    raise Error(f"cannot format {document.name}: the text would not read back as the same code")


def _subgraphs(syntax: Any) -> Iterator[GraphSyntax]:
    for inner in inner_parts(syntax):
        yield from [inner] if isinstance(inner, GraphSyntax) else _subgraphs(inner)


class _SourceFormatter:
    """Lays out the spans of one text."""

    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, list[Token]()
        self._syntax, comments = parse_syntax(text, "source", tokens=self._tokens)
        self._starts = [token.start for token in self._tokens]
        self._words = list(map(spelled, self._tokens))
        self._gaps = list(gaps(self._tokens))
        #: By the token that they stand before. Those within a token are part of it.
        self._comments: dict[int, list[Token]] = {}
        for comment in comments:
            at = self._at(comment.start)
            if not at or self._tokens[at - 1].end <= comment.start:
                self._comments.setdefault(at, []).append(comment)
        #: All that formatting must keep.
        edges = [0, *self._comments, len(self._tokens)]
        self.said = (
            [self._joined(*span) for span in pairwise(edges)],
            [c.text.rstrip() for c in comments],
        )

    def _at(self, position: int) -> int:
        return bisect_left(self._starts, position)

    def _joined(self, start: int, stop: int) -> str:
        """Return some tokens on one line."""
        return "".join(self._gaps[at] + self._words[at] for at in range(start, stop)).lstrip(" ")

    def _is_commented(self, start: int, stop: int) -> bool:
        return any(at in self._comments for at in range(start + 1, stop))

    def lines(self) -> list[str]:
        syntax, lines = self._syntax, list[str]()
        if syntax.header.items:
            self._between(lines, 0, "")
            lines += self._header(self._at(syntax.header.end))
        self._definition(lines, syntax.graph, is_apart=False)
        for function in syntax.functions:
            self._definition(lines, function, is_apart=True)
        if table := syntax.table:
            start = self._at(table.start)
            self._between(lines, start, "", is_apart=True)
            lines += self._stretch(start, start + 2, "")
            self._block(lines, table, "", is_table=True)
        self._between(lines, len(self._tokens), "", is_last=True)
        return lines

    def _header(self, stop: int) -> list[str]:
        """The model's header is cut into lines as the layered text's is."""
        header = self._text[self._starts[0] : self._tokens[stop - 1].end]
        with suppress(Error):
            # Notes are read only under a format line.
            frame = Document(f"{spell_format_line(Habits())}\n{header} g () => () {{}}")
            lines = header_lines(read_document(frame))
            versions = (
                _SourceFormatter(f"{text} g () => () {{}}") for text in (header, "\n".join(lines))
            )
            if next(versions).said == next(versions).said:
                return lines
        return self._stretch(0, stop, "")

    def _between(
        self, lines: list[str], at: int, indent: str, is_apart: bool = False, is_last: bool = False
    ) -> None:
        """Add the comments before a token, and one blank line wherever the text has any."""
        position = self._tokens[at - 1].end if at else 0
        is_first = not at or self._tokens[at - 1].text == "{"
        for comment in [*self._comments.get(at, ()), None]:
            stop = comment.start if comment else (self._starts[at : at + 1] or [position])[0]
            line_ends = self._text.count("\n", position, stop)
            if comment and at and not line_ends:
                lines[-1] += f"  {comment.text.rstrip()}"
            else:
                if (is_apart or line_ends > 1) and not is_first and (comment or not is_last):
                    lines.append("")
                lines += [indent + comment.text.rstrip()] if comment else []
                is_first = is_apart = False
            position = comment.end if comment else stop

    def _stretch(self, start: int, stop: int, indent: str, may_wrap: bool = True) -> list[str]:
        """Lay out some tokens. Where a comment stands among them, a line ends."""
        edges = [start, *(at for at in range(start + 1, stop) if at in self._comments), stop]
        lines: list[str] = []
        for first, last in pairwise(edges):
            lead = indent + CONTINUATION * (first > start)
            if first > start:
                self._between(lines, first, lead, is_last=True)
            text = self._joined(first, last)
            lines += wrapped(text, lead) if may_wrap and "\n" not in text else [lead + text]
        return lines

    def _definition(self, lines: list[str], syntax: Any, is_apart: bool) -> None:
        """Add the graph or a function."""
        name, brace = self._at(syntax.name.start), self._at(syntax.body.start)
        start, ends = self._at(syntax.start), self._at(syntax.outputs.end)
        self._between(lines, start, "", is_apart)
        if start < name:
            lines += self._stretch(start, name, "")
            self._between(lines, name, "", is_last=True)
        lines += self._signature(syntax, name, ends)
        if ends < brace:
            self._between(lines, ends, "", is_last=True)
            lines += self._stretch(ends, brace, "")
        self._between(lines, brace, "", is_last=True)
        lines.append("{")
        self._block(lines, syntax.body, "")

    def _signature(self, syntax: Any, start: int, stop: int) -> list[str]:
        inputs, outputs = (self._entries(group) for group in (syntax.inputs, syntax.outputs))
        if self._is_commented(start, stop) or syntax.inputs.start == syntax.inputs.end:
            return self._stretch(start, stop, "")
        return signature_lines(self._joined(start, self._at(syntax.inputs.start)), inputs, outputs)

    def _entries(self, group: GroupSyntax[Any]) -> list[str]:
        """A comma after the last one is code too, and stays with it."""
        starts = [self._at(item.start) for item in group.items]
        return [self._joined(a, b - 1) for a, b in pairwise([*starts, self._at(group.end)])]

    def _block(
        self, lines: list[str], body: GroupSyntax[Any], indent: str, is_table: bool = False
    ) -> None:
        """Add all that follows a "{", up to its "}"."""
        inner = indent + STEP
        for item in body.items:
            start, stop = self._at(item.start), self._at(item.end)
            self._between(lines, start, inner)
            if isinstance(item, LoopSyntax):
                lines += self._stretch(start, self._at(item.body.start) + 1, inner)
                self._block(lines, item.body, inner)
            elif subgraphs := list(_subgraphs(item)):
                lines += self._with_subgraphs(start, stop, subgraphs, inner)
            else:
                lines += self._stretch(start, stop, inner, may_wrap=not is_table)
        self._between(lines, self._at(body.end) - 1, inner, is_last=True)
        lines.append(f"{indent}}}")

    def _with_subgraphs(
        self, start: int, stop: int, graphs: Sequence[GraphSyntax], indent: str
    ) -> list[str]:
        """Each attribute that is a subgraph starts a line."""
        inner, position = indent + STEP, self._at(graphs[0].start)
        while self._words[position - 1] != "<":
            position -= 1
        lines = self._stretch(start, position, indent)
        for graph in graphs:
            self._between(lines, position, inner, is_last=True)
            lines += self._stretch(position, self._at(graph.body.start) + 1, inner)
            self._block(lines, graph.body, inner)
            position = self._at(graph.end)
            while self._words[position] in ("]", ",") and position not in self._comments:
                lines[-1], position = lines[-1] + self._words[position], position + 1
        closing = self._words.index(">", position)
        if position < closing and not self._is_commented(position - 1, closing):
            lines[-1], position = f"{lines[-1]} {self._joined(position, closing)}", closing
        self._between(lines, position, inner, is_last=True)
        return lines + self._stretch(position, stop, indent)
