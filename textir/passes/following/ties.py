"""Which axes of a node's operands and of its result are one and the same axis."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from textir.ir.node import Node
from textir.operators.traits import BROADCASTING, RECURRENT

_ALIGNED = BROADCASTING | {"PRelu", "LayerNormalization", "RMSNormalization"}
#: These take a size of 1 for any other. Older versions of onnxruntime stretch no norm's scale.
STRETCHING = BROADCASTING | {"PRelu", "MatMul", "MatMulInteger", "Gemm", "Einsum", "Attention"}
#: For each operand, the labels of its last axes. A number is the result's axis, from its end.
Ties = list[Sequence[Hashable]]


def tied_axes(node: Node, ranks: list[int]) -> Ties:
    """Return the labels for operands of these ranks; None for an axis that is tied to no other."""
    op, attrs = node.standard_op, node.attrs
    aligned = [list[Hashable](range(-rank, 0)) for rank in ranks]
    axis = attrs.get("axis", 0) % max(*ranks[:1], 1) if isinstance(attrs.get("axis", 0), int) else 0
    if op in _ALIGNED:
        return [*aligned]
    if op in RECURRENT:
        order = -1 if attrs.get("layout") else 1
        state = [*[None, "rows"][::order], None]
        return [state, [], [], [], ["rows"], state, state]
    match op:
        case "Concat":
            return [[*labels[:axis], None, *labels[axis + 1 :]] for labels in aligned]
        case "GatherElements" | "ScatterElements":
            return [[*aligned[0][:axis], None, *aligned[0][axis + 1 :]], *aligned[1:]]
        case "Gather":
            return [[], [place + axis + 1 - ranks[0] for place in range(-ranks[1], 0)]]
        case "GatherND":
            shared = attrs.get("batch_dims", 0)
            return [[str(i) if i < shared else None for i in range(rank)] for rank in ranks]
        case "Transpose":
            result = list(attrs.get("perm", range(ranks[0])[::-1]))
            return [[result.index(place) - ranks[0] for place in range(ranks[0])]]
        case "MatMul" | "MatMulInteger" if min(ranks[:2]) > 1:
            return [[*aligned[0][:-1], None], [*aligned[1][:-2], None, -1]]
        case "Gemm":
            return [[-2, None][:: -1 if attrs.get("transA") else 1], [], [-2, None]]
        case "Einsum" if "..." not in attrs["equation"]:
            terms, _, kept = attrs["equation"].replace(" ", "").partition("->")
            places = {label: index - len(kept) for index, label in enumerate(kept)}
            return [[places.get(label) for label in term] for term in terms.split(",")]
        case "Attention" | "RotaryEmbedding":
            queries = ["rows", *[None] * (ranks[0] - 3), "queries", None]
            keys = ["rows", *[None] * (ranks[1] - 3), None if node.input(4) else "keys", None]
            if op == "Attention":
                return [queries, keys, [], ["rows", None, "queries", "keys"]]
            table = [] if node.input(3) else ["rows", "queries", None]
            return [queries, table, table, ["rows", "queries"]]
    return []
