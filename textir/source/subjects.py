"""What each value is about, in the word that a person would use: `q`, `scores`, `mask`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from textir.analysis.sizes.facts import Facts
from textir.ir import dtypes
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.layered import naming
from textir.layered.runs import Run
from textir.operators.schemas import signature_of
from textir.operators.traits import ATTENTION, CONVOLUTIONS, LOOKUPS, PRODUCTS, qualified_op
from textir.source.parts import SizeEntry, StoredUse
from textir.source.plan import SourcePlan

#: The subject of the data that runs through a model.
STREAM = "x"
#: What a subject is called while its own name is in use.
SPARES = {STREAM: "h", "key": "k", "value": "v", "query": "q"}
#: What follows these is no longer about their operand.
_TURNING_POINTS = {
    "Cos": "cos",
    "Sin": "sin",
    "Range": "positions",
    "ReduceMean": "mean",
    "NonZero": "indices",
    "ArgMax": "index",
    "Shape": "shape",
}
#: The same, for an operand with this subject.
_TURNS_OF = {
    ("Softmax", "scores"): "probs",
    ("CumSum", "mask"): "positions",
    ("ReduceSum", "mask"): "lengths",
}
#: These only shape another value, which keeps its subject. The last gives way first.
_ASIDES = [
    *(
        "noise",
        "probs",
        "residual",
        "mean",
        "embedding",
        "cos",
        "sin",
        "bias",
        "scale",
        "zero_point",
    ),
    *("positions", "rows", "lengths", "index", "indices", "shape", "mask"),
]
#: The further results of onnxruntime's operators, for which onnx has no schema.
_RESIDUALS = {"SkipLayerNormalization": 3, "SkipSimplifiedLayerNormalization": 3}
_FILLERS = re.compile(r"_?(?:proj(?:ection)?|linear|lin|layer)$")
_STEPS_TO_SOFTMAX, _LONGEST_OWN_NAME = 6, 20


def word_of(name: str) -> str:
    """Return a name that needs no quotes, without the number that a stack gives it."""
    numbered = re.fullmatch(r"([A-Za-z]+)[^.]*\.\d+((?:\..+)?)", name)
    return naming.identifier(numbered[1] + numbered[2] if numbered else name)


def _of_end(name: str) -> str:
    """Return the subject of an input or an output, and of what is computed from an input."""
    if re.fullmatch(r"[A-Za-z][^.]*\.\d+(?:\..+)?", name):
        last = name.rpartition(".")[2]
        return naming.identifier(last) if last[:1].isalpha() else word_of(name)
    words = name.lower()
    return "mask" if "mask" in words else "positions" if "position" in words else STREAM


class Subjects(dict[Tensor, str]):
    """A value keeps the subject of its operand, unless its node or its small layer says more."""

    def __init__(self, plan: SourcePlan) -> None:
        self._plan = plan
        #: For each value, the name of the nearest layer above it: the next best to its subject.
        self.anchors: dict[Tensor, str] = {}
        #: The names that a person seems to have given to values in the model.
        self.chosen: dict[Tensor, str] = {}
        self._fixed: set[Tensor] = set()  # made of weights and sizes alone
        for root in plan.roots:
            self._follow(root)

    def __missing__(self, tensor: Tensor) -> str:
        return STREAM

    @contextmanager
    def agreed(self, runs: list[Run]) -> Iterator[None]:
        """Within a function, what is about one thing in this call and another in that is `x`."""
        made = (
            zip(*(item.outputs for item in items), strict=True)
            for items in zip(*(run.body for run in runs), strict=True)
        )
        columns = chain(zip(*(run.inputs for run in runs), strict=True), *made)
        disputed = {c[0]: self[c[0]] for c in columns if len({self[tensor] for tensor in c}) > 1}
        self.update(dict.fromkeys(disputed, STREAM))
        try:
            yield
        finally:
            self.update(disputed)

    def _follow(self, scope: Graph) -> None:
        plan = self._plan
        facts = plan.condensers[scope].facts
        for tensor in scope.inputs:
            is_said = naming.is_chosen(tensor.name) and plan.root_of[scope] is not scope
            self[tensor] = word_of(tensor.name) if is_said else _of_end(tensor.name)
        ends = {tensor: _of_end(tensor.name) for tensor in scope.outputs}
        for node in plan.nodes[scope]:
            for body in node.bodies():
                self._follow(body)
            flowing, layer = plan.flowing(node), plan.layer_of[node]
            subject = self._subject(node, flowing, facts)
            anchor = naming.identifier(layer.label) if layer.parent and layer.label else ""
            anchor = anchor or next((self.anchors.get(tensor, "") for tensor in flowing), "")
            for slot, tensor in enumerate(node.outputs):
                self[tensor] = _further(node, slot, subject, facts) if slot else subject
                if ends.get(tensor, STREAM) != STREAM:
                    self[tensor] = ends[tensor]
                self.anchors[tensor] = anchor
                if self._is_chosen(tensor, node):
                    self.chosen[tensor] = tensor.name

    def _is_chosen(self, tensor: Tensor, node: Node) -> bool:
        """Where PyTorch's metadata is, so are its names: `relu` is only the first of `relu_N`."""
        name, layers = tensor.name, self._plan.layers
        is_word = name.isidentifier() and name.isascii() and len(name) <= _LONGEST_OWN_NAME
        is_exported = layers is None or layers.found_by == "metadata" or node.op in name
        return is_word and not is_exported and not re.search(r"_\d+$|\d\d|^_", name)

    def _subject(self, node: Node, flowing: list[Tensor], facts: Facts) -> str:
        subjects = [self[tensor] for tensor in flowing if tensor not in self._fixed]
        if node.op.startswith("Random"):
            return "noise"
        if node.op == "Range" and self._counts_rows(node, facts):
            return "rows"
        if turned := _TURNING_POINTS.get(node.op) or _TURNS_OF.get(
            (node.op, "".join(subjects[:1]))
        ):
            return turned
        if node.op in ("MatMul", "Einsum") and len(subjects) == 2:
            if "probs" in subjects:
                return "context"
            if self._reaches_softmax(node):
                return "scores"
        if node.op.endswith("Attention") and qualified_op(node) in ATTENTION:
            return "context"
        known = facts.types.get(node.outputs[0]) if node.outputs else None
        if known and known.elem_type == dtypes.BOOL:
            return "mask"
        if not subjects:
            if len(flowing) > 1:
                return STREAM
            self._fixed.update(node.outputs)
            return self[flowing[0]] if flowing else self._of_stored(node)
        has_weight = len(subjects) < len(flowing) or self._weight_of(node)
        if qualified_op(node) in PRODUCTS | CONVOLUTIONS and has_weight:
            return "angles" if subjects == ["positions"] else self._branch(node, flowing) or STREAM
        if qualified_op(node) in LOOKUPS and has_weight and not self._flows_first(node, flowing):
            return STREAM if subjects[0] == STREAM else "embedding"
        if {"cos", "sin"} == set(subjects):
            return "embedding"
        if "scores" in subjects or (STREAM in subjects and node.op == "Add"):
            return "scores" if "scores" in subjects else STREAM
        return min(subjects, key=lambda word: _ASIDES.index(word) if word in _ASIDES else -1)

    def _flows_first(self, node: Node, flowing: list[Tensor]) -> bool:
        return flowing[0] is node.inputs[0] and flowing[0] not in self._fixed

    def _counts_rows(self, node: Node, facts: Facts) -> bool:
        """Whether a Range goes over the first dim of the first input."""
        sizes = [p.term for p in self._plan.shown[node].parts if isinstance(p, SizeEntry)]
        firsts = (facts.shape(tensor) or () for tensor in facts.root.inputs[:1])
        return any(len(shape) > 1 and shape[0] in sizes for shape in firsts)

    def _weight_of(self, node: Node) -> StoredUse | None:
        uses = (part for part in self._plan.shown[node].parts if isinstance(part, StoredUse))
        return next((use for use in uses if not use.literal), None)

    def _branch(self, node: Node, flowing: list[Tensor]) -> str:
        """One of several projections of a value is named for its weight or its layer, as `q` is."""
        use, layer = self._weight_of(node), self._plan.layer_of[node]
        steps = re.findall(r"[A-Za-z]\w*", use.name.removeprefix("self.") if use else "")
        steps = [step for step in steps if not re.match(r"weight|MatMul", step)]
        step = steps[-1] if steps else layer.parts[-1].split(".")[0] if layer.parent else ""
        word = _FILLERS.sub("", step)
        readers = (r for r in flowing[0].readers if r.op == node.op and r in self._plan.shown)
        is_telling = len(list(readers)) > 1 or word.lower() in (*SPARES, *SPARES.values())
        is_word = word[:1].isalpha() and qualified_op(node) not in CONVOLUTIONS
        return naming.identifier(word) if is_telling and is_word else ""

    def _reaches_softmax(self, node: Node) -> bool:
        for _ in range(_STEPS_TO_SOFTMAX):
            readers = [r for t in node.outputs[:1] for r in t.readers if r in self._plan.shown]
            if len(readers) != 1 or readers[0].op == "MatMul":
                return False
            if (node := readers[0]).op == "Softmax":
                return True
        return False

    def _of_stored(self, node: Node) -> str:
        if use := self._weight_of(node):
            last = use.name.rpartition(".")[2]
            usual = re.match(r"weight|bias", last)
            return usual[0] if usual else naming.identifier(last)
        if node.op == "ConstantOfShape":
            value = node.attrs.get("value")
            is_known = isinstance(value, Constant) and not value.data.fault()
            filling = value.data.array().reshape(-1).tolist() if is_known and value else [0]
            return "zeros" if filling == [0] else "ones" if filling == [1] else "filled"
        has_size = any(isinstance(part, SizeEntry) for part in self._plan.shown[node].parts)
        return "size" if has_size and node.op == "Cast" else naming.operator_word(node)


def _further(node: Node, slot: int, subject: str, facts: Facts) -> str:
    """Return the subject of a result after the first."""
    known = signature_of(node, facts.opsets)
    if known and slot < len(known.outputs.listed) and known.outputs.at(slot).option != "Variadic":
        return naming.identifier(known.outputs.at(slot).name.lower().removeprefix("y_"))
    return "residual" if _RESIDUALS.get(node.op) == slot else subject
