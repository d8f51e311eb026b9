"""The one attempt at a proof that a report and its run share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from textir.analysis.calls import Calls
from textir.analysis.dataflow import closure
from textir.analysis.layers.alike import stored_source
from textir.equivalence.verdict import Verdict
from textir.errors import Error
from textir.ir.node import Node
from textir.ir.rewiring import ancestors
from textir.ir.tensor import Tensor
from textir.ir.walk import reads, with_nested
from textir.matching.changes import Comparison, NodeOrValue
from textir.operators.traits import is_random
from textir.proving.alignment import Alignment
from textir.proving.proof import Proof, Unproved
from textir.sampling.arrays import Tolerance
from textir.sampling.given import Given


class ProofAttempt:
    """Proves when it is first asked, which must be before the new model is renamed."""

    def __init__(self, result: Comparison) -> None:
        self.result = result
        #: None until the prover has run, and if the models' ends cannot be paired.
        self.aligned: Alignment | None = None
        self._seconds: float | None = None

    @cached_property
    def proof(self) -> Proof:
        from textir.proving.prove import SECONDS, prove

        try:
            self.aligned = Alignment(self.result)
        except Error as error:
            return Proof(reason=str(error))
        return prove(self.aligned, self._seconds or SECONDS)

    @property
    def is_needless(self) -> bool:
        """Whether the comparison has shown already that both do the very same."""
        result, model = self.result, self.result.new
        if result.unread or any(change.category != "cosmetic" for change in result.changes):
            return False
        nodes = Calls(model.functions).reach(model.nodes)[0]
        return not any(is_random(node, model.opset) for node in nodes)

    def verify(self, given: Given, tolerance: Tolerance, ranked: bool) -> Verdict:
        """Test what the proof leaves open."""
        from textir.equivalence.verifying import PROOF_SECONDS, verify

        self._seconds = PROOF_SECONDS  # a run takes longer still
        proof = self.proof
        if self.aligned is None:
            return Verdict(reason=proof.reason, proof=proof)
        return verify(self.aligned, proof, given, tolerance, ranked)

    def original(self, tensor: Tensor | None) -> Tensor | None:
        """Return a value of the alignment as the comparison has it, within its function if any."""
        assert self.aligned
        if tensor is None or tensor.producer is None:
            return tensor
        outputs = self.aligned.path(tensor.producer)[-1].outputs
        return next(iter(outputs[tensor.producer.outputs.index(tensor) :]), None)

    @cached_property
    def _former(self) -> dict[Tensor, Tensor]:
        return {b: a for a, b in (self.result.results | self.result.values).items()}

    def _displaced_before(self, node: Node) -> Iterator[Node]:
        """Yield the makers of operands that equal another old value than the one they replace.

        After a step that reads from too far back, a proof fails only where that catches up.
        """
        for tensor in node.inputs:
            ours, equal = self._former.get(tensor), self.proof.equal.get(tensor)
            if tensor.producer and ours and equal and ours is not equal:
                yield tensor.producer

    def first_changes_before(self, places: list[Unproved]) -> set[NodeOrValue]:
        """Return what leads to some places, as far up as the nearest changes."""
        aligned, changes = self.aligned, self.result.changes
        assert aligned
        changed = {item for c in changes if c.category != "cosmetic" for item in (*c.old, *c.new)}

        def above(node: Node) -> list[Node]:
            is_changed = not changed.isdisjoint(aligned.path(node))
            return [] if is_changed else [t.producer for t in reads(node) if t.producer]

        values = (tensor for place in places for tensor in (place.old, place.new) if tensor)
        return self._with_operands(closure(filter(None, (t.producer for t in values)), above))

    @cached_property
    def has_new_outputs(self) -> bool:
        aligned = self.aligned
        return aligned is not None and not {*aligned.outputs.values()} >= {*aligned.new.outputs}

    @cached_property
    def uncovered(self) -> set[NodeOrValue]:
        """What serves only outputs that the other model lacks. A proof says nothing of it."""
        if (aligned := self.aligned) is None:
            return set()
        found: set[NodeOrValue] = set()
        for model, paired in (
            (aligned.old, aligned.outputs),
            (aligned.new, aligned.outputs.values()),
        ):
            if lone := set(model.outputs).difference(paired):
                found |= self._behind(lone) - self._behind(paired)
        return found

    def _behind(self, outputs: Iterable[Tensor]) -> set[NodeOrValue]:
        return self._with_operands(ancestors(outputs)[0])

    def _with_operands(self, nodes: Iterable[Node]) -> set[NodeOrValue]:
        assert self.aligned
        originals = {step for node in with_nested(nodes) for step in self.aligned.path(node)}
        return {*originals, *(tensor for node in originals for tensor in node.inputs)}

    def items(self, place: Unproved) -> set[NodeOrValue]:
        """Return a place's nodes and the constants that they read, as the comparison has them."""
        assert self.aligned
        values = [tensor for tensor in (place.old, place.new) if tensor is not None]
        nodes = [*place.old_nodes, *place.new_nodes, *filter(None, (t.producer for t in values))]
        nodes += closure(nodes, self._displaced_before)
        originals = [step for node in with_nested(nodes) for step in self.aligned.path(node)]
        found: set[NodeOrValue] = {*originals, *values}
        for tensor in (tensor for node in originals for tensor in node.inputs):
            if self.result.stored(tensor):
                source = stored_source(tensor)
                found |= {tensor, source, source.producer or source}
        return found
