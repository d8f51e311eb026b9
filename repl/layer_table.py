"""A tree of layers on one screen, with alike layers as one row."""

from __future__ import annotations

import heapq
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count

from textir.analysis.describe import describe_type
from textir.analysis.layers import Layer, Layers
from textir.analysis.layers_alike import spell_names
from textir.analysis.layers_ends import Ends, varying_values, weights_of
from textir.columns import cut_end, cut_middle, pad, width
from textir.diff.terminal import Screen
from textir.errors import clip, plural, short_count
from textir.ir.dtypes import type_name
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Dim, ValueType, is_size

_ROWS = 38
_HEADINGS = ("layer", "", "class", "nodes", "parameters", "output")
_FOUND = {
    "metadata": "found in PyTorch's metadata",
    "names": "found in the nodes' names",
    "structure": "found as runs of nodes that repeat",
    "nothing": "the nodes have no paths, and no run of them repeats",
}


class _Row:
    """Alike layers. Its inner rows are those of the first, and stand for the others' too."""

    def __init__(self, layers: list[Layer], labels: Sequence[str], outer: _Row | None) -> None:
        self.layers, self.first, self.labels = layers, layers[0], labels
        self.copies: int = len(layers) * (outer.copies if outer else 1)
        self.inner: list[_Row] = []
        self.left_out = 0  # inner layers for which there was no room

    @cached_property
    def nodes(self) -> list[Node]:
        return self.first.nodes()

    def walk(self, lead: str = "", indent: str = "") -> Iterator[tuple[str, _Row | int]]:
        """Yield each row, or the count of those left out, after the lines that lead to it."""
        yield lead, self
        for row in self.inner:
            if row is self.inner[-1] and not self.left_out:
                yield from row.walk(f"{indent}└ ", f"{indent}  ")
            else:
                yield from row.walk(f"{indent}├ ", f"{indent}│ ")
        if self.left_out:
            yield f"{indent}└ ", self.left_out


class LayerTable:
    """Lays out the layers of one scope."""

    def __init__(
        self, scope: Graph, layers: Layers, types: Mapping[Tensor, ValueType], screen: Screen
    ) -> None:
        self._scope, self._layers, self._types, self._screen = scope, layers, types, screen
        self._varying, self._outputs = varying_values(scope.nodes), set(scope.outputs)
        self._whole = layers.root  # or the wrapper within it that holds all
        while not self._whole.own and [bool(x.children) for x in self._whole.children] == [True]:
            self._whole = self._whole.children[0]

    def lines(self, chosen: Sequence[Layer] = ()) -> list[str]:
        """Return the table of the whole scope, or of the `chosen` layers."""
        tops = self._rows(chosen, [layer.name for layer in chosen], None)
        tops = tops or [_Row([self._whole], [self._scope.name or "graph"], None)]
        self._open(tops[:_ROWS])
        rows = [entry for top in tops[:_ROWS] for entry in top.walk()]
        if tops[_ROWS:]:
            rows.append(("", sum(len(row.layers) for row in tops[_ROWS:])))
        closed = [row for _, row in rows if isinstance(row, _Row) and not row.inner]
        hidden = sum((len(row.first.walk()) - 1) * row.copies for row in closed)
        remarks = [_FOUND[self._layers.found_by]]
        if hidden:
            example = max(closed, key=lambda row: len(row.first.walk())).first.name
            remarks.append(
                f"{plural(hidden, 'inner layer')} not shown; try `layers {clip(example, 60)}`"
            )
        table = self._aligned([self._cells(lead, row) for lead, row in rows])
        return [*table, self._screen.paint("; ".join(remarks), "dim")]

    def _rows(self, layers: Sequence[Layer], labels: list[str], outer: _Row | None) -> list[_Row]:
        """Group those that are alike, and named alike but for their numbers."""
        stems: dict[str, dict[Hashable, list[tuple[Layer, str]]]] = {}
        for layer, label in zip(layers, labels, strict=True):
            stem = re.sub(r"(?<![^.])[0-9]+(?![^.])|[0-9]+$", "", label)
            key = layer.kind, self._layers.likeness(layer)
            stems.setdefault(stem, {}).setdefault(key, []).append((layer, label))
        return [
            _Row([layer for layer, _ in stack], [label for _, label in stack], outer)
            for stacks in stems.values()
            for stack in stacks.values()
        ]

    def _inner_rows(self, row: _Row) -> list[_Row]:
        """A wrapper, which has one kind of child and no node of its own, shares that one's row."""
        children = row.first.children
        rows = []
        for inner in self._rows(children, [_label(child) for child in children], row):
            while len(inner.layers) == 1 and not inner.first.own:
                below = inner.first.children
                labels = [f"{inner.labels[0]}.{child.parts[-1]}" for child in below]
                joined = self._rows(below, labels, row)
                if len(joined) > 1:
                    break
                inner = joined[0]
            rows.append(inner)
        return rows

    def _open(self, tops: list[_Row]) -> None:
        """Open the rows with the most nodes first, while there is room; alike ones once."""
        room, turn = _ROWS - len(tops), count()
        waiting = [(-len(row.nodes) * row.copies, next(turn), row) for row in tops]
        heapq.heapify(waiting)
        opened: dict[Hashable, _Row] = {}
        while waiting and room > 0:
            row = heapq.heappop(waiting)[2]
            # The first of a stack often differs in a few nodes, and has the same inner layers.
            outline = row.first.parent, *(x.parts[len(row.first.parts) :] for x in row.first.walk())
            likeness = outline[1:], self._layers.likeness(row.first)
            if likeness in opened or (outline in opened and len(opened[outline].layers) > 1):
                continue
            rows = self._inner_rows(row)
            if len(rows) > room and row in tops and len(tops) == 1:
                row.left_out = sum(len(inner.layers) for inner in rows[room - 1 :])
                row.inner, room = rows[: room - 1], 0
            elif len(rows) <= room:
                row.inner, room = rows, room - len(rows)
                opened[outline] = opened[likeness] = row
                for inner in rows:
                    heapq.heappush(waiting, (-len(inner.nodes) * inner.copies, next(turn), inner))

    def _cells(self, lead: str, row: _Row | int) -> list[str]:
        if isinstance(row, int):
            return [f"{lead}… {plural(row, 'more layer')}", "", "", "", "", ""]
        members = [layer.nodes() for layer in row.layers]
        counts = [sum(data.count for data in weights_of(nodes).values()) for nodes in members]
        extremes = dict.fromkeys(map(short_count, (min(counts), max(counts))))
        return [
            lead + cut_middle(clip(spell_names(row.labels), 400), 40),
            f"×{len(row.layers):,}" if row.layers[1:] else "",
            clip(row.first.kind, 32),
            f"{len(row.nodes):,}",
            "-".join(extremes) if max(counts) else "",
            self._output(row.layers),
        ]

    def _output(self, layers: list[Layer]) -> str:
        """Describe what alike layers give, each different type once."""
        results = [self._scope.outputs]
        if layers != [self._whole]:
            results = [Ends(x.nodes(), self._varying, self._outputs).results() for x in layers]
        columns = ([self._types.get(t) for t in column] for column in zip(*results, strict=False))
        spelled = [*dict.fromkeys(filter(None, map(_common_type, columns)))]
        return ", ".join([*spelled[:3], *["…"] * (len(spelled) > 3)])

    def _aligned(self, rows: list[list[str]]) -> Iterator[str]:
        """Yield the headings and the rows, without the columns that are empty."""
        screen = self._screen
        used = [at for at in range(len(_HEADINGS)) if any(row[at] for row in rows)]
        widths = {at: max(width(row[at]) for row in (_HEADINGS, *rows)) for at in used}
        room = screen.width and screen.width - sum(widths[at] + 2 for at in used if at < 5) - 1
        for row in (_HEADINGS, *rows):
            cells = []
            for at in used:
                if at == 5:
                    cell = row[at] if room is None else cut_end(row[at], max(room, 12))
                else:
                    cell = row[at].rjust(widths[at]) if at > 2 else pad(row[at], widths[at])
                role = "dim" if row is _HEADINGS else ("", "bold", "operator", "", "", "type")[at]
                cells.append(screen.paint(cell, role) if row[at] else cell)
            yield "  ".join(cells).rstrip()


def _label(layer: Layer) -> str:
    """A bare number says nothing, so an item of a Sequential repeats that one's name."""
    return ".".join(layer.parts[-2:] if layer.parts[-1][0].isdigit() else layer.parts[-1:])


def _common_type(types: list[ValueType | None]) -> str:
    """Spell one type for several, with a range where their sizes differ."""
    known = [each for each in types if each is not None]
    if not known:
        return ""
    first = known[0]
    if not first.shape or first.kind != TENSOR:
        return describe_type(first)
    shapes = [t.shape for t in known if t.shape and len(t.shape) == len(first.shape)]
    dims = ",".join(map(_common_dim, zip(*shapes, strict=True)))
    return clip(f"{type_name(first.elem_type)}[{dims}]")


def _common_dim(dims: Sequence[Dim]) -> str:
    sizes = [dim for dim in dims if isinstance(dim, int) and is_size(dim)]
    if len(sizes) == len(dims):
        return "-".join(map(str, dict.fromkeys([min(sizes), max(sizes)])))
    name = dims[0] if isinstance(dims[0], str) and len(set(dims)) == 1 else ""
    # A name that a tool made up says no more than "?" does.
    return name if name.isidentifier() and not name.startswith("unk__") else "?"
