"""Following large differences to the outputs, when a given tolerance lets small ones pass.

Then every later value differs a little, so to differ is no sign that a change got through.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from textir.analysis.operators import stored_value
from textir.verify.arrays import MASK, Gap
from textir.verify.distance import distance
from textir.verify.seams import Pair

#: These hand on each difference in full, however small it is beside the rest.
_LINEAR = {"Add", "Sub", "Sum", "Concat", "Gemm", "Conv", "ConvTranspose"}
#: The relative errors that are more than rounding, in a computed value and in a stored one.
_LARGE, _LARGE_STORED = 0.1, 0.02
#: A difference that gets this many times smaller was hidden.
_FADED = 30


def _error(old: Any, new: Any) -> float:
    """Return the relative error of the whole value or of its worst element, whichever is more."""
    whole = distance([old], [new]).error
    if not all(isinstance(v, np.ndarray) and "float" in v.dtype.name for v in (old, new)):
        return whole
    with np.errstate(all="ignore"):
        old, new = (each.astype(np.float32) for each in (old, new))
        old, new = (np.where((old < -MASK) & (new < -MASK), 0, each) for each in (old, new))
    return max(whole, Gap.between("", old, new).relative)


class Tracer:
    """Notes, for each large difference and a node that reads it, whether it ever got through."""

    def __init__(self) -> None:
        self._passed: dict[tuple[Pair, Pair], bool] = {}
        self._stored: dict[Pair, float] = {}

    def is_hidden(self, part: Pair, user: Pair) -> bool:
        return not self._passed.get((part, user), True)

    def take(
        self, steps: Iterable[tuple[Pair, Pair]], values: Callable[[Pair], tuple[Any, Any]]
    ) -> None:
        """Take in a trial. Each step is a pair that differs, and one that is computed from it."""
        error = cache(lambda pair: _error(*values(pair)))
        for part, user in steps:
            is_stored, node = all(map(stored_value, part)), user[0].producer
            if node is None or node.op in _LINEAR or (is_stored and node.op == "MatMul"):
                continue
            if self._passed.get((part, user)):
                continue
            if is_stored and part not in self._stored:
                self._stored[part] = error(part)
            size = self._stored[part] if is_stored else error(part)
            if (_LARGE_STORED if is_stored else _LARGE) < size < math.inf:
                self._passed[part, user] = error(user) * _FADED > size
