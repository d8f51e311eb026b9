"""The values that a model stores, however it stores them, as literals and as weights."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from textir.analysis.layers.alike import stored_source
from textir.grammar.source.places import written_as
from textir.ir import dtypes
from textir.ir.contents import ContentsTable
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.layered.constants import STRUCTURAL_TYPES, is_ordinary, is_plain
from textir.operators.constants import constant_value, stored_value

#: Longer ones are hard to read within an expression, and go to the table.
_MOST_INTEGERS, _MOST_OTHERS = 16, 4


class NoSugar(Exception):
    """The model has something that only the standard text and its notes can say."""


def passes_on(node: Node) -> bool:
    """Whether a node is the plain Identity with which exporters share a weight."""
    is_bare = len(node.inputs) == len(node.outputs) == 1 and not (node.attrs or node.overload)
    return node.standard_op == "Identity" and is_bare


def operand_mark(tensor: Tensor) -> Hashable:
    data = stored_value(stored_source(tensor))
    return data.content_key() if data else tensor.name


def is_as_read(node: object) -> bool:
    """Whether a stored text has this node, with these operands."""
    if not isinstance(node, Node) or (written := written_as(node)) is None:
        return False
    return list(map(operand_mark, node.inputs)) == written.read_as


def own_words(node: Node, slot: int) -> str | None:
    """Return how a stored text spells an unchanged operand, unless by a weight's name."""
    written = written_as(node)
    if written is None or not len(node.inputs) == len(written.read_as) == len(written.spans):
        return None
    span = written.spans[slot]
    if span is None or written.read_as[slot] != operand_mark(node.inputs[slot]):
        return None
    words = written.document.text[span.start : span.end]
    is_named = words.startswith("self.") or (
        written.weights[slot] and ("." in words or not written.site)
    )
    is_plain = words.isprintable() and "#" not in words and ".." not in words
    return words if is_plain and not is_named else None


class StoredValues:
    """An input's default is none of them, and neither is a node that a stored text spells out."""

    def __init__(self, nodes: Collection[Node], scopes: list[Graph], lists: ContentsTable) -> None:
        self.data: dict[Tensor, TensorData] = {}
        #: The initializer or the Constant's output behind each, which an Identity may hand on.
        self.holder: dict[Tensor, Tensor] = {}
        self.nodes: set[Node] = set()  # those that only store or hand on
        returned = {tensor for scope in scopes for tensor in scope.outputs}
        for scope in scopes:
            fed = set(true_inputs(scope))
            for constant in lists[scope].initializers:
                if not is_plain(constant.data) or (constant in fed and scope is not scopes[0]):
                    raise NoSugar
                if constant not in fed:
                    self.data[constant], self.holder[constant] = constant.data, constant
        for node in (node for node in nodes if node.op in ("Constant", "Identity")):
            tensor = node.outputs[0] if node.outputs else None
            if tensor is None or _is_spelled_out(node):
                continue
            if passes_on(node) and node.inputs[0] in self.data:
                if tensor in returned or not tensor.readers:
                    continue
                self.holder[tensor] = self.holder[node.inputs[0]]
                self.data[tensor] = self.data[node.inputs[0]]
            elif (data := constant_value(node)) and is_ordinary(node) and is_plain(data):
                self.data[tensor], self.holder[tensor] = data, tensor
            else:
                continue
            self.nodes.add(node)

    def is_literal(self, tensor: Tensor) -> bool:
        data, holder = self.data.get(tensor), self.holder.get(tensor)
        if data is None or holder is None or data.fault() or data.external:
            return False
        if isinstance(holder, Constant) and "." in holder.name and "/" not in holder.name:
            return False  # a parameter's name, such as "head.bias"
        is_structural = data.elem_type in STRUCTURAL_TYPES
        is_short = data.elem_type != dtypes.STRING or data.nbytes < 64
        return is_short and data.count <= (_MOST_INTEGERS if is_structural else _MOST_OTHERS)


def _is_spelled_out(node: Node) -> bool:
    written = written_as(node)
    callee = getattr(written.syntax, "callee", None) if written else None
    return callee is not None and callee.parts[0].text == node.op
