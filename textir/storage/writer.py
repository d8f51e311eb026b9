"""IR to protobuf."""

from __future__ import annotations

from typing import Any

from textir.errors import Error, quoted
from textir.ir import dtypes
from textir.ir.attribute_types import VALUE_FIELDS, reference_kind
from textir.ir.attributes import (
    SINGULAR,
    AttributeForm,
    AttributeKind,
    AttributeRef,
    NoValue,
    classify,
)
from textir.ir.blob import Blob
from textir.ir.contents import ContentsTable, model_functions, model_header, opset_imports
from textir.ir.data import TensorData, to_bytes, to_str
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.node import Node
from textir.ir.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from textir.ir.tensor import Constant, Tensor
from textir.ir.wire import FIXED32, delimited, extend_text, narrow, narrow_all, set_text, tag
from textir.storage.reader import Reader

FLOAT_FIELDS = {"float_data": 4, "double_data": 10}


def export_onnx(graph: Graph, do_type_check: bool = True, **kwargs: Any) -> ModelProto:
    """Return the ONNX model of a graph. `kwargs` set fields of the model.

    With `do_type_check`, an input or output that a script added must have a dtype.
    """
    if do_type_check:
        as_loaded = {
            entry.tensor
            for entry in (*graph.declared["input"], *graph.declared["output"])
            if entry.basis == entry.tensor.value_type
        }
        for tensor in (*graph.inputs, *graph.outputs):
            if not tensor.elem_type and tensor not in as_loaded:
                raise Error(
                    f"graph inputs and outputs need a dtype; {quoted(tensor.name)} has none"
                )
    model = Writer(graph.habits).model(graph)
    for name, value in kwargs.items():
        name = "opset_import" if name == "opset_imports" else name
        if name not in ModelProto.DESCRIPTOR.fields_by_name:
            raise Error(f"a model has no field {quoted(name)}")
        model.ClearField(name)
        model.MergeFrom(ModelProto(**{name: value}))
    return model


def _set_names(proto: Any, field: str, tensors: list[Tensor]) -> None:
    """Protobuf refuses names that are not UTF-8, so those go in through the wire format."""
    names = [tensor.name for tensor in tensors]
    try:
        getattr(proto, field).extend(names)
    except ValueError:
        proto.ClearField(field)
        extend_text(proto, field, names)


def _set_texts(proto: Any, **texts: str) -> None:
    for field, text in texts.items():
        if text:
            set_text(proto, field, text)


def as_attribute(name: str, value: Any, form: AttributeForm | None) -> tuple[AttributeKind, Any]:
    """`classify`, which also takes the protobuf tensors that scripts put in `attrs`."""
    if isinstance(value, TensorProto):
        value = Reader().tensor(value)
    return classify(name, value, form)


class Writer:
    """Writes a graph as protobuf. Subclasses decide where the bytes of tensors go."""

    def __init__(self, habits: Habits) -> None:
        self.habits = habits
        self.contents = ContentsTable()

    def model(self, graph: Graph) -> ModelProto:
        model = model_header(graph)
        self.graph(graph, model.graph)
        for function in model_functions(graph):
            self.function(function, model.functions.add())
        return model

    def graph(self, graph: Graph, proto: GraphProto) -> None:
        contents = self.contents[graph]
        self.graph_frame(graph, contents.initializers, proto)
        for node in contents.nodes:
            self.node(node, proto.node.add())
        for constant in contents.initializers:
            data = constant.data
            if not data.sparse:
                self.tensor(constant, data, proto.initializer.add())
        for entries, protos in (
            (contents.inputs, proto.input),
            (contents.outputs, proto.output),
            (contents.value_info, proto.value_info),
        ):
            for entry in entries:
                self.value(entry, protos.add())

    def graph_frame(self, graph: Graph, initializers: list[Constant], proto: GraphProto) -> None:
        """Write all of a graph that is not a node, a declaration or a dense initializer."""
        if graph.extra:
            proto.MergeFromString(graph.extra)
        _set_texts(proto, name=graph.name, doc_string=graph.doc_string)
        for constant in initializers:
            if constant.is_sparse:
                self.sparse(constant, proto.sparse_initializer.add())

    def function(self, function: Function, proto: FunctionProto) -> None:
        contents = self.contents[function]
        self.function_frame(function, proto)
        for node in contents.nodes:
            self.node(node, proto.node.add())
        for entry in contents.value_info:
            self.value(entry, proto.value_info.add())

    def function_frame(self, function: Function, proto: FunctionProto) -> None:
        """Write all of a function but its nodes and declarations."""
        proto.MergeFromString(function.extra)
        _set_texts(
            proto,
            name=function.name,
            domain=function.domain,
            overload=function.overload,
            doc_string=function.doc_string,
        )
        _set_names(proto, "input", function.inputs)
        _set_names(proto, "output", function.outputs)
        proto.opset_import.extend(opset_imports(function))
        for name, value in function.attrs.items():
            if value is None:
                extend_text(proto, "attribute", [name])
            else:
                form = function.forms.get(name) if function.forms else None
                self.attribute(name, value, form, proto.attribute_proto.add())

    def value(self, entry: Declaration, proto: ValueInfoProto) -> None:
        if entry.extra:
            proto.MergeFromString(entry.extra)
        if entry.tensor.name:
            set_text(proto, "name", entry.tensor.name)
        if value_type := entry.type:
            value_type.write(proto.type)

    def node(self, node: Node, proto: NodeProto) -> None:
        if node.extra:
            proto.MergeFromString(node.extra)
        _set_names(proto, "input", node.inputs)
        _set_names(proto, "output", node.outputs)
        if node.name or node.blank_name:
            set_text(proto, "name", node.name)
        if node.op:
            set_text(proto, "op_type", node.op)
        if node.domain is not None:
            set_text(proto, "domain", node.domain)
        elif self.habits.empty_domains and node.loaded_domain is not None:
            proto.domain = ""
        if node.overload is not None:
            set_text(proto, "overload", node.overload)
        for name, value in node.attrs.items():
            form = node.forms.get(name) if node.forms else None
            self.attribute(name, value, form, proto.attribute.add())

    def attribute(self, name: str, value: Any, form: AttributeForm | None, proto: Any) -> None:
        if form and form.extra:
            proto.MergeFromString(form.extra)
        if name:
            set_text(proto, "name", str(name))
        if isinstance(value, NoValue):
            return
        if isinstance(value, AttributeRef):
            set_text(proto, "ref_attr_name", value.name)
            if kind := reference_kind(value.type):
                proto.type = kind
            return
        kind, value = as_attribute(name, value, form)
        if not (form and form.untyped and form.kind == kind):
            proto.type = kind
        if not (form and form.valueless and repr(value) in ("0", "0.0", "''")):
            try:
                self._attribute_value(kind, value, proto)
            except Error:
                raise
            except ValueError:
                raise Error(f"attribute {quoted(name)} does not fit in 64 bits") from None

    def _attribute_value(self, kind: AttributeKind, value: Any, proto: AttributeProto) -> None:
        field = VALUE_FIELDS[kind]
        if kind is AttributeKind.INT:
            proto.i = value
        elif kind is AttributeKind.INTS:
            proto.ints.extend(value)
        elif kind is AttributeKind.STRING:
            proto.s = to_bytes(value)
        elif kind is AttributeKind.STRINGS:
            proto.strings.extend(map(to_bytes, value))
        elif kind is AttributeKind.FLOAT:
            proto.MergeFromString(tag(2, FIXED32) + narrow(value))
        elif kind is AttributeKind.FLOATS:
            proto.MergeFromString(delimited(7, narrow_all(value)))
        elif kind in SINGULAR:
            for item in value:
                self._attribute_message(SINGULAR[kind], item, getattr(proto, field).add())
        else:
            self._attribute_message(kind, value, getattr(proto, field))

    def _attribute_message(self, kind: AttributeKind, value: Any, proto: Any) -> None:
        proto.SetInParent()
        if kind is AttributeKind.TENSOR:
            self.tensor(value, value.data, proto)
        elif kind is AttributeKind.GRAPH:
            self.graph(value, proto)
        elif kind is AttributeKind.SPARSE_TENSOR:
            self.sparse(value, proto)
        else:
            proto.CopyFrom(value)

    def sparse(self, constant: Constant, proto: SparseTensorProto) -> None:
        assert constant.data.sparse
        proto.MergeFromString(constant.data.sparse.wire)
        if to_str(proto.values.name) != constant.name:
            set_text(proto.values, "name", constant.name)

    def tensor(self, constant: Constant, data: TensorData, proto: TensorProto) -> None:
        if data.extra:
            proto.MergeFromString(data.extra)
        blank = constant.blank_name
        if constant.name or (self.habits.empty_tensor_names if blank is None else blank):
            set_text(proto, "name", constant.name)
        proto.dims.extend(data.dims)
        if data.elem_type:
            proto.data_type = data.elem_type
        if data.strings:
            proto.string_data.extend(data.strings)
        if data.external:
            self.external(data, proto)
        elif data.blob is not None:
            self.content(data, data.blob, proto)

    def external(self, data: TensorData, proto: TensorProto) -> None:
        write_external(data.external, proto)

    def is_typed(self, data: TensorData) -> bool:
        """Whether the values go in a field such as `float_data`, and not in `raw_data`."""
        typed = self.habits.typed_tensors if data.typed is None else data.typed
        return typed and data.elem_type in dtypes.ELEMENT_TYPES

    def content(self, data: TensorData, blob: Blob, proto: TensorProto) -> None:
        raw = blob.read()
        element = dtypes.ELEMENT_TYPES[data.elem_type] if self.is_typed(data) else None
        entries = dtypes.entries_from_raw(element, raw, data.count) if element else None
        if element is None or entries is None:
            proto.raw_data = raw
        elif element.field in FLOAT_FIELDS:
            proto.MergeFromString(delimited(FLOAT_FIELDS[element.field], raw))
        else:
            getattr(proto, element.field).extend(entries.tolist())


def write_external(entries: tuple[tuple[str, str], ...], proto: TensorProto) -> None:
    proto.data_location = TensorProto.EXTERNAL
    for key, value in entries:
        entry = proto.external_data.add()
        set_text(entry, "key", key)
        set_text(entry, "value", value)
