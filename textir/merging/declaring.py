"""The inputs, outputs and declared types of the merged model's graphs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from textir.ir.contents import declarations, is_written
from textir.ir.declaration import Declaration, Role
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import ValueInfoProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor, Variable
from textir.merging.joining import Joined, merged_order
from textir.merging.notes import joined_fields, joined_origin
from textir.merging.picking import pick
from textir.merging.version import ENDS, INPUT, MAIN, Key, Version


def _joined_entry(entries: list[Declaration], source: Declaration, tensor: Tensor) -> Declaration:
    extra = joined_fields(ValueInfoProto, *(entry.extra for entry in entries))
    origin = joined_origin(*(entry.origin for entry in entries))
    return replace(source, tensor=tensor, extra=extra, origin=origin)


def _inputs(version: Version, graph: Graph) -> list[Key]:
    return [(INPUT, key) for key in version.keys_of(true_inputs(graph))]


def _outputs(version: Version, graph: Graph) -> list[Key]:
    return [version.keys[entry] for entry in graph.declared["output"]]


class MergeDeclarer:
    """`value` makes the merged model's value for a key, and `values` are those made so far."""

    def __init__(
        self, joined: Joined, value: Callable[[Key], Tensor], values: Mapping[Key, Tensor]
    ) -> None:
        self._joined, self._value, self._values = joined, value, values
        #: The names that the model's ends give their values.
        self.names: dict[Tensor, str] = {}
        #: Values that are declared, though nothing defines or reads them.
        self.leftovers: set[Tensor] = set()

    def declare(self, graph: Graph, key: Key) -> None:
        """The graph must have its nodes."""
        if key == MAIN:
            inputs, outputs = self._ends(graph, _inputs), self._ends(graph, _outputs)
            graph.inputs = [entry.tensor for entry in inputs]
            graph.outputs = [entry.tensor for entry in outputs]
        else:
            ends = self._joined.steps[ENDS, key]
            graph.inputs = [*map(self._value, ends.outputs)]
            graph.outputs = [*map(self._value, ends.inputs)]
            inputs, outputs = self._entries(key, "input"), self._entries(key, "output")
        inner = self._entries(key, "value_info")
        graph.declared = {"input": inputs, "output": outputs, "value_info": inner}

    def _ends(
        self, graph: Graph, listed: Callable[[Version, Graph], list[Key]]
    ) -> list[Declaration]:
        joined, result = self._joined, []
        for key in (key for key in joined.order(MAIN, listed) if key in joined.steps):
            step = joined.steps[key]
            name, stated = step.attrs["name"], step.attrs["type"]
            tensor = self._value((*step.inputs, *step.outputs)[0])
            if self.names.setdefault(tensor, name) != name:  # each side gave it a name
                graph.nodes.append(Node("Identity", inputs=[tensor], outputs=[Variable(name)]))
                tensor = graph.nodes[-1].outputs[0]
            if isinstance(tensor, Variable) and (step.op == INPUT or tensor.writers):
                tensor.value_type = stated
            entries = joined.each(key, lambda entry: entry)
            result.append(_joined_entry(entries, entries[1], tensor))
            result[-1].stated, result[-1].basis = stated, tensor.value_type
        return result

    def _entries(self, graph: Key, role: Role) -> list[Declaration]:
        """One whose value nothing mentions has no key, and goes by its name."""
        versions, result = self._joined.versions, []
        tables: list[dict[Key, Declaration]] = [
            {
                version.keys.get(entry.tensor, entry.tensor.name): entry
                for entry in (version.items[graph].declared[role] if graph in version.items else ())
                if role != "value_info" or is_written(entry, True)
            }
            for version in versions
        ]
        for key in merged_order(*map(list, tables)):
            found, is_loose = [table.get(key) for table in tables], isinstance(key, str)
            said: list[Hashable] = [entry and (entry.stated, entry.extra) for entry in found]
            # A side that lacks the value has not dropped its declaration.
            said = [said[n if is_loose or key in v.items else 0] for n, v in enumerate(versions)]
            source = found[1] if found[1] and said[1] == pick(*said) else found[2]
            if source and pick(*said) and (is_loose or key in self._values):
                tensor = source.tensor.copy() if is_loose else self._values[key]
                self.leftovers.update([tensor] * is_loose)
                result.append(_joined_entry([entry or source for entry in found], source, tensor))
        return result

    def list_weights_as_inputs(self, graph: Graph) -> None:
        """Before IR 4, they must be."""
        wanted = dict.fromkeys([*graph.inputs, *graph.initializers])
        order = self._joined.order(MAIN, lambda version, graph: version.keys_of(graph.inputs))
        listed = [self._values[key] for key in order if self._values.get(key) in wanted]
        graph.inputs = list(dict.fromkeys([*listed, *wanted]))
        graph.declared["input"] += self._entries(MAIN, "input")  # the first for a value counts
        graph.declared["input"] = declarations(graph, "input", graph.inputs)
