"""Pairing nodes by their weights where layers came or went, so that alike layers do not slip.

Structure alone would take the last layer that is left for the last one that there was.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from textir.analysis.keyed import grouped
from textir.analysis.layers.alike import only_stores, stored_source
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, Array, decode
from textir.ir.node import Node
from textir.matching.fingerprints import Fingerprints
from textir.matching.weight_roles import is_weight
from textir.operators.constants import stored_value

#: So many of a tuned weight's values tell it from the others, if those are no more than so many.
_SAMPLE, _MOST_RIVALS = 64, 1000
#: A node's place among those that have weights, in the old model and in the new.
_Places = tuple[int, int]


class _Weighted(NamedTuple):
    """A node that reads weights, and its place among such nodes."""

    place: int
    node: Node
    kind: Hashable  # the operator, and the weights' types and shapes
    weights: list[TensorData]

    def content(self) -> Hashable:
        return self.kind, *(data.content_key() for data in self.weights)


def _weighted(side: Fingerprints) -> list[_Weighted]:
    found: list[_Weighted] = []
    learned = {t for t in map(stored_source, side.uses) if is_weight(t)}
    for node in side.nodes:
        sources = (t for t in map(stored_source, node.inputs) if t in learned)
        if (weights := [*filter(None, map(stored_value, sources))]) and not only_stores(node):
            kind = side.operator[node], *((data.elem_type, data.dims) for data in weights)
            found.append(_Weighted(len(found), node, kind, weights))
    return found


def kept_layers(old: Fingerprints, new: Fingerprints) -> list[tuple[Node, Node]]:
    """Return the nodes that kept their weights and their order; none if all kept their places."""
    ours, theirs = _weighted(old), _weighted(new)
    before, after = (grouped(side, _Weighted.content) for side in (ours, theirs))
    same = [
        (alike[0].place, after[content][0].place)
        for content, alike in before.items()
        if len(alike) == len(after.get(content, ())) == 1
    ]
    if len(ours) == len(theirs):
        # A weight that moved alone was put in another node; only several make a layer.
        steady = set(_uncrossed(same))
        found = [(a, b) for a, b in sorted(steady) if {(a - 1, b - 1), (a + 1, b + 1)} & steady]
        found *= any(a != b for a, b in found)
    else:
        lost, gained = (
            grouped((x for x in side if x.content() not in others), lambda x: x.kind)
            for side, others in ((ours, after), (theirs, before))
        )
        tuned = (p for kind in lost if kind in gained for p in _tuned(lost[kind], gained[kind]))
        found = _uncrossed([*same, *tuned])
    return [(ours[a].node, theirs[b].node) for a, b in found]


def named_alike(
    old: Fingerprints, new: Fingerprints, kept: list[tuple[Node, Node]]
) -> Iterator[tuple[Node, Node]]:
    """Pair equal nodes by name, if the `kept` ones show that names hold, or how layers moved up."""
    moves = {(_layer(a.name), _layer(b.name)) for a, b in kept}
    is_steady = all(a.name == b.name for a, b in kept)
    if not kept or not len(moves) == len(dict(moves)) == len({b for _, b in moves}):
        return
    before, after = (Counter(_layer(node.name) for node in side.nodes) for side in (old, new))
    if len(before) == len(after) > 1:  # no layer came or went
        return
    # Within a layer that has gained or lost nodes, the exporter's counters may have shifted.
    now = {a: b for a, b in moves if before[a] == after[b]} | {"": ""}
    # Outside the layers, so may those of what each layer has there, such as its cache's Casts.
    counts = [Counter(_counted(n) for n in s.nodes if not _layer(n.name)) for s in (old, new)]
    theirs = grouped(new.nodes, lambda node: (node.name, new.own[node]))
    for name, (node, *twins) in grouped(old.nodes, lambda node: node.name).items():
        # A name that is no path may be a counter of all nodes.
        if name and not twins and (layer := _layer(name)) in now and (is_steady or "/" in name):
            others = theirs.get((now[layer] + name[len(layer) :], old.own[node]), [])
            if len(others) == 1 and len({count[_counted(node)] for count in counts}) == 1:
                yield node, others[0]


def _counted(node: Node) -> Hashable:
    """Equal for the nodes that an exporter tells apart by one counter."""
    return node.name.rpartition("/")[0], node.op


def _layer(name: str) -> str:
    """Return "/model/layers.3/" of "/model/layers.3/mlp/Mul"."""
    match = re.match("[^0-9]*[0-9]+/", name)
    return match[0] if match else ""


def _sample(data: TensorData) -> Array:
    element = ELEMENT_TYPES.get(data.elem_type)
    if not (element and element.is_float and data.blob) or data.fault():
        return np.full(min(max(data.count, 0), _SAMPLE), np.nan)
    count = min(data.count, _SAMPLE)
    return decode(element, data.blob.read(0, element.byte_count(count)), count).astype(float)


def _tuned(ours: list[_Weighted], theirs: list[_Weighted]) -> Iterator[_Places]:
    """Pair those whose weights are far closer to each other than to any rival's, or to zero."""
    if max(len(ours), len(theirs)) > _MOST_RIVALS:
        return
    with np.errstate(all="ignore"):
        old, new = (
            np.array([np.concatenate([*map(_sample, x.weights)]) for x in side])
            for side in (ours, theirs)
        )
        distances = np.array([np.linalg.norm(new - row, axis=1) for row in old])
        for at, nearest in enumerate(distances.argmin(axis=1)):
            limit = 2 * distances[at, nearest]
            rivals = (distances[at] <= limit).sum() + (distances[:, nearest] <= limit).sum()
            if rivals == 2 and limit < np.linalg.norm(old[at]):
                yield ours[at].place, theirs[nearest].place


def _uncrossed(pairs: list[_Places]) -> list[_Places]:
    """Leave out those that changed their order, as swapped weights do."""
    pairs = sorted(pairs)
    highest = accumulate((b for _, b in pairs), max)
    lowest = reversed([*accumulate((b for _, b in reversed(pairs)), min)])
    return [p for p, high, low in zip(pairs, highest, lowest, strict=True) if high == low == p[1]]
