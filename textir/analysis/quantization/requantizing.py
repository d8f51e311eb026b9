"""Which float nodes onnxruntime would quantise by itself.

When it loads DQ, Conv, Q, it quantises the Conv's float weight, with one scale for all. It does
not look through a Sum of one value, which changes nothing, and so can guard the Conv.
"""

from __future__ import annotations

from textir.analysis.quantization.operands import DEQUANTIZERS
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.traits import MOVING, qualified_op

_REQUANTIZED = ("Conv", "ConvTranspose", "Gemm")
#: It first moves Qs and DQs past some of these.
_PASSED = MOVING | {"MaxPool", "Relu", "Clip"}


def _is_dequantized(tensor: Tensor | None) -> bool:
    maker = tensor and tensor.producer
    while maker and maker.standard_op in _PASSED and (tensor := maker.input(0)):
        maker = tensor.producer
    return bool(maker and qualified_op(maker) in DEQUANTIZERS)


def _is_quantized_next(node: Node) -> bool:
    waiting, seen = [node], {node}
    for each in waiting:
        for reader in (reader for tensor in each.outputs for reader in tensor.readers):
            if reader.op == "QuantizeLinear":
                return True
            if reader.standard_op in _PASSED and reader not in seen:
                seen.add(reader)
                waiting.append(reader)
    return False


def has_float_weight(node: Node) -> bool:
    """Whether it is of an operator whose stored weight onnxruntime may quantise."""
    weight = node.input(1) if node.standard_op in _REQUANTIZED else None
    return bool(weight and stored_value(weight))


def needs_guard(node: Node, source: Tensor) -> bool:
    """Whether a node would be quantised if it read `source` directly."""
    return has_float_weight(node) and _is_dequantized(source) and _is_quantized_next(node)


def is_lone_sum(node: Node) -> bool:
    return node.standard_op == "Sum" and len(node.inputs) == 1


def is_guard(node: Node) -> bool:
    return is_lone_sum(node) and any(
        needs_guard(reader, node.inputs[0]) for reader in node.outputs[0].readers
    )
