"""Tidying a stored source text after one layer has been opened apart from its kind."""

from __future__ import annotations

import re

from textir.grammar.literals import STRING
from textir.layered.comments import comments_in
from textir.source.units import Unit, units_of

_CALLEE = re.compile(rf"{STRING}|#.*|(?<![\w.])(\w+)(?=\s*[(<])")
_BRACKET = re.compile(r"[()]")
_LAYERS = re.compile(r"(?<=#= )\d+(?= layers)")


def without_unchanged_copies(edited: str, stored: str, opened: str) -> str:
    """Drop the functions that only `opened` had to have, and that still look like another.

    textir may have bracketed a copy in its own way, so the caller must confirm the result.
    """
    own, given = ({unit.key for unit in units_of(text).units} for text in (stored, opened))
    while True:
        whole = units_of(edited)
        bodies = {
            unit: _BRACKET.sub("", unit.code.removeprefix(str(unit.key)))
            for unit in whole.units[2:]
        }
        originals = {body: unit for unit, body in bodies.items() if unit.key in own}
        for copy, body in bodies.items():
            original = originals.get(body) if copy.key in given - own else None
            if original and _comments(copy) <= _comments(original):
                break
        else:
            return edited
        whole.units.remove(copy)
        _add_layers(original, copy)
        edited = _with_callee(whole.text(), str(copy.key), str(original.key))


def _add_layers(original: Unit, copy: Unit) -> None:
    """Keep the remark on the number of layers true."""
    more = int(found[0]) if (found := _LAYERS.search(copy.text())) else 1
    original.parts[0] = _LAYERS.sub(lambda own: str(int(own[0]) + more), str(original.parts[0]))


def _comments(unit: Unit) -> set[str]:
    return comments_in(unit.lead + unit.text() + unit.trail)


def _with_callee(text: str, old: str, new: str) -> str:
    return _CALLEE.sub(lambda found: new if found[1] == old else found[0], text)
