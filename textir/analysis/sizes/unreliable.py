"""The sizes and ranks that cannot be relied on, since onnxruntime may not share them."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

from textir.analysis.calls import has_references
from textir.analysis.sizes.given import may_deviate
from textir.analysis.sizes.inference import Inferred
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import reads

if TYPE_CHECKING:
    from textir.analysis.sizes.facts import Facts


class UnreliableSizes:
    """Where ONNX infers a size that onnxruntime may not share."""

    def __init__(self) -> None:
        #: The nodes that lost a size.
        self.nodes: set[Node] = set()
        #: The values that follow from those. Their declared sizes may be ONNX's, so are not used.
        self.values: set[Tensor] = set()

    def is_followed_by(self, node: Node) -> bool:
        if not self.values:
            return False
        returned = [tensor for body in node.bodies() for tensor in body.outputs]
        return not self.values.isdisjoint([*reads(node), *returned] if returned else node.inputs)

    def note(self, node: Node, by_onnx: Inferred, kept: Inferred) -> None:
        is_lost = kept != by_onnx and any(map(_is_lost, by_onnx, kept))
        if is_lost and node.bodies():  # that is the fault of a node within, or of a declaration
            is_lost = node.standard_op == "Loop"
        elif is_lost and node.standard_op and not may_deviate(node):
            is_lost = False
        elif is_lost:
            self.nodes.add(node)
        if is_lost or self.is_followed_by(node) or (has_references(node) and may_deviate(node)):
            self.values.update(tensor for tensor in node.outputs if tensor.name)


def _is_lost(by_onnx: ValueType | None, kept: ValueType | None) -> bool:
    if by_onnx is None or kept is None or by_onnx.shape is None:
        return False
    if kept.shape is None or len(kept.shape) != len(by_onnx.shape):
        return True
    return any(a is not None and a != b for a, b in zip(by_onnx.shape, kept.shape, strict=True))


def may_deviate_within(facts: Facts, node: Node) -> bool:
    """Whether anything that runs within a node is of an operator whose sizes may differ."""
    inner = [] if facts.calls.is_beyond_limits(node) else facts.calls.reach([node])[0][1:]
    return any(may_deviate(each) or each.standard_op == "Loop" for each in inner)


def of_varying_rank(facts: Facts, scope: Graph, found: set[Tensor]) -> set[Tensor]:
    """Add the values whose rank may differ from run to run, whatever is declared, to `found`."""
    for node in scope.nodes:
        results = [body.outputs for body in node.bodies()]
        for body in node.bodies():
            of_varying_rank(facts, body, found)
        unknown = [t for t in node.outputs if t.name and facts.shape(t) is None]
        if not unknown:
            continue
        inner = [node]
        if node.callee in facts.calls.functions and not facts.calls.is_beyond_limits(node):
            inner = facts.calls.reach([node])[0]
        if any(map(_squeezes_all, inner)) or not found.isdisjoint(chain(node.inputs, *results)):
            found.update(unknown)
        elif node.standard_op == "If":
            for tensor, *choices in zip(node.outputs, *results, strict=False):
                if len({len(s) for s in map(facts.shape, choices) if s is not None}) > 1:
                    found.add(tensor)
    return found


def _squeezes_all(node: Node) -> bool:
    return node.standard_op == "Squeeze" and node.input(1) is None and "axes" not in node.attrs
