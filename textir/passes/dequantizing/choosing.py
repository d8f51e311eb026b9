"""Which nodes the names of a `dequantize` mean."""

from __future__ import annotations

from collections.abc import Iterable

from textir.analysis.calls import has_references
from textir.analysis.layers.alike import only_stores
from textir.analysis.layers.layer import Layer
from textir.analysis.quantization.stored import as_stored
from textir.analysis.quantization.weights import readings_of
from textir.analysis.selection import Index
from textir.diagnostics import Reporter, note
from textir.errors import listing, plural
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes, nested_nodes, with_nested
from textir.operators.traits import LOOKUPS, MOVING, QUANTIZATION, QUANTIZED, RELAYING, qualified_op
from textir.passes.dequantizing.links import is_dequantizer, is_link, is_quantizer
from textir.passes.dequantizing.products import product_scaled_by
from textir.passes.inline import inline_calls
from textir.passes.reaching import inlined_nodes, layers_by_path, say_left_out, say_shared

_LONGEST_CHAIN = 4
#: Their first operand is a float, which may come from anywhere.
_FLOAT_FIRST = ("MatMulNBits", "MatMulBnb4", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


def is_quantized(node: Node) -> bool:
    return (op := qualified_op(node)) in QUANTIZED or op in QUANTIZATION


def uses_quantization(node: Node) -> bool:
    """Also a lookup in a quantised table, whose DQ may lie in another layer."""
    table = node.input(0) if node.standard_op in LOOKUPS else None
    return is_quantized(node) or bool(table and any(readings_of(table)))


def choose(graph: Graph, names: list[str], report: Reporter) -> tuple[set[Node], set[Node]]:
    """Return the nodes to return to float, and the Qs and DQs that were named by themselves."""
    index = Index(graph)
    if not names:
        _inline_entangled(index, report)
        return set(all_nodes(graph)), set()
    layers = {name: [] if index.named(name) else index.layers_matching(name) for name in names}
    groups = [_nodes_named(index, name, report) for name in names if not layers[name]]
    if graph.functions:  # a call stands for the layer that it is
        homes = {node: index.tree.of.get(node) for group in groups for node in group}
        layers[""] = [layer for node, layer in homes.items() if layer and node in layer.calls]
    meant = [layer for same in layers.values() for layer in same]
    say_left_out(meant, report)
    opened = [inner for layer in meant for inner in layer.walk() if _has_quantization(inner)]
    found = inlined_nodes(index, meant, opened, report) if meant else {}
    groups += [[n for x in same for n in found[x]] for same in layers.values()]
    chosen, named = set[Node](), set[Node]()
    for group in ([node for node in with_nested(nodes) if node.homes] for nodes in groups):
        chosen.update(group)
        working = [node for node in group if not (only_stores(node) or is_link(node))]
        if all(is_quantizer(node) or is_dequantizer(node) for node in working):
            named.update(working)
    for node in (each for each in named if each.op == "DynamicQuantizeLinear"):
        chosen.update(node.outputs[0].readers)
    for node in filter(is_dequantizer, named):
        chosen.update(each for each in node.inputs[0].writers if each.standard_op in LOOKUPS)
    return chosen | _weight_chains(chosen), named


def _has_quantization(layer: Layer) -> bool:
    return any(uses_quantization(node) for inner in layer.walk() for node in inner.own)


def _nodes_named(index: Index, name: str, report: Reporter) -> list[Node]:
    """A value means the node that computes it, and a weight those that read it."""
    of_operator = [node for node in all_nodes(index.graph) if node.op == name]
    if of_operator and not index.named(name):
        return of_operator
    found = index.all(name)
    say_shared(index, found, report)
    nodes: list[Node] = []
    for each in found:
        is_source = each.node is None or only_stores(each.node)
        readers = [reader for tensor in each.values for reader in tensor.readers]
        nodes += readers if is_source else filter(None, [each.node])
    return nodes + [product for node in nodes if (product := product_scaled_by(node))]


def _weight_chains(nodes: Iterable[Node]) -> set[Node]:
    """Return the nodes that only move or cast a weight on its way to these, such as a Transpose."""
    found = set[Node]()
    for tensor in (tensor for node in nodes for tensor in node.inputs):
        chain = []
        while (maker := tensor.producer) and maker.inputs and not as_stored(tensor):
            if maker.standard_op in RELAYING or maker.standard_op == "Cast":
                chain.append(maker)
            elif not (is_dequantizer(maker) or is_quantizer(maker)):
                break
            if len(chain) > _LONGEST_CHAIN:
                break
            tensor = maker.inputs[0]
        found.update(chain if as_stored(tensor) else ())
    return found


def _is_entangled(function: Function) -> bool:
    """Whether its quantisation reaches beyond it, as when a call hands it weights or scales."""
    for node in filter(is_quantized, nested_nodes(function)):
        if has_references(node) or node.op.startswith(("QLinear", "QGemm")):
            return True
        given = node.inputs[1:] if is_quantizer(node) else node.inputs
        for tensor in given if node.op not in _FLOAT_FIRST else given[1:]:
            while (maker := tensor.producer) and maker.standard_op in MOVING:
                tensor = maker.inputs[0]
            if not as_stored(tensor) and (maker is None or has_references(maker)):
                return True
        if is_quantizer(node) and not all(map(is_quantized, node.outputs[0].readers)):
            return True
        if is_quantizer(node) and any(t is node.outputs[0] for t in function.outputs):
            return True
    return False


def _inline_entangled(index: Index, report: Reporter) -> None:
    keys = {function.key for function in index.graph.functions if _is_entangled(function)}
    ends = [path for path in layers_by_path(index.tree) if path[-1].callee in keys] if keys else []
    if paths := {path[: depth + 1] for path in ends for depth in range(len(path))}:
        names = listing(sorted({path[-1].op for path in paths}), 3)
        report(note(f"inlined {plural(len(paths), 'call')} of {names}, to reach the weights"))
        inline_calls(index.graph, paths, report)
