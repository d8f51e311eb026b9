"""Giving a source text's model back its names, order, notes, storage and the nodes of its sizes.

The map only proposes. What a statement computes comes from the text, and an operand is exchanged
only for one that is proved equal. An entry that does not fit is passed over.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from textir.analysis.keyed import grouped
from textir.grammar.source.places import written_as
from textir.grammar.source.target import Expansion
from textir.grammar.writing.speller import spell_type
from textir.ir.contents import constant_node, lists_initializers
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart
from textir.ir.node import Node
from textir.ir.proto import FunctionProto
from textir.ir.tensor import Constant, Tensor
from textir.layered.declaring import Declarer
from textir.layered.flattening import FlatScope
from textir.layered.placement import Address, body_steps, function_address
from textir.layered.source_map import Entry, SourceMap, address_in, get, note_in, texts_in, type_in
from textir.passes.desugaring import drop_unread
from textir.source.forms import restore_forms
from textir.source.literals import default_of
from textir.source.places import NodePlace, match_places, places_of
from textir.source.recording import inner_address
from textir.source.size_proofs import SizeRestorer, gathered, restore_sizes
from textir.storage.reader import Entries

#: No graph of a map has this address.
_NOWHERE = ("",)


def restore(
    expansion: Expansion, source_map: SourceMap, stale_types: bool
) -> dict[Constant, Entries]:
    """Apply a map to `expansion.graph`. Return the constants that were in data files."""
    model = expansion.graph
    scopes = list(_matched(model, (), None, source_map, expansion, ()))
    for function in model.functions:
        scopes += _matched(function, function_address(function), None, source_map, expansion, ())
    families = gathered(scopes, model)
    for scope in scopes:
        scope.share_stored(exact=True)
    for scope in scopes:
        scope.restore_unread()
    for family, facts in families:
        restore_sizes(family, facts)
    for scope in scopes:
        scope.share_stored(exact=False)
        scope.restore_attributes()
    drop_unread(expansion)
    for scope in scopes:
        scope.finish()
    keep_scopes_apart(model)
    declarer = Declarer(model, source_map, stale_types)
    for scope in scopes:
        declarer.declare(scope.flat, scope.find)
    declarer.check()
    return {c: entries for scope in scopes for c, entries in scope.external.items()}


def _matched(
    graph: Graph,
    at: Address,
    outer: _SourceRestorer | None,
    source_map: SourceMap,
    expansion: Expansion,
    results: tuple[Tensor, ...],
) -> Iterator[_SourceRestorer]:
    """Yield a restorer for a graph and each of its subgraphs, with its nodes matched."""
    scope = _SourceRestorer(
        FlatScope(graph, at, outer.flat if outer else None), outer, source_map, expansion
    )
    scope.results = results
    entries = scope.match_nodes()
    yield scope
    for node in (node for node in graph.nodes if node.bodies()):
        first = next(iter(texts_in(entries.get(node, {}), "outputs")), "")
        for body, step in zip(node.bodies(), body_steps(node), strict=True):
            inner = inner_address(at, first, step) if node in entries else _NOWHERE
            yield from _matched(body, inner, scope, source_map, expansion, tuple(node.outputs))


class _SourceRestorer(SizeRestorer):
    """Restores one graph or function of a source text."""

    #: Those of the node that holds it.
    results: tuple[Tensor, ...] = ()

    @property
    def flat(self) -> FlatScope:
        return self._flat

    def match_nodes(self) -> dict[Node, Entry]:
        graph = self._graph
        frame = next(self._map.all("graph", self._flat.at), {})
        if isinstance(graph, Function):
            graph.doc_string = graph.doc_string or get(frame, "doc_string", "")
            graph.extra = graph.extra or note_in(frame, FunctionProto)
        elif frame:
            self._restore_frame(frame)
        self.note_sources()
        self._restore_ports()
        recorded = [(at, e) for at, e in enumerate(self._entries) if e.get("is") == "node"]
        places = places_of(graph.nodes, self._expansion) if recorded else {}
        nodes = list(places)
        found = match_places(
            [NodePlace.read(entry) for _, entry in recorded], list(places.values())
        )
        for ours, theirs in sorted(found.items()):
            node, (place, entry) = nodes[ours], recorded[theirs]
            if (written := written_as(node)) and written.label is None:
                self._flat.unnamed.add(node)
            self._restore_node(node, entry, place)
            self._readers.append((node, entry))
        if found:
            self._name_new_nodes(places)
        return dict(self._readers)

    def _restore_ports(self) -> None:
        """A type may have more than the text shows of it, such as a denotation."""
        super()._restore_ports()
        for role in ("input", "output"):
            entries = {address_in(entry): entry for entry in self._map.all(role, self._flat.at)}
            for port in self._graph.declared[role]:
                stated, ours = type_in(entries.get((port.tensor.name,), {})), port.stated
                if stated and (spell_type(ours) if ours else "") == spell_type(stated):
                    port.stated = stated

    def _name_new_nodes(self, places: dict[Node, NodePlace]) -> None:
        """A new node is named as its neighbours are, so that it is found in their layer."""
        by_layer = grouped(places, lambda node: places[node].labels)
        known = [
            (labels, n.name)
            for labels, nodes in by_layer.items()
            for n in nodes
            if n in self._places
        ]
        tops = (name.partition(f"/{labels[0]}/") for labels, name in known if labels)
        wrapper = next((before for before, found, _ in tops if found), "")
        for labels, nodes in by_layer.items():
            folders = [posixpath.dirname(node.name) for node in nodes if node in self._places]
            folder = posixpath.commonprefix([f"{each}/" for each in folders]).rpartition("/")[0]
            for node in (n for n in nodes if n not in self._places and n.name.startswith("/")):
                if not folders:
                    node.name = wrapper + node.name
                elif labels or not folder:
                    step = posixpath.basename(node.name)
                    node.name = f"{folder}/{step}" if folder else step

    def restore_attributes(self) -> None:
        """Those at their defaults are known by their names alone."""
        root = self._flat
        while root.outer:
            root = root.outer
        for node, entry in self._readers:
            for name in (n for n in texts_in(entry, "defaults") if n not in node.attrs):
                if (value := default_of(node, name, root.graph)) is not None:
                    node.attrs[name] = value
            if order := [name for name in texts_in(entry, "attributes") if name in node.attrs]:
                node.attrs = dict.fromkeys(order) | node.attrs
            self.restore_tensors(node, entry)
            restore_forms(node, entry)

    def finish(self) -> None:
        graph = self._graph
        if isinstance(graph, Function):  # which has no initializers
            for constant in list(graph.initializers):
                data = constant.data
                del graph.initializers[constant]
                constant.to_variable().value_type = None
                graph.nodes.insert(0, constant_node(data, constant))
        super().finish()
        if lists_initializers(graph) and not self._entries and not self._outer:
            graph.inputs = list(dict.fromkeys([*graph.inputs, *graph.initializers]))

    def _must_differ(self, tensor: Tensor, name: str) -> bool:
        """Only a subgraph's output may have an outer name: that of its node's result."""
        return tensor not in self._names and not any(name == t.name for t in self.results)
