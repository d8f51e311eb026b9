"""Counting what a source text stands for, before any of it is made."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from textir.errors import quoted
from textir.grammar.document import Mistake
from textir.grammar.reading.syntax import FunctionSyntax, GraphSyntax, ValueSyntax
from textir.grammar.source.patterns import count_of, family_size
from textir.grammar.source.syntax import (
    AliasSyntax,
    AssignmentSyntax,
    CallSyntax,
    Expression,
    ListSyntax,
    LoopSyntax,
    OperationSyntax,
    PathSyntax,
    SubscriptSyntax,
    inner_parts,
)

#: Loops, and functions that call each other twice over, can make a small text endless.
MAX_NODES = 2_000_000
MAX_DEPTH = 100


class Budget:
    """Counts a node for each operator, and one for each name of a family after the first."""

    def __init__(self, layers: Mapping[str, FunctionSyntax]) -> None:
        self._layers = layers
        self._known: dict[str, tuple[int, int]] = {}  # each layer's nodes and depth
        self._open: list[str] = []
        self._deepest = self._nesting = 0

    def total(self, parts: list[Any]) -> int:
        total = 0
        for part in parts:
            total += self._count(part)
            if total > MAX_NODES:
                message = f"with this, the text passes the limit of {MAX_NODES:,} nodes"
                raise Mistake(message, part.start, part.start + 1)
        return total

    def _count(self, syntax: Any) -> int:
        inner = [*inner_parts(syntax)]
        if isinstance(syntax, GraphSyntax):
            inner += [*syntax.inputs.items, *syntax.outputs.items, *syntax.declarations.items]
        around, self._nesting = (
            self._nesting,
            self._nesting + 1 if isinstance(syntax, Expression) else 0,
        )
        if self._nesting > MAX_DEPTH:
            message = f"this expression is nested over {MAX_DEPTH} deep; give a part of it a name"
            raise Mistake(message, syntax.start, syntax.start + 1)
        count, self._nesting = self.total(inner), around
        match syntax:
            case LoopSyntax():
                return max(count, 1) * count_of(syntax.trips)
            case PathSyntax():
                return sum(max(family_size(part) - 1, 0) for part in syntax.parts)
            case ValueSyntax() | AliasSyntax() if syntax.name:
                return family_size(syntax.name)
            case AssignmentSyntax():
                return max(count, sum(family_size(each) for each in syntax.targets if each), 1)
            case CallSyntax() if syntax.callee.parts[0].value in self._layers:
                return count + self._layer(syntax.callee)
            case CallSyntax() | OperationSyntax() | SubscriptSyntax():
                return count + 1
            case ListSyntax():
                return count + len(syntax.items) // 16
        return count

    def _layer(self, callee: PathSyntax) -> int:
        name = callee.parts[0].value
        if name in self._open:
            raise Mistake(f"{quoted(name)} calls itself", callee.start, callee.end)
        if name not in self._known and len(self._open) < MAX_DEPTH:
            self._open.append(name)
            around, self._deepest = self._deepest, 0
            count = self._count(self._layers[name])
            self._known[name], self._deepest = (count, self._deepest + 1), around
            self._open.pop()
        count, depth = self._known.get(name, (0, MAX_DEPTH))
        if depth + len(self._open) > MAX_DEPTH:
            raise Mistake(f"calls are nested over {MAX_DEPTH} deep", callee.start, callee.end)
        self._deepest = max(self._deepest, depth)
        return count
