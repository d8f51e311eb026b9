"""The protobuf wire format, for what Python's protobuf API would alter or refuse."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from textir.errors import Error
from textir.ir.data import to_bytes

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(buffer: bytes, position: int) -> tuple[int, int]:
    """Return the number at `position`, and the position after it."""
    value = shift = 0
    while position < len(buffer) and shift < 70:
        byte = buffer[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise Error("a number is cut short")


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)


def delimited(number: int, payload: bytes) -> bytes:
    return tag(number, DELIMITED) + varint(len(payload)) + payload


def set_text(message: Any, field: str, text: str) -> None:
    """Set a string field, even to bytes that are not UTF-8."""
    try:
        setattr(message, field, text)
    except ValueError:
        extend_text(message, field, [text])


def extend_text(message: Any, field: str, texts: Iterable[str]) -> None:
    number = message.DESCRIPTOR.fields_by_name[field].number
    message.MergeFromString(b"".join(delimited(number, to_bytes(text)) for text in texts))


def widen(bits: bytes) -> float:
    """Decode a float32. The processor's own conversion would quieten a signalling NaN."""
    value: float = struct.unpack("<f", bits)[0]
    if value == value:
        return value
    word = int.from_bytes(bits, "little")
    wide = word >> 31 << 63 | 0x7FF << 52 | (word & 0x7FFFFF) << 29
    return float(struct.unpack("<d", wide.to_bytes(8, "little"))[0])


def narrow(value: float) -> bytes:
    """Encode a float32; the inverse of `widen`."""
    if value != value:
        wide = int.from_bytes(struct.pack("<d", value), "little")
        payload = wide >> 29 & 0x7FFFFF or 0x400000
        return (wide >> 63 << 31 | 0xFF << 23 | payload).to_bytes(4, "little")
    try:
        return struct.pack("<f", value)
    except OverflowError:
        return struct.pack("<f", value * float("inf"))


def narrow_all(values: list[float]) -> bytes:
    """Like `narrow` for each value, but at once where none is a NaN or too large."""
    if math.isfinite(sum(values)):
        with suppress(OverflowError):
            return struct.pack(f"<{len(values)}f", *values)
    return b"".join(map(narrow, values))
