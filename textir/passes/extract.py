"""`extract`: keep the part of a model between some values, or a layer."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from textir.analysis.dataflow import flow_of
from textir.analysis.dependence import made_from, varying_values
from textir.analysis.layers.caches import layer_caches
from textir.analysis.layers.ends import Ends
from textir.analysis.layers.fused import FusedNodes
from textir.analysis.layers.layer import Layer
from textir.analysis.selection import Index
from textir.analysis.sizes.facts import Facts, facts_of_every_turn
from textir.diagnostics import Reporter, ignore
from textir.errors import Error, listing, quoted, suggestion
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart
from textir.ir.node import Node
from textir.ir.rewiring import ancestors, true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.transaction import transaction
from textir.ir.value_type import ValueType
from textir.ir.walk import defined, nested
from textir.numbered import selected
from textir.passes.cleanup import remove_dead
from textir.passes.reaching import inlined_nodes, inner_first, outermost_nodes
from textir.passes.remeasuring import Remeasurement, remeasure, remeasurement
from textir.passes.stages import Stages, stack_of, with_caches
from textir.passes.surfacing import Crossing, Lifting, OneSided, around, holders_of, homes_of

Names = Iterable[str | Tensor] | str | None


def name_list(names: Iterable[str | Tensor] | str) -> list[str]:
    given = [names] if isinstance(names, str) else names
    return [name.name if isinstance(name, Tensor) else name for name in given]


def top_level_value(graph: Graph, name: str, known: dict[str, Tensor] | None = None) -> Tensor:
    """Return a value of the main graph. `known` saves listing them again for each name."""
    known = known or {tensor.name: tensor for tensor in defined(graph)}
    if name in known:
        return known[name]
    if any(tensor.name == name for body in nested(graph)[1:] for tensor in defined(body)):
        raise Error(f"{quoted(name)} lies within a subgraph, so it has no value outside")
    raise Error(f"no value is named {quoted(name)}{suggestion(name, known, 3)}")


def interface_types(
    graph: Graph, tensors: Iterable[Tensor], inferred: Mapping[Tensor, ValueType] | None = None
) -> dict[Tensor, ValueType]:
    """Return the types with which inner values can become inputs or outputs."""
    present = {*graph.inputs, *graph.outputs}
    wanted = [t for t in tensors if t not in present and isinstance(t, Variable)]
    inferred = inferred or (facts_of_every_turn(graph).stated_types() if wanted else {})
    for tensor in wanted:
        if tensor not in inferred:
            raise Error(
                f"the type of {quoted(tensor.name)} cannot be inferred; "
                f"state it with `set {tensor.name[:60]} type=float[N,3]`"
            )
    return {tensor: inferred[tensor] for tensor in wanted}


def extract(
    graph: Graph,
    inputs: Names = None,
    outputs: Names = None,
    *,
    name: str | None = None,
    report: Reporter = ignore,
) -> Graph:
    """Keep only what computes `outputs` from `inputs`, or the layers or nodes that `name` means.

    Without `inputs`, the model's own are kept where needed; without `outputs`, its own stay.
    With a `name`, what is not given is taken from there. `extract(graph, "layers.3")` works too.
    A layer among the `inputs` or `outputs` cuts the model after it. Layers take their caches along.
    A piece that lies in both branches of an If keeps the If. Any other leaves its subgraph.
    """
    index = Index(graph)
    if isinstance(inputs, str) and name is None and index.layers_named(inputs):
        name, inputs = inputs, None
    layers = [] if name is None else index.layers_named(name)
    (inputs, after), (outputs, until) = (_without_layers(index, end) for end in (inputs, outputs))
    stack = [*dict.fromkeys([*layers, *after, *until, *stack_of([*layers, *after, *until])])]
    with transaction():
        members = inlined_nodes(index, stack, layers, ignore) if stack else {}
        fused = FusedNodes(members)
        members = {layer: fused.nodes_of(layer) for layer in members}
        nodes = [node for layer in layers for node in members[layer]]
        nodes = nodes if layers or name is None else _named_nodes(index, name)
        whole = {node.graph for x in layers if x.body for node in members[x]}
        cuts = [node for layer in (*after, *until) for node in members[layer]]
        starts, results = _ends_named(graph, nodes + cuts, inputs, outputs)
        piece = _Wanted(nodes, _returned_by(graph, whole), starts, results, after, until)
        try:
            _keep_piece(graph, piece, members, report)
        except OneSided as error:
            meant = layers + after + until
            longer = f"; pick one branch: {listing(x.name for x in meant)}" * bool(meant)
            raise Error(f"the piece cannot stand alone, since {error}{longer}") from None
    return graph


class _Wanted(NamedTuple):
    """What the arguments of `extract` mean."""

    nodes: list[Node]
    #: What whole subgraphs among them give.
    returned: list[Tensor]
    starts: list[Tensor] | None
    results: list[Tensor] | None
    #: The layers after which it starts, and those with which it ends.
    after: list[Layer]
    until: list[Layer]


def _without_layers(index: Index, names: Names) -> tuple[list[str] | None, list[Layer]]:
    if names is None:
        return None, []
    layers = {name: index.layers_named(name) for name in name_list(names)}
    for layer in (layer for found in layers.values() for layer in found if layer.body):
        raise Error(f"{quoted(layer.name)} is a whole subgraph, so no piece starts or ends there")
    return [name for name in layers if not layers[name]], [x for xs in layers.values() for x in xs]


def _named_nodes(index: Index, name: str) -> list[Node]:
    chosen = {found.node for found in index.all(name)} - {None}
    if nodes := [node for node in inner_first(index.graph) if node in chosen]:
        return outermost_nodes(nodes)
    if chosen:
        raise Error(f"{quoted(name)} lies within a function; name a layer, or run `inline` first")
    raise Error(f"{quoted(name)} is computed by no node, so it cannot be extracted")


def _returned_by(graph: Graph, scopes: Container[Graph | None]) -> list[Tensor]:
    """Return all that some subgraphs give; for a branch, under the names that its If has."""
    holders = [(body, node) for body, node in holders_of(graph).items() if body in scopes]
    # A Loop's body returns its condition first, which is no result.
    ends = (n.outputs if n.op == "If" else body.outputs[n.op == "Loop" :] for body, n in holders)
    return [tensor for outputs in ends for tensor in outputs if tensor.name]


def _ends_named(graph: Graph, nodes: list[Node], *ends: Names) -> list[list[Tensor] | None]:
    """A name that both branches have means one of them, if the rest of the piece is in that one."""
    named = [None if names is None else _values(graph, names) for names in ends]
    homes, holders = homes_of(graph), holders_of(graph)
    single = [homes[same[0]] for end in named for same in end or () if not same[1:]]
    meant = around([*(node.graph for node in nodes), *single], holders)
    rivals = {other for body in meant for other in holders[body].bodies()} - meant

    def picked(same: list[Tensor]) -> list[Tensor]:
        return [t for t in same if rivals.isdisjoint(around([homes[t]], holders))] or same

    return [None if end is None else [t for same in end for t in picked(same)] for end in named]


def _values(graph: Graph, names: Iterable[str | Tensor] | str) -> list[list[Tensor]]:
    """Return the values with each full name: the main graph's, or else one in each branch."""
    index = Index(graph)
    known, homes = {tensor.name: tensor for tensor in defined(graph)}, homes_of(graph)
    values: list[list[Tensor]] = []
    given = (each for name in name_list(names) for each in selected(name, known) or [name])
    for name in dict.fromkeys(given):
        if name in known or not (index.values_named(name) or index.within_branch(name)):
            values.append([top_level_value(graph, name, known)])
            continue
        values.append(found := [tensor for each in index.all(name) for tensor in each.values])
        if found[0] not in homes:
            raise Error(f"{quoted(name)} lies within a function; run `inline` first")
    return values


def _keep_piece(
    graph: Graph, piece: _Wanted, members: dict[Layer, list[Node]], report: Reporter
) -> None:
    """Bring the piece out to the main graph, where the Ifs that stay are nodes like any other."""
    homes, given = homes_of(graph), [*(piece.starts or ()), *(piece.results or ())]
    cuts = [node for layer in (*piece.after, *piece.until) for node in members[layer]]
    scopes = [*(node.graph for node in piece.nodes + cuts), *map(homes.get, given)]
    lifting = Lifting(graph, scopes, report)
    # Once a Shape measures one of the piece's inputs, the graph has a cycle until it is cut.
    facts = facts_of_every_turn(graph)
    types, fed_before = facts.stated_types(), graph.inputs[:]
    crossing = Crossing(graph, report, types)
    conditions = [holder.inputs[0] for holder in lifting.kept]
    is_derived = bool(piece.after) or (piece.starts is None and bool(piece.nodes))
    starts, results, is_stage = _ends_of(graph, piece, members, lifting.replaced, facts)
    if is_derived and starts is not None:
        varying = varying_values(graph.nodes) if conditions else ()
        starts += [tensor for tensor in conditions if tensor in varying]
    elif starts:
        missing = {t for t in true_inputs(graph) if isinstance(t, Variable)}.difference(starts)
        starts += [t for t in dict.fromkeys(conditions) if missing & ancestors([t], starts)[1]]
    results = graph.outputs if results is None else results
    # What a stage hands on as it came need not pass through the Ifs.
    inner = (t for t in starts or () if is_stage and t.producer and t.producer.graph is not graph)
    handed = dict.fromkeys(filter(set(results).__contains__, inner))
    results = crossing.as_outputs(tensor for tensor in results if tensor not in handed)
    starts = starts and crossing.as_inputs([tensor for tensor in starts if tensor not in handed])
    if starts is not None and (outer := crossing.as_inputs([*handed])):
        starts, results = starts + outer, results + outer
    if is_derived and starts:
        # What an If hands to the rest of the piece is none of its ends.
        within = {*starts} & {*results} & {t for holder in lifting.kept for t in holder.outputs}
        starts = [tensor for tensor in starts if tensor not in within]
        results = [t for t in results if t not in within or t in graph.outputs]
    lifting.narrow(graph, results, starts or [])
    needed = ancestors(results, stop=starts or ())[1]
    for tensor in lifting.lost.keys() & needed:
        raise Error(
            f"the piece cannot stand alone, since it lies within {quoted(lifting.lost[tensor])} "
            f"and needs {quoted(tensor.name)}, which that gives after its last turn; "
            "end it within the loop, with --outputs"
        )
    if is_derived:
        fed = dict.fromkeys([*(starts or ()), *true_inputs(graph)])
        starts = [tensor for tensor in fed if tensor in needed and not isinstance(tensor, Constant)]
    if is_stage:
        starts, results = starts and _as_in(fed_before, starts), _as_in(graph.outputs, results)
    cut(graph, starts, results, inferred=types)
    keep_scopes_apart(graph)


def _ends_of(
    graph: Graph,
    piece: _Wanted,
    members: dict[Layer, list[Node]],
    replaced: dict[Tensor, Tensor],
    facts: Facts,
) -> tuple[list[Tensor] | None, list[Tensor] | None, bool]:
    """Return where a lifted piece starts and ends, and whether it is a stage of the model."""
    given = piece.starts, piece.results
    starts, results = (end and [replaced.get(t, t) for t in end] for end in given)
    present, chosen = dict.fromkeys(inner_first(graph)), set(piece.nodes)
    members = {layer: [node for node in own if node in present] for layer, own in members.items()}
    caches = layer_caches(graph, members, facts.types) if members else []
    own_caches = [cache for cache in caches if any(t.producer in chosen for t in cache.results)]
    chosen.update(node for cache in own_caches for node in cache.adapters)
    nodes = [node for node in present if node in chosen]
    after, until = ([n for x in end for n in members[x]] for end in (piece.after, piece.until))
    if is_stage := bool(after or until or own_caches[1:]):
        stages = Stages(graph, members, caches, facts)
        starts, results = stages.ends(nodes, after, until, starts, results)
    elif nodes:
        pinned = {t for scope in nested(graph) for t in scope.outputs}.union(replaced.values())
        ends = Ends(nodes, varying_values(graph.nodes), pinned)
        own = [*dict.fromkeys([*(replaced.get(t, t) for t in piece.returned), *ends.results()])]
        results = own if results is None else results
        starts = _without_sizes(graph, ends.inputs(own), facts) if starts is None else starts
    if caches and results is not None:
        starts, results = with_caches(graph, caches, starts, results)
    return starts, results, is_stage


def _as_in(ends: list[Tensor], values: list[Tensor]) -> list[Tensor]:
    """Put new ends first, and keep the order of those that the model has."""
    rank = {tensor: place for place, tensor in enumerate(ends)}
    return sorted(values, key=lambda tensor: rank.get(tensor, -1))


def _without_sizes(graph: Graph, inputs: list[Tensor], facts: Facts) -> list[Tensor]:
    """Drop the inputs that are made of sizes which another input has too, and measure that one."""
    sizes = {n.outputs[0]: n for n in inner_first(graph) if n.standard_op == "Shape" and n.outputs}
    data = made_from(flow_of(graph.nodes), (t for t in graph.inputs if not isinstance(t, Constant)))
    carriers = [tensor for tensor in inputs if tensor in data]

    def plan(node: Node) -> Remeasurement | None:
        visible = [t for t in carriers if not t.producer or t.producer.graph in {graph, node.graph}]
        return remeasurement(node, visible, facts)

    kept = []
    for tensor in inputs:
        sources = set() if tensor in data else ancestors([tensor], stop=sizes)[1]
        plans = [plan(sizes[t]) for t in sources if t in sizes]
        if plans and all(each and each.twin for each in plans):
            remeasure(graph, filter(None, plans))
        else:
            kept.append(tensor)
    return kept


def cut(
    graph: Graph,
    inputs: list[Tensor] | None,
    outputs: list[Tensor],
    keep_unused: bool = False,
    inferred: Mapping[Tensor, ValueType] | None = None,
) -> None:
    """`extract` for tensors. It refuses before it has changed anything."""
    _, needed = ancestors(outputs, stop=inputs or ())
    fed = [tensor for tensor in true_inputs(graph) if tensor in needed]
    chosen = set(inputs or ())
    missing = [t.name for t in fed if t not in chosen and not isinstance(t, Constant)]
    if inputs is not None and missing:
        raise Error(f"the piece also needs {listing(missing)}; add that to the inputs")
    types = interface_types(graph, [*(inputs or ()), *outputs], inferred)
    for tensor, value_type in types.items():
        assert isinstance(tensor, Variable)
        tensor.value_type = value_type
    original = set(true_inputs(graph))
    for tensor in chosen - original:
        if isinstance(tensor, Constant):
            graph.initializers.pop(tensor, None)
            tensor.to_variable(tensor.dtype, tensor.shape)
    # An input that has a default stays one, and before IR 4 so does every weight.
    rest = [t for t in graph.inputs if (keep_unused or t in needed) and t not in chosen]
    graph.inputs, graph.outputs = [*(inputs or ()), *rest], outputs
    entries = graph.declared["value_info"]
    graph.declared["value_info"] = [
        e for e in entries if e.tensor not in chosen and e.tensor not in types
    ]
    remove_dead(graph)
