"""Splitting input into commands, and commands into words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from textir.errors import Error
from textir.grammar.literals import STRING

_PIECE = re.compile(
    rf"""(?P<string>{STRING}|(?<![^\s=,;])'[^'\n]*')|(?P<comment>(?<!\S)\#[^\n]*)|.""",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


class Statement(NamedTuple):
    text: str
    line: int


class Piece(NamedTuple):
    text: str
    start: int
    kind: str | None  # "string", "comment" or None
    depth: int  # how many brackets are open after it


def pieces(text: str) -> Iterator[Piece]:
    waiting: list[str] = []
    for match in _PIECE.finditer(text):
        piece = match.group()
        # A "<" opens attributes or declarations, but not in "(?<=" or "a<b".
        if piece in _CLOSERS and (
            piece != "<"
            or re.match(
                r"<\s*[\w\"]+\s*[\s:=\[(]|<\s*$|<\s*\n", text[match.start() : match.start() + 200]
            )
        ):
            waiting.append(_CLOSERS[piece])
        elif piece == ">" and text[match.start() - 1] == "=":
            pass
        elif waiting and piece == waiting[-1]:
            waiting.pop()
        elif piece in waiting:
            del waiting[len(waiting) - waiting[::-1].index(piece) - 1 :]
        yield Piece(piece, match.start(), match.lastgroup, len(waiting))


def is_complete(text: str) -> bool:
    """Whether no bracket is open, and no `=>` waits for its right side."""
    found = list(pieces(text))
    return not found or (found[-1].depth == 0 and not text.rstrip().endswith("=>"))


def statements(text: str) -> Iterator[Statement]:
    """Commands end at a line end or a `;` outside quotes and brackets."""
    start, line, end = 0, 1, None
    for piece in (*pieces(text), Piece(";", len(text), None, 0)):
        if piece.kind == "comment" and not piece.depth and end is None:
            end = piece.start
        if piece.text in (";", "\n") and not piece.depth:
            command = text[start : piece.start if end is None else end]
            if piece.text == "\n" and command.rstrip().endswith("=>"):
                continue
            if command.strip():
                yield Statement(command.strip(), line)
            line += text.count("\n", start, piece.start + 1)
            start, end = piece.start + 1, None


def split(text: str, separators: str = " \t\r\n") -> list[str]:
    """Split outside quotes and brackets. The quotes stay."""
    words, depth = [""], 0
    for piece in pieces(text):
        if piece.text == '"':
            raise Error("a quote is not closed")
        if piece.kind is None and piece.text in separators and not depth:
            words.append("")
        else:
            words[-1] += piece.text
        depth = piece.depth
    return [word for word in words if word]


def unquoted(word: str) -> str:
    """A backslash escapes only a quote or itself, so that Windows paths need no care."""
    return "".join(
        piece.text
        if piece.kind != "string"
        else piece.text[1:-1]
        if piece.text[0] == "'"
        else re.sub(r'\\(["\\])', r"\1", piece.text[1:-1])
        for piece in pieces(word)
    )


def as_word(name: str) -> str:
    """Return a name as it must be typed."""
    if name and not re.search(r"""[\s"'#;,=()\[\]{}<>]|^-""", name):
        return name
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def split_assignment(word: str) -> tuple[str, str]:
    """Return the name before the first `=`, and the text after it with its quotes."""
    for piece in pieces(word):
        if piece.text == "=" and piece.start:
            return unquoted(word[: piece.start]), word[piece.start + 1 :]
    raise Error(f"expected NAME=VALUE, not '{word[:80]}'")
