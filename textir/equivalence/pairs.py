"""Two models whose inputs and outputs correspond."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from textir.analysis.calls import Calls
from textir.analysis.dependence import Dependence, Level
from textir.analysis.describe import describe_type
from textir.analysis.literals import converted
from textir.errors import clip, listing, quoted
from textir.ir import dtypes
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import is_size
from textir.ir.walk import all_nodes
from textir.numbered import families
from textir.operators.constants import stored_value
from textir.operators.traits import QUANTIZED, is_quantization, is_random, qualified_op
from textir.proving.alignment import Alignment
from textir.sampling.given import Feed, Given
from textir.sampling.sizes import InputShapes

HALVES = (dtypes.CODES["float16"], dtypes.BFLOAT16)


def _random_operator(*graphs: Graph) -> str:
    for graph in graphs:
        for node in Calls(graph.functions).reach(graph.nodes)[0]:
            if is_random(node, graph.opset):
                return f"{clip(node.label)} is a random operator ({clip(node.op)})"
    return ""


def _accepts(tensor: Tensor) -> object:
    return tensor.elem_type, [dim if is_size(dim) else None for dim in tensor.shape or ()]


def _precisions(graph: Graph) -> set[object]:
    """Return the kinds of rounding that a model has beyond that of float."""
    found: set[object] = set()
    for node in all_nodes(graph):
        if qualified_op(node) in QUANTIZED or is_quantization(node):
            found.add("quantized")
        types = [data.elem_type for tensor in node.inputs if (data := stored_value(tensor))]
        types.append(node.attrs.get("to", 0) if node.op == "Cast" else 0)
        found.update(code for code in types if code in HALVES)
    return found | {tensor.elem_type for tensor in graph.inputs if tensor.elem_type in HALVES}


class ModelPair:
    """Two aligned models, and what the user gives for their inputs."""

    def __init__(self, aligned: Alignment, given: Given) -> None:
        self.aligned, self.old, self.new, self.given = aligned, aligned.old, aligned.new, given
        self.is_identical = aligned.original.identical
        self.inputs, self.outputs = aligned.inputs, aligned.outputs
        # Made-up values are cut down to what the new model's types hold, but never a user's.
        for ours, theirs in self.inputs.items():
            value = given.values.get(ours.name, given.fills.get(ours.name))
            if isinstance(value, np.ndarray):
                converted(value, theirs.elem_type, f"the new model's {quoted(theirs.name)}")
        #: Names an operator that makes one of the models random, if there is any.
        self.random = _random_operator(self.old, self.new)

    @cached_property
    def is_lossy(self) -> bool:
        """Whether one model rounds more than the other, so that all its values are a little off."""
        return _precisions(self.old) != _precisions(self.new)

    @cached_property
    def models(self) -> tuple[Dependence, Dependence]:
        levels: dict[Tensor, tuple[Level, Level]] = {}
        sizes, made_up = InputShapes(self.old, (), self.given, self.inputs), set()
        for tensor in true_inputs(self.old):
            twin, is_given = self.inputs.get(tensor), tensor.name in self.given
            # An input that the new model has fixed is compared at the given value, or its default.
            if twin or not (is_given or isinstance(tensor, Constant)):
                shape = Level.SIZES if sizes.is_free(tensor) else Level.FIXED
                levels |= dict.fromkeys((tensor, twin or tensor), (Level.DATA, shape))
            if not is_given:
                made_up |= {tensor, twin or tensor}
        return Dependence(self.old, levels, made_up), Dependence(self.new, levels, made_up)

    def draws(self) -> dict[Tensor, Tensor]:
        """Return the old value for each that the same random operator gives in the new model."""
        return {
            theirs: ours
            for ours, theirs in (self.aligned.hints.items() if self.random else ())
            if ours.producer and theirs.producer and ours.producer.op == theirs.producer.op
            if is_random(theirs.producer, self.new.opset)
        }

    def for_new(self, feed: Feed) -> Feed:
        """Return the feed for the new model. The old one's is rounded to what both types hold."""
        renamed = {}
        for ours, theirs in self.inputs.items():
            if ours.name in feed:
                value = feed[ours.name]
                if ours.elem_type != theirs.elem_type and isinstance(value, np.ndarray):
                    with np.errstate(all="ignore"):
                        value = value.astype(theirs.dtype)
                        feed[ours.name] = value.astype(ours.dtype)
                renamed[theirs.name] = value
        return renamed

    @property
    def missing_outputs(self) -> list[str]:
        return [tensor.name for tensor in self.old.outputs if tensor not in self.outputs]

    def limits(self) -> Iterator[str]:
        """Say what the models may do differently though they agree, as their interfaces differ."""
        old, new, inputs, outputs = self.old, self.new, self.inputs, self.outputs
        types = {
            ours.name: " and ".join(describe_type(tensor.value_type) for tensor in (ours, theirs))
            for ours, theirs in inputs.items()
            if _accepts(ours) != _accepts(theirs)
        }
        for spelling, names in families(types, types.get):
            yield f"{clip(spelling)} got only what both {types[names[0]]} take"
        if lost := [tensor.name for tensor in true_inputs(old) if tensor not in inputs]:
            yield f"the new model no longer takes {listing(lost)}"
        if retyped := [a.name for a, b in outputs.items() if 0 != a.elem_type != b.elem_type != 0]:
            yield f"the new model gives {listing(retyped)} in another type"
        compared = set(outputs.values())
        if added := [tensor.name for tensor in new.outputs if tensor not in compared]:
            yield f"only the new model gives {listing(added)}"
        ends = (
            ("inputs", inputs, old.inputs, new.inputs),
            ("outputs", outputs, old.outputs, new.outputs),
        )
        for kind, pairs, first, second in ends:
            paired = set(pairs.values())
            if [pairs[t] for t in first if t in pairs] != [t for t in second if t in paired]:
                yield f"the {kind} are in another order"
