"""Storing the scales and zero points that an exporter computes from constants."""

from __future__ import annotations

from textir.analysis.calls import has_references
from textir.analysis.quantization.stored import as_stored
from textir.ir.data import TensorData
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.traits import ELEMENTWISE, MOVING, Role, operands
from textir.passes.dequantizing.workbench import Workbench
from textir.runtime.evaluate import Evaluator, TooLarge
from textir.runtime.process import RuntimeFailure

_PLAIN = ELEMENTWISE | MOVING | {"ConstantOfShape", "Shape"}
_DEPTH, _MOST_BYTES = 4, 1 << 26


def _recipe(
    bench: Workbench, tensor: Tensor, known: dict[Tensor, TensorData], depth: int = _DEPTH
) -> list[Node] | None:
    """Return the nodes that compute a value from constants, and note those in `known`."""
    if data := stored_value(tensor):
        known[tensor] = data
        return None if tensor in bench.replaceable else []
    node, nodes = tensor.producer, list[Node]()
    if not (node and depth and node.standard_op in _PLAIN) or has_references(node):
        return None
    for operand in (each for each in node.inputs if each.name):
        if (before := _recipe(bench, operand, known, depth - 1)) is None:
            return None
        nodes += before
    return [*dict.fromkeys(nodes), node] if len(node.outputs) == 1 else None


def store_scales(bench: Workbench, nodes: list[Node]) -> None:
    evaluator = Evaluator()
    for node in nodes:
        for tensor in operands(node, Role.SCALE, Role.ZERO):
            known: dict[Tensor, TensorData] = {}
            if as_stored(tensor) or not (recipe := _recipe(bench, tensor, known)):
                continue
            try:
                (data,) = evaluator.evaluate(
                    recipe, known, {"": bench.opset(node)}, [], _MOST_BYTES
                )
            except (RuntimeFailure, TooLarge):
                continue  # the node is then named, as one whose scale is not stored
            if data:
                bench.redirect(node, tensor, bench.constant(node, tensor.name, data.array()))
