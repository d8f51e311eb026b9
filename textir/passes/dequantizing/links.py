"""Qs and DQs, and the nodes that PyTorch puts between the two of a pair."""

from __future__ import annotations

from textir.analysis.quantization.operands import DEQUANTIZERS
from textir.analysis.quantization.stored import as_stored
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import qualified_op

_QUANTIZERS = ("QuantizeLinear", "com.microsoft.QuantizeLinear", "DynamicQuantizeLinear")


def is_quantizer(node: Node | None) -> bool:
    return node is not None and qualified_op(node) in _QUANTIZERS


def is_dequantizer(node: Node | None) -> bool:
    return node is not None and qualified_op(node) in DEQUANTIZERS


def _integer(tensor: Tensor | None) -> Array | None:
    stored = as_stored(tensor)
    if not stored or stored.data.count != 1 or stored.data.fault():
        return None
    return values.reshape(()) if (values := stored.array()).dtype.kind in "iu" else None


def narrowed_ends(quantizer: Node) -> tuple[int, int] | None:
    """Return the integers of fewer bits, such as 0 to 127, to which a Clip holds all its result."""
    readers = list(quantizer.outputs[0].readers)
    if not is_quantizer(quantizer) or [each.standard_op for each in readers] != ["Clip"]:
        return None
    # PyTorch leaves out a lower end of 0.
    low, high = _integer(readers[0].input(1)), _integer(readers[0].input(2))
    if high is not None and high.dtype.kind == "u" and not readers[0].input(1):
        low = high * 0
    if low is None or high is None:
        return None
    least, most = int(low), int(high)
    is_a_type = most > 0 and not most & (most + 1) and least in (0, -most, -most - 1)
    return (least, most) if is_a_type else None


def _linked_quantizer(node: Node | None) -> Node | None:
    """Return the Q whose numbers a node only passes on: a Cast to their type, or such a Clip."""
    source = node.input(0) if node and node.standard_op in ("Cast", "Clip") else None
    if not (node and source and (maker := source.producer) and is_quantizer(maker)):
        return None
    if node.op == "Clip":
        return maker if narrowed_ends(maker) else None
    zero = as_stored(maker.input(2))
    return maker if zero and zero.data.elem_type == node.attrs.get("to") else None


def is_link(node: Node) -> bool:
    return _linked_quantizer(node) is not None


def quantizer_before(dequantizer: Node) -> Node | None:
    maker = dequantizer.inputs[0].producer
    return maker if is_quantizer(maker) else _linked_quantizer(maker)
