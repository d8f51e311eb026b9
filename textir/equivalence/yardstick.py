"""How far a model's outputs are from the old model's, on a few ordinary inputs."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np

from textir.equivalence.common_inputs import common_sampler
from textir.equivalence.losses import Loss
from textir.equivalence.pairs import ModelPair
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.traits import PRODUCTS, RELAYING
from textir.runtime.run import Outputs, runnable
from textir.sampling.arrays import is_float
from textir.sampling.distance import distance
from textir.sampling.given import Feed, describe_feed
from textir.sampling.sampler import Sampler

_RUNS = 2


def _form(array: Any) -> tuple[int, ...]:
    return array.ndim, *array.shape[1:2], *array.shape[-1:]


def counted_outputs(pair: ModelPair, sampler: Sampler, values: Outputs) -> list[Tensor]:
    """A decoder's caches would outweigh its logits, and favour the first layers."""
    floats = [tensor for tensor in pair.outputs if is_float(values[tensor.name])]
    caches = set(map(_form, sampler.caches.values()))
    others = [tensor for tensor in floats if _form(values[tensor.name]) not in caches]
    return others or floats or list(pair.outputs)


def _has_scores(output: Tensor) -> bool:
    """Whether a product with a weight, or a softmax, makes it: as a model's head does."""
    while (node := output.producer) and node.op in {*RELAYING, "Cast", "Add"}:
        varying = [tensor for tensor in node.inputs if not stored_value(tensor)]
        if not varying or (node.op == "Add" and len(varying) > 1):
            return False
        output = varying[0]
    if node and node.op == "If":
        return any(_has_scores(body.outputs[node.outputs.index(output)]) for body in node.bodies())
    return node is not None and node.op in {*PRODUCTS, "Softmax", "LogSoftmax"}


class LossMeter:
    """Measures a lossy model's outputs, trial by trial."""

    def __init__(self, pair: ModelPair, sampler: Sampler) -> None:
        self._pair, self._sampler, self.loss = pair, sampler, Loss()

    def take(self, results: tuple[Outputs, Outputs]) -> None:
        loss, has_top = self.loss, False
        for ours in counted_outputs(self._pair, self._sampler, results[0]):
            old, new = results[0][ours.name], results[1][self._pair.outputs[ours].name]
            if (error := distance([old], [new]).error) >= loss.error:
                loss.output, loss.error = ours.name, error
            is_rows = is_float(old) and old.ndim in (2, 3) and old.size and old.shape[-1] > 1
            if is_rows and np.shape(new) == old.shape and not has_top and _has_scores(ours):
                same = old.astype(np.float32).argmax(-1) == new.astype(np.float32).argmax(-1)
                loss.top, has_top = ("class", "token")[old.ndim - 2], True
                loss.same_top += int(same.sum())
                loss.rows += same.size


class Yardstick:
    """The old model's outputs on inputs that the new one takes too. `error` is the new one's."""

    def __init__(self, pair: ModelPair) -> None:
        with runnable(pair.old) as old, runnable(pair.new) as new:

            def both(feed: Feed) -> tuple[Feed, Outputs, Outputs] | str:
                theirs = pair.for_new(feed)
                if isinstance(expected := old.run(feed), str):
                    return expected
                return got if isinstance(got := new.run(theirs), str) else (theirs, expected, got)

            sampler = common_sampler(pair, old, new)
            samples = sampler.sample(both, _RUNS)
        if not samples:
            raise Error(f"the models do not both run {sampler.failure}")
        counted = counted_outputs(pair, sampler, samples[0].result[1])
        #: The outputs that count, by their names in both models.
        self.outputs = {ours.name: pair.outputs[ours].name for ours in counted}
        self.inputs = [describe_feed(sample.feed) for sample in samples]
        self._runs = [sample.result[:2] for sample in samples]
        self.error = fmean(self._error(*sample.result[1:]) for sample in samples)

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
