"""The sampler for two models: its ordinary inputs suit both, and mean the same to both."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from textir.analysis.boundary_values import find_boundary_values
from textir.analysis.dependence import Level
from textir.equivalence.pairs import ModelPair
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.runtime.process import RuntimeFailure
from textir.runtime.run import Outputs, Runnable
from textir.sampling.distance import distance
from textir.sampling.given import Feed
from textir.sampling.masks import Masks
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import MAX_AIMED_SIZE, SizePlan
from textir.sampling.styles import Habit


def common_sampler(pair: ModelPair, old: Runnable, new: Runnable) -> Sampler:
    sampler = Sampler(pair.old, pair.given, pair.inputs, None if pair.is_identical else pair.new)
    if not pair.is_identical:
        sampler.fill_caches(old.run)
        try:
            _find_habits(pair, sampler, old, new)
        except RuntimeFailure:
            sampler.habits.clear()  # the trials then tell which model fails
    sampler.masks = Masks(pair.old, pair.given, [*sampler.full_masks, *sampler.habits])
    return sampler


def _find_habits(pair: ModelPair, sampler: Sampler, old: Runnable, new: Runnable) -> None:
    """Integers that the new model no longer takes, it has fixed, or counts up by itself."""
    lost = [t for t in true_inputs(pair.old) if t not in pair.inputs and sampler.takes_habit(t)]
    for plan, feed, got in sampler.sample(lambda feed: new.run(pair.for_new(feed))) if lost else ():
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


def feeds_for_rows(
    pair: ModelPair, sampler: Sampler, rows: Mapping[Node, list[int]]
) -> Iterator[Feed]:
    """Yield ordinary feeds on which lookups read these rows of their tables."""
    by_size = [own for node, own in rows.items() if pair.models[0](node.inputs[1]) < Level.DATA]
    # A table of positions is read as far as the input is long.
    if by_size and (length := max(own[0] for own in by_size) + 1) <= MAX_AIMED_SIZE:
        yield sampler.make(SizePlan(1, length))
    for tensor in true_inputs(pair.old) if len(by_size) < len(rows) else ():
        usual, aimed = (find_boundary_values([tensor], each).values for each in ({}, rows))
        wanted = [row for row in aimed if row not in usual and tensor.name not in pair.given]
        while wanted:
            feed = sampler.make(sampler.plans[0])
            value = feed.get(tensor.name)
            if not (isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.size):
                break
            now, wanted = wanted[: value.size], wanted[value.size :]
            value.flat[: len(now)] = np.array(now).astype(value.dtype)
            yield feed
