"""Giving the plain numbers of a source text their types, as the prompt gives them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from textir.analysis.calls import Calls
from textir.analysis.literals import converted, literal_type
from textir.analysis.sizes.facts import Facts
from textir.diagnostics import Reporter, error_at
from textir.errors import Error, clip
from textir.grammar.source.places import whereabouts, written_as
from textir.grammar.source.target import Expansion
from textir.grammar.source.values import Numbers
from textir.ir.contents import lists_initializers
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.names import Namer, all_values
from textir.ir.node import Node
from textir.ir.order import CycleError, sorted_functions
from textir.ir.rewiring import discard
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import all_graphs, defined, roots

_OPSET_WITH_CAST_LIKE = 15


def type_literals(expansion: Expansion, report: Reporter) -> None:
    """A literal that must be like an operand of unknown type comes through a CastLike."""
    model = expansion.graph
    drop_unread(expansion)
    for root in roots(model):
        _name_apart(root, ChainMap(), set())
    if not any(tensor.readers for tensor in expansion.untyped):
        return
    try:
        functions = sorted_functions(model.functions)
    except CycleError:  # `check` names it
        functions = model.functions
    typing, calls = _Typing(expansion, report), Calls.of(model)
    for root in (*functions, model):
        facts = Facts(root, model, calls=calls)
        facts.preparer = typing.prepare
        facts.gather(root)
    casts = typing.casts
    for scope in {node.graph for node in casts if node.graph}:
        scope.nodes = [each for node in scope.nodes for each in (*casts.get(node, ()), node)]


def _name_apart(scope: Graph, around: ChainMap[str, None], results: set[str]) -> None:
    """A name that was bound again gets a number. A subgraph's output may be named as its node's."""
    taken, namer = around.new_child(), Namer(())
    ends = {*scope.inputs, *scope.outputs}
    for tensor in sorted(defined(scope), key=lambda tensor: tensor not in ends):
        name = namer.fresh(tensor.name)
        while name in around and not (name in results and tensor in ends and tensor.writers):
            name = namer.fresh(tensor.name)
        tensor.name, taken[name] = name, None
    for node in scope.nodes:
        for body in node.bodies():
            _name_apart(body, taken, {tensor.name for tensor in node.outputs})


def drop_unread(expansion: Expansion) -> None:
    """Drop the sizes and constants of textir's own making that nothing reads."""
    scopes = all_graphs(expansion.graph)
    kept = {tensor for scope in scopes for tensor in (*scope.inputs, *scope.outputs)}
    for scope in reversed(scopes):
        gone = set()
        for node in reversed(scope.nodes):
            if node in expansion.size_nodes and not any(t.readers for t in node.outputs):
                gone.add(node)
                discard(node)
        if gone:
            scope.nodes = [node for node in scope.nodes if node not in gone]
        unread = (c for c, is_kept in scope.initializers.items() if not (is_kept or c.readers))
        for constant in [constant for constant in unread if constant not in kept]:
            del scope.initializers[constant]


class _Typing:
    """Types each node's literals just before the node is inferred."""

    def __init__(self, expansion: Expansion, report: Reporter) -> None:
        self._expansion, self._report = expansion, report
        #: The nodes that go just above each reader.
        self.casts: dict[Node, list[Node]] = {}
        self._made: dict[Hashable, Constant] = {}
        self._names = Namer(t.name for root in roots(expansion.graph) for t in all_values(root))
        self._reported: set[int] = set()

    def prepare(self, facts: Facts, node: Node) -> None:
        def code(tensor: Tensor) -> int:
            known = facts.types.get(tensor)
            return known.elem_type if known else 0

        untyped = self._expansion.untyped
        waiting = {slot: untyped[t] for slot, t in enumerate(node.inputs) if t in untyped}
        arrays = {slot: numbers.array for slot, numbers in waiting.items()}
        for slot, numbers in waiting.items():
            like = numbers.elem_type or literal_type(node, slot, arrays, facts.opsets, code)
            node.inputs[slot] = self._typed(numbers, like, node, facts)
        for tensor in node.inputs:  # it may have been made in a trial
            if isinstance(tensor, Constant) and tensor not in facts.types:
                facts.learn(tensor, tensor.data)

    def _typed(self, numbers: Numbers, like: int | Tensor, reader: Node, facts: Facts) -> Tensor:
        array = numbers.array
        if isinstance(like, int):
            try:
                array = converted(array, like, f"this operand of {clip(reader.op)}")
            except Error as error:
                self._complain(str(error), numbers, reader)
        elif facts.opset < _OPSET_WITH_CAST_LIKE:
            message = "the other operand's type is not known, so give this one's, as in float {0.5}"
            self._complain(message, numbers, reader)
        constant = self._constant(TensorData.from_array(array), reader, facts.root)
        if isinstance(like, int) or facts.opset < _OPSET_WITH_CAST_LIKE:
            return constant
        cast = Node(
            "CastLike", inputs=[constant, like], outputs=[Variable(self._names.fresh("constant"))]
        )
        self.casts.setdefault(reader, []).append(cast)
        self._expansion.size_nodes.add(cast)
        return cast.outputs[0]

    def _constant(self, data: TensorData, reader: Node, root: Graph) -> Constant:
        scope = root if lists_initializers(self._expansion.graph) else reader.graph
        assert scope
        key = scope, data.content_key()
        if key not in self._made:
            constant = self._made[key] = Constant(self._names.fresh("constant"), data)
            scope.initializers[constant] = False
        return self._made[key]

    def _complain(self, message: str, numbers: Numbers, reader: Node) -> None:
        span, written = numbers.syntax, written_as(reader)
        if span.start not in self._reported:
            self._reported.add(span.start)
            message += whereabouts(written.site, written.trip) if written else ""
            self._report(error_at(message, span.start, span.end))
