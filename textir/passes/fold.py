"""`fold`: replace what can be computed now by constants."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from textir.analysis.calls import Calls
from textir.analysis.layers.layer import Layer
from textir.analysis.selection import Index
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, quoted, suggestion
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes
from textir.numbered import glob_matcher
from textir.passes.reaching import unshared_nodes
from textir.rewriting.folding import DEFAULT_GROWTH, FoldOptions, fold_graph


def fold(
    graph: Graph,
    *,
    shapes: bool = True,
    max_growth: int | None = DEFAULT_GROWTH,
    exclude: Iterable[str] | str = (),
    report: Reporter = ignore,
) -> Graph:
    """Replace what can be computed now by constants.

    A fold that adds over `max_growth` bytes, net of what it frees, is skipped. `exclude` holds
    layers, or globs for the names of nodes, of their outputs, or of operators.
    """
    options = FoldOptions(
        shapes=shapes, max_growth=max_growth, excluded=excluder(graph, exclude, report)
    )
    folders = fold_graph(graph, options)
    left = [(n, o) for folder in folders for n, o in folder.obstacles.items() if o.worth_telling]
    left = [(node, obstacle) for node, obstacle in left if node.homes]
    for node, obstacle in left[:3]:
        report(note(f"kept {quoted(node.label)} ({node.op}): it {obstacle.reason}"))
    if len(left) > 3:
        report(
            note(f"kept {len(left) - 3:,} more constant nodes; `why NAME` gives the reason for one")
        )
    return graph


def excluder(
    graph: Graph, globs: Iterable[str] | str, report: Reporter
) -> Callable[[Node], bool] | None:
    """Return a test for the nodes to leave alone. Each glob must name at least one, or a layer.

    Those are the named ones, all that runs within them, and the loops and calls that they run in.
    An If that holds one may still give way to the branch that it always takes.
    """
    patterns = [globs] if isinstance(globs, str) else list(globs)
    compiled = {pattern: glob_matcher(pattern).match for pattern in patterns}

    def names(node: Node) -> list[str]:
        return [node.name, node.op, *(tensor.name for tensor in node.outputs)]

    def matches(node: Node, pattern: str) -> bool:
        return any(name == pattern or compiled[pattern](name) for name in names(node) if name)

    if not patterns:
        return None
    index, layers, shown = Index(graph), list[Layer](), list[Node]()
    for pattern in patterns:
        if not any(matches(node, pattern) for node in all_nodes(graph)):
            layers += (found := index.layers_matching(pattern))
            makers = [] if found else [each.node for each in index.shown(pattern) if each.node]
            shown += makers
            if not (found or makers):
                known = [name for node in all_nodes(graph) for name in names(node)]
                hint = suggestion(pattern, [*known, *index.layer_names()])
                raise Error(f"no node matches {quoted(pattern)}{hint}")
    named = {*unshared_nodes(index, layers, report), *shown}
    named |= {node for node in all_nodes(graph) if any(matches(node, each) for each in patterns)}
    calls = Calls.of(graph)
    holders = [node for node in all_nodes(graph) if node.bodies() or node.callee in calls.functions]
    around = (node for node in holders if not named.isdisjoint(calls.reach([node])[0]))
    return {*calls.reach(named)[0], *(n for n in around if n.standard_op != "If")}.__contains__
