"""One number for how far a model's outputs are from the old model's, on a few ordinary inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from textir.equivalence.ordinary import OrdinaryFeeds
from textir.equivalence.pairs import ModelPair
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.runtime.run import Outputs, Runnable, runnable
from textir.sampling.arrays import is_float
from textir.sampling.distance import distance
from textir.sampling.given import Feed, describe_feed
from textir.sampling.masks import counted_masks
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import SizePlan

_PROMPTS = (SizePlan(2, 16), SizePlan(1, 33))


def _form(array: Any) -> tuple[int, ...]:
    return array.ndim, *array.shape[1:2], *array.shape[-1:]


class Yardstick:
    """The old model's outputs on inputs that the new one takes too. `error` is the new one's."""

    def __init__(self, pair: ModelPair) -> None:
        self._pair, self._sampler = pair, Sampler(pair.old, pair.given, pair.inputs)
        self._sampler.fill_caches()
        made_up = [t for t in true_inputs(pair.old) if t.name not in pair.given]
        counted = set(counted_masks(pair.new))
        self._full = [t.name for t in made_up if pair.inputs.get(t) in counted]
        self._lost = [t.name for t in made_up if t not in pair.inputs]
        #: The outputs that count, by their names in both models.
        self.outputs: dict[str, str] = {}
        self.inputs: list[str] = []
        self._runs: list[tuple[Feed, Outputs]] = []
        self._failure, errors = "", []
        with runnable(pair.old) as old, runnable(pair.new) as new:
            for feeds in self._choices():
                if found := next(
                    filter(None, (self._best(each, old, new) for each in feeds)), None
                ):
                    error, feed, expected = found
                    errors.append(error)
                    self.inputs.append(describe_feed(feed))
                    self._runs.append((pair.for_new(feed), expected))
        if not errors:
            raise Error(f"the models do not both run: {self._failure}")
        self.error = fmean(errors)

    def _choices(self) -> Iterator[Iterable[Feed]]:
        pair, sampler = self._pair, self._sampler
        ordinary = OrdinaryFeeds(sampler, pair.given, pair.models[0], {})
        for seed, (usual, prompt) in enumerate(zip(ordinary.choices(), _PROMPTS, strict=False)):
            plans = sampler.sizes.without_cache(prompt) if sampler.caches else ()
            prompts = [ordinary.masks.padded(sampler.make(plan, seed=seed)) for plan in plans]
            # Without a past, positions count from 0.
            yield chain(prompts, usual) if self._lost else chain(usual, prompts)

    def _best(self, feed: Feed, old: Runnable, new: Runnable) -> tuple[float, Feed, Outputs] | None:
        """Integers that the new model no longer takes, it has fixed, or counts up by itself."""
        feed = feed | {name: np.ones_like(feed[name]) for name in self._full if name in feed}
        if isinstance(got := new.run(self._pair.for_new(feed)), str):
            self._failure = got
            return None
        lost = {n: feed[n] for n in self._lost if isinstance(feed.get(n), np.ndarray)}
        zeros = {n: np.zeros_like(v) for n, v in lost.items() if v.dtype.kind == "i" and v.ndim}
        counts = {n: v + np.arange(v.shape[-1], dtype=v.dtype) for n, v in zeros.items()}
        found = []
        for each in [feed | counts, feed | zeros, feed] if zeros else [feed]:
            if isinstance(expected := old.run(each), str):
                self._failure = expected
            else:
                self.outputs = self.outputs or self._counting(expected)
                found.append((self._error(expected, got), each, expected))
        return min(found, key=lambda each: each[0], default=None)

    def _counting(self, values: Outputs) -> dict[str, str]:
        """A decoder's caches would outweigh its logits, and favour the first layers."""
        names = {ours.name: theirs.name for ours, theirs in self._pair.outputs.items()}
        floats = [n for n in names if isinstance(values[n], np.ndarray) and is_float(values[n])]
        caches = set(map(_form, self._sampler.caches.values()))
        others = [name for name in floats if _form(values[name]) not in caches]
        return {name: names[name] for name in others or floats or names}

    def _error(self, expected: Outputs, got: Outputs) -> float:
        return fmean(distance([expected[a]], [got[b]]).error for a, b in self.outputs.items())

    def error_of(self, graph: Graph) -> float:
        """Measure a model that has the new one's inputs and outputs."""
        errors = []
        with runnable(graph) as model:
            for feed, expected in self._runs:
                if isinstance(got := model.run(feed, [*{*self.outputs.values()}]), str):
                    raise Error(f"the model then fails: {got}")
                errors.append(self._error(expected, got))
        return fmean(errors)
