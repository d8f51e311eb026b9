"""The canonical spaces between the tokens of a source text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from textir.grammar.literals import STRING
from textir.grammar.reading.syntax import Token
from textir.grammar.source.syntax import SIZE_FUNCTIONS

_TYPE_WRAPPERS = ("SEQ", "OPTIONAL", "MAP", "SPARSE", "OPAQUE")
_BEFORE_OPERAND = {*"([<,=:+-*/%@", "**", "//"}
_ELEMENT_GAPS = re.compile(rf"({STRING})|\s*(,)\s*|\s+")
_COMMENTED = re.compile(rf"{STRING}|(#|//)")
#: What a bracket opens, where that matters.
_DIMS, _SUBSCRIPT = "dims", "subscript"


def spelled(token: Token) -> str:
    """Return a token that has spaces of its own, such as a list of numbers, with canonical ones."""
    text = token.text
    if token.type == "LABEL":
        return f"[{text[1:-1].strip()}]"
    if token.type == "ARITHMETIC":
        return text.strip()
    if token.type not in ("TENSOR", "ELEMENTS", "NUMBERS") or any(_COMMENTED.findall(text)):
        return text
    if "\n" in text and token.type != "NUMBERS":
        return text  # values that were set out in rows
    head, brace, rest = text.partition("{") if token.type == "TENSOR" else ("", "", text)
    rest = _ELEMENT_GAPS.sub(lambda gap: gap[1] or (", " if gap[2] else ""), rest)
    return f"{''.join(head.split())}{brace and ' {'}{re.sub(r', }$', ',}', rest)}"


def gaps(tokens: Sequence[Token]) -> Iterator[str]:
    """Yield what stands before each token on one line: a space, or nothing."""
    within: list[str] = []
    is_prefix = False
    for at, token in enumerate(tokens):
        text, before = token.text, tokens[at - 1] if at else Token("", "(", 0)
        inner = within[-1] if within else ""
        opened = text
        if text == "[" and before.text not in _BEFORE_OPERAND:
            opened = _DIMS if before.type == "ELEMENT" else _SUBSCRIPT
        if is_prefix or before.text in ("(", "[", "<", ".") or opened in (_DIMS, _SUBSCRIPT):
            is_tight = True
        elif text == ":":
            is_tight = before.text != "," and not (inner == "[" and before.text[0] == '"')
        elif before.text == ":":
            is_tight = inner in (_SUBSCRIPT, "", "{")
        elif text == "(":
            is_tight = before.type in _TYPE_WRAPPERS or before.text in SIZE_FUNCTIONS
        else:
            is_tight = text in (")", "]", ">", ",", ".") or token.type == "SIZES" or inner == _DIMS
        yield "" if is_tight else " "
        is_prefix = text in ("+", "-", "@") and before.text in _BEFORE_OPERAND
        if text in ("(", "[", "<", "{"):
            within.append(opened)
        elif text in (")", "]", ">", "}"):
            within.pop()
