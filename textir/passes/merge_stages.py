"""What `merge` does for the stages of one model, so that they are as before it was split."""

from __future__ import annotations

import re

from textir.analysis.layers.caches import stem
from textir.ir.graph import Graph
from textir.ir.rewiring import pinned_values, redirect_readers, true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import defined


def common_ends(front: Graph, back: Graph) -> list[str]:
    """Return the inputs of `back` that are ends of `front`, provided that one is an output."""
    outputs, inputs = ({t.name for t in ends} for ends in (front.outputs, true_inputs(front)))
    taken = [tensor.name for tensor in true_inputs(back) if tensor.name in outputs | inputs]
    return [] if outputs.isdisjoint(taken) else taken


def share_weights(front: Graph, back: Graph) -> None:
    """A weight that both parts took along, such as a tied embedding, is one again."""
    ours = {tensor.name: tensor for tensor in defined(front) if isinstance(tensor, Constant)}
    ends = {*front.inputs, *back.inputs, *pinned_values(back)}
    for tensor in [each for each in defined(back) if each.name in ours and each not in ends]:
        twin = ours[tensor.name]
        if (
            isinstance(tensor, Constant)
            and twin not in ends
            and tensor.data.content_key() == twin.data.content_key()
        ):
            redirect_readers(tensor, twin)
            back.initializers.pop(tensor, None)


def places_in_families(one: list[Tensor], other: list[Tensor]) -> dict[str, int]:
    """Return a place for each name, at which the numbered ones that both have stand together."""
    shared = {*map(stem, one)} & {*map(stem, other)}
    ends = [*{tensor.name: tensor for tensor in (*one, *other)}.values()]
    is_numbered = {t: stem(t) in shared and bool(stem(t)[1:]) for t in ends}
    numbered = [tensor for tensor in ends if is_numbered[tensor]]
    kinds = [*dict.fromkeys(map(stem, numbered))]

    def number(tensor: Tensor) -> list[tuple[int, str]]:
        return [(len(digits), digits) for digits in re.findall("[0-9]+", tensor.name)]

    # Some exporters list all keys and then all values, and others go layer by layer.
    parts = ([number(t) for t in part if is_numbered.get(t)] for part in (one, other))
    is_by_layer = all(numbers == sorted(numbers) for numbers in parts)
    ordered = sorted(numbered, key=number)
    ordered = ordered if is_by_layer else sorted(ordered, key=lambda t: kinds.index(stem(t)))
    first = ends.index(numbered[0]) if numbered else 0
    ends = [*ends[:first], *ordered, *(t for t in ends[first:] if not is_numbered[t])]
    return {tensor.name: place for place, tensor in enumerate(ends)}
