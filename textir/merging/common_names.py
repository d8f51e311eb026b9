"""Taking names and notes out of a conflict, so that a person sees only what matters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart, rename_values
from textir.ir.proto import ModelProto, NodeProto
from textir.ir.tensor import Tensor
from textir.ir.walk import all_graphs, defined, nested, roots
from textir.merging.notes import joined_fields
from textir.merging.picking import pick
from textir.merging.version import MAIN, Key, Version

T = TypeVar("T")


def _counterparts(versions: Sequence[Version]) -> Iterator[tuple[Key, list[Tensor | None]]]:
    """Yield each value's graph, and the value in the base, ours and theirs. Ours come first."""
    seen: set[Key] = set()
    for version in (*versions[1:], versions[0]):
        for scope in all_graphs(version.graph):
            for key in version.keys_of(list(defined(scope))):
                if key not in seen:
                    seen.add(key)
                    yield version.keys[scope], [v.items.get(key) for v in versions]


def _filled(items: Sequence[T | None]) -> list[T]:
    """A version that lacks an item has not changed it."""
    present = [item for item in items if item is not None]
    return [present[0] if item is None else item for item in items] if present else []


def give_common_names(versions: Sequence[Version]) -> None:
    """Give each item one name and one set of notes in all three versions' graphs."""
    ends = {tensor for v in versions for tensor in (*v.graph.inputs, *v.graph.outputs)}
    value_namers: dict[Key, Namer] = defaultdict(lambda: Namer(()))
    node_namers: dict[Key, Namer] = defaultdict(lambda: Namer(()))
    value_namers[MAIN] = Namer(tensor.name for tensor in ends)
    names: dict[Tensor, str] = {}
    for home, values in _counterparts(versions):
        if inner := _filled([None if value in ends else value for value in values]):
            name = value_namers[home].fresh(pick(*(value.name for value in inner)))
            names |= dict.fromkeys(inner, name)
        firsts = [v if v and v.producer and v.producer.outputs[0] is v else None for v in values]
        if nodes := _filled([value.producer if value else None for value in firsts]):
            name = pick(*(node.name for node in nodes))
            name = name and node_namers[home].fresh(name)
            extra = joined_fields(NodeProto, *(node.extra for node in nodes))
            for node in nodes:
                node.name, node.extra = name, extra
    header = joined_fields(ModelProto, *(v.graph.header.SerializeToString() for v in versions))
    frame = pick(*((v.graph.name, v.graph.doc_string, v.graph.extra) for v in versions))
    for graph in (version.graph for version in versions):
        _rename(graph, names)
        graph.header = ModelProto.FromString(header)
        graph.name, graph.doc_string, graph.extra = frame


def _rename(graph: Graph, names: dict[Tensor, str]) -> None:
    for root in roots(graph):
        own = {t for scope in nested(root) for t in defined(scope)}
        rename_values(root, {tensor: name for tensor, name in names.items() if tensor in own})
    keep_scopes_apart(graph)
