"""A graph in a few lines, for `repr`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from textir.analysis.describe import describe_type
from textir.errors import Error, clip, plural, quoted
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.numbered import families

_FEW = 5


def _first(texts: Sequence[str], total: int) -> str:
    return ", ".join(texts) + f" and {total - len(texts):,} more" * (total > len(texts))


def _type(tensor: Tensor) -> str:
    try:
        known = tensor.value_type
    except Error:  # a script has set a shape or a type that ONNX does not have
        known = None
    return clip(describe_type(known), 60)


def _ends(tensors: Sequence[Tensor]) -> str:
    types = {str(tensor.name): _type(tensor) for tensor in tensors}
    shown = families(types, types.get)[:_FEW]
    texts = [f"{types[names[0]]} {clip(spelling, 60)}" for spelling, names in shown]
    return _first(texts, len(tensors) - sum(len(names) - 1 for _, names in shown))


def overview(graph: Graph) -> str:
    counts = Counter(node.op for node in graph.nodes)
    title = f"{type(graph).__name__} {quoted(str(graph.name))}, opset {graph.opset}"
    lines = [f"{title}, {plural(counts.total(), 'node')}"]
    for role, ends in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        lines.append(f"  {role}: {_ends(ends) or 'none'}")
    most = [f"{clip(str(op), 40)} {count:,}" for op, count in counts.most_common(_FEW)]
    return "\n".join(lines + [f"  operators: {_first(most, len(counts))}"] * bool(most))
