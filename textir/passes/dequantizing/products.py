"""MatMulInteger and ConvInteger, whose scales come after them: Cast (product) × scale × scale."""

from __future__ import annotations

from functools import reduce

import numpy as np

from textir.analysis.quantization.operands import Scaling
from textir.analysis.quantization.stored import MOST_VIEWS, StoredOperand, as_stored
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
    known = [scale for scale in scales if scale]
    last, factors = cast, list[Tensor]()
    while mul := _next(bench, last, "Mul"):
        factors += [factor for operand in _others(mul, last) for factor in _factors(operand)]
        last = mul
        if _are_equal(factors, known):
            if len(known) == 2:
                return last, factors
        elif len(known) < 2 and _computed(factors) == _computed(known):
            return last, factors
    if len(known) < 2 and factors and _are_equal(factors, known):  # the other scale is 1
        return last, factors
    raise Irreversible(_UNSCALED)


def _computed(factors: list[Tensor]) -> list[int]:
    return sorted(id(each) for each in factors if not as_stored(each))


def _are_equal(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """Whether two lists of factors have the same product."""
    a, b = _product(ours), _product(theirs)
    is_close = a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=1e-3, atol=0)
    return is_close and _computed(ours) == _computed(theirs)


def lower_product(bench: Workbench, weights: FloatWeights, node: Node) -> None:
    """What is left of the factors, once the computed operands have theirs, is the weight's."""
    add = _next(bench, node, "Add")
    if not (cast := _next(bench, add or node, "Cast")):
        raise Irreversible(_UNSCALED)
    scales = [None if as_stored(each) else _own_scale(each) for each in node.inputs[:2]]
    last, factors = _scaling_after(bench, cast, scales)
    stored = [(each, found.array()) for each in factors if (found := as_stored(each))]
    if not any(scales):
        # As after a lookup in a quantised table. Any split gives the same product.
        slot = int(bool(as_stored(node.inputs[0])) and not as_stored(node.inputs[1]))
        scales[slot] = next((each for each, values in stored if values.size == 1), None)
    rest = _product(factors) / _product([scale for scale in scales if scale])
    coarsest = min((values.dtype for _, values in stored), default=np.dtype("f4"))
    if not any(scales):
        raise Irreversible(_UNSCALED)
    kind, inputs = cast.attrs["to"], list[Tensor]()
    for slot, scale in enumerate(scales):
        if weight := _weight(
            node, slot, np.asarray(_product([scale]) if scale else rest, coarsest)
        ):
            inputs.append(weights.of(weight, kind))
        else:
            inputs.append(_computed_operand(bench, node, slot, scale, rest, kind))
    bias = add and _bias(bench, node, _others(add, node), factors, kind)
    result = last.outputs[0]
    bench.release(last)
    become(bench, node, INTEGER_PRODUCTS[node.op], inputs, dict(node.attrs))
    node.outputs = [bench.value(f"{result.name}_product") if bias else result]
    if bias:
        bench.add(node, "Add", [node.outputs[0], bias], result)


def _weight(node: Node, slot: int, scale: Array) -> QuantizedWeight | None:
    """`scale` broadcasts against the product, and may differ only between channels."""
    numbers, zero = as_stored(node.inputs[slot]), as_stored(node.input(slot + 2))
    if not numbers or (node.input(slot + 2) and not zero):
        return None
    if scale.size > 1 and node.op == "ConvInteger":
        axis = 1 - len(numbers.dims)
        fits = slot and scale.ndim >= -axis and scale.shape[axis] == scale.size
        scale = scale.ravel()
    else:
        fits = scale.size == 1 or (1, *scale.shape)[-2 if slot else -1] == 1
    if not fits:
        raise Irreversible(_UNSCALED)
    data = TensorData.from_array(scale)
    stored = StoredOperand(Constant("", data), data, data.dims)
    return QuantizedWeight(node, slot, numbers.dims, numbers, stored, zero)


def _computed_operand(
    bench: Workbench, node: Node, slot: int, scale: Tensor | None, rest: Array, kind: int
) -> Tensor:
    if scale is None and rest.size == 1:
        scale = bench.constant(node, f"{node.label}_scale", np.array(rest.item(), "f4"))
    axis = None if node.op == "ConvInteger" else slot - 2
    real = dequantizer(bench, node, node.inputs[slot], Scaling(scale, node.input(slot + 2)), axis)
    stored = as_stored(scale)
    is_kind = (stored.data.elem_type if stored else FLOAT) == kind
    return real if is_kind else bench.add(node, "Cast", [real], to=kind)


def _bias(
    bench: Workbench, node: Node, terms: list[Tensor], factors: list[Tensor], kind: int
) -> Tensor:
    """It is stored in integers, or older quantisers make it as Cast (Floor (bias / scales))."""
    if terms and (values := values_of(terms[0])) is not None and not _computed(factors):
        real = np.asarray(values * _product(factors), numpy_dtype(kind))
        return bench.constant(node, terms[0].name, real)
    maker, shape = terms[0].producer if terms else None, list[Tensor]()
    if maker and maker.standard_op == "Reshape":
        shape = list(maker.inputs[1:])
        maker = maker.inputs[0].producer
    while maker and maker.standard_op in ("Cast", "Floor", "Round"):
        maker = maker.inputs[0].producer
    if maker and maker.standard_op == "Div" and _are_equal(_factors(maker.inputs[1]), factors):
        bias = maker.inputs[0]
        return bench.add(node, "Reshape", [bias, *shape]) if shape else bias
    raise Irreversible("it gets an integer bias, whose scale is not known")
