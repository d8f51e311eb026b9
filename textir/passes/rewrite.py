"""`rewrite`: replace every match of a pattern, written in the model's own syntax."""

from __future__ import annotations

from textir.analysis.facts import Facts
from textir.analysis.operators import Calls
from textir.diagnostics import Reporter, ignore, note, warning
from textir.errors import plural
from textir.grammar.reading.fragments import read_nodes
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart
from textir.ir.walk import nested, roots
from textir.passes.declarations import declarations_following
from textir.rewriting.driver import Driver, Stage
from textir.rewriting.text_rule import TextRule


def rewrite(graph: Graph, pattern: str, replacement: str, *, report: Reporter = ignore) -> Graph:
    """Replace each match of the nodes in `pattern` by those in `replacement`.

    Names are variables. An attribute that the pattern leaves out matches anything, and `@name`
    carries one over. A match whose inner value is used elsewhere is skipped.
    """
    rule = TextRule(*(read_nodes(_unbraced(text)) for text in (pattern, replacement)))
    calls = Calls.of(graph)
    with declarations_following(graph):
        for root in roots(graph):
            stage = Stage([rule], subgraphs=False)
            driver = Driver(root, graph, [stage], Facts(root, graph, calls=calls))
            # One sweep, so a replacement that matches the pattern is not replaced in turn.
            driver.sweep(stage, reversed(nested(root)))
        keep_scopes_apart(graph)
    if rule.skipped:
        report(note(f"skipped {rule.skipped:,} where an inner value is used elsewhere"))
    report(
        note(f"rewrote {plural(rule.replaced, 'place')}")
        if rule.replaced
        else warning("nothing was rewritten")
    )
    return graph


def _unbraced(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text.startswith("{") and text.endswith("}") else text
