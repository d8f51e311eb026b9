"""Taking names and notes out of a conflict, so that a person sees only what matters."""

from __future__ import annotations

from collections.abc import Sequence

from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart, rename_values
from textir.ir.node import Node
from textir.ir.proto import ModelProto, NodeProto
from textir.ir.tensor import Tensor
from textir.ir.walk import all_graphs, defined, roots
from textir.reconcile.joining import pick
from textir.reconcile.notes import joined_fields
from textir.reconcile.version import Key, Version


def give_common_names(versions: Sequence[Version]) -> None:
    """Give each item one name and one set of notes in all three versions' graphs."""
    base, ours, theirs = versions
    ends = {tensor for v in versions for tensor in (*v.graph.inputs, *v.graph.outputs)}
    groups: dict[tuple[Key, type], list[list[Node | Tensor | None]]] = {}
    seen: set[Key] = set()
    for version in (ours, theirs, base):
        for scope in all_graphs(version.graph):
            for value in defined(scope):
                key, node = version.keys[value], value.producer
                if key not in seen:
                    seen.add(key)
                    values = [v.items.get(key) for v in versions]
                    groups.setdefault((version.keys[scope], Tensor), []).append(values)
                    if node is not None and node.outputs[0] is value:
                        nodes = [None if t is None else t.producer for t in values]
                        groups.setdefault((version.keys[scope], Node), []).append(nodes)
    names: dict[Tensor, str] = {}
    for (home, kind), items in groups.items():
        namer = Namer(tensor.name for tensor in ends if kind is Tensor and not home)
        for trio in items:
            stand_in = next(item for item in (trio[0], trio[1], trio[2]) if item is not None)
            full = [stand_in if item is None else item for item in trio]
            name = pick(*(item.name for item in full))
            if kind is Node:
                name = name and namer.fresh(name)
                extra = joined_fields(NodeProto, *(node.extra for node in full))  # type: ignore[union-attr]
                for node in full:
                    node.name, node.extra = name, extra  # type: ignore[union-attr]
            elif not all(item in ends for item in full):
                inner = [item for item in full if item not in ends]
                name = namer.fresh(name if len(inner) == 3 else inner[-1].name)
                names |= dict.fromkeys(inner, name)  # type: ignore[arg-type]
    header = joined_fields(ModelProto, *(v.graph.header.SerializeToString() for v in versions))
    frame = pick(*((v.graph.name, v.graph.doc_string, v.graph.extra) for v in versions))
    for graph in (version.graph for version in versions):
        _rename(graph, names)
        graph.header = ModelProto.FromString(header)
        graph.name, graph.doc_string, graph.extra = frame


def _rename(graph: Graph, names: dict[Tensor, str]) -> None:
    for root in roots(graph):
        own = {t for scope in (root, *root.subgraphs(True)) for t in defined(scope)}
        rename_values(root, {tensor: name for tensor, name in names.items() if tensor in own})
    keep_scopes_apart(graph)
