"""One trial: running both whole models on a feed, and comparing their outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from textir.equivalence.evidence import Evidence
from textir.equivalence.pairs import ModelPair
from textir.equivalence.record import Effect
from textir.equivalence.sensitivity import magnifies, nudged
from textir.equivalence.verdict import Trial
from textir.errors import Error
from textir.runtime.process import RuntimeFailure
from textir.runtime.run import RUN_SECONDS, Outputs, Runnable
from textir.sampling.arrays import SLACK, Gap, Tolerance, is_float
from textir.sampling.distance import in_one_type
from textir.sampling.given import Feed, describe_feed
from textir.sampling.styles import PLAIN, Style

Results = tuple[Outputs, Outputs]


class NewModelFails(Error):
    """The new model refused a feed that the old one took."""

    def __init__(self, reason: str, feed: Feed) -> None:
        super().__init__(f"the new model cannot run on {describe_feed(feed)}: {reason}")
        self.feed = feed


@dataclass
class PairRunner:
    """Runs both models."""

    pair: ModelPair
    models: tuple[Runnable, Runnable]
    #: Whether the models differ in precision alone, so that an output may have a narrower type.
    may_narrow: bool
    #: How long the old model may take.
    seconds: float = RUN_SECONDS
    _has_run: bool = False

    def both(self, feed: Feed) -> Results | str:
        """A string says why the old model does not take the feed."""
        theirs = self.pair.for_new(feed)
        if isinstance(old := self.one(0, feed), str):
            return old
        if isinstance(new := self.one(1, theirs), str):
            raise NewModelFails(new, feed)
        self._has_run = True
        return old, new

    def only_takes(self, side: int, feed: Feed) -> bool:
        """Whether one model runs on a feed, and the other does not."""
        feeds = feed, self.pair.for_new(feed)
        is_refused = isinstance(self.one(1 - side, feeds[1 - side]), str)
        return is_refused and not isinstance(self.one(side, feeds[side]), str)

    def one(self, side: int, feed: Feed) -> Outputs | str:
        try:
            return self.models[side].run(feed, None, self.seconds * (1, 10)[side])
        except RuntimeFailure as failure:
            if self._has_run:
                return str(failure)
            raise Error(f"the {('old', 'new')[side]} model cannot run: {failure}") from None

    def gaps(self, results: Results, tolerance: Tolerance) -> list[Gap]:
        return [Gap.between(name, *values, tolerance) for name, values in self.paired(results)]

    def paired(self, results: Results) -> Iterator[tuple[str, tuple[Any, Any]]]:
        """Yield each output's name, with its value in both models."""
        for ours, theirs in self.pair.outputs.items():
            values = results[0][ours.name], results[1][theirs.name]
            is_narrowed = self.may_narrow and all(map(is_float, values))
            yield ours.name, in_one_type(*values) if is_narrowed else values


@dataclass
class TrialLog:
    """Makes trials, and keeps apart those whose difference is only rounding."""

    runner: PairRunner
    evidence: Evidence
    tolerance: Tolerance
    is_proved: bool
    #: Whether the old model filled a cache. Unusual inputs then fit it no better than extreme ones.
    is_decoder: bool
    #: Is told of the outputs on ordinary inputs.
    listener: Callable[[Results], None] | None = None
    trials: list[Trial] = field(default_factory=list)
    #: The feed of each of those, with its style.
    feeds: list[tuple[Style, Feed]] = field(default_factory=list)
    #: These differed by rounding, which the model blew up.
    magnified: list[Trial] = field(default_factory=list)
    #: In these, the outputs would differ but for the tolerance that was given.
    moved: list[Trial] = field(default_factory=list)

    @property
    def differ(self) -> bool:
        return any(trial.diverges for trial in self.trials)

    def make(self, feed: Feed, style: Style = PLAIN) -> Trial | str:
        """A string says why the old model does not take the feed."""
        if isinstance(results := self.runner.both(feed), str):
            return results
        if self.listener and style == PLAIN:
            self.listener(results)
        is_extreme = style.is_extreme or (self.is_decoder and style != PLAIN)
        slack = SLACK if is_extreme else 1
        trial = Trial(feed, self.runner.gaps(results, replace(self.tolerance, slack=slack)))
        if not self.tolerance.is_default:
            if Trial(feed, self.runner.gaps(results, Tolerance(slack=slack))).diverges:
                self.moved.append(trial)
        elif trial.diverges and self._is_rounding(trial, style, results[0], is_extreme):
            self.magnified.append(trial)
            return trial
        self.trials.append(trial)
        self.feeds.append((style, feed))
        return trial

    def _is_rounding(self, trial: Trial, style: Style, old: Outputs, is_extreme: bool) -> bool:
        """A model can blow rounding up to any size, most of all far from its usual inputs."""
        if not (is_extreme or self.is_proved):
            return False
        self.evidence.take([*self.feeds, (style, trial.feed)], self.runner.seconds)
        if self.evidence.effect_on(trial.feed) == Effect.APART:
            return False
        gaps = {gap.name: gap for gap in trial.gaps if gap.diverges}
        if feeds := list(nudged(trial.feed)):
            return magnifies((self.runner.one(0, feed) for feed in feeds), old, gaps)
        return is_extreme and all(gap.may_be_rounding for gap in gaps.values())
