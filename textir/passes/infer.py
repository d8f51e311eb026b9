"""`infer`: state the type and shape of every value for which they can be found."""

from __future__ import annotations

from textir.analysis.describe import describe_conflict, inference_gist
from textir.analysis.sizes.facts import gather_facts
from textir.diagnostics import Reporter, ignore, note, warning
from textir.errors import Error, listing, quoted
from textir.ir.graph import Graph
from textir.ir.tensor import Variable
from textir.ir.value_type import ValueType, is_size
from textir.ir.walk import nested_nodes


def infer(graph: Graph, *, report: Reporter = ignore) -> Graph:
    """Add inferred types. Functions get none, since theirs depend on the call."""
    facts = gather_facts(graph)
    for tensor in graph.outputs:
        if known := facts.conflicts.get(tensor):
            raise Error(describe_conflict(tensor, facts.stated(tensor) or known))
    if facts.conflicts:
        names = listing(tensor.name for tensor in facts.conflicts)
        report(note(f"restated {names}, which did not fit what is computed"))
    for node, failure in list(facts.failures.items())[:3]:
        report(warning(f"nothing is known after {quoted(node.label)}: {inference_gist(failure)}"))
    ends = set(graph.outputs)
    for tensor in (tensor for node in nested_nodes(graph) for tensor in node.outputs):
        if isinstance(tensor, Variable) and (found := facts.stated(tensor)):
            stated = None if tensor in facts.conflicts else tensor.value_type
            if stated and stated.shape and tensor not in ends:
                stated = _without_counters(stated, found)
            tensor.value_type = refined(stated, found)
    return graph


def _without_counters(stated: ValueType, found: ValueType) -> ValueType:
    """ONNX's own inference calls a size that it cannot compute `unk__` and a number."""
    if stated.shape is None or found.shape is None or len(stated.shape) != len(found.shape):
        return stated
    pairs = zip(stated.shape, found.shape, strict=True)
    return stated.with_shape(
        new if new is not None and str(old).startswith("unk__") else old for old, new in pairs
    )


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
