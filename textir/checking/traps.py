"""What the syntax takes without complaint, but does not mean what it seems to."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from textir.checking.places import origin_of
from textir.diagnostics import Diagnostic, error_at, warning_at
from textir.errors import clip
from textir.grammar.elements import spell_values
from textir.grammar.literals import STRING
from textir.grammar.origin import VALUES_MARK
from textir.ir.data import TensorData
from textir.ir.dtypes import BOOL, ELEMENT_TYPES
from textir.ir.graph import Graph
from textir.ir.origin import Origin
from textir.ir.walk import all_graphs, attribute_tensors

_STRING_OR_COMMENT = re.compile(rf"({STRING})|(?:#|//)[^\n]*+")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_WHOLE_NUMBERS = re.compile(r"\{[\s\d,-]*\}")
_TRICKY = {BOOL, *(code for code, element in ELEMENT_TYPES.items() if element.is_encoded)}


def traps(graph: Graph, text: str) -> Iterator[Diagnostic]:
    """Yield what is misleading in the text that `graph` was read from."""
    if "\\" in text:
        yield from escape_traps(text)
    for scope in all_graphs(graph):
        holders = [(c.origin, [c.data]) for c in scope.initializers if c.origin]
        previous_end = -1
        for node in scope.nodes:
            origin = origin_of(node)
            if (
                text[origin.start] == ","
                and previous_end >= 0
                and "\n" not in text[previous_end : origin.start]
            ):
                message = "a comma does not separate nodes; it omits the next one's first output"
                yield warning_at(message, origin.start, origin.start + 1)
            previous_end = origin.end
            if node.attrs and not node.bodies():
                holders.append((origin, [tensor.data for tensor in attribute_tensors(node.attrs)]))
        for origin, tensors in holders:
            readable = [d for d in tensors if d.inline and d.elem_type in _TRICKY and not d.fault()]
            if readable:
                yield from _literal_traps(readable, text[origin.start : origin.end], origin)


def escape_traps(text: str) -> Iterator[Diagnostic]:
    for match in _STRING_OR_COMMENT.finditer(text):
        if not match[1]:
            continue
        escapes = _ESCAPE.finditer(text, *match.span())
        if odd := next((escape for escape in escapes if escape[1].isalnum()), None):
            message = f'"{odd[0]}" is just the letter {odd[1]}; this syntax has no such escapes'
            yield warning_at(message, *odd.span())


def _literal_traps(tensors: list[TensorData], source: str, origin: Origin) -> Iterator[Diagnostic]:
    """Look at one item's bools, and at its types whose entries are bit patterns."""
    start, comment = origin.start, origin.values_comment
    literal = _WHOLE_NUMBERS.search(source)
    span = (start + literal.start(), start + literal.end()) if literal else (start, start + 1)
    encoded = [data for data in tensors if data.elem_type != BOOL and 0 < data.count <= 32]
    if comment and encoded:
        actual = " ".join(map(spell_values, encoded))
        if comment.text != f"{VALUES_MARK} {actual}":
            shown = clip(actual, 80)
            message = f"the values are {shown}; this comment is generated, so edit the braces"
            yield warning_at(message, comment.start, comment.end)
        return
    for data in tensors:
        element = ELEMENT_TYPES[data.elem_type]
        assert data.blob
        entries = np.frombuffer(data.blob.read(), element.entry)
        if data.elem_type == BOOL and (entries > 1).any():
            yield (error_at if data.typed else warning_at)("a bool is 0 or 1", *span)
        elif literal and element.is_float and element.bits >= 8 and data.count <= 32:
            # Small whole numbers are almost never meant as bit patterns.
            if 0 < entries.max(initial=0) < (1024 if element.bits == 16 else 8):
                index = int(np.flatnonzero(entries)[0])
                entry, value = entries[index], float(data.array().reshape(-1)[index])
                message = f"{element.name} {{{entry}}} is a bit pattern, the value {value:.1g}"
                message += f"; write {entry}.0 for {entry}"
                yield warning_at(re.sub(r"e-0(\d)", r"e-\1", message), *span)
