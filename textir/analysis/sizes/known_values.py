"""What is known of each value: its type, its content, or its entries in terms of sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from textir.analysis.calls import Calls
from textir.analysis.sizes.algebra import Size, Term, bounds, opaque
from textir.analysis.sizes.entries import (
    WHOLE_FLOATS,
    constant_entries,
    is_static,
)
from textir.analysis.sizes.given import MAX_ENTRIES
from textir.analysis.sizes.inference import NodeInference, is_small
from textir.analysis.sizes.ramps import Ramp
from textir.analysis.sizes.unreliable import UnreliableSizes
from textir.ir import dtypes
from textir.ir.contents import opset_versions
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Shape, ValueType


class KnownValues:
    """The tables of one main graph or function, which `Facts` fills."""

    def __init__(self, root: Graph, calls: Calls) -> None:
        self.root, self.calls, self.opsets = root, calls, opset_versions(root)
        self.types: dict[Tensor, ValueType] = {}
        self.values: dict[Tensor, TensorData] = {}
        self.ramps: dict[Tensor, Ramp] = {}
        #: The inferred types that do not fit the declared ones.
        self.conflicts: dict[Tensor, ValueType] = {}
        #: The sizes without names that gave way to a value's declared numbers.
        self.narrowed: dict[Tensor, list[Size]] = {}
        #: Names the nodes that an edit must not see through: only their outputs' types are known.
        self.opaque: Callable[[Node], bool] | None = None
        self.unreliable = UnreliableSizes()
        self._entries: dict[Tensor, Array | None] = {}
        self._by_content: dict[Hashable, Array | None] = {}
        self._unknowns: dict[Hashable, Size] = {}
        self._inference = NodeInference(self.opsets, calls)
        #: Keeps these facts' atoms apart from others, as a function's from those passed in.
        self.namespace: tuple[str, ...] = root.key if isinstance(root, Function) else ()

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    def is_opaque(self, node: Node | None) -> bool:
        return bool(node and self.opaque and self.opaque(node))

    def producer(self, tensor: Tensor) -> Node | None:
        """Return the node that makes a value, unless that is opaque."""
        return None if self.is_opaque(tensor.producer) else tensor.producer

    def shape(self, tensor: Tensor) -> Shape | None:
        known = self.types.get(tensor)
        return known.shape if known and known.kind == TENSOR else None

    def static_shape(self, tensor: Tensor) -> tuple[int, ...] | None:
        shape: Any = self.shape(tensor)
        return (
            None
            if shape is None
            or len(shape) > MAX_ENTRIES
            or any(type(dim) is not int for dim in shape)
            else shape
        )

    def unknown(self, meaning: Hashable, signed: bool = False) -> Size:
        """Return the one atom for a meaning, so that asking again gives equal facts."""
        if meaning not in self._unknowns:
            self._unknowns[meaning] = opaque(len(self._unknowns), *self.namespace, signed=signed)
        return self._unknowns[meaning]

    def entries(self, tensor: Tensor) -> Array | None:
        """Return the content of a small tensor, in terms of sizes. A float's are `Ratio`s."""
        if tensor not in self._entries:
            data = self.values.get(tensor)
            if data is None:
                return None
            key = self._inference.content(data) if data.count <= MAX_ENTRIES else None
            if key not in self._by_content:
                self._by_content[key] = None if key is None else constant_entries(data)
            self._entries[tensor] = self._by_content[key]
        return self._entries[tensor]

    def symbolic_value(self, tensor: Tensor) -> Array | None:
        """Return the content of a small integer tensor, in terms of sizes."""
        known = self.types.get(tensor)
        return None if known and known.elem_type in WHOLE_FLOATS else self.entries(tensor)

    def entries_or_atoms(self, tensor: Tensor) -> Array | None:
        """Like `symbolic_value`, but with an opaque atom for each entry that data decides."""
        entries = self.symbolic_value(tensor)
        if entries is not None or (shape := self.static_shape(tensor)) is None:
            return entries
        is_integer = self.types[tensor].elem_type in (dtypes.INT64, dtypes.INT32)
        if not is_integer or math.prod(shape) > MAX_ENTRIES:
            return None
        atoms = [self.unknown(("entry", tensor, i), signed=True) for i in range(math.prod(shape))]
        return np.array(atoms, object).reshape(shape)

    def whole_number(self, tensor: Tensor) -> Term:
        """Return the only entry of an integer tensor, or raise one of `NOT_KNOWN`."""
        entries = self.entries_or_atoms(tensor)
        if entries is None:
            raise LookupError
        number: Term = entries.item()
        return number

    def static_value(self, tensor: Tensor) -> TensorData | None:
        """Return a value that follows from shapes alone."""
        entries, known = self._entries.get(tensor), self.types.get(tensor)
        if entries is None or known is None or known.elem_type in WHOLE_FLOATS:
            return None
        if not is_static(entries):
            return None
        return TensorData.from_array(entries.astype(dtypes.numpy_dtype(known.elem_type)))

    def learn(self, tensor: Tensor, data: TensorData) -> None:
        self.values[tensor] = data
        self.types[tensor] = ValueType(data.elem_type, data.dims)

    def hand_over(self, source: Tensor, tensor: Tensor, with_content: bool) -> None:
        """Take in that a value is another, as a function's input is a call's operand."""
        tables: list[dict[Tensor, Any]] = [self.types, self.values, self._entries]
        for table in tables[: None if with_content else 1]:
            if source in table:
                table[tensor] = table[source]

    def of(self, tensor: Tensor) -> tuple[Any, ...]:
        """Return all that is known of a value, in a form to compare. No weight is read for it."""
        data = self.values.get(tensor)
        content = data.content_key() if data and is_small(data) else data
        entries = None if data else self._entries.get(tensor)
        listed = None if entries is None else [_with_sign(entry) for entry in entries.flat]
        is_unreliable = tensor in self.unreliable.values
        return self.types.get(tensor), content, listed, self.ramps.get(tensor), is_unreliable

    def drop(self, tensor: Tensor) -> None:
        for table in (self.types, self.values, self.conflicts, self._entries, self.ramps):
            table.pop(tensor, None)
        self.narrowed.pop(tensor, None)
        self.unreliable.values.discard(tensor)


def _with_sign(entry: Any) -> Any:
    return (entry, bounds(entry)[0]) if isinstance(entry, Size) else entry
