"""A text with its file name, and messages that point into it."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

from textir.columns import width
from textir.diagnostics import Diagnostic, error_at
from textir.errors import Error, clip, printable

BOM = "\ufeff"
_EXCERPT_WIDTH = 96
#: The usual codecs for a marked text drop the mark and forget its byte order. These keep both.
_KEEPING_MARK = {
    ("utf-8-sig", b"\xef"): "utf-8",
    ("utf-16", b"\xff"): "utf-16-le",
    ("utf-16", b"\xfe"): "utf-16-be",
    ("utf-32", b"\xff"): "utf-32-le",
    ("utf-32", b"\x00"): "utf-32-be",
}


class Mistake(Exception):
    """Stops the reading of a text, and carries the diagnostic that says why and where."""

    def __init__(self, message: str, start: int, end: int | None = None) -> None:
        super().__init__(message)
        self.diagnostic = error_at(message, start, end)


def stop_at(problem: Diagnostic) -> None:
    """The `report` of a reader that wants only the first error."""
    raise Mistake(problem.message, problem.start, problem.end)


@dataclass(eq=False)
class Document:
    """A whole text, as it stands in its file."""

    text: str  # with its byte-order mark, if it has one
    name: str = "<text>"
    encoding: str = "utf-8"
    #: What is legal but probably not meant.
    warnings: list[Diagnostic] = field(default_factory=list)

    @classmethod
    def decode(cls, content: bytes, name: str) -> Document:
        """`text.encode(encoding)` gives the same bytes back."""
        detected = json.detect_encoding(content)
        encoding = _KEEPING_MARK.get((detected, content[:1]), detected)
        try:
            return cls(content.decode(encoding), name, encoding)
        except UnicodeDecodeError as error:
            if content[0] == 0x08:
                raise Error(f"{name} is binary, not text; give it the extension .onnx") from None
            start = len(content[: error.start].decode(encoding, "replace"))
            readable = cls(content.decode(encoding, "replace"), name)
            message = f"this is not {encoding.upper()}; save the file as UTF-8"
            raise readable.error(error_at(message, start)) from None

    @cached_property
    def newline(self) -> str:
        first = self.text.find("\n")
        return "\r\n" if first > 0 and self.text[first - 1] == "\r" else "\n"

    @cached_property
    def line_starts(self) -> list[int]:
        first = int(self.text.startswith(BOM))
        return [first, *(match.end() for match in re.finditer("\n", self.text))]

    def place(self, offset: int) -> tuple[int, int]:
        """Return the line and the column, both from 1."""
        line = max(bisect_right(self.line_starts, offset), 1)
        return line, max(offset - self.line_starts[line - 1], 0) + 1

    def excerpt(self, start: int, end: int) -> str:
        """Return the line at `start`, clipped, with carets under the span."""
        line_start = self.line_starts[self.place(start)[0] - 1]
        line_end = self.text.find("\n", start)
        line_end = len(self.text) if line_end < 0 else line_end
        first = max(line_start, min(start - _EXCERPT_WIDTH // 2, line_end - _EXCERPT_WIDTH))
        last = min(line_end, first + _EXCERPT_WIDTH)

        def shown(begin: int, stop: int) -> str:
            return printable(self.text[begin:stop].replace("\t", " ").removesuffix("\r"))

        before = ("…" if first > line_start else "") + shown(first, start)
        after = shown(start, last) + ("…" if last < line_end else "")
        carets = "^" * max(width(shown(start, min(end, last))), 1)
        return f"  {before}{after}\n  {' ' * width(before)}{carets}"

    def describe(self, problem: Diagnostic) -> str:
        """Return `file:line:column: severity: message`, and the excerpt."""
        line, column = self.place(problem.start)
        heading = f"{clip(self.name, 200)}:{line}:{column}: {problem.severity}: {problem.message}"
        return f"{heading}\n{self.excerpt(problem.start, problem.end)}"

    def error(self, problem: Diagnostic) -> SourceError:
        return SourceError(self.describe(problem))


class SourceError(Error):
    """An error whose message already starts with `file:line:column: error:`."""
