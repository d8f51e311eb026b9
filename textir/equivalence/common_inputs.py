"""The sampler for two models: its ordinary inputs suit both, and mean the same to both."""

from __future__ import annotations

import math

from textir.equivalence.pairs import ModelPair
from textir.ir.rewiring import true_inputs
from textir.runtime.process import RuntimeFailure
from textir.runtime.run import Outputs, runnable
from textir.sampling.distance import distance
from textir.sampling.sampler import Sampler
from textir.sampling.styles import Habit


def common_sampler(pair: ModelPair, may_differ: bool = True) -> Sampler:
    sampler = Sampler(pair.old, pair.given, pair.inputs, None if pair.is_identical else pair.new)
    if may_differ:
        sampler.fill_caches()
        try:
            _find_habits(pair, sampler)
        except RuntimeFailure:
            sampler.habits.clear()  # the trials then tell which model fails
    return sampler


def _find_habits(pair: ModelPair, sampler: Sampler) -> None:
    """Integers that the new model no longer takes, it has fixed, or counts up by itself."""
    lost = [t for t in true_inputs(pair.old) if t not in pair.inputs and sampler.takes_habit(t)]
    if not lost:
        return
    with runnable(pair.new) as new:
        samples = sampler.sample(lambda feed: new.run(pair.for_new(feed)))
    if not samples:
        return
    ((plan, feed, got),) = samples
    with runnable(pair.old) as old:
        for tensor in lost:
            errors = {}
            for habit in Habit:
                tried = {tensor.name: sampler.by_habit(tensor, habit, plan)}
                errors[habit] = _error(pair, old.run(feed | tried), got)
            if math.isfinite(errors[best := min(errors, key=errors.__getitem__)]):
                sampler.habits[tensor] = best
                feed[tensor.name] = sampler.by_habit(tensor, best, plan)


def _error(pair: ModelPair, expected: Outputs | str, got: Outputs) -> float:
    if isinstance(expected, str):
        return math.inf
    return sum(distance([expected[a.name]], [got[b.name]]).error for a, b in pair.outputs.items())
