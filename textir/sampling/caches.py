"""Caches that a decoder computed itself. With noise in their place, it magnifies all rounding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from textir.analysis.keyed import grouped
from textir.ir.dtypes import Array
from textir.sampling.given import Feed


def computed_caches(axes: Mapping[str, int], feed: Feed, outputs: Mapping[str, Any]) -> Feed:
    """Return an output for each cache that was empty in `feed`, along the axis in `axes`.

    The caches of one form get the outputs of that form, in their order, if there are as many.
    """
    arrays = [value for value in outputs.values() if isinstance(value, np.ndarray) and value.size]
    found: Feed = {}
    for form, names in grouped(axes, lambda name: _form(feed[name], axes[name])).items():
        like = [array for array in arrays if _form(array, axes[names[0]]) == form]
        for same in grouped(like, lambda array: array.shape).values():
            if len(same) == len(names):
                found |= dict(zip(names, same, strict=True))
    return found


def _form(array: Array, axis: int) -> tuple[Any, ...]:
    return array.dtype, array.ndim, array.shape[:axis], array.shape[axis + 1 :]


def resized(cache: Array, shape: list[int], seed: int) -> Array:
    """Cut a cache to a shape, or repeat it. The seed says which row of the batch comes first."""
    for axis, size in enumerate(shape):
        cache = cache.take(np.arange(size) + (0 if axis else seed), axis, mode="wrap")
    return cache
