"""What the runs of one unproved place have shown."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from textir.analysis.boundary_values import small_constant
from textir.analysis.dependence import Level
from textir.equivalence.cases import is_count
from textir.equivalence.demands import changed_attributes, demands
from textir.equivalence.edges import edge_samples
from textir.equivalence.forests import ForestEvidence
from textir.equivalence.pairs import ModelPair
from textir.equivalence.parts import Operands
from textir.equivalence.places import PlaceModels, PlaceRun, half_type
from textir.equivalence.sensitivity import magnifies, nudged
from textir.errors import clip
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.learned import is_ensemble
from textir.sampling.arrays import MASK, SLACK, Gap, Tolerance, is_float, size_of
from textir.sampling.distance import Distance, distance, inner_gap
from textir.sampling.styles import PLAIN, Style

#: A tolerance that the user gives is for the outputs. Within, so small an error passes too.
_SMALL_ERROR = 0.02
_BATCH_BYTES, _EXACT = 1 << 23, 1 << 24


class Effect(IntEnum):
    """How far apart the two sides of a place were in one run."""

    ROUNDING = 0
    #: Only by the tolerance that the user gave, or in a value that follows from sizes alone.
    TOLERATED = 1
    APART = 2


def value_name(tensor: Tensor) -> str:
    return clip(tensor.name) + (f" ({clip(tensor.producer.op)})" if tensor.producer else "")


class PlaceRecord:
    """`scores` are the values that lead to attention. `rows` are the changed entries of tables."""

    def __init__(
        self,
        models: PlaceModels,
        pair: ModelPair,
        tolerance: Tolerance,
        forests: ForestEvidence,
        rows: Mapping[Node, list[int]],
        scores: Container[Tensor],
    ) -> None:
        self.models, self._pair, self._tolerance, self._forests = models, pair, tolerance, forests
        self._hides = models.ends[0] in scores
        self._unmet = list(demands(models, pair.models, rows, forests.compared))
        models.watch(*map(self._watched, (0, 1)))
        #: The worst run, and how far apart its results were.
        self.gap, self.distance = Gap(""), Distance(0.0)
        self.failure = ""
        self.has_run = self.has_had_edges = self.has_moved = self.differs_on_its_own = False
        self._was_tolerated = False
        #: That of its result on ordinary inputs; up to 1 if only others have reached it.
        self._size = 0.0

    def _watched(self, side: int) -> list[Tensor]:
        asked = (t for own, _, case in self._unmet if own == side for t in case.tensors)
        made = {t for node in self.models.all_nodes for t in (*node.inputs, *node.outputs)}
        model = self._pair.models[side]
        found = [t for t in asked if model(t) or small_constant(t) is None]
        return found + [tensor for tensor in self._forests.probes(side) if tensor in made]

    def take(self, samples: list[tuple[Style, Operands]]) -> list[Effect]:
        """Run on values that the old model computed."""
        runs = self.models.run([operands for _, operands in samples])
        return [
            self._take_real(run, style) if run else Effect.ROUNDING
            for (style, _), run in zip(samples, runs, strict=True)
        ]

    def _take_real(self, run: PlaceRun, style: Style) -> Effect:
        self.has_run = True
        if isinstance(run.new, str):
            self.failure = self.failure or run.new
            return Effect.APART
        self._forests.take((run.old, run.new))
        effect = self._judge(run, style, 0 if style == PLAIN else self._size)
        size = size_of(run.old[self.models.ends[0]])
        self._size = max(self._size, size if style == PLAIN else min(size, 1) * (not self._size))
        return effect

    def try_edges(self, real: Operands) -> None:
        """Run on made-up values. Rows that a forest cannot get would say nothing of it."""
        self.has_had_edges = True
        if any(map(is_ensemble, self.models.all_nodes)):
            return
        samples = edge_samples(self.models, real, self._pair.models[0])
        count = 1 + _BATCH_BYTES // (1 + sum(getattr(v, "nbytes", 0) for v in real.values()))
        while not self.differs_on_its_own and (batch := list(islice(samples, count))):
            runs = self.models.run([operands for _, operands in batch])
            for (style, _), run in zip(batch, runs, strict=True):
                # Sums of zeros have no rounding, so there the smallest epsilon shows.
                size = 0 if style.edge == "zeros" else self._size
                if run and isinstance(run.new, str):
                    self.differs_on_its_own = True
                elif run:
                    self.differs_on_its_own |= self._judge(run, style, size, True) == Effect.APART

    def _judge(self, run: PlaceRun, style: Style, size: float, is_own: bool = False) -> Effect:
        """The default atol goes by the values, taken to be at least of this `size`."""
        assert not isinstance(run.new, str)
        values = run.old, run.new
        self._unmet = [
            each
            for each in self._unmet
            if not each.case.is_met(
                [values[each.side].get(t, small_constant(t)) for t in each.case.tensors]
            )
        ]
        old, new = self._results(run, is_own)
        usual = Tolerance(slack=1 if style.plain else SLACK, least_size=size)
        tolerance = replace(usual, rtol=self._tolerance.rtol, atol=self._tolerance.atol)
        gap = inner_gap(old, new, tolerance, self._coarse)
        if not gap.diverges and self._miscounts(run.operands, old, new):
            gap = Gap.between("", old.astype(np.float64), new.astype(np.float64), Tolerance(0, 0))
        elif gap.diverges and not gap.problem and self._is_excused(run, gap, old, new):
            gap = replace(gap, beyond_tolerance=0)
        self.has_moved |= not gap.identical
        # An unusual run is only reported if no other has shown a difference.
        if gap.diverges > self.gap.diverges or (
            gap.diverges == self.gap.diverges and style == PLAIN
        ):
            far = distance([old], [new])
            if (gap.diverges, far.error) >= (self.gap.diverges, self.distance.error):
                self.gap, self.distance = gap, far
        if gap.diverges:
            return Effect.APART
        if self._pair.models[0](self.models.ends[0]) < Level.DATA and not gap.identical:
            return Effect.TOLERATED
        is_tolerated = not tolerance.is_default and inner_gap(old, new, usual).diverges
        self._was_tolerated |= is_tolerated
        return Effect(is_tolerated)

    def _miscounts(self, operands: Operands, old: Any, new: Any) -> bool:
        """Floats that hold counts or positions must be exact, as integers must."""
        model = self._pair.models[0]
        floats = (t for t, value in operands.items() if is_float(value) and model(t) == Level.DATA)
        if not all(is_count(tensor, model) for tensor in floats):
            return False
        if not (is_float(old) and is_float(new)):
            return False
        ours, theirs = (each.astype(np.float64) for each in (old, new))
        is_whole = (ours == ours.round()) & (abs(ours) < _EXACT) & (ours > -MASK)
        return bool(is_whole.all() and (abs(ours - theirs) >= 0.5).any())

    def _results(self, run: PlaceRun, is_own: bool) -> tuple[Any, Any]:
        assert not isinstance(run.new, str)
        old, new = run.old[self.models.ends[0]], run.new[self.models.ends[1]]
        if is_float(old) and is_float(new) and old.shape == new.shape:
            # Unless a whole row is masked, any number for "masked" does the same.
            ignored = (old < -MASK) & (new < -MASK) & self._hides
            # A made-up value for which the old model has no number is none that it should get.
            ignored |= ~np.isfinite(old) & is_own
            if ignored.any():
                old, new = (np.where(ignored, np.zeros((), x.dtype), x) for x in (old, new))
        return old, new

    @cached_property
    def _coarse(self) -> Any:
        """Data may be rounded. Sizes and positions may not."""
        model = self._pair.models[1]
        is_data = self._pair.is_lossy and model(self.models.ends[1]) == Level.DATA
        return half_type(self.models.nodes[1], model) if is_data else None

    def _is_excused(self, run: PlaceRun, gap: Gap, old: Any, new: Any) -> bool:
        if not self._tolerance.is_default:
            return distance([old], [new]).error <= _SMALL_ERROR
        if self.models.can_jump:
            return False
        moved = self.models.run_old([] if self.differs else list(nudged(run.operands)))
        return magnifies(moved, run.old, {self.models.ends[0]: gap})

    @property
    def differs(self) -> bool:
        return self.gap.diverges or bool(self.failure)

    @property
    def name(self) -> str:
        old, new = self.models.ends
        return value_name(new if self.models.nodes[1] else old)

    def lacks(self) -> Iterator[str]:
        """Say what no run has shown."""
        if not self.has_run:
            yield f"{self.name} never ran, or could not be tried alone"
            return
        for _, tensor, case in self._unmet:
            yield f"{value_name(tensor)} {case.lack}"
        if not any(map(is_ensemble, self.models.all_nodes)):
            for name, is_number in changed_attributes(self.models, self._pair.models):
                if not (self.differs or self._was_tolerated or (is_number and self.has_moved)):
                    yield f"{self.name} has another {clip(name)}, which no trial brought out"
