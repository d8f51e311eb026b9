"""Choosing the trials: a few ordinary ones, and for unproved places, all that may tell."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product

from textir.analysis.dependence import Level
from textir.equivalence.cases import is_integer
from textir.equivalence.common_inputs import feeds_for_rows
from textir.equivalence.edges import EDGES, long_sizes, longest_stride
from textir.equivalence.evidence import Evidence
from textir.equivalence.places import PlaceModels
from textir.equivalence.record import Effect
from textir.equivalence.trials import TrialLog
from textir.equivalence.verdict import Trial
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.walk import all_nodes, with_nested
from textir.operators.traits import CASTS, RANKING
from textir.proving.proof import Proof
from textir.sampling.given import Feed
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import SizePlan
from textir.sampling.styles import BROAD, PLAIN, Style

PLAIN_TRIALS = 3
#: How long to look for inputs that reach a change, and to wait for one run on unusual inputs.
SEARCH_SECONDS, UNUSUAL_SECONDS, LONG_SECONDS = 60, 2, 30
_ROUND = 12
_PICKING = RANKING | {"ReduceMax", "ReduceMin", "GlobalMaxPool"}
_OVERFLOWING = CASTS | {"Add", "Sub", "Mul", "Pow", "ReduceSum", "CumSum", "MatMul"}
#: No size is tried at which the old model would compute a larger value.
_MOST_ELEMENTS = 1 << 26


def _exponentials(graph: Graph) -> int:
    """A Softmax that is spelled out may be equal in exact arithmetic, and overflow at 89."""
    return sum(node.op in ("Exp", "Log") for node in all_nodes(graph))


@dataclass
class TrialSearch:
    """Fills the log and the evidence."""

    proof: Proof
    sampler: Sampler
    evidence: Evidence
    log: TrialLog
    #: Sizes that a demand of the old model rules out, and that the new one took.
    only_new: Feed | None = None
    #: Sizes that the trials avoided for the new model's sake, if they showed a difference.
    only_old: Feed | None = None
    _deadline: float = math.inf

    def try_ordinary(self) -> None:
        log, sampler, evidence = self.log, self.sampler, self.evidence
        started = time.monotonic()
        sampler.sample(log.make, 1 if self.proof.to_the_bit else PLAIN_TRIALS)
        if not (log.trials or log.magnified):
            raise Error(f"the old model cannot run {sampler.failure}")
        seconds = UNUSUAL_SECONDS + 3 * (time.monotonic() - started)
        if evidence.rows:
            sampler.aim_at(evidence.rows)
        aimed = feeds_for_rows(log.runner.pair, sampler, evidence.rows) if evidence.rows else ()
        for feed in (*aimed, *evidence.forests.feeds):
            log.make(feed)
        log.runner.seconds = seconds

    def try_the_rest(self) -> None:
        """Stop as soon as the outputs differ."""
        self._deadline = time.monotonic() + SEARCH_SECONDS
        is_open = not (self.proof.proved or self.proof.but_for_precision)
        if is_open:
            self._try_styles(self._usual_styles())
        elif not self.proof.to_the_bit:  # a proof may take each size to be 1 or more
            empty = self.sampler.sizes.without_cache(self.sampler.plans[0])
            self._try_styles(Style(sizes=plan) for plan in empty)
            pair = self.log.runner.pair
            if self.proof.proved and _exponentials(pair.old) != _exponentials(pair.new):
                self._try_styles([Style(False, 1000)])
        if not self.proof.to_the_bit:
            self._try_demands(is_open)
        if not self.evidence.places or self.log.differ:
            return
        self.evidence.take(self.log.feeds)
        self._try_long()
        if self.log.differ:
            return
        self.evidence.try_edges()
        styles = self.sampler.aimed_styles()
        while self._may_go_on() and self.evidence.is_worth_searching():
            if not (some := list(islice(styles, _ROUND))):
                break
            self._try_styles(style for style in some if self._may_go_on())
            if not self.log.differ:
                self.evidence.take(self.log.feeds, self.log.runner.seconds)
                self.evidence.try_edges()

    def _may_go_on(self) -> bool:
        return not self.log.differ and time.monotonic() < self._deadline

    def _try_styles(self, styles: Iterable[Style]) -> None:
        """Each tries sizes afresh, since another branch may need others."""
        for style in styles:
            if not self.log.differ:
                make = partial(self._try, style)
                self.sampler.sample(make, 1, style, (), self.log.runner.seconds)

    def _try(self, style: Style, feed: Feed) -> Trial | str:
        masks = self.sampler.masks
        fed = masks.emptied(feed) if masks and style.edge == "emptied" else feed
        return "it has no rows of integers" if fed is None else self.log.make(fed, style)

    def _usual_styles(self) -> Iterator[Style]:
        """What follows a place may blow up a difference that is tiny there."""
        nodes = [node for place in self.evidence.places for node in place.all_nodes]
        yield from (*BROAD, *EDGES)
        if any(node.op in CASTS | {"Mul", "Pow"} for node in nodes):
            yield Style(False, edge="huge")
        if any(map(self._computes_integers, self.evidence.places)):
            yield from [Style(False, edge="limits")] * 2
        yield Style(edge="emptied")
        sizes, plan = self.sampler.sizes, self.sampler.plans[0]
        strided = sizes.plans_within_stride(plan, longest_stride(nodes))
        yield from (Style(sizes=each) for each in (*sizes.degenerate_plans(plan), *strided))

    def _computes_integers(self, place: PlaceModels) -> bool:
        """Whether it does sums on integers that follow from the inputs, and may overflow."""
        return any(
            model(node.inputs[0]) == Level.DATA and is_integer(node.inputs[0], model)
            for nodes, model in zip(place.nodes, self.log.runner.pair.models, strict=True)
            for node in with_nested(nodes)
            if node.op in _OVERFLOWING
        )

    def _try_long(self) -> None:
        """The places run alone on these. The whole models only follow where one differs."""
        evidence, sampler, runner = self.evidence, self.sampler, self.log.runner
        lengths = {n for place in evidence.places for n in long_sizes(place, runner.pair.models)}
        plans = (plan for n in sorted(lengths) for plan in sampler.sizes.plans_with_one_long(n))
        ways = [PLAIN]
        # A maximum misses a few elements that are cut off, unless the largest is among them.
        if any(node.op in _PICKING for place in evidence.places for node in place.all_nodes):
            ways += [Style(sign=sign, edge="ramp") for sign in (1, -1)]
        tried = set()
        for plan, way in product(filter(sampler.is_affordable, plans), ways):
            if not self._may_go_on():
                break
            style = replace(way, sizes=plan)
            shapes = str(list(sampler.sizes.shapes(plan).values())), style.sign
            feed = sampler.make(plan, style)
            largest = max(sampler.sizes.counts(feed, evidence.feeder.values), default=0)
            if shapes not in tried and largest <= _MOST_ELEMENTS:
                tried.add(shapes)
                evidence.take([(style, feed)], LONG_SECONDS)
                if evidence.effect_on(feed) > Effect.ROUNDING:
                    usual, runner.seconds = runner.seconds, LONG_SECONDS
                    self.log.make(feed, style)
                    runner.seconds = usual

    def _try_demands(self, is_open: bool) -> None:
        """Try sizes that the models treat differently, which other trials may never come upon."""
        sampler = self.sampler
        if self.log.differ:
            self.only_old = self._taken_alone(0, sampler.sizes.avoided_plans())
            return
        ends = [*self.log.runner.pair.outputs.items(), *(p.ends for p in self.evidence.places)]
        doubtful, new_only = sampler.sizes.plans_apart(ends)
        for plan in filter(sampler.is_affordable, doubtful if is_open else ()):
            if not self.log.differ:
                self.log.make(sampler.make(plan))
        self.only_new = self._taken_alone(1, new_only)

    def _taken_alone(self, side: int, plans: list[SizePlan]) -> Feed | None:
        feeds = map(self.sampler.make, filter(self.sampler.is_affordable, plans))
        return next(filter(partial(self.log.runner.only_takes, side), feeds), None)
