"""The changes to the graph as lines: the same ones together, and the odd one out apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import cached_property

from textir.analysis.fingerprints import attribute_key
from textir.analysis.layers import Layer, Layers, outermost
from textir.analysis.layers_alike import only_stores
from textir.diff.changes import NAME, Change, Comparison, NodeOrValue
from textir.diff.details import attribute_text, is_default, literal, operator_name
from textir.diff.entries import Entry, Rank, few_places
from textir.diff.places import Places, source_of, spell, stack_member, stem
from textir.diff.sameness import Sameness
from textir.diff.weights.roles import SMALL, is_weight
from textir.errors import clip, plural
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import all_nodes, reads

#: So many repeats make a pattern, from which another change can stand out.
_BULK = 3
#: So few single changes amid a pattern are all odd.
_FEW = 4
_TRAITS_WIDTH = 56


def _nodes(items: list[NodeOrValue]) -> list[Node]:
    return [item for item in items if isinstance(item, Node)]


def _is_cone(change: Change) -> bool:
    return change.kind.startswith("node-") or "old_ops" in change.facts


def label_of(change: Change) -> str:
    return clip(change.where, 80)


class GraphEntries:
    """Words groups of the same change."""

    def __init__(self, result: Comparison, places: Places, sameness: Sameness) -> None:
        self._result, self._places, self._sameness = result, places, sameness

    def of(self, groups: list[list[Change]], has_bulk: bool) -> list[Entry]:
        """`has_bulk` says that something else than these has changed throughout."""
        usual: dict[Hashable, list[Change]] = {}
        for group in sorted(groups, key=len):
            usual[self._family(group[0])] = group
        has_bulk |= any(len(group) >= _BULK for group in groups)
        entries = []
        for group in groups:
            rival = usual[self._family(group[0])]
            is_rare = len(rival) > len(group) == 1 or (len(group) == 2 and len(rival) >= 4)
            entries.append(self._entry(group, rival if is_rare else None, has_bulk))
        singles = [entry for entry in entries if entry.rank == Rank.SINGLE]
        for entry in singles if has_bulk and len(singles) <= _FEW else ():
            entry.rank = Rank.ODD
        return entries

    def _family(self, change: Change) -> Hashable:
        """Equal for changes that a reader would take for the same at a glance."""
        return change.kind, change.sign, change.gist or change.text

    def _entry(self, group: list[Change], rival: list[Change] | None, has_bulk: bool) -> Entry:
        first = group[0]
        homes = [layer for change in group for layer in self._places.of_change(change)]
        entry = Entry(first.sign, "", first.text, Rank.REPEATED, group, homes, [*first.mentions])
        entry.count, entry.is_of_sizes = len(group), all(map(self._is_of_sizes, group))
        entry.is_whole_layers = _is_cone(first) and len(group) == 1 and self._as_layers(entry)
        if _is_cone(first) and not entry.is_whole_layers:
            self._add_details(entry, rival)
        if rival:
            entry.text += f", unlike {plural(len(rival), 'other')}"
        self._place(entry)
        entry.order = (-len(group),)
        if first.kind in ("interface", "header"):
            entry.rank, entry.order = Rank.CALLERS, ()
        elif rival or len(group) == 1:
            is_inner = any(map(self._is_amid_stack, entry.layers))
            is_direct = not _is_cone(first)
            is_odd = has_bulk and (is_inner or (not entry.is_of_sizes and (rival or is_direct)))
            entry.rank = Rank.ODD if is_odd else Rank.SINGLE
            order = not is_inner, not (rival or is_direct), entry.is_of_sizes, not is_direct
            entry.order = order if has_bulk else ()
        return entry

    def _place(self, entry: Entry) -> None:
        group, layers = entry.changes, entry.layers
        lone = [label_of(change) for change in group if not self._places.of_change(change)]
        names = ([spell(layers)] if layers else []) + ([few_places(lone)] if lone else [])
        entry.place = ", ".join(names)
        is_one_each = not lone and len(set(layers)) == len(group) and len({*map(stem, layers)}) == 1
        if len(group) > 1 and not is_one_each:
            entry.text = f"{len(group):,}× {entry.text}"
        notes = [self._uneven(layers), source_of(group)]
        if len(group) == 1 and layers and not entry.is_whole_layers:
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

    def _is_amid_stack(self, layer: Layer) -> bool:
        """The first and last of a stack differ from the rest for many harmless reasons."""
        member = stack_member(layer)
        if not (member and member.parent):
            return False
        stack = [each for each in member.parent.children if stem(each) == stem(member)]
        return member in stack[1:-1]

    @cached_property
    def _data(self) -> set[Tensor]:
        """The values that depend on more than the inputs' sizes and small constants."""
        found = set(self._result.fed)
        for model in (self._result.old, self._result.new):
            found.update(tensor for function in model.functions for tensor in function.inputs)
            for node in all_nodes(model):
                found.update(tensor for body in node.bodies() for tensor in body.inputs)
                if node.op not in ("Shape", "Size") and any(
                    t in found or ((d := self._result.stored(t)) and d.count > SMALL)
                    for t in reads(node)
                ):
                    found.update(node.outputs)
        return found

    def _is_of_sizes(self, change: Change) -> bool:
        values = [t for pair in change.rewired.values() for t in pair if t is not None]
        if not values:
            values = [t for node in _nodes(change.old + change.new) for t in node.outputs]
        stored = (self._result.stored(tensor) for tensor in values)
        is_whole = all(data is None or data.elem_type in (6, 7) for data in stored)
        return bool(values) and is_whole and self._data.isdisjoint(values)

    def _traits(self, items: list[NodeOrValue]) -> dict[Hashable, str]:
        """Return the attributes and small constants of some nodes, and those in their bodies."""
        found: dict[Hashable, str] = {}
        outer = _nodes(items)
        inner = [n for node in outer for body in node.subgraphs(True) for n in body.nodes]
        for node in (node for node in (*outer, *inner) if not only_stores(node)):
            for name, value in node.attrs.items():
                if not (
                    node.bodies() or (node.graph and is_default(node, name, value, node.graph))
                ):
                    text = f"{clip(name, 30)} = {clip(attribute_text(value), 40)}"
                    found[name, attribute_key(name, value)] = text
            for tensor in node.inputs:
                data, account = (
                    self._result.stored(tensor),
                    self._sameness.ledger.accounts.get(tensor),
                )
                if data and data.count <= SMALL and not (account and account.status == "scale"):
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
                entry.text += f", which had {', '.join(lost[:3])}"
            elif not odd and self._add_wiring(entry, rival[0]):
                return
        # A fraction is likelier to matter than an axis or a flag.
        texts = sorted(fresh.values(), key=lambda text: "." not in text and "e-" not in text)
        room = _TRAITS_WIDTH * (2 if len(entry.changes) == 1 else 1)
        while len(texts) > 1 and len(", ".join(texts)) > room:
            texts.pop()
        if texts:
            more = f" and {len(fresh) - len(texts):,} more" * (len(texts) < len(fresh))
            entry.text += f" with {', '.join(texts)}{more}"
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
        own, usual = (self._sameness.shapes[change] for change in (entry.changes[0], rival))
        lines = dict.fromkeys(line for _, line in usual.lines)
        odd = [node for node, line in own.lines if line not in lines]
        odd = odd or [node for node, line in own.lines if "stranger" in repr(line)]
        if odd:
            operands = [tensor for tensor in odd[0].inputs[:4] if tensor.name]
            entry.text += (
                f", where {operator_name(odd[0])} reads ({', '.join(NAME * len(operands))})"
            )
            entry.mentions += operands
        return bool(odd)

    def _as_layers(self, entry: Entry) -> bool:
        """Word nodes that came or went as layers, if they are such and are like some others."""
        change = entry.changes[0]
        if change.kind == "operator" or not self._places.found:
            return False
        tree = self._places.layers[change.kind == "node-added"]
        nodes = {node for node in _nodes(change.old + change.new) if not only_stores(node)}
        members = [stack_member(tree.of[node]) if node in tree.of else None for node in nodes]
        whole = set(filter(None, members))
        if None in members or not whole:
            return False
        layers = outermost(layer for layer in tree.root.walk() if layer in whole)
        if not all(n in nodes or only_stores(n) for layer in layers for n in layer.nodes()):
            return False
        entry.layers = layers
        kinds = {self._kind(tree, layer) for layer in layers}
        stack = layers[0].parent.children if layers[0].parent else []
        like = [x for x in stack if x not in whole and {self._kind(tree, x)} == kinds]
        if change.kind == "node-added" and not like:
            return False
        kind = clip(layers[0].kind, 40) or "layer"
        entry.text = f"{kind}{'s' * (len(layers) > 1)} of {plural(len(nodes), 'node')}"
        entry.text += f", like {spell(like)}" if like else ""
        return True

    def _kind(self, tree: Layers, layer: Layer) -> Hashable:
        """Equal for layers that differ in no more than their weights' values."""
        stored = ((t, self._result.stored(t)) for node in layer.nodes() for t in node.inputs)
        constants = (
            repr((data.elem_type, data.dims) if is_weight(tensor) else data.content_key())
            for tensor, data in stored
            if data
        )
        return tree.likeness(layer), *sorted(constants)
