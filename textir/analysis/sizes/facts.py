"""What can be known about each value without running the model: its type, shape and content."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from textir.analysis.calls import Calls, has_references
from textir.analysis.sizes import broadcast_rules, window_rules  # noqa: F401  # they register
from textir.analysis.sizes.algebra import Size, Term, as_size
from textir.analysis.sizes.bodies import entries_of_branches, of_bodies
from textir.analysis.sizes.call_sizes import CallSizes
from textir.analysis.sizes.declared import agreeing_declaration, with_declared
from textir.analysis.sizes.demands import Demand
from textir.analysis.sizes.entering import input_type
from textir.analysis.sizes.entries import (
    computed_entries,
)
from textir.analysis.sizes.given import NOT_KNOWN, KnownOperands, fixed, ruled
from textir.analysis.sizes.inference import InferenceFailure, Inferred, NodeInference
from textir.analysis.sizes.known_values import KnownValues
from textir.analysis.sizes.ramps import ramp
from textir.analysis.sizes.reading import is_name
from textir.analysis.sizes.signature import Signature, checked_signature
from textir.analysis.sizes.turns import carried_types
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.names import trained_names
from textir.ir.node import Node
from textir.ir.order import CycleError, sorted_nodes
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import TENSOR, Dim, ValueType
from textir.ir.walk import bulk_allocation, defined, reads, roots
from textir.operators.constants import constant_value
from textir.operators.contrib import contrib_types

Watcher = Callable[["Facts", Node, Sequence[Tensor], Tensor, ValueType | None], None]


class Facts(KnownValues):
    """Facts about one main graph or function, gathered node by node in running order.

    Each dim of a tensor is a number or a `Size`. By default the facts are exact: they hold on every
    run that succeeds. `fitting` takes the inputs to fit their signature, and sizes to be ordinary,
    as the demands that are not enforced say. `trusting` also fills the gaps in inference with
    declared sizes. The facts of a model's many functions should share one `calls`.
    """

    def __init__(
        self,
        root: Graph,
        model: Graph,
        *,
        fitting: bool = False,
        trusting: bool = False,
        calls: Calls | None = None,
    ) -> None:
        super().__init__(root, calls or Calls.of(model))
        self.fitting, self.trusting = fitting or trusting, trusting
        #: Why inference refused a node.
        self.failures: dict[Node, str] = {}
        #: Told of each value's node, operands and inferred type, before its declaration is read.
        self.watcher: Watcher | None = None
        #: Types to take for inputs, whatever they declare.
        self.assumed: dict[Tensor, ValueType] = {}
        #: What each node asks of sizes, unless that holds anyway.
        self.demands: dict[Node, list[Demand]] = {}
        #: For the inputs of a Loop's body, what holds in every turn.
        self.carried: dict[Tensor, ValueType] = {}
        #: Whether the gaps in that are filled with what the body declares.
        self.trusts_carried = trusting
        #: The Loops whose carried types these facts only put to the test.
        self.on_trial: tuple[Node, ...] = ()
        self.call_sizes = CallSizes()
        #: Whether the types that are declared for the results of nodes count at all.
        self.reads_declared = True
        #: Told of each node just before it is inferred, in a trial too, and may still complete it.
        self.preparer: Callable[[Facts, Node], None] | None = None
        self._signature: Signature | None = None

    @property
    def signature(self) -> Signature:
        """What the names of the inputs' dims stand for."""
        if self._signature is None:
            self._signature = checked_signature(self.root, self._demands_under)
        return self._signature

    def has_stale_signature(self) -> bool:
        return self._signature not in (None, checked_signature(self.root, self._demands_under))

    def _demands_under(self, signature: Signature) -> Iterator[Demand]:
        probe = Facts(self.root, self.root, fitting=True, calls=self.calls)
        probe._signature, probe._inference = signature, self._inference
        probe.reads_declared = self.reads_declared
        probe.enter(self.root)
        for node in _in_order(self.root):
            probe._gather_node(node)
            yield from (demand for demand in probe.demands.get(node, ()) if demand.is_enforced)

    def trial(self, owner: Node) -> Facts:
        """Return facts in which a node's subgraphs can be gathered without a trace in these."""
        inner = Facts(self.root, self.root, trusting=self.trusting, calls=self.calls)
        inner.fitting, inner.opaque, inner.call_sizes = self.fitting, self.opaque, self.call_sizes
        inner.trusts_carried, inner.on_trial = self.trusts_carried, (*self.on_trial, owner)
        inner.reads_declared, inner.preparer = self.reads_declared, self.preparer
        inner._signature = self.signature if self.fitting else None
        inner.namespace = self.namespace
        inner._unknowns, inner._inference = self._unknowns, self._inference
        outer = set(reads(owner))
        for name in ("types", "values", "_entries"):
            ours = getattr(self, name)
            setattr(inner, name, {tensor: ours[tensor] for tensor in outer if tensor in ours})
        inner.unreliable.values = outer & self.unreliable.values
        return inner

    def stated(self, tensor: Tensor) -> ValueType | None:
        """Return the type as a model would state it, without our own atoms."""
        known = self.types.get(tensor)
        return known and self.as_declared(known)

    def stated_types(self) -> dict[Tensor, ValueType]:
        return {tensor: self.as_declared(known) for tensor, known in self.types.items()}

    def as_declared(self, known: ValueType) -> ValueType:
        if not known.shape or Size not in map(type, known.shape):
            return known
        signature = self.signature if self.fitting else Signature({}, {})
        return known.with_shape(map(signature.spelled, known.shape))

    def settle(self, tensor: Tensor, known: ValueType | None) -> None:
        """Note a type, with a `Size` for each dim that is no number."""
        if known is None:
            return
        if known.shape and known.kind == TENSOR:
            dims = [
                dim
                if (type(dim) is int and dim >= 0) or (type(dim) is Size and dim.least >= 0)
                else self._size(dim, tensor, axis)
                for axis, dim in enumerate(known.shape)
            ]
            known = known.with_shape(dims)
        elif known.shape:  # the elements of a sequence may differ wherever a dim is not fixed
            stated = (self.as_declared(known).shape or ()) if self.trusting else known.shape
            known = known.with_shape(
                self._size(dim, tensor, 0) if self.trusting and is_name(name) else fixed(dim)
                for dim, name in zip(known.shape, stated, strict=True)
            )
        if known.kind != TENSOR or known.elem_type:
            self.types[tensor] = known

    def _size(self, dim: Dim, tensor: Tensor, axis: int) -> Term:
        if isinstance(dim, Size):
            return as_size(dim)
        if self.fitting and is_name(dim):
            return as_size(self.signature.size(str(dim)))
        return self.unknown((tensor, axis))

    def enter(self, scope: Graph, owner: Node | None = None) -> None:
        """Take in the inputs and the initializers of a graph."""
        fed, trained = set(true_inputs(scope)), trained_names(scope)
        for tensor in (*scope.initializers, *scope.mentioned()):
            if isinstance(tensor, Constant) and tensor not in self.types and tensor not in fed:
                self._enter_constant(tensor, trained)
        declared = _declared_inputs(scope)
        if owner and owner.standard_op == "Loop" and owner not in self.on_trial:
            self.carried |= carried_types(self, owner, scope)
        for index, tensor in enumerate(scope.inputs):
            if tensor in fed:
                self._enter_input(tensor, declared.get(tensor), index, owner)

    def _enter_constant(self, constant: Constant, trained: set[str]) -> None:
        self.learn(constant, constant.data)
        if constant.name in trained:
            del self.values[constant]

    def _enter_input(
        self, tensor: Tensor, declared: ValueType | None, index: int, owner: Node | None
    ) -> None:
        if self.watcher and owner and (given := _passed_in(owner, index)) in self.types:
            outer, before = self.types[given], tensor.value_type
            self.watcher(self, owner, [given], tensor, outer.changed(outer[0], None, outer.kind))
            declared = declared if tensor.value_type == before else None
        self.settle(tensor, input_type(self, tensor, declared or tensor.value_type, index, owner))

    def visit(self, node: Node) -> None:
        """Take in a node's outputs. Its inputs must have been taken in."""
        if self.preparer:
            self.preparer(self, node)
        if (data := constant_value(node)) is not None:
            if self.watcher:
                self.watcher(self, node, (), node.outputs[0], ValueType(data.elem_type, data.dims))
            agreeing_declaration(self, node.outputs[0], ValueType(data.elem_type, data.dims))
            self.learn(node.outputs[0], data)
            if self.is_opaque(node):
                del self.values[node.outputs[0]]
            return
        given = KnownOperands(node, self, self.types)
        inferred = self._infer(given)
        for tensor, known in zip(node.outputs, inferred, strict=True):
            if tensor.name:
                if self.watcher:
                    self.watcher(self, node, node.inputs, tensor, known)
                self.settle(tensor, with_declared(self, tensor, known))
        if node.inputs and inferred and inferred[0] and not self.is_opaque(node):
            self._follow_values(given)
        if given.demands:
            self.demands[node] = list(given.demands)

    def _infer(self, given: KnownOperands) -> Inferred:
        node = given.node
        by_onnx: Inferred = [None] * len(node.outputs)
        if not has_references(node):
            try:
                if self._inference.is_contributed(node):
                    by_onnx = contrib_types(node, self.types, partial(_as_standard, given))
                else:
                    by_onnx = self._inference.infer(node, self.types, self.values)
            except InferenceFailure as failure:
                self.failures[node] = str(failure)
            except UnicodeError:
                pass  # ONNX takes no name that is not UTF-8
        if node.callee in self.calls.functions:
            inferred = self.call_sizes.follow(given, by_onnx)
        elif node._attrs and node.bodies():
            inferred = of_bodies(given, by_onnx)
        else:
            inferred = ruled(given, by_onnx)
        self.unreliable.note(node, by_onnx, inferred)
        return inferred

    def _follow_values(self, given: KnownOperands) -> None:
        """Note the entries of the node's outputs, if sizes decide them."""
        node, found = given.node, given.passed_entries
        if node.standard_op and node.outputs[0] in self.types and not found:
            if self.types[node.outputs[0]].elem_type == dtypes.INT64:
                with suppress(*NOT_KNOWN):
                    if ends := ramp(given):
                        self.ramps[node.outputs[0]] = ends
            if node.op == "If" or self.static_shape(node.outputs[0]) is not None:
                follow = entries_of_branches if node.op == "If" else computed_entries
                with suppress(*NOT_KNOWN):
                    found = follow(given)
        for tensor, entries in zip(node.outputs, found, strict=False):
            if tensor.name and entries is not None:
                self._entries[tensor] = entries

    def gather(self, scope: Graph, owner: Node | None = None) -> None:
        """Take in a whole graph, changing nothing."""
        with bulk_allocation():
            self.enter(scope, owner)
            self._gather_nodes(scope)

    def gather_call(
        self,
        function: Graph,
        types: Sequence[ValueType | None],
        values: Sequence[TensorData | None],
        entries: Sequence[Array | None] = (),
    ) -> None:
        """Take in a function, with what is known of one call's operands."""
        self.enter(function)
        self._entries |= {
            t: e for t, e in zip(function.inputs, entries, strict=False) if e is not None
        }
        for tensor, known, data in zip(function.inputs, types, values, strict=False):
            self.settle(tensor, known)
            if data:
                self.learn(tensor, data)
        self._gather_nodes(function)

    def _gather_nodes(self, scope: Graph) -> None:
        for node in _in_order(scope):
            self._gather_node(node)

    def _gather_node(self, node: Node) -> None:
        for body in node.bodies():
            self.gather(body, node)
        self.visit(node)
        for tensor in node.outputs[:1]:
            if tensor not in self.values and (data := self.static_value(tensor)):
                self.learn(tensor, data)

    def revisit(self, node: Node) -> list[Tensor]:
        """Take in a node anew, with its subgraphs. Return the outputs whose facts changed."""
        before = {tensor: self.of(tensor) for tensor in node.outputs if tensor.name}
        self._drop_node(node)
        for tensor in before:
            self.drop(tensor)
        self._gather_node(node)
        return [tensor for tensor, known in before.items() if self.of(tensor) != known]

    def refresh(self, node: Node) -> list[Tensor]:
        """Like `revisit`, but only `visit`: for a caller that walks the subgraphs itself."""
        before = {tensor: self.of(tensor) for tensor in node.outputs if tensor in self.types}
        self._drop_findings(node)
        for tensor in before:
            self.drop(tensor)
        self.visit(node)
        return [
            tensor
            for tensor in node.outputs
            if (self.of(tensor) != before[tensor] if tensor in before else tensor in self.types)
        ]

    def forget(self, node: Node) -> None:
        """Take in that a node has left its graph."""
        self._drop_node(node)
        for tensor in node.outputs:
            if isinstance(tensor, Variable) and tensor.writers.keys() <= {node}:
                self.drop(tensor)

    def reenter(self, tensor: Tensor, scope: Graph, owner: Node | None = None) -> bool:
        """Take in anew a value that no node writes. Return whether its facts changed.

        `scope` is the graph that defines it, if any does, and `owner` the node that holds `scope`.
        """
        if tensor.writers:
            return False
        before = self.of(tensor)
        self.drop(tensor)
        places = [index for index, fed in enumerate(true_inputs(scope)) if fed is tensor]
        if places:
            self._enter_input(tensor, _declared_inputs(scope).get(tensor), places[-1], owner)
        elif isinstance(tensor, Constant):
            self._enter_constant(tensor, trained_names(scope))
        return self.of(tensor) != before

    def _drop_findings(self, node: Node) -> None:
        self.failures.pop(node, None)
        self.demands.pop(node, None)
        self.unreliable.nodes.discard(node)

    def _drop_node(self, node: Node) -> None:
        """Drop what was found of a node, and all that is known within its subgraphs."""
        self._drop_findings(node)
        for body in node.bodies():
            for tensor in defined(body):
                self.drop(tensor)
            for inner in body.nodes:
                self._drop_node(inner)


def _as_standard(given: KnownOperands, node: Node, types: Mapping[Tensor, ValueType]) -> Inferred:
    """Infer the standard node that one of onnxruntime's own amounts to, with its demands."""
    by_onnx = NodeInference({"": 18}, given.facts.calls).infer(node, types, {})
    return ruled(KnownOperands(node, given.facts, types, given.demands), by_onnx)


def _in_order(scope: Graph) -> list[Node]:
    try:
        return sorted_nodes(scope)
    except CycleError:
        return scope.nodes[:]


def _passed_in(owner: Node, index: int) -> Any:
    """Return the outer value that a Loop or a Scan hands to one of its body's inputs, or None."""
    is_passed = owner.standard_op == "Scan" or (owner.standard_op == "Loop" and index >= 2)
    return owner.input(index) if is_passed else None


def _declared_inputs(scope: Graph) -> dict[Tensor, ValueType]:
    return {entry.tensor: entry.type for entry in scope.declared["input"] if entry.type}


def gather_facts(root: Graph, model: Graph | None = None, calls: Calls | None = None) -> Facts:
    """Return the trusting facts of a main graph or function."""
    facts = Facts(root, model or root, trusting=True, calls=calls)
    facts.gather(root)
    return facts


def facts_of_every_turn(graph: Graph) -> Facts:
    """Return trusting facts in which what a Loop carries has only the dims that it keeps."""
    facts = Facts(graph, graph, trusting=True)
    facts.trusts_carried = False
    facts.gather(graph)
    return facts


def inferred_types(graph: Graph, main: Facts | None = None) -> dict[Tensor, ValueType]:
    """Return the type of every value of a model for which one can be found."""
    types: dict[Tensor, ValueType] = {}
    calls = Calls.of(graph)
    for root in roots(graph):
        facts = main if main and root is graph else gather_facts(root, graph, calls)
        types |= facts.stated_types()
    return types
