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
from textir.analysis.layers.ends import Ends, measures, weights_of
from textir.analysis.layers.layer import Layer
from textir.analysis.sizes.facts import inferred_types
from textir.analysis.sizes.given import in_common
from textir.diagnostics import Diagnostic, Reporter, note, warning
from textir.errors import Error, listing, plural, quoted
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import discard, pinned_values, redirect_readers, take_over_output
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.ir.walk import nested, reads, with_nested
from textir.passes.reaching import inner_first
from textir.passes.surfacing import branch_results


def remove_layers(graph: Graph, layers: Mapping[Layer, list[Node]], report: Reporter) -> None:
    """Remove layers, given with their nodes outside all functions, within a transaction."""
    said: dict[Diagnostic, None] = {}  # each branch may have the same to say
    removal = _Removal(graph, said.setdefault)
    rank = {node: position for position, node in enumerate(inner_first(graph))}
    members = {layer: [node for node in nodes if node in rank] for layer, nodes in layers.items()}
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


def _only_prepares(layer: Layer, members: Mapping[Layer, list[Node]]) -> bool:
    """Whether this may be what a layer within a subgraph has outside it, such as a mask."""
    around, likeness = set(layer.branches()), LayerNumbering()
    within = [x for x in layer.twins if x in members and around < set(x.branches())]
    kinds = {likeness.group(members[x]) for x in within}
    own = members[layer]
    return bool(within) and not weights_of(own) and likeness.group(own) not in kinds


class _Removal:
    """Nodes are cut loose one layer at a time, and leave the graph's list together."""

    def __init__(self, graph: Graph, report: Callable[[Diagnostic], object]) -> None:
        self._graph, self._report = graph, report
        self._members = set(inner_first(graph))
        self._pinned, self._types = pinned_values(graph), dict(inferred_types(graph))
        self._varying = varying_values(graph.nodes)
        self._last = branch_results(graph.outputs)
        self._retyped: set[Tensor] = set()
        self._readers_before = {tensor: set(tensor.readers) for tensor in self._varying}
        self._unread: set[Tensor] = set()
        self._stand_ins: dict[Node, list[Node]] = {}
        self._data = _data_sources(graph)
        self._bypassed: set[Node] = set()
        #: For each call of a layer that has gone: its stand-in, its result, and all its inputs.
        self._gaps: dict[Layer, list[tuple[Tensor, Tensor, list[Tensor]]]] = {}
        self.gone: set[Node] = set()

    def bypass(self, layer: Layer, nodes: list[Node]) -> None:
        inside, nodes = set(nodes), [node for node in nodes if node not in self.gone]
        ends = Ends(nodes, self._varying, self._pinned)
        results = self._results(nodes)
        for tensor in ends.given:
            if tensor in self._varying and tensor not in results:
                self._refuse_if_weighted(layer, nodes, tensor, ends, results)
        for result, sources in reversed(results.items()):
            source = self._stand_in(layer, inside, result, sources)
            self._gaps.setdefault(layer, []).append((source, result, sources))
            self._reconnect(result, source)
        self._sweep(nodes)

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

    def _refuse_if_weighted(
        self,
        layer: Layer,
        nodes: list[Node],
        tensor: Tensor,
        ends: Ends,
        results: Container[Tensor],
    ) -> None:
        """A by-product can stay, but not if the layer's weights would have to stay with it."""
        if not weights_of(ends.cone([tensor], stop=results)):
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

    def _stand_in(
        self, layer: Layer, inside: set[Node], result: Tensor, sources: list[Tensor]
    ) -> Tensor:
        """Choose the input whose type fits best; of those, the residual, or the layer's own."""
        wanted = self._types.get(result)

        def fits(source: Tensor) -> bool:
            return not wanted or source not in self._types or wanted.admits(self._types[source])

        summed = _summands(result, inside)

        def merit(source: Tensor) -> tuple[int, bool, bool]:
            is_own = all(map(measures, self._readers_before[source] - inside))
            return _equal_dims(wanted, self._types.get(source)), source in summed, is_own

        if fitting := sorted(filter(fits, sources), key=merit, reverse=True):
            if fitting[1:] and merit(fitting[0]) == merit(fitting[1]):
                chosen, other, name = map(quoted, (fitting[0].name, fitting[1].name, layer.name))
                self._report(warning(f"{chosen} stands in for {name}, but {other} fits as well"))
            return fitting[0]
        if len(sources) == 1 and result in self._last and isinstance(result, Variable):
            # Without its head, a model gives what went into that.
            result.value_type = self._types[result] = self._types[sources[0]]
            self._retyped.add(result)
            self._report(note(f"{quoted(result.name)} is now {describe_type(result.value_type)}"))
            return sources[0]
        takes = ", ".join(describe_type(self._types.get(source)) for source in sources[:3])
        raise Error(
            f"cannot remove {quoted(layer.name)}: it gives {describe_type(wanted)}, but takes "
            f"{takes or 'no computed value'}, so nothing can stand in for {quoted(result.name)}"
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
            self._stand_ins.setdefault(producer, []).append(identity)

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
        for scope in reversed(nested(self._graph)):
            if not self.gone.isdisjoint(scope.nodes) or self._stand_ins.keys() & scope.nodes:
                scope.nodes = [
                    each
                    for node in scope.nodes
                    for each in (node, *self._stand_ins.get(node, ()))
                    if each not in self.gone
                ]
        for tensor, returned in reversed(self._last.items()):
            if not self._retyped.isdisjoint(returned):
                self._retype(tensor, returned)
        # Some files list their weights among the inputs.
        unread = self._unread - self._pinned
        self._graph.inputs = [tensor for tensor in self._graph.inputs if tensor not in unread]

    def _retype(self, output: Tensor, returned: list[Tensor]) -> None:
        """Give an If's output the type that is true of both branches."""
        one, other = (self._types.get(tensor) for tensor in returned)
        if not (one and other) or (one.elem_type, one.kind) != (other.elem_type, other.kind):
            kinds = " and ".join(map(describe_type, (one, other)))
            raise Error(f"the branches would give {quoted(output.name)} the types {kinds}")
        assert isinstance(output, Variable)
        output.value_type = self._types[output] = in_common(one, other.shape)
        self._retyped.add(output)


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


def _summands(result: Tensor, inside: set[Node]) -> set[Tensor]:
    """Return the values that reach a layer's result by additions alone, as a residual does."""
    found, waiting = {result}, [result]
    while waiting:
        node = waiting.pop().producer
        if node in inside and node.standard_op in ("Add", "Sum", "Cast", "Identity"):
            waiting += [tensor for tensor in node.inputs if tensor not in found]
            found.update(node.inputs)
    return found


def _equal_dims(one: ValueType | None, other: ValueType | None) -> int:
    if one is None or other is None:
        return 0
    pairs = zip(one.shape or (), other.shape or (), strict=False)
    return sum(ours == theirs and ours is not None for ours, theirs in pairs)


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
