"""Tiny ONNX models, each isolating one thing a lossless text form must carry.

`edge_models()` returns them by name. All pass `onnx.checker.check_model` except
those in `NOT_CHECKABLE`, which a file can still hold. Each starts from the same
plain model, so a failed round trip points at the feature and not the scaffolding.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import onnx
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

OPSET = 21
CUSTOM = "test.custom"
LOCAL = "test.local"

#: Models that `onnx.checker.check_model` rejects, and why.
NOT_CHECKABLE: dict[str, str] = {
    "attr_without_type": "attributes must state their type since IR 2",
    "empty_model": "no field is set",
    "external_data": "the data file does not exist",
    "metadata_order_and_duplicates": "a key is repeated",
    "non_utf8_node_name": "a name is not UTF-8",
    "subgraph_shadows_outer_names": "inner nodes redefine an outer name",
    "tensor_size_mismatch": "the data does not fill the shape",
    "unsorted_nodes": "nodes are not in topological order",
}

_Builder = Callable[[], ModelProto]
_Message = TypeVar("_Message", AttributeProto, TensorProto, ModelProto, NodeProto)
_BUILDERS: dict[str, _Builder] = {}


def edge_models() -> dict[str, ModelProto]:
    """Build every edge model afresh, keyed by the feature it isolates."""
    return {name: build() for name, build in _BUILDERS.items()}


def _edge(build: _Builder) -> _Builder:
    _BUILDERS[build.__name__] = build
    return build


# --- Scaffolding ---------------------------------------------------------------


def _value(
    name: str,
    shape: Sequence[int | str | None] | None = (2,),
    elem_type: int = TensorProto.FLOAT,
) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, elem_type, shape)


def _tensor(name: str = "w", values: Sequence[float] = (1.0, 2.0)) -> TensorProto:
    return numpy_helper.from_array(np.array(values, np.float32), name)


def _node(op: str, inputs: Sequence[str], output: str, **kwargs: Any) -> NodeProto:
    return helper.make_node(op, inputs, [output], **kwargs)


def _model(
    nodes: Sequence[NodeProto] | None = None,
    *,
    inputs: Sequence[ValueInfoProto] | None = None,
    outputs: Sequence[ValueInfoProto] | None = None,
    functions: Sequence[FunctionProto] = (),
    ir_version: int = 11,
    opset: int = OPSET,
    **graph_fields: Any,
) -> ModelProto:
    """Return `y = Relu(x)` with any of its parts replaced."""
    nodes = [_node("Relu", ["x"], "y")] if nodes is None else nodes
    graph = GraphProto(
        name="g",
        node=nodes,
        input=[_value("x")] if inputs is None else inputs,
        output=[_value("y")] if outputs is None else outputs,
        **graph_fields,
    )
    domains = sorted({node.domain for node in nodes} - {""})
    imports = [helper.make_opsetid("", opset)]
    imports += [helper.make_opsetid(domain, 1) for domain in domains]
    return ModelProto(ir_version=ir_version, opset_import=imports, graph=graph, functions=functions)


def _with_initializers(tensors: Iterable[TensorProto]) -> ModelProto:
    """Return a model whose only node consumes all of `tensors`."""
    tensors = list(tensors)
    node = _node("Use", ["x", *(t.name for t in tensors)], "y", domain=CUSTOM)
    return _model([node], initializer=tensors, ir_version=onnx.IR_VERSION)


def _with_attributes(*attributes: AttributeProto, **values: Any) -> ModelProto:
    """Return a model whose only node carries the given attributes."""
    node = _node("Use", ["x"], "y", domain=CUSTOM, **values)
    node.attribute.extend(attributes)
    return _model([node])


def _with_inputs(*values: ValueInfoProto) -> ModelProto:
    """Return a model whose only node consumes all of `values`."""
    node = _node("Use", [v.name for v in values], "y", domain=CUSTOM)
    return _model([node], inputs=values)


def _with_value_info(*values: ValueInfoProto) -> ModelProto:
    """Return a model in which `values` describe intermediate results."""
    names = [v.name for v in values]
    make = helper.make_node("Make", ["x"], names, domain=CUSTOM)
    return _model([make, _node("Use", names, "y", domain=CUSTOM)], value_info=values)


def _with_names(names: Sequence[str]) -> ModelProto:
    """Return a chain of nodes that uses each name for a node, a value and a dim."""
    nodes = [_node("Relu", [s], n, name=n) for s, n in pairwise(["x", *names])]
    nodes.append(_node("Relu", [names[-1]], "y"))
    return _model(nodes, value_info=[_value(n, [n]) for n in names])


def _branch(name: str, *nodes: NodeProto, **fields: Any) -> GraphProto:
    output = _value(nodes[-1].output[0])
    return GraphProto(name=name, node=nodes, output=[output], **fields)


def _if(output: str, then: GraphProto, otherwise: GraphProto) -> NodeProto:
    return _node("If", ["c"], output, then_branch=then, else_branch=otherwise)


def _with_condition(*nodes: NodeProto) -> ModelProto:
    return _model(nodes, inputs=[_value("x"), _value("c", [], TensorProto.BOOL)])


def _function(*nodes: NodeProto, **fields: Any) -> FunctionProto:
    """Return the function `F`, from `a` to `b`."""
    return FunctionProto(
        name="F",
        domain=LOCAL,
        input=["a"],
        output=["b"],
        node=nodes or [_node("Relu", ["a"], "b")],
        opset_import=[helper.make_opsetid("", OPSET)],
        **fields,
    )


def _calling(function: FunctionProto, **attributes: Any) -> ModelProto:
    call = _node("F", ["x"], "y", domain=LOCAL, **attributes)
    return _model([call], functions=[function])


def _sparse(name: str) -> SparseTensorProto:
    indices = numpy_helper.from_array(np.array([0, 3], np.int64))
    return helper.make_sparse_tensor(_tensor(name), indices, [2, 2])


def _everywhere() -> tuple[ModelProto, dict[str, Any]]:
    """Return a model and one message of each kind that can be annotated."""
    nodes = [_node("Add", ["x", "w"], "t"), _node("F", ["t"], "y", domain=LOCAL)]
    model = _model(
        nodes,
        initializer=[_tensor()],
        value_info=[_value("t")],
        functions=[_function()],
    )
    graph, function = model.graph, model.functions[0]
    return model, {
        "model": model,
        "graph": graph,
        "node": graph.node[0],
        "input": graph.input[0],
        "output": graph.output[0],
        "value_info": graph.value_info[0],
        "initializer": graph.initializer[0],
        "function": function,
        "function node": function.node[0],
    }


def _merge_wire(message: _Message, wire: bytes) -> _Message:
    """Merge encoded fields, for values that Python's setters alter or refuse."""
    message.MergeFromString(wire)
    return message


# --- Element types and storage -------------------------------------------------

_SIGNED = (np.int8, np.int16, np.int32, np.int64)
_INTEGERS = (*_SIGNED, np.uint8, np.uint16, np.uint32, np.uint64)
_FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
_FLOAT8S = (
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float8_e8m0fnu,
)
_SUB_BYTE_BITS = {
    ml_dtypes.int2: 2,
    ml_dtypes.uint2: 2,
    ml_dtypes.int4: 4,
    ml_dtypes.uint4: 4,
    ml_dtypes.float4_e2m1fn: 4,
    ml_dtypes.float6_e2m3fn: 6,
    ml_dtypes.float6_e3m2fn: 6,
}


def _standard_arrays() -> list[np.ndarray]:
    """Return the extremes of every boolean, integer and wide float type."""
    arrays = [np.array([True, False])]
    arrays += [np.array([np.iinfo(t).min, 1, np.iinfo(t).max], t) for t in _INTEGERS]
    for dtype in _FLOATS:
        info = ml_dtypes.finfo(dtype)
        arrays.append(np.array([info.min, 1 / 3, 1 + info.eps, info.max], dtype))
    return arrays


def _float8_arrays() -> list[np.ndarray]:
    """Return all 256 bit patterns of every 8-bit float type."""
    return [np.arange(256, dtype=np.uint8).view(dtype) for dtype in _FLOAT8S]


def _sub_byte_arrays() -> list[np.ndarray]:
    """Return every bit pattern, plus one so that the last byte is part-filled.

    Types newer than the installed onnx are in tests/test_versions.py.
    """
    known = {helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
    return [
        np.array([*range(2**bits), 1], np.uint8).view(dtype)
        for dtype, bits in _SUB_BYTE_BITS.items()
        if np.dtype(dtype) in known
    ]


def _complex_arrays() -> list[np.ndarray]:
    return [np.array([1 + 2j, -0.1j], t) for t in (np.complex64, np.complex128)]


def _raw(array: np.ndarray) -> TensorProto:
    return numpy_helper.from_array(array, f"w_{array.dtype.name}")


def _typed(array: np.ndarray) -> TensorProto:
    """Store `array` bit for bit in its typed field (`make_tensor` would saturate)."""
    tensor = _raw(array)
    raw = tensor.raw_data
    tensor.ClearField("raw_data")
    if _SUB_BYTE_BITS.get(array.dtype.type) in (2, 4):
        values = list(raw)  # One entry per packed byte.
    elif array.dtype.kind == "c":
        values = array.view(array.real.dtype).tolist()
    elif array.dtype.type in (*_INTEGERS, np.float32, np.float64):
        values = array.tolist()
    else:
        values = array.view(f"u{array.itemsize}").tolist()
    getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)).extend(values)
    return tensor


@_edge
def plain() -> ModelProto:
    """The control: nothing unusual."""
    return _model()


@_edge
def standard_dtypes_raw() -> ModelProto:
    return _with_initializers(map(_raw, _standard_arrays()))


@_edge
def standard_dtypes_typed() -> ModelProto:
    return _with_initializers(map(_typed, _standard_arrays()))


@_edge
def float8_raw() -> ModelProto:
    return _with_initializers(map(_raw, _float8_arrays()))


@_edge
def float8_typed() -> ModelProto:
    return _with_initializers(map(_typed, _float8_arrays()))


@_edge
def sub_byte_raw() -> ModelProto:
    return _with_initializers(map(_raw, _sub_byte_arrays()))


@_edge
def sub_byte_typed() -> ModelProto:
    return _with_initializers(map(_typed, _sub_byte_arrays()))


@_edge
def complex_raw_and_typed() -> ModelProto:
    typed = [_typed(array) for array in _complex_arrays()]
    for tensor in typed:
        tensor.name += "_typed"
    return _with_initializers([*map(_raw, _complex_arrays()), *typed])


@_edge
def non_canonical_raw_bits() -> ModelProto:
    """Bits that decoding to values discards: a bool of 2, a set padding nibble."""
    flag = TensorProto(name="b", data_type=TensorProto.BOOL, dims=[1], raw_data=b"\2")
    odd = TensorProto(name="n", data_type=TensorProto.UINT4, dims=[1], raw_data=b"\xf1")
    return _with_initializers([flag, odd])


@_edge
def empty_and_scalar_tensors() -> ModelProto:
    return _with_initializers(
        [
            numpy_helper.from_array(np.zeros((2, 0), np.float32), "empty_raw"),
            TensorProto(name="empty_typed", data_type=TensorProto.INT64, dims=[0]),
            TensorProto(name="empty_strings", data_type=TensorProto.STRING, dims=[0]),
            numpy_helper.from_array(np.array(1, np.float32), "scalar"),
            numpy_helper.from_array(np.ones((1, 1), np.float32), "one_by_one"),
        ]
    )


@_edge
def tensor_size_mismatch() -> ModelProto:
    tensor = _tensor()
    tensor.raw_data = tensor.raw_data[:-1]
    return _with_initializers([tensor])


@_edge
def tensor_segment() -> ModelProto:
    tensor = _tensor()
    tensor.segment.begin, tensor.segment.end = 0, 2
    return _with_initializers([tensor])


@_edge
def external_data() -> ModelProto:
    """A reference to a missing file, as an initializer and as an unnamed attribute."""
    tensor = TensorProto(data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    entries = {"location": "w.bin", "length": "8", "offset": "0", "checksum": "0" * 40}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)
    nodes = [_node("Constant", [], "k", value=tensor), _node("Add", ["k", "w"], "y")]
    tensor.name = "w"
    return _model(nodes, inputs=[], initializer=[tensor])


@_edge
def sparse_initializer() -> ModelProto:
    node = _node("Use", ["x", "w"], "y", domain=CUSTOM)
    return _model([node], sparse_initializer=[_sparse("w")])


@_edge
def large_constant_node() -> ModelProto:
    """Weights held by a node attribute rather than an initializer (64 KiB)."""
    weights = (np.arange(128 * 128, dtype=np.float32) / 7).reshape(128, 128)
    constant = _node("Constant", [], "y", value=numpy_helper.from_array(weights))
    return _model([constant], inputs=[], outputs=[_value("y", weights.shape)])


# --- Awkward numbers -----------------------------------------------------------


@_edge
def nan_payloads_raw() -> ModelProto:
    """Default, negative, payload-carrying and signalling NaNs."""
    half = np.array([0x7E00, 0xFE00, 0x7E01, 0x7C01], np.uint16)
    single = np.array([0x7FC00000, 0xFFC00000, 0x7FC00123, 0x7F800001], np.uint32)
    double = np.array([0x7FF8 << 48 | 0x123, 0xFFF0 << 48 | 1], np.uint64)
    return _with_initializers(
        _raw(bits.view(f"f{bits.itemsize}")) for bits in (half, single, double)
    )


@_edge
def nan_payloads_typed() -> ModelProto:
    """The same in `float_data` and `f`; a Python float would quieten the first."""
    signalling, payload = struct.pack("<I", 0x7F800001), struct.pack("<I", 0xFFC00123)
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2])
    model = _with_initializers([_merge_wire(tensor, b"\x22\x08" + signalling + payload)])
    for name, bits in (("signalling", signalling), ("payload", payload)):
        attr = model.graph.node[0].attribute.add(name=name, type=AttributeProto.FLOAT)
        _merge_wire(attr, b"\x15" + bits)
    return model


@_edge
def signed_zeros_denormals_infinities() -> ModelProto:
    def specials(dtype: Any) -> np.ndarray:
        tiny = ml_dtypes.finfo(dtype).smallest_subnormal
        return np.array([0.0, -0.0, tiny, -tiny, np.inf, -np.inf], dtype)

    return _with_initializers(_raw(specials(dtype)) for dtype in _FLOATS)


@_edge
def attr_number_extremes() -> ModelProto:
    return _with_attributes(
        whole_float=1.0,
        negative_zero=-0.0,
        floats=[2.0, 0.1, 1e-45, 3.4028234e38, np.inf, -np.inf, np.nan],
        ints=[-(2**63), 0, 2**63 - 1],
    )


# --- Strings and names ---------------------------------------------------------

_AWKWARD_TEXT = ['a "quote"', "back\\slash\\", "\\n", "l1\nl2\r\n\t", "# no comment"]
_AWKWARD_TEXT += ["nul\0", " ", "größe 名前 \U0001f600\u2028"]


@_edge
def strings_with_escapes() -> ModelProto:
    texts = ["", *_AWKWARD_TEXT]
    tensor = numpy_helper.from_array(np.array(texts, object))
    return _with_attributes(one="".join(texts), many=texts, tensor=tensor)


@_edge
def non_utf8_attrs() -> ModelProto:
    return _with_attributes(one=bytes(range(256)), many=[b"\xff", b"\xed\xa0\x80"])


@_edge
def non_utf8_string_tensor() -> ModelProto:
    values = np.array([b"\xff\xfe", b"caf\xe9"], object)
    return _with_initializers([numpy_helper.from_array(values, "w")])


@_edge
def non_utf8_node_name() -> ModelProto:
    """proto2 does not validate `string` fields; Python reads this one as bytes."""
    return _model([_merge_wire(_node("Relu", ["x"], "y"), b"\x1a\x04caf\xe9")])


@_edge
def names_needing_quotes() -> ModelProto:
    exported = ["/layer.0/Add_output_0", "onnx::MatMul_7", "input:0", "12", "-1", "?"]
    return _with_names([*exported, "a,b", "@a", "=>", *_AWKWARD_TEXT])


@_edge
def names_that_are_keywords() -> ModelProto:
    types = ["float", "string", "undefined", "seq", "map", "optional", "opaque"]
    return _with_names([*types, "inf", "nan", "ints", "graph", "domain", "ir_version"])


@_edge
def operator_and_attr_names_needing_quotes() -> ModelProto:
    first = _node("My.Op", ["x"], "t", domain="com.example-1", **{"a b": 1, "int": 2})
    return _model([first, _node("aten::relu", ["t"], "y", domain="float..2")])


@_edge
def subgraph_names_needing_quotes() -> ModelProto:
    then = _branch("torch-jit-export1", _node("Relu", ["x"], "a"))
    otherwise = _branch("inf_branch", _node("Neg", ["x"], "b"))
    return _with_condition(_if("y", then, otherwise))


@_edge
def attr_tensor_name_needing_quotes() -> ModelProto:
    return _with_attributes(value=_tensor("/layer.0/Constant_output_0"))


# --- Annotations ---------------------------------------------------------------


@_edge
def model_header() -> ModelProto:
    """Every scalar model field, and opset imports that are unsorted and unused."""
    model = _model()
    model.producer_name, model.producer_version = "maker", "1.0"
    model.domain, model.model_version, model.doc_string = "org.example", 2**48, "Doc."
    model.opset_import.insert(0, helper.make_opsetid("unused.domain", 3))
    return model


@_edge
def doc_strings_everywhere() -> ModelProto:
    model, messages = _everywhere()
    attr = helper.make_attribute("gain", 1.5)
    model.graph.node[1].attribute.append(attr)
    model.functions[0].attribute.append("gain")
    messages["attribute"] = model.graph.node[1].attribute[0]
    for level, message in messages.items():
        message.doc_string = f"About the {level}.\nSecond line."
    return model


@_edge
def metadata_props_everywhere() -> ModelProto:
    model, messages = _everywhere()
    for level, message in messages.items():
        message.metadata_props.add(key="level", value=level)
    return model


@_edge
def metadata_order_and_duplicates() -> ModelProto:
    model = _model()
    for key, value in (("z", "1"), ("a", ""), ("z", "2")):
        model.metadata_props.add(key=key, value=value)
    return model


@_edge
def denotations() -> ModelProto:
    model = _model()
    input_type = model.graph.input[0].type
    input_type.denotation = "TENSOR"
    input_type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


@_edge
def quantization_annotation() -> ModelProto:
    model = _with_initializers([_tensor("scale", [0.5])])
    annotation = model.graph.quantization_annotation.add(tensor_name="y")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    return model


@_edge
def training_info() -> ModelProto:
    model = _model([_node("Add", ["x", "w"], "y")], initializer=[_tensor()])
    training = model.training_info.add(
        initialization=_branch("start", _node("RandomNormal", [], "w0", shape=[2])),
        algorithm=_branch("step", _node("Sub", ["w", "y"], "w1")),
    )
    training.initialization_binding.add(key="w", value="w0")
    training.update_binding.add(key="w", value="w1")
    return model


@_edge
def device_configurations() -> ModelProto:
    model = _model()
    model.configuration.add(name="pair", num_devices=2, device=["gpu0", "gpu1"])
    placement = model.graph.node[0].device_configurations.add(
        configuration_id="pair", pipeline_stage=1
    )
    spec = placement.sharding_spec.add(tensor_name="x", device=[-1])
    spec.index_to_device_group_map.add(key=-1, value=[0, 1])
    sharded = spec.sharded_dim.add(axis=0)
    sharded.simple_sharding.add(dim_value=2, num_shards=2)
    sharded.simple_sharding.add(dim_param="N", num_shards=1)
    return model


# --- Types and shapes ----------------------------------------------------------


@_edge
def unknown_rank_versus_scalar() -> ModelProto:
    return _with_value_info(
        _value("unknown_rank", None), _value("scalar", []), _value("vector", [None])
    )


@_edge
def odd_dims() -> ModelProto:
    """Negative and zero sizes, and symbols that look like something else."""
    return _with_inputs(_value("x", [-1, 0, "3", "-1", "?", "", "2*N + 1", None]))


@_edge
def incomplete_types() -> ModelProto:
    """No type, an empty type, no element type, and an empty container."""
    return _with_value_info(
        ValueInfoProto(name="untyped"),
        ValueInfoProto(name="empty_type", type=TypeProto()),
        _value("shape_only", [2], TensorProto.UNDEFINED),
        ValueInfoProto(name="bare_seq", type=TypeProto(sequence_type={})),
    )


@_edge
def non_tensor_types() -> ModelProto:
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, ["N"])
    sequence = helper.make_sequence_type_proto(tensor)
    types = {
        "sequence": sequence,
        "maybe": helper.make_optional_type_proto(sequence),
        "mapping": helper.make_map_type_proto(TensorProto.STRING, tensor),
        "sparse": helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [2, 2]),
        "handle": TypeProto(opaque_type={"domain": "com.example", "name": "Handle"}),
    }
    return _with_inputs(*(helper.make_value_info(n, t) for n, t in types.items()))


@_edge
def redundant_value_info() -> ModelProto:
    """Entries for an output, a name nothing defines, and an input, in that order."""
    return _model(value_info=[_value("y", ["N"]), _value("gone"), _value("x")])


# --- Attributes ----------------------------------------------------------------


@_edge
def attr_empty_lists() -> ModelProto:
    kinds = ["FLOATS", "INTS", "STRINGS", "TENSORS", "GRAPHS", "SPARSE_TENSORS", "TYPE_PROTOS"]
    return _with_attributes(*(AttributeProto(name=k.lower(), type=k) for k in kinds))


@_edge
def attr_message_lists() -> ModelProto:
    """Lists of tensors, graphs and types, and a single type."""
    types = [_value("").type, _value("", []).type]
    graphs = [_branch(f"g{i}", _node("Relu", ["x"], f"r{i}")) for i in range(2)]
    tensors = [_tensor("named"), _tensor("")]
    return _with_attributes(tensors=tensors, graphs=graphs, types=types, type=types[0])


@_edge
def attr_sparse_tensors() -> ModelProto:
    return _with_attributes(one=_sparse("a"), many=[_sparse("b"), _sparse("c")])


@_edge
def attr_without_type() -> ModelProto:
    return _with_attributes(AttributeProto(name="alpha", f=0.5))


# --- Graph structure -----------------------------------------------------------


@_edge
def omitted_inputs_and_outputs() -> ModelProto:
    """Empty names: leading, middle, trailing and sole; and no names at all."""
    lists = [["", "x"], ["x", "", "x"], ["x", "", ""], [""], []]
    nodes = [_node("Use", names, f"t{i}", domain=CUSTOM) for i, names in enumerate(lists)]
    for outputs in (["", "a"], ["b", "", "c"], ["d", "", ""], [""], []):
        nodes.append(helper.make_node("Make", ["x"], outputs, domain=CUSTOM))
    return _model([*nodes, _node("Relu", ["x"], "y")])


@_edge
def duplicate_node_names() -> ModelProto:
    first = _node("Relu", ["x"], "t", name="same")
    return _model([first, _node("Neg", ["t"], "y", name="same")])


@_edge
def unsorted_nodes() -> ModelProto:
    return _model([_node("Neg", ["t"], "y"), _node("Relu", ["x"], "t")])


@_edge
def unused_and_unordered_initializers() -> ModelProto:
    initializers = [_tensor("b"), _tensor("unused"), _tensor("a")]
    return _model([_node("Sum", ["x", "a", "b"], "y")], initializer=initializers)


@_edge
def ir3_initializers_as_inputs() -> ModelProto:
    """Inputs and initializers list the same weights, in different orders."""
    return _model(
        [_node("Sum", ["x", "a", "b"], "y")],
        inputs=[_value("a"), _value("x"), _value("b", ["N"])],
        initializer=[_tensor("b"), _tensor("a")],
        ir_version=3,
        opset=8,
    )


@_edge
def nested_subgraphs_with_captures() -> ModelProto:
    """Two levels deep, reading both outer scopes; siblings reuse a name."""
    inner = _if(
        "r",
        _branch("inner_then", _node("Add", ["x", "t"], "s")),
        _branch("inner_else", _node("Mul", ["t", "w"], "s"), initializer=[_tensor()]),
    )
    then = _branch("outer_then", _node("Relu", ["x"], "t"), inner)
    return _with_condition(_if("y", then, _branch("outer_else", _node("Neg", ["x"], "r"))))


@_edge
def subgraph_shadows_outer_names() -> ModelProto:
    then = _branch("then", _node("Neg", ["x"], "t"))
    otherwise = _branch("else", _node("Neg", ["x"], "r"), initializer=[_tensor("x")])
    return _with_condition(_node("Relu", ["x"], "t"), _if("y", then, otherwise))


# --- Functions -----------------------------------------------------------------


@_edge
def function_attr_defaults_and_refs() -> ModelProto:
    selu = _node("Selu", ["a"], "b")
    for name, target in (("alpha", "required"), ("gamma", "defaulted")):
        selu.attribute.add(name=name, type=AttributeProto.FLOAT, ref_attr_name=target)
    default = helper.make_attribute("defaulted", 2.0)
    function = _function(selu, attribute=["required"], attribute_proto=[default])
    return _calling(function, required=1.0)


@_edge
def function_overloads() -> ModelProto:
    calls = [
        _node("F", ["x"], "t", domain=LOCAL),
        _node("F", ["t"], "y", domain=LOCAL, overload="neg.v2"),
    ]
    negating = _function(_node("Neg", ["a"], "b"), overload="neg.v2")
    return _model(calls, functions=[negating, _function()])


@_edge
def function_value_info() -> ModelProto:
    nodes = [_node("Relu", ["a"], "t"), _node("Neg", ["t"], "b")]
    return _calling(_function(*nodes, value_info=[_value(n) for n in "tba"]))


# --- Protobuf encoding ---------------------------------------------------------


@_edge
def defaults_set_explicitly() -> ModelProto:
    """Optional fields that are present but hold their default value."""
    model = _model([_node("Add", ["x", "w"], "y")], initializer=[_tensor()])
    model.producer_name, model.model_version, model.graph.doc_string = "", 0, ""
    node = model.graph.node[0]
    node.name = node.domain = node.overload = node.doc_string = ""
    model.graph.initializer[0].data_location = TensorProto.DEFAULT
    return model


@_edge
def defaults_left_unset() -> ModelProto:
    """Fields that are nearly always written, left absent to mean their default."""
    model = _with_attributes(AttributeProto(name="axis", type=AttributeProto.INT))
    model.opset_import[0].ClearField("domain")
    return model


@_edge
def unknown_fields() -> ModelProto:
    """What a file from a newer ONNX looks like: field 100, a varint."""
    node = _merge_wire(_node("Relu", ["x"], "y"), b"\xa0\x06\x01")
    return _merge_wire(_model([node]), b"\xa0\x06\x02")


@_edge
def empty_model() -> ModelProto:
    return ModelProto()
