"""Spelling a quantised operator as DequantizeLinears, its float operator and a QuantizeLinear."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.quantization.operands import Scaling, scaling
from textir.analysis.quantization.stored import as_stored
from textir.analysis.quantization.weights import quantized_weight
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.operators.schemas import signature
from textir.passes.dequantizing.weights import FloatWeights
from textir.passes.dequantizing.workbench import Irreversible, Workbench, unquantized_name

MICROSOFT = "com.microsoft"
#: From this opset, a Softmax works along one axis, and a DequantizeLinear may have one.
_ONE_AXIS = 13
_AXES_AS_INPUT = 18


class FloatForm(NamedTuple):
    """The float operator that a quantised one stands for."""

    op: str
    #: The slots of its operands.
    slots: Iterable[int]
    #: The slot of the result's scale, which its zero point follows.
    result: int | None = None
    #: The slot of a bias that the float operator does not take.
    bias: int | None = None
    #: The attributes that it takes over; None for all.
    attrs: tuple[str, ...] | None = None
    domain: str | None = None


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "ReduceMean", "AveragePool", "GlobalAveragePool")
FORMS = {
    **{f"QLinear{op}": FloatForm(op, [0], 3) for op in _UNARY},
    **{f"QLinear{op}": FloatForm(op, [0, 3], 6) for op in ("Add", "Mul", "MatMul")},
    "QLinearConv": FloatForm("Conv", [0, 3, 8], 6),
    "QLinearWhere": FloatForm("Where", [0, 1, 4], 7),
    "QLinearConcat": FloatForm("Concat", [], 0),
    "QGemm": FloatForm("Gemm", [0, 3, 6], 7),
    "DynamicQuantizeMatMul": FloatForm("MatMul", [0, 1], bias=4),
    "MatMulIntegerToFloat": FloatForm("MatMul", [0, 1], bias=6),
    "MatMulNBits": FloatForm("MatMul", [0, 1], bias=5, attrs=()),
    "MatMulBnb4": FloatForm("MatMul", [0, 1], attrs=()),
    "GatherBlockQuantized": FloatForm("Gather", [0, 1], attrs=("gather_axis",)),
    "DynamicQuantizeLSTM": FloatForm("LSTM", range(8)),
    "QAttention": FloatForm("Attention", [0, 1, 2, 5, 8], domain=MICROSOFT),
    "QEmbedLayerNormalization": FloatForm("EmbedLayerNormalization", range(8), domain=MICROSOFT),
}
#: Their weights are laid out in ways that no DequantizeLinear reads.
_PACKED = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "DynamicQuantizeLSTM")


def dequantizer(
    bench: Workbench, node: Node, numbers: Tensor, how: Scaling, axis: int | None = None
) -> Tensor:
    """Return the real values of an operand. `axis` is that of its channels, if it may have any."""
    if how.scale is None:
        raise Irreversible("it has no scale")
    stored, maker = as_stored(how.scale), how.scale.producer
    is_single = stored.data.count == 1 if stored else maker and maker.op == "DynamicQuantizeLinear"
    attrs = {}
    if not is_single and axis is not None:
        if bench.opset(node) < _ONE_AXIS or not (stored and len(stored.dims) == 1):
            raise Irreversible("its operands and their scales are not stored")
        attrs["axis"] = axis
    inputs = [numbers, how.scale, *filter(None, [how.zero])]
    return bench.add(node, "DequantizeLinear", inputs, None, **attrs)


def become(
    bench: Workbench, node: Node, op: str, inputs: list[Tensor], attrs: dict[str, Any]
) -> None:
    """The node itself becomes the float one, and so keeps its place and its metadata."""
    bench.rewire(node, inputs)
    node.op, node.domain, node.attrs, node.forms = op, None, attrs, None
    node.loaded_domain = False
    bench.name(node, unquantized_name(node.name))


def quantize_result(bench: Workbench, node: Node, grid: list[Tensor], slot: int = 0) -> None:
    numbers = node.outputs[slot]
    node.outputs[slot] = real = bench.value(unquantized_name(numbers.name))
    bench.add(node, "QuantizeLinear", [real, *grid], numbers)


def lower(bench: Workbench, weights: FloatWeights, node: Node) -> None:
    form = FORMS.get(node.op)
    if form is None:
        raise Irreversible("textir knows no float operator for it")
    attrs = _attributes(bench, node, form)
    slots = range(2, len(node.inputs), 3) if form.op == "Concat" else form.slots
    inputs = [_real_operand(bench, weights, node, slot) for slot in slots]
    known = None if form.domain else signature(form.op, bench.opset(node))
    least = known.inputs.counts.start if known else 1
    if sum(bool(tensor.name) for tensor in inputs[:least]) < least:
        raise Irreversible("it lacks an operand")
    if form.op == "ReduceMean" and bench.opset(node) >= _AXES_AS_INPUT and "axes" in attrs:
        inputs.append(bench.constant(node, f"{node.label}_axes", np.array(attrs.pop("axes"), "i8")))
    bias = None if form.bias is None else node.input(form.bias)
    grid = [] if form.result is None else [node.input(form.result + at) for at in (0, 1)]
    if grid and grid[0] and not grid[1]:
        grid[1] = _zero_like_input(bench, node)
    become(bench, node, form.op, inputs, attrs)
    node.domain = form.domain
    if bias:
        result = node.outputs[0]
        node.outputs = [product := bench.value(f"{result.name}_product")]
        bench.add(node, "Add", [product, bias], result)
    if grid and grid[0]:
        quantize_result(bench, node, [tensor for tensor in grid if tensor])


def _zero_like_input(bench: Workbench, node: Node) -> Tensor:
    """Without a zero point, the result has the input's type, and a QuantizeLinear's is uint8."""
    maker = node.inputs[0].producer
    inherited = maker.input(2) if maker and maker.op == "QuantizeLinear" else None
    if not (stored := as_stored(node.input(2) or inherited)):
        raise Irreversible("no zero point tells the type of its result")
    return bench.constant(node, f"{node.label}_zero_point", np.zeros((), stored.array().dtype))


def _attributes(bench: Workbench, node: Node, form: FloatForm) -> dict[str, Any]:
    attrs = {k: v for k, v in node.attrs.items() if form.attrs is None or k in form.attrs}
    if attrs.pop("channels_last", 0):
        raise Irreversible("its channels come last, which no float operator takes")
    if "gather_axis" in attrs:
        attrs["axis"] = attrs.pop("gather_axis")
    if form.op == "Softmax":
        was_flat = attrs.pop("opset", _ONE_AXIS) < _ONE_AXIS
        attrs.setdefault("axis", 1 if was_flat else -1)
        if was_flat != (bench.opset(node) < _ONE_AXIS) and attrs["axis"] != -1:
            raise Irreversible("it is the Softmax of another opset")
    return attrs


def _real_operand(bench: Workbench, weights: FloatWeights, node: Node, slot: int) -> Tensor:
    numbers = node.input(slot)
    if numbers is None:
        return Variable.empty()
    is_attended = (node.op, slot) == ("QAttention", 0)
    how = Scaling(node.input(3), node.input(6)) if is_attended else scaling(node, slot)
    if how is None:
        return numbers
    if weight := quantized_weight(node, slot):
        return weights.of(weight)
    if node.op in _PACKED or how.factor:
        raise Irreversible("its weights and their scales are not stored")
    return dequantizer(bench, node, numbers, how, _channel_axis(node, slot))


def _channel_axis(node: Node, slot: int) -> int | None:
    if node.op == "QLinearConv":
        return 0 if slot else None
    if FORMS[node.op].op not in ("MatMul", "Gemm", "Attention"):
        return None
    is_turned = node.attrs.get("transB" if slot else "transA")
    return -1 if bool(slot) != bool(is_turned) else -2
