"""`strip`: remove doc strings and metadata."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from google.protobuf.message import Message

from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from textir.ir.walk import all_constants, all_graphs
from textir.storage.messages import is_repeated


def strip(graph: Graph) -> Graph:
    """Remove every doc string and metadata entry. Comments in a text stay."""
    _clear(graph.header)
    for scope in all_graphs(graph):
        is_function = isinstance(scope, Function)
        scope.doc_string = ""
        scope.extra = _stripped(scope.extra, FunctionProto if is_function else GraphProto)
        for entry in (entry for entries in scope.declared.values() for entry in entries):
            entry.extra = _stripped(entry.extra, ValueInfoProto)
        for node in scope.nodes:
            node.extra = _stripped(node.extra, NodeProto)
            _strip_attributes(node)
        if isinstance(scope, Function):
            _strip_attributes(scope)
    for constant in all_constants(graph):
        data = constant.data
        if data.sparse:
            wire = _stripped(data.sparse.wire, SparseTensorProto)
            constant.data = replace(data, sparse=replace(data.sparse, wire=wire))
        elif data.extra:
            constant.data = replace(data, extra=_stripped(data.extra, TensorProto))
    return graph


def _strip_attributes(holder: Node | Function) -> None:
    holder.forms = holder.forms and {
        name: form._replace(extra=_stripped(form.extra, AttributeProto))
        for name, form in holder.forms.items()
    }


def _stripped(wire: bytes, message: Any) -> bytes:
    if wire:
        proto = message.FromString(wire)
        _clear(proto)
        wire = proto.SerializeToString()
    return wire


def _clear(proto: Message) -> None:
    """Remove doc strings and metadata at any depth of a message."""
    for field, value in proto.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            proto.ClearField(field.name)
        elif field.message_type:
            for inner in value if is_repeated(field) else [value]:
                _clear(inner)
