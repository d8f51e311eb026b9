"""`put`: add a statement's nodes, or let them replace the node that made its result."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from typing import Any

from textir.analysis.cache import AnalysisCache, analysis_cache
from textir.analysis.selection import Found, Index
from textir.analysis.shown_names import is_in_stored_source
from textir.analysis.sizes.facts import Facts, gather_facts
from textir.errors import Error, listing, quoted
from textir.grammar.document import Document, Mistake
from textir.grammar.reading.fragments import build_nodes, pointing_into
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.source.syntax import Spanned
from textir.grammar.source.typed import (
    Reference,
    StatementNodes,
    TypedResult,
    TypedStatement,
    typed_statements,
)
from textir.ir.contents import import_standard_domain
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart, unused_name
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import discard, pinned_values, true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.ir.walk import all_graphs, nested, reads, with_nested
from textir.operators.schemas import type_references
from textir.passes.declarations import declarations_following
from textir.passes.operands import connected_nodes, give_types
from textir.passes.passing import pass_into

_COMMENT = re.compile(r"[ \t]*(#|//).*")


def put(graph: Graph, text: str) -> Graph:
    """Put in statements of the source text, such as "y = Softmax (logits[:, -1] / 0.7)".

    One that reads its own result goes after the old node, and any other replaces it.
    One that names what both branches of an If have goes into each.
    """
    with declarations_following(graph), pointing_into(text):
        may_shadow = False
        for statement in typed_statements(text):
            index = analysis_cache(graph).index
            spans = _expanded(statement, graph, index).runner.spans
            meant = [each for each in statement.results() if _is_meant(index, each, spans)]
            # All names are looked up before the first branch changes.
            views = _for_each_branch(index, {each.name: each.span for each in meant} or spans)
            for view, (sources, targets) in [(x, _resolved(x, spans, meant)) for x in views]:
                may_shadow |= _put(analysis_cache(graph), view, statement, sources, targets)
        if may_shadow:
            keep_scopes_apart(graph)
    return graph


def _expanded(statement: TypedStatement, root: Graph, index: Index) -> StatementNodes:
    dims: dict[str, tuple[Tensor, int]] = {}
    for tensor in true_inputs(index.graph):
        for axis, dim in enumerate(tensor.shape or ()):
            if isinstance(dim, str):
                dims.setdefault(dim, (tensor, axis))
    return StatementNodes(statement, root, index.named, dims)


@contextmanager
def _at(span: Spanned) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Mistake(str(error), span.start, span.end) from None


def _is_meant(index: Index, result: TypedResult, read: Container[Reference]) -> bool:
    """A plain new name must never be mistaken for the ending of an old one, or for a shown one."""
    name = result.name
    found = (index.ending_in(name) if "/" in name else []) or index.named_in_full(name)
    if found or not name:
        return any(isinstance(each.item, Tensor) for each in found)
    if result.is_dotted and (name in read or index.ends_a_name(name)):
        return True
    is_likely = result.is_dotted or name in read or is_in_stored_source(index.graph, name)
    with _at(result.span):
        return is_likely and bool(index.shown(name))


def _for_each_branch(index: Index, names: Mapping[Any, Spanned]) -> list[Index]:
    """Return the names that can be seen in each place that a statement goes to."""
    for name, span in names.items():
        with _at(span):
            meant = index.one_per_branch(name) if isinstance(name, str) else []
        if len(meant) > 1:
            around = (_enclosing(index.graph, found.scope) for found in meant)
            return [index.within({index.graph, *each, *nested(each[-1])}) for each in around]
    return [index]


def _resolved(
    index: Index, spans: Mapping[Reference, Spanned], meant: list[TypedResult]
) -> tuple[dict[Reference, Found], dict[str, Found]]:
    """Return what a statement reads, and those of its results that the model has."""
    targets = {result.name: _value(index, result.name, result.span) for result in meant}
    around = _enclosing(index.graph, next((found.scope for found in targets.values()), None))
    return {name: _value(index, name, span, around) for name, span in spans.items()}, targets


def _value(index: Index, name: Reference, span: Spanned, around: Sequence[Graph] = ()) -> Found:
    """A name means what it would mean on that line of the text: the innermost value."""
    if isinstance(name, Tensor):
        return Found(index.graph, name)
    with _at(span):
        named = {x.scope: x for x in index.values_named(name) or index.one_per_branch(name)}
        found = next((named[s] for s in reversed(around) if s in named), None) or index.one(name)
        is_shown_node = isinstance(found.item, Node) and index.shown(name)
        if is_shown_node and index.shown_names.values(name):
            raise Error(f"{quoted(name)} is an attribute, not a value; `set` changes it")
        if len(found.values) != 1:
            raise Error(f"{quoted(found.item.name)} has several outputs; name one of them")
    return Found(found.scope, found.values[0])


def _enclosing(graph: Graph, home: Graph | None) -> list[Graph]:
    """Return the graphs around `home` and itself, outermost first."""
    if home is None or home is graph:
        return [] if home is None else [graph]
    return [scope for scope in all_graphs(graph) if any(home is inner for inner in nested(scope))]


def _root_of(graph: Graph, scope: Graph) -> Graph:
    return _enclosing(graph, scope)[0]


def _put(
    known: AnalysisCache,
    index: Index,
    statement: TypedStatement,
    given: dict[Reference, Found],
    targets: dict[str, Found],
) -> bool:
    """Return whether an inner value may now have the name of an outer one."""
    graph, structure = known.graph, known.structure
    sources = given | _passed_in(graph, given, targets)
    scope = _scope(graph, [*targets.values(), *sources.values()], targets)
    root = _root_of(graph, scope)
    names = [result.name for result in statement.results()]
    outputs = [targets[name].values[0] if name in targets else Variable(name) for name in names]
    taken = set(names)

    def fresh(wanted: str, among: Index = index) -> str:
        name = unused_name(wanted, lambda n: n in taken or among.values_named(n))
        taken.add(name)
        return name

    @cache
    def facts(home: Graph) -> Facts:
        return known.facts if home is graph else gather_facts(home, graph)

    def inferred(found: Found) -> ValueType | None:
        return facts(_root_of(graph, found.scope)).types.get(found.values[0])

    made = _expanded(statement, root, index)
    if made.is_literal and (old := targets.get(names[0])):
        stated = old.values[0].value_type or inferred(old)
        untyped = made.expansion.untyped
        untyped |= {t: n._replace(elem_type=stated.elem_type) for t, n in untyped.items() if stated}
    give_types(made, _tensors(given), lambda name: inferred(given[name]))
    stem = next((tensor.name for tensor in outputs if tensor.name), made.last.op)
    nodes = connected_nodes(
        made, _tensors(sources), scope, graph, lambda word: fresh(f"{stem}_{word}", known.index)
    )
    last, read = made.last, {tensor for node in nodes for tensor in reads(node)}
    _take_comments(statement, last)
    replaced = {found.node: None for found in targets.values() if found.node is not None}
    fed = set(scope.inputs).intersection(outputs)
    for slot, tensor in enumerate(outputs):
        if tensor in fed:
            result = outputs[slot] = Variable(fresh(f"{tensor.name}_{last.op.lower()}"))
            _after_input(graph, scope, tensor, result, nodes)
        elif tensor in read:
            for writer in tensor.writers:
                replaced.pop(writer, None)
            _after_writer(tensor, fresh(f"{tensor.name}_before"), nodes)
    for node in nodes:
        type_references(node, scope)
    if any(node.standard_op for node in nodes):
        import_standard_domain(root, graph.opset)
    is_ranked = scope is graph and structure.is_sound
    position = structure.position if is_ranked else scope.nodes.index
    around = _enclosing(graph, scope)
    place = _retire(graph, scope, around, list(replaced), outputs, last, position)
    for tensor in outputs:
        if isinstance(tensor, Constant):
            scope.initializers.pop(tensor, None)
            tensor.to_variable().value_type = None
    last.outputs = outputs
    makers = (tensor.producer for node in nodes for tensor in reads(node))
    above = [maker for maker in makers if maker and maker.graph is scope]
    if place is None:
        place = max((position(other) + 1 for other in above), default=0)
    scope.nodes[place:place] = nodes
    bodies = [body for node in nodes for body in node.subgraphs(recursive=True)]
    for body in bodies:
        body.nest_in(scope)
    if is_ranked and len(replaced) <= 1 and not (bodies or fed):
        below = [node for found in targets.values() for node in structure.readers(found.values[0])]
        is_sorted = all(position(other) < place for other in above)
        if is_sorted and all(position(other) >= place for other in below):
            return False
    scope.nodes = sorted_nodes(scope)
    return True


def _take_comments(statement: TypedStatement, node: Node) -> None:
    """They are read as a standard text's are, around a node that stands in for the statement."""
    text, span = statement.document.text, statement.syntax
    *lines, _ = text[: span.start].split("\n")
    above = [*takewhile(_COMMENT.match, reversed(lines))][::-1]
    after = _COMMENT.match(text, span.end)
    if above or after:
        text = "\n".join(["", *above, f"y = Identity (x){after[0] if after else ''}"])
        (read,) = build_nodes(Document(text), *parse_syntax(text, "node_run")).nodes
        node.origin, node.extra = read.origin, read.extra


def _tensors(found: Mapping[Reference, Found]) -> dict[Reference, Tensor]:
    return {name: each.values[0] for name, each in found.items()}


def _passed_in(
    graph: Graph, sources: dict[Reference, Found], targets: dict[str, Found]
) -> dict[Reference, Found]:
    """Return what a node within a function reads for the main graph's inputs and weights."""
    outer = {t: f.values[0] for t, f in sources.items() if f.scope is graph and not f.node}
    scopes = {found.scope for found in targets.values() or sources.values()}
    homes = [f for f in graph.functions if not scopes.isdisjoint(nested(f))] if outer else []
    if len(homes) != 1:
        return {}
    return {t: Found(homes[0], pass_into(graph, homes[0], value)) for t, value in outer.items()}


def _after_input(
    graph: Graph, scope: Graph, tensor: Tensor, result: Tensor, nodes: list[Node]
) -> None:
    """An input must keep its name, so its readers get the statement's result under a new one."""
    own = set(with_nested(nodes))
    if not any(tensor is other for node in nodes for other in reads(node)):
        raise Error(
            f"{quoted(tensor.name)} is an input, so only a node that reads it can follow it"
        )
    for reader in [reader for reader in tensor.readers if reader not in own]:
        reader.inputs = [result if t is tensor else t for t in reader.inputs]
    for returning in nested(scope)[scope is graph :]:
        returning.outputs = [result if t is tensor else t for t in returning.outputs]


def _after_writer(tensor: Tensor, name: str, nodes: list[Node]) -> None:
    """Let the statement read the old value, under a new name."""
    earlier = tensor.copy() if isinstance(tensor, Constant) else Variable("")
    earlier.name = name
    for writer in list(tensor.writers):
        writer.outputs = [earlier if t is tensor else t for t in writer.outputs]
    for node in with_nested(nodes):
        node.inputs = [earlier if t is tensor else t for t in node.inputs]


def _scope(graph: Graph, found: list[Found], targets: dict[str, Found]) -> Graph:
    """Return the graph that the node belongs in: that of its outputs, or its innermost input."""
    scopes = {each.scope for each in found} or {graph}
    if len(scopes) == 1:
        return next(iter(scopes))
    for scope in [each.scope for each in targets.values()][:1] or scopes:
        if all(any(scope is inner for inner in nested(other)) for other in scopes):
            return scope
    raise Error(f"no one graph has all of {listing(dict.fromkeys(f.item.name for f in found))}")


def _retire(
    graph: Graph,
    scope: Graph,
    around: list[Graph],
    old: list[Node],
    outputs: list[Tensor],
    heir: Node,
    position: Callable[[Node], int],
) -> int | None:
    """Remove the nodes that are replaced, and return where the last one stood."""
    place = None
    for node in old:
        dropped = [t for t in node.outputs if t.name and t not in set(outputs)]
        pinned = pinned_values(graph) if dropped else set()
        if lost := [t.name for t in dropped if t.readers or t in pinned]:
            raise Error(f"{quoted(node.label)} also makes {listing(lost)}, which is still read")
        # Its weights stay until `cleanup`, since the next thing typed may want them again.
        for weight in (t for t in node.inputs if isinstance(t, Constant)):
            for owner in around:
                if weight in owner.initializers:
                    owner.initializers[weight] = True
        heir.name, heir.extra = heir.name or node.name, node.extra if node.op == heir.op else b""
        heir.origin = node.origin or heir.origin
        place = position(node) if place is None else scope.nodes.index(node)
        discard(scope.nodes.pop(place))
    return place
