"""What a value's declared type may add to the inferred one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textir.analysis.calls import has_references
from textir.analysis.sizes.algebra import Size, is_unnamed
from textir.analysis.sizes.given import fixed
from textir.analysis.sizes.reading import is_name
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Dim, Shape, ValueType, is_size
from textir.operators.traits import is_custom

if TYPE_CHECKING:
    from textir.analysis.sizes.facts import Facts


def agreeing_declaration(facts: Facts, tensor: Tensor, known: ValueType) -> ValueType | None:
    """Return the declared type, unless it conflicts with the computed one. Note it if so."""
    declared = tensor.value_type
    if declared and not declared.admits(known):
        facts.conflicts[tensor] = known
        return None
    return declared


def with_declared(facts: Facts, tensor: Tensor, known: ValueType | None) -> ValueType | None:
    """Return the inferred type, with what the declared one may add to it."""
    if tensor.writers and not facts.reads_declared:
        return known
    declared = agreeing_declaration(facts, tensor, known) if known else tensor.value_type
    if declared is None:
        return known
    if tensor in facts.unreliable.values:
        declared = declared.changed(declared.elem_type, None, declared.kind)
    elif not facts.trusting:
        shape = None if known else _credible(facts, tensor.producer, declared.shape)
        declared = declared.changed(declared.elem_type, shape, declared.kind)
    if known is None or known.shape is None:
        return declared if declared.elem_type or known is None else known
    if declared.shape is None or not facts.trusting:
        return known
    pairs = list(zip(known.shape, declared.shape, strict=True))
    if hidden := [
        ours
        for ours, theirs in pairs
        if isinstance(ours, Size) and is_unnamed(ours) and is_size(theirs)
    ]:
        facts.narrowed[tensor] = hidden
    return known.with_shape(
        theirs if _says_more(facts, tensor, theirs, ours) else ours for ours, theirs in pairs
    )


def _says_more(facts: Facts, tensor: Tensor, declared: Dim, inferred: Dim) -> bool:
    """A size without a name takes the declared one where it first comes up, and only there."""
    if not is_unnamed(inferred):
        return inferred is None
    if not is_name(declared) or tensor.producer is None:
        return is_size(declared)
    for operand in tensor.producer.inputs:
        entries = facts.symbolic_value(operand)
        if inferred in (facts.shape(operand) or ()) or (
            entries is not None and inferred in entries
        ):
            return False
    return True


def _credible(facts: Facts, node: Node | None, declared: Shape | None) -> Shape | None:
    """Return what an exact edit may take from the declared shape of a value without inference.

    Exporters declare what they saw in one run, and nothing checks that. So it counts only where
    inference lacks a rule, and never where the rule says that the answer depends on the run.
    """
    if declared is None or node is None or node in facts.failures:
        return None
    operands = [facts.types.get(tensor) for tensor in node.inputs if tensor.name]
    if node.callee in facts.calls.functions or any(
        known and known.kind == TENSOR and known.shape is None for known in operands
    ):
        return None
    if is_custom(node):  # the declaration is all that defines its result
        return tuple(map(fixed, declared))
    if None in operands or node.bodies() or has_references(node):
        return None
    return (None,) * len(declared)
