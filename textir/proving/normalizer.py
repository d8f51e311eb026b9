"""Brings each value of one model to its normal form."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress

from textir.analysis.sizes.algebra import Term, as_size, opaque, operands_of
from textir.analysis.sizes.demands import EQUAL, Demand
from textir.analysis.sizes.given import NOT_KNOWN
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Tensor
from textir.operators.schemas import find_schema, is_runtime_operator
from textir.operators.traits import (
    ELEMENTWISE,
    GENERATING,
    MOVING,
    QUANTIZATION,
    QUANTIZED,
    Role,
    is_custom,
    is_random,
    qualified_op,
    role,
)
from textir.proving import constants, definitions, forms  # noqa: F401  # they register
from textir.proving import opaque as atomic
from textir.proving.arithmetic import Calculus
from textir.proving.definitions.quantized_values import Scaled, dequantized, requantized, scaling_of
from textir.proving.indices import real_axes
from textir.proving.node_view import DEFINITIONS, UNROUNDED, NodeView
from textir.proving.pointwise import negated, truth, where
from textir.proving.proof import Assumption
from textir.proving.sizes import ModelSizes
from textir.proving.symbolic import Symbolic
from textir.proving.tables import PRECISIONS
from textir.runtime.evaluate import Evaluator, TooLarge
from textir.runtime.process import RuntimeFailure

#: onnxruntime works out a node of constants if none has more elements.
_MAX_FOLDED = 1 << 20
#: Inputs of these types are pixels or sound, rather than tokens or positions.
_SAMPLES = {dtypes.CODES[name] for name in ("uint8", "int8", "int16")}


class Normalizer:
    """`steps` are the nodes in running order; those of a subgraph come before its owner."""

    def __init__(self, sizes: ModelSizes, arithmetic: Calculus, folder: Evaluator) -> None:
        self.sizes, self.arithmetic, self._folder = sizes, arithmetic, folder
        self.values: MutableMapping[Tensor, Symbolic] = {}
        self.demands: dict[Node, list[Demand]] = {}
        #: What each node's results take for granted, and where.
        self.reliances: dict[Node, list[tuple[Assumption, Hashable]]] = {}
        #: For each node, the attributes that hold the subgraphs around it.
        self.scopes: dict[Node, tuple[str, ...]] = {}
        #: Each input of a subgraph, by its depth and its place.
        self._passed: dict[Tensor, tuple[int, int]] = {}
        self._owners: dict[Node, Node] = {}
        self._known: dict[Tensor, Symbolic] = {}
        #: Quantised results for which `values` has the real numbers, so that floats can equal them.
        self.scalings: dict[Tensor, Scaled] = {}
        self.steps = list(self._walk(sizes.root, ()))

    def _walk(self, scope: Graph, path: tuple[str, ...]) -> Iterator[Node]:
        for node in sorted_nodes(scope):
            self.scopes[node] = path
            for name, body in named_bodies(node):
                self._passed |= {t: (self._depth(node), slot) for slot, t in enumerate(body.inputs)}
                self._owners |= dict.fromkeys(body.nodes, node)
                yield from self._walk(body, (*path, name))
            yield node

    def _depth(self, node: Node) -> int:
        """Return how many loops and the like lie around a node. Branches pass nothing in."""
        owner = self._owners.get(node)
        return 0 if owner is None else self._depth(owner) + (owner.standard_op != "If")

    def guards(self, node: Node) -> frozenset[Hashable]:
        """Return what decides whether a node runs. It does so more often with fewer of them."""
        if (owner := self._owners.get(node)) is None:
            return frozenset()
        name = self.scopes[node][-1]
        count = 2 if owner.standard_op == "Loop" else 1
        deciding = [self.value(t).form if t.name else None for t in owner.inputs[:count]]
        if owner.standard_op != "If" or not isinstance(test := deciding[0], forms.Cases):
            return self.guards(owner) | {(name, *deciding)}
        sides = (forms.TRUE, forms.ZERO)[:: 1 if name == "then_branch" else -1]
        return self.guards(owner) | {forms.by_cases(lambda holds: sides[not holds], test)}

    def tensors(self) -> Iterable[Tensor]:
        """Return the inputs, and all that the nodes make."""
        made = (tensor for node in self.steps for tensor in node.outputs if tensor.name)
        return dict.fromkeys((*self.values, *made))

    def is_known(self, tensor: Tensor) -> bool:
        """Whether it is a constant, or follows from sizes."""
        return tensor in self.sizes.values or self.sizes.symbolic_value(tensor) is not None

    def needs_work(self, node: Node) -> bool:
        return not all(self.is_known(tensor) for tensor in node.outputs if tensor.name)

    def value(self, tensor: Tensor) -> Symbolic:
        if (found := self.values.get(tensor) or self._known.get(tensor)) is not None:
            by = self.scalings.get(tensor) if found.elem_type in PRECISIONS else None
            return requantized(found, by) if by else found
        sizes = self.sizes
        if tensor in sizes.values:
            found = self._known[tensor] = constants.stored(self.arithmetic, sizes.values[tensor])
        elif (entries := sizes.symbolic_value(tensor)) is not None:
            numbers, elem_type = sizes.whole_numbers(tensor), sizes.types[tensor].elem_type
            found = constants.of_entries(self.arithmetic, elem_type, entries.shape, numbers)
        else:
            place = self._passed.get(tensor) or object()  # nothing equals what is not defined
            found = self.leaf(tensor, ("passed", place, self._kind(tensor)))
        return found

    def _kind(self, tensor: Tensor) -> Hashable:
        known = self.sizes.types.get(tensor)
        elem_type = known.elem_type if known else 0
        return None if self.arithmetic.ignores_rounding and elem_type in PRECISIONS else elem_type

    def leaf(self, tensor: Tensor, key: Hashable, held_by: int = 0) -> Symbolic:
        """Take in a value of which nothing is known."""
        known = self.sizes.types.get(tensor)
        elem_type = known.elem_type if known else 0
        for axis, atom in self.sizes.stand_ins(tensor):
            self.sizes.renamed[atom] = opaque("leaf", repr(key), axis)
        dims = self.sizes.dims(tensor)
        is_data = elem_type in dtypes.ELEMENT_TYPES and dtypes.ELEMENT_TYPES[elem_type].is_float
        is_data |= self.arithmetic.ignores_rounding and elem_type in _SAMPLES
        form = self.arithmetic.atoms.apply(
            (key, dims), at=real_axes(dims or ()), held_by=held_by or elem_type, is_data=is_data
        )
        self.assign(tensor, self._typed(elem_type, dims, form))
        return self.values[tensor]

    def take_as_mask(self, tensor: Tensor) -> None:
        """Take it that an input holds only 0 and 1."""
        value = self.values[tensor]
        if value.shape is not None:
            self.arithmetic.rely(Assumption.BINARY_MASKS, tensor)
            self.assign(tensor, value.like(truth(self.arithmetic, value.form)))

    def _typed(self, elem_type: int, dims: tuple[Term, ...] | None, form: forms.Normal) -> Symbolic:
        if elem_type == dtypes.BOOL and dims is not None:
            form = truth(self.arithmetic, form)
        return Symbolic(self.arithmetic, elem_type, dims, form)

    def assign(self, tensor: Tensor, value: Symbolic) -> None:
        """Note a value, and what the sizes are that the facts have only stand-ins for."""
        self.values[tensor], sizes = value, self.sizes
        if value.shape is not None:
            for axis, atom in sizes.stand_ins(tensor):
                sizes.renamed[atom] = value.shape[axis]
        for place, atom in sizes.entry_stand_ins(tensor):
            if (dims := constants.static_dims(value)) is not None:
                sizes.renamed[atom] = int(constants.array_of(value, dims).flat[place])
            else:
                identity = atomic.identity_of(self.arithmetic, "entries", [value])
                sizes.renamed[atom] = atomic.size_of_result(identity, place, signed=True)

    def run(self) -> None:
        for node in self.steps:
            if self.needs_work(node):
                self.evaluate(node)

    def evaluate(self, node: Node) -> None:
        """Take in a node's outputs. Its operands, and its subgraphs, must have been taken in."""
        self.arithmetic.atoms.tick()
        self.arithmetic.recent = []
        results: Sequence[Symbolic | None] | None = None
        with suppress(*NOT_KNOWN):
            results = self._defined(node)
        # How a long sum is rounded is for onnxruntime to say, as it is when a tool folds one.
        is_plain = node.op in ELEMENTWISE or node.op in MOVING or node.op in GENERATING
        if not (is_plain and results and all(not r or forms.is_constant(r.form) for r in results)):
            results = self._folded(node) or results or self._undefined(node)
        for tensor, value in zip(node.outputs, results, strict=False):
            if tensor.name and value:
                self.assign(tensor, self._as_real(node, tensor, value))
        if self.arithmetic.recent:
            self.reliances[node] = [*self.arithmetic.recent]

    def _as_real(self, node: Node, tensor: Tensor, value: Symbolic) -> Symbolic:
        """Where no float follows a quantised operator, only its integers can show a difference."""
        is_direct = qualified_op(node) in QUANTIZED or node.input(0) in self.scalings
        if is_direct and value.elem_type not in (*PRECISIONS, dtypes.INT32):
            with suppress(*NOT_KNOWN):
                if by := scaling_of(value):
                    value, self.scalings[tensor] = dequantized(value, by), by
        return value

    def _defined(self, node: Node) -> list[Symbolic | None] | None:
        opset, definition = self.sizes.opset, DEFINITIONS.get(qualified_op(node))
        if node in self.sizes.failures or opset < atomic.COVERED.start:
            return None
        if node.standard_op == "If":
            return [self._chosen(node, slot) for slot in range(len(node.outputs))]
        if node.standard_op and not (
            find_schema(node.op, "", opset) or is_runtime_operator(node, opset)
        ):
            return None
        first = UNROUNDED.get(qualified_op(node)) if self.arithmetic.ignores_rounding else None
        if first and (unrounded := first(call := NodeView(node, self))):
            return self._checked(call, unrounded)
        if definition is None:
            if not atomic.is_pointwise(node, opset):
                return None
            meaning = atomic.operator_meaning(node, self.sizes.opsets)
            elem_type = self.sizes.types[node.outputs[0]].elem_type
            return [
                atomic.pointwise_result(node, meaning, [*map(self.value, node.inputs)], elem_type)
            ]
        call = NodeView(node, self)
        return self._checked(call, definition(call))

    def _checked(
        self, call: NodeView, found: Symbolic | Sequence[Symbolic | None]
    ) -> list[Symbolic | None] | None:
        node = call.node
        results = [found] if isinstance(found, Symbolic) else list(found)
        results += [None] * (len(node.outputs) - len(results))
        pairs = zip(node.outputs, results, strict=False)
        if not (call.is_covered and all(self._fits(t, value) for t, value in pairs if t.name)):
            return None
        self.demands[node] = [*call.demands, *self._unwidened(node.outputs[0], results[0])]
        return [value and constants.settled(value) for value in results]

    def _unwidened(self, tensor: Tensor, value: Symbolic | None) -> Iterator[Demand]:
        """A definition may broadcast both ways where the operator does so only one way."""
        dims = self.sizes.dims(tensor)
        for ours, theirs in zip(value.shape or (), dims or (), strict=False) if value else ():
            if {*operands_of("broadcast", theirs)} < {*operands_of("broadcast", ours)} or (
                theirs == 1 != ours
            ):
                yield Demand(EQUAL, ours, theirs)

    def _fits(self, tensor: Tensor, value: Symbolic | None) -> bool:
        """Whether a definition's result is of the type that inference found."""
        known = self.sizes.types.get(tensor)
        if value is None or (known and known.elem_type != value.elem_type):
            return False
        if known is None or known.shape is None or value.shape is None:
            return True
        return len(known.shape) == value.rank and all(
            a == b or not (isinstance(a, int) and isinstance(b, int))
            for a, b in zip(known.shape, value.shape, strict=True)
        )

    def _chosen(self, node: Node, slot: int) -> Symbolic:
        condition = self.value(node.inputs[0])
        otherwise, then = (self.value(body.outputs[slot]) for _, body in named_bodies(node))
        if (number := forms.as_number(condition.form)) is not None:
            return then if number else otherwise
        if then.shape is not None and (then.elem_type, then.shape) == (
            otherwise.elem_type,
            otherwise.shape,
        ):
            return where(condition.reshape(), then, otherwise)
        if isinstance(condition.form, forms.Cases) and next(forms.leaves(condition.form)) == ():
            condition, then, otherwise = negated(condition), otherwise, then
        return self._result(node.outputs[slot], "If", [condition, then, otherwise], True)

    def _is_constant(self, tensor: Tensor) -> bool:
        value = self.values.get(tensor)
        return forms.is_constant(value.form) if value else tensor in self.sizes.values

    def _folded(self, node: Node) -> list[Symbolic | None] | None:
        """Ask onnxruntime for the results of constants that no definition works out."""
        op = qualified_op(node)
        if op in QUANTIZATION or op in QUANTIZED or is_custom(node) or node.bodies():
            return None
        known: dict[Tensor, TensorData] = {}
        operands = [tensor for tensor in node.inputs if tensor.name]
        if not all(map(self._is_constant, operands)) or is_random(node, self.sizes.opset):
            return None
        for tensor in operands:
            data, value = self.sizes.values.get(tensor), self.value(tensor)
            dims = data.dims if data else constants.static_dims(value)
            if dims is None or math.prod(dims) > _MAX_FOLDED:
                return None
            known[tensor] = data or TensorData.from_array(constants.array_of(value, dims))
        try:
            found = iter(
                self._folder.evaluate([node], known, self.sizes.opsets, [], _MAX_FOLDED * 8)
            )
        except (RuntimeFailure, TooLarge):
            return None
        results = [next(found) if tensor.name else None for tensor in node.outputs]
        if any(
            tensor.name and not data for tensor, data in zip(node.outputs, results, strict=True)
        ):
            return None
        return [constants.stored(self.arithmetic, data) if data else None for data in results]

    def _undefined(self, node: Node) -> list[Symbolic | None]:
        operands = [self.value(tensor) if tensor.name else None for tensor in node.inputs]
        return self.undefined(node, node, operands)

    def undefined(
        self, node: Node, like: Node, given: Sequence[Symbolic | None]
    ) -> list[Symbolic | None]:
        """Return atoms for a node's outputs, as if it did what `like` does to some operands."""
        meaning, operands = atomic.operator_meaning(like, self.sizes.opsets), list(given)
        if node.standard_op == "Resize":  # it takes an empty operand for none
            operands = [None if x and x.shape == (0,) else x for x in operands]
        while operands and operands[-1] is None:
            operands.pop()
        call = NodeView(node, self)
        for slot, x in enumerate(operands):
            if x and role(node, slot) is Role.INDEX and operands[0]:
                call.demand_of_data(repr((node.op, slot, operands[0].shape)), x.form, 0)
        self.demands[node] = call.demands
        op: tuple[Hashable, ...] = meaning, len(operands), len(node.outputs)
        if is_random(node, self.sizes.opset):
            op += (object(),)
        if bodies := named_bodies(node):
            op += (self._depth(node),)
            operands += [self.value(tensor) for _, body in bodies for tensor in body.outputs]
        return [
            self._result(tensor, (op, slot), operands, atomic.is_smooth(like))
            if tensor.name
            else None
            for slot, tensor in enumerate(node.outputs)
        ]

    def _result(
        self, tensor: Tensor, op: Hashable, operands: Sequence[Symbolic | None], is_smooth: bool
    ) -> Symbolic:
        identity = atomic.identity_of(self.arithmetic, op, operands, is_smooth)
        for axis, atom in self.sizes.stand_ins(tensor):
            self.sizes.renamed[atom] = as_size(atomic.size_of_result(identity, "dim", axis))
        known, dims = self.sizes.types.get(tensor), self.sizes.dims(tensor)
        form = self.arithmetic.atoms.apply(
            ("element", dims is None), (identity,), at=real_axes(dims or ())
        )
        return self._typed(known.elem_type if known else 0, dims, form)


def named_bodies(node: Node) -> list[tuple[str, Graph]]:
    if not node.bodies():
        return []
    found = ((name, Node("", attrs={name: node._attrs[name]})) for name in sorted(node._attrs))
    return [(name, body) for name, holder in found for body in holder.bodies()]
