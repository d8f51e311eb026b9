"""`freeze`: make inputs constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from textir.analysis.describe import describe_tensor, describe_type
from textir.analysis.literals import converted
from textir.diagnostics import Reporter, ignore, warning
from textir.errors import Error, byte_size, listing, quoted, suggestion
from textir.ir.contents import import_standard_domain
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import add_initializer, true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import TENSOR, ValueType, is_size
from textir.numbered import by_member
from textir.passes.declarations import declarations_following
from textir.passes.passing import move_into_functions
from textir.passes.weight import MAX_NEW_BYTES


def input_names(graph: Graph) -> list[str]:
    return [tensor.name for tensor in true_inputs(graph)]


def find_input(graph: Graph, name: str) -> Tensor:
    inputs = {tensor.name: tensor for tensor in true_inputs(graph)}
    if name not in inputs:
        hint = suggestion(name, inputs) or f"; they are {listing(inputs)}" * bool(inputs)
        raise Error(f"no input is named {quoted(name)}{hint}")
    return inputs[name]


def freeze(
    graph: Graph,
    values: Mapping[str, Any] | None = None,
    /,
    *,
    defaults: bool = False,
    report: Reporter = ignore,
    **more: Any,
) -> Graph:
    """Give inputs their values for good. One number fills a whole input.

    With `defaults`, each other input that has a default is fixed at that.
    """
    wanted = by_member({**(values or {}), **more}, input_names(graph))
    given = {find_input(graph, name): value for name, value in wanted.items()}
    frozen = [t for t in true_inputs(graph) if t in given or (defaults and isinstance(t, Constant))]
    if defaults and not frozen:
        raise Error("no input has a default")
    stated = {entry.tensor: entry.type for entry in graph.declared["input"]}
    types = {t: stated.get(t) or t.value_type for t in true_inputs(graph)}
    with declarations_following(graph):
        leaving = set(frozen)
        graph.inputs = [tensor for tensor in graph.inputs if tensor not in leaving]
        graph.declared["input"] = [e for e in graph.declared["input"] if e.tensor not in leaving]
        for tensor, value in given.items():
            _fix(graph, tensor, types[tensor] or ValueType(0, None), value, report)
        move_into_functions(graph, frozen)
    return graph


def _fix(graph: Graph, tensor: Tensor, stated: ValueType, value: Any, report: Reporter) -> None:
    name, shape = quoted(tensor.name), stated.shape
    if stated.kind != TENSOR:
        raise Error(f"{name} is {describe_type(stated)}, and only a tensor can be a constant")
    value = converted(value, stated.elem_type, name, report)
    if shape and not value.ndim:
        sizes = [dim for dim in shape if isinstance(dim, int) and is_size(dim)]
        if len(sizes) < len(shape):
            _fill_like_twin(graph, tensor, stated, value)
            return
        if (size := TensorData(stated.elem_type, tuple(sizes)).nbytes) > MAX_NEW_BYTES:
            raise Error(f"{name} would take {byte_size(size)}, which is too much to fill")
        value = np.full(sizes, value, value.dtype)
    data = TensorData.from_array(value)
    if not stated.admits(ValueType(data.elem_type, data.dims)):
        raise Error(f"{name} is {describe_type(stated)}, not {describe_tensor(data)}")
    for dim, size in dict(zip(shape or (), data.dims, strict=False)).items():
        sharing = [t.name for t in true_inputs(graph) if dim in (t.shape or ())]
        if isinstance(dim, str) and sharing:
            report(warning(f"{name} fixes {quoted(dim)} at {size}, also for {listing(sharing)}"))
    add_initializer(graph, tensor.to_constant(data))


def _fill_like_twin(graph: Graph, tensor: Tensor, stated: ValueType, value: Array) -> None:
    """An input with free dims takes its shape from another that declares the same."""
    is_named = all(is_size(dim) or isinstance(dim, str) for dim in stated.shape or ())
    twins = [t for t in true_inputs(graph) if t.value_type and t.value_type.shape == stated.shape]
    if not (is_named and twins and graph.opset >= 8):
        raise Error(
            f"{quoted(tensor.name)} is {describe_type(stated)}, so one number does not say its "
            "shape; give a list or a .npy file, or fix its dims first"
        )
    namer = Namer.of_values(graph)
    fill = Constant(namer.fresh(f"{tensor.name}_value"), TensorData.from_array(value))
    shape = Variable(namer.fresh(f"{tensor.name}_shape"))
    add_initializer(graph, fill)
    if isinstance(tensor, Constant):
        graph.initializers.pop(tensor, None)
        tensor.to_variable().value_type = stated
    import_standard_domain(graph, graph.opset)
    graph.nodes[:0] = [
        Node("Shape", inputs=twins[:1], outputs=[shape]),
        Node("Expand", inputs=[fill, shape], outputs=[tensor]),
    ]
