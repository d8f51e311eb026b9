"""Parts of a model as text, with what is known about their values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from textir.analysis.describe import describe_type
from textir.analysis.layers.layer import Layer, Portion
from textir.analysis.layers.paths import source_line
from textir.analysis.neighbourhood import neighbourhood
from textir.analysis.selection import Found, Index
from textir.analysis.statistics import describe_weight
from textir.columns import width
from textir.errors import clip, first_few, plural
from textir.grammar.display.terminal import Screen
from textir.grammar.writing.printer import Printer
from textir.grammar.writing.render import Renderer
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import all_graphs, reads
from textir.operators.constants import stored_value


class Listing:
    """Prints chosen nodes and values, fitted to the screen unless `full`."""

    def __init__(
        self, graph: Graph, types: Mapping[Tensor, ValueType], screen: Screen, full: bool = False
    ) -> None:
        self._graph, self._types = graph, types
        self._screen = replace(screen, width=None) if full else screen
        self._full = full
        self._printer = Printer(graph.habits)

    def _line(
        self, text: str, remark: str = "", sign: str = " ", roomy: bool = True
    ) -> Iterator[str]:
        """Yield a line with its remark, which if `roomy` may move to a line of its own."""
        screen = self._screen
        remark = remark and f"  # {remark}"
        if screen.width and remark and roomy and width(text + remark) > screen.width - 2:
            yield screen.code(text, sign)
            yield screen.code(f"  {remark}", " ")
        else:
            yield screen.code(text, sign, spare=width(remark)) + screen.paint(remark, "dim")

    def node(self, node: Node, sign: str = " ") -> Iterator[str]:
        """Yield a node with its outputs' types."""
        item, renderer = self._printer.node(node), Renderer()
        text = renderer.item(item, "") + renderer.line_end(item)
        first, *rest = text.split("\n")
        for comment in filter(None, renderer.lines_above(item)):
            yield from self._line(comment)
        yield from self._line(first, self._result_types(node), sign)
        limit = None if self._full else 30
        for line in rest[:limit]:
            yield self._screen.code(line, " ")
        if limit and len(rest) > limit:
            yield self._screen.paint(
                f"  … {plural(len(rest) - limit, 'more line')}; see --full", "dim"
            )

    def heading(self, scope: Graph) -> str:
        return self._screen.paint(f"in {clip(scope.name)}:", "bold")

    def function(self, function: Function) -> Iterator[str]:
        return map(
            self._screen.code, Renderer().item(self._printer.function(function), "").split("\n")
        )

    def value(self, tensor: Tensor, sign: str = " ", brief: bool = False) -> Iterator[str]:
        """Yield an input or a weight; unless `brief`, a large weight has its statistics."""
        if not isinstance(tensor, Constant):
            known = self._types.get(tensor) or tensor.value_type
            yield from self._line(self._printer.speller.value(tensor.name, known), "input", sign)
            return
        item, data = self._printer.initializer(tensor, None), tensor.data
        text = Renderer().item(item, "").split("\n")[0] + Renderer().line_end(item)
        yield from self._line(
            text, describe_weight(data) if data.count > 32 and not brief else "", sign
        )

    def layer(self, layer: Layer, index: Index) -> Iterator[str]:
        """List a layer's constants and nodes, and then those of its branches and functions."""
        title = [layer.path, layer.kind, plural(layer.size(), "node")]
        yield self._screen.paint(" · ".join(clip(part) for part in title if part), "bold")
        portions, listed = layer.portions(), set[Graph]()
        for instance, nodes in portions:  # which grows
            listing = self
            if instance.calls and index.inlined:
                types = index.inlined.types_in(instance)
                listing = Listing(self._graph, types, self._screen, self._full)
            if instance.is_call:
                calls = plural(len(index.tree.by_graph[instance.graph]), "call")
                yield self._screen.paint(
                    f"in function {clip(instance.graph.name)} ({calls}):", "bold"
                )
            elif instance.root.body is instance and instance.root.parent in layer.walk():
                yield self._screen.paint(f"in {clip(instance.root.name)}:", "bold")
            yield from listing._portion(nodes, instance.arguments)
            for inner in (each for node in nodes for each in instance.inner.get(node, ())):
                if inner.graph not in listed and (inner.is_call or inner.root.body is inner):
                    listed.add(inner.graph)
                    portions.append(Portion(inner, list(inner.of)))

    def _portion(self, nodes: list[Node], arguments: Mapping[Tensor, Tensor]) -> Iterator[str]:
        """Unless `full`, the nodes' notes are left out."""
        own = set(nodes)
        for tensor in {t: None for node in nodes for t in reads(node) if t.producer not in own}:
            if isinstance(tensor, Constant):
                yield from self.value(tensor, brief=True)
            else:
                spelled = self._printer.speller.value(tensor.name, self._types.get(tensor))
                given = f", here {clip(arguments[tensor].name)}" if tensor in arguments else ""
                yield from self._line(spelled, f"input{given}")
        for node in nodes:
            yield from self.node(node) if self._full else self._bare(node)

    def _result_types(self, node: Node) -> str:
        types = [describe_type(self._types[t]) for t in node.outputs if t in self._types]
        return ", ".join(first_few(types, 3))

    def _bare(self, node: Node) -> Iterator[str]:
        """Yield a node without its label and notes, with its outputs' types and its source line."""
        label = f"[{self._printer.speller.name(node.name)}] "
        first, *rest = Renderer().item(self._printer.node(node), "").removeprefix(label).split("\n")
        remark = "  ".join(filter(None, [self._result_types(node), clip(source_line(node), 40)]))
        yield from self._line(first + " …" * bool(rest), remark, roomy=False)

    def around(self, found: Iterable[Found], depth: int) -> Iterator[str]:
        """List the found things, marked, among their neighbours and those nodes' constants."""
        found = list(found)
        focus = {each.node or each.item for each in found}
        nodes = neighbourhood(found, depth)
        read = [tensor for node in nodes for tensor in node.inputs if tensor.name]
        nodes |= {t.producer for t in read if t.producer is not None and stored_value(t)}
        sources = {
            *(t for t in read if t.producer is None),
            *(f for f in focus if isinstance(f, Tensor)),
        }
        for scope in all_graphs(self._graph):
            members = [node for node in scope.nodes if node in nodes]
            known = dict.fromkeys([*scope.inputs, *scope.initializers, *scope.mentioned()])
            values = [tensor for tensor in known if tensor in sources]
            sources -= set(values)
            if (members or values) and scope is not self._graph:
                yield self.heading(scope)
            for tensor in values:
                yield from self.value(tensor, ">" if tensor in focus else " ")
            for node in members:
                yield from self.node(node, ">" if node in focus else " ")
                data = stored_value(node.outputs[0]) if node.outputs else None
                if data and data.count > 32:
                    yield self._screen.code(f"    # {describe_weight(data)}", " ")
