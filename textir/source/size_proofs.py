"""Bringing back the nodes that computed a size, where the algebra proves them equal to the text."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from textir.analysis.calls import Calls
from textir.analysis.sizes.facts import Facts
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import CycleError, ordered, sorted_nodes
from textir.ir.rewiring import discard
from textir.ir.tensor import Constant, Tensor, Variable
from textir.layered.source_map import Entry, get, texts_in
from textir.operators.constants import stored_value
from textir.source.forms import restore_forms
from textir.source.holders import HolderRestorer, values_in
from textir.source.size_nodes import computes_sizes, fits_schema, sizes_in, slice_key
from textir.source.stored_values import passes_on

#: A node, and the operands that it had before a change.
Undo = list[tuple[Node, list[Tensor]]]


def gathered(
    scopes: Sequence[SizeRestorer], model: Graph
) -> list[tuple[Sequence[SizeRestorer], Facts]]:
    """Return each root with its subgraphs, which follow it, and what the text says of them."""
    starts = [at for at, scope in enumerate(scopes) if scope.is_root]
    calls, found = Calls.of(model), list[tuple[Sequence[SizeRestorer], Facts]]()
    for start, stop in pairwise([*starts, len(scopes)]):
        if any(scope.proposes_sizes() for scope in scopes[start:stop]):
            facts = Facts(scopes[start].graph, model, fitting=True, calls=calls)
            facts.gather(facts.root)
            found.append((scopes[start:stop], facts))
    return found


def restore_sizes(family: Sequence[SizeRestorer], facts: Facts) -> None:
    undo: Undo = []
    for scope in family:
        scope.build_hidden(facts)
        scope.exchange_sizes(facts, undo)
    for scope in family:
        scope.put_in()
    try:
        for scope in family:
            sorted_nodes(scope.graph)
    except CycleError:  # a size is measured on what is computed from it
        for node, operands in reversed(undo):
            node.inputs = operands
    for scope in reversed(family):
        scope.drop_unused()


class SizeRestorer(HolderRestorer):
    """Builds all hidden nodes that are sound, and drops those that no statement comes to read."""

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def is_root(self) -> bool:
        return self._outer is None

    def proposes_sizes(self) -> bool:
        is_of_sizes = any(each.entry.get("op") != "Identity" for each in self._hidden.values())
        return is_of_sizes or any(node.op == "Slice" for node, _ in self._readers)

    def _operand(self, name: str, facts: Facts) -> Tensor | None:
        """Return the value of a name, which may be a constant that only the map has."""
        if not name:
            return Variable.empty()
        tensor, held = self.find(name), self._literals.get(name)
        if tensor is None and held and (data := values_in(held.entry)):
            tensor = held.owner._new_holder(name, data, held.entry, held.place)
        return tensor and self._known(tensor, facts)

    def _known(self, tensor: Tensor, facts: Facts) -> Tensor:
        """Let the facts know a holder that was made after they were gathered."""
        if tensor not in facts.types and self._is_holder(tensor):
            source = tensor
            while source.producer and passes_on(source.producer):
                source = source.producer.inputs[0]
            if data := stored_value(source):
                facts.learn(tensor, data)
        return tensor

    def build_hidden(self, facts: Facts) -> None:
        own = self._hidden.maps[0]
        places = sorted({each.place for name, each in own.items() if name not in self._recorded})

        def needs(place: int) -> list[int]:
            names = texts_in(self._entries[place], "inputs")
            return [own[name].place for name in names if name in own]

        with suppress(CycleError):
            for place in ordered(places, needs, "nodes", str):
                self._build(self._entries[place], place, facts)

    def _build(self, entry: Entry, place: int, facts: Facts) -> None:
        inputs = [self._operand(name, facts) for name in texts_in(entry, "inputs")]
        given, outputs = get(entry, "attrs", dict[str, Any]()), texts_in(entry, "outputs")
        attrs = {name: _attribute(value) for name, value in given.items() if name.isidentifier()}
        found = [tensor for tensor in inputs if tensor is not None]
        if (
            len(found) < len(inputs)
            or len(attrs) < len(given)
            or any(v is None for v in attrs.values())
        ):
            return
        is_new = (
            all(outputs) and len(set(outputs)) == len(outputs) and not any(map(self.find, outputs))
        )
        if not (is_new and outputs and get(entry, "op", "").isidentifier()):
            return
        node = Node(entry["op"], attrs=attrs, inputs=found, outputs=map(Variable, outputs))
        if fits_schema(node, facts.opset):
            facts.revisit(node)
        if computes_sizes(node, facts):
            self.restore_tensors(node, entry)
            restore_forms(node, entry)
            self.add_node(node, entry, place)
        else:
            discard(node)

    def restore_tensors(self, node: Node, entry: Entry) -> None:
        """Give the tensors in a node's attributes their names and their storage."""
        for name, fields in get(entry, "tensors", dict[str, Any]()).items():
            if isinstance(value := node.attrs.get(name), Constant) and isinstance(fields, dict):
                value.name = value.name or get(fields, "tensor_name", "")
                if "tensor_blank" in fields:
                    value.blank_name = get(fields, "tensor_blank", False)
                self._store(value, fields)

    def exchange_sizes(self, facts: Facts, undo: Undo) -> None:
        for node, entry in self._readers:
            names = get(entry, "operands", dict[str, object]())
            before = [self._known(tensor, facts) for tensor in node.inputs]
            if node.standard_op == "Slice" and len(names) > 1:
                # The same bounds can be given in several ways, as with or without steps of 1.
                slots = range(1, 1 + sum(str(slot) in names for slot in range(1, 5)))
                found = [self._operand(get(names, str(slot), ""), facts) for slot in slots]
                operands = [before[0], *(tensor for tensor in found if tensor is not None)]
                is_same = (key := slice_key(operands, facts)) and key == slice_key(before, facts)
                if is_same and len(operands) > len(found):
                    node.inputs = operands
                    undo.append((node, before))
                    continue
            for slot, ours in enumerate(before):
                name = get(names, str(slot), "")
                theirs = self.find(name) if name in self._hidden else None
                if theirs is not None and theirs is not ours:
                    if (sizes := sizes_in(ours, facts)) and sizes == sizes_in(theirs, facts):
                        node.inputs[slot] = theirs
                        undo.append((node, before))

    def put_in(self) -> None:
        self._built, self._added = self._added, []
        self._graph.nodes += self._built

    def drop_unused(self) -> None:
        """A holder that goes is free again for a literal whose values have changed."""
        kept, gone = {*self.unread, *self._graph.outputs}, set[Node]()
        for node in reversed(self._built):
            if not any(tensor.readers or tensor in kept for tensor in node.outputs):
                self._forget(node.outputs)
                discard(node)
                gone.add(node)
        self._graph.nodes = [node for node in self._graph.nodes if node not in gone]
        kept.update(self._in_text.values())
        for constant in [c for c in self._graph.initializers if c in self._contents]:
            if not constant.readers and constant not in kept:
                self._forget([constant])
                del self._graph.initializers[constant]

    def _forget(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            self._recorded.pop(self._names.pop(tensor, ""), None)


def _attribute(value: object) -> object:
    if isinstance(value, dict):
        return (data := values_in(value)) and Constant("", data)
    items = value if isinstance(value, list) else [value]
    is_plain = all(type(item) is int and abs(item) < 2**63 for item in items) and bool(items)
    return value if is_plain or (isinstance(value, str) and value.isidentifier()) else None
