"""Joining two edits of a forest. Its arrays describe the trees together, not one by one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from textir.analysis.numbering import attribute_key
from textir.analysis.trees.forest import Forest
from textir.analysis.trees.reading import forest_or_fault, read_forest
from textir.analysis.trees.wording import node_name
from textir.errors import Error
from textir.ir.node import Node
from textir.ir.tensor import Constant
from textir.matching.forests import ForestDiff
from textir.merging.picking import clash, pick
from textir.operators.learned import learned_names, value_count

Arrays = dict[str, Any]


def tree_arrays(node: Node) -> Arrays:
    return {n: node.attrs[n] for n in learned_names(node) if not n.startswith("base_values")}


def joined_trees(base: Node, ours: Node, theirs: Node) -> Arrays:
    """Return the arrays with both sides' edits, or raise an Error that says where they clash."""
    nodes = base, ours, theirs
    try:
        forests = list(map(read_forest, nodes))
    except Error as error:
        raise Error(f"arrays that cannot be read as trees: {error}") from None
    diffs = [ForestDiff(forests[0], side) for side in forests[1:]]
    if all(map(_is_in_place, diffs, forests[1:])) and (joined := _node_by_node(nodes, forests)):
        return joined
    # Order and numbers never conflict.
    if diffs[1].has_same_trees or ForestDiff(*forests[1:]).has_same_trees:
        return tree_arrays(ours)
    if diffs[0].has_same_trees:
        return tree_arrays(theirs)
    raise Error("its trees, and one side has added, moved or rebuilt some")


def _layout(forest: Forest) -> list[Any]:
    return [forest.yes, forest.no, forest.ids, forest.trees]


def _is_in_place(diff: ForestDiff, side: Forest) -> bool:
    """Whether the arrays changed just where the trees did, so that no node has moved."""
    edits = [edit for edit in diff.edits + diff.scaled if edit.kind != "branch"]
    edited = {edit.at.old for edit in edits if edit.at.old == edit.at.new}
    both = enumerate(zip(diff.old.contents, side.contents, strict=False))
    return _layout(diff.old) == _layout(side) and all(a == b or at in edited for at, (a, b) in both)


def _node_by_node(nodes: Sequence[Node], forests: list[Forest]) -> Arrays | None:
    contents = list(zip(*(forest.contents for forest in forests), strict=True))
    for tree in forests[0].trees:
        for at in tree.nodes:
            if clash(*contents[at]):
                raise Error(f"tree {tree.number}, {node_name(forests[0], at)}")
    arrays = list(map(tree_arrays, nodes))
    joined = {
        name: value
        for name in arrays[1] | arrays[2]
        if (value := _joined_array(name, [own.get(name) for own in arrays])) is not None
    }
    # The weights of leaves and the members of sets may have moved within their own arrays.
    result = forest_or_fault(Node(nodes[1].op, attrs=joined))
    is_right = isinstance(result, Forest) and result.contents == [pick(*c) for c in contents]
    return joined if is_right else None


def _joined_array(name: str, values: list[Any]) -> Any:
    keys = [attribute_key(name, value) for value in values]
    if not clash(*keys) or len({(type(value), value_count(value)) for value in values}) > 1:
        return values[keys.index(pick(*keys))]
    if not isinstance(values[1], Constant):
        return [pick(*entries) for entries in zip(*values, strict=True)]
    base, ours, theirs = (value.data.array().reshape(-1) for value in values)
    return Constant(values[1].name, np.where(ours == base, theirs, ours))
