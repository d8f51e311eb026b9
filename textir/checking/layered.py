"""The problems of a layered text: those of the text as it stands, and those of its flat model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from textir.analysis.keyed import grouped
from textir.checking.model import all_problems, quick_problems
from textir.checking.places import locate
from textir.diagnostics import Diagnostic, error_at, warning_at
from textir.errors import Error, clip, plural, quoted, suggestion
from textir.grammar.document import Mistake
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_graphs
from textir.layered.placement import CallSite, calls_around
from textir.layered.source_map import SourceMap
from textir.layered.text import flatten
from textir.storage.weights import WeightResolver

FindMap = Callable[[], bytes | None]
_SHORT_CALL = "short call"


def with_call_problems(stored: Graph, problems: list[Diagnostic]) -> list[Diagnostic]:
    """Add what is wrong with the calls of layers. Unlike a custom operator, one must be defined."""
    assert stored.layout
    domain = stored.layout.layers_domain
    functions = {function.key: function for function in stored.functions}
    names = [function.name for function in stored.functions if function.domain == domain]
    calls = [n for scope in all_graphs(stored) for n in scope.nodes if n.domain == domain]
    unknown = {call for call in calls if call.callee not in functions}
    found = [p for p in problems if not (p.rule == "operator" and p.subject in unknown)]
    for call in calls:
        if call in unknown:
            message = f"no layer is named {quoted(call.op)}{suggestion(call.op, names)}"
            found.append(Diagnostic("operator", message, call, ("op", 0)))
        elif len(call.inputs) < (wanted := len(functions[call.callee].inputs)):
            # ONNX takes the missing ones as left out, so only the flat model can tell for sure.
            message = f"{clip(call.op)} takes {plural(wanted, 'input')}, not {len(call.inputs)}"
            found.append(Diagnostic(_SHORT_CALL, message, call, ("op", 0), "warning"))
    return found


def layered_problems(
    stored: Graph, text: str, weights: WeightResolver, find_map: FindMap
) -> list[Diagnostic]:
    """Return every problem with its span. One within a function is given once for all calls."""
    own = with_call_problems(stored, quick_problems(stored))
    found = [locate(problem, stored, text) for problem in own]
    is_faulty = any(p.severity == "error" and p.rule != "data" for p in own)
    try:
        map_content = find_map()
    except Error as error:
        return [*found, error_at(str(error), 0, text.find("\n"))]
    if map_content is not None:
        found += map_problems(SourceMap(map_content, stored), text)
    try:
        flat = flatten(stored, map_content, weights)
    except Mistake as mistake:
        return found if is_faulty else [*found, mistake.diagnostic]
    # What else the flat model shows of a faulty text is the same fault, in other places.
    problems = [p for p in all_problems(flat) if p.rule == "type" or not is_faulty]
    short = {problem.subject for problem in own if problem.rule == _SHORT_CALL}
    fatal: set[Node] = set()
    fresh = []
    for problem in problems:
        causes = short.intersection(site.call for site in _sites(problem))
        if causes and problem.severity == "error":
            fatal |= causes
        else:
            fresh.append(locate(problem, stored, text))
    found = [_as_error(p) if p.rule == _SHORT_CALL and p.subject in fatal else p for p in found]
    said = {(p.rule, p.span) for p in found}
    said_of_weights = any(p.rule == "data" for p in own)
    fresh = [p for p in fresh if (p.rule, p.span) not in said]
    return [*found, *_once_each(p for p in fresh if not (said_of_weights and p.rule == "data"))]


def _as_error(problem: Diagnostic) -> Diagnostic:
    return error_at(problem.message, problem.start, problem.end, problem.rule)


def map_problems(source_map: SourceMap, text: str) -> Iterator[Diagnostic]:
    end = len(text.partition("\n")[0].rstrip())
    if not source_map.is_readable:
        message = "the map beside this text is unreadable, so the original names and notes are lost"
        yield warning_at(message, 0, end)
    elif damaged := [line for line, entry in enumerate(source_map.entries, 2) if not entry]:
        count = plural(len(damaged), "unreadable line")
        yield warning_at(f"the map beside this text has {count}, from line {damaged[0]}", 0, end)


def _sites(problem: Diagnostic) -> list[CallSite]:
    return calls_around(problem.subject) if isinstance(problem.subject, Node) else []


def _once_each(problems: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    groups = grouped(problems, lambda p: (p.rule, p.span, None if _sites(p) else p.message))
    for first, *others in groups.values():
        layers = {_sites(problem)[-1] for problem in (first, *others) if _sites(problem)}
        if not layers:
            yield first
            continue
        where = clip(".".join(site.label for site in _sites(first)))
        if len(layers) > 1:
            where += f" and {plural(len(layers) - 1, 'other layer')}"
        message = f"{first.message} (in {where})"
        yield Diagnostic(first.rule, message, None, None, first.severity, first.name, first.span)
