"""Parsing and printing whole models."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from textir.diagnostics import Reporter, ignore
from textir.errors import Error
from textir.grammar.document import BOM, Document, Mistake, stop_at
from textir.grammar.format_line import spell_format_line, with_stale_types
from textir.grammar.writing.items import Item, walk
from textir.grammar.writing.keep_layout import LayoutKeeper
from textir.grammar.writing.lines import Line, Segment, joined, lines_of, pieces_of
from textir.grammar.writing.packed import PackedPrinter
from textir.grammar.writing.printer import Printer
from textir.grammar.writing.render import Renderer
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.origin import Layout
from textir.ir.walk import bulk_allocation
from textir.storage.reader import ExternalResolver
from textir.storage.weights import WeightResolver

Inline = int | Literal["all"] | None
Render = Callable[[Renderer, Item], str]


class Printed(NamedTuple):
    """A model's text, with what it takes to save it."""

    text: str
    weights: dict[str, Blob]  # what the text refers to, by digest
    encoding: str = "utf-8"


def no_weights(digest: str) -> Blob:
    raise Error("this text has no folder to find its weights in; use textir.load")


def read_document(
    document: Document,
    weights: WeightResolver = no_weights,
    external: ExternalResolver | None = None,
    report: Reporter = stop_at,
) -> Graph:
    """Return a text's model. Errors that leave the rest readable go to `report`."""
    from textir.grammar.reading.builder import Builder  # printing alone does not need lark

    with bulk_allocation():
        try:
            return Builder(document, weights, external, report).model()
        except Mistake as mistake:
            raise document.error(mistake.diagnostic) from None


def remember_form(graph: Graph) -> None:
    """Record how each item prints now, so that a later print can tell which have changed.

    The graph must be as it was read. Without this call, that print reads the text again.
    """
    layout = graph.layout
    if layout is not None and layout.hand_written is None and not layout.layers_domain:
        with bulk_allocation():
            _record_form(graph, layout)


def _record_form(untouched: Graph, layout: Layout) -> None:
    """`untouched` is the graph of `layout`, or comes from another reading of the same text."""
    assert untouched.layout
    try:
        model = _printer(untouched, None, layout.layers_domain).model(untouched)
    except Error:
        layout.hand_written = False  # it was read with mistakes
        return
    hand_written = layout.has_comments or bool(layout.layers_domain)
    hand_written = hand_written or _canonical(untouched, model) != layout.document.text
    if hand_written:
        counterparts = dict(zip(untouched.layout.origins, layout.origins, strict=True))
        for item in walk(model):
            if item.origin:
                item.origin = counterparts[item.origin]
                item.origin.printed = item
    layout.hand_written = hand_written  # last, so that Ctrl-C leaves it undecided


def recover_form(layout: Layout) -> None:
    """Do what `remember_form` does, for a graph that may have been changed since it was read."""
    if layout.hand_written is None:
        # A weight prints as its digest, so no file is needed.
        _record_form(read_document(Document(layout.document.text), report=ignore), layout)


def _render(renderer: Renderer, model: Item) -> str:
    return renderer.model(model)


def _canonical(graph: Graph, model: Item, render: Render = _render) -> str:
    """Lay the items out afresh. A text without a format line gets one only if it needs it."""
    layout = graph.layout
    renderer = Renderer()
    text = render(renderer, model)
    if layout is not None and not layout.has_format_line:
        if not renderer.needs_format_line:
            return text
        if "#:" in layout.document.text:
            text = render(Renderer(defuse=True), model)
    return f"{spell_format_line(graph.habits)}\n{text}"


def formatted(graph: Graph) -> Printed:
    """Return the canonical layout of a model read from a text, with that text's line ends."""
    assert graph.layout
    if domain := graph.layout.layers_domain:
        printed = print_packed(graph, domain, canonical=True)
        if graph.layout.stale_types:
            printed = printed._replace(text=with_stale_types(printed.text))
    else:
        printed = print_model(graph, canonical=True)
    return printed._replace(text=printed.text.replace("\n", graph.layout.document.newline))


def inline_limit(inline: Inline) -> int | None:
    if not (inline in (None, "all") or (isinstance(inline, int) and inline >= 0)):
        raise Error('inline is a number of elements, or "all"')
    return sys.maxsize if inline == "all" else inline


def _printer(
    graph: Graph,
    inline: Inline,
    layers_domain: str | None = None,
    remarks: Mapping[object, str] | None = None,
) -> Printer:
    limit = inline_limit(inline)
    if layers_domain is None:
        return Printer(graph.habits, limit)
    return PackedPrinter(graph.habits, limit, layers_domain, remarks)


def _lay_out(graph: Graph, printer: Printer, canonical: bool, render: Render) -> tuple[str, str]:
    """Return the text and its encoding. The last call of `render` gave all but the format line."""
    layout, domain = graph.layout, printer.layers_domain
    keeps = not canonical and layout is not None and layout.layers_domain == domain
    if keeps and layout and domain:
        recover_form(layout)
    model = printer.model(graph)
    if domain and not keeps:
        defuse = layout is not None and not layout.has_format_line
        text = render(Renderer(defuse=defuse), model)
        return f"{spell_format_line(graph.habits, domain)}\n{text}", "utf-8"
    if layout is None or not keeps:
        return _canonical(graph, model, render), "utf-8"
    document = layout.document
    if layout.has_comments:
        recover_form(layout)
    if not layout.hand_written:
        text = _canonical(graph, model, render)
        if text != document.text:
            recover_form(layout)
        if not layout.hand_written:
            return text, document.encoding
    keeper = LayoutKeeper(document)
    text = render(keeper, model)
    if keeper.needs_format_line and not layout.has_format_line:
        if "#:" in document.text:
            return _canonical(graph, model, render), "utf-8"
        mark = BOM if text.startswith(BOM) else ""
        text = mark + spell_format_line(graph.habits) + document.newline + text.removeprefix(BOM)
    return text, document.encoding


def print_model(graph: Graph, inline: Inline = None, canonical: bool = False) -> Printed:
    """Print a model; if it was read from a text, unchanged items keep their exact form."""
    printer = _printer(graph, inline)
    with bulk_allocation():
        text, encoding = _lay_out(graph, printer, canonical, _render)
    return Printed(text, printer.speller.weights, encoding)


def print_packed(
    graph: Graph,
    layers_domain: str,
    remarks: Mapping[object, str] | None = None,
    inline: Inline = None,
    canonical: bool = False,
) -> Printed:
    """Print a graph as it stands, in the layout of a layered text and with its format line."""
    printer = _printer(graph, inline, layers_domain, remarks)
    with bulk_allocation():
        text, encoding = _lay_out(graph, printer, canonical, _render)
    return Printed(text, printer.speller.weights, encoding)


def print_pieces(
    graph: Graph, printer: Printer, canonical: bool = False
) -> tuple[list[Segment], Renderer]:
    """Return the text of `print_model` item by item, and what laid it out."""
    attempts: list[tuple[list[Segment], Renderer, int]] = []

    def render(renderer: Renderer, model: Item) -> str:
        pieces = pieces_of(renderer, model)
        text = joined(pieces)
        attempts.append((pieces, renderer, len(text)))
        return text

    with bulk_allocation():
        text, _ = _lay_out(graph, printer, canonical, render)
    pieces, renderer, length = attempts[-1]
    pieces[0].lead = text.removeprefix(BOM)[: len(text) - length]
    return pieces, renderer


def print_lines(graph: Graph, inline: Inline = None, canonical: bool = False) -> list[Line]:
    return lines_of(print_pieces(graph, _printer(graph, inline), canonical)[0])
