"""Whether two groups of nodes differ only in their weights, and how to spell several layers."""

from __future__ import annotations

import re
from collections.abc import Iterable

from textir.analysis.keyed import grouped
from textir.analysis.numbering import Numbering
from textir.ir.data import TensorData
from textir.ir.dtypes import CODES
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.numbered import spell_numbers
from textir.operators.constants import stored_value

_STRUCTURAL_TYPES = {CODES[name] for name in ("int64", "int32", "bool")}
_SMALL = 16
_INDEX = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])")


def is_structural(data: TensorData) -> bool:
    """Whether a constant is an axis, a shape or the like, rather than a weight."""
    return data.elem_type in _STRUCTURAL_TYPES and data.count <= _SMALL


def stored_source(tensor: Tensor) -> Tensor:
    """Look through the Identity with which the legacy exporter shares equal weights."""
    producer = tensor.producer
    if producer is not None and producer.standard_op == "Identity" and len(producer.inputs) == 1:
        if stored_value(producer.inputs[0]) is not None:
            return producer.inputs[0]
    return tensor


def only_stores(node: Node) -> bool:
    """Whether the node is a way to store a constant, and computes nothing."""
    return (
        node.standard_op in ("Constant", "Identity")
        and len(node.outputs) == 1
        and stored_value(stored_source(node.outputs[0])) is not None
    )


class LayerNumbering(Numbering):
    """A numbering in which all weights are alike."""

    def __init__(self) -> None:
        super().__init__(lambda data: is_structural(data) and data.content_key(), schemas=False)

    def group(self, nodes: Iterable[Node]) -> int:
        """Of some nodes of one graph, given in its order."""
        return self.fragment(nodes).number


def spell_names(names: Iterable[str]) -> str:
    """Join names that differ in one number: "layers.1-29", or "layers.0,2-5.mlp"."""
    split = map(_INDEX.split, dict.fromkeys(names))  # the numbers stand at the odd places
    stacks = grouped(split, lambda pieces: tuple(pieces[::2]))
    spelled = []
    for stack in stacks.values():
        varying = [at for at, column in enumerate(zip(*stack, strict=True)) if len(set(column)) > 1]
        if not varying:
            spelled.append("".join(stack[0]))
            continue
        at = varying[-1]
        numbers: dict[tuple[str, str], list[int]] = {}
        for pieces in stack:
            around = "".join(pieces[:at]), "".join(pieces[at + 1 :])
            numbers.setdefault(around, []).append(int(pieces[at]))
        spelled += [start + spell_numbers(found) + end for (start, end), found in numbers.items()]
    return ", ".join(spelled)
