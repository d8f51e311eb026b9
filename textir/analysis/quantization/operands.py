"""Which operands of a node hold a quantised weight's numbers, scales and zero points."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from textir.analysis.quantization.stored import MOST_VIEWS, as_stored
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import QUANTIZED, Role, qualified_op, role

DEQUANTIZERS = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_READERS = QUANTIZED | set(DEQUANTIZERS)
_SCALED_LATER = ("MatMulInteger", "ConvInteger")
#: The slots of a scale and a zero point, where they do not directly follow their operand.
_APART = {
    "MatMulIntegerToFloat": {0: (2, 4), 1: (3, 5)},
    "QAttention": {1: (4, 7)},
    "DynamicQuantizeLSTM": {1: (8, 9), 2: (10, 11)},
    "GatherBlockQuantized": {0: (2, 3)},
    "MatMulBnb4": {1: (2, 3)},
    "QEmbedLayerNormalization": {slot: (slot + 6, slot + 11) for slot in range(2, 7)},
}
#: An integer bias is scaled by the product of the scales in slots 1 and 4.
BIASES = {("QLinearConv", 8), ("QGemm", 6)}


class Scaling(NamedTuple):
    """What turns an operand into real numbers: (operand - zero) × scale × factor."""

    scale: Tensor | None
    zero: Tensor | None = None
    factor: Tensor | None = None  # for a bias, the scale of the node's input
    groups: Tensor | None = None  # the `g_idx` of a MatMulNBits


def scaling(node: Node, slot: int) -> Scaling | None:
    """Return how a node scales an operand, stored or not; None if it takes it as it is."""
    if qualified_op(node) not in _READERS or node.input(slot) is None:
        return None
    if node.op in _SCALED_LATER:
        return Scaling(_later_scale(node, slot), node.input(slot + 2)) if slot < 2 else None
    if (node.op, slot) in BIASES:
        return Scaling(node.input(4), factor=node.input(1))
    if node.op in _APART:
        slots = _APART[node.op].get(slot)
        return Scaling(*map(node.input, slots)) if slots else None
    is_scaled = role(node, slot + 1) is Role.SCALE and role(node, slot) in (Role.DATA, Role.WEIGHT)
    groups = node.input(4) if node.op == "MatMulNBits" else None
    return Scaling(node.input(slot + 1), node.input(slot + 2), None, groups) if is_scaled else None


def _after(node: Node, op: str) -> Iterator[Node]:
    return (each for tensor in node.outputs for each in tensor.readers if each.standard_op == op)


def _factors(tensor: Tensor) -> list[Tensor]:
    node = tensor.producer
    return list(node.inputs) if node and node.standard_op == "Mul" else [tensor]


def _is_row(scale: Tensor) -> bool:
    stored = as_stored(scale)
    return bool(stored and stored.data.count > 1)


def _later_scale(node: Node, slot: int) -> Tensor | None:
    """Find an operand's factor in `Cast (MatMulInteger (x, w)) * (x_scale * w_scale)`."""
    other = node.input(1 - slot)
    maker = other.producer if other else None
    others_scale = maker.input(1) if maker and maker.op == "QuantizeLinear" else None
    casts = (cast for each in (node, *_after(node, "Add")) for cast in _after(each, "Cast"))
    last, found = next(casts, None), list[Tensor]()
    for _ in range(MOST_VIEWS):
        if not (last and (mul := next(_after(last, "Mul"), None))):
            break
        found += [each for t in mul.inputs if t.producer is not last for each in _factors(t)]
        stored = [each for each in found if as_stored(each)]
        own = [each for each in stored if each is not others_scale]
        # If the other scale is stored and does not show, it has been multiplied into this one.
        if len(own) == 1 and (stored != own or not as_stored(others_scale)):
            return own[0]
        if len(own) == len(found) == 2 and not others_scale:
            # Both operands come from weights. Their scales keep that order, but for a row of them.
            return sorted(own, key=_is_row)[slot]
        last = mul
    return None


def _before(node: Node, *ops: str) -> Iterator[Node]:
    makers = (tensor.producer for tensor in node.inputs)
    return (maker for maker in makers if maker and maker.standard_op in ops)


def is_later_scale(tensor: Tensor, mul: Node) -> bool:
    """Whether a Mul takes the tensor as the scale of an integer product's operand."""
    muls = (mul, *_after(mul, "Mul"), *_before(mul, "Mul"))
    casts = [cast for each in muls for cast in _before(each, "Cast")]
    sums = [add for cast in casts for add in _before(cast, "Add")]
    products = (node for each in (*casts, *sums) for node in _before(each, *_SCALED_LATER))
    return any(_later_scale(node, slot) is tensor for node in products for slot in (0, 1))
