"""Which values of a model must change their float type together.

The steps are those of `dataflow.py`, with two differences that come from following types: a
condition controls no passage, and all the calls of a function share its passages.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from textir.analysis.dataflow import Flow, FlowStep, Port, closure, passage, passages
from textir.ir.attributes import AttributeRef
from textir.ir.contents import opset_versions
from textir.ir.data import TensorData
from textir.ir.dtypes import BFLOAT16, CODES, ELEMENT_TYPES, FLOAT, type_name
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType
from textir.operators.constants import constant_value, replaceable_weights
from textir.operators.schemas import Formal, OperatorSignature, signature_of
from textir.operators.traits import CASTS, CONTAINERS, CONTROL_FLOW, MEASURING

FLOAT16 = CODES["float16"]
#: The attribute that gives the type of an output which no input shares.
TYPE_ATTRIBUTES = {
    "Cast": "to",
    "EyeLike": "dtype",
    "ConstantOfShape": "value",
    **dict.fromkeys(("RandomNormal", "RandomUniform", "SequenceEmpty"), "dtype"),
    **dict.fromkeys(("RandomNormalLike", "RandomUniformLike", "Bernoulli"), "dtype"),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), "output_datatype"),
}
#: These take their first input in whatever type it has.
_INDIFFERENT = CASTS | MEASURING
#: Their schemas allow float16, but onnxruntime then refuses the model.
_WIDE_ONLY = ("EyeLike", "Random")
_KINDS = {TENSOR: "tensor(", "sequence_type": "seq(", "optional_type": "optional("}


@dataclass(eq=False)
class Step(FlowStep):
    """A step with what of it can change type. A passage reads and writes one type."""

    #: The places of the inputs, and the outputs, that take the new type if the step does.
    following: set[int] = field(default_factory=set)
    results: list[Tensor] = field(default_factory=list)
    #: Why it cannot: "schema", "custom" or "unknown".
    obstacle: str = ""

    def is_indifferent(self, place: int) -> bool:
        return place == 0 and self.op in _INDIFFERENT

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that follow its type."""
        return [self.inputs[place] for place in sorted(self.following)]

    @property
    def is_open(self) -> bool:
        """Whether there is anything to convert, and that can be done."""
        return bool(self.following or self.results) and not self.obstacle


@cache
def _admits(allowed: tuple[str, ...], kind: str, elem_type: int) -> bool:
    start, element = _KINDS.get(kind, "?"), f"({type_name(elem_type)})"
    return any(name.startswith(start) and element in name for name in allowed)


class FloatFlow(Flow[Step]):
    """The steps of a model and of the functions that it calls, for a conversion to `target`.

    Each function must have one set of `types` for all of its calls.
    """

    def __init__(self, graph: Graph, types: dict[Tensor, ValueType], target: int) -> None:
        self.graph, self.types, self.target = graph, types, target
        self.sources = (FLOAT16, BFLOAT16) if target == FLOAT else (FLOAT,)
        self.steps = []
        #: The graph that defines each value, and the main graph or function around each graph.
        self.homes: dict[Tensor, Graph] = {}
        self.roots: dict[Graph, Graph] = {}
        #: Initializers and Constant nodes' outputs; `literals` has ConstantOfShape's too.
        self.stored: dict[Tensor, TensorData] = {}
        self.literals: dict[Tensor, TensorData] = {}
        self._functions = {function.key: function for function in graph.functions}
        self._calls: dict[Function, list[Node]] = {}
        self._replaceable = replaceable_weights(graph)
        self._enter(graph, graph, opset_versions(graph))
        for function, calls in self._calls.items():
            self._link_calls(function, calls)
        self.literals |= self.stored
        super().__init__(self.steps)

    def elem_type(self, tensor: Tensor) -> int:
        return self.types[tensor].elem_type if tensor in self.types else 0

    def is_source(self, tensor: Tensor) -> bool:
        """Whether the value has a type that is to be converted."""
        return self.elem_type(tensor) in self.sources

    def is_float(self, tensor: Tensor) -> bool:
        element = ELEMENT_TYPES.get(self.elem_type(tensor))
        return bool(element and element.is_float)

    def is_tensor(self, tensor: Tensor) -> bool:
        return tensor not in self.types or self.types[tensor].kind == TENSOR

    def carried(self, tensor: Tensor, ops: Container[str]) -> Iterator[Tensor]:
        """Yield the floats that these operators make of a value, if it is data to them."""
        for step, place in self.reading(tensor):
            if step.op in ops and (step.op != "CastLike" or place == 0):
                yield from filter(self.is_float, step.outputs)

    def carried_far(self, starts: Iterable[Tensor], ops: Container[str]) -> dict[Tensor, None]:
        """Return `starts`, and the floats that any number of these operators make of them."""
        return closure(starts, lambda tensor: self.carried(tensor, ops))

    def _enter(self, scope: Graph, root: Graph, opsets: dict[str, int]) -> None:
        self.roots[scope] = root
        for tensor in (*scope.inputs, *scope.initializers, *scope.mentioned()):
            if isinstance(tensor, Constant) and tensor not in self.homes:
                self.homes[tensor] = scope
                self.types[tensor] = tensor.value_type
                if tensor not in self._replaceable and not tensor.is_sparse:
                    self.stored[tensor] = tensor.data
        self.homes |= dict.fromkeys(scope.inputs, scope)
        for node in sorted_nodes(scope):
            self.homes |= dict.fromkeys(node.outputs, scope)
            first = len(self.steps)
            for body in node.bodies():
                self._enter(body, root, opsets)
            self._visit(node, opsets)
            if node.standard_op == "SequenceMap" and self.target != FLOAT:
                for step in self.steps[first:]:  # onnxruntime refuses some narrow bodies
                    step.obstacle = step.obstacle or "schema"

    def _visit(self, node: Node, opsets: dict[str, int]) -> None:
        if (function := self._functions.get(node.callee)) is not None:
            if function not in self._calls:
                self._calls[function] = []
                self._enter(function, function, opset_versions(function))
            self._calls[function].append(node)
            return
        if (data := constant_value(node)) is not None and not data.sparse:
            self.stored[node.outputs[0]] = data
            self.types[node.outputs[0]] = ValueType(data.elem_type, data.dims)
            return
        schema = signature_of(node, opsets)
        if schema and node.bodies() and node.standard_op in CONTROL_FLOW:
            for link in passages(node):
                self._link(link, schema)
            return
        ports: list[Port] = [(node, place) for place in range(len(node.inputs))]
        op = node.standard_op if schema else ""
        step = Step(node, op, node.inputs[:], [t for t in node.outputs if t.name], ports)
        if schema is None or node.bodies():
            step.obstacle = "custom"
        else:
            self._apply_schema(step, schema)
        if op == "ConstantOfShape" and isinstance(value := node.attrs.get("value"), Constant):
            self.literals |= dict.fromkeys(step.outputs, value.data)
        self.steps.append(step)

    def _apply_schema(self, step: Step, schema: OperatorSignature) -> None:
        node = step.node
        if (node.inputs and not schema.inputs.listed) or not schema.outputs.listed:
            step.obstacle = "unknown"
            return
        reads = {i: schema.inputs.at(i) for i, tensor in enumerate(node.inputs) if tensor.name}
        writes = {t: schema.outputs.at(i) for i, t in enumerate(node.outputs) if t.name}
        if step.is_indifferent(0):
            reads.pop(0, None)
        slots = [*((node.inputs[i], formal) for i, formal in reads.items()), *writes.items()]
        self._deduce(step, slots)

        def fits(tensor: Tensor, formal: Formal) -> bool:
            return _admits(formal.types, self.types[tensor].kind, self.target)

        unknown = [formal for tensor, formal in slots if not self.elem_type(tensor)]
        sources = {i for i in reads if self.is_source(node.inputs[i])}
        step.following = {i for i in sources if fits(node.inputs[i], reads[i])}
        step.results = [tensor for tensor in writes if self.is_source(tensor)]
        if step.op == "Resize":
            step.following &= {0}  # the others are coordinates
        shared = {reads[place].variable for place in step.following}
        free = [tensor for tensor in step.results if writes[tensor].variable not in shared]
        # A sequence and its elements have separate type variables, which must agree.
        is_container = step.op in CONTAINERS and bool(sources)
        if step.op == "LayerNormalization" and self.target != FLOAT:
            step.results = step.results[:1]  # the statistics have the type of `stash_type`
        elif free and not (is_container or step.op == "LayerNormalization"):
            attribute = TYPE_ATTRIBUTES.get(step.op)
            if not attribute or isinstance(node.attrs.get(attribute), AttributeRef):
                step.obstacle = "schema"
        if not all(fits(tensor, writes[tensor]) for tensor in step.results):
            step.obstacle = "schema"
        # Outside ONNX's own domain, attributes may have to be of the inputs' type.
        if 0 in sources - step.following or step.op in ("BitCast", ""):
            step.obstacle = "schema"
        if step.op.startswith(_WIDE_ONLY) and self.target != FLOAT:
            step.obstacle = "schema"
        if any(_admits(formal.types, TENSOR, FLOAT) for formal in unknown):
            step.obstacle = "unknown"

    def _deduce(self, step: Step, slots: list[tuple[Tensor, Formal]]) -> None:
        """Inference ends at a custom operator, but a type variable still tells element types."""
        known = {formal.variable: self.types[t] for t, formal in slots if self.elem_type(t)}
        for tensor, formal in slots:
            if self.elem_type(tensor):
                continue
            if like := known.get(formal.variable):
                if like.kind == TENSOR:
                    self.types[tensor] = ValueType(like.elem_type, None)
            elif step.op == "Cast" and isinstance(to := step.node.attrs.get("to"), int):
                self.types[tensor] = ValueType(to, None)
            elif len(formal.types) == 1:
                if code := CODES.get(formal.types[0].removeprefix("tensor(")[:-1]):
                    self.types[tensor] = ValueType(code, None)

    def _link(self, link: FlowStep, schema: OperatorSignature | None = None) -> None:
        step = Step(link.node, link.op, link.inputs, link.outputs, link.ports, is_passage=True)
        values = [*step.inputs, *step.outputs]
        if not all(map(self.elem_type, values)):
            step.obstacle = "unknown"
        elif all(map(self.is_source, values)):
            step.following, step.results = set(range(len(step.inputs))), step.outputs
            if schema:
                formals = schema.inputs.listed + schema.outputs.listed
                allowed = tuple(name for formal in formals for name in formal.types)
                if not all(_admits(allowed, self.types[t].kind, self.target) for t in values):
                    step.obstacle = "schema"
        self.steps.append(step)

    def _link_calls(self, function: Function, calls: list[Node]) -> None:
        for place, tensor in enumerate(function.inputs):
            self._link(passage(calls[0], [(call, place) for call in calls], [tensor]))
        for place in range(len(function.outputs)):
            results = [tensor for call in calls for tensor in call.outputs[place : place + 1]]
            self._link(passage(calls[0], [(function, place)], results))
