"""The part of the source or the layered text that a name means. It is empty if they have none."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from textir.analysis.describe import describe_type
from textir.analysis.layers.layer import Layer
from textir.analysis.neighbourhood import neighbourhood
from textir.analysis.selection import Found, is_glob, nodes_of
from textir.errors import clip, plural, printable
from textir.grammar.display.terminal import Screen
from textir.grammar.literals import spell_name
from textir.grammar.writing.render import STEP
from textir.ir.node import Node
from textir.layered.runs import Run
from textir.repl.source_view import SourceView
from textir.repl.workspace import State
from textir.review.layer_view import GRAPH


def source_part(state: State, name: str, depth: int | None, screen: Screen) -> list[str]:
    index = state.index
    layers = [] if index.functions(name) else index.layers_named(name)
    found = nodes_of(layers) if layers or index.functions(name) else index.all(name)
    view = state.workspace.source_view() if found else None
    if view is None:
        return []
    if layers and not depth:
        parts = [list(_layer(state, view, layer, screen)) for layer in layers]
        return [line for part in parts for line in part] if all(parts) else []
    focus = [each.node for each in found]
    if not layers and not all(n and view.names.is_written(n) and not n.bodies() for n in focus):
        return []
    depth = int(not is_glob(name)) if depth is None else depth
    return list(_statements(state, view, neighbourhood(found, depth), found, screen, not layers))


def _title(layer: Layer, screen: Screen) -> str:
    parts = [layer.path, layer.kind, plural(layer.size(), "node")]
    return screen.paint(printable(" · ".join(clip(part) for part in parts if part)), "bold")


def _layer(state: State, view: SourceView, layer: Layer, screen: Screen) -> Iterator[str]:
    """Yield the functions that a layer runs, its other statements, and its weights."""
    writer, nodes = view.writer, {node for inner in layer.walk() for node in inner.own}
    written = {node for node in nodes if node in writer.plan.shown}
    if not written or any(node.bodies() or not view.names.is_written(node) for node in written):
        return
    yield _title(layer, screen)
    called: set[Node] = set()
    for function in writer.functions:
        if runs := [run for run in function.runs if _lies_among(run, written)]:
            yield from [""] * bool(called)
            yield from map(screen.code, function.lines)
            called.update(node for run in runs for node in run.nodes())
    yield from _statements(state, view, written - called, [], screen, False)
    uses = writer.weights.holders()
    rows = [row for name, row in view.rows.items() if name in uses and uses[name].reader in written]
    if rows:
        yield from map(screen.code, ["", "weights {", *rows, "}"])


def _lies_among(run: Run, nodes: set[Node]) -> bool:
    first = run.body[0]
    starts = _lies_among(first, nodes) if isinstance(first, Run) else first in nodes
    return starts and nodes.issuperset(run.nodes())


def _statements(
    state: State,
    view: SourceView,
    nodes: set[Node],
    found: list[Found],
    screen: Screen,
    explains: bool,
) -> Iterator[str]:
    """Those that hold what was `found` are marked. If it `explains`, the flat names follow them."""
    focus, members = {each.node for each in found}, set(view.names.statements_of(nodes))
    shown = {node: parts for node, parts in view.writer.plan.shown.items() if node in members}
    statements = view.names.spelled(shown)
    has_headings = any(each.scope.path for each in statements)
    for scope, own in groupby(statements, lambda statement: statement.scope):
        if has_headings:
            heading = " · ".join(clip(part) for part in (scope.function, scope.path) if part)
            yield screen.paint(printable(heading or "the graph"), "type")
        for statement in own:
            marked = [node for node in reversed(statement.nodes) if node in focus]
            result = _types(state, statement.nodes[0])
            remark = result and f"  #= {result}"
            yield screen.code(STEP + statement.text + remark, ">" if marked else " ")
            for node in marked if explains else ():
                flat = ", ".join(spell_name(tensor.name) for tensor in node.outputs if tensor.name)
                kind = "" if node is statement.nodes[0] else _types(state, node)
                if kind or not statement.text.startswith(f"{flat} = "):
                    said = f"# the {node.op} gives {flat}{kind and f', {kind}'}"
                    yield screen.code(STEP * 2 + said, " ")


def _types(state: State, node: Node) -> str:
    return ", ".join(describe_type(state.types[t]) for t in node.outputs if t in state.types)


def layered_part(state: State, name: str, depth: int | None, screen: Screen) -> list[str]:
    """Return the functions that hold the nodes. Those of the graph itself are shown flat."""
    index = state.index
    layers = index.layers_named(name)
    found = nodes_of(layers) if layers or index.functions(name) else index.all(name)
    view = state.layer_view if found else None
    if view is None:
        return []
    functions: dict[str, None] = {}
    nodes = neighbourhood(found, depth or 0)
    for node in filter(nodes.__contains__, view.around):
        function = GRAPH
        for label in view.around[node]:
            function = view.bodies[function].calls[label].function
        functions[function] = None
    lines = view.lines()
    return [
        screen.code(line) for each in functions if each != GRAPH for line in ("", *lines[each])
    ][1:]
