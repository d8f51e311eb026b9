"""Recognising a node whose output is, to the bit and for every input, some earlier value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.inference import is_small
from textir.analysis.sizes.layout_rules import slice_bounds
from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import CASTS, COMMUTATIVE, VIEWS
from textir.rewriting.merging import replace_node
from textir.rewriting.peepholes import Peephole
from textir.rewriting.rule import Rule, Site

#: Returns an earlier value that can stand for the node's first output.
Finder = Callable[[Node, Facts], Tensor | None]
NO_OP_RULES: list[Rule] = []
_MAX_VIEWS = 8


def _rule(*operators: str, reach: int = 1) -> Callable[[Finder], Finder]:
    def register(finder: Finder) -> Finder:
        NO_OP_RULES.append(Peephole(partial(_bypass, finder), *operators, reach=reach))
        return finder

    return register


def _bypass(find: Finder, node: Node, facts: Facts, site: Site) -> bool:
    """Remove a node for whose first output `find` has an earlier value."""
    if any(t.readers or t in site.driver.pinned for t in node.outputs[1:] if t.name):
        return False
    equal = find(node, facts)
    return equal is not None and replace_node(node, [equal], site)


def _same_shape(one: Tensor, other: Tensor, facts: Facts) -> bool:
    shape = facts.shape(one)
    return shape is not None and shape == facts.shape(other)


def _small_array(tensor: Tensor | None, facts: Facts) -> Array | None:
    data = None if tensor is None else facts.values.get(tensor)
    return data.array() if data and is_small(data) and data.elem_type != dtypes.STRING else None


def _input_if(condition: object, node: Node) -> Tensor | None:
    return node.inputs[0] if condition else None


@_rule("Identity", "Concat", "Sum", "Max", "Min", "Split")
def _alone(node: Node, facts: Facts) -> Tensor | None:
    return _input_if(len(node.outputs if node.op == "Split" else node.inputs) == 1, node)


@_rule(*VIEWS - {"Identity"}, reach=_MAX_VIEWS)
def _back_to_a_shape(node: Node, facts: Facts) -> Tensor | None:
    """Return the earliest value of the same shape in a run of views."""
    source, found = node.inputs[0], None
    for _ in range(_MAX_VIEWS):
        found = source if _same_shape(source, node.outputs[0], facts) else found
        producer = facts.producer(source)
        if producer is None or producer.standard_op not in VIEWS or not producer.inputs:
            break
        source = producer.inputs[0]
    return found


@_rule("Expand", "Tile")
def _grows_nothing(node: Node, facts: Facts) -> Tensor | None:
    return _input_if(_same_shape(node.inputs[0], node.outputs[0], facts), node)


@_rule(*CASTS)
def _same_type(node: Node, facts: Facts) -> Tensor | None:
    source, result = facts.types.get(node.inputs[0]), facts.types.get(node.outputs[0])
    element = dtypes.ELEMENT_TYPES.get(source.elem_type) if source else None
    # A cast to an 8-bit float may saturate infinities, even from that same type.
    saturates = element is None or (element.is_float and element.bits <= 8)
    return _input_if(source and result and source[0] == result[0] and not saturates, node)


@_rule("Slice")
def _takes_all(node: Node, facts: Facts) -> Tensor | None:
    if not _same_shape(node.inputs[0], node.outputs[0], facts):
        return None
    bounds = slice_bounds(node, [facts.symbolic_value(tensor) for tensor in node.inputs])
    return _input_if(bounds is not None and all(step == 1 for *_, step in bounds), node)


@_rule("Pad")
def _pads_nothing(node: Node, facts: Facts) -> Tensor | None:
    pads = node.attrs.get("pads") if facts.opset < 11 else _small_array(node.input(1), facts)
    return _input_if(pads is not None and not np.any(pads), node)


@_rule("Dropout")
def _not_training(node: Node, facts: Facts) -> Tensor | None:
    """One that may train is random, and no rule is tried on a random node."""
    return node.inputs[0]


@_rule("Transpose")
def _keeps_order(node: Node, facts: Facts) -> Tensor | None:
    order = node.attrs.get("perm")
    return _input_if(order is not None and list(order) == sorted(order), node)


@_rule("Not")
def _twice(node: Node, facts: Facts) -> Tensor | None:
    inner = facts.producer(node.inputs[0])
    return inner.input(0) if inner and inner.standard_op == node.op else None


@_rule("Where")
def _fixed_choice(node: Node, facts: Facts) -> Tensor | None:
    condition = _small_array(node.inputs[0], facts)
    if condition is None or condition.any() != condition.all():
        return None
    chosen = node.input(1 if condition.all() else 2)
    return chosen if chosen and _same_shape(chosen, node.outputs[0], facts) else None


def _is_neutral(op: str, values: Array) -> bool:
    """Whether these values, as an operand of `op`, leave the other one as it is."""
    if op in ("Mul", "Div", "And"):
        return bool((values == 1).all())
    if values.dtype.kind in "iub":
        return not values.any()
    # -0.0 + 0.0 is 0.0, so only adding -0.0 or subtracting 0.0 changes no float.
    wide = values.astype(np.float64)
    return bool(((wide == 0) & (np.signbit(wide) == (op == "Add"))).all())


@_rule("Add", "Sub", "Mul", "Div", "And", "Or")
def _neutral_operand(node: Node, facts: Facts) -> Tensor | None:
    if len(node.inputs) != 2 or facts.opset < 7:
        return None
    for kept, other in (node.inputs, node.inputs[::-1])[: 2 if node.op in COMMUTATIVE else 1]:
        values = _small_array(other, facts)
        if values is not None and _is_neutral(node.op, values):
            if not values.ndim or _same_shape(kept, node.outputs[0], facts):
                return kept
    return None
