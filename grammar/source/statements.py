"""Running the statements of a source text: loops are unrolled, and layers are written out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from textir.diagnostics import Diagnostic, error_at
from textir.errors import clip, plural, quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.reading.interpreter import UNREADABLE, Interpreter
from textir.grammar.reading.syntax import FunctionSyntax, Token, ValueSyntax
from textir.grammar.source.attributes import Argument, read_attributes
from textir.grammar.source.expressions import NodeMaker, callee_of
from textir.grammar.source.frames import Frame
from textir.grammar.source.patterns import name_of, names_of
from textir.grammar.source.places import LayerCall, labels_of, whereabouts, written_as
from textir.grammar.source.syntax import AssignmentSyntax, CallSyntax, LoopSyntax, PathSyntax
from textir.grammar.source.target import Expansion
from textir.grammar.source.values import Value
from textir.ir.node import Node
from textir.ir.tensor import Variable


class Placed(Mistake):
    """A mistake that has been reported with its layer and its trip, and stops the reading."""


def unrolled(entries: Iterable[Any], trip: dict[str, int]) -> list[tuple[str, ValueSyntax]]:
    """Return each name of a signature with its entry."""
    found: list[tuple[str, ValueSyntax]] = []
    for entry in entries:
        if isinstance(entry, LoopSyntax):
            for number in entry.trips:
                found += unrolled(entry.body.items, trip | {entry.variable.text: number})
        else:
            found += [(name, entry) for name in names_of(entry.name, trip)]
    return found


class StatementRunner(NodeMaker):
    """A mistake within a statement is reported once, and its targets get stand-ins."""

    def __init__(
        self, expansion: Expansion, interpreter: Interpreter, layers: Mapping[str, FunctionSyntax]
    ) -> None:
        super().__init__(expansion, interpreter)
        self.layers = layers
        #: That of the statement which is running, in which its subgraphs lie.
        self.frame: Frame | None = None
        self._reported: set[tuple[int, int]] = set()

    def run(self, statements: Iterable[AssignmentSyntax | LoopSyntax], frame: Frame) -> None:
        for statement in statements:
            if isinstance(statement, LoopSyntax):
                self._loop(statement, frame)
                continue
            targets: list[tuple[str, Token | None]] = []
            try:
                for token in statement.targets:
                    names = names_of(token, frame.trip) if token else [""]
                    targets += [(name, token) for name in names]
                frame.later.difference_update(name for name, _ in targets)
                values = self._assigned(statement, targets, frame)
            except Placed:
                raise
            except Mistake as mistake:
                self.complain(mistake.diagnostic, frame)
                values = [Value(Variable(UNREADABLE)) for _ in targets]
            for (name, token), value in zip(targets, values, strict=True):
                if name:
                    frame.bind(name, value, token)

    def complain(self, problem: Diagnostic, frame: Frame) -> None:
        if (problem.start, problem.end) not in self._reported:
            self._reported.add((problem.start, problem.end))
            message = problem.message + whereabouts(frame.site, frame.trip)
            try:
                self.interpreter.report(error_at(message, problem.start, problem.end))
            except Mistake:
                raise Placed(message, problem.start, problem.end) from None

    def _loop(self, loop: LoopSyntax, frame: Frame) -> None:
        variable, around = loop.variable, frame.trip
        message = ""
        if not loop.trips:
            message = "a loop counts upwards, from its first number to its last"
        elif variable.text in around or frame.find(variable.text):
            message = f"{quoted(variable.text)} is taken, so the loop needs another variable"
        if message:
            self.complain(error_at(message, loop.start, loop.body.start), frame)
        for number in loop.trips:
            frame.trip = around | {variable.text: number}
            self.run(loop.body.items, frame)
        frame.trip = around

    def _assigned(
        self, statement: AssignmentSyntax, targets: list[tuple[str, Token | None]], frame: Frame
    ) -> list[Value]:
        syntax, nodes = statement.value, frame.target.nodes
        label = name_of(statement.label, frame.trip) if statement.label else None
        before, self.frame = len(nodes), frame
        for name, token in targets:
            if token and token.text.startswith("self."):
                message = f"{quoted(name)} is a weight, which only the table can set"
                raise Mistake(message, token.start, token.end)
        if isinstance(syntax, CallSyntax):
            values = self.call(syntax, frame, len(targets), label)
            if self.watcher and values:
                self.watcher(syntax, values[0], frame)
        elif len(targets) != 1 or not targets[0][0]:
            message = f"this gives one value, but it has {plural(len(targets), 'name')}"
            if isinstance(syntax, PathSyntax):
                message += "; an operator needs its operands in ( )"
            raise Mistake(message, syntax.start, syntax.end)
        else:
            values = [self.value(syntax, frame)]
        if any(value.content is None for value in values) and not isinstance(syntax, CallSyntax):
            raise Mistake("a value is missing here", syntax.start, syntax.end)
        self._name(nodes[before:], [name for name, _ in targets], statement, label, frame)
        return values

    def _name(
        self,
        nodes: list[Node],
        targets: list[str],
        statement: AssignmentSyntax,
        label: str | None,
        frame: Frame,
    ) -> None:
        """Name a statement's own nodes and values, so that the layers can be found again."""
        path, stem = labels_of(frame.site), next(filter(None, targets), "")
        for node in nodes:
            written = written_as(node)
            if written is None or written.site is not frame.site:
                continue
            is_last = written.syntax is statement.value and node is nodes[-1]
            step = (stem or node.op) if is_last else f"{stem}_{node.op.lower()}"
            for tensor, name in zip(node.outputs, targets if is_last else [step], strict=True):
                tensor.name = name and "/".join([*path, name])
            written.label = label if is_last else None
            if path or (self.expansion.has_layers and not written.label):
                node.name = "/".join(["", *path, written.label or step])
            elif written.label is not None:
                node.name, node.blank_name = written.label, not written.label

    def call(
        self, syntax: CallSyntax, frame: Frame, results: int | None = None, label: str | None = None
    ) -> list[Value]:
        domain, name = callee_of(syntax)
        if domain or syntax.overload or name not in self.layers:
            return super().call(syntax, frame, results, label)
        function, callee = self.layers[name], syntax.callee
        inputs, outputs = (unrolled(ends.items, {}) for ends in (function.inputs, function.outputs))
        given = self.operands(syntax.operands, frame)
        wanted = 1 if results is None else results
        if len(given) != len(inputs):
            message = f"{clip(name)} takes {plural(len(inputs), 'input')}, not {len(given)}"
            raise Mistake(message, callee.start, callee.end)
        if wanted != len(outputs):
            message = f"{clip(name)} gives {plural(len(outputs), 'output')}, not {wanted}"
            raise Mistake(message, callee.start, callee.end)
        site = LayerCall(label or "", function, frame.site, frame.trip, results is None)
        inner = Frame(frame.target, None, site, self._arguments(syntax, frame), frame.dims)
        for (parameter, entry), (value, _) in zip(inputs, given, strict=True):
            if entry.name and parameter in inner.bindings:
                message = f"the input {quoted(parameter)} is listed twice"
                raise Mistake(message, entry.name.start, entry.name.end)
            inner.bind(parameter, value, entry.name)
        around, self._in_brackets = self._in_brackets, False
        self.run(function.body.items, inner)
        self.frame, self._in_brackets = frame, around
        return [self.result(output, entry, inner) for output, entry in outputs]

    def result(self, name: str, entry: ValueSyntax, frame: Frame) -> Value:
        """An output is its name's last binding."""
        assert entry.name
        value = self.lookup(name, frame, True) if frame.find(name) or not frame.site else None
        if value is None:
            hint = suggestion(name, frame.bindings)
            message = f"nothing computes the output {quoted(name)}{hint}"
            self.complain(error_at(message, entry.name.start, entry.name.end), frame)
            return Value(Variable(UNREADABLE))
        value.aliases[frame.site] = name
        return value

    def _arguments(self, syntax: CallSyntax, frame: Frame) -> dict[str, Argument]:
        defaults, given = Node("", domain="layer"), Node("", domain="layer")
        function = self.layers[callee_of(syntax)[1]]
        for parameter in function.parameters:
            if isinstance(parameter, Token):
                defaults.attrs[parameter.value] = None
            else:
                self.interpreter.add_attribute(parameter, defaults)
        for attribute in syntax.attributes.items if syntax.attributes else ():
            if (name := attribute.name.value) not in defaults.attrs:
                message = f"{clip(function.name.value)} has no attribute {quoted(name)}"
                hint = suggestion(name, defaults.attrs)
                raise Mistake(message + hint, attribute.name.start, attribute.name.end)
        read_attributes(syntax.attributes, given, frame, self.interpreter)
        if given.bodies() or defaults.bodies():
            raise Mistake("a layer cannot take a graph", syntax.callee.start, syntax.callee.end)
        return {
            name: (value, (holder.forms or {}).get(name))
            for holder in (defaults, given)
            for name, value in holder.attrs.items()
        }
