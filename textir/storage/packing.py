"""Laying tensors out in new data files, which are written only if a saved model names them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from textir.errors import Error, byte_size, quoted
from textir.ir.blob import Blob, MemoryBlob
from textir.ir.graph import Graph
from textir.ir.tensor import Constant
from textir.ir.walk import all_constants
from textir.storage.assembled import AssembledFile, PlacedBlob, Stretch
from textir.storage.external import ExternalBlob
from textir.storage.load_time import read_while_loading
from textir.storage.marks import MarkedFile
from textir.storage.skeleton import LARGE_BYTES
from textir.storage.source_file import SourceFile

#: onnxruntime maps large tensors into memory only from offsets that are a multiple of this.
#: No exporter aligns by more.
ALIGNMENT = 1 << 16
_ALIGNED_FROM = 1 << 20
#: Files with a header, and where in that its length stands.
_HEADERS = {".safetensors": slice(0, 8), ".npy": slice(8, 10)}


class TensorSpan(NamedTuple):
    """A tensor's place in its data file."""

    start: int
    end: int
    constant: Constant
    blob: Blob


class UsedFile:
    """A data file, without its mark, and the tensors that a model keeps in it."""

    def __init__(self, location: str, file: SourceFile | AssembledFile) -> None:
        self.location, self.spans = location, list[TensorSpan]()
        self.content: Blob = file if isinstance(file, AssembledFile) else MarkedFile(file).data

    def _runs(self) -> list[tuple[int, int, list[TensorSpan]]]:
        """Return the stretches in use. Tensors that share bytes lie in one."""
        runs: list[tuple[int, int, list[TensorSpan]]] = []
        for span in sorted(self.spans, key=lambda span: span.start):
            overlaps = runs and span.start < runs[-1][1]
            start, end, members = runs.pop() if overlaps else (span.start, 0, [])
            members.append(span)
            runs.append((start, max(end, span.end), members))
        return runs

    @property
    def used_bytes(self) -> int:
        return sum(end - start for start, end, _ in self._runs())

    def _header_bytes(self) -> int:
        field = _HEADERS.get(f".{self.location.rpartition('.')[2]}")
        if field is None or self.content.size < field.stop:
            return 0
        return field.stop + int.from_bytes(self.content.read(0, field.stop)[field], "little")

    def is_wholly_used(self) -> bool:
        """Whether it holds nothing else but a header, and zeros that align a tensor."""
        position, size = self._header_bytes(), self.content.size
        position *= position <= min(span.start for span in self.spans)
        for start, end, _ in [*self._runs(), (size, size, [])]:
            gap = start - position
            if gap > ALIGNMENT or (gap > 0 and any(self.content.read(position, gap))):
                return False
            position = end
        return True

    @property
    def size_note(self) -> str:
        """Return "86 MB", or "86 MB, of which 77 MB in use"."""
        size, in_use = byte_size(self.content.size), byte_size(self.used_bytes)
        is_all = in_use == size or self.is_wholly_used()
        return size if is_all else f"{size}, of which {in_use} in use"

    def leave_out_the_rest(self) -> None:
        """Move the tensors to a file of their own, in their order, and aligned as they need."""
        file = AssembledFile(self.location + ".data" * self.location.endswith(tuple(_HEADERS)))
        for start, end, members in self._runs():
            offset = _pad(file, math.gcd(start, _alignment(end - start)))
            file.append(Stretch(self.content, start, end - start))
            for span in members:
                _move(span.constant, span.blob, file, offset + span.start - start)


def used_files(
    graph: Graph, counts: Callable[[ExternalBlob], bool] = lambda blob: True
) -> dict[SourceFile | AssembledFile, UsedFile]:
    """Return the files that can be read. Of those on disk, only the ones that `counts` takes."""
    files: dict[SourceFile | AssembledFile, UsedFile] = {}
    opened: dict[Hashable, SourceFile] = {}  # models that were merged have each opened theirs
    for constant in all_constants(graph):
        data, blob = constant.data, constant.data.blob
        file: SourceFile | AssembledFile
        if data.external and isinstance(blob, PlacedBlob):
            file, location, start = blob.file, blob.file.location, blob.offset
        elif data.external and isinstance(blob, ExternalBlob) and not data.fault() and counts(blob):
            file, location, start = blob.span.source, blob.location, blob.span.offset
            file = opened.setdefault((file.path, file.file_stamp, PurePosixPath(location)), file)
        else:
            continue
        if file not in files:
            files[file] = UsedFile(location, file)
        files[file].spans.append(TensorSpan(start, start + blob.size, constant, blob))
    return files


def readable(constant: Constant) -> Blob:
    data = constant.data
    if (fault := data.fault()) or data.blob is None:
        raise Error(f"cannot read {quoted(constant.name)}: {fault}")
    return data.blob


def embed(graph: Graph) -> None:
    """Make every external tensor an ordinary one. The bytes stay in their files for now."""
    for constant in all_constants(graph):
        if constant.data.external:
            constant.data = replace(constant.data, blob=readable(constant), external=())


def pack(graph: Graph, location: str) -> AssembledFile:
    """Move each large embedded tensor that onnxruntime can take from there into one new file."""
    file, staying = AssembledFile(location), read_while_loading(graph)
    for constant in all_constants(graph):
        data = constant.data
        if data.external or data.blob is None or data.blob.size < LARGE_BYTES:
            continue
        if constant not in staying:
            blob = readable(constant)
            _move(constant, blob, file, _pad(file, _alignment(blob.size)))
            file.append(blob)
    return file


def _alignment(size: int) -> int:
    return ALIGNMENT if size >= _ALIGNED_FROM else 64


def _pad(file: AssembledFile, alignment: int) -> int:
    file.append(MemoryBlob(bytes(-file.size % alignment)))
    return file.size


def _move(constant: Constant, blob: Blob, file: AssembledFile, offset: int) -> None:
    entries = ("location", file.location), ("offset", str(offset)), ("length", str(blob.size))
    constant.data = replace(constant.data, blob=PlacedBlob(blob, file, offset), external=entries)
