"""MatMulInteger and ConvInteger, whose scales come after them: Cast (product) × scale × scale."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from textir.analysis.quantization.operands import Scaling
from textir.analysis.quantization.stored import MOST_VIEWS, Stored, as_stored
from textir.analysis.quantization.weights import QuantizedWeight
from textir.ir.data import TensorData
from textir.ir.dtypes import FLOAT, Array, numpy_dtype
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.operators.traits import MOVING
from textir.passes.dequantizing.clamps import values_of
from textir.passes.dequantizing.lowering import become, dequantizer
from textir.passes.dequantizing.weights import FloatWeights
from textir.passes.dequantizing.workbench import Irreversible, Workbench

INTEGER_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_UNSCALED = "no Cast and Mul after it tell its scales"


def _next(bench: Workbench, node: Node, op: str) -> Node | None:
    result = node.outputs[0]
    if len(result.readers) != 1 or result in bench.pinned:
        return None
    return next((reader for reader in result.readers if reader.standard_op == op), None)


def product_scaled_by(node: Node, depth: int = MOST_VIEWS) -> Node | None:
    """Return the integer product whose Cast or Mul this is."""
    if node.standard_op in INTEGER_PRODUCTS:
        return node
    makers = (tensor.producer for tensor in node.inputs if depth and node.op in ("Mul", "Cast"))
    return next(filter(None, (product_scaled_by(each, depth - 1) for each in makers if each)), None)


def _others(node: Node, after: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor.producer is not after]


def _factors(tensor: Tensor, depth: int = MOST_VIEWS) -> list[Tensor]:
    node = tensor.producer
    if not (node and depth and node.standard_op in ("Mul", "Cast")):
        return [tensor]
    return [factor for operand in node.inputs for factor in _factors(operand, depth - 1)]


def _own_scale(numbers: Tensor) -> Tensor | None:
    """Return the scale with which a computed operand was quantised."""
    while (maker := numbers.producer) and maker.standard_op in MOVING:
        numbers = maker.inputs[0]
    if maker and maker.standard_op == "DynamicQuantizeLinear":
        return maker.outputs[1]
    return maker.input(1) if maker and maker.op == "QuantizeLinear" else None


def _product(tensors: list[Tensor]) -> Array:
    arrays = [values for values in map(values_of, tensors) if values is not None]
    return reduce(np.multiply, (each.astype(np.float64) for each in arrays), np.ones(()))


def _scaling_after(
    bench: Workbench, cast: Node, scales: list[Tensor | None]
) -> tuple[Node, list[Tensor]]:
    """Return the last Mul that scales a product, and all the factors up to that."""
    computed = [scale for scale in scales if scale and not as_stored(scale)]
    last, factors = cast, list[Tensor]()
    while mul := _next(bench, last, "Mul"):
        factors += [factor for operand in _others(mul, last) for factor in _factors(operand)]
        last, stored = mul, [factor for factor in factors if as_stored(factor)]
        if sorted(id(each) for each in factors if not as_stored(each)) == sorted(map(id, computed)):
            if None not in scales or any(all(t is not own for own in scales) for t in stored):
                return last, stored
    raise Irreversible(_UNSCALED)


def _as_stored(values: Array, dtype: object) -> Stored:
    data = TensorData.from_array(np.asarray(values, dtype))  # type: ignore[call-overload]
    return Stored(Constant("", data), data, data.dims)


def _by_channel(node: Node, numbers: Stored, scale: Array) -> Array:
    """A scale that broadcasts against a product, as the weight's operator would hold it."""
    if node.op == "ConvInteger" and scale.size > 1:
        axis = 1 - len(numbers.dims)
        if scale.ndim < -axis or scale.shape[axis] != scale.size:
            raise Irreversible(_UNSCALED)
        return scale.ravel()
    return scale


def lower_product(bench: Workbench, weights: FloatWeights, node: Node) -> None:
    """What is left of the factors, once the computed operands have theirs, is the weight's."""
    add = _next(bench, node, "Add")
    if not (cast := _next(bench, add or node, "Cast")):
        raise Irreversible(_UNSCALED)
    numbers = [as_stored(node.input(slot)) for slot in (0, 1)]
    scales = [None if numbers[slot] else _own_scale(node.inputs[slot]) for slot in (0, 1)]
    last, stored = _scaling_after(bench, cast, scales)
    unknown = [slot for slot in (0, 1) if scales[slot] is None]
    if (
        len(unknown) == 2
    ):  # as after a lookup in a quantised table; any split gives the same product
        single = (each for each in stored if _product([each]).size == 1)
        slot = unknown.pop(1 if numbers[0] and not numbers[1] else 0)
        scales[slot] = next(single, None)
    rest = _product(stored) / _product([scale for scale in scales if scale])
    if not unknown and not np.allclose(rest, 1, rtol=1e-3, atol=0):
        raise Irreversible(_UNSCALED)
    kind, inputs = cast.attrs["to"], []
    held = min((each.array().dtype for each in map(as_stored, stored) if each), default="f4")
    for slot, scale in enumerate(scales):
        zero, weight = node.input(slot + 2), numbers[slot]
        if weight and (zero is None or as_stored(zero)):
            own = _product([scale]) if scale else _by_channel(node, weight, rest)
            if node.op == "MatMulInteger" and not slot and own.ndim == 1 and own.size > 1:
                raise Irreversible(_UNSCALED)
            read = QuantizedWeight(node, slot, weight.dims, weight, _as_stored(own, held))
            inputs.append(weights.of(replace(read, zero=as_stored(zero)), kind))
            continue
        if scale is None and slot in unknown and rest.size == 1:
            scale = bench.constant(node, f"{node.label}_scale", np.array(rest.item(), "f4"))
        axis = None if node.op == "ConvInteger" else slot - 2
        real = dequantizer(bench, node, node.inputs[slot], Scaling(scale, zero), axis)
        known = as_stored(scale)
        is_kind = (known.data.elem_type if known else FLOAT) == kind
        inputs.append(real if is_kind else bench.add(node, "Cast", [real], to=kind))
    bias = add and _bias(bench, node, _others(add, node), scales, _product(stored), kind)
    result = last.outputs[0]
    bench.release(last)
    become(bench, node, INTEGER_PRODUCTS[node.op], inputs, dict(node.attrs))
    node.outputs = [bench.value(f"{result.name}_product") if bias else result]
    if bias:
        bench.add(node, "Add", [node.outputs[0], bias], result)


def _bias(
    bench: Workbench,
    node: Node,
    terms: list[Tensor],
    scales: list[Tensor | None],
    by: Array,
    kind: int,
) -> Tensor:
    values = values_of(terms[0]) if terms else None
    if values is None or any(scale and not as_stored(scale) for scale in scales):
        raise Irreversible("it gets an integer bias, whose scale is not stored")
    return bench.constant(node, terms[0].name, np.asarray(values * by, numpy_dtype(kind)))
