"""Giving a value that was made for the old sizes the new ones: masks, states and tables."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from textir.analysis.sizes.algebra import Term, is_variable, variables
from textir.analysis.sizes.layout_rules import slice_bounds
from textir.errors import quoted
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.operators.traits import VIEWS
from textir.passes.following.building import Entry, RepairBuilder
from textir.passes.following.choices import KEEP, Stuck
from textir.passes.following.patterns import continued, is_uniform
from textir.passes.following.ties import STRETCHING, tied_axes

#: What each of a value's stale axes must become.
Wanted = dict[int, Term]
#: The operand that says how large the result is.
SIZED_BY = {"ConstantOfShape": 0, "Expand": 1, "Tile": 1, "Range": 1}
_MAX_DEPTH = 100


class Grower:
    """The stale value stays for its other readers. `visit` repairs and adds a node."""

    def __init__(self, builder: RepairBuilder, visit: Callable[[Node], None]) -> None:
        self._build, self._tracker, self._visit = builder, builder.tracker, visit
        self._depth = 0

    def tie(self, node: Node, result: Wanted | None = None) -> bool:
        """Grow each operand's axes to those that they are tied to, or to the `result`'s.

        Return False, with nothing changed, if an axis of the result is tied to none.
        """
        shapes = list(map(self._tracker.dims, node.inputs))
        ties = tied_axes(node, list(map(len, shapes)))
        axes = [
            list(zip(range(-1, -len(shape) - 1, -1), labels[::-1], strict=False))
            for shape, labels in zip(shapes, ties, strict=False)
        ]
        found = [(label, shapes[s][a]) for s, pairs in enumerate(axes) for a, label in pairs]
        found.sort(key=lambda pair: (self._tracker.follows(pair[1]), len(variables(pair[1]))))
        sizes = dict(found)
        if result and not result.keys() <= sizes.keys():
            return False
        sizes.update((result or {}).items())
        for slot, pairs in enumerate(axes):
            wanted = {axis: sizes[label] for axis, label in pairs if label is not None}
            self.operand(node, slot, wanted, not result and node.op in STRETCHING)
        return True

    def operand(self, node: Node, slot: int, wanted: Wanted, broadcasts: bool = False) -> None:
        """If the node `broadcasts` the operand, a size of 1 will do."""
        if tensor := node.input(slot):
            self._build.replace(node, slot, self.grown(tensor, wanted, broadcasts))

    def grown(self, tensor: Tensor, wanted: Wanted, broadcasts: bool = False) -> Tensor:
        dims, made = self._tracker.dims(tensor), self._build.frame.made
        stale = {
            axis % len(dims): size
            for axis, size in wanted.items()
            if -len(dims) <= axis < len(dims)
            and self._must_grow(tensor, dims[axis], size)
            and not (broadcasts and self._tracker.old(size) == 1)
        }
        if stale and (key := (id(tensor), *stale.items(), broadcasts)) not in made:
            made[key] = self._grow(tensor, stale, broadcasts)
        return made[key] if stale else tensor

    def _must_grow(self, tensor: Tensor, dim: Term, size: Term) -> bool:
        """A constant may be as long as it has to be, and still be laid out for the old sizes."""
        tracker = self._tracker
        is_made = dim == tracker.old(size) and tensor not in tracker.from_data
        return tracker.is_stale(dim, size) or (is_made and tracker.has_moved(size))

    def _grow(self, tensor: Tensor, wanted: Wanted, broadcasts: bool) -> Tensor:
        build, tracker = self._build, self._tracker
        if any(tensor is other for other in build.model.inputs) and not build.stored(tensor):
            need = f"also needs the input {quoted(tensor.name)} freed"
            raise Stuck(build.node, self._clash(tensor, wanted) or need, True)
        values = build.array(tensor)
        lengths = {axis: size for axis, size in wanted.items() if not tracker.has_batch(size)}
        if values is None:
            is_filled = tensor.producer and tensor.producer.op in ("Expand", "ConstantOfShape")
            if remade := self._remade(tensor, wanted if is_filled else lengths):
                return self.grown(remade, wanted, broadcasts)
            # A run shows whether the rows of a computed value are alike.
            even = {a: size for a, size in wanted.items() if a not in lengths and is_variable(size)}
        else:
            even = {axis: size for axis, size in wanted.items() if is_uniform(values, axis)}
        if even:
            row = self.grown(build.first_row(tensor, *even), _without(wanted, even))
            shape = [even.get(axis, 1) for axis in range(len(tracker.dims(tensor)))]
            name = f"{tensor.name}_expanded"
            return row if broadcasts else build.emit("Expand", row, build.joined(shape), name=name)
        # Integers may count the rows, to pick from each. A run shows whether they do.
        if values is not None and (lengths == wanted or values.dtype.kind == "i"):
            if more := continued(build, tensor, wanted):
                return more
        for axis, size in wanted.items():
            if size in tracker.layouts and (values is not None or axis not in lengths):
                return self.grown(self._in_parts(tensor, axis, wanted), _without(wanted, {axis: 0}))
        if values is None and not tracker.layouts.keys().isdisjoint(wanted.values()):
            if (computed := tracker.evaluated(tensor)) is not None:  # its parts can be taken then
                return self.grown(build.constant(computed, tensor), wanted, broadcasts)
        return self._cut(tensor, wanted)

    def _clash(self, tensor: Tensor, wanted: Wanted) -> str:
        """Say that an axis of some data does change, but to another size than is wanted."""
        tracker = self._tracker
        for axis, size in wanted.items() if tensor in tracker.from_data else ():
            if tracker.follows(dim := tracker.dims(tensor)[axis]):
                place = f"axis {axis} of {quoted(tensor.name)}"
                return f"needs {tracker.pinned(size)} in {place}, not {tracker.pinned(dim)}"
        return ""

    def _in_parts(self, tensor: Tensor, axis: int, wanted: Wanted) -> Tensor:
        """Grow an axis that several were merged or joined into, as those."""
        build, tracker, size = self._build, self._tracker, wanted[axis]
        (parts, is_sum), values = tracker.layouts[size], build.array(tensor)
        olds, dims = list(map(tracker.old, parts)), tracker.dims(tensor)
        if is_sum and values is None:
            return self._cut(tensor, {axis: size})
        if is_sum and values is not None:
            pieces = np.split(values, list(accumulate(olds[:-1])), axis)
            pairs = zip(pieces, parts, strict=True)
            grown = [
                self.grown(build.constant(v, tensor), wanted | {axis: part}) for v, part in pairs
            ]
            return build.emit("Concat", *grown, name=tensor.name, axis=axis)
        shape = [*dims[:axis], *olds, *dims[axis + 1 :]]
        if values is None:
            apart = build.emit("Reshape", tensor, build.joined(shape))
        else:
            apart = build.constant(values.reshape(shape), tensor)
        dims[axis], apart = size, self.grown(apart, dict(enumerate(parts, axis)))
        return build.emit("Reshape", apart, build.joined(dims), name=tensor.name)

    def _cut(self, tensor: Tensor, wanted: Wanted) -> Tensor:
        """A table with a row for each position serves any length up to its own."""
        build, tracker, table = self._build, self._tracker, quoted(self._build.source(tensor).name)
        if clash := self._clash(tensor, wanted):
            raise Stuck(build.node, clash)
        for size in wanted.values():
            old = tracker.old(size)
            if tracker.has_batch(size):
                raise Stuck(build.node, f"reads {table}, which differs from row to row")
            is_input = any(size == dim.variable for dim in tracker.change.lengths)
            is_longer = tracker.change.pinned.get(size, 0) > old
            if tensor in tracker.from_data or not is_input or is_longer:
                raise Stuck(build.node, f"reads {table}, which has values for just {old} positions")
            build.warnings.append(f"{table} is cut to {size}, which must be at most {old}")
        if math.prod(tracker.old_dims(tensor)[max(wanted) + 1 :]) == 1:  # a window, or a picture
            claim = "has a value for each old position, and can only be cut"
            build.choices.way(build.node, build.source(tensor), claim, ["cut"])
        ends = build.joined(list(wanted.values()))
        return build.emit("Slice", tensor, [0] * len(wanted), ends, list(wanted))

    def _remade(self, tensor: Tensor, wanted: Wanted) -> Tensor | None:
        """Compute a value again, from grown operands. Return None if its operator is not known."""
        node, build, tracker = tensor.producer, self._build, self._tracker
        if not (wanted and node and node.standard_op and len(node.outputs) == 1) or node.bodies():
            return None
        if self._depth > _MAX_DEPTH or not node.inputs:
            return None
        first, ours = tracker.old_dims(node.inputs[0]), tracker.old_dims(tensor)
        source = from_end = {axis - len(ours): size for axis, size in wanted.items()}
        if node.op in VIEWS:
            places = {(math.prod(first[:i]), size): i for i, size in enumerate(first)}
            source = {places.get((math.prod(ours[:i]), ours[i]), -1): s for i, s in wanted.items()}
        is_alike = -1 not in source if node.op in VIEWS else first == ours and node.op != "Concat"
        twin = node.copy(node.inputs, [Variable(build.frame.namer.fresh(tensor.name))])
        twin.name, twin.origin = "", None
        self._depth += 1
        is_tied = self.tie(twin, from_end)
        is_known = is_alike or node.op in (*SIZED_BY, "Slice")
        if not is_tied and is_known and node.op not in ("Range", "ConstantOfShape"):
            self.operand(twin, 0, source)
        self._depth -= 1
        if not (is_tied or is_known):
            twin.inputs = []
            return None
        self.resize(twin, from_end)
        self._visit(twin)
        build.repairs.pop(twin, None)
        if any(tracker.is_stale(tracker.dims(twin.outputs[0])[a], s) for a, s in wanted.items()):
            raise Stuck(build.node, f"reads {quoted(tensor.name)}, whose size is fixed")
        return twin.outputs[0]

    def resize(self, node: Node, wanted: Wanted) -> None:
        """Change the operand that says how large a node's result is. Axes count from the end."""
        build, tracker, source = self._build, self._tracker, self._tracker.dims(node.inputs[0])
        changes: dict[int, Entry] = {}
        if node.op == "Range":
            start, _, step = map(tracker.constant, node.inputs)
            if start is not None and step is not None and (start * step < 0 or step % 1):
                claim = "has a start or a step that may depend on the old size"
                build.choices.way(node, node.inputs[2], claim, [KEEP])
            count = build.count(wanted[-1], tracker.before.types[node.inputs[0]].elem_type)
            limit = build.emit("Add", node.inputs[0], build.emit("Mul", count, node.inputs[2]))
            build.replace(node, 1, limit)
        elif (slot := SIZED_BY.get(node.op)) is not None:
            entries = tracker.entries(node.inputs[slot])
            for axis, size in wanted.items():
                if -axis <= len(entries) and tracker.is_stale(entries[axis], size):
                    is_whole = slot and -axis <= len(source) and tracker.follows(source[axis])
                    changes[len(entries) + axis] = 1 if is_whole else size
            build.set_entries(node, slot, changes, "shape")
        elif node.op == "Slice" and node.input(2):
            cuts = slice_bounds(node, list(map(tracker.before.symbolic_value, node.inputs)))
            for index, (axis, start, _, step) in enumerate(cuts or ()):
                length = wanted.get(axis % len(source) - len(source))
                if length and step == 1 and start >= 0 and not tracker.follows(source[axis]):
                    changes[index] = length + start
            build.set_entries(node, 2, changes, "ends")


def _without(wanted: Wanted, done: Wanted) -> Wanted:
    return {axis: size for axis, size in wanted.items() if axis not in done}
