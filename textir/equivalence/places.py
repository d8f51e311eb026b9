"""An unproved place as two small models, which both get the old model's values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.dependence import Dependence, Level
from textir.equivalence.pairs import HALVES, ModelPair
from textir.equivalence.parts import Operands, PartOfModel, behind, inputs_of
from textir.ir import dtypes
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.walk import with_nested
from textir.operators.learned import is_ensemble
from textir.operators.traits import (
    ACTIVATIONS,
    CASTS,
    COMPARISONS,
    CONTROL_FLOW,
    ELEMENTWISE,
    LOGICAL,
    MOVING,
    NONNEGATIVE,
    PRODUCTS,
    RANKING,
    REDUCTIONS,
    ROUNDING,
    SELECTING,
    is_quantization,
    is_random,
    qualified_op,
)
from textir.proving.proof import Unproved
from textir.sampling.probes import Values

#: These cannot give every value, or hand on what cannot.
_CONFINED = {
    *(ACTIVATIONS | NONNEGATIVE | SELECTING | ROUNDING | COMPARISONS | LOGICAL | CASTS | MOVING),
    *("Sin", "Cos", "Sign", "Neg"),
}
_EARLIER_STEPS = 4
_JUMPING = COMPARISONS | CONTROL_FLOW | RANKING | ROUNDING | {"Sign", "Mod", "ThresholdedRelu"}


class PlaceRun(NamedTuple):
    """What each side of a place gave on some values, or why the new one failed."""

    operands: Operands
    old: Values
    new: Values | str


def can_jump(node: Node) -> bool:
    """Whether moving its operands a little can move its result by any amount, or not at all."""
    return node.op in _JUMPING or node.op == "Cast" or is_ensemble(node)


def in_type_of(tensor: Tensor, value: Any, model: Dependence) -> Any:
    """Give an old value the type that its counterpart has in the new model."""
    known = model.facts.types.get(tensor)
    if isinstance(value, np.ndarray) and known and known.elem_type in dtypes.ELEMENT_TYPES:
        with np.errstate(all="ignore"):
            return value.astype(dtypes.numpy_dtype(known.elem_type), copy=False)
    return value


def half_type(nodes: list[Node], model: Dependence) -> Any:
    """Return the float type of 16 bits through which these nodes pass a value, if there is one."""
    types = (model.facts.types.get(t) for node in nodes for t in (*node.inputs, *node.outputs))
    halves = (known.elem_type for known in types if known and known.elem_type in HALVES)
    return next(map(dtypes.numpy_dtype, halves), None)


class PlaceModels:
    """`equal` gives the old value for each new one that has one. Call `watch` before `run`.

    `draws` are the values of random operators that both models get alike.
    """

    def __init__(
        self,
        place: Unproved,
        pair: ModelPair,
        equal: Mapping[Tensor, Tensor],
        draws: Iterable[Tensor],
    ) -> None:
        assert place.old and place.new
        self.place, self.ends, self._pair = place, (place.old, place.new), pair
        drawing = {tensor.producer for tensor in draws}
        ours, theirs = ({*nodes} - drawing for nodes in (place.old_nodes, place.new_nodes))
        # That the two ends are equal is only assumed.
        if equal.get(place.new) is place.old:
            theirs.update(place.new.writers)
        # The proof looks through a quantiser, whose range may be at fault.
        theirs.update(behind([place.new], lambda t: not any(map(is_quantization, t.writers))))
        new = behind([place.new], lambda tensor: tensor.producer not in theirs and tensor in equal)
        self._partners = {t: equal[t] for t in inputs_of(new, [place.new], equal) if t in equal}
        self._needed = list(self._partners.values())
        if place.old not in self._needed:
            ours.update(place.old.writers)
        old = behind([place.old], lambda tensor: tensor.producer not in ours)
        #: The nodes of each model that are to blame, in running order.
        self.shown = old, new
        self._fed = set(true_inputs(pair.old))
        read = inputs_of(old, [place.old, *self._needed], self._fed)
        before = self._confining(read)
        self._leading = behind(
            [place.old, *self._needed], lambda t: t.producer not in ours and t not in before
        )
        #: Those, and the nodes that one side skips.
        self.nodes = self._with_skipped(old), new
        #: The old values from which all else follows. They may be anything, as far as is known.
        self.inputs = inputs_of(self._leading, [place.old, *self._needed], self._fed)

    def _with_skipped(self, old: list[Node]) -> list[Node]:
        """A Clip that one side bypasses must cut something off, before the two can agree."""
        read = {*inputs_of(old, [self.ends[0]], self._fed)}
        sources = {*read, *self._needed}
        reached, following = set(sources), set()
        for node in self._leading:
            if not reached.isdisjoint(node.inputs):
                following.add(node)
                reached.update(node.outputs)
        alone = read.symmetric_difference(self._needed)
        kept = {*old, *behind(alone, lambda tensor: tensor.producer not in following)}
        return [node for node in self._leading if node in kept]

    def _confining(self, read: list[Tensor]) -> set[Tensor]:
        """Return the values to compute too, so that no input gets what the model cannot give."""
        model, found, layer = self._pair.models[0], set[Tensor](), read
        for _ in range(_EARLIER_STEPS):
            computed = [t for t in layer if model(t) == Level.DATA and self._is_confined(t, read)]
            found.update(computed)
            nodes = filter(None, (tensor.producer for tensor in computed))
            layer = [tensor for node in nodes for tensor in node.inputs if tensor not in found]
        return found

    def _is_confined(self, tensor: Tensor, read: list[Tensor]) -> bool:
        """By its operator, or by another input of the place that it is made of."""
        if (node := tensor.producer) is None:
            return False
        if qualified_op(node) in _CONFINED:
            return True
        model = self._pair.models[0]
        varying = [operand for operand in node.inputs if model(operand) == Level.DATA]
        if varying and node.op in REDUCTIONS | PRODUCTS and all(t in read for t in varying):
            return True
        is_square = len(varying) > len(set(varying))
        return node.standard_op in ELEMENTWISE and (is_square or any(t in read for t in varying))

    @property
    def all_nodes(self) -> list[Node]:
        """Of both models, with those in their subgraphs."""
        return with_nested([*self.nodes[0], *self.nodes[1]])

    @property
    def can_jump(self) -> bool:
        """The nodes that lead to the place count too, since they run with it."""
        return any(map(can_jump, (*self.all_nodes, *self._leading)))

    @property
    def is_random(self) -> bool:
        sides = zip(self.nodes, self._pair.models, strict=True)
        return any(is_random(n, m.graph.opset) for own, m in sides for n in with_nested(own))

    def watch(self, old: Iterable[Tensor], new: Iterable[Tensor]) -> None:
        """Choose the values that runs return besides the two ends."""
        ours, theirs = self._pair.models
        watched = [self.ends[0], *self._needed, *old]
        self._old = PartOfModel(ours, self._leading, self.inputs, watched)
        self._new = PartOfModel(theirs, self.nodes[1], list(self._partners), [self.ends[1], *new])

    def lone_inputs(self) -> Iterator[Tensor]:
        """Yield copies of where the place begins, which only its own nodes read."""
        yield from (self._old.copies[t] for t in inputs_of(self.nodes[0], [], self._fed))
        yield from (self._new.copies[tensor] for tensor in self._partners)

    def run_old(self, samples: list[Operands]) -> list[Values | str]:
        return self._old.run(samples)

    def run(self, samples: list[Operands]) -> list[PlaceRun | None]:
        """None stands for a sample that the old side does not take."""
        old = list(zip(samples, self._old.run(samples), strict=True))
        new = iter(self._new.run([self._for_new(s, v) for s, v in old if not isinstance(v, str)]))
        return [None if isinstance(v, str) else PlaceRun(s, v, next(new)) for s, v in old]

    def _for_new(self, sample: Operands, values: Values) -> Operands:
        """An input that is left out has each model's own default."""
        return {
            theirs: in_type_of(theirs, values[ours], self._pair.models[1])
            for theirs, ours in self._partners.items()
            if ours in sample or ours not in self._fed or theirs.producer
        }
