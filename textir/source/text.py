"""A model as a source text with its map."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from textir.diagnostics import ignore
from textir.errors import Error
from textir.grammar.document import Document, Mistake
from textir.grammar.format_line import find_format_line, with_stale_types
from textir.grammar.text import Inline, Printed, inline_limit, print_model
from textir.grammar.writing.speller import Speller
from textir.ir.blob import Blob
from textir.ir.contents import model_functions
from textir.ir.graph import Graph
from textir.ir.order import CycleError
from textir.ir.walk import all_constants, bulk_allocation, captured
from textir.layered.data_layout import record_files
from textir.layered.outlining import can_outline, has_clear_names
from textir.layered.source_map import encode_map
from textir.layered.text import external_blobs
from textir.source.parts import Manner
from textir.source.reading import StoredSource, apply_map, code_of, expand, stored_source
from textir.source.stored_values import NoSugar
from textir.storage.binary import fingerprint
from textir.storage.weights import MissingWeight, WeightResolver

if TYPE_CHECKING:
    from textir.source.writer import SourceWriter

#: A saved patch names lines of a text that is made anew, so each way to make it has a number.
EDITION = 1
_DIGEST = re.compile(r'(?<=["/])[0-9a-f]{32}(?=")')


class _Writing(NamedTuple):
    """One way to write a model."""

    printed: Printed
    writer: SourceWriter


class Source:
    """A model's source form. The layers whose paths are in `apart` get functions of their own.

    A model that came from a source text keeps that text wherever it is unchanged, unless
    `canonical` asks for a fresh one. What sugar cannot say is written as standard text.
    """

    def __init__(
        self,
        flat: Graph,
        apart: Collection[str] = (),
        inline: Inline = None,
        canonical: bool = False,
    ) -> None:
        self._flat, self._apart, self._inline = flat, apart, inline
        self._limit = inline_limit(inline)
        self._stored = None if canonical else stored_source(flat)
        #: The map, and the gaps of data files that it refers to. Both come with `confirmed`.
        self.map: bytes | None = None
        self.weights: dict[str, Blob] = {}
        stored = self._stored
        self._is_as_stored = bool(
            stored and not apart and inline is None and stored.flat == fingerprint(flat)
        )

    @cached_property
    def _chosen(self) -> _Writing | None:
        return next(self._attempts(), None)

    @property
    def writer(self) -> SourceWriter | None:
        """What wrote the text, and knows its layers and names; None if it has no sugar."""
        return self._chosen.writer if self._chosen else None

    @property
    def is_sugared(self) -> bool:
        return self._is_as_stored or self._chosen is not None

    @cached_property
    def standard(self) -> Graph:
        """The model, to be printed flat. Its format line then says how to read it."""
        twin = self._flat.copy()
        twin.layout = twin.stored_as = None
        return twin

    def print(self) -> Printed:
        if self._stored and self._is_as_stored:
            document = self._stored.document
            return Printed(document.text, self._stored.weights, document.encoding)
        if self._stored and self.map is None:
            self.confirmed()  # lines that are kept must be read back
        if self._chosen:
            return self._chosen.printed
        return print_model(self.standard, self._inline, canonical=True)

    def confirmed(self) -> Source:
        """Settle on the first text that gives the model back with its map."""
        tensors = [constant.data for constant in all_constants(self._flat)]
        files = list(record_files(tensors, self.weights))
        if self._stored and self._is_as_stored:
            self.map = self._stored.map or encode_map([], "")  # which changes nothing
            return self
        wanted, self.map = fingerprint(self._flat), b""
        for attempt in self._attempts():
            for printed in (attempt.printed, _allowing_stale_types(attempt.printed)):
                with suppress(NoSugar, Mistake, Error):
                    if printed and self._comes_back(printed, attempt.writer, files) == wanted:
                        self._chosen = attempt._replace(printed=printed)
                        return self
        self._chosen, self.map = None, b""
        return self

    def _comes_back(
        self, printed: Printed, writer: SourceWriter, files: list[dict[str, object]]
    ) -> bytes:
        from textir.source.pairing import Pairing
        from textir.source.recording import record

        weights = _lookup(printed.weights | self.weights)
        expansion = expand(Document(printed.text), weights)
        with bulk_allocation():
            entries = record(
                self._flat, expansion, Pairing(self._flat, expansion, writer.shown_nodes())
            )
        self.map = encode_map([*entries, *files], code_of(printed.text))
        model = stored_source(apply_map(expansion, self.map, weights, external_blobs(self._flat)))
        assert model
        return model.flat

    def _attempts(self) -> Iterator[_Writing]:
        """Yield the best text first; the last is one that rests on no inference."""
        if not has_sugar(self._flat):
            return
        stored = self._stored
        for manner in Manner:
            if (stored or not manner.is_stored) and (
                attempt := self._write(self._flat, manner, self._apart)
            ):
                yield from self._kept(attempt, stored, manner) if stored else [attempt]

    def _write(self, graph: Graph, manner: Manner, apart: Collection[str] = ()) -> _Writing | None:
        from textir.source.plan import SourcePlan  # every command loads this file
        from textir.source.writer import SourceWriter

        speller = Speller(graph.habits, self._limit)
        with bulk_allocation(), suppress(NoSugar, CycleError):
            writer = SourceWriter(SourcePlan(graph, manner, apart), speller)
            return _Writing(Printed(writer.text(), speller.weights), writer)
        return None

    @cached_property
    def _as_read(self) -> Graph | None:
        assert self._stored
        document, weights = self._stored.document, _lookup(self._stored.weights)
        with suppress(Mistake, Error):
            expansion = expand(Document(document.text, document.name), weights, report=ignore)
            return apply_map(expansion, self._stored.map, weights, {})
        return None

    def _kept(self, attempt: _Writing, stored: StoredSource, manner: Manner) -> Iterator[_Writing]:
        """Yield the stored text with what has changed, and then a fresh one with its comments."""
        from textir.source.keeping import with_changes, without_spares

        document, fresh = stored.document, attempt.printed
        weights = stored.weights | fresh.weights
        before = manner.is_stored and self._as_read and self._write(self._as_read, manner)

        dropped = before.printed.weights.keys() - fresh.weights.keys() if before else set()

        def bases() -> Iterator[str]:
            if before:
                yield before.printed.text
            if manner is not Manner.QUOTING:
                if before:
                    yield without_spares(document.text, before.printed.text)
                yield document.text

        with suppress(Mistake):
            for base in bases():
                text = with_changes(document.text, base, fresh.text, document.newline)
                if dropped.intersection(_DIGEST.findall(code_of(text))):
                    continue  # the table has kept a weight that the edit took out
                used = {each: weights[each] for each in _DIGEST.findall(text) if each in weights}
                yield attempt._replace(printed=Printed(text, used, document.encoding))
        if not manner.is_stored:
            yield attempt


def _lookup(weights: dict[str, Blob]) -> WeightResolver:
    def find(digest: str) -> Blob:
        if digest not in weights:
            raise MissingWeight(f"the weight {digest} is missing")
        return weights[digest]

    return find


def _allowing_stale_types(printed: Printed) -> Printed | None:
    line = find_format_line(printed.text)
    if line is None or line.stale_types:
        return None
    return printed._replace(text=with_stale_types(printed.text))


def has_sugar(model: Graph) -> bool:
    """Whether every name means one value, and nothing but nodes refers to values by name."""
    functions = model_functions(model)
    if len({function.key for function in functions}) < len(functions) or not can_outline(model):
        return False
    return all(has_clear_names(f) and not (f.initializers or captured(f)) for f in functions)
