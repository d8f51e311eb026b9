"""The rows of `find`: one line each, in which every name is one that commands take."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from textir.analysis.describe import describe_type
from textir.analysis.selection import Index
from textir.columns import width
from textir.errors import clip, first_few
from textir.grammar.display.terminal import Screen
from textir.grammar.writing.printer import Printer
from textir.grammar.writing.render import Renderer
from textir.ir.copying import Copier
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.source.literals import default_of

_SHORTEST_END, _LONGEST_END = 12, 200


class FoundRows:
    """A row that is too wide loses whole parts. Only `asked` attributes show at their defaults."""

    def __init__(
        self, index: Index, types: Mapping[Tensor, ValueType], screen: Screen, asked: Container[str]
    ) -> None:
        self._index, self._types, self._asked = index, types, asked
        self._room, self._screen = screen.width, replace(screen, width=None)
        self._printer = Printer(index.graph.habits)

    def heading(self, scope: Graph) -> str:
        return self._screen.paint(f"in {clip(scope.name)}:", "bold")

    def value(self, tensor: Tensor) -> str:
        return self._first_that_fits(self._value_forms(tensor))

    def node(self, node: Node, scope: Graph) -> str:
        return self._first_that_fits(self._node_forms(node, scope))

    def _first_that_fits(self, forms: Iterator[tuple[str, str]]) -> str:
        """The last is shown even if it is too wide."""
        for text, remark in forms:
            remark = remark and f"  # {remark}"
            if self._room is None or width(text + remark) <= self._room - 2:
                break
        return self._screen.code(text, " ") + self._screen.paint(remark, "dim")

    def _short(self, name: str) -> str:
        """Return the fewest last steps of a name that tell it from all others."""
        for start in reversed(range(1, len(name))):
            # Before an `=`, an ending without a slash would be a new name.
            if name[start - 1] == "/" and "/" in name[start:]:
                if all(each.item.name == name for each in self._index.ending_in(name[start:])):
                    return name[start:]
        return name

    def _cut(self, name: str) -> str:
        """Return "…" and as much of a long name's end as tells it from all others."""
        for length in range(_SHORTEST_END, min(len(name), _LONGEST_END)):
            if all(each.item.name == name for each in self._index.ending_in(name[-length:])):
                return f"…{name[-length:]}"
        return name

    def _value_forms(self, tensor: Tensor) -> Iterator[tuple[str, str]]:
        known, spell = self._types.get(tensor) or tensor.value_type, self._printer.speller.value
        remark = "weight" if isinstance(tensor, Constant) else "input"
        if isinstance(tensor, Constant):
            item = self._printer.initializer(tensor, None)
            yield Renderer().item(item, "").split("\n")[0] + Renderer().line_end(item), ""
        yield spell(tensor.name, known), remark
        yield spell(self._short(tensor.name), known), remark
        yield spell(self._short(tensor.name), known), ""
        yield spell(self._cut(tensor.name), known), ""

    def _node_forms(self, node: Node, scope: Graph) -> Iterator[tuple[str, str]]:
        known = [describe_type(self._types[t]) for t in node.outputs if t in self._types]
        types = ", ".join(first_few(known, 3))
        inputs, outputs = ([Variable(t.name) for t in ends] for ends in (node.inputs, node.outputs))
        twin = Copier().node(node, inputs, outputs)
        for name, value in node.attrs.items():
            default = default_of(node, name, scope)
            if name not in self._asked and type(value) is type(default) and value == default:
                del twin.attrs[name]
        yield self._line(twin), types
        twin.name, twin.extra, twin.origin = "", b"", None
        yield self._line(twin), types
        for tensor in (*inputs, *outputs):
            tensor.name = self._short(tensor.name)
        yield self._line(twin), types
        operands = [self._printer.speller.name(t.name) for t in inputs]
        twin.inputs = []
        head = self._line(twin).removesuffix(" ()")
        for kept in reversed(range(0 if node.bodies() else min(len(operands), 8))):
            yield f"{head} ({', '.join([*operands[:kept], '…'])})", types
        if twin.attrs and operands and not node.bodies():
            yield f"{head} (…)", ""
        twin.attrs, twin.outputs = {}, outputs[:2]
        yield f"{self._line(twin).removesuffix('()')}…", types
        yield f"{self._line(twin).removesuffix('()')}…", ""
        for tensor, original in zip(outputs, node.outputs, strict=True):
            tensor.name = self._cut(original.name)
        yield f"{self._line(twin).removesuffix('()')}…", ""

    def _line(self, node: Node) -> str:
        item, renderer = self._printer.node(node), Renderer()
        first, *rest = (renderer.item(item, "") + renderer.line_end(item)).split("\n")
        return first + " …" * bool(rest)
