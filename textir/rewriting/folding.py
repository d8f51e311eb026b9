"""Constant folding.

One sweep in running order reaches the fixed point, since each node's type is inferred just after
all that it reads has been folded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from textir.analysis.calls import Calls, has_references
from textir.analysis.sizes.facts import Facts
from textir.errors import Error, byte_size, quoted
from textir.ir import dtypes
from textir.ir.contents import lists_initializers
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import (
    add_initializer,
    can_hold_initializers,
    constant_node,
    drop_unread_weights,
    pinned_values,
)
from textir.ir.splicing import Splicer
from textir.ir.tensor import Constant, Tensor
from textir.ir.transaction import only_reading
from textir.ir.value_type import TENSOR, ValueType
from textir.ir.walk import bulk_allocation, nested, reads, with_nested
from textir.operators.deviations import runtime_deviates
from textir.operators.traits import VIEWS, is_quantization, is_refused_size
from textir.rewriting.driver import Driver, Inference, Stage
from textir.rewriting.rule import Rule, Site
from textir.rewriting.unread import discard_unread, unlist
from textir.runtime.evaluate import MAX_BYTES, Evaluator, TooLarge
from textir.runtime.process import WORKER, RuntimeFailure

DEFAULT_GROWTH = 1024
#: A result that is not worth storing may still be computed on the way to a smaller one.
_MAX_PASSING_BYTES = 64 << 20
_MAX_PASSING_NODES = 32


@dataclass(frozen=True)
class FoldOptions:
    """What may be folded. `max_growth` and `max_size` are in bytes, for one node."""

    shapes: bool = True
    subgraphs: bool = True
    functions: bool = True
    branches: bool = True
    max_growth: int | None = DEFAULT_GROWTH
    max_size: int | None = None
    excluded: Callable[[Node], bool] | None = None
    raise_errors: bool = False


@dataclass(frozen=True)
class Obstacle:
    """Why a node whose inputs are all constant was not folded."""

    reason: str
    worth_telling: bool = False


def fold_graph(graph: Graph, options: FoldOptions) -> list[ConstantFolder]:
    """Fold the main graph and the functions. Return each one's folder, which knows what is left."""
    tops = prepare(graph, options)
    calls, evaluator, folders = Calls.of(graph), Evaluator(), []
    with bulk_allocation():
        for top in tops:
            facts = Facts(top, graph, calls=calls)
            folders.append(folder := ConstantFolder(facts, top, graph, options, evaluator))
            stage = Stage(folder.rules(), subgraphs=options.subgraphs)
            Driver(top, graph, [stage], facts).sweep(stage)
        keep_scopes_apart(graph)
    return folders


def prepare(graph: Graph, options: FoldOptions) -> list[Graph]:
    """Start the runtime, put the nodes in running order, and return the roots to fold."""
    WORKER.start()
    tops = list(dict.fromkeys([graph, *graph.functions])) if options.functions else [graph]
    # Sorting all first means that a cycle is refused before anything has changed.
    orders = {scope: sorted_nodes(scope) for top in tops for scope in nested(top)}
    for scope in orders if options.subgraphs else tops:
        scope.nodes = orders[scope]
    return tops


class ConstantIf(Rule):
    """Replaces an If whose condition is constant by the branch that it takes."""

    operators = ("If",)
    reach = 0
    outside_in = True  # the other branch need not be folded, and may not even be valid

    def __init__(self, folder: ConstantFolder) -> None:
        self._folder = folder
        self._splicer: Splicer | None = None

    def apply(self, node: Node, site: Site) -> bool:
        branch = self._taken_branch(node)
        if branch is None:
            return False
        self._splicer = self._splicer or Splicer(site.driver.root)
        self._folder.released += reads(node)
        for body in node.bodies():
            if body is not branch:
                self._splicer.forget(body)
        self._folder.facts.enter(branch, node)
        branch.nodes = sorted_nodes(branch)
        if lists_initializers(site.scope):
            site.scope.inputs += list(branch.initializers)
        site.expand(node, self._splicer.splice(site.scope, node, branch))
        return True

    def leave(self, site: Site) -> None:
        if site.outer is None and self._splicer:
            site.driver.pinned, self._splicer = pinned_values(site.scope), None

    def _taken_branch(self, node: Node) -> Graph | None:
        condition = self._folder.facts.values.get(node.inputs[0]) if node.inputs else None
        if condition is None or condition.count != 1 or condition.fault():
            return None
        branch = node.attrs.get("then_branch" if condition.array().item() else "else_branch")
        if not isinstance(branch, Graph) or branch.inputs or self._folder.is_excluded(node):
            return None
        return branch if len(branch.outputs) == len(node.outputs) else None


class ConstantFolder(Rule):
    """Stores the results that can be computed now, in one main graph or function."""

    reach = 0

    def __init__(
        self, facts: Facts, root: Graph, model: Graph, options: FoldOptions, evaluator: Evaluator
    ) -> None:
        self.facts, self.root, self._model = facts, root, model
        facts.opaque = options.excluded
        self._options, self._evaluator = options, evaluator
        self.obstacles: dict[Node, Obstacle] = {}
        self.released: list[Tensor] = []  # values that have lost a reader
        self._pinned: set[Tensor] = set()
        self._passing: set[Node] = set()  # constant, but left as nodes

    def rules(self) -> list[Rule]:
        """Return all the rules that folding takes, this one last."""
        branches = [ConstantIf(self)] if self._options.branches else []
        return [*branches, Inference(), self]

    def enter(self, site: Site) -> None:
        if site.outer is None:
            # A result may have become worth storing, if its inputs have lost other readers.
            site.revisit(self.obstacles)
            self.obstacles, self._passing, self._pinned = {}, set(), site.driver.pinned

    def apply(self, node: Node, site: Site) -> bool:
        with only_reading():
            results = self._results(node)
        if results and node.standard_op != "Constant":
            first = node.outputs[0]
            if any(is_refused_size(reader, first, results[0]) for reader in first.readers):
                self._leave(node, "gives a size of 0, which ONNX refuses as a constant")
                return False
        return results is not None and self._store(site, node, results)

    def leave(self, site: Site) -> None:
        """Remove the nodes that only folded ones read."""
        if site.outer:
            return
        dead = discard_unread(self.released, site.driver.pinned, lambda n: not self.is_excluded(n))
        unlist(dead, nested(self.root))
        drop_unread_weights(self.root, self.released)
        self.released = []

    def is_excluded(self, node: Node) -> bool:
        return bool(self._options.excluded and self._options.excluded(node))

    def _results(self, node: Node) -> list[TensorData] | None:
        """Return the values of the node's named outputs, if it is to be folded."""
        facts, outputs = self.facts, [tensor for tensor in node.outputs if tensor.name]
        if not outputs:
            return None
        if self.is_excluded(node):
            return self._leave(node, "is excluded")
        if outputs[0] in facts.values:
            return [facts.values[outputs[0]]]
        read = reads(node)
        if not all(t in facts.values or t.producer in self._passing for t in read):
            from_shapes = facts.static_value(outputs[0]) if self._options.shapes else None
            return [from_shapes] if from_shapes and len(outputs) == 1 else None
        if reason := self._forbidden(node):
            return self._leave(node, reason)
        try:
            return self._compute(node, outputs)
        except TooLarge as large:
            if large.size <= _MAX_PASSING_BYTES:
                self._passing.add(node)
            return self._leave(node, f"would store {byte_size(large.size)}", worth_telling=True)
        except UnicodeError:
            return self._leave(node, "has a name that is not UTF-8")
        except RuntimeFailure as failure:
            if self._options.raise_errors:
                raise Error(f"cannot fold {quoted(node.label)}: {failure}") from None
            return self._leave(node, f"cannot be evaluated: {failure}", worth_telling=True)

    def _leave(
        self, node: Node, reason: str, worth_telling: bool = False
    ) -> list[TensorData] | None:
        self.obstacles[node] = Obstacle(reason, worth_telling)
        return None

    def _forbidden(self, node: Node) -> str | None:
        """Say why a node must stay, though all that it reads is constant."""
        if node.attrs and has_references(node):
            return "takes an attribute from its function's caller"
        if node.standard_op == "Constant":
            return "holds a sparse tensor" if "sparse_value" in node.attrs else "is malformed"
        if self.facts.calls.is_beyond_limits(node):
            return self.facts.calls.unpredictable(node, self.facts.opset)
        if any(map(is_quantization, self.facts.calls.reach([node])[0])):
            return "quantizes or dequantizes, and folding that would undo the quantization"
        ends = [self.facts.types.get(t) for t in (*node.inputs[:1], node.outputs[0])]
        if node.inputs and runtime_deviates(node, *(end.elem_type if end else 0 for end in ends)):
            return "is one on which onnxruntime and the standard disagree"
        if node in self.facts.unreliable.nodes:
            return "has a size on which onnxruntime and the standard disagree"
        return self.facts.calls.unpredictable(node, self.facts.opset)

    def _cone(self, node: Node) -> tuple[list[Node], dict[Tensor, TensorData]]:
        """Return the nodes that must run to compute `node`, and the constants that they read."""
        nodes: dict[Node, None] = {}
        known: dict[Tensor, TensorData] = {}

        def add(current: Node, depth: int) -> None:
            for tensor in reads(current):
                if tensor in self.facts.values:
                    known[tensor] = self.facts.values[tensor]
                elif tensor.producer is not None and tensor.producer not in nodes:
                    if depth + len(nodes) > _MAX_PASSING_NODES:
                        raise RuntimeFailure("it ends a long chain of results too large to store")
                    add(tensor.producer, depth + 1)
            nodes[current] = None

        add(node, 0)
        return list(nodes), known

    def _allowance(self, nodes: list[Node], known: dict[Tensor, TensorData]) -> int:
        """Return how many bytes the outputs of the last node may take together."""
        if self._options.max_growth is None:
            return MAX_BYTES
        going = set(with_nested(nodes[-1:]))

        def is_freed(tensor: Tensor) -> bool:
            few = len(tensor.readers) <= len(going)
            return few and tensor not in self._pinned and going.issuperset(tensor.readers)

        for node in reversed(nodes[:-1]):
            if all(map(is_freed, node.outputs)):
                going.add(node)
        freed = sum(data.nbytes for tensor, data in known.items() if is_freed(tensor))
        return min(self._options.max_growth + freed, MAX_BYTES)

    def _expected_bytes(self, tensor: Tensor) -> int:
        shape = self.facts.static_shape(tensor)
        element = dtypes.ELEMENT_TYPES.get(self.facts.types[tensor].elem_type) if shape else None
        if shape is None or element is None:
            return 0
        return element.byte_count(math.prod(shape)) or math.prod(shape)

    def _compute(self, node: Node, outputs: list[Tensor]) -> list[TensorData] | None:
        facts = self.facts
        if any(facts.types[t].kind != TENSOR for t in outputs if t in facts.types):
            self._passing.add(node)
            return self._leave(node, "gives a sequence, map or optional, which cannot be stored")
        nodes, known = self._cone(node)
        allowance = self._allowance(nodes, known)
        self._check_sizes([self._expected_bytes(tensor) for tensor in outputs], allowance)
        for tensor, data in known.items():
            if fault := data.fault():
                raise Error(f"cannot fold {quoted(node.label)}: for {quoted(tensor.name)}, {fault}")
        if shortcut := self._without_runtime(node):
            return [shortcut]
        read = sum(data.count * 8 if data.sparse else data.nbytes for data in known.values())
        if read > MAX_BYTES:
            raise RuntimeFailure(f"it reads over {byte_size(MAX_BYTES)}")
        functions = facts.calls.reach(nodes)[1]
        found = self._evaluator.evaluate(nodes, known, facts.opsets, functions, allowance)
        results = [data for data in found if data is not None]
        if len(results) < len(outputs):
            self._passing.add(node)
            return self._leave(node, "gives a sequence, map or optional, which cannot be stored")
        self._check_sizes([data.nbytes for data in results], allowance)
        for tensor, data in zip(outputs, results, strict=True):
            found_type = ValueType(data.elem_type, data.dims)
            if tensor in facts.types and not facts.types[tensor].admits(found_type):
                raise RuntimeFailure("onnxruntime gives it another type than the model does")
        return results

    def _check_sizes(self, sizes: list[int], allowance: int) -> None:
        largest = self._options.max_size
        if sum(sizes) > allowance or (largest is not None and max(sizes) > largest):
            raise TooLarge(sum(sizes))

    def _without_runtime(self, node: Node) -> TensorData | None:
        """A new shape for the same bytes needs no evaluation, and no copy of a weight."""
        if node.standard_op not in VIEWS or node in self.facts.failures or not node.inputs:
            return None
        source = self.facts.values.get(node.inputs[0])
        shape = self.facts.static_shape(node.outputs[0])
        if source is None or source.sparse or shape is None or math.prod(shape) != source.count:
            return None
        if node.outputs[0].value_type is not None and len(node.inputs) > 1:
            return None  # the shape may be merely the stated one
        return replace(source, dims=shape, extra=b"")

    def _store(self, site: Site, node: Node, results: list[TensorData]) -> bool:
        """Make the node's outputs constant, unless they already are as constant as can be."""
        scope, outputs = site.scope, [tensor for tensor in node.outputs if tensor.name]
        # Runtimes want the outputs of a subgraph to come from nodes.
        returned = site.returned if scope is not self._model or lists_initializers(scope) else ()
        as_nodes = not can_hold_initializers(scope, self._model) or isinstance(self.root, Function)
        if node.standard_op == "Constant" and (as_nodes or outputs[0] in returned):
            return False
        self.released += reads(node)
        site.remove(node)
        for tensor, data in zip(outputs, results, strict=True):
            self.facts.learn(tensor, data)
            origin = node.origin if tensor is outputs[0] else None
            if as_nodes or tensor in returned:
                replacement = constant_node(data, tensor)
                replacement.origin = origin
                site.insert([replacement])
            else:
                constant: Constant = tensor.to_constant(data)
                constant.origin = origin
                add_initializer(scope, constant)
            self.released.append(tensor)
        return True
