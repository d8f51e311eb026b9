"""Saying a flat model's problems in the terms of its source text: its places and its names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from textir.analysis.keyed import grouped
from textir.checking.source_recovery import all_parts
from textir.diagnostics import Diagnostic
from textir.errors import clip, plural, quoted, suggestion
from textir.grammar.reading.syntax import Token, ValueSyntax
from textir.grammar.source.expander import is_layer
from textir.grammar.source.places import Written, whereabouts, written_as
from textir.grammar.source.syntax import (
    AssignmentSyntax,
    CallSyntax,
    OperationSyntax,
    SourceSyntax,
    Spanned,
    SubscriptSyntax,
)
from textir.ir.contents import opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes
from textir.operators.schemas import domain_of, operator_versions, signature

#: How ONNX names an operand that it refuses.
_REFUSED_OPERAND = re.compile(r"\): (?:its input )?'?(\w+)'? (?:has|typestr|cannot|must)")
#: The messages of these quote attributes and operators, and no values.
_OF_SCHEMAS = ("attribute", "operator", "count", "required", "domain", "reference")


def written_place(node: Node) -> tuple[Written | None, int | None]:
    """Return a node's expression. A size has none, so it is an operand of a node that reads it."""
    waiting, seen = [node], {node}
    if written := written_as(node):
        return written, None
    while waiting:
        for tensor in waiting.pop(0).outputs:
            for reader in tensor.readers:
                if written := written_as(reader):
                    return written, reader.inputs.index(tensor)
                if reader not in seen:
                    seen.add(reader)
                    waiting.append(reader)
    return None, None


class SourcePlaces:
    """Locates the problems of a model that was read from this syntax."""

    def __init__(self, model: Graph, syntax: SourceSyntax, text: str) -> None:
        self._model, self._syntax, self._text = model, syntax, text

    def once_each(self, problems: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
        """A problem that a place has in many layers or trips is said for the first."""
        located = [problem.at(*self._span(problem)) for problem in problems]

        def key(problem: Diagnostic) -> Any:
            is_of_node = isinstance(problem.subject, Node) and problem.rule != "required"
            return problem.rule, problem.span, problem.severity, is_of_node or problem.message

        for first, *others in grouped(located, key).values():
            nodes = (p.subject for p in (first, *others) if isinstance(p.subject, Node))
            places = [written for node in nodes if (written := written_place(node)[0])]
            where = whereabouts(places[0].site, places[0].trip) if places else ""
            more = len({(each.site, tuple(each.trip.items())) for each in places}) - 1
            if where and more:
                kind = "other layer" if places[0].site else "other trip"
                where = f"{where[:-1]}, and {plural(more, kind)})"
            message = self._worded(first) + where
            yield Diagnostic(first.rule, message, severity=first.severity, span=first.span)

    def _span(self, problem: Diagnostic) -> tuple[int, int]:
        subject = problem.subject
        place = self._of_node(subject, problem) if isinstance(subject, Node) else None
        if isinstance(subject, Function):
            place = next(f.name for f in self._syntax.functions if f.name.value == subject.name)
        elif place is None and (origin := getattr(subject, "origin", None)):
            place = self._declared.get(origin.start, origin)
        header = self._syntax.header
        place = place or (header if header.items else self._syntax.graph.name)
        line_end = self._text.find("\n", place.start, place.end)
        return place.start, place.end if line_end < 0 else line_end

    def _of_node(self, node: Node, problem: Diagnostic) -> Any:
        written, slot = written_place(node)
        if written is None:
            return None
        syntax, (role, key) = written.syntax, problem.part or ("op", 0)
        if slot is None:
            slot = int(key) if role == "input" else self._refused(node, problem)
        if slot is not None and slot < len(written.spans) and written.spans[slot]:
            return written.spans[slot]
        if role == "output" and (statement := self._statements.get(id(syntax))):
            if int(key) < len(statement.targets) and statement.targets[int(key)]:
                return statement.targets[int(key)]
        match syntax:
            case CallSyntax():
                listed = syntax.attributes.items if syntax.attributes else []
                names = (a.name for a in listed if ("attribute", a.name.value) == (role, key))
                return next(names, syntax.callee)
            case OperationSyntax():
                return syntax.sign
            case SubscriptSyntax():
                return Spanned(self._text.index("[", syntax.value.end), syntax.end)
        return syntax

    def _refused(self, node: Node, problem: Diagnostic) -> int | None:
        """Return the operand that a failure of inference names."""
        found, domain = _REFUSED_OPERAND.search(problem.message), domain_of(node)
        opset = opset_versions(self._model).get(domain)
        known = signature(node.op, opset, domain) if found and opset else None
        formals = [formal.name for formal in known.inputs.listed] if known else []
        is_one_each = len(node.inputs) <= len(formals)
        return formals.index(found[1]) if found and found[1] in formals and is_one_each else None

    def _worded(self, problem: Diagnostic) -> str:
        node = problem.subject
        if problem.message.startswith("unknown operator") and not node.domain:
            layers = [function.name.value for function in filter(is_layer, self._syntax.functions)]
            hint = suggestion(node.op, [*operator_versions(""), *layers])
            return f"no operator or layer is named {quoted(node.op)}{hint}"
        if problem.rule in _OF_SCHEMAS:
            return problem.message
        return re.sub("'[^']+'", lambda name: self._names.get(name[0], name[0]), problem.message)

    @cached_property
    def _names(self) -> dict[str, str]:
        """What the text calls each value and node that a message may quote."""
        names: dict[str, str] = {}
        for node in all_nodes(self._model):
            if written := written_as(node):
                spelled = clip(" ".join(self._text[written.start : written.end].split()), 60)
                names.setdefault(quoted(node.label), quoted(written.label or spelled))
                for tensor, aliases in zip(node.outputs, written.results, strict=False):
                    names[quoted(tensor.name)] = quoted(aliases.get(written.site, spelled))
                for tensor, weight in zip(node.inputs, written.weights, strict=False):
                    if weight:
                        names[quoted(tensor.name)] = quoted(weight)
        ends = {quoted(tensor.name) for tensor in (*self._model.inputs, *self._model.outputs)}
        return {name: said for name, said in names.items() if name not in ends}

    @cached_property
    def _statements(self) -> dict[int, AssignmentSyntax]:
        parts = all_parts(self._syntax)
        return {id(part.value): part for part in parts if isinstance(part, AssignmentSyntax)}

    @cached_property
    def _declared(self) -> dict[int, Token]:
        """The name of each entry of a signature, by the entry's start."""
        groups = [
            getattr(part, role)
            for part in all_parts(self._syntax)
            for role in ("inputs", "outputs", "declarations")
            if hasattr(part, role)
        ]
        entries = (part for group in groups for item in group.items for part in all_parts(item))
        return {e.start: e.name for e in entries if isinstance(e, ValueSyntax) and e.name}
