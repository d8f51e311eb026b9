"""The map's file: JSON with one record a line. Nothing in it is believed without a check."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from textir.grammar.format_line import LAYERED, SOURCE
from textir.ir.data import TensorData, to_bytes, to_str
from textir.ir.graph import Graph
from textir.ir.proto import TypeProto
from textir.ir.value_type import ValueType
from textir.layered.constants import is_mere_note
from textir.layered.placement import Address
from textir.storage.binary import fingerprint

T = TypeVar("T")
#: One line of a map. Its key "is" says what it is about.
Entry = dict[str, Any]


def _line(entry: Entry) -> str:
    return json.dumps(entry, separators=(",", ":"))


def _seal(text: Graph | str, lines: str) -> str:
    said = text.encode() if isinstance(text, str) else fingerprint(text)
    return hashlib.sha256(said + lines.encode()).hexdigest()[:32]


def _format(text: Graph | str) -> int:
    return SOURCE if isinstance(text, str) else LAYERED


def encode_map(entries: list[Entry], text: Graph | str) -> bytes:
    """The first line seals the rest together with a layered text's model, or a source's code."""
    lines = "".join([f"{_line(entry)}\n" for entry in entries])
    first = _line({"is": "textir map", "format": _format(text), "seal": _seal(text, lines)})
    return f"{first}\n{lines}".encode()


class SourceMap:
    """A map as it was read. `is_sealed` means that neither it nor the text's model has changed."""

    def __init__(self, content: bytes, text: Graph | str) -> None:
        first, *lines = content.decode("utf-8-sig", "replace").splitlines() or [""]
        heading = _parsed(first)
        self.is_readable = (heading.get("is"), heading.get("format")) == (
            "textir map",
            _format(text),
        )
        self.entries = [*map(_parsed, lines)] if self.is_readable else []
        rest = "".join([f"{line}\n" for line in lines])
        self.is_sealed = self.is_readable and heading.get("seal") == _seal(text, rest)
        self.scopes: dict[Address, list[Entry]] = {}
        current: list[Entry] = []
        for entry in self.entries:  # each belongs to the last graph above it
            if entry.get("is") == "graph":
                current = self.scopes.setdefault(address_in(entry), [])
            current.append(entry)

    def all(self, kind: str, scope: Address | None = None) -> Iterator[Entry]:
        entries = self.entries if scope is None else self.scopes.get(scope, [])
        return (entry for entry in entries if entry.get("is") == kind)


def _parsed(line: str) -> Entry:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def get(entry: Entry, key: str, default: T) -> T:
    """Return a field if it has the type of `default`, and can be written to a file."""
    value: Any = entry.get(key)
    if type(value) is not type(default) or (isinstance(value, str) and not _is_text(value)):
        return default
    return value


def _is_text(value: Any) -> bool:
    try:
        return isinstance(value, str) and (value.isascii() or to_str(to_bytes(value)) == value)
    except UnicodeError:
        return False


def texts_in(entry: Entry, key: str) -> list[str]:
    values: list[Any] = get(entry, key, [])
    return values if all(map(_is_text, values)) else []


def address_in(entry: Entry) -> Address:
    return tuple(texts_in(entry, "at"))


def note_in(entry: Entry, message: type, key: str = "note") -> bytes:
    """Return an item's leftover fields, if they are only of the kinds that describe it."""
    extra = to_bytes(get(entry, key, ""))
    return extra if is_mere_note(extra, message) else b""


def spell_type(value_type: ValueType | None) -> Any:
    if value_type is None or value_type.wire is not None:
        return value_type and to_str(value_type.to_wire())
    return [value_type.elem_type, value_type.shape]


def type_in(entry: Entry) -> ValueType | None:
    spelled = entry.get("type")
    try:
        if isinstance(spelled, list):
            code, dims = spelled
            if not (dims is None or all(type(d) is int or d is None or _is_text(d) for d in dims)):
                return None
            return _checked(code, None if dims is None else tuple(dims))
        if isinstance(spelled, str):
            return ValueType.from_proto(TypeProto.FromString(to_bytes(spelled)))
    except (ValueError, TypeError, DecodeError):
        pass
    return None


@lru_cache(maxsize=4096)
def _checked(code: int, shape: Any) -> ValueType:
    return ValueType.from_proto(ValueType(code, shape).to_proto())


def checksum(data: TensorData) -> int:
    """Tells the map's constants apart. The values themselves only ever come from the text."""
    return zlib.crc32(repr(data.content_key()).encode())
