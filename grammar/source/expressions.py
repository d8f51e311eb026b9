"""The nodes that an expression stands for. The source text and the prompt share this."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import count, product
from typing import Any

import numpy as np

from textir.errors import quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.literals import INT64_RANGE, read_float, read_integer
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import Token
from textir.grammar.source import sizes
from textir.grammar.source.attributes import read_attributes
from textir.grammar.source.frames import Frame
from textir.grammar.source.patterns import family_size, name_of, names_of
from textir.grammar.source.places import Written
from textir.grammar.source.subscripts import selections
from textir.grammar.source.syntax import (
    SIGNS,
    SIZE_FUNCTIONS,
    WORDS,
    CallSyntax,
    Expression,
    ListSyntax,
    LiteralSyntax,
    OperationSyntax,
    PathSyntax,
    Spanned,
    SubscriptSyntax,
)
from textir.grammar.source.target import Expansion
from textir.grammar.source.values import Numbers, SizeValue, TableWeight, Value
from textir.ir.node import Node

_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": lambda a, b: a**b if abs(b) < 64 and isinstance(a + b, int) else math.pow(a, b),
    "min": min,
    "max": max,
}
_MOST_NUMBERS = 1_000_000
_SELF, _SHAPE = "self.", ".shape"


def callee_of(syntax: CallSyntax) -> tuple[str, str]:
    """Return the domain and the operator."""
    steps = [
        step
        for part in syntax.callee.parts
        for step in ([part.value] if part.text[0] == '"' else part.text.split("."))
    ]
    return ".".join(filter(None, steps[:-1])), steps[-1]


class NodeMaker:
    """Adds the nodes of expressions to their frame's graph, operands first, from left to right."""

    def __init__(self, expansion: Expansion, interpreter: Interpreter) -> None:
        self.expansion, self.interpreter = expansion, interpreter
        #: Told of each expression and its value, each time that it is evaluated.
        self.watcher: Callable[[Spanned, Value, Frame], None] | None = None
        self._ranks = count()
        self._in_brackets = False

    def value(self, syntax: Expression, frame: Frame) -> Value:
        match syntax:
            case PathSyntax():
                name = ".".join(name_of(part, frame.trip) for part in syntax.parts)
                value = self._named(name, syntax, frame)
            case LiteralSyntax():
                value = self._literal(syntax)
            case ListSyntax():
                value = self._list(syntax, frame)
            case OperationSyntax():
                values = [self.value(operand, frame) for operand in syntax.operands]
                value = self._operation(syntax.sign.text, values, syntax, frame)
            case SubscriptSyntax():
                value = self._subscript(syntax, frame)
            case CallSyntax():
                (value,) = self.call(syntax, frame)
        if self.watcher:
            self.watcher(syntax, value, frame)
        return value

    def operands(
        self, listed: Sequence[Expression | None], frame: Frame
    ) -> list[tuple[Value, Spanned | None]]:
        """A family gives one for each of its names."""
        found: list[tuple[Value, Spanned | None]] = []
        for syntax in listed:
            if syntax is None:
                found.append((Value(None), None))
            elif isinstance(syntax, PathSyntax) and family_size(syntax.parts[0]) != 1:
                names = product(*(names_of(part, frame.trip) for part in syntax.parts))
                found += [(self._named(".".join(n), syntax, frame), syntax) for n in names]
            else:
                found.append((self.value(syntax, frame), syntax))
        return found

    def call(
        self, syntax: CallSyntax, frame: Frame, results: int | None = None, label: str | None = None
    ) -> list[Value]:
        """`results` is the number of a statement's targets, or None within an expression."""
        domain, op = callee_of(syntax)
        is_of_sizes = op in SIZE_FUNCTIONS and not domain and results in (None, 1)
        around, self._in_brackets = self._in_brackets, self._in_brackets and is_of_sizes
        given = self.operands(syntax.operands, frame)
        self._in_brackets = around
        if is_of_sizes and not syntax.attributes and len(given) > 1:
            return [self._operation(op, [value for value, _ in given], syntax, frame)]
        holder = Node(op, domain=domain)
        read_attributes(syntax.attributes, holder, frame, self.interpreter)
        node = self.node(op, given, syntax, frame, 1 if results is None else results, domain)
        node.attrs, node.forms = holder.attrs, holder.forms
        if syntax.overload:
            node.overload = syntax.overload.value
        return self.results_of(node)

    def node(
        self,
        op: str,
        given: Sequence[tuple[Value, Spanned | None]],
        syntax: Spanned,
        frame: Frame,
        results: int = 1,
        domain: str = "",
    ) -> Node:
        target = frame.target
        node = target.node(op, [target.operand(value) for value, _ in given], results, domain)
        written = self.mark(node, syntax, frame)
        written.operands = [value.aliases for value, _ in given]
        written.weights = [_as_weight(value, frame) for value, _ in given]
        written.spans = [span for _, span in given]
        return node

    def mark(self, node: Node, syntax: Spanned, frame: Frame) -> Written:
        document, rank = self.expansion.document, next(self._ranks)
        node.origin = Written(document, syntax, frame.site, frame.trip, rank)
        node.origin.results = [{} for _ in node.outputs]
        return node.origin

    def results_of(self, node: Node) -> list[Value]:
        assert isinstance(node.origin, Written)
        return list(map(Value, node.outputs, node.origin.results))

    def lookup(self, name: str, frame: Frame, is_quoted: bool = False) -> Value | None:
        """A binding hides a loop's number, a weight and a dim, in that order."""
        if name.startswith(_SELF) and not is_quoted:
            return self._weight(frame.owned(name.removeprefix(_SELF)), name, frame)
        if binding := frame.find(name):
            return binding.value
        if name in frame.trip:
            return Value(Numbers(np.array(frame.trip[name], np.int64), Spanned(0, 0)))
        if found := self._weight(name, name, frame) or frame.find_later(name):
            return found
        if name in frame.dims:
            tensor, axis = frame.dims[name]
            index = Value(Numbers(np.array(axis), Spanned(0, 0)))
            return Value(sizes.entry_of(frame.target, sizes.shape_of(frame.target, tensor), index))
        return None

    def _weight(self, name: str, spelled: str, frame: Frame) -> Value | None:
        weight = self.expansion.table.get(name)
        return Value(weight, {frame.site: spelled}) if weight else None

    def _named(self, name: str, syntax: PathSyntax, frame: Frame) -> Value:
        is_quoted = syntax.parts[0].text[0] == '"'
        if not name:
            return Value(None)
        stem = name if syntax.parts[-1].text[0] == '"' else name.removesuffix(_SHAPE)
        # A weight or an input may be named "x.shape", and must not hide the dims of x.
        is_measured = stem != name and frame.find(stem) and not frame.has_unquoted(name)
        if not is_measured and (value := self.lookup(name, frame, is_quoted)):
            if isinstance(value.content, Numbers) and not value.content.syntax.end:
                return Value(value.content._replace(syntax=syntax))
            return value
        if stem != name:
            if measured := self.lookup(stem, frame, is_quoted):
                return Value(sizes.shape_of(frame.target, frame.target.operand(measured)))
        elif name in WORDS and not is_quoted:
            return Value(Numbers(np.array(WORDS[name]), syntax))
        raise Mistake(self.unknown(stem, frame, is_quoted), syntax.start, syntax.end)

    def unknown(self, name: str, frame: Frame, is_quoted: bool) -> str:
        """Say that a name means nothing here."""
        table = self.expansion.table
        if name.startswith(_SELF) and not is_quoted:
            name = frame.owned(name.removeprefix(_SELF))
            return f"the table has no weight {quoted(name)}{suggestion(name, table)}"
        bound = [known for each in frame.outwards() for known in each.bindings]
        hint = suggestion(name, [*bound, *frame.dims, *table])
        return f"{quoted(name)} is not defined here{hint}"

    def _literal(self, syntax: LiteralSyntax) -> Value:
        token = syntax.token
        if token.type == "TENSOR":
            text = self.expansion.document.text
            tensor = parse_syntax(text, "tensor", token.start, token.end)[0]
            return Value(self.interpreter.tensor(tensor).data)
        if token.text.isdigit():
            number = read_integer(token.text, token.start, range(2**64))
            return Value(Numbers(np.array(number), syntax))
        return Value(Numbers(np.array(read_float(token.text, token.start, True)), syntax))

    def in_brackets(self, syntax: Expression, frame: Frame) -> Value:
        """There `//` and `%` take any value for a size."""
        around, self._in_brackets = self._in_brackets, True
        try:
            return self.value(syntax, frame)
        finally:
            self._in_brackets = around

    def _list(self, syntax: ListSyntax, frame: Frame) -> Value:
        values = [self.in_brackets(item, frame) for item in syntax.items]
        numbers = [value.content.array for value in values if isinstance(value.content, Numbers)]
        if len(numbers) == len(values):
            if len({array.shape for array in numbers}) > 1 or any(a.ndim > 7 for a in numbers):
                raise Mistake("these lists are not of one length", syntax.start, syntax.end)
            if sum(array.size for array in numbers) > _MOST_NUMBERS:
                message = f"a list may have {_MOST_NUMBERS:,} numbers; use the table of weights"
                raise Mistake(message, syntax.start, syntax.start + 1)
            kinds = {array.dtype.kind for array in numbers}
            # NumPy would make floats of int64 and uint64 together.
            is_unsigned = kinds == {"i", "u"} and all((array >= 0).all() for array in numbers)
            dtype = np.uint64 if is_unsigned else None if numbers else np.int64
            return Value(Numbers(np.array(numbers, dtype), syntax))
        for value, item in zip(values, syntax.items, strict=True):
            is_other = isinstance(value.content, Numbers) and not value.is_size
            if value.content is None or is_other or isinstance(item, ListSyntax):
                message = "a list with sizes or values holds only whole numbers"
                raise Mistake(message, item.start, item.end)
        return Value(sizes.listed(frame.target, values))

    def _operation(
        self, sign: str, values: list[Value], syntax: OperationSyntax | CallSyntax, frame: Frame
    ) -> Value:
        place: Token | PathSyntax = syntax.callee if isinstance(syntax, CallSyntax) else syntax.sign
        if any(value.content is None for value in values):
            raise Mistake(f"an operand of '{sign}' is missing", place.start, place.end)
        if sign == "+" and len(values) == 1:
            return values[0]
        numbers = [value.content.array for value in values if isinstance(value.content, Numbers)]
        if len(numbers) == len(values) and (folded := _folded(sign, numbers, place)) is not None:
            return Value(Numbers(folded, syntax))
        are_sizes = all(value.is_size for value in values)
        if sign == "+" and are_sizes and len(numbers) < 2 and all(v.is_list for v in values):
            message = "to join lists of sizes, write [a, b]; to add their entries, Add (a, b)"
            raise Mistake(message, place.start, place.end)
        if sign not in SIGNS:
            are_whole = all(v.is_size or not isinstance(v.content, Numbers) for v in values)
            if not (are_sizes or (self._in_brackets and are_whole)):
                raise Mistake(_only_of_sizes(sign), place.start, place.end)
            if sign in ("//", "%") and values[1].whole_number == 0:
                raise Mistake("this divides by zero", place.start, place.end)
        if sign not in SIGNS or (are_sizes and sign in "+-*"):
            return Value(sizes.calculated(frame.target, sign, values))
        op = SIGNS[sign] if len(values) == 2 else "Neg"
        given = list(zip(values, syntax.operands, strict=True))
        return self.results_of(self.node(op, given, syntax, frame))[0]

    def _subscript(self, syntax: SubscriptSyntax, frame: Frame) -> Value:
        value, target = self.value(syntax.value, frame), frame.target
        for op, operands, attrs in selections(syntax, target, lambda s: self.in_brackets(s, frame)):
            listed = value.content
            if isinstance(listed, SizeValue) and listed.is_list and len(syntax.indices) == 1:
                if op == "Slice":
                    bounds = map(target.operand, operands)
                    part = target.size_node(op, listed.tensor, *bounds, **attrs)
                    return Value(listed._replace(tensor=part))
                if op == "Gather" and operands[0].whole_number is not None:
                    return Value(sizes.entry_of(target, listed, operands[0]))
            given = [(value, syntax.value), *((operand, None) for operand in operands)]
            node = self.node(op, given, syntax, frame)
            node.attrs = attrs
            (value,) = self.results_of(node)
        return value


def _as_weight(value: Value, frame: Frame) -> str:
    if not isinstance(value.content, TableWeight):
        return ""
    site, spelled = next(iter(value.aliases.items()))
    return spelled if site is frame.site else value.content.name


def _folded(sign: str, numbers: list[Any], place: Token | PathSyntax) -> Any:
    """Return what a sign makes of plain numbers, as Python has it; or None if it takes a node."""
    if sign == "-" and len(numbers) == 1 and numbers[0].dtype.kind != "b":
        negated = np.array(-numbers[0].astype(object))
        if numbers[0].dtype.kind == "f":
            return negated.astype(float)
        if not all(int(number) in INT64_RANGE for number in negated.flat):
            raise Mistake("this gives an integer of over 64 bits", place.start, place.end)
        return negated.astype(np.int64)
    if sign not in _OF_NUMBERS or any(a.ndim or a.dtype.kind == "b" for a in numbers):
        return None
    try:
        result = _OF_NUMBERS[sign](*(array.item() for array in numbers))
    except (ArithmeticError, ValueError):
        raise Mistake("this gives no number", place.start, place.end) from None
    if isinstance(result, int) and result not in INT64_RANGE:
        raise Mistake("this gives an integer of over 64 bits", place.start, place.end)
    return np.array(result)


def _only_of_sizes(sign: str) -> str:
    if sign == "//":
        return "'//' divides only sizes; '/' divides values, and '#' starts a comment"
    return f"'{sign}' is only for sizes; for values, use {SIZE_FUNCTIONS.get(sign, 'Mod')} (a, b)"
