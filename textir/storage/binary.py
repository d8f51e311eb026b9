"""Reading and encoding `.onnx` files without holding their weights."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message

from textir.errors import Error
from textir.ir import dtypes
from textir.ir.blob import Blob, MemoryBlob
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.proto import ModelProto, TensorProto
from textir.ir.wire import delimited
from textir.storage.external import DataFolder
from textir.storage.reader import ExternalResolver, Reader
from textir.storage.skeleton import LARGE_BYTES, Markers, Piece, piece_chunks
from textir.storage.source_file import FileBlob, SourceFile
from textir.storage.writer import FLOAT_FIELDS, Writer

#: Protobuf cannot read a message of this size or more.
PROTOBUF_LIMIT = 2**31 - 1
LFS_POINTER = b"version https://git-lfs"
_RAW_DATA = 9

_OTHER_FORMATS = {
    LFS_POINTER: "it is a Git LFS pointer, not the model; run `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\x89HDF": "it is an HDF5 file, not an ONNX model",
    b"GGUF": "it is a GGUF file, not an ONNX model",
    b"<!": "it is a web page, not an ONNX model",
    b"<html": "it is a web page, not an ONNX model",
    b"#: textir": "it is text; give it the extension .onnxtxt",
}


class _SkeletonReader(Reader):
    """Reads a model whose large payloads are markers. No marker gets into the IR."""

    def __init__(self, markers: Markers, external: ExternalResolver) -> None:
        super().__init__(external)
        self._markers = markers

    def blob(self, content: bytes) -> Blob:
        return self._markers.blobs.get(content) or MemoryBlob(content)

    def leftover(self, proto: Message, fields: dict[str, Any], taken: Collection[str]) -> bytes:
        wire = super().leftover(proto, fields, taken)
        if not wire or self._markers.magic not in wire:
            return wire
        return b"".join(piece_chunks(self._markers.restore(wire, proto.DESCRIPTOR.name)))


def read_binary(path: Path, external: ExternalResolver | None = None, shown: str = "") -> Graph:
    """Read a model, leaving its large tensors in the file. Errors call the file `shown`."""
    shown = shown or str(path)
    source = SourceFile(path)
    source.hold()
    if not source.size:
        raise Error(f"cannot read {shown}: the file is empty")
    start = source.read(0, min(source.size, 32))
    for magic, reason in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise Error(f"cannot read {shown}: {reason}")
    markers = Markers()
    try:
        skeleton = markers.cut(source.read, source.size, lambda *span: FileBlob(source, *span))
        model = ModelProto.FromString(skeleton)
    except (Error, DecodeError) as error:
        # Every exporter starts with the IR version.
        if start[0] != 0x08:
            raise Error(f"cannot read {shown}: it is not an ONNX model") from None
        reason = str(error) if isinstance(error, Error) else "it is damaged, or nested too deeply"
        raise Error(f"cannot read {shown}: {reason}") from None
    if not model.HasField("graph") and not model.functions:
        raise Error(f"cannot read {shown}: it holds no graph, so it is cut short or no ONNX model")
    return _SkeletonReader(markers, external or DataFolder(path).resolve).model(model)


class _SkeletonWriter(Writer):
    """Writes a marker for each large payload, so that protobuf never holds one."""

    def __init__(self, habits: Habits) -> None:
        super().__init__(habits)
        self.markers = Markers()

    def content(self, data: TensorData, blob: Blob, proto: TensorProto) -> None:
        number: int | None = _RAW_DATA
        if self.is_typed(data):
            number = FLOAT_FIELDS.get(dtypes.ELEMENT_TYPES[data.elem_type].field)
            if blob.size != data.nbytes:
                number = None
        if number is None or blob.size < LARGE_BYTES:
            super().content(data, blob, proto)
        else:
            proto.MergeFromString(delimited(number, self.markers.mark(blob)))


def encode(graph: Graph) -> list[Piece]:
    """Return the model's file as pieces, with the large tensors still by reference."""
    writer = _SkeletonWriter(graph.habits)
    return writer.markers.restore(writer.model(graph).SerializeToString())


class _DigestWriter(Writer):
    """Writes digests in place of large tensors. The result is for hashing only."""

    def content(self, data: TensorData, blob: Blob, proto: TensorProto) -> None:
        if data.count > 32 or blob.absent or blob.size >= LARGE_BYTES:
            proto.raw_data = f"{blob.digest} {self.is_typed(data)}".encode()
        else:
            super().content(data, blob, proto)


def fingerprint(graph: Graph) -> bytes:
    """Equal for graphs that give the same file. Weights count by their cached digests."""
    return hashlib.sha256(_DigestWriter(graph.habits).model(graph).SerializeToString()).digest()
