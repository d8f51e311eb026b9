"""Making alike layers read alike, so that they can share one function."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import takewhile

from textir.analysis.keyed import grouped
from textir.analysis.layers.layer import Layer, common_layer
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.layered.constants import STRUCTURAL_TYPES
from textir.source.parts import Phrase, ShownNode, SizeEntry, StoredUse, Use
from textir.source.size_forms import SizeSpeller

#: A layer with fewer nodes reads better where it is used.
FEWEST_NODES = 3
#: Up to this size, layers that differ in one node's attributes take those from their calls.
MOST_WITH_ATTRIBUTES = 5
Flowing = Callable[[Node], list[Tensor]]


def _role(layer: Layer) -> str:
    return re.sub(r"\d+", "0", ".".join(layer.plain))


def lies_in(layer: Layer, outer: Layer) -> bool:
    return layer is outer or any(each.parent is outer for each in layer.outwards())


def hoist_shared(layer_of: dict[Node, Layer], flowing: Flowing) -> None:
    """Move to the caller what the first layer of a stack computes for all of them."""
    roles = {layer: _role(layer) for layer in set(layer_of.values())}
    for node in reversed(layer_of):
        for tensor in (tensor for tensor in node.outputs if len(tensor.readers) > 1):
            readers = (reader for reader in tensor.readers if reader in layer_of)
            for alike in grouped(readers, lambda r: (roles[layer_of[r]], r.op)).values():
                layers = {layer_of[reader] for reader in alike}
                caller = reduce(common_layer, layers)
                first = layer_of[node].seen_from(caller)
                is_within = first.parent is caller and first is not caller and len(layers) > 1
                if is_within and any(lies_in(layer, first) for layer in layers):
                    roles.setdefault(caller, _role(caller))
                    _lift(node, first, layer_of, flowing)


def _lift(node: Node, layer: Layer, layer_of: dict[Node, Layer], flowing: Flowing) -> None:
    assert layer.parent
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if node in layer_of and lies_in(layer_of[node], layer):
            layer_of[node] = layer.parent
            waiting += filter(None, (tensor.producer for tensor in flowing(node)))


def hoist_leading(layer_of: dict[Node, Layer], root: Layer, flowing: Flowing) -> None:
    """Move out a layer's first node, such as a Cast, if the caller reads its result too."""

    homes = substantial_layers(layer_of, root)

    def is_inside(node: Node | None, layer: Layer) -> bool:
        return node is not None and node in layer_of and lies_in(layer_of[node], layer)

    def leads(node: Node) -> bool:
        operands = flowing(node)
        is_fed = not any(is_inside(tensor.producer, homes[node]) for tensor in operands)
        return is_fed and len(operands) == len(node.inputs) == len(node.outputs) == 1

    def is_read_outside(node: Node) -> bool:
        readers = (reader for reader in node.outputs[0].readers if reader in layer_of)
        return len({is_inside(reader, homes[node]) for reader in readers}) > 1

    for members in alike_layers(layer_of, root):
        firsts = [nodes[0] for nodes in members if len(nodes) >= FEWEST_NODES and leads(nodes[0])]
        if 2 * sum(map(is_read_outside, firsts)) > len(members):
            for node in firsts:
                layer_of[node] = homes[node].parent or root


def substantial_layers(layer_of: Mapping[Node, Layer], root: Layer) -> dict[Node, Layer]:
    """Return the innermost layer around each node that could be worth a function, or the root."""
    sizes: Counter[Layer] = Counter()
    chains = {
        layer: [*takewhile(lambda x: x is not root, layer.outwards())]
        for layer in set(layer_of.values())
    }
    for layer, count in Counter(layer_of.values()).items():
        sizes.update(dict.fromkeys(chains[layer], count))
    homes = {
        layer: next((x for x in chain if sizes[x] >= FEWEST_NODES), root)
        for layer, chain in chains.items()
    }
    return {node: homes[layer] for node, layer in layer_of.items()}


def alike_layers(layer_of: Mapping[Node, Layer], root: Layer) -> Iterator[list[list[Node]]]:
    """Yield the nodes of the layers that have the same operators, small inner ones included."""
    own = grouped(layer_of, substantial_layers(layer_of, root).__getitem__)
    own.pop(root, None)

    def key(layer: Layer) -> Hashable:
        ops = tuple(node.callee for node in own[layer])
        return ops, len(ops) < FEWEST_NODES and _role(layer)

    for layers in grouped(own, key).values():
        yield [own[layer] for layer in layers]


def level_differences(members: list[list[ShownNode]], sizes: SizeSpeller, is_stored: bool) -> None:
    """Where alike layers differ in a number, write it so that they do not."""
    columns = list(zip(*members, strict=True)) if len(members) > 1 else []
    for column in columns:
        outlines = grouped(column, lambda shown: tuple(map(type, shown.parts)))
        for alike in outlines.values():
            for parts in zip(*(shown.parts for shown in alike), strict=True):
                if isinstance(parts[0], SizeEntry):
                    _measure_differing([p for p in parts if isinstance(p, SizeEntry)], sizes)
                elif isinstance(parts[0], StoredUse) and not is_stored:
                    _store_differing([p for p in parts if isinstance(p, StoredUse)])
    if FEWEST_NODES <= len(columns) <= MOST_WITH_ATTRIBUTES:
        _pass_attributes(columns)


def _outline(phrase: Phrase) -> Hashable:
    return tuple(None if isinstance(part, Use) else part for part in phrase.parts)


def _measure_differing(entries: list[SizeEntry], sizes: SizeSpeller) -> None:
    if len({_outline(entry.phrase) for entry in entries}) > 1:
        found = [sizes.measured(entry.tensor, entry.index, entry.term) for entry in entries]
        phrases = [phrase for phrase in found if phrase]
        if len(phrases) == len(entries) and len(set(map(_outline, phrases))) == 1:
            for entry, phrase in zip(entries, phrases, strict=True):
                entry.phrase = phrase


def _is_varied(values: Iterable[Hashable]) -> bool:
    """One layer that differs from many gets a function of its own instead."""
    counts = Counter(values)
    return len(counts) > 2 or (len(counts) == 2 and 4 * min(counts.values()) > counts.total())


def _store_differing(uses: list[StoredUse]) -> None:
    """A number that is not the same in every layer is a weight after all."""
    spellings = [use.literal for use in uses]
    is_mixed = None in spellings and any(spellings)
    if is_mixed or (uses[0].data.elem_type not in STRUCTURAL_TYPES and _is_varied(spellings)):
        for use in uses:
            use.literal = None


def _pass_attributes(columns: list[tuple[ShownNode, ...]]) -> None:
    def settings(shown: ShownNode, name: str) -> Hashable:
        return tuple(shown.attributes.spelled.get(name, ()))

    differing = []
    for column in columns:
        names = sorted({name for shown in column for name in shown.attributes.spelled})
        if varying := [n for n in names if len({settings(shown, n) for shown in column}) > 1]:
            differing.append((column, varying))
    if len(differing) == 1:
        ((column, names),) = differing
        rows = [tuple(settings(shown, name) for name in names) for shown in column]
        parts = (p for shown in column for each in shown.attributes.spelled.values() for p in each)
        is_plain = all(isinstance(part, str) and "@" not in part for part in parts)
        if is_plain and all(map(str.isidentifier, names)) and _is_varied(rows):
            for shown in column:
                shown.pass_attributes(tuple(names))
