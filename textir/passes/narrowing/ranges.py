"""Measuring how large a model's floats get, by running it with a probe on each value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from textir.analysis.precision.extremes import peak
from textir.analysis.precision.flow import FloatFlow
from textir.errors import Error
from textir.ir.data import TensorData
from textir.ir.tensor import Tensor
from textir.operators.traits import RELAYING
from textir.passes.narrowing.scales import at_expected_scale
from textir.sampling.given import Feed, Given
from textir.sampling.probes import Peaks, probed_for_peaks
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import LONG_PLANS, SizePlan
from textir.sampling.styles import PLAIN, Style
from textir.sampling.wiring import NOT_REACHED

_SAMPLES = 3
_AIMED_SAMPLES = 16


@dataclass
class Ranges:
    """What the runs showed. A value that none of them computed has no peak."""

    peaks: Peaks = field(default_factory=dict)
    missed: list[Tensor] = field(default_factory=list)
    samples: list[Feed] = field(default_factory=list)  # the inputs that count
    are_given: bool = False
    failure: str = ""


def _relayed(flow: FloatFlow) -> dict[Tensor, Tensor]:
    """Return the values that need no probe, each with the one whose entries it has."""
    steps = [step for step in flow.steps if step.op in RELAYING and not step.is_passage]
    return {t: s.inputs[0] for s in steps for t in s.outputs if s.inputs[0] not in flow.literals}


def measure_ranges(flow: FloatFlow, given: Given) -> Ranges:
    """Run the model on the given inputs, and on made-up ones for the rest. It is left as it was."""
    graph, relayed = flow.graph, _relayed(flow)
    values = [
        tensor
        for tensor in flow.homes
        if flow.is_source(tensor) and flow.is_tensor(tensor) and tensor not in flow.literals
    ]
    ranges = Ranges()
    try:
        with probed_for_peaks(graph, set(values) - relayed.keys()) as run:
            _survey(flow, given, run, ranges)
    except Error as error:
        ranges.failure = str(error)
    for tensor in filter(flow.is_source, graph.inputs):  # no probe looks into a sequence
        lists = [v for feed in ranges.samples if isinstance(v := feed.get(tensor.name), list)]
        if tops := [peak(TensorData.from_array(array)) for arrays in lists for array in arrays]:
            ranges.peaks[tensor] = max(tops)
    for tensor, source in relayed.items():
        if source in ranges.peaks:
            ranges.peaks[tensor] = ranges.peaks[source]
    ranges.missed = [tensor for tensor in values if tensor not in ranges.peaks]
    return ranges


def _survey(
    flow: FloatFlow, given: Given, run: Callable[[Feed], Peaks | str], ranges: Ranges
) -> None:
    """Run the probed model on ordinary inputs, then on others until each branch has run."""
    sampler, peaks, probed = Sampler(flow.graph, given), ranges.peaks, set[Tensor]()

    def take(feed: Feed, settled: Peaks | None = None) -> Peaks | str:
        """With `settled` values, it counts as a sample only if it shows something of another."""
        if not isinstance(found := run(feed), str):
            probed.update(found)
            unsettled = (tensor for tensor in found if tensor not in (settled or ()))
            higher = {t: found[t] for t in unsettled if found[t] > peaks.get(t, NOT_REACHED)}
            peaks.update(higher)
            if higher or settled is None or not ranges.samples:
                ranges.samples.append(feed)
        return found

    sampler.fill_caches()
    ranges.are_given = sampler.are_all_given
    working = [sample.plan for sample in sampler.sample(take, _SAMPLES)]
    if working and (feed := at_expected_scale(flow, ranges.samples[0], given)):
        take(feed)
    if not sampler.are_all_given:
        if working and 0 in peaks.values():  # perhaps NaNs, from a Log of an input
            seen = {tensor: top for tensor, top in peaks.items() if top}
            take(sampler.make(working[0], Style(sign=1), 0), seen)
        for feed in islice(_aimed(sampler, working[:1] or LONG_PLANS), _AIMED_SAMPLES):
            if ranges.samples and probed <= peaks.keys():
                break
            # These inputs are not typical, so they count only where nothing else got to.
            take(feed, dict(peaks))
    if not ranges.samples:
        raise Error(f"it does not run {sampler.failure}")


def _aimed(sampler: Sampler, plans: Sequence[SizePlan]) -> Iterator[Feed]:
    """Yield feeds of one sign, and ones whose integers are those that the model tests for."""
    for seed, plan in enumerate(plans):
        yield from (sampler.make(plan, Style(False, sign=s), seed) for s in (1, -1))
    for seed, style in enumerate(sampler.aimed_styles()):
        for plan in plans if style.boundary is not None else ():
            plain, aimed = (sampler.make(plan, s, seed) for s in (PLAIN, style))
            yield plain | {
                name: value
                for name, value in aimed.items()
                if isinstance(value, np.ndarray) and value.dtype.kind in "biu"
            }
