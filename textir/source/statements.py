"""Gathering the nodes of one body into statements: what is read once stands where it is read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from textir.grammar.source.places import LayerCall, written_as
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.layered.runs import Run
from textir.source.parts import StoredUse, Use
from textir.source.plan import SourcePlan

#: An expression is easy to read up to this many columns, and brackets this deep.
_WIDEST, _DEEPEST = 108, 4
_NUMBERS = re.compile(r"\d+")


@dataclass
class _Extent:
    """The columns and the depth of brackets that an expression takes."""

    width: int
    depth: int


class Statements:
    """`roots` are the statements in their order, and `nested` the results within expressions."""

    def __init__(
        self,
        plan: SourcePlan,
        run: Run,
        returned: list[Tensor],
        width_of: Callable[[Tensor], int],
        site: LayerCall | None,
    ) -> None:
        self._plan, self._width_of, self._site = plan, width_of, site
        self.nested: dict[Tensor, Node | Run] = {}
        self._extents: dict[Tensor, _Extent] = {}
        uses: Counter[Tensor] = Counter(returned * 2)
        for item in run.body:
            if isinstance(item, Run):  # its arguments have names, so that a stack is a loop
                uses.update(item.inputs * (1 if plan.sites.get(item.layer) else 2))
            else:
                uses.update(plan.reads(item) * (2 if item.bodies() else 1))
                uses.update(use.tensor for use in self._uses(item) if use.is_measured)
        self._ready: dict[Tensor, Node | Run] = {}
        for item in run.body:
            extent = self._gather(item)
            if len(item.outputs) == 1 and uses[item.outputs[0]] == 1 and self._may_nest(item):
                self._ready[item.outputs[0]], self._extents[item.outputs[0]] = item, extent
        inner = set(self.nested.values())
        self.roots = [item for item in run.body if item not in inner]

    def _uses(self, item: Node | Run) -> list[Use]:
        if isinstance(item, Run):
            return [Use(tensor) for tensor in item.inputs]
        return [piece for piece in self._plan.shown[item].pieces() if isinstance(piece, Use)]

    def _may_nest(self, item: Node | Run) -> bool:
        if isinstance(item, Run):
            site = self._plan.sites.get(item.layer)
            return site is not None and site.is_nested
        written = written_as(item)
        if written and written.site is self._site and any(written.results):
            return not any(self._site in aliases for aliases in written.results)
        return not item.bodies() and item.overload is None

    def _gather(self, item: Node | Run) -> _Extent:
        """Take in the operands, and give the largest a name until the rest is easy to read."""
        inner = [use.tensor for use in self._uses(item) if use.tensor in self._ready]
        self.nested |= {tensor: self._ready[tensor] for tensor in inner}
        # A stored text keeps its expressions, however long.
        loose = [t for t in inner if isinstance(m := self._ready[t], Node) and not written_as(m)]
        if isinstance(item, Run):
            for tensor in loose:
                del self.nested[tensor]
            return _Extent(0, 0)
        while True:
            extent = self._extent(item)
            if not loose or (extent.width <= _WIDEST and extent.depth <= _DEEPEST):
                return extent
            is_wide = extent.width > _WIDEST
            loose.sort(key=lambda t: self._extents[t].width if is_wide else self._extents[t].depth)
            del self.nested[loose.pop()]

    def _extent(self, node: Node) -> _Extent:
        width = depth = level = 0
        for piece in self._plan.shown[node].pieces():
            if isinstance(piece, str):
                width += len(piece)
                level += piece.count("(") - piece.count(")")
                depth = max(depth, level)
            elif isinstance(piece, StoredUse):
                # Layer 10 must come out as layer 9 does.
                width += len(piece.literal or _NUMBERS.sub("0", piece.name))
            elif isinstance(piece, Use) and piece.tensor in self.nested:
                inner, maker = self._extents[piece.tensor], self.nested[piece.tensor]
                is_loose = isinstance(maker, Node) and self._plan.shown[maker].binds < piece.needs
                width += inner.width + 2 * is_loose
                depth = max(depth, level + inner.depth + is_loose)
            elif not isinstance(piece, Graph):
                width += self._width_of(piece.tensor)
        return _Extent(width, depth)

    def items(self, root: Node | Run) -> Iterator[Node | Run]:
        """Yield what a statement runs, in the order in which it is read: operands first."""
        for use in self._uses(root):
            if use.tensor in self.nested:
                yield from self.items(self.nested[use.tensor])
        yield root

    def reads(self, root: Node | Run) -> list[Tensor]:
        """Return the values that a statement reads by their names."""
        read = (i.inputs if isinstance(i, Run) else self._plan.reads(i) for i in self.items(root))
        return [tensor for tensors in read for tensor in tensors if tensor not in self.nested]
