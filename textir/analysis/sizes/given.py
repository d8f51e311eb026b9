"""What a rule for sizes is given of a node, and how its answer joins ONNX's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from textir.analysis.sizes.algebra import Term, as_size, is_unnamed
from textir.analysis.sizes.demands import AT_LEAST, Demand, Relation
from textir.analysis.sizes.inference import Inferred, is_small
from textir.ir.dtypes import Array
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import Dim, Shape, ValueType, is_size
from textir.operators.traits import qualified_op

if TYPE_CHECKING:
    from textir.analysis.sizes.facts import Facts

Dims = Sequence[Dim] | None
#: Shapes and paddings are no longer than this.
MAX_ENTRIES = 64
#: A rule raises one of these where too little is known, or where the node is malformed.
NOT_KNOWN = (LookupError, TypeError, ValueError, ArithmeticError)


@dataclass
class KnownOperands:
    """What is known of a node's inputs. Asking for what is not known raises LookupError."""

    node: Node
    facts: Facts
    types: Mapping[Tensor, ValueType]
    demands: dict[Demand, None] = field(default_factory=dict)
    #: The output that is asked about, and ONNX's shape for it, which may be None.
    output: int = 0
    inferred: Any = None
    #: The entries of the outputs, where following a call has found them.
    passed_entries: Sequence[Array | None] = ()

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def per_axis(self, name: str, default: int, count: int) -> list[int]:
        return list(self.attr(name) or [default] * count)

    def has(self, index: int) -> bool:
        """Whether an optional input is given, and may hold something."""
        tensor = self.node.input(index)
        return tensor is not None and self.types[tensor].shape != (0,)

    def has_shape(self, index: int) -> bool:
        known = self.types.get(self.node.inputs[index])
        return known is not None and known.shape is not None

    def shape(self, index: int) -> list[Any]:
        shape = self.types[self.node.inputs[index]].shape
        if shape is None:
            raise LookupError
        return list(shape)

    def is_constant(self, index: int) -> bool:
        return self.node.inputs[index] in self.facts.values

    def array(self, index: int) -> Array:
        data = self.facts.values[self.node.inputs[index]]
        if not is_small(data):
            raise LookupError
        return data.array()

    def entries(self, index: int) -> list[Any]:
        """Return a short list of integers, with an opaque atom for each that data decides."""
        entries = self.facts.entries_or_atoms(self.node.inputs[index])
        if entries is None:
            raise LookupError
        return list(entries.flat)

    def sizes(self, index: int) -> list[Term]:
        """Return the entries of an operand for which the node refuses negative ones."""
        entries = self.entries(index)
        for entry in entries:
            self.demand(AT_LEAST, entry, 0)
        return [as_size(entry) for entry in entries]

    def listed(self, index: int, name: str) -> list[Any] | None:
        """Return what newer opsets take as an input, and older ones as an attribute."""
        found: list[Any] | None = self.entries(index) if self.node.input(index) else self.attr(name)
        return found

    def unknown(self, *meaning: Hashable) -> Term:
        """Return a size that is this node's own."""
        return self.facts.unknown((self.node.outputs[0], *meaning))

    def demand(self, kind: Relation, left: Term, right: Term, cases: Term = 1) -> None:
        """Note that the node fails unless this holds."""
        if left != right and not (demand := Demand(kind, left, right, cases=cases)).holds():
            self.demands[demand.simplified()] = None

    def assume(self, kind: Relation, left: Term, right: Term) -> bool:
        """Return whether a rule may rely on what nothing enforces. Exact facts need a proof."""
        demand = Demand(kind, left, right, is_enforced=False)
        holds = demand.holds()
        if holds is None and self.facts.fitting:
            self.demands[demand.simplified()] = None
            return True
        return bool(holds)


#: Returns the shape that onnxruntime computes, with None for what it cannot say.
ShapeOf = Callable[[KnownOperands], Dims]


class ShapeRule(NamedTuple):
    """Where onnxruntime `may_deviate` from ONNX, a size is kept only if the rule has it too."""

    shape: ShapeOf
    may_deviate: bool


SHAPE_RULES: dict[str, ShapeRule] = {}


def shape_rule(*operators: str, may_deviate: bool = False) -> Callable[[ShapeOf], ShapeOf]:
    def register(shape: ShapeOf) -> ShapeOf:
        SHAPE_RULES.update(dict.fromkeys(operators, ShapeRule(shape, may_deviate)))
        return shape

    return register


def may_deviate(node: Node) -> bool:
    rule = SHAPE_RULES.get(qualified_op(node))
    return rule is not None and rule.may_deviate


def ruled(given: KnownOperands, inferred: Inferred) -> Inferred:
    """Return ONNX's types for a node's outputs, with the sizes that its rule finds."""
    rule = SHAPE_RULES.get(qualified_op(given.node))
    if rule is None:
        return inferred
    results = list(inferred)
    for index, known in enumerate(inferred):
        if known:
            given.output, given.inferred = index, known.shape
            try:
                dims = rule.shape(given)
            except NOT_KNOWN:
                dims = None if known.shape is None else [None] * len(known.shape)
            results[index] = joined(known, dims, rule.may_deviate)
    return results


def joined(known: ValueType, dims: Dims, overrules: bool) -> ValueType:
    """Return ONNX's type with our `dims`. If they do not `overrule`, its numbers stay."""
    if dims is None or (known.shape is not None and len(dims) != len(known.shape)):
        return known.changed(known.elem_type, None, known.kind) if overrules else known
    shape: Shape = known.shape or (None,) * len(dims)
    if overrules:
        pairs = zip(shape, dims, strict=True)
        return known.with_shape(
            None if isinstance(a, int) and isinstance(b, int) and a != b else b for a, b in pairs
        )
    pairs = zip(shape, dims, strict=True)
    return known.with_shape(a if b is None or isinstance(a, int) else b for a, b in pairs)


def preferred(known: ValueType, dims: Dims, believes_onnx: bool) -> ValueType:
    """Return the type with the `dims` that we found within a subgraph or a function."""
    if dims is None:
        return known if believes_onnx else known.changed(known.elem_type, None, known.kind)
    if not believes_onnx or known.shape is None or len(known.shape) != len(dims):
        return known.with_shape(dims)
    pairs = zip(known.shape, dims, strict=True)
    return known.with_shape(
        a if b is None or (is_size(a) and is_unnamed(b)) else b for a, b in pairs
    )


def in_common(known: ValueType, other: Dims) -> ValueType:
    """Return `known` with only the dims that `other` has too, and no shape if the ranks differ."""
    if known.shape is None or other is None or len(other) != len(known.shape):
        return known.changed(known.elem_type, None, known.kind)
    pairs = zip(known.shape, other, strict=True)
    return known.with_shape(ours if ours == theirs else None for ours, theirs in pairs)


def fixed(dim: Dim) -> Dim:
    return dim if is_size(dim) else None
