"""What an exporter worked out for the old positions, where no size or number shows that.

The embedding of one token's position, or of those after a cache, looks like any other weight,
and one token needs no mask at all.
"""

from __future__ import annotations

from textir.analysis.dependence import varying_values
from textir.analysis.sizes.algebra import Term, variables
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.operators.traits import ELEMENTWISE, MEASURING
from textir.passes.following.building import RepairBuilder
from textir.passes.following.choices import KEEP

_BY_LAST_AXIS = {"LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax"}


class HiddenPositions:
    """Leaves a doubt about each. None can be adapted, as the exporter has dropped the formula."""

    def __init__(self, builder: RepairBuilder) -> None:
        self._tracker, self._choices = builder.tracker, builder.choices
        inputs = {tensor.name: tensor for tensor in true_inputs(builder.model)}
        lengths = self._tracker.change.lengths
        #: The dims that no node has put in doubt yet.
        self._singles = [dim for dim in lengths if dim.old == 1]
        self._caches = [d for d in lengths if all(_is_cache(inputs[n], a) for n, a in d.axes)]
        self._varying = varying_values(builder.model.nodes) if self._caches else set()

    def look(self, node: Node) -> None:
        """Call it once the node is repaired."""
        tracker = self._tracker
        if node.standard_op == "GridSample" and node.inputs[1] not in tracker.from_data:
            picture, grid = tracker.dims(node.inputs[0])[2:], tracker.dims(node.inputs[1])[1:-1]
            if any(map(tracker.follows, picture)) and grid == list(map(tracker.old, picture)):
                claim = "may hold the places of the old picture"
                self._choices.way(node, node.inputs[1], claim, [KEEP])
        if tracker.from_data.isdisjoint(node.inputs):
            return
        for dim in [dim for dim in self._singles if not self._is_by_position(node, dim.variable)]:
            self._singles.remove(dim)
            claim = "was 1, so the exporter may have dropped positions or a mask"
            self._choices.way(node, None, claim, [KEEP], name=dim.name)
        if self._caches and any(self._is_embedding(node, tensor) for tensor in node.inputs):
            for dim in self._caches:
                claim = f"may be hidden in positions that start at {dim.old}"
                self._choices.way(node, None, claim, [KEEP], name=dim.name)
            self._caches = []

    def _is_by_position(self, node: Node, length: Term) -> bool:
        """Whether a node plainly treats each position alone, and all of them alike."""
        op, shapes = node.standard_op, [self._tracker.dims(t) for t in node.inputs if t.name]
        places = [[str(length) in variables(size) for size in shape] for shape in shapes]
        if op in MEASURING or not any(map(any, places)):
            return True
        if op in ELEMENTWISE:  # a bias has no axis for the positions
            reach = max(len(axes) - axes.index(True) for axes in places if any(axes))
            return all(any(axes) or len(axes) < reach for axes in places)
        is_last = op == "MatMul" or (op in _BY_LAST_AXIS and node.attrs.get("axis", -1) == -1)
        is_alone = not any(map(any, places[1:])) and not any(places[0][-1:])
        return (is_last and is_alone) or (op == "Gather" and not any(places[0]))

    def _is_embedding(self, node: Node, tensor: Tensor) -> bool:
        """A bias has no axis for the positions, and a mask follows the length of the keys."""
        dims = self._tracker.dims(tensor)
        if len(dims) < 2 or dims[-1] == 1 or self._tracker.follows(dims[-1]):
            return False
        is_constant = tensor not in self._varying and tensor not in self._tracker.from_data
        return is_constant and (node.standard_op in ELEMENTWISE or node.op == "RotaryEmbedding")


def _is_cache(tensor: Tensor, axis: int) -> bool:
    """Whether an input is only extended along an axis, and never measured."""
    return bool(tensor.readers) and all(
        node.op == "Concat"
        and node.inputs[0] is tensor
        and node.attrs["axis"] in (axis, axis - len(tensor.shape or ()))
        for node in tensor.readers
    )
