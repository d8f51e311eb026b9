"""`simplify`: fold, clean up, and rewrite in ways that keep every output bit for bit."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from textir.analysis.calls import Calls, has_references
from textir.analysis.quantization.requantizing import is_guard
from textir.analysis.sizes.facts import Facts
from textir.diagnostics import Reporter, ignore
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import CycleError, sorted_functions
from textir.ir.walk import bulk_allocation
from textir.passes.cleanup import remove_dead
from textir.passes.fold import excluder
from textir.rewriting.driver import Driver, Stage
from textir.rewriting.folding import DEFAULT_GROWTH, ConstantFolder, FoldOptions, prepare
from textir.rewriting.merging import EqualConstants, EqualNodes
from textir.rewriting.no_ops import NO_OP_RULES
from textir.rewriting.peepholes import PEEPHOLE_RULES
from textir.rewriting.rule import Rule, Site
from textir.rewriting.sizes import SharedSizes
from textir.runtime.evaluate import Evaluator


def simplify(
    graph: Graph,
    *,
    max_growth: int | None = DEFAULT_GROWTH,
    exclude: Iterable[str] | str = (),
    report: Reporter = ignore,
) -> Graph:
    """Make a model smaller without changing a bit of its outputs, for any input."""
    excluded = excluder(graph, exclude, report)
    simplify_all(graph, FoldOptions(max_growth=max_growth, excluded=excluded))
    return graph


def simplify_all(graph: Graph, options: FoldOptions) -> None:
    with bulk_allocation():
        roots = prepare(graph, options)
        with suppress(CycleError):  # more can be inferred of a call once its function is simple
            roots = list(dict.fromkeys([*sorted_functions(graph.functions), graph]))
        calls, evaluator = Calls.of(graph), Evaluator()
        for root in roots:
            facts = Facts(root, graph, calls=calls)
            stages = simplifying_stages(facts, root, graph, options, evaluator)
            Driver(root, graph, stages, facts).settle()
        remove_dead(graph, keep=options.excluded)


def simplifying_stages(
    facts: Facts, root: Graph, model: Graph, options: FoldOptions, evaluator: Evaluator
) -> list[Stage]:
    folding = ConstantFolder(facts, root, model, options, evaluator).rules()
    rules = [EqualConstants(), *PEEPHOLE_RULES, *NO_OP_RULES, EqualNodes()]
    accepts = partial(_may_change, facts)
    # Sizes wait, so that they are not read from a Shape that would have gone.
    sizes = Stage([SharedSizes()], accepts, waits=True)
    return [Stage([*folding, _Cleanup()]), Stage(rules, accepts), sizes]


class _Cleanup(Rule):
    """Ends a sweep by removing what is dead, so that the next counts only readers that matter."""

    operators = ()
    reach = 0

    def leave(self, site: Site) -> None:
        if site.outer is None:
            remove_dead(site.scope, functions=False, keep=site.driver.facts.opaque)


def _may_change(facts: Facts, node: Node) -> bool:
    if not node.outputs or has_references(node):
        return False
    if facts.opaque and any(map(facts.opaque, facts.calls.reach([node])[0])):
        return False
    # Runtimes fuse a quantization pattern only if each operator has its own pair of these.
    if node.op in ("QuantizeLinear", "DequantizeLinear") or is_guard(node):
        return False
    return facts.calls.unpredictable(node, facts.opset) is None
