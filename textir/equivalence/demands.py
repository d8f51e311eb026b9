"""What the trials must show of the nodes at each divergence, before the models can agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.boundary_values import AXIS_LOOKUPS, small_constant
from textir.analysis.dependence import Dependence, Level
from textir.equivalence.cases import Case, cases_of, varies
from textir.equivalence.divergences import Divergences, Pair, settings
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads
from textir.operators.constants import stored_value
from textir.operators.traits import COMPARISONS, LOGICAL


class Requirement(NamedTuple):
    """A case that must be seen in the old model (side 0) or the new, for the sake of a value."""

    side: int
    tensor: Tensor
    case: Case


def demands(
    divergences: Divergences,
    pairs: Iterable[Pair],
    models: tuple[Dependence, Dependence],
    forests: set[Node],
) -> Iterator[Requirement]:
    """The cases of the `forests` are followed elsewhere."""
    asked: set[Node | Tensor] = set(forests)
    for pair in pairs:
        old, new = sides = divergences.found[pair].old, divergences.found[pair].new
        ties = _comparisons(old) != _comparisons(new)
        kept = {node.op for node in old} & {node.op for node in new}
        bounds = [_bounds(nodes[0]) for nodes in sides if nodes]
        restated = len(bounds) == 2 and bounds[0] is not None and bounds[0] == bounds[1]
        restated = restated and divergences.are_fed_alike(old[0], new[0])
        for side, (model, nodes) in enumerate(zip(models, sides, strict=True)):
            for tensor in (pair[side], *(t for node in nodes for t in reads(node))):
                if model(tensor) == Level.DATA and tensor not in asked and _is_data(tensor):
                    asked.add(tensor)
                    yield Requirement(side, tensor, varies(tensor, tensor not in model.made_up))
            for node in nodes[restated:]:
                if node not in asked and not _reads_same_table(node, sides[1 - side], model):
                    asked.add(node)
                    result = next(tensor for tensor in node.outputs if tensor.name)
                    is_kept = node.op in kept
                    for case in cases_of(node, settings(node, model.graph), ties, is_kept):
                        if not _is_settled(node, result, case, model):
                            yield Requirement(side, result, case)


def _is_settled(node: Node, result: Tensor, case: Case, model: Dependence) -> bool:
    """Whether no input could bring the case about, if a few small sizes do not."""
    if node.op in ("If", "Where", *AXIS_LOOKUPS):
        return all(map(model.is_settled, case.tensors))
    if node.op in LOGICAL:
        return any(map(model.is_settled, case.tensors))
    return (node.op == "Slice" and model.keeps_shape(node)) or model.is_settled(result)


def _is_data(tensor: Tensor) -> bool:
    """A loop's own condition is true whenever its body runs."""
    return tensor.producer is not None or tensor.elem_type != 9 or bool(tensor.shape)


def _bounds(node: Node) -> list[Any] | None:
    """Return what a Clip or a Slice keeps, which opsets state as attributes or as inputs."""
    names = {"Clip": ("min", "max"), "Slice": ("starts", "ends", "axes", "steps")}.get(node.op)
    found: list[Any] = []
    for slot, name in enumerate(names or (), 1):
        value = small_constant(node.input(slot)) if node.input(slot) else node.attrs.get(name, ())
        if value is None:
            return None
        found.append(np.ravel(value).astype(np.float32).tolist())
    return found or None


def _comparisons(nodes: list[Node]) -> Counter[Any]:
    """Equal for nodes that treat equal operands alike, at the same thresholds."""
    return Counter(
        (
            "Equal" in node.op,
            node.op == "Equal",
            *(c.tobytes() for t in node.inputs if (c := small_constant(t)) is not None),
        )
        for node in nodes
        if node.op in COMPARISONS or node.op == "Not"
    )


def _reads_same_table(node: Node, others: list[Node], model: Dependence) -> bool:
    """Whether a lookup's table is computed from the inputs, or is in the other model too."""
    if node.op not in AXIS_LOOKUPS:
        return False
    tables = [stored_value(each.inputs[0]) for each in (node, *others) if each.op == node.op]
    keys = [table and table.content_key() for table in tables]
    return model(node.inputs[0]) != Level.FIXED or (keys[0] is not None and keys[0] in keys[1:])
