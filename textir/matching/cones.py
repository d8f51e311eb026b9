"""The nodes that have no counterpart, in groups that each compute one thing."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from textir.analysis.layers.alike import only_stores
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Comparison
from textir.matching.fingerprints import Fingerprints
from textir.matching.weight_roles import SMALL
from textir.operators.traits import NORMALIZATIONS, qualified_op


@dataclass(eq=False)
class Cone:
    """An unpaired node, with those that serve only it. `nodes` are in running order."""

    nodes: list[Node]
    prefix: str  # of the subgraph or function that it is in
    partner: Cone | None = None
    #: What its readers read in the old model and in the new one.
    feeds: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    is_duplicate: bool = False

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    def operands(self) -> list[Tensor]:
        """Return what it reads from outside itself."""
        made = {tensor for node in self.nodes for tensor in node.outputs}
        read = (tensor for node in self.nodes for tensor in node.inputs)
        return list(dict.fromkeys(t for t in read if t.name and t not in made))


class Unpaired:
    """The nodes of one graph that have no counterpart, in running order."""

    def __init__(self, graph: Graph, fingerprints: Fingerprints, paired: Container[Node]) -> None:
        self.graph, self.fingerprints = graph, fingerprints
        self.nodes = {node: None for node in fingerprints.nodes if node not in paired}

    def cones(self, cuts: Container[Tensor], prefix: str) -> dict[Node, Cone]:
        """Return each node's cone. A value in `cuts` always ends one."""
        cones: dict[Node, Cone] = {}
        ends = set(self.graph.outputs)
        for node in reversed(self.nodes):
            uses = (self.fingerprints.uses.get(tensor, ()) for tensor in node.outputs)
            served = {cones.get(reader) for found in uses for reader, _ in found}
            is_end = any(tensor in ends or tensor in cuts for tensor in node.outputs)
            cone = served.pop() if len(served) == 1 and not is_end else None
            cones[node] = cone or Cone([], prefix)
            cones[node].nodes.append(node)
        for cone in set(cones.values()):
            cone.nodes.reverse()
        return dict(reversed(cones.items()))

    def computed(self) -> list[Tensor]:
        return [t for node in self.nodes if not only_stores(node) for t in node.outputs if t.name]

    def before_weights(self, result: Comparison) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each weight with the value that is worked on with it, but in a normalisation."""
        for node in (node for node in self.nodes if qualified_op(node) not in NORMALIZATIONS):
            stored = {tensor: result.stored(tensor) for tensor in node.inputs}
            weight = next((t for t, data in stored.items() if data and data.count > SMALL), None)
            value = next((t for t, data in stored.items() if not data), None)
            if weight is not None and value is not None and value.producer in self.nodes:
                yield weight, value

    def after_normalizing(self, result: Comparison) -> Iterator[tuple[Hashable, Tensor]]:
        """Yield the content of what may be a normalisation's last weight, with its result.

        Whether it is spelled out or one node, it ends by scaling and shifting.
        """
        for node in self.nodes:
            is_whole = qualified_op(node) in NORMALIZATIONS
            if (is_whole or node.standard_op in ("Mul", "Add")) and node.outputs:
                stored = (data for data in map(result.stored, node.inputs) if data)
                for data in [data for data in stored if data.count > SMALL][:2][-1:]:
                    yield data.content_key(), node.outputs[0]


def _unique(pairs: Iterable[tuple[Hashable, Tensor]]) -> dict[Hashable, Tensor]:
    found: dict[Hashable, Tensor | None] = {}
    for key, value in pairs:
        found[key] = None if key in found else value
    return {key: value for key, value in found.items() if value is not None}


def inner_results(
    old: Unpaired, new: Unpaired, result: Comparison, names_hold: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Pair values within a long stretch of replaced nodes, so that it falls into its repeats.

    A wrong pair makes the report longer, and hides nothing: what each cone reads is compared too.
    """
    if not (old.nodes and new.nodes):
        return
    if names_hold:
        named = {tensor.name: tensor for tensor in new.computed()}
        yield from ((t, named[t.name]) for t in old.computed() if t.name in named)
    ours, theirs = (_unique(side.after_normalizing(result)) for side in (old, new))
    for both in ((ours[key], theirs[key]) for key in ours if key in theirs):
        if any(qualified_op(tensor.inputs[0]) in NORMALIZATIONS for tensor in both):
            yield both
    # A quantiser changes a weight's values, and adds an ending to its name.
    keys: tuple[Callable[[Tensor], Hashable], ...] = (
        lambda weight: (data := result.stored(weight)) and data.content_key(),
        lambda weight: weight.name.removesuffix("_quantized"),
    )
    sides = [list(side.before_weights(result)) for side in (old, new)]
    for key in keys:
        ours, theirs = (_unique((key(weight), value) for weight, value in side) for side in sides)
        yield from ((value, theirs[found]) for found, value in ours.items() if found in theirs)
