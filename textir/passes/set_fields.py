"""`set`: change attributes, a value's type, or the model's header."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from textir.analysis.cache import analysis_cache
from textir.analysis.literals import element_named
from textir.analysis.selection import Found
from textir.diagnostics import Reporter, ignore
from textir.errors import Error, clip, listing, quoted, suggestion
from textir.ir.attributes import SINGULAR, AttributeForm, AttributeKind, AttributeRef
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import NodeProto, TypeProto
from textir.ir.rewiring import raise_ir_version
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.ir.wire import set_text
from textir.operators.constants import TYPE_ATTRIBUTES
from textir.operators.schemas import schema_attributes, type_references
from textir.passes.declarations import declarations_following
from textir.passes.reaching import say_shared
from textir.storage.writer import as_attribute

MODEL = "model"
HEADER_FIELDS = (
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
)
_METADATA = "metadata."
_WIDENED = {(AttributeKind.INT, AttributeKind.FLOAT), (AttributeKind.INTS, AttributeKind.FLOATS)}


def set(
    graph: Graph,
    name: str,
    fields: Mapping[str, Any] | None = None,
    /,
    *,
    report: Reporter = ignore,
    **more: Any,
) -> Graph:
    """Set attributes of a node, or a value's `type`. None removes one.

    With the name "model", the fields are those of the header, `name`, and `metadata.KEY`. A node
    also takes `doc_string` and `metadata.KEY`.
    """
    fields = {**(fields or {}), **more}
    with declarations_following(graph, output_elements="type" in fields):
        is_header = all(
            key in (*HEADER_FIELDS, "name", "opset") or key.startswith(_METADATA) for key in fields
        )
        index = analysis_cache(graph).index
        if name == MODEL and (is_header or not index.named(MODEL)):
            _set_header(graph, fields)
            return graph
        say_shared(index, targets := index.all(name), report)
        nodes = {found.node: found for found in targets if found.node is not None}
        for key, value in fields.items():
            if key == "type" and not any("type" in node.attrs for node in nodes):
                for tensor in dict.fromkeys(t for found in targets for t in found.values):
                    _set_type(tensor, value)
            elif not nodes:
                raise Error(f"{quoted(name)} is no node's output, so only its type can be set")
            else:
                for node, found in nodes.items():
                    _set_on_node(node, found, key, value)
    return graph


def _set_type(tensor: Tensor, value: Any) -> None:
    from textir.grammar.reading.fragments import read_type  # most edits need no lark

    if not isinstance(tensor, Variable):
        raise Error(f"{quoted(tensor.name)} is a constant, so its values decide its type")
    if isinstance(value, str):
        value = read_type(value)
    elif isinstance(value, TypeProto):
        value = ValueType.from_proto(value)
    elif value is not None:
        raise Error(f"expected a type such as float[N,3], not {clip(repr(value))}")
    old = tensor.value_type
    keeps_denotations = old and value and value.wire is None
    tensor.value_type = old.changed(*value[:3]) if old and keeps_denotations else value


def _text(key: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Error(f"{clip(key)} takes a string")
    return str(value)


def _set_described(proto: Any, key: str, value: Any) -> None:
    if not key.startswith(_METADATA):
        proto.ClearField(key)
        if value is not None:
            set_text(proto, key, _text(key, value))
        return
    key, entries = key.removeprefix(_METADATA), proto.metadata_props
    places = [index for index, entry in enumerate(entries) if entry.key == key]
    if value is None and not places:
        raise Error(f"there is no metadata {quoted(key)}")
    if value is not None:
        entry = entries[places.pop(0)] if places else entries.add(key=key)
        set_text(entry, "value", _text(key, value))
    for index in reversed(places):
        del entries[index]


def _set_header(graph: Graph, fields: Mapping[str, Any]) -> None:
    for key, value in fields.items():
        if key in ("ir_version", "model_version") and value is not None:
            if not (isinstance(value, int) and 0 <= value < 2**63):
                raise Error(f"{key} takes a whole number")
            if key == "ir_version":
                raise_ir_version(graph, value)
            setattr(graph.header, key, value)
        elif key == "name":
            graph.name = _text(key, value)
        elif key in HEADER_FIELDS or key.startswith(_METADATA):
            _set_described(graph.header, key, value)
        elif key.startswith("opset"):
            raise Error("use `opset N`, which converts the operators too")
        else:
            known = (*HEADER_FIELDS, "name", f"{_METADATA}KEY")
            hint = suggestion(key, known) or f"; the fields are {listing(known, 9)}"
            raise Error(f"the header has no field {quoted(key)}{hint}")


def _set_on_node(node: Node, found: Found, key: str, value: Any) -> None:
    if key not in node.attrs and (key == "doc_string" or key.startswith(_METADATA)):
        proto = NodeProto.FromString(node.extra)
        _set_described(proto, key, value)
        node.extra = proto.SerializeToString()
        return
    known = schema_attributes(node, found.scope)
    called = next((f for f in found.scope.functions if f.key == node.callee), None)
    names = node.attrs if value is None else called.attrs if called else known
    if names is not None and key not in names:
        hint = suggestion(key, names) or (f"; it has {listing(names, 9)}" if names else "")
        raise Error(f"{clip(node.op)} has no attribute {quoted(key)}{hint}")
    if value is None:
        del node.attrs[key]
        return
    wanted = known[key][0] if known else None
    if isinstance(value, str) and wanted is AttributeKind.INT and key in TYPE_ATTRIBUTES:
        value = element_named(value)
    if isinstance(value, np.ndarray) and wanted in (AttributeKind.TENSOR, None):
        value = Constant("", value)
    if wanted and not isinstance(value, AttributeRef):
        kind, value = as_attribute(key, value, AttributeForm(wanted))
        if (kind, wanted) in _WIDENED:
            value = [*map(float, value)] if kind in SINGULAR else float(value)
        elif kind != wanted:
            raise Error(
                f"{node.op}'s {quoted(key)} takes {wanted.name.lower()}, not {kind.name.lower()}"
            )
        if wanted in SINGULAR and not value:
            node.forms = {**(node.forms or {}), key: AttributeForm(wanted)}
    node.attrs[key] = value
    type_references(node, found.scope)
