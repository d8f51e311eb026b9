"""One trial: running both models on a feed, and sorting what their outputs show."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from textir.analysis.dependence import Dependence
from textir.equivalence.evidence import Evidence
from textir.equivalence.pairs import ModelPair
from textir.equivalence.sensitivity import magnifies
from textir.equivalence.verdict import Trial
from textir.errors import Error
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.runtime.process import RuntimeFailure
from textir.runtime.run import RUN_SECONDS
from textir.sampling.arrays import Gap, Tolerance, is_float
from textir.sampling.given import Feed, describe_feed
from textir.sampling.masks import VALUES, Masks
from textir.sampling.probes import Probed, Values, probed
from textir.sampling.styles import PLAIN, Style

#: Large inputs magnify rounding, so the default tolerances are this much wider for them.
_SLACK = 10
_FEW_PROBES = 8

Results = tuple[Values, Values]


class NewModelFails(Error):
    """The new model refused a feed that the old one took."""

    def __init__(self, reason: str, feed: Feed) -> None:
        super().__init__(f"the new model cannot run on {describe_feed(feed)}: {reason}")
        self.feed = feed


@dataclass
class PairRunner:
    """Runs both models, for their outputs and the inner values that the evidence still needs."""

    pair: ModelPair
    evidence: Evidence
    models: tuple[Probed, Probed]
    #: How long the old model may take.
    seconds: float = RUN_SECONDS

    def both(self, feed: Feed, survives_crash: bool) -> Results | str:
        """A string says why the old model does not take the feed."""
        theirs = self.pair.for_new(feed)
        if isinstance(old := self._run(0, feed, survives_crash), str):
            return old
        if isinstance(new := self._run(1, theirs, survives_crash), str):
            raise NewModelFails(new, feed)
        return old, new

    def only_takes(self, side: int, feed: Feed) -> bool:
        """Whether one model runs on a feed, and the other does not."""
        feeds = feed, self.pair.for_new(feed)
        is_refused = isinstance(self._run(1 - side, feeds[1 - side], True), str)
        return is_refused and not isinstance(self._run(side, feeds[side], True), str)

    def _run(self, side: int, feed: Feed, survives_crash: bool) -> Values | str:
        wanted = {*self.evidence.needed(side), *_outputs(self.pair, side)}
        try:
            return self.models[side].run(feed, wanted, self.seconds * (1, 10)[side])
        except RuntimeFailure as failure:
            if survives_crash:
                return str(failure)
            raise Error(f"the {('old', 'new')[side]} model cannot run: {failure}") from None

    def magnifies(self, trial: Trial, old: Values) -> bool:
        """Whether rounding alone could give the trial's gaps, in the model that gave `old`."""
        gaps = {
            t: gap for t, gap in zip(self.pair.outputs, trial.gaps, strict=True) if gap.diverges
        }
        return magnifies(
            lambda feed: self.models[0].run(feed, gaps, self.seconds), trial.feed, old, gaps
        )


def _outputs(pair: ModelPair, side: int) -> list[Tensor]:
    return [*pair.new.outputs, *pair.outputs.values()] if side else [*pair.old.outputs]


def _inferred_type(model: Dependence, tensor: Tensor) -> ValueType | None:
    return model.facts.types.get(tensor)


@contextmanager
def running_both(
    pair: ModelPair, evidence: Evidence, watches: bool, is_large: bool
) -> Iterator[PairRunner]:
    """Load both models; if it `watches`, with probes on what the evidence asks for."""
    ours, theirs = (evidence.probes(side) if watches else [] for side in (0, 1))
    # A whole run would hold all that it is asked for in memory.
    stepwise = is_large and len(ours) > _FEW_PROBES
    old_type, new_type = (partial(_inferred_type, model) for model in pair.models)
    with (
        probed(pair.old, ours, old_type, stepwise) as old,
        probed(pair.new, [*theirs, *pair.outputs.values()], new_type, stepwise) as new,
    ):
        yield PairRunner(pair, evidence, (old, new))


@dataclass
class TrialLog:
    """Makes trials, and keeps apart those whose difference does not end the search."""

    tolerance: Tolerance
    #: None unless a difference may be put down to a mask that no tokenizer gives.
    masks: Masks | None
    #: Whether the old model filled a cache. Unusual inputs then fit it no better than extreme ones.
    is_decoder: bool
    ordinary: list[Trial] = field(default_factory=list)
    #: These differed by rounding, which extreme inputs blew up.
    magnified: list[Trial] = field(default_factory=list)
    #: The one that differed for its masks alone, with what is odd in each of them.
    masked: Trial | None = None
    odd_masks: dict[str, str] = field(default_factory=dict)
    #: The masks in which the old model itself takes nothing but 0 and 1.
    unfit_masks: dict[str, None] = field(default_factory=dict)

    @property
    def differ(self) -> bool:
        return any(trial.diverges for trial in self.ordinary)

    def make(self, runner: PairRunner, feed: Feed, style: Style = PLAIN) -> Trial | str:
        """A string says why the old model does not take the feed."""
        if self.masks and self.masked:  # look for what else differs
            feed = self.masks.padded(feed)
        if isinstance(results := runner.both(feed, bool(self.ordinary)), str):
            return results
        is_extreme = style.is_extreme or (self.is_decoder and style != PLAIN)
        tolerance = replace(self.tolerance, slack=_SLACK if is_extreme else 1)
        trial = Trial(feed, _gaps(runner.pair, results, tolerance))
        if trial.diverges and self.masks and (unfit := self._unfit_masks(runner, feed, results[0])):
            self.unfit_masks |= dict.fromkeys(unfit)
            return self.make(runner, self.masks.padded(feed), style)
        is_odd = trial.diverges and self._needs_odd_masks(runner, feed, tolerance)
        # What such a mask does is reported, and must not count against the rest.
        at_edge = is_odd or style.edge is not None
        only_rounding = runner.evidence.take(results, tolerance.slack, at_edge)
        # Far from usual inputs, a model can blow rounding up to any size.
        may_be_rounding = only_rounding and is_extreme and tolerance.is_default
        if trial.diverges and may_be_rounding and runner.magnifies(trial, results[0]):
            self.magnified.append(trial)
        elif self.masks and is_odd:
            self.masked, self.odd_masks = trial, self.masks.oddities(feed)
            self.masks.confirm(self.odd_masks)
            self.make(runner, feed, style)
        else:
            self.ordinary.append(trial)
        return trial

    def _unfit_masks(self, runner: PairRunner, feed: Feed, old: Values) -> list[str]:
        """Return the masks that hold more than 0 and 1, if the old model then gives a NaN."""
        oddities = self.masks.oddities(feed) if self.masks else {}
        unfit = [name for name, oddity in oddities.items() if oddity == VALUES]
        outputs = (old[tensor] for tensor in runner.pair.outputs)
        return unfit if unfit and any(is_float(y) and np.isnan(y).any() for y in outputs) else []

    def _needs_odd_masks(self, runner: PairRunner, feed: Feed, tolerance: Tolerance) -> bool:
        """Whether the outputs agree once the feed's masks are usual ones."""
        if self.masked or not (self.masks and self.masks.oddities(feed)):
            return False
        if isinstance(results := runner.both(self.masks.padded(feed), bool(self.ordinary)), str):
            return False
        return not any(gap.diverges for gap in _gaps(runner.pair, results, tolerance))


def _gaps(pair: ModelPair, results: Results, tolerance: Tolerance) -> list[Gap]:
    old, new = results
    return [Gap.between(a.name, old[a], new[b], tolerance) for a, b in pair.outputs.items()]
