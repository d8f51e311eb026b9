"""Kernels and padding that an exporter has worked out from an image's size."""

from __future__ import annotations

import math
from typing import Any

from textir.analysis.sizes.algebra import Term
from textir.ir.node import Node
from textir.operators.traits import CONVOLUTIONS, POOLING
from textir.passes.following.building import Entry, RepairBuilder
from textir.passes.following.choices import KEEP

#: Even padding up to this is taken for a kernel's, and no image is filled up to larger blocks.
_MOST_HALO, _MOST_BLOCK, _MOST_STEPS = 8, 128, 6
_REDUCTIONS = {"AveragePool": "ReduceMean", "MaxPool": "ReduceMax"}


class WindowRepairer:
    """Repairs pools, convolutions and Pads. `source` is the dims of a node's first operand."""

    def __init__(self, builder: RepairBuilder) -> None:
        self._build, self._tracker, self._choices = builder, builder.tracker, builder.choices

    def window(self, node: Node, source: list[Term]) -> None:
        """Exporters write an adaptive pool as one whose kernel is the image, or a share of it."""
        tracker, attrs, counts = self._tracker, node.attrs, self._tracker.old_result(node)[2:]
        kernel = self._kernel(node)
        if not any(map(tracker.follows, source[2:])):
            return
        if "output_shape" in attrs:
            self._choices.ask(node, None, attrs["output_shape"], [])
        if any(attrs.get("pads", ())):
            self._same_padding(node, source[2:], kernel)
            return
        axes = list(zip(source[2:], kernel, counts, strict=False))
        tiled = [tracker.old(size) == side * count for size, side, count in axes]
        most = math.inf if node.op in POOLING else 1  # large patches are weights, and common
        if node.op == "ConvTranspose" or not any(
            tracker.follows(size) and is_tiled and most >= count < side
            for (size, side, count), is_tiled in zip(axes, tiled, strict=True)
        ):
            return
        if node.op in POOLING and math.prod(counts) == len(node.outputs) == 1:
            self._build.repairs[node] = f"the fixed kernel {kernel}"
            node.op, node.forms = f"Global{node.op}", None
            node.attrs = {name: value for name, value in attrs.items() if name == "p"}
            return
        blocks = [(size, 1) if side == 1 else (count, size // count) for size, side, count in axes]
        is_plain = node.op in _REDUCTIONS and len(node.outputs) == 1 and all(tiled)
        steps = zip(attrs.get("strides", [1] * len(axes)), axes, strict=True)
        is_plain = is_plain and all(step == side or count == 1 for step, (_, side, count) in steps)
        ways = [[side for _, side in blocks]] * is_plain
        if self._choices.ask(node, None, f"the kernel {kernel}", ways):
            self._build.repairs[node] = f"the fixed kernel {kernel}"
            self._reduce_blocks(node, [0, 0, *(dim for block in blocks for dim in block)])

    def _kernel(self, node: Node) -> list[int]:
        return node.attrs.get("kernel_shape") or self._tracker.old_dims(node.input(1))[2:]

    def _reduce_blocks(self, pool: Node, shape: list[Term]) -> None:
        """A kernel is an attribute, and so cannot be computed when the model runs."""
        build, axes = self._build, list(range(3, len(shape), 2))
        pool.inputs = [build.emit("Reshape", pool.inputs[0], build.joined(shape))]
        pool.op, pool.forms, pool.attrs = _REDUCTIONS[pool.op], None, {"keepdims": 0}
        if build.model.opset < 18:
            pool.attrs["axes"] = axes
        else:
            pool.inputs.append(build.constant(axes))

    def _same_padding(self, node: Node, image: list[Term], kernel: list[int]) -> None:
        """TensorFlow's padding depends on what the stride leaves over, and is converted to pads."""
        tracker, pads, strides = self._tracker, node.attrs["pads"], node.attrs.get("strides")
        is_dilated = max(node.attrs.get("dilations", [1])) > 1
        if not strides or is_dilated or node.op == "ConvTranspose" or len(image) != len(kernel):
            return
        new = [_same_total(*axis) for axis in zip(image, kernel, strides, strict=True)]
        old = list(map(tracker.old, new))
        heads, tails = [total // 2 for total in old], [(total + 1) // 2 for total in old]
        if heads != tails and pads == heads + tails and list(map(tracker.pinned, new)) != old:
            if self._choices.ask(node, None, f"the pads {pads}", ["SAME_UPPER"]):
                self._build.repairs[node] = f"the fixed pads {node.attrs.pop('pads')}"
                node.attrs["auto_pad"] = "SAME_UPPER"

    def pad(self, node: Node, source: list[Term]) -> None:
        """It may fill an axis up: to a multiple, to another side, or to a fixed size."""
        tracker, changes = self._tracker, dict[int, Entry]()
        given = tracker.constant(node.input(1))
        pads = node.attrs.get("pads", []) if given is None else given.tolist()
        axes = tracker.entries(node.input(3)) or range(len(source))
        for index, axis in enumerate(axes if source and len(pads) == 2 * len(axes) else ()):
            size, head, tail = source[axis], pads[index], pads[index + len(axes)]
            is_length = tracker.is_length(size) and tracker.old(size)
            if not (is_length and tail > 0 and head in (0, tail, tail - 1)):
                continue
            totals = self._fillings(node, source, axis % len(source), head, tail)
            if any(tracker.pinned(total) != head + tail for total in totals.values()):
                ways = [KEEP, *(() if given is None else totals)]
                claim = f"adds {head + tail} to {size}, which may stand for what fills it up"
                if way := self._choices.way(node, node.input(1), claim, ways, (size, head, tail)):
                    changes[index] = before = totals[way] // 2 if head or way == "same" else 0
                    changes[index + len(axes)] = totals[way] - before
        self._build.set_entries(node, 1, changes, "pads")

    def _fillings(
        self, pad: Node, source: list[Term], axis: int, head: int, tail: int
    ) -> dict[str, Term]:
        """Return how much a Pad adds to an axis, by each rule that gives what it added before."""
        tracker, size, total = self._tracker, source[axis], head + tail
        full = tracker.old(size) + total
        for window in pad.outputs[0].readers:
            kernel = self._kernel(window)
            if window.op in POOLING | CONVOLUTIONS and 2 <= axis < 2 + len(kernel):
                side, stride, spacing = (
                    (values or [1] * len(kernel))[axis - 2]
                    for values in (kernel, *map(window.attrs.get, ("strides", "dilations")))
                )
                if total < side * spacing:
                    same = _same_total(size, (side - 1) * spacing + 1, stride)
                    is_same = tracker.old(same) == total and head != tail
                    ways = {"same": same} if is_same and head == total // 2 else {}
                    is_patch = side == stride and is_same and not head
                    return ways | ({f"multiple{side}": same} if is_patch else {})
        if head == tail and total <= _MOST_HALO:
            return {}
        sides = [side for side in source[2:] if tracker.old(side) == full]
        ways = {"square": sides[0] - size} if sides else {}
        steps = [n for n in range(total + 1, min(full, _MOST_BLOCK) + 1) if full % n == 0]
        for step in sorted(steps, key=lambda step: step.bit_count() != 1)[:_MOST_STEPS]:
            ways[f"multiple{step}"] = (size + step - 1) // step * step - size
        return ways | {f"size{full}": full - size}


def _same_total(size: Any, reach: int, stride: int) -> Any:
    """Return the padding with which there is one window for each stride that has begun."""
    return (size - 1) // stride * stride + reach - size if reach >= stride else 0
