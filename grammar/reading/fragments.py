"""Pieces of the syntax that a person types into a command: a rule's nodes, literals and types."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from textir.errors import Error
from textir.grammar.document import Document, Mistake, stop_at
from textir.grammar.reading.builder import Builder
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.rule_syntax import RuleBlock
from textir.grammar.reading.syntax import GroupSyntax, Token
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.linking import LooseGraph
from textir.ir.value_type import ValueType
from textir.ir.walk import all_nodes

NUMPY_NAMES = {"float32": "float", "float64": "double"}


@contextmanager
def pointing_into(text: str) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        span = mistake.diagnostic.start, mistake.diagnostic.end
        excerpt = Document(text).excerpt(*(min(edge, len(text)) for edge in span))
        raise Error(f"{mistake}\n{excerpt}") from None


def unavailable(_: object) -> Any:
    raise Error("that cannot be typed here; use `edit`")


def build_nodes(document: Document, parsed: list[Any], comments: Sequence[Token] = ()) -> Graph:
    """Return parsed nodes as a graph in which the names that they only read have no producer."""
    builder = Builder(document, unavailable, None, stop_at, (parsed, list(comments)))
    nodes, linker = builder.nodes(GroupSyntax(0, len(document.text), parsed))
    graph = Graph()
    linker.parts[graph] = LooseGraph(nodes)
    linker.link(graph, {})
    for node in all_nodes(graph):
        node.loaded_domain = False  # it is new, so its domain gets imported
    return graph


def read_statements(text: str, start: int, end: int) -> tuple[RuleBlock, Document]:
    """Parse a span that holds one half of a rule, without its braces."""
    return RuleBlock(start, end, parse_syntax(text, "statements", start, end)[0]), Document(text)


def read_literal(text: str) -> Any:
    """Return an attribute's value."""
    if "".join(text.split()) == "[]":
        return []
    with pointing_into(line := f"value = {text}"):
        return Interpreter(Habits(), unavailable).attribute(parse_syntax(line, "attribute")[0])[0]


#: A dim between commas or brackets. Its own commas stand within parentheses.
_BARE_DIM = re.compile(r"(?<=[\[,])(?:[^][,()]|\((?:[^][()]|\([^][()]*\))*\))+(?=,[^[]*\]|\])")


def _quoted_if_arithmetic(dim: re.Match[str]) -> str:
    is_arithmetic = re.search(r"[-+*/%(]", dim[0]) and re.search("[A-Za-z_]", dim[0])
    return f'"{dim[0].strip()}"' if is_arithmetic else dim[0]


def read_type(text: str) -> ValueType:
    """It also takes a type as messages show it, without quotes around `past + seq`."""
    text = re.sub(r"^\w+", lambda word: NUMPY_NAMES.get(word[0], word[0]), text)
    text = text if '"' in text else _BARE_DIM.sub(_quoted_if_arithmetic, text)
    with pointing_into(text):
        found: ValueType = parse_syntax(text, "type")[0].type
    return found
