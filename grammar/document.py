"""A text with its file name, and messages that point into it."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

from textir.errors import Error, clip, printable

BOM = "\ufeff"
_EXCERPT_WIDTH = 96
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Mistake(Exception):
    """Something wrong at a span of whichever text is being read."""

    def __init__(self, message: str, start: int, end: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.start = start
        self.end = start + 1 if end is None else end


def stop_at(mistake: Mistake) -> None:
    """The way to report mistakes for a reader that wants only the first."""
    raise mistake


@dataclass(eq=False)
class Document:
    text: str  # with its byte-order mark, if it has one
    name: str = "<text>"
    encoding: str = "utf-8"
    #: What is legal but probably not meant.
    warnings: list[Mistake] = field(default_factory=list)

    @classmethod
    def decode(cls, content: bytes, name: str) -> Document:
        encoding = next((e for bom, e in _ENCODINGS.items() if content.startswith(bom)), "utf-8")
        if encoding == "utf-8" and len(content) > 1 and content[:2].count(0) == 1:
            encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
        try:
            return cls(content.decode(encoding), name, encoding)
        except UnicodeDecodeError as error:
            if content[0] == 0x08:
                raise Error(f"{name} is binary, not text; give it the extension .onnx") from None
            start = len(content[: error.start].decode(encoding, "replace"))
            readable = cls(content.decode(encoding, "replace"), name)
            message = f"this is not {encoding.upper()}; save the file as UTF-8"
            raise readable.error(Mistake(message, start)) from None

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
        carets = "^" * max(_width(shown(start, min(end, last))), 1)
        return f"  {before}{after}\n  {' ' * _width(before)}{carets}"

    def describe(self, mistake: Mistake, severity: str = "error") -> str:
        line, column = self.place(mistake.start)
        heading = f"{clip(self.name, 200)}:{line}:{column}: {severity}: {mistake.message}"
        return f"{heading}\n{self.excerpt(mistake.start, mistake.end)}"

    def error(self, mistake: Mistake) -> SourceError:
        return SourceError(self.describe(mistake), mistake)


class SourceError(Error):
    """An error whose message already starts with `file:line:column: error:`."""

    def __init__(self, message: str, mistake: Mistake | None = None) -> None:
        super().__init__(message)
        self.mistake = mistake


def _width(text: str) -> int:
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
