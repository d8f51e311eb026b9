"""Telling the weights of a graph from its literals, however the exporter stored either."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace

from textir.grammar.writing.speller import INLINE_LIMIT
from textir.ir import dtypes
from textir.ir.contents import ContentsTable
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import TensorProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import reads
from textir.layered.placement import Placement, placement_of
from textir.operators.constants import constant_value
from textir.storage.messages import fields_of

STRUCTURAL_TYPES = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)
#: A longer list of floats that an exporter stored as an initializer is a bias or a scale.
_MOST_LITERAL_FLOATS = 4


def is_mere_note(extra: bytes, message: type) -> bool:
    """Whether these leftover fields only describe their item, so that the map may hold them."""
    if not extra:
        return True
    try:
        fields = fields_of(message.FromString(extra))  # type: ignore[attr-defined]
    except Exception:  # protobuf's error differs between its builds
        return False
    if fields.get("data_location") == TensorProto.DEFAULT:
        del fields["data_location"]
    return fields.keys() <= {"doc_string", "metadata_props"}


def is_plain(data: TensorData) -> bool:
    """Whether the values alone, with what the map can hold, give this tensor back."""
    unreadable = data.fault() and not (data.blob and data.blob.absent)
    return not (data.sparse or unreadable) and is_mere_note(data.extra, TensorProto)


def bare(data: TensorData) -> TensorData:
    """Return the values without how they were stored."""
    return replace(data, typed=None, external=(), extra=b"", inline=None)


class Constants:
    """The stored values of some scopes that the layered text moves.

    A literal is written, once for equal ones, in each body that reads it. A weight is an
    initializer, even if a Constant node held it. Any other constant stays as it is.
    """

    def __init__(self, scopes: Collection[Graph], contents: ContentsTable) -> None:
        self.data: dict[Tensor, TensorData] = {}
        self.literals: set[Tensor] = set()
        self.holders: dict[Tensor, Node] = {}  # the Constant nodes among them
        self._keys: dict[Tensor, Hashable] = {}
        self._returned = {tensor for scope in scopes for tensor in scope.outputs}
        nodes = (node for scope in scopes for node in scope.nodes)
        leaving = (node for node in nodes if not all(body in scopes for body in node.bodies()))
        self._read_by_others = {tensor for node in leaving for tensor in reads(node)}
        for scope in scopes:
            fed = set(true_inputs(scope))
            for constant in contents[scope].initializers:
                if constant not in fed and is_plain(constant.data):
                    self._add_initializer(constant)
            for node in scope.nodes:
                data = constant_value(node) if node.op == "Constant" else None
                if data is not None and is_ordinary(node) and is_plain(data):
                    self._add_node(node, data)

    def _add_initializer(self, constant: Constant) -> None:
        self.data[constant] = constant.data
        is_free = constant not in self._returned and constant not in self._read_by_others
        if is_free and constant.readers and _is_literal(constant):
            self.literals.add(constant)

    def _add_node(self, node: Node, data: TensorData) -> None:
        tensor, is_elsewhere = node.outputs[0], bool(data.external or data.fault())
        is_weight = data.count > INLINE_LIMIT or is_elsewhere or _was_weight(placement_of(node))
        is_free = is_weight or not (tensor in self._read_by_others or _has_own_line(node))
        if is_free and tensor.readers and tensor not in self._returned:
            self.data[tensor], self.holders[tensor] = data, node
            if not is_weight:
                self.literals.add(tensor)

    def key(self, literal: Tensor) -> Hashable:
        if literal not in self._keys:
            self._keys[literal] = self.data[literal].content_key()
        return self._keys[literal]

    def outline(self, literal: Tensor) -> Hashable:
        """Equal for literals that may differ between alike layers: axes and sizes may not."""
        data = self.data[literal]
        if data.elem_type in STRUCTURAL_TYPES or data.elem_type == dtypes.STRING:
            return self.key(literal)
        return data.elem_type, len(data.dims)

    def placement(self, tensor: Tensor) -> Placement | None:
        return placement_of(tensor if isinstance(tensor, Constant) else self.holders.get(tensor))


def _was_weight(placement: Placement | None) -> bool:
    return placement is not None and placement.is_weight


def _has_own_line(node: Node) -> bool:
    """Whether a stored text has this Constant where a literal would not stand."""
    placement = placement_of(node)
    if placement is None or placement.site:
        return False
    is_passed_on = (r.graph is not node.graph or r.bodies() for r in node.outputs[0].readers)
    return isinstance(node.graph, Function) or any(is_passed_on)


def is_ordinary(node: Node) -> bool:
    plain = not (node.forms or node.inputs or node.domain or node.overload is not None)
    return plain and bool(node.outputs[0].name)


def _is_literal(constant: Constant) -> bool:
    data = constant.data
    if data.count > INLINE_LIMIT or data.external or _was_weight(placement_of(constant)):
        return False
    if data.blob and data.blob.absent:
        return False
    if "." in constant.name and "/" not in constant.name:
        return False  # a parameter's name, such as "head.bias"
    return data.elem_type in STRUCTURAL_TYPES or data.count <= _MOST_LITERAL_FLOATS
