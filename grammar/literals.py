"""Names, strings and numbers: reading them as `onnx.parser` does, and spelling them."""

from __future__ import annotations

import math
import re
import struct
from decimal import Decimal, InvalidOperation
from functools import lru_cache

import numpy as np

from textir.errors import printable, quoted
from textir.grammar.document import Mistake
from textir.ir.dtypes import CODES

TYPE_WORDS = {*CODES, "seq", "map", "optional", "sparse_tensor", "opaque"}
INT64_RANGE = range(-(2**63), 2**63)
#: A quoted string, as the grammar has it, for use within any pattern and under any flags.
STRING = r'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"'

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_FLOAT32, _FLOAT64 = struct.Struct("<f"), struct.Struct("<d")


def unquote(token: str) -> str:
    """Return the value of a name or a string. A backslash only keeps the next character."""
    if token[0] != '"':
        return token
    return _ESCAPE.sub(r"\1", token[1:-1]) if "\\" in token else token[1:-1]


def quote(text: str) -> str:
    """Spell a string. Control characters get a stand-in, since the standard has no escapes."""
    if not text.isprintable():
        text = printable(text)
    if "\\" in text or '"' in text:
        text = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{text}"'


def is_identifier(text: str) -> bool:
    return text.isidentifier() and text.isascii()


def spell_name(text: str) -> str:
    return text if text.isidentifier() and text.isascii() else quote(text)


def subgraph_name(name: str) -> str:
    """Return a name that the standard takes for a subgraph, which cannot be quoted."""
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    looks_like_number = re.match(r"\d|(?i:infinity|inf|nan)(?![A-Za-z0-9])", plain)
    return f"g_{plain}" if not plain or looks_like_number or plain in TYPE_WORDS else plain


def is_integer(token: str) -> bool:
    return token.removeprefix("-").isdigit()


def read_integer(token: str, start: int, allowed: range = INT64_RANGE) -> int:
    """`start` is the token's offset, for the error."""
    if not is_integer(token):
        raise Mistake(f"expected an integer, not {quoted(token)}", start, start + len(token))
    digits = token.lstrip("-").lstrip("0")
    value = int(digits or "0") * (-1 if token[0] == "-" else 1) if len(digits) < 22 else None
    if value is None or value not in allowed:
        message = f"{quoted(token)} is not between {allowed.start:,} and {allowed.stop - 1:,}"
        raise Mistake(message, start, start + len(token))
    return value


def read_float(token: str, start: int, double: bool = False) -> float:
    """Round a decimal straight to float32, or to float64."""
    wide = float(token)
    try:
        if math.isinf(wide) and token[-1] not in "fFyY":
            raise OverflowError
        if double or not math.isfinite(wide):
            return wide
        # A double can land exactly between two float32s when the decimal does not.
        if not int.from_bytes(_FLOAT64.pack(wide)[:4], "little") & 0x0FFFFFFF and wide:
            exact = Decimal(token)
            if exact != Decimal(wide):
                wide = math.nextafter(wide, math.inf if exact > Decimal(wide) else -math.inf)
        narrow: float = _FLOAT32.unpack(_FLOAT32.pack(wide))[0]
    except (OverflowError, InvalidOperation):
        message = f"{quoted(token)} is too large for a {'double' if double else 'float'}"
        raise Mistake(message, start, start + len(token)) from None
    return narrow


@lru_cache(maxsize=4096)
def _shortest_float32(bits: bytes) -> str:
    # Python's own notation, whatever numpy's print options are.
    value = np.frombuffer(bits, "<f4")[0]
    return repr(float(np.format_float_scientific(value, unique=True)))


def spell_float(value: float, double: bool = False) -> str:
    """Return the shortest decimal that gives the same bits. A NaN keeps only its sign."""
    if value != value:
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    if double:
        return repr(value)
    try:
        return _shortest_float32(_FLOAT32.pack(value))
    except OverflowError:
        return "inf" if value > 0 else "-inf"


def spell_list(items: list[str], brackets: str, per_line: int) -> str:
    """Spell a short list on one line, and a long one in rows of a fixed length."""
    if len(items) <= 32:
        return f"{brackets[0]}{', '.join(items)}{brackets[1]}"
    rows = (", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line))
    return brackets[0] + "\n  " + ",\n  ".join(rows) + "\n" + brackets[1]
