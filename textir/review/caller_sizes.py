"""Sizes that the old model takes, at which the new one fails or gives another shape."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from textir.analysis.describe import describe_type
from textir.analysis.sizes.algebra import Size, Term, is_variable, substitute, variables
from textir.analysis.sizes.demand_words import describe_demand, from_size
from textir.analysis.sizes.demands import EQUAL, Demand
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.input_demands import InputAxis, InputDemands
from textir.analysis.sizes.polynomials import Atom
from textir.analysis.sizes.reading import is_name
from textir.analysis.sizes.solving import LARGEST, Sizes, breaking_sizes, fitting_sizes, is_met
from textir.errors import clip
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import Dim, ValueType, is_size
from textir.ir.walk import all_nodes
from textir.operators.traits import DATA_SIZED

#: The shapes of some inputs, by their names.
InputExample = dict[str, tuple[int, ...]]
#: What the old model and the new one declare for an end.
_Stated = tuple[ValueType | None, ValueType | None]


class CallerSizes:
    """Works in the old model's dims. Nothing is reported without sizes at which it shows."""

    def __init__(self, old: Graph, new: Graph, inputs: dict[Tensor, Tensor]) -> None:
        self._old, self._new = InputDemands.of(old), InputDemands.of(new)
        self._inputs = inputs
        self.facts = self._old.facts, self._new.facts
        #: What a caller of the old model gives for each dim of the new one's inputs.
        self._passed: dict[InputAxis, Term] = {}
        for ours, theirs in inputs.items():
            before, after = _dims(self._old, ours), _dims(self._new, theirs)
            if len(before) == len(after):
                dims = ((axis, dim) for axis, dim in enumerate(before) if self._is_decided(dim))
                self._passed |= {(theirs, axis): dim for axis, dim in dims}
        self._values: dict[Atom, Term] = {}
        for place, size in self._new.dims.items():
            if is_variable(size) and place in self._passed:
                self._values.setdefault(min(size.variables), self._passed[place])
        #: What the new model has been found to refuse, so that it is said once.
        self._refusals: list[Demand] = []
        self._searched: set[tuple[Demand, str]] = set()

    def _is_decided(self, dim: Any) -> bool:
        return is_size(dim) or (isinstance(dim, Size) and self._old.decides(dim))

    def _in_old_dims(self, dim: Any) -> Term | None:
        is_known = is_size(dim) or (isinstance(dim, Size) and dim.variables <= self._values.keys())
        return substitute(dim, self._values) if is_known else None

    @cached_property
    def _known(self) -> set[Demand]:
        return {each.demand.simplified() for each in self._old.placed}

    def _breaking(self, demand: Demand, body: str = "") -> Sizes | None:
        """Return sizes at which the old model runs, also its subgraph `body`, but this fails."""
        if from_size(demand, 1).holds() or demand.simplified() in self._known:
            return None
        if (demand, body) in self._searched:
            return None
        old = self._old
        within = (each.demand for each in old.placed if body and each.body == body)
        demands = [d for d in (*old.usual, *within, *self._refusals) if d.variables]
        preferred = {variable: 2 + place for place, variable in enumerate(old.variables)}
        found = breaking_sizes(demand, demands, preferred, {}, LARGEST)
        if found is None:
            self._searched.add((demand, body))
        return found

    def _refusing(self, demand: Demand, body: str, *shown: Tensor) -> InputExample | None:
        if (sizes := self._breaking(demand, body)) is None:
            return None
        self._refusals += [demand] * (not body)
        return self._example(demand, sizes, *shown)

    def _example(self, demand: Demand, sizes: Sizes, *also: Tensor) -> InputExample:
        """Return the shapes of the first inputs that have the dims of a demand."""
        holders = {self._old.variables[variable][0] for variable in demand.variables}
        first = (tensor for tensor in self._old.facts.root.inputs if tensor in holders)
        return self._shapes((*first, *also), sizes)

    def _shapes(self, inputs: Iterable[Tensor], sizes: Sizes) -> InputExample:
        shapes = {t: _dims(self._old, t) for t in inputs if self._old.facts.shape(t) is not None}
        return {
            tensor.name: tuple(int(substitute(dim, sizes)) for dim in dims)
            for tensor, dims in shapes.items()
            if all(map(self._is_decided, dims))
        }

    def refused(
        self, ours: Tensor, old: ValueType, new: ValueType
    ) -> tuple[str, InputExample] | None:
        """Return how the new type of an input is narrower: a dim is fixed, or tied to another."""
        theirs, found = self._inputs[ours], list[tuple[str, InputExample]]()
        narrower = f"it must be {describe_type(new)}, not {describe_type(old)}"
        for axis, (before, after) in enumerate(zip(old.shape or (), new.shape or (), strict=False)):
            given = self._passed.get((theirs, axis))
            if is_size(after) and not isinstance(given, Size):
                found += [(narrower, {})] * (before != after)
            elif given is not None and (wanted := self._wanted(ours, axis, old, new)) is not None:
                if (example := self._refusing(Demand(EQUAL, given, wanted), "", ours)) is not None:
                    tied = self._old.named(f"its dim {axis} must be {wanted}, not {given}")
                    found.append((narrower if is_size(after) else tied, example))
        return next(iter(found), None)

    def _wanted(self, ours: Tensor, axis: int, old: ValueType, new: ValueType) -> Term | None:
        """Return the size that the new model's signature asks of a dim, given the other ones."""
        assert old.shape and new.shape
        theirs, after = self._inputs[ours], new.shape[axis]
        first = new.shape.index(after)
        if is_name(after) and first < axis:  # inference reads that as "any", as some exporters do
            return (
                None if old.shape[first] == old.shape[axis] else self._passed.get((theirs, first))
            )
        return self._in_old_dims(_dims(self._new, theirs)[axis])

    def new_demands(self) -> Iterator[tuple[Node, str, str, InputExample]]:
        """Yield the nodes that refuse sizes which used to run, each with an input and words."""
        for demand, node, body in self._new.placed:
            if demand.is_enforced and demand.variables <= self._values.keys():
                asked = demand.at(self._values)
                if (example := self._refusing(asked, body)) is not None:
                    holders = (self._new.variables[v][0].name for v in sorted(demand.variables))
                    words = describe_demand(demand, self._new)
                    where = next(iter(example), None) or next(holders, node.label)
                    cause = f"{clip(node.op, 40)} {clip(node.label, 60)}"
                    yield node, where, f"{words}, for {cause}", example

    def output_types(self, ours: Tensor, theirs: Tensor, stated: _Stated) -> _Stated:
        """Return what is computed, or as far as that is not known, what is declared."""
        found = self._old.facts.stated(ours), self._new.facts.stated(theirs)
        old, new = (
            inferred if inferred and inferred.shape is not None else declared or inferred
            for inferred, declared in zip(found, stated, strict=True)
        )
        return old, new

    def reshaped(
        self, ours: Tensor, theirs: Tensor, stated: _Stated
    ) -> tuple[str, InputExample] | None:
        """Return how the dims of an output differ for the same inputs."""
        before, after = _result(self._old, ours, stated[0]), _result(self._new, theirs, stated[1])
        for axis, (old, new) in enumerate(zip(before, after, strict=False)):
            if old is None:
                continue
            if new is None and self._depends_on_data(theirs, axis):
                return f"its dim {axis} need no longer be {self._old.named(str(old))}", {}
            if new is None:
                promises = [
                    known.shape[axis : axis + 1] for known in stated if known and known.shape
                ]
                if len(set(promises)) > 1 and all(map(is_size, promises[0])):
                    return f"its dim {axis} need no longer be {self._old.named(str(old))}", {}
            elif (given := self._in_old_dims(new)) is not None:
                demand = Demand(EQUAL, old, given)
                if (sizes := self._breaking(demand)) is not None:
                    words = self._old.named(f"its dim {axis} is {given}, not {old}")
                    return words, self._example(demand, sizes)
        return self._reshaped_when_small(ours, theirs)

    @cached_property
    def _data_sizes(self) -> set[Atom]:
        """The sizes in the new model that count values, as after a NonZero."""
        counting = (node for node in all_nodes(self._new.facts.root) if node.op in DATA_SIZED)
        dims = (dim for node in counting for t in node.outputs for dim in _dims(self._new, t))
        return {atom for dim in dims for atom in variables(dim)} - self._new.variables.keys()

    def _depends_on_data(self, tensor: Tensor, axis: int) -> bool:
        dims = _dims(self._new, tensor)[axis : axis + 1]
        return any(variables(dim) & self._data_sizes for dim in dims)

    @cached_property
    def _smallest(self) -> tuple[InputExample, Facts]:
        """The least inputs that the old model takes, and what the new one makes of them."""
        ones = dict.fromkeys(self._old.variables, 1)
        demands = [demand for demand in self._old.usual if demand.variables]
        sizes = fitting_sizes(demands, ones, {})
        runs = all(is_met(demand, sizes) for demand in demands)
        example = self._shapes(self._inputs, sizes) if runs else {}
        model = self._new.facts.root
        facts = Facts(model, model, fitting=True)
        for ours, theirs in self._inputs.items():
            if ours.name in example and (known := self._new.facts.types.get(theirs)):
                facts.assumed[theirs] = known.with_shape(example[ours.name])
        facts.gather(model)
        return example, facts

    def _reshaped_when_small(self, ours: Tensor, theirs: Tensor) -> tuple[str, InputExample] | None:
        """What is not known for all sizes may be for some: a Squeeze also drops a batch of 1."""
        before = self._old.facts.shape(ours)
        if before is None or self._new.facts.shape(theirs) is not None:
            return None
        example, facts = self._smallest
        after = facts.shape(theirs) if example else None
        if after is None or len(after) == len(before):
            return None
        return f"its rank can be {len(after)}, not {len(before)}", example


def _dims(model: InputDemands, tensor: Tensor) -> tuple[Any, ...]:
    return tuple(model.facts.shape(tensor) or ())


def _result(model: InputDemands, tensor: Tensor, stated: ValueType | None) -> list[Term | None]:
    """Return the dims of an output that follow from the inputs, by inference or as declared."""

    def decided(inferred: Any, declared: Dim) -> Term | None:
        claimed: Any = model.facts.signature.size(str(declared)) if is_name(declared) else declared
        known = (dim for dim in (inferred, claimed) if is_size(dim) or isinstance(dim, Size))
        return next((dim for dim in known if variables(dim) <= model.variables.keys()), None)

    computed, declared = _dims(model, tensor), (stated and stated.shape) or ()
    if len(computed) != len(declared):
        computed = computed or (None,) * len(declared)
        declared = declared if len(declared) == len(computed) else (None,) * len(computed)
    return list(map(decided, computed, declared))
