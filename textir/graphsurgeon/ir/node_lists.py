"""The ways in which scripts take `graph.nodes` for a plain list."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, takewhile

from textir.ir.links import NodeList
from textir.ir.node import Node
from textir.ir.transaction import open_transactions


class GrowingNodes(NodeList):
    """A script's loop also reaches the nodes that it appends."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Node]:
        nodes = self[:]
        return iter(nodes) if open_transactions() else chain(nodes, self._appended(nodes))

    def _appended(self, earlier: list[Node]) -> Iterator[Node]:
        if not self or not earlier or self[-1] is earlier[-1]:
            return
        seen = set(earlier)
        while new := list(takewhile(lambda node: node not in seen, reversed(self))):
            seen.update(new)
            yield from reversed(new)


class FormerNodes(GrowingNodes):
    """What `graph.nodes` was before an assignment. Changing it changes no graph."""

    __slots__ = ()

    def _changed(self, removed: object, added: object) -> None:
        pass
