"""The shapes that pass between a node and its subgraphs.

ONNX infers these with its own sizes and the declared ones, so ours come first.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import Term, choose, maximum
from textir.analysis.sizes.demands import AT_LEAST
from textir.analysis.sizes.given import NOT_KNOWN, Dims, KnownOperands, fixed, in_common, preferred
from textir.analysis.sizes.inference import Inferred
from textir.analysis.sizes.unreliable import may_deviate_within
from textir.ir.attributes import AttributeRef
from textir.ir.dtypes import Array
from textir.ir.function import Function
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Shape, ValueType
from textir.ir.walk import nested_nodes, with_nested

Types = Mapping[Tensor, ValueType]


def _shape(tensor: Tensor | None, types: Types) -> Shape | None:
    return types[tensor].shape if tensor is not None and tensor in types else None


def _axis(node: Node, name: str, index: int, rank: int) -> int | None:
    axes = node.attrs.get(name, [0] * (index + 1))
    axis = axes[index] if isinstance(axes, list) and index < len(axes) else None
    return axis % rank if isinstance(axis, int) and rank else None


def _state_count(scan: Node) -> int:
    scanned = scan.attrs.get("num_scan_inputs")
    return len(scan.inputs) - (scanned if isinstance(scanned, int) else 0)


def handed_in(owner: Node, index: int, types: Types, opset: int) -> ValueType | None:
    """Return the type that a Scan or a SequenceMap gives an input of its body."""
    source = owner.input(index)
    known = types.get(source) if source and opset > 8 else None
    if known is None:
        return None
    shape = known.shape
    if owner.op == "Scan" and shape is not None and index >= _state_count(owner):
        axis = _axis(owner, "scan_input_axes", index - _state_count(owner), len(shape))
        shape = None if axis is None else shape[:axis] + shape[axis + 1 :]
    return ValueType(known.elem_type, shape)


def of_bodies(given: KnownOperands, by_onnx: Inferred) -> Inferred:
    """Return the types of the outputs of an If, a Loop, a Scan or a SequenceMap."""
    node, facts = given.node, given.facts
    shape_of = _SHAPES.get(node.standard_op or "")
    if shape_of is None:
        return by_onnx
    is_doubted = facts.unreliable.is_followed_by(node) or may_deviate_within(facts, node)
    results = list(by_onnx)
    for index, known in enumerate(by_onnx):
        if known:
            given.output, given.inferred, dims = index, known.shape, None
            with suppress(*NOT_KNOWN):
                dims = shape_of(given)
            # ONNX gives a sequence that a Loop carries the shape of its first elements.
            is_carried = node.op == "Loop" and known.kind != TENSOR
            believes = facts.trusting and not (is_doubted or is_carried)
            results[index] = known = preferred(known, dims, believes)
            if node.op == "Loop" and index >= len(node.inputs) - 2:
                results[index] = _if_never_run(given, known)
    return results


def _returned(given: KnownOperands, index: int) -> tuple[Term | None, Tensor, Tensor]:
    """Return an If's condition, if sizes decide it, and what each of its branches returns."""
    entries = given.facts.symbolic_value(given.node.inputs[0])
    then, otherwise = (given.attr(f"{name}_branch").outputs[index] for name in ("then", "else"))
    return None if entries is None else entries.item(), then, otherwise


def _of_branches(given: KnownOperands) -> Dims:
    condition, *returned = _returned(given, given.output)
    shapes: list[Any] = [_shape(tensor, given.types) for tensor in returned]
    if isinstance(condition, int):
        return _shape(returned[not condition], given.types)
    is_decided = condition is not None and given.types[returned[0]].kind == TENSOR
    return [
        choose(condition or 0, a, b) if is_decided or a == b else None
        for a, b in zip(*shapes, strict=True)
    ]


def entries_of_branches(given: KnownOperands) -> list[Array | None]:
    found: list[Array | None] = []
    if given.facts.opaque and any(map(given.facts.opaque, with_nested([given.node]))):
        return found
    for index in range(len(given.node.outputs)):
        condition, *returned = _returned(given, index)
        a, b = map(given.facts.symbolic_value, returned)
        if a is None or b is None or a.shape != b.shape or (condition is None and (a != b).any()):
            found.append(None)
        else:
            chosen = [choose(condition or 0, *pair) for pair in zip(a.flat, b.flat, strict=True)]
            found.append(np.array(chosen, object).reshape(a.shape))
    return found


def _of_scan(given: KnownOperands) -> Dims:
    node, index, has_batch = given.node, given.output, given.facts.opset < 9
    shape = _shape(node.bodies()[0].outputs[index], given.types)
    if node.op == "SequenceMap":
        return shape
    states = _state_count(node) - has_batch
    if index < states:
        return given.shape(index + has_batch)
    if shape is None:
        return None
    if has_batch:
        return [*given.inferred[:2], *shape]
    scanned = given.shape(states) if given.has_shape(states) else []
    along = _axis(node, "scan_input_axes", 0, len(scanned))
    axis = _axis(node, "scan_output_axes", index - states, len(shape) + 1) or 0
    return [*shape[:axis], None if along is None else scanned[along], *shape[axis:]]


def _of_loop(given: KnownOperands) -> Dims:
    body, index = given.node.bodies()[0], given.output
    if index < len(given.node.inputs) - 2:
        return given.facts.carried[body.inputs[index + 2]].shape
    shape = _shape(body.outputs[index + 1], given.types)
    return None if shape is None else [_trip_count(given), *shape]


def _is_true(given: KnownOperands, tensor: Tensor | None) -> bool:
    entries = None if tensor is None else given.facts.symbolic_value(tensor)
    return tensor is None or (entries is not None and entries.reshape(-1).tolist() == [1])


def _trip_count(given: KnownOperands) -> Term | None:
    """Return the number of turns, if no condition can end the Loop."""
    loop, body = given.node, given.node.bodies()[0]
    goes_on, producer = body.outputs[0], given.facts.producer(body.outputs[0])
    if producer and producer.standard_op == "Identity":
        goes_on = producer.inputs[0]
    if not (loop.input(0) and _is_true(given, loop.input(1))):
        return None
    is_endless = goes_on is body.inputs[1] or _is_true(given, goes_on)
    return maximum(given.facts.whole_number(loop.inputs[0]), 0) if is_endless else None


def _if_never_run(given: KnownOperands, known: ValueType) -> ValueType:
    """After no trips, onnxruntime has 0 for each dim that it could not infer, or a rank of 1."""
    loop = given.node
    if not known.shape:
        return known
    with suppress(*NOT_KNOWN):
        limit = given.facts.whole_number(loop.inputs[0]) if loop.input(0) else 1
        is_by_sizes = not loop.input(0) or given.facts.symbolic_value(loop.inputs[0]) is not None
        if is_by_sizes and _is_true(given, loop.input(1)) and given.assume(AT_LEAST, limit, 1):
            return known
    results = loop.bodies()[0].outputs[given.output + 1 :]
    stated = results[0].shape if results else None
    if stated is None and given.inferred and given.facts.fitting:
        stated = (None,) * (len(known.shape) - 1)
    if stated is None:
        return in_common(known, None)
    return in_common(known, [known.shape[0], *map(fixed, stated)])


_SHAPES = {"If": _of_branches, "Loop": _of_loop, "Scan": _of_scan, "SequenceMap": _of_scan}


def bound(function: Function, call: Node) -> Function:
    """Return a copy of a function in which the attributes of one call stand for its references."""
    copy = function.copy()
    for node in nested_nodes(copy):
        for name, value in list(node.attrs.items()):
            if isinstance(value, AttributeRef):
                node.attrs[name] = call.attrs.get(value.name, function.attrs.get(value.name))
                if node.attrs[name] is None:
                    del node.attrs[name]
                elif form := (call.forms or {}).get(value.name):
                    node.forms = {**(node.forms or {}), name: form}
    return copy
