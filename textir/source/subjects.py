"""What each value is about, in the word that a person would use: `q`, `scores`, `mask`."""

from __future__ import annotations

import re

from textir.ir import dtypes
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.layered import naming
from textir.operators.schemas import signature_of
from textir.operators.traits import COMPARISONS, PRODUCTS, qualified_op
from textir.source.parts import StoredUse
from textir.source.plan import SourcePlan

#: The subject of the data that runs through a model.
STREAM = "x"
#: What follows these is no longer about their operand.
_TURNING_POINTS = {
    "Cos": "cos",
    "Sin": "sin",
    "Softmax": "probs",
    "Range": "positions",
    "ReduceMean": "mean",
    "NonZero": "indices",
    "ArgMax": "index",
}
#: These only shape another value, which keeps its subject.
_ASIDES = {"mask", "cos", "sin", "positions", "mean", "scale", "bias", "probs", "index", "indices"}
#: The further results of onnxruntime's operators, for which onnx has no schema.
_FURTHER = {"SkipLayerNormalization": 3, "SkipSimplifiedLayerNormalization": 3}
_FILLERS = re.compile(r"_?(?:proj(?:ection)?|linear|lin|layer)$")
_STEPS_TO_SOFTMAX = 6


def word_of(name: str) -> str:
    """Return a name that needs no quotes, without the number that a stack gives it."""
    numbered = re.fullmatch(r"([A-Za-z]+)[^.]*\.\d+((?:\..+)?)", name)
    return naming.identifier(numbered[1] + numbered[2] if numbered else name)


def _of_end(name: str) -> str:
    """Return the subject of an input or an output, and of what is computed from an input."""
    if numbered := re.fullmatch(r"[^.]*\.\d+\.(?:.+\.)?([A-Za-z]\w*)", name):
        return numbered[1]
    words = name.lower()
    return "mask" if "mask" in words else "positions" if "position" in words else STREAM


class Subjects(dict[Tensor, str]):
    """A value keeps the subject of its operand, unless its node or its small layer says more."""

    def __init__(self, plan: SourcePlan) -> None:
        self._plan = plan
        #: For each value, the name of the nearest layer above it: the next best to its subject.
        self.anchors: dict[Tensor, str] = {}
        for root in plan.roots:
            self._follow(root)

    def __missing__(self, tensor: Tensor) -> str:
        return STREAM

    def _follow(self, scope: Graph) -> None:
        plan, is_root = self._plan, scope in self._plan.roots
        for tensor in scope.inputs:
            is_said = naming.is_chosen(tensor.name) and not is_root
            self[tensor] = word_of(tensor.name) if is_said else _of_end(tensor.name)
        ends = {tensor: _of_end(tensor.name) for tensor in scope.outputs}
        for node in plan.nodes[scope]:
            for body in node.bodies():
                self._follow(body)
            flowing = plan.flowing(node)
            subject, layer = self._subject(node, flowing), plan.layer_of[node]
            anchor = naming.identifier(layer.label) if layer.parent and layer.label else ""
            for slot, tensor in enumerate(node.outputs):
                self[tensor] = self._further(node, slot, subject) if slot else subject
                if ends.get(tensor, STREAM) != STREAM:
                    self[tensor] = ends[tensor]
                self.anchors[tensor] = anchor or next(
                    (self.anchors.get(t, "") for t in flowing), ""
                )

    def _subject(self, node: Node, flowing: list[Tensor]) -> str:
        if node.op in _TURNING_POINTS and (
            node.op != "Softmax" or self[flowing[0]] == "scores" if flowing else True
        ):
            return _TURNING_POINTS[node.op]
        subjects = [self[tensor] for tensor in flowing]
        if node.op in ("MatMul", "Einsum") and len(flowing) == 2:
            if "probs" in subjects:
                return "context"
            if self._reaches_softmax(node):
                return "scores"
        if qualified_op(node) in PRODUCTS and flowing and self._has_weight(node):
            return self._branch(node, flowing[0]) or STREAM
        assert node.graph
        known = (
            self._plan.condensers[node.graph].facts.types.get(node.outputs[0])
            if node.outputs
            else None
        )
        if node.op in COMPARISONS or (known and known.elem_type == dtypes.BOOL):
            return "mask"
        if node.op == "Gather" and flowing and flowing[0] is not node.inputs[0]:
            return STREAM if subjects[0] == STREAM else "bias"
        if not subjects:
            return self._of_stored(node)
        ranked = sorted(subjects, key=lambda s: (s in _ASIDES, s != STREAM or node.op != "Add"))
        return "scores" if "scores" in subjects else ranked[0]

    def _has_weight(self, node: Node) -> bool:
        makers = (tensor.producer for tensor in node.inputs[1:2])
        prepared = any(m in self._plan.shown and not self._plan.flowing(m) for m in makers if m)
        return prepared or any(isinstance(p, StoredUse) for p in self._plan.shown[node].parts)

    def _branch(self, node: Node, operand: Tensor) -> str:
        """One of several projections of a value is named for its layer, as `q` is."""
        layer_of = self._plan.layer_of
        siblings = {layer_of[r] for r in operand.readers if r.op == node.op and r in layer_of}
        layer = layer_of[node]
        word = _FILLERS.sub("", layer.parts[-1].split(".")[0]) if layer.parent else ""
        is_telling = len(siblings) > 1 or word.lower() in ("q", "k", "v", "query", "key", "value")
        return (
            naming.identifier(word)
            if is_telling and word[:1].isalpha() and node.op != "Conv"
            else ""
        )

    def _reaches_softmax(self, node: Node) -> bool:
        for _ in range(_STEPS_TO_SOFTMAX):
            readers = [r for t in node.outputs[:1] for r in t.readers if r in self._plan.shown]
            if len(readers) != 1 or readers[0].op == "MatMul":
                return False
            if (node := readers[0]).op == "Softmax":
                return True
        return False

    def _of_stored(self, node: Node) -> str:
        uses = (p for p in self._plan.shown[node].parts if isinstance(p, StoredUse))
        named = next((use.name for use in uses if not use.literal), "")
        return naming.identifier(named.rpartition(".")[2]) if named else naming.operator_word(node)

    def _further(self, node: Node, slot: int, subject: str) -> str:
        assert node.graph
        known = signature_of(node, self._plan.condensers[node.graph].facts.opsets)
        if (
            known
            and slot < len(known.outputs.listed)
            and known.outputs.at(slot).option != "Variadic"
        ):
            return naming.identifier(known.outputs.at(slot).name.lower().removeprefix("y_"))
        return "residual" if _FURTHER.get(node.op) == slot else subject
