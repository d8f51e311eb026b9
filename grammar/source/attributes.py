"""The attributes of a source text, which may name a type, a line of the table or a parameter."""

from __future__ import annotations

from typing import Any

from textir.errors import quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.reading.fragments import NUMPY_NAMES
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.syntax import AttributeSyntax, GroupSyntax, ReferenceSyntax, Token
from textir.grammar.source.frames import Frame
from textir.grammar.source.patterns import name_of
from textir.ir import dtypes
from textir.ir.attributes import AttributeForm
from textir.ir.copying import Copier
from textir.ir.data import to_str
from textir.ir.node import Node
from textir.ir.proto import TypeProto
from textir.ir.tensor import Constant
from textir.operators.constants import LIST_TYPES, TYPE_ATTRIBUTES

#: What a call gives a layer's parameter: the value, and its form if it needs one.
Argument = tuple[Any, AttributeForm | None]


def read_attributes(
    listed: GroupSyntax[AttributeSyntax] | None, node: Node, frame: Frame, interpreter: Interpreter
) -> None:
    for syntax in listed.items if listed else ():
        name, given = syntax.name.value, syntax.value
        if name in node.attrs:
            raise Mistake(f"{quoted(name)} is given twice", syntax.name.start, syntax.name.end)
        if isinstance(given, Token) and given.type == "NAME":
            node.attrs[name] = _named(syntax, frame)
        elif isinstance(given, ReferenceSyntax) and frame.attributes is not None:
            _pass_on(name, given, node, frame.attributes)
        else:
            interpreter.add_attribute(syntax, node)
        value = node.attrs.get(name)
        if name in TYPE_ATTRIBUTES and isinstance(value, TypeProto) and node.standard_op:
            if not value.tensor_type.elem_type or value.tensor_type.shape.dim:
                message = f"{quoted(name)} takes an element type, as in float"
                raise Mistake(message, given.start, given.end)
            node.attrs[name] = value.tensor_type.elem_type


def _pass_on(name: str, given: ReferenceSyntax, node: Node, arguments: Any) -> None:
    """An attribute whose parameter the call leaves out is left out too."""
    parameter = given.name.value
    if parameter not in arguments:
        message = f"this layer has no attribute {quoted(parameter)}"
        raise Mistake(message + suggestion(parameter, arguments), given.start, given.end)
    value, form = arguments[parameter]
    if value is not None:
        node.attrs[name] = Copier().value(value)
    if form:
        node.forms = {**(node.forms or {}), name: form}


def _named(syntax: AttributeSyntax, frame: Frame) -> Any:
    token, table = syntax.value, frame.target.expansion.table
    name = name_of(token, frame.trip)
    if name.startswith("self."):
        name = frame.owned(name.removeprefix("self."))
    if name not in table:
        # NumPy has other names, and TensorProto spells them in capitals.
        code = dtypes.CODES.get(NUMPY_NAMES.get(name.lower(), name.lower()))
        if code and syntax.name.value in TYPE_ATTRIBUTES:
            return code
        hint = suggestion(name, [*table, *dtypes.CODES]) or "; a string needs double quotes"
        raise Mistake(f"no type or weight is named {quoted(name)}{hint}", token.start, token.end)
    data = table[name].data
    kind = syntax.annotation and syntax.annotation.text
    if kind == "tensor":
        constant = Constant("", data)
        constant.blank_name = frame.target.expansion.graph.habits.empty_tensor_names
        return constant
    is_string = kind == "string" and data.elem_type == dtypes.CODES["uint8"]
    if not (is_string or data.elem_type in LIST_TYPES) or len(data.dims) != 1 or not data.count:
        message = "a list is a row of float, int64 or string; "
        message += f"a tensor is written {syntax.name.text[:40]}: tensor = …"
        raise Mistake(message, token.start, token.end)
    if fault := data.fault():
        raise Mistake(f"cannot read {quoted(name)}: {fault}", token.start, token.end)
    return to_str(data.array().tobytes()) if is_string else data.array().tolist()
