"""Writing down all that a model has and its source text leaves out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from textir.analysis.sizes.given import MAX_ENTRIES
from textir.grammar.source.target import Expansion
from textir.ir.contents import ContentsTable
from textir.ir.data import TensorData, to_str
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import FunctionProto, ValueInfoProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import defined
from textir.layered.placement import Address, body_steps, function_address
from textir.layered.recording import ScopeRecorder, declared_seals, entry_of, note_of
from textir.layered.seals import Seals
from textir.layered.source_map import Entry, spell_type
from textir.operators.constants import constant_value, stored_value
from textir.source.forms import recorded_forms
from textir.source.pairing import Pairing
from textir.source.places import places_of
from textir.source.stored_values import NoSugar, passes_on


def inner_address(outer: Address, first_output: str, step: str) -> Address:
    """A subgraph goes by the original name of its node's first result, and by its attribute."""
    return (*outer, first_output, step)


def record(model: Graph, expansion: Expansion, pairing: Pairing) -> list[Entry]:
    """Return the map's entries, each graph's in the order of the flat file."""
    lists = ContentsTable()
    for scope in pairing.scopes:
        lists[scope]
    seals, table = declared_seals(model, lists), _TableNames(expansion, pairing)

    def entries(scope: Graph, at: Address) -> Iterator[Entry]:
        yield from _SourceRecorder(scope, lists, seals, expansion, pairing, table).entries(at)
        for node in (node for node in scope.nodes if node.bodies()):
            first = next((tensor.name for tensor in node.outputs), "")
            for body, step in zip(node.bodies(), body_steps(node), strict=True):
                if body not in pairing.scopes:
                    raise NoSugar
                yield from entries(body, inner_address(at, first, step))

    roots = (scope for scope in pairing.scopes if isinstance(scope, Function))
    own = [entry for root in roots for entry in entries(root, function_address(root))]
    return [*entries(model, ()), *own]


class _TableNames:
    """Tells which line of the table a stored value has."""

    def __init__(self, expansion: Expansion, pairing: Pairing) -> None:
        self._names: dict[Tensor, str] = {}
        #: The stored values that the text reads, as a weight or as a literal.
        self.seen: set[Tensor] = set()
        for tensor, given in pairing.given.items():
            while (maker := tensor.producer) and passes_on(maker) and maker not in pairing.nodes:
                tensor = maker.inputs[0]
            if isinstance(given, Constant):
                self.seen.add(tensor)
            if weight := expansion.weights.get(given):
                self._names.setdefault(tensor, weight.name)
        self._spare: dict[Hashable, list[str]] = {}
        stored = (t for scope in pairing.scopes for t in defined(scope) if not t.readers)
        unread = (stored_value(tensor) for tensor in stored if tensor not in self.seen)
        self._waiting = Counter(data.content_key() for data in unread if data)
        read = set(self._names.values())
        for weight in reversed(dict.fromkeys(expansion.table.values())):
            if weight.name not in read:
                self._spare.setdefault(weight.data.content_key(), []).append(weight.name)

    def name(self, tensor: Tensor) -> str | None:
        return self._names.get(tensor)

    def spare(self, tensor: Tensor, data: TensorData) -> str | None:
        """Return a line with these values that no statement reads. Unread values come first."""
        key = data.content_key()
        names = self._spare.get(key, [])
        self._waiting[key] -= not tensor.readers
        return names.pop() if len(names) > self._waiting[key] * bool(tensor.readers) else None


class _SourceRecorder(ScopeRecorder):
    """A node that the text has is found by its place, and any other item by who reads it."""

    def __init__(
        self,
        scope: Graph,
        lists: ContentsTable,
        seals: Seals,
        expansion: Expansion,
        pairing: Pairing,
        table: _TableNames,
    ) -> None:
        super().__init__(scope, lists[scope], expansion.graph.habits, seals)
        self._expansion, self._pairing, self._table = expansion, pairing, table
        self._twin = twin = pairing.scopes[scope]
        self._places = places_of(twin.nodes, expansion)
        ours, theirs = [*true_inputs(scope), *scope.outputs], [*twin.inputs, *twin.outputs]
        self._ends = dict(zip(ours, theirs, strict=True))

    def _frame(self) -> Entry:
        scope = self._scope
        if not isinstance(scope, Function):
            return {}
        return {"doc_string": scope.doc_string, "note": note_of(scope.extra, FunctionProto)}

    def _port(self, port: Declaration, role: str) -> Entry:
        twin = self._ends[port.tensor]
        stated = port.type if port.type and port.type != twin.value_type else None
        note = note_of(port.extra, ValueInfoProto)
        name = port.tensor.name
        return entry_of(role, at=[twin.name], name=name, note=note, type=spell_type(stated))

    def _holder(self, tensor: Tensor, data: TensorData) -> Entry:
        """Say where the text has a stored value. Only what computes a size is in the map itself."""
        given = self._ends.get(tensor, self._pairing.given.get(tensor))
        if isinstance(given, Constant) and (
            tensor in self._ends or given in self._expansion.declared
        ):
            return {"at": [given.name]}
        fields: Entry = {"table": self._table.name(tensor)}
        nodes = self._pairing.nodes
        is_for_sizes = any(r not in nodes or r.op == "Slice" for r in tensor.readers)
        if tensor not in self._table.seen and (spare := self._table.spare(tensor, data)):
            return {"table": spare, "unread": True}
        if is_for_sizes and not fields["table"] and data.count <= MAX_ENTRIES:
            fields["values"] = _spelled(data)
        return fields

    def _initializer(self, constant: Constant) -> Entry:
        declared = (c for c in self._twin.initializers if c in self._expansion.declared)
        fields = self._holder(constant, constant.data)
        if not constant.readers and any(c.name == constant.name for c in declared):
            fields = {"at": [constant.name]}
        return entry_of("initializer", name=constant.name, **fields, **self._storage(constant.data))

    def _node(self, node: Node) -> Entry:
        twin = self._pairing.nodes.get(node)
        if twin is None and (data := constant_value(node)):
            holder = self._holder(node.outputs[0], data)
            return entry_of("constant", **holder, **self._holder_fields(node, data))
        fields = self._node_fields(node) | {"forms": recorded_forms(node)}
        tensors = {n: self._tensor(v) for n, v in node.attrs.items() if isinstance(v, Constant)}
        if twin is None:
            attrs = {name: _plain(value) for name, value in node.attrs.items()}
            inputs = [tensor.name for tensor in node.inputs]
            return entry_of(
                "hidden", op=node.op, inputs=inputs, attrs=attrs, tensors=tensors, **fields
            )
        is_given = self._expansion.is_given
        pairs = enumerate(node.inputs)
        given = {
            str(slot): tensor.name
            for slot, tensor in pairs
            if slot >= len(twin.inputs) or is_given(twin.inputs[slot])
        }
        return entry_of(
            "node",
            **self._places[twin].fields(),
            operands=given,
            attributes=tuple(node.attrs) if list(node.attrs) != list(twin.attrs) else None,
            defaults=tuple(name for name in node.attrs if name not in twin.attrs),
            tensors=tensors,
            **fields,
        )

    def _tensor(self, value: Constant) -> Entry:
        fields = {"tensor_name": value.name, "tensor_blank": value.blank_name}
        return {
            k: v
            for k, v in entry_of("", **fields, **self._storage(value.data)).items()
            if k != "is"
        }


def _spelled(data: TensorData) -> list[Any] | None:
    return (
        [data.elem_type, data.dims, data.blob.read().hex()]
        if data.blob and not data.fault()
        else None
    )


def _plain(value: Any) -> Any:
    """Return a hidden node's attribute for JSON."""
    if isinstance(value, Constant):
        return {"values": _spelled(value.data)}
    items = value if isinstance(value, list | tuple) else [value]
    if not all(type(item) in (int, str) for item in items):
        raise NoSugar
    return to_str(value) if isinstance(value, str) else value
