"""How far apart two inner values are, which may have changed their type or shape."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from textir.sampling.arrays import (
    DEFAULT,
    Gap,
    Tolerance,
    are_one_mask,
    is_float,
    unlike_where_not_finite,
)


class Distance(NamedTuple):
    """`error` is ‖new − old‖ / ‖old‖ on the worst feed, and infinite if they cannot be compared."""

    error: float
    cosine: float | None = None
    nans: int = 0  # values that are NaN or infinite in one model only
    low: float | None = None
    high: float | None = None


def in_one_type(old: Any, new: Any, coarse: Any = None) -> tuple[Any, Any]:
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
        return old, new
    types = [old.dtype, new.dtype]
    if is_float(old) and is_float(new):
        common = min([*types, coarse or old.dtype], key=lambda each: each.itemsize)
    elif all(each.kind in "iu" for each in types):
        common = np.result_type(*types)
    else:
        return old, new
    with np.errstate(all="ignore"):
        ours, theirs = old.astype(common, copy=False), new.astype(common, copy=False)
        if common != old.dtype and "float" in common.name:
            overflows = np.isfinite(old) & ~np.isfinite(ours)
            masked = are_one_mask(old, new)
            # Both types say "masked" with their lowest number. Any other overflow is a difference.
            ours = np.where(masked, theirs, np.where(overflows, np.zeros((), common), ours))
    return ours, theirs


def inner_gap(old: Any, new: Any, tolerance: Tolerance = DEFAULT, coarse: Any = None) -> Gap:
    """Compare in the narrower type of the two, or in `coarse`, through which the value passed."""
    return Gap.between("", *in_one_type(old, new, coarse), tolerance)


def distance(old: list[Any], new: list[Any]) -> Distance:
    with np.errstate(all="ignore"):
        found = [_distance(*pair) for pair in zip(old, new, strict=True)]
    return max(found, key=lambda each: each.error)._replace(
        nans=sum(each.nans for each in found),
        low=min((each.low for each in found if each.low is not None), default=None),
        high=max((each.high for each in found if each.high is not None), default=None),
    )


def _distance(old: Any, new: Any) -> Distance:
    numeric = all(isinstance(v, np.ndarray) and v.dtype.kind not in "Oc" for v in (old, new))
    if not numeric or old.shape != new.shape:
        gap = Gap.between("", old, new)
        return Distance(math.inf if gap.problem else gap.relative)
    a, b = (each.reshape(-1).astype(np.float64) for each in (old, new))
    finite = np.isfinite(b)
    shown = b if finite.all() else b[finite]
    low, high = (float(shown.min()), float(shown.max())) if shown.size else (None, None)
    masked = are_one_mask(a, b)
    finite &= np.isfinite(a)
    nans = int((unlike_where_not_finite(a, b) & ~masked).sum())
    if not (kept := finite & ~masked).all():
        a, b = a[kept], b[kept]
    # np.dot would start BLAS's threads, which then spin.
    ours, theirs, apart = (math.sqrt(np.square(each).sum()) for each in (a, b, a - b))
    error = apart / (ours or theirs or 1)
    cosine = float((a * b).sum() / ours / theirs) if 0 < ours * theirs < math.inf else None
    return Distance(math.inf if nans or error != error else error, cosine, nans, low, high)
