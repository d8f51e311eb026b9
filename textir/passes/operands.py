"""Connecting a typed statement's nodes to the model: its operands, literals and inner values."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from textir.analysis.literals import literal_type
from textir.grammar.document import stop_at
from textir.grammar.source.target import Expansion
from textir.grammar.source.typed import Reference, StatementNodes
from textir.ir.contents import opset_versions
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import drop_habits, new_constant, redirect_everywhere
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import TENSOR, ValueType
from textir.ir.walk import defined, nested, nested_nodes
from textir.passes.desugaring import type_literals


def give_types(
    made: StatementNodes,
    operands: Mapping[Reference, Tensor],
    inferred: Callable[[Reference], ValueType | None],
) -> None:
    """Type the literals. Only the statement is inferred, and the model only if they need it."""
    stand_ins = made.runner.stand_ins
    for reference, stand_in in stand_ins.items():
        _declare(stand_in, operands[reference].value_type)
    if _lacks_types(made.expansion):
        for reference, stand_in in stand_ins.items():
            if not stand_in.elem_type:
                _declare(stand_in, inferred(reference))
    type_literals(made.expansion, stop_at)
    if made.is_literal:
        (constant,) = made.last.inputs
        assert isinstance(constant, Constant)
        made.last.op, made.last.attrs = "Constant", {"value": Constant("", constant.data)}
        made.last.inputs = []


def _declare(stand_in: Variable, known: ValueType | None) -> None:
    """Without sizes, so that a clash among those does not hide an element type."""
    if known and known.kind == TENSOR:
        known = known.changed(known.elem_type, None, TENSOR)
    stand_in.value_type = known


def _lacks_types(expansion: Expansion) -> bool:
    asked: list[Tensor] = []

    def elem_type(tensor: Tensor) -> int:
        asked.append(tensor)
        return tensor.elem_type

    untyped, opsets = expansion.untyped, opset_versions(expansion.graph)
    for node in nested_nodes(expansion.graph):
        arrays = {slot: untyped[t].array for slot, t in enumerate(node.inputs) if t in untyped}
        for slot in arrays:
            literal_type(node, slot, arrays, opsets, elem_type)
    return not all(tensor.elem_type for tensor in asked)


def connected_nodes(
    made: StatementNodes,
    operands: Mapping[Reference, Tensor],
    scope: Graph,
    model: Graph,
    fresh: Callable[[str], str],
) -> list[Node]:
    """Return the nodes, bound for `scope`. `fresh` names a value after a word for what it is."""
    expansion, scratch = made.expansion, made.expansion.graph
    scopes, holders = nested(scratch), list[Node]()
    literals: dict[Tensor, TensorData] = {}
    for inner in scopes:
        own = {*expansion.declared, *inner.outputs}
        for literal in [constant for constant in inner.initializers if constant not in own]:
            del inner.initializers[literal]
            literals[literal] = literal.data
    drop_habits(scratch)
    for inner in scopes:
        for node in inner.nodes:
            # Each has a constant of its own, so that it can be changed alone; the typed ones first.
            given = {slot: literals[t] for slot, t in enumerate(node.inputs) if t in literals}
            for slot, data in sorted(given.items(), key=lambda pair: pair[1].typed is None):
                node.inputs[slot], nodes = new_constant(scope, model, fresh("operand"), data)
                holders += nodes
            is_own = node in expansion.size_nodes
            if is_own or (inner is scratch and node is not made.last):
                word = "operand" if is_own and node.op == "CastLike" else node.op.lower()
                node.outputs[0].name = fresh(word)
            node.origin, node.loaded_domain = None, False  # it is new, so its domain gets imported
        if inner is not scratch:
            _name_once(inner)
    for reference, stand_in in made.runner.stand_ins.items():
        redirect_everywhere(scopes, stand_in, operands[reference])
    nodes = scratch.nodes[:]
    scratch.nodes, scratch.inputs, scratch.outputs = [], [], []
    return [*holders, *nodes]


def _name_once(body: Graph) -> None:
    """A subgraph may bind a name again. Its ends keep theirs, and else the last binding does."""
    values = dict.fromkeys([*body.inputs, *body.outputs, *reversed(defined(body))])
    namer, seen = Namer(tensor.name for tensor in values), set[str]()
    for tensor in (tensor for tensor in values if tensor.name):
        if tensor.name in seen:
            tensor.name = namer.fresh(tensor.name)
        seen.add(tensor.name)
    for entry in (entry for entries in body.declared.values() for entry in entries):
        entry.origin = None
    for constant in body.initializers:
        constant.origin = None
