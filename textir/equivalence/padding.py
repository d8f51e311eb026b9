"""A batch that is padded at the start. In a decoder its first rows are wholly masked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from textir.equivalence.trials import PairRunner, Results
from textir.equivalence.verdict import Trial
from textir.errors import listing
from textir.sampling.arrays import Gap, Tolerance, is_float
from textir.sampling.given import Feed
from textir.sampling.sampler import Sampler

ODDITY = "padding at the start"


class LeftPadded(NamedTuple):
    """The trial leaves out the padded positions of each output, since nobody reads those."""

    trial: Trial
    masks: list[str]
    #: What differs there, or why the trial says nothing.
    remark: str


def try_left_padded(
    runner: PairRunner, sampler: Sampler, tolerance: Tolerance
) -> LeftPadded | None:
    """Return None if the model has no mask of attention, or does not take such a batch."""
    usual = sampler.plans[0]
    for plan in (*sampler.sizes.without_cache(usual), usual):
        feed = sampler.make(plan)
        if not (masks := sampler.masks.left_padded(feed) if sampler.masks else {}):
            return None
        if not isinstance(results := runner.both(feed := feed | masks), str):
            return _judged(runner, feed, masks, results, tolerance)
    return None


def _judged(
    runner: PairRunner, feed: Feed, masks: Feed, results: Results, tolerance: Tolerance
) -> LeftPadded:
    whole, gaps, has_nan = runner.gaps(results, tolerance), [], False
    for gap, (_, (old, new)) in zip(whole, runner.paired(results), strict=True):
        if gap.diverges and _are_alike(old, new):
            choices = [np.ones(old.shape, bool), *_read_positions(old, masks)]
            found = [(Gap.between(gap.name, old[at], new[at], tolerance), at) for at in choices]
            gap, read = min(found, key=lambda each: each[0].severity())
            has_nan |= gap.diverges and is_float(old) and bool(np.isnan(old[read]).any())
        gaps.append(gap)
    if has_nan:
        remark = f"the old model gives NaN, unlike the new, if {listing(masks)} has {ODDITY}"
        return LeftPadded(Trial(feed, []), list(masks), remark)
    worst = max(whole, key=Gap.severity)
    remark = f"with {ODDITY} of {listing(masks)}, the padded positions differ: {worst}"
    return LeftPadded(Trial(feed, gaps), list(masks), remark * worst.diverges)


def _are_alike(old: Any, new: Any) -> bool:
    return isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.shape == new.shape


def _read_positions(value: Any, masks: Feed) -> Iterator[Any]:
    """Yield where an output is not padding, for each of its axes that may be that of the tokens."""
    for mask in masks.values():
        rows = mask.reshape(len(mask), -1, mask.shape[-1]).any(1)
        for axis in range(1, value.ndim):
            if (len(value), value.shape[axis]) == rows.shape:
                others = tuple(at for at in range(1, value.ndim) if at != axis)
                yield np.broadcast_to(np.expand_dims(rows, others), value.shape)
