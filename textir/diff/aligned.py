"""The two texts of a comparison, with the new one in the old one's names and order.

What remains between them is then only what really changed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import TypeVar

from textir.diff.changes import Change, Comparison, NodeOrValue
from textir.diff.lines import Row, align_for_reading
from textir.grammar.text import print_lines
from textir.ir.function import Function
from textir.ir.names import Namer, all_values
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import attribute_tensors, roots
from textir.passes.prefix import rename_functions

T = TypeVar("T")


def _in_old_order(items: list[T], place: Callable[[T], int | None]) -> list[T]:
    """What is new stays just before the item that it came before."""
    keys, following = [], 1 << 60
    for item in reversed(items):
        known = place(item)
        following = following if known is None else known
        keys.append(following)
    return [
        item for _, item in sorted(zip(keys[::-1], items, strict=True), key=lambda pair: pair[0])
    ]


def adopt_old_names(result: Comparison) -> None:
    """Rename and reorder `result.new`. The model's inputs and outputs keep their names."""
    new = result.new
    ends = {*new.inputs, *new.outputs}
    names = {b: a.name for a, b in (result.results | result.values).items() if b not in ends}
    reserved = {tensor.name for tensor in ends}
    for root in roots(new):
        tensors = all_values(root)
        claimed = {names[tensor] for tensor in tensors if tensor in names}
        namer = Namer(claimed | {tensor.name for tensor in tensors})
        for tensor in tensors:
            name = names.get(tensor, tensor.name)
            clash = name in reserved and root is new if tensor in names else name in claimed
            if tensor not in ends:
                tensor.name = namer.fresh(name) if clash else name
    for ours, theirs in result.nodes.items():
        theirs.name = ours.name
        for a, b in zip(
            attribute_tensors(ours.attrs), attribute_tensors(theirs.attrs), strict=False
        ):
            b.name = a.name
    rename_functions(new, {b: a.name for a, b in result.graphs.items() if isinstance(b, Function)})
    for before, after in result.graphs.items():
        after.name = after.name if after is new else before.name
        nodes = {result.nodes.get(node): index for index, node in enumerate(before.nodes)}
        lone = {
            result.results.get(t): i for i, node in enumerate(before.nodes) for t in node.outputs
        }
        nodes |= {t.producer: index for t, index in lone.items() if t is not None}
        after.nodes = _node_order(after.nodes[:], nodes)
        weights = {result.values.get(t): index for index, t in enumerate(before.initializers)}
        after.initializers = {
            c: after.initializers[c] for c in _in_old_order([*after.initializers], weights.get)
        }
        declared = {
            result.values.get(e.tensor): i for i, e in enumerate(before.declared["value_info"])
        }
        entries = after.declared["value_info"]
        after.declared["value_info"] = _in_old_order(entries, lambda e: declared.get(e.tensor))  # noqa: B023


def _node_order(nodes: list[Node], known: dict[Node | None, int]) -> list[Node]:
    """A new node goes just before its first reader."""
    places = dict(known)
    for node in reversed(nodes):
        if node not in places:
            readers = [places[r] for tensor in node.outputs for r in tensor.readers if r in places]
            if readers:
                places[node] = min(readers)
    return _in_old_order(nodes, places.get)


class AlignedTexts:
    """Both texts line by line, with the rows that show each change."""

    def __init__(self, result: Comparison) -> None:
        adopt_old_names(result)
        result.new.habits = result.old.habits if not result.encoding else result.new.habits
        self.old, self.new = (
            print_lines(graph, inline=32, canonical=True) for graph in (result.old, result.new)
        )
        self.rows: list[Row] = align_for_reading(self.old, self.new)

    @cached_property
    def _changed_rows(self) -> Mapping[Hashable, list[int]]:
        found: dict[Hashable, list[int]] = {}
        for index, row in enumerate(self.rows):
            for side, (lines, number) in enumerate(((self.old, row.old), (self.new, row.new))):
                if row.changed and number is not None:
                    line = lines[number]
                    found.setdefault((side, line.role != "node", line.name), []).append(index)
        return found

    def rows_of(self, change: Change) -> list[int]:
        """Return the changed rows that show a change, with those of a new node's first reader."""

        def rows(side: int, item: NodeOrValue) -> list[int]:
            name = (
                item.name if isinstance(item, Tensor) else "".join(t.name for t in item.outputs[:1])
            )
            return self._changed_rows.get((side, isinstance(item, Tensor), name), [])

        found = []
        for side, items in enumerate((change.old, change.new)):
            spliced = change.kind.startswith("node-")
            readers = [
                r
                for n in items
                if spliced and isinstance(n, Node)
                for t in n.outputs
                for r in t.readers
            ]
            found += [row for item in (*items, *readers[:1]) for row in rows(side, item)]
        return sorted(set(found))
