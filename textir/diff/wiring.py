"""Changes to what reads what: nodes added, removed or replaced, and inputs rewired."""

from __future__ import annotations

from itertools import zip_longest

from textir.analysis.fingerprints import Fingerprints
from textir.analysis.operators import stored_value
from textir.diff.changes import Change, Comparison
from textir.errors import clip
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor

_MAX_SPLICE = 200


def _operator(node: Node) -> str:
    name = f"{node.domain}.{node.op}" if node.domain else node.op
    return clip(f"{name}:{node.overload}" if node.overload else name, 60)


def _operators(nodes: list[Node]) -> str:
    """Name each operator once, in the order in which they last run."""
    working = [node for node in nodes if node.op != "Constant"] or nodes
    names = list(dict.fromkeys(map(_operator, reversed(working))))[::-1]
    return ", ".join(names if len(names) <= 7 else [*names[:3], "…", *names[-3:]])


def _source(tensor: Tensor) -> str:
    """Say in words where a value comes from."""
    node = tensor.producer
    if node is None:
        return "a constant" if isinstance(tensor, Constant) else "an input at another position"
    slot = f"output {node.outputs.index(tensor) + 1} of " if len(node.outputs) > 1 else ""
    return f"{slot}{_operator(node)} {clip(node.name)}".rstrip()


class _Side:
    """The nodes of one graph that have no counterpart."""

    def __init__(self, fingerprints: Fingerprints, paired: set[Node]) -> None:
        self.fingerprints = fingerprints
        self.unpaired = {
            node: index for index, node in enumerate(fingerprints.nodes) if node not in paired
        }
        self.replaced: set[Node] = set()

    def is_unpaired(self, tensor: Tensor) -> bool:
        return tensor.producer in self.unpaired

    def sources(self, tensor: Tensor) -> set[Tensor]:
        """Return a value, and all that reaches it through unpaired nodes only."""
        found, waiting = {tensor}, [tensor]
        while waiting and len(found) < _MAX_SPLICE:
            producer = waiting.pop().producer
            if producer is not None and producer in self.unpaired:
                fresh = [t for t in self.fingerprints.reads[producer] if t not in found]
                found.update(fresh)
                waiting += fresh
        return found

    def cone(self, tensor: Tensor) -> list[Node]:
        """Return the unpaired producer of a value, with the unpaired nodes that serve only it."""
        assert tensor.producer
        nodes = [tensor.producer]
        members = set(nodes)
        for node in nodes:
            for read in self.fingerprints.reads[node]:
                above, uses = read.producer, self.fingerprints.uses.get(read, ())
                if (
                    above is None
                    or above not in self.unpaired
                    or above in members
                    or above in self.replaced
                ):
                    continue
                if (
                    len(above.outputs) == 1
                    and len(uses) <= len(members) * 4
                    and all(r in members for r, _ in uses)
                ):
                    members.add(above)
                    nodes.append(above)
        self.replaced |= members
        return sorted(nodes, key=self.unpaired.__getitem__)


class Wiring:
    """Reports each rewiring once: a node put in between is not also its readers' change.

    Call `compare_inputs` for every pair of nodes, and then `finish`.
    """

    def __init__(
        self,
        result: Comparison,
        sides: tuple[Fingerprints, Fingerprints],
        pairs: dict[Node, Node],
        ends: list[tuple[Tensor, Tensor]],
        prefix: str,
        outer: Wiring | None,
    ) -> None:
        self._outer = outer
        self._result, self._ends, self._prefix = result, ends, prefix
        self._old, self._new = _Side(sides[0], set(pairs)), _Side(sides[1], set(pairs.values()))
        #: Weights that came or went with a node, and so are no change of their own.
        self.explained: set[Tensor] = outer.explained if outer else set()
        self._stored_as: dict[Node, str] = {}

    def compare_inputs(self, ours: Node, theirs: Node) -> None:
        slots = zip_longest(ours.inputs, theirs.inputs)
        texts = [
            f"input {i + 1}: {text}" for i, pair in enumerate(slots) if (text := self._slot(*pair))
        ]
        if texts:
            mapped = [self._result.values.get(tensor) for tensor in ours.inputs]
            swapped = len(mapped) == 2 and list(map(id, mapped)) == list(
                map(id, theirs.inputs[::-1])
            )
            if len(texts) > 3:
                texts[3:] = ["…"]
            text = "inputs swapped" if swapped else "; ".join(texts)
            gist = f"{_operator(ours)} inputs {'swapped' if swapped else 'changed'}"
            change = Change(
                "input", self._prefix + ours.label, text, gist, old=[ours], new=[theirs]
            )
            self._result.changes.append(change)
        elif len(ours.inputs) != len(theirs.inputs):
            self._result.encoding["omitted inputs"] = None

    def _slot(self, ours: Tensor | None, theirs: Tensor | None) -> str | None:
        """Describe how a slot was rewired, unless another change accounts for that."""
        values = self._result.values
        if ours is None or theirs is None or not (ours.name and theirs.name):
            names = [clip(tensor.name) if tensor is not None else "" for tensor in (ours, theirs)]
            self.explained.update(t for t in (ours, theirs) if t is not None)
            return " → ".join(name or "(none)" for name in names) if any(names) else None
        if values.get(ours) is theirs or self._result.results.get(ours) is theirs:
            return None
        if self._outer and not self._has_unpaired(ours, theirs):
            return self._outer._slot(ours, theirs)
        before, after = stored_value(ours), stored_value(theirs)
        if before and after and before.content_key() == after.content_key():
            for tensor, other in ((ours, theirs), (theirs, ours)):
                if tensor.producer is not None and isinstance(other, Constant):
                    self._stored_as[tensor.producer] = "an initializer"
                    self.explained.add(other)
            if isinstance(ours, Constant) == isinstance(theirs, Constant):
                self._result.encoding["which equal constants are shared"] = None
            return None
        if self._old.is_unpaired(ours) and self._new.is_unpaired(theirs):
            if (
                ours.producer not in self._old.replaced
                and theirs.producer not in self._new.replaced
            ):
                self._replacement(ours, theirs)
                return None
        if self._new.is_unpaired(theirs) and values.get(ours) in self._new.sources(theirs):
            return None
        if self._old.is_unpaired(ours) and any(
            values.get(t) is theirs for t in self._old.sources(ours)
        ):
            return None
        if (ours.producer in self._old.replaced) and (theirs.producer in self._new.replaced):
            return None
        if ours.name == theirs.name:
            return f"{clip(ours.name)} is another value now: {_source(theirs)}"
        return f"{clip(ours.name)} → {clip(theirs.name)}"

    def _has_unpaired(self, ours: Tensor, theirs: Tensor) -> bool:
        return self._old.is_unpaired(ours) or self._new.is_unpaired(theirs)

    def _replacement(self, ours: Tensor, theirs: Tensor) -> None:
        """Report two groups of unpaired nodes that feed the same slot as one change."""
        old, new = self._old.cone(ours), self._new.cone(theirs)
        self._result.results[ours] = theirs
        text = f"{_operators(old)} → {_operators(new)}"
        facts = {"old_ops": [node.op for node in old], "new_ops": [node.op for node in new]}
        where = self._prefix + old[-1].label
        self._result.changes.append(
            Change("operator", where, text, old=[*old], new=[*new], facts=facts)
        )

    def finish(self) -> None:
        """Report rewired outputs, and then the unpaired nodes that no replacement took in."""
        changes = self._result.changes
        for ours, theirs in self._ends:
            if self._slot(ours, theirs):
                source = _source(theirs) if theirs.writers else clip(theirs.name)
                text = f"this output now comes from {source}"
                changes.append(
                    Change("input", self._prefix + ours.name, text, old=[ours], new=[theirs])
                )
        for side in (self._old, self._new):
            removed = side is self._old
            for node in side.unpaired:
                self.explained.update(node.inputs)
                if node in side.replaced:
                    continue
                text = _operator(node)
                if node in self._stored_as:
                    text += f", {'now' if removed else 'was'} {self._stored_as[node]}"
                change = Change(
                    "node-removed" if removed else "node-added", self._prefix + node.label, text
                )
                change.sign, change.facts = "-" if removed else "+", {"op": node.op}
                (change.old if removed else change.new).append(node)
                changes.append(change)
