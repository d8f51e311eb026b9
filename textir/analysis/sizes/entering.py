"""The type that an input has: a model's, a function's or a subgraph's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textir.analysis.sizes.bodies import handed_in
from textir.analysis.sizes.declared import with_declared
from textir.analysis.sizes.given import fixed
from textir.analysis.sizes.signature import stands_twice
from textir.ir.function import Function
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, ValueType

if TYPE_CHECKING:
    from textir.analysis.sizes.facts import Facts

#: Operators that hand their body one piece of an input at a time.
_MAPS = ("Scan", "SequenceMap")


def input_type(
    facts: Facts, tensor: Tensor, known: ValueType | None, index: int, owner: Node | None
) -> ValueType | None:
    """Return what holds of an input that is declared as `known`. `owner` holds its graph."""
    # Nothing holds what is passed to a function or a body to the shape that it declares.
    is_passed = _is_handed_in(owner, index) if owner else isinstance(facts.root, Function)
    if known and is_passed and not facts.trusting:
        known = known.changed(known.elem_type, None, known.kind)
    if known and known.shape and not facts.trusting:
        vague = known.shape if owner else stands_twice(known.shape)
        known = known.with_shape(fixed(dim) if dim in vague else dim for dim in known.shape)
    known = facts.assumed.get(tensor) or known
    facts.unreliable.values.discard(tensor)
    if owner and is_passed and not facts.unreliable.values.isdisjoint(owner.inputs):
        facts.unreliable.values.add(tensor)
        known = known and known.changed(known.elem_type, None, known.kind)
    if owner and owner.standard_op in _MAPS and (known is None or known.kind == TENSOR):
        given = handed_in(owner, index, facts.types, facts.opset)
        if given and (known is None or known.admits(given)):
            known = with_declared(facts, tensor, given)
    if owner and owner.standard_op == "Loop" and (held := facts.carried.get(tensor)):
        is_stated = known and known.shape is not None and facts.trusts_carried
        known = known if is_stated and owner not in facts.on_trial else held
    return known


def _is_handed_in(owner: Node, index: int) -> bool:
    return owner.standard_op in _MAPS or (owner.standard_op == "Loop" and index >= 2)
