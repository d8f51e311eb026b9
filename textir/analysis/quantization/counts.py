"""How many parameters a stored tensor holds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from textir.analysis.quantization.layouts import value_dims
from textir.analysis.quantization.operands import is_later_scale
from textir.analysis.quantization.stored import MOST_VIEWS, as_stored
from textir.analysis.quantization.weights import scalings_of
from textir.ir.data import TensorData
from textir.ir.dtypes import CODES
from textir.ir.tensor import Tensor
from textir.operators.traits import RELAYING, Role, role


def _scales(tensor: Tensor, depth: int = MOST_VIEWS) -> Iterator[bool]:
    """Yield, for each use of a tensor, whether it only says what other numbers stand for."""
    for node in tensor.readers:
        for slot in (slot for slot, operand in enumerate(node.inputs) if operand is tensor):
            if depth and not slot and node.standard_op in RELAYING and node.outputs:
                yield from _scales(node.outputs[0], depth - 1)
            elif node.standard_op == "Mul":
                yield is_later_scale(tensor, node)
            else:
                is_groups = (node.op, role(node, slot)) == ("MatMulNBits", Role.INDEX)
                yield is_groups or role(node, slot) in (Role.SCALE, Role.ZERO)


def _count(tensor: Tensor, data: TensorData) -> int:
    uses = _scales(tensor)
    if next(uses, False) and all(uses):
        return 0
    for node, slot, _ in scalings_of(tensor) if data.elem_type == CODES["uint8"] else ():
        if (packed := as_stored(node.input(slot))) and (dims := value_dims(node, packed)):
            return max(math.prod(dims), 0)
    return max(data.count, 0)


def parameter_count(weights: Mapping[Tensor, TensorData]) -> int:
    """Count values, however they are packed. Scales and zero points are no parameters."""
    return sum(_count(tensor, data) for tensor, data in weights.items())
