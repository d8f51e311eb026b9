"""Whether a replacement with several results would close a cycle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads


def fed_back(
    template: Graph,
    sources: Mapping[Tensor, list[Tensor]],
    results: Mapping[str, Tensor],
    going: list[Node],
    earlier: Collection[Node],
) -> Tensor | None:
    """Return a result that would depend on itself, through nodes that stay.

    `sources` has the graph's values behind each operand of the template. Only the `earlier` nodes
    can lead back to the match, so no other is followed.
    """
    if len(results) < 2:
        return None
    feeds: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in template.nodes:
        made = [results.get(tensor.name, tensor) for tensor in node.outputs]
        for tensor in reads(node):
            for source in sources.get(tensor) or [results.get(tensor.name, tensor)]:
                feeds[source] += made
    for result in results.values():
        waiting, seen = [result], set[Tensor]()
        for tensor in waiting:
            staying = (node for node in _readers(tensor, going[0], earlier) if node not in going)
            fresh = {*feeds[tensor], *(t for node in staying for t in node.outputs)} - seen
            seen |= fresh
            waiting += fresh
        if result in seen:
            return result
    return None


def _readers(tensor: Tensor, matched: Node, earlier: Collection[Node]) -> Iterator[Node]:
    """Yield the earlier nodes that read a value, themselves or in a subgraph."""
    yield from (node for node in tensor.readers if node in earlier)
    if any(node.homes and node.graph is not matched.graph for node in tensor.readers):
        yield from (node for node in earlier if node.bodies() and tensor in reads(node))
