"""The types that onnxruntime's own operators give: `com.microsoft`'s, and two in ONNX's domain.

ONNX has no schemas for them. Most are a standard operator with more operands, so ONNX is asked
about that one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from textir.errors import Error
from textir.ir.dtypes import CODES, FLOAT, INT32
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.ir.value_type import Dim, Shape, ValueType

#: Infers a standard node of opset 18 from the types of its inputs.
Standard = Callable[[Node, Mapping[Tensor, ValueType]], Sequence[ValueType | None]]
Types = Sequence[ValueType | None]
_WINDOW = ("kernel_shape", "pads", "strides", "dilations", "group", "auto_pad", "ceil_mode")


@dataclass
class _TypedNode:
    """What is known of a node's inputs. Asking for a type that is not known raises LookupError."""

    node: Node
    types: Mapping[Tensor, ValueType]
    standard: Standard

    def has(self, index: int) -> bool:
        return self.node.input(index) is not None

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def code(self, index: int) -> int:
        return self.types[self.node.inputs[index]].elem_type

    def shape(self, index: int) -> Shape | None:
        known = self.types.get(self.node.inputs[index]) if self.has(index) else None
        return known and known.shape

    def dim(self, index: int, axis: int) -> Dim:
        shape = self.shape(index)
        return shape[axis] if shape else None

    def like(self, index: int) -> ValueType:
        return ValueType(self.code(index), self.shape(index))

    def with_last(self, index: int, last: Dim) -> Shape | None:
        shape = self.shape(index)
        return (*shape[:-1], last) if shape else None

    def attrs(self, *names: str) -> dict[str, Any]:
        return {name: self.node.attrs[name] for name in names if name in self.node.attrs}

    def result(self, op: str, *shapes: Shape | None, **attrs: Any) -> Shape | None:
        """Return the shape that a standard operator gives for floats of these shapes."""
        types: dict[Tensor, ValueType] = {Variable("x"): ValueType(FLOAT, s) for s in shapes}
        try:
            (known,) = self.standard(Node(op, "", attrs, list(types), [Variable("y")]), types)
        except Error:
            return None
        return known and known.shape


_Rule = Callable[[_TypedNode], Types]
_RULES: dict[str, _Rule] = {}


def _rule(ops: str) -> Callable[[_Rule], _Rule]:
    def enter(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return enter


def contrib_types(
    node: Node, types: Mapping[Tensor, ValueType], standard: Standard
) -> list[ValueType | None]:
    """Return a type, or None, for each output. Nothing is refused: that is onnxruntime's to say."""
    try:
        found = _RULES[node.op](_TypedNode(node, types, standard))
    except (LookupError, TypeError, ValueError, ArithmeticError):
        found = []
    return [*found, *[None] * len(node.outputs)][: len(node.outputs)]


def _part(size: Dim, numerator: int, denominator: int) -> Any:
    known: Any = size  # a number, or a size that can be computed with
    return None if known is None else known * numerator // denominator


@_rule("Gelu FastGelu BiasGelu QuickGelu BiasSoftmax BiasAdd BiasDropout RotaryEmbedding GroupNorm")
@_rule("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax Trilu Inverse MoE QMoE")
def _same(o: _TypedNode) -> Types:
    return [o.like(0)]


@_rule("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_normalisation(o: _TypedNode) -> Types:
    return [o.like(0), None, None, o.like(0)]


@_rule("LayerNormalization SimplifiedLayerNormalization")
def _normalisation(o: _TypedNode) -> Types:
    return [ValueType(o.code(1), o.shape(0))]


@_rule("EmbedLayerNormalization")
def _embedding(o: _TypedNode) -> Types:
    hidden = ValueType(o.code(2), (o.dim(0, 0), o.dim(0, 1), o.dim(2, 1)))
    return [hidden, ValueType(INT32, (o.dim(0, 0),)), hidden]


@_rule("BiasSplitGelu")
def _gated(o: _TypedNode) -> Types:
    return [ValueType(o.code(0), o.with_last(0, _part(o.dim(0, -1), 1, 2)))]


@_rule("QuantizeLinear")
def _quantize(o: _TypedNode) -> Types:
    return [ValueType(o.code(2) if o.has(2) else CODES["uint8"], o.shape(0))]


@_rule("DequantizeLinear")
def _dequantize(o: _TypedNode) -> Types:
    return [ValueType(o.code(1), o.shape(0))]


@_rule("QLinearAdd QLinearMul")
def _quantized_pair(o: _TypedNode) -> Types:
    return [ValueType(o.code(0), o.result("Add", o.shape(0), o.shape(3)))]


@_rule("QLinearWhere")
def _quantized_choice(o: _TypedNode) -> Types:
    return [ValueType(o.code(1), o.result("Sum", o.shape(0), o.shape(1), o.shape(4)))]


@_rule("QLinearConcat")
def _quantized_concat(o: _TypedNode) -> Types:
    shapes = map(o.shape, range(2, len(o.node.inputs), 3))
    return [ValueType(o.code(1), o.result("Concat", *shapes, axis=o.attr("axis")))]


@_rule("QLinearGlobalAveragePool QLinearAveragePool FusedConv")
def _windows(o: _TypedNode) -> Types:
    op = o.node.op.removeprefix("QLinear").removeprefix("Fused")
    shape, is_last = o.shape(0), o.attr("channels_last")
    if shape and is_last:
        shape = (shape[0], shape[-1], *shape[1:-1])
    shape = o.result(op, shape, *[o.shape(1)] * (op == "Conv"), **o.attrs(*_WINDOW))
    return [ValueType(o.code(0), (shape[0], *shape[2:], shape[1]) if shape and is_last else shape)]


@_rule("FusedGemm QGemm")
def _gemm(o: _TypedNode) -> Types:
    if o.node.op == "FusedGemm":
        code, second = o.code(0), o.shape(1)
    else:
        code, second = o.code(8) if o.has(8) else FLOAT, o.shape(3)
    return [ValueType(code, o.result("Gemm", o.shape(0), second, **o.attrs("transA", "transB")))]


@_rule("FusedMatMul TransposeMatMul GemmFastGelu DynamicQuantizeMatMul MatMulIntegerToFloat")
def _matmul(o: _TypedNode) -> Types:
    shapes = []
    for index, side in enumerate("AB"):
        shape = o.shape(index)
        if shape and len(shape) > 1:
            if o.attr(f"transBatch{side}"):
                shape = (*shape[1:-1], shape[0], shape[-1])
            if o.attr(f"trans{side}"):
                shape = (*shape[:-2], shape[-1], shape[-2])
        shapes.append(shape)
    code = o.code(2 if o.node.op == "MatMulIntegerToFloat" else 0)
    return [ValueType(code, o.result("MatMul", *shapes))]


@_rule("MatMulNBits MatMulBnb4")
def _packed_matmul(o: _TypedNode) -> Types:
    return [ValueType(o.code(0), o.with_last(0, o.attr("N" if o.attr("transB", 1) else "K")))]


@_rule("GatherBlockQuantized")
def _packed_gather(o: _TypedNode) -> Types:
    data, indices = o.shape(0), o.shape(1)
    if not data or indices is None:
        return [ValueType(o.code(2), None)]
    if o.code(0) == CODES["uint8"]:  # several values share a byte
        data = (*data[:-1], _part(data[-1], 8, o.attr("bits", 4)))
    axis = o.attr("gather_axis", 0) % len(data)
    return [ValueType(o.code(2), (*data[:axis], *indices, *data[axis + 1 :]))]


@_rule("DynamicQuantizeLSTM")
def _lstm(o: _TypedNode) -> Types:
    state = 2 if o.attr("direction") == "bidirectional" else 1, o.dim(0, 1), o.attr("hidden_size")
    return [ValueType(FLOAT, shape) for shape in ((o.dim(0, 0), *state), state, state)]


@_rule("Attention QAttention")
def _projected_attention(o: _TypedNode) -> Types:
    code = o.code(3 if o.node.op == "QAttention" else 0)
    sizes, heads = o.attr("qkv_hidden_sizes"), o.attr("num_heads")
    width = sizes[2] if sizes else _part(o.dim(1, 1), 1, 3)
    present = 2, o.dim(0, 0), heads, None, _part(width, 1, heads)
    return [ValueType(code, (o.dim(0, 0), o.dim(0, 1), width)), ValueType(code, present)]


@_rule("MultiHeadAttention")
def _multi_head_attention(o: _TypedNode) -> Types:
    heads, value = o.attr("num_heads"), o.shape(2) or ()
    width = value[2] if len(value) == 3 else _part(value[3], heads, 1) if len(value) == 4 else None
    present = ValueType(o.code(0), (o.dim(0, 0), heads, None, None))
    return [ValueType(o.code(0), (o.dim(0, 0), o.dim(0, 1), width)), present, present]


@_rule("GroupQueryAttention")
def _grouped_attention(o: _TypedNode) -> Types:
    heads, groups, width = o.attr("num_heads"), o.attr("kv_num_heads"), o.dim(0, 2)
    if not o.has(1):  # the keys and values are packed behind the queries
        width = _part(width, heads, heads + 2 * groups)
    cache = o.dim(0, 0), groups, None, o.dim(3, 3) if o.has(3) else _part(width, 1, heads)
    present = ValueType(o.code(3 if o.has(3) else 0), cache)
    return [ValueType(o.code(0), (o.dim(0, 0), o.dim(0, 1), width)), present, present]
