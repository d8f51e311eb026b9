"""The second half of a rule: its template, and what that comes to for one match."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from textir.analysis.literals import converted, literal_type, number_type_attributes
from textir.errors import Error, clip, quoted
from textir.grammar.document import Document, Mistake
from textir.grammar.reading.fragments import build_nodes
from textir.grammar.reading.rule_syntax import Alias, Expression, Let, NodeStatement, RuleBlock
from textir.grammar.reading.syntax import NodeSyntax, Operator, Token
from textir.ir.attributes import AttributeKind, AttributeRef
from textir.ir.data import TensorData
from textir.ir.dtypes import CODES, ELEMENT_TYPES, Array
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import drop_habits
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_nodes, captured, defined
from textir.operators.schemas import domain_of, find_schema, schema_attributes, signature_of
from textir.rewriting.attributes import attribute_value
from textir.rewriting.compiling import attribute_slot, binding
from textir.rewriting.expressions import Formula
from textir.rewriting.functions import whole_numbers
from textir.rewriting.matching import Match, Slot, Test
from textir.rewriting.schemas import attribute_kinds, widen_whole_numbers
from textir.rewriting.values import (
    Evaluation,
    FreeDim,
    Lazy,
    RuleScope,
    Typed,
    Unknown,
    float_limits,
    has_sizes,
)
from textir.storage.spill import spilled

#: Starts the name that stands for an operand which is an expression.
_COMPUTED = "\0"


@dataclass
class NewConstant:
    """A computed operand. It takes the name of the weight that it `succeeds`, if that one goes."""

    data: TensorData
    succeeds: Tensor | None
    role: str


#: A value of the graph, an omitted one, a new constant, or sizes to be read at run time.
Operand = Tensor | None | NewConstant | list[int | FreeDim]


@dataclass
class Prepared:
    """All that can fail of a replacement, done before the graph is touched."""

    #: The model's, or those that it would need.
    opsets: dict[str, int]
    operands: dict[Tensor, Operand] = field(default_factory=dict)
    attributes: dict[Node, dict[str, Any]] = field(default_factory=dict)
    #: The element types that nodes of the template pass on, as far as they were asked for.
    types: dict[Tensor, int] = field(default_factory=dict)
    #: The attributes of matched nodes that a bare `@name` carried over.
    carried: list[tuple[Node, str]] = field(default_factory=list)


class Replacement:
    """A template of nodes. With `reads_model`, a name that the pattern lacks is the model's."""

    def __init__(
        self, block: RuleBlock, document: Document, slots: dict[str, Slot], reads_model: bool
    ) -> None:
        self._slots, self._document = dict(slots), document
        self._lets: list[Test] = []
        self._formulas: dict[str, Formula] = {}
        nodes = []
        for statement in block.statements:
            if isinstance(statement, Let):
                formula, name = self._formula(statement.value), statement.name.value
                self._slots[name] = object()
                self._lets.append(binding(self._slots[name], formula))
            elif isinstance(statement, Alias):
                name_token, source = statement.name, statement.source
                identity = Operator("", "Identity", None, None)
                span = name_token.start, source.end
                nodes.append(NodeSyntax(*span, None, [name_token], identity, None, [source]))
            elif isinstance(statement, NodeStatement) and not statement.shared:
                inputs = [self._token(o) if o else None for o in statement.operands]
                nodes.append(replace(statement.node, inputs=inputs))
            else:
                raise Mistake("a replacement holds only nodes and `let`", block.start)
        made: set[str] = set()
        for token in (token for node in nodes for token in node.outputs if token and token.value):
            if token.value in made:
                raise Mistake(f"{quoted(token.value)} is made twice", token.start, token.end)
            made.add(token.value)
        self.template = build_nodes(document, nodes)
        sorted_nodes(self.template)  # refuses a cycle
        drop_habits(self.template)
        for node in all_nodes(self.template):
            number_type_attributes(node)
            widen_whole_numbers(node)
        self.made = {tensor.name: tensor for tensor in defined(self.template)}
        self.read = captured(self.template)
        for tensor in self.read:
            if tensor.name not in self._formulas and (
                tensor.name in self._slots or not reads_model
            ):
                whole = re.compile(rf"(?<!\w){re.escape(tensor.name)}(?!\w)")
                found = whole.search(document.text, block.start)
                place = found.start() if found else block.start
                word = Expression(place, place + len(tensor.name), "name", tensor.name)
                self._formulas[tensor.name] = self._formula(word)
        self.computes = bool(self._lets) or any(n[0] == _COMPUTED for n in self._formulas)

    def _formula(self, expression: Expression) -> Formula:
        return Formula.checked(expression, self._slots, self._document.text)

    def _token(self, operand: Expression) -> Token:
        name = operand.value
        if operand.kind not in ("name", "optional"):
            name = f"{_COMPUTED}{len(self._formulas)}"
            self._formulas[name] = self._formula(operand)
        escaped = name.replace("\\", "\\\\").replace('"', '\\"')
        return Token("NAME", f'"{escaped}"', operand.start)

    def is_available(self, opset: int) -> bool:
        """Whether an opset has the standard operators, with the attributes that they are given."""
        for node in all_nodes(self.template):
            if node.standard_op:
                schema = find_schema(node.op, "", opset)
                if not schema or schema.deprecated or node.attrs.keys() - schema.attributes.keys():
                    return False
                if not schema.min_input <= len(node.inputs) <= schema.max_input:
                    return False
        return True

    def may_omit(self, name: str, opset: int) -> bool:
        """Whether a value is an optional output, after its node's first, that no new node reads."""
        tensor = self.made[name]
        node = tensor.producer
        if node is None or tensor.readers or (known := signature_of(node, {"": opset})) is None:
            return False
        slot = node.outputs.index(tensor)
        return slot > 0 and known.outputs.at(slot).option == "Optional"

    def plan(self, match: Match, outer: dict[str, Tensor], opset: int) -> Prepared:
        """Raise Unknown if an operand or an attribute cannot be worked out for this match."""
        match, plan = match.copy(), Prepared({**match.context.facts.opsets, "": opset})
        for let in self._lets:
            let.objection(match)
        numbers: dict[Tensor, tuple[Any, Evaluation]] = {}
        for tensor in self.read:
            formula, reading = self._formulas.get(tensor.name), Evaluation(match.context)
            if formula is None and tensor.name not in outer:
                raise Error(f"{quoted(tensor.name)} is in neither the pattern nor the model")
            value = formula.value(match.values, reading) if formula else outer[tensor.name]
            if value is None or isinstance(value, Tensor):
                plan.operands[tensor] = value
            elif has_sizes(array := reading.array(value)):
                plan.operands[tensor] = array.reshape(-1).tolist()
            else:
                numbers[tensor] = value, reading
        arrays = {tensor: reading.array(value) for tensor, (value, reading) in numbers.items()}
        for tensor, (value, reading) in numbers.items():
            is_typed = isinstance(value, Typed)
            code = value.code if is_typed else self._type(tensor, arrays, plan, reading)
            plan.operands[tensor] = self._constant(tensor, arrays[tensor], code, match, reading)
        plan.types.clear()  # the new constants may settle some that were not known
        for node in self.template.nodes:
            plan.attributes[node] = {
                name: self._attribute(node, name, value.name, match, plan)
                for name, value in node.attrs.items()
                if isinstance(value, AttributeRef)
            }
        return plan

    def _type(
        self, tensor: Tensor, arrays: dict[Tensor, Array], plan: Prepared, reading: Evaluation
    ) -> int:
        """The schema decides, and else the constants that the numbers were computed from."""
        scene, node = reading.scene, next(iter(tensor.readers), None)
        found: int | Tensor = tensor
        if node is not None:
            literals = {slot: arrays[t] for slot, t in enumerate(node.inputs) if t in arrays}
            slot = next(slot for slot, t in enumerate(node.inputs) if t is tensor)
            found = literal_type(
                node, slot, literals, plan.opsets, lambda t: element_type(t, plan, scene)
            )
        if isinstance(found, int):
            return found
        is_float = arrays[tensor].dtype.kind == "f"
        for code in map(scene.element_type, reading.constants):
            if ELEMENT_TYPES[code].is_float == is_float:
                return code
        raise Unknown(f"the type for `{self._formulas[tensor.name].text}` is not known")

    def _constant(
        self, tensor: Tensor, array: Array, code: int, match: Match, reading: Evaluation
    ) -> Operand:
        formula, scene = self._formulas[tensor.name], reading.scene
        try:
            if np.isnan(array).any() if array.dtype.kind == "f" else False:
                raise Error(f"`{formula.text}` gives NaN")
            if array.dtype.kind == "f" and np.isinf(array).any() and reading.constants:
                if all(np.isfinite(reading.array(t)).all() for t in reading.constants[:]):
                    raise Error(f"`{formula.text}` overflows")
            stored = converted(array, code, f"`{formula.text}`")
            if reading.constants and _underflows(array, code):
                raise Error(f"`{formula.text}` is too small for {ELEMENT_TYPES[code].name}")
            data = TensorData.from_array(stored)
        except Error as error:
            raise Unknown(str(error)) from None
        alike = [
            source
            for source in dict.fromkeys(reading.constants)
            if (old := scene.constant(source)) and (old.elem_type, old.dims) == (code, data.dims)
        ]
        for source in alike:
            if (old := scene.constant(source)) and old.content_key() == data.content_key():
                return source
        named = [match.values.get(slot) for slot in formula.slots.values()]
        succeeds = next((t for t in alike if any(t is value for value in named)), None)
        return NewConstant(spilled(data), succeeds, _role(tensor))

    def _attribute(self, node: Node, name: str, source: str, match: Match, plan: Prepared) -> Any:
        """Return the value of `name = @source`."""
        scene: RuleScope = match.context
        if attribute_slot(source) in self._slots:
            return match.values.get(self._slots[attribute_slot(source)])
        owners = [
            old
            for old in match.nodes.values()
            if source in old.attrs or source in (schema_attributes(old, scene.root) or ())
        ]
        value = match.values.get(self._slots.get(source))
        is_numbers = isinstance(value, Lazy) or (isinstance(value, Tensor) and not owners)
        if is_numbers or (source in self._slots and value is None and not owners):
            reading = Evaluation(scene)
            value = value.value(reading) if isinstance(value, Lazy) else value
            kind = attribute_kinds(node, plan.opsets).get(name)
            return None if value is None else _as_attribute(value, kind, reading)
        if len(owners) != 1:
            raise Error(
                f"@{clip(source, 60)} is not the attribute of just one node; name it in the pattern"
            )
        plan.carried.append((owners[0], source))
        return attribute_value(owners[0], source, scene)


def _underflows(array: Array, code: int) -> bool:
    """Whether even the largest of these numbers would lose digits that its type has for others."""
    if array.dtype.kind != "f" or not array.size or not ELEMENT_TYPES[code].is_float:
        return False
    return bool(0 < max(array.max(), -array.min()) < float(float_limits(code).smallest_normal))


def _role(tensor: Tensor) -> str:
    """Return a word for a new constant's name: the rule's own, or else the schema's."""
    if not tensor.name.startswith(_COMPUTED):
        return tensor.name
    node = next(iter(tensor.readers))
    slot = next(slot for slot, t in enumerate(node.inputs) if t is tensor)
    schema = find_schema(node.op, domain_of(node), 1 << 20)
    return schema.inputs[slot].name if schema and slot < len(schema.inputs) else f"input{slot}"


def element_type(tensor: Tensor, plan: Prepared, scene: RuleScope) -> int:
    """Return the type of a value of the template, or 0."""
    node = tensor.producer
    if node is None:
        operand = plan.operands.get(tensor)
        if isinstance(operand, NewConstant):
            return operand.data.elem_type
        if isinstance(operand, list):
            return CODES["int64"]
        return scene.element_type(operand) if operand else 0
    if isinstance(target := node.attrs.get("to"), int):
        return target
    if isinstance(held := node.attrs.get("value"), Constant):
        return held.data.elem_type
    known = signature_of(node, plan.opsets)
    if known is None or tensor is not node.outputs[0]:
        return 0
    result = known.outputs.at(0)
    if len(result.types) == 1:
        return CODES.get(result.types[0][7:-1], 0)
    pairs = zip(node.inputs, known.inputs.listed, strict=False)
    alike = (element_type(t, plan, scene) for t, f in pairs if f.variable == result.variable)
    if tensor not in plan.types:
        plan.types[tensor] = next(filter(None, alike), 0)
    return plan.types[tensor]


def _as_attribute(value: Any, kind: AttributeKind | None, reading: Evaluation) -> Any:
    if isinstance(value, str | AttributeRef):
        return value
    if kind is AttributeKind.TENSOR:
        data = reading.scene.constant(value) if isinstance(value, Tensor) else None
        array = reading.numbers(value)
        code = (
            value.code if isinstance(value, Typed) else CODES["float"] * (array.dtype.kind == "f")
        )
        return Constant("", data or TensorData.from_array(converted(array, code, "the attribute")))
    array = reading.numbers(value)
    if array.dtype.kind == "U":
        return array.tolist()
    is_float = kind in (AttributeKind.FLOAT, AttributeKind.FLOATS)
    numbers: list[float] | list[int]
    if is_float or (kind is None and array.dtype.kind == "f"):
        with np.errstate(over="ignore"):
            numbers = array.astype(np.float32).reshape(-1).tolist()
    else:
        numbers = whole_numbers(reading, array)
    if kind in (AttributeKind.INTS, AttributeKind.FLOATS) or (kind is None and array.ndim):
        return numbers
    if len(numbers) != 1:
        raise Unknown(f"an attribute takes one number, not {len(numbers):,}")
    return numbers[0]
