"""A statement that is typed at the prompt, as nodes that do not belong to the model yet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from textir.grammar.document import Document, Mistake, stop_at
from textir.grammar.reading.fragments import unavailable
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.source import sizes
from textir.grammar.source.expander import Expander
from textir.grammar.source.frames import Frame
from textir.grammar.source.limits import Budget
from textir.grammar.source.patterns import name_of, names_of
from textir.grammar.source.places import written_as
from textir.grammar.source.statements import StatementRunner
from textir.grammar.source.syntax import (
    WORDS,
    AssignmentSyntax,
    CallSyntax,
    LoopSyntax,
    PathSyntax,
    Spanned,
)
from textir.grammar.source.target import Expansion, Target
from textir.grammar.source.values import Numbers, Value
from textir.ir.contents import IR_WITH_DEFAULTS
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable

#: What a statement reads of the model: a name as it is typed, or the input that has a dim.
Reference = str | Tensor


class TypedResult(NamedTuple):
    """A name before the `=`. It is empty for an output that is left out."""

    name: str
    span: Spanned
    is_dotted: bool  # and not quoted, which no standard text can have


class TypedStatement(NamedTuple):
    """An assignment, in one trip of the loops around it."""

    document: Document
    syntax: AssignmentSyntax
    trip: dict[str, int]

    def results(self) -> list[TypedResult]:
        found = []
        for token in self.syntax.targets:
            if token is None:
                found.append(TypedResult("", self.syntax, False))
                continue
            span, is_bare = Spanned(token.start, token.end), token.text[0] != '"'
            found += [
                TypedResult(n, span, is_bare and "." in n) for n in names_of(token, self.trip)
            ]
        return found


def typed_statements(text: str) -> Iterator[TypedStatement]:
    document, parsed = Document(text), parse_syntax(text, "statement_run")[0]
    Budget({}).total(parsed)

    def unrolled(statements: Iterable[Any], trip: dict[str, int]) -> Iterator[TypedStatement]:
        for statement in statements:
            if not isinstance(statement, LoopSyntax):
                yield TypedStatement(document, statement, trip)
            elif not statement.trips:
                message = "a loop counts upwards, from its first number to its last"
                raise Mistake(message, statement.start, statement.body.start)
            else:
                for number in statement.trips:
                    inner = trip | {statement.variable.text: number}
                    yield from unrolled(statement.body.items, inner)

    return unrolled(parsed, {})


class _PromptRunner(StatementRunner):
    """A name that the statement does not bind gets a stand-in, which is an input of its graph."""

    def __init__(
        self,
        expansion: Expansion,
        interpreter: Interpreter,
        is_named: Callable[[str], object],
        dims: Mapping[str, tuple[Tensor, int]],
    ) -> None:
        super().__init__(expansion, interpreter, {})
        self._is_named, self._dims, self._span = is_named, dims, Spanned(0, 0)
        self.stand_ins: dict[Reference, Variable] = {}
        self.spans: dict[Reference, Spanned] = {}

    def _named(self, name: str, syntax: PathSyntax, frame: Frame) -> Value:
        self._span = syntax
        return super()._named(name, syntax, frame)

    def lookup(self, name: str, frame: Frame, is_quoted: bool = False) -> Value | None:
        if bound := super().lookup(name, frame, is_quoted=True):
            return bound
        if not self._is_named(name):
            if name in self._dims:
                tensor, axis = self._dims[name]
                shape = sizes.shape_of(frame.target, self._stand_in(tensor))
                index = Value(Numbers(np.array(axis), self._span))
                return Value(sizes.entry_of(frame.target, shape, index))
            if name.endswith(".shape") and not self._ends_in_quotes():
                return None
            # A list may be pasted from Python or JSON, as in [True, False] or [NaN, -Infinity].
            word = (name.lower() if self._in_brackets else name).replace("infinity", "inf")
            if word in WORDS and not is_quoted:
                return Value(Numbers(np.array(WORDS[word]), self._span))
        return Value(self._stand_in(name))

    def _ends_in_quotes(self) -> bool:
        return isinstance(self._span, PathSyntax) and self._span.parts[-1].text[0] == '"'

    def _stand_in(self, reference: Reference) -> Tensor:
        if reference not in self.stand_ins:
            self.stand_ins[reference] = Variable(f"\0{len(self.stand_ins)}")
            self.spans[reference] = self._span
            self.expansion.graph.inputs.append(self.stand_ins[reference])
        return self.stand_ins[reference]


class StatementNodes(Expander):
    """A statement's nodes, in a graph of their own that has the opsets of `root`.

    `last` makes the statement's results. `is_named` tells the model's names, which hide `dims`.
    """

    runner: _PromptRunner

    def __init__(
        self,
        statement: TypedStatement,
        root: Graph,
        is_named: Callable[[str], object],
        dims: Mapping[str, tuple[Tensor, int]],
    ) -> None:
        graph = Graph(
            opset=root.opset, import_domains=root.import_domains, ir_version=IR_WITH_DEFAULTS
        )
        self._document, syntax = statement.document, statement.syntax
        self.expansion = Expansion(graph, self._document)
        self._interpreter = Interpreter(graph.habits, self._subgraph, unavailable, None, stop_at)
        self.runner = _PromptRunner(self.expansion, self._interpreter, is_named, dims)
        frame = Frame(Target(graph, self.expansion), trip=statement.trip)
        try:
            self.runner.run([syntax], frame)
        except RecursionError:
            raise Mistake("this is nested too deeply", syntax.start) from None
        #: Whether the statement only names a literal, which `last` then hands on.
        self.is_literal = False
        self.last = self._last(statement, frame)
        if syntax.label:
            self.last.name = name_of(syntax.label, statement.trip)
            self.last.blank_name = not self.last.name
        graph.nodes, graph.outputs = frame.target.nodes, [t for t in self.last.outputs if t.name]

    def _last(self, statement: TypedStatement, frame: Frame) -> Node:
        """In the model each name is a value, so `y = x` needs a node too."""
        syntax, nodes = statement.syntax.value, frame.target.nodes
        written = written_as(nodes[-1]) if nodes else None
        if isinstance(syntax, CallSyntax) and written and written.syntax is syntax:
            return nodes[-1]
        value = frame.bindings[statement.results()[0].name].value
        self.is_literal = isinstance(value.content, Numbers | TensorData)
        tensor = frame.target.operand(value)
        if not (nodes and tensor.producer is nodes[-1]):
            frame.target.node("Identity", [tensor])
        self.expansion.size_nodes.discard(nodes[-1])
        return nodes[-1]
