"""Cutting a model between layers, into stages that can run one after the other."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from textir.analysis.dataflow import closure, flow_of
from textir.analysis.dependence import made_from, varying_values
from textir.analysis.layers.alike import stored_source
from textir.analysis.layers.caches import LayerCache, handed_on
from textir.analysis.layers.ends import Ends, measures, weights_of
from textir.analysis.layers.layer import Layer
from textir.analysis.sizes.facts import Facts
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import ancestors
from textir.ir.tensor import Tensor
from textir.ir.walk import nested, with_nested
from textir.operators.traits import is_random
from textir.passes.reaching import inner_first
from textir.passes.remeasuring import Remeasurement, remeasure, remeasurement


def stack_of(layers: Iterable[Layer]) -> list[Layer]:
    """Return these layers, and those beside them whose names differ only in a number."""

    def kind(layer: Layer) -> tuple[Layer | None, str]:
        return layer.parent, re.sub("[0-9]+", "0", layer.parts[-1])

    kinds = {kind(layer): None for layer in layers}
    return [x for parent, word in kinds if parent for x in parent.children if kind(x)[1] == word]


def with_caches(
    graph: Graph, caches: Sequence[LayerCache], starts: list[Tensor] | None, results: list[Tensor]
) -> tuple[list[Tensor] | None, list[Tensor]]:
    """Add to a piece's ends the caches of the layers that it has."""
    flow, stop = flow_of(graph.nodes), set(starts or ())

    def operands(tensor: Tensor) -> list[Tensor]:
        return flow.writer[tensor].reads if tensor in flow.writer and tensor not in stop else []

    made = closure(results, operands).keys() - stop
    within = [cache for cache in caches if not made.isdisjoint(cache.results)]
    ways = {output: way for cache in within for output, way in cache.outputs.items()}
    results = results + [output for output, way in ways.items() if set(way).isdisjoint(results)]
    read = closure(results, operands)
    fed = [t for cache in caches for t in cache.inputs if t in read and t not in stop]
    return None if starts is None else starts + fed, results


class Crossings(NamedTuple):
    """What a stage takes from those before it, and the sizes that it can find by itself."""

    values: list[Tensor]
    plans: list[Remeasurement]


class Stages:
    """Only what is costly crosses a cut. Each stage makes its own masks, positions and sizes."""

    def __init__(
        self,
        graph: Graph,
        stack: Mapping[Layer, list[Node]],
        caches: Sequence[LayerCache],
        facts: Facts,
    ) -> None:
        self._graph, self._caches, self._facts = graph, caches, facts
        self._flow, self._varying = flow_of(graph.nodes), varying_values(graph.nodes)
        self._pinned = {tensor for scope in nested(graph) for tensor in scope.outputs}
        self._rank = {node: place for place, node in enumerate(inner_first(graph))}
        self._cached = {t for cache in caches for way in cache.outputs.values() for t in way}
        self._pasts = {tensor for cache in caches for tensor in cache.inputs}
        weights = weights_of(graph.nodes).items()
        matrices = {t for t, data in weights if sum(dim > 1 for dim in data.dims) > 1}
        read = (t for step in self._flow.steps for t in step.inputs if stored_source(t) in matrices)
        drawn = (t for node in self._rank if is_random(node, graph.opset) for t in node.outputs)
        results = (t for nodes in stack.values() for t in self._results(nodes))
        self._costly = made_from(self._flow, [*read, *drawn, *results]) & self._varying

    def ends(
        self,
        nodes: list[Node],
        after: list[Node],
        until: list[Node],
        starts: list[Tensor] | None,
        results: list[Tensor] | None,
    ) -> tuple[list[Tensor] | None, list[Tensor]]:
        """Return the values at which a stage starts and ends, beside the given ones.

        It has the `nodes`, or starts `after` some and goes on `until` others.
        """
        graph, before, inside = self._graph, self._up_to(after), set(with_nested(nodes))
        taken = self._after(before) if after else None
        later: list[Tensor] = []
        if until or (nodes and results is None):
            front = self._up_to(until or nodes)
            earlier = before.union(with_nested(ancestors(starts or ())[0]))
            made, later = front - earlier if until else inside, self._after(front).values
            own = [t for t in self._results(until or nodes) if t not in self._cached]
            own += results or ()
            passed = [tensor for tensor in later if tensor.producer in made]
            results = [*dict.fromkeys([*own, *passed, *self._outputs_of(made)])]
        elif results is None:
            given = set(self._outputs_of(before))
            results = [tensor for tensor in graph.outputs if tensor not in given]
        if after and all(tensor.producer in before for tensor in results):
            raise Error("nothing lies between the layer that the piece starts after, and its end")
        if nodes and starts is None:
            taken = self._into([*results, *self._outputs_of(inside)], self._up_to(nodes) - inside)
        # The rest of the model may read what this stage only measures, such as a later cache.
        # And one turn of a loop leads to none of the model's outputs.
        found = [taken] if taken else []
        found += [self._into(results, before)] if until and (after or not starts) else []
        remeasure(graph, {plan.node: plan for each in found for plan in each.plans}.values())
        if taken is None:
            return starts, results
        crossing = [*{tensor: None for each in found for tensor in each.values}]
        # A merge uses up what it connects, so a stage hands on what it reads and is needed later.
        read = ancestors(results, stop=crossing)[1].intersection(crossing)
        wanted = dict.fromkeys([*later, *graph.outputs])
        handed = [tensor for tensor in wanted if tensor in read]
        return [*(starts or ()), *crossing], [*dict.fromkeys([*results, *handed])]

    def _results(self, nodes: Iterable[Node]) -> list[Tensor]:
        """Return what some layers give. The main result is first."""
        ends = Ends(sorted(nodes, key=self._rank.__getitem__), self._varying, self._pinned)
        return [ends.main_result(), *ends.results()] if ends.results() else []

    def _up_to(self, nodes: list[Node]) -> set[Node]:
        """Return some layers' nodes with all that they need, and with the caches of all that."""
        found, values = ancestors(tensor for node in nodes for tensor in node.outputs)
        caches = (cache for cache in self._caches if not values.isdisjoint(cache.results))
        ways = (way for cache in caches for way in cache.outputs.values())
        holders = self._holders(nodes)
        stop = [tensor for holder in holders for tensor in holder.outputs]
        return set(with_nested((found | ancestors(chain(*ways), stop)[0]) - holders))

    def _holders(self, nodes: Iterable[Node]) -> set[Node]:
        scopes = {node.graph for node in nodes}
        return {n for n in self._rank if any(s in scopes for b in n.bodies() for s in nested(b))}

    def _outputs_of(self, front: Container[Node]) -> list[Tensor]:
        """Return the model's outputs that the first stages give."""
        cached = {
            output
            for cache in self._caches
            if any(tensor.producer in front for tensor in cache.results)
            for output in cache.outputs
        }

        def is_made(output: Tensor) -> bool:
            origins = [t for t in closure([output], handed_on) if not handed_on(t)]
            makers = [tensor.producer for tensor in origins if tensor in self._varying]
            return bool(makers) and all(node in front for node in makers)

        return [tensor for tensor in self._graph.outputs if tensor in cached or is_made(tensor)]

    def _after(self, front: Container[Node]) -> Crossings:
        """Return what the rest of the model takes from its first stages."""
        given = set(self._outputs_of(front))
        return self._into([t for t in self._graph.outputs if t not in given], front)

    def _into(self, results: Sequence[Tensor], before: Container[Node]) -> Crossings:
        """Return what the stage that ends in `results` takes from `before`, the latest first."""
        needed: dict[Tensor, None] = {}
        crossing: dict[Tensor, None] = {}
        measuring: list[Node] = []

        def operands(tensor: Tensor) -> list[Tensor]:
            step = self._flow.writer.get(tensor)
            if step is None or tensor in needed:
                return []
            if tensor in self._costly and step.node in before:
                crossing[tensor] = None
            elif measures(step.node):
                measuring.append(step.node)
            else:
                return step.reads
            return []

        plans = []
        needed |= closure(results, operands)
        fed = [tensor for tensor in self._graph.inputs if tensor in needed]
        for node in measuring:  # the list grows
            measured = node.inputs[0]
            if measured in needed:
                continue
            maker = measured.producer
            if maker is None or maker in before:
                if plan := self._plan(node, [*crossing, *fed], needed):
                    plans.append(plan)
                    continue
                if measured in self._costly and node in before:
                    crossing[node.outputs[0]] = None
                    continue
            needed |= closure([measured], operands)
        return Crossings(
            sorted(crossing, key=lambda t: -self._rank[self._flow.writer[t].node]), plans
        )

    def _plan(
        self, node: Node, taken: list[Tensor], needed: Container[Tensor]
    ) -> Remeasurement | None:
        """Measure what the stage takes anyway, or else an input of the model that is no cache."""

        def readers(tensor: Tensor) -> list[Node]:
            # What only another branch reads may be a mere placeholder while this one runs.
            return [n for n in tensor.readers if n.graph in {self._graph, node.graph}]

        own = [t for t in taken if any(o in needed for n in readers(t) for o in n.outputs)]
        spare = [t for t in self._graph.inputs if t not in self._pasts and readers(t)]
        plans = (remeasurement(node, witnesses, self._facts) for witnesses in (own, own + spare))
        return next(filter(None, plans), None)
