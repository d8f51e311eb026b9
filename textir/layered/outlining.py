"""From a flat graph to one whose layers are functions. The flat one is left as it is."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from textir.analysis.layers.tree import Layers, find_layers, layer_tree
from textir.ir.attributes import RepeatedName
from textir.ir.contents import (
    IR_WITH_DEFAULTS,
    IR_WITH_FUNCTIONS,
    Contents,
    ContentsTable,
    imported_domain,
    model_functions,
    model_header,
    opset_import,
    opset_imports,
)
from textir.ir.copying import Copier
from textir.ir.data import TensorData
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer, referenced_names
from textir.ir.node import Node
from textir.ir.order import CycleError, sorted_nodes
from textir.ir.proto import GraphProto, OperatorSetIdProto, ValueInfoProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import all_graphs, all_nodes, captured, nested
from textir.layered import naming
from textir.layered.bodies import BodyBuilder, Template
from textir.layered.constants import bare, is_mere_note
from textir.layered.placement import (
    Address,
    body_steps,
    function_address,
    layers_called,
    placement_of,
    step_of,
    written_scopes,
)
from textir.layered.plan import EDITION, Apart, RunTree
from textir.layered.runs import Run
from textir.layered.templates import Templates
from textir.layered.weights import Weights
from textir.operators.constants import stored_value
from textir.operators.schemas import domain_of

DOMAIN = "layers"


@dataclass
class OutlinedScope:
    """How one graph or function of the flat model corresponds to the text."""

    plan: RunTree
    graph: Graph  # its counterpart
    #: Its weights and literals whose storage is left to the map.
    moved: dict[Tensor, TensorData] = field(default_factory=dict)
    nodes: dict[Node, Address] = field(default_factory=dict)
    #: For each of its own calls, the steps of the layer's path that the label leaves out.
    wrappers: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Outline:
    """`graph` is the result. `stored` is the text that the model was read from, to keep to.

    The layers in `apart` get functions of their own.
    """

    def __init__(
        self,
        flat: Graph,
        stored: Graph | None = None,
        apart: Apart = (),
        edition: int = EDITION,
    ) -> None:
        self.flat, self._stored, self._apart, self._edition = flat, stored, apart, edition
        self._stored_scopes = {s.origin: s for s in (all_graphs(stored) if stored else [])}
        self.contents = ContentsTable()
        self.domain = free_domain(flat)
        self.scopes: dict[Graph, OutlinedScope] = {}
        self.values: dict[Tensor, Tensor] = {}  # outside the layers' functions
        #: The flat values that each node of the text stands for, by its first output and operand.
        self.instances: dict[Node, list[tuple[Tensor, Tensor | None]]] = {}
        self.templates: list[Template] = []
        self._imports = {flat: opset_imports(flat)}
        self._spare = _uncalled(stored, self.domain) if stored else []
        # onnxruntime takes a node of any domain whose operator is Constant for a constant.
        self._function_names = Namer(["Constant", *(function.name for function in self._spare)])
        own = model_functions(flat)
        self._weights: dict[RunTree, Weights] = {}
        self._writers: dict[Graph, Templates] = {}
        if edition > 1:
            layers = None if stored else layer_tree(flat)
            roots = [flat, *(f for f in own if _can_lay_out(f, layers))]
            self._plan({scope: root for root in roots for scope in written_scopes(root)}, layers)
        self.graph = self._root(flat)
        self._finish([self._own_function(function) for function in own])

    def _plan(self, roots: dict[Graph, Graph], layers: Layers | None) -> None:
        plan = RunTree(roots, self.contents, layers, self._apart, self._edition)
        self._writers |= dict.fromkeys(roots, Templates(self, plan))
        self._weights[plan] = Weights(plan)

    def _own_function(self, function: Function) -> Function:
        """One without layers stays as it is, with its names and notes."""
        if function not in self._writers:
            return function
        trees = self._writers[function].plan.trees
        statements = (statement for scope in nested(function) for statement in trees[scope].body)
        if self._stored is None and not any(isinstance(s, Run) for s in statements):
            return function
        self._imports[function] = opset_imports(function)
        twin = self._root(function)
        assert isinstance(twin, Function)
        twin.import_domains = deepcopy(self._imports[function])
        if any(node.domain == self.domain for node in all_nodes(twin)):
            twin.import_domains.append(opset_import(self.domain, 1))
        return twin

    def _root(self, root: Graph) -> Graph:
        self._namer = Namer(tensor.name for tensor in (*true_inputs(root), *root.outputs))
        return self.scope(root)

    def scope(self, scope: Graph, results: Sequence[Tensor] = ()) -> Graph:
        """`results` are the outputs of the node that holds a subgraph."""
        if scope not in self._writers:
            self._plan({scope: self.flat}, None if self._stored else find_layers(scope))
        contents, writer = self.contents[scope], self._writers[scope]
        graph, tree = self._frame(scope), writer.plan.trees[scope]
        outlined = self.scopes[scope] = OutlinedScope(writer.plan, graph)
        fed = set(true_inputs(scope))
        inputs = [entry for entry in contents.inputs if entry.tensor in fed]
        for entry in inputs:
            self._port(entry, scope, "x")
        for entry in contents.outputs:
            if scope in self._imports and entry.tensor not in self.values:
                self._port(entry, scope, "")
        self._list_weights(scope, outlined)
        if self._stored is None and self._edition > 1:
            self._name_as_results(scope, results)
        body = BodyBuilder(tree, writer.plan, self.values, self._namer, self._stored_scope(scope))
        graph.nodes = body.write(writer.template_of, self.scope)
        self._address(tree, body.statements, (), outlined, writer)
        for role, entries in (("input", inputs), ("output", contents.outputs)):
            graph.declared[role] = [self._declaration(entry) for entry in entries]  # type: ignore[index]
        graph.inputs = [entry.tensor for entry in graph.declared["input"]]
        graph.outputs = [entry.tensor for entry in graph.declared["output"]]
        graph.declared["value_info"] = [
            replace(entry, tensor=self.values[entry.tensor]) for entry in signature(scope, contents)
        ]
        graph.origin, graph.loaded = scope.origin, True
        return graph

    def _frame(self, scope: Graph) -> Graph:
        """Return a scope's counterpart, as yet empty."""
        if isinstance(scope, Function):
            function = Function(scope.name, scope.domain, doc_string=scope.doc_string)
            function.attrs = {name: Copier().value(value) for name, value in scope.attrs.items()}
            function.overload, function.forms = scope.overload, scope.forms
            function.extra = scope.extra
            return function
        graph = Graph(name=scope.name if scope is self.flat else self._subgraph_name(scope))
        graph.extra = b"" if is_mere_note(scope.extra, GraphProto) else scope.extra
        return graph

    def _stored_scope(self, scope: Graph) -> Graph | None:
        if self._stored is None or scope is self.flat:
            return self._stored
        return self._stored_scopes.get(scope.origin)

    def _subgraph_name(self, scope: Graph) -> str:
        stored = self._stored_scope(scope)
        return stored.name if stored else scope.name if naming.is_chosen(scope.name) else "body"

    def _port(self, entry: Declaration, scope: Graph, fallback: str) -> None:
        """The inputs and outputs of the model and of its functions keep their names."""
        tensor, name = entry.tensor, entry.tensor.name
        if scope not in self._imports:
            stored = self._stored_scope(scope)
            known = {e.origin: e.tensor.name for e in stored.declared["input"]} if stored else {}
            wanted = known.get(entry.origin) or (name if naming.is_chosen(name) else fallback)
            name = self._namer.fresh(wanted)
        twin = self.values[tensor] = tensor.copy()
        twin.name = name

    def _name_as_results(self, body: Graph, results: Sequence[Tensor]) -> None:
        """What becomes an output of the model is named for it, as it is in a flat graph."""
        for inner, outer in zip(reversed(body.outputs), reversed(results), strict=False):
            is_made_here = inner.producer is not None and inner.producer.graph is body
            if is_made_here and inner not in self.values and outer in self.values:
                name = naming.identifier(self.values[outer].name)
                self.values[inner] = Variable(self._namer.fresh(name))

    def _list_weights(self, scope: Graph, outlined: OutlinedScope) -> None:
        constants, weights = outlined.plan.constants, self._weights[outlined.plan]
        held = (t for node in scope.nodes for t in node.outputs if t in constants.holders)
        own = [*self.contents[scope].initializers, *held]
        outlined.moved = {t: constants.data[t] for t in own if t in constants.data}
        listed = weights.among(own, scope)
        if isinstance(scope, Function):  # which has no initializers, so their nodes stay
            outlined.plan.trees[scope].body[:0] = map(constants.holders.__getitem__, listed)
            for weight in listed:
                self.values[weight] = Variable(self._namer.fresh(weights.name(weight, scope)))
                del outlined.moved[weight]
            return
        for weight in listed:
            if weight not in self.values:
                twin = self.values[weight] = weight.copy()
                twin.name = self._namer.fresh(weights.name(weight, scope))
            twin, placement = self.values[weight], constants.placement(weight)
            if weight in constants.data:
                data = bare(constants.data[weight])
                if placement and isinstance(placement.item, Constant):
                    data = replace(data, inline=placement.item.data.inline)
                twin.to_constant(data)
            twin.origin = placement.item.origin if placement else weight.origin
            assert isinstance(twin, Constant)
            outlined.graph.initializers[twin] = True

    def _declaration(self, entry: Declaration) -> Declaration:
        tensor = self.values[entry.tensor]
        extra = b"" if is_mere_note(entry.extra, ValueInfoProto) else entry.extra
        return Declaration(tensor, entry.type, tensor.value_type, extra, entry.origin)

    def _address(
        self,
        run: Run,
        statements: list[Node],
        at: Address,
        outlined: OutlinedScope,
        templates: Templates,
    ) -> None:
        for flat, written in zip(run.body, statements, strict=True):
            if isinstance(flat, Node):
                outlined.nodes[flat] = (*at, step_of(written, is_call=False))
                inputs, outputs = flat.inputs[:], flat.outputs[:]
            else:
                template, label = templates.made[flat.likeness], step_of(written)
                self._address(flat, template.statements, (*at, label), outlined, templates)
                inputs = [flat.inputs[place] for place in template.inputs]
                outputs = [flat.outputs[place] for place in template.outputs]
                if not at:
                    outlined.wrappers[label] = templates.wrappers(flat)
            source = next((t for t in inputs if t not in outlined.plan.constants.data), None)
            if outputs:
                self.instances.setdefault(written, []).append((outputs[0], source))

    def _finish(self, own: list[Function]) -> None:
        flat, graph, imports = self.flat, self.graph, self._imports[self.flat]
        graph.header = model_header(flat)
        graph.header.ClearField("opset_import")
        graph.import_domains = deepcopy(imports)
        graph.habits, graph.layout = flat.habits, flat.layout
        layers = [template.function for template in self.templates] + self._spare
        functions = layers + own
        if layers:
            graph.import_domains.append(opset_import(self.domain, 1))
        # Before IR 4 the weights are listed as inputs, which says nothing.
        if 0 < (graph.ir_version or 0) < (IR_WITH_FUNCTIONS if layers else IR_WITH_DEFAULTS):
            graph.ir_version = IR_WITH_FUNCTIONS
        if self._stored is not None:
            places = {f.origin: index for index, f in enumerate(self._stored.functions)}
            functions.sort(key=lambda function: places.get(function.origin, len(places)))
            order = {imported_domain(e): i for i, e in enumerate(opset_imports(self._stored))}
            ours = [imported_domain(e) for e in imports]
            if layers and self.domain in order:
                place = sum(order.get(domain, len(order)) < order[self.domain] for domain in ours)
                graph.import_domains.insert(place, graph.import_domains.pop())
        graph.functions = functions
        for scope in (*(outlined.graph for outlined in self.scopes.values()), *layers):
            scope.nest_in(graph)

    def imports_for(self, layer: Function, root: Graph) -> list[OperatorSetIdProto]:
        """Return those that a layer needs of the graph or function that calls it."""
        used = {"", *map(domain_of, layer.nodes)}
        imports = {imported_domain(entry): entry.version for entry in reversed(self._imports[root])}
        imports[self.domain] = 1
        return [opset_import(domain, imports[domain]) for domain in sorted(used & imports.keys())]

    def name_function(self, wanted: str, suffix: str) -> str:
        taken = wanted in self._function_names.taken
        return self._function_names.fresh(f"{wanted}_{suffix}" if taken and suffix else wanted)


def _uncalled(stored: Graph, domain: str) -> list[Function]:
    """Return copies of the layers that a text defines and does not use, so that they stay in it."""
    layers = [function for function in stored.functions if function.domain == domain]
    own = [function for function in stored.functions if function.domain != domain]
    called = layers_called([stored, *own], layers)
    return [function.copy() for function in layers if function not in called]


def signature(scope: Graph, contents: Contents) -> list[Declaration]:
    """Return the declared types of a function's inputs and outputs, which stay in the text."""
    ports = {*scope.inputs, *scope.outputs} if isinstance(scope, Function) else ()
    return [entry for entry in contents.value_info if entry.tensor in ports] if ports else []


def can_outline(graph: Graph) -> bool:
    """Whether every name means one value, and nothing but nodes refers to values by name."""
    if isinstance(graph, Function) or graph.header.configuration:
        return False
    return all(isinstance(t, Constant) for t in captured(graph)) and has_clear_names(graph)


def _can_lay_out(function: Function, layers: Layers | None) -> bool:
    """Without `layers`, the model is from a layered text, and what that had as it is stays so."""
    if not (_has_layers(function, layers) if layers else any(map(placement_of, function.nodes))):
        return False
    try:
        for scope in nested(function):
            sorted_nodes(scope)
    except CycleError:
        return False
    return not (function.initializers or captured(function)) and has_clear_names(function)


def _has_layers(function: Function, layers: Layers) -> bool:
    """One that is handed weights counts too, since those are named for its nodes."""
    return any(
        any(layer is not call.root or node.bodies() for node, layer in call.of.items())
        or any(map(stored_value, call.arguments.values()))
        for call in layers.by_graph.get(function, ())
    )


def has_clear_names(root: Graph) -> bool:
    for scope in nested(root):
        made = [tensor for node in scope.nodes for tensor in node.outputs if tensor.name]
        sources = {*scope.inputs, *scope.initializers}
        if referenced_names(scope) or not all(t.name for t in (*sources, *scope.outputs)):
            return False
        if len({t.name for t in (*sources, *made)}) < len(sources) + len(made):
            return False
        if len(set(scope.inputs)) < len(scope.inputs):
            return False
        if any(isinstance(name, RepeatedName) for node in scope.nodes for name in node.attrs):
            return False
    return True


def free_domain(graph: Graph) -> str:
    """Return the domain for a model's layers: `layers`, unless the model has one of that name."""
    used = {node.domain or "" for node in all_nodes(graph)}
    used |= {function.domain for function in graph.functions}
    return Namer(used | {imported_domain(entry) for entry in opset_imports(graph)}).fresh(DOMAIN)


def scope_addresses(outline: Outline) -> dict[Graph, Address]:
    """Return the address of each flat graph: that of its node, and the attribute."""
    addresses: dict[Graph, Address] = {outline.flat: ()}
    own = [scope for scope in outline.scopes if isinstance(scope, Function)]
    for scope in (scope for root in (outline.flat, *own) for scope in nested(root)):
        if isinstance(scope, Function):
            addresses[scope] = function_address(scope)
        for node, at in outline.scopes[scope].nodes.items():
            if bodies := node.bodies():
                for body, step in zip(bodies, body_steps(node), strict=True):
                    addresses[body] = (*addresses[scope], *at, step)
    return addresses
