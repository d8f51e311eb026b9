"""The statements of the source text that hold some nodes, without writing the rest of it.

The whole text is planned once, for its names and layers. After a local edit, only the nodes of
the statements that it touches are spelled again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from textir.analysis.sizes.facts import Facts
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.layered.runs import Run
from textir.source.bodies import LayerFunction
from textir.source.layout import spell_path
from textir.source.parts import Manner, ShownNode, StoredUse, Use
from textir.source.plan import SourcePlan
from textir.source.writer import SourceWriter

#: Edits can lengthen an expression without end, so beyond this depth an operand is named.
_DEEPEST = 40


@dataclass(eq=False)
class LayerScope:
    """A graph, or one call of a layer's function, with what its statements call things."""

    path: str
    function: str
    #: An input or an output of the model has "", since it goes by its own name, whatever that is.
    names: dict[Tensor, str] = field(default_factory=dict)
    #: A tied weight has several names, so it is listed with each reader, and once with none.
    weights: dict[tuple[Node | None, Tensor], str] = field(default_factory=dict)
    #: The position of the statement that gives a value's name to another.
    rebound: dict[Tensor, int] = field(default_factory=dict)


class _Seat(NamedTuple):
    """Where a node stands."""

    scope: LayerScope
    position: int


class SpelledStatement(NamedTuple):
    """A statement on one line."""

    scope: LayerScope
    text: str
    nodes: list[Node]  # the one that gives its results first


class SourceNames:
    """Where each node stood in a version's source text. `admit` places those of later edits."""

    def __init__(self, writer: SourceWriter) -> None:
        plan = writer.plan
        self._seats: dict[Node, _Seat] = {}
        self._made_at: dict[Tensor, _Seat] = {}
        #: Those that only store a value or compute a size.
        self.unwritten = {n for scope in plan.nodes for n in scope.nodes if n not in plan.shown}
        self.size_nodes = self.unwritten - plan.stored.nodes
        functions = {run: function for function in writer.functions for run in function.runs}
        ends = {t: "" for root in plan.roots for t in (*true_inputs(root), *root.outputs)}
        names = writer.names | ends
        for graph, tree in plan.trees.items():
            # Of a subgraph within a layer, only the first call's is written.
            if all(tensor in names for tensor in graph.outputs):
                title = "" if graph is plan.model else graph.name
                scope = LayerScope(title, "", names)
                self._enter(tree, scope, writer, functions)
                if graph is plan.model:
                    self._main = scope

    def _enter(
        self,
        run: Run,
        scope: LayerScope,
        writer: SourceWriter,
        functions: Mapping[Run, LayerFunction],
    ) -> None:
        holders = {scope.names[t]: t for t in run.inputs if t in scope.names}
        for position, item in enumerate(run.body):
            if isinstance(item, Run):
                self._enter(item, _scope_of(item, functions[item], writer), writer, functions)
            else:
                self._seat(item, _Seat(scope, position))
                for use in writer.plan.shown[item].pieces():
                    if isinstance(use, StoredUse) and use.holder is not None and not use.literal:
                        scope.weights.setdefault((None, use.holder), use.name)
                        scope.weights[item, use.holder] = use.name
            for tensor in (tensor for tensor in item.outputs if scope.names.get(tensor)):
                if (former := holders.get(scope.names[tensor])) is not None:
                    scope.rebound[former] = position
                holders[scope.names[tensor]] = tensor

    def _seat(self, node: Node, seat: _Seat) -> None:
        self._seats[node] = seat
        self._made_at.update({t: seat for t in node.outputs if t not in self._made_at})

    def is_written(self, node: Node) -> bool:
        return node in self._seats and node not in self.unwritten and node.graph is not None

    def admit(self, nodes: list[Node], former: Mapping[str, Tensor]) -> None:
        """Place the nodes that an edit made. `former` are the values that had their flat names."""
        for tensor in (tensor for node in nodes for tensor in node.outputs):
            old = former.get(tensor.name)
            if old is not None and old in self._made_at and tensor not in self._made_at:
                scope = self._made_at.setdefault(tensor, self._made_at[old]).scope
                if old in scope.names:
                    scope.names[tensor] = scope.names[old]
        new = [node for node in nodes if node not in self._seats and node not in self.unwritten]
        for node in reversed(new):
            readers = (reader for tensor in node.outputs for reader in tensor.readers)
            seats = [*map(self._made_at.get, node.outputs), *map(self._seats.get, readers)]
            if seat := next(filter(None, seats), None):
                self._seat(node, seat)
        for node in (node for node in new if node not in self._seats):
            above = next(filter(None, map(self._made_at.get, node.inputs)), _Seat(self._main, 0))
            self._seat(node, above._replace(position=above.position + 1))

    def _reader_around(self, node: Node) -> Node | None:
        """Return the node in whose expression this one stands."""
        scope = self._seats[node].scope
        if len(node.outputs) != 1 or node.outputs[0] in scope.names or node.bodies():
            return None
        reading = node.outputs[0].readers.items()
        readers = [(r, times) for r, times in reading if r.graph and r not in self.unwritten]
        if len(readers) != 1 or readers[0][1] != 1 or not self.is_written(readers[0][0]):
            return None
        reader = readers[0][0]
        return reader if self._seats[reader].scope is scope and not reader.bodies() else None

    def statements_of(self, nodes: Iterable[Node]) -> list[Node]:
        """Return all the nodes of the statements that hold these."""
        found = dict.fromkeys(node for node in nodes if self.is_written(node) and not node.bodies())
        waiting = list(found)
        for node in waiting:  # which grows
            makers = (tensor.producer for tensor in node.inputs)
            inner = [m for m in makers if m and self.is_written(m) and self._reader_around(m)]
            for other in filter(None, [self._reader_around(node), *inner]):
                if other not in found:
                    found[other] = None
                    waiting.append(other)
        return waiting

    def spelled(
        self, shown: Mapping[Node, ShownNode], original: Callable[[Tensor], Tensor] = lambda t: t
    ) -> list[SpelledStatement]:
        """`shown` has whole statements. Its parts may be of copies, which have an `original`."""
        roots = [node for node in shown if self._reader_around(node) not in shown]

        def name(tensor: Tensor, seat: _Seat) -> str:
            is_current = seat.position <= seat.scope.rebound.get(tensor, math.inf)
            known = seat.scope.names.get(tensor) if is_current else None
            return spell_path(known or tensor.name) if tensor.name else ""

        def expression(node: Node, seat: _Seat, nodes: list[Node], depth: int = 0) -> str:
            words = []
            nodes.append(node)
            for piece in shown[node].pieces():
                if isinstance(piece, StoredUse):
                    holder = piece.holder and original(piece.holder)
                    own = spell_path(holder.name) if holder else "…"
                    known = (seat.scope.weights.get((by, holder)) for by in (node, None) if holder)
                    words.append(next(filter(None, known), piece.literal or own))
                elif isinstance(piece, Use):
                    tensor = original(piece.tensor)
                    maker = None if piece.is_measured else tensor.producer
                    if not (maker and maker in shown and self._reader_around(maker) is node):
                        words.append(name(tensor, seat))
                    elif depth >= _DEEPEST:
                        roots.append(maker)
                        words.append(name(tensor, seat))
                    else:
                        inner = expression(maker, seat, nodes, depth + 1)
                        words.append(inner if shown[maker].binds >= piece.needs else f"({inner})")
                else:
                    words.append(str(piece))
            return "".join(words)

        found = []
        for root in roots:  # which grows
            seat, nodes = self._seats[root], list[Node]()
            targets = ", ".join(name(tensor, seat._replace(position=0)) for tensor in root.outputs)
            text = f"{targets} = {expression(root, seat, nodes)}".lstrip()
            found.append(SpelledStatement(seat.scope, text, nodes))
        return found

    def spelled_afresh(
        self, nodes: Collection[Node], graph: Graph, facts: Facts
    ) -> list[SpelledStatement]:
        """Spell the statements of the main graph that these nodes make up, as they are now."""
        needed = list(nodes)
        known = set(needed)
        for node in needed:  # which grows
            for maker in (tensor.producer for tensor in node.inputs):
                if maker and maker in self.unwritten and maker not in known:
                    known.add(maker)
                    needed.append(maker)
        part, values = _cut_out(needed, graph, facts)
        sources = dict(zip(part.nodes, needed, strict=True))
        plan = SourcePlan(part, Manner.FRESH, ())
        self.unwritten.update(node for twin, node in sources.items() if twin not in plan.shown)
        shown = {sources[twin]: plan.shown[twin] for twin in plan.nodes[part]}
        written = {node: parts for node, parts in shown.items() if node not in self.unwritten}
        statements = self.spelled(written, values.__getitem__)
        return sorted(statements, key=lambda each: self._seats[each.nodes[0]].position)


def _scope_of(run: Run, function: LayerFunction, writer: SourceWriter) -> LayerScope:
    scope = LayerScope(writer.weights.prefixes[run].removesuffix("."), function.name)
    for place, name in zip(function.inputs, function.parameters, strict=True):
        scope.names[run.inputs[place]] = name
    for (place, slot), name in function.names.items():
        scope.names[run.body[place].outputs[slot]] = name
    return scope


def _cut_out(nodes: list[Node], graph: Graph, facts: Facts) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Return a model of copies of these nodes, and the value that each of its own stands for."""
    made = {tensor for node in nodes for tensor in node.outputs}
    twins: dict[Tensor, Tensor] = {}
    inputs: list[Tensor] = []
    fed = set(true_inputs(graph))

    def twin(tensor: Tensor) -> Tensor:
        if tensor in twins:
            return twins[tensor]
        if isinstance(tensor, Constant) and tensor not in fed:
            return twins.setdefault(tensor, tensor.copy())
        twins[tensor] = value = Variable(tensor.name)
        if tensor.name and tensor not in made:
            inputs.append(value)
            value.value_type = facts.stated(tensor)
        return value

    dims: set[object] = set()
    for tensor in graph.inputs:  # those that give the sizes their names
        if own := {dim for dim in tensor.shape or () if isinstance(dim, str)} - dims:
            dims |= own
            twin(tensor)
    copies = [node.copy([*map(twin, node.inputs)], [*map(twin, node.outputs)]) for node in nodes]
    for copy in copies:
        copy.name, copy.extra, copy.origin = "", b"", None  # so that it has no layers
    part = Graph(copies, inputs, opset=graph.opset, import_domains=graph.import_domains)
    return part, {copy: tensor for tensor, copy in twins.items()}
