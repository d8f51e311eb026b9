"""Printing a model as a layered text with its map, and reading the two back."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from textir.grammar.document import Document
from textir.grammar.format_line import with_stale_types
from textir.grammar.text import Inline, Printed, print_packed, read_document
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.order import CycleError
from textir.ir.tensor import Constant
from textir.ir.walk import all_constants, bulk_allocation
from textir.layered.data_layout import record_files, restore_files
from textir.layered.flattening import Flattening
from textir.layered.outlining import Outline, can_outline, free_domain
from textir.layered.plan import EDITION, Apart
from textir.layered.recording import record
from textir.layered.restoring import restore
from textir.layered.shapes import Remarks
from textir.layered.source_map import SourceMap, address_in, encode_map, get, texts_in
from textir.storage.binary import fingerprint
from textir.storage.reader import Entries
from textir.storage.weights import WeightResolver


@dataclass
class Stored:
    """The layered text that a flat graph was read from, as a graph, with its map."""

    graph: Graph
    map: bytes | None
    flat: bytes  # the flat graph's fingerprint when it was read


def is_layered(graph: Graph) -> bool:
    """Whether a graph was read from a layered text."""
    return graph.layout is not None and graph.layout.layers_domain is not None


def flatten(
    stored: Graph,
    map_content: bytes | None,
    weights: WeightResolver,
    in_place: Mapping[Entries, Blob] | None = None,
) -> Graph:
    """Return the model of a layered text that has been read as it stands. A fault is a Mistake.

    With `in_place`, a weight stays in its data file if it is that blob, and else leaves the file.
    """
    assert stored.layout and stored.layout.layers_domain
    domain = stored.layout.layers_domain
    with bulk_allocation():
        source_map = SourceMap(map_content or b"", stored)
        wrappers = {}
        for entry in source_map.all("graph"):
            known = get(entry, "wrappers", dict[str, object]())
            wrappers[address_in(entry)] = {label: tuple(texts_in(known, label)) for label in known}
        flattening = Flattening(stored, domain, wrappers)
        if source_map.scopes or flattening.has_calls:
            external = restore(flattening, source_map, stored.layout.stale_types)
            if in_place is None:
                restore_files(external, source_map, weights)
            else:
                keep_in_place(external, in_place)
        graph = flattening.graph
        graph.stored_as = Stored(stored, map_content, fingerprint(graph))
    return graph


def keep_in_place(external: Mapping[Constant, Entries], blobs: Mapping[Entries, Blob]) -> None:
    for constant, entries in external.items():
        ours, theirs = constant.data.blob, blobs.get(entries)
        if ours and theirs and ours.digest == theirs.digest:
            constant.data = replace(constant.data, blob=theirs, external=entries, typed=None)


class Layered:
    """A model's layered form. The layers in `apart` get functions of their own.

    A model that came from a layered text keeps that text wherever it is unchanged.
    """

    def __init__(self, flat: Graph, apart: Apart = (), edition: int = EDITION) -> None:
        self._flat = flat
        self._outline: Outline | None = None
        self._map: bytes | None = None
        self._stale_types = False
        stored = flat.stored_as if isinstance(flat.stored_as, Stored) else None
        self._is_as_stored = bool(stored and not apart and stored.flat == fingerprint(flat))
        if stored and self._is_as_stored:
            self.graph, self._map = stored.graph, stored.map
            assert self.graph.layout and self.graph.layout.layers_domain
            self.domain = self.graph.layout.layers_domain
            return
        self.graph, self.domain = flat, free_domain(flat)
        if can_outline(flat):  # or else the text says it all itself
            with bulk_allocation(), suppress(CycleError):
                self._outline = Outline(flat, stored.graph if stored else None, apart, edition)
                self.graph = self._outline.graph

    @property
    def has_layers(self) -> bool:
        return any(function.domain == self.domain for function in self.graph.functions)

    def confirmed(self) -> Layered:
        """Make sure that text and map give the model back. If not, the text says it all itself."""
        if self._outline is None or self._comes_back():
            return self
        self._stale_types = True
        if not self._comes_back():
            self.graph, self._outline, self._map, self._stale_types = self._flat, None, None, False
            for cached in ("_recorded", "remarks"):
                vars(self).pop(cached, None)
        return self

    def _comes_back(self) -> bool:
        printed = self.print()
        weights = (printed.weights | self.weights).__getitem__
        written = read_document(Document(printed.text), weights)
        again = flatten(written, self.map, weights, external_blobs(self._flat))
        return fingerprint(again) == fingerprint(self._flat)

    @cached_property
    def _recorded(self) -> tuple[bytes, dict[str, Blob]]:
        outline, gaps = self._outline, dict[str, Blob]()
        if outline is None:
            return self._map or encode_map([], self.graph), gaps
        with bulk_allocation():
            moved = [d for scope in outline.scopes.values() for d in scope.moved.values()]
            entries = [*record(outline), *record_files(moved, gaps)]
            return encode_map(entries, self.graph), gaps

    @property
    def map(self) -> bytes:
        return self._recorded[0]

    @property
    def weights(self) -> dict[str, Blob]:
        """What the map refers to beyond the text's own weights: the gaps of data files."""
        if self._is_as_stored:
            gaps: dict[str, Blob] = {}
            list(record_files([constant.data for constant in all_constants(self._flat)], gaps))
            return gaps
        return self._recorded[1]

    @cached_property
    def remarks(self) -> Mapping[object, str] | None:
        """None keeps those that a stored text has."""
        if self._outline is None:
            return None
        with bulk_allocation():
            return Remarks(self._outline).all()

    def print(self, inline: Inline = None, canonical: bool = False) -> Printed:
        printed = print_packed(self.graph, self.domain, self.remarks, inline, canonical)
        return (
            printed._replace(text=with_stale_types(printed.text)) if self._stale_types else printed
        )


def external_blobs(graph: Graph) -> dict[Entries, Blob]:
    tensors = (constant.data for constant in all_constants(graph))
    return {data.external: data.blob for data in tensors if data.external and data.blob}
