"""A tree of layers on one screen, with alike layers as one row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from textir.analysis.dependence import varying_values
from textir.analysis.describe import describe_type
from textir.analysis.layers.alike import spell_names
from textir.analysis.layers.ends import Ends, weights_of
from textir.analysis.layers.layer import Layer
from textir.analysis.layers.rows import LayerRows, Row
from textir.analysis.quantization.counts import parameter_count
from textir.analysis.selection import Index
from textir.analysis.trees.forest import Forest
from textir.analysis.trees.reading import forest_or_fault
from textir.analysis.trees.wording import describe_forests
from textir.columns import cut_end, cut_middle, pad, width
from textir.drawing.boxes import count_range
from textir.errors import clip, plural
from textir.grammar.display.terminal import Screen
from textir.grammar.writing.speller import show_type
from textir.ir.dtypes import FLOAT, type_name
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Dim, ValueType, is_size
from textir.ir.walk import with_nested
from textir.operators.learned import is_ensemble, learned_count

_ROWS = 38
_HEADINGS = ("layer", "", "class", "nodes", "parameters", "trees", "output")
_FOUND = {
    "metadata": "found in PyTorch's metadata",
    "names": "found in the nodes' names",
    "calls": "found as calls of functions",
    "structure": "found as runs of nodes that repeat",
    "nothing": "the nodes have no paths, and no run of them repeats",
}


class LayerTable:
    """Lays out the layers of a model. Its figures are those that it would have without calls."""

    def __init__(self, index: Index, types: Mapping[Tensor, ValueType], screen: Screen) -> None:
        self._inlined, self._screen = index.inlined, screen
        self._layers = self._inlined.tree if self._inlined else index.tree
        self._types = self._inlined.types if self._inlined else types
        self._varying = cache(lambda instance: varying_values(instance.of))
        self._forest = cache(forest_or_fault)
        self._tree = LayerRows(index.graph, self._layers, _ROWS)
        self._called = {
            self._inlined.counterpart(layer)
            for layer in index.tree.root.walk()
            if self._inlined and layer.is_called
        }

    def lines(self, chosen: Sequence[Layer] = ()) -> list[str]:
        """Return the table of the whole model, or of the `chosen` layers."""
        rows = self._tree.listed(
            [*map(self._inlined.counterpart, chosen)] if self._inlined else chosen
        )
        closed = [row for _, row in rows if isinstance(row, Row) and not row.inner]
        hidden = sum((len(row.first.walk()) - 1) * row.copies for row in closed)
        remarks = [_FOUND[self._layers.found_by]]
        if hidden:
            example = max(closed, key=lambda row: len(row.first.walk())).first
            remarks.append(
                f"{plural(hidden, 'inner layer')} not shown; "
                f"try `layers {clip(example.common_name or example.name, 60)}`"
            )
        table = self._aligned([self._cells(lead, row) for lead, row in rows])
        return [*table, self._screen.paint("; ".join(remarks), "dim")]

    def _cells(self, lead: str, row: Row | int) -> list[str]:
        if isinstance(row, int):
            return [f"{lead}… {plural(row, 'more layer')}", *[""] * (len(_HEADINGS) - 1)]
        kind = clip(row.first.kind, 32)
        return [
            lead + cut_middle(clip(spell_names(row.labels), 400), 40),
            f"×{len(row.layers):,}" if row.layers[1:] else "",
            f"call {kind}".strip() if row.first in self._called else kind,
            f"{row.size:,}",
            count_range(list(map(parameters, row.layers))),
            self._trees(row.layers),
            self._output(row.layers),
        ]

    def _trees(self, layers: list[Layer]) -> str:
        """Count the trees of one layer, or of alike ones together."""
        nodes = with_nested(node for layer in layers for node in layer.nodes())
        found = map(self._forest, filter(is_ensemble, dict.fromkeys(nodes)))
        forests = [each for each in found if isinstance(each, Forest)]
        return describe_forests(forests) + " in all" * (len(layers) > 1) if forests else ""

    def _results(self, layer: Layer) -> list[Tensor]:
        if layer is self._tree.whole or layer.body:
            return (layer.body or self._layers.instances[0]).graph.outputs
        return [
            tensor
            for instance, nodes in layer.portions()
            for tensor in Ends(nodes, self._varying(instance), {*instance.graph.outputs}).results()
        ]

    def _output(self, layers: list[Layer]) -> str:
        """Describe what alike layers give, each different type once."""
        results = map(self._results, layers)
        columns = ([self._types.get(t) for t in column] for column in zip(*results, strict=False))
        spelled = [*dict.fromkeys(filter(None, map(_common_type, columns)))]
        return ", ".join([*spelled[:3], *["…"] * (len(spelled) > 3)])

    def _aligned(self, rows: list[list[str]]) -> Iterator[str]:
        """Yield the headings and the rows, without the columns that are empty."""
        screen = self._screen
        used = [at for at in range(len(_HEADINGS)) if any(row[at] for row in rows)]
        widths = {at: max(width(row[at]) for row in (_HEADINGS, *rows)) for at in used}
        room = screen.width and screen.width - sum(widths[at] + 2 for at in used if at < 6) - 1
        for row in (_HEADINGS, *rows):
            cells = []
            for at in used:
                if at == 6:
                    cell = row[at] if room is None else cut_end(row[at], max(room, 12))
                else:
                    cell = row[at].rjust(widths[at]) if at > 2 else pad(row[at], widths[at])
                role = (
                    "dim" if row is _HEADINGS else ("", "bold", "operator", "", "", "", "type")[at]
                )
                cells.append(screen.paint(cell, role) if row[at] else cell)
            yield "  ".join(cells).rstrip()


def parameters(*layers: Layer) -> int:
    """Count the weights that layers without calls read, each once."""
    nodes = [node for layer in layers for node in layer.nodes()]
    return parameter_count(weights_of(nodes)) + learned_count(set(with_nested(nodes)))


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
    shown = show_type(ValueType(FLOAT, (name or None,))).removeprefix("float[")[:-1]
    # A name that a tool made up says no more than "?" does.
    return "?" if '"' in shown or "unk__" in shown else shown
