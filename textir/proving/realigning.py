"""Going on after a difference: which two values to take as equal, so that the rest can be proved.

A new value is *strange* if it has an atom that the old model lacks. Then a value at or before it is
replaced by an old one, on trial. If the nodes after it give old values again, the pair is taken.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator

from textir.analysis.dataflow import closure
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.proving import forms
from textir.proving.counterparts import Counterparts, are_equal, kind_of
from textir.proving.normalizer import Normalizer
from textir.proving.opaque import operator_meaning
from textir.proving.symbolic import Symbolic

#: How many values before a strange one are suspected, and how many old ones are tried for each.
_SUSPECTS, _RIVALS = 10, 4
#: By how many atoms their depths may differ, and how many nodes a trial may work out.
_DRIFT, _AHEAD = 3, 60
#: All trials together work out no more nodes than this many times the model's, and some.
_EFFORT, _LEAST_EFFORT = 3, 4000

Pair = tuple[Tensor, Tensor]


class _Spent(Exception):
    """A trial has worked out as many nodes as it may."""


class Realignment:
    """Works the new model out again, and takes pairs of values as equal where it must."""

    def __init__(
        self,
        old: Normalizer,
        new: Normalizer,
        hints: dict[Tensor, Tensor],
        outputs: dict[Tensor, Tensor],
    ) -> None:
        self.old, self.new, self._atoms = old, new, old.arithmetic.atoms
        self._hinted = {theirs: ours for ours, theirs in hints.items()}
        self._outputs = {theirs: ours for ours, theirs in outputs.items()}
        self._counterparts = Counterparts(old, new, self._hinted)
        #: For each new value, the old ones that it is proved or taken to equal.
        self.equal: dict[Tensor, list[Tensor]] = {}
        self.reached: set[Tensor] = set()
        self.taken: dict[Tensor, Tensor] = {}
        self._rank = {node: rank for rank, node in enumerate(new.steps)}
        self._effort = _EFFORT * len(new.steps) + _LEAST_EFFORT
        self._tried: set[Tensor] = set()
        self._stale: set[Node] = set()
        self._readers: dict[Tensor, list[Node]] = defaultdict(list)
        self._by_depth: dict[Hashable, dict[Hashable, Tensor]] = defaultdict(dict)

    def match(self) -> None:
        """Find the values that are equal as they are."""
        for tensor in self.new.tensors():
            self._match(tensor)

    def _match(self, tensor: Tensor) -> None:
        self.equal.pop(tensor, None)
        if found := self._counterparts.of(tensor):
            self.equal[tensor] = found
            self.reached.update(found)

    def run(self) -> None:
        new = self.new
        for node in new.steps:
            for tensor in dict.fromkeys(operands_of(node)):
                self._readers[tensor].append(node)
        for tensor, value in self.old.values.items():
            scope = self.old.scopes[tensor.producer] if tensor.producer else ()
            key = kind_of(value), self._atoms.depth(value.form)
            self._by_depth[key].setdefault((scope, value.form), tensor)
        self.match()
        live, rank = self._live(), 0
        while rank < len(new.steps):
            node = new.steps[rank]
            rank += 1
            if node in self._stale:
                self._renew(node)
            if node in live and any(map(self._is_strange, node.outputs)):
                if pair := next(self._pairs(node), None):
                    self._take(*pair)
                    rank = self._rank[pair[1].producer or node]

    def _live(self) -> set[Node]:
        def makers(tensors: Iterable[Tensor]) -> list[Node]:
            return [tensor.producer for tensor in tensors if tensor.producer]

        return set(closure(makers(self._outputs), lambda node: makers(operands_of(node))))

    def _renew(self, node: Node) -> None:
        self._stale.discard(node)
        kept = {theirs: self.new.values[theirs] for theirs in node.outputs if theirs in self.taken}
        if self.new.needs_work(node):
            self.new.evaluate(node)
        for tensor in node.outputs:
            if tensor in kept:
                self.new.assign(tensor, kept[tensor])
            elif tensor.name:
                self._match(tensor)
                self._stale.update(self._readers[tensor])

    def _is_strange(self, tensor: Tensor) -> bool:
        value = self.new.values.get(tensor)
        return value is not None and self._atoms.has_new(value.form)

    def _take(self, ours: Tensor, theirs: Tensor) -> None:
        self.taken[theirs] = ours
        self.new.assign(theirs, self._as_new(ours, theirs))
        self._match(theirs)
        self.equal[theirs] = [ours, *self.equal.get(theirs, ())]
        self._stale.update(self._readers[theirs])

    def _as_new(self, ours: Tensor, theirs: Tensor) -> Symbolic:
        old, new = self.old.values[ours], self.new.values[theirs]
        return Symbolic(old.arithmetic, new.elem_type, old.shape, old.form)

    def _suspects(self, node: Node) -> list[Tensor]:
        """Return the values without a counterpart that lead to a node's, earliest first."""
        found = [tensor for tensor in node.outputs if tensor.name]
        seen = set(found)
        for tensor in found:
            if len(found) > _SUSPECTS:
                break
            for operand in operands_of(tensor.producer) if tensor.producer else ():
                if operand.producer and operand in self.new.values and operand not in self.equal:
                    if operand not in seen and operand not in self._tried:
                        seen.add(operand)
                        found.append(operand)
        found = [
            t
            for t in found
            if t not in self._tried and t not in self.equal and t in self.new.values
        ]
        return sorted(found, key=lambda tensor: self._rank[tensor.producer or node])

    def _pairs(self, node: Node) -> Iterator[Pair]:
        suspects = self._suspects(node)
        for theirs in suspects:
            if (ours := self._hinted.get(theirs)) and self._is_evident(ours, theirs):
                self._tried.add(theirs)
                yield ours, theirs
            for ours in self._counterparts.untuned(theirs):
                if ours not in self.reached:
                    self._tried.add(theirs)
                    yield ours, theirs
        for theirs in suspects:
            self._tried.add(theirs)
            for ours in self._rivals(theirs):
                if self._effort > 0 and self._mends(ours, theirs):
                    yield ours, theirs

    def is_alike(self, ours: Node | None, theirs: Node | None) -> bool:
        if not (ours and theirs) or [bool(t.name) for t in ours.inputs] != [
            bool(t.name) for t in theirs.inputs
        ]:
            return False
        return operator_meaning(ours, self.old.sizes.opsets) == operator_meaning(
            theirs, self.new.sizes.opsets
        )

    def is_equal(self, ours: Tensor, theirs: Tensor) -> bool:
        if theirs in self.equal and any(ours is each for each in self.equal[theirs]):
            return True
        return not ours.name or are_equal(self.new.value(theirs), self.old.value(ours))

    def _is_evident(self, ours: Tensor, theirs: Tensor) -> bool:
        """Whether two nodes that the comparison paired can be taken as equal without a trial.

        None could succeed where the next node has changed as well, as in a fine-tune.
        """
        a, b = ours.producer, theirs.producer
        if not (a and b and ours in self.old.values and self.is_alike(a, b)):
            return False
        if kind_of(self.old.values[ours]) != kind_of(self.new.values[theirs]):
            return False
        operands = [pair for pair in zip(a.inputs, b.inputs, strict=True) if pair[0].name]
        changed = [(x, y) for x, y in operands if not self.is_equal(x, y)]
        if all(self.is_constant(x, y) for x, y in changed):
            readers = [sorted(reader.op for reader in tensor.readers) for tensor in (ours, theirs)]
            return bool(changed) and readers[0] == readers[1]
        # The same weight is applied to another known value.
        has_weight = any(
            self.is_constant(x, y) and len(self.old.value(x).shape or ()) > 1 for x, y in operands
        )
        return has_weight and all(y in self.equal for _, y in changed)

    def is_constant(self, ours: Tensor, theirs: Tensor) -> bool:
        return all(
            forms.is_constant(x.form) for x in (self.old.value(ours), self.new.value(theirs))
        )

    def _rivals(self, theirs: Tensor) -> list[Tensor]:
        value, hinted = self.new.values[theirs], self._hinted.get(theirs)
        kind, depth = kind_of(value), self._atoms.depth(value.form)
        sources = self._sources(value)
        ranked = [
            (
                ours in self.reached,
                abs(drift),
                -len(sources & self._sources(self.old.values[ours])),
                rank,
                ours,
            )
            for drift in range(-_DRIFT, _DRIFT + 1)
            for rank, ours in enumerate(self._by_depth.get((kind, depth + drift), {}).values())
            if self._counterparts.is_in_reach(ours, theirs)
        ]
        found = [each[-1] for each in sorted(ranked, key=lambda each: each[:-1])[:_RIVALS]]
        # A node that was put in leaves its operand as the value to go on with.
        for operand in operands_of(theirs.producer) if theirs.producer else ():
            found += self.equal.get(operand, [])[:1]
        values = self.old.values
        return [
            ours
            for ours in dict.fromkeys([*filter(None, [hinted]), *found])
            if ours in values and kind_of(values[ours]) == kind
        ]

    def _sources(self, value: Symbolic) -> set[int]:
        """Return a value's atoms, and those that they read."""
        own = {access.atom for access in forms.accesses(value.form)}
        inner = (form for atom in own for form in self._atoms[atom].operands)
        return own | {access.atom for form in inner for access in forms.accesses(form)}

    def _mends(self, ours: Tensor, theirs: Tensor) -> bool:
        """Whether the nodes after a value give old ones again if it is replaced."""
        new = self.new
        values, renamed, demands = new.values, new.sizes.renamed, new.demands
        replacement = self._as_new(ours, theirs)
        new.values, new.sizes.renamed, new.demands = ChainMap({}, values), ChainMap({}, renamed), {}
        try:
            new.assign(theirs, replacement)
            return self._leads_back(theirs, replacement.form)
        except _Spent:
            return False
        finally:
            new.values, new.sizes.renamed, new.demands = values, renamed, demands

    def _leads_back(self, start: Tensor, form: forms.Normal) -> bool:
        new, done, waiting = self.new, set[Node](), [start]
        first = self._rank[start.producer] if start.producer else 0

        def work_out(node: Node) -> None:
            done.add(node)
            if len(done) > _AHEAD:
                raise _Spent
            for operand in operands_of(node):
                source = operand.producer
                if (
                    source
                    and source not in done
                    and self._rank[source] > first
                    and self._is_unsettled(operand)
                ):
                    work_out(source)
            self._effort -= 1
            new.evaluate(node)

        for tensor in waiting:
            value = new.values[tensor]
            if self._atoms.has_new(value.form):
                continue
            if tensor in self._outputs and are_equal(value, self.old.value(self._outputs[tensor])):
                return True
            if self._builds_on(value.form, form):
                if not self.reached.issuperset(self._counterparts.of(tensor)):
                    return True
            for reader in self._readers[tensor]:
                if new.needs_work(reader):
                    if reader not in done:
                        work_out(reader)
                    waiting += [
                        t for t in reader.outputs if t.name and not any(t is w for w in waiting)
                    ]
        return False

    def _builds_on(self, later: forms.Normal, earlier: forms.Normal) -> bool:
        """Whether an atom of one form is computed from the deepest of another."""
        depth, atoms = self._atoms.depth(earlier), self._atoms
        sought = {
            access.atom for access in forms.accesses(earlier) if atoms[access.atom].depth == depth
        }
        waiting = [*{access.atom for access in forms.accesses(later)}]
        for atom in waiting:
            if atoms[atom].depth > depth:
                read = {a.atom for form in atoms[atom].operands for a in forms.accesses(form)}
                if not (sought and sought.isdisjoint(read)):
                    return True
                waiting += read.difference(waiting)
        return False

    def _is_unsettled(self, tensor: Tensor) -> bool:
        """Whether a later value may still be as it was before the last pair was taken."""
        return tensor in self.new.values and tensor not in self.equal and tensor not in self.taken


def operands_of(node: Node) -> list[Tensor]:
    found = [tensor for tensor in node.inputs if tensor.name]
    return found + [tensor for body in node.bodies() for tensor in body.outputs]
