"""Giving the same key to the same item in all three versions."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from itertools import count
from typing import Any

from textir.analysis.keyed import grouped
from textir.analysis.layers.caches import stem
from textir.analysis.numbering import attributes_key
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import running_order, sorted_functions
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.walk import all_graphs, all_nodes, defined
from textir.matching.compare import compare
from textir.merging.version import ENDS, Item, Key, Version, items_of, settled
from textir.operators.constants import stored_value
from textir.operators.schemas import domain_of

#: What a kept step read in the base, and what it reads there now.
_Slot = tuple[Key, Tensor]


class PairedSide:
    """One side's model, with the base's key for each item that it has kept."""

    def __init__(self, base: Version, graph: Graph) -> None:
        self._base = base
        self.graph, self.keys = _matched(base, graph)
        #: Items of the base that could as well have been paired otherwise.
        self.ambiguous: set[Key] = set()
        self._note_shuffled_inputs()
        self._mend_cuts()
        self._pair_outputs()
        self._unpair_other_inputs()
        self._pair_replacements()

    def _note_shuffled_inputs(self) -> None:
        """Inputs go by name, but a name in another place may be a renumbering."""
        old, new = ([t.name for t in true_inputs(g)] for g in (self._base.graph, self.graph))
        if len(old) != len(new) or all(
            a == b or b not in old for a, b in zip(old, new, strict=True)
        ):
            return
        renamed = self.graph.copy()
        for tensor, name in zip(true_inputs(renamed), old, strict=True):
            tensor.name = name
        renamed, keys = _matched(self._base, renamed)
        for ours, other in zip(items_of(self.graph), items_of(renamed), strict=True):
            both = {self.keys.get(ours), keys.get(other)}
            if len(both) > 1 and (isinstance(ours, Node) or set(old) != set(new)):
                self.ambiguous |= both - {None}

    def _mend_cuts(self) -> None:
        """Where a layer went, its first nodes can be taken for the next one's, with a wider cut."""
        moved = {slot: None for slot in self._slots() if self.keys.get(slot[1]) != slot[0]}
        taken = set(self.keys.values())
        for start in reversed(moved):
            swaps = self._slid_up(start, moved, taken)
            taken.difference_update(map(self.keys.get, swaps))
            taken.update(swaps.values())
            self.keys |= swaps

    def _slid_up(self, start: _Slot, moved: Container[_Slot], taken: set[Key]) -> dict[Item, Key]:
        """Return new keys that leave a slot as it was, and move no value but those `moved`."""
        base, keys = self._base, self.keys
        swaps: dict[Item, Key] = {}
        waiting = [start]
        for was, tensor in waiting:
            if swaps.get(tensor, keys.get(tensor)) == was:
                continue
            if (was, tensor) != start and (was, tensor) in moved:
                continue
            if was is None or was in taken or tensor in swaps or tensor not in keys:
                return {}
            swaps[tensor] = was
            if was in base.weights and base.content(was) == base.content(keys[tensor]):
                continue
            node, lost = tensor.producer, base.node_of(was)
            if node is None or node not in keys or lost is None or lost in taken:
                return {}
            if base.form(lost) != base.form(keys[node]) or base.steps[lost].outputs != (was,):
                return {}
            swaps[node] = lost
            waiting += zip(base.steps[lost].inputs, node.inputs, strict=False)
        # Nothing that stays may have read what gives up its key.
        left = {keys[item] for item in swaps}
        readers = {reader for key in left for reader in base.readers.get(key, ())}
        return swaps if readers & taken <= left and len({*swaps.values()}) == len(swaps) else {}

    def _pair_outputs(self) -> None:
        base, keys = self._base, self.keys
        old, new = (list(enumerate(g.declared["output"])) for g in (base.graph, self.graph))
        taken = set(keys.values())
        old = [(place, entry) for place, entry in old if base.keys[entry] not in taken]
        likenesses: list[Callable[[Any, int, dict[Item, Key]], Hashable]] = [
            lambda entry, place, known: entry.tensor.name,
            lambda entry, place, known: known.get(entry.tensor, entry),
            lambda entry, place, known: place,
        ]
        names = {keys.get(entry.tensor): entry.tensor.name for _, entry in new}
        for likeness in likenesses:
            free = {likeness(e, place, keys): e for place, e in reversed(new) if e not in keys}
            for place, entry in old[:]:
                if (found := free.pop(likeness(entry, place, base.keys), None)) is not None:
                    keys[found] = base.keys[entry]
                    old.remove((place, entry))
                    # Its name went one way, and its value another.
                    if names.get(base.keys.get(entry.tensor)) not in (None, found.tensor.name):
                        self.ambiguous.add(keys[found])

    def _slots(self) -> Iterator[_Slot]:
        """Yield what each kept node or end read in the base, and what it reads now."""
        for item, key in list(self.keys.items()):
            step = self._base.steps.get((ENDS, key) if isinstance(item, Graph) else key)
            if step is not None and not isinstance(item, Tensor):
                if isinstance(item, Node | Graph):
                    now = item.inputs if isinstance(item, Node) else item.outputs
                else:
                    now = [item.tensor]
                yield from zip(step.inputs, now, strict=False)

    def _unpair_other_inputs(self) -> None:
        """An input with a new name is the old one only if it is read where that was."""
        stayed = {key for key, tensor in self._slots() if self.keys.get(tensor) == key}
        for tensor in true_inputs(self.graph):
            key = self.keys.get(tensor)
            if key in self._base.readers and key not in stayed:
                if self._base.name(key) != tensor.name:
                    del self.keys[tensor]

    def _pair_replacements(self) -> None:
        """A new value is a lost one if it has all of its readers, and they read no other."""
        base, keys = self._base, self.keys
        homes = {t: keys.get(scope) for scope in all_graphs(self.graph) for t in defined(scope)}
        while self._pair_values(homes):
            taken = set(keys.values())
            for node in all_nodes(self.graph):
                outputs = tuple(map(keys.get, node.outputs))
                old = base.node_of(outputs[0]) if outputs and node not in keys else None
                if old is not None and old not in taken and not stored_value(node.outputs[0]):
                    # Another operator in the same place is the same node, changed.
                    step = base.steps[old]
                    if step.outputs == outputs and self._reads_alike(step.inputs, node, taken):
                        keys[node] = old

    def _reads_alike(self, old: tuple[Key, ...], node: Node, taken: set[Key]) -> bool:
        return len(old) == len(node.inputs) and all(
            self.keys.get(tensor) == key or (key not in taken and tensor not in self.keys)
            for key, tensor in zip(old, node.inputs, strict=True)
        )

    def _pair_values(self, homes: dict[Tensor, Key]) -> bool:
        base, taken = self._base, set(self.keys.values())
        heirs: dict[Key, set[Tensor]] = {}
        forebears: dict[Tensor, set[Key]] = {}
        for key, tensor in self._slots():
            heirs.setdefault(key, set()).add(tensor)
            forebears.setdefault(tensor, set()).add(key)
        found = False
        for key, (tensor, *others) in heirs.items():
            if key is None or key in taken or others or not tensor.name or tensor in self.keys:
                continue
            source = base.steps[base.producers[key]] if key in base.producers else None
            home = source.home if source else base.homes.get(key)
            is_end = source is not None and not source.is_node and stored_value(tensor) is None
            if len(forebears[tensor]) == 1 and homes.get(tensor) == home and not is_end:
                self.keys[tensor], found = key, True
        return found


def _by_place(items: list[Item]) -> dict[Hashable, Item]:
    """Go by what a file shows, since graphs that give the same file may differ in their objects."""
    named = grouped(items, lambda item: item.name if isinstance(item, Tensor) else None)
    return {(name, at): item for name, same in named.items() for at, item in enumerate(same)}


def _matched(base: Version, graph: Graph) -> tuple[Graph, dict[Item, Key]]:
    """Return a copy of a side, and the keys that the matcher finds for its items."""
    comparison = compare(base.graph, graph)
    old, new = (items_of(settled(copy)) for copy in (comparison.old, comparison.new))
    places = {item: place for place, item in enumerate(old)}
    pairs: list[tuple[Item, Item]] = [
        *comparison.graphs.items(),
        *comparison.nodes.items(),
        *comparison.values.items(),
    ]
    # The caches after a removed layer have other numbers now, and go with their values.
    before, after = (
        {entry.tensor: entry for entry in copy.declared["output"]}
        for copy in (comparison.old, comparison.new)
    )
    if len(before) != len(after):
        pairs += [
            (before[a], after[b]) for a, b in comparison.outputs.items() if stem(a) == stem(b)
        ]
    if comparison.identical:
        ours, theirs = _by_place(old), _by_place(new)
        pairs = [(item, theirs[place]) for place, item in ours.items() if place in theirs]
    wanted = set(new)
    keys = {b: places[a] for a, b in pairs if a in places and b in wanted}
    return comparison.new, {item: key for key, item in {k: i for i, k in keys.items()}.items()}


class _Additions:
    """Describes a side's new items, so that those which both sides added can be told."""

    def __init__(self, side: PairedSide, first_new: int) -> None:
        self.graph, self.keys, self._first_new = side.graph, side.keys, first_new
        self._functions = {function.key: function for function in side.graph.functions}

    def is_new(self, item: Item) -> bool:
        key = self.keys.get(item)
        return isinstance(key, int) and key >= self._first_new

    def _kept_graphs(self) -> list[Graph]:
        return [scope for scope in all_graphs(self.graph) if not self.is_new(scope)]

    def ends(self) -> Iterator[tuple[Hashable, list[Item]]]:
        for tensor in filter(self.is_new, true_inputs(self.graph)):
            yield ("input", tensor.name), [tensor]
        for entry in filter(self.is_new, self.graph.declared["output"]):
            yield ("output", entry.tensor.name), [entry]

    def weights(self) -> Iterator[tuple[Hashable, list[Item]]]:
        fed = set(true_inputs(self.graph))
        for scope in self._kept_graphs():
            for tensor in filter(self.is_new, defined(scope)):
                if tensor not in fed and (data := stored_value(tensor)):
                    yield (self.keys[scope], data.content_key()), [tensor]

    def functions(self) -> Iterator[tuple[Hashable, list[Item]]]:
        for function in filter(self.is_new, sorted_functions(self.graph.functions)):
            own: dict[Item, int] = {}
            yield (function.domain, function.opset, self._graph(function, own)), list(own)

    def nodes(self) -> Iterator[tuple[Hashable, list[Item]]]:
        for scope in self._kept_graphs():
            for node in filter(self.is_new, running_order(scope)):
                own: dict[Item, int] = {}
                yield (self.keys[scope], self._node(node, own)), list(own)

    def follow(self, other: _Additions) -> None:
        """Key a node as the other side does, if both put it after a value that this one replaced.

        Its result passes for the lost value here, having its readers; but its operand is that.
        """
        forms, keys = {form for form, _ in other.nodes()}, self.keys
        homes: dict[Node | None, Graph] = {n: g for g in self._kept_graphs() for n in g.nodes}
        for node, scope in homes.items():
            if (
                not (node and self.is_new(node))
                or len(node.outputs) != 1
                or self.is_new(node.outputs[0])
            ):
                continue
            (result,) = node.outputs
            for operand in filter(self.is_new, node.inputs):
                if homes.get(operand.producer) is scope and not stored_value(operand):
                    keys[result], keys[operand] = keys[operand], keys[result]
                    if (keys[scope], self._node(node, {})) in forms:
                        break
                    keys[result], keys[operand] = keys[operand], keys[result]

    def _values(self, tensors: Iterable[Tensor], own: dict[Item, int]) -> Hashable:
        return tuple((own[t],) if t in own else self.keys.get(t) for t in tensors)

    def _define(self, items: Iterable[Item], own: dict[Item, int]) -> None:
        for item in filter(self.is_new, items):
            own.setdefault(item, len(own))

    def _attributes(self, holder: Node | Function, own: dict[Item, int]) -> Hashable:
        return attributes_key(holder, lambda body: self._graph(body, own))

    def _node(self, node: Node, own: dict[Item, int]) -> Hashable:
        self._define((node, *node.outputs), own)
        callee = self._functions.get(node.callee)
        op = self.keys[callee] if callee else (domain_of(node), *node.callee[1:])
        ports = self._values(node.inputs, own), self._values(node.outputs, own)
        return op, ports, self._attributes(node, own)

    def _graph(self, graph: Graph, own: dict[Item, int]) -> Hashable:
        self._define((graph, *graph.inputs, *graph.initializers), own)
        return (
            self._values(graph.inputs, own),
            tuple(constant.data.content_key() for constant in graph.initializers),
            tuple(self._node(node, own) for node in running_order(graph)),
            self._values(graph.outputs, own),
            self._attributes(graph, own) if isinstance(graph, Function) else (),
        )


def _share_additions(ours: _Additions, theirs: _Additions) -> None:
    """What both sides added alike is there once. Each kind builds on the keys of those before."""
    for kind in (_Additions.ends, _Additions.weights, _Additions.functions, _Additions.nodes):
        if kind is _Additions.nodes:
            ours.follow(theirs)
            theirs.follow(ours)
        waiting: dict[Hashable, list[list[Item]]] = {}
        for form, items in kind(ours):
            waiting.setdefault(form, []).append(items)
        for form, items in kind(theirs):
            if waiting.get(form):
                for mine, other in zip(waiting[form].pop(0), items, strict=True):
                    theirs.keys[other] = ours.keys[mine]


def pair(base: Graph, ours: Graph, theirs: Graph) -> tuple[Version, PairedSide, PairedSide]:
    """The three models are left as they are."""
    base = settled(base.copy())
    keys: dict[Item, Key] = {item: place for place, item in enumerate(items_of(base))}
    origin = Version(base, keys, "the base")
    sides, fresh = (PairedSide(origin, ours), PairedSide(origin, theirs)), count(len(keys))
    for side in sides:
        side.keys |= {item: next(fresh) for item in items_of(side.graph) if item not in side.keys}
    _share_additions(*(_Additions(side, len(keys)) for side in sides))
    return origin, *sides
