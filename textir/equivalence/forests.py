"""Leading rows to what changed in a forest, and keeping track of what they have reached."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import numpy as np

from textir.analysis.dataflow import flow_of
from textir.analysis.trees.forest import Forest
from textir.analysis.trees.reading import forest_or_fault
from textir.analysis.trees.regions import Region, rows_within
from textir.equivalence.pairs import ModelPair
from textir.equivalence.tree_goals import GoalSearch, TreeGoal, beside_splits, thresholds_by_feature
from textir.errors import Error, clip, plural
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import nested_nodes, with_nested
from textir.matching.forests import ForestDiff
from textir.operators.learned import is_ensemble
from textir.proving.proof import Proof
from textir.sampling.features import FeatureMap, Rows, feature_map
from textir.sampling.given import Feed
from textir.sampling.inverting import RowBuilder
from textir.sampling.sampler import Sampler

#: For all of a model's forests together, and for each if its rows must run one at a time.
_GOALS, _ROWS, _SINGLE_ROWS = 2048, 256, 16
Values = Mapping[Tensor, Any]
_MOST_VALUES = 1 << 20
_MOST_FORESTS, _MOST_FEEDS, _BRANCH_TRIES = 16, 512, 6


@dataclass(eq=False)
class _Watched:
    """An ensemble of the old model. It has no `diff` if only what it reads has changed."""

    node: Node
    forest: Forest
    diff: ForestDiff | None = None
    #: The new model's, if there is a `diff`.
    partner: Node | None = None
    goals: list[TreeGoal] = field(default_factory=list)
    #: How many changes it has, of which the `goals` are the first.
    count: int = 0
    width: int = 0
    obstacle: str = ""

    @property
    def waiting(self) -> list[TreeGoal]:
        """The goals that more rows may tell more about."""
        return [
            goal
            for goal in self.goals
            if goal.regions and not (goal.is_shown or (goal.is_reached and goal.is_rounding))
        ]


def _averages(node: Node) -> bool:
    return node.attrs.get("aggregate_function") in ("AVERAGE", 0)


def _concealer(node: Node) -> str:
    """Name what may keep a changed leaf from showing in an ensemble's result."""
    if node.attrs.get("aggregate_function") in ("MIN", "MAX", 2, 3):
        return "the other trees"
    if node.attrs.get("post_transform", 0) not in ("NONE", 0):
        return "the post_transform"
    scores = node.outputs[-1]
    is_read = scores.readers or (node.graph and scores in node.graph.outputs)
    is_label = node.op == "TreeEnsembleClassifier" and not (node.outputs[1:] and is_read)
    return "the choice of a label" if is_label else ""


class ForestEvidence:
    """`feeds` are aimed at the changes. `compared` are the ensembles that this answers for."""

    def __init__(self, pair: ModelPair, proof: Proof, sampler: Sampler) -> None:
        self._pair, self._sampler = pair, sampler
        self.compared: set[Node] = set()
        self.feeds: list[Feed] = []
        self._watched = list(self._find(proof))
        self._share = min(len(self._watched), _MOST_FORESTS)
        for number, watched in enumerate(self._watched):
            if number < _MOST_FORESTS:
                self._aim(watched)
            else:
                watched.obstacle = f"rows are built for {_MOST_FORESTS} ensembles at most"
        self.has_missing = any(
            value.dtype.kind == "f" and bool(np.isnan(value).any())
            for feed in self.feeds
            for name, value in feed.items()
            if isinstance(value, np.ndarray) and name not in pair.given
        )

    def _find(self, proof: Proof) -> Iterator[_Watched]:
        ensembles = list(filter(is_ensemble, nested_nodes(self._pair.old)))
        if not (ensembles and proof.unproved):
            return
        seen: set[tuple[Node, Node]] = set()
        for place in proof.unproved:
            sides = (place.old_nodes, place.new_nodes)
            old, new = (list(filter(is_ensemble, with_nested(nodes))) for nodes in sides)
            for ours, theirs in zip(old, new, strict=True) if len(old) == len(new) else ():
                if (ours, theirs) in seen or not (ours.inputs and theirs.inputs):
                    continue
                seen.add((ours, theirs))
                if diff := self._diff(ours, theirs):
                    # Rows may show that they differ, but no more unless both read the same.
                    if proof.equal.get(theirs.inputs[0]) is ours.inputs[0]:
                        self.compared |= {ours, theirs}
                    count = GoalSearch(diff, np.float64).count
                    yield _Watched(ours, diff.old, diff, theirs, count=count)
        paired = {ours for ours, _ in seen}
        ends = (place.old for place in proof.unproved if place.old)
        behind = flow_of(self._pair.old.nodes).downstream(ends)
        for node in ensembles:
            if node.input(0) in behind and node not in paired:
                if isinstance(forest := forest_or_fault(node), Forest):
                    yield _Watched(node, forest)

    def _diff(self, ours: Node, theirs: Node) -> ForestDiff | None:
        for change in self._pair.aligned.original.changes:
            if change.trees and tuple(change.nodes) == (ours, theirs):
                return change.trees
        old, new = forest_or_fault(ours), forest_or_fault(theirs)
        return None if isinstance(old, str) or isinstance(new, str) else ForestDiff(old, new)

    def _aim(self, watched: _Watched) -> None:
        pair, sampler = self._pair, self._sampler
        feed = sampler.make(sampler.plans[0]._replace(batch=1), seed=0)
        given = {name for name in feed if name in pair.given}
        try:
            with feature_map(pair.old, watched.node.inputs[0], feed, given) as features:
                watched.width = features.width
                rows = self._rows(watched, features)
        except Error as error:
            watched.obstacle = str(error)
            if watched.diff and not watched.goals:  # rows that are given may still reach them
                watched.goals = GoalSearch(watched.diff, np.float64).goals(_GOALS // self._share)
            return
        if rows is None:
            return
        # Other inputs may decide whether a subgraph runs.
        for seed in range(1 if watched.node.graph is pair.old else _BRANCH_TRIES):
            plan = sampler.plans[0]._replace(batch=len(rows) if features.is_batched else 1)
            frame = sampler.make(
                plan if sampler.is_affordable(plan) else sampler.plans[0], seed=seed
            )
            self.feeds += islice(rows.into(frame), _MOST_FEEDS // self._share)

    def _rows(self, watched: _Watched, features: FeatureMap) -> Rows | None:
        affordable = max(_MOST_VALUES // features.width, _SINGLE_ROWS)
        room = min(_ROWS, affordable) if features.is_batched else _SINGLE_ROWS
        if watched.diff:
            most = _GOALS // self._share if features.is_batched else 4 * room
            watched.goals = GoalSearch(watched.diff, features.kind).goals(min(most, affordable))
        regions = [region for goal in watched.goals for region in goal.regions]
        # Each comes with several values of the other features, since other trees may mask it.
        regions = list(islice(cycle(regions), max(len(regions), min(16 * len(regions), room))))
        aimed = len(regions)
        regions += beside_splits(watched.forest, features.kind, room)
        if not regions:
            return None
        builder = RowBuilder(features, {feature for region in regions for feature in region})
        rows = builder.build(regions, thresholds_by_feature(watched.forest))
        results = iter(features(rows)[:aimed])
        for goal in watched.goals:
            for region in goal.regions:
                goal.obstacle = _lack(region, next(results), features.kind)
        floats = [column for column in features.columns if column.dtype.kind == "f"]
        if features.imputes:
            gaps = np.random.default_rng(0).random((len(floats), len(rows))) < 0.1
            for column, is_missing in zip(floats, gaps, strict=True):
                rows[column][aimed:][is_missing[aimed:]] = np.nan
        return rows

    def probes(self, side: int) -> Iterator[Tensor]:
        """Yield one model's values that tell what is reached, and whether that shows."""
        for watched in self._watched:
            if watched.partner and watched.waiting:
                node = (watched.node, watched.partner)[side]
                yield from node.inputs[: 1 - side]
                if not _concealer(watched.node):
                    yield from (scores for scores in node.outputs[-1:] if scores.name)

    def take(self, values: tuple[Values, Values]) -> None:
        for watched in self._watched:
            rows = _as_rows(watched, values[0].get(watched.node.inputs[0]))
            if rows is None:
                continue
            moves = _moves(watched, values, len(rows))
            for goal in watched.waiting:
                for region, gap in zip(goal.regions, goal.gaps, strict=True):
                    within = rows_within(region, rows)
                    goal.is_reached |= bool(within.any())
                    goal.is_shown |= bool((2 * moves[within] >= gap).any())

    def reach(self) -> dict[str, int]:
        """Count the changed splits and leaves, and those of them that rows were aimed at or met."""
        goals = [goal for watched in self._watched for goal in watched.goals]
        changes = sum(watched.count for watched in self._watched)
        reached = sum(goal.is_reached for goal in goals)
        return {"changes": changes, "tried": len(goals), "reached": reached} if changes else {}

    def unreached(self) -> Iterator[str]:
        for watched in self._watched:
            for goal in (goal for goal in watched.goals if not goal.is_reached):
                why = (goal.regions and watched.obstacle) or goal.obstacle
                yield f"{clip(watched.node.label, 40)}: {goal.place} was not reached: {why}"

    def unseen(self) -> Iterator[str]:
        """Say why outputs that agree do not show that the forests do."""
        yield from self.unreached()
        for watched in self._watched:
            if (rest := watched.count - len(watched.goals)) > 0:
                why = watched.obstacle and f": {watched.obstacle}"
                label = clip(watched.node.label, 40)
                yield f"{label}: no row was aimed at {plural(rest, 'change')}{why}"
        yield from self._hidden()

    def is_worth_searching(self) -> bool:
        """Whether chance may find what the rows that were built have missed."""
        loose = (w for w in self._watched if w.obstacle or w.node.graph is not self._pair.old)
        waiting = (goal for watched in loose for goal in watched.goals if not goal.is_reached)
        return any(goal.regions for goal in waiting) or any(self._hidden())

    def _hidden(self) -> Iterator[str]:
        for watched in self._watched:
            label, concealer = clip(watched.node.label, 40), _concealer(watched.node)
            why = f"{concealer} hid that" if concealer else "the scores did not move as they should"
            for goal in watched.waiting:
                if goal.is_reached:
                    yield f"{label}: {goal.place} was reached, but {why}"
            if diff := watched.diff:
                if concealer and (diff.rescored or not diff.has_same_base):
                    yield f"{label}: all its scores moved, but {why}"
                # Unless they are summed, even leaves of 0 count.
                if (concealer or _averages(watched.node)) and (diff.added or diff.removed):
                    yield f"{label}: trees came or went, and no row showed that"


def _as_rows(watched: _Watched, features: Array | None) -> Array | None:
    """A subgraph's values come flat."""
    if features is None or not features.size:
        return None
    flat = watched.width or _declared_width(watched.node)
    width = features.shape[-1] if features.ndim > 1 else flat
    if not width or features.size % width:
        return None
    return features.reshape(-1, width).astype(np.float64)


def _moves(watched: _Watched, values: tuple[Values, Values], count: int) -> Array:
    """Return how far each row's sums of leaves differ. A NaN means that this is not known."""
    nodes = watched.node, watched.partner or watched.node
    old, new = (own.get(node.outputs[-1]) for own, node in zip(values, nodes, strict=True))
    if old is None or new is None or _concealer(watched.node):
        return np.full(count, np.nan)
    if not 0 < old.size == new.size or old.size % count:
        return np.full(count, np.nan)
    with np.errstate(all="ignore"):
        moves = abs(old.reshape(count, -1).astype(np.float64) - new.reshape(count, -1)).max(1)
    return np.asarray(moves * (len(watched.forest.trees) if _averages(watched.node) else 1))


def _lack(region: Region, features: Array, kind: Any) -> str:
    """Say what a row that was built for a region has missed."""
    for feature, values in sorted(region.items(), key=lambda pair: pair[1].high - pair[1].low):
        if feature >= len(features) or not values.has(features[feature]):
            return f"no input was found for which feature {feature} is {values.spelled(kind)}"
    return "the ensemble never ran on the rows that were built for it"


def _declared_width(node: Node) -> int:
    last = (node.inputs[0].shape or [0])[-1]
    return last if isinstance(last, int) and last > 0 else 0
