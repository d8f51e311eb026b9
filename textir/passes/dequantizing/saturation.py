"""Finding the Clips that no range gives away, by what a run of the model cuts off."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial

import numpy as np

from textir.errors import Error
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.walk import nested_nodes
from textir.operators.traits import RELAYING
from textir.passes.dequantizing.clamps import UNBOUNDED, Interval, QuantizedRange, span_of
from textir.sampling.given import Feed, Given
from textir.sampling.probes import Probed, Values, probed
from textir.sampling.sampler import Sampler

#: A calibrated range cuts off a few outliers. One that cuts off this share, and so many, is a Clip.
_SHARE, _FEWEST = 0.02, 8
#: The nearer end of an input's range is taken to be so many standard deviations from 0.
_DEVIATIONS = 3.5


def _input_range(tensor: Tensor) -> Interval | None:
    waiting = list(tensor.readers)
    for node in waiting:
        if node.op == "QuantizeLinear" and (span := span_of(node)) and span.levels:
            return span.ends
        if node.standard_op in RELAYING:
            waiting += node.outputs[0].readers
    return None


def _within(ends: Interval, normal: Array) -> Array:
    """Stay well inside the range, whose upper half is unused if it was calibrated for 7 bits."""
    if nearer := min(-ends.low, ends.high):
        return np.asarray(normal * (nearer / _DEVIATIONS), normal.dtype)
    return np.asarray((1 + normal / _DEVIATIONS) * (sum(ends) / 4), normal.dtype)


def _run(
    model: Probed, ranges: dict[str, Interval], wanted: set[Tensor], feed: Feed
) -> Values | str:
    scaled = {name: _within(ends, feed[name]) for name, ends in ranges.items() if name in feed}
    return model.run(feed | scaled, wanted)


def _cut(span: QuantizedRange, values: Array) -> Interval:
    if values.ndim > 2 and math.prod(values.shape[2:]) == 1:
        return UNBOUNDED  # what sums up a whole picture is unlike for noise
    step, most = float(span.step.max()), max(_SHARE * values.size, _FEWEST)
    low, high = span.ends
    return Interval(
        low if np.count_nonzero(values < low - step) >= most else -math.inf,
        high if np.count_nonzero(values > high + step) >= most else math.inf,
    )


def saturated_ends(graph: Graph, spans: dict[Node, QuantizedRange]) -> dict[Node, Interval]:
    """Return the ends at which these Qs cut off much of their input.

    Only the inputs' own ranges tell what the model was calibrated on. Without them, or if it does
    not run, nothing is found.
    """
    kinds = {t: ELEMENT_TYPES.get(t.elem_type) for t in true_inputs(graph)}
    floats = [tensor for tensor, kind in kinds.items() if kind and kind.is_float]
    ranges = {tensor.name: ends for tensor in floats if (ends := _input_range(tensor))}
    sources = {node: node.inputs[0] for node in nested_nodes(graph) if node in spans}
    if sources and len(ranges) == len(floats):
        # A node at a time, so that the values need not fit in memory together.
        with suppress(Error), probed(graph, sources.values(), stepwise=True) as model:
            run = partial(_run, model, ranges, set(sources.values()))
            values = Sampler(graph, Given()).first(run, "the model").result
            return {n: _cut(spans[n], values[t]) for n, t in sources.items() if t in values}
    return {}
