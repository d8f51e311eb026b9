"""Making the merged model from its joined steps, with the names and notes of both sides."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy, deepcopy
from typing import Any, cast

from textir.ir.contents import IR_WITH_DEFAULTS, imported_domain, opset_imports
from textir.ir.copying import Copier
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.links import NodeList
from textir.ir.names import Namer, keep_scopes_apart, rename_values
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.proto import FunctionProto, GraphProto, ModelProto, NodeProto
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import defined, nested, nested_nodes
from textir.merging.declaring import MergeDeclarer
from textir.merging.joining import Joined, merged_order
from textir.merging.notes import joined_fields, joined_origin
from textir.merging.picking import clash, pick
from textir.merging.version import ENDS, MAIN, Key, Version


class MergeBuilder:
    """Builds `graph`. `overruled` names the model's own fields in which ours won over theirs."""

    def __init__(self, joined: Joined) -> None:
        self._joined, self._steps, self._versions = joined, joined.steps, joined.versions
        self.overruled: list[str] = []
        self.values: dict[Key, Tensor] = {}
        self._each, self._pick, self._order = joined.each, joined.pick, joined.order
        self._declarer = MergeDeclarer(joined, self._value, self.values)
        self._functions: list[Function] = []
        self._callees = self._name_functions()
        self.graph = self._graph(MAIN)
        self._functions += map(self._graph, self._callees)  # type: ignore[arg-type]
        self._header()
        for root in (self.graph, *self._functions):
            self._settle(root)
        keep_scopes_apart(self.graph)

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
            tensor.name = self._pick(key, lambda tensor: tensor.name)
            self.values[key] = tensor
        return self.values[key]

    def _attributes(self, key: Key, holder: Node | Function) -> None:
        wanted, trees = self._steps[key].attrs, self._joined.trees.get(key, {})
        sides = [side for side in self._versions[1:] if key in side.steps]
        holder.attrs, forms = {}, {}
        for name in self._order(key, lambda _, item: item.attrs):
            if name in wanted:
                alike = (s for s in sides if s.steps[key].attrs.get(name) == wanted[name])
                side = next(alike, sides[0])  # an array of trees may have the edits of both
                source = side.items[key]
                value = trees[name] if name in trees else source.attrs[name]
                holder.attrs[name] = self._attribute(side, value)
                if name in (source.forms or ()):
                    forms[name] = source.forms[name]
        holder.forms = forms or None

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

    def _nodes(self, graph: Key) -> list[Node]:
        def listed(version: Version, scope: Graph) -> Iterable[Key]:
            return (version.keys[n if n in version.keys else n.outputs[0]] for n in scope.nodes)

        return [
            self._node(key) if key in self._steps else self._holder(key)
            for key in self._order(graph, listed)
            if key in self._steps or self._is_held(key, graph, Variable)
        ]

    def _initializers(self, graph: Key) -> dict[Constant, bool]:
        """One that a side stores without reading it stays."""
        unread = {
            side.keys[constant]
            for side in self._versions[1:]
            if graph in side.items
            for constant, kept in side.items[graph].initializers.items()
            if kept and constant.name
        }
        keys = self._order(graph, lambda version, scope: version.keys_of(scope.initializers))
        held = (key for key in keys if self._is_held(key, graph, Constant))
        return {cast(Constant, self._value(key)): key in unread for key in held}

    def _graph(self, key: Key) -> Graph:
        source: Graph = self._joined.holder(key).items[key]
        graph = copy(source)
        graph._nodes, graph._functions = NodeList.of(graph), self._functions
        graph.header = deepcopy(source.header)
        graph.name = self._pick(key, lambda graph: graph.name)
        graph.doc_string = self._doc_string(key)
        message = FunctionProto if isinstance(graph, Function) else GraphProto
        graph.extra = joined_fields(message, *self._each(key, lambda graph: graph.extra))
        graph.nodes = self._nodes(key)
        graph.initializers = self._initializers(key)
        self._declarer.declare(graph, key)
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

    def _imports(self, graph: Graph, key: Key) -> None:
        tables = self._joined.imports(key)
        entries = {
            imported_domain(entry): entry
            for version in reversed(self._versions[1:])
            if key in version.items
            for entry in opset_imports(version.items[key])
        }
        if all(key in version.items for version in self._versions[1:]) and tables[1] != tables[2]:
            used = {node.domain or "" for node in nested_nodes(graph)}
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
        header = joined_fields(ModelProto, *wires, overruled=self.overruled)
        graph.header = ModelProto.FromString(header)
        if clash(*versions):
            graph.ir_version = max(versions[1:])
            self.overruled.remove("ir_version")
        if 0 < (graph.ir_version or 0) < IR_WITH_DEFAULTS:
            self._declarer.list_weights_as_inputs(graph)

    def _settle(self, root: Graph) -> None:
        """Sort the nodes, and give each value and node a name of its own."""
        names: dict[Tensor, str] = {}
        ends = [*root.inputs, *root.outputs] if root is self.graph else []
        for scope in nested(root):
            if scope is not root:
                scope.nest_in(root)
            scope.nodes = sorted_nodes(scope)
            values = dict.fromkeys([*(ends if scope is root else ()), *defined(scope)])
            own = _distinct([self._declarer.names.get(t, t.name) for t in values])
            names |= zip(values, own, strict=True)
            # A leftover declaration must not land on the value that has its name now.
            taken = set(own)
            scope.declared["value_info"] = [
                entry
                for entry in scope.declared["value_info"]
                if entry.tensor not in self._declarer.leftovers or entry.tensor.name not in taken
            ]
            labels = _distinct([node.name for node in scope.nodes])
            for node, name in zip(scope.nodes, labels, strict=True):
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
