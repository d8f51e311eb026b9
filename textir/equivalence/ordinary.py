"""The inputs that pieces are judged on: those of everyday use, and some that reach changed rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from textir.analysis.boundary_values import find_boundary_values
from textir.analysis.dependence import Dependence, Level
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.sampling.given import Feed, Given
from textir.sampling.masks import Masks
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import MAX_AIMED_SIZE, SizePlan


class OrdinaryFeeds:
    """`rows` are the changed entries of the model's lookups."""

    def __init__(
        self, sampler: Sampler, given: Given, model: Dependence, rows: Mapping[Node, list[int]]
    ) -> None:
        self._sampler, self._model, self._rows = sampler, model, dict(rows)
        self._made_up = [t for t in true_inputs(model.graph) if t.name not in given]
        self._aimed: list[Feed] = []
        self.masks = Masks(model.graph, given, [*sampler.full_masks, *sampler.habits])

    def choices(self) -> list[Iterable[Feed]]:
        """Return, for each feed that is wanted, the ones to try until the model takes one."""
        plans = self._sampler.plans
        if self._sampler.are_all_given:
            return [self._made(plans, 0)]
        found: list[Iterable[Feed]] = [self._made(plans, 0), self._made(plans[1:] + plans[:1], 1)]
        by_size = [rows for node, rows in self._rows.items() if self._is_by_size(node)]
        if len(by_size) < len(self._rows):
            found.append(map(self._aim, self._made(plans, 2)))
        # A table of positions is read as far as the input is long.
        if by_size and (length := max(rows[0] for rows in by_size) + 1) <= MAX_AIMED_SIZE:
            found.append(map(self._aim, self._made([SizePlan(1, length)], 3)))
        return found

    def _is_by_size(self, lookup: Node) -> bool:
        return self._model(lookup.inputs[1]) < Level.DATA

    def _made(self, plans: Iterable[SizePlan], seed: int) -> Iterator[Feed]:
        return (self.masks.padded(self._sampler.make(plan, seed=seed)) for plan in plans)

    def _aim(self, feed: Feed) -> Feed:
        """Put the changed rows of each table first in the input that indexes it."""
        for tensor in self._made_up:
            value, usual = feed.get(tensor.name), find_boundary_values([tensor], {})
            if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
                aimed = find_boundary_values([tensor], self._rows).values
                rows = [row for row in aimed if row not in usual.values][: value.size]
                value.flat[: len(rows)] = np.array(rows).astype(value.dtype)
        self._aimed.append(feed)
        return feed

    def is_aimed(self, feed: Feed) -> bool:
        return any(feed is each for each in self._aimed)
