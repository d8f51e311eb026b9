"""Which axes of a Reshape's result the changing sizes go into.

A Reshape only regroups the factors of its operand's dims. Each covers a stretch of their running
product. One that was 1 is only a point on it: [8,N,32] to [8,32] is [8*N,32] or [8,N*32].
"""

from __future__ import annotations

import math
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from textir.analysis.sizes.algebra import Term, is_variable, product, variables
from textir.ir.node import Node
from textir.passes.following.choices import Choices, Stuck
from textir.passes.following.tracking import AxisLayout, Tracker


class _FactorSpan(NamedTuple):
    """A factor, or its share in one axis, and where that lies on the running product."""

    factor: Term
    low: int
    high: int

    @property
    def span(self) -> int:
        return self.high // self.low


class Regrouping:
    """`sizes` are the result's old dims, and `target` what it asks for now."""

    def __init__(self, node: Node, tracker: Tracker, sizes: list[int], target: list[Term]) -> None:
        self._node, self._tracker, self._sizes, self._target = node, tracker, sizes, target
        self._source = tracker.dims(node.inputs[0])
        self._bounds = list(accumulate(map(tracker.old, self._source), mul, initial=1))
        self._starts = list(accumulate(sizes, mul, initial=1))

    def dims(self, choices: Choices) -> list[Term]:
        """Return the result's dims. The tracker learns their layouts."""
        tracker, stretches, low = self._tracker, [], 1
        if reordered := self._reordered():
            return reordered
        for axis, dim in enumerate(self._source):
            for factor in tracker.factors(dim):
                stretch = _FactorSpan(factor, low, low := low * tracker.old(factor))
                if places := self._places(stretch, axis):
                    stretches.append((stretch, places))
        placed: list[list[_FactorSpan]] = [[] for _ in self._sizes]
        question, first = (*map(tracker.factors, self._source), *self._target), 0
        for index, (stretch, places) in enumerate(stretches):
            last = min((max(later) for _, later in stretches[index + 1 :]), default=math.inf)
            places = [place for place in places if first <= place <= last] or places
            first = self._choose(stretch, places, (question, index), choices)
            placed[first].append(self._share(stretch, first))
        return [self._merged(axis, shares) for axis, shares in enumerate(placed)]

    def _reordered(self) -> list[Term]:
        """Return the operand's dims in another order, if the target is that, as in view(W, H)."""
        tracker, olds = self._tracker, self._tracker.old_dims(self._node.inputs[0])
        if olds == self._sizes or sorted(olds) != sorted(self._sizes) or olds.count(1) > 1:
            return []
        left = sorted(self._source, key=tracker.old)
        places = sorted(range(len(olds)), key=self._sizes.__getitem__)
        dims = [left[places.index(axis)] for axis in range(len(olds))]
        moved = (a for a, b in zip(dims, self._source, strict=True) if a != b)
        return [] if any(map(tracker.has_batch, moved)) else dims

    def _share(self, stretch: _FactorSpan, axis: int) -> _FactorSpan:
        low, high = self._starts[axis : axis + 2]
        return _FactorSpan(stretch.factor, max(stretch.low, low), min(stretch.high, high))

    def _evidence(self, stretch: _FactorSpan, axis: int) -> list[bool]:
        """Return what speaks for an axis: it is computed so, is left open, or is all of a size."""
        factor, entry, size = stretch.factor, self._target[axis], self._sizes[axis]
        is_whole = factor * size % self._tracker.old(factor) == 0 and size <= stretch.span
        return [bool(variables(factor) & variables(entry)), entry == -1, is_whole]

    def _places(self, stretch: _FactorSpan, source_axis: int) -> list[int]:
        """Return the axes that a factor may go into, the likeliest first."""
        (factor, low, high), starts, bounds = stretch, self._starts, self._bounds
        if isinstance(factor, int):
            return []
        ones_before = bounds[1 : source_axis + 1].count(low) - (low in bounds[1:] and low > 1)
        ranks = {}
        for axis, size in enumerate(self._sizes):
            start, end = starts[axis : axis + 2]
            is_point_within = low == high and low % start == 0 and end % low == 0
            if is_point_within or self._share(stretch, axis).span > 1:
                is_computed, is_open, is_whole = self._evidence(stretch, axis)
                if is_computed or is_open or self._tracker.follows(factor):
                    ranks[axis] = (
                        *(not is_computed, size != 1, not is_open, not is_whole),
                        abs(starts[:axis].count(low) - ones_before) if size == 1 else 0,
                        axis == len(self._sizes) - 1,  # features are last
                        start in bounds and end in bounds,  # a batch goes with the heads split off
                        self._tracker.has_batch(factor) and start != low,  # and leads its windows
                    )
        if not ranks and self._tracker.follows(factor):
            raise Stuck(self._node, f"has the target {self._sizes}, in which {factor} has no place")
        return sorted(ranks, key=ranks.__getitem__)

    def _choose(
        self, stretch: _FactorSpan, places: list[int], question: object, by: Choices
    ) -> int:
        """A run shows where the batch belongs. A length cut into many small blocks gets more."""
        spans = [self._share(stretch, place).span for place in places]
        is_in_blocks = places[0] == min(places) and spans[0] > max(spans[1:], default=0)
        is_plain = is_in_blocks or spans[0] == 1 or any(self._evidence(stretch, places[0]))
        if is_plain or self._tracker.has_batch(stretch.factor):
            return places[by.guess(question, len(places))]
        ways = {f"axis{place}": place for place in places}
        pieces = " x ".join(str(span) for _, span in sorted(zip(places, spans, strict=True)))
        claim = f"splits {stretch.factor} into {pieces}, of which any may change"
        return ways[by.way(self._node, self._node.input(1), claim, list(ways), question)]

    def _merged(self, axis: int, shares: list[_FactorSpan]) -> Term:
        tracker, reached, parts = self._tracker, self._starts[axis], list[Term]()
        wholes = [tracker.wholes.get(share.factor, share.factor) for share in shares]
        size = self._sizes[axis] * product(wholes) // math.prod(map(tracker.old, wholes))
        for share, whole in zip(shares, wholes, strict=True):
            piece = whole * share.span // tracker.old(whole)
            if piece * tracker.old(whole) != whole * share.span:
                tracker.wholes[piece] = whole
            parts += [share.low // reached, piece]
            reached = share.high
        parts = [part for part in (*parts, self._starts[axis + 1] // reached) if part != 1]
        is_exact = math.prod(map(tracker.old, parts)) == self._sizes[axis]
        if len(parts) > 1 and is_exact and not is_variable(size) and size not in wholes:
            tracker.layouts[size] = AxisLayout(tuple(parts))
        return size
