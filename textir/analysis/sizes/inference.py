"""ONNX's own type and shape inference, one node at a time, with no weights."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from textir.analysis.calls import Calls
from textir.analysis.numbering import attributes_key
from textir.analysis.sizes.algebra import UNNAMED, Size
from textir.errors import Error
from textir.ir.data import TensorData
from textir.ir.node import Node
from textir.ir.onnx_parts import native
from textir.ir.proto import ModelProto, NodeProto, TensorProto, TypeProto
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import Dim, ValueType
from textir.ir.walk import reads
from textir.operators.schemas import domain_of, find_schema, is_runtime_operator, newest_opset
from textir.operators.traits import is_refused_size
from textir.storage.light import SMALL_BYTES, LightWriter

Inferred = list[ValueType | None]
_IR_VERSION = 10


class InferenceFailure(Error):
    """The node cannot take these inputs."""


def is_small(data: TensorData) -> bool:
    """Whether inference is shown a tensor's values."""
    return data.nbytes <= SMALL_BYTES and not data.sparse and data.fault() is None


@lru_cache(maxsize=4096)
def _value_type(wire: bytes) -> ValueType | None:
    return ValueType.from_proto(TypeProto.FromString(wire)) if wire else None


@dataclass(unsafe_hash=True)
class _Question:
    """What ONNX is asked about a node. Those with equal keys have the same answer."""

    key: Hashable
    node: Node | None = field(compare=False)
    schema: Any = field(compare=False)
    operands: list[Any] = field(compare=False)


@lru_cache(maxsize=8192)
def _answer(question: _Question) -> Inferred | str:
    """Return the types of the outputs, or why there are none."""
    node, schema, operands = question.node, question.schema, question.operands
    assert node is not None
    question.node, question.operands = None, []  # the cache must not keep a model alive
    writer, proto = LightWriter(), NodeProto(op_type=node.op, domain=schema.domain)
    types, data = {}, {}
    for index, operand in enumerate(operands):
        name = f"input {index + 1}" if operand else ""
        proto.input.append(name)
        if operand:
            types[name] = operand[0].to_wire()
            if operand[1]:
                tensor = TensorProto()
                writer.tensor(Constant(name, operand[1]), operand[1], tensor)
                data[name] = tensor.SerializeToString()
    proto.output.extend(f"output {i + 1}" if t.name else "" for i, t in enumerate(node.outputs))
    for name, value in node.attrs.items():
        writer.attribute(name, value, (node.forms or {}).get(name), proto.attribute.add())
    try:
        found = schema._infer_node_outputs(proto.SerializeToString(), types, data)
    except Exception as error:  # ONNX raises several unrelated types
        return str(error)
    return [_value_type(found.get(name, b"")) for name in proto.output]


def _renumbered(known: ValueType, numbers: dict[Dim, str]) -> ValueType:
    """Name the sizes in the order of their appearance. ONNX only asks which are equal."""
    if not known.shape or Size not in map(type, known.shape):
        return known
    return known.with_shape(
        [
            numbers.setdefault(dim, f"{UNNAMED}{len(numbers)}") if type(dim) is Size else dim
            for dim in known.shape
        ]
    )


class NodeInference:
    """Infers the nodes of one main graph or function. Nodes that are alike are inferred once."""

    def __init__(self, opsets: Mapping[str, int], calls: Calls) -> None:
        self._opsets = opsets
        self._calls = calls
        self._contents: dict[TensorData, Hashable] = {}

    def content(self, data: TensorData) -> Hashable:
        """Return the key of the values that inference is shown, or None if it is shown none."""
        if data not in self._contents:
            self._contents[data] = data.content_key() if is_small(data) else None
        return self._contents[data]

    def is_contributed(self, node: Node) -> bool:
        """Whether an operator is onnxruntime's own, so that ONNX cannot be asked."""
        if node.callee in self._calls.functions:
            return False
        return node.domain == "com.microsoft" or is_runtime_operator(node, self._opsets.get("", 1))

    def infer(
        self, node: Node, types: Mapping[Tensor, ValueType], values: Mapping[Tensor, TensorData]
    ) -> Inferred:
        """Return a type, or None, for each output."""
        nothing: Inferred = [None] * len(node.outputs)
        if node.callee in self._calls.functions or node.bodies():
            if self._calls.is_beyond_limits(node):
                return nothing
            return self._infer_in_model(node, types, values)
        domain = domain_of(node)
        schema = find_schema(node.op, domain, self._opsets.get(domain))
        if schema is None:
            return nothing
        numbers: dict[Dim, str] = {}
        operands: list[Any] = []
        for tensor in node.inputs:
            if not tensor.name:
                operands.append(None)
            elif (known := types.get(tensor)) is None:
                return nothing
            elif (data := values.get(tensor)) and self.content(data):
                shown = None if is_refused_size(node, tensor, data) else data
                operands.append((known, shown))
            else:
                operands.append((_renumbered(known, numbers), None))
        if (
            node.op == "STFT"
            and operands
            and operands[0]
            and len(shape := operands[0][0].shape or ()) == 2
        ):
            # PyTorch exports a real signal without its last axis, and onnxruntime takes that.
            operands[0] = (operands[0][0].with_shape((*shape, 1)), None)
        key = (
            schema,
            attributes_key(node),
            tuple(node.forms.items()) if node.forms else (),
            tuple([o and (o[0], o[1] and self._contents[o[1]]) for o in operands]),
            tuple([bool(tensor.name) for tensor in node.outputs]),
        )
        answer = _answer(_Question(key, node, schema, operands))
        if isinstance(answer, str):
            raise InferenceFailure(answer)
        if not numbers:
            return answer
        symbols: dict[Dim, Dim] = {number: symbol for symbol, number in numbers.items()}
        return [
            t.with_shape([symbols.get(dim, dim) for dim in t.shape]) if t and t.shape else t
            for t in answer
        ]

    def _infer_in_model(
        self, node: Node, types: Mapping[Tensor, ValueType], values: Mapping[Tensor, TensorData]
    ) -> Inferred:
        """A call, or a node with subgraphs, needs a model around it."""
        model, _ = lone_node_model(node, types, values, self._opsets, self._calls)
        try:
            wire = infer_model(model)
        except Exception as error:
            raise InferenceFailure(str(error)) from None
        graph = ModelProto.FromString(wire).graph
        found = {v.name: v.type.SerializeToString() for v in (*graph.output, *graph.value_info)}
        # Only the symbols that went in mean anything outside.
        symbols = {d: d for t in reads(node) if t in types for d in types[t].shape or ()}
        inferred = [_value_type(found.get(tensor.name, b"")) for tensor in node.outputs]
        return [
            t.with_shape(d if isinstance(d, int) else symbols.get(d) for d in t.shape)
            if t and t.shape
            else t
            for t in inferred
        ]


def infer_model(model: ModelProto, strict: bool = False) -> bytes:
    """Return the model, encoded, with ONNX's types. Its functions may gain Identity nodes."""
    # onnx 1.19 crashes where a function returns an input whose type is not known.
    for function in model.functions:
        for place, name in enumerate(function.output):
            if name in function.input:
                function.output[place] = returned = f"\x02{place}"
                function.node.add(op_type="Identity", input=[name], output=[returned])
                if not any(entry.domain == "" for entry in function.opset_import):
                    function.opset_import.add(domain="", version=newest_opset())
    wire = model.SerializeToString()
    return bytes(native().shape_inference.infer_shapes(wire, check_type=strict, strict_mode=strict))


def lone_node_model(
    node: Node,
    types: Mapping[Tensor, ValueType],
    values: Mapping[Tensor, TensorData],
    opsets: Mapping[str, int],
    calls: Calls,
) -> tuple[ModelProto, LightWriter]:
    """Return a model of one node, with what is known about the values that it reads."""
    writer, model = LightWriter(), ModelProto(ir_version=_IR_VERSION)
    model.graph.name = "lone"
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain, version=version)
    for tensor in dict.fromkeys(reads(node)):
        data = values.get(tensor)
        if data and is_small(data):
            writer.tensor(Constant(tensor.name, data), data, model.graph.initializer.add())
        else:
            declared = model.graph.input.add(name=tensor.name)
            if tensor in types:
                types[tensor].write(declared.type)
    writer.node(node, model.graph.node.add())
    for tensor in node.outputs:
        if tensor.name:
            model.graph.output.add(name=tensor.name)
    for function in calls.reach([node])[1]:
        writer.function(function, model.functions.add())
    return model, writer
