"""Two source texts side by side in a report, with the rows that show each change."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from textir.analysis.layers.alike import only_stores
from textir.errors import clip
from textir.grammar.display.line_diff import LinePair, align_for_reading
from textir.grammar.literals import STRING, unquote
from textir.grammar.writing.lines import Line
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Change, NodeOrValue, nodes_among
from textir.review.source_lines import MAIN, SourceSpot, SourceVersion
from textir.review.source_pairs import source_line, source_sections
from textir.review.texts import Texts
from textir.source.stand_ins import checksum

_ROW = re.compile(rf'({STRING}|[^ "]+) = ')
_NUMBER = re.compile(r"\d+|\{\w+(?:[-+]\d+|\.\.\d+)?\}")
#: How many nodes below a size or a constant are looked at for the statements that show it.
_MOST_BELOW = 64
_LONGEST_ROW = 1000


def _shortened(row: str) -> str:
    """A forest's array would fill the screen. Its checksum still tells whether it changed."""
    if len(row) <= _LONGEST_ROW:
        return row
    return f"{row[:80].rpartition(', ')[0] or row[:80]}, …}}  # checksum {checksum(row)[:12]}"


def _table(texts: Iterable[str], full: bool) -> list[Line]:
    found = ((text if full else _shortened(text), _ROW.search(text)) for text in texts)
    return [source_line(text, "weight", unquote(row[1]) if row else "") for text, row in found]


class SourceTexts(Texts):
    """The functions, the graph and the table; then the `flat` lines of what those do not show."""

    def __init__(
        self,
        versions: Sequence[SourceVersion],
        changes: Iterable[Change],
        flat: Callable[[], Texts],
        is_layered: bool,
        full: bool,
    ) -> None:
        super().__init__([], [], [])
        self.is_layered = is_layered  # whether the list says which layer a change is in
        self._versions = old, new = versions
        self._sections: dict[str, int] = {}
        self._lines: dict[tuple[int, int], list[tuple[int, Line]]] = {}
        for section in source_sections(old.bodies, new.bodies):
            self._sections |= dict.fromkeys(section.paths, len(self.headings))
            self._add(section.named_heading, section.rows, section.old, section.new)
        self._weights: dict[tuple[int, str], int] = {}
        if old.table or new.table:
            before, after = _table(old.table, full), _table(new.table, full)
            self._add("the weights", align_for_reading(before, after), before, after)
            for side in (0, 1):
                changed = self._lines.get((side, len(self.headings) - 1), ())
                self._weights |= {(side, line.name): row for row, line in changed}
        self._flat_rows: dict[Change, list[int]] = {}
        listed = (c for c in changes if (c.old or c.new) and (full or c.category != "cosmetic"))
        if unseen := [change for change in listed if not self.rows_of(change)]:
            self._add_flat(unseen, flat())

    def _add(self, title: str, rows: list[LinePair], old: list[Line], new: list[Line]) -> None:
        number, start = len(self.headings), self.add_section(title, rows, old, new)
        for index, row in enumerate(rows, start):
            for side, (lines, at) in enumerate(((old, row.old), (new, row.new))):
                if row.changed and at is not None:
                    self._lines.setdefault((side, number), []).append((index, lines[at]))

    def _add_flat(self, changes: list[Change], flat: Texts) -> None:
        found = {change: flat.rows_of(change) for change in changes}
        if wanted := sorted({row for rows in found.values() for row in rows}):
            rows = [flat.rows[row] for row in wanted]
            title = "what the source text leaves out, in the flat text"
            start = self.add_section(title, rows, flat.old, flat.new)
            places = {row: index for index, row in enumerate(wanted, start)}
            self._flat_rows = {c: [places[row] for row in rows] for c, rows in found.items()}

    def rows_of(self, change: Change) -> list[int]:
        found = self._flat_rows.get(change) or super().rows_of(change)
        for side, items in enumerate((change.old, change.new)):
            for node in nodes_among(items):
                held = self._versions[side].attributes.get(node, {}).items()
                is_whole = change.is_learned and "attribute" not in change.facts
                names = (name for key, name in held if is_whole or f"{key}:" in change.text)
                found = found + self._table_rows(side, names)
        return sorted(set(found))

    def _rows(self, side: int, item: NodeOrValue) -> list[int]:
        version = self._versions[side]
        if isinstance(item, Node) and item in version.spots:
            spots = reversed(version.spots[item])
            return next(filter(None, (self._rows_at(side, spot) for spot in spots)), [])
        tensors = [item] if isinstance(item, Tensor) else item.outputs
        found = self._table_rows(side, (version.weights.get(t, t.name) for t in tensors))
        if isinstance(item, Tensor) and item in version.ends:
            changed = self._lines.get((side, self._sections[MAIN]), ())
            return found + [row for row, line in changed if line.kind == "signature"]
        if found or (isinstance(item, Tensor) and item.producer in version.spots):
            return found
        return [row for reader in self._below(version, tensors) for row in self._rows(side, reader)]

    def _table_rows(self, side: int, names: Iterable[str]) -> list[int]:
        return [self._weights[side, name] for name in names if (side, name) in self._weights]

    @staticmethod
    def _below(version: SourceVersion, tensors: Iterable[Tensor]) -> Iterator[Node]:
        """A size or a small constant is written where it is read."""
        waiting = [reader for tensor in tensors for reader in tensor.readers]
        for count, node in enumerate(waiting):
            if count == _MOST_BELOW:
                return
            if node in version.spots and not only_stores(node):
                yield node
            else:
                waiting += (reader for tensor in node.outputs for reader in tensor.readers)

    def _rows_at(self, side: int, spot: SourceSpot) -> list[int]:
        """A name may be bound again, so several statements can answer to one."""
        changed = self._lines.get((side, self._sections.get(spot.path, -1)), ())
        name = _NUMBER.sub("0", spot.name)
        named = (row for row, line in changed if not name or _NUMBER.sub("0", line.name) == name)
        return [*named] or [row for row, line in changed if spot.is_call and line.kind == "loop"]

    def names(self, change: Change, values: Sequence[Tensor]) -> list[str]:
        """A value keeps its own name where that of the text would not tell which is meant."""
        local: dict[Tensor, str] = {}  # a call's result has another name within that call
        for version, items in zip(self._versions, (change.old, change.new), strict=True):
            for node in nodes_among(items)[:1] if self.is_layered else ():
                if node in version.spots:
                    local |= version.within.get(version.spots[node][-1].path, {})
        names = [clip(self._name(tensor, local), 60) for tensor in values]
        is_clear = len(set(names)) == len({id(tensor) for tensor in values})
        return names if is_clear else super().names(change, values)

    def _name(self, tensor: Tensor, local: dict[Tensor, str]) -> str:
        for version in self._versions:
            if tensor in version.weights:
                return version.weights[tensor]
            is_placed = self.is_layered and tensor in version.clear_in_layer
            if is_placed or tensor in version.clear_in_graph:
                return local.get(tensor) or version.names[tensor]
        return tensor.name
