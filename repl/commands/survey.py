"""Commands for finding one's way in a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

import click

from textir.analysis.describe import describe_tensor
from textir.analysis.layers.layer import Layer, outermost
from textir.analysis.quantization.counts import parameter_count
from textir.analysis.selection import is_glob, live_values
from textir.analysis.sizes.demand_words import describe_demands
from textir.analysis.sizes.input_demands import InputDemands
from textir.analysis.summary import describe_family, end_families
from textir.columns import wrap
from textir.errors import Error, byte_size, clip, first_few, plural, quoted, suggestion
from textir.ir.contents import opset_versions
from textir.ir.data import to_str
from textir.ir.dtypes import CODES, element_code
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType, is_size
from textir.ir.walk import all_graphs, all_nodes, with_nested
from textir.matching.details import attribute_text
from textir.numbered import glob_matcher
from textir.operators.constants import stored_value
from textir.operators.learned import learned_count
from textir.repl.found_rows import FoundRows
from textir.repl.registry import NAME, OPERATOR, TEXT, Word, command
from textir.repl.script import split
from textir.repl.session import Session, State
from textir.repl.tree_listing import tree_info


def _demands(graph: Graph) -> list[str]:
    dims = (dim for tensor in true_inputs(graph) for dim in tensor.shape or ())
    return [] if all(map(is_size, dims)) else [*describe_demands(InputDemands.of(graph))]


def _info(state: State) -> Iterator[tuple[str, list[str]]]:
    """Yield each heading of `info` with its lines, not yet wrapped."""
    graph, outline = state.graph, state.outline
    opsets = ", ".join(f"{domain or 'ai.onnx'} {v}" for domain, v in opset_versions(graph).items())
    producer = f"{graph.producer_name} {graph.producer_version}".strip()
    yield "model", [" · ".join(filter(None, [graph.name, f"IR {graph.ir_version}", producer]))]
    yield "opsets", [opsets]
    for role, ends in outline.interface.items():
        yield role, [describe_family(*each) for each in end_families(ends)]
    yield "demands", first_few(_demands(graph), 8)
    entries = graph.header.metadata_props
    yield "metadata", first_few([f"{to_str(e.key)}: {clip(e.value, 100)}" for e in entries], 12)
    if graph.functions:
        names = [f"{function.domain}.{function.name}" for function in graph.functions]
        yield "functions", [", ".join(first_few(names, 30))]
    counts = ", ".join(f"{op}\xa0{count:,}" for op, count in outline.operators.most_common())
    yield "nodes", [f"{outline.operators.total():,}", counts]
    yield "trees", tree_info(graph)
    values = (tensor for scope in all_graphs(graph) for tensor in live_values(scope))
    weights = {tensor: data for tensor in values if (data := stored_value(tensor))}
    parameters = plural(parameter_count(weights), "parameter")
    largest = sorted(weights.items(), key=lambda pair: -pair[1].nbytes)[:5]
    total = f"{parameters} in {plural(len(weights), 'tensor')}, {byte_size(outline.weight_bytes)}"
    rows = [f"{byte_size(data.nbytes):>7}  {describe_tensor(data)} {t.name}" for t, data in largest]
    if learned := learned_count(all_nodes(graph)):
        total = f"{plural(learned, 'parameter')} in attributes" + f"; {total}" * bool(weights)
    yield "weights", [total, *rows]


@command("info", "Look", "info")
def info(session: Session) -> None:
    """Show the signature, operators and largest weights."""
    screen, lines = session.console.screen, []
    for title, texts in _info(session.state):
        wrapped = [
            row for text in texts for row in wrap(clip(text, 4000), (screen.width or 100) - 11)
        ]
        for number, row in enumerate(wrapped):
            heading = screen.paint(f"{title:10}", "bold") if not number else " " * 10
            lines.append(heading + row.replace("\xa0", " "))
    session.console.page(lines)


@command("layers", "Look", "layers layer.0")
@click.argument("name", type=Word("layer"), required=False)
def layers(session: Session, name: str | None) -> None:
    """Show the tree of layers, or what lies within NAME.

    Layers that differ only in their weights share a row, whose figures are those of each one.
    NAME means its layer in every branch of an If; then_branch.NAME picks one.
    """
    from textir.drawing.layer_table import LayerTable

    state, index = session.state, session.state.index
    chosen = [] if name is None else index.require_layers(name)
    table = LayerTable(index, state.types, session.console.screen)
    session.console.page(table.lines(chosen))


def _type_test(dtype: str | None, shape: str | None) -> Callable[[ValueType | None], bool]:
    """Return the test for `--dtype` and `--shape`. What is unknown fails a test of it."""
    code = CODES.get(dtype) if dtype else None
    if dtype and code is None:
        try:
            code = element_code(dtype)
        except Error:
            raise Error(f"unknown element type {quoted(dtype)}{suggestion(dtype, CODES)}") from None
    dims = None if shape is None else split(shape.removeprefix("[").removesuffix("]"), ", ")

    def test(known: ValueType | None) -> bool:
        if known is None or code not in (None, known.elem_type):
            return code is None and dims is None
        if dims is None or known.shape is None:
            return dims is None
        pairs = zip(dims, known.shape, strict=False)
        return len(dims) == len(known.shape) and all(
            want in ("*", "?", str(dim)) for want, dim in pairs
        )

    return test


def _has_attribute(node: Node, wanted: str) -> bool:
    """`wanted` is KEY or KEY=VALUE, where spaces, quotes and a final ".0" may be left out."""
    name, equals, value = wanted.partition("=")
    if name not in node.attrs or not equals:
        return name in node.attrs
    spelled = attribute_text(node.attrs[name]).replace(" ", "")
    return value.replace(" ", "") in (spelled, spelled.strip('"'), spelled.removesuffix(".0"))


def _nodes_of_layers(
    state: State, pattern: str, is_named: Callable[[list[str]], bool]
) -> set[Node]:
    """Return the nodes of the layers that a pattern names, or else of those whose paths hold it."""
    layers = [layer for meaning in state.index.own_layers(pattern) for layer in meaning]
    if not layers:
        layers = [layer for layer in state.index.tree.root.walk()[1:] if is_named([layer.path])]
    return _nodes_within(layers)


def _nodes_within(layers: list[Layer]) -> set[Node]:
    within = (inner for layer in outermost(layers) for inner in layer.walk())
    return {*with_nested(node for x in within for nodes in x.held.values() for node in nodes)}


@command("find", "Look", "find *layer.0* --op MatMul --shape [*,*,384]")
@click.argument("pattern", type=NAME, required=False)
@click.option("--op", type=OPERATOR, metavar="OP", help="Nodes of this operator; a glob works too.")
@click.option(
    "--attr", type=TEXT, multiple=True, metavar="KEY[=VALUE]", help="With this attribute."
)
@click.option("--dtype", type=TEXT, metavar="TYPE", help="Of this element type.")
@click.option("--shape", type=TEXT, metavar="[DIMS]", help="Of this shape; * is any dim.")
def find(
    session: Session,
    pattern: str | None,
    op: str | None,
    attr: tuple[str, ...],
    dtype: str | None,
    shape: str | None,
) -> None:
    """List nodes, inputs and weights.

    PATTERN is a glob, a part of a name, or an operator; if no node has it, a layer or a name
    that a text shows. Attributes at their defaults are left out.
    """
    state, fits = session.state, _type_test(dtype, shape)
    matches = glob_matcher(pattern or "").match

    def is_named(names: list[str]) -> bool:
        return pattern is None or any(
            pattern.lower() in n.lower() or (is_glob(pattern) and matches(n)) for n in names
        )

    def type_of(tensor: Tensor) -> ValueType | None:
        return state.types.get(tensor) or tensor.value_type

    def is_meant(node: Node) -> bool:
        return node.op == pattern or is_named([node.name, *(t.name for t in node.outputs)])

    meant = set(filter(is_meant, all_nodes(state.graph)))
    if pattern and not meant:
        meant = _nodes_of_layers(state, pattern, is_named)
    values = (tensor for scope in all_graphs(state.graph) for tensor in live_values(scope))
    named = {tensor for tensor in values if not tensor.writers and is_named([tensor.name])}
    if pattern and not (meant or named):
        meant = _nodes_within(state.index.layers_matching(pattern))
        shown = [] if meant else state.index.shown(pattern)
        meant |= {found.node for found in shown if found.node}
        named = {tensor for found in shown if not found.node for tensor in found.values}
    asked = {wanted.partition("=")[0] for wanted in attr}
    rows = FoundRows(state.index, state.types, session.console.screen, asked)
    lines: list[str] = []
    count = 0
    for scope in all_graphs(state.graph):
        start = len(lines)
        if not (op or attr):
            for tensor in live_values(scope):
                if tensor in named and fits(type_of(tensor)):
                    count += 1
                    lines.append(rows.value(tensor))
        for node in scope.nodes:
            is_op = op is None or fnmatchcase(node.op.lower(), op.lower())
            if node in meant and is_op and all(_has_attribute(node, wanted) for wanted in attr):
                if any(map(fits, [*map(type_of, node.outputs)] or [None])):
                    count += 1
                    lines.append(rows.node(node, scope))
        if lines[start:] and scope is not state.graph:
            lines.insert(start, rows.heading(scope))
    hint = suggestion(op, state.outline.operators) if op and not count else ""
    session.console.page([*lines, session.console.screen.paint(f"{count:,} found{hint}", "dim")])
