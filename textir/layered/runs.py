"""Cutting a graph into runs: parts of a layer that can be computed in one go, and so be called."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from textir.analysis.layers.layer import Layer
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor


@dataclass(eq=False)
class Run:
    """The statements of one layer, or of a part of it where other layers come in between."""

    layer: Layer
    scope: Graph
    body: list[Node | Run]
    size: int  # its nodes, at any depth
    inputs: list[Tensor] = field(default_factory=list)  # in the order of their first use
    outputs: list[Tensor] = field(default_factory=list)
    likeness: int = 0  # equal for runs that one function can compute

    def runs(self) -> Iterator[Run]:
        """Yield the runs within, inner ones first."""
        for statement in self.body:
            if isinstance(statement, Run):
                yield from statement.runs()
                yield statement

    def nodes(self) -> list[Node]:
        return [
            n for part in self.body for n in (part.nodes() if isinstance(part, Run) else [part])
        ]

    def keep_only(
        self, is_worthy: Callable[[Run], bool], dissolved: Callable[[Run], None] = lambda run: None
    ) -> None:
        """Put the statements of each run that is not worth a function in its place."""
        body: list[Node | Run] = []
        for statement in self.body:
            if isinstance(statement, Run):
                statement.keep_only(is_worthy, dissolved)
                if not is_worthy(statement):
                    body += statement.body
                    dissolved(statement)
                    continue
            body.append(statement)
        self.body = body


def cut_into_runs(
    scope: Graph,
    nodes: list[Node],
    root: Layer,
    layer_of: Mapping[Node, Layer],
    operands: Mapping[Node, list[Tensor]],
) -> Run:
    """`nodes` are in running order, and keep it as far as their layers allow."""
    chains = {layer: _path(layer, root) for layer in set(layer_of.values())}
    paths = {node: chains[layer_of[node]] for node in nodes}
    writer = {tensor: node for node in nodes for tensor in node.outputs if tensor.name}
    above = {node: [writer[t] for t in operands[node] if t in writer] for node in nodes}
    tree = Run(root, scope, [], len(nodes))
    waiting = [(tree, nodes, 0)]
    while waiting:
        run, members, depth = waiting.pop()
        units = [paths[node][depth] if len(paths[node]) > depth else node for node in members]
        for unit, part in _schedule(members, units, above):
            if isinstance(unit, Node):
                run.body.append(unit)
            else:
                run.body.append(inner := Run(unit, scope, [], len(part)))
                waiting.append((inner, part, depth + 1))
    return tree


def _path(layer: Layer, root: Layer) -> tuple[Layer, ...]:
    return (*_path(layer.parent, root), layer) if layer.parent and layer is not root else ()


def _schedule(
    nodes: list[Node], units: list[Layer | Node], above: Mapping[Node, list[Node]]
) -> Iterator[tuple[Layer | Node, list[Node]]]:
    """Yield each unit with its nodes. One is split only if no other can run whole."""
    starts = [i for i, unit in enumerate(units) if not i or unit is not units[i - 1]]
    if len(starts) == len(set(units)):
        for start, stop in zip(starts, [*starts[1:], len(nodes)], strict=False):
            yield units[start], nodes[start:stop]
        return
    index = {node: position for position, node in enumerate(nodes)}
    below: list[list[int]] = [[] for _ in nodes]
    unmet = [0] * len(nodes)
    blocked = dict.fromkeys(units, 0)  # how many of a unit's operands other units still owe
    for position, node in enumerate(nodes):
        for source in (index[other] for other in above[node] if other in index):
            below[source].append(position)
            unmet[position] += 1
            blocked[units[position]] += units[source] is not units[position]
    ready: dict[Layer | Node, list[int]] = {unit: [] for unit in blocked}
    whole: list[int] = []
    partial: list[int] = []

    def release(position: int) -> None:
        heapq.heappush(ready[units[position]], position)
        heapq.heappush(partial if blocked[units[position]] else whole, position)

    for position in range(len(nodes)):
        if not unmet[position]:
            release(position)
    while whole or partial:
        unit = units[first := heapq.heappop(whole or partial)]
        if unmet[first] < 0:
            continue
        part = []
        while ready[unit]:
            position = heapq.heappop(ready[unit])
            part.append(nodes[position])
            unmet[position] = -1
            for reader in below[position]:
                other = units[reader]
                unmet[reader] -= 1
                blocked[other] -= other is not unit
                if not unmet[reader]:
                    release(reader)
                if other is not unit and not blocked[other] and ready[other]:
                    heapq.heappush(whole, ready[other][0])
        yield unit, part
