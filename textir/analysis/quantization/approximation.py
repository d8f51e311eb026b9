"""How far a quantiser can have moved each value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from textir.ir.dtypes import Array

#: In steps: rounding up or down. A value that is a whole step off has a wrong zero point.
ROUNDED = 0.999
#: In steps: rounding to the nearest, with a little for the quantiser's own arithmetic.
NEAREST = 0.501
#: A symmetric quantiser maps the largest size to -8, and so clips +8 to +7. One that searches for
#: the best scale clips as much, and may round its zero point by half a step more.
CLIPPED = 1.5


class Approximation(NamedTuple):
    """Values that were rounded. The arrays broadcast, and by default nothing was lost."""

    values: Array
    steps: Array = np.zeros((), np.float32)
    #: 1 for a value at the top of its range, -1 at the bottom, and else 0.
    ends: Array = np.zeros((), np.int8)
    #: What the rounding of a scale adds: by a share of each value, and outright.
    share: Array = np.zeros((), np.float32)
    noise: Array = np.zeros((), np.float32)

    def bounds(self, reach: float) -> tuple[Array, Array]:
        """Return how far below and above each value its original can lie.

        That is `reach` steps, and more beyond the ends of the range.
        """
        with np.errstate(all="ignore"):
            within = self.steps * np.float32(reach) + np.abs(self.values) * self.share + self.noise
            more = self.steps * np.float32(CLIPPED - reach)
            return within + more * (self.ends < 0), within + more * (self.ends > 0)

    def slack(self) -> Array:
        """Return how far from each value its original can lie, on either side."""
        slack: Array = np.maximum(*self.bounds(ROUNDED))
        return slack

    def fits(self, originals: Array) -> bool:
        below, above = self.bounds(ROUNDED)
        with np.errstate(all="ignore"):
            gaps = originals.astype(np.float32) - self.values
        return bool(((-below <= gaps) & (gaps <= above)).all())
