"""From two models to a proof."""

from __future__ import annotations

from textir.analysis.numbering import Numbering
from textir.proving.alignment import Alignment
from textir.proving.proof import Proof, Unproved

#: An attempt is given up after this long.
SECONDS = 20.0


def prove(aligned: Alignment, seconds: float = SECONDS) -> Proof:
    """Try to prove that each output of the old model equals its partner. Nothing is run."""
    numbering = Numbering()
    numbering.add(aligned.old, {ours: ours for ours in aligned.inputs})
    numbering.add(aligned.new, {theirs: ours for ours, theirs in aligned.inputs.items()})
    unproved = [
        Unproved("", ours.name, ours, theirs, aligned.old.nodes[:], aligned.new.nodes[:])
        for ours, theirs in aligned.outputs.items()
        if numbering.value(ours) != numbering.value(theirs)
    ]
    lost = [tensor for tensor in aligned.old.outputs if tensor not in aligned.outputs]
    unproved += [Unproved("", t.name, reason="the new model lacks this output") for t in lost]
    equal = {theirs: ours for ours, theirs in aligned.inputs.items()}
    return Proof(not unproved, unproved=unproved, to_the_bit=not unproved, equal=equal)
