"""The shapes that hold in every turn of a Loop, found by induction over what it carries."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textir.analysis.sizes.declared import with_declared
from textir.analysis.sizes.given import in_common
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, ValueType

if TYPE_CHECKING:
    from textir.analysis.sizes.facts import Facts

#: Each round gathers the body once more, and does so for the Loops within it too.
_MAX_ROUNDS, _MAX_NESTING = 6, 2


def carried_types(facts: Facts, loop: Node, body: Graph) -> dict[Tensor, ValueType]:
    """Return the types of a body's carried inputs, with the dims that each turn gives back.

    ONNX gives such a value no shape, and nothing holds it to the one that the body declares.
    """
    carried = [*zip(body.inputs[2:], loop.inputs[2:], body.outputs[1:], strict=False)]
    held = {fed: _first_turn(facts, fed, first) for fed, first, _ in carried}
    for _ in range(_MAX_ROUNDS if len(facts.on_trial) < _MAX_NESTING else 0):
        if all(known.shape is None for known in held.values()):
            break
        trial = facts.trial(loop)
        trial.carried = tried = held.copy()
        trial.gather(body, loop)
        held = {
            f: _ranked(facts, f, in_common(tried[f], trial.shape(last))) for f, _, last in carried
        }
        if all(known == tried[fed] for fed, known in held.items()):
            return held
    return {fed: _ranked(facts, fed, in_common(known, None)) for fed, known in held.items()}


def _first_turn(facts: Facts, fed: Tensor, first: Tensor) -> ValueType:
    known, declared = facts.types.get(first), fed.value_type
    if known is None or (declared and not declared.admits(known)):
        known = declared and in_common(declared, None)
    elif facts.trusting:
        known = with_declared(facts, fed, known)
    if known is None or known.kind != TENSOR:
        return in_common(known or ValueType(0, None), None)
    return _ranked(facts, fed, known)


def _ranked(facts: Facts, fed: Tensor, known: ValueType) -> ValueType:
    """Where no shape is found, the declared rank is all that there is to go by."""
    if facts.trusting and known.shape is None and fed.shape is not None:
        return known.with_shape(None for _ in fed.shape)
    return known


def may_resize(facts: Facts, fed: Tensor) -> bool:
    """Whether an input of a Loop's body may have another shape in the next turn."""
    known = facts.carried.get(fed)
    return known is not None and (known.shape is None or None in known.shape)
