"""What a model does with a weight, which decides the way round that its successor must lie."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from textir.analysis.quantization.origins import Arrangement
from textir.analysis.quantization.stored import MOST_VIEWS, Dims, permutation
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators import traits
from textir.operators.traits import Role, qualified_op, role

_PASSING = traits.QUANTIZATION | {"Identity", "Cast"}
_LINEAR = traits.PRODUCTS | traits.CONVOLUTIONS | traits.RECURRENT | traits.ATTENTION
_BY_ELEMENT = traits.BROADCASTING | {"com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"}
#: The axes of their weights may lie in any order.
_FREE = ("Einsum", "NhwcConv", "NhwcFusedConv")


class WeightUse(NamedTuple):
    """How one node takes a weight."""

    kind: str  # only uses of one kind can be compared
    #: The weight's axes, in the order of a kernel's: for a matrix, its outputs before its inputs.
    axes: Dims
    #: What a Gemm multiplies it by.
    gain: float | None = None


def uses_of(tensor: Tensor, axes: Dims, depth: int = MOST_VIEWS) -> Iterator[WeightUse]:
    for node in tensor.readers:
        for slot in (slot for slot, operand in enumerate(node.inputs) if operand is tensor):
            yield from uses_by(node, slot, axes, depth)


def uses_by(node: Node, slot: int, axes: Dims, depth: int = MOST_VIEWS) -> Iterator[WeightUse]:
    op, part = qualified_op(node), role(node, slot)
    if op in _PASSING or op == "Transpose":
        order = permutation(node, len(axes)) if op == "Transpose" else range(len(axes))
        if depth and not slot and node.outputs and order is not None:
            yield from uses_of(node.outputs[0], tuple(axes[a] for a in order), depth - 1)
    elif op in traits.LOOKUPS and not slot:
        along = node.attrs.get("axis", node.attrs.get("gather_axis", 0))
        yield WeightUse(f"lookup {along % len(axes) if axes and type(along) is int else 0}", axes)
    elif op in _BY_ELEMENT:
        yield WeightUse("term", axes)
    elif node.op in ("Gemm", "FusedGemm", "QGemm") and slot == (6 if node.op == "QGemm" else 2):
        yield WeightUse("term", axes, _number(node, "beta"))
    elif op in _LINEAR and part in (Role.DATA, Role.WEIGHT) and node.op not in _FREE:
        gain = _number(node, "alpha") if op in traits.PRODUCTS and "Gemm" in op else None
        yield WeightUse("factor", _as_kernel(node, slot, axes), gain)


def _number(node: Node, name: str) -> float:
    value = node.attrs.get(name)
    return value if isinstance(value, float) else 1.0


def _as_kernel(node: Node, slot: int, axes: Dims) -> Dims:
    if node.op == "ConvTranspose":
        return *axes[1::-1], *axes[2:]
    if qualified_op(node) in traits.CONVOLUTIONS | traits.RECURRENT:
        return axes
    # The dims of a MatMulBnb4's weight have its `transB` worked in.
    is_turned = node.op != "MatMulBnb4" and node.attrs.get("transB" if slot else "transA")
    return axes if bool(is_turned) == bool(slot) else (*axes[:-2], *axes[:-3:-1])


def needed(old: WeightUse, before: Dims, new: WeightUse, after: Dims) -> Arrangement | None:
    """Return how an old weight must be laid out for a new use to equal its own, if it can be."""
    ours, theirs = (
        [axis for axis in use.axes if dims[axis] != 1]
        for use, dims in ((old, before), (new, after))
    )
    if old.kind != new.kind or [before[a] for a in ours] != [after[a] for a in theirs]:
        return None
    order = [sorted(ours).index(axis) for _, axis in sorted(zip(theirs, ours, strict=True))]
    return Arrangement(after, () if order == sorted(order) else tuple(order))
