"""Made-up masks that no tokenizer gives, on which models that are otherwise alike may part."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from textir.analysis.boundary_values import find_boundary_values
from textir.analysis.dataflow import flow_of
from textir.analysis.dependence import elements_read
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.walk import nested_nodes
from textir.operators.traits import ATTENTION, qualified_op
from textir.sampling.given import Feed, Given

GAPS, EMPTY, VALUES = "gaps", "a row of zeros", "values other than 0 and 1"
_COUNTING = "com.microsoft.GroupQueryAttention"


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


class Masks:
    """The inputs that are made up as masks: booleans and wide integers that index no table."""

    def __init__(self, graph: Graph, given: Given, others: Iterable[Tensor] = ()) -> None:
        """`others` are inputs to leave as they are."""
        full = {*counted_masks(graph), *others}
        made_up = [t for t in true_inputs(graph) if t.name not in given and t not in full]
        self._inputs = [t for t in made_up if not find_boundary_values([t], {}).limit]
        self._graph = graph

    def _of(self, feed: Feed) -> Iterator[tuple[Tensor, Any]]:
        for tensor in self._inputs:
            value = feed.get(tensor.name)
            if isinstance(value, np.ndarray) and value.ndim > 1 and value.size:
                if value.dtype.kind == "b" or (value.dtype.kind == "i" and value.itemsize > 1):
                    yield tensor, value

    @cached_property
    def _attended(self) -> set[Tensor]:
        flow = flow_of(self._graph.nodes)
        steps = (s for s in flow.steps if s.op == "Softmax" or qualified_op(s.node) in ATTENTION)
        return set(flow.upstream((t for step in steps for t in step.inputs), elements_read))

    def confirm(self, names: Container[str]) -> None:
        """Take these for masks from now on, wherever they lead."""
        self._attended.update(tensor for tensor in self._inputs if tensor.name in names)

    def emptied(self, feed: Feed) -> Feed | None:
        """Return the feed with everything masked, or None if it has no mask."""
        masks = {tensor.name: np.zeros_like(value) for tensor, value in self._of(feed)}
        return feed | masks if masks else None

    def oddities(self, feed: Feed) -> dict[str, str]:
        """Return the masks that are not ones followed by zeros, each with what it has instead."""
        found = {}
        for tensor, value in self._of(feed):
            # Elsewhere than in attention, such an input may as well hold counts or flags.
            is_mask = tensor in self._attended
            if is_mask and np.any((value < 0) | (value > 1)):
                found[tensor.name] = VALUES
            elif is_mask and not value.any(-1).all():
                found[tensor.name] = EMPTY
            elif value.ndim == 2 and (is_mask or value.dtype.kind == "i"):
                if np.any((value[:, :-1] == 0) & (value[:, 1:] != 0)):
                    found[tensor.name] = GAPS
        return found

    def padded(self, feed: Feed) -> Feed:
        """Return the feed with its masks as a tokenizer gives them."""
        masks = {}
        for name, oddity in self.oddities(feed).items():
            mask = feed[name] if oddity == GAPS else (feed[name] > 0).astype(feed[name].dtype)
            if mask.ndim == 2:
                mask = np.take_along_axis(mask, np.argsort(mask == 0, kind="stable"), 1)
            if oddity != GAPS:
                mask[..., 0] |= ~mask.any(-1)
            masks[name] = mask
        return feed | masks
