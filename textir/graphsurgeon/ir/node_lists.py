"""The ways in which scripts take `graph.nodes` for a plain list."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from textir.ir.links import NodeList
from textir.ir.node import Node


class LiveNodes(NodeList):
    """A script's loop sees each change, so that an index from `enumerate` stays right."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Node]:
        # textir's own edits take these graphs too, and count on a loop over a copy.
        is_own = sys._getframe(1).f_globals.get("__name__", "").startswith("textir.")
        return super().__iter__() if is_own else list.__iter__(self)


class FormerNodes(LiveNodes):
    """What `graph.nodes` was before an assignment. Changing it changes no graph."""

    __slots__ = ()

    def _changed(self, removed: object, added: object) -> None:
        pass
