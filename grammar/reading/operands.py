"""Literal operands, as in `Mul (x, 0.5)`. Only a command has them; a model's text is standard."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from textir.errors import Error, quoted
from textir.grammar.literals import STRING
from textir.ir.dtypes import CODES, Array

_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|-inf(?:inity)?"
_ELEMENT = "|".join(CODES)
_MAX_RANK = 8
_LIST = r"\[(?:[-+\w.,\s]++|" * _MAX_RANK + "(?!)" + r")*+\]" * _MAX_RANK
_TENSOR = rf"(?:{_ELEMENT})\s*+(?:\[[\d,\s]*+\])?\s*+\{{(?:{STRING}|[^{{}}\"])*+\}}"
_OPERAND = re.compile(rf"(?:{_NUMBER}|{_TENSOR}|{_LIST})(?=\s*[,)])")
_PIECE = re.compile(rf"{STRING}|(?:#|//)[^\n]*|\w+|\S")
NUMPY_NAMES = {"float32": "float", "float64": "double"}
#: Values may have these names too, so they are literals only where none does.
WORDS: dict[str, Any] = {"true": True, "false": False, "inf": np.inf, "nan": np.nan}


class Respelled:
    """A command's nodes in the standard syntax, with a made-up name for each literal operand."""

    def __init__(self, typed: str) -> None:
        self.literals: dict[str, str] = {}  # what each made-up name stands for
        self.text = ""
        self._shifts: list[tuple[int, int]] = []  # (offset in `text`, offset in `typed`)
        brackets: list[str] = []
        copied, position, previous = 0, 0, ""
        while piece := _PIECE.search(typed, position):
            word, position, standard = piece.group(), piece.end(), None
            is_operand = brackets[-1:] == ["("] and previous in ("(", ",")
            if is_operand and (literal := _OPERAND.match(typed, piece.start())):
                name = f"\0{len(self.literals)}"
                self.literals[name], standard, position = literal[0], f'"{name}"', literal.end()
            elif previous == "=" and brackets[-1:] == ["<"]:
                # TensorProto spells them in capitals.
                name = word.lower() if word.isupper() and word.lower() in CODES else word
                standard = NUMPY_NAMES.get(name, name if name != word else None)
            if standard:
                self.text += typed[copied : piece.start()] + standard
                copied = position
                self._shifts.append((len(self.text), copied))
            elif word in ("(", "[", "{", "<"):
                brackets.append(word)
            elif word in (")", "]", "}") or (word == ">" and previous != "="):
                del brackets[-1:]
            if not word.startswith(("#", "//")):
                previous = word
        self.text += typed[copied:]

    def place(self, offset: int) -> int:
        """Return where an offset into `text` lies in what was typed."""
        ours, theirs = max((s for s in self._shifts if s[0] <= offset), default=(0, 0))
        return theirs + offset - ours


def read_numbers(text: str) -> Array:
    """Return a number or nested lists of them, as bool, int64 or float64."""

    def as_json(match: re.Match[str]) -> str:
        word = match.group().lower()
        if word in ("true", "false"):
            return word
        return json.dumps(int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word))

    try:
        values = np.array(json.loads(re.sub(r"[^\s,\[\]]+", as_json, text)))
    except (ValueError, RecursionError):
        raise Error(f"{quoted(text)} is no number, and no list of lists of one length") from None
    if values.dtype == object:
        raise Error(f"{quoted(text)} has an integer of over 64 bits")
    return values if values.size else values.astype(np.int64)
