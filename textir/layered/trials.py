"""Trying declared types at two sizes of the inputs, where they cannot be proved.

Exporters declare what holds at usual sizes, as that halving and doubling `height` gives `height`.
A stored map that passed must pass for ever, so the sizes and the reach of a trial never change.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from textir.analysis.calls import Calls
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.input_demands import dim_key
from textir.analysis.sizes.reading import is_name
from textir.ir import dtypes
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import running_order
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor, Variable
from textir.ir.value_type import TENSOR, Dim, ValueType, is_size
from textir.ir.walk import nested, reads

#: The size of a free first dim, and of the next other one. Strided models want round sizes.
_SIZES, _STEP = ((3, 192), (2, 64)), 64
#: The operators through which a trial follows the content of a tensor.
_FOLLOWED = frozenset(
    "Constant Shape Size Identity Reshape Squeeze Unsqueeze Flatten Abs Relu Expand Cast Concat"  # noqa: SIM905
    " Gather Slice Add Sub Mul Div Equal Where".split()
)


def failing_trials(
    graph: Graph, declared: Mapping[Variable, ValueType], calls: Calls
) -> set[Tensor]:
    """Return the values whose types a trial refutes, or whose fixed sizes none gives."""
    failed: set[Tensor] = set()
    untried: set[Tensor] = {t for t, s in declared.items() if any(map(is_size, s.shape or ()))}
    unreached = _after_subgraphs(graph)
    for leading, other in _SIZES:
        facts, sizes = _at_sizes(graph, calls, leading, other)
        for tensor, stated in declared.items():
            computed = facts.types.get(tensor)
            if computed is None or (tensor in unreached and tensor not in untried):
                continue
            pairs = list(zip(stated.shape or (), computed.shape or (), strict=False))
            named = [(n, s) for n, s in pairs if is_name(n) and is_size(s)] * (
                tensor not in unreached
            )
            if not stated.admits(computed) or any(sizes.setdefault(n, s) != s for n, s in named):
                failed.add(tensor)
            elif computed.shape is not None and all(is_size(c) for s, c in pairs if is_size(s)):
                untried.discard(tensor)
    return failed | untried


def _at_sizes(graph: Graph, calls: Calls, leading: int, other: int) -> tuple[Facts, dict[Any, Dim]]:
    def is_opaque(node: Node) -> bool:
        is_narrowed = node.op == "Cast" and node.attrs.get("to") != dtypes.INT64
        return is_narrowed or node.standard_op not in _FOLLOWED

    facts, sizes = Facts(graph, graph, calls=calls), dict[Any, Dim]()
    facts.opaque = is_opaque
    for tensor in true_inputs(graph):
        known = tensor.value_type
        if isinstance(tensor, Variable) and known and known.kind == TENSOR and known.shape:
            for axis, dim in enumerate(known.shape):
                if not is_size(dim) and (key := dim_key(tensor, axis)) not in sizes:
                    sizes[key], other = (other, other + _STEP) if axis else (leading, other)
            dims = (sizes.get(dim_key(tensor, axis), dim) for axis, dim in enumerate(known.shape))
            facts.assumed[tensor] = known.with_shape(dims)
    facts.gather(graph)
    return facts, sizes


def _after_subgraphs(graph: Graph) -> set[Tensor]:
    """Return what a subgraph takes or gives, and all that follows. Only fixed sizes count there."""
    found: set[Tensor] = set()
    for node in (node for scope in nested(graph) for node in running_order(scope)):
        if node.bodies() or (found and not found.isdisjoint(reads(node))):
            found.update(tensor for tensor in node.outputs if tensor.name)
            found.update(tensor for body in node.bodies() for tensor in body.inputs)
    return found
