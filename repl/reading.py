"""Loading and printing a model for a person, without a session."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from textir.checking.data import oversized_data
from textir.errors import UNPRINTABLE
from textir.files import load, to_text
from textir.grammar.display.line_diff import split_lines
from textir.grammar.text import Inline
from textir.ir.graph import Graph
from textir.repl.console import Console


def read_model(console: Console, path: Path, weights: Path | None = None) -> Graph:
    """Load a model, and show the first few warnings about its text."""
    graph = load(path, weights=weights)
    if graph.layout:
        for warning in graph.layout.document.warnings[:5]:
            console.warn(graph.layout.document.describe(warning))
        for warning in islice(oversized_data(graph), 5):
            console.warn(f"{path}: {warning.description}")
    return graph


def show_text(
    console: Console,
    read: Callable[[], Graph],
    inline: Inline = None,
    layered: bool = False,
    source: bool = False,
) -> None:
    """Print a model: in colour for a terminal, and byte for byte for a pipe."""
    with console.working("print"):
        text = to_text(read(), inline=inline, layered=layered, source=source).removeprefix("\ufeff")
    screen = replace(console.screen, width=None)
    # A hand-written string may hold control characters, which a terminal must not get.
    if screen.colour or (sys.stdout.isatty() and UNPRINTABLE.search(text.replace("\n", ""))):
        console.lines(map(screen.code, split_lines(text)))
    else:
        sys.stdout.buffer.write(text.encode())
