"""Writing down all that a flat model has and its layered text leaves out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from textir.ir.contents import Contents, ContentsTable
from textir.ir.data import TensorData, to_str
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.proto import GraphProto, NodeProto, ValueInfoProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.layered.constants import is_mere_note
from textir.layered.declared_types import seals_of
from textir.layered.outlining import Outline, scope_addresses, signature
from textir.layered.seals import Seals
from textir.layered.source_map import Entry, checksum, spell_type


def entry_of(kind: str, **fields: Any) -> Entry:
    """Leave out what is absent or empty; False and 0 say something."""
    return {"is": kind} | {
        k: v for k, v in fields.items() if v is not None and v not in ("", {}, ())
    }


def note_of(extra: bytes, message: type) -> str:
    return to_str(extra) if extra and is_mere_note(extra, message) else ""


def declared_seals(flat: Graph, lists: ContentsTable) -> Seals:
    declared = {
        entry.tensor
        for scope, contents in lists.items()
        for entry in set(contents.value_info).difference(signature(scope, contents))
        if entry.tensor.writers
    }
    return seals_of(flat, declared)


def record(outline: Outline) -> list[Entry]:
    """Return the map's entries, each graph's in the order of the flat file."""
    flat, seals = outline.flat, declared_seals(outline.flat, outline.contents)
    entries = [entry_of("model", ir_version=flat.ir_version, in_text=outline.graph.ir_version)]
    for scope, at in scope_addresses(outline).items():
        entries += _LayeredRecorder(outline, scope, seals).entries(at)
    return entries


class ScopeRecorder(ABC):
    """The entries of one graph. They refer to each other by the flat model's names."""

    def __init__(self, scope: Graph, contents: Contents, habits: Habits, seals: Seals) -> None:
        self._scope, self._contents, self._habits, self._seals = scope, contents, habits, seals

    @abstractmethod
    def _frame(self) -> Entry:
        """Return the further fields of the graph's own entry."""

    @abstractmethod
    def _port(self, port: Declaration, role: str) -> Entry: ...

    @abstractmethod
    def _initializer(self, constant: Constant) -> Entry: ...

    @abstractmethod
    def _node(self, node: Node) -> Entry: ...

    def entries(self, at: tuple[str, ...]) -> Iterator[Entry]:
        scope, contents = self._scope, self._contents
        note = note_of(scope.extra, GraphProto)
        frame = {"name": scope.name, "doc_string": scope.doc_string, "note": note}
        yield entry_of(
            "graph",
            at=at,
            **({} if isinstance(scope, Function) else frame),  # the text has all of a function's
            unsorted=sorted_nodes(scope) != list(contents.nodes) or None,
            **self._frame(),
        )
        fed = set(true_inputs(scope))
        for role, ports in (("input", contents.inputs), ("output", contents.outputs)):
            for port in ports:
                is_listed = role == "input" and port.tensor not in fed
                yield self._declaration(port, "listed") if is_listed else self._port(port, role)
        for constant in contents.initializers:
            yield self._initializer(constant)
        for node in contents.nodes:
            yield self._node(node)
        in_text = set(signature(scope, contents))
        for entry in contents.value_info:
            if entry in in_text:
                yield entry_of("signature", name=entry.tensor.name)
            else:
                yield self._declaration(entry, "declared")

    def _declaration(self, entry: Declaration, kind: str) -> Entry:
        return entry_of(
            kind,
            name=entry.tensor.name,
            type=spell_type(entry.type),
            note=note_of(entry.extra, ValueInfoProto),
            seals=self._seals.of(entry.tensor, entry.type) or None,
            loose=(entry.unused and not isinstance(entry.tensor, Constant)) or None,
        )

    def _storage(self, data: TensorData | None) -> Entry:
        if data is None:
            return {}  # the text has it as it is
        return {
            "checksum": checksum(data),
            "typed": None if data.typed in (None, self._habits.typed_tensors) else data.typed,
            "tensor_note": to_str(data.extra),
            "external": data.external,
        }

    def _node_fields(self, node: Node) -> Entry:
        fields: Entry = {
            "name": node.name,
            "blank": node.blank_name or None,
            "outputs": [tensor.name for tensor in node.outputs],
            "note": note_of(node.extra, NodeProto),
        }
        has_domain = self._habits.empty_domains
        is_empty = node.domain == "" or (has_domain and node.loaded_domain is False)
        if not node.domain and is_empty != has_domain:
            fields["empty_domain"] = not has_domain
        return fields

    def _holder_fields(self, node: Node, data: TensorData | None) -> Entry:
        """Of a Constant node whose values the text has elsewhere."""
        ((attribute, value),) = node.attrs.items()
        fields = {"attribute": attribute} | self._node_fields(node)
        if isinstance(value, Constant):
            fields |= {"tensor_name": value.name, "tensor_blank": value.blank_name}
        return fields | self._storage(data)


class _LayeredRecorder(ScopeRecorder):
    """Records each item under its address in the layered text."""

    def __init__(self, outline: Outline, scope: Graph, seals: Seals) -> None:
        super().__init__(scope, outline.contents[scope], outline.flat.habits, seals)
        self._outline, self._outlined = outline, outline.scopes[scope]
        self._constants = self._outlined.plan.constants

    def _frame(self) -> Entry:
        return {"wrappers": {label: p for label, p in self._outlined.wrappers.items() if p}}

    def _written(self, tensor: Tensor) -> str | None:
        return None if tensor in self._constants.literals else self._outline.values[tensor].name

    def _port(self, port: Declaration, role: str) -> Entry:
        note = note_of(port.extra, ValueInfoProto)
        return entry_of(role, at=[self._written(port.tensor)], name=port.tensor.name, note=note)

    def _initializer(self, constant: Constant) -> Entry:
        written = self._written(constant)
        return entry_of(
            "initializer",
            at=written and [written],
            name=constant.name,
            unread=None if constant.readers else True,
            **self._storage(self._constants.data.get(constant)),
        )

    def _node(self, node: Node) -> Entry:
        if node not in self._outlined.nodes:
            written, data = (
                self._written(node.outputs[0]),
                self._constants.data.get(node.outputs[0]),
            )
            return entry_of("constant", at=written and [written], **self._holder_fields(node, data))
        fields, literals = self._node_fields(node), self._constants.literals
        named = {str(i): t.name for i, t in enumerate(node.inputs) if t in literals}
        if len(node.attrs) > 1:
            fields["attributes"] = list(node.attrs)
        return entry_of("node", at=self._outlined.nodes[node], literals=named, **fields)
