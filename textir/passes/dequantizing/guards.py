"""Keeping a float Conv or Gemm in float between quantised neighbours.

When onnxruntime loads DQ, Conv, Q, it quantises the Conv's float weight by itself, with one scale
for all. It does not look through a Sum of one value, which changes nothing.
"""

from __future__ import annotations

from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.traits import MOVING
from textir.passes.dequantizing.moves import is_dequantizer, is_quantizer
from textir.passes.dequantizing.workbench import Workbench

_REQUANTIZED = ("Conv", "ConvTranspose", "Gemm")
#: It first moves Qs and DQs past some of these.
_PASSED = MOVING | {"MaxPool", "Relu", "Clip"}


def _is_dequantized(tensor: Tensor) -> bool:
    while (maker := tensor.producer) and maker.standard_op in _PASSED:
        tensor = maker.inputs[0]
    return is_dequantizer(maker)


def _is_quantized_next(node: Node) -> bool:
    waiting, seen = [node], {node}
    for each in waiting:
        for reader in (reader for tensor in each.outputs for reader in tensor.readers):
            if is_quantizer(reader) and reader.op == "QuantizeLinear":
                return True
            if reader.standard_op in _PASSED and reader not in seen:
                seen.add(reader)
                waiting.append(reader)
    return False


def place_guards(bench: Workbench, nodes: list[Node]) -> list[Node]:
    """Add the Sums that the edit calls for, and drop the outdated. Return who got one."""
    guarded = []
    for node in nodes:
        if node.standard_op not in _REQUANTIZED or not stored_value(node.inputs[1]):
            continue
        given, maker = node.inputs[0], node.inputs[0].producer
        guard = maker if maker and maker.standard_op == "Sum" and len(maker.inputs) == 1 else None
        source = guard.inputs[0] if guard else given
        is_needed = _is_dequantized(source) and _is_quantized_next(node)
        if guard and not is_needed:
            bench.redirect(node, given, source)
        elif is_needed and not guard and node in bench.chosen:
            bench.redirect(node, given, bench.add(node, "Sum", [given]))
            guarded.append(node)
    return guarded
