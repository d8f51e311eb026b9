"""Changes to what reads what: nodes added, removed or replaced, and inputs rewired."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import zip_longest

from textir.analysis.describe import describe_tensor
from textir.analysis.layers.alike import only_stores, stored_source
from textir.analysis.numbering import operator_key
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads
from textir.matching.changes import NAME, Change, Comparison, Operands
from textir.matching.cones import Cone, Unpaired, inner_results
from textir.matching.details import literal, operator_name, operators
from textir.matching.fingerprints import Fingerprints
from textir.matching.weight_roles import SMALL, is_weight
from textir.operators.traits import is_random

_MAX_SPLICE, _MAX_DEPTH = 200, 40
_SHOWN_SLOTS = 3


@dataclass
class _Move:
    """Paired nodes, or a graph's outputs, read another value than the old one's counterpart."""

    old: Tensor
    new: Tensor
    readers: list[tuple[Node, int]] = field(default_factory=list)  # of the old model
    is_end: bool = False


class Rewirings:
    """Reports each rewiring once: a node put in between is not also its readers' change.

    Call `add` for every pair of graphs, and then `finish`.
    """

    def __init__(self, result: Comparison) -> None:
        self._result = result
        self._old: dict[Node, Cone] = {}
        self._new: dict[Node, Cone] = {}
        self._moves: dict[tuple[int, int], _Move] = {}
        self._inner: dict[Tensor, Tensor] = {}
        self._rewired: dict[Node, dict[int, Operands]] = {}
        self._prefixes: dict[Graph | None, str] = {}
        self._equal: dict[tuple[int, int], bool] = {}
        #: Weights that came or went with a node, and so are no change of their own.
        self.explained: set[Tensor] = set()

    def add(
        self,
        graphs: tuple[Graph, Graph],
        sides: tuple[Fingerprints, Fingerprints],
        pairs: dict[Node, Node],
        ends: list[tuple[Tensor, Tensor]],
        prefix: str,
    ) -> None:
        self._prefixes[graphs[0]] = prefix
        old = Unpaired(graphs[0], sides[0], pairs)
        new = Unpaired(graphs[1], sides[1], set(pairs.values()))
        kept = [(a.outputs, b.outputs) for a, b in pairs.items()]
        same_names = sum([t.name for t in a] == [t.name for t in b] for a, b in kept)
        cuts: set[Tensor] = set()
        for ours, theirs in inner_results(old, new, self._result, same_names >= 0.9 * len(kept)):
            if cuts.isdisjoint((ours, theirs)):
                cuts |= {ours, theirs}
                self._inner[ours] = theirs
        self._old |= old.cones(cuts, prefix)
        self._new |= new.cones(cuts, prefix)
        for node, other in pairs.items():
            for slot, (a, b) in enumerate(zip_longest(node.inputs, other.inputs)):
                a, b = (t if t is not None and t.name else None for t in (a, b))
                if a is None or b is None:
                    if a is not b:
                        self._rewired.setdefault(node, {})[slot] = a, b
                elif self._result.values.get(a) is not b:
                    self._move(a, b).readers.append((node, slot))
            if len(node.inputs) != len(other.inputs) and node not in self._rewired:
                self._result.encoding["omitted inputs"] = None
        for a, b in ends:
            if self._result.values.get(a) is not b:
                self._move(a, b).is_end = True

    def _move(self, old: Tensor, new: Tensor) -> _Move:
        return self._moves.setdefault((id(old), id(new)), _Move(old, new))

    def finish(self) -> None:
        # Where readers go different ways, most of them say what became of a value.
        moves = sorted(
            self._moves.values(), key=lambda m: (-len(m.readers), m.old.name != m.new.name)
        )
        unexplained = [move for move in moves if not self._explain(move)]
        for ours, theirs in self._inner.items():
            self._replace(ours, theirs)
        self._pair_upwards()
        for move in unexplained:
            for node, slot in move.readers:
                self._rewired.setdefault(node, {})[slot] = move.old, move.new
            if move.is_end:
                self._report_end(move)
        for node in self._result.nodes:
            if node in self._rewired:
                self._report_inputs(node, dict(sorted(self._rewired[node].items())))
        self._report_cones()

    def _cone(self, cones: dict[Node, Cone], tensor: Tensor) -> Cone | None:
        """Return the unpaired nodes that compute a value, rather than merely store it."""
        producer = tensor.producer
        return cones.get(producer) if producer and not self._result.stored(tensor) else None

    def _explain(self, move: _Move) -> bool:
        """Whether the move is part of another change, or is none."""
        result, ours, theirs = self._result, move.old, move.new
        before, after = result.stored(ours), result.stored(theirs)
        if before or after:
            self.explained |= {stored_source(ours), stored_source(theirs)}
        if before and after:
            if is_equal := self._hold_the_same(ours, theirs):
                result.encoding["how constants are stored or shared"] = None
            return is_equal
        if self._replace(ours, theirs):
            return True
        old, new = self._cone(self._old, ours), self._cone(self._new, theirs)
        cone = old or new
        if cone is None or (old and new) or cone.partner:
            return False
        if self._are_equal(ours, theirs):
            cone.is_duplicate |= not cone.feeds
        elif cone.feeds:  # it has its place already, so another one is a change
            return cone.feeds[0][0] is ours and self._hold_the_same(cone.feeds[0][1], theirs)
        elif not (before or after or self._is_detour(ours, theirs, old is not None)):
            return False
        cone.feeds.append((ours, theirs))
        result.detours.setdefault(ours, theirs)
        return True

    def _hold_the_same(self, one: Tensor, other: Tensor) -> bool:
        first, second = self._result.stored(one), self._result.stored(other)
        return bool(first and second and first.content_key() == second.content_key())

    def _is_detour(self, ours: Tensor, theirs: Tensor, is_removed: bool) -> bool:
        """Whether one value is the other's counterpart, with unpaired nodes after it."""
        if is_removed:
            return any(self._stands_for(source, theirs) for source in self._sources(ours))
        return any(self._stands_for(ours, source) for source in self._sources(theirs))

    def _stands_for(self, ours: Tensor, theirs: Tensor) -> bool:
        return self._result.corresponds(ours, theirs) or self._inner.get(ours) is theirs

    def _replace(self, ours: Tensor, theirs: Tensor) -> bool:
        """Take two cones for one change, if neither is part of another."""
        old, new = self._cone(self._old, ours), self._cone(self._new, theirs)
        if not (old and new) or old.prefix != new.prefix:
            return False
        if old.partner is not new and (old.partner or new.partner or old.feeds or new.feeds):
            return False
        if any(a is ours or b is theirs for a, b in old.feeds):
            return self._result.results.get(ours) is theirs
        old.partner, new.partner = new, old
        old.feeds.append((ours, theirs))
        self._result.results[ours] = theirs
        return True

    def _pair_upwards(self) -> None:
        """If each side of a replacement reads just one other cone, those are a replacement too."""
        waiting = [cone for cone in dict.fromkeys(self._old.values()) if cone.partner]
        for old in waiting:
            assert old.partner
            ours, theirs = (
                [
                    tensor
                    for tensor in cone.operands()
                    if (above := self._cone(cones, tensor)) and not (above.partner or above.feeds)
                ]
                for cone, cones in ((old, self._old), (old.partner, self._new))
            )
            if len(ours) == len(theirs) == 1 and self._replace(ours[0], theirs[0]):
                waiting.append(self._old[ours[0].inputs[0]])

    def _sources(self, tensor: Tensor) -> Iterable[Tensor]:
        """Return all that reaches a value through unpaired nodes only."""
        found, waiting = {tensor: None}, [tensor]
        for each in waiting:
            producer = each.producer
            if producer and len(found) < _MAX_SPLICE:
                if producer in self._old or producer in self._new:
                    fresh = dict.fromkeys(t for t in reads(producer) if t not in found)
                    found |= fresh
                    waiting += fresh
        return found

    def _are_equal(self, ours: Tensor, theirs: Tensor, depth: int = 0) -> bool:
        """Whether two values are the same expression of values that correspond."""
        result, key = self._result, (id(ours), id(theirs))
        if result.corresponds(ours, theirs) or not (ours.name or theirs.name):
            return True
        if result.stored(ours) or result.stored(theirs):
            return self._hold_the_same(ours, theirs)
        a, b = ours.producer, theirs.producer
        if a is None or b is None or depth > _MAX_DEPTH:
            return False
        if key not in self._equal:
            self._equal[key] = False  # on a cycle
            self._equal[key] = (
                operator_key(a) == operator_key(b)
                and [t is ours for t in a.outputs] == [t is theirs for t in b.outputs]
                and len(a.inputs) == len(b.inputs)
                and not is_random(a, result.old.opset)
                and all(
                    self._are_equal(x, y, depth + 1)
                    for x, y in zip(a.inputs, b.inputs, strict=True)
                )
            )
        return self._equal[key]

    def _spell(
        self, tensor: Tensor | None, mentions: list[Tensor], other: Tensor | None = None
    ) -> str:
        """A small constant is its value, with its type if that is not the `other`'s."""
        if tensor is None or not tensor.name:
            return "(none)"
        if (data := self._result.stored(tensor)) and data.count <= SMALL:
            known = other and self._result.stored(other)
            is_retyped = known and (
                known.elem_type != data.elem_type
                or (known.count == data.count and known.dims != data.dims)
            )
            return f"{describe_tensor(data)} " * bool(is_retyped) + literal(data)
        mentions.append(tensor)
        return NAME

    def _report_end(self, move: _Move) -> None:
        ours, theirs = move.old, move.new
        node, mentions = theirs.producer, list[Tensor]()
        if node is None or self._result.stored(theirs):
            source = self._spell(theirs, mentions)
        else:
            slots = [tensor is theirs for tensor in node.outputs]
            source = f"output {slots.index(True) + 1} of " if len(slots) > 1 else ""
            operands = ", ".join(self._spell(t, mentions) for t in node.inputs[:_SHOWN_SLOTS])
            source += f"{operator_name(node)} ({operands}{', …' * (len(node.inputs) > 3)})"
        prefix = self._prefixes.get(ours.producer.graph if ours.producer else None, "")
        text = f"this output now comes from {source}"
        change = Change("input", prefix + ours.name, text, old=[ours], new=[theirs])
        change.mentions, change.exact = mentions, self._anchors(ours, theirs) or id(move)
        self._result.changes.append(change)

    def _anchors(self, ours: Tensor, theirs: Tensor) -> Hashable:
        """Say where an added node reads what the old maker did, as each layer does its own cache.

        Such moves are alike if these places are. The node's other operands have their own line.
        """
        old, new = ours.producer, theirs.producer
        if old is None or new is None or new not in self._new:
            return None
        own = [t for t in old.inputs if len({*t.readers}) == 1 and not self._result.stored(t)]
        places = [
            (slot, place)
            for slot, before in enumerate(own)
            for place, after in enumerate(new.inputs)
            if after.name and self._result.corresponds(before, after)
        ]
        return (old.callee, operator_key(new), *places) if places else None

    def _report_inputs(self, node: Node, rewired: dict[int, Operands]) -> None:
        result, other = self._result, self._result.nodes[node]
        mentions: list[Tensor] = []
        operands = [t for pair in rewired.values() for t in pair if t is not None]
        self.explained.update(map(stored_source, operands))
        if rewired.keys() == {0, 1} and len(node.inputs) == 2 and self._are_swapped(rewired):
            text = gist = f"{operator_name(node)} inputs swapped"
        else:
            texts = [
                f"input {slot + 1}: {self._spell(a, mentions, b)} → {self._spell(b, mentions, a)}"
                + (", an equal value" if a and b and self._are_equal(a, b) else "")
                for slot, (a, b) in list(rewired.items())[:_SHOWN_SLOTS]
            ]
            if len(rewired) > _SHOWN_SLOTS:
                texts.append(f"and {len(rewired) - _SHOWN_SLOTS:,} more")
            text = f"{operator_name(node)} {'; '.join(texts)}"
            gist = f"{operator_name(node)} inputs changed"
        change = Change("input", self._prefixes[node.graph] + node.label, text, gist)
        change.old, change.new, change.mentions, change.rewired = [node], [other], mentions, rewired
        if all(self._are_like_weights(*pair) for pair in rewired.values()):
            change.counts_as = "weights"
        result.changes.append(change)

    def _are_like_weights(self, ours: Tensor | None, theirs: Tensor | None) -> bool:
        if ours is None or theirs is None:
            return False
        before, after = self._result.stored(ours), self._result.stored(theirs)
        is_alike = bool(before and after and before.dims == after.dims)
        return is_alike and all(is_weight(stored_source(tensor)) for tensor in (ours, theirs))

    def _are_swapped(self, rewired: dict[int, Operands]) -> bool:
        crossed = [(rewired[slot][0], rewired[1 - slot][1]) for slot in (0, 1)]
        return all(
            a and b and (self._are_equal(a, b) or self._result.detours.get(a) is b)
            for a, b in crossed
        )

    def _report_cones(self) -> None:
        changes = self._result.changes
        for cones in (self._old, self._new):
            self.explained.update(stored_source(t) for node in cones for t in node.inputs)
        for old in dict.fromkeys(self._old.values()):
            changes.append(self._replacement(old, old.partner) if old.partner else self._lone(old))
        changes += [self._lone(new) for new in dict.fromkeys(self._new.values()) if not new.partner]

    def _replacement(self, old: Cone, new: Cone) -> Change:
        text = f"{operators(old.nodes)} → {operators(new.nodes)}"
        change = Change("operator", old.prefix + old.root.label, text, feeds=old.feeds)
        change.old, change.new = [*old.nodes], [*new.nodes]
        change.facts = {"old_ops": [n.op for n in old.nodes], "new_ops": [n.op for n in new.nodes]}
        return change

    def _lone(self, cone: Cone) -> Change:
        is_old, root = cone.root in self._old, cone.root
        text = operators(cone.nodes)
        change = Change("node-removed" if is_old else "node-added", cone.prefix + root.label, text)
        change.sign, change.feeds, change.gist = "-" if is_old else "+", cone.feeds, text
        (change.old if is_old else change.new).extend(cone.nodes)
        if only_stores(root) and self._result.stored(root.outputs[0]):
            # Whatever reads it has been compared by its value.
            if root.outputs[0].readers or root.outputs[0] in self.explained:
                change.counts_as, change.gist = "cosmetic", "stored constant"
        elif cone.is_duplicate:
            change.text = change.gist = f"{text}, a duplicate"
            change.feeds = []
        elif cone.feeds and self._result.stored(cone.feeds[0][is_old]):
            value = self._spell(cone.feeds[0][is_old], change.mentions)
            change.text = f"{text}, now {value}" if is_old else f"{text}, in place of {value}"
        elif cone.feeds and not is_old:
            change.exact = self._passed_by(*cone.feeds[0])
            fed = [t for reader in cone.feeds[0][1].readers for t in reader.outputs[:1]]
            if change.exact and fed:
                change.text += f", only for {NAME}" + f" and {len(fed) - 1:,} more" * (len(fed) > 1)
                change.mentions.append(fed[0])
        return change

    def _passed_by(self, ours: Tensor, theirs: Tensor) -> tuple[tuple[tuple[str, int], int], ...]:
        """Count the readers that a node put in between does not feed, by operator and slot."""
        left: Counter[tuple[str, int]] = Counter()
        for reader in dict.fromkeys(ours.readers):
            if other := self._result.nodes.get(reader):
                slots = enumerate(zip(reader.inputs, other.inputs, strict=False))
                left.update((reader.op, i) for i, (a, b) in slots if a is ours and b is not theirs)
        return tuple(sorted(left.items()))
