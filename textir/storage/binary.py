"""Reading and encoding `.onnx` files without holding their weights."""

from __future__ import annotations

import hashlib
import json
import re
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
from textir.storage.other_forms import form_of, lone_part, read_form
from textir.storage.reader import ExternalResolver, Reader
from textir.storage.skeleton import LARGE_BYTES, Markers, Piece, piece_chunks
from textir.storage.source_file import FileBlob, SourceFile
from textir.storage.writer import FLOAT_FIELDS, Writer

#: Protobuf cannot read a message of this size or more.
PROTOBUF_LIMIT = 2**31 - 1
LFS_POINTER = b"version https://git-lfs"
#: Starts the text that git shows of a binary model.
GIT_VIEW = b"# Git's view of a model"
_RAW_DATA = 9
_LARGEST_PART = 1 << 25  # a larger file is not read whole just to say what it is
_NO_MODEL = "it is not an ONNX model"

_OTHER_FORMATS = {
    LFS_POINTER: "it is a Git LFS pointer, not the model; run `git lfs pull`",
    GIT_VIEW: "it is git's view of a model; save the patch again, with --binary --no-textconv",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\x89HDF": "it is an HDF5 file, not an ONNX model",
    b"GGUF": "it is a GGUF file, not an ONNX model",
    b"....ORTM": "it is in onnxruntime's own .ort format; use the .onnx that it was made from",
    b"....TFL3": "it is a TensorFlow Lite model, not an ONNX model",
    b"<!": "it is a web page, not an ONNX model",
    b"<html": "it is a web page, not an ONNX model",
    b"#: textir 3": "it is a source text; give it the extension .onnxsrc",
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
    source = SourceFile(path).hold()
    if not source.size:
        raise Error(f"cannot read {shown}: the file is empty")
    start = source.read(0, min(source.size, 32))
    markers = Markers()
    try:
        model = _parse(source, start, form_of(path), markers)
    except Error as error:
        raise Error(f"cannot read {shown}: {error}") from None
    return _SkeletonReader(markers, external or DataFolder(path).resolve).model(model)


def _parse(source: SourceFile, start: bytes, form: str | None, markers: Markers) -> ModelProto:
    """An Error gives only the reason."""
    for magic, reason in _OTHER_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise Error(reason)
    is_binary = start[0] == 0x08  # every exporter starts with the IR version
    if form and not is_binary:
        return read_form(source, form)
    try:
        skeleton = markers.cut(source.read, source.size, lambda *span: FileBlob(source, *span))
        model = ModelProto.FromString(skeleton)
        if model.graph.node or model.functions or (is_binary and model.HasField("graph")):
            return model
    except (Error, DecodeError) as error:
        reason = str(error) if isinstance(error, Error) else "it is damaged, or nested too deeply"
        raise Error(_mistaken(source, start) or (reason if is_binary else _NO_MODEL)) from None
    if reason_against := _mistaken(source, start):
        raise Error(reason_against)
    if not model.HasField("graph"):
        raise Error("it holds no graph, so it is cut short or no ONNX model")
    return model


def _mistaken(source: SourceFile, start: bytes) -> str | None:
    """Say what a file is that people may well take for a binary model."""
    head = start.decode(json.detect_encoding(start), "replace")
    if re.match(r'\s*\{\s*"', head):
        return "it is JSON; if it is a model, give it the extension .json"
    if re.match(r"\s*ir_version\s*:", head):
        return "it is protobuf's text form; give it the extension .textproto"
    if re.match(r"\s*<\s*ir_version\s*:", head):
        return "it is a model's text; give it the extension .onnxtxt"
    return lone_part(source.read(0, source.size)) if source.size <= _LARGEST_PART else None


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
