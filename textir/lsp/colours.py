"""Semantic tokens, from the Pygments lexer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from textir.grammar.document import BOM
from textir.grammar.highlight import roles_of

#: The protocol's token type for each of the lexer's roles.
LEGEND = {
    "comment": "comment",
    "type": "type",
    "operator": "function",
    "label": "decorator",
    "attribute": "property",
    "number": "number",
    "string": "string",
    "keyword": "keyword",
}
_NUMBERS = {role: number for number, role in enumerate(LEGEND)}


@lru_cache(maxsize=1 << 15)
def _line_tokens(line: str) -> list[tuple[int, int, int]]:
    return [(start, end, _NUMBERS[role]) for start, end, role in roles_of(line) if role]


def encode_tokens(lines: Iterable[tuple[int, str]], units: Callable[[str], int]) -> list[int]:
    """Return five numbers for each token, with places relative to the one before."""
    data: list[int] = []
    last_line = 0
    for number, line in lines:
        last_column, plain = 0, line.isascii()
        for start, end, kind in _line_tokens(line.replace(BOM, " ")):
            column, length = (
                (start, end - start) if plain else (units(line[:start]), units(line[start:end]))
            )
            data += (number - last_line, column - last_column, length, kind, 0)
            last_line, last_column = number, column
    return data
