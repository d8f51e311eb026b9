"""`Graph.layer`: add a node whose inputs and outputs are given loosely."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from textir.errors import Error, clip
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor, Variable


def add_layer(
    graph: Graph, node: Node, inputs: Iterable[Any], outputs: Iterable[Any]
) -> list[Tensor]:
    inputs, outputs = list(inputs), list(outputs)
    # Scripts rename things freely between calls, so the names in use cannot be cached.
    taken = {item.name for item in inputs + outputs if isinstance(item, Tensor)}
    for scope in (graph, *graph.subgraphs(recursive=True)):
        taken.update(
            [item.name for item in (*scope.mentioned(), *scope.initializers, *scope.nodes)]
        )

    def fresh(prefix: str) -> str:
        while True:
            name = f"{prefix}_{graph.name_idx}"
            graph.name_idx += 1
            if name not in taken:
                return name

    def tensor_for(item: Any) -> Tensor:
        if isinstance(item, Tensor):
            return item
        if isinstance(item, str):
            return Variable(fresh(item))
        if isinstance(item, np.ndarray):
            return Constant(fresh("onnx_graphsurgeon_constant"), item)
        if isinstance(item, list | tuple | numbers.Number):
            given = np.array(item)
            if given.dtype == object and any(isinstance(entry, Tensor) for entry in given.flat):
                raise Error("layer got a list of tensors where one belongs; unpack it with `*`")
            dtype = np.float32 if given.dtype.kind == "f" and given.size else np.int64
            return Constant(fresh("onnx_graphsurgeon_lst_constant"), np.array(item, dtype))
        raise Error(f"layer takes tensors, names, arrays and lists, not {clip(repr(item))}")

    reads, writes = [tensor_for(item) for item in inputs], [tensor_for(item) for item in outputs]
    node.inputs, node.outputs = reads, writes
    node.name = node.name or fresh("onnx_graphsurgeon_node")
    graph.nodes.append(node)
    return node.outputs
