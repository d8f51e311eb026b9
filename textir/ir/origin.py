"""Where a model and its items stood in a text. The IR only carries these; `grammar` fills them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from textir.diagnostics import Diagnostic


class OriginText(Protocol):
    """The text that origins point into."""

    text: str
    encoding: str
    warnings: list[Diagnostic]

    @property
    def newline(self) -> str: ...

    def describe(self, problem: Diagnostic) -> str: ...


class Comment(NamedTuple):
    """A part of a comment that is more than prose, with its offset."""

    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Origin:
    """An item's span and its comments. The class defaults keep one without comments cheap."""

    before: Sequence[str] = ()  # the comment lines above it; "" is a blank line beside them
    inner: Sequence[str] = ()  # comments in the middle of it
    after = ""  # the comment at the end of its line
    notes: Sequence[Comment] = ()
    values_comment: Comment | None = None
    groups: dict[str, GroupOrigin]  # of a graph, a function or a model: its lists, by role
    joined = False  # one text declares it and also gives its values, or its place in a signature
    key = ""  # of a header entry
    repeated = False  # the header has its key more than once
    printed: object = None  # the printer's item for it as it was read

    is_layered = False  # its text is

    def __init__(self, document: OriginText, start: int, end: int) -> None:
        self.document = document
        self.start = start
        self.end = end


@dataclass
class GroupOrigin:
    """The span of a list, brackets included, and the origins of its items."""

    start: int
    end: int
    items: list[Origin] = field(default_factory=list)
    closing: Sequence[str] = ()  # the comment lines after the last item


@dataclass
class Layout:
    """The text that a model was read from. Copies of the model share it."""

    document: OriginText
    origin: Origin
    has_format_line: bool
    has_comments: bool  # other than notes
    origins: list[Origin]  # of all items, in an order that depends only on the text
    #: Whether it differs from the canonical form, and so is worth keeping; None until it matters.
    hand_written: bool | None = None
    layers_domain: str | None = None  # of a layered text: the domain of its layers
    stale_types: bool = False  # it lets its map declare types that inference does not bear out
