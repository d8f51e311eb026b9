"""The map's declared types. One is used if it is proved, or all that it rested on is unchanged."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from textir.analysis.calls import Calls
from textir.analysis.sizes.facts import Facts, Watcher
from textir.analysis.sizes.reading import is_name
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.ir.value_type import Dim, ValueType, is_size
from textir.ir.walk import nested_nodes, roots
from textir.layered.first_seals import first_seals
from textir.layered.seals import Seals
from textir.layered.source_map import Entry, get
from textir.layered.trials import failing_trials
from textir.operators.constants import stored_value
from textir.passes.declarations import restated


def _watch(graph: Graph, calls: Calls, declared: Collection[Tensor], watcher: Watcher) -> None:
    for root in roots(graph) if declared else ():
        if any(tensor in declared for node in nested_nodes(root) for tensor in node.outputs):
            facts = Facts(root, graph, trusting=True, calls=calls)
            facts.watcher = watcher
            facts.gather(root)


def seals_of(graph: Graph, declared: Collection[Tensor]) -> Seals:
    calls = Calls.of(graph)
    _watch(graph, calls, declared, (seals := Seals(calls, declared)).see)
    return seals


class _Claims:
    """Compares declared dims with inferred ones. One name must stand for one size throughout."""

    def __init__(self, facts: Facts) -> None:
        self._signature = facts.signature
        self.bound: dict[Dim, Dim] = {}

    def new_names(self, declared: ValueType, inferred: ValueType | None) -> dict[Dim, Dim]:
        """Return the names that come up here first and say nothing of the inputs, with sizes."""
        of_inputs = self._signature.sizes.keys()
        return {
            name: size
            for name, size in _paired(declared, inferred)
            if is_name(name) and size is not None and name not in self.bound
            if of_inputs.isdisjoint([name, *self._signature.size(str(name)).variables])
        }

    def holds(self, dim: Dim, size: Dim) -> bool:
        if not is_name(dim):
            return dim == size or not is_size(dim)
        return size is not None and size in (self._signature.size(str(dim)), self.bound.get(dim))

    def proves(self, declared: ValueType, inferred: ValueType | None) -> bool:
        if inferred is None or not declared.admits(inferred):
            return False
        if inferred.shape is None:
            return declared.shape is None
        return all(self.holds(*pair) for pair in _paired(declared, inferred))


def _paired(declared: ValueType, inferred: ValueType | None) -> Iterator[tuple[Dim, Dim]]:
    return zip(declared.shape or (), (inferred and inferred.shape) or (), strict=False)


def restate_unsealed(graph: Graph, entries: Mapping[Tensor, Entry]) -> None:
    """Restate what an edit may have outdated, each value just before inference would use it."""
    calls = Calls.of(graph)
    _watch(graph, calls, entries, _Restater(entries, Seals(calls, entries)).see)


class _Restater:
    """Keeps each declared type that still holds, and infers the others."""

    def __init__(self, entries: Mapping[Tensor, Entry], seals: Seals) -> None:
        self._entries, self._seals = entries, seals
        self._claims: dict[Graph, _Claims] = {}
        # The first maps' seals may fail only because more is known now. These tell that apart:
        self._intact: set[Tensor] = set()
        self._changed: set[Tensor] = set()
        self._doubted: set[Dim] = set()  # names that may stand for another size than they did

    def see(
        self,
        facts: Facts,
        node: Node,
        operands: Sequence[Tensor],
        tensor: Tensor,
        inferred: ValueType | None,
    ) -> None:
        self._seals.see(facts, node, operands, tensor, inferred)
        declared, entry = tensor.value_type, self._entries.get(tensor)
        if declared is None or entry is None or not isinstance(tensor, Variable):
            if not self._changed.isdisjoint(operands):
                self._changed.add(tensor)
            return
        if (claims := self._claims.get(facts.root)) is None:
            claims = self._claims[facts.root] = _Claims(facts)
        if inferred and inferred.shape:
            dims = enumerate(inferred.shape)
            inferred = inferred.with_shape(
                facts.unknown((tensor, axis)) if dim is None else dim for axis, dim in dims
            )
        names, seals = claims.new_names(declared, inferred), get(entry, "seals", list[object]())
        is_sealed = any(seal in seals for seal in self._seals.of(tensor, declared))
        if "seal" in entry:
            is_calm = all(t in self._intact or not t.name or stored_value(t) for t in operands)
            is_sealed = is_calm and claims.proves(declared, inferred)
            if not is_sealed and all(self._doubted.isdisjoint(t.shape or ()) for t in operands):
                possible = first_seals(facts, node, operands, (declared, inferred), self._changed)
                is_sealed = entry["seal"] in possible
            if is_calm and not is_sealed:
                claims.bound |= names
                self._doubted.update(names)
                is_sealed = claims.proves(declared, inferred)
        if is_sealed:
            claims.bound |= names
            self._intact.add(tensor)
            return
        pairs = enumerate(_paired(declared, inferred))
        kept = {axis for axis, (dim, size) in pairs if claims.holds(dim, size)}
        tensor.value_type = inferred and restated(declared, facts.as_declared(inferred), kept)
        if tensor.value_type != declared:
            self._changed.add(tensor)


def unconfirmed(graph: Graph, values: Collection[Tensor]) -> set[Tensor]:
    """Return the values whose declared types are neither proved nor borne out by a trial.

    A runtime may take a declared size for the truth, so a map must not be able to slip one in.
    """
    declared = {t: t.value_type for t in values if isinstance(t, Variable) and t.value_type}
    if not declared:
        return set()
    with _without_shapes(declared):
        facts = Facts(graph, graph, fitting=True)
        facts.gather(graph)
        claims, unproved = _Claims(facts), set[Tensor]()
        for tensor, stated in declared.items():
            claims.bound |= claims.new_names(stated, facts.types.get(tensor))
            if not claims.proves(stated, facts.types.get(tensor)):
                unproved.add(tensor)
        return unproved and unproved & failing_trials(graph, declared, facts.calls)


@contextmanager
def _without_shapes(declared: dict[Variable, ValueType]) -> Iterator[None]:
    """Where inference finds nothing it takes the declared shape, which would so confirm itself."""
    try:
        for tensor, known in declared.items():
            tensor.value_type = known.changed(known.elem_type, None, known.kind)
        yield
    finally:
        for tensor, known in declared.items():
            tensor.value_type = known
