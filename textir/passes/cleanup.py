"""`cleanup`: remove what the outputs do not depend on."""

from __future__ import annotations

from collections.abc import Callable

from textir.analysis.calls import Calls
from textir.errors import Error, quoted
from textir.ir.contents import lists_initializers
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer, referenced_names
from textir.ir.node import Node
from textir.ir.rewiring import ancestors, discard
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import captured, defined, nested
from textir.operators.schemas import signature

#: The number of outputs is what tells these operators what to compute.
_COUNTS_ITS_OUTPUTS = {"BatchNormalization"}


def cleanup(graph: Graph, *, inputs: bool = False, node_outputs: bool = False) -> Graph:
    """Remove dead nodes, initializers, value_info and functions.

    Unused graph `inputs`, and unused optional `node_outputs`, go only on request.
    """
    remove_dead(graph, node_outputs=node_outputs, graph_inputs=inputs)
    return graph


def remove_dead(
    graph: Graph,
    *,
    node_outputs: bool = False,
    graph_inputs: bool = False,
    subgraphs: bool = True,
    functions: bool = True,
    keep: Callable[[Node], bool] | None = None,
) -> None:
    """`cleanup`, with the further choices that GraphSurgeon's method has, and nodes to `keep`."""
    # The inputs of a subgraph or a called function are positional, so they always stay.
    _clean(graph, graph.opset, node_outputs, graph_inputs, subgraphs, keep)
    if not functions:
        return
    for function in graph.functions:
        _clean(function, function.opset, node_outputs, False, subgraphs, keep)
    if graph.functions and not isinstance(graph, Function) and not graph.header.training_info:
        called = set(Calls(graph.functions).reach(graph.nodes)[1])
        graph.functions = [function for function in graph.functions if function in called]


def _clean(
    graph: Graph,
    opset: int,
    node_outputs: bool,
    inputs: bool,
    subgraphs: bool,
    keep: Callable[[Node], bool] | None,
    is_root: bool = True,
) -> None:
    bodies = list(graph.subgraphs())
    if subgraphs:
        for body in bodies:
            _clean(body, opset, node_outputs, False, True, keep, is_root=False)
    # A script cuts a graph by naming an inner value as an input.
    for tensor in graph.inputs:
        for node in list(tensor.writers):
            node.outputs = [_spare(t, graph) if t is tensor else t for t in node.outputs]
    wanted = list(graph.outputs)
    if keep:
        wanted += [t for node in filter(keep, graph.nodes) for t in node.outputs if t.name]
    if names := referenced_names(graph):
        wanted += [tensor for tensor in defined(graph) if tensor.name in names]
    live, values = _needed(graph, wanted, is_root)
    if stray := next((node for node in live if not node.homes), None):
        raise Error(f"node {quoted(stray.label)} is needed, but is not in the graph's `nodes`")
    dead = [node for node in graph.nodes if node not in live]
    if dead:
        graph.nodes = [node for node in graph.nodes if node in live]
    for node in dead:
        discard(node)
    graph.inputs = [
        tensor
        for tensor in graph.inputs
        if tensor in values
        or not (inputs or (isinstance(tensor, Constant) and lists_initializers(graph)))
    ]
    if node_outputs:
        for node in graph.nodes:
            _drop_optional_outputs(node, values, opset)
    present = values.union(*(scope.mentioned() for scope in (nested(graph) if bodies else [graph])))
    graph.initializers = {
        constant: constant.name in names for constant in graph.initializers if constant in present
    }
    entries = graph.declared["value_info"]
    graph.declared["value_info"] = [entry for entry in entries if entry.tensor in present]


def _needed(graph: Graph, wanted: list[Tensor], is_root: bool) -> tuple[set[Node], set[Tensor]]:
    """Return the nodes and values that lead to `wanted`, short of those of other graphs."""
    if is_root:  # it seldom reads another graph's values, so those are not sought at first
        live, values = ancestors(wanted)
        if live.issubset(graph.nodes):
            return live, values
    outer = [t for t in captured(graph) if any(node.homes for node in t.writers)]
    return ancestors(wanted, stop=outer)


def _spare(tensor: Tensor, graph: Graph) -> Variable:
    """Return a stand-in that keeps a node's other outputs in their slots."""
    return Variable(Namer.of_values(graph).fresh(f"{tensor.name}_unused"))


def _drop_optional_outputs(node: Node, needed: set[Tensor], opset: int) -> None:
    known = signature(node.standard_op, opset)
    if known is None or node.op in _COUNTS_ITS_OUTPUTS:
        return
    optional = [formal.option == "Optional" for formal in known.outputs.listed]
    optional += [False] * len(node.outputs)
    if node.op == "Attention" and node.input(4):
        optional[1:3] = False, False  # onnxruntime takes no past without a present
    outputs = [
        Variable.empty() if may_go and tensor not in needed else tensor
        for tensor, may_go in zip(node.outputs, optional, strict=False)
    ]
    while outputs and not outputs[-1].name and optional[len(outputs) - 1]:
        outputs.pop()
    node.outputs = outputs
