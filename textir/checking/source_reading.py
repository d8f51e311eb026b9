"""As much of a source text as can be read, with every mistake that the reading meets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from textir.checking.source_recovery import BrokenStatement, parse_source
from textir.diagnostics import Diagnostic
from textir.errors import quoted, suggestion
from textir.grammar.document import Document, Mistake
from textir.grammar.format_line import find_format_line
from textir.grammar.reading.interpreter import UNREADABLE
from textir.grammar.reading.syntax import Token, ValueSyntax
from textir.grammar.source.expander import Expander, Parsed
from textir.grammar.source.expressions import callee_of
from textir.grammar.source.frames import Frame
from textir.grammar.source.patterns import name_of
from textir.grammar.source.places import labels_of
from textir.grammar.source.statements import StatementRunner
from textir.grammar.source.syntax import (
    AssignmentSyntax,
    CallSyntax,
    LoopSyntax,
    OperationSyntax,
    PathSyntax,
    SourceSyntax,
    Spanned,
)
from textir.grammar.source.target import Expansion
from textir.grammar.source.values import TableWeight, Value
from textir.ir.contents import opset_versions
from textir.ir.tensor import Variable
from textir.ir.walk import bulk_allocation
from textir.operators.schemas import operator_versions
from textir.storage.reader import ExternalResolver
from textir.storage.weights import WeightResolver

#: Told of each expression and each target, with its value, each time that it is evaluated.
ValueWatcher = Callable[[Spanned | Token, Value, Frame], None]
_MISSING_NAME = re.compile(
    r"'(.*?)' is not defined|(?:nothing computes the|the table has no|no line gives)[\w ]* '(.*?)'"
)
_NO_OTHER = ", nor any other of "
_PYTHON_WORDS = {
    "True": "write true",
    "False": "write false",
    "None": 'an operand that is left out is ""',
}


def is_stand_in(content: object) -> bool:
    """Whether a value takes the place of one that a mistake has cost."""
    return isinstance(content, Variable) and content.name == UNREADABLE


def _stand_in() -> Value:
    return Value(Variable(UNREADABLE))


class _PatientRunner(StatementRunner):
    """Goes on past an unknown name, and notes which lines of the table are read."""

    def __init__(self, usual: StatementRunner, watch: ValueWatcher | None) -> None:
        super().__init__(usual.expansion, usual.interpreter, usual.layers)
        self.watcher = self._watch = watch
        self.reads: set[str] = set()
        self._is_layer_missed = False
        self._entered: set[Frame] = set()

    def run(self, statements: Iterable[AssignmentSyntax | LoopSyntax], frame: Frame) -> None:
        if self._watch and frame not in self._entered:
            self._entered.add(frame)
            for value, token in frame.bindings.values():
                if token:
                    self._watch(token, value, frame)
        super().run(statements, frame)

    def result(self, name: str, entry: ValueSyntax, frame: Frame) -> Value:
        value = super().result(name, entry, frame)
        if self._watch and entry.name:
            self._watch(entry.name, value, frame)
        return value

    def _assigned(
        self, statement: AssignmentSyntax, targets: list[tuple[str, Token | None]], frame: Frame
    ) -> list[Value]:
        if isinstance(statement, BrokenStatement):
            return [_stand_in() for _ in targets]
        values = super()._assigned(statement, targets, frame)
        for (_, token), value in zip(targets, values, strict=True):
            if token and self._watch:
                self._watch(token, value, frame)
        return values

    def lookup(self, name: str, frame: Frame, is_quoted: bool = False) -> Value | None:
        value = super().lookup(name, frame, is_quoted)
        if value and isinstance(value.content, TableWeight) and not frame.find(name):
            self._note_read(name, frame, is_quoted)
        return value

    def _note_read(self, name: str, frame: Frame, is_quoted: bool = False) -> None:
        if name.startswith("self.") and not is_quoted:
            name = frame.owned(name.removeprefix("self."))
        self.reads.add(name)

    def _named(self, name: str, syntax: PathSyntax, frame: Frame) -> Value:
        try:
            return super()._named(name, syntax, frame)
        except Mistake as mistake:
            self.complain(mistake.diagnostic, frame)
            return _stand_in()

    def unknown(self, name: str, frame: Frame, is_quoted: bool) -> str:
        layer = ".".join(labels_of(frame.site)[:1])
        if name.startswith("self.") and layer and not is_quoted:
            if not any(known.startswith(f"{layer}.") for known in self.expansion.table):
                full = frame.owned(name.removeprefix("self."))
                return f"the table has no weight {quoted(full)}{_NO_OTHER}{quoted(layer)}"
        hint, owner = _PYTHON_WORDS.get(name), name.rpartition(".")[0]
        if frame.find(owner):
            hint = "a value has only .shape; all else is an operator, as in Transpose (x)"
        if hint and not is_quoted:
            return f"{quoted(name)} is not defined here; {hint}"
        return super().unknown(name, frame, is_quoted)

    def complain(self, problem: Diagnostic, frame: Frame) -> None:
        """A loop that is too long misses the weights of whole layers, which is one fault."""
        layer = problem.message.partition(_NO_OTHER)[2]
        if not (layer and self._is_layer_missed):
            self._is_layer_missed |= bool(layer)
            super().complain(problem, frame)

    def _operation(
        self, sign: str, values: list[Value], syntax: OperationSyntax | CallSyntax, frame: Frame
    ) -> Value:
        if any(is_stand_in(value.content) for value in values):
            return _stand_in()
        return super()._operation(sign, values, syntax, frame)

    def call(
        self, syntax: CallSyntax, frame: Frame, results: int | None = None, label: str | None = None
    ) -> list[Value]:
        domain, op = callee_of(syntax)
        if domain and frame.find(domain) and domain not in opset_versions(frame.target.root.graph):
            hint = suggestion(op, operator_versions(""))
            message = f"a value has no methods; write an operator, as in Relu (x){hint}"
            raise Mistake(message, syntax.callee.start, syntax.callee.end)
        for attribute in syntax.attributes.items if syntax.attributes else ():
            if isinstance(given := attribute.value, Token) and given.type == "NAME":
                self._note_read(name_of(given, frame.trip), frame)
        return super().call(syntax, frame, results, label)


@dataclass
class SourceReading:
    """A source text with its syntax, and once it is expanded, with its nodes."""

    document: Document
    parsed: Parsed | None = None
    broken: list[BrokenStatement] = field(default_factory=list)
    errors: list[Diagnostic] = field(default_factory=list)  # other than of syntax
    expansion: Expansion | None = None
    reads: set[str] = field(default_factory=set)  # the names of the table that are read

    @classmethod
    def parse(cls, document: Document) -> SourceReading:
        reading = cls(document)
        with bulk_allocation():
            try:
                find_format_line(document.text)
                reading.parsed, reading.broken = parse_source(document.text)
            except Mistake as mistake:
                reading.errors.append(mistake.diagnostic)
        return reading

    @property
    def syntax(self) -> SourceSyntax | None:
        return self.parsed[0] if self.parsed else None

    @property
    def mistakes(self) -> list[Diagnostic]:
        return [*(statement.error for statement in self.broken), *self.errors]

    def expand(
        self,
        weights: WeightResolver,
        external: ExternalResolver | None = None,
        watch: ValueWatcher | None = None,
    ) -> SourceReading:
        """Return the same with its nodes. Its literals wait for `type_literals`."""
        result = SourceReading(self.document, self.parsed, self.broken, [*self.errors])
        if self.parsed:
            with bulk_allocation():
                try:
                    expander = Expander(self.document, weights, external, result._note, self.parsed)
                    expander.runner = runner = _PatientRunner(expander.runner, watch)
                    result.expansion, result.reads = expander.expand(), runner.reads
                except Mistake as mistake:
                    result.errors.append(mistake.diagnostic)
        return result

    def _note(self, error: Diagnostic) -> None:
        """A name is not missed if a statement that could not be read may define it."""
        missing = _MISSING_NAME.match(error.message)
        if not (missing and any(b.may_define(missing[1] or missing[2]) for b in self.broken)):
            self.errors.append(error)
