"""Printing into the text that a model came from, so that only what changed is rewritten."""

from __future__ import annotations

import re
from typing import NamedTuple

from textir.grammar.writing.items import STYLES, Group, Item, Nested
from textir.grammar.writing.render import ListWriter, Renderer
from textir.ir.origin import GroupOrigin, Origin, OriginText

_LINE_END = re.compile(r"\r?\n")
_COMMA_OR_COMMENT = re.compile(r"((?:#|//)[^\n]*)|,")
_OWN_LINES = re.compile(r"(?:\r?\n[ \t]*(?:#|//)[^\r\n]*)*\r?\n[ \t]*\Z")
#: How many columns new items may add to a list that stands on one line.
_ROOM = 60
_INDENT = re.compile(r"[ \t]*")


class _Spacing(NamedTuple):
    """What lies between two items, without the comma."""

    tail: str  # the rest of the earlier item's line
    lead: str  # from that line's end to the later item

    @classmethod
    def of(cls, text: str) -> _Spacing:
        text = _COMMA_OR_COMMENT.sub(lambda match: match[1] or "", text)
        if line_end := _LINE_END.search(text):
            return cls(text[: line_end.start()], text[line_end.start() :])
        return cls(text, "") if text.strip() else cls("", text)


def _outline(part: str | Group | Nested) -> object:
    if isinstance(part, Nested):
        return part.item.origin
    return part.role if isinstance(part, Group) else part


def _same_frame(now: Item, then: Item) -> bool:
    """Whether only the content of lists and subgraphs differs."""
    if isinstance(now.parts, str) or isinstance(then.parts, str):
        return False
    ours, theirs = ((i.note, i.frame_note, *map(_outline, i.parts)) for i in (now, then))
    return ours == theirs


class LayoutKeeper(Renderer):
    """Copies each unchanged item from its text, and lays out the others afresh."""

    def __init__(self, document: OriginText) -> None:
        super().__init__(document.newline)
        self._document = document
        self._text = document.text

    def _then(self, item: Item) -> Item | None:
        """Return how the item printed when this text was read, if it comes from this text."""
        origin = item.origin
        printed = origin.printed if origin and origin.document is self._document else None
        return printed if isinstance(printed, Item) else None

    def _indent_at(self, position: int) -> str:
        match = _INDENT.match(self._text, self._text.rfind("\n", 0, position) + 1)
        return match[0] if match else ""

    def _is_kept(self, item: Item) -> bool:
        """Whether the item's own text stays, comments in its middle included."""
        then = self._then(item)
        if then is None or (item.origin and item.origin.repeated):
            return False
        return item == then or _same_frame(item, then)

    def lines_above(self, item: Item) -> list[str]:
        if item.origin and self._is_kept(item):
            return list(item.origin.before)
        return super().lines_above(item)

    def model(self, item: Item) -> str:
        assert item.origin
        return self._text[: item.origin.start] + self.item(item, "")

    def item(self, item: Item, indent: str) -> str:
        origin, then = item.origin, self._then(item)
        if not (origin and then and self._is_kept(item)):
            return super().item(item, indent)
        if item == then and (self.deferred is None or isinstance(item.parts, str)):
            return self._text[origin.start : origin.end]
        pieces: list[str] = []
        position = origin.start
        for part, old in zip(item.parts, then.parts, strict=True):
            if isinstance(part, str) or (not self._is_opened(part, item) and part == old):
                continue
            span: Origin | GroupOrigin | None
            span = part.item.origin if isinstance(part, Nested) else origin.groups[part.role]
            assert span
            before, after = self._text[position : span.start], span.end
            if isinstance(part, Nested):
                fresh = self.item(part.item, self._indent_at(span.start))
            elif self._can_keep(part, item):
                fresh = self._list(part, origin.groups[part.role], keep_opening_comment=True)
            else:
                fresh = super().group(part, item, self._indent_at(origin.start))
                if span.end > span.start and STYLES[part.role].after:
                    after = len(self._text) - len(self._text[span.end :].lstrip())
                elif span.end > span.start and STYLES[part.role].before:
                    before = before if "#" in before or "//" in before else before.rstrip()
            pieces += (before, fresh)
            position = after
        return "".join([*pieces, self._text[position : origin.end]])

    def _is_opened(self, part: Group | Nested, frame: Item) -> bool:
        """Whether a part is laid out item by item, to the same text, even if it is unchanged."""
        if self.deferred is None:
            return False
        if isinstance(part, Nested):
            return self._is_kept(part.item)
        return part.role != "header" and self._can_keep(part, frame)

    def _can_keep(self, group: Group, frame: Item) -> bool:
        then = self._then(frame)
        if not (then and frame.origin):
            return False
        source, style = frame.origin.groups[group.role], STYLES[group.role]
        if group.role == "header" and frame.frame_note != then.frame_note:
            return False  # the old note may stand on any of its lines
        if not style.opener:
            return True
        if group.breaks is not None and group not in then.parts:
            return False  # it is packed afresh
        first = source.items[0].start if source.items else source.end
        opening = _Spacing.of(self._text[source.start + 1 : first - (not source.items)])
        has_comments = source.closing or opening.tail.strip()
        if has_comments and group.role != "header":  # which cannot be empty
            return True
        return bool(source.items and (group.items or not style.optional))

    def group(self, group: Group, frame: Item, indent: str) -> str:
        """Print a list within a frame that is printed afresh."""
        if not (frame.origin and self._can_keep(group, frame)):
            return super().group(group, frame, indent)
        style = STYLES[group.role]
        kept = self._list(group, frame.origin.groups[group.role], keep_opening_comment=False)
        line = self.newline + indent
        return style.before.replace("\n", line) + kept + style.after.replace("\n", line)

    def _list(self, group: Group, source: GroupOrigin, keep_opening_comment: bool) -> str:
        style = STYLES[group.role]
        edges = [source.start + len(style.opener)]
        for origin in source.items:
            edges += (origin.start, origin.end)
        edges.append(source.end - len(style.closer))
        gaps = [self._text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        if not keep_opening_comment and style.opener and _Spacing.of(gaps[0]).tail.strip():
            gaps[0] = _Spacing.of(gaps[0]).lead
        entries = self.entries(_KeptListWriter(self, group, source, gaps))
        return style.opener + entries + style.closer


class _KeptListWriter(ListWriter):
    """Writes the gaps that the text had, wherever they still fit."""

    def __init__(
        self, keeper: LayoutKeeper, group: Group, source: GroupOrigin, gaps: list[str]
    ) -> None:
        super().__init__(keeper, group, [], keeper._indent_at(source.start))
        self._keeper, self._gaps, style = keeper, gaps, self._style
        self._count = len(source.items)
        self._index: dict[Origin | None, int] = {o: index for index, o in enumerate(source.items)}
        self._standing = {self._index.get(item.origin) for item in group.items if item.origin}
        on_own_line = [o for o, gap in zip(source.items, gaps, strict=False) if "\n" in gap]
        self._multiline = bool(on_own_line) or not style.opener
        self._was_one_line = not self._multiline
        # A list on one line takes a few short items more, but no run of weights and no node.
        fresh = [item for item in group.items if item.origin not in self._index]
        width = sum(len(item.parts) if isinstance(item.parts, str) else _ROOM for item in fresh)
        self._multiline |= group.role == "node" or width > _ROOM
        if on_own_line:
            self._indent = keeper._indent_at(on_own_line[0].start)

    def holds(self, origin: Origin | None) -> bool:
        return origin in self._index

    def depends_on_width(self, item: Item) -> bool:
        return self._was_one_line and not self.holds(item.origin)

    def indent_of(self, item: Item) -> str:
        if item.origin and self.holds(item.origin):
            return self._keeper._indent_at(item.origin.start)
        return self._indent

    def _same_line_end(self, item: Item) -> bool:
        then = self._keeper._then(item)
        if then is None or not self.holds(item.origin) or then.note != item.note:
            return False
        return self._keeper._is_kept(item) or not (item.note or (item.origin and item.origin.notes))

    def between(self, previous: Item | None, item: Item | None) -> str:
        keeper = self._keeper
        earlier = self._index.get(previous.origin) if previous else -1
        later = self._index.get(item.origin) if item else self._count
        moved_up: list[str] = []
        if item and item.origin and later is not None and not keeper._is_kept(item):
            moved_up = keeper.lines_above(item)[len(item.origin.before) :]
        same_end = previous is None or self._same_line_end(previous)
        if earlier is not None and earlier + 1 == later and same_end and not moved_up:
            return self._gaps[later]
        if earlier is not None and same_end:
            tail = _Spacing.of(self._gaps[earlier + 1]).tail
        else:
            tail = keeper.line_end(previous) if previous else ""
        if later is None:
            assert item
            lead = self._fresh_lead(item, previous is None)
        else:
            lead = self._kept_lead(later, previous is None)
        indent = self.indent_of(item) if item else self._outer_indent
        if moved_up:
            above = lead.rpartition(keeper.newline)[0]
            lead = above + keeper.comment_lines(moved_up, indent) + keeper.newline + indent
        if tail.strip() and "\n" not in lead:
            lead = keeper.newline + (self._indent if item else indent)
        return (self._style.separator if previous and item else "") + tail + lead

    def _fresh_lead(self, item: Item, first: bool) -> str:
        keeper = self._keeper
        above = keeper.lines_above(item)
        if not self._style.opener and above[:1] != [""]:
            above = ["", *above]
        if self._multiline or above:
            return keeper.comment_lines(above, self._indent) + keeper.newline + self._indent
        return _Spacing.of(self._gaps[0]).lead if first else " "

    def _kept_lead(self, index: int, first: bool) -> str:
        """Return an item's lead, after what is left of the removed items just above it."""
        lead = _Spacing.of(self._gaps[index]).lead
        is_item = index < self._count
        if is_item and not first and not lead:
            lead = " "
        while index > 0 and index - 1 not in self._standing:
            index -= 1
            removed = _Spacing.of(self._gaps[index]).lead
            own = _OWN_LINES.search(removed)
            if own is None:
                lead = removed if is_item and first and "\n" not in lead else lead
                continue
            left = removed[: own.start()] if self._style.opener or removed.strip() else ""
            if "\n" not in lead and (is_item or left):
                lead = self._keeper.newline + removed[removed.rfind("\n") + 1 :]
            lead = left + lead
        return lead
