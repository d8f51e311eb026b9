"""For each operator that can hold an old size, how it comes to follow the new one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import Term, is_unnamed, is_variable, variables
from textir.analysis.sizes.layout_rules import OPEN_ENDS, slice_bounds
from textir.ir.dtypes import INT64
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.operators.traits import CONVOLUTIONS, RECURRENT, Role, role
from textir.passes.following.building import Entry, RepairBuilder
from textir.passes.following.choices import Stuck
from textir.passes.following.growing import SIZED_BY, Grower
from textir.passes.following.numbers import EVERYDAY, SizeNumbers
from textir.passes.following.placing import Regrouping
from textir.passes.following.windows import WindowRepairer


class Repairer:
    """Each method looks at one node, whose operands already follow."""

    def __init__(self, builder: RepairBuilder, grower: Grower, numbers: SizeNumbers) -> None:
        self._build, self._grow, self._numbers = builder, grower, numbers
        self._tracker, self._choices = builder.tracker, builder.choices
        #: What a place on an axis may stand for, so that all who use it get the same answer.
        self._places: dict[tuple[str, Term, int], list[Term]] = {}
        windows = WindowRepairer(builder)
        self._rules: dict[str, Callable[[Node, list[Term]], list[Term] | None]] = {
            **dict.fromkeys(RECURRENT, self._recurrent),
            **dict.fromkeys(SIZED_BY, self._generator),
            **dict.fromkeys(("Gather", "GatherND", "ScatterND"), self._lookup),
            **dict.fromkeys(("GatherElements", "ScatterElements"), self._elements),
            **dict.fromkeys(("AveragePool", "MaxPool", "LpPool", *CONVOLUTIONS), windows.window),
            **dict.fromkeys(("Reshape", "Flatten"), self._reshape),
            "Pad": windows.pad,
            "Resize": self._resize,
            "Slice": self._slice,
            "Split": self._split,
            "Squeeze": self._squeeze,
        }

    def repair(self, node: Node) -> list[Term] | None:
        """Return the dims of the result, if they are known better than inference knows them."""
        if not (node.inputs and node.standard_op):
            return None
        self._numbers.repair(node)
        dims = self._rules.get(node.op, self._sized)(node, self._tracker.dims(node.inputs[0]))
        self._grow.tie(node)
        return dims

    def _length(self, old: int, axis: int, like: Term = 0) -> Term | None:
        """Return a length that was this number: best of the variables of `like`, at this axis."""
        seen = self._numbers.seen.get(old, {})
        fitting = [size for size in seen if variables(size) == variables(like) or like == 0]
        return min(fitting, key=lambda size: seen[size] != axis, default=None)

    def _recurrent(self, node: Node, source: list[Term]) -> None:
        lengths = self._build.array(node.inputs[4]) if node.input(4) else None
        if lengths is not None and any(map(self._tracker.follows, source)):
            if (lengths == self._tracker.old(source[node.attrs.get("layout", 0)])).all():
                self._build.replace(node, 4, Variable.empty(), f"lengths {lengths.tolist()}")

    def _squeeze(self, node: Node, source: list[Term]) -> None:
        """Without axes, it would also remove a freed dim whenever that is 1."""
        if node.input(1) or "axes" in node.attrs or not any(map(self._tracker.follows, source)):
            return
        axes = [axis for axis, dim in enumerate(source) if self._tracker.old(dim) == 1]
        self._build.repairs[node] = "no axes"
        if not axes:
            node.op, node.inputs = "Identity", node.inputs[:1]
        elif self._build.model.opset < 13:
            node.attrs["axes"] = axes
        else:
            node.inputs = [node.inputs[0], self._build.constant(axes)]

    def _generator(self, node: Node, source: list[Term]) -> None:
        """A node that reads the result may grow it later. If none does, the doubt stays."""
        tracker, slot = self._tracker, SIZED_BY[node.op]
        entries = tracker.entries(node.inputs[slot])
        if node.op == "Expand":
            self._grow.operand(node, 0, dict(enumerate(entries, -len(entries))), broadcasts=True)
            source = tracker.dims(node.inputs[0])
            pairs = enumerate(zip(entries[::-1], source[::-1], strict=False), 1)
            stale = [i for i, (entry, dim) in pairs if entry != 1 and tracker.is_stale(entry, dim)]
            self._build.set_entries(node, 1, {len(entries) - i: 1 for i in stale}, "shape")
            entries = tracker.entries(node.inputs[1])
        elif node.op == "Range":
            is_fixed = all(tensor in tracker.after.values for tensor in node.inputs)
            entries = self._tracker.old_result(node) if is_fixed else []
        given, wanted = [1] * len(entries) + (source if node.op in ("Expand", "Tile") else []), {}
        for axis, entry in enumerate(entries, -len(entries)):
            if isinstance(entry, int) and entry > 1 and given[axis] == 1:
                if (size := self._length(entry, axis)) and is_variable(size):
                    wanted[axis] = size
        adapted = [wanted.get(axis, entry) for axis, entry in enumerate(entries, -len(entries))]
        if (
            wanted
            and node.inputs[slot] not in tracker.measured
            and self._choices.ask(node, slot, entries, [adapted])
        ):
            self._grow.resize(node, wanted)

    def _sized(self, node: Node, source: list[Term]) -> None:
        """Any other operator may be given a length too, as TopK and OneHot are."""
        like: Term = 0
        if source and node.op in ("DFT", "TopK"):  # of a square, the side that it works along
            (axis,) = self._tracker.entries(node.input(2)) or [node.attrs.get("axis", -1)]
            like = source[axis]
        for slot in range(len(node.inputs)):
            entries = (
                self._tracker.entries(node.inputs[slot]) if role(node, slot) is Role.SIZE else []
            )
            changes: dict[int, Entry] = {}
            for index, entry in enumerate(entries):
                place = index - len(entries)
                size = entry != 1 and (
                    self._length(entry, place, like) or self._length(entry, place)
                )
                if size and (size in source or is_variable(size)):
                    changes[index] = size
            adapted = [changes.get(index, entry) for index, entry in enumerate(entries)]
            if changes and self._choices.ask(node, slot, entries, [adapted]):
                self._build.set_entries(node, slot, changes, "sizes")

    def _reshape(self, node: Node, source: list[Term]) -> list[Term] | None:
        tracker, sizes = self._tracker, self._tracker.old_result(node)
        if not any(map(tracker.follows, source)):
            return None
        if node.op == "Flatten":
            axis = node.attrs.get("axis", 1)
            for dims in source[:axis], source[axis:]:
                tracker.merge(dims)
            return None
        self._build.require("Reshape")
        target = tracker.entries(node.input(1))
        may_copy = 0 not in target or not node.attrs.get("allowzero")
        changes: dict[int, Entry] = {}
        result = None
        if target and len(sizes) == len(target) and all([*sizes, *map(tracker.old, source)]):
            target = [source[i] if n == 0 and may_copy else n for i, n in enumerate(target)]
            result = Regrouping(node, tracker, sizes, target).dims(self._choices)
            for axis, (entry, size) in enumerate(zip(target, result, strict=True)):
                if entry == -1 or is_unnamed(entry) or tracker.probe(entry) == tracker.probe(size):
                    continue
                if may_copy and source[axis : axis + 1] == [size]:
                    changes[axis] = 0
                else:
                    changes[axis] = size if -1 in (*target, *changes.values()) else -1
        else:  # some size depends on the data, but the leading dims can still be told
            for axis, (entry, dim) in enumerate(zip(target, source, strict=False)):
                if may_copy and axis == len(changes) and tracker.is_stale(entry, dim):
                    changes[axis] = 0
        if 0 in changes.values():
            node.attrs.pop("allowzero", None)
        self._build.set_entries(node, 1, changes, "target")
        return result

    def _resize(self, node: Node, source: list[Term]) -> None:
        """Its sizes may be another value's, or in proportion to its operand's, or meant to stay."""
        tracker, entries = self._tracker, self._tracker.entries(node.input(3)) if source else []
        sure: dict[int, Entry] = {}
        unsure: dict[int, Term] = {}
        axes = [axis % len(source) for axis in node.attrs.get("axes", range(len(source)))]
        scales = tracker.constant(node.input(2) or node.input(1)) if not entries else None
        for axis, scale in zip(axes, () if scales is None else scales.tolist(), strict=False):
            if tracker.follows(source[axis]) and round(scale * 120, 3) % 1:  # as 224/300 is
                self._choices.ask(node, None, f"the scale {scale:g}", [])
        for index, (axis, entry) in enumerate(zip(axes, entries, strict=False)):
            dim, is_image = source[axis], axis >= len(source) - 2
            if not isinstance(entry, int) or not tracker.old(dim):
                continue
            scaled = dim * entry // tracker.old(dim)
            if tracker.has_batch(dim):
                sure[index] = scaled
            elif tracker.follows(dim):
                unsure[index] = self._length(entry, axis - len(source), dim) or scaled
            elif is_image and entry != dim and (size := self._length(entry, axis - len(source))):
                unsure[index] = size
        adapted = [(sure | unsure).get(index, entry) for index, entry in enumerate(entries)]
        is_back = all(  # to the inputs' own size, as a segmentation's result is
            is_variable(size) and tracker.follows(source[axes[i]]) and source[axes[i]] != size
            for i, size in unsure.items()
        )
        if unsure and is_back:
            sure |= {} if self._choices.guess(str(entries), 2) else unsure
        elif unsure and self._choices.ask(node, 3, entries, [adapted]):
            sure |= unsure
        self._build.set_entries(node, 3, sure, "sizes")

    def _position(self, node: Node, slot: int, size: Term, place: int) -> Term | None:
        """Return what a place on a changing axis becomes, unless it stays."""
        tracker, old = self._tracker, self._tracker.old(size)
        if tracker.has_batch(size):
            first = tracker.factors(size)[0]
            is_between = isinstance(first, int) and place % (old // first) == 0
            return size * place // old if is_between else None
        parts, is_sum = tracker.layouts.get(size, ((), False))
        for count in range(1, len(parts) if is_sum else 0):
            if tracker.old(seam := sum(parts[:count])) == abs(place) and place > 0:
                return seam if tracker.follows(seam) else None
        ways = [size - (old - place)] * (2 * place > old or place == old - 1 > 0)
        if abs(place) > 1 and (2 * abs(place) in (old, old - 1) or 3 * place in (old, 2 * old)):
            ways += [size * place // old if 2 * place != old - 1 else size // 2]
        elif place > EVERYDAY and any(place * n % old == 0 for n in (4, 10)):
            ways += [size * place // old]
        if 2 * -place > old > 2:
            ways += [old + place]
        length = self._length(place, 0, size) or self._length(place, 0)
        if length and node.op == "Slice" and (ways or (is_variable(length) and place > 1)):
            ways = [length, *(way for way in ways if way != length)]
        ways = self._places.setdefault((node.op, size, place), ways)
        chosen: Term | None = self._choices.ask(node, slot, place, ways) if ways else None
        return chosen

    def _slice(self, node: Node, source: list[Term]) -> None:
        tracker, build = self._tracker, self._build
        changes: list[dict[int, Entry]] = [{}, {}]
        cuts = slice_bounds(node, [None, *map(tracker.after.entries_or_atoms, node.inputs[1:])])
        for index, (axis, *places, step) in enumerate(cuts or () if source else ()):
            size, old = source[axis], tracker.old(source[axis])
            if step == 1 and self._is_centred(size, *places):
                start, end = (size - old) // 2 + places[0], (size - old) // 2 + places[1]
                ways = [[start, end], [places[0], size - places[0]]]
                if chosen := self._choices.ask(node, 2, places, ways):
                    changes[0][index], changes[1][index] = chosen
                continue
            for side, place in enumerate(places):
                if not (tracker.follows(size) and isinstance(place, int) and isinstance(step, int)):
                    continue
                is_beyond = tracker.has_batch(size) and old < place < OPEN_ENDS[0]
                if side and step > 0 and (place == old or is_beyond):
                    changes[side][index] = OPEN_ENDS[1]
                elif side and step < 0 and place == -old - 1:
                    changes[side][index] = -OPEN_ENDS[1]
                elif 0 < abs(place) < old + (step < 0 or place < 0):
                    if (moved := self._position(node, 1 + side, size, place)) is not None:
                        changes[side][index] = moved
        if "ends" in node.attrs and not changes[0] and {*changes[1].values()} == {OPEN_ENDS[1]}:
            build.repairs[node] = f"the fixed ends {node.attrs['ends']}"
            node.attrs["ends"] = [changes[1].get(i, e) for i, e in enumerate(node.attrs["ends"])]
        elif any(changes):
            build.require("Slice")
            build.set_entries(node, 1, changes[0], "starts")
            build.set_entries(node, 2, changes[1], "ends")
            for slot, tensor in enumerate(node.inputs[1:], 1):  # all bounds have one type
                build.replace(node, slot, build.cast(tensor, INT64) if tensor.name else tensor)

    def _is_centred(self, size: Term, start: Term, end: Term) -> bool:
        """Whether a cut may be a crop of a fixed size, as well as the removal of a border."""
        is_wide = isinstance(start, int) and isinstance(end, int) and 1 < start < end
        return self._tracker.is_length(size) and is_wide and start + end == self._tracker.old(size)

    def _split(self, node: Node, source: list[Term]) -> None:
        tracker, build = self._tracker, self._build
        size = source[node.attrs.get("axis", 0)] if source else 0
        sizes = tracker.entries(node.input(1)) or node.attrs.get("split", [])
        if not (sizes and all(isinstance(n, int) for n in sizes) and tracker.follows(size)):
            return
        parts, is_sum = tracker.layouts.get(size, ((), False))
        new = list(parts) if is_sum and list(map(tracker.old, parts)) == sizes else None
        if not new and len(set(sizes)) == 1 and (tracker.has_batch(size) or sizes[0] > 1):
            build.repairs[node] = f"the fixed sizes {sizes}"
            if node.input(1):
                build.replace(node, 1, Variable.empty())
            node.inputs = node.inputs[:1]
            node.attrs.pop("split", None)
            if build.model.opset >= 18:
                node.attrs["num_outputs"] = len(sizes)
            return
        if not node.input(1):
            raise Stuck(node, "can follow only from opset 13 on; `opset 13` converts", True)
        if tracker.has_batch(size):
            new = [size * n // sum(sizes) for n in sizes]
        takers = sorted((i for i, n in enumerate(sizes) if n > 1), key=lambda i: -sizes[i])
        if not new and takers:
            ways = {f"piece{index}": index for index in takers}
            claim = f"has the pieces {sizes}, of which any may change"
            way = takers[1:] and self._choices.way(node, node.inputs[1], claim, [*ways], claim)
            new = list(sizes)
            new[ways[way] if way else takers[0]] += size - sum(sizes)
        build.set_entries(node, 1, dict(enumerate(new or ())), "sizes")

    def _lookup(self, node: Node, source: list[Term]) -> None:
        tracker, indices = self._tracker, self._tracker.dims(node.inputs[1])
        if node.op == "Gather" and source:
            self._index(node, source[node.attrs.get("axis", 0)], None)
        elif node.op != "Gather" and indices and isinstance(depth := indices[-1], int):
            self._grow.tie(node)
            skipped = node.attrs.get("batch_dims", 0)
            # A length first, while the indices are still a constant.
            for place, size in reversed([*enumerate(source[skipped : skipped + depth])]):
                self._index(node, size, np.eye(depth, dtype=np.int64)[place])
            updated = [*tracker.dims(node.inputs[1])[:-1], *source[depth:]]
            self._grow.operand(node, 2, dict(enumerate(updated)))

    def _elements(self, node: Node, source: list[Term]) -> None:
        self._grow.tie(node)
        size = source[node.attrs.get("axis", 0)] if source else 0
        values = self._tracker.constant(node.inputs[1])
        if values is not None and values.size and self._tracker.is_length(size):
            self._fixed_index(node, size, values, True)

    def _index(self, node: Node, size: Term, coordinate: Any) -> None:
        """Extend indices that run along a changing axis. `coordinate` picks it in an N-d index."""
        tracker, build, factors = self._tracker, self._build, self._tracker.factors(size)
        for place, factor in reversed([*enumerate(factors)]):
            indices, stride = node.inputs[1], math.prod(factors[place + 1 :])
            dims = tracker.dims(indices)[: None if coordinate is None else -1]
            is_known = tracker.follows(factor) and tracker.old(factor)
            if is_known and tracker.has_batch(factor) and not place and factor in dims:
                # Each row may have an index into itself, whose offset the exporter took for 0.
                if self._choices.guess(("offsets", *dims), 2):
                    self._add_offsets(node, factor, dims.index(factor), stride, coordinate)
            if not is_known or any(variables(factor) & variables(dim) for dim in dims):
                continue
            values = tracker.constant(indices)
            values = values if coordinate is None or values is None else values @ coordinate
            along = [axis for axis, dim in enumerate(dims) if dim == tracker.old(factor)]
            if values is not None and tracker.old(factor) > 1:
                along = [a for a in along if (np.diff(values, axis=a) == tracker.old(stride)).all()]
            if not tracker.has_batch(factor):
                if values is not None and along and tracker.old(factor) > 1:
                    self._grow.operand(node, 1, {along[0]: factor})
                elif values is not None and values.size and not tracker.has_batch(size):
                    self._fixed_index(node, size, values, coordinate is None)
            elif along and not place:
                question = "index", *map(tracker.old, dims)
                axis = along[self._choices.guess(question, len(along))]
                build.replace(node, 1, build.first_row(indices, axis))
                self._add_offsets(node, factor, axis, stride, coordinate)

    def _add_offsets(self, node: Node, rows: Term, axis: int, stride: Term, place: Any) -> None:
        """Make the indices along an axis point into one row of the batch after another."""
        build, indices = self._build, node.inputs[1]
        offsets = build.positions(rows, axis, len(self._tracker.dims(indices)))
        offsets = offsets if stride == 1 else build.emit("Mul", offsets, build.size(stride))
        offsets = offsets if place is None else build.emit("Mul", offsets, place)
        offsets = build.cast(offsets, self._tracker.before.types[indices].elem_type)
        build.replace(node, 1, build.emit("Add", indices, offsets))

    def _fixed_index(self, node: Node, size: Term, values: Any, is_plain: bool) -> None:
        last, build = int(max(values.flat, key=abs)), self._build
        if is_plain and (values == last).all():
            if (moved := self._position(node, 1, size, last)) is not None:
                new: Tensor = build.emit("Expand", build.count(moved), list(values.shape))
                build.replace(node, 1, new, f"position {last}")
        elif 2 * abs(last) >= self._tracker.old(size):
            self._choices.ask(node, 1, f"indices up to {last}", [])
