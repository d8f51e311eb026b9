"""Giving each item of a text its origin, with the comments that are its own."""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import Any

from textir.diagnostics import Diagnostic, error_at
from textir.grammar.document import Document
from textir.grammar.literals import STRING
from textir.grammar.notes.note_text import split_note
from textir.grammar.reading.syntax import GroupSyntax, Token
from textir.ir.origin import Comment, GroupOrigin, Origin

#: Starts the generated comment that gives a tensor's values.
VALUES_MARK = "#="
_VALUES = re.compile(rf"{VALUES_MARK}(?: \{{[^{{}}#]*\}})+\s*(?=#|$)")
#: A layered text also has generated shapes and counts.
_REMARK = re.compile(rf'{VALUES_MARK}(?:{STRING}|[^#"])*+(?=#|$)')
_NOTE_AFTER_COMMENT = re.compile(r'\s#: (?=\w+(?:\[|\.\w|: ?(?:"|unset|true|false)| \{))')


class Comments:
    """Hands out each comment once. Inner items must ask before those around them."""

    def __init__(
        self, document: Document, tokens: list[Token], with_notes: bool, layered: bool = False
    ) -> None:
        self._generated = _REMARK if layered else _VALUES
        self._document = document
        self._tokens: list[Token | None] = list(tokens)
        self._starts = [token.start for token in tokens]
        self._with_notes = with_notes
        self.stray_notes: list[Diagnostic] = []
        #: Every item's, in an order that depends only on the text.
        self.origins: list[Origin] = []

    def origin(self, start: int, end: int) -> Origin:
        """Return the origin of an item that is in no list: a model or a graph."""
        origin = Origin(self._document, start, end)
        origin.groups = {}
        self.origins.append(origin)
        return origin

    def take(self, start: int, end: int) -> list[Token]:
        """Return the comments in a span that no item has had yet."""
        first, last = bisect_left(self._starts, start), bisect_left(self._starts, end)
        taken = [token for token in self._tokens[first:last] if token]
        self._tokens[first:last] = [None] * (last - first)
        return taken

    def _sort_out(self, token: Token, origin: Origin) -> str:
        """Give `origin` the note in a comment, and return what a person wrote there."""
        text, start = token.text.rstrip(), token.start
        if text.startswith("//"):
            return "#" + text[2:]
        written = ""
        if self._with_notes:
            if not text.startswith("#:") and (late := _NOTE_AFTER_COMMENT.search(text)):
                cut = late.start() + 1
                written, text, start = text[:cut].rstrip(), text[cut:], start + cut
            if text.startswith("#:"):
                note, text = split_note(text[2:])
                origin.notes = [*origin.notes, Comment(note, start + 2)]
                start = token.start + token.text.rfind(text)
        if generated := self._generated.match(text):
            origin.values_comment = Comment(generated[0].rstrip(), start)
            text = text[generated.end() :]
        return "  ".join(filter(None, (written, text)))

    def absorb(self, origin: Origin, tokens: list[Token]) -> None:
        """Give an item comments that stand in the middle of it."""
        if written := [text for token in tokens if (text := self._sort_out(token, origin))]:
            origin.inner = [*origin.inner, *written]

    def lines(self, tokens: list[Token], start: int, end: int, owner: Origin | None) -> list[str]:
        """Return comments that have lines of their own, with the blank lines beside them."""
        text, lines = self._document.text, []
        for token in tokens:
            holder = owner or Origin(self._document, start, end)
            written = self._sort_out(token, holder)
            if holder.notes and not owner:
                message = "this note has no item; a note goes at the end of its item's line"
                self.stray_notes.append(error_at(message, token.start, token.end))
            if written:
                lines += ["", written] if text.count("\n", start, token.start) > 1 else [written]
            start = token.end
        return [*lines, ""] if lines and text.count("\n", start, end) > 1 else lines

    def group(
        self, syntax: GroupSyntax[Any], frame: Origin | None, note_owner: Origin | None = None
    ) -> GroupOrigin:
        """Give each item of a list its comments. Those on the opening line go to `frame`."""
        document = self._document
        origins = [Origin(document, item.start, item.end) for item in syntax.items]
        self.origins += origins
        group = GroupOrigin(syntax.start, syntax.end, origins)
        if bisect_left(self._starts, syntax.start) == bisect_left(self._starts, syntax.end):
            return group
        previous, position = None, syntax.start
        for origin in (*origins, None):
            stop = origin.start if origin else syntax.end
            gap = self.take(position, stop)
            if gap and (previous or frame) and "\n" not in document.text[position : gap[0].start]:
                if previous:
                    previous.after = self._sort_out(gap[0], previous)
                elif frame:
                    self.absorb(frame, gap[:1])
                position = gap.pop(0).end
            lines = self.lines(gap, position, stop, note_owner) if gap else ()
            if origin is None:
                group.closing = lines[:-1] if lines and not lines[-1] else lines
            else:
                origin.before = lines
                previous, position = origin, origin.end
        return group

    def finish(self, origin: Origin) -> None:
        """Give an item what is left within its span, once its inner items have had theirs."""
        if self._starts:
            self.absorb(origin, self.take(origin.start, origin.end))
