"""The two texts of a comparison, flat or layered, and which lines show what."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence

from textir.analysis.layers.alike import only_stores
from textir.errors import clip
from textir.grammar.display.line_diff import LinePair, hunks
from textir.grammar.display.terminal import Screen
from textir.grammar.writing.lines import Line
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Change, NodeOrValue, nodes_among
from textir.review.layer_view import GRAPH, LayerText, LayerView
from textir.review.sections import earlier_bodies, sections

_MOST_READERS = 2


def _first_output(node: Node) -> str:
    return "".join(tensor.name for tensor in node.outputs[:1])


class Texts:
    """The flat texts line by line, with the rows that show each change."""

    is_layered = False

    def __init__(self, old: list[Line], new: list[Line], rows: list[LinePair]) -> None:
        self.old: list[str] = [*old]
        self.new: list[str] = [*new]
        self.rows = rows
        #: The rows at which a section starts, each with its heading.
        self.headings: list[int] = []
        self._changed: dict[Hashable, list[int]] = {}
        self._index(rows, (old, new), 0, 0)

    def add_section(
        self, title: str, rows: Sequence[LinePair], old: Sequence[str], new: Sequence[str]
    ) -> int:
        """Return the place of its first row, which follows the heading."""
        self.headings.append(len(self.rows))
        self.rows.append(LinePair(len(self.old), len(self.new), False))
        a, b = len(self.old) + 1, len(self.new) + 1
        self.old += [f"# {title}", *old]
        self.new += [f"# {title}", *new]
        self.rows += [
            LinePair(None if i is None else a + i, None if j is None else b + j, changed)
            for i, j, changed in rows
        ]
        return self.headings[-1] + 1

    def _index(
        self, rows: list[LinePair], texts: tuple[list[Line], list[Line]], section: int, start: int
    ) -> None:
        names = ["", ""]
        for index, row in enumerate(rows, start):
            for side, number in enumerate((row.old, row.new)):
                if number is not None:
                    line = texts[side][number]
                    names[side] = line.name or names[side] * (line.kind == "list")
                    if row.changed and line.kind != "value":  # a declared type is cosmetic
                        self._changed.setdefault((side, section, names[side]), []).append(index)

    def _rows(self, side: int, item: NodeOrValue) -> list[int]:
        name = item.name if isinstance(item, Tensor) else _first_output(item)
        return self._changed.get((side, 0, name), []) if name else []

    def rows_of(self, change: Change) -> list[int]:
        """Return the changed rows that show a change, with those of a new node's first reader."""
        found = []
        for side, items in enumerate((change.old, change.new)):
            found += [row for item in items for row in self._rows(side, item)]
        for side, tensor in enumerate(change.feeds[0] if change.feeds else ()):
            if change.kind.startswith("node-"):
                found += [row for r in list(tensor.readers)[:1] for row in self._rows(side, r)]
        return sorted(set(found))

    def names(self, change: Change, values: Sequence[Tensor]) -> list[str]:
        """Return what the text calls these values where the change is."""
        return [clip(tensor.name, 60) for tensor in values]

    def runs(self, context: int, wanted: Sequence[int] | None = None) -> list[range]:
        """Like `hunks`, but each run stays in its section, and follows that one's heading."""
        if not self.headings:
            return hunks(self.rows, context, wanted)
        shown: set[int] = set()
        edges = [*self.headings, len(self.rows)]
        if wanted is None:
            wanted = [index for index, row in enumerate(self.rows) if row.changed]
        for index in wanted:
            at = bisect_right(edges, index)
            start, stop = edges[at - 1], edges[at]
            shown.add(start)
            shown.update(range(max(index - context, start), min(index + context + 1, stop)))
        return hunks(self.rows, 0, sorted(shown))

    def shown(self, runs: Sequence[range], screen: Screen) -> Iterator[str]:
        """Yield the runs' lines, with a mark for each gap within a section."""
        headings = set(self.headings)
        for before, run in zip([None, *runs], runs, strict=False):
            if before and before[-1] not in headings and run[0] not in headings:
                yield screen.paint("  ⋮", "dim")
            yield from screen.rows(self.rows[run.start : run.stop], self.old, self.new)


class LayeredTexts(Texts):
    """Each function of the layered text, against the one that its layers had."""

    is_layered = True

    def __init__(self, old: LayerView, new: LayerView) -> None:
        super().__init__([], [], [])
        self._views = old, new
        self._sections: dict[str, int] = {}  # by the path of a call
        for number, section in enumerate(sections(old, new)):
            self._sections |= dict.fromkeys(section.paths, number)
            start = self.add_section(section.named_heading, section.rows, section.old, section.new)
            self._index(section.rows, (section.old, section.new), number, start)
        with new.named_as(earlier_bodies(old, new)):
            self._names = {
                tensor: tensor.name
                for view in self._views
                for body in view.bodies.values()
                for tensor in (*body.values.values(), *_call_results(body))
            }

    def _levels(self, side: int, node: Node) -> Iterator[tuple[str, LayerText, Tensor | None]]:
        """Yield the bodies around a node from the innermost, each with the line that holds it."""
        view, levels = self._views[side], []
        body, path = view.bodies[GRAPH], ""
        for label in view.around.get(node, ()):
            if call := body.calls.get(label):
                levels.append((path, body, call.result))
                body, path = view.bodies[call.function], f"{path}.{label}".lstrip(".")
        yield path, body, body.values.get(view.flat_name(node.outputs[0])) if node.outputs else None
        yield from reversed(levels)

    def _rows(self, side: int, item: NodeOrValue) -> list[int]:
        if isinstance(item, Node) and not only_stores(item):
            for path, _, result in self._levels(side, item):
                key = side, self._sections.get(path), result and self._names[result]
                if found := self._changed.get(key):
                    return found
            return []
        tensor = item if isinstance(item, Tensor) else item.outputs[0]
        name = self._views[side].weights.get(tensor, tensor).name
        if found := self._changed.get((side, self._sections.get(""), name)):
            return found
        # A small constant is written where it is read.
        readers = [node for node in tensor.readers if not only_stores(node)][:_MOST_READERS]
        return [row for reader in readers for row in self._rows(side, reader)]

    def names(self, change: Change, values: Sequence[Tensor]) -> list[str]:
        bodies = [
            [body for node in nodes_among(items)[-1:] for _, body, _ in self._levels(side, node)]
            for side, items in enumerate((change.old, change.new))
        ]
        # Two values that a function knows by one parameter have two names where it is called.
        for depth in range(max(1, *map(len, bodies))):
            around = [body for own in bodies for body in own[depth:]]
            names = [self._name(tensor, around) for tensor in values]
            if len(set(names)) == len({id(tensor) for tensor in values}):
                return names
        return super().names(change, values)

    def _name(self, tensor: Tensor, bodies: Iterable[LayerText]) -> str:
        known = max(view.flat_name(tensor) for view in self._views)  # only one has its branch
        for body in bodies:
            if known in body.values:
                return clip(self._names[body.values[known]], 60)
        weights = (view.weights[tensor] for view in self._views if tensor in view.weights)
        return clip(next(weights, tensor).name, 60)


def _call_results(body: LayerText) -> Iterator[Tensor]:
    return (call.result for call in body.calls.values() if call.result)
