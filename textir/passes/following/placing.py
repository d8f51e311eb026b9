"""Which axes of a Reshape's result the freed dims go into.

A factor covers a stretch of the running product of the dims. One of old size 1 is only a point on
it, so a batch of 1 may fit in several places: [8,1,32] to [8,32] is [8*N,32] or [8,N*32].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, islice, product
from operator import mul

from textir.passes.following.extents import Extent, Part, growth

_MAX_PLACINGS = 8


def placings(
    source: Sequence[Extent], sizes: Sequence[int], following: set[int], inferred: int | None
) -> list[list[Extent]]:
    """Return the ways to give `source` the old `sizes`, the likeliest first.

    `following` are the axes whose sizes are already computed, and `inferred` the one that is -1.
    """
    bounds = list(accumulate((extent.old for extent in source), mul, initial=1))
    starts = list(accumulate(sizes, mul, initial=1))
    options = []
    for axis, extent in enumerate(source):
        for part in extent.parts:
            low = bounds[axis] * part.outer
            high = low * part.span
            ones_before = sum(e.old == 1 and bounds[i] == low for i, e in enumerate(source[:axis]))
            ranked = []
            for index, size in enumerate(sizes):
                start, end = starts[index], starts[index + 1]
                overlap = min(high, end) // max(low, start)
                is_point_within = low == high and low % start == 0 and end % low == 0
                if not (is_point_within or overlap > 1):
                    continue
                ones = sum(n == 1 and starts[i] == low for i, n in enumerate(sizes[:index]))
                rank = (
                    index not in following,
                    size != 1,
                    index != inferred,
                    abs(ones - ones_before) if size == 1 else 0,
                    index == len(sizes) - 1,  # features are last
                    start in bounds and end in bounds,  # a batch goes with the heads split off
                    part.factor.is_batch and start != low,  # and leads the windows that it has
                    index,
                )
                ranked.append((rank, index, Part(part.factor, max(low // start, 1), overlap)))
            options.append([option[1:] for option in sorted(ranked, key=lambda o: o[0])])
    found = []
    for choice in islice(product(*options), _MAX_PLACINGS**2):
        indices = [index for index, _ in choice]
        parts = [tuple(part for index, part in choice if index == i) for i in range(len(sizes))]
        grown = [size * growth(within) for size, within in zip(sizes, parts, strict=True)]
        if indices == sorted(indices) and all(size == math.floor(size) for size in grown):
            found.append(list(map(Extent, sizes, map(int, grown), parts)))
    return found[:_MAX_PLACINGS]
