"""What `merge` does for the stages of one model, so that they are as before it was split."""

from __future__ import annotations

from collections.abc import Sequence

from textir.analysis.layers.caches import numbers, stem
from textir.analysis.numbering import operator_key
from textir.ir.graph import Graph
from textir.ir.rewiring import discard, pinned_values, redirect_readers, true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import defined
from textir.operators.traits import is_random


def common_ends(front: Graph, back: Graph) -> list[str]:
    """Return the inputs of `back` that are ends of `front`, provided that one is an output."""
    outputs, inputs = ({t.name for t in ends} for ends in (front.outputs, true_inputs(front)))
    taken = [tensor.name for tensor in true_inputs(back) if tensor.name in outputs | inputs]
    return [] if outputs.isdisjoint(taken) else taken


def share_copies(front: Graph, back: Graph) -> None:
    """What both stages took along, such as a tied embedding or the making of a mask, is one again.

    Their ends must be connected already.
    """
    ends = {*front.inputs, *back.inputs, *pinned_values(back)}
    ours = {tensor.name: tensor for tensor in defined(front) if tensor not in ends}
    copies = {t: ours[t.name] for t in defined(back) if t.name in ours and t not in ends}
    gone: set[Tensor] = set()
    for copy, twin in copies.items():
        if isinstance(copy, Constant) and isinstance(twin, Constant):
            if copy.data.content_key() == twin.data.content_key():
                redirect_readers(copy, twin)
                back.initializers.pop(copy, None)
                gone.add(copy)
    for node in back.nodes:
        twins = [copies.get(tensor) for tensor in node.outputs]
        other = twins[0].producer if twins and twins[0] else None
        if other and _are_same([*other.inputs, *other.outputs], [*node.inputs, *twins]):
            if operator_key(other) == operator_key(node) and not is_random(node, back.opset):
                gone.update(node.outputs)
                for copy in node.outputs:
                    redirect_readers(copy, copies[copy])
                discard(node)
    back.nodes = [node for node in back.nodes if node.outputs or node.inputs]
    back.declared["value_info"] = [e for e in back.declared["value_info"] if e.tensor not in gone]


def _are_same(ones: Sequence[Tensor], others: Sequence[Tensor | None]) -> bool:
    """Values are equal if their names are, which is too little here."""
    return [*map(id, ones)] == [*map(id, others)]


def in_families(ends: list[Tensor], one: list[Tensor], other: list[Tensor]) -> list[Tensor]:
    """Order ends as in two lists, but so that the numbered ones that both have stand together."""
    named = {tensor.name: tensor for tensor in ends}
    one, other = ([named[t.name] for t in part if t.name in named] for part in (one, other))
    ends, both = [*dict.fromkeys([*one, *other, *ends])], set(one) & set(other)
    one, other = ([tensor for tensor in part if tensor not in both] for part in (one, other))
    shared = {*map(stem, [*one, *both])} & {*map(stem, other)}
    is_numbered = {t: stem(t) in shared and bool(stem(t)[1:]) for t in ends}
    numbered = [tensor for tensor in ends if is_numbered[tensor]]
    kinds = [*dict.fromkeys(map(stem, numbered))]

    def number(tensor: Tensor) -> list[tuple[int, str]]:
        return [(len(digits), digits) for digits in numbers(tensor)]

    # Some exporters list all keys and then all values, and others go layer by layer.
    parts = ([number(t) for t in part if is_numbered.get(t)] for part in (one, other))
    is_by_layer = all(part == sorted(part) for part in parts)
    ordered = sorted(numbered, key=number)
    ordered = ordered if is_by_layer else sorted(ordered, key=lambda t: kinds.index(stem(t)))
    first = ends.index(numbered[0]) if numbered else 0
    return [*ends[:first], *ordered, *(t for t in ends[first:] if not is_numbered[t])]
