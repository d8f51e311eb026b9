"""Where the nodes of one graph belong, by the best of what the graph tells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from textir.analysis.layers.alike import only_stores
from textir.analysis.layers.layer import FoundBy
from textir.analysis.layers.paths import Steps, by_metadata, by_names, kinds_of_named, limited
from textir.analysis.layers.structure import STEMS, by_structure
from textir.ir.function import Function
from textir.ir.node import Node


class Paths(NamedTuple):
    """The steps of the nodes that have any, and the class of each dotted path."""

    of: dict[Node, Steps]
    kinds: dict[str, str]
    found_by: FoundBy
    #: Whether they start at the graph's own top, as in `outline`'s functions, or at the model's.
    are_relative: bool = False


def find_paths(nodes: list[Node], calls: Mapping[Node, int]) -> Paths:
    """Ask the metadata, the names and the `calls`, each of which stands for so many nodes."""
    in_function = bool(nodes) and isinstance(nodes[0].graph, Function)
    is_inner = in_function and any(node.name.startswith("./") for node in nodes)
    described, kinds = by_metadata([] if is_inner else nodes)
    named = by_names(nodes, described, joins=not is_inner)
    paths, kinds = described | named, kinds_of_named(named, is_inner) | kinds
    unplaced = [node for node in calls if node not in paths]
    is_bulk = sum(calls[node] for node in unplaced) > len(_computing(nodes))
    if is_bulk or (unplaced and not paths and in_function):
        others: dict[Node, Steps] = {node: () for node in nodes if not only_stores(node)}
        return Paths(others | paths | _by_calls(unplaced), kinds, "calls", not paths)
    return Paths(paths, kinds, "metadata" if any(described.values()) else "names", is_inner)


def or_by_structure(paths: Paths, nodes: list[Node], level: int) -> Paths:
    """If nearly all is in one place, the paths say little: then look for runs that repeat."""
    sizes = Counter(paths.of.get(node, ()) for node in _computing(nodes))
    bulk = max(sizes, key=sizes.__getitem__, default=())
    if paths.found_by == "calls" or sizes[bulk] <= 0.75 * sizes.total():
        return paths
    if not (repeating := by_structure(nodes, level)):
        return paths
    for node, steps in paths.of.items():  # the few others keep theirs
        if steps and steps != bulk and not steps[0].startswith(STEMS[0]):
            repeating[node] = repeating.get(node) or steps
    return Paths(repeating, {}, "structure", True)


def _computing(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.op != "Constant"]


def _by_calls(calls: list[Node]) -> dict[Node, Steps]:
    """Make each call a layer. Unless someone has named it, it goes by its function: "Block.3"."""
    counts, seen = Counter(call.op for call in calls), Counter[str]()
    paths = {}
    for call in calls:
        step = call.name.strip(".")
        if not step or re.fullmatch(rf"(n|node)?_?({re.escape(call.op)})?_*[0-9]*", step):
            step = f"{call.op}.{seen[call.op]}" if counts[call.op] > 1 else call.op
        seen[call.op] += 1
        paths[call] = limited([step.strip(".") or "_"])
    return paths
