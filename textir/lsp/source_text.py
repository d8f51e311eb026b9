"""The answers about a source text. A keystroke only parses it; types are worked out on demand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from threading import Lock
from typing import Any

from lsprotocol.types import SymbolKind

from textir.analysis.describe import describe_type
from textir.analysis.statistics import describe_weight
from textir.checking.source import check_source
from textir.checking.source_reading import SourceReading
from textir.checking.source_recovery import all_parts
from textir.diagnostics import Diagnostic, error_at
from textir.errors import Error, clip, first_few, plural
from textir.grammar.document import Document
from textir.grammar.reading.syntax import FunctionSyntax, GraphSyntax, Token, ValueSyntax
from textir.grammar.source.expressions import callee_of
from textir.grammar.source.syntax import (
    SIGNS,
    AssignmentSyntax,
    CallSyntax,
    LoopSyntax,
    OperationSyntax,
    SourceSyntax,
)
from textir.ir.data import TensorData
from textir.ir.value_type import ValueType
from textir.lsp.answers import Offers
from textir.lsp.hover import Markup, operator_manual
from textir.lsp.layer_types import comment_says
from textir.lsp.neighbours import Neighbours
from textir.lsp.source_completion import opsets_of, root_at, source_choices
from textir.lsp.source_names import NameLinks, NameSite, callee_token, spelled_out
from textir.lsp.source_rename import renamed
from textir.lsp.source_types import UNKNOWN, SourceTypes
from textir.lsp.symbols import Symbol, TextRange
from textir.source.formatting import formatted_source

_MOST_TYPES = 8


class SourceText:
    """An `OpenText` that never changes, so any thread may read it."""

    def __init__(self, files: Neighbours, text: str, earlier: SourceText | None = None) -> None:
        self._files, self.text = files, text
        self._reading = SourceReading.parse(Document(text, files.name))
        self._syntax: SourceSyntax | None = self._reading.syntax
        #: The last text that could be read, for completion while this one cannot.
        self._fallback: SourceText | None = None
        if earlier and not self._syntax:
            self._fallback = earlier if earlier._syntax else earlier._fallback
        self._inferred: SourceTypes | None = None
        self._lock = Lock()

    def changed(self, text: str) -> SourceText:
        return self if text == self.text else SourceText(self._files, text, self)

    def quick_diagnostics(self) -> list[Diagnostic]:
        return sorted(self._reading.mistakes, key=lambda problem: problem.start)

    def all_diagnostics(self, text: str) -> list[Diagnostic]:
        files = self._files
        try:
            map_content = files.read_map()
        except Error as error:
            return [error_at(str(error), 0)]
        found = check_source(Document(text, files.name), files.weights, files.external, map_content)
        return list(filter(files.matters, found.problems))

    def prepare(self) -> None:
        """Work out the types that `hover` and `hints` need."""
        self._types()

    def _types(self) -> SourceTypes:
        with self._lock:
            files = self._files
            self._inferred = self._inferred or SourceTypes(
                self._reading, files.weights, files.external
            )
            return self._inferred

    @cached_property
    def _names(self) -> NameLinks | None:
        return NameLinks(self._syntax, self.text) if self._syntax else None

    def _parts(self) -> Iterator[Any]:
        return all_parts(self._syntax) if self._syntax else iter(())

    def hover(self, offset: int, markup: Markup) -> tuple[str, Any] | None:
        if not (self._syntax and self._names):
            return None
        types, mention = self._types(), self._names.at(offset)
        span, about = self._manual(offset, markup)
        if span is None and mention and offset < mention.token.end:
            if said := self._of_definition(mention, markup):
                return "\n\n".join(said), mention.token
            span = mention.token if types.types(mention.token) else None
        span = span or types.innermost(offset)
        if span is None:
            return None
        statements = (part for part in self._parts() if isinstance(part, AssignmentSyntax))
        results = next((s.targets for s in statements if s.value is span and s.targets[1:]), [span])
        parts = _of_weights(types.stored(span), markup) or [
            line for result in results if result for line in self._of_types(result, markup)
        ]
        return ("\n\n".join([*parts, *about]), span) if parts or about else None

    def _of_definition(self, mention: NameSite, markup: Markup) -> list[str]:
        """Describe a name that is no expression: a dim, a layer or a line of the table."""
        assert self._syntax
        token, expansion = mention.token, self._types().expansion
        if mention.kind == "dim":
            return [markup.block(f"{token.text}  # a dim of the inputs")]
        if mention.kind == "layer":
            return [markup.block(self._title(root_at(self._syntax, token.start)))]
        table = expansion.table if expansion and mention.kind == "weight" else {}
        is_in_table = self._syntax.table and token.start > self._syntax.table.start
        names = spelled_out(token, {}) if is_in_table else []
        return _of_weights([(name, table[name].data) for name in names if name in table], markup)

    def _of_types(self, span: Any, markup: Markup) -> list[str]:
        found = self._types().types(span)
        spelled = clip(" ".join(self.text[span.start : span.end].split()), 60)
        lines = []
        for known, places in found.items():
            places = list(dict.fromkeys(places))
            if len(found) > 1:
                where = ", ".join(first_few([clip(place) or "the graph" for place in places], 2))
                lines.append(markup.block(f"{known}  # in {where}"))
            else:
                where = f"  # in all {len(places):,} places" if places[1:] else ""
                said = known if known.endswith(f": {spelled}") else f"{spelled}: {known}"
                lines.append(markup.block(said + where))
        heading = [markup.block(f"{spelled}  # its type differs")] if lines[1:] else []
        return heading + first_few(lines, _MOST_TYPES)

    def _manual(self, offset: int, markup: Markup) -> tuple[Any, list[str]]:
        """Return the expression whose operator or attribute is at a place, and what that does."""
        assert self._syntax and self._names
        opsets = opsets_of(self._syntax, root_at(self._syntax, offset))
        for part in self._parts():
            if isinstance(part, OperationSyntax) and part.sign.start <= offset < part.sign.end:
                op = SIGNS.get(part.sign.text) if part.operands[1:] else None
                return part, [f"{markup.code(part.sign.text)} is {op}."] if op else []
            if isinstance(part, CallSyntax):
                listed = part.attributes.items if part.attributes else ()
                names = (a.name.value for a in listed if a.name.start <= offset <= a.name.end)
                attribute, (domain, op) = next(names, None), callee_of(part)
                if attribute or part.callee.start <= offset <= part.callee.end:
                    if function := self._names.functions.get((domain, op)):
                        return part, [markup.block(self._title(function))]
                    manual = operator_manual(op, domain, opsets, attribute, markup)
                    return part, [manual] if manual else []
        return None, []

    def _title(self, graph: GraphSyntax) -> str:
        return clip(" ".join(self.text[graph.name.start : graph.outputs.end].split()), 400)

    def hints(self, start: int, end: int) -> Iterator[tuple[int, str]]:
        for part in self._parts():
            if isinstance(part, AssignmentSyntax) and start <= part.end <= end:
                found = [list(self._types().types(token)) for token in part.targets if token]
                known = [each[0] if len(each) == 1 else UNKNOWN for each in found]
                if set(known) - {UNKNOWN} and not comment_says(self.text, part.end, known[0]):
                    yield part.end, ", ".join(known)

    def choices(self, offset: int) -> Offers:
        known = self._fallback or self
        if not (known._syntax and known._names):
            return Offers("", [])
        return source_choices(known._syntax, known._names, self.text, offset)

    def definitions(self, offset: int) -> list[Token]:
        mention = self._names.at(offset) if self._names else None
        if mention is None:
            return []
        found = [mention] if mention.defines else mention.targets
        return sorted((each.token for each in found), key=lambda token: token.start)

    def references(self, offset: int, with_definitions: bool) -> list[Token]:
        if not (self._names and (mention := self._names.at(offset))):
            return []
        return [m.token for m in self._names.related(mention) if with_definitions or not m.defines]

    def name_at(self, offset: int) -> Token | None:
        mention = self._names.at(offset) if self._names else None
        return mention.token if mention else None

    def rename(self, offset: int, name: str) -> list[tuple[Token, str]]:
        assert self._syntax and self._names
        mention = self._names.at(offset)
        assert mention
        if self._reading.broken:
            raise Error("the text has a syntax error, which may hide a use of this name")
        return renamed(self._syntax, self._names, self.text, mention, name)

    def outline(self) -> list[Symbol]:
        if not (syntax := self._syntax):
            return []
        calls = [callee_token(p).value for p in self._parts() if isinstance(p, CallSyntax)]
        found = []
        for root in (syntax.graph, *syntax.functions):
            is_function = isinstance(root, FunctionSyntax)
            detail = plural(calls.count(root.name.value), "call") if is_function else ""
            kind = SymbolKind.Function if is_function else SymbolKind.Module
            children = list(self._symbols(root.body.items))
            found.append(Symbol(root.name.value, detail, kind, root, children, root.name))
        if syntax.table:
            rows = [
                Symbol(row.name.value, _stated(row), SymbolKind.Constant, row, (), row.name)
                for row in syntax.table.items
                if row.name
            ]
            detail = plural(len(rows), "line")
            found.append(Symbol("weights", detail, SymbolKind.Namespace, syntax.table, rows))
        return found

    def _symbols(self, statements: list[Any]) -> Iterator[Symbol]:
        for each in statements:
            if isinstance(each, LoopSyntax):
                title = " ".join(self.text[each.start : each.body.start].split())
                yield Symbol(title, "", SymbolKind.Array, each, [*self._symbols(each.body.items)])
            elif each.label:
                callee = callee_token(each.value).value if type(each.value) is CallSyntax else ""
                yield Symbol(each.label.value, callee, SymbolKind.Class, each, (), each.label)
            elif names := [token.value for token in each.targets if token]:
                yield Symbol(", ".join(names), "", SymbolKind.Variable, each)

    def folds(self) -> Iterator[TextRange]:
        for part in self._parts():
            if isinstance(part, GraphSyntax):
                yield TextRange(part.name.start, part.end)
            elif isinstance(part, LoopSyntax):
                yield TextRange(part.start, part.end)
        if self._syntax and (table := self._syntax.table):
            yield from (TextRange(each.start, each.end) for each in (table, *table.items))

    def formatted(self) -> str:
        with suppress(Error):
            return formatted_source(self._reading.document)
        return self.text


def _stated(row: object) -> str:
    return describe_type(row.type.type) if isinstance(row, ValueSyntax) and row.type else ""


def _of_weights(weights: list[tuple[str, TensorData]], markup: Markup) -> list[str]:
    """Statistics take a reading of the whole weight, so only the first has them."""
    if not weights:
        return []
    lines = [f"{describe_type(ValueType(d.elem_type, d.dims))} {clip(n)}" for n, d in weights]
    kinds = {line.partition(" ")[0]: line for line in reversed(lines)}
    parts = [markup.block(lines[0]), describe_weight(weights[0][1])]
    if more := len(lines) - 1:
        others = [markup.block(line) for line in kinds.values() if line != lines[0]]
        alike = ", some of other types:" if others else " of that type."
        parts += [f"This also stands for {plural(more, 'other weight')}{alike}"]
        parts += first_few(others, _MOST_TYPES)
    return parts
