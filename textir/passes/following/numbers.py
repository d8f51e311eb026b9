"""Numbers in a model's arithmetic that may stand for an old length, such as a mean's divisor."""

from __future__ import annotations

import math
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Term
from textir.ir.dtypes import FLOAT, Array, element_code
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import BROADCASTING, COMPARISONS, RANKING
from textir.passes.following.building import RepairBuilder
from textir.passes.following.choices import KEEP

_SUMS = ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "Einsum")
_BOUNDING = COMPARISONS | {"Clip", "Min", "Max", "Where"}
_ARITHMETIC = (BROADCASTING | _BOUNDING) - {"Pow"}
_ATTRIBUTES = {"Clip": "max", "Gemm": "alpha"}
#: Activations and attention have small factors of their own, such as 6 and 1/8.
_EVERYDAY = 8
_MAX_ENTRIES, _MAX_WAYS = 8, 256


class _Meaning(NamedTuple):
    """A number as `(size / divisor) ** power`, with a sign."""

    size: Term
    divisor: int = 1
    power: float = 1
    sign: int = 1

    def __str__(self) -> str:
        text = str(self.size).replace(" ", "")
        if self[1:] != (1, 1, 1):
            text = text if text.isidentifier() else f"({text})"
            text = f"sqrt({self.size})" if abs(self.power) < 1 else text
            text = f"{self.divisor}/{text}" if self.power < 0 else text + "/2" * (self.divisor > 1)
        return "-" * (self.sign < 0) + text


class SizeNumbers:
    """Knows the lengths that the values so far have had, by their old sizes."""

    def __init__(self, builder: RepairBuilder) -> None:
        self._build, self._tracker = builder, builder.tracker
        #: With the axis, from the end, at which each was last seen.
        self.seen: dict[int, dict[Term, int]] = {}
        self._inputs: set[Term] = set()
        #: How many values a sum or a ranking has gone over.
        self._counted: set[Term] = set()

    def note(self, tensor: Tensor, is_input: bool = False) -> None:
        tracker = self._tracker
        dims = [dim for dim in tracker.dims(tensor) if not tracker.has_batch(dim)]
        lengths = list(filter(tracker.follows, dims))
        if lengths:
            merged = [algebra.product(lengths), algebra.product(dims)]
            for axis, size in [(0, size) for size in merged] + [*enumerate(dims, -len(dims))]:
                if tracker.follows(size):
                    self.seen.setdefault(tracker.old(size), {})[size] = axis
            self._inputs.update([*lengths, merged[0]] if is_input else ())

    def note_count(self, node: Node) -> None:
        tracker = self._tracker
        if node.standard_op in (*_SUMS, *RANKING) and node.inputs:
            given, kept = (algebra.product(tracker.dims(t[0])) for t in (node.inputs, node.outputs))
            if tracker.follows(count := given // kept) and not tracker.has_batch(count):
                self._counted.add(count)
                self.seen.setdefault(tracker.old(count), {}).setdefault(count, 0)

    def repair(self, node: Node) -> None:
        """Ask about each constant operand of a node that computes with data or with positions."""
        tracker, build = self._tracker, self._build
        name = _ATTRIBUTES.get(node.standard_op)
        if name in node.attrs and (found := self._formulas(node, node.attrs[name], 1e-5)):
            claim = f"has {name} = {node.attrs[name]:g}, which may stand for {found[0]}"
            build.choices.way(node, None, claim, [KEEP])
        if node.standard_op in _ARITHMETIC and any(
            t in tracker.from_data or any(map(tracker.follows, tracker.dims(t)))
            for t in node.inputs
        ):
            for slot, tensor in enumerate(node.inputs):
                values = tracker.constant(tensor)
                if values is not None and values.size and values.dtype.kind in "iuf":
                    self._repair_operand(node, slot, values)

    def _repair_operand(self, node: Node, slot: int, values: Array) -> None:
        build, flat = self._build, values.reshape(-1)
        flat = flat[:1] if (flat == flat[0]).all() else flat
        if flat.size > _MAX_ENTRIES:
            return
        error = max(float(np.finfo(values.dtype).eps), 1e-5) if values.dtype.kind == "f" else 1e-9
        found = [self._formulas(node, number, error) for number in flat.tolist()]
        # A list of other numbers, such as a bias or a ramp, may have one that fits by chance.
        if not any(found) or not all(
            f or n in (0, 1, -1) for f, n in zip(found, flat, strict=True)
        ):
            return
        options = [formulas or [n] for formulas, n in zip(found, flat.tolist(), strict=True)]
        ways = {",".join(map(str, way)): way for way in islice(product(*options), _MAX_WAYS)}
        numbers = ",".join(f"{number:g}" for number in flat.tolist())
        claim = f"is {numbers}, which may stand for {next(iter(ways))}"
        if way := build.choices.way(node, node.inputs[slot], claim, [KEEP, *ways]):
            parts = [self._computed(entry, values.dtype) for entry in ways[way]]
            new = build.emit("Concat", *parts, axis=0) if parts[1:] else parts[0]
            new = build.emit("Reshape", new, list(values.shape) if parts[1:] else [])
            if not parts[1:] and values.ndim:
                new = build.emit("Expand", new, list(values.shape))
            build.replace(node, slot, new, f"number {numbers}")

    def _formulas(self, node: Node, number: float, error: float) -> list[_Meaning]:
        """Return what a number may stand for. A small one needs more than to equal some size."""
        if not 1e-12 < abs(number) < 1e12:
            return []
        tracker, found = self._tracker, dict[object, _Meaning]()
        plain, power = (abs(number), 1) if abs(number) > 1 else (1 / abs(number), -1)
        is_summed = any(reader.standard_op in _SUMS for reader in node.outputs[0].readers)
        is_rare = plain > _EVERYDAY + error * 10 or abs(plain - round(plain)) > error * plain
        for divisor, less, root in (1, 0, 1), (1, 1, 1), (2, 0, 1), (2, 1, 1), (1, 0, 2):
            old = (plain * divisor) ** root + less
            for size in (
                self.seen.get(round(old), ()) if abs(old - round(old)) < error * old else ()
            ):
                is_whole = (divisor, root) == (1, 1)
                if size in self._counted and divisor == 1:
                    is_likely = plain > 2 or (plain > 1 and not less)
                elif is_whole and (size in self._inputs or is_summed):
                    is_likely = plain > 2
                elif is_whole and node.standard_op in _BOUNDING:
                    is_likely = plain > 2 and number != 6  # ReLU6
                else:
                    is_likely = root == 1 and is_rare
                if is_likely and (probed := tracker.probe(size)) != round(old):
                    sign = int(math.copysign(1, number))
                    key = (probed - less) * 2 // divisor, root
                    found.setdefault(key, _Meaning(size - less, divisor, power / root, sign))
        return list(found.values())

    def _computed(self, entry: _Meaning | float, dtype: np.dtype) -> Tensor:
        build, code = self._build, element_code(dtype)
        if not isinstance(entry, _Meaning):
            return build.constant(np.array([entry], dtype))
        value = build.size(entry.size)
        if entry[1:] != (1, 1, 1):
            value = build.cast(value, FLOAT)
            value = build.emit("Sqrt", value) if abs(entry.power) < 1 else value
            operands = value, np.float32(entry.sign * entry.divisor)
            value = build.emit("Div", *operands[:: 1 if entry.power > 0 else -1])
        return build.cast(value, code)
