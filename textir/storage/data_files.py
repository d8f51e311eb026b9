"""Where a model's external data goes when the model is saved.

The data in a file is never overwritten, since other models may refer to it: equal data is reused,
and other data gets the next free name.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath

from textir.errors import Error, byte_size, listing, printable, quoted
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.numbered import families
from textir.storage.assembled import AssembledFile
from textir.storage.atomic import AtomicWrite
from textir.storage.external import DataFolder, ExternalBlob, check_location, state_lengths
from textir.storage.guard import data_locations
from textir.storage.marks import MarkedFile, is_mark
from textir.storage.packing import UsedFile, embed, pack, readable, used_files
from textir.storage.paths import real_path
from textir.storage.skeleton import Piece, piece_chunks, total_size
from textir.storage.source_file import FileBlob, SourceFile


class DataFiles:
    """Stages the data files of a model that is about to be written to `path`."""

    def __init__(self, path: Path, writing: AtomicWrite, say: Callable[[str], None]) -> None:
        self._path, self._model = path, real_path(path)
        # Through a link, the data belongs to the real file, which must load by itself.
        self._name, self._folder = self._model.name, self._model.parent
        self._as_loaded = DataFolder(path)
        self._writing = writing
        self._say = say
        #: Each data file that the saved model reads, with a word on its size.
        self.needed: dict[str, str] = {}

    def laid_out(
        self, graph: Graph, external_data: bool | None, whole: bool = False, has_map: bool = False
    ) -> Graph:
        """Return the model with its tensors where they will lie: a copy, if any may move.

        A file that gets written, or that a map describes, holds only the data in use, unless
        it is to stay `whole`. Nothing is staged yet.
        """

        def with_unused_data(model: Graph) -> list[UsedFile]:
            files = used_files(model, lambda blob: has_map or not self._stays_in_reach(blob))
            return [file for file in files.values() if not file.is_wholly_used()]

        if external_data is None:
            if whole:
                for file in with_unused_data(graph):
                    self._say(
                        f"kept all of {printable(file.location)} ({file.size_note}), to give the "
                        "same bytes back; --external-data leaves out what is unused"
                    )
            elif with_unused_data(graph):
                for file in with_unused_data(graph := graph.copy()):
                    file.leave_out_the_rest()
            return graph
        graph = graph.copy()
        embed(graph)
        if external_data:
            # A map's file is written only with the binary model that is made from the text.
            model = self._model.with_suffix(".onnx") if has_map else self._model
            pack(graph, _data_name(model.name))
        return graph

    def staged(self, graph: Graph) -> Graph:
        """Stage the data, and return the graph to write: a copy, if its references may change."""
        if not _has_external_data(graph):
            return graph
        graph = graph.copy()
        self._bring_along(graph)
        state_lengths(graph, self._is_marked)
        return graph

    def _is_marked(self, location: str) -> bool:
        with suppress(Error):
            check_location(location)
            return bool(MarkedFile(SourceFile(self._writing.future(self._folder / location))).mark)
        return False

    def _bring_along(self, graph: Graph) -> None:
        """Write the data files that the folder lacks, and update references if need be."""
        for constant in all_constants(graph):
            data, blob = constant.data, constant.data.blob
            if data.external and isinstance(blob, ExternalBlob) and data.fault():
                if self._as_loaded.folders[0] != blob.folder.folders[0]:
                    readable(constant)
                self.needed[blob.location] = "unreadable"
        for file, used in used_files(graph).items():
            self._bring(file, used)

    def _bring(self, file: SourceFile | AssembledFile, used: UsedFile) -> None:
        location, blob = used.location, used.spans[0].blob
        if not (isinstance(blob, ExternalBlob) and self._stays_in_reach(blob)):
            content = file if isinstance(file, AssembledFile) else FileBlob(file)
            location = self._place(location, [content])
        for span in used.spans if location != used.location else ():
            data = span.constant.data
            entries = [(key, location if key == "location" else v) for key, v in data.external]
            span.constant.data = replace(data, external=tuple(entries))
        self.needed.setdefault(location, used.size_note)

    def _stays_in_reach(self, blob: ExternalBlob) -> bool:
        """Whether the saved model will find these very bytes at the location they have."""
        source = blob.span.source
        try:
            found = self._as_loaded.file(blob.location)
        except Error:
            return False
        same_name = blob.folder.chain == self._as_loaded.chain
        is_same = found.path == source.path and (
            found.file_stamp == source.file_stamp or _has_been_marked(source, found)
        )
        return is_same and (same_name or real_path(self._folder / blob.location) == source.path)

    def pack_the_rest(self, graph: Graph) -> None:
        """Move the large tensors that are embedded into a new data file, and stage that."""
        file = pack(graph, _data_name(self._name))
        if used := used_files(graph).get(file):
            self._bring(file, used)

    def needs(self, *others: str) -> list[str]:
        """Return the line that names all that the model needs beside itself, if there is any."""
        sizes, files = self.needed, []
        for spelling, (first, *more) in families(sizes, sizes.get):
            files.append(f"{printable(spelling)} ({sizes[first]}{' each' * bool(more)})")
        listed = ", ".join([*files, *others])
        return [f"{self._path} needs {listed}"] if listed else []

    def left_behind(self) -> list[str]:
        """Name the files that the model's earlier version had instead, lest they be shipped."""
        if not (self.needed and os.path.isfile(self._path)):
            return []
        old = sorted(data_locations(self._path) - self.needed.keys())
        left = listing(name for name in old if self._as_loaded.locate(name))
        return [f"still there, but no longer needed by {self._path}: {left}"] if left else []

    def _place(self, wanted: str, pieces: list[Piece]) -> str:
        """Return a location that holds these bytes: one that does already, or a new one."""
        for location in _alternatives(wanted):
            path = self._folder / location
            if not real_path(path.parent).is_relative_to(self._folder):
                raise Error(f"the data location {quoted(wanted)} links outside the model's folder")
            if path == self._model or path.is_symlink() or self._is_hidden(location, pieces):
                continue
            present = self._writing.look(path)
            if not present.exists():
                self._writing.stage(path, piece_chunks(pieces), make_folder=True)
                shown = location if self._as_loaded.folders == [self._folder] else path
                taken = f", since {wanted} holds other data" if location != wanted else ""
                self._say(f"wrote {shown} ({byte_size(total_size(pieces))}){taken}")
            elif not _holds(present, pieces, with_any_mark=True):
                continue
            self._writing.reserve(path)
            return location
        raise AssertionError("the alternatives never end")

    def _is_hidden(self, location: str, pieces: list[Piece]) -> bool:
        """Whether other data of that name lies beside a link to the model, and would be loaded."""
        others = (folder / location for folder in self._as_loaded.folders if folder != self._folder)
        return any(
            path.is_symlink() or (path.exists() and not _holds(path, pieces))
            for path in map(self._writing.future, others)
        )


def _has_external_data(graph: Graph) -> bool:
    return any(constant.data.external for constant in all_constants(graph))


def _data_name(model: str) -> str:
    return f"{os.fsencode(model).decode(errors='replace')}.data"


def _has_been_marked(before: SourceFile, now: SourceFile) -> bool:
    marked = MarkedFile(now)
    return bool(marked.mark) and marked.has_data_of(MarkedFile(before))


def _alternatives(location: str) -> Iterator[str]:
    yield location
    path = PurePosixPath(location)
    for number in count(1):
        yield str(path.with_name(f"{path.stem}.{number}{path.suffix}"))


def _holds(path: Path, pieces: list[Piece], with_any_mark: bool = False) -> bool:
    """Whether a file's content is exactly these bytes, or else differs only in its mark."""
    try:
        there, size = MarkedFile(SourceFile(path)), total_size(pieces)
        source = there.data.source
        is_marked = with_any_mark and bool(there.mark)
        if size not in (source.size, there.data.size if is_marked else None):
            return False
        compared, position, rest = there.data.size if is_marked else size, 0, b""
        for chunk in piece_chunks(pieces):
            data = chunk[: max(compared - position, 0)]
            if data and source.read(position, len(data)) != data:
                return False
            position, rest = position + len(chunk), rest + chunk[len(data) :]
        return not rest or is_mark(rest)
    except Error:
        if not path.is_file():  # such as a folder, or a file that a failed save has taken back
            return False
        raise
