"""`fuse`: simplify, and replace groups of nodes by the standard operators that do the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from textir.analysis.keyed import grouped
from textir.analysis.sizes.call_arguments import callers_first
from textir.diagnostics import Diagnostic, Reporter, ignore, note, warning
from textir.errors import clip, plural, quoted, suggestion
from textir.ir.graph import Graph
from textir.ir.transaction import transaction
from textir.ir.walk import all_nodes, bulk_allocation
from textir.operators.schemas import operator_versions
from textir.passes.cleanup import remove_dead
from textir.passes.fold import excluder
from textir.passes.simplify import simplify_all, simplifying_stages
from textir.rewriting.driver import Driver, Stage
from textir.rewriting.folding import FoldOptions, prepare
from textir.rewriting.library import Library, NamedRule, RuleFiles
from textir.rewriting.text_rule import RuleLog
from textir.runtime.evaluate import Evaluator

#: Before this, broadcasting and BatchNormalization meant other things than our rules take them to.
OLDEST_OPSET = 7


def fuse(
    graph: Graph,
    *names: str,
    skip: Iterable[str] | str = (),
    rules: RuleFiles = (),
    exclude: Iterable[str] | str = (),
    report: Reporter = ignore,
) -> Graph:
    """Run `simplify` and the named rules, or all default ones, until nothing changes.

    Outputs may change by rounding. `rules` are files with more rules, and `exclude` globs of nodes
    to leave alone.
    """
    entries = Library(rules).chosen(names, [skip] if isinstance(skip, str) else skip)
    for misspelt in _unknown_operators(graph, entries):
        report(misspelt)
    ledger = RuleLog(excluder(graph, exclude, report))
    with transaction():
        run_rules(graph, entries, ledger)
    if graph.opset < OLDEST_OPSET:
        report(warning(f"the built-in rules need opset {OLDEST_OPSET}; run `opset` first"))
    for loss in ledger.warnings():
        report(loss)
    report(note(f"fused: {_counted(ledger.replaced)}" if ledger.replaced else "no rule matched"))
    left = set(all_nodes(graph))
    declined = [node for node in ledger.declined if node in left and node not in ledger.newer]
    for name, (node, *others) in grouped(declined, lambda node: ledger.declined[node][0]).items():
        count, reason = plural(1 + len(others), "place"), ledger.declined[node][1]
        report(note(f"{clip(name)} skipped {count}, as at {quoted(node.label)}: {reason}"))
    newer = [need for node, need in ledger.newer.items() if need and node in left]
    for opset in sorted({opset for _, opset in newer}):
        counts = Counter(name for name, needed in newer if needed == opset)
        report(note(f"opset {opset} would add: {_counted(counts)}"))
    return graph


def _unknown_operators(graph: Graph, entries: list[NamedRule]) -> Iterator[Diagnostic]:
    """These are no errors, since some runtimes put operators of their own in ONNX's domain."""
    for entry in (entry for entry in entries if entry.file):
        known = operator_versions("").keys() | {node.op for node in all_nodes(graph)}
        for op in sorted({node.operator for form in entry.forms for node in form.nodes} - known):
            if "." not in op:
                yield warning(
                    f"the rule {quoted(entry.name)} looks for {quoted(op)}, which neither ONNX "
                    f"nor the model has{suggestion(op, known)}"
                )


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{clip(name)} ×{count:,}" for name, count in counts.most_common())


def run_rules(graph: Graph, entries: list[NamedRule], ledger: RuleLog) -> list[Driver]:
    """Return the driver of each main graph or function, with facts that are up to date."""
    options, evaluator, drivers = FoldOptions(excluded=ledger.excluded), Evaluator(), []
    with bulk_allocation():
        if graph.functions:
            simplify_all(graph, options)
        prepare(graph, options)
        ledger.budget = 1000 + 20 * sum(1 for _ in all_nodes(graph))
        for root, facts in callers_first(graph, fitting=True):
            usable = [entry for entry in entries if entry.file or facts.opset >= OLDEST_OPSET]
            stages = simplifying_stages(facts, root, graph, options, evaluator)
            # Rules expect the simplest form of what they match, so they wait for it.
            rules = Stage([rule for entry in usable for rule in entry.rules(ledger)], waits=True)
            drivers.append(Driver(root, graph, [*stages, rules], facts))
            drivers[-1].settle()
        remove_dead(graph, keep=ledger.excluded)
    return drivers
