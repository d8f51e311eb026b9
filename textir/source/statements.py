"""Gathering the nodes of one body into statements: what is read once stands where it is read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from textir.grammar.source.places import LayerCall, written_as
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.layered.runs import Run
from textir.operators.traits import ACTIVATIONS, CONVOLUTIONS, NORMALIZATIONS, qualified_op
from textir.source.parts import StoredUse, Use
from textir.source.plan import SourcePlan
from textir.source.stored_values import is_as_read
from textir.source.subjects import STREAM, Subjects

#: An expression is easy to read up to this many columns, and brackets this deep.
_WIDEST, _DEEPEST = 114, 4
#: A line ends well after one of these, or at the end of a layer: it is worth so many columns.
_LANDMARKS, _WORTH_OF_AN_END = ACTIVATIONS | CONVOLUTIONS | NORMALIZATIONS, 40
_MOST_PARTS = 32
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
        subjects: Subjects,
        given: Mapping[Tensor, str],
        site: LayerCall | None,
    ) -> None:
        self._plan, self._subjects, self._given, self._site = plan, subjects, given, site
        self.nested: dict[Tensor, Node | Run] = {}
        uses: Counter[Tensor] = Counter(returned * 2)
        for item in run.body:
            if isinstance(item, Run):  # its arguments have names, so that a stack is a loop
                uses.update(item.inputs * (1 if plan.sites.get(item.layer) else 2))
            else:
                uses.update(plan.reads(item) * (2 if item.bodies() else 1))
                uses.update(use.tensor for use in self._uses(item) if use.is_measured)
        self._ready: dict[Tensor, Node | Run] = {}
        for item in run.body:
            self._gather(item)
            if len(item.outputs) == 1 and uses[item.outputs[0]] == 1 and self._may_nest(item):
                self._ready[item.outputs[0]] = item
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

    def _gather(self, item: Node | Run) -> None:
        """Take in the operands, and then give parts a name until the rest is easy to read."""
        for tensor in (use.tensor for use in self._uses(item) if use.tensor in self._ready):
            self.nested[tensor] = maker = self._ready[tensor]
            is_new = isinstance(maker, Node) and not written_as(maker)
            if is_new and (isinstance(item, Run) or self._deserves_name(tensor, item)):
                del self.nested[tensor]
        parts = list(self._parts(item)) if isinstance(item, Node) else []
        if parts and all(map(is_as_read, {item, *(self.nested[tensor] for tensor, _ in parts)})):
            return  # a stored text keeps its expressions, however long
        if len(parts) > _MOST_PARTS:  # no line could hold them, so weighing each would be in vain
            for tensor in (tensor for tensor, reader in parts if reader is item):
                del self.nested[tensor]
        has_loose = 0 < len(parts) <= _MOST_PARTS
        while has_loose and isinstance(item, Node) and not self._fits(item):
            cuts = {
                tensor: self._merit(tensor, reader, item) for tensor, reader in self._parts(item)
            }
            if not cuts:
                break
            del self.nested[max(cuts, key=cuts.__getitem__)]

    def _parts(self, node: Node) -> Iterator[tuple[Tensor, Node]]:
        """Yield each value within an expression that could get a name, with its reader."""
        for tensor in (use.tensor for use in self._uses(node)):
            if isinstance(maker := self.nested.get(tensor), Node):
                yield tensor, node
                yield from self._parts(maker)

    def _deserves_name(self, tensor: Tensor, reader: Node) -> bool:
        """A longer expression does where it turns into something else, as `q` into `scores`."""
        maker, subject = self.nested[tensor], self._subjects[tensor]
        assert isinstance(maker, Node)
        size = 1 + len(list(self._parts(maker)))
        if qualified_op(reader) in CONVOLUTIONS:
            return size > 1
        turns = any(self._subjects[result] != subject for result in reader.outputs[:1])
        return (
            turns and subject not in (STREAM, "mean") and size >= (2 if subject == "scores" else 3)
        )

    def _fits(self, node: Node) -> bool:
        extent = self._extent(node)
        target = sum(len(self._subjects[tensor]) + 2 for tensor in node.outputs)
        return target + extent.width <= _WIDEST and extent.depth <= _DEEPEST

    def _merit(self, tensor: Tensor, reader: Node, root: Node) -> tuple[bool, int]:
        """The best cut leaves a rest that fits, takes much with it, and is where a layer ends."""
        maker = self.nested.pop(tensor)
        assert isinstance(maker, Node)
        is_enough, self.nested[tensor] = self._fits(root), maker
        layer_of = self._plan.layer_of
        is_end = layer_of[maker] is not layer_of[reader] or qualified_op(maker) in _LANDMARKS
        return is_enough, self._extent(maker).width + _WORTH_OF_AN_END * is_end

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
            elif isinstance(piece, Graph):
                continue
            elif isinstance(maker := self.nested.get(piece.tensor), Node):
                inner, is_loose = self._extent(maker), self._plan.shown[maker].binds < piece.needs
                width += inner.width + 2 * is_loose
                depth = max(depth, level + inner.depth + is_loose)
            else:
                name = self._given.get(piece.tensor) or self._subjects[piece.tensor]
                width += len(_NUMBERS.sub("0", name))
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
