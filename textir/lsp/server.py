"""The protocol: positions, messages and scheduling."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

import textir
from textir.diagnostics import Diagnostic
from textir.errors import Error, printable
from textir.files import is_source_path
from textir.grammar.document import Document
from textir.grammar.format_line import is_source_text
from textir.grammar.literals import quote, unquote
from textir.lsp import colours, hover, symbols
from textir.lsp.answers import OpenText
from textir.lsp.neighbours import Neighbours
from textir.lsp.protocol import LINE_END, Lines, Protocol
from textir.lsp.source_text import SourceText
from textir.lsp.standard_text import StandardText

#: How long the text must rest before the slow checks start.
_PAUSE_SECONDS = 0.4
_MOST_COMPLETIONS = 500
_REQUEST_FAILED = -32803
_SEVERITIES = {"error": lsp.DiagnosticSeverity.Error, "warning": lsp.DiagnosticSeverity.Warning}
#: The kinds of symbol that a client knows if it names none.
_OLDEST_KINDS = range(lsp.SymbolKind.File, lsp.SymbolKind.Array + 1)


class _Buffers(dict[str, OpenText]):
    """The open texts, by URI."""

    def __missing__(self, uri: str) -> OpenText:
        raise JsonRpcException(f"{printable(uri)} is not open", _REQUEST_FAILED)


class Server(LanguageServer):
    """Holds the open texts, and converts between offsets and the client's positions."""

    protocol: Protocol

    def __init__(self) -> None:
        super().__init__("textir", textir.__version__, protocol_cls=Protocol)
        self.buffers = _Buffers()
        self.slow_checks: dict[str, asyncio.Task[None]] = {}
        self._lines = Lines("", self.protocol.units)

    def opened(self, params: Any) -> tuple[OpenText, Lines]:
        """Return the text that a message is about."""
        buffer = self.buffers[params.text_document.uri]
        if self._lines.text is not buffer.text:
            self._lines = Lines(buffer.text, self.protocol.units)
        return buffer, self._lines

    def client_has(self, capability: str, default: Any = None) -> Any:
        try:
            return attrgetter(capability)(self.client_capabilities.text_document) or default
        except AttributeError:  # the client left out a group on the way
            return default

    def publish(self, params: Any, problems: list[Diagnostic]) -> None:
        uri, (_, lines) = params.text_document.uri, self.opened(params)
        diagnostics = [
            lsp.Diagnostic(lines.range(p), p.message, _SEVERITIES[p.severity], source="textir")
            for p in problems[:500]
        ]
        version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(
            lsp.PublishDiagnosticsParams(uri, diagnostics, version)
        )

    async def check_slowly(self, params: Any, buffer: OpenText) -> None:
        """Once typing has paused, publish the result of every check."""
        await asyncio.sleep(_PAUSE_SECONDS)
        problems = await asyncio.to_thread(buffer.all_diagnostics, buffer.text)
        # A newer change would have cancelled this task.
        self.publish(params, problems)


server = Server()


def _is_source(path: Path, text: str) -> bool:
    try:
        return is_source_text(Document(text, path.name))
    except Error:  # the first line is faulty, which either reader says
        return is_source_path(path)


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
def text_changed(params: Any) -> None:
    """Publish the quick checks at once, and start the slow ones afresh."""
    uri = params.text_document.uri
    text = server.workspace.get_text_document(uri).source
    if pending := server.slow_checks.pop(uri, None):
        pending.cancel()
    path, earlier = Path(to_fs_path(uri) or "untitled.onnxtxt"), server.buffers.get(uri)
    is_source = _is_source(path, text)
    if earlier and isinstance(earlier, SourceText) == is_source:
        buffer = earlier.changed(text)
    else:
        buffer = SourceText(Neighbours(path), text) if is_source else StandardText(path, text)
    server.buffers[uri] = buffer
    server.publish(params, buffer.quick_diagnostics())
    server.slow_checks[uri] = asyncio.ensure_future(server.check_slowly(params, buffer))


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: lsp.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    if pending := server.slow_checks.pop(uri, None):
        pending.cancel()
    server.buffers.pop(uri, None)
    server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))


@server.feature(lsp.SHUTDOWN)
def shut_down(params: None) -> None:
    for pending in server.slow_checks.values():
        pending.cancel()


@server.feature(lsp.TEXT_DOCUMENT_HOVER)
async def show_hover(params: lsp.HoverParams) -> lsp.Hover | None:
    kind = next(iter(server.client_has("hover.content_format", ())), lsp.MarkupKind.PlainText)
    markup = hover.MARKDOWN if kind == lsp.MarkupKind.Markdown else hover.PLAIN_TEXT
    buffer, lines = server.opened(params)
    if isinstance(buffer, SourceText):  # other messages are served meanwhile
        await asyncio.to_thread(buffer.prepare)
    found = buffer.hover(lines.offset(params.position), markup)
    return lsp.Hover(lsp.MarkupContent(kind, found[0]), lines.range(found[1])) if found else None


@server.feature(lsp.TEXT_DOCUMENT_INLAY_HINT)
async def inlay_hints(params: lsp.InlayHintParams) -> list[lsp.InlayHint]:
    buffer, lines = server.opened(params)
    if isinstance(buffer, SourceText):
        await asyncio.sleep(_PAUSE_SECONDS)  # editors ask again at every keystroke
        if server.buffers.get(params.text_document.uri) is not buffer:
            return []
        await asyncio.to_thread(buffer.prepare)
    found = buffer.hints(lines.offset(params.range.start), lines.offset(params.range.end))
    return [
        lsp.InlayHint(lines.position(offset), label, lsp.InlayHintKind.Type, padding_left=True)
        for offset, label in found
    ]


@server.feature(
    lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=["<", "(", '"', "."])
)
def complete(params: lsp.CompletionParams) -> lsp.CompletionList:
    buffer, lines = server.opened(params)
    offset = lines.offset(params.position)
    typed, choices = buffer.choices(offset)
    # An editor may have closed the quote already.
    closing = typed.startswith('"') and buffer.text.startswith('"', offset)
    span = lsp.Range(lines.position(offset - len(typed)), lines.position(offset + closing))
    items = [
        lsp.CompletionItem(
            unquote(text),
            kind=kind,
            detail=detail or None,
            sort_text=f"{rank:05}",
            filter_text=quote(unquote(text)) if typed.startswith('"') else unquote(text),
            text_edit=lsp.TextEdit(span, text),
        )
        for rank, (text, kind, detail) in enumerate(choices[:_MOST_COMPLETIONS])
    ]
    return lsp.CompletionList(len(choices) > len(items), items)


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def definition(params: lsp.DefinitionParams) -> list[lsp.Location]:
    buffer, lines = server.opened(params)
    found = buffer.definitions(lines.offset(params.position))
    return [lsp.Location(params.text_document.uri, lines.range(token)) for token in found]


@server.feature(lsp.TEXT_DOCUMENT_REFERENCES)
def references(params: lsp.ReferenceParams) -> list[lsp.Location]:
    buffer, lines = server.opened(params)
    found = buffer.references(lines.offset(params.position), params.context.include_declaration)
    return [lsp.Location(params.text_document.uri, lines.range(token)) for token in found]


@server.feature(lsp.TEXT_DOCUMENT_PREPARE_RENAME)
def prepare_rename(params: lsp.PrepareRenameParams) -> lsp.PrepareRenamePlaceholder | None:
    buffer, lines = server.opened(params)
    token = buffer.name_at(lines.offset(params.position))
    return lsp.PrepareRenamePlaceholder(lines.range(token), token.value) if token else None


@server.feature(lsp.TEXT_DOCUMENT_RENAME)
def rename(params: lsp.RenameParams) -> lsp.WorkspaceEdit | None:
    buffer, lines = server.opened(params)
    offset, name = lines.offset(params.position), params.new_name
    if buffer.name_at(offset) is None:
        return None
    name = unquote(name) if len(name) > 1 and name[0] == name[-1] == '"' else name
    if not name or name != printable(name):
        raise JsonRpcException("a name must be printable and not empty", _REQUEST_FAILED)
    try:
        changes = buffer.rename(offset, name)
    except Error as error:
        raise JsonRpcException(str(error), _REQUEST_FAILED) from None
    edits = [lsp.TextEdit(lines.range(token), spelled) for token, spelled in changes]
    return lsp.WorkspaceEdit({params.text_document.uri: edits})


@server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def outline(params: lsp.DocumentSymbolParams) -> list[Any]:
    buffer, lines = server.opened(params)
    kinds = server.client_has("document_symbol.symbol_kind.value_set", _OLDEST_KINDS)

    def converted(symbol: symbols.Symbol) -> lsp.DocumentSymbol:
        return lsp.DocumentSymbol(
            printable(symbol.name).strip() or "(unnamed)",
            symbol.kind if symbol.kind in kinds else lsp.SymbolKind.Function,
            lines.range(symbol.span),
            lines.range(symbol.focus or symbol.span),
            printable(symbol.detail),
            children=[converted(child) for child in symbol.children] or None,
        )

    def flat(tree: Sequence[lsp.DocumentSymbol], parent: str | None) -> Iterator[Any]:
        for each in tree:
            location = lsp.Location(params.text_document.uri, each.range)
            yield lsp.SymbolInformation(location, each.name, each.kind, container_name=parent)
            yield from flat(each.children or (), each.name)

    tree = [*map(converted, buffer.outline())]
    nests = server.client_has("document_symbol.hierarchical_document_symbol_support")
    return tree if nests else list(flat(tree, None))


@server.feature(lsp.TEXT_DOCUMENT_FOLDING_RANGE)
def folding_ranges(params: lsp.FoldingRangeParams) -> list[lsp.FoldingRange]:
    buffer, lines = server.opened(params)
    ranges = []
    for span in buffer.folds():
        first, last = (lines.position(offset).line for offset in span)
        if first < last:
            ranges.append(lsp.FoldingRange(first, last))
    return ranges


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def format_text(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit]:
    buffer, lines = server.opened(params)
    text = buffer.formatted()
    whole = lsp.Range(lsp.Position(0, 0), lines.position(len(buffer.text)))
    return [lsp.TextEdit(whole, text)] if text != buffer.text else []


_LEGEND = lsp.SemanticTokensLegend(list(colours.LEGEND.values()), [])


@server.feature(lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, _LEGEND)
@server.feature(lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_RANGE, _LEGEND)
def semantic_tokens(params: Any) -> lsp.SemanticTokens:
    lines = list(enumerate(LINE_END.split(server.buffers[params.text_document.uri].text)))
    if span := getattr(params, "range", None):
        lines = lines[span.start.line : span.end.line + 1]
    return lsp.SemanticTokens(colours.encode_tokens(lines, server.protocol.units))


def serve() -> int:
    """Return the exit code: 0 only if the client asked for a shutdown first."""
    # The protocol gets the streams to itself. pygls closes its output, and on Windows a library
    # that loads can hang while a thread reads standard input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    server.start_io(requests, replies)
    return int(not server.protocol.is_shut_down)
