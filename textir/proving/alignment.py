"""Two models without calls, whose inputs and outputs correspond."""

from __future__ import annotations

from copy import copy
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
from textir.matching.compare import compare_copies
from textir.passes.inline import NodePath, inline_calls
from textir.passes.reaching import layers_by_path

Partners = dict[Tensor, Tensor]


class Alignment:
    """`inputs`, `outputs` and `hints` pair the old model's values with the new one's.

    Where a model has functions, `old` and `new` are copies in which they are inlined. Raises an
    Error if the ends cannot be paired.
    """

    def __init__(self, result: Comparison) -> None:
        #: The comparison of the models as they are, with their calls.
        self.original = result
        #: For each node of the copies, the one in `original`, after the calls that lead to it.
        self._paths: dict[Node, NodePath] = {}
        self._is_inlined = bool(result.old.functions or result.new.functions)
        inputs, outputs = _pair_inputs(result), _pair_outputs(result)
        self.old, self.new = map(self._without_calls, (result.old, result.new))
        ours, theirs = _ends(result.old, self.old), _ends(result.new, self.new)
        self.inputs = {ours[a]: theirs[b] for a, b in inputs.items()}
        self.outputs = {ours[a]: theirs[b] for a, b in outputs.items()}

    def _without_calls(self, model: Graph) -> Graph:
        if not self._is_inlined:
            return model
        flat = model.copy()
        originals = dict(zip(all_nodes(flat), all_nodes(model), strict=True))
        paths = inline_calls(flat, None, ignore)
        for node in all_nodes(flat):
            path = paths.get(node, (node,))
            self._paths[node] = tuple(originals[step] for step in path if step in originals)
        return flat

    def reversed(self) -> Alignment:
        """Return the same with the new model as the old one. `original` stays as it is."""
        turned = copy(self)
        turned.old, turned.new, turned.layers = self.new, self.old, self.layers
        turned.inputs, turned.outputs, turned.hints = (
            {theirs: ours for ours, theirs in pairs.items()}
            for pairs in (self.inputs, self.outputs, self.hints)
        )
        return turned

    def path(self, node: Node) -> NodePath:
        """Return a node as `original` has it, after the calls that lead to it."""
        return self._paths.get(node, (node,))

    @cached_property
    def comparison(self) -> Comparison:
        """Of `old` and `new`. Inlined models are compared only if this or `hints` is read."""
        return compare_copies(self.old, self.new) if self._is_inlined else self.original

    @cached_property
    def hints(self) -> Partners:
        if self.comparison.identical:
            return dict(zip(self.old.inputs, self.new.inputs, strict=True))
        return self.comparison.results | self.comparison.values

    @cached_property
    def layers(self) -> dict[Node, Layer]:
        """The innermost layer of each node of both models, as it was before any inlining."""
        found = {}
        for given, flat in ((self.original.old, self.old), (self.original.new, self.new)):
            tree = layer_tree(given)
            placed = layers_by_path(tree)
            for node in all_nodes(flat):
                path = self.path(node)
                around = (placed.get(path[:depth]) for depth in range(len(path), 0, -1))
                found[node] = next(filter(None, around), tree.root)
        return found


def _ends(model: Graph, copy: Graph) -> Partners:
    return dict(zip([*model.inputs, *model.outputs], [*copy.inputs, *copy.outputs], strict=True))


def _pair_ends(ours: list[Tensor], theirs: list[Tensor], guesses: Partners) -> Partners:
    """Pair by name. The guesses tell which of the rest live on, but not which is which.

    A caller knows a renamed end only by its place, so those are paired in their order.
    """
    by_name = {tensor.name: tensor for tensor in theirs}
    named = {t: by_name[t.name] for t in ours if t.name in by_name}
    spare = set(theirs) - set(named.values())
    renamed = {a: b for a in ours if a not in named and (b := guesses.get(a)) in spare}
    successors = set(renamed.values())
    in_order = (tensor for tensor in dict.fromkeys(theirs) if tensor in successors)
    pairs = named | dict(zip(renamed, in_order, strict=False))
    return {tensor: pairs[tensor] for tensor in ours if tensor in pairs}


def _pair_inputs(result: Comparison) -> Partners:
    pairs = _pair_ends(true_inputs(result.old), true_inputs(result.new), result.inputs)
    paired = set(pairs.values())
    if extra := [t.name for t in result.new.inputs if not (t in paired or isinstance(t, Constant))]:
        raise Error(f"only the new model has the input {listing(extra)}")
    return pairs


def _pair_outputs(result: Comparison) -> Partners:
    ours, theirs = result.old.outputs[:], result.new.outputs[:]
    guesses = result.results | result.values | result.outputs
    if len(ours) == len(theirs):  # then none came or went
        old_names, new_names = ({tensor.name for tensor in ends} for ends in (ours, theirs))
        lone = (tensor for tensor in ours if tensor.name not in new_names)
        guesses = dict(zip(lone, (t for t in theirs if t.name not in old_names), strict=False))
    if not (pairs := _pair_ends(ours, theirs, guesses)):
        raise Error("the models have no output in common")
    return pairs
