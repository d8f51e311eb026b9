"""The inputs and outputs of a model in which a layer keeps its state from one run to the next."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from textir.analysis.dataflow import closure, flow_of
from textir.analysis.dependence import made_from, varying_values
from textir.analysis.keyed import grouped
from textir.analysis.layers.ends import Ends, measures, weights_of
from textir.analysis.layers.layer import Layer
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import nested, with_nested
from textir.operators.traits import CASTS, MOVING, QUANTIZATION, qualified_op

_CONVERTING = CASTS | MOVING | QUANTIZATION
_Families = Mapping[tuple[str, ...], list[Tensor]]


class LayerCache(NamedTuple):
    """What one layer, with its twins in other branches, has among the model's ends."""

    #: The main result of each twin.
    results: list[Tensor]
    inputs: list[Tensor]
    #: Each output, with the values on the way from it back into the layer, itself first.
    outputs: dict[Tensor, list[Tensor]]
    #: The nodes outside the layer that only hand its cache on, such as a Cast.
    adapters: set[Node]


def stem(tensor: Tensor) -> tuple[str, ...]:
    """Equal for the names of one family, which differ only in their numbers."""
    return tuple(re.split("[0-9]+", tensor.name))


def numbers(tensor: Tensor) -> tuple[str, ...]:
    """Return what `stem` leaves out of a name."""
    return tuple(re.findall("[0-9]+", tensor.name))


def handed_on(tensor: Tensor) -> list[Tensor]:
    """Return what the branches give for an output of an If."""
    node = tensor.producer
    if node is None or node.standard_op != "If":
        return []
    slot = node.outputs.index(tensor)
    return [given for body in node.bodies() for given in body.outputs[slot : slot + 1]]


def layer_caches(
    graph: Graph, members: Mapping[Layer, list[Node]], types: Mapping[Tensor, ValueType]
) -> list[LayerCache]:
    """Return the caches of those layers that have any. They are given with their nodes.

    An end is a cache if one layer alone has it, beside the data that passes through, and if it is
    numbered like another layer's, or has its like at the other end of the model.
    """
    if not graph.outputs[1:] and len({*map(stem, graph.inputs)}) == len(graph.inputs):
        return []
    finder = _CacheFinder(graph, types)
    twins = grouped((x for x in members if members[x]), lambda layer: layer.plain).values()
    found = (finder.cache([members[layer] for layer in same]) for same in twins)
    return [cache for cache in found if cache.inputs or cache.outputs]


class _CacheFinder:
    """Follows the ends of a model into its layers."""

    def __init__(self, graph: Graph, types: Mapping[Tensor, ValueType]) -> None:
        self._graph, self._types = graph, types
        self._fed = [tensor for tensor in graph.inputs if not isinstance(tensor, Constant)]
        self._flow = flow_of(graph.nodes)
        self._data = made_from(self._flow, self._fed)
        self._varying = varying_values(graph.nodes)
        self._pinned = {tensor for scope in nested(graph) for tensor in scope.outputs}
        self._input_families = grouped(self._fed, stem)
        self._output_families = grouped(graph.outputs, stem)
        self._sources: dict[Node, Tensor | None] = {}
        #: For each output, the inputs that have its number and its type.
        self._pasts = _pasts_by_number(self._input_families, self._output_families)
        #: The values that each output is a mere copy or conversion of.
        ways = {output: closure([output], self._earlier) for output in graph.outputs}
        self._outputs_of = grouped(((t, o) for o in ways for t in ways[o]), lambda pair: pair[0])

    def _source(self, node: Node) -> Tensor | None:
        """Return the one operand with data, of a node that only converts or moves it."""
        if node not in self._sources:
            data = [tensor for tensor in node.inputs if tensor in self._data]
            is_plain = len(data) == 1 and qualified_op(node) in _CONVERTING
            self._sources[node] = data[0] if is_plain and not weights_of([node]) else None
        return self._sources[node]

    def _earlier(self, tensor: Tensor, inside: Container[Node] = ()) -> list[Tensor]:
        node = tensor.producer
        if node is None or node in inside:
            return []
        source = self._source(node)
        return [source] if source else handed_on(tensor)

    def _later(self, tensor: Tensor, inside: Container[Node]) -> list[Tensor]:
        readers = (node for node in tensor.readers if node not in inside and self._source(node))
        return [result for node in readers for result in node.outputs if result.name]

    def _goes_on(self, tensor: Tensor, inside: Container[Node]) -> bool:
        """Whether anything outside computes with a value."""
        way = closure([tensor], lambda each: self._later(each, inside))
        readers = (node for each in way for node in each.readers if node not in inside)
        return not all(measures(node) or self._source(node) for node in readers)

    def cache(self, twins: list[list[Node]]) -> LayerCache:
        inside = {node for nodes in twins for node in with_nested(nodes)}
        ends = [Ends(nodes, self._varying, self._pinned) for nodes in twins]
        ends = [each for each in ends if each.results()]
        results = [each.main_result() for each in ends]
        reads = (t for each in ends for t in each.inputs(each.given, shapes=False))
        origins = {t: [*closure([t], self._earlier)] for t in reads if t in self._data}
        own = {way[-1]: way for way in origins.values() if self._is_own(way[-1], inside)}

        ways = self._ways([*(t for each in ends for t in each.given), *own], inside, own)
        for each, result in zip(ends, results, strict=True):
            if not any(self._goes_on(tensor, inside) for tensor in each.results()):
                ways = {output: way for output, way in ways.items() if result not in way}

        inputs = self._inputs(own, origins, ways, results)

        def is_state(output: Tensor) -> bool:
            if any(tensor in own and tensor not in inputs for tensor in ways[output]):
                return False
            is_numbered = not ways.keys() >= {*self._output_families[stem(output)]}
            is_an_end = not any(self._goes_on(tensor, inside) for tensor in ways[output])
            return (is_numbered and is_an_end) or any(self._carries(output, t) for t in inputs)

        # A state may be just what went into its layer, so a number says more than its maker does.
        foreign = {output for output, pasts in self._pasts.items() if pasts.isdisjoint(inputs)}
        outputs = {o: way for o, way in ways.items() if o not in foreign and is_state(o)}
        for output in (o for o, pasts in self._pasts.items() if pasts.issubset(inputs)):
            outputs[output] = ways.get(output) or [*closure([output], handed_on)]
        passed = (t for way in (*outputs.values(), *map(own.__getitem__, inputs)) for t in way)
        adapters = {t.producer for t in passed if t.producer and self._source(t.producer)} - inside
        return LayerCache(results, inputs, outputs, adapters)

    def _inputs(
        self,
        own: Collection[Tensor],
        origins: Mapping[Tensor, list[Tensor]],
        outputs: Iterable[Tensor],
        results: list[Tensor],
    ) -> list[Tensor]:
        """Return the states among a layer's `own` inputs. What a first layer works on is none."""
        numbered = [t for t in own if not {*own} >= {*self._input_families[stem(t)]}]
        found = numbered or [t for t in own if any(self._carries(output, t) for output in outputs)]
        others = {tensor: way[-1] for tensor, way in origins.items() if way[-1] not in found}
        # Without numbers, nothing tells which of two inputs is the data.
        data = (tensor for tensor, origin in others.items() if numbered or origin.producer)
        if any(self._fits(tensor, results) for tensor in data):
            return found
        return [tensor for tensor in found if others and not self._fits(tensor, results)]

    def _carries(self, output: Tensor, fed: Tensor) -> bool:
        return _continues(output, fed) and fed in self._flow.upstream([output])

    def _is_own(self, tensor: Tensor, inside: Container[Node]) -> bool:
        is_fed = tensor in self._input_families.get(stem(tensor), ())
        return is_fed and not self._goes_on(tensor, inside)

    def _ways(
        self, values: Iterable[Tensor], inside: Container[Node], own: Container[Tensor]
    ) -> dict[Tensor, list[Tensor]]:
        """Return the outputs that hold nothing but these values, or a constant in some branch."""
        reached = {output: None for t in values for _, output in self._outputs_of.get(t, ())}
        ways = {o: [*closure([o], lambda each: self._earlier(each, inside))] for o in reached}

        def is_foreign(tensor: Tensor) -> bool:
            is_first = tensor in self._data and not self._earlier(tensor, inside)
            return is_first and tensor.producer not in inside and tensor not in own

        return {output: way for output, way in ways.items() if not any(map(is_foreign, way))}

    def _fits(self, tensor: Tensor, results: list[Tensor]) -> bool:
        known = [self._types[result] for result in results if result in self._types]
        return tensor not in self._types or all(t.admits(self._types[tensor]) for t in known)


def _pasts_by_number(inputs: _Families, outputs: _Families) -> dict[Tensor, set[Tensor]]:
    counted = [{numbers(t): t for t in same if t.readers} for same in inputs.values() if same[1:]]
    found: dict[Tensor, set[Tensor]] = {}
    for same in (same for same in outputs.values() if same[1:]):
        for pasts in (each for each in counted if each.keys() >= {*map(numbers, same)}):
            for output in (t for t in same if _continues(t, pasts[numbers(t)])):
                found.setdefault(output, set()).add(pasts[numbers(output)])
    return found


def _continues(output: Tensor, fed: Tensor) -> bool:
    """Whether the next run could take an output for an input: only one free length may differ."""
    if output.dtype != fed.dtype or None in (output.shape, fed.shape):
        return False
    after, before = output.shape or (), fed.shape or ()
    differing = [pair for pair in zip(after, before, strict=False) if pair[0] != pair[1]]
    is_fixed = any(isinstance(dim, int) for pair in differing for dim in pair)
    return len(after) == len(before) and len(differing) <= 1 and not is_fixed
