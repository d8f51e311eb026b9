"""`rewrite`: replace every match of a pattern, written in the model's own syntax."""

from __future__ import annotations

from collections import Counter

from textir.analysis.sizes.call_arguments import callers_first
from textir.diagnostics import Reporter, ignore, note, warning
from textir.errors import plural, quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.reading.fragments import pointing_into, read_statements
from textir.grammar.reading.rule_syntax import RuleBlock
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart
from textir.ir.walk import all_nodes, nested
from textir.operators.traits import qualified_op
from textir.passes.declarations import declarations_following
from textir.rewriting.driver import Driver, Stage
from textir.rewriting.forms import Form
from textir.rewriting.matching import PatternNode
from textir.rewriting.spelling import check_spelling
from textir.rewriting.text_rule import RuleLog, TextRule


def rewrite(graph: Graph, pattern: str, replacement: str, *, report: Reporter = ignore) -> Graph:
    """Replace each match of the nodes in `pattern` by those in `replacement`.

    Both are written as in a rule. Names are variables, and numbers match constants. An attribute
    that the pattern leaves out matches anything, and a new node of the same operator inherits it.
    A match whose inner value is used elsewhere is skipped.
    """
    old, new = _unbraced(pattern), _unbraced(replacement)
    text = f"{old}\n{new}"  # as one text, so that a mistake in either can be pointed at
    with pointing_into(text):
        blocks = read_statements(text, 0, len(old)), read_statements(text, len(old) + 1, len(text))
        form = Form(*blocks, {}, reads_model=True)
    ledger = RuleLog()
    custom = not all(node.standard_op for node in all_nodes(form.replacement.template))
    with declarations_following(graph):
        for root, facts in callers_first(graph):
            if form.needs_facts or custom:
                facts.gather(root)
            stage = Stage([TextRule("", form, ledger, "rewrite")], subgraphs=False)
            # One sweep, so a replacement that matches the pattern is not replaced in turn.
            Driver(root, graph, [stage], facts).sweep(stage, reversed(nested(root)))
        keep_scopes_apart(graph)
    for reason, count in Counter(ledger.skipped.values()).most_common(3):
        report(note(f"skipped {count:,} where {reason}"))
    for loss in ledger.warnings():
        report(loss)
    count = ledger.replaced.total()
    if count:
        report(note(f"rewrote {plural(count, 'place')}"))
    else:
        report(warning(f"nothing was rewritten{_likely_cause(graph, form, blocks[0][0])}"))
    return graph


def _likely_cause(graph: Graph, form: Form, pattern: RuleBlock) -> str:
    """A misspelling is no error, since the model may have it too."""
    present = set(map(qualified_op, all_nodes(graph)))
    for wanted in form.goals:
        if isinstance(wanted, PatternNode) and wanted.operator not in present:
            hint = suggestion(wanted.operator, present)
            return f": the model has no {quoted(wanted.operator)}{hint}"
    try:
        check_spelling(pattern.statements)
    except Mistake as mistake:
        return f": {mistake}"
    return ""


def _unbraced(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text.startswith("{") and text.endswith("}") else text
