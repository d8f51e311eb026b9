"""The problems of a source text, each at its place and said once for all layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from textir.checking.layered import map_problems
from textir.checking.model import all_problems
from textir.checking.source_places import SourcePlaces
from textir.checking.source_reading import SourceReading, is_stand_in
from textir.checking.source_recovery import all_parts
from textir.checking.traps import escape_traps
from textir.diagnostics import Diagnostic, warning_at
from textir.errors import plural, quoted
from textir.grammar.document import Document, Mistake
from textir.grammar.reading.interpreter import MISSING_WEIGHT, UNREADABLE
from textir.grammar.source.expander import is_layer
from textir.grammar.source.patterns import names_of
from textir.grammar.source.places import written_as
from textir.grammar.source.syntax import AliasSyntax, CallSyntax
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes, bulk_allocation, reads
from textir.layered.source_map import SourceMap, get
from textir.passes.desugaring import type_literals
from textir.source.reading import apply_map, code_of
from textir.storage.reader import Entries, ExternalResolver
from textir.storage.weights import WeightResolver

_OF_INFERENCE = ("type", "shape")
#: With these, the rest of the text is still whole.
_OF_WEIGHTS = (MISSING_WEIGHT, "weight")


class CheckedSource(NamedTuple):
    """A source text's model, if the text could be read whole, and its problems in their order."""

    model: Graph | None
    problems: list[Diagnostic]


def check_source(
    document: Document,
    weights: WeightResolver,
    external: ExternalResolver | None = None,
    map_content: bytes | None = None,
    in_place: Mapping[Entries, Blob] | None = None,
) -> CheckedSource:
    """Read and check a source text. `in_place` is as for `apply_map`."""
    reading = SourceReading.parse(document).expand(weights, external)
    expansion, text = reading.expansion, document.text
    found = reading.mistakes
    if expansion is None:
        return CheckedSource(None, _in_order(found))
    of_literals: list[Diagnostic] = []
    with bulk_allocation():
        type_literals(expansion, of_literals.append)
    source_map = SourceMap(map_content or b"", code_of(text))
    remarks = [*document.warnings, *escape_traps(text)]
    remarks += map_problems(source_map, text) if map_content is not None else ()
    unused = list(_unused(reading, source_map))
    model = None
    if all(error.rule in _OF_WEIGHTS for error in (*found, *of_literals)):
        try:
            model = apply_map(expansion, map_content, weights, in_place)
        except Mistake as mistake:
            return CheckedSource(None, _in_order([*found, mistake.diagnostic]))
    found += located(all_problems(expansion.graph), reading, is_whole=model is not None)
    is_faulty = any(p.severity == "error" and p.rule not in _OF_WEIGHTS for p in found)
    # A fault leaves types unknown, and weights and layers unread.
    found += [p for p in of_literals if not (is_faulty and "is not known" in p.message)]
    return CheckedSource(model, _in_order([*found, *remarks, *([] if is_faulty else unused)]))


def _in_order(problems: list[Diagnostic]) -> list[Diagnostic]:
    return sorted(problems, key=lambda problem: problem.start)


def located(problems: list[Diagnostic], reading: SourceReading, is_whole: bool) -> list[Diagnostic]:
    """Return those problems of a reading's graph that follow from no other, at their places."""
    assert reading.expansion and reading.syntax
    graph = reading.expansion.graph
    failed = [p.subject for p in problems if p.severity == "error" and p.rule in _OF_INFERENCE]
    spoilt = _spoilt(graph, failed) if problems else set()

    def is_effect(problem: Diagnostic) -> bool:
        subject = problem.subject
        if problem.rule in _OF_INFERENCE:
            return isinstance(subject, Node) and subject in spoilt
        if problem.rule == "label":  # the others are named by textir
            return not (is_whole and (written := written_as(subject)) and written.label)
        return UNREADABLE in problem.name or (problem.rule in ("onnx", "unlisted") and not is_whole)

    causes = (problem for problem in problems if not is_effect(problem))
    return list(SourcePlaces(graph, reading.syntax, reading.document.text).once_each(causes))


def _spoilt(graph: Graph, failed: Iterable[object]) -> set[Node]:
    """Return the nodes that depend on one that has failed, or on what could not be read."""
    broken, spoilt = set(map(id, failed)), set()
    for node in all_nodes(graph):
        if any(is_stand_in(t) or id(t.producer) in broken for t in reads(node)):
            spoilt.add(node)
            broken.add(id(node))
    return spoilt


def _unused(reading: SourceReading, source_map: SourceMap) -> Iterator[Diagnostic]:
    syntax, expansion = reading.syntax, reading.expansion
    assert syntax and expansion
    if any(error.rule not in _OF_WEIGHTS for error in reading.mistakes):
        return
    calls = (part for part in all_parts(syntax) if isinstance(part, CallSyntax))
    called = {call.callee.parts[0].value for call in calls}
    for name in (f.name for f in syntax.functions if is_layer(f) and f.name.value not in called):
        message = f"nothing calls the layer {quoted(name.value)}, so it is not part of the model"
        yield warning_at(message, name.start, name.end)
    rows = syntax.table.items if syntax.table else []
    used = reading.reads | {tensor.name for tensor in expansion.graph.inputs}
    used |= {get(e, "table", "") for e in source_map.entries if get(e, "unread", False)}
    used |= {row.target.value for row in rows if isinstance(row, AliasSyntax)}
    spare = [(n, r.name) for r in rows if r.name for n in names_of(r.name, {}) if n not in used]
    if spare:
        (first, token), more = spare[0], len(spare) - 1
        which = f" and {plural(more, 'other weight')}, so they are" if more else ", so it is"
        message = f"nothing reads {quoted(first)}{which} not part of the model"
        yield warning_at(message, token.start, token.end)
