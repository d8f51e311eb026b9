"""The sizes of both models, in the same variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from functools import cached_property
from typing import Any

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Size, Term, as_size, is_unnamed, is_variable, substitute
from textir.analysis.sizes.demands import AT_LEAST, EQUAL, Demand
from textir.analysis.sizes.facts import Facts
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType
from textir.proving.alignment import Alignment
from textir.proving.tables import NARROW_FLOATS

#: Converters write these for any dim that is not fixed, so two such dims need not be equal.
_NO_NAMES = ("None", "-1", "*")


class NoCommonInput(Exception):
    """No value fits an input of both models."""


class ModelSizes(Facts):
    """One model's facts. A size that data decides is named after the value that it belongs to."""

    def __init__(self, graph: Graph, namespace: str, fed: dict[Tensor, ValueType]) -> None:
        super().__init__(graph, graph, fitting=True)
        self.namespace, self.reads_declared, self.assumed = (namespace,), False, fed
        #: What sizes come to wherever the old model runs.
        self.forced: dict[Any, Term] = {}
        self.renamed: MutableMapping[Any, Term] = {}
        self._plain: dict[Term, Term] = {}

    def enter(self, scope: Graph, owner: Node | None = None) -> None:
        super().enter(scope, owner)
        if owner is None:
            for tensor in true_inputs(scope):
                if isinstance(tensor, Constant) and tensor not in self.assumed:
                    self.learn(tensor, tensor.data)  # only one model lets a caller replace it

    def visit(self, node: Node) -> None:
        """Converters narrow the scales of a Resize, and cast them back. Those decide sizes."""
        super().visit(node)
        if node.standard_op == "Cast" and node.attrs.get("to") == dtypes.FLOAT and node.inputs:
            data, readers = self.values.get(node.inputs[0]), node.outputs[0].readers
            if data and data.elem_type in NARROW_FLOATS and len(data.dims) == 1 and readers:
                if all(n.op == "Resize" and n.input(0) is not node.outputs[0] for n in readers):
                    if not data.fault():
                        self.learn(
                            node.outputs[0], TensorData.from_array(data.array().astype("f4"))
                        )

    def size(self, term: Term) -> Term:
        if isinstance(term, int):
            return term
        if self.renamed and is_unnamed(term):
            term = substitute(term, self.renamed)
        if not self.forced:
            return term
        if term not in self._plain:
            self._plain[term] = substitute(term, self.forced)
        return self._plain[term]

    def dims(self, tensor: Tensor) -> tuple[Term, ...] | None:
        shape: Any = self.shape(tensor)
        return None if shape is None else tuple([as_size(self.size(dim)) for dim in shape])

    def whole_numbers(self, tensor: Tensor) -> list[Term]:
        found = self.entries_or_atoms(tensor)
        if found is None:
            raise LookupError
        return [self.size(entry) for entry in found.flat]

    def stand_ins(self, tensor: Tensor) -> Iterator[tuple[int, Size]]:
        """Yield the axes whose size this value brings, each with the atom that stands for it."""
        for axis, dim in enumerate(self.shape(tensor) or ()):
            if isinstance(dim, Size) and is_variable(dim):
                if self._unknowns.get((tensor, axis)) == dim or self._derived.get(dim) is tensor:
                    yield axis, dim

    @cached_property
    def _derived(self) -> dict[Any, Tensor]:
        """The first value with each size that has no formula, and follows from a stand-in."""
        found: dict[Any, Tensor] = {}
        seen = {*self._unknowns.values()}
        for tensor, known in self.types.items():
            fresh: set[Any] = {*filter(is_unnamed, known.shape or ())} - seen
            seen |= fresh
            source = tensor.producer and tensor.producer.input(0)
            if fresh and source and any(map(is_unnamed, self.shape(source) or ())):
                found |= dict.fromkeys(fresh, tensor)
        return found

    def entry_stand_ins(self, tensor: Tensor) -> Iterator[tuple[int, Size]]:
        """Yield the places of the entries that some node has read as sizes, with their atoms."""
        place = 0
        while atom := self._unknowns.get(("entry", tensor, place)):
            yield place, atom
            place += 1

    def demands_of(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, Demand]]:
        for node in nodes:
            for demand in self.demands.get(node, ()):
                left, right, cases = map(self.size, (demand.left, demand.right, demand.cases))
                yield node, demand._replace(left=left, right=right, cases=cases)


def both_sizes(aligned: Alignment) -> tuple[ModelSizes, ModelSizes]:
    """Return the facts of both models for the inputs that fit both."""
    ours, theirs = _declared(aligned.old), _declared(aligned.new)
    fixed: dict[Any, Term] = {}
    for old, new in aligned.inputs.items():
        a, b = ours.get(old), theirs.get(new)
        if a and b and a.kind == b.kind == TENSOR and b.shape is not None:
            if a.shape is None:
                ours[old] = a.with_shape(b.shape)
                continue
            if len(a.shape) != len(b.shape):
                raise NoCommonInput(old.name)
            for dim, other in zip(a.shape, b.shape, strict=True):
                if isinstance(other, int) and (
                    isinstance(dim, int) or (isinstance(dim, Size) and is_variable(dim))
                ):
                    if (dim if isinstance(dim, int) else fixed.setdefault(dim, other)) != other:
                        raise NoCommonInput(old.name)
    for old, known in ours.items():
        if known.kind == TENSOR and known.shape:
            shape: Any = known.shape
            ours[old] = known.with_shape(as_size(substitute(dim, fixed)) for dim in shape)
    for old, new in aligned.inputs.items():
        if old in ours and new in theirs and ours[old].kind == TENSOR == theirs[new].kind:
            theirs[new] = ValueType(theirs[new].elem_type, ours[old].shape)
    paired = {*aligned.inputs, *aligned.inputs.values()}
    found = []
    for graph, side, types in ((aligned.old, "old", ours), (aligned.new, "new", theirs)):
        fed = {t: known for t, known in types.items() if t in paired or not isinstance(t, Constant)}
        found.append(ModelSizes(graph, side, fed))
        found[-1].gather(graph)
    found[0].forced = found[1].forced = _forced(
        d for _, d in found[0].demands_of(aligned.old.nodes)
    )
    return found[0], found[1]


def _declared(graph: Graph) -> dict[Tensor, ValueType]:
    facts = Facts(graph, graph, fitting=True)
    facts.enter(graph)
    found = {tensor: facts.types[tensor] for tensor in true_inputs(graph) if tensor in facts.types}
    names = Namer(facts.signature.sizes)
    for tensor, known in found.items():
        if known.kind == TENSOR and known.shape:
            stated = tensor.value_type and tensor.value_type.shape
            blank = {axis for axis, dim in enumerate(stated or ()) if dim in _NO_NAMES}
            found[tensor] = known.with_shape(
                algebra.named(names.fresh(f"{tensor.name}[{axis}]"))
                if is_unnamed(dim) or axis in blank
                else dim
                for axis, dim in enumerate(known.shape)
            )
    return found


def _forced(demands: Iterable[Demand]) -> dict[Any, Term]:
    """Return the atoms that these demands settle, as `min(seq, 512)` is if seq is at most 512."""
    forced: dict[Any, Term] = {}
    for demand in demands:
        kind, left, right, is_enforced, cases = demand.at(forced)
        if not is_enforced or cases != 1 or is_unnamed(left) or is_unnamed(right):
            continue
        choices = {
            EQUAL: [(left, right), (right, left)],
            AT_LEAST: [(algebra.minimum(left, right), right)],
        }
        for size, value in choices.get(kind, ()):
            atom = size.terms[0][0][0] if isinstance(size, Size) else None
            if atom is not None and atom == str(size) and str(atom) not in str(value):
                if kind is EQUAL or atom.op == "min":
                    forced = {key: substitute(term, {atom: value}) for key, term in forced.items()}
                    forced[atom] = value
                    break
    return forced
