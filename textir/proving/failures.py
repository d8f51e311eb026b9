"""Where the new model may fail on inputs that the old one takes, though the formulas agree."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import chain

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import size_of_atom
from textir.analysis.sizes.demands import AT_LEAST, BROADCASTS, Demand
from textir.errors import clip
from textir.ir.node import Node
from textir.operators.schemas import domain_of, find_schema
from textir.operators.traits import DESCRIPTIONS, qualified_op
from textir.proving.node_view import DEFINITIONS
from textir.proving.normalizer import Normalizer
from textir.proving.opaque import operator_meaning
from textir.proving.places import UnprovedPlaces
from textir.proving.proof import Assumption, Unproved


def _demands(model: Normalizer) -> Iterator[tuple[Node, Demand]]:
    own = ((node, demand) for node, demands in model.demands.items() for demand in demands)
    seen = set()
    for node, demand in chain(model.sizes.demands_of(model.steps), own):
        if (key := (demand, model.guards(node))) not in seen:
            seen.add(key)
            if not demand.holds():
                yield node, demand.simplified()


def _taken_for_granted(model: Normalizer) -> set[Hashable]:
    """Nodes that are alike do alike also where sizes are not ordinary."""
    sizes = model.sizes
    return {
        (
            demand,
            operator_meaning(node, sizes.opsets),
            *map(sizes.dims, (*node.inputs, *node.outputs)),
        )
        for node, demand in sizes.demands_of(model.steps)
        if not demand.is_enforced
    }


def _follows(demand: Demand, known: Demand) -> bool:
    if known.kind is AT_LEAST:
        return demand.kind is AT_LEAST and algebra.at_least(
            demand.left - demand.right, known.left - known.right
        )
    if {demand.left, demand.right} == {known.left, known.right}:
        return demand.kind is known.kind or known.kind is not BROADCASTS
    return False


def _broadcast_already(demand: Demand, known: list[Demand]) -> bool:
    """A dim that came from broadcasting fits each of those that it came from."""
    if demand.kind is not BROADCASTS:
        return False
    left, right = (algebra.operands_of("broadcast", side) for side in demand[1:3])
    if set(left) <= set(right) or set(right) <= set(left):
        return True
    pairs = [demand._replace(left=a, right=b) for a in left for b in right if a != b]
    return len(left) + len(right) > 2 and all(any(_follows(p, k) for k in known) for p in pairs)


def _holds_unless_empty(demand: Demand) -> bool:
    at_least_one = {atom: size_of_atom(atom) + 1 for atom in demand.variables}
    return bool(demand.holds(at_least_one))


def new_failures(places: UnprovedPlaces) -> Iterator[Unproved]:
    """Yield what only the new model refuses. Note where the proof takes sizes to be ordinary."""
    old, new, arithmetic = places.old, places.new, places.old.arithmetic
    ours = [(old.guards(node), demand) for node, demand in _demands(old) if demand.is_enforced]
    if _taken_for_granted(old) != _taken_for_granted(new):
        arithmetic.rely(Assumption.ORDINARY_SIZES, "sizes")
    told = set()
    for node, demand in _demands(new):
        if not demand.is_enforced or demand in told:
            continue
        around = new.guards(node)
        known = [d for guards, d in ours if guards <= around]
        if any(_follows(demand, d) for d in known) or _broadcast_already(demand, known):
            continue
        if _holds_unless_empty(demand):
            arithmetic.rely(Assumption.ORDINARY_SIZES, demand)
            continue
        told.add(demand)
        reason = f"only in the new model, {demand}"
        if algebra.is_unnamed(demand.left) or algebra.is_unnamed(demand.right):
            reason = "on some data, only the new model may fail here"
        yield places.unproved_node(node, reason)
    refused = {node.op for node in old.sizes.failures}
    for node, failure in new.sizes.failures.items():
        if node.op not in refused:
            yield places.unproved_node(node, f"it is not valid: {failure}")
    # No runtime loads a model with an operator that it lacks, even where nothing reads the result.
    used = {node.callee for node in old.steps}
    for node in new.steps if places.are_none else ():
        if node.callee not in used and not _is_defined(node, new.sizes.opsets):
            used.add(node.callee)
            yield places.unproved_node(node, f"only the new model needs {clip(node.op)}")


def _is_defined(node: Node, opsets: Mapping[str, int]) -> bool:
    domain = domain_of(node)
    is_listed = qualified_op(node) in DESCRIPTIONS or qualified_op(node) in DEFINITIONS
    return is_listed or find_schema(node.op, domain, opsets.get(domain)) is not None
