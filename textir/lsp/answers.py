"""What the server asks of an open text, whatever its format. All places are offsets."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from lsprotocol.types import CompletionItemKind

from textir.diagnostics import Diagnostic
from textir.grammar.reading.syntax import Token
from textir.lsp.hover import Markup
from textir.lsp.symbols import Symbol, TextRange


class Offer(NamedTuple):
    """A completion, as it is spelled in the text."""

    text: str
    kind: CompletionItemKind
    detail: str = ""


class Offers(NamedTuple):
    """The completions that take the place of what has been typed."""

    typed: str
    listed: list[Offer]


class OpenText(Protocol):
    """An editor's text. Only `all_diagnostics` may run in another thread."""

    @property
    def text(self) -> str: ...

    def changed(self, text: str) -> OpenText:
        """Return this or its successor, with the new text."""

    def quick_diagnostics(self) -> list[Diagnostic]: ...

    def all_diagnostics(self, text: str) -> list[Diagnostic]: ...

    def hover(self, offset: int, markup: Markup) -> tuple[str, Any] | None:
        """Return what to show, and the span that it is about."""

    def hints(self, start: int, end: int) -> Iterable[tuple[int, str]]: ...

    def choices(self, offset: int) -> Offers: ...

    def definitions(self, offset: int) -> list[Token]: ...

    def references(self, offset: int, with_definitions: bool) -> list[Token]: ...

    def name_at(self, offset: int) -> Token | None:
        """Return the name there, if it can be renamed."""

    def rename(self, offset: int, name: str) -> list[tuple[Token, str]]:
        """Return each token with its new spelling, or raise an Error."""

    def outline(self) -> list[Symbol]: ...

    def folds(self) -> Iterable[TextRange]: ...

    def formatted(self) -> str:
        """A text with mistakes stays as it is."""
