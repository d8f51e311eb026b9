"""Staging a model as a text in any of the three formats, with its weights and its map."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from textir.errors import Error, byte_size, plural, quoted
from textir.grammar.document import Document, Mistake, stop_at
from textir.grammar.format_line import find_format_line
from textir.grammar.literals import quote
from textir.grammar.text import Inline, Printed, print_model
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.layered.comments import comments_left_out
from textir.layered.source_map import encode_map
from textir.layered.text import Layered, is_layered
from textir.source.reading import code_of
from textir.source.text import Source
from textir.storage.atomic import AtomicWrite
from textir.storage.binary import fingerprint
from textir.storage.data_files import DataFiles
from textir.storage.git_attributes import stage_attributes
from textir.storage.guard import TEXT_SUFFIXES, check_other_file
from textir.storage.marking import Marking
from textir.storage.paths import MAP_SUFFIX, beside, map_path
from textir.storage.weights import FOLDER, stage_weights

_MAP_ATTRIBUTES = [f"*{text}{MAP_SUFFIX} linguist-generated -diff -text" for text in TEXT_SUFFIXES]


class TextStaging:
    """Stages one text, itself last. `external_data` and `whole` are those of `laid_out`."""

    def __init__(
        self, path: Path, writing: AtomicWrite, marking: Marking, inline: Inline, canonical: bool
    ) -> None:
        self._path, self._writing, self._marking = path, writing, marking
        self._inline, self._canonical = inline, canonical
        #: What the user should know of the other files.
        self.said: list[str] = []
        self._data_files = DataFiles(path, writing, self.said.append)
        self._maps: list[str] = []

    def flat(self, graph: Graph, external_data: bool | None, whole: bool) -> None:
        self._flat(self._data_files.laid_out(graph, external_data, whole), graph)

    def _flat(self, graph: Graph, origin: Graph) -> None:
        """`origin` is the model with the comments."""
        written = self._data_files.staged(graph)
        printed = print_model(written, self._inline, self._canonical)
        confirm_text(self._finish(origin, written, printed), printed, written, self._path)

    def layered(self, graph: Graph, external_data: bool | None, whole: bool) -> None:
        form = Layered(
            self._data_files.laid_out(graph, external_data, whole, has_map=True)
        ).confirmed()
        written = form.graph = self._data_files.staged(form.graph)
        printed = form.print(self._inline, self._canonical)
        self._stage_map(form.map)
        staged = self._finish(graph, written, printed, form.weights)
        confirm_text(staged, printed, written, self._path)

    def source(self, graph: Graph, external_data: bool | None, whole: bool) -> None:
        """A model that sugar cannot say is written flat, under that format's first line."""
        model = self._data_files.laid_out(graph, external_data, whole, has_map=True)
        form = Source(model, inline=self._inline, canonical=self._canonical).confirmed()
        if form.is_sugared:
            printed = form.print()
            self._stage_map(form.map or b"")
            self._finish(graph, self._as_written(model, printed.text), printed, form.weights)
            return
        if os.path.isfile(map_path(self._path)):  # its records are of another model
            self._stage_map(encode_map([], code_of("")))
        layout = graph.layout
        says_format = layout and not is_layered(graph) and find_format_line(layout.document.text)
        self._flat(model if says_format else form.standard, graph)

    def _as_written(self, model: Graph, text: str) -> Graph:
        """Return the model with only the data files that its text names, and bring those along."""
        if not any(constant.data.external for constant in all_constants(model)):
            return model
        written = model.copy()
        for constant in all_constants(written):
            if quote(dict(constant.data.external).get("location", "")) not in text:
                constant.data = replace(constant.data, external=())
        arranged = self._data_files.staged(written)
        for before, after in zip(all_constants(written), all_constants(arranged), strict=True):
            was, now = (dict(c.data.external).get("location", "") for c in (before, after))
            if was != now:
                raise Error(
                    f"cannot write {self._path}: it names the data file {quoted(was)}, "
                    "which holds other data there; --embed takes the weights out of that file"
                )
        return arranged

    def _stage_map(self, content: bytes) -> None:
        path = map_path(self._path)
        check_other_file(path, self._writing.future(path))
        self._writing.stage(path, [content])
        self._maps.append(path.name)
        stage_attributes(path.parent, _MAP_ATTRIBUTES, self._writing)

    def _finish(
        self, origin: Graph, written: Graph, printed: Printed, gaps: dict[str, Blob] | None = None
    ) -> Path:
        """`written` is the model as its text has it, and `gaps` what only the map refers to."""
        folder = beside(self._path)
        self.said += self._marking.stage(written, self._writing)
        self.said += comments_left_out(origin, printed.text)
        weights = printed.weights | (gaps or {})
        if count := stage_weights(weights, folder, self._writing):
            self.said.append(f"wrote {plural(count, 'file')} in {folder / FOLDER}{os.sep}")
        size = byte_size(sum(blob.size for blob in weights.values()))
        held = [f"{plural(len(weights), 'file')} in {FOLDER}{os.sep} ({size})"] * bool(weights)
        self.said += self._data_files.needs(*held, *self._maps)
        return self._writing.stage(self._path, [printed.text.encode(printed.encoding)])


def confirm_text(staged: Path, printed: Printed, graph: Graph, path: Path) -> None:
    """Read a standard text back, and refuse it unless it is the same model."""
    from textir.grammar.reading.builder import Builder

    document = Document.decode(staged.read_bytes(), str(path))
    try:
        again = Builder(document, printed.weights.__getitem__, None, stop_at).model()
    except Mistake as mistake:
        line = document.place(mistake.diagnostic.start)[0]
        raise Error(f"cannot write {path}: line {line} would not read back: {mistake}") from None
    if fingerprint(again) != fingerprint(graph):
        raise Error(f"cannot write {path}: the text would not read back as the same model")
