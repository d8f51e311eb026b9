"""Telling a person's comments in a layered text from the generated ones."""

from __future__ import annotations

import re

from textir.errors import plural, quoted
from textir.grammar.literals import STRING
from textir.ir.graph import Graph

_COMMENT = re.compile(rf"{STRING}|((?:#|//)[^\r\n]*)")
_REMARK = re.compile(rf'({STRING})|[ \t]*#=(?:{STRING}|[^#"\r\n])*+(?!#)|#=(?:{STRING}|[^#"\r\n])*')


def without_remarks(text: str) -> str:
    return _REMARK.sub(lambda match: match[1] or "", text)


def comments_in(text: str) -> set[str]:
    """Return what a person has written in a text's comments."""
    found = (match[1] for match in _COMMENT.finditer(without_remarks(text)))
    return {c.lstrip("#/").strip() for c in found if c and not c.startswith("#:")} - {""}


def comments_left_out(graph: Graph, text: str) -> list[str]:
    """Say which comments of the layered or source text of `graph` are not in `text`."""
    layout, document = graph.layout, getattr(graph.stored_as, "document", None)
    if layout and layout.layers_domain and layout.has_comments:
        document = layout.document
    if document is None:
        return []
    lost = sorted(comments_in(document.text) - comments_in(text))
    if not lost:
        return []
    listed = ", ".join(map(quoted, lost[:5])) + ", …" * (len(lost) > 5)
    return [f"left out {plural(len(lost), 'comment')} with no line to stand by: {listed}"]
