"""Names with braces: `present.{i}.key` in a loop, and the family `present.{0..29}.{key,value}`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product

from textir.errors import quoted
from textir.grammar.document import Mistake
from textir.grammar.literals import read_integer, unquote
from textir.grammar.reading.syntax import Token

#: The variable of each loop around a place, with its number in this trip.
Trip = Mapping[str, int]
_BRACES = re.compile(r"\{([^}]*)\}")
_SHIFTED = re.compile(r"(\w+) ?([-+] ?\d+)?")


def _members(inner: str, start: int) -> Sequence[object] | None:
    """Return what a family's braces list, or None for those of a loop's number."""
    if "," in inner:
        return inner.replace(" ", "").split(",")
    if ".." not in inner:
        return None
    first, last = (read_integer(end, start) for end in inner.split(".."))
    return range(first, max(last, first - 1) + 1)


def count_of(members: Sequence[object]) -> int:
    """Unlike `len`, this takes a range of any length."""
    return max(members.stop - members.start, 0) if isinstance(members, range) else len(members)


def family_size(token: Token) -> int:
    if "{" not in token.text or token.text[0] == '"':
        return 1
    listed = (_members(inner, token.start) for inner in _BRACES.findall(token.text))
    return math.prod(count_of(members) for members in listed if members is not None)


def names_of(token: Token, trip: Trip) -> list[str]:
    """Return the names that a token stands for. The last braces vary fastest."""
    if "{" not in token.text or token.text[0] == '"':
        return [token.text and unquote(token.text)]
    pieces: list[Sequence[object]] = []
    position = 0
    for braces in _BRACES.finditer(token.text):
        start = token.start + braces.start(1)
        members = _members(braces[1], start)
        if members is None:
            members = [_number(braces[1], trip, start)]
        pieces += [[token.text[position : braces.start()]], members]
        position = braces.end()
    if not all(pieces):
        return []
    return ["".join(map(str, parts)) + token.text[position:] for parts in product(*pieces)]


def name_of(token: Token, trip: Trip) -> str:
    if family_size(token) != 1:
        raise Mistake("only one name can stand here, not a family", token.start, token.end)
    return names_of(token, trip)[0]


def _number(inner: str, trip: Trip, start: int) -> int:
    shifted = _SHIFTED.fullmatch(inner)
    assert shifted
    if shifted[1] not in trip:
        message = f"no loop around this counts with {quoted(shifted[1])}"
        raise Mistake(message, start, start + len(shifted[1]))
    return trip[shifted[1]] + read_integer(re.sub("[+ ]", "", shifted[2] or "0"), start)
