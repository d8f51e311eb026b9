"""One number for how far a model's outputs are from the old model's, on a few ordinary inputs."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np

from textir.equivalence.common_inputs import common_sampler
from textir.equivalence.ordinary import OrdinaryFeeds
from textir.equivalence.pairs import ModelPair
from textir.errors import Error
from textir.ir.graph import Graph
from textir.runtime.run import Outputs, runnable
from textir.sampling.arrays import is_float
from textir.sampling.distance import distance
from textir.sampling.given import Feed, describe_feed


def _form(array: Any) -> tuple[int, ...]:
    return array.ndim, *array.shape[1:2], *array.shape[-1:]


class Yardstick:
    """The old model's outputs on inputs that the new one takes too. `error` is the new one's."""

    def __init__(self, pair: ModelPair) -> None:
        self._pair, self._sampler = pair, common_sampler(pair)
        #: The outputs that count, by their names in both models.
        self.outputs: dict[str, str] = {}
        self.inputs: list[str] = []
        self._runs: list[tuple[Feed, Outputs]] = []
        failure, errors = "", []
        with runnable(pair.old) as old, runnable(pair.new) as new:
            for feeds in OrdinaryFeeds(self._sampler, pair.given, pair.models[0], {}).choices():
                for feed in feeds:
                    theirs = pair.for_new(feed)
                    if isinstance(expected := old.run(feed), str):
                        failure = expected
                    elif isinstance(got := new.run(theirs), str):
                        failure = got
                    else:
                        self.outputs = self.outputs or self._counting(expected)
                        errors.append(self._error(expected, got))
                        self.inputs.append(describe_feed(feed))
                        self._runs.append((theirs, expected))
                        break
        if not errors:
            raise Error(f"the models do not both run: {failure}")
        self.error = fmean(errors)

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
