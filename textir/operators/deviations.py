"""Where onnxruntime's results depart from the standard."""

from __future__ import annotations

from textir.ir.dtypes import ELEMENT_TYPES
from textir.ir.node import Node


def runtime_deviates(node: Node, input_type: int, output_type: int) -> bool:
    """Whether onnxruntime is known to compute other values here, beyond rounding."""
    match node.standard_op:
        case "Cast" | "CastLike":  # it rounds where the standard truncates
            source, target = ELEMENT_TYPES.get(input_type), ELEMENT_TYPES.get(output_type)
            return bool(source and target and source.is_float > target.is_float and target.bits < 8)
        case "AveragePool":
            return any(step != 1 for step in node.attrs.get("dilations", ()))
        case "Attention":  # masked scores are the lowest float, not -inf
            return len(node.outputs) > 3 and bool(node.attrs.get("is_causal"))
    return False
