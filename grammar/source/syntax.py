"""The syntax tree of a source text, where it goes beyond the standard one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

from textir.errors import clip
from textir.grammar.document import Mistake
from textir.grammar.literals import read_integer
from textir.grammar.reading.syntax import (
    AttributeSyntax,
    GraphSyntax,
    GroupSyntax,
    ModelSyntax,
    SyntaxBuilder,
    Token,
    ValueSyntax,
    slots,
)

#: The node of each sign. Between sizes, `+`, `-` and `*` are arithmetic of sizes instead.
SIGNS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "@": "MatMul", "**": "Pow"}
#: Values may have these names too, so they are literals only where none does.
WORDS: dict[str, Any] = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}
#: The functions of sizes. ONNX's own operators start with a capital.
SIZE_FUNCTIONS = {"min": "Min", "max": "Max"}


@dataclass(slots=True)
class Spanned:
    """Any part of a text."""

    start: int
    end: int


@dataclass(slots=True)
class PathSyntax(Spanned):
    """A name. It has several parts only where some are quoted, as in `"a/b".shape`."""

    parts: list[Token]


@dataclass(slots=True)
class LiteralSyntax(Spanned):
    """A number without its sign, or a tensor with its type."""

    token: Token


@dataclass(slots=True)
class ListSyntax(Spanned):
    """`[a, b]`."""

    items: list[Expression]


@dataclass(slots=True)
class OperationSyntax(Spanned):
    """A sign with one operand or two."""

    sign: Token
    operands: list[Expression]


@dataclass(slots=True)
class CallSyntax(Spanned):
    """An operator, a layer or a function with its operands. None is one that is left out."""

    callee: PathSyntax
    overload: Token | None
    attributes: GroupSyntax[AttributeSyntax] | None
    operands: list[Expression | None]


@dataclass(slots=True)
class StretchSyntax(Spanned):
    """`first:stop:step`, in a subscript."""

    bounds: list[Expression | None]


@dataclass(slots=True)
class SubscriptSyntax(Spanned):
    """`value[indices]`. A token among them is `...`."""

    value: Expression
    indices: list[Expression | StretchSyntax | Token]


Expression: TypeAlias = (
    PathSyntax | LiteralSyntax | ListSyntax | OperationSyntax | CallSyntax | SubscriptSyntax
)


@dataclass(slots=True)
class AssignmentSyntax(Spanned):
    """`[label] targets = value`. The label's token has no brackets; None is an omitted target."""

    label: Token | None
    targets: list[Token | None]
    value: Expression


@dataclass(slots=True)
class LoopSyntax(Spanned):
    """Statements, or the entries of a signature, for each number of a range."""

    variable: Token
    trips: range
    body: GroupSyntax[Any]


@dataclass(slots=True)
class AliasSyntax(Spanned):
    """A line of the table that gives a weight a further name."""

    name: Token
    target: Token


@dataclass(slots=True)
class SourceSyntax(ModelSyntax):
    """A whole source text. Its graphs hold statements in the place of nodes."""

    table: GroupSyntax[ValueSyntax | AliasSyntax] | None


def inner_parts(syntax: Any) -> Iterator[Any]:
    """Yield the statements, expressions and subgraphs directly within a part, in their order."""
    match syntax:
        case AssignmentSyntax():
            yield syntax.value
        case LoopSyntax() | GraphSyntax():
            yield from syntax.body.items
        case OperationSyntax():
            yield from syntax.operands
        case ListSyntax():
            yield from syntax.items
        case StretchSyntax():
            yield from filter(None, syntax.bounds)
        case SubscriptSyntax():
            yield from (syntax.value, *syntax.indices)
        case CallSyntax():
            yield from filter(None, syntax.operands)
            for attribute in syntax.attributes.items if syntax.attributes else ():
                given = attribute.value
                values = given.items if isinstance(given, GroupSyntax) else [given]
                yield from (value for value in values if isinstance(value, GraphSyntax))


def are_standard(statements: Iterable[AssignmentSyntax | LoopSyntax]) -> bool:
    """Whether each is a node as standard text has it, whose reading must be kept."""
    return all(
        isinstance(statement, AssignmentSyntax)
        and isinstance(statement.value, CallSyntax)
        and all(isinstance(each, PathSyntax | None) for each in statement.value.operands)
        for statement in statements
    )


def _check_labels(statements: list[AssignmentSyntax | LoopSyntax]) -> None:
    """`y = x[n]` parses as `y = x` and the label of the next statement, which nobody means."""
    for above, below in pairwise(statements):
        if isinstance(above, AssignmentSyntax) and isinstance(below, AssignmentSyntax):
            if below.label and above.end == below.start:
                if are_standard(statements):
                    return
                index = clip(below.label.text)
                message = f"brackets with only a name are a label; to index, write [{index}, ...]"
                raise Mistake(message, below.start, below.label.end + 1)


def ends_call(stack: list[Any]) -> bool:
    """Whether the parser has just read a node's last bracket, after which `//` is a comment."""
    last = stack[-1].text if type(stack[-1]) is Token else ""
    if last != ")" or type(stack[-2]) is not list:
        return last == ">"
    return not (type(stack[-4]) is PathSyntax and stack[-4].parts[0].text in SIZE_FUNCTIONS)


class SourceSyntaxBuilder(SyntaxBuilder):
    """One method for each rule that source.lark adds."""

    ports = port_list = SyntaxBuilder._separated
    definitions = operands = SyntaxBuilder._flat

    def statement_run(self, parts: list[Any]) -> list[Any]:
        _check_labels(parts)
        return parts

    def block(self, parts: list[Any]) -> GroupSyntax[Any]:
        _check_labels(parts[1:-1])
        return self.body(parts)

    def source(self, parts: list[Any]) -> SourceSyntax:
        model = self.model(parts[:3])
        return SourceSyntax(model.header, model.graph, model.functions, parts[3])

    def loop(self, parts: list[Any]) -> LoopSyntax:
        keyword, variable, _, numbers, body = parts
        first, last = (read_integer(end, numbers.start) for end in numbers.text.split(".."))
        return LoopSyntax(keyword.start, body.end, variable, range(first, last + 1), body)

    def assignment(self, parts: list[Any]) -> AssignmentSyntax:
        label, targets, sign, value = parts
        start = (label or (targets[0] if targets else sign)).start
        if label:
            inner = label.text[1:-1]
            label = Token("NAME", inner.strip(), label.end - 1 - len(inner.lstrip()))
        return AssignmentSyntax(start, value.end, label, slots(targets), value)

    def binary(self, parts: list[Any]) -> OperationSyntax:
        return OperationSyntax(parts[0].start, parts[2].end, parts[1], parts[::2])

    def unary(self, parts: list[Any]) -> OperationSyntax:
        return OperationSyntax(parts[0].start, parts[1].end, parts[0], parts[1:])

    def number(self, parts: list[Token]) -> LiteralSyntax:
        return LiteralSyntax(parts[0].start, parts[0].end, parts[0])

    typed_literal = number

    def bracketed(self, parts: list[Any]) -> Any:
        parts[1].start, parts[1].end = parts[0].start, parts[2].end
        return parts[1]

    def listed(self, parts: list[Any]) -> ListSyntax:
        return ListSyntax(parts[0].start, parts[-1].end, parts[1:-1:2])

    def call(self, parts: list[Any], overload: Token | None = None) -> CallSyntax:
        callee, *rest = parts
        attributes = next((part for part in rest if type(part) is GroupSyntax), None)
        operands = next(part for part in rest if type(part) is list)
        return CallSyntax(callee.start, rest[-1].end, callee, overload, attributes, slots(operands))

    def overloaded_call(self, parts: list[Any]) -> CallSyntax:
        return self.call([parts[0], *parts[3:]], parts[2])

    def path(self, parts: list[Token]) -> PathSyntax:
        return PathSyntax(parts[0].start, parts[-1].end, parts[::2])

    def subscript(self, parts: list[Any]) -> SubscriptSyntax:
        return SubscriptSyntax(parts[0].start, parts[-1].end, parts[0], parts[2:-1:2])

    def stretch(self, parts: list[Any]) -> StretchSyntax:
        bounds: list[Any] = [None]
        for part in parts:
            if type(part) is Token:
                bounds.append(None)
            else:
                bounds[-1] = part
        return StretchSyntax(parts[0].start, parts[-1].end, [*bounds, None][:3])

    def table(self, parts: list[Any]) -> GroupSyntax[Any]:
        return GroupSyntax(parts[0].start, parts[-1].end, parts[2:-1])

    def weight(self, parts: list[Any]) -> ValueSyntax:
        return ValueSyntax(parts[0].start, parts[3].end, parts[0], parts[1], True, parts[3])

    def alias(self, parts: list[Token]) -> AliasSyntax:
        return AliasSyntax(parts[0].start, parts[2].end, parts[0], parts[2])
