"""Pairing the nodes of two graphs by structure, in near-linear time.

Pairs spread along the edges from those already made. The strongest evidence that has anything to
say is always used first, so a weak guess never takes a node that a better one would claim.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from textir.analysis.layers.alike import only_stores, stored_source
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.fingerprints import Fingerprints
from textir.matching.kept_layers import kept_layers, named_alike
from textir.matching.weight_roles import SMALL
from textir.operators.constants import stored_value

Key = Callable[[Fingerprints, Node], Hashable]
ValuePair = tuple[Tensor, Tensor]


def _hashed(table: str) -> Key:
    """Return the key that one of the tables of `Fingerprints` holds."""
    return lambda side, node: getattr(side, table)[node]


_past, _future, _own = _hashed("past"), _hashed("future"), _hashed("own")
_around, _outline, _operator = _hashed("around"), _hashed("outline"), _hashed("operator")


def _both_ways(side: Fingerprints, node: Node) -> Hashable:
    return side.past[node], side.future[node]


def _noted(side: Fingerprints, node: Node) -> Hashable:
    """Tells twins apart by their declared types and their metadata."""
    return _both_ways(side, node), node.extra, *(repr(t.value_type) for t in node.outputs)


def _weights(side: Fingerprints, node: Node) -> Hashable:
    stored = (stored_value(stored_source(tensor)) for tensor in node.inputs)
    weights = frozenset(data.content_key() for data in stored if data and data.count > SMALL)
    return (side.operator[node], weights) if weights else id(node)


def _named(side: Fingerprints, node: Node) -> Hashable:
    return side.operator[node], node.label


class Matcher:
    """Pairs nodes one to one, starting from `seeds`: values that are known to correspond."""

    def __init__(self, old: Fingerprints, new: Fingerprints, seeds: Iterable[ValuePair]) -> None:
        self.old, self.new = old, new
        self.pairs: dict[Node, Node] = {}
        self._taken: set[Node] = set()
        self._edges: list[ValuePair] = []
        self._seen: set[tuple[int, int]] = set()
        for pair in seeds:
            self._note(*pair)

    def run(self) -> dict[Node, Node]:
        # A pair is never undone, and after each success the search starts again from the top.
        ours, theirs = (Counter(_both_ways(s, n) for n in s.nodes) for s in (self.old, self.new))
        steps = self._steps_for_twins() if ours == theirs else self._steps()
        # Each step yields True after it has paired something, and False when it has nothing to do.
        while len(self.pairs) < min(len(self.old.nodes), len(self.new.nodes)):
            if not any(next(step, False) for step in steps):
                break
        return self.pairs

    def _steps_for_twins(self) -> list[Iterator[bool]]:
        """Where only names and order differ, a name could only mislead."""
        return [
            self._anywhere(_both_ways),
            self._along(self._upward, _both_ways),
            self._along(self._downward, _both_ways),
            self._along(self._downward, self._twin_with_sources),
            self._anywhere(_noted),
            self._leftovers(_noted),
            self._leftovers(_both_ways),
        ]

    def _steps(self) -> list[Iterator[bool]]:
        kept = kept_layers(self.old, self.new)
        return [
            # Where layers came or went, the weights say which, and names where each one ends.
            self._all_of([*kept, *named_alike(self.old, self.new, kept)]),
            # An equal past means that the same value is computed, so it outranks an equal future.
            self._anywhere(_both_ways),
            self._anywhere(_past),
            self._along(self._upward, _past),
            *[self._onwards()] * bool(kept),
            self._anywhere(_future),
            # Between two edits both hashes differ, so the neighbourhood decides. Upward comes
            # first, since a value has one producer but may have many readers.
            self._along(self._upward, _own),
            self._along(self._downward, _around),
            # Operators alone survive retraining, but repeat in each layer: only beside a pair.
            self._along(self._upward, _outline),
            self._along(self._downward, _outline),
            self._anywhere(_around),
            # Another exporter keeps the weights, but not always their slots or the attributes.
            self._anywhere(_weights),
            # The neighbourhood has changed too. Paired values on two sides count for more than
            # on one, or else an inserted node could take the place of its like.
            self._along(self._downward, self._with_sources),
            self._along(self._sandwiched, _operator),
            self._along(self._downward, _own),
            # Names come late, since exporters renumber them; but they beat a bare operator.
            self._along(self._upward, _named),
            self._anywhere(_own),
            self._along(self._downward, _named),
            self._along(self._upward, _operator),
            self._along(self._downward, _operator),
            self._anywhere(lambda side, node: (_own(side, node), node.label)),
            # A quantiser changes every node's neighbours and weights, but keeps its name.
            self._anywhere(_named),
            # Last, the nodes that nothing tells apart: these steps choose by order alone.
            self._leftovers(_both_ways),
            self._leftovers(_past),
            self._along(self._ties, _own),
        ]

    def _note(self, ours: Tensor, theirs: Tensor) -> None:
        """Queue a pair of values, once, for the steps that go along edges."""
        if ours.name and theirs.name and (id(ours), id(theirs)) not in self._seen:
            self._seen.add((id(ours), id(theirs)))
            self._edges.append((ours, theirs))

    def _pair(self, ours: Node, theirs: Node) -> bool:
        if ours in self.pairs or theirs in self._taken:
            return False
        self.pairs[ours] = theirs
        self._taken.add(theirs)
        for side in ((ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs)):
            for pair in zip(*side, strict=False):
                self._note(*pair)
        for role, tensor in self.old.captures.get(ours, {}).items():
            if role in self.new.captures.get(theirs, ()):
                self._note(tensor, self.new.captures[theirs][role])
        return True

    def _groups(
        self, ours: Iterable[tuple[Hashable, Node]], theirs: Iterable[tuple[Hashable, Node]]
    ) -> Iterator[tuple[list[Node], list[Node]]]:
        """Yield the old and the new nodes of each key that both sides have."""
        groups: dict[Hashable, tuple[list[Node], list[Node]]] = {}
        for index, side in enumerate((ours, theirs)):
            for key, node in side:
                groups.setdefault(key, ([], []))[index].append(node)
        return (group for group in groups.values() if all(group))

    def _all_groups(self, key: Key) -> Iterator[tuple[list[Node], list[Node]]]:
        ours, theirs = ([(key(s, node), node) for node in s.nodes] for s in (self.old, self.new))
        return self._groups(ours, theirs)

    def _anywhere(self, key: Key) -> Iterator[bool]:
        """Pair the nodes whose key is unique in both graphs. A Constant goes with its reader."""
        unique = [(a[0], b[0]) for a, b in self._all_groups(key) if len(a) == len(b) == 1]
        takes_constants = key in (_both_ways, _noted)
        yield sum(self._pair(a, b) for a, b in unique if takes_constants or a.op != "Constant") > 0

    def _all_of(self, pairs: Iterable[tuple[Node, Node]]) -> Iterator[bool]:
        yield sum(self._pair(*pair) for pair in pairs) > 0

    def _onwards(self) -> Iterator[bool]:
        """Pair what computes the same from paired nodes, as `_past` does up to a change."""
        before = len(self.pairs)
        for node in self.old.nodes:
            if other := self.pairs.get(node):
                for edge in zip(node.outputs, other.outputs, strict=False):
                    self._downward(edge, self._with_all_sources)
        yield len(self.pairs) > before

    def _leftovers(self, key: Key) -> Iterator[bool]:
        """Pair interchangeable nodes in their order, one at a time so that their readers follow."""
        for ours, theirs in self._all_groups(key):
            free = deque(theirs)
            for node in ours:
                while free and free[0] in self._taken:
                    free.popleft()
                if free and self._pair(node, free[0]):
                    yield True

    def _along(self, rule: Callable[[ValuePair, Key], bool], key: Key) -> Iterator[bool]:
        """Try a rule once on each pair of values, those that are found later too."""
        position = 0
        while True:
            while position < len(self._edges):
                position += 1
                if rule(self._edges[position - 1], key):
                    yield True
            yield False

    def _producers(self, edge: ValuePair) -> tuple[Node, Node] | None:
        """Return the producers of two values, if both are unpaired and in these graphs."""
        ours, theirs = edge[0].producer, edge[1].producer
        if ours is None or theirs is None or ours in self.pairs or theirs in self._taken:
            return None
        return (ours, theirs) if ours in self.old.own and theirs in self.new.own else None

    def _upward(self, edge: ValuePair, key: Key) -> bool:
        """Pair the producers of paired values, if their keys agree."""
        pair = self._producers(edge)
        return bool(pair and key(self.old, pair[0]) == key(self.new, pair[1]) and self._pair(*pair))

    def _sandwiched(self, edge: ValuePair, key: Key) -> bool:
        """Like `_upward`, for producers that also read a pair of values."""
        pair = self._producers(edge)
        if pair is None:
            return False
        inputs = zip(pair[0].inputs, pair[1].inputs, strict=False)
        return any((id(a), id(b)) in self._seen for a, b in inputs) and self._upward(edge, key)

    def _with_sources(self, side: Fingerprints, node: Node) -> Hashable:
        """A key that is equal for like nodes whose producers are paired with each other."""
        producers = [tensor.producer for tensor in node.inputs]
        if side is self.old:
            return side.own[node], *(id(self.pairs.get(p)) if p else 0 for p in producers)
        return side.own[node], *(id(p if p in self._taken else None) if p else 0 for p in producers)

    def _with_all_sources(self, side: Fingerprints, node: Node) -> Hashable:
        """Like `_with_sources`, but only once none of the producers is unpaired."""
        paired = self.pairs if side is self.old else self._taken
        producers = [p for t in node.inputs if (p := t.producer) in side.own and not only_stores(p)]
        if not all(producer in paired for producer in producers):
            return id(node)
        return side.own[node], *(id(self.pairs.get(p, p)) for p in producers)

    def _twin_with_sources(self, side: Fingerprints, node: Node) -> Hashable:
        return _both_ways(side, node), self._with_sources(side, node)

    def _readers(self, edge: ValuePair, key: Key) -> Iterator[tuple[list[Node], list[Node]]]:
        """Group the unpaired readers of two values by slot and key."""
        ours = [(n, slot) for n, slot in self.old.uses.get(edge[0], ()) if n not in self.pairs]
        if not ours:
            return iter(())
        theirs = [(n, slot) for n, slot in self.new.uses.get(edge[1], ()) if n not in self._taken]
        if not theirs:
            return iter(())
        return self._groups(
            (((slot, key(self.old, node)), node) for node, slot in ours),
            (((slot, key(self.new, node)), node) for node, slot in theirs),
        )

    def _downward(self, edge: ValuePair, key: Key) -> bool:
        """Pair the readers of paired values, where slot and key leave no choice."""
        unique = [(a[0], b[0]) for a, b in self._readers(edge, key) if len(a) == len(b) == 1]
        return sum(self._pair(*pair) for pair in unique) > 0

    def _ties(self, edge: ValuePair, key: Key) -> bool:
        """Like `_downward`, but where there is a choice, go by order."""
        groups = list(self._readers(edge, key))
        return sum(self._pair(*pair) for a, b in groups for pair in zip(a, b, strict=False)) > 0
