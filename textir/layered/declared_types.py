"""The map's declared types. One is used if it is proved, or all that it rested on is unchanged."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from textir.analysis.calls import Calls
from textir.analysis.sizes.facts import Facts, Watcher
from textir.analysis.sizes.input_demands import dim_key
from textir.analysis.sizes.reading import is_name
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import running_order
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor, Variable
from textir.ir.value_type import TENSOR, Dim, ValueType, is_size
from textir.ir.walk import nested, nested_nodes, reads, roots
from textir.layered.first_seals import first_seals
from textir.layered.seals import Seals
from textir.layered.source_map import Entry, get
from textir.operators.constants import stored_value
from textir.passes.declarations import restated

#: For each trial, the size of a free first dim, and of the next other one. Strides want 64s.
_TRIALS, _STEP = ((3, 192), (2, 64)), 64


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
        return unproved and unproved & _failing_trials(graph, declared, facts.calls)


def _failing_trials(graph: Graph, declared: dict[Variable, ValueType], calls: Calls) -> set[Tensor]:
    """Exporters declare what holds at usual sizes, as that halving and doubling gives `height`."""
    failed: set[Tensor] = set()
    untried: set[Tensor] = {t for t, s in declared.items() if any(map(is_size, s.shape or ()))}
    looped = _after_loops(graph)
    for trial in _TRIALS:
        facts, sizes = _at_sizes(graph, calls, *trial)
        for tensor, stated in declared.items():
            computed = facts.types.get(tensor)
            if computed is None or (tensor in looped and tensor not in untried):
                continue
            pairs = list(_paired(stated, computed))
            named = [(n, size) for n, size in pairs if is_name(n) and is_size(size)]
            if not stated.admits(computed) or (
                tensor not in looped and any(sizes.setdefault(n, s) != s for n, s in named)
            ):
                failed.add(tensor)
            elif computed.shape is not None and all(is_size(c) for s, c in pairs if is_size(s)):
                untried.discard(tensor)
    return failed | untried


def _at_sizes(graph: Graph, calls: Calls, leading: int, other: int) -> tuple[Facts, dict[Any, Dim]]:
    facts, sizes = Facts(graph, graph, calls=calls), dict[Any, Dim]()
    for tensor in true_inputs(graph):
        known = tensor.value_type
        if isinstance(tensor, Variable) and known and known.kind == TENSOR and known.shape:
            for axis, dim in enumerate(known.shape):
                if not is_size(dim) and (key := dim_key(tensor, axis)) not in sizes:
                    sizes[key], other = (other, other + _STEP) if axis else (leading, other)
            dims = (sizes.get(dim_key(tensor, axis), dim) for axis, dim in enumerate(known.shape))
            facts.assumed[tensor] = known.with_shape(dims)
    facts.gather(graph)
    return facts, sizes


def _after_loops(graph: Graph) -> set[Tensor]:
    """Stored maps rely on it that only fixed sizes are tried within a Loop and after it."""
    found: set[Tensor] = set()
    for node in (node for scope in nested(graph) for node in running_order(scope)):
        if node.standard_op == "Loop" or (found and not found.isdisjoint(reads(node))):
            found.update(tensor for tensor in node.outputs if tensor.name)
            found.update(tensor for body in node.bodies() for tensor in body.inputs)
    return found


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
