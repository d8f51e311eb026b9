"""Copying as GraphSurgeon does, where a name in a graph means one tensor."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable

from textir.graphsurgeon.ir.standing_in import take_over
from textir.ir.copying import Copier, G
from textir.ir.function import Function
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor


class NameCopier(Copier):
    """Joins the tensors that a script gave one name, and makes the drop-in's objects."""

    def __init__(self, functions: list[Function] | None = None) -> None:
        super().__init__(functions)
        self._visible: dict[str, Tensor] = {}

    def __missing__(self, tensor: Tensor) -> Tensor:
        twin = super().__missing__(tensor)
        take_over(twin)
        return twin

    def node(
        self, node: Node, inputs: Iterable[Tensor] | None, outputs: Iterable[Tensor] | None
    ) -> Node:
        twin = super().node(node, inputs, outputs)
        take_over(twin)
        vars(twin)["_attrs"] = OrderedDict(twin._attrs)
        return twin

    def graph(self, graph: G) -> G:
        outer, mentioned = self._visible, [tensor for tensor in graph.mentioned() if tensor.name]
        own = [tensor for node in graph.nodes for tensor in node.outputs] + graph.inputs
        own += [tensor for tensor in mentioned if isinstance(tensor, Constant)]
        meant = {tensor.name: tensor for tensor in mentioned} | outer | {t.name: t for t in own}
        for tensor in mentioned:
            if tensor not in self:
                self[tensor] = self[meant[tensor.name]]
        self._visible = meant
        twin = super().graph(graph)
        self._visible = outer
        take_over(twin)
        twin.name_idx = 0
        return twin


def unshare(constants: Iterable[Constant]) -> None:
    """Give copied constants arrays of their own."""
    for constant in constants:
        if constant._array is None:
            constant.data = constant.data
        else:
            constant.values = constant.values.copy()
