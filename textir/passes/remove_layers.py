"""`remove` for layers: what went into one goes on to its readers."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping

from textir.analysis.calls import Calls
from textir.analysis.data_operands import data_operands
from textir.analysis.dataflow import closure, flow_of
from textir.analysis.dependence import varying_values
from textir.analysis.describe import describe_type
from textir.analysis.keyed import grouped
from textir.analysis.layers.alike import LayerNumbering
from textir.analysis.layers.caches import handed_on, layer_caches
from textir.analysis.layers.ends import Ends, measures, weights_of
from textir.analysis.layers.fused import FusedNodes
from textir.analysis.layers.layer import Layer
from textir.analysis.sizes.facts import gather_facts
from textir.analysis.sizes.given import in_common
from textir.diagnostics import Diagnostic, Reporter, note
from textir.errors import Error, listing, plural, quoted
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import discard, pinned_values, redirect_readers, take_over_output
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import nested, reads, with_nested
from textir.passes.bypassing import Bypasses
from textir.passes.reaching import inner_first
from textir.passes.remeasuring import remeasure, remeasurement
from textir.passes.renumber import renumbering_patterns
from textir.passes.surfacing import keep_outputs


def remove_layers(graph: Graph, layers: Mapping[Layer, list[Node]], report: Reporter) -> None:
    """Remove layers, given with their nodes outside all functions, within a transaction."""
    said: dict[Diagnostic, None] = {}  # each branch may have the same to say
    rank = {node: position for position, node in enumerate(inner_first(graph))}
    fused = FusedNodes({x: [node for node in nodes if node in rank] for x, nodes in layers.items()})
    members = {layer: fused.nodes_of(layer) for layer in layers}
    for layer in layers:
        if shared := fused.shared(layer):
            raise Error(
                f"cannot remove {quoted(layer.name)}: {quoted(shared[0].label)} has weights of it "
                "and of another layer; remove the layer before the model is optimised"
            )
    ends = [*graph.inputs, *graph.outputs]
    removal = _Removal(graph, members, said.setdefault)
    # The last goes first, so that what one computes only for another can go too.
    for layer in sorted(layers, key=lambda x: -max(map(rank.__getitem__, members[x]), default=0)):
        if layer.body:
            raise Error(f"cannot remove {quoted(layer.name)}: it is a whole subgraph")
        if not _only_prepares(layer, members):
            removal.bypass(layer, members[layer])
    for layer in layers:
        removal.bypass_in_series(layer, members[layer])
    removal.finish()
    for diagnostic in said:
        report(diagnostic)
    for layer in layers:
        if kept := sum(node not in removal.gone for node in members[layer]):
            report(note(f"kept {plural(kept, 'node')} of {quoted(layer.name)} that others need"))
    left = [*graph.inputs, *graph.outputs]
    dropped = removal.cache_ends.difference(left)
    if gone := [tensor for tensor in ends if tensor in dropped]:
        report(note(f"also removed {listing(tensor.name for tensor in gone)}"))
        if patterns := " ".join(renumbering_patterns(gone, left)):
            report(note(f"that leaves a gap in the numbers; `renumber {patterns}` closes it"))


def _only_prepares(layer: Layer, members: Mapping[Layer, list[Node]]) -> bool:
    """Whether this may be what a layer within a subgraph has outside it, such as a mask."""
    around, likeness = set(layer.branches()), LayerNumbering()
    within = [x for x in layer.twins if x in members and around < set(x.branches())]
    kinds = {likeness.group(members[x]) for x in within}
    own = members[layer]
    return bool(within) and not weights_of(own) and likeness.group(own) not in kinds


class _Removal:
    """Nodes are cut loose one layer at a time, and leave the graph's list together."""

    def __init__(
        self,
        graph: Graph,
        layers: Mapping[Layer, list[Node]],
        report: Callable[[Diagnostic], object],
    ) -> None:
        self._graph, self._facts = graph, gather_facts(graph)
        self._members = set(inner_first(graph))
        self._pinned, self._types = pinned_values(graph), self._facts.stated_types()
        self._varying = varying_values(graph.nodes)
        self._stand_ins = Bypasses(graph, self._types, self._varying, report)
        self._unread: set[Tensor] = set()
        #: New nodes, by the one that they come after.
        self._added: dict[Node, list[Node]] = {}
        self._data = _data_sources(graph)
        self._bypassed: set[Node] = set()
        #: For each call of a layer that has gone: its stand-in, its result, and all its inputs.
        self._gaps: dict[Layer, list[tuple[Tensor, Tensor, list[Tensor]]]] = {}
        self.gone: set[Node] = set()
        caches = layer_caches(graph, layers, self._types)
        ways = {output: way for cache in caches for output, way in cache.outputs.items()}
        self._past = [tensor for cache in caches for tensor in cache.inputs]
        converted = (tensor for cache in caches for n in cache.adapters for tensor in n.outputs)
        #: The layers' caches, in every form that they have outside.
        self._cached = {*self._past, *converted}
        self.cache_ends = {*self._past, *ways}
        if ways and not ways.keys() >= {*graph.outputs}:
            self._drop_outputs(ways)

    def _drop_outputs(self, ways: Mapping[Tensor, list[Tensor]]) -> None:
        graph = self._graph
        graph.outputs = [tensor for tensor in graph.outputs if tensor not in ways]
        self._pinned -= ways.keys()
        for tensor in (tensor for way in ways.values() for tensor in way):
            node = tensor.producer
            if node is None or tensor.readers or tensor in self._pinned:
                continue
            if (returned := handed_on(tensor)) and node.outputs[1:]:
                keep_outputs(node, set(node.outputs) - {tensor})
                self._pinned -= set(returned).difference(*(x.outputs for x in node.bodies()))
            else:
                self._sweep([node])

    def bypass(self, layer: Layer, nodes: list[Node]) -> None:
        inside, nodes = set(nodes), [node for node in nodes if node not in self.gone]
        results = self._results(nodes)
        self._measure_elsewhere(nodes, results)
        ends = Ends(nodes, self._varying, self._pinned)
        beside = [t for t in ends.given if t in self._varying and t not in results]
        weighted = [tensor for tensor in beside if weights_of(ends.cone([tensor], stop=results))]
        chosen: dict[Tensor, Tensor] = {}
        for result, sources in reversed(results.items()):
            sources = [tensor for tensor in sources if tensor not in self._cached]
            chosen |= self._choose(layer, inside, result, sources, weighted)
            self._gaps.setdefault(layer, []).append((chosen[result], result, sources))
        stream = {*chosen, *chosen.values(), *self._cached}
        for tensor in weighted:
            if tensor not in chosen:
                self._refuse_by_product(layer, nodes, tensor, ends.cone([tensor], results), stream)
        for result, source in chosen.items():
            self._reconnect(result, source)
        self._sweep(nodes)

    def _choose(
        self,
        layer: Layer,
        inside: set[Node],
        result: Tensor,
        sources: list[Tensor],
        beside: list[Tensor],
    ) -> dict[Tensor, Tensor]:
        """Return the stand-in of a result, and of a residual that goes on beside it."""
        for second in beside:
            if pair := self._stand_ins.of_two(inside, result, second, sources):
                return {result: pair[0] or self._zeros(result, pair[1]), second: pair[1]}
        return {result: self._stand_ins.of(layer, inside, result, sources)}

    def _zeros(self, result: Tensor, like: Tensor) -> Tensor:
        assert result.producer is not None
        zeros = Variable(Namer.of_values(self._graph).fresh("zeros"))
        node = Node("Sub", inputs=[like, like], outputs=[zeros])
        self._added.setdefault(result.producer, []).append(node)
        return zeros

    def _measure_elsewhere(self, nodes: list[Node], results: Container[Tensor]) -> None:
        """The sizes that others take from a layer's values must not keep its weights alive."""
        ends = Ends(nodes, self._varying, self._pinned)
        beside = [tensor for tensor in ends.given if tensor not in results]
        needed, inside = ends.cone(beside, stop=results), set(nodes)
        readers = {n: None for t in beside for n in t.readers if n not in inside}
        cones = (
            (node, ends.cone(node.inputs, stop=results))
            for node in (*(node for node in nodes if node in needed), *readers)
            if measures(node)
        )
        self._remeasure(
            node
            for node, cone in cones
            if weights_of(cone) or any(t in self._cached for each in cone for t in each.inputs)
        )

    def _remeasure(self, nodes: Iterable[Node]) -> None:
        graph, plans = self._graph, []
        fed = [tensor for tensor in graph.inputs if tensor not in self._cached]
        for node in nodes:
            # What only another branch reads may be a mere placeholder while this one runs.
            witnesses = [t for t in fed if any(n.graph in {graph, node.graph} for n in t.readers)]
            plans.append((node.inputs[0], remeasurement(node, witnesses, self._facts)))
        added = remeasure(graph, [plan for _, plan in plans if plan])
        self._members.update(added)
        self._varying.update(t for node in added if node.inputs for t in node.outputs)
        self._sweep(tensor.producer for tensor, plan in plans if plan and tensor.producer)

    def bypass_in_series(self, layer: Layer, nodes: list[Node]) -> None:
        """Remove the layer's other pieces that the data passes before or after what has gone."""
        gaps = [gap for twin in layer.twins or [layer] for gap in self._gaps.get(twin, ())]
        beside = {tensor for source, _, inputs in gaps for tensor in inputs if tensor is not source}
        rest = [node for node in nodes if node not in self.gone and node not in self._bypassed]
        for piece, _, end in self._calls(rest):
            before = self._made_of(end)
            in_series = [last in before or end in self._made_of(first) for first, last, _ in gaps]
            if any(in_series):
                if end in beside or not all(in_series):
                    raise Error(
                        f"cannot remove {quoted(layer.name)}: it is not clear whether "
                        f"{quoted(end.name)} is its result, or something that it prepares"
                    )
                self.bypass(layer, piece)

    def _made_of(self, tensor: Tensor) -> set[Tensor]:
        return set(closure([tensor], lambda each: self._data.get(each, ())))

    def _calls(self, nodes: list[Node]) -> list[tuple[list[Node], Ends, Tensor]]:
        """Return the connected pieces that give something, with their ends and main results."""
        pieces = _pieces([n for n in nodes if not self._varying.isdisjoint(n.outputs)])
        ends = ((piece, Ends(piece, self._varying, self._pinned)) for piece in pieces)
        return [(piece, own, own.main_result()) for piece, own in ends if own.given]

    def _results(self, nodes: list[Node]) -> dict[Tensor, list[Tensor]]:
        """Return the main result of each call of the layer, with the inputs that it is made of."""
        if not (calls := self._calls(nodes)):
            return {}
        # What is neither the largest piece nor like it may prepare shapes or masks for others.
        likeness = LayerNumbering()
        main = max((piece for piece, *_ in calls), key=lambda p: (bool(weights_of(p)), len(p)))
        wanted = likeness.group(main)
        calls = [call for call in calls if likeness.group(call[0]) == wanted]
        self._bypassed.update(node for piece, *_ in calls for node in piece)
        return {result: own.inputs([result], shapes=False) for _, own, result in calls}

    def _refuse_by_product(
        self, layer: Layer, nodes: list[Node], tensor: Tensor, cone: set[Node], stream: set[Tensor]
    ) -> None:
        """One can stay with its weights, as a position bias does, unless it is made of the data."""
        if all(measures(node) or stream.isdisjoint(reads(node)) for node in cone):
            return
        if tensor in self._pinned:
            use = "is an output; remove that first"
        else:
            inside = set(with_nested(nodes))
            use = f"is read by {listing((n.label for n in tensor.readers if n not in inside), 3)}"
        raise Error(
            f"cannot remove {quoted(layer.name)}: "
            f"its weights also go into {quoted(tensor.name)}, which {use}"
        )

    def _reconnect(self, result: Tensor, source: Tensor) -> None:
        if result not in self._pinned:
            redirect_readers(result, source)
            return
        producer = result.producer
        assert producer is not None
        producer.outputs = [Variable("") if t is result else t for t in producer.outputs]
        is_beside = source.producer and source.producer.graph is producer.graph
        if is_beside and source not in self._pinned:
            take_over_output(source, result)  # an output keeps its name
        else:
            identity = Node("Identity", inputs=[source], outputs=[result])
            self._added.setdefault(producer, []).append(identity)

    def _sweep(self, nodes: Iterable[Node]) -> None:
        """Cut loose those that nothing reads any more, and whatever only they read."""
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            is_used = any(t.name and (t.readers or t in self._pinned) for t in node.outputs)
            if node in self._members and node not in self.gone and not is_used:
                read = reads(node)
                discard(node)
                self.gone.add(node)
                self._unread.update(t for t in read if isinstance(t, Constant) and not t.readers)
                waiting += [t.producer for t in read if t.producer is not None and not t.readers]

    def finish(self) -> None:
        measured = (t for t in self._cached if all(map(measures, t.readers)))
        readers = {node for tensor in measured for node in tensor.readers}
        self._remeasure([node for node in inner_first(self._graph) if node in readers])
        for scope in reversed(nested(self._graph)):
            if not self.gone.isdisjoint(scope.nodes) or self._added.keys() & scope.nodes:
                scope.nodes = [
                    each
                    for node in scope.nodes
                    for each in (node, *self._added.get(node, ()))
                    if each not in self.gone
                ]
        for tensor, returned in reversed(self._stand_ins.last.items()):
            if not self._stand_ins.retyped.isdisjoint(returned):
                self._retype(tensor, returned)
        # Some files list their weights among the inputs.
        unread = self._unread.union(t for t in self._past if not t.readers) - self._pinned
        self._graph.inputs = [tensor for tensor in self._graph.inputs if tensor not in unread]

    def _retype(self, output: Tensor, returned: list[Tensor]) -> None:
        """Give an If's output the type that is true of both branches."""
        one, other = (self._types.get(tensor) for tensor in returned)
        if not (one and other) or (one.elem_type, one.kind) != (other.elem_type, other.kind):
            kinds = " and ".join(map(describe_type, (one, other)))
            raise Error(f"the branches would give {quoted(output.name)} the types {kinds}")
        assert isinstance(output, Variable)
        output.value_type = self._types[output] = in_common(one, other.shape)
        self._stand_ins.retyped.add(output)


def _data_sources(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """Return the data that each value is directly made of, within the first turn of any loop."""
    calls, found = Calls.of(graph), dict[Tensor, list[Tensor]]()
    for step in flow_of(graph.nodes).steps:
        node = step.node
        if step.is_passage:
            first = [tensor for tensor in step.inputs if tensor in node.inputs]
            found |= {t: step.inputs if t.producer is node else first for t in step.outputs}
        elif not measures(node):
            found |= dict.fromkeys(step.outputs, data_operands(node, calls))
    return found


def _pieces(nodes: list[Node]) -> list[list[Node]]:
    """Split nodes into those that are connected, keeping their order."""
    neighbours: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in (w for tensor in reads(node) for w in tensor.writers if w in neighbours):
            neighbours[node].append(source)
            neighbours[source].append(node)
    first: dict[Node, Node] = {}
    for node in nodes:
        if node not in first:
            first |= dict.fromkeys(closure([node], neighbours.__getitem__), node)
    return list(grouped(nodes, first.__getitem__).values())
