"""A graph as HTML, for a notebook."""

from __future__ import annotations

from contextlib import suppress
from html import escape

from textir.api.layering import Layers
from textir.errors import Error, plural
from textir.files import to_text
from textir.grammar.display.line_diff import split_lines
from textir.grammar.display.markup import fragment, highlighted, safe
from textir.ir.graph import Graph
from textir.source.stand_ins import StandIns

#: A notebook keeps every output in its file, and shows one at each look.
_MOST_NODES, _MOST_LINES, _LONGEST = 20_000, 600, 400
_OPEN_LINES = 40


def graph_html(graph: Graph) -> str:
    parts = [f"<pre>{escape(repr(graph))}</pre>"]
    with suppress(Error):  # a graph that is still being built may have no text
        if len(graph.nodes) <= _MOST_NODES:
            if layers := Layers(graph):
                table = "\n".join(map(safe, repr(layers).split("\n")))
                parts.append(f"<details open><summary>Layers</summary><pre>{table}</pre></details>")
            with StandIns(twin := graph.copy()) as stand_ins:
                lines = split_lines(stand_ins.worded(to_text(twin, source=True)))
            parts.append(_text([line for line in lines if not line.startswith("#: textir")]))
    return fragment(parts)


def _text(lines: list[str]) -> str:
    shown = [
        highlighted(line[:_LONGEST]) + "…" * (len(line) > _LONGEST) for line in lines[:_MOST_LINES]
    ]
    if len(lines) > len(shown):
        shown.append(f"… {plural(len(lines) - len(shown), 'more line')}; `to_text` has all")
    is_open = " open" * (len(lines) <= _OPEN_LINES)
    text = "\n".join(shown)
    return f"<details{is_open}><summary>Source text</summary><pre>{text}</pre></details>"
