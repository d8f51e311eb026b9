"""Giving a flattened text back its names, order, notes and storage.

Operators, attributes, wiring and values come from the text alone, so no map can change what the
model computes. An entry that does not fit is passed over.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from textir.ir.contents import IR_WITH_DEFAULTS, IR_WITH_FUNCTIONS
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart
from textir.ir.node import Node
from textir.ir.order import CycleError, sorted_nodes
from textir.ir.proto import GraphProto, NodeProto, TensorProto, ValueInfoProto
from textir.ir.rewiring import discard
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import captured, defined, nested
from textir.layered.constants import bare
from textir.layered.data_layout import external_in
from textir.layered.declaring import Declarer
from textir.layered.flattening import FlatScope, Flattening
from textir.layered.placement import Address
from textir.layered.renames import follow_renames
from textir.layered.source_map import (
    Entry,
    SourceMap,
    address_in,
    checksum,
    get,
    note_in,
    texts_in,
)
from textir.operators.constants import constant_value
from textir.storage.reader import Entries
from textir.storage.skeleton import LARGE_BYTES

_LIST_FORMS = ("value_floats", "value_ints", "value_strings")
_SCALAR_FORMS = ("value_float", "value_int", "value_string")


def restore(
    flattening: Flattening, source_map: SourceMap, stale_types: bool
) -> dict[Constant, Entries]:
    """Apply a map to `flattening.graph`. Return the constants that were in data files.

    Only with `stale_types`, which the text must ask for, may it declare types that do not hold.
    """
    graph = flattening.graph
    _restore_ir_version(graph, source_map)
    scopes: dict[Graph, ScopeRestorer] = {}
    for flat in flattening.scopes:
        outer = scopes[flat.outer.graph] if flat.outer else None
        scopes[flat.graph] = ScopeRestorer(flat, outer, source_map)
    # A subgraph's literals may have been constants of a graph around it.
    for step in (ScopeRestorer.match_entries, ScopeRestorer.share_literals, ScopeRestorer.finish):
        for scope in scopes.values():
            step(scope)
    keep_scopes_apart(graph)
    declarer = Declarer(graph, source_map, stale_types)
    for flat in flattening.scopes:
        declarer.declare(flat, scopes[flat.graph].find)
    declarer.check()
    return {c: entries for scope in scopes.values() for c, entries in scope.external.items()}


def _restore_ir_version(graph: Graph, source_map: SourceMap) -> None:
    """Functions need IR 8, so the text may have a later version than the model."""
    entry = next(source_map.all("model"), {})
    version = get(entry, "ir_version", 0)
    if graph.ir_version == get(entry, "in_text", 0) == IR_WITH_FUNCTIONS and not graph.functions:
        has_defaults = any(isinstance(t, Constant) for s in nested(graph) for t in s.inputs)
        inner = any(scope.initializers for scope in nested(graph)[1:])
        lowest = IR_WITH_DEFAULTS if has_defaults or inner else 3
        if lowest <= version < IR_WITH_FUNCTIONS:
            graph.ir_version = version


class HeldLiteral(NamedTuple):
    """The entry of a constant that the text has as a literal."""

    owner: ScopeRestorer
    place: int
    entry: Entry


class ScopeRestorer:
    """Restores one graph or function."""

    def __init__(self, flat: FlatScope, outer: ScopeRestorer | None, source_map: SourceMap) -> None:
        self._flat, self._graph, self._outer, self._map = flat, flat.graph, outer, source_map
        self._entries = source_map.scopes.get(flat.at, [])
        self._in_text = {
            tensor.name: tensor for tensor in (*flat.graph.inputs, *flat.graph.initializers)
        }
        #: Each value by the name that the map has for it; and the other way round.
        self._recorded: dict[str, Tensor] = {}
        self._names: dict[Tensor, str] = {}
        self._places: dict[Node | Tensor, int] = {}  # of their entries
        self._contents: dict[Tensor, Hashable] = {}  # of the literals' holders
        self._added: list[Node] = []
        self._unread: set[Node] = set()  # the text's literals that holders have replaced
        self._readers: list[tuple[Node, Entry]] = []
        #: The entries of the constants that became literals, here and around, by their names.
        self._literals: ChainMap[str, HeldLiteral] = (
            outer._literals.new_child() if outer else ChainMap()
        )
        self._taken: set[str] = set()  # the names that its values end up with
        self.external: dict[Constant, Entries] = {}

    def match_entries(self) -> None:
        moved = {} if self._map.is_sealed else self._renamed()
        for place, entry in enumerate(self._entries):
            kind, at = get(entry, "is", ""), address_in(entry)
            if kind == "graph" and not place and not isinstance(self._graph, Function):
                self._restore_frame(entry)
            elif kind == "node" and (node := self._flat.nodes.pop(moved.get(at, at), None)):
                if moved.get(at, at)[-1] != at[-1]:
                    entry = entry | {"outputs": []}  # a value keeps the name that it was given
                self._restore_node(node, entry, place)
                self._readers.append((node, entry))
            elif kind in ("initializer", "constant") and not at:
                self._literals.maps[0].setdefault(
                    value_name(entry), HeldLiteral(self, place, entry)
                )
            elif kind in ("initializer", "constant", "input") and len(at) == 1:
                if (tensor := self._in_text.get(at[0])) is not None:
                    self._restore_source(tensor, entry, place)
        self._restore_ports()

    def finish(self) -> None:
        self._restore_order()
        self._restore_names()
        # Some converters leave their nodes out of order, which no runtime's results depend on.
        frame = next(self._map.all("graph", self._flat.at), {})
        if not (self._map.is_sealed and get(frame, "unsorted", False)):
            with suppress(CycleError):  # `check` names it
                self._graph.nodes = sorted_nodes(self._graph)

    def _renamed(self) -> dict[Address, Address]:
        recorded = dict.fromkeys(map(address_in, self._map.all("node", self._flat.at)))
        nodes = self._flat.nodes.items()
        written = (at for at, node in nodes if at in recorded or node.standard_op != "Constant")
        return dict(follow_renames(recorded, written))

    def _restore_frame(self, entry: Entry) -> None:
        graph = self._graph
        graph.doc_string = graph.doc_string or get(entry, "doc_string", "")
        graph.extra = graph.extra or note_in(entry, GraphProto)
        if self._outer and (get(entry, "name", "") or self._map.is_sealed):
            graph.name = get(entry, "name", "")

    def _claim(self, tensor: Tensor, name: str) -> None:
        if name and tensor.name and name not in self._recorded and tensor not in self._names:
            self._recorded[name], self._names[tensor] = tensor, name

    def _restore_node(self, node: Node, entry: Entry, place: int) -> None:
        self._places[node] = place
        if node in self._flat.unnamed or not node.name:
            node.name, node.blank_name = get(entry, "name", ""), get(entry, "blank", False)
        node.extra = node.extra or note_in(entry, NodeProto)
        if order := [name for name in texts_in(entry, "attributes") if name in node.attrs]:
            node.attrs = dict.fromkeys(order) | node.attrs
        if not node.domain and "empty_domain" in entry:
            node.domain = node.loaded_domain = "" if get(entry, "empty_domain", False) else None
        for tensor, name in zip(node.outputs, texts_in(entry, "outputs"), strict=False):
            self._claim(tensor, name)

    def _restore_source(self, tensor: Tensor, entry: Entry, place: int) -> None:
        """An input, or a weight that was an initializer or a Constant node."""
        graph = self._graph
        self._claim(tensor, value_name(entry))
        if entry["is"] == "input" or tensor in self._places or not isinstance(tensor, Constant):
            return
        self._places[tensor] = place
        is_port = any(tensor is port for port in (*graph.inputs, *graph.outputs))
        if not (
            tensor.readers or is_port or get(entry, "unread", False) or tensor in self._returned
        ):
            del graph.initializers[tensor]  # it went with the calls that read it
        elif "checksum" in entry and not any(tensor is port for port in graph.inputs):
            if entry["is"] == "constant" and not is_port:
                origin, data = tensor.origin, tensor.data
                del graph.initializers[tensor]
                tensor.to_variable().value_type = None
                self._hold(tensor, data, entry, place).origin = origin
            else:
                self._store(tensor, entry)

    @cached_property
    def _returned(self) -> set[Tensor]:
        return {tensor for scope in nested(self._graph) for tensor in scope.outputs}

    def _store(self, constant: Constant, entry: Entry) -> None:
        data = constant.data
        if data.external or data.sparse or data.extra:
            return
        is_same = get(entry, "checksum", -1) == checksum(data)
        typed = get(entry, "typed", False) if "typed" in entry else data.typed
        if data.blob is None or data.fault():
            typed = data.typed
        extra = note_in(entry, TensorProto, "tensor_note")
        constant.data = replace(data, typed=typed, extra=extra, inline=None)
        # onnxruntime reads shapes and axes while it loads, and cannot take them from a file.
        if (entries := external_in(entry)) and (is_same or data.nbytes >= LARGE_BYTES):
            self.external[constant] = entries

    def _hold(self, output: Tensor, data: TensorData, entry: Entry, place: int) -> Node:
        """Make the Constant node that an entry describes, with the text's values."""
        value = Constant(get(entry, "tensor_name", ""), data)
        if "tensor_blank" in entry:
            value.blank_name = get(entry, "tensor_blank", False)
        node = Node("Constant", attrs={"value": value}, outputs=[output])
        form = entry.get("attribute")
        if form in (*_LIST_FORMS, *_SCALAR_FORMS) and not data.fault() and data.count:
            plain = Node("Constant", attrs={form: data.array().tolist()}, outputs=[Variable("_")])
            same = constant_value(plain)
            is_flat = len(data.dims) == (form in _LIST_FORMS)
            if is_flat and same and same.content_key() == data.content_key():
                node.attrs = plain.attrs
        if "value" in node.attrs:
            self._store(value, entry)
        self._restore_node(node, entry, place)
        self._added.append(node)
        return node

    def _restore_ports(self) -> None:
        for role in ("input", "output"):
            entries = {address_in(e): e for e in reversed(self._entries) if e.get("is") == role}
            for port in self._graph.declared[role]:
                entry = entries.get((port.tensor.name,), {})
                port.extra = port.extra or note_in(entry, ValueInfoProto)

    def share_literals(self) -> None:
        """Let the nodes read the constants that they read before, where the values are equal."""
        literals, uses = self._literals, []
        for node, entry in self._readers:
            recorded = get(entry, "literals", dict[str, object]())
            names = [
                name for name in recorded.values() if isinstance(name, str) and name in literals
            ]
            for slot, tensor in enumerate(node.inputs if names else ()):
                source = tensor.producer
                is_literal = source and source.graph is self._graph and source not in self._places
                if source and is_literal and (data := constant_value(source)) and not data.fault():
                    former = get(recorded, str(slot), "")
                    uses.append((node, slot, data, [former] if former in literals else [], names))
        replaced: set[Node] = set()
        # First those whose values are as they were; a changed one takes its own only if it is left.
        for exact in (True, False):
            for node, slot, data, own, names in uses:
                source = node.inputs[slot].producer
                if source is None or source.graph is not self._graph or source in self._places:
                    continue
                wanted = checksum(data)
                for name in [*own, *names] if exact else own:
                    owner, place, entry = literals[name]
                    if exact and get(entry, "checksum", -1) != wanted:
                        continue
                    known = owner._recorded.get(name)
                    holder = known or owner._new_holder(name, data, entry, place)
                    if owner._contents.get(holder) == data.content_key():
                        node.inputs[slot] = holder
                        replaced.add(source)
                        break
        self._unread = {
            n for n in replaced if not (n.outputs[0].readers or n.outputs[0] in self._returned)
        }

    def _new_holder(self, name: str, data: TensorData, entry: Entry, place: int) -> Tensor:
        holder: Tensor
        if entry["is"] == "constant" or isinstance(self._graph, Function):
            self._hold(holder := Variable(name or "_"), bare(data), entry, place)
        else:
            holder = Constant(name or "_", bare(data))
            self._store(holder, entry)
            self._graph.initializers[holder], self._places[holder] = False, place
            self._claim(holder, name)
        self._contents[holder] = data.content_key()
        return holder

    def _restore_order(self) -> None:
        """What has no entry stays just after what it follows in the text."""
        graph, places = self._graph, self._places
        keys: dict[Node | Tensor, int] = {}
        for items in (graph.nodes, graph.initializers):
            place = -1
            for item in items:
                place = keys[item] = places.get(item, place)
        keys |= {node: places[node] for node in self._added}
        nodes = [node for node in (*graph.nodes, *self._added) if node not in self._unread]
        graph.nodes = sorted(nodes, key=keys.__getitem__)
        for node in self._unread:
            discard(node)
        graph.initializers = dict(sorted(graph.initializers.items(), key=lambda c: keys[c[0]]))

    def _restore_names(self) -> None:
        graph = self._graph
        fixed = {*graph.inputs, *graph.outputs} if self._outer is None else set()
        values = [t for t in defined(graph) if t not in fixed]
        namer = Namer(tensor.name for tensor in (*fixed, *captured(graph)) if not self._outer)
        for tensor in sorted(values, key=lambda tensor: tensor not in self._names):
            name = namer.fresh(self._names.get(tensor, tensor.name))
            # Calls in a subgraph and around it may have one label, but no runtime takes one name.
            while self._must_differ(tensor, name) and self._is_taken_around(name):
                name = namer.fresh(tensor.name)
            tensor.name = name
        self._taken = namer.taken
        if not self._map.is_sealed:
            labels = Namer(())
            for node in sorted(graph.nodes, key=lambda node: node not in self._places):
                node.name = node.name and labels.fresh(node.name)

    def _must_differ(self, tensor: Tensor, name: str) -> bool:
        return "/" in name and tensor not in self._names

    def _is_taken_around(self, name: str) -> bool:
        outer = self._outer
        return outer is not None and (name in outer._taken or outer._is_taken_around(name))

    def find(self, name: str) -> Tensor | None:
        """Return the value that the map knows by this name."""
        return self._recorded.get(name) or (self._outer.find(name) if self._outer else None)


def value_name(entry: Entry) -> str:
    if entry.get("is") == "constant":
        return next(iter(texts_in(entry, "outputs")), "")
    return get(entry, "name", "")
