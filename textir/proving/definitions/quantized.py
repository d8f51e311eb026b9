"""The operators that quantise, and those that compute with quantised values."""

from __future__ import annotations

from collections.abc import Sequence

from textir.analysis.quantization.operands import Scaling, scaling
from textir.analysis.quantization.weights import scalings_of
from textir.ir import dtypes
from textir.ir.dtypes import CODES
from textir.ir.node import Node
from textir.proving import forms
from textir.proving import opaque as atomic
from textir.proving.definitions.attention import softmax
from textir.proving.definitions.layout import gathered
from textir.proving.definitions.products import convolved, gemm, with_bias
from textir.proving.definitions.quantized_values import (
    Scaled,
    as_real,
    dequantized,
    has_steps,
    quantized,
    requantized,
    scaling_of,
    unscaled,
)
from textir.proving.definitions.quantized_weights import are_static, unpacked
from textir.proving.indices import axes_of
from textir.proving.node_view import NodeView, defines, defines_unrounded
from textir.proving.pointwise import cast, where
from textir.proving.symbolic import Symbolic
from textir.proving.tables import PRECISIONS

_MS = "com.microsoft."
_UINT8 = CODES["uint8"]


def _spread(each: Symbolic, x: Symbolic, axis: int | None, block: int = 0) -> Symbolic:
    """Return scales or zero points, so that they broadcast to the values that they are for."""
    if all(dim == 1 for dim in each.dims) and not (block and each.rank):
        return each.reshape()
    if axis is None:
        raise LookupError
    axis = x.axis(axis)
    if not block:
        if each.dims != (x.dims[axis],):
            raise LookupError
        return each.reshape(*each.dims, *[1] * (x.rank - axis - 1))
    dims = list(x.dims)
    dims[axis] = (dims[axis] + block - 1) // block
    if list(each.dims) != dims:
        raise LookupError
    return each.along(axis, x.dims[axis], lambda index: index // block)


def _scaled(
    x: Symbolic, scale: Symbolic, zero: Symbolic | None, axis: int | None = None, block: int = 0
) -> Scaled:
    zero = _spread(zero, x, axis, block) if zero else x.like(forms.ZERO, ())
    return Scaled(_spread(scale, x, axis, block), zero)


def _real(call: NodeView, slot: int, axis: int | None = None) -> Symbolic:
    """Return an operand that its scale and its zero point follow."""
    x = call[slot]
    return dequantized(x, _scaled(x, call[slot + 1], call.optional(slot + 2), axis))


def _result(call: NodeView, real: Symbolic, slot: int, axis: int | None = None) -> Symbolic:
    """Quantise by the scale in a slot, and by the zero point after it."""
    zero = call.optional(slot + 1)
    zero = zero or real.like(forms.ZERO, (), call.model.sizes.types[call.node.outputs[0]].elem_type)
    block = 0 if axis is None else call.attr("block_size", 0)
    return quantized(real, _scaled(real, call[slot], zero, axis, block))


def _unrounded(call: NodeView) -> None:
    """How such an operator rounds within is not written down."""
    if not call.model.arithmetic.ignores_rounding:
        raise LookupError


@defines("QuantizeLinear", _MS + "QuantizeLinear")
def _quantize(call: NodeView) -> Symbolic:
    call.ignore("output_dtype")
    return _result(call, call[0], 1, call.attr("axis", 1))


@defines("DequantizeLinear", _MS + "DequantizeLinear")
def _dequantize(call: NodeView) -> Symbolic:
    x, block = call[0], call.attr("block_size", 0)
    found = dequantized(x, _scaled(x, call[1], call.optional(2), call.attr("axis", 1), block))
    return cast(found, call.attr("output_dtype") or found.elem_type)


@defines("DynamicQuantizeLinear")
def _quantize_dynamically(call: NodeView) -> list[Symbolic]:
    _unrounded(call)
    x, atoms = call[0], call.model.arithmetic.atoms
    if not atoms.is_data(x.form):
        raise LookupError

    def found(name: str, elem_type: int) -> Symbolic:
        bound = [axis for axis in axes_of(x.dims, "k") if axis.terms]
        form = atoms.apply((name, x.dims), (atomic.whole(x),), bound=bound, is_transient=True)
        return x.like(form, (), elem_type)

    by = Scaled(found("dynamic scale", x.elem_type), found("dynamic zero", _UINT8))
    return [requantized(x, by), *by]


def _factor(call: NodeView, slot: int, axis: int) -> tuple[Symbolic, Symbolic]:
    """Return an operand of an integer product as real numbers, and the scale that this took.

    Any scale would do. It is best the one by which the product will be multiplied.
    """
    x, known = call[slot], scaling_of(call[slot])
    later = (scaling(call.node, slot) or Scaling(None)).scale
    if not (known or later):
        raise LookupError
    scale = known.scale if known else call.model.value(later)  # type: ignore[arg-type]
    if not known and not are_static(scale):
        raise LookupError
    if scale.rank > 1:  # as it is multiplied with the result
        (count,) = [dim for dim in scale.dims if dim != 1] or [1]
        scale = scale.reshape(count)
    by = _scaled(x, _as_float(scale), call.optional(slot + 2), axis if slot else None)
    return dequantized(x, by), by.scale


def _as_float(x: Symbolic) -> Symbolic:
    return cast(x, dtypes.FLOAT)


@defines("MatMulInteger", "ConvInteger")
def _integer_product(call: NodeView) -> Symbolic:
    is_conv = call.op == "ConvInteger"
    axis = 0 if is_conv else -1
    if not call.model.arithmetic.ignores_rounding:
        a, b = (_centred(call, slot, axis if slot else None) for slot in (0, 1))
        return convolved(call, a, b) if is_conv else a @ b
    (a, a_scale), (b, b_scale) = (_factor(call, slot, axis) for slot in (0, 1))
    if b.rank < 2:
        raise LookupError
    if is_conv and b_scale.rank:
        b_scale = b_scale.reshape(*b_scale.dims[:-1])
    real = convolved(call, a, b) if is_conv else a @ b
    return requantized(real, Scaled(a_scale * b_scale, real.like(forms.ZERO, (), dtypes.INT32)))


def _centred(call: NodeView, slot: int, axis: int | None) -> Symbolic:
    x, zero = cast(call[slot], dtypes.INT32), call.optional(slot + 2)
    return x - _spread(cast(zero, dtypes.INT32), x, axis) if zero else x


def _matrix(call: NodeView, slot: int, scale: int, zero: int) -> Symbolic:
    x = call[slot]
    return dequantized(x, _scaled(x, call[scale], call.optional(zero), -1 if slot else None))


def _plus(x: Symbolic, bias: Symbolic | None) -> Symbolic:
    return x + bias if bias else x


@defines(_MS + "MatMulIntegerToFloat")
def _product_to_float(call: NodeView) -> Symbolic:
    return _plus(_matrix(call, 0, 2, 4) @ _matrix(call, 1, 3, 5), call.optional(6))


@defines(_MS + "DynamicQuantizeMatMul")
def _dynamic_product(call: NodeView) -> Symbolic:
    _unrounded(call)
    return _plus(_data(call, 0) @ _matrix(call, 1, 2, 3), call.optional(4))


def _data(call: NodeView, slot: int) -> Symbolic:
    """Return an operand that the node rounds within."""
    if not call.model.arithmetic.atoms.is_data(call[slot].form):
        raise LookupError
    return call[slot]


@defines("QLinearMatMul")
def _linear_product(call: NodeView) -> Symbolic:
    return _result(call, _real(call, 0) @ _real(call, 3, -1), 6)


def _bias(call: NodeView, slot: int) -> Symbolic | None:
    """An integer bias is in steps of the product."""
    if (bias := call.optional(slot)) is None:
        return None
    by = _scaled(bias, call[4], None, -1)
    return dequantized(bias, by._replace(scale=by.scale * call[1].reshape()))


@defines("QLinearConv", _MS + "QLinearConv")
def _linear_conv(call: NodeView) -> Symbolic:
    if call.attr("channels_last"):
        raise LookupError
    found = convolved(call, _real(call, 0), _real(call, 3, 0))
    return _result(call, with_bias(found, _bias(call, 8)), 6)


@defines(_MS + "QGemm")
def _linear_gemm(call: NodeView) -> Symbolic:
    found = gemm(call, _real(call, 0), _real(call, 3, 0 if call.attr("transB") else 1))
    if bias := _bias(call, 6):
        found += bias * float(call.attr("alpha", 1.0))
    return _result(call, found, 7) if call.optional(7) else found


def _twin(call: NodeView, op: str, domain: str | None = None) -> Node:
    """Return a float operator with the node's attributes."""
    attrs = {name: value for name, value in call.node._attrs.items() if name != "channels_last"}
    return Node(op, attrs=attrs, domain=domain)


def _in_floats(call: NodeView, twin: Node, operands: Sequence[Symbolic | None]) -> Symbolic:
    """For a node whose own result is quantised."""
    found = call.instead(twin, operands)[0]
    assert found is not None
    return found.like(found.form, None, next(x.elem_type for x in operands if x and x.is_float))


@defines(_MS + "QLinearAdd", _MS + "QLinearMul")
def _linear_arithmetic(call: NodeView) -> Symbolic:
    _unrounded(call)
    a, b = _real(call, 0), _real(call, 3)
    return _result(call, a + b if call.op == "QLinearAdd" else a * b, 6)


@defines(
    *(f"{_MS}QLinear{op}" for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"))
)
def _linear_unary(call: NodeView) -> Symbolic:
    _unrounded(call)
    if call.attr("channels_last"):
        raise LookupError
    twin = _twin(call, call.op.removeprefix("QLinear"))
    return _result(call, _in_floats(call, twin, [_real(call, 0)]), 3)


@defines(_MS + "QLinearSoftmax")
def _linear_softmax(call: NodeView) -> Symbolic:
    _unrounded(call)
    x = _real(call, 0)
    axis = x.axis(call.attr("axis", -1))
    if call.attr("opset") < 13 and axis != x.rank - 1:
        raise LookupError
    return _result(call, softmax(x, axis), 3)


@defines(_MS + "QLinearConcat")
def _linear_concat(call: NodeView) -> Symbolic:
    _unrounded(call)
    parts = [_real(call, slot) for slot in range(2, len(call.node.inputs), 3)]
    return _result(call, _in_floats(call, _twin(call, "Concat"), parts), 0)


@defines(_MS + "QLinearWhere")
def _linear_where(call: NodeView) -> Symbolic:
    _unrounded(call)
    return _result(call, where(call[0], _real(call, 1), _real(call, 4)), 7)


@defines(_MS + "QAttention")
def _linear_attention(call: NodeView) -> list[Symbolic | None]:
    _unrounded(call)
    x, weight = _matrix(call, 0, 3, 6), _matrix(call, 1, 4, 7)
    operands = [x, weight, call[2], call.optional(5), call.optional(8)]
    return call.instead(_twin(call, "Attention", call.node.domain), operands)


@defines(_MS + "QEmbedLayerNormalization")
def _linear_embedding(call: NodeView) -> list[Symbolic | None]:
    _unrounded(call)
    operands = [call.optional(slot) for slot in range(8)]
    for slot in range(2, 7):
        scale, zero = call.optional(slot + 6), call.optional(slot + 11)
        if (x := operands[slot]) and scale:
            operands[slot] = dequantized(x, _scaled(x, scale, zero))
    return call.instead(_twin(call, "EmbedLayerNormalization", call.node.domain), operands)


@defines(_MS + "DynamicQuantizeLSTM")
def _dynamic_lstm(call: NodeView) -> list[Symbolic | None]:
    _unrounded(call)
    operands = [_data(call, 0), *map(call.optional, range(1, 8))]
    for slot in (1, 2):
        x, parts = call[slot], (call[6 + 2 * slot], call[7 + 2 * slot])
        by = Scaled(*(each.reshape(each.dims[0], 1, *each.dims[1:] or (1,)) for each in parts))
        operands[slot] = dequantized(x, by).transpose(0, 2, 1)
    return call.instead(_twin(call, "LSTM"), operands)


def _blockwise(
    x: Symbolic, scale: Symbolic, zero: Symbolic | None, axis: int, block: int, bits: int
) -> Symbolic:
    """Dequantise numbers that were unpacked. Their zero points are still packed, or floats."""
    if zero is None:
        zero = x.number(1 << bits - 1)
    elif zero.elem_type == _UINT8:
        zero = unpacked(zero.reshape(*scale.dims[:-1], _per_byte(scale.dims[-1], bits)), bits)
        zero = zero.part(-1, 0, scale.dims[-1])
    else:
        zero = zero.reshape(*scale.dims)
    return dequantized(x, _scaled(x, scale, zero, axis, block), (0, (1 << bits) - 1))


def _per_byte(count: object, bits: int) -> int:
    if not isinstance(count, int):
        raise LookupError
    return (count * bits + 7) // 8


@defines(_MS + "MatMulNBits")
def _packed_product(call: NodeView) -> Symbolic:
    depth, width, block = (call.attr(name) for name in ("K", "N", "block_size"))
    bits, x = call.attr("bits", 4), call[0]
    if call.attr("accuracy_level", 0) > 1:  # it then rounds its first operand
        _unrounded(call)
        x = _data(call, 0)
    count = -(-depth // block)
    numbers = unpacked(call[1].reshape(width, count * block * bits // 8), bits).part(1, 0, depth)
    weight = _blockwise(numbers, call[2].reshape(width, count), call.optional(3), 1, block, bits)
    return _plus(x @ weight.transpose(1, 0), call.optional(5))


@defines(_MS + "GatherBlockQuantized")
def _packed_lookup(call: NodeView) -> Symbolic:
    x, bits, axis = call[0], call.attr("bits", 4), call.attr("quantize_axis", 1)
    block = call.attr("block_size", 128)
    if x.elem_type == _UINT8:
        table = _blockwise(unpacked(x, bits), call[2], call.optional(3), axis, block, bits)
    else:
        table = dequantized(x, _scaled(x, call[2], call.optional(3), axis, block))
    return gathered(call, table, call[1], call.attr("gather_axis", 0))


# Float operators, where quantised values pass through them


@defines_unrounded("Cast")
def _cast_steps(call: NodeView) -> Symbolic | None:
    x, target = call[0], call.attr("to")
    is_for_scaling = target in PRECISIONS and has_steps(x.arithmetic, x.form)
    return as_real(x, target) if is_for_scaling else None


@defines_unrounded("Mul")
def _scale_steps(call: NodeView) -> Symbolic | None:
    a, b = call.operands
    is_scaling = a.is_float and any(has_steps(x.arithmetic, x.form) for x in (a, b))
    return unscaled(a * b) if is_scaling else None


@defines_unrounded("Gather", "GatherElements", "GatherND", "Slice", "MaxPool", "Resize")
def _pick_steps(call: NodeView) -> Symbolic | None:
    """They commute with a positive scale that is the same for all values."""
    x = call[0]
    if x.elem_type in PRECISIONS or call.wants(1):
        return None
    by = scaling_of(x) or (_later_scaling(call) if are_static(x) else None)
    if by is None:
        return None
    if call.op in ("MaxPool", "Resize"):
        if call.attr("extrapolation_value") or not has_steps(x.arithmetic, x.form):
            return None
        if call.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
            return None
    others = [call.optional(slot) for slot in range(1, len(call.node.inputs))]
    return requantized(_in_floats(call, call.node, [dequantized(x, by), *others]), by)


def _later_scaling(call: NodeView) -> Scaled | None:
    """Return how what is picked from a table will be scaled."""
    for _, _, how in scalings_of(call.node.outputs[0]):
        known = [tensor for tensor in how[:2] if tensor and tensor.name]
        if how.scale and all(map(call.model.is_known, known)):
            scale, zero = [*map(call.model.value, known), None][:2]
            assert scale is not None
            return _scaled(call[0], scale, zero)
    return None
