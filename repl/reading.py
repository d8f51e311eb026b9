"""Loading and printing a model for a person, without a session."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from textir.checking.data import oversized_data
from textir.errors import UNPRINTABLE, Error
from textir.files import check_target, is_source_path, is_text, load, to_text
from textir.grammar.display.line_diff import split_lines
from textir.grammar.text import Inline
from textir.ir.graph import Graph
from textir.repl.console import Console
from textir.repl.shared_options import TextForm
from textir.source.reading import stored_source


def read_model(console: Console, path: Path, weights: Path | None = None) -> Graph:
    """Load a model, and show the first few warnings about its text."""
    graph = load(path, weights=weights)
    if text := graph.layout or stored_source(graph):
        for warning in text.document.warnings[:5]:
            console.warn(text.document.describe(warning))
        for warning in islice(oversized_data(graph), 5):
            console.warn(f"{path}: {warning.description}")
    return graph


def check_form(path: Path, form: TextForm | None) -> None:
    """Refuse a path that a model cannot be saved to in this form, before any work is done."""
    check_target(path)
    if form == "source":
        if not is_source_path(path):
            raise Error(f"cannot write {path} as source: that is a form of text, NAME.onnxsrc")
    elif (form and is_source_path(path)) or (form == "layered" and not is_text(path)):
        raise Error(f"cannot write {path} {form}: that is a form of text, NAME.onnxtxt")


def text_in(graph: Graph, form: TextForm, inline: Inline = None) -> str:
    return to_text(graph, inline=inline, layered=form == "layered", source=form == "source")


def show_text(
    console: Console,
    read: Callable[[], Graph],
    inline: Inline = None,
    form: TextForm = "flat",
) -> None:
    """Print a model: in colour for a terminal, and byte for byte for a pipe."""
    with console.working("print"):
        text = text_in(read(), form, inline).removeprefix("\ufeff")
    screen = replace(console.screen, width=None)
    # A hand-written string may hold control characters, which a terminal must not get.
    if screen.colour or (sys.stdout.isatty() and UNPRINTABLE.search(text.replace("\n", ""))):
        console.lines(map(screen.code, split_lines(text)))
    else:
        sys.stdout.buffer.write(text.encode())
