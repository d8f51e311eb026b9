"""Finding the members of a stack that came or went whole, however many changes that took."""

from __future__ import annotations

from itertools import filterfalse

from textir.analysis.layers.alike import only_stores
from textir.analysis.layers.layer import Layer, outermost
from textir.analysis.layers.tree import Layers
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Change
from textir.review.places import stack_member


def working(change: Change) -> set[Node]:
    return set(filterfalse(only_stores, change.nodes))


def _members(tree: Layers, change: Change) -> set[Layer | None]:
    """Return those that a change's nodes lie in, or that compute the branch's output it is of."""
    made = (item.producer for item in (*change.old, *change.new) if isinstance(item, Tensor))
    nodes = working(change) if change.is_cone else set(filter(None, made))
    return {stack_member(tree.of[node]) if node in tree.of else None for node in nodes}


def whole_layers(tree: Layers, changes: list[Change]) -> tuple[list[Layer], list[Change]]:
    """Return the members of stacks that some of these changes consist of, and those changes."""
    homes = {change: _members(tree, change) for change in changes}
    whole = {layer for layers in homes.values() for layer in layers}
    while True:  # a change that reaches beyond them does not count, which may spoil another
        homes = {change: layers for change, layers in homes.items() if layers and layers <= whole}
        nodes = {node for change in homes for node in working(change)}
        left = {x for x in whole if x and all(n in nodes or only_stores(n) for n in x.nodes())}
        if left == whole:
            break
        whole = set(left)
    return outermost(layer for layer in tree.root.walk() if layer in whole), list(homes)
