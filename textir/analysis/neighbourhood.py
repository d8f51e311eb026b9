"""The nodes around those that a name has selected."""

from __future__ import annotations

from collections.abc import Iterable

from textir.analysis.selection import Found
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads
from textir.operators.constants import stored_value


def neighbourhood(found: Iterable[Found], depth: int) -> set[Node]:
    """Return the nodes within `depth` steps upstream or downstream. Constants are no steps."""
    found = list(found)
    start = {each.node for each in found if each.node is not None}
    sources = [each.item for each in found if each.node is None and isinstance(each.item, Tensor)]
    reached = set(start)
    above = below = start
    for step in range(depth):
        above = {w for n in above for t in reads(n) if stored_value(t) is None for w in t.writers}
        below = {reader for node in below for t in node.outputs if t.name for reader in t.readers}
        if not step:
            below |= {reader for tensor in sources for reader in tensor.readers}
        if above <= reached and below <= reached and step:
            break
        reached |= above | below
    return reached
