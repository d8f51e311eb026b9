"""Giving the new model of a comparison the old one's names and order.

What remains between their texts is then only what really changed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from textir.ir.function import Function
from textir.ir.names import Namer, all_values
from textir.ir.node import Node
from textir.ir.walk import attribute_tensors, roots
from textir.matching.changes import Comparison
from textir.passes.prefix import rename_functions

T = TypeVar("T")


def _in_old_order(items: Sequence[T], places: Mapping[Any, int]) -> list[T]:
    """What is new stays just before the item that it came before."""
    keys, following = {}, 1 << 60
    for item in reversed(items):
        following = keys[item] = places.get(item, following)
    return sorted(items, key=keys.__getitem__)


def adopt_old_names(result: Comparison) -> None:
    """Rename and reorder `result.new`. The model's inputs and outputs keep their names."""
    new = result.new
    ends = {*new.inputs, *new.outputs}
    names = {b: a.name for a, b in (result.results | result.values).items() if b not in ends}
    # A branch's result may have the name of an output, if it had that in the old model.
    reserved = {t.name for t in ends} - {t.name for t in (*result.old.inputs, *result.old.outputs)}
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
        held = attribute_tensors(ours.attrs), attribute_tensors(theirs.attrs)
        for a, b in zip(*held, strict=False):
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
        stored = after.initializers
        after.initializers = {c: stored[c] for c in _in_old_order([*stored], weights)}
        old_entries, entries = before.declared["value_info"], after.declared["value_info"]
        declared = {result.values.get(e.tensor): i for i, e in enumerate(old_entries)}
        places = {entry: declared[entry.tensor] for entry in entries if entry.tensor in declared}
        after.declared["value_info"] = _in_old_order(entries, places)


def _node_order(nodes: list[Node], known: dict[Node | None, int]) -> list[Node]:
    """A new node goes just before its first reader."""
    places = dict(known)
    for node in reversed(nodes):
        if node not in places:
            readers = [places[r] for tensor in node.outputs for r in tensor.readers if r in places]
            if readers:
                places[node] = min(readers)
    return _in_old_order(nodes, places)
