"""The answers about a flat or a layered text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from lsprotocol.types import CompletionItemKind as Kinds

from textir.analysis.describe import describe_type
from textir.checking.places import origin_of
from textir.errors import Error, quoted
from textir.grammar.literals import TYPE_WORDS, quote, spell_name
from textir.grammar.reading.syntax import Token
from textir.grammar.text import formatted
from textir.ir.names import all_values
from textir.ir.walk import all_nodes
from textir.lsp import expectation, navigation, symbols
from textir.lsp.answers import Offer, Offers
from textir.lsp.buffer import Buffer
from textir.lsp.hover import Markup, describe
from textir.lsp.layer_types import comment_says


class StandardText(Buffer):
    """An `OpenText` whose model is patched at each change."""

    def changed(self, text: str) -> Self:
        self.change(text)
        return self

    def _spot(self, offset: int) -> navigation.Spot | None:
        return navigation.spot_at(self.graph, self.text, offset) if self.graph else None

    def hover(self, offset: int, markup: Markup) -> tuple[str, Any] | None:
        spot = self._spot(offset)
        said = spot and describe(spot, self.types if spot.tensor is not None else {}, markup)
        return (said, spot.token) if spot and said else None

    def hints(self, start: int, end: int) -> Iterator[tuple[int, str]]:
        for node in all_nodes(self.graph) if self.graph else ():
            if start <= (offset := origin_of(node).end) <= end:
                if node.op == "Constant" and "value" in node.attrs:
                    continue  # its line says the type
                known = [describe_type(self.types[t]) for t in node.outputs if t in self.types]
                if known and not comment_says(self.text, offset, known[0]):
                    yield offset, ", ".join(known)

    def choices(self, offset: int) -> Offers:
        graph, line = self.last_graph, self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        expected = expectation.expected_in_node(line)
        if expected is None:
            return Offers("", [])
        root = navigation.scopes_at(graph, offset)[0] if graph else None
        if expected.kind == "operator":
            kind, found = Kinds.Function, dict.fromkeys(expectation.operator_names(root), "")
        elif expected.kind == "attribute":
            kind, found = Kinds.Property, expectation.attribute_names(root, expected.operator)
        else:
            values = navigation.values_in_scope(graph, offset) if graph else []
            wanted = expected.typed.lstrip('"').lower()
            values = [tensor for tensor in values if wanted in tensor.name.lower()] or values
            types = {spell_name(tensor.name): tensor.value_type for tensor in values}
            kind = Kinds.Variable
            found = {name: describe_type(known) if known else "" for name, known in types.items()}
        return Offers(expected.typed, [Offer(name, kind, about) for name, about in found.items()])

    def _places(self, offset: int, definitions: bool, uses: bool) -> list[Token]:
        spot, graph = self._spot(offset), self.graph
        if spot and spot.tensor is not None and graph:
            found = navigation.occurrences(graph, self.text, spot.tensor)
            return [token for token, defines in found if (definitions if defines else uses)]
        if spot and graph and (function := navigation.function_at(spot)):
            title = [navigation.title_of(function, self.text)] if definitions else []
            return title + (navigation.calls_of(graph, self.text, function) if uses else [])
        return []

    def definitions(self, offset: int) -> list[Token]:
        return self._places(offset, definitions=True, uses=False)

    def references(self, offset: int, with_definitions: bool) -> list[Token]:
        return self._places(offset, with_definitions, uses=True)

    def name_at(self, offset: int) -> Token | None:
        spot = self._spot(offset)
        return spot.token if spot and spot.tensor is not None else None

    def rename(self, offset: int, name: str) -> list[tuple[Token, str]]:
        spot = self._spot(offset)
        assert spot and spot.tensor is not None
        if any(spot.tensor.name in line.names for line in self.reading.broken):
            raise Error("a line that uses this name has a syntax error")
        if any(other.name == name and other is not spot.tensor for other in all_values(spot.root)):
            raise Error(f"another value is named {quoted(name)}")
        spelled = quote(name) if name in TYPE_WORDS else spell_name(name)
        return [(token, spelled) for token in self.references(offset, True)]

    def outline(self) -> list[symbols.Symbol]:
        return symbols.outline(self.graph, self.text) if self.graph else []

    def folds(self) -> Iterable[symbols.TextRange]:
        return symbols.folds(self.graph, self.text) if self.graph else ()

    def formatted(self) -> str:
        reading = self.read(self.text)
        if reading.graph is None or reading.broken or reading.errors:
            return self.text
        return formatted(reading.graph).text
