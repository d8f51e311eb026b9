"""Splitting a large graph into a readable number of groups, by name scope or else by region."""

from __future__ import annotations

import re
from itertools import accumulate, pairwise

from textir.ir.node import Node
from textir.ir.walk import reads

NameScope = tuple[str, ...]

_MAX_BOXES = 30
_WORTH_OPENING = 24
_REGIONS = 20
_MAX_STAGES = 6


def _scope_of(node: Node) -> NameScope:
    """Return the folders of a name such as "/encoder/layer.0/Add"."""
    return tuple(filter(None, node.name.split("/")[:-1]))


def _scopes(nodes: list[Node]) -> dict[Node, NameScope]:
    """A node without a name, such as one that a quantizer added, joins its neighbour."""
    paths = {node: _scope_of(node) for node in nodes if "/" in node.name}
    for node in reversed(nodes):
        if node not in paths:
            readers = (r for tensor in node.outputs for r in tensor.readers if r in paths)
            paths[node] = next((paths[reader] for reader in readers), ())
    return paths


def _regions(nodes: list[Node], count: int) -> list[list[Node]]:
    """Cut a run of nodes into about equal parts, where the fewest values cross."""
    position = {node: index for index, node in enumerate(nodes)}
    last_read = {t: index for index, node in enumerate(nodes) for t in reads(node)}
    steps = [0] * (len(nodes) + 1)
    for tensor, end in last_read.items():
        if tensor.producer in position and position[tensor.producer] < end:
            steps[position[tensor.producer] + 1] += 1
            steps[end + 1] -= 1
    crossing, size = list(accumulate(steps)), len(nodes) / count
    cuts = [
        min(
            range(int((k - 0.4) * size) + 1, int((k + 0.4) * size) + 2),
            key=lambda cut: (crossing[cut], abs(cut - k * size)),
        )
        for k in range(1, count)
    ]
    return [nodes[start:end] for start, end in pairwise([0, *cuts, len(nodes)]) if start < end]


def group_nodes(nodes: list[Node]) -> list[tuple[NameScope, str, list[Node]]]:
    """Return each group with the scopes around it and its title."""
    paths = _scopes(nodes)
    closed: dict[NameScope, list[Node]] = {(): nodes}
    loose: dict[NameScope, list[Node]] = {}
    while True:
        # Repeated scopes, such as layer.0 to layer.5, open together or not at all.
        alike: dict[NameScope, list[NameScope]] = {}
        for path, members in closed.items():
            if len(members) >= _WORTH_OPENING and any(paths[node] != path for node in members):
                alike.setdefault(tuple(re.sub(r"\d+", "", part) for part in path), []).append(path)
        for opening in sorted(
            alike.values(), key=lambda group: -max(len(closed[p]) for p in group)
        ):
            inner: dict[NameScope, list[Node]] = {}
            for path in opening:
                for node in closed[path]:
                    inner.setdefault(paths[node][: len(path) + 1], []).append(node)
            if len(closed) + len(loose) - len(opening) + len(inner) <= _MAX_BOXES:
                for path in opening:
                    del closed[path]
                    if path in inner:
                        loose[path] = inner.pop(path)
                closed |= inner
                break
        else:
            break
    groups = []
    for path, members in (*closed.items(), *loose.items()):
        around, title = (path, "other nodes") if path in loose else (path[:-1], "".join(path[-1:]))
        if len(members) > len(nodes) // 2:
            count = max(_REGIONS - len(closed), 2)
            regions = _regions(members, count)
            groups += [(path, f"{r[0].label} …", r) for r in regions]
        elif path in loose:
            groups += [(around, title, run) for run in _stages(members, nodes, paths, path)]
        else:
            groups.append((around, title, members))
    return groups


def _stages(
    members: list[Node], nodes: list[Node], paths: dict[Node, NameScope], path: NameScope
) -> list[list[Node]]:
    """Split a scope's own nodes where inner scopes come between, so that arrows run one way."""
    own, stage = set(members), dict[Node | None, int]()
    for node in nodes:
        if paths[node][: len(path)] == path:
            sources = (tensor.producer for tensor in reads(node))
            after = (stage[s] + (node in own and s not in own) for s in sources if s in stage)
            stage[node] = max(after, default=0)
    stages: dict[int, list[Node]] = {}
    for node in members:
        stages.setdefault(min(stage[node], _MAX_STAGES - 1), []).append(node)
    return list(stages.values())
