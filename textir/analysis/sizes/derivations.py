"""What each declared type rests on, so that an edit can tell which ones it has outdated."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from textir.analysis.numbering import attributes_key
from textir.analysis.sizes.algebra import is_unnamed
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.inference import is_small
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import Shape, ValueType


class Derivation(NamedTuple):
    """How a value came about, in terms that compare across edits and across copies of a model."""

    inferred: ValueType | None  # without a look at its own declaration
    callee: tuple[str, str, str]
    shapes: tuple[Shape | None, ...]  # of the operands
    settings: Hashable  # the attributes, and the operands' values where those could be sizes


class DerivationTable(dict[Tensor, Derivation]):
    """Watches inference. `on_change` is told of a value whose derivation is not what it was."""

    on_change: Callable[[Tensor, Derivation, Derivation], None] | None = None

    def see(
        self,
        facts: Facts,
        node: Node,
        operands: Sequence[Tensor],
        tensor: Tensor,
        inferred: ValueType | None,
    ) -> None:
        if tensor.value_type is None:
            self.pop(tensor, None)
            return
        if node in facts.failures:
            return  # the edit that mends the node will be compared with the state before
        contents = tuple([_sizes_in(operand, facts) for operand in operands])
        new = Derivation(
            inferred and facts.as_declared(inferred),
            node.callee,
            tuple([_named(facts.shape(operand)) for operand in operands]),
            (None if node.bodies() else attributes_key(node), contents),
        )
        old, self[tensor] = self.get(tensor), new
        if self.on_change and old is not None and old != new:
            self.on_change(tensor, old, new)


def _named(shape: Shape | None) -> Shape | None:
    return shape and tuple([None if is_unnamed(dim) else dim for dim in shape])


def _sizes_in(operand: Tensor, facts: Facts) -> Hashable:
    entries = facts.symbolic_value(operand)
    return short_list(operand, facts) if entries is None else _named(tuple(entries.flat))


def short_list(operand: Tensor, facts: Facts) -> Hashable:
    """Return a key of the content of a value that could be sizes, axes or scales."""
    data = facts.values.get(operand)
    is_short = data and len(data.dims) <= 1 and data.count <= 16 and is_small(data)
    return data.content_key() if data and is_short else None
