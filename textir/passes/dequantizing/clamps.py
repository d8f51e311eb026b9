"""Whether a QuantizeLinear's range stands for a Relu or a Clip that the quantiser dropped."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from textir.analysis.quantization.stored import as_stored
from textir.analysis.quantization.weights import quantized_weight
from textir.errors import Error
from textir.ir.dtypes import CODES, ELEMENT_TYPES, Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import ELEMENTWISE, MOVING, NONNEGATIVE, POOLING, Role, operands
from textir.passes.dequantizing.links import (
    is_dequantizer,
    is_quantizer,
    narrowed_ends,
    quantizer_before,
)

#: So many nodes back are asked what a value can be.
_DEPTH = 6


class Interval(NamedTuple):
    """The numbers from `low` to `high`."""

    low: float
    high: float

    def meet(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def within(self, other: Interval, slack: float = 0.0) -> bool:
        return other.low - slack <= self.low and self.high <= other.high + slack


UNBOUNDED, RELU = Interval(-math.inf, math.inf), Interval(0.0, math.inf)
_RELU6 = Interval(0.0, 6.0)
#: A calibration by percentiles ends one bin of its histogram short of the top.
_BIN = 1e-3
_RESULTS = {
    **dict.fromkeys(NONNEGATIVE, RELU),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax"), Interval(0.0, 1.0)),
    **dict.fromkeys(("Tanh", "Erf", "Softsign", "Sin", "Cos", "Sign"), Interval(-1.0, 1.0)),
    # These dip below 0, but so little that rounding the zero point can hide it.
    **dict.fromkeys(("Gelu", "HardSwish", "Mish", "Swish"), RELU),
    "LogSoftmax": Interval(-math.inf, 0.0),
}
#: Each result lies between some of the operands' values, or is the zero that pads them.
_BETWEEN = (MOVING | POOLING | {"Resize", "ReduceMean", "ReduceMax", "Max", "Min"}) - {
    "LpPool",
    "GlobalLpPool",
}


class QuantizedRange(NamedTuple):
    """What a Q or a DQ can hold, and its step, in the type of its scale."""

    ends: Interval
    step: Array
    #: How many steps lie between the ends; 0 if each channel has a scale of its own.
    levels: int


def values_of(tensor: Tensor | None) -> Array | None:
    stored = as_stored(tensor)
    return stored.array() if stored and stored.data.count and not stored.data.fault() else None


def span_of(node: Node) -> QuantizedRange | None:
    """Return None if the scale and the zero point are not stored, or do not tell."""
    scale, zero = values_of(node.input(1)), as_stored(node.input(2))
    if scale is None or (not zero and (node.input(2) or node.op != "QuantizeLinear")):
        return None
    element = ELEMENT_TYPES[
        zero.data.elem_type if zero else node.attrs.get("output_dtype") or CODES["uint8"]
    ]
    if element.is_float:
        return QuantizedRange(UNBOUNDED, scale, 0)
    least, most = narrowed_ends(node) or element.limits
    levels, step = most - least, scale.astype(np.float64).ravel()
    offset = zero.array().astype(np.float64).ravel() if zero else np.zeros(1)
    if offset.size not in (1, step.size) or not (np.isfinite(step) & (step > 0)).all():
        return None
    low, high = ((least - offset) * step).min(), ((most - offset) * step).max()
    return QuantizedRange(Interval(float(low), float(high)), scale, levels * (scale.size == 1))


def clamp_of(node: Node) -> Interval | None:
    """Return what a Relu, or a Clip with stored bounds, lets through."""
    if node.standard_op != "Clip":
        return RELU if node.standard_op == "Relu" else None
    ends = []
    for slot, name, default in ((1, "min", -math.inf), (2, "max", math.inf)):
        end = values_of(node.input(slot)) if node.input(slot) else node.attrs.get(name, default)
        if not isinstance(end, float | np.ndarray):
            return None
        ends.append(float(np.ravel(end)[0]))
    return Interval(*ends)


def _argument(tensor: Tensor) -> Tensor:
    """Return the value that this is a function of, element by element."""
    while node := tensor.producer:
        varying = [each for each in operands(node, Role.DATA) if not _is_constant(each)]
        is_pointwise = node.standard_op in ELEMENTWISE or is_quantizer(node) or is_dequantizer(node)
        if len(varying) != 1 or not is_pointwise:
            break
        (tensor,) = varying
    return tensor


def _is_constant(tensor: Tensor) -> bool:
    while (node := tensor.producer) and (is_quantizer(node) or is_dequantizer(node)):
        tensor = node.inputs[0]
    return as_stored(tensor) is not None


def _dequantized_bounds(node: Node, depth: int) -> Interval:
    if (weight := quantized_weight(node, 0)) and weight.count == 1:
        with suppress(Error):
            return Interval(value := float(weight.values().item()), value)
    held = span.ends if (span := span_of(node)) else UNBOUNDED
    quantizer = quantizer_before(node)
    return held.meet(bounds(quantizer.inputs[0], depth - 1)) if quantizer else held


def bounds(tensor: Tensor, depth: int = _DEPTH) -> Interval:
    """Return what a value stays within, but for the dip of an activation such as SiLU."""
    node = tensor.producer
    if (values := values_of(tensor)) is not None:
        return Interval(float(values.min()), float(values.max()))
    if node is None or not depth:
        return UNBOUNDED
    op = node.standard_op
    if is_dequantizer(node):
        return _dequantized_bounds(node, depth)
    if known := clamp_of(node) or _RESULTS.get(op):
        return known
    if op not in _BETWEEN and op not in ("Add", "Sum", "Mul", "Div", "Cast"):
        return UNBOUNDED
    parts = operands(node, Role.DATA, Role.EXTRA, Role.SETTING)
    lows, highs = zip(*[bounds(part, depth - 1) for part in parts] or [UNBOUNDED], strict=True)
    if op in ("Add", "Sum"):
        return Interval(sum(lows), sum(highs))
    if op == "Div":
        return RELU if min(lows) >= 0 else UNBOUNDED
    if op == "Mul":
        # SiLU and its like, spelled out, are a value times a gate that the value itself opens.
        is_gated = max(lows) >= 0 and _argument(parts[0]) is _argument(parts[-1])
        return RELU if min(lows) >= 0 or parts[0] is parts[-1] or is_gated else UNBOUNDED
    return Interval(min(0.0, *lows), max(0.0, *highs))


def _round_near(number: float, slack: float, digits: int) -> float | None:
    near = (float(f"{number:.{count}g}") for count in range(1, digits + 1))
    return next((each for each in near if abs(each - number) <= slack), None)


def _precision(span: QuantizedRange) -> tuple[float, int]:
    """Return the relative noise of a scale, and how many digits a round number has."""
    return (1e-3, 1) if span.step.dtype.itemsize == 2 else (1e-6, 2)


def is_measured(span: QuantizedRange) -> bool:
    """A round scale is one that someone has picked, and no Clip leaves that."""
    step, (noise, digits) = float(span.step.ravel()[0]), _precision(span)
    return bool(span.levels) and not _round_near(step, step * noise, digits)


def _chosen_ends(span: QuantizedRange) -> Interval | None:
    """A calibrated range is never a round number wide, as that of a Relu6 is."""
    if not is_measured(span):
        return None
    step, (noise, digits) = float(span.step.ravel()[0]), _precision(span)
    width = step * span.levels
    if not span.ends.low and 0 <= 1 - width / _RELU6.high <= _BIN:
        return _RELU6
    # The zero point is whole, which has moved both ends by up to half a step.
    low = _round_near(span.ends.low, 0.51 * step + width * noise, digits)
    whole = _round_near(width, width * noise, digits)
    return None if low is None or whole is None else Interval(low, low + whole)


def implied_clamp(span: QuantizedRange, source: Tensor) -> Interval:
    """Return the ends of a range that no calibration explains, and that `source` could pass."""
    # A range that ends at 0 is no sign: every range holds 0, and all logits may be negative.
    chosen = _chosen_ends(span) or (UNBOUNDED if span.ends.low else RELU)
    reached, slack = bounds(source), float(span.step.max())
    # A Relu's end is exact, and the zero point moves it by half a step at most.
    return Interval(
        chosen.low if reached.low < chosen.low - slack * (1 if chosen.low else 0.5) else -math.inf,
        chosen.high if reached.high > chosen.high + slack * bool(chosen.high) else math.inf,
    )
