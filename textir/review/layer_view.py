"""One version of a model as the lines of its layers' functions, to be compared with another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from textir.analysis.layers.branches import own_name
from textir.grammar.text import print_pieces
from textir.grammar.writing.items import Group, Item
from textir.grammar.writing.lines import Line, lines_of
from textir.grammar.writing.printer import Printer
from textir.ir.contents import model_functions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.order import CycleError
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_nodes, bulk_allocation, defined, nested, roots
from textir.layered.outlining import Outline, OutlinedScope, can_outline
from textir.layered.placement import body_steps, step_of
from textir.layered.text import Stored

GRAPH = ""  # stands where a function's name would
#: A value's branch and its name, since two branches may use one name.
FlatName = tuple[str, str]


class ViewedCall(NamedTuple):
    """How a body leads to another."""

    function: str
    result: Tensor | None  # its first; the graph has none for a function of the model's own


@dataclass
class LayerText:
    """The graph, a layer's function, or a function of the model's own that has layers."""

    scope: Graph
    calls: dict[str, ViewedCall] = field(default_factory=dict)  # by their labels
    #: Its values, by the flat name that each has in any of its layers.
    values: dict[FlatName, Tensor] = field(default_factory=dict)


class _BarePrinter(Printer):
    """Leaves out the headers of functions that we made, which spares loading the grammar."""

    def __init__(self, graph: Graph, domain: str) -> None:
        super().__init__(graph.habits)
        self._domain = domain

    def function(self, function: Function) -> Item:
        if function.domain != self._domain:
            return super().function(function)
        inputs, outputs = (
            ", ".join(self.speller.name(tensor.name) for tensor in ends)
            for ends in (function.inputs, function.outputs)
        )
        nodes = Group("node", list(map(self.node, function.nodes)))
        return Item((f"{function.name} ({inputs}) => ({outputs})\n", nodes), kind="signature")


class LayerView:
    """A layered graph, as it was read from a text or, by `of`, made of a flat one."""

    def __init__(self, layered: Graph, domain: str, is_read: bool = True) -> None:
        self._graph, self.domain, self._is_read = layered, domain, is_read
        #: The labels of the calls around each flat node, and the text's value for a flat weight.
        self.around: dict[Node, tuple[str, ...]] = {}
        self.weights: dict[Tensor, Tensor] = {}
        #: The branch of each flat value that lies in one.
        self.branch_of: dict[Tensor, str] = {}
        self._branches: dict[Graph, str] = {}
        self._labels: dict[tuple[Graph, str], str] = {}  # by what the text has in each scope
        self.bodies = {GRAPH: LayerText(layered)}
        for function in layered.functions:
            is_layer, name = function.domain == domain, self._title(function)
            if is_layer or any(node.domain == domain for node in all_nodes(function)):
                self.bodies[name] = LayerText(function)
            if name in self.bodies and not is_layer:
                self.bodies[GRAPH].calls[name] = ViewedCall(name, None)
        for body in self.bodies.values():
            self._find_calls(body)

    def _title(self, root: Graph) -> str:
        if not isinstance(root, Function):
            return GRAPH
        if root.domain == self.domain:
            return root.name
        return f"{root.domain}.{root.name}" + f".{root.overload}" * bool(root.overload)

    def _find_calls(self, body: LayerText) -> None:
        """Where several graphs have calls, a label starts with its branch."""
        self._branches |= branch_names(body.scope)
        calls = [
            (scope, node)
            for scope in nested(body.scope)
            for node in scope.nodes
            if node.domain == self.domain and node.op in self.bodies
        ]
        is_branched, labels = len({scope for scope, _ in calls}) > 1, Namer(body.calls)
        for scope, node in calls:
            branch = self._branches[scope] * is_branched
            label = labels.fresh(f"{branch}.{step_of(node)}" if branch else step_of(node))
            self._labels.setdefault((scope, step_of(node)), label)
            body.calls[label] = ViewedCall(node.op, next(iter(node.outputs), None))

    @classmethod
    def of(cls, flat: Graph) -> LayerView | None:
        """Return a model's view, if it has layers. No weight in a data file is read."""
        if not can_outline(flat):
            return None
        stored = flat.stored_as.graph if isinstance(flat.stored_as, Stored) else None
        try:
            with bulk_allocation():
                outline = Outline(flat, stored)
        except CycleError:
            return None
        if not outline.templates:
            return None
        for outlined in outline.scopes.values():
            for weight, data in outlined.moved.items():
                if data.external and isinstance(twin := outline.values.get(weight), Constant):
                    twin.data = replace(twin.data, external=data.external)
        view = cls(outline.graph, outline.domain, is_read=stored is not None)
        view.weights = {t: v for t, v in outline.values.items() if isinstance(v, Constant)}
        for root in (root for root in roots(flat) if root in outline.scopes):
            for scope in nested(root):
                view._place(scope, outline.scopes[scope], view._title(root))
        if stored is None:
            view._steady(outline)
        return view

    def _place(self, scope: Graph, outlined: OutlinedScope, title: str) -> None:
        if branch := self._branches.get(outlined.graph):
            self.branch_of |= dict.fromkeys(defined(scope), branch)
        for node, (*calls, _) in outlined.nodes.items():
            calls[:1] = [self._labels[outlined.graph, label] for label in calls[:1]]
            self.around[node] = (title, *calls) if title else tuple(calls)

    def flat_name(self, tensor: Tensor) -> FlatName:
        return self.branch_of.get(tensor, ""), tensor.name

    def _steady(self, outline: Outline) -> None:
        """Prepare for comparing: an edit can shift the made-up names, and the literals' order."""
        templates = {template.function.name: template for template in outline.templates}
        for root in roots(outline.flat):
            if root in outline.scopes and (body := self.bodies.get(self._title(root))):
                made = (t for scope in nested(root) for t in defined(scope) if t.writers)
                body.values = {
                    self.flat_name(t): outline.values[t] for t in made if t in outline.values
                }
        for name, template in templates.items():
            values = self.bodies[name].values
            for run in template.runs:
                taken = [self.flat_name(run.inputs[place]) for place in template.inputs]
                values.update(zip(taken, template.function.inputs, strict=True))
                for flat, written in zip(run.body, template.statements, strict=True):
                    results = flat.outputs
                    if not isinstance(flat, Node):
                        results = [results[place] for place in templates[written.op].outputs]
                    values.update(zip(map(self.flat_name, results), written.outputs, strict=True))
        for body in self.bodies.values():
            body.scope.nodes = sorted(body.scope.nodes, key=_literals_first)

    @contextmanager
    def named_as(self, earlier: Mapping[str, LayerText]) -> Iterator[None]:
        names: dict[Tensor, str] = {}
        for function, body in earlier.items():
            names |= _former_names(self.bodies[function], body)
        own = {tensor: tensor.name for tensor in names}
        try:
            for tensor, name in names.items():
                tensor.name = name
            yield
        finally:
            for tensor, name in own.items():
                tensor.name = name

    def lines(self, earlier: Mapping[str, LayerText] | None = None) -> dict[str, list[Line]]:
        """Return each body's lines. Values are called as in the `earlier` version of their body."""
        graph = self._graph
        printer = Printer(graph.habits) if self._is_read else _BarePrinter(graph, self.domain)
        with self.named_as(earlier or {}):
            printed = lines_of(print_pieces(graph, printer, canonical=True)[0])
        lines: dict[str, list[Line]] = {name: [] for name in self.bodies}
        functions, name = iter(model_functions(graph)), GRAPH
        for line in printed:
            if line.role == "functions":
                title = self._title(next(functions))
                name = title if title in self.bodies else GRAPH
            if line and not line.startswith("#: textir"):
                lines[name].append(line)
        return lines


def branch_names(scope: Graph, own: str = "") -> dict[Graph, str]:
    """A subgraph goes by its name if that tells it from its siblings, or else by its attribute."""
    found = {scope: own}
    for node in scope.nodes:
        if bodies := node.bodies():
            names = [own_name(body) for body in bodies]
            steps = names if all(names) and len(set(names)) == len(names) else body_steps(node)
            for body, step in zip(bodies, steps, strict=False):
                found |= branch_names(body, f"{own}.{step}".lstrip("."))
    return found


def _literals_first(node: Node) -> tuple[bool, str]:
    is_literal = node.op == "Constant" and not node.domain and bool(node.outputs)
    return not is_literal, node.outputs[0].name if is_literal else ""


def _former_names(body: LayerText, earlier: LayerText) -> dict[Tensor, str]:
    """Return a name of its own for each value: the one that it had, if any."""
    fixed = set() if isinstance(body.scope, Function) else {*body.scope.outputs}
    names: dict[Tensor, str] = {}
    taken = {t.name for t in fixed}
    free = dict.fromkeys(t for t in body.values.values() if t.name and t not in fixed)
    others = (t for scope in nested(body.scope) for t in defined(scope) if t not in free)
    taken.update(tensor.name for tensor in others)
    for flat, tensor in body.values.items():
        former = earlier.values.get(flat)
        if former is not None and tensor in free and tensor not in names:
            if former.name and former.name not in taken:
                names[tensor] = former.name
                taken.add(former.name)
    namer = Namer(taken)
    return names | {tensor: namer.fresh(tensor.name) for tensor in free if tensor not in names}
