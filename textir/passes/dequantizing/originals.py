"""What the float model that a quantised one was made from can tell: weights and activations."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from textir.analysis.quantization.origins import Composition, OriginSearch
from textir.analysis.quantization.weights import QuantizedWeight
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import all_graphs, defined
from textir.operators.constants import stored_value
from textir.passes.dequantizing.clamps import UNBOUNDED, Interval, QuantizedRange, clamp_of
from textir.passes.dequantizing.workbench import unquantized_name


@dataclass(frozen=True, eq=False)
class FloatWeight:
    """A stored tensor of the float model."""

    name: str
    data: TensorData

    @property
    def dims(self) -> tuple[int, ...]:
        return self.data.dims

    def array(self) -> Array:
        return self.data.array()


class Originals:
    """A float model. It remembers what it has found, for any copy of the quantised one."""

    def __init__(self, graph: Graph) -> None:
        values = [tensor for scope in all_graphs(graph) for tensor in defined(scope)]
        self._computed = {tensor.name: tensor for tensor in values if tensor.producer}
        clips = (t.producer for t in values if t.producer and t.producer.standard_op == "Clip")
        self._clips = sorted(set(filter(None, map(clamp_of, clips))))
        self._search = OriginSearch(
            FloatWeight(tensor.name, data)
            for tensor in values
            if (data := stored_value(tensor)) and not data.fault()
            if ELEMENT_TYPES[data.elem_type].is_float
        )
        self._found: dict[Hashable, Composition[FloatWeight] | None] = {}

    def of(self, weight: QuantizedWeight) -> Composition[FloatWeight] | None:
        """Return the weights that this one is a rounding of, whatever they are called."""
        name = unquantized_name(weight.numbers.tensor.name)
        key = name, weight.numbers.key, weight.key
        if key not in self._found:
            self._found[key] = self._search.find(weight.read(), lambda each: each.name == name)
        return self._found[key]

    def clamp_after(self, maker: Node, names: Iterable[str]) -> Interval | None:
        """Return what the Relus and Clips after a node allow; None if it is not in this model.

        A quantiser that drops one leaves the name of its input or of its result.
        """
        for name in names:
            tensor = self._computed.get(unquantized_name(name))
            while tensor and (node := tensor.producer) and node.op != maker.op and clamp_of(node):
                tensor = node.inputs[0]
            if tensor and tensor.producer and tensor.producer.op == maker.op:
                return _clamps_after(tensor)
        return None

    def clamp_like(self, span: QuantizedRange) -> Interval:
        """Return a Clip of this model whose ends a range has, for values that were renamed."""
        step = float(span.step.max())
        for clip in self._clips:
            ends = zip(clip, span.ends, strict=True)
            if all(math.isinf(ours) or abs(ours - theirs) <= step for ours, theirs in ends):
                return clip
        return UNBOUNDED


def _clamps_after(tensor: Tensor) -> Interval:
    allowed = UNBOUNDED
    while len(tensor.readers) == 1 and (clamp := clamp_of(reader := next(iter(tensor.readers)))):
        allowed, tensor = allowed.meet(clamp), reader.outputs[0]
    return allowed
