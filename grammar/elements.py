"""The `{…}` of a tensor. Its entries are those of the typed protobuf field."""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from textir.errors import quoted
from textir.grammar.document import Mistake
from textir.grammar.literals import (
    INT64_RANGE,
    STRING,
    is_integer,
    quote,
    read_float,
    read_integer,
    spell_float,
    spell_list,
    unquote,
)
from textir.ir import dtypes
from textir.ir.blob import MemoryBlob
from textir.ir.data import TensorData, to_bytes, to_str
from textir.ir.dtypes import ELEMENT_TYPES, Array, ElementType
from textir.ir.proto import TensorProto

_GAP = r"(?:\s++|(?:#|//)[^\n]*+)*+"
_NUMBER = r"-?(?:\d++(?:\.\d*+)?(?:[eE][+-]?\d++)?|(?i:infinity|inf|nan))"
_ENTRY = re.compile(rf'{_GAP}({STRING}|[^\s,"#}}]*+){_GAP}([,}}]?)', re.ASCII)
_ONE_NUMBER = re.compile(_NUMBER, re.ASCII)
_ONLY_NUMBERS = re.compile(rf"\{{\s*+{_NUMBER}(?:\s*+,\s*+{_NUMBER})*+\s*+\}}", re.ASCII)
_FIELD_RANGES = {
    "int32_data": range(-(2**31), 2**31),
    "int64_data": INT64_RANGE,
    "uint64_data": range(2**64),
}
_SHORT = 256


def _entries(literal: str) -> list[tuple[str, int]]:
    """Return each entry with its offset."""
    found: list[tuple[str, int]] = []
    for match in _ENTRY.finditer(literal, 1):
        entry, separator = match.groups()
        if not separator:
            raise Mistake("expected ',' or '}'", match.end())
        if entry:
            found.append((entry, match.start(1)))
        elif separator == ",":
            raise Mistake("expected a value before this comma", match.start(2))
        if separator == "}":
            break
    return found


def read_elements(code: int, dims: tuple[int, ...], literal: str, typed: bool) -> TensorData:
    """The offset of a mistake counts from the opening brace."""
    read = _read_short if len(literal) < _SHORT else _read
    return read(code, dims, literal, typed)


def _read(code: int, dims: tuple[int, ...], literal: str, typed: bool) -> TensorData:
    data = TensorData(code, dims, inline=True)
    element = ELEMENT_TYPES.get(code)
    raw = _read_bulk(element, literal) if element and len(literal) >= _SHORT else None
    if raw is None:
        entries = _entries(literal)
        if element is None:
            if entries:
                raise Mistake("a tensor of type undefined cannot have values", entries[0][1])
            data.extra = TensorProto(data_type=0).SerializeToString()
            return data
        for entry, start in entries:
            if not (entry[0] == '"' if code == dtypes.STRING else _ONE_NUMBER.fullmatch(entry)):
                wanted = "a quoted string" if code == dtypes.STRING else "a number"
                hint = "; write 1 or 0" if entry.lower() in ("true", "false") else ""
                message = f"expected {wanted}, not {quoted(entry)}{hint}"
                raise Mistake(message, start, start + len(entry))
        if code == dtypes.STRING:
            data.strings = tuple(to_bytes(unquote(entry)) for entry, _ in entries)
            return data
        raw = _read_numbers(element, entries, data)
    if raw is not None:
        data.blob, data.typed = MemoryBlob(raw), typed
    return data


_read_short = lru_cache(maxsize=4096)(_read)


def _read_numbers(
    element: ElementType, entries: list[tuple[str, int]], data: TensorData
) -> bytes | None:
    """Return the raw bytes. Entries that have none go into `data.extra` as they are."""
    if element.field not in _FIELD_RANGES:
        double = element.field == "double_data"
        values = [read_float(entry, start, double) for entry, start in entries]
        return np.array(values, element.entry).tobytes()
    if element.is_float and not all(is_integer(entry) for entry, _ in entries):
        # Not the standard, which has only bit patterns for these types.
        return dtypes.encode(element, _narrowed(element, entries))
    allowed = _FIELD_RANGES[element.field]
    numbers = [read_integer(entry, start, allowed) for entry, start in entries]
    raw = dtypes.raw_from_entries(element, numbers, data.count)
    if raw is None:
        proto = TensorProto()
        getattr(proto, element.field).extend(numbers)
        data.extra = proto.SerializeToString()
    return raw


def _narrowed(element: ElementType, entries: list[tuple[str, int]]) -> Array:
    """Round decimals to a small float type, refusing those that it cannot hold."""
    import ml_dtypes

    wide = np.array([read_float(entry, start, double=True) for entry, start in entries])
    limits = ml_dtypes.finfo(element.dtype)
    with np.errstate(all="ignore"):
        narrow = wide.astype(element.dtype)
        back = narrow.astype(np.float64)
    # Some of these types saturate, and some have no infinity or NaN.
    too_large = np.abs(wide) > float(limits.max) * (1 + float(limits.eps) / 2)
    lost = np.where(np.isfinite(wide), too_large | ~np.isfinite(back), back != wide)
    for index in np.flatnonzero(lost & ~(np.isnan(wide) & np.isnan(back)))[:1]:
        entry, start = entries[index]
        raise Mistake(f"{element.name} cannot hold {quoted(entry)}", start, start + len(entry))
    return narrow


def _read_bulk(element: ElementType, literal: str) -> bytes | None:
    """Read a long, plain list at numpy's speed; None leaves it to the careful reader."""
    if element.code == dtypes.STRING or element.bits == 6 or not _ONLY_NUMBERS.fullmatch(literal):
        return None
    entries = literal[1:-1].split(",")
    if element.field in _FIELD_RANGES:
        try:
            return dtypes.raw_from_entries(element, list(map(int, entries)), 0)
        except ValueError:
            return None
    wide = np.array(list(map(float, entries)))
    with np.errstate(over="ignore"):
        narrow = wide.astype(element.entry)
    possible_tie = (wide.view(np.uint64) & 0x0FFFFFFF == 0) & (narrow != wide)
    try:
        for index in np.flatnonzero(possible_tie | np.isinf(narrow)):
            narrow[index] = read_float(entries[index].strip(), 0, element.field == "double_data")
    except Mistake:
        return None
    return narrow.tobytes()


def spell_elements(data: TensorData) -> tuple[str, bool]:
    """Return the literal, and whether it surely says all about the values."""
    element = ELEMENT_TYPES.get(data.elem_type)
    if element is None:
        return "{}", False
    if data.elem_type == dtypes.STRING:
        strings = [to_str(item) for item in data.strings]
        exact = all(text.isprintable() for text in strings)
        return spell_list([quote(text) for text in strings], "{}", 8), exact
    if data.blob is None:
        stored = getattr(TensorProto.FromString(data.extra), element.field)
        return spell_list([str(entry) for entry in stored], "{}", 16), False
    raw = data.blob.read()
    return (_spell_short if len(raw) <= _SHORT else _spell)(data.elem_type, raw, data.count)


def _spell(code: int, raw: bytes, count: int) -> tuple[str, bool]:
    element = ELEMENT_TYPES[code]
    entries = dtypes.entries_from_raw(element, raw, count)
    if entries is None:
        return "{}", False
    if entries.dtype.kind != "f":
        return spell_list(list(map(str, entries.tolist())), "{}", 16), element.bits != 6
    double = element.field == "double_data"
    with np.errstate(invalid="ignore"):
        spelled = [spell_float(value, double) for value in entries.tolist()]
    return spell_list(spelled, "{}", 8), not np.isnan(entries).any()


_spell_short = lru_cache(maxsize=4096)(_spell)


def spell_values(data: TensorData) -> str:
    """Return what the values are, for a type whose entries are bit patterns."""
    values = data.array().reshape(-1)
    if not ELEMENT_TYPES[data.elem_type].is_float:
        return "{" + ", ".join(map(str, values.astype(np.int8).tolist())) + "}"

    def shortest(value: float) -> str:
        for digits in range(1, 9):
            candidate = float(f"{value:.{digits}g}")
            if float(np.array(candidate).astype(values.dtype)) == value:
                return repr(candidate)
        return repr(value)

    with np.errstate(all="ignore"):
        exact = [float(value) for value in values]
        spelled = [repr(v) if len(repr(v)) <= 8 else shortest(v) for v in exact]
    return "{" + ", ".join(spelled) + "}"
