"""Indices that are counted out by Range, so that a Gather can say how long its data must be.

A ramp is an integer tensor that falls along no axis. So its first entry is its least, and its last
the greatest, and the last entry of a sum of ramps is the sum of theirs.
"""

from __future__ import annotations

from typing import NamedTuple

from textir.analysis.sizes.algebra import Term, at_least
from textir.analysis.sizes.given import KnownOperands
from textir.operators.traits import VIEWS

#: They leave the entries in their order along each axis.
_KEEPING = ("Identity", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Cast")


class Ramp(NamedTuple):
    """The least and the greatest entry, unless there is none."""

    first: Term
    last: Term


def ramp(given: KnownOperands) -> Ramp | None:
    """Return what a node's int64 output is, if it is a ramp. May raise one of `NOT_KNOWN`."""
    node, facts = given.node, given.facts
    if node.op != "Range" and facts.ramps.keys().isdisjoint(node.inputs):
        return None
    if node.op == "Range":
        start, limit, step = map(facts.whole_number, node.inputs)
        return Ramp(start, limit - 1) if step == 1 else None
    if node.op in _KEEPING or (node.op in VIEWS and sum(d != 1 for d in given.shape(0)) < 2):
        return facts.ramps.get(node.inputs[0])
    if node.op not in ("Add", "Sub", "Mul"):
        return None
    a, b = (facts.ramps.get(t) or Ramp(*[facts.whole_number(t)] * 2) for t in node.inputs)
    if node.op == "Add":
        return Ramp(a.first + b.first, a.last + b.last)
    if node.op == "Sub":
        return Ramp(a.first - b.first, a.last - b.last) if b.first == b.last else None
    rises = at_least(a.first, 0) and at_least(b.first, 0)
    return Ramp(a.first * b.first, a.last * b.last) if rises else None
