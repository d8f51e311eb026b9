"""Which inputs are masks of attention, and how a tokenizer would fill them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from textir.analysis.boundary_values import attribute_values, find_boundary_values, small_constant
from textir.analysis.dataflow import FlowStep, flow_of
from textir.analysis.dependence import elements_read
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.walk import nested_nodes
from textir.operators.traits import ATTENTION, CONVOLUTIONS, PRODUCTS, QUANTIZED, qualified_op
from textir.sampling.arrays import MASK, is_float
from textir.sampling.given import Feed, Given

_COUNTING = "com.microsoft.GroupQueryAttention"
#: What reaches attention through one of these is a token or its position.
_MIXING = {
    *(PRODUCTS | CONVOLUTIONS | QUANTIZED | ATTENTION),
    *("Sin", "Cos", "RotaryEmbedding", "com.microsoft.RotaryEmbedding"),
}
_EMBEDDING_MASK = 7


def counted_masks(graph: Graph) -> list[Tensor]:
    """Return the masks whose sums tell GroupQueryAttention how far each row reaches.

    It takes the new tokens to end there, so a zero would put them among the cached ones.
    """
    lengths = [node.input(5) for node in nested_nodes(graph) if qualified_op(node) == _COUNTING]
    if not any(lengths):
        return []
    sources = flow_of(graph.nodes).upstream(filter(None, lengths), elements_read)
    return [
        t
        for t in true_inputs(graph)
        if t in sources and len(t.shape or ()) == 2 and t not in lengths
    ]


def _unmixed(step: FlowStep) -> list[Tensor]:
    if step.node.op == "EmbedLayerNormalization":
        return step.inputs[_EMBEDDING_MASK:][:1]
    if step.is_passage:
        return step.inputs
    return [] if qualified_op(step.node) in _MIXING else elements_read(step)


def _hides(tensor: Tensor) -> bool:
    """Whether it is a constant with a number that stands for "masked", or its negative."""
    if (node := tensor.producer) and node.standard_op == "ConstantOfShape":
        return any(abs(value) > MASK for value in attribute_values(node, ("value",)))
    value = small_constant(tensor)
    return value is not None and is_float(value) and bool(np.any(abs(value) > MASK))


class Masks:
    """The made-up rows of integers or booleans that index no table."""

    def __init__(self, graph: Graph, given: Given, others: Iterable[Tensor] = ()) -> None:
        """`others` are inputs to leave as they are."""
        full = {*counted_masks(graph), *others}
        made_up = [t for t in true_inputs(graph) if t.name not in given and t not in full]
        self._inputs = [t for t in made_up if not find_boundary_values([t], {}).limit]
        self._graph = graph

    def _of(self, feed: Feed, of_attention: bool) -> Iterator[tuple[str, Array]]:
        for tensor in self._inputs:
            value = feed.get(tensor.name)
            if isinstance(value, np.ndarray) and value.ndim > 1 and value.size:
                if value.dtype.kind == "b" or (value.dtype.kind == "i" and value.itemsize > 1):
                    if (tensor in self.attended) == of_attention:
                        yield tensor.name, value

    @cached_property
    def attended(self) -> set[Tensor]:
        """The values that decide what attention leaves out, and its scores."""
        flow = flow_of(self._graph.nodes)
        scores = flow.upstream((s.inputs[0] for s in flow.steps if s.op == "Softmax"), _unmixed)
        fused = (s for s in flow.steps if qualified_op(s.node) in ATTENTION - {_COUNTING})
        operands = flow.upstream((t for step in fused for t in step.inputs[1:]), _unmixed)
        return {*operands, *(scores if any(map(_hides, scores)) else ())}

    def names(self, feed: Feed) -> list[str]:
        """Return those of a feed's inputs that are masks of attention."""
        return [name for name, _ in self._of(feed, True)]

    def emptied(self, feed: Feed) -> Feed | None:
        """Return the feed with zeros in the rows that are no such masks, if it has any."""
        zeros = {name: np.zeros_like(value) for name, value in self._of(feed, False)}
        return feed | zeros if zeros else None

    def padded(self, feed: Feed) -> Feed:
        """Return the feed with its masks as a tokenizer gives them: ones, and then any zeros."""
        masks = {}
        for name, value in self._of(feed, True):
            mask = np.sort(value > 0)[:, ::-1] if value.ndim == 2 else value > 0
            masks[name] = mask.astype(value.dtype)
            masks[name][..., 0] = 1
        return feed | masks

    def left_padded(self, feed: Feed) -> Feed:
        """Return masks for the feed in which the last row begins with padding."""
        masks = {}
        for name, value in self._of(feed, True):
            if length := (value.shape[-1] + 1) // 3:
                masks[name] = np.ones_like(value)
                masks[name][-1, ..., :length] = 0
        return masks
