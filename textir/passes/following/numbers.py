"""Numbers in a model's arithmetic that may stand for an old length, such as a mean's divisor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice, permutations, product
from typing import NamedTuple

import numpy as np

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Term
from textir.ir.dtypes import FLOAT, Array, element_code
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import BROADCASTING, COMPARISONS, ELEMENTWISE, MOVING, RANKING
from textir.passes.following.building import RepairBuilder
from textir.passes.following.choices import KEEP

_SUMS = {"ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "Einsum", "DFT"}
_BOUNDING = COMPARISONS | {"Clip", "Min", "Max", "Where", "Trilu"}
_ARITHMETIC = (BROADCASTING | _BOUNDING) - {"Pow"}
_ATTRIBUTES = {"Clip": "max", "Gemm": "alpha"}
#: Activations and attention have small factors of their own, such as 6 and 1/8.
EVERYDAY = 8
_MAX_ENTRIES, _MAX_WAYS, _LOOK_AHEAD = 8, 256, 4


class _Meaning(NamedTuple):
    """A number as `factor * (size + offset) ** power / per`. A power of 0 is the logarithm."""

    size: Term
    offset: float = 0
    power: float = 1
    per: Term = 1
    factor: float = 1

    def at(self, size: int, per: int) -> float:
        base = size + self.offset
        return float(base**self.power if self.power else math.log(base)) / per if base > 0 else 0

    def __str__(self) -> str:
        text = str(self.size).replace(" ", "") + f"{self.offset:+g}" * bool(self.offset)
        if self[2:] == (1, 1, 1):
            return text
        if abs(self.power) < 1 or not text.isidentifier():
            text = f"{'log' if not self.power else 'sqrt' * (abs(self.power) < 1)}({text})"
        text += f"/{self.per}" * (self.per != 1)
        return f"{self.factor:g}{'/' if self.power < 0 else '*'}{text}".removeprefix("1*")


class SizeNumbers:
    """Knows the lengths that the values so far have had, by their old sizes."""

    def __init__(self, builder: RepairBuilder) -> None:
        self._build, self._tracker = builder, builder.tracker
        #: With the axis, from the end, at which each was last seen.
        self.seen: dict[int, dict[Term, int]] = {}
        self._inputs: dict[Term, None] = {}
        #: What is often computed of the inputs' sizes, besides what `seen` has.
        self._formulas: dict[_Meaning, None] = {}
        #: For a sum or a position, and what is made of it, how many values it has gone over.
        self._counts: dict[Tensor, Term] = {}

    def note(self, tensor: Tensor, is_input: bool = False) -> None:
        tracker = self._tracker
        dims = [dim for dim in tracker.dims(tensor) if not tracker.has_batch(dim)]
        lengths = list(filter(tracker.follows, dims))
        merged = [algebra.product(lengths), algebra.product(dims)] if lengths else []
        for axis, size in [(0, size) for size in merged] + [*enumerate(dims, -len(dims))]:
            if tracker.follows(size):
                self.seen.setdefault(tracker.old(size), {})[size] = axis
        if is_input and lengths:
            self._inputs |= dict.fromkeys([*lengths, merged[0]])
            sides = dims[-2:] if len(tracker.dims(tensor)) == 4 else lengths
            self._formulas |= dict.fromkeys(_formulas([*lengths, merged[0]], sides))
        node = tensor.producer
        if node and node.inputs and node.standard_op in ELEMENTWISE | MOVING | _SUMS | RANKING:
            count = self._count(node)
            if node.op == "DFT":
                count *= algebra.product(lengths[-1:])
            elif node.op in _SUMS | RANKING:
                given, kept = map(algebra.product, map(tracker.dims, (node.inputs[0], tensor)))
                count *= given // (kept or 1)
            if tracker.is_length(count):
                self._counts[tensor] = count

    def _count(self, node: Node) -> Term:
        return next((self._counts[t] for t in node.inputs if t in self._counts), 1)

    def repair(self, node: Node) -> None:
        """Ask about each constant operand of a node, unless that only computes with sizes."""
        tracker, name = self._tracker, _ATTRIBUTES.get(node.standard_op)
        if name in node.attrs and (found := self._meanings(node, node.attrs[name], 1e-5)):
            claim = f"has {name} = {node.attrs[name]:g}, which may stand for {found[0]}"
            self._build.choices.way(node, None, claim, [KEEP])
        if node.op in _ARITHMETIC and not all(
            t in tracker.after.values or tracker.after.symbolic_value(t) is not None
            for t in node.inputs
        ):
            for slot, tensor in enumerate(node.inputs):
                values = None if tensor in tracker.measured else tracker.constant(tensor)
                if values is not None and values.size and values.dtype.kind in "iuf":
                    self._repair_operand(node, slot, values)

    def _repair_operand(self, node: Node, slot: int, values: Array) -> None:
        build, flat = self._build, values.reshape(-1)
        numbers = (flat[:1] if (flat == flat[0]).all() else flat[: _MAX_ENTRIES + 1]).tolist()
        error = max(float(np.finfo(values.dtype).eps), 1e-5) if values.dtype.kind == "f" else 1e-9
        options = [self._meanings(node, number, error) or [number] for number in numbers]
        others = {n for n, found in zip(numbers, options, strict=True) if found == [n]}
        # A list of other numbers, such as a bias or a ramp, may have one that fits by chance.
        if others == {*numbers} or len(others - {0}) > 1 or len(numbers) > _MAX_ENTRIES:
            return
        ways = {",".join(map(str, way)): way for way in islice(product(*options), _MAX_WAYS)}
        held = ",".join(f"{number:g}" for number in numbers)
        claim = f"is {held}, which may stand for {next(iter(ways))}"
        if way := build.choices.way(node, node.inputs[slot], claim, [KEEP, *ways]):
            parts = [self._computed(entry, values.dtype) for entry in ways[way]]
            new = build.emit("Concat", *parts, axis=0) if parts[1:] else parts[0]
            op = "Reshape" if len(parts) == values.size else "Expand"
            build.replace(node, slot, build.emit(op, new, list(values.shape)), f"number {held}")

    def _meanings(self, node: Node, number: float, error: float) -> list[_Meaning]:
        """Return what a number may stand for, of which no two would give the same."""
        found: dict[object, _Meaning] = {}
        if 1e-12 < abs(number) < 1e12 and abs(number) != 1:
            for meaning in self._readings(node, abs(number), error):
                old, size = self._was(meaning), self._tracker.probe(meaning.size)
                per = self._tracker.probe(meaning.per)
                new = meaning.at(size, per) if isinstance(size, int) and isinstance(per, int) else 0
                if old and not math.isclose(new, old):
                    meaning = meaning._replace(factor=float(f"{number / old:.6g}"))
                    found.setdefault(round(new / old, 6) or size, meaning)
        return list(found.values())

    def _was(self, meaning: _Meaning) -> float:
        return meaning.at(self._tracker.old(meaning.size), self._tracker.old(meaning.per) or 1)

    def _readings(self, node: Node, number: float, error: float) -> Iterator[_Meaning]:
        """Yield what a number may be, but for a factor. A small one needs more evidence."""

        def is_whole(value: float) -> bool:
            return abs(value - round(value)) < error * value

        plain, power = (number, 1) if number > 1 else (1 / number, -1)
        count, is_bound = self._count(node), node.op in _BOUNDING
        is_rare = plain > EVERYDAY + 0.1 or not is_whole(plain)
        is_telling = count != 1 or _is_summed(node) or (is_bound and number != 6)  # ReLU6
        for times, offset in (1, 0), (1, -1), (1, -0.5), (2, 0), (2, -1):
            old = plain * times - offset
            for size in self.seen.get(round(old), ()) if is_whole(old) and plain > 2 else ():
                is_own = size in self._inputs
                if is_rare or (is_own or is_telling if times == 1 else is_own and node.op == "Sub"):
                    yield _Meaning(size, offset, power)
        if count != 1 and node.op in ("Mul", "Div") and (old := self._tracker.old(count)):
            if abs(plain - old) <= max(0.01 * old, old > 2):  # with an epsilon, or rounded
                offset = float(f"{plain - old:.4g}") * (abs(plain - old) > error * old)
                yield _Meaning(count, offset, power)
            elif abs(plain**2 - old) < error * old and plain > 2:
                yield _Meaning(count, 0, power / 2)
            elif is_whole(plain / old) or (not is_whole(plain) and is_whole(number * old)):
                yield _Meaning(count, 0, 1 if node.op == "Div" else -1)
            for size in self._inputs:  # the pairs of different positions
                if count == size * size and is_whole(plain):
                    if round(plain) == self._tracker.old(count - size):
                        yield _Meaning(count - size, 0, power)
        for formula in self._formulas if is_rare else ():
            if math.isclose(number, formula.factor * self._was(formula), rel_tol=error):
                yield formula

    def _computed(self, entry: _Meaning | float, dtype: np.dtype) -> Tensor:
        build, code = self._build, element_code(dtype)
        if not isinstance(entry, _Meaning):
            return build.constant(np.array([entry], dtype))
        size, offset, power, per, factor = entry
        value = build.cast(build.size(size), FLOAT if entry[1:] != (0, 1, 1, 1) else code)
        value = build.emit("Add", value, np.float32(offset)) if offset else value
        value = build.emit("Sqrt" if power else "Log", value) if abs(power) < 1 else value
        value = build.emit("Div", value, build.cast(build.size(per), FLOAT)) if per != 1 else value
        if power < 0 or factor != 1:
            value = build.emit("Div" if power < 0 else "Mul", np.float32(factor), value)
        return build.cast(value, code)


def _formulas(lengths: list[Term], sides: list[Term]) -> Iterator[_Meaning]:
    for size in lengths:
        yield from (_Meaning(size, power=power) for power in (0.5, -0.5, 0))
        yield from (_Meaning(size, 1), _Meaning(size, 1, -1), _Meaning(size, factor=2))
        yield from (_Meaning(size, power=-1, factor=turn) for turn in (0.5, math.pi, math.tau))
    for side, other in permutations(sides, 2):
        yield _Meaning(side, per=other)
        yield from (_Meaning(side * side + other * other, power=power) for power in (0.5, -0.5))


def _is_summed(node: Node, reach: int = _LOOK_AHEAD) -> bool:
    """Whether a node's result is soon added up."""
    return reach > 0 and any(
        reader.op in _SUMS or (reader.op in ELEMENTWISE and _is_summed(reader, reach - 1))
        for reader in node.outputs[0].readers
    )
