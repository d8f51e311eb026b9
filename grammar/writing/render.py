"""The canonical layout: one item a line, with its comments."""

from __future__ import annotations

from collections.abc import Iterable

from textir.grammar.writing.items import STYLES, Group, Item, Nested

STEP = "  "


class Renderer:
    def __init__(
        self, newline: str = "\n", defuse: bool = False, trailing_commas: bool = False
    ) -> None:
        self.newline = newline
        #: Comments that look like notes, but were none in their text, must not become notes.
        self._defuse = defuse
        self._trailing_commas = trailing_commas
        self.needs_format_line = False

    def comment(self, text: str) -> str:
        return text.replace("#:", "# :") if self._defuse else text

    def comment_lines(self, lines: Iterable[str], indent: str) -> str:
        """Return each line after a line end."""
        return "".join(self.newline + (line and indent + self.comment(line)) for line in lines)

    def model(self, item: Item) -> str:
        above = self.comment_lines(item.origin.before, "") if item.origin else ""
        return (above + self.newline).lstrip() + self.item(item, "")

    def item(self, item: Item, indent: str) -> str:
        self.needs_format_line |= item.needs_format_line
        if isinstance(item.parts, str):
            return item.parts.replace("\n", self.newline + indent)
        pieces = []
        for part in item.parts:
            if isinstance(part, Nested):
                pieces.append(self.item(part.item, indent + part.indent))
            elif isinstance(part, Group):
                pieces.append(self.group(part, item, indent))
            else:
                if self._defuse and item.origin:
                    for comment in item.origin.inner:
                        part = part.replace(f"{comment}\n", f"{self.comment(comment)}\n")
                pieces.append(part.replace("\n", self.newline + indent))
        return "".join(pieces)

    def lines_above(self, item: Item) -> list[str]:
        """A graph prints the comments in its middle itself; other items get them above."""
        origin = item.origin
        if origin is None:
            return []
        return [*origin.before, *(() if hasattr(origin, "groups") else origin.inner)]

    def line_end(self, item: Item) -> str:
        after = self.comment(item.origin.after) if item.origin else ""
        return (item.note and f"  {item.note}") + (after and f"  {after}")

    def group(self, group: Group, frame: Item, indent: str) -> str:
        style, newline = STYLES[group.role], self.newline
        closing = list(frame.origin.groups[group.role].closing) if frame.origin else []
        if not group.items and style.optional:
            return "".join(
                (style.before + self.comment(line) + style.after).replace("\n", newline + indent)
                for line in closing
                if line
            )
        inner = indent + STEP if style.opener else indent
        pieces = [style.before.replace("\n", newline + indent), style.opener]
        start = newline + inner
        for item in group.items:
            above = self.lines_above(item) if item.origin else []
            if not style.opener and above[:1] != [""]:
                above = ["", *above]
            elif style.opener and above[:1] == [""] and item is group.items[0]:
                above = above[1:]
            if above:
                pieces.append(self.comment_lines(above, inner))
            pieces += (start, self.item(item, inner))
            if self._trailing_commas or item is not group.items[-1]:
                pieces.append(style.separator)
            if item.note or item.origin:
                pieces.append(self.line_end(item))
        pieces.append(self.comment_lines(closing, inner))
        if group.items or closing or not style.opener:
            pieces.append(newline + indent)
        pieces += (style.closer, style.after.replace("\n", newline + indent))
        return "".join(pieces)
