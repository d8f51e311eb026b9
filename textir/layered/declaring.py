"""Giving a flattened text back the declarations that its map holds, as far as they are true."""

from __future__ import annotations

from collections.abc import Callable

from textir.ir.contents import lists_initializers
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import all_values
from textir.ir.proto import ValueInfoProto
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.ir.walk import defined
from textir.layered.declared_types import restate_unsealed, unconfirmed
from textir.layered.flattening import FlatScope
from textir.layered.source_map import Entry, SourceMap, get, note_in, type_in

#: Returns the value that the map knows by a name.
Find = Callable[[str], Tensor | None]


class Declarer:
    """Only with `stale_types`, which the text must ask for, may a declaration be untrue."""

    def __init__(self, graph: Graph, source_map: SourceMap, stale_types: bool) -> None:
        self._graph, self._map, self._stale_types = graph, source_map, stale_types
        self._is_verbatim = stale_types and source_map.is_sealed
        self._names = {tensor.name for tensor in all_values(graph)}
        self._entries: dict[Tensor, Entry] = {}  # of the values that got their type from the map

    def declare(self, scope: FlatScope, find: Find) -> None:
        graph = scope.graph
        own, ends = defined(graph), {*graph.inputs, *graph.outputs}
        for entry in self._map.all("declared", scope.at):
            name, stated = get(entry, "name", ""), type_in(entry)
            tensor = find(name)
            if tensor is None:
                if not get(entry, "loose", False) or (
                    name in self._names and not self._is_verbatim
                ):
                    continue
                tensor = Variable(name)
                tensor.value_type = stated
            elif isinstance(tensor, Variable) and tensor.writers and not tensor.value_type:
                if tensor in own:
                    tensor.value_type, self._entries[tensor] = stated, entry
                elif not self._is_verbatim:
                    continue
            elif stated != tensor.value_type and not self._is_verbatim:
                if tensor not in ends and not isinstance(tensor, Constant):
                    continue  # the text declares it, or an earlier entry does
                stated = tensor.value_type
            declared = _declaration(tensor, stated, entry)
            declared.unused = not (tensor.readers or tensor.writers or tensor in ends)
            graph.declared["value_info"].append(declared)
        if isinstance(graph, Function):
            self._restore_order(scope)
        elif lists_initializers(graph):
            self._list_weights(scope, find)

    def _restore_order(self, scope: FlatScope) -> None:
        """A function's signature is declared in the text, but may have stood among the others."""
        entries = self._map.scopes.get(scope.at, [])
        declared = (e for e in entries if e.get("is") in ("signature", "declared"))
        places = {get(entry, "name", ""): place for place, entry in enumerate(declared)}
        scope.graph.declared["value_info"].sort(key=lambda e: places.get(e.tensor.name, -1))

    def _list_weights(self, scope: FlatScope, find: Find) -> None:
        """Before IR 4, every weight is an input too. The true inputs keep the text's order."""
        graph = scope.graph
        fed, listed = iter(graph.declared["input"]), dict[Tensor, Declaration]()
        for entry in self._map.scopes.get(scope.at, []):
            tensor = find(get(entry, "name", ""))
            if entry.get("is") == "input" and (port := next(fed, None)):
                listed[port.tensor] = port
            elif entry.get("is") == "listed" and isinstance(tensor, Constant):
                stated = type_in(entry) if self._is_verbatim else tensor.value_type
                if tensor in graph.initializers:
                    listed[tensor] = _declaration(tensor, stated, entry)
        listed |= {port.tensor: port for port in fed}
        if not self._map.is_sealed:
            listed |= {c: Declaration(c) for c in graph.initializers if c not in listed}
        graph.inputs, graph.declared["input"] = list(listed), list(listed.values())

    def check(self) -> None:
        """Infer afresh what an edit has outdated, and drop what inference does not bear out."""
        if not self._map.is_sealed:
            restate_unsealed(self._graph, self._entries)
        if not self._stale_types:
            for tensor in unconfirmed(self._graph, self._entries):
                assert isinstance(tensor, Variable)
                tensor.value_type = None


def _declaration(tensor: Tensor, stated: ValueType | None, entry: Entry) -> Declaration:
    extra, is_stored = note_in(entry, ValueInfoProto), isinstance(tensor, Constant)
    return Declaration(tensor, stated, tensor.value_type, extra, of_constant=is_stored)
