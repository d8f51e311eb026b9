"""Trying the unproved places alone, and whether that leaves any doubt."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property

from textir.equivalence.feeder import Feeder
from textir.equivalence.forests import ForestEvidence
from textir.equivalence.pairs import ModelPair
from textir.equivalence.places import PlaceModels
from textir.equivalence.record import Effect, PlaceRecord
from textir.equivalence.tables import changed_rows
from textir.equivalence.verdict import Trial
from textir.proving.proof import Proof
from textir.proving.wording import place_name
from textir.runtime.run import RUN_SECONDS
from textir.sampling.arrays import Tolerance
from textir.sampling.given import Feed
from textir.sampling.probes import Values
from textir.sampling.sampler import Sampler
from textir.sampling.styles import Style

#: The places run on several feeds at once, until those have so many elements for them.
_BATCH = 1 << 22
#: A difference that gets this many times smaller was hidden.
_FADED = 30


class Evidence:
    """Has a record for each place that can be run. What it loads stays until `stack` closes."""

    def __init__(
        self,
        pair: ModelPair,
        proof: Proof,
        sampler: Sampler,
        tolerance: Tolerance,
        stack: ExitStack,
    ) -> None:
        self._pair, self._proof, self._sampler, self._stack = pair, proof, sampler, stack
        self._tolerance = tolerance
        #: For each value that the new model draws at random, the old one's that it gets instead.
        self.draws = pair.draws()
        equal = proof.equal | self.draws | {theirs: ours for ours, theirs in pair.inputs.items()}
        drawn = [*self.draws, *self.draws.values()]
        places = [PlaceModels(p, pair, equal, drawn) for p in proof.unproved if p.old and p.new]
        self.random = [place for place in places if pair.random and place.is_random]
        self.places = [place for place in places if place not in self.random]
        self.forests = ForestEvidence(pair, proof, sampler)
        #: The lookups in changed tables, each with the entries that differ most.
        self.rows = changed_rows(pair.old, pair.new) if places else {}
        #: Each feed that was tried, by its id, with the places that did more than round on it.
        self._effects: dict[int, tuple[Feed, dict[PlaceRecord, Effect]]] = {}
        #: The largest size of a free dim on which the places ran.
        self.longest = 0

    @cached_property
    def records(self) -> list[PlaceRecord]:
        masks = self._sampler.masks
        scores = masks.attended if masks and self.places else set()
        return [
            PlaceRecord(place, self._pair, self._tolerance, self.forests, self.rows, scores)
            for place in self.places
        ]

    @cached_property
    def feeder(self) -> Feeder:
        return Feeder(self._pair, self.places, self._sampler.sizes, self._stack)

    def take(self, feeds: Iterable[tuple[Style, Feed]], seconds: float = RUN_SECONDS) -> None:
        """Try each place on what the old model computes for those feeds that are new."""
        batch: list[tuple[Style, Feed, Values]] = []
        size = 0
        for style, feed in feeds if self.places else ():
            if id(feed) not in self._effects:
                self._effects[id(feed)] = feed, {}
                self._pair.for_new(feed)  # which rounds it to what both models hold
                if not isinstance(values := self.feeder.run(feed, seconds), str):
                    self.longest = max(self.longest, self._sampler.sizes.longest(feed))
                    batch.append((style, feed, values))
                    size += self.feeder.size(feed)
            if size > _BATCH:
                self._take(batch)
                batch, size = [], 0
        self._take(batch)

    def _take(self, batch: list[tuple[Style, Feed, Values]]) -> None:
        for record in self.records if batch else ():
            samples = [
                (feed, (style, sample))
                for style, feed, values in batch
                for sample in self.feeder.samples(record.models, feed, values)
            ]
            results = record.take([sample for _, sample in samples])
            for (feed, _), effect in zip(samples, results, strict=True):
                if effect > (effects := self._effects_on(feed)).get(record, Effect.ROUNDING):
                    effects[record] = effect

    def try_edges(self) -> None:
        """Try each place that has agreed so far on its own edge values, in shapes that it got."""
        waiting = [r for r in self.records if r.has_run and not (r.differs or r.has_had_edges)]
        for feed, _ in self._effects.values():
            if not waiting or isinstance(values := self.feeder.run(feed, RUN_SECONDS), str):
                continue
            for record in waiting[:]:
                sample = next(self.feeder.samples(record.models, feed, values), None)
                if sample is not None and all(
                    getattr(v, "size", None) != 0 for v in sample.values()
                ):
                    record.try_edges(sample)
                    waiting.remove(record)

    def _effects_on(self, feed: Feed) -> dict[PlaceRecord, Effect]:
        return self._effects.get(id(feed), (feed, {}))[1]

    def effect_on(self, feed: Feed) -> Effect:
        return max(self._effects_on(feed).values(), default=Effect.ROUNDING)

    def unseen(self, moved: Iterable[Trial]) -> list[str]:
        """Say why outputs that agree do not show that the models do.

        In some trials the outputs `moved`, though within a tolerance that was given. A place that
        alone differed there has shown what it does, unless that faded on the way.
        """
        shown = {
            record
            for feed, gaps in (() if self._pair.is_lossy else moved)
            if len(causes := self._effects_on(feed)) == 1
            for record in causes
            if _FADED * max(gap.relative for gap in gaps) >= record.gap.relative
        }
        return list(dict.fromkeys([*self.forests.unseen(), *self._doubts(shown), *self._untried()]))

    def is_worth_searching(self) -> bool:
        return any(self._doubts(())) or self.forests.is_worth_searching()

    def _doubts(self, shown: Container[PlaceRecord]) -> Iterator[str]:
        for record in self.records:
            if record.differs_on_its_own:
                yield f"{record.name} differs on values that no trial led to it"
            elif record.differs and record not in shown:
                yield f"{record.name} differs, but the outputs did not show that"
        for record in self.records:
            yield from record.lacks()

    def _untried(self) -> Iterator[str]:
        proof = self._proof
        for place in proof.unproved:
            if not (place.old and place.new):
                yield place_name(place)
        if proof.reason or not (proof.proved or proof.but_for_precision or proof.unproved):
            yield f"the proof was given up{proof.reason and f': {proof.reason}'}"
