"""The changes to the graph as lines: the same ones together, and the odd one out apart."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from itertools import filterfalse

from textir.analysis.keyed import grouped
from textir.analysis.layers.alike import only_stores, stored_source
from textir.analysis.layers.layer import Layer
from textir.analysis.layers.tree import Layers
from textir.analysis.numbering import attribute_key
from textir.analysis.summary import end_names
from textir.errors import clip, plural
from textir.ir.tensor import Tensor
from textir.ir.walk import with_nested
from textir.matching.changes import NAME, Change, Comparison, NodeOrValue, nodes_among
from textir.matching.details import attribute_text, is_default, literal, operator_name
from textir.matching.weight_roles import SMALL, is_weight
from textir.operators.learned import learned_names
from textir.review.end_entries import end_entries
from textir.review.entries import Entry, Rank, fitting, some_of, spell_places
from textir.review.grouping import ChangeGroups, is_rescaling
from textir.review.places import Places, source_of, spell, stack_member, stem
from textir.review.risk import Risk, Risks
from textir.review.whole_layers import whole_layers, working

#: So many repeats make a pattern, from which another change can stand out.
_BULK = 3
#: So few single changes amid a pattern are all odd.
_FEW = 4
_TRAITS_WIDTH, _MOST_OPERANDS = 56, 4


def label_of(change: Change) -> str:
    return clip(change.where, 80)


class GraphEntries:
    """Words groups of the same change."""

    def __init__(self, result: Comparison, places: Places, grouping: ChangeGroups) -> None:
        self._result, self._places, self._grouping = result, places, grouping
        self._risks = Risks(result, places)
        self._ends = end_names(result.old) | end_names(result.new)

    def of(self, groups: list[list[Change]], has_bulk: bool) -> list[Entry]:
        """`has_bulk` says that something else than these has changed throughout."""
        entries = end_entries([c for group in groups for c in group if c.kind == "interface"])
        groups = [group for group in groups if group[0].kind != "interface"]
        for sign in "-+":
            if entry := self._as_layers([c for group in groups for c in group], sign):
                entries.append(entry)
                taken = set(entry.changes)
                groups = [
                    rest for group in groups if (rest := [c for c in group if c not in taken])
                ]
        usual = {self._family(group[0]): group for group in sorted(groups, key=len)}
        most = max(map(len, groups), default=0)
        has_bulk |= most >= _BULK
        for entry in (entry for entry in entries if entry.is_whole_layers):
            self._rank(entry, False, has_bulk)
        for group in groups:
            rival = usual[self._family(group[0])]
            homes = [layer for change in group for layer in self._places.of_change(change)]
            is_unlike = rival is not group and len(rival) > len(group)
            is_unlike = is_unlike and self._risks.is_rare(group, homes, len(rival))
            entry = self._entry(group, homes, rival if is_unlike else None)
            if entry.rank == Rank.REPEATED and self._risks.is_rare(group, homes, most):
                self._rank(entry, is_unlike, has_bulk)
            entries.append(entry)
        singles = [entry for entry in entries if entry.rank == Rank.SINGLE]
        for entry in singles if has_bulk and len(singles) <= _FEW else ():
            entry.rank = Rank.ODD
        self._raise_gaps(entries)
        return entries

    def _rank(self, entry: Entry, is_unlike: bool, has_bulk: bool) -> None:
        """Place a change that is no part of a pattern."""
        entry.rank, entry.order, first = Rank.SINGLE, (), entry.changes[0]
        if not has_bulk:
            return
        is_direct = not first.is_cone
        is_tiny = all(
            sum(not only_stores(n) for n in nodes_among(s)) <= 1 for s in (first.old, first.new)
        )
        risk = self._risks.of(entry, is_unlike or is_direct or is_tiny)
        is_plain = is_unlike or is_direct
        if risk <= Risk.OUTSIDE or (is_plain and not entry.is_of_sizes):
            entry.rank = Rank.ODD
        entry.order = risk, not is_plain, entry.is_of_sizes, not is_direct, entry.count

    def _raise_gaps(self, entries: list[Entry]) -> None:
        """A repeat that misses one layer amid its stack is odd, unless that layer has a line."""
        odd = {stack_member(x) for e in entries if e.rank < Rank.REPEATED for x in e.layers}
        for entry in entries:
            counts = Counter(filter(None, map(stack_member, entry.layers)))
            if entry.rank != Rank.REPEATED or len(counts) < _BULK:
                continue
            stack = self._places.stack_of(next(iter(counts)))
            usual = Counter(counts.values()).most_common(1)[0][0]
            gaps = [member for member in stack[1:] if counts[member] != usual]
            if not counts.keys() <= set(stack):
                continue
            if len(gaps) == 1 and gaps[0] is not stack[-1] and gaps[0] not in odd:
                entry.rank, entry.order = Rank.ODD, (Risk.AT_STACK_END, math.inf)

    def _family(self, change: Change) -> Hashable:
        """Equal for changes that a reader would take for the same at a glance."""
        return change.kind, change.sign, change.gist or change.text

    def _entry(self, group: list[Change], homes: list[Layer], rival: list[Change] | None) -> Entry:
        first = group[0]
        entry = Entry(first.sign, "", first.text, Rank.REPEATED, group, homes, [*first.mentions])
        entry.count, entry.order = len(group), (-len(group),)
        entry.is_of_sizes = all(map(self._risks.is_of_sizes, group))
        if general := self._for_all_weights(group):
            entry.text, entry.mentions = general, []
        if first.is_cone:
            self._add_details(entry, rival)
        if rival:
            entry.text += f", unlike {plural(len(rival), 'other')}"
        self._place(entry)
        if first.kind == "header":
            entry.rank, entry.order = Rank.CALLERS, ()
        return entry

    def _for_all_weights(self, group: list[Change]) -> str:
        """Word a repeat in which each has a weight of its own, so that none speaks for the rest."""
        first, accounts = group[0], self._grouping.ledger.accounts

        def operands(change: Change) -> list[Tensor | None]:
            lone = change.feeds[:1] if change.kind.startswith("node-") else []
            return [tensor for pair in (*change.rewired.values(), *lone) for tensor in pair]

        def is_learned(tensor: Tensor | None) -> bool:
            return bool(tensor and self._result.stored(tensor) and is_weight(stored_source(tensor)))

        def spelled(tensor: Tensor | None) -> str:
            if tensor is None or not is_learned(tensor):
                data = tensor and self._result.stored(tensor)
                return literal(data) if data else "a value" if tensor else "(none)"
            account = accounts.get(stored_source(tensor))
            how = account and (account.form or account.status)
            return f"a {how} weight" if how and how not in ("same", "scale") else "a weight"

        both = zip(operands(first), operands(group[-1]), strict=False)
        if not any(is_learned(ours) and ours is not theirs for ours, theirs in both):
            return ""
        if not first.rewired:
            is_added = first.sign == "+"
            weight = spelled(first.feeds[0][not is_added])
            return f"{first.gist}, {'in place of' if is_added else 'now'} {weight}"
        slots = [
            f"input {i + 1}: {spelled(a)} → {spelled(b)}" for i, (a, b) in first.rewired.items()
        ]
        return f"{operator_name(nodes_among(first.old)[0])} {some_of(slots, 3, '; ')}"

    def _place(self, entry: Entry) -> None:
        group, layers = entry.changes, entry.layers
        lone = [label_of(change) for change in group if not self._places.of_change(change)]
        entry.place = spell_places(layers, lone, self._ends)
        is_one_each = not lone and len(set(layers)) == len(group) and len({*map(stem, layers)}) == 1
        if len(group) > 1 and not is_one_each:
            entry.text = f"{len(group):,}× {entry.text}"
        notes = [self._uneven(layers), source_of(group)]
        if len(group) == 1 and layers:
            notes.insert(0, clip(group[0].where.rpartition("/")[2], 40))
        if any(notes):
            entry.text += f" ({', '.join(filter(None, notes))})"

    def _uneven(self, layers: list[Layer]) -> str:
        """Name the layers of a stack that have a change more or less often than the others."""
        counts = Counter(filter(None, map(stack_member, layers)))
        if len(counts) < _BULK or len({*map(stem, counts)}) > 1:
            return ""
        most = Counter(counts.values()).most_common(1)[0][0]
        others = [layer for layer, count in counts.items() if count != most]
        return f"{most} in each but {spell(others)}" if 0 < 3 * len(others) <= len(counts) else ""

    def _traits(self, items: list[NodeOrValue]) -> dict[Hashable, str]:
        """Return the attributes and small constants of some nodes, and those in their bodies."""
        found: dict[Hashable, str] = {}
        for node in filterfalse(only_stores, with_nested(nodes_among(items))):
            learned = learned_names(node)  # which have lines of their own
            for name, value in node.attrs.items():
                if name not in learned and not (
                    node.bodies() or (node.graph and is_default(node, name, value, node.graph))
                ):
                    text = f"{clip(name, 30)} = {clip(attribute_text(value), 40)}"
                    found[name, attribute_key(name, value)] = text
            if is_rescaling(node):
                found["rescaling"] = "another scale or zero point than it was quantised by"
            for tensor in node.inputs:
                data, ledger = self._result.stored(tensor), self._grouping.ledger
                if data and data.count <= SMALL and not ledger.explains(stored_source(tensor)):
                    found[data.content_key()] = literal(data)
        return found

    def _add_details(self, entry: Entry, rival: list[Change] | None) -> None:
        """Say what the operators' names do not: new attributes and constants, and odd wiring."""
        change = entry.changes[0]
        old, new = self._traits(change.old), self._traits(change.new)
        fresh = {key: text for key, text in new.items() if key not in old}
        for each in entry.changes if fresh else ():
            each.details = f" with {', '.join(fresh.values())}"
        if rival:
            usual = self._traits(rival[0].new)
            odd = {key: text for key, text in fresh.items() if key not in usual}
            usual = self._traits(rival[0].old)
            lost = [text for key, text in old.items() if key not in usual and key not in new]
            fresh = odd or fresh
            if lost and not odd:
                entry.text += f", which had {some_of(lost, 3)}"
            elif not odd and self._add_wiring(entry, rival[0]):
                return
        # A fraction is likelier to matter than an axis or a flag.
        texts = sorted(fresh.values(), key=lambda text: "." not in text and "e-" not in text)
        room = _TRAITS_WIDTH * (2 if len(entry.changes) == 1 else 1)
        if texts:
            entry.text += f" with {some_of(texts, fitting(texts, room))}"
        if change.kind == "node-added" and change.feeds and len(entry.changes) == 1:
            self._add_position(entry, change.feeds[0][0])

    def _add_position(self, entry: Entry, before: Tensor) -> None:
        if self._result.stored(before):
            return
        layers = self._places.of_value(before) if before.producer else []
        if layers and layers[0].parent and layers != entry.layers:
            entry.text += f", after {clip(layers[0].name, 50)}"
        else:
            entry.text += f", after {NAME}"
            entry.mentions.append(before)

    def _add_wiring(self, entry: Entry, rival: Change) -> bool:
        own, usual = (self._grouping.shapes[change] for change in (entry.changes[0], rival))
        lines = dict.fromkeys(line for _, line in usual.lines)
        odd = [node for node, line in own.lines if line not in lines]
        odd = odd or [node for node, line in own.lines if "stranger" in repr(line)]
        if odd:
            operands = [tensor for tensor in odd[0].inputs if tensor.name]
            read = some_of([NAME] * len(operands), _MOST_OPERANDS)
            entry.text += f", where {operator_name(odd[0])} reads ({read})"
            entry.mentions += operands[:_MOST_OPERANDS]
        return bool(odd)

    def _as_layers(self, changes: list[Change], sign: str) -> Entry | None:
        """Word the nodes that came or went as layers, if they are such.

        New ones must be like some others, or else the line would hide what they compute.
        """
        lone = [c for c in changes if c.sign == sign and (c.is_cone or c.kind == "input")]
        if not (lone and self._places.found):
            return None
        tree = self._places.layers[sign == "+"]
        layers, group = whole_layers(tree, lone)
        branches = grouped(layers, lambda layer: layer.parent).values()
        likes = [self._like(tree, each) for each in branches]
        if not layers or (sign == "+" and not all(likes)):
            return None
        kinds, like = {layer.kind for layer in layers}, [x for each in likes for x in each]
        kind = clip(kinds.pop(), 40) if len(kinds) == 1 else ""
        several = "s" * (len({layer.plain for layer in layers}) > 1)
        in_each_branch = Counter(node.graph for change in group for node in working(change))
        size = plural(max(in_each_branch.values()), "node")
        text = f"{kind or 'layer'}{several} of {size}" + (f", like {spell(like)}" if like else "")
        text += f" ({source})" if (source := source_of(group)) else ""
        entry = Entry(sign, spell(layers), text, Rank.SINGLE, group, layers, count=len(group))
        entry.is_whole_layers = True
        return entry

    def _like(self, tree: Layers, layers: list[Layer]) -> list[Layer]:
        """Return the other layers of their stack that are like all of these."""
        kinds = {self._kind(tree, layer) for layer in layers}
        stack = layers[0].parent.children if layers[0].parent else []
        return [x for x in stack if x not in layers and {self._kind(tree, x)} == kinds]

    def _kind(self, tree: Layers, layer: Layer) -> Hashable:
        """Equal for layers that differ in no more than their weights' values."""
        stored = ((t, self._result.stored(t)) for node in layer.nodes() for t in node.inputs)
        constants = (
            repr((data.elem_type, data.dims) if is_weight(tensor) else data.content_key())
            for tensor, data in stored
            if data
        )
        return tree.likeness(layer), *sorted(constants)
