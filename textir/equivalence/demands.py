"""What the trials must show of the nodes at an unproved place, before the models can agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from textir.analysis.boundary_values import AXIS_LOOKUPS, small_constant
from textir.analysis.dependence import Dependence, Level
from textir.analysis.numbering import attribute_key
from textir.equivalence.cases import Case, cases_of, is_count, reads_rows, varies
from textir.equivalence.places import PlaceModels
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads, with_nested
from textir.operators.constants import stored_value
from textir.operators.schemas import schema_attributes
from textir.operators.traits import COMPARISONS, LOGICAL

#: Attributes that act on every element in every run, and that can say one thing in several ways.
_LAYOUT_ATTRIBUTES = {
    *("axis", "axes", "perm", "keepdims", "allowzero", "pads", "auto_pad", "strides", "dilations"),
    *("kernel_shape", "transA", "transB", "to", "split", "num_outputs", "equation", "start", "end"),
}


class Requirement(NamedTuple):
    """A case that must be seen in the old model (side 0) or the new, for the sake of a value."""

    side: int
    tensor: Tensor
    case: Case


def _settings(node: Node, model: Graph) -> dict[str, Any]:
    known = schema_attributes(node, model) or {}
    return {name: default for name, (_, default) in known.items()} | node.attrs


def demands(
    place: PlaceModels,
    models: tuple[Dependence, Dependence],
    rows: Mapping[Node, list[int]],
    forests: Container[Node],
) -> Iterator[Requirement]:
    """Of some tables only the changed `rows` count. The `forests` are followed elsewhere."""
    old, new = sides = [with_nested(nodes) for nodes in place.nodes]
    ties = _comparisons(old) != _comparisons(new)
    kept = {node.op for node in old} & {node.op for node in new}
    settled = {node.op for node in old + new if node in rows or node in forests}
    for side, (model, nodes) in enumerate(zip(models, sides, strict=True)):
        read = (tensor for node in nodes for tensor in reads(node))
        for tensor in dict.fromkeys((place.ends[side], *read)):
            if model(tensor) == Level.DATA and _is_data(tensor) and not _flags_masked_rows(tensor):
                yield Requirement(side, tensor, varies(tensor, tensor not in model.made_up))
        for node in nodes:
            if node in rows:
                yield Requirement(side, node.outputs[0], reads_rows(node, rows[node]))
            if node.op in settled or _reads_same_table(node, sides[1 - side], model):
                continue
            result = next(tensor for tensor in node.outputs if tensor.name)
            if any(map(_flags_masked_rows, (result, *node.inputs[:1]))):
                continue
            known, counts = _settings(node, model.graph), is_count(result, model)
            for case in cases_of(node, known, ties, node.op in kept, counts):
                if not _is_settled(node, result, case, model):
                    yield Requirement(side, result, case)


def changed_attributes(
    place: PlaceModels, models: tuple[Dependence, Dependence]
) -> Iterator[tuple[str, bool]]:
    """Yield those of the last node that may lie idle in a run, and whether each is a float."""
    a, b = (nodes[-1] if nodes else None for nodes in place.nodes)
    if a and b and a.callee == b.callee:
        ours, theirs = _settings(a, models[0].graph), _settings(b, models[1].graph)
        for name in sorted(ours.keys() & theirs.keys() - _LAYOUT_ATTRIBUTES):
            if len({attribute_key(name, each[name], lambda _: 0) for each in (ours, theirs)}) > 1:
                yield name, isinstance(ours[name], float)


def _is_settled(node: Node, result: Tensor, case: Case, model: Dependence) -> bool:
    """Whether no input could bring the case about, if a few small sizes do not."""
    if node.op in ("If", "Where", *AXIS_LOOKUPS):
        return all(map(model.is_settled, case.tensors))
    if node.op in LOGICAL:
        return any(map(model.is_settled, case.tensors))
    if node.op == "Cast":
        return model(result) == Level.FIXED
    return (node.op == "Slice" and model.keeps_shape(node)) or model.is_settled(result)


def _flags_masked_rows(tensor: Tensor) -> bool:
    """Only a wholly masked row makes a softmax NaN, and that has a trial of its own."""
    node = tensor.producer
    source = node and node.op == "IsNaN" and node.inputs[0].producer
    return isinstance(source, Node) and source.op == "Softmax"


def _is_data(tensor: Tensor) -> bool:
    """A loop's own condition is true whenever its body runs."""
    return tensor.producer is not None or tensor.elem_type != 9 or bool(tensor.shape)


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
