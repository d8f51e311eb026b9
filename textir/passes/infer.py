"""`infer`: state the type and shape of every value for which they can be found."""

from __future__ import annotations

from textir.analysis.describe import describe_type, inference_gist
from textir.analysis.facts import gather_facts
from textir.analysis.knowledge import knowledge
from textir.diagnostics import Reporter, ignore, warning
from textir.errors import Error, quoted
from textir.ir.graph import Graph
from textir.ir.tensor import Variable
from textir.ir.value_type import ValueType, is_size
from textir.ir.walk import nested


def infer(graph: Graph, *, report: Reporter = ignore) -> Graph:
    """Add inferred types. Functions get none, since theirs depend on the call."""
    facts = gather_facts(graph)
    for tensor, known in facts.conflicts.items():
        raise Error(
            f"{quoted(tensor.name)} is declared as {describe_type(tensor.value_type)}, but is "
            f"{describe_type(facts.stated(tensor) or known)}; `dims` infers all shapes afresh"
        )
    for node, failure in list(facts.failures.items())[:3]:
        report(warning(f"nothing is known after {quoted(node.label)}: {inference_gist(failure)}"))
    for scope in nested(graph):
        for tensor in (tensor for node in scope.nodes for tensor in node.outputs):
            if isinstance(tensor, Variable) and (found := facts.stated(tensor)):
                tensor.value_type = refined(tensor.value_type, found)
    return graph


def mend_declarations(graph: Graph) -> None:
    """Restate the inner values whose declared types an edit has made wrong."""
    known = knowledge(graph)
    scopes = known.structure.scopes
    if known.structure.entries or any(scope.declared["value_info"] for scope in scopes[1:]):
        facts = known.facts
        returned = {t for scope in scopes for t in scope.outputs} if facts.conflicts else set()
        for tensor in facts.conflicts:
            if isinstance(tensor, Variable) and tensor not in returned:
                tensor.value_type = facts.stated(tensor)


def refined(stated: ValueType | None, found: ValueType) -> ValueType:
    """Return the stated type with its gaps filled. It keeps its own names for dims."""
    if stated is None or stated.kind != found.kind:
        return found
    shape = found.shape if stated.shape is None else stated.shape
    if stated.shape is not None and found.shape is not None:
        pairs = zip(stated.shape, found.shape, strict=True)
        shape = tuple(
            new if is_size(new) or (new is not None and not isinstance(old, str)) else old
            for old, new in pairs
        )
    return stated.changed(found.elem_type, shape, stated.kind)
