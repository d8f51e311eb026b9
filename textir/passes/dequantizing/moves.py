"""Nodes such as MaxPool and Gather, which a quantiser lets work on the integers themselves."""

from __future__ import annotations

from collections.abc import Hashable

from textir.analysis.quantization.operands import Scaling
from textir.analysis.quantization.stored import as_stored
from textir.analysis.quantization.weights import QuantizedWeight
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import MEASURING, MOVING, Role, role
from textir.passes.dequantizing.links import is_dequantizer, is_quantizer
from textir.passes.dequantizing.lowering import dequantizer, quantize_result
from textir.passes.dequantizing.weights import FloatWeights
from textir.passes.dequantizing.workbench import Irreversible, Workbench

#: Their results say where values are, or how many, and are the same for the real ones.
_POINTING = MEASURING | {"ArgMax", "ArgMin"}
_KEEPING = (MOVING | {"MaxPool", "Resize", "Max", "Min", "ReduceMax", "ReduceMin", "TopK"}) - {
    # These compute, or fill in a plain 0.
    *("Scatter", "ScatterElements", "ScatterND", "TensorScatter", "Trilu", "CenterCropPad")
}


def grid_of(node: Node) -> Scaling:
    """Return the scale and the zero point of a Q or a DQ."""
    if node.op == "DynamicQuantizeLinear":
        return Scaling(node.outputs[1], node.outputs[2])
    return Scaling(node.input(1), node.input(2))


def grid_key(grid: Scaling) -> Hashable:
    """Equal for equal scales and zero points, be they scalars, lists of one, or an omitted 0."""
    keys: list[Hashable] = []
    for tensor in (grid.scale, grid.zero):
        if (stored := as_stored(tensor)) and not stored.data.fault():
            values = stored.array().astype("f8")
            keys.append(values.tobytes() if values.any() else None)
        else:
            keys.append(tensor and id(tensor))
    return tuple(keys)


def _data_slots(node: Node) -> list[int]:
    if node.standard_op not in _KEEPING | _POINTING:
        return []
    if node.op == "Pad" and node.attrs.get("mode", "constant") == "constant":
        return [0, 2] if node.input(2) else []
    if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return []
    return [slot for slot in range(len(node.inputs)) if role(node, slot) is Role.DATA]


def _results(node: Node) -> list[Tensor]:
    return [] if node.op in _POINTING else node.outputs[: None if node.op == "Split" else 1]


def _region(start: Tensor, seen: set[Tensor]) -> tuple[list[Node], list[Node]]:
    """Return the moves that integers pass through, and the Qs and DQs at their ends."""
    moves, ends, waiting = dict[Node, None](), dict[Node, None](), [start]
    seen.add(start)
    while waiting:
        tensor = waiting.pop()
        # What is stored, such as the zero point that pads, may serve other scales too.
        for node in () if as_stored(tensor) else (*tensor.writers, *tensor.readers):
            slots = _data_slots(node)
            carried = [*(node.inputs[slot] for slot in slots), *_results(node)] if slots else []
            if any(each is tensor for each in carried):
                moves[node] = None
                waiting += [each for each in carried if each not in seen]
                seen.update(carried)
            elif (is_quantizer(node) and node.outputs[0] is tensor) or (
                is_dequantizer(node) and node.inputs[0] is tensor
            ):
                ends[node] = None
    return list(moves), list(ends)


def lower_moves(bench: Workbench, weights: FloatWeights, nodes: list[Node]) -> set[Node]:
    """Put the chosen moves between DQs and Qs, where one scale holds. Return those Qs."""
    seen, added = set[Tensor](), set[Node]()
    for end in (node for node in nodes if is_quantizer(node) or is_dequantizer(node)):
        start = end.outputs[0] if is_quantizer(end) else end.inputs[0]
        moves, ends = ([], []) if start in seen else _region(start, seen)
        grids = [grid_of(each) for each in ends]
        if not moves or len(set(map(grid_key, grids))) != 1 or not all(map(_is_single, ends)):
            continue
        # That of a Q is in reach of all that reads its result.
        grid = next((grid_of(each) for each in ends if is_quantizer(each)), grids[0])
        for move in (each for each in moves if each in bench.chosen):
            try:
                inputs = list(move.inputs)
                for slot in _data_slots(move):
                    inputs[slot] = _real(bench, weights, move, inputs[slot], grid, ends)
            except Irreversible as error:
                bench.stuck |= dict.fromkeys(ends, error.reason)
                continue
            bench.rewire(move, inputs)
            for slot, numbers in enumerate(_results(move)):
                quantize_result(bench, move, [each for each in grid if each], slot)
                added.update(numbers.writers)
    return added


def _is_single(end: Node) -> bool:
    """Whether one scale serves all values, and a QuantizeLinear with it gives the same type."""
    scale, zero = grid_of(end)[:2]
    if stored := as_stored(scale):
        return stored.data.count == 1
    return bool(scale and zero and scale.producer and scale.producer.op == "DynamicQuantizeLinear")


def _real(
    bench: Workbench,
    weights: FloatWeights,
    move: Node,
    numbers: Tensor,
    grid: Scaling,
    ends: list[Node],
) -> Tensor:
    stored, scale, zero = map(as_stored, (numbers, grid.scale, grid.zero))
    reader = next(filter(is_dequantizer, ends), None)
    if stored and scale and reader and stored.data.count > 1:
        return weights.of(QuantizedWeight(reader, 0, stored.dims, stored, scale, zero))
    if stored and scale:
        values = stored.array().astype("f8") - (zero.array().item() if zero else 0)
        real = (values * float(scale.array().item())).astype(scale.array().dtype)
        return bench.constant(move, f"{move.label}_value", real)
    return dequantizer(bench, move, numbers, grid)
