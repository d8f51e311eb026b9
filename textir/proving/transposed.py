"""A quick answer for the commonest way in which a large weight is stored anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from textir.proving.tables import SMALL, StoredTable, TableEntry, blocks

_GLANCE, _BLOCK = 4, 1 << 22


def is_transposed(
    new: Sequence[TableEntry], old: Sequence[TableEntry], tick: Callable[[], None]
) -> bool:
    """Whether each is an entry of a matrix, and those have the same values the other way round."""
    if not len(new) == len(old) == 1:
        return False
    ((a, ours),), ((b, theirs),) = new, old
    if not (isinstance(a, StoredTable) and isinstance(b, StoredTable) and a.count > SMALL):
        return False
    if len(a.dims) != 2 or (a.dims, ours) != (b.dims[::-1], theirs[::-1]):
        return False
    if a.data.elem_type != b.data.elem_type or a.data.sparse or b.data.sparse:
        return False
    sides = [range(dim) for dim in a.dims]
    for box in ([side[:_GLANCE] for side in sides], *blocks(sides, _BLOCK)):
        tick()
        if not np.array_equal(a.box(box), b.box(box[::-1]).T):
            return False
    return True
