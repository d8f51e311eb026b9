"""Whether a model blows rounding up, found by moving its inputs in their last digits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from textir.sampling.arrays import Gap

Key = TypeVar("Key")
#: How far each type's values move, as a share of their size: more than rounding piles up to.
_NUDGES = {"float64": 1e-13, "float32": 1e-5, "float16": 4e-3, "bfloat16": 2e-2}
_MARGIN = 10


def nudged(feed: Mapping[Key, Any]) -> Iterator[dict[Key, Any]]:
    """Yield feeds that are the same but for rounding; none if there are no floats but zeros."""
    floats = {
        name: value
        for name, value in feed.items()
        if isinstance(value, np.ndarray) and value.dtype.name in _NUDGES and value.any()
    }
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)) if floats else ():
        generator, moved = np.random.default_rng(seed), {}
        for name, value in floats.items():
            step = sign * _NUDGES[value.dtype.name] * generator.choice([-1, 1], value.shape)
            with np.errstate(all="ignore"):
                moved[name] = np.asarray(value.astype(np.float64) * (1 + step)).astype(value.dtype)
        yield {**feed, **moved}


def _explains(own: Gap, found: Gap) -> bool:
    """Whether the old model moved about as far from itself as the new one is from it."""
    if own.problem or found.problem:
        return bool(own.problem)
    return own.max_abs_diff * _MARGIN >= found.max_abs_diff


def magnifies(
    moved: Iterable[Mapping[Key, Any] | str], values: Mapping[Key, Any], gaps: Mapping[Key, Gap]
) -> bool:
    """Whether rounding alone could give these gaps in a model's `values`.

    `moved` is what the same model gives on the `nudged` feeds.
    """
    for others in moved:
        if not isinstance(others, str):
            own = {key: Gap.between("", values[key], others[key]) for key in gaps}
            gaps = {key: gap for key, gap in gaps.items() if not _explains(own[key], gap)}
        if not gaps:
            return True
    return False
