"""`put`: add a node written as text, or let it replace the one that made its output."""

from __future__ import annotations

from textir.analysis.operators import type_references
from textir.analysis.selection import Found, Index
from textir.errors import Error, listing, quoted
from textir.grammar.reading.fragments import read_nodes
from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import discard, drop_habits, pinned_values, rehearsal_then
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import all_graphs, defined, nested, reads, roots
from textir.passes.infer import mend_declarations


def put(graph: Graph, text: str) -> Graph:
    """Put in nodes such as "y = Tanh (soft)". One that reads its own output goes after the old."""
    for model in rehearsal_then(graph):
        typed = read_nodes(text)
        drop_habits(typed)
        for node in typed.nodes:
            _put(model, node)
            typed.nodes.remove(node)
        keep_scopes_apart(model)
        mend_declarations(model)
    return graph


def _value(index: Index, name: str) -> Found:
    found = index.one(name)
    if len(found.values) != 1:
        raise Error(f"{quoted(found.item.name)} has several outputs; name one of them")
    return Found(found.scope, found.values[0])


def _put(graph: Graph, node: Node) -> None:
    index = Index(graph)
    known = {found.item.name for found in index.everything if isinstance(found.item, Tensor)}
    # A plain new name must never be mistaken for the ending of an old one.
    targets = {
        t: _value(index, t.name)
        for t in node.outputs
        if t.name in known or ("/" in t.name and any(name.endswith(t.name) for name in known))
    }
    # A name means what it would mean on that line of the text: the innermost value.
    home = next((found.scope for found in targets.values()), None)
    around = [scope for scope in all_graphs(graph) if any(home is inner for inner in nested(scope))]
    visible = {t.name: Found(scope, t) for scope in around for t in defined(scope)}
    sources = {t: visible.get(t.name) or _value(index, t.name) for t in reads(node)}
    scope = _scope(graph, [*targets.values(), *sources.values()], targets)
    replaced = {found.node: None for found in targets.values() if found.node is not None}
    inputs = [sources[t].values[0] if t.name else t for t in node.inputs]
    outputs = [targets[t].values[0] if t in targets else Variable(t.name) for t in node.outputs]
    for tensor, found in sources.items():
        for body in node.bodies():
            for inner in (each for inside in nested(body) for each in inside.nodes):
                inner.inputs = [found.values[0] if t is tensor else t for t in inner.inputs]
            body.outputs = [found.values[0] if t is tensor else t for t in body.outputs]
    for tensor in outputs:
        if any(tensor is other for other in scope.inputs):
            raise Error(f"{quoted(tensor.name)} is an input, so no node can make it")
    type_references(node, scope)
    chained = [t for t in outputs if t.name and any(t is other for other in inputs)]
    for tensor in chained:
        earlier = tensor.copy() if isinstance(tensor, Constant) else Variable("")
        earlier.name = Namer(known).fresh(f"{tensor.name}_before")
        for writer in list(tensor.writers):
            writer.outputs = [earlier if t is tensor else t for t in writer.outputs]
            replaced.pop(writer, None)
        inputs = [earlier if t is tensor else t for t in inputs]
    place = _retire(graph, scope, list(replaced), outputs, node)
    for tensor in outputs:
        if isinstance(tensor, Constant):
            scope.initializers.pop(tensor, None)
            tensor.to_variable().value_type = None
    node.inputs, node.outputs = inputs, outputs
    if place is None:
        above = {tensor.producer for tensor in reads(node)}
        place = max((i + 1 for i, other in enumerate(scope.nodes) if other in above), default=0)
    scope.nodes.insert(place, node)
    for body in node.subgraphs(recursive=True):
        body.nest_in(scope)
    scope.nodes = sorted_nodes(scope)


def _scope(graph: Graph, found: list[Found], targets: dict[Tensor, Found]) -> Graph:
    """Return the graph that the node belongs in: that of its outputs, or its innermost input."""
    scopes = {each.scope for each in found} or {graph}
    for scope in [each.scope for each in targets.values()][:1] or scopes:
        if all(any(scope is inner for inner in nested(other)) for other in scopes):
            return scope
    raise Error(f"no one graph has all of {listing(each.item.name for each in found)}")


def _retire(
    graph: Graph, scope: Graph, old: list[Node], outputs: list[Tensor], heir: Node
) -> int | None:
    """Remove the nodes that are replaced, and return where the last one stood."""
    place, pinned = None, pinned_values(graph)
    for node in old:
        lost = [
            t.name
            for t in node.outputs
            if t.name and t not in set(outputs) and (t.readers or t in pinned)
        ]
        if lost:
            raise Error(f"{quoted(node.label)} also makes {listing(lost)}, which is still read")
        # Its weights stay until `cleanup`, since the next thing typed may want them again.
        for root in roots(graph):
            for owner in nested(root):
                owner.initializers |= {
                    t: True
                    for t in node.inputs
                    if isinstance(t, Constant) and t in owner.initializers
                }
        heir.name, heir.extra = heir.name or node.name, node.extra if node.op == heir.op else b""
        heir.origin = node.origin or heir.origin
        place = scope.nodes.index(node)
        discard(scope.nodes.pop(place))
    return place
