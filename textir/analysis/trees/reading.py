"""From an ensemble's parallel arrays to its trees, as onnxruntime understands them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from textir.analysis.trees.forest import COMPARISONS, Forest, Leaf, Split
from textir.errors import Error, clip, plural
from textir.ir.attributes import AttributeRef
from textir.ir.dtypes import CODES, Array
from textir.ir.node import Node
from textir.ir.tensor import Constant
from textir.ir.walk import bulk_allocation

_MODES = dict(zip(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), COMPARISONS, strict=False))
_BRANCHES = {f"BRANCH_{mode}": sign for mode, sign in _MODES.items()}
#: Trees may share nodes, but a small file must not stand for endless work.
_MOST_SHARED = 1_000_000


def read_forest(node: Node) -> Forest:
    """Return an ensemble's trees, or raise an Error that says why its arrays are none."""
    with bulk_allocation():
        arrays = _Arrays(node)
        forest = _by_position(arrays) if node.op == "TreeEnsemble" else _by_number(arrays)
    forest.is_double = arrays.is_double
    return forest


def forest_or_fault(node: Node) -> Forest | str:
    try:
        return read_forest(node)
    except Error as error:
        return str(error)


class _Arrays:
    """Reads attributes as lists. One that is `like` another must be as long."""

    def __init__(self, node: Node) -> None:
        self.attrs, self.op = node._attrs, node.op
        self.is_double = False
        self._lengths: dict[str, int] = {}

    def _read(self, name: str, kinds: str, like: str) -> Array:
        value = self.attrs.get(name, [])
        if isinstance(value, AttributeRef):
            raise Error(f"{name} comes from the function's caller")
        if isinstance(value, Constant) and not value.data.sparse:
            self.is_double |= value.data.elem_type == CODES["double"]
            array = value.data.array().reshape(-1)
        else:
            array = np.array(value if isinstance(value, list) else None)
            if array.dtype.kind == "f":  # as it will be saved
                array = array.astype(np.float32)
        if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
            raise Error(f"{name} is no list of {'numbers' if 'f' in kinds else 'integers'}")
        self._note_length(name, len(array), like)
        return array

    def _note_length(self, name: str, length: int, like: str) -> None:
        self._lengths[name] = length
        if like and length != self._lengths[like]:
            has = plural(length, "value")
            raise Error(f"{name} has {has}, but {like} has {self._lengths[like]:,}")

    def integers(self, name: str, like: str = "") -> list[int]:
        found: list[int] = self._read(name, "iu", like).tolist()
        return found

    def flags(self, name: str, like: str) -> list[int]:
        found = self.integers(name, like)
        if others := set(found) - {0, 1}:  # which runtimes read in different ways
            raise Error(f"{name} has {min(others)}, which is neither 0 nor 1")
        return found

    def floats(self, name: str, like: str = "") -> list[float]:
        if f"{name}_as_tensor" in self.attrs:
            if self.attrs.get(name):
                raise Error(f"it has both {name} and {name}_as_tensor")
            name = f"{name}_as_tensor"
        with np.errstate(all="ignore"):
            values = self._read(name, "iuf", like).astype(np.float64).tolist()
        # One object for all NaNs, so that tuples that hold them are equal.
        return [value if value == value else math.nan for value in values]

    def strings(self, name: str, like: str = "") -> list[str]:
        value = self.attrs.get(name, [])
        if isinstance(value, AttributeRef):
            raise Error(f"{name} comes from the function's caller")
        if not isinstance(value, list) or not set(map(type, value)) <= {str}:
            raise Error(f"{name} is no list of strings")
        self._note_length(name, len(value), like)
        return value

    def splits(self, comparisons: list[str], values: list[Any], like: str) -> list[Split]:
        name = "nodes_missing_value_tracks_true"
        missing = self.flags(name, like) if self.attrs.get(name) else [0] * len(values)
        features = self.integers("nodes_featureids", like)
        if any(f < 0 and sign for f, sign in zip(features, comparisons, strict=True)):
            raise Error("nodes_featureids has a negative value")
        return [
            Split(feature, sign, value, bool(flag) or sign == "≠")  # a NaN is unequal to all
            for feature, sign, value, flag in zip(
                features, comparisons, values, missing, strict=True
            )
        ]


def _by_number(arrays: _Arrays) -> Forest:
    """Read a TreeEnsembleClassifier or a TreeEnsembleRegressor."""
    first = "nodes_nodeids"
    ids = arrays.integers(first)
    trees, modes = arrays.integers("nodes_treeids", first), arrays.strings("nodes_modes", first)
    if unknown := set(modes) - {"LEAF", *_BRANCHES}:
        raise Error(f"nodes_modes has the unknown mode {clip(min(unknown), 40)}")
    comparisons = [_BRANCHES.get(mode, "") for mode in modes]
    splits = arrays.splits(comparisons, arrays.floats("nodes_values", first), first)
    places: dict[int, dict[int, int]] = {}
    start = 0
    for tree, run in groupby(trees):
        if tree in places:
            raise Error(f"the nodes of tree {tree} do not stand together")
        stop = start + len(list(run))
        places[tree] = dict(zip(ids[start:stop], range(start, stop), strict=True))
        if len(places[tree]) < stop - start:
            raise Error(f"two nodes of tree {tree} have one number")
        start = stop

    def below(name: str) -> list[int]:
        rows = zip(trees, arrays.integers(name, first), comparisons, strict=True)
        return _places(name, places, rows)

    yes, no = below("nodes_truenodeids"), below("nodes_falsenodeids")
    leaves = _leaves(arrays, places)
    contents = [s if s.comparison else leaves.get(at, ()) for at, s in enumerate(splits)]
    forest = Forest(contents, yes, no, ids, arrays.floats("base_values"))
    labels = arrays.attrs.get("classlabels_strings") or arrays.attrs.get("classlabels_int64s")
    forest.labels = labels if isinstance(labels, list) else []
    if len(forest.labels) == 2:
        forest.scoring = _scoring([pair for leaf in leaves.values() for pair in leaf])
    roots = {tree: min(own.values()) for tree, own in places.items()}
    for tree, root in roots.items():
        forest.add_tree(tree, root)
    # A runtime starts at a tree's first node, whatever lies above that.
    if led_to := set(roots.values()).intersection(yes + no):
        raise Error(f"the first node of tree {trees[min(led_to)]} is not its root")
    return forest


def _scoring(weights: list[tuple[int, float]]) -> str:
    if len({target for target, _ in weights}) > 1:
        return "a score for each class"
    is_margin = any(weight < 0 for _, weight in weights)
    return "one score, cut at 0" if is_margin else "one score, cut at 0.5"


def _places(
    name: str, places: dict[int, dict[int, int]], rows: Iterable[tuple[int, int, object]]
) -> list[int]:
    """Find nodes by tree and number, for the rows whose third entry is true."""
    found = []
    for tree, number, is_wanted in rows:
        try:
            found.append(places[tree][number] if is_wanted else -1)
        except KeyError:
            raise Error(f"{name} names node {number} of tree {tree}, which is not there") from None
    return found


def _leaves(arrays: _Arrays, places: dict[int, dict[int, int]]) -> dict[int, Leaf]:
    prefix = "class" if arrays.op == "TreeEnsembleClassifier" else "target"
    first = f"{prefix}_nodeids"
    ids = arrays.integers(first)
    rows = zip(arrays.integers(f"{prefix}_treeids", first), ids, [True] * len(ids), strict=True)
    targets = arrays.integers(f"{prefix}_ids", first)
    weights = zip(targets, arrays.floats(f"{prefix}_weights", first), strict=True)
    found: dict[int, list[tuple[int, float]]] = {}
    for at, weight in zip(_places(first, places, rows), weights, strict=True):
        found.setdefault(at, []).append(weight)
    # Two weights for one target keep their order, since a runtime may read only the first.
    return {at: tuple(sorted(own, key=lambda pair: pair[0])) for at, own in found.items()}


def _member_sets(arrays: _Arrays, count: int) -> Iterator[tuple[float, ...]]:
    sets: list[set[float]] = [set()]
    for value in arrays.floats("membership_values"):
        if value is math.nan:
            sets.append(set())
        else:
            sets[-1].add(value)
    if not sets[-1]:
        sets.pop()
    if len(sets) != count:
        wanted = plural(count, "node")
        raise Error(f"membership_values has {plural(len(sets), 'set')}, for {wanted}")
    return (tuple(sorted(members)) for members in sets)


def _by_position(arrays: _Arrays) -> Forest:
    """Read a TreeEnsemble, whose leaves have arrays of their own."""
    first = "nodes_modes"
    modes = arrays.integers(first)
    if unknown := set(modes) - set(range(len(COMPARISONS))):
        raise Error(f"nodes_modes has the unknown mode {min(unknown)}")
    comparisons = [COMPARISONS[mode] for mode in modes]
    sets = _member_sets(arrays, comparisons.count("in"))
    thresholds = zip(comparisons, arrays.floats("nodes_splits", first), strict=True)
    values = [next(sets) if sign == "in" else value for sign, value in thresholds]
    targets = arrays.integers("leaf_targetids")
    weights = zip(targets, arrays.floats("leaf_weights", "leaf_targetids"), strict=True)
    counts = len(modes), len(targets)

    def place(name: str, index: int, is_leaf: bool) -> int:
        if not 0 <= index < counts[is_leaf]:
            raise Error(f"{name} names {('node', 'leaf')[is_leaf]} {index}, which is not there")
        return index + counts[0] * is_leaf

    def below(side: str) -> list[int]:
        name = f"nodes_{side}nodeids"
        flags = arrays.flags(f"nodes_{side}leafs", first)
        rows = zip(arrays.integers(name, first), flags, strict=True)
        return [place(name, index, bool(flag)) for index, flag in rows] + [-1] * counts[1]

    contents: list[Split | Leaf] = [*arrays.splits(comparisons, values, first)]
    contents += [(weight,) for weight in weights]
    yes, no = below("true"), below("false")
    forest = Forest(contents, yes, no, [*range(counts[0]), *range(counts[1])], numbers_leaves=True)
    room = len(contents) + _MOST_SHARED
    for number, index in enumerate(arrays.integers("tree_roots")):
        root = place("tree_roots", index, False)
        is_leaf = yes[root] == no[root] >= counts[0]  # the standard's way to store a lone leaf
        forest.add_tree(number, yes[root] if is_leaf else root)
        if (room := room - len(forest.trees[-1].nodes)) < 0:
            raise Error(f"its trees share over {_MOST_SHARED:,} nodes")
    return forest
