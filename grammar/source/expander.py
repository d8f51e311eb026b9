"""From a source text to a flat graph, under textir's own names. No map is needed for that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from textir.diagnostics import Reporter, error_at, warning_at
from textir.errors import quoted
from textir.grammar.document import Document, Mistake, stop_at
from textir.grammar.reading.builder import Builder
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import (
    MAX_NESTING,
    FunctionSyntax,
    GraphSyntax,
    GroupSyntax,
    ModelSyntax,
    Token,
    ValueSyntax,
)
from textir.grammar.source.frames import Frame
from textir.grammar.source.limits import Budget
from textir.grammar.source.statements import StatementRunner, unrolled
from textir.grammar.source.syntax import AssignmentSyntax, SourceSyntax, Spanned, are_standard
from textir.grammar.source.table import read_table
from textir.grammar.source.target import Expansion, Target
from textir.grammar.source.values import Numbers, TableWeight, Value
from textir.grammar.text import no_weights
from textir.ir.data import TensorData
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.linking import settle_types
from textir.ir.origin import Origin
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import TENSOR
from textir.ir.walk import captured, defined
from textir.storage.reader import ExternalResolver
from textir.storage.weights import WeightResolver

Parsed = tuple[SourceSyntax, list[Token]]


def is_layer(function: FunctionSyntax) -> bool:
    """A function with a header is one of the model's own, and stays a function."""
    return not function.header.items


class Expander:
    """Mistakes that leave the rest of the text readable go to `report`; others are raised."""

    def __init__(
        self,
        document: Document,
        weights: WeightResolver,
        external: ExternalResolver | None = None,
        report: Reporter = stop_at,
        parsed: Parsed | None = None,
    ) -> None:
        self._document = document
        self._syntax: SourceSyntax
        self._syntax, comments = parsed or parse_syntax(document.text, "source")
        graph = self._header(comments, report)
        layers: dict[str, FunctionSyntax] = {}
        for function in filter(is_layer, self._syntax.functions):
            if layers.setdefault(function.name.value, function) is not function:
                message = f"the function {quoted(function.name.value)} is defined twice"
                report(error_at(message, function.name.start, function.name.end))
        self.expansion = Expansion(graph, document, has_layers=bool(layers))
        self._interpreter = Interpreter(graph.habits, self._subgraph, weights, external, report)
        self.runner = StatementRunner(self.expansion, self._interpreter, layers)

    def _header(self, comments: list[Token], report: Reporter) -> Graph:
        """Return the model without content. Only its header can have notes."""
        header, name = self._syntax.header, self._syntax.graph.name
        empty: GroupSyntax[Any] = GroupSyntax(name.end, name.end, [])
        frame = GraphSyntax(name.start, name.end, name, empty, empty, empty, empty)
        parsed = ModelSyntax(header, frame, []), [c for c in comments if c.start < name.start]
        graph = Builder(self._document, no_weights, None, report, parsed).model()
        graph.layout = graph.origin = None
        for comment in comments:
            if comment.start > name.start and comment.text.startswith("#:"):
                message = "this note is ignored; in a source text, only the header has notes"
                self._document.warnings.append(warning_at(message, comment.start, comment.end))
        return graph

    def expand(self) -> Expansion:
        """The result still needs `settle`, which gives literals their types."""
        syntax, expansion, graph = self._syntax, self.expansion, self.expansion.graph
        own = [function for function in syntax.functions if not is_layer(function)]
        rows = syntax.table.items if syntax.table else []
        try:
            Budget(self.runner.layers).total([syntax.graph, *own, *rows])
            expansion.table = read_table(rows, self._interpreter)
            self._fill(syntax.graph, Frame(Target(graph, expansion)))
            graph.functions = [self._function(function) for function in own]
        except RecursionError:
            raise Mistake("an expression of this text is nested too deeply", 0) from None
        return expansion

    def _function(self, syntax: FunctionSyntax) -> Function:
        function = self._interpreter.function_frame(syntax)
        function.nest_in(self.expansion.graph)
        self._fill(syntax, Frame(Target(function, self.expansion)))
        ends = [*function.declared["input"], *function.declared["output"]]
        function.declared["value_info"][:0] = [replace(entry) for entry in ends if entry.stated]
        for entry in ends:
            entry.stated = None
        return function

    def _subgraph(self, syntax: GraphSyntax) -> Graph:
        outer = self.runner.frame
        if outer is None:
            raise Mistake("a graph cannot stand here", syntax.start, syntax.name.end)
        graph, depth, around = Graph(name=syntax.name.value), 0, outer.target
        while around.outer:
            depth, around = depth + 1, around.outer
        if depth >= MAX_NESTING:
            message = f"graphs are nested over {MAX_NESTING} deep"
            raise Mistake(message, syntax.start, syntax.name.end)
        graph.nest_in(outer.target.graph)
        target = Target(graph, self.expansion, outer.target)
        self._fill(
            syntax, Frame(target, outer, outer.site, outer.attributes, outer.dims, outer.trip)
        )
        self.runner.frame = outer
        return graph

    def _fill(self, syntax: GraphSyntax, frame: Frame) -> None:
        graph, is_main = frame.target.graph, frame.target.graph is self.expansion.graph
        listed = unrolled(syntax.declarations.items, frame.trip)
        for name, entry in (pair for pair in listed if pair[1].is_tensor):
            frame.bind(name, Value(self._initializer(name, entry, graph)), entry.name)
        inputs = unrolled(syntax.inputs.items, frame.trip)
        graph.declared["input"] = [self._input(*pair, frame, is_main) for pair in inputs]
        graph.inputs = [entry.tensor for entry in graph.declared["input"]]
        if is_main:
            frame.dims = _dims(graph)
        statements = [s for s in syntax.body.items if isinstance(s, AssignmentSyntax)]
        bound = Counter(token.value for s in statements for token in s.targets if token)
        frame.later = {name for name, count in bound.items() if count == 1}
        if not are_standard(syntax.body.items):  # a dim keeps its meaning until it is bound again
            frame.later -= frame.dims.keys()
        self.runner.run(syntax.body.items, frame)
        graph.nodes, graph.loaded = frame.target.nodes, True
        graph.declared["output"] = self._outputs(unrolled(syntax.outputs.items, frame.trip), frame)
        graph.outputs = [entry.tensor for entry in graph.declared["output"]]
        for name, entry in (pair for pair in listed if not pair[1].is_tensor):
            content = binding.value.content if (binding := frame.find(name)) else None
            tensor = content if isinstance(content, Tensor) else Variable(name)
            graph.declared["value_info"].append(self._declaration(tensor, entry))
        own, outer = set(defined(graph)), set(captured(graph))
        loose = {entry.tensor for entry in graph.declared["value_info"]} - outer
        settle_types(graph, own | loose, own | outer)

    def _declaration(self, tensor: Tensor, entry: ValueSyntax) -> Declaration:
        origin = Origin(self._document, entry.start, entry.end)
        return Declaration(tensor, entry.type.type if entry.type else None, origin=origin)

    def _initializer(self, name: str, entry: ValueSyntax, graph: Graph) -> Constant:
        if isinstance(graph, Function):
            message = "a function cannot have initializers; use the table of weights"
            raise Mistake(message, entry.start, entry.end)
        constant = self._interpreter.tensor(entry)
        constant.name, constant.origin = name, Origin(self._document, entry.start, entry.end)
        graph.initializers[constant] = True
        self.expansion.declared.add(constant)
        return constant

    def _input(self, name: str, entry: ValueSyntax, frame: Frame, is_main: bool) -> Declaration:
        """A weight with an input's name is its default."""
        target = frame.target
        tensor: Tensor = Variable(name)
        if binding := frame.bindings.get(name):
            if not isinstance(binding.value.content, Constant):
                raise Mistake(f"the input {quoted(name)} is listed twice", entry.start, entry.end)
            tensor = binding.value.content
        elif entry.is_tensor:
            tensor = self._initializer(name, entry, target.graph)
        elif is_main and name in self.expansion.table:
            tensor = target.stored(name, self.expansion.table[name].data)
            self.expansion.declared.add(tensor)
        frame.bind(name, Value(tensor), entry.name)
        return self._declaration(tensor, entry)

    def _outputs(self, entries: list[tuple[str, ValueSyntax]], frame: Frame) -> list[Declaration]:
        ends: dict[str, Tensor] = {}
        taken = set(frame.target.graph.inputs)
        for name, entry in entries:
            if entry.is_tensor:
                raise Mistake("an output cannot have values", entry.start, entry.end)
            if name not in ends:
                ends[name] = self._output(name, entry, frame, taken)
                taken.add(ends[name])
        return [self._declaration(ends[name], entry) for name, entry in entries]

    def _output(self, name: str, entry: ValueSyntax, frame: Frame, taken: set[Tensor]) -> Tensor:
        """What has another name for good, or lies in another graph, comes through an Identity."""
        graph, span = frame.target.graph, Spanned(entry.start, entry.end)
        value = self.runner.result(name, entry, frame)
        if isinstance(value.content, Numbers):
            elem_type = entry.type.type.elem_type if entry.type else 0
            value = Value(value.content._replace(elem_type=elem_type))
        stored = value.content.data if isinstance(value.content, TableWeight) else value.content
        is_input = not frame.outer and any(given.name == name for given in graph.inputs)
        if isinstance(stored, TensorData) and not is_input:
            return frame.target.stored(name, stored)
        tensor = frame.target.operand(value)
        if tensor.name == name and (tensor in taken or tensor in graph.initializers):
            return tensor
        if is_input:
            message = f"{quoted(name)} is an input, so the output needs another name"
            raise Mistake(message, entry.start, entry.end)
        producer = tensor.producer
        if producer is None or producer.graph is not graph or tensor in taken:
            producer = self.runner.node("Identity", [(Value(tensor), span)], span, frame)
            graph.nodes.append(producer)
            tensor = producer.outputs[0]
        elif producer in self.expansion.size_nodes:
            self.expansion.size_nodes.remove(producer)
            self.runner.mark(producer, span, frame)
        tensor.name = name
        return tensor


def _dims(graph: Graph) -> Mapping[str, tuple[Tensor, int]]:
    dims: dict[str, tuple[Tensor, int]] = {}
    for entry in graph.declared["input"]:
        if entry.stated and entry.stated.kind == TENSOR:
            for axis, dim in enumerate(entry.stated.shape or ()):
                if isinstance(dim, str):
                    dims.setdefault(dim, (entry.tensor, axis))
    return dims
