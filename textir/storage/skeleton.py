"""A model's encoding with its large tensors cut out, and putting them back while writing.

Protobuf would hold every weight in memory twice. So the wire format is walked instead, and each
large payload is swapped for a short marker that names a blob.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from textir.errors import Error
from textir.ir.blob import Blob
from textir.ir.wire import DELIMITED, FIXED32, FIXED64, VARINT, read_varint, varint

LARGE_BYTES = 1024
MAX_DEPTH = 100  # protobuf's own limit on nested messages

#: For each message on the way to a tensor, the fields that lead on.
_ROUTES = {
    "ModelProto": {7: "GraphProto", 25: "FunctionProto"},
    "GraphProto": {1: "NodeProto", 5: "TensorProto"},
    "FunctionProto": {7: "NodeProto", 11: "AttributeProto"},
    "NodeProto": {5: "AttributeProto"},
    "AttributeProto": {5: "TensorProto", 6: "GraphProto", 10: "TensorProto", 11: "GraphProto"},
    "TensorProto": {},
}
_PAYLOADS = {4: 4, 9: 1, 10: 8}  # float_data, raw_data and double_data, with their entry sizes
_LISTS = (7, 8, 9)  # an attribute's floats, ints and strings
_WINDOW = 1 << 16

Piece = bytes | Blob
Read = Callable[[int, int], bytes]


def _field(window: bytes, position: int) -> tuple[int, int, int, int]:
    """Return a field's number and wire type, and where its payload starts and ends."""
    key, start = read_varint(window, position)
    number, wire_type = key >> 3, key & 7
    if wire_type == DELIMITED:
        length, start = read_varint(window, start)
        return number, wire_type, start, start + length
    if wire_type == VARINT:
        return number, wire_type, start, read_varint(window, start)[1]
    if wire_type in (FIXED32, FIXED64):
        return number, wire_type, start, start + (4 if wire_type == FIXED32 else 8)
    return number, wire_type, start, -1


def _reframed(number: int, size: int) -> bytes:
    """Return the tag and the length that go before a payload of this size."""
    return varint(number << 3 | DELIMITED) + varint(size)


def total_size(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


def piece_chunks(pieces: list[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from piece.chunks()


class Markers:
    """Short stand-ins for blobs. They survive a float field too: no byte can make a NaN."""

    def __init__(self) -> None:
        self.magic = bytes(byte & 0x3F for byte in os.urandom(24))
        self.blobs: dict[bytes, Blob] = {}

    def mark(self, blob: Blob) -> bytes:
        marker = self.magic + b"%08d" % len(self.blobs)
        self.blobs[marker] = blob
        return marker

    def cut(self, read: Read, size: int, blob_at: Callable[[int, int], Blob]) -> bytes:
        """Return the model in `read` with markers for its large payloads."""

        def message(kind: str, start: int, end: int, depth: int) -> bytes:
            if depth > MAX_DEPTH:
                raise Error("its graphs are nested too deeply")
            large = list(_large_fields(read, start, end, kind))
            if kind == "TensorProto":
                large = _sole_payload(read, start, end, large)
            kept = []
            for number, first, payload, last in large:
                if kind == "TensorProto":
                    inner = self.mark(blob_at(payload, last - payload))
                elif number in _ROUTES[kind]:
                    inner = message(_ROUTES[kind][number], payload, last, depth + 1)
                else:
                    continue
                kept += [read(start, first - start), _reframed(number, len(inner)), inner]
                start = last
            return b"".join([*kept, read(start, end - start)])

        return message("ModelProto", 0, size, 0)

    def restore(self, wire: bytes, kind: str = "ModelProto") -> list[Piece]:
        """Return `wire` in pieces, with the blobs in place of their markers."""
        pieces: list[Piece] = []
        copied = position = 0
        next_marker = wire.find(self.magic)
        while next_marker >= 0:
            number, _, payload, last = _field(wire, position)
            if next_marker < last:
                inner: list[Piece]
                if kind == "TensorProto":
                    inner = [self.blobs[wire[payload:last]]]
                else:
                    inner = self.restore(wire[payload:last], _ROUTES[kind][number])
                pieces += [wire[copied:position], _reframed(number, total_size(inner)), *inner]
                copied = last
                next_marker = wire.find(self.magic, last)
            position = last
        return [*pieces, wire[copied:]]


def _fields(read: Read, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Yield each field's number, wire type, start, payload start and end, reading little."""
    window, base = b"", start
    while start < end:
        if start + 20 > base + len(window) and base + len(window) < end:
            window, base = read(start, min(_WINDOW, end - start)), start
        number, wire_type, payload, last = _field(window, start - base)
        if last < 0:
            return  # a group, or garbage: protobuf's own parser judges the rest
        if base + last > end:
            raise Error("it is cut short")
        yield number, wire_type, start, base + payload, base + last
        start = base + last


def _large_fields(
    read: Read, start: int, end: int, kind: str
) -> Iterator[tuple[int, int, int, int]]:
    for number, wire_type, first, payload, last in _fields(read, start, end):
        if kind == "AttributeProto" and number in _LISTS:
            return  # it holds no tensor, and a forest's has a field for each node
        if wire_type == DELIMITED and last - payload >= LARGE_BYTES:
            yield number, first, payload, last


def _sole_payload(
    read: Read, start: int, end: int, large: list[tuple[int, int, int, int]]
) -> list[tuple[int, int, int, int]]:
    """A float field that comes in several runs is joined by protobuf, so it is left to it."""
    found = [field for field in large if field[0] in _PAYLOADS]
    if len(found) != 1 or (found[0][3] - found[0][2]) % _PAYLOADS[found[0][0]]:
        return []
    runs = sum(field[0] in _PAYLOADS for field in _fields(read, start, end))
    return found if runs == 1 else []
