"""Making the merged model from its joined steps, with the names and notes of both sides."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, TypeVar

from textir.ir.contents import (
    IR_WITH_DEFAULTS,
    declarations,
    imported_domain,
    is_written,
    opset_imports,
)
from textir.ir.copying import Copier
from textir.ir.declaration import Declaration, Role
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.links import NodeList
from textir.ir.names import Namer, keep_scopes_apart, rename_values
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.proto import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import defined, nested
from textir.reconcile.joining import Joined, clash, merged_order, pick
from textir.reconcile.notes import joined_fields, joined_origin
from textir.reconcile.version import ENDS, INPUT, MAIN, Key, Version

T = TypeVar("T")


class Builder:
    """Builds `graph`. `overruled` names the model's own fields in which ours won over theirs."""

    def __init__(self, joined: Joined) -> None:
        self._joined, self._steps, self._versions = joined, joined.steps, joined.versions
        self.overruled: list[str] = []
        self.values: dict[Key, Tensor] = {}
        self._names: dict[Tensor, str] = {}
        self._functions: list[Function] = []
        self._callees = self._name_functions()
        self.graph = self._graph(MAIN)
        self._functions += map(self._graph, self._callees)  # type: ignore[arg-type]
        self._header()
        for root in (self.graph, *self._functions):
            self._settle(root)
        keep_scopes_apart(self.graph)

    def _each(self, key: Key, field: Callable[[Any], T]) -> list[T]:
        """Return a field in the base, ours and theirs; thrice the same, if one lacks the item."""
        base, ours, theirs = (version.items.get(key) for version in self._versions)
        if base is None or ours is None or theirs is None:
            return [field(self._joined.holder(key).items[key])] * 3
        return [field(base), field(ours), field(theirs)]

    def _pick(self, key: Key, field: Callable[[Any], T]) -> T:
        return pick(*self._each(key, field))

    def _order(self, graph: Key, listed: Callable[[Version, Any], Iterable[Key]]) -> list[Key]:
        lists = [
            list(listed(v, v.items[graph])) if graph in v.items else [] for v in self._versions
        ]
        return merged_order(*lists)

    def _name_functions(self) -> dict[Key, tuple[str, str, str]]:
        keys = self._order(MAIN, lambda version, _: version.functions.values())
        namers: dict[tuple[str, str], Namer] = {}
        callees = {}
        for key in (key for key in keys if (ENDS, key) in self._steps):
            domain, name, overload = self._pick(key, lambda function: function.key)
            name = namers.setdefault((domain, overload), Namer(())).fresh(name)
            callees[key] = domain, name, overload
        return callees

    def _value(self, key: Key) -> Tensor:
        if key is None:
            return Variable.empty()
        if key not in self.values:
            side = self._joined.weights.get(key)
            tensor = side.items[key].copy() if side else Variable("")
            if isinstance(tensor, Variable):
                tensor.value_type = self._pick(
                    key, lambda t: t.value_type if isinstance(t, Variable) else None
                )
            else:
                tensor.origin = joined_origin(*self._each(key, lambda tensor: tensor.origin))
            tensor.name = self._names[tensor] = self._pick(key, lambda tensor: tensor.name)
            self.values[key] = tensor
        return self.values[key]

    def _attributes(self, key: Key, holder: Node | Function) -> None:
        wanted = self._steps[key].attrs
        sides = [side for side in self._versions[1:] if key in side.steps]
        holder.attrs, forms = {}, {}
        for name in self._order(key, lambda _, item: item.attrs):
            if name in wanted:
                side = next(s for s in sides if s.steps[key].attrs.get(name) == wanted[name])  # type: ignore[call-overload]
                source = side.items[key]
                holder.attrs[name] = self._attribute(side, source.attrs[name])  # type: ignore[index]
                if name in (source.forms or ()):
                    forms[name] = source.forms[name]
        holder.forms = forms or None  # type: ignore[assignment]

    def _attribute(self, side: Version, value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], Graph):
            return [self._attribute(side, body) for body in value]
        if isinstance(value, Graph) and value in side.keys:
            return self._graph(side.keys[value])
        return Copier().value(value)

    def _node(self, key: Key) -> Node:
        step = self._steps[key]
        side = next(s for s in self._versions[1:] if key in s.steps and s.steps[key].op == step.op)
        source = side.items[key]
        ports = map(self._value, step.inputs), map(self._value, step.outputs)
        node = Node(source.op, self._pick(key, lambda n: n.name), None, *ports, source.domain)
        node.loaded_domain, node.overload = source.loaded_domain, source.overload
        if self._callees.get(step.op, source.callee) != source.callee:
            node.domain, node.op, overload = self._callees[step.op]
            node.overload = overload or None
        node.blank_name = source.blank_name
        node.extra = joined_fields(NodeProto, *self._each(key, lambda node: node.extra))
        node.origin = joined_origin(*self._each(key, lambda node: node.origin))
        self._attributes(key, node)
        return node

    def _holder(self, value: Key) -> Node:
        """Return the Constant node of a weight."""
        source = self._joined.weights[value].items[value].producer
        node = Copier().node(source, (), [self._value(value)])
        holders = [holder or source for holder in self._each(value, lambda t: t.producer)]
        if all(holder.op == "Constant" for holder in holders):
            node.name = pick(*(holder.name for holder in holders))
            node.extra = joined_fields(NodeProto, *(holder.extra for holder in holders))
        node.origin = joined_origin(*(holder.origin for holder in holders))
        return node

    def _is_held(self, value: Key, home: Key, kind: type) -> bool:
        side = self._joined.weights.get(value)
        return bool(side and side.homes[value] == home and isinstance(side.items[value], kind))

    def _graph(self, key: Key) -> Graph:
        source: Graph = self._joined.holder(key).items[key]
        graph = copy(source)
        graph._nodes, graph._functions = NodeList.of(graph), self._functions
        graph.header = deepcopy(source.header)
        graph.name, graph.doc_string = (self._pick(key, lambda g: g.name), self._doc_string(key))
        message = FunctionProto if isinstance(graph, Function) else GraphProto
        graph.extra = joined_fields(message, *self._each(key, lambda graph: graph.extra))
        nodes = []
        for item in self._order(
            key,
            lambda v, g: (
                v.keys.get(n, v.keys.get(n.outputs[0]) if n.outputs else None) for n in g.nodes
            ),
        ):
            if item in self._steps:
                nodes.append(self._node(item))
            elif self._is_held(item, key, Variable):
                nodes.append(self._holder(item))
        graph.nodes = nodes
        graph.initializers = {}
        for item in self._order(key, lambda version, g: version.keys_of(g.initializers)):
            if self._is_held(item, key, Constant):
                kept = [
                    v.items[key].initializers.get(v.items.get(item), False)
                    for v in self._versions
                    if key in v.items
                ]
                graph.initializers[self._value(item)] = pick(*kept) if len(kept) == 3 else kept[-1]  # type: ignore[index]
        graph.declared = {"input": [], "output": [], "value_info": []}
        if key == MAIN:
            self._main_ends(graph)
        else:
            ends = self._steps[ENDS, key]
            graph.inputs = [*map(self._value, ends.outputs)]
            graph.outputs = [*map(self._value, ends.inputs)]
            self._declare(graph, key, "input")
            self._declare(graph, key, "output")
        self._declare(graph, key, "value_info")
        if isinstance(graph, Function):
            graph.domain, graph.name, graph.overload = self._callees[key]
            self._attributes((ENDS, key), graph)
        if key == MAIN or isinstance(graph, Function):
            self._imports(graph, key)
        return graph

    def _doc_string(self, key: Key) -> str:
        texts = self._each(key, lambda graph: graph.doc_string)
        if key == MAIN and clash(*texts):
            self.overruled.append("the graph's doc_string")
        return str(pick(*texts))

    def _entry(
        self, entries: list[Declaration], source: Declaration, tensor: Tensor
    ) -> Declaration:
        extra = joined_fields(ValueInfoProto, *(entry.extra for entry in entries))
        origin = joined_origin(*(entry.origin for entry in entries))
        return replace(source, tensor=tensor, extra=extra, origin=origin)

    def _main_ends(self, graph: Graph) -> None:
        def inputs(version: Version, graph: Graph) -> list[Key]:
            return [(INPUT, key) for key in version.keys_of(true_inputs(graph))]

        def outputs(version: Version, graph: Graph) -> list[Key]:
            return [version.keys[entry] for entry in graph.declared["output"]]

        named: dict[Tensor, str] = {}
        role: Role
        for role, listed in (("input", inputs), ("output", outputs)):  # type: ignore[assignment]
            for key in (key for key in self._order(MAIN, listed) if key in self._steps):
                step = self._steps[key]
                name, stated = step.attrs["name"], step.attrs["type"]
                tensor = self._value((*step.inputs, *step.outputs)[0])
                if named.setdefault(tensor, name) != name:  # each side gave it a name
                    graph.nodes.append(Node("Identity", inputs=[tensor], outputs=[Variable(name)]))
                    tensor = graph.nodes[-1].outputs[0]
                self._names[tensor] = name
                if isinstance(tensor, Variable) and (role == "input" or tensor.writers):
                    tensor.value_type = stated
                entries = self._each(key, lambda entry: entry)
                entry = self._entry(entries, entries[1], tensor)
                entry.stated, entry.basis = stated, tensor.value_type
                graph.declared[role].append(entry)
        graph.inputs = [entry.tensor for entry in graph.declared["input"]]
        graph.outputs = [entry.tensor for entry in graph.declared["output"]]

    def _declare(self, graph: Graph, key: Key, role: Role) -> None:
        tables: list[dict[Key, Declaration]] = []
        for version in self._versions:
            entries = version.items[key].declared[role] if key in version.items else []
            tables.append(
                {
                    version.keys.get(e.tensor, e.tensor.name): e
                    for e in entries
                    if is_written(e, True) or role != "value_info"
                }
            )
        for value in merged_order(*map(list, tables)):
            found = [table.get(value) for table in tables]
            # A side that lacks the value has not dropped its declaration.
            said = [
                entry and (entry.stated, entry.extra)
                if isinstance(value, str) or value in version.items
                else found[0] and (found[0].stated, found[0].extra)
                for entry, version in zip(found, self._versions, strict=True)
            ]
            source = found[1] if said[1] == pick(*said) and found[1] else found[2]
            if source and pick(*said) and (value in self.values or isinstance(value, str)):
                tensor = self.values[value] if value in self.values else source.tensor.copy()
                graph.declared[role].append(
                    self._entry([e or source for e in found], source, tensor)
                )

    def _imports(self, graph: Graph, key: Key) -> None:
        tables = self._joined.imports(key)
        entries = {
            imported_domain(entry): entry
            for version in reversed(self._versions[1:])
            if key in version.items
            for entry in opset_imports(version.items[key])
        }
        if all(key in version.items for version in self._versions[1:]) and tables[1] != tables[2]:
            used = {node.domain or "" for scope in nested(graph) for node in scope.nodes}
            graph.import_domains = []
            for domain in merged_order(*map(list, tables)):
                versions = [table.get(domain) for table in tables]
                version = pick(*versions) or (domain in used and (versions[1] or versions[2]))
                if version:
                    graph.import_domains.append(deepcopy(entries[domain]))
                    graph.import_domains[-1].version = version

    def _header(self) -> None:
        graph, wires = self.graph, self._each(MAIN, lambda g: g.header.SerializeToString())
        versions = self._each(MAIN, lambda graph: graph.ir_version or 0)
        graph.header = ModelProto.FromString(
            joined_fields(ModelProto, *wires, overruled=self.overruled)
        )
        if clash(*versions):
            graph.ir_version = max(versions[1:])
            self.overruled.remove("ir_version")
        if 0 < (graph.ir_version or 0) < IR_WITH_DEFAULTS:
            self._list_weights_as_inputs()

    def _list_weights_as_inputs(self) -> None:
        graph = self.graph
        wanted = dict.fromkeys([*graph.inputs, *graph.initializers])
        order = self._order(MAIN, lambda version, graph: version.keys_of(graph.inputs))
        listed = [self.values[key] for key in order if self.values.get(key) in wanted]
        graph.inputs = list(dict.fromkeys([*listed, *wanted]))
        self._declare(graph, MAIN, "input")  # after those of the true inputs, which come first
        graph.declared["input"] = declarations(graph, "input", graph.inputs)

    def _settle(self, root: Graph) -> None:
        """Sort the nodes, and give each value and node a name of its own."""
        names: dict[Tensor, str] = {}
        ends = [*root.inputs, *root.outputs] if root is self.graph else []
        for scope in nested(root):
            if scope is not root:
                scope.nest_in(root)
            scope.nodes = sorted_nodes(scope)
            values = dict.fromkeys([*(ends if scope is root else ()), *defined(scope)])
            names |= zip(values, _distinct([self._names[t] for t in values]), strict=True)
            for node, name in zip(
                scope.nodes, _distinct([n.name for n in scope.nodes]), strict=True
            ):
                node.name = name
        rename_values(root, names)


def _distinct(names: list[str]) -> list[str]:
    """The first of each name keeps it."""
    namer, seen = Namer(names), set()
    result = []
    for name in names:
        result.append(namer.fresh(name) if name and name in seen else name)
        seen.add(name)
    return result
