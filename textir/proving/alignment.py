"""Two models without calls, whose inputs and outputs correspond."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from textir.analysis.layers.layer import Layer
from textir.analysis.layers.tree import layer_tree
from textir.diagnostics import ignore
from textir.errors import Error, listing
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_nodes
from textir.matching.changes import Comparison
from textir.matching.compare import compare
from textir.passes.inline import inline_calls
from textir.passes.reaching import layers_by_path

Partners = dict[Tensor, Tensor]


class Alignment:
    """`inputs`, `outputs` and `hints` pair the old model's values with the new one's.

    Where a model has functions, `comparison` is of copies in which they are inlined. Raises an
    Error if the ends cannot be paired.
    """

    def __init__(self, result: Comparison) -> None:
        #: The layers of inlined nodes as they were, since their new names tell others.
        self.homes: dict[Node, Layer] = {}
        if result.old.functions or result.new.functions:
            old, new = result.old.copy(), result.new.copy()
            homes = [*_inline_within_layers(old), *_inline_within_layers(new)]
            result = compare(old, new)
            nodes = [*all_nodes(result.old), *all_nodes(result.new)]
            self.homes = dict(zip(nodes, homes, strict=True))
        self.comparison, self.old, self.new = result, result.old, result.new
        self.hints = result.results | result.values
        if result.identical:
            self.hints = dict(zip(self.old.inputs, self.new.inputs, strict=True))
        self.inputs = _pair_inputs(self.old, self.new, self.hints)
        self.outputs = _pair_outputs(self.old, self.new, self.hints)

    @cached_property
    def layers(self) -> dict[Node, Layer]:
        """The innermost layer of each node of both models."""
        return self.homes or {
            path[0]: layer
            for graph in (self.old, self.new)
            for path, layer in layers_by_path(layer_tree(graph)).items()
        }


def _inline_within_layers(graph: Graph) -> Iterator[Layer]:
    """Inline all calls, and yield the layer that each node had."""
    tree = layer_tree(graph)
    placed, paths = layers_by_path(tree), inline_calls(graph, None, ignore)
    for node in all_nodes(graph):
        path = paths.get(node, (node,))
        around = (placed.get(path[:depth]) for depth in range(len(path), 0, -1))
        yield next(filter(None, around), tree.root)


def _pair_ends(ours: list[Tensor], theirs: list[Tensor], hints: Partners) -> Partners:
    """Pair by name, and what is left as the comparison did."""
    by_name = {tensor.name: tensor for tensor in theirs}
    pairs = {t: by_name[t.name] for t in ours if t.name in by_name}
    taken = set(pairs.values())
    return {t: hints[t] for t in ours if t in hints and hints[t] not in taken} | pairs


def _pair_inputs(old: Graph, new: Graph, hints: Partners) -> Partners:
    fed = set(true_inputs(new))
    pairs = _pair_ends(true_inputs(old), true_inputs(new), hints)
    paired = fed.intersection(pairs.values())
    if extra := [t.name for t in new.inputs if t not in paired and not isinstance(t, Constant)]:
        raise Error(f"only the new model has the input {listing(extra)}")
    return {ours: theirs for ours, theirs in pairs.items() if theirs in fed}


def _pair_outputs(old: Graph, new: Graph, hints: Partners) -> Partners:
    is_as_many, returned = len(old.outputs) == len(new.outputs), set(new.outputs)
    by_place = dict(zip(old.outputs, new.outputs, strict=True)) if is_as_many else {}
    hints = {a: b for a, b in hints.items() if b in returned or a not in by_place}
    if not (pairs := _pair_ends(old.outputs, new.outputs, by_place | hints)):
        raise Error("the models have no output in common")
    return pairs
