"""Changing a node so that it needs fewer nodes before it, with the same result to the bit."""

from __future__ import annotations

from collections.abc import Callable

from textir.analysis.sizes.entries import is_static
from textir.analysis.sizes.facts import Facts
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.operators.traits import VIEWS
from textir.rewriting.rule import Rule, Site


class Peephole(Rule):
    """Tries `change` on the well-formed nodes of some operators."""

    def __init__(
        self, change: Callable[[Node, Facts, Site], bool], *operators: str, reach: int = 1
    ) -> None:
        self.operators, self.reach, self._change = operators, reach, change

    def apply(self, node: Node, site: Site) -> bool:
        facts = site.driver.facts
        if node.input(0) is None or node in facts.failures:
            return False
        return self._change(node, facts, site)


def _second_operand(node: Node, facts: Facts) -> Array | None:
    given = node.input(1)
    return None if given is None else facts.symbolic_value(given)


def _constant_target(node: Node, facts: Facts, site: Site) -> bool:
    """A computed target can say "as before" with 0, and "the rest" with -1."""
    entries, before = _second_operand(node, facts), facts.shape(node.inputs[0]) or ()
    if entries is None or entries.ndim != 1 or is_static(entries):
        return False
    target = entries.tolist()
    if node.attrs.get("allowzero") and 0 in target:
        return False
    for index, entry in enumerate(target[: len(before)]):
        if isinstance(entry, str) and entry == before[index]:
            target[index] = 0
    unknown = [index for index, entry in enumerate(target) if isinstance(entry, str)]
    if unknown:
        # Beside a size that may be zero, -1 has no single answer.
        if len(unknown) > 1 or any(entry <= 0 for entry in target if isinstance(entry, int)):
            return False
        target[unknown[0]] = -1
    node.inputs[1] = site.integers(f"{node.outputs[0].name}_shape", target)
    if node.attrs.get("allowzero"):
        del node.attrs["allowzero"]
    return True


def _skip_view(node: Node, facts: Facts, site: Site) -> bool:
    """A Reshape that copies no dim does not care what shape its input was given before."""
    inner, target = facts.producer(node.inputs[0]), _second_operand(node, facts)
    if inner is None or inner.standard_op not in VIEWS or inner.input(0) is None:
        return False
    if target is None or not is_static(target) or 0 in target.reshape(-1).tolist():
        return False
    node.inputs[0] = inner.inputs[0]
    return True


def _join_transposes(node: Node, facts: Facts, site: Site) -> bool:
    inner = facts.producer(node.inputs[0])
    if inner is None or inner.standard_op != "Transpose" or inner.input(0) is None:
        return False
    first, second = inner.attrs.get("perm"), node.attrs.get("perm")
    if not (isinstance(first, list) and isinstance(second, list)):
        return False
    if not sorted(first) == sorted(second) == list(range(len(first))):
        return False
    node.attrs["perm"], node.inputs[0] = [first[axis] for axis in second], inner.inputs[0]
    return True


def _new_axes(node: Node, facts: Facts) -> list[int] | None:
    """Return an Unsqueeze's axes, counted from the front."""
    entries, shape = _second_operand(node, facts), facts.shape(node.outputs[0])
    axes = node.attrs.get("axes") if entries is None else entries.reshape(-1).tolist()
    if not isinstance(axes, list) or not all(type(axis) is int for axis in axes):
        return None
    if shape:
        return [axis % len(shape) for axis in axes]
    return axes if all(axis >= 0 for axis in axes) else None


def _join_unsqueezes(node: Node, facts: Facts, site: Site) -> bool:
    inner = facts.producer(node.inputs[0])
    if inner is None or inner.standard_op != "Unsqueeze" or len(node.inputs[0].readers) > 1:
        return False
    first, second = _new_axes(inner, facts), _new_axes(node, facts)
    if first is None or second is None or inner in facts.failures:
        return False
    for axis in sorted(second):
        first = [other + (other >= axis) for other in first]
    axes = sorted(first + second)
    node.inputs[0] = inner.inputs[0]
    if node.input(1) is None:
        node.attrs["axes"] = axes
    else:
        node.inputs[1] = site.integers(f"{node.outputs[0].name}_axes", axes)
    return True


PEEPHOLE_RULES = [
    Peephole(_constant_target, "Reshape"),  # first, since only then can a view be skipped
    Peephole(_skip_view, "Reshape"),
    Peephole(_join_transposes, "Transpose"),
    Peephole(_join_unsqueezes, "Unsqueeze"),
]
