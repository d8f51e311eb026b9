"""Sums of all that a declared type rests on, which tell whether an edit of the text reached it."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Hashable, Sequence

from textir.analysis.calls import Calls
from textir.analysis.numbering import attributes_key
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.reading import is_name
from textir.ir import dtypes
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, ValueType, is_size
from textir.ir.walk import nested_nodes
from textir.operators.constants import stored_value

#: Sizes, axes and scales are lists of at most this length.
_LIST_LENGTH = 16


def _sum(*parts: Hashable) -> int:
    return zlib.crc32(ascii(parts).encode())


def _plain(known: ValueType | None) -> Hashable:
    return known and tuple(known[:3])


def _is_complete(known: ValueType | None) -> bool:
    if known is None or known.kind != TENSOR or known.shape is None:
        return False
    return all(is_size(dim) or is_name(dim) for dim in known.shape)


class Seals:
    """Watches inference. Maps hold these sums, so their spelling never changes.

    A seal covers the nodes that lead to a value, back to data whose type is declared in full. No
    inferred type goes into it. A second one, if it differs, stops at inferred types too, and so
    outlasts more edits. Either will do.
    """

    def __init__(self, calls: Calls, declared: Collection[Tensor]) -> None:
        self._calls, self._declared = calls, declared
        self._made: dict[Tensor, tuple[int, int]] = {}
        self._of_sizes: set[Tensor] = set()  # the values that no input's content decides
        self._functions: dict[Hashable, int] = {}

    def of(self, tensor: Tensor, declared: ValueType | None) -> list[int]:
        return [_sum(_plain(declared), made) for made in dict.fromkeys(self._made.get(tensor, ()))]

    def see(
        self, facts: Facts, node: Node, operands: Sequence[Tensor], tensor: Tensor, _: object
    ) -> None:
        slot = next((i for i, output in enumerate(node.outputs) if output is tensor), None)
        if slot is not None and (bodies := node.bodies()):
            operands = [*operands, *(result for body in bodies for result in body.outputs)]
        if node.standard_op in ("Shape", "Size") or all(
            t in self._of_sizes or not t.name or stored_value(t) for t in operands
        ):
            self._of_sizes.add(tensor)
        head, read = self._head(node), [self._operand(facts, operand) for operand in operands]
        by_text, by_facts = (_sum(head, slot, *(r[i] for r in read)) for i in (0, 1))
        self._made[tensor] = by_text, by_facts

    def _operand(self, facts: Facts, tensor: Tensor) -> tuple[Hashable, Hashable]:
        if (stored := _stored(tensor)) is not None:
            return stored, stored
        declared = tensor.value_type
        if tensor not in self._made or (
            tensor in self._declared and self._says_all(declared, tensor)
        ):
            return _plain(declared), _plain(declared)
        by_text, by_facts = ((made, _plain(declared)) for made in self._made[tensor])
        inferred = facts.stated(tensor)
        return by_text, _plain(inferred) if self._says_all(inferred, tensor) else by_facts

    def _says_all(self, known: ValueType | None, tensor: Tensor) -> bool:
        """Whether sizes can depend on nothing of a value but this type."""
        if known is None or not _is_complete(known):
            return False
        may_hold_sizes = tensor in self._of_sizes or known.elem_type in (dtypes.INT64, dtypes.INT32)
        return len(known.shape or ()) > 1 or not may_hold_sizes

    def _head(self, node: Node) -> Hashable:
        if node.standard_op == "Constant" and (stored := _stored(node.outputs[0])):
            return stored
        function = self._calls.functions.get(node.callee)
        if function is not None and node.callee not in self._functions:
            self._functions[node.callee] = 0  # it may call itself
            if not self._calls.is_beyond_limits(node):
                places = {tensor: i for i, tensor in enumerate(function.inputs)}
                lines = [
                    (self._head(n), *(places.setdefault(t, len(places)) for t in ends))
                    for n in nested_nodes(function)
                    if (ends := [t for t in (*n.inputs, *n.outputs) if t.name])
                ]
                self._functions[node.callee] = _sum(*lines, *map(places.get, function.outputs))
        attributes = attributes_key(node, lambda _: None)
        return node.callee, attributes, self._functions.get(node.callee)


def _stored(tensor: Tensor) -> Hashable:
    if (data := stored_value(tensor)) is None:
        return None
    is_list = len(data.dims) <= 1 and data.count <= _LIST_LENGTH
    return data.content_key() if is_list else (data.elem_type, data.dims, TENSOR)
