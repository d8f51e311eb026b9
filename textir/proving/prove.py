"""From two models to a proof."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np

from textir.analysis.numbering import Numbering
from textir.errors import Error, quoted
from textir.ir.graph import Graph
from textir.ir.order import CycleError
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_constants, bulk_allocation
from textir.operators.constants import stored_value
from textir.proving.alignment import Alignment
from textir.proving.arithmetic import Calculus
from textir.proving.atoms import Atoms, OutOfTime
from textir.proving.bypasses import bypassed
from textir.proving.constants import Unreadable, is_unknown
from textir.proving.failures import new_failures
from textir.proving.normalizer import Normalizer
from textir.proving.places import UnprovedPlaces
from textir.proving.pointwise import holds_all
from textir.proving.proof import Proof, Unproved
from textir.proving.rounding import differ_in_precision, is_coarser, rounded_masks
from textir.proving.sizes import ModelSizes, NoCommonInput, both_sizes
from textir.runtime.evaluate import Evaluator

#: An attempt is given up after this much CPU time, and as much again for so many stored values.
SECONDS, _VALUES = 20.0, 10**8


def prove(aligned: Alignment, seconds: float = SECONDS, finds_places: bool = True) -> Proof:
    """Try to prove that each output of the old model equals its partner, for all inputs.

    Without `finds_places`, it is enough to know whether they are `proved`, which is quicker.
    """
    weights = (all_constants(graph) for graph in (aligned.old, aligned.new))
    seconds *= 1 + max(sum(c.data.count for c in each) for each in weights) // _VALUES
    deadline = time.process_time() + seconds
    try:
        with bulk_allocation(), np.errstate(all="ignore"):
            proof = _to_the_bit(aligned) or _by_normal_forms(aligned, deadline, finds_places)
    except OutOfTime:
        return Proof(reason=f"it would take more than {seconds:g} seconds")
    except NoCommonInput as refusal:
        return Proof(reason=f"no value of {quoted(str(refusal))} fits both models")
    except Unreadable as fault:
        return Proof(reason=f"a tensor cannot be read: {fault}")
    except (Error, CycleError) as error:
        return Proof(reason=str(error))
    except (RecursionError, OverflowError):
        return Proof(reason="a formula grew too large")
    if others := list(_of_the_ends(aligned)):
        proof.unproved += others
        proof.proved = proof.but_for_precision = proof.to_the_bit = False
    return proof


def _of_the_ends(aligned: Alignment) -> Iterator[Unproved]:
    for ours, theirs in aligned.inputs.items():
        if isinstance(ours, Constant) and isinstance(theirs, Constant):
            if ours.data.content_key() != theirs.data.content_key():
                yield Unproved("", ours.name, reason="its default changed")
    for tensor in aligned.old.outputs:
        if tensor not in aligned.outputs:
            yield Unproved("", tensor.name, reason="the new model lacks this output")


def _to_the_bit(aligned: Alignment) -> Proof | None:
    """Return a proof if both models are the same expressions, with no new node beside them."""
    if any(a.value_type is None or not _share_values(a, b) for a, b in aligned.inputs.items()):
        return None
    known = {node.op for node in aligned.old.nodes} | {"Constant", "Identity"}
    if not known.issuperset(node.op for node in aligned.new.nodes):
        return None
    if any(is_unknown(c.data) for g in (aligned.old, aligned.new) for c in all_constants(g)):
        return None  # two files of one name need not hold the same weights
    numbering = Numbering()
    numbering.add(aligned.old, {ours: ours for ours in aligned.inputs})
    numbering.add(aligned.new, {theirs: ours for ours, theirs in aligned.inputs.items()})
    if any(numbering.value(a) != numbering.value(b) for a, b in aligned.outputs.items()):
        return None
    old = {numbering.value(tensor): tensor for tensor in _computed(aligned.old)}
    equal = {tensor: old.get(numbering.value(tensor)) for tensor in _computed(aligned.new)}
    found = {theirs: ours for theirs, ours in equal.items() if ours is not None}
    return Proof(True, to_the_bit=True, equal=found) if len(found) == len(equal) else None


def _share_values(ours: Tensor, theirs: Tensor) -> bool:
    a, b = ours.value_type, theirs.value_type
    return bool(a and b and a.elem_type == b.elem_type and a.admits(b))


def _computed(graph: Graph) -> list[Tensor]:
    made = (t for node in graph.nodes for t in node.outputs if t.name and not stored_value(t))
    return [*made, *(tensor for tensor in true_inputs(graph) if not isinstance(tensor, Constant))]


def _by_normal_forms(aligned: Alignment, deadline: float, finds_places: bool) -> Proof:
    sizes, folder = both_sizes(aligned), Evaluator()
    places = _attempt(aligned, sizes, Calculus(Atoms(deadline)), folder)
    if not (places.are_none or finds_places):
        return Proof()
    is_turned = False
    if not places.are_none and differ_in_precision(aligned.old, aligned.new):
        # The more precise model comes first, as it tells which Clips the ranges stand for.
        if is_turned := is_coarser(aligned.old, aligned.new):
            aligned, sizes = aligned.reversed(), sizes[::-1]
        places = _attempt(aligned, sizes, Calculus(Atoms(deadline), True), folder)
    unproved = places.found()
    unproved = places.without_integers(places.turn_back(unproved) if is_turned else unproved)
    unproved += new_failures(places)
    arithmetic = places.old.arithmetic
    return Proof(
        proved=not (unproved or arithmetic.ignores_rounding),
        but_for_precision=arithmetic.ignores_rounding and not unproved,
        unproved=unproved,
        assumptions=arithmetic.assumptions,
        ignores_rounding=arithmetic.ignores_rounding,
        equal=places.equal,
    )


def _attempt(
    aligned: Alignment,
    sizes: tuple[ModelSizes, ModelSizes],
    arithmetic: Calculus,
    folder: Evaluator,
) -> UnprovedPlaces:
    old, new = (Normalizer(each, arithmetic, folder) for each in sizes)
    for each in sizes:
        each.renamed = {}
    for place, tensor in enumerate(true_inputs(aligned.old)):
        if tensor in aligned.inputs or not isinstance(tensor, Constant):
            twin = aligned.inputs.get(tensor, tensor)
            ours, theirs = tensor.elem_type, twin.elem_type
            held_by = theirs if ours and theirs and holds_all(ours, theirs) else ours
            old.leaf(tensor, ("input", place), held_by)
            if twin is not tensor:
                new.leaf(twin, ("input", place), held_by)
    for masks in rounded_masks(aligned) if arithmetic.ignores_rounding else ():
        old.take_as_mask(masks[0])
        new.take_as_mask(masks[1])
    old.run()
    arithmetic.atoms.first_new = len(arithmetic.atoms.items)
    new.run()
    for assumption in bypassed(old) | bypassed(new):
        arithmetic.rely(assumption, object())
    return UnprovedPlaces(aligned, old, new)
