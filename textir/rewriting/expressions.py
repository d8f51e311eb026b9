"""Checking and evaluating the expressions of a rule."""

from __future__ import annotations

import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from textir.errors import Error, clip, first_line, quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.reading.rule_syntax import Expression
from textir.ir.attributes import AttributeRef
from textir.ir.dtypes import CODES, Array
from textir.ir.tensor import Tensor
from textir.rewriting.functions import FUNCTIONS, check_count, whole_numbers
from textir.rewriting.values import (
    ElementCode,
    Evaluation,
    FreeDim,
    Lazy,
    Unknown,
    equal,
    has_sizes,
    with_sizes,
)

OPSET = "opset"
#: What a name means unless the rule gives it another meaning.
_PREDEFINED: dict[str, Any] = {
    **{name: ElementCode(code) for name, code in CODES.items()},
    "none": None,
    "true": True,
    "false": False,
    "pi": math.pi,
    "inf": math.inf,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "**": np.float_power,
    "negative": operator.neg,
    "positive": operator.pos,
}
#: What can be done with sizes that are not fixed.
_OF_SIZES = ("+", "-", "*", "%", "negative")
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SHOWN = 8
#: A comment that reads as the rest of an expression.
_DIVISION = re.compile(
    r"[ \t]*(?P<sign>//)[ \t]*(?:\(|\w+\(|(?:-?\d[\d.]*|(?P<name>\w+))[ \t\r]*"
    r"(?:$|[-+*/%=!<>,)\[\]{}#]|(?:if|in|and|or|let|where)\b))",
    re.MULTILINE,
)


@dataclass
class Formula:
    """An expression, with the slot for each of the rule's names that it uses."""

    expression: Expression
    slots: Mapping[str, Any]
    source: str

    @classmethod
    def checked(cls, expression: Expression, known: Mapping[str, Any], source: str) -> Formula:
        """Raise a Mistake for a name or a call that can never work."""
        slots = {}
        for part in expression.walk():
            name, span = part.value, (part.start, part.end)
            if part.kind in ("name", "optional") and name in known:
                slots[name] = known[name]
            elif part.kind in ("name", "optional") and name not in (OPSET, *_PREDEFINED):
                hint = suggestion(name, [*known, OPSET, *_PREDEFINED])
                raise Mistake(f"{quoted(name)} is not in the pattern{hint}", *span)
            elif part.kind == "call" and name not in FUNCTIONS:
                raise Mistake(f"{quoted(name)} is no function{suggestion(name, FUNCTIONS)}", *span)
            elif part.kind == "call":
                try:
                    inspect.signature(FUNCTIONS[name]).bind(None, *part.parts)
                except TypeError as error:
                    raise Mistake(f"{name}: {error}", *span) from None
        if (division := _DIVISION.match(source, expression.end)) and (
            not division["name"] or division["name"] in (*known, OPSET, *_PREDEFINED)
        ):
            message = "`//` starts a comment; write floor(a / b) to divide, or `#` for a comment"
            raise Mistake(message, *division.span("sign"))
        return cls(expression, slots, source)

    @property
    def text(self) -> str:
        return self._text(self.expression)

    def _text(self, expression: Expression) -> str:
        return clip(" ".join(self.source[expression.start : expression.end].split()), 160)

    def value(
        self, values: Mapping[Any, Any], reading: Evaluation, opset: int | None = None
    ) -> Any:
        """Return the value for one match, or raise Unknown."""
        return self._value(self.expression, values, reading, opset)

    def _value(
        self, part: Expression, values: Mapping[Any, Any], reading: Evaluation, opset: int | None
    ) -> Any:
        def look_up(name: str) -> Any:
            if name not in self.slots:
                return (opset or reading.scene.facts.opset) if name == OPSET else _PREDEFINED[name]
            found = values.get(self.slots[name])
            return found.value(reading) if isinstance(found, Lazy) else found

        try:
            with np.errstate(all="ignore"):
                return _Calculator(reading, look_up).value(part)
        except (TypeError, ValueError, IndexError, KeyError, ArithmeticError) as error:
            raise Unknown(str(error) if isinstance(error, Error) else first_line(error)) from None

    def objection(
        self, values: Mapping[Any, Any], reading: Evaluation, opset: int | None = None
    ) -> str | None:
        """Say why the expression is not known to be true."""
        try:
            if _is_true(self.value(values, reading, opset)):
                return None
            verdict = "does not hold"
        except Unknown as unknown:
            verdict = f"cannot be told, since {unknown}"
        if not reading.scene.explaining:
            return verdict
        shown = []
        for part in self.expression.parts:
            if part.kind in ("name", "call", "index", "part", *_ARITHMETIC):
                try:
                    value = describe(self._value(part, values, reading, opset), reading)
                except Unknown:
                    continue
                if value != self._text(part):
                    shown.append(f"{self._text(part)} is {value}")
        return f"`{self.text}` {verdict}" + (f" ({', '.join(shown)})" if shown else "")


def describe(value: Any, reading: Evaluation) -> str:
    """Return a value in a few characters."""
    if isinstance(value, Tensor):
        data = reading.scene.constant(value)
        if data is None or data.count > _SHOWN:
            return quoted(value.name)
    if isinstance(value, AttributeRef):
        return f"@{clip(value.name)}"
    if value is None or isinstance(value, FreeDim | ElementCode | str):
        return "none" if value is None else clip(repr(value).replace("'", '"'))
    array = reading.array(value)
    if array.size > _SHOWN:
        return f"{array.size:,} numbers"
    items = [
        f"{x:.7g}" if isinstance(x, float) else repr(x).lower() for x in array.reshape(-1).tolist()
    ]
    return clip(f"[{', '.join(items)}]" if array.ndim else items[0])


def _is_true(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Unknown("it is neither true nor false")
    return bool(value)


class _Calculator:
    """What is not known stays so under `not`, and gives way only to a deciding `and` or `or`."""

    def __init__(self, reading: Evaluation, look_up: Callable[[str], Any]) -> None:
        self._reading, self._look_up = reading, look_up

    def value(self, expression: Expression) -> Any:
        kind, parts, array = expression.kind, expression.parts, self._reading.array
        if kind in ("number", "string"):
            return expression.value
        if kind in ("name", "optional"):
            return self._look_up(expression.value)
        if kind in ("and", "or"):
            return self._deciding(parts, kind == "or")
        if kind == "if":
            return self.value(parts[0 if _is_true(self.value(parts[1])) else 2])
        operands = [self.value(part) for part in parts]
        if kind == "call":
            return FUNCTIONS[expression.value](self._reading, *operands)
        if kind == "not":
            return not _is_true(operands[0])
        if kind == "list" and any(part.kind == "list" for part in parts):
            return np.stack([self._reading.numbers(operand) for operand in operands])
        if kind == "list":
            return [array(operand).item() for operand in operands]
        if kind == "index":
            (place,) = whole_numbers(self._reading, operands[1])
            return array(operands[0])[place]
        if kind == "part":
            ends = [
                end if end is None else whole_numbers(self._reading, end)[0] for end in operands[1:]
            ]
            return array(operands[0])[slice(*ends)]
        if kind in _ARITHMETIC:
            arrays = self._broadcastable(operands)
            if kind in _OF_SIZES and any(map(has_sizes, arrays)):
                return with_sizes(_ARITHMETIC[kind], arrays)
            return _ARITHMETIC[kind](*map(self._reading.numbers, arrays))
        if kind in _ORDER:
            return bool(np.all(_ORDER[kind](*self._broadcastable(operands))))
        left, right = map(array, operands)
        if kind == "in":
            return any(equal(left, array(item)) for item in right)
        return equal(left, right) == (kind == "==")

    def _broadcastable(self, operands: list[Any]) -> list[Array]:
        arrays = list(map(self._reading.array, operands))
        count = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
        if count > max(array.size for array in arrays):
            check_count(count)
        return arrays

    def _deciding(self, parts: tuple[Expression, ...], decisive: bool) -> bool:
        doubt = None
        for part in parts:
            try:
                if _is_true(self.value(part)) == decisive:
                    return decisive
            except Unknown as unknown:
                doubt = doubt or unknown
        if doubt:
            raise doubt
        return not decisive
