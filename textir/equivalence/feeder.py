"""The old model's values at the inputs of the unproved places, in subgraphs too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from textir.equivalence.pairs import ModelPair
from textir.equivalence.parts import Operands
from textir.equivalence.places import PlaceModels
from textir.ir import dtypes
from textir.ir.copying import Copier
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import ancestors
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.ir.walk import defined, nested
from textir.runtime.process import RuntimeFailure
from textir.sampling.given import Feed
from textir.sampling.probes import Probed, Values, lead_out, loaded
from textir.sampling.sizes import InputShapes

#: If the places read more elements, the model runs a node at a time and keeps them on disk.
_AT_ONCE = 1 << 26
#: A place within a loop is tried on so many of its turns.
_TURNS = 16


class Feeder:
    """Runs as much of the old model as the places need. It stays loaded until `stack` closes."""

    def __init__(
        self, pair: ModelPair, places: list[PlaceModels], sizes: InputShapes, stack: ExitStack
    ) -> None:
        self._pair, self._sizes, self._stack = pair, sizes, stack
        self._copies = copies = Copier([])
        self._graph = graph = copies.graph(pair.old)
        scopes = nested(graph)
        self._scopes = {tensor: scope for scope in scopes[1:] for tensor in defined(scope)}
        self._depths = {scope: depth for depth, scope in enumerate(scopes)}
        #: The old value that each probe has.
        self._sources: dict[Tensor, Tensor] = {}
        #: For each place, a probe that counts its runs, and those for its inputs.
        self._probes = {place: self._probes_for(place) for place in places}
        wanted = {probe: probe for probe in self._sources}
        self._ends, self._types = lead_out(graph, wanted, self._type_of)
        needed, _ = ancestors(graph.outputs)
        graph.nodes = [node for node in graph.nodes if node in needed]
        #: The old values that a run computes, with those of the places.
        self.values = [t for t, twin in copies.items() if twin.producer in needed]
        self.values += [t for place in places for node in place.nodes[0] for t in node.outputs]
        self._models: dict[bool, Probed] = {}

    def _type_of(self, probe: Tensor) -> ValueType | None:
        return self._pair.models[0].facts.types.get(self._sources[probe])

    def _probes_for(self, place: PlaceModels) -> tuple[Tensor | None, dict[Tensor, Tensor]]:
        """What comes from an outer subgraph is probed in the place's own, so that runs pair."""
        copies = {t: self._copies[t] for t in (*place.inputs, place.ends[0])}
        within = (self._scopes[twin] for twin in copies.values() if twin in self._scopes)
        scope, probes = max(within, key=self._depths.__getitem__, default=None), {}
        for tensor in place.inputs:
            if (twin := copies[tensor]) in self._scopes and scope is not None:
                probes[tensor] = self._echo(scope, twin, tensor)
            elif tensor.producer:
                probes[tensor], self._sources[twin] = twin, tensor
        mark = Constant(f"\x01mark{len(self._sources)}", np.zeros((), np.float32))
        return None if scope is None else self._echo(scope, mark, mark), probes

    def _echo(self, scope: Graph, twin: Tensor, source: Tensor) -> Tensor:
        probe = Variable(f"\x01echo{len(self._sources)}")
        scope.nodes.append(Node("Identity", "", {}, [twin], [probe]))
        self._sources[probe] = source
        return probe

    def size(self, feed: Feed) -> int:
        """Return how many elements the places get on a feed."""
        return sum(self._sizes.counts(feed, self._sources.values()))

    def run(self, feed: Feed, seconds: float) -> Values | str:
        if not self._ends:
            return Values(lambda _: None, {}, {})
        types = filter(None, map(self._type_of, self._sources))
        is_narrow = any(known.elem_type >= dtypes.BFLOAT16 for known in types)
        stepwise = is_narrow or self.size(feed) > _AT_ONCE
        try:
            if stepwise not in self._models:
                model = loaded(self._graph, self._ends, self._types, stepwise)
                self._models[stepwise] = self._stack.enter_context(model)
            return self._models[stepwise].run(feed, self._ends, seconds)
        except RuntimeFailure as failure:
            return str(failure)

    def samples(self, place: PlaceModels, feed: Feed, values: Values) -> Iterator[Operands]:
        """Yield the values at a place's inputs, for each time that it ran on a feed."""
        mark, probes = self._probes[place]
        if not all(probe in values for probe in probes.values()) or (mark and mark not in values):
            return
        given = {t: feed[t.name] for t in place.inputs if t not in probes and t.name in feed}
        runs = {tensor: values.runs(probe) for tensor, probe in probes.items()}
        count = len(values.runs(mark)) if mark else 1
        for turn in np.linspace(0, count - 1, min(count, _TURNS)).round().astype(int):
            yield given | {tensor: each[turn % len(each)] for tensor, each in runs.items()}
