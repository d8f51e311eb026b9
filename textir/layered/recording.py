"""Writing down all that a flat model has and its layered text leaves out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from textir.ir.data import TensorData, to_str
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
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


def _entry(kind: str, **fields: Any) -> Entry:
    """Leave out what is absent or empty; False and 0 say something."""
    return {"is": kind} | {
        k: v for k, v in fields.items() if v is not None and v not in ("", {}, ())
    }


def _note(extra: bytes, message: type) -> str:
    return to_str(extra) if extra and is_mere_note(extra, message) else ""


def record(outline: Outline) -> list[Entry]:
    """Return the map's entries, each graph's in the order of the flat file."""
    flat = outline.flat
    declared = {
        entry.tensor
        for scope, contents in outline.contents.items()
        for entry in set(contents.value_info).difference(signature(scope, contents))
        if entry.tensor.writers
    }
    seals = seals_of(flat, declared)
    entries = [_entry("model", ir_version=flat.ir_version, in_text=outline.graph.ir_version)]
    for scope, at in scope_addresses(outline).items():
        entries += _ScopeRecorder(outline, scope, seals).entries(at)
    return entries


class _ScopeRecorder:
    """The entries of one graph. They refer to each other by the flat model's names."""

    def __init__(self, outline: Outline, scope: Graph, seals: Seals) -> None:
        self._outline, self._scope, self._seals = outline, scope, seals
        self._outlined, self._contents = outline.scopes[scope], outline.contents[scope]
        self._constants = self._outlined.plan.constants

    def entries(self, at: tuple[str, ...]) -> Iterator[Entry]:
        scope, contents = self._scope, self._contents
        note = _note(scope.extra, GraphProto)
        frame = {"name": scope.name, "doc_string": scope.doc_string, "note": note}
        yield _entry(
            "graph",
            at=at,
            **({} if isinstance(scope, Function) else frame),  # the text has all of a function's
            unsorted=sorted_nodes(scope) != list(contents.nodes) or None,
            wrappers={label: parts for label, parts in self._outlined.wrappers.items() if parts},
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
                yield _entry("signature", name=entry.tensor.name)
            else:
                yield self._declaration(entry, "declared")

    def _written(self, tensor: Tensor) -> str | None:
        return None if tensor in self._constants.literals else self._outline.values[tensor].name

    def _port(self, port: Declaration, role: str) -> Entry:
        note = _note(port.extra, ValueInfoProto)
        return _entry(role, at=[self._written(port.tensor)], name=port.tensor.name, note=note)

    def _declaration(self, entry: Declaration, kind: str) -> Entry:
        return _entry(
            kind,
            name=entry.tensor.name,
            type=spell_type(entry.type),
            note=_note(entry.extra, ValueInfoProto),
            seals=self._seals.of(entry.tensor, entry.type) or None,
            loose=(entry.unused and not isinstance(entry.tensor, Constant)) or None,
        )

    def _storage(self, tensor: Tensor) -> Entry:
        data: TensorData | None = self._constants.data.get(tensor)
        if data is None:
            return {}  # the text has it as it is
        typed = (
            None if data.typed in (None, self._outline.flat.habits.typed_tensors) else data.typed
        )
        return {
            "checksum": checksum(data),
            "typed": typed,
            "tensor_note": to_str(data.extra),
            "external": data.external,
        }

    def _initializer(self, constant: Constant) -> Entry:
        written = self._written(constant)
        return _entry(
            "initializer",
            at=written and [written],
            name=constant.name,
            unread=None if constant.readers else True,
            **self._storage(constant),
        )

    def _node(self, node: Node) -> Entry:
        fields: Entry = {
            "name": node.name,
            "blank": node.blank_name or None,
            "outputs": [tensor.name for tensor in node.outputs],
            "note": _note(node.extra, NodeProto),
        }
        has_domain = self._outline.flat.habits.empty_domains
        is_empty = node.domain == "" or (has_domain and node.loaded_domain is False)
        if not node.domain and is_empty != has_domain:
            fields["empty_domain"] = not has_domain
        if node in self._outlined.nodes:
            literals = self._constants.literals
            named = {str(i): t.name for i, t in enumerate(node.inputs) if t in literals}
            if len(node.attrs) > 1:
                fields["attributes"] = list(node.attrs)
            return _entry("node", at=self._outlined.nodes[node], literals=named, **fields)
        ((attribute, value),) = node.attrs.items()
        if isinstance(value, Constant):
            fields |= {"tensor_name": value.name, "tensor_blank": value.blank_name}
        written = self._written(node.outputs[0])
        fields |= self._storage(node.outputs[0])
        return _entry("constant", at=written and [written], attribute=attribute, **fields)
