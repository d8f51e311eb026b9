"""Telling a person's comments in a text from the generated ones."""

from __future__ import annotations

import re
from contextlib import suppress

from textir.errors import plural, quoted
from textir.grammar.document import Mistake
from textir.grammar.format_line import find_format_line
from textir.grammar.literals import STRING
from textir.ir.graph import Graph

_COMMENT = re.compile(rf"{STRING}|((?:#|//)[^\r\n]*)")
_REMARK = re.compile(rf'({STRING})|[ \t]*#=(?:{STRING}|[^#"\r\n])*+(?!#)|#=(?:{STRING}|[^#"\r\n])*')


def without_remarks(text: str) -> str:
    return _REMARK.sub(lambda match: match[1] or "", text)


def _comments(text: str) -> list[str]:
    """In a source text `//` may divide, which only the parser can tell."""
    found = [comment for comment in _COMMENT.findall(text) if comment]
    if any(comment.startswith("//") for comment in found):
        from textir.grammar.reading.parser import parse_syntax

        with suppress(Mistake):
            return [token.text for token in parse_syntax(text, "source")[1]]
    return found


def comments_in(text: str) -> set[str]:
    """Return what a person has written in a text's comments."""
    found = _comments(without_remarks(text))
    return {c.lstrip("#/").strip() for c in found if not c.startswith("#:")} - {""}


def comments_left_out(graph: Graph, text: str) -> list[str]:
    """Say which comments of the text that `graph` was read from are not in `text`.

    Those of a flat text go with their nodes, unless it is written as source.
    """
    layout, document = graph.layout, getattr(graph.stored_as, "document", None)
    if layout and layout.has_comments:
        line = find_format_line(text)
        document = layout.document if layout.layers_domain or (line and line.is_source) else None
    if document is None:
        return []
    lost = sorted(comments_in(document.text) - comments_in(text))
    if not lost:
        return []
    listed = ", ".join(map(quoted, lost[:5])) + ", …" * (len(lost) > 5)
    return [f"left out {plural(len(lost), 'comment')} with no line to stand by: {listed}"]
