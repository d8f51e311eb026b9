"""Where the freed dims end up in each value.

Shapes are inferred twice: at the old sizes, and with a probe for each freed dim. An axis whose two
sizes differ depends on a freed dim. Every repair leaves the first of these as it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from textir.analysis.calls import Calls
from textir.analysis.dataflow import flow_of
from textir.analysis.dependence import made_from
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.layout_rules import slice_bounds
from textir.errors import Error, clip, quoted
from textir.ir.contents import opset_versions
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.value_type import Dim, ValueType, is_size
from textir.ir.walk import reads
from textir.runtime.evaluate import Evaluator, TooLarge

#: Indices and masks of up to this many elements are worked out; floats only if they may be scales.
_MAX_INTEGERS, _MAX_FLOATS = 1 << 16, 16


class Stuck(Error):
    """A node cannot be made to follow. With `is_final`, no other guess would help."""

    def __init__(self, node: Node, reason: str, is_final: bool = False) -> None:
        name = next((tensor.name for tensor in node.outputs if tensor.name), node.label)
        super().__init__(f"{quoted(name)} ({clip(node.op)}) {reason}")
        self.is_final = is_final


@dataclass(frozen=True, eq=False)
class Factor:
    """A freed dim, or a size that follows from one in no simple way, such as a Conv's."""

    old: int
    new: int
    name: str = ""  # only a freed dim has one
    is_batch: bool = False


class Part(NamedTuple):
    """A factor within an axis, whose old size is `outer` × `span` × some inner size."""

    factor: Factor
    outer: int
    span: int


class Extent(NamedTuple):
    """One axis of a value. A size that is not known is 0."""

    old: int
    new: int
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, factor: Factor) -> Extent:
        return cls(factor.old, factor.new, (Part(factor, 1, factor.old),))

    @property
    def factor(self) -> Factor | None:
        """The factor that is all of this axis."""
        is_whole = len(self.parts) == 1 and self.parts[0].factor.old == self.old
        return self.parts[0].factor if is_whole else None

    @property
    def batch(self) -> Part | None:
        return next((part for part in self.parts if part.factor.is_batch), None)

    def scaled(self, old: int) -> Extent:
        """Return an axis of another old size that grows in proportion to this one."""
        return Extent(old, old * self.new // self.old, self.parts)


def growth(parts: Iterable[Part]) -> Fraction:
    return math.prod((Fraction(p.factor.new, p.factor.old) for p in parts), start=Fraction(1))


class Tracker:
    """The facts at the old sizes and at the probes, taken in node by node."""

    def __init__(self, model: Graph, evaluator: Evaluator) -> None:
        self.old, self.new = self.both = [Facts(model, model, calls=Calls(())) for _ in range(2)]
        for function in model.functions:
            for facts in self.both:
                facts.opsets.update(opset_versions(function) | facts.opsets)
        #: The sizes of the model's other named dims.
        self.symbols: dict[Dim, int] = {}
        self._parts: dict[Tensor, list[tuple[Part, ...]]] = {}
        self._by_sizes: dict[tuple[int, int], tuple[Part, ...]] = {}
        self._model, self._evaluator = model, evaluator

    @cached_property
    def from_data(self) -> set[Tensor]:
        """The values, once all is repaired, that are made of what the inputs hold."""
        model = self._model
        return made_from(flow_of(model.nodes, Calls.of(model)), true_inputs(model))

    def extents(self, tensor: Tensor | None) -> list[Extent]:
        """Return a value's axes; none if its rank is not known."""
        if tensor is None:
            return []
        old, new = self.old.shape(tensor), self.new.shape(tensor)
        if old is None or new is None or len(old) != len(new):
            return []
        parts = self._parts.get(tensor) or [()] * len(old)
        return [
            Extent(a, b, within) if isinstance(a, int) and isinstance(b, int) else Extent(0, 0)
            for a, b, within in zip(old, new, parts, strict=True)
        ]

    def batches(self, tensor: Tensor) -> int:
        """Count how often the batch is among a value's dims."""
        return sum(p.factor.is_batch for parts in self._parts.get(tensor, ()) for p in parts)

    def hides_batch(self, tensor: Tensor) -> bool:
        """Whether a value's first dim stays 1, while a batch of 1 is folded into a later one."""
        first, *rest = self.extents(tensor) or [Extent(0, 0)]
        folded = [extent.batch for extent in rest if extent.batch and not extent.factor]
        return first == Extent(1, 1) and any(part.factor.old == 1 for part in folded)

    def values(self, tensor: Tensor | None) -> tuple[Array, Array] | None:
        """Return a small value at the old sizes and at the probes."""
        old, new = (facts.values.get(tensor) if tensor else None for facts in self.both)
        if not old or not new or old.count > _MAX_INTEGERS or old.fault():
            return None
        return old.array(), new.array()

    def cuts(self, node: Node, new: bool = False) -> list[tuple[int, ...]]:
        """Return a Slice's (axis, start, end, step) for each axis; none if they are not known."""
        rank, facts = len(self.extents(node.inputs[0])), self.both[new]
        bounds = slice_bounds(node, [facts.symbolic_value(tensor) for tensor in node.inputs])
        if not rank or not bounds or any(isinstance(n, str) for bound in bounds for n in bound):
            return []
        return [(axis % rank, *rest) for axis, *rest in bounds]

    def fits(self, node: Node) -> bool:
        """Whether a node can take its operands at the old sizes."""
        self.old.failures.pop(node, None)
        self.old.visit(node)
        return node not in self.old.failures

    def old_shape(self, node: Node) -> list[int]:
        """Return the old sizes of the result of a node that `fits`."""
        return [dim if isinstance(dim, int) else 0 for dim in self.old.shape(node.outputs[0]) or ()]

    def known(self, old: int, new: int) -> Extent | None:
        """Return the first axis that had these two sizes."""
        parts = self._by_sizes.get((old, new))
        return Extent(old, new, parts) if parts else None

    def state(self, tensor: Tensor, elem_type: int, extents: Sequence[Extent]) -> None:
        for facts, side in zip(self.both, (0, 1), strict=True):
            sizes = [extent.new if side else extent.old for extent in extents]
            shape = tuple(n or facts.unknown((tensor, i)) for i, n in enumerate(sizes))
            facts.types[tensor] = ValueType(elem_type, shape)
        self.place(tensor, [extent.parts for extent in extents])

    def place(self, tensor: Tensor, parts: list[tuple[Part, ...]]) -> None:
        self._parts[tensor] = parts
        for extent in self.extents(tensor):
            if extent.parts:
                self._by_sizes.setdefault((extent.old, extent.new), extent.parts)

    def adopt(self, tensor: Tensor, source: Tensor, with_values: bool = True) -> None:
        """Take in that one value is handed over as another."""
        for facts in self.both:
            if source in facts.types:
                facts.types[tensor] = facts.types[source]
            if with_values and source in facts.values:
                facts.learn(tensor, facts.values[source])
        self._parts[tensor] = self._parts.get(source, [])

    def observe(self, node: Node) -> None:
        """Take in a node that has no subgraph and calls no function."""
        for facts in self.both:
            facts.visit(node)
            self._compute(facts, node)
        for tensor in node.outputs:
            if tensor.name:
                self._fall_back_on_declaration(node, tensor)
                self._trace(node, tensor)

    def _compute(self, facts: Facts, node: Node) -> None:
        output = node.outputs[0] if node.outputs else None
        if output is None or output in facts.values or node in facts.failures:
            return
        if data := facts.static_value(output):
            facts.learn(output, data)
            return
        known = {t: facts.values[t] for t in reads(node) if t in facts.values}
        shape = facts.static_shape(output)
        if shape is None or len(known) < len(set(reads(node))):
            return
        element = ELEMENT_TYPES.get(facts.types[output].elem_type)
        most = _MAX_FLOATS if element is None or element.is_float else _MAX_INTEGERS
        if math.prod(shape) > most or any(data.count > _MAX_INTEGERS for data in known.values()):
            return
        if node.standard_op == "Identity":
            facts.learn(output, known[node.inputs[0]])
        elif not facts.calls.unpredictable(node, facts.opset):
            with suppress(Error, TooLarge):
                results = self._evaluator.evaluate([node], known, facts.opsets, [], 1 << 24)
                for tensor, result in zip(
                    (t for t in node.outputs if t.name), results, strict=True
                ):
                    if result:
                        facts.learn(tensor, result)

    def _fall_back_on_declaration(self, node: Node, tensor: Tensor) -> None:
        """An unknown operator is taken to keep the axes that it shares with its first input."""
        declared = tensor.value_type
        if node.standard_op or not declared or declared.shape is None:
            return
        if self.old.static_shape(tensor) and self.old.types[tensor] != declared:
            return
        first, extents = self.extents(node.input(0)), []
        for axis, dim in enumerate(declared.shape):
            size = dim if isinstance(dim, int) and is_size(dim) else self.symbols.get(dim, 0)
            is_shared = axis < len(first) and first[axis].old == size
            extents.append(first[axis] if is_shared else Extent(size, size))
        if self.new.static_shape(tensor) in (None, self.old.static_shape(tensor)):
            self.state(tensor, declared.elem_type, extents)

    def _trace(self, node: Node, tensor: Tensor) -> None:
        self._parts.pop(tensor, None)
        ours = self.extents(tensor)
        if all(extent.old == extent.new for extent in ours):
            return
        sources = [self.extents(source) for source in node.inputs]
        if node.standard_op == "Transpose" and sources[0]:
            order = node.attrs.get("perm", range(len(ours))[::-1])
            sources = [[sources[0][axis] for axis in order]]
        self.place(tensor, [self._parts_of(e, i - len(ours), sources) for i, e in enumerate(ours)])

    def _parts_of(self, ours: Extent, axis: int, sources: list[list[Extent]]) -> tuple[Part, ...]:
        if ours.old == ours.new:
            return ()
        aligned = [source[axis] for source in sources if len(source) >= -axis]
        for other in (*aligned, *(extent for source in sources for extent in source)):
            if other[:2] == ours[:2]:
                return other.parts
        for other in aligned:
            # Batches that are put end to end, or taken apart again, stay batches.
            if (batch := other.batch) and ours.old * growth([batch]) == ours.new:
                outer = max(batch.outer * ours.old // other.old, 1)
                return (batch._replace(outer=outer),)
        if not any(other.parts for other in aligned) and (seen := self.known(*ours[:2])):
            return seen.parts
        return Extent.of(Factor(ours.old, ours.new)).parts if ours.old else ()
