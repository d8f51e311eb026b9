"""Dissolving the Q/DQ pairs, and the DQs of weights, that no quantised neighbour needs."""

from __future__ import annotations

import math

import numpy as np

from textir.analysis.quantization.stored import as_stored
from textir.analysis.quantization.weights import quantized_weight
from textir.errors import quoted
from textir.ir.dtypes import FLOAT, numpy_dtype
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.operators.traits import CONVOLUTIONS, MOVING, PRODUCTS, Role, operands
from textir.passes.dequantizing.clamps import (
    RELU,
    UNBOUNDED,
    Interval,
    QuantizedRange,
    clamp_of,
    implied_clamp,
    is_measured,
    span_of,
)
from textir.passes.dequantizing.links import is_dequantizer, is_quantizer, quantizer_before
from textir.passes.dequantizing.moves import grid_key, grid_of
from textir.passes.dequantizing.originals import Originals
from textir.passes.dequantizing.saturation import saturated_ends
from textir.passes.dequantizing.weights import FloatWeights
from textir.passes.dequantizing.workbench import Irreversible, Workbench

_CLIP_TAKES_INPUTS = 11


def _past_clamps(node: Node) -> list[Node]:
    readers = [reader for tensor in node.outputs for reader in tensor.readers]
    return _past_clamps(readers[0]) if len(readers) == 1 and clamp_of(readers[0]) else readers


def is_fusable(node: Node) -> bool:
    """Whether a runtime can make one quantised operator of a node and its Qs and DQs."""
    makers = [tensor.producer for tensor in operands(node, Role.DATA, Role.WEIGHT)]
    if is_quantizer(node) or not (makers and all(map(is_dequantizer, makers))):
        return False
    if node.standard_op in PRODUCTS | CONVOLUTIONS:  # these may also give floats
        return True
    return bool(readers := _past_clamps(node)) and all(map(is_quantizer, readers))


def _axis(node: Node) -> object:
    scale = as_stored(node.input(1))
    is_single = scale.data.count == 1 if scale else node.op == "DynamicQuantizeLinear"
    return None if is_single else (node.attrs.get("axis", 1), node.attrs.get("block_size", 0))


class PairDissolver:
    """All is decided before anything changes, so that the order of the nodes does not matter."""

    def __init__(
        self, bench: Workbench, weights: FloatWeights, originals: Originals | None, named: set[Node]
    ) -> None:
        """The Qs and DQs that were `named` by themselves go even if a neighbour needs them."""
        self._bench, self._weights, self._originals, self._named = bench, weights, originals, named
        self._clamps: dict[Node, Interval] = {}
        #: The Qs whose clamps were only read from their ranges.
        self._guessed: dict[Node, QuantizedRange] = {}
        self._clamped: dict[Node, Tensor] = {}
        self.dissolved: set[Node] = set()
        self.activations: list[str] = []
        #: The neighbours that have lost a pair which they needed.
        self.unfused: dict[Node, None] = {}

    def dissolve(self, nodes: list[Node], exact: set[Node]) -> None:
        """The `exact` Qs only restate the range of their input."""
        plans = []
        for node in filter(is_dequantizer, nodes):
            try:
                quantizer = quantizer_before(node)
                readers, is_returned = self._freed(node, quantizer)
                if quantizer and (readers or is_returned):
                    self._check(quantizer, node)
                    if quantizer not in self._clamps and quantizer not in exact:
                        self._clamps[quantizer] = self._clamp(quantizer)
                plans.append((node, quantizer, readers, is_returned))
            except Irreversible as error:
                self._bench.stuck |= dict.fromkeys(filter(None, (quantizer, node)), error.reason)
        self._add_unusual_ends()
        for node, quantizer, readers, is_returned in plans:
            try:
                if readers or is_returned:
                    self._bypass(node, quantizer, readers, is_returned)
            except Irreversible as error:
                self._bench.stuck[node] = error.reason

    def _stays_quantized(self, node: Node | None) -> bool:
        while node and clamp_of(node) and not is_dequantizer(node.inputs[0].producer):
            node = node.inputs[0].producer
        return node is not None and node not in self._bench.chosen and is_fusable(node)

    def _freed(self, node: Node, quantizer: Node | None) -> tuple[list[Node], bool]:
        """Return the readers that get floats from now on, and whether an output does."""
        chosen, result = self._bench.chosen, node.outputs[0]
        maker = quantizer.inputs[0].producer if quantizer else None
        readers, is_returned = list(result.readers), result in self._bench.pinned
        if self._named.intersection(filter(None, (node, quantizer))):
            if quantizer or as_stored(node.inputs[0]):
                needing = filter(self._stays_quantized, (maker, *readers))
                self.unfused |= dict.fromkeys(filter(None, needing))
            return readers, is_returned
        if self._stays_quantized(maker):
            return [], False
        is_chosen = not chosen.isdisjoint((node, quantizer, maker))
        freed = [r for r in readers if r in chosen or (is_chosen and not self._stays_quantized(r))]
        return freed, is_returned and is_chosen

    def _check(self, quantizer: Node, node: Node) -> None:
        ours, theirs = grid_of(quantizer), grid_of(node)
        is_same = grid_key(ours) == grid_key(theirs)
        if not is_same or (_axis(quantizer) and _axis(quantizer) != _axis(node)):
            raise Irreversible("its Q and its DQ differ in scale or zero point")
        for tensor in filter(None, (*ours, *theirs)):
            if tensor in self._bench.replaceable:
                raise Irreversible(f"{quoted(tensor.name)} is an input too; run `freeze` first")

    def _clamp(self, quantizer: Node) -> Interval:
        source = origin = quantizer.inputs[0]
        while (mover := origin.producer) and mover.standard_op in MOVING - {"Concat", "Where"}:
            origin = mover.inputs[0]
        # An activation is folded into the node before it, and an input or a weight has none.
        is_given = origin in self._bench.inputs or as_stored(origin)
        if quantizer.op == "DynamicQuantizeLinear" or is_given:
            return UNBOUNDED
        if not (span := span_of(quantizer)):
            zero = as_stored(quantizer.input(2))
            if zero and zero.array().dtype.kind == "i" and not zero.array().any():
                return UNBOUNDED  # it is symmetric, whatever its scale
            raise Irreversible("its range is not stored, and may stand for an activation")
        maker, results = source.producer, [each.outputs[0] for each in quantizer.outputs[0].readers]
        if self._originals and maker:
            known = self._originals.clamp_after(maker, [t.name for t in (source, *results)])
            # One that the range exceeds was not folded into it. But every range holds 0.
            held = known and Interval(min(known.low, 0), max(known.high, 0))
            if known and held and span.ends.within(held, float(span.step.max())):
                return known
        if is_measured(span):
            self._guessed[quantizer] = span
        return implied_clamp(span, source)

    def _add_unusual_ends(self) -> None:
        """Ends that are not round are found among the float model's Clips, or else by a run."""
        if self._originals:
            found = {q: self._originals.clamp_like(span) for q, span in self._guessed.items()}
        elif self._guessed:
            self._bench.make_runnable()
            found = saturated_ends(self._bench.graph, self._guessed)
        else:
            return
        for quantizer, more in found.items():
            ends = zip(self._clamps[quantizer], more, strict=True)
            # An end that the range has given is the more exact: it is 6, and not 5.99.
            self._clamps[quantizer] = Interval(*(a if math.isfinite(a) else b for a, b in ends))

    def _bypass(
        self, node: Node, quantizer: Node | None, readers: list[Node], is_returned: bool
    ) -> None:
        bench, result = self._bench, node.outputs[0]
        if quantizer:
            later = [clamp_of(reader) or UNBOUNDED for reader in readers]
            clamp = self._clamps.get(quantizer, UNBOUNDED)
            slack = float(span.step.max()) if (span := self._guessed.get(quantizer)) else 0
            is_kept = not is_returned and all(each.within(clamp, slack) for each in later)
            real = (
                quantizer.inputs[0] if is_kept or clamp == UNBOUNDED else self._activate(quantizer)
            )
            kind = node.attrs.get("output_dtype") or self._scale_type(node)
            if kind and self._input_type(quantizer) not in (0, kind):
                real = bench.add(node, "Cast", [real], to=kind)
            self.dissolved.add(quantizer)
        elif weight := quantized_weight(node, 0):
            real = self._weights.of(weight)
        else:
            return
        for reader in readers:
            bench.redirect(reader, result, real)
        if is_returned:
            bench.release(node)
            for reader in list(result.readers):
                bench.redirect(reader, result, node.outputs[0])
            bench.add(node, "Identity", [real], result)

    def _scale_type(self, node: Node) -> int:
        scale = as_stored(node.input(1))
        return scale.data.elem_type if scale else 0

    def _input_type(self, quantizer: Node) -> int:
        if known := self._bench.types.get(quantizer.inputs[0]):
            return known.elem_type
        return FLOAT if quantizer.op == "DynamicQuantizeLinear" else self._scale_type(quantizer)

    def _activate(self, quantizer: Node) -> Tensor:
        """The Q reads the activation too, so that a later edit finds it there."""
        if quantizer in self._clamped:
            return self._clamped[quantizer]
        bench, source, clamp = self._bench, quantizer.inputs[0], self._clamps[quantizer]
        op, inputs, attrs = "Relu" if clamp == RELU else "Clip", [source], dict[str, float]()
        for name, end in () if op == "Relu" else zip(("min", "max"), clamp, strict=True):
            if bench.opset(quantizer) < _CLIP_TAKES_INPUTS:
                attrs |= {name: end} if math.isfinite(end) else {}
            elif math.isfinite(end):
                value = np.array(end, numpy_dtype(self._input_type(quantizer)))
                inputs.append(bench.constant(quantizer, f"{source.name}_{name}", value))
            elif name == "min":
                inputs.append(Variable.empty())
        result = self._clamped[quantizer] = bench.add(quantizer, op, inputs, None, **attrs)
        bench.redirect(quantizer, source, result)
        maker = source.producer
        if maker and op in source.name and len(source.readers) == 1 and source not in bench.pinned:
            # The quantiser gave the activation's name to its input.
            bench.name(result, source.name)
            bench.name(source, f"{maker.name or maker.op}_output_0")
        self.activations.append(op)
        return result
