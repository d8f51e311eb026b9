"""Choosing the trials: ordinary inputs first, then others until every change could have shown."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from textir.equivalence.evidence import Evidence
from textir.equivalence.pairs import ModelPair
from textir.equivalence.trials import PairRunner, TrialLog, running_both
from textir.equivalence.verdict import Trial
from textir.errors import Error
from textir.sampling.given import Feed
from textir.sampling.masks import Masks
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import SizePlan
from textir.sampling.styles import BROAD, Style

PLAIN_TRIALS = 3
#: How long to look for inputs that reach a change, and to wait for one run on unusual inputs.
SEARCH_SECONDS, UNUSUAL_SECONDS = 60, 2
_ROW_TRIALS = 4


@dataclass
class TrialSearch:
    """Fills the log and the evidence. The `aimed` feeds are tried whatever else is."""

    sampler: Sampler
    evidence: Evidence
    log: TrialLog
    masks: Masks
    aimed: list[Feed]
    has_changed_rows: bool
    #: Sizes that a demand of the old model rules out, and that the new one took.
    only_new: Feed | None = None
    #: Sizes that the trials avoided for the new model's sake, if they showed a difference.
    only_old: Feed | None = None
    _deadline: float = math.inf
    _has_tried_demands: bool = False

    def run(self, pair: ModelPair, is_large: bool) -> None:
        """It starts anew whenever more inner values must be watched."""
        may_agree = not (pair.random or pair.missing_outputs)
        while True:
            with running_both(pair, self.evidence, may_agree, is_large) as runner:
                self._try_plain(runner)
                is_varied = may_agree and not self.sampler.are_all_given
                if is_varied and not self._try_unusual(runner):
                    continue
                if is_varied and self.log.ordinary and not pair.is_identical:
                    self._try_demands(runner)
            if not self.log.ordinary:
                raise Error(f"the old model cannot run {self.sampler.failure}")
            if self.log.differ or not (may_agree and self.evidence.widen()):
                return

    def _try_plain(self, runner: PairRunner) -> None:
        self.log.ordinary, self.log.magnified, started = [], [], time.monotonic()
        self.sampler.sample(partial(self.log.make, runner), PLAIN_TRIALS)
        for feed in self.aimed:
            self.log.make(runner, feed)
        runner.seconds = UNUSUAL_SECONDS + 3 * (time.monotonic() - started)

    def _try_unusual(self, runner: PairRunner) -> bool:
        """Return False if it had to stop, since more values must be watched first."""
        self._deadline = min(self._deadline, time.monotonic() + SEARCH_SECONDS)
        log, usual = self.log, list(self._usual_styles())
        # Within a given tolerance, a table's small changes must not stand for its largest.
        needed = len(usual) + _ROW_TRIALS * self.has_changed_rows
        for index, style in enumerate((*usual, *self.sampler.aimed_styles())):
            if log.differ or self.evidence.widen():
                return log.differ
            if index >= needed and (
                time.monotonic() > self._deadline
                or (log.masked and style.apart)  # there is a verdict, and these are many
                or (log.ordinary and not self.evidence.is_worth_searching())
            ):
                break
            # Each style tries sizes afresh, since another branch may need others.
            self.sampler.sample(partial(self._try, runner, style), 1, style, (), runner.seconds)
        return True

    def _try_demands(self, runner: PairRunner) -> None:
        """Try sizes that the models treat differently, which other trials may never come upon."""
        if self._has_tried_demands:
            return
        self._has_tried_demands = True
        sampler = self.sampler
        if self.log.differ:
            self.only_old = self._taken_alone(runner, 0, sampler.sizes.avoided_plans())
            return
        doubtful, new_only = sampler.sizes.plans_apart(runner.pair.divergences.parts)
        for plan in filter(sampler.is_affordable, doubtful):
            if not self.log.differ:
                self.log.make(runner, sampler.make(plan))
        self.only_new = self._taken_alone(runner, 1, new_only)

    def _taken_alone(self, runner: PairRunner, side: int, plans: list[SizePlan]) -> Feed | None:
        feeds = map(self.sampler.make, filter(self.sampler.is_affordable, plans))
        return next(filter(partial(runner.only_takes, side), feeds), None)

    def _try(self, runner: PairRunner, style: Style, feed: Feed) -> Trial | str:
        fed = self.masks.emptied(feed) if feed and style.edge == "masked" else feed
        return "it has no mask" if fed is None else self.log.make(runner, fed, style)

    def _usual_styles(self) -> Iterator[Style]:
        """Yield what is tried even when every change has been seen."""
        if self.evidence.needs_variety:
            yield from BROAD
            yield from (Style(False, edge="zeros"), Style(False, edge="halves"))
            yield Style(False, 1e-6, edge="tiny")
            if self.evidence.may_overflow:
                yield Style(False, edge="huge")
        if self.evidence.has_divergences:
            sizes, plan = self.sampler.sizes, self.sampler.plans[0]
            strided = sizes.plans_within_stride(plan, self.evidence.longest_stride)
            yield Style(edge="masked")
            yield from (Style(sizes=each) for each in (*sizes.degenerate_plans(plan), *strided))
