"""Each value's dims in terms of the sizes that change, and what those were before."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from textir.analysis.calls import Calls
from textir.analysis.describe import inference_gist
from textir.analysis.sizes.algebra import (
    Term,
    is_unnamed,
    is_variable,
    product,
    size_of_atom,
    substitute,
    terms_of,
    variables,
)
from textir.analysis.sizes.facts import Facts
from textir.errors import Error
from textir.ir.contents import opset_versions
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import ancestors
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import reads
from textir.operators.traits import CASTS, MEASURING, MOVING, VIEWS, is_custom
from textir.passes.following.changes import InputChange
from textir.runtime.evaluate import Evaluator, TooLarge

#: Indices and masks of up to this many elements are worked out; floats only if they may be scales.
_MAX_INTEGERS, _MAX_FLOATS = 1 << 16, 16
_MAX_EVALUATED_BYTES = 1 << 24


class AxisLayout(NamedTuple):
    """What the algebra forgets of a size: the order of its factors, or of the pieces of a sum."""

    parts: tuple[Term, ...]
    is_sum: bool = False


class Tracker:
    """The facts with the old sizes, and with variables in their place, taken in node by node."""

    def __init__(self, model: Graph, change: InputChange, evaluator: Evaluator) -> None:
        self.before, self.after = self.both = [
            Facts(model, model, fitting=True, calls=Calls(())) for _ in range(2)
        ]
        for function in model.functions:
            for facts in self.both:
                facts.opsets.update(opset_versions(function) | facts.opsets)
        self.change, self._evaluator = change, evaluator
        self._old_sizes = dict(change.old_sizes)
        self._changing: set[str] = {dim.variable for dim in change.dims}
        #: The values that are made of what the inputs hold.
        self.from_data: set[Tensor] = set(change.shapes)
        #: The values that are read off shapes alone, and so are right at any size.
        self.measured: set[Tensor] = set()
        #: The layout that each size had when it was last read, and those of each value's dims.
        self.layouts: dict[Term, AxisLayout] = {}
        self._layouts_of: dict[Tensor, dict[Term, AxisLayout]] = {}
        #: For each piece that a Reshape has cut out of a size, that size.
        self.wholes: dict[Term, Term] = {}

    def old(self, size: Term) -> int:
        """Return what a size was, or 0 if that is not known."""
        number = self._old_sizes.get(size) or substitute(size, self._old_sizes)
        return number if isinstance(number, int) else 0

    def probe(self, size: Term) -> Term:
        return substitute(size, self.change.probes[0])

    def pinned(self, size: Term) -> Term:
        return substitute(size, self.change.pinned)

    def follows(self, size: Term) -> bool:
        return not self._changing.isdisjoint(variables(size))

    def has_batch(self, size: Term) -> bool:
        return bool(self.change.batch and str(self.change.batch.variable) in variables(size))

    def is_length(self, size: Term) -> bool:
        """Whether a size changes, and not with the batch."""
        return self.follows(size) and not self.has_batch(size)

    def is_stale(self, size: Term, wanted: Term) -> bool:
        """Whether a size was the `wanted` one, and does not change with it."""
        if self._changing.isdisjoint(variables(wanted) - variables(size)) or is_unnamed(size):
            return False
        if is_unnamed(wanted) and self.follows(size):  # nothing says that they part
            return False
        return self.old(size) == self.old(wanted) and self.probe(size) != self.probe(wanted)

    def has_moved(self, size: Term) -> bool:
        """Whether a size or a part of it changes. A picture that is turned keeps its area."""
        parts = self.layouts[size].parts if size in self.layouts else ()
        inner = (part for part in parts if part != size and self.follows(part))
        return self.probe(size) != self.old(size) or any(map(self.has_moved, inner))

    def dims(self, tensor: Tensor | None) -> list[Any]:
        """Return a value's dims; none if its rank is not known."""
        return list(self.after.shape(tensor) or ()) if tensor else []

    def old_dims(self, tensor: Tensor | None) -> list[int]:
        return [self.old(dim) for dim in self.dims(tensor)]

    def old_result(self, node: Node) -> list[int]:
        shape = self.before.shape(node.outputs[0]) or ()
        return [dim if isinstance(dim, int) else 0 for dim in shape]

    def factors(self, size: Term) -> tuple[Term, ...]:
        layout = self.layouts.get(size)
        return layout.parts if layout and not layout.is_sum else (size,)

    def merge(self, dims: Sequence[Term]) -> None:
        """Take in that these dims become one."""
        parts = tuple(factor for dim in dims for factor in self.factors(dim) if factor != 1)
        if len(parts) > 1 and self.follows(size := product(dims)):
            self.layouts[size] = AxisLayout(parts)

    def rows(self, tensor: Tensor) -> list[tuple[int, int]]:
        """Return each axis that has the batch, with the old size of what comes before it there."""
        self.layouts |= self._layouts_of.get(tensor, {})
        return [
            (axis, math.prod(map(self.old, self.factors(dim)[:index])))
            for axis, dim in enumerate(self.dims(tensor))
            for index, factor in enumerate(self.factors(dim))
            if self.has_batch(factor)
        ]

    def hides_batch(self, tensor: Tensor) -> bool:
        """Whether a value's first dim stays 1, while a batch of 1 is folded into a later one."""
        dims, batch = self.dims(tensor), self.change.batch
        is_folded = any(self.has_batch(dim) and not is_variable(dim) for dim in dims)
        return bool(batch and batch.old == 1 and is_folded and dims[0] == 1)

    def entries(self, tensor: Tensor | None) -> list[Any]:
        """Return a short list of integers in terms of sizes; none if they were not known before."""
        known = self.after.entries_or_atoms(tensor) if tensor in self.before.values else None
        return [] if known is None else list(known.flat)

    def constant(self, tensor: Tensor | None) -> Array | None:
        """Return a value of moderate size that is the same at any sizes."""
        data = self.after.values.get(tensor) if tensor else None
        return data.array() if data and data.count <= _MAX_INTEGERS and not data.fault() else None

    def evaluated(self, tensor: Tensor) -> Array | None:
        """Return a value that is computed from constants alone."""
        nodes, values = ancestors([tensor], self.after.values)
        known = {t: self.after.values[t] for t in values if t in self.after.values}
        steps = [n for t in self.after.types if (n := t.producer) in nodes and t is n.outputs[0]]
        if any(t.name and not t.writers for t in values - known.keys()) or len(steps) < len(nodes):
            return None
        with suppress(Error, TooLarge):
            if steps and not any(
                self.after.calls.unpredictable(n, self.after.opset) for n in steps
            ):
                found = self._evaluator.evaluate(
                    steps, known, self.after.opsets, [], _MAX_EVALUATED_BYTES
                )
                data = found[[t for t in steps[-1].outputs if t.name].index(tensor)]
                return data.array() if data else None
        return None

    def fits(self, node: Node) -> bool:
        """Whether a node, which is to be repaired next, can take its operands at the old sizes."""
        for tensor in reversed(node.inputs):
            self.layouts |= self._layouts_of.get(tensor, {})
        self.before.refresh(node)
        return node not in self.before.failures

    def fault(self, node: Node) -> str:
        """Return why a node cannot take the new sizes, if it cannot."""
        for demand in self.after.demands.get(node, ()):
            if demand.is_enforced and not self._changing.isdisjoint(demand.variables):
                if all(demand.holds(probe) is False for probe in self.change.probes):
                    return f"{demand}{self.change.describe_pinned(demand.variables)}"
        return inference_gist(self.after.failures[node]) if node in self.after.failures else ""

    def possible_tie(self, node: Node) -> tuple[Term, Term] | None:
        """Return a free dim of an input, and a size that it meets at a node and was equal to."""
        met = [dim for tensor in node.inputs for dim in self.dims(tensor)]
        met = [d for d in met if variables(d) and not (self.has_batch(d) or is_unnamed(d))]
        for shape in reversed(self.change.shapes.values()):
            free = [d for d in shape if is_variable(d) and d in met and d not in self.change.pinned]
            for dim, size in ((dim, size) for dim in free for size in met if size not in shape):
                if self.old(size) == self.old(dim) and str(dim) not in variables(size):
                    if self.follows(size) or self.follows(dim):
                        return dim, size
        return None

    def state(self, tensor: Tensor, elem_type: int, dims: Sequence[Term]) -> None:
        self.before.settle(tensor, ValueType(elem_type, tuple(self.old(d) or None for d in dims)))
        self.after.types[tensor] = ValueType(elem_type, tuple(dims))
        self._layouts_of[tensor] = {dim: self.layouts[dim] for dim in dims if dim in self.layouts}

    def adopt(self, tensor: Tensor, source: Tensor, with_values: int = 2) -> None:
        """Take in that one value is handed over as another: with its content in so many facts."""
        for index, facts in enumerate(self.both):
            facts.hand_over(source, tensor, with_content=index < with_values)
        self._layouts_of[tensor] = self._layouts_of.get(source, {})
        if source in self.from_data or not with_values:
            self.from_data.add(tensor)

    def observe(self, node: Node) -> None:
        """Take in a node that calls no function."""
        for facts in self.both:
            facts.refresh(node)
        self._compute(node)
        if node.standard_op not in MEASURING and not self.from_data.isdisjoint(reads(node)):
            self.from_data.update(tensor for tensor in node.outputs if tensor.name)
        is_relayed = node.op in MOVING | CASTS and node.input(0) in self.measured
        if node.standard_op in MEASURING or (is_relayed and node.op != "Concat"):
            self.measured.update(node.outputs)
        for tensor in node.outputs:
            if known := self.after.types.get(tensor):
                dims = self._settled_dims(node, tensor)
                self.after.types[tensor] = known.with_shape(dims) if dims else known
                for axis, dim in enumerate(dims):
                    self._lay_out(node, axis, dim)
                self._layouts_of[tensor] = {d: self.layouts[d] for d in dims if d in self.layouts}

    def _compute(self, node: Node) -> None:
        before, operands = self.before, set(reads(node))
        for facts in self.both:
            for tensor in node.outputs:
                if tensor not in facts.values and (data := facts.static_value(tensor)):
                    facts.learn(tensor, data)
        results = [tensor for tensor in node.outputs if tensor.name]
        if not results or results[0] in before.values or not operands <= before.values.keys():
            return
        known, shape = {t: before.values[t] for t in operands}, before.static_shape(results[0])
        if shape is None or before.calls.unpredictable(node, before.opset):
            return
        element = ELEMENT_TYPES.get(before.types[results[0]].elem_type)
        most = _MAX_FLOATS if element is None or element.is_float else _MAX_INTEGERS
        if math.prod(shape) > most or any(data.count > _MAX_INTEGERS for data in known.values()):
            return
        with suppress(Error, TooLarge):
            found = self._evaluator.evaluate([node], known, before.opsets, [], _MAX_EVALUATED_BYTES)
            for tensor, value in zip(results, found, strict=True):
                for facts in self.both if value else ():
                    if value and operands <= facts.values.keys():
                        facts.learn(tensor, value)

    def _settled_dims(self, node: Node, tensor: Tensor) -> list[Term]:
        dims, olds = self.dims(tensor), self.before.shape(tensor) or ()
        if tensor.shape and (is_custom(node) or not (node.standard_op or dims)):
            # An unknown operator is taken to keep the axes that it shares with its first input.
            first = dict(enumerate(self.dims(node.input(0))))
            dims = [self.after.unknown((tensor, axis)) for axis in range(len(tensor.shape))]
            for axis, dim in enumerate(tensor.shape):
                size = dim if isinstance(dim, int) else self.change.labels.get(dim, dims[axis])
                dims[axis] = first[axis] if self.old(first.get(axis, 0)) == size else size
            self.state(tensor, tensor.elem_type, dims)
        for dim, old in zip(dims, olds, strict=False):
            if is_variable(dim) and isinstance(old, int) and dim not in self._old_sizes:
                self._old_sizes[dim] = old  # it follows in a way that the algebra cannot say
                self._changing.add(dim)
        return [self._plain(dim) for dim in dims]

    def _plain(self, size: Term) -> Term:
        """Take each minimum, maximum and broadcast to be the operand that it was before."""
        chosen: dict[Any, Term] = {}
        for atom in (atom for monomial, _ in terms_of(size) for atom in monomial):
            if atom.op in ("min", "max", "broadcast"):
                points = self._old_sizes, self._old_sizes | self.change.pinned
                whole = size_of_atom(atom)
                for operand in reversed(atom.operands):  # the shortest expression wins
                    if all(substitute(operand, p) == substitute(whole, p) for p in points):
                        chosen[atom] = self._plain(operand)
        return substitute(size, chosen) if chosen else size

    def _lay_out(self, node: Node, axis: int, size: Term) -> None:
        shapes = list(map(self.dims, node.inputs))
        if not self.follows(size) or node.op in VIEWS or any(size in dims for dims in shapes):
            return
        given = [dims[axis] for dims in shapes if axis < len(dims)]
        for other in filter(self.has_batch, given[:1]):
            # Batches that are put end to end, or taken apart again, stay batches.
            first, *rest = factors = self.factors(other)
            count, rest = (first, rest) if isinstance(first, int) else (1, list(factors))
            if isinstance(times := size * count // other, int) and not is_variable(size):
                self.layouts[size] = AxisLayout((times, *rest))
                return
        if node.standard_op == "Concat" and sum(given) == size:
            self.layouts[size] = AxisLayout(tuple(given), is_sum=True)
