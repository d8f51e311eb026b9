"""The standard syntax of single items. What that cannot say is left to their notes."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from textir.grammar.elements import spell_elements, spell_values
from textir.grammar.literals import (
    STRING,
    TYPE_WORDS,
    is_identifier,
    quote,
    spell_float,
    spell_list,
    spell_name,
)
from textir.ir import dtypes
from textir.ir.attribute_types import reference_kind
from textir.ir.attributes import SINGULAR, AttributeForm, AttributeKind, AttributeRef, NoValue
from textir.ir.blob import Blob
from textir.ir.data import TensorData, to_str
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.node import Node
from textir.ir.proto import FunctionProto, ModelProto, TypeProto
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, Shape, ValueType
from textir.storage.weights import FOLDER
from textir.storage.writer import as_attribute

#: A numeric tensor with more elements than this stays out of the text.
INLINE_LIMIT = 32
WEIGHT_LOCATION = re.compile(rf"{FOLDER}/([0-9a-f]{{32}})")
#: Where a subgraph goes in a spelled node. No spelled string can hold this character.
SUBGRAPH = "\0"

MODEL_KEYS = (
    *("ir_version", "opset_import", "producer_name", "producer_version"),
    *("domain", "model_version", "doc_string", "metadata_props"),
)
FUNCTION_KEYS = ("domain", "overload", "opset_import", "doc_string")

_NO_LITERAL = "sparse_tensors = []"
_LARGEST_ELEMENT = 16
_STRING = re.compile(STRING)
_ARITHMETIC = re.compile(r'"(?=.*[-+*/%(])(?=.*[A-Za-z_])(?:[-\w +*/%()<=]|, )+"', re.ASCII)


@lru_cache(maxsize=4096)
def _spell_tensor_type(code: int, shape: Shape | None) -> str:
    if shape == ():
        return dtypes.type_name(code)
    dims = (
        "?" if d is None else spell_name(d) if isinstance(d, str) else str(d) for d in shape or ()
    )
    return f"{dtypes.type_name(code)}[{','.join(dims)}]"


def show_type(value_type: ValueType) -> str:
    """Spell a type for a reader, who needs no quotes around a dim such as `past + seq`."""
    return _STRING.sub(_unquoted, spell_type(value_type))


def _unquoted(name: re.Match[str]) -> str:
    return name[0][1:-1] if _ARITHMETIC.fullmatch(name[0]) else name[0]


def _spell_dotted(name: str) -> str:
    return name if all(map(is_identifier, name.split("."))) else quote(name)


@lru_cache(maxsize=4096)
def spell_type(value_type: ValueType) -> str:
    """The one spelling of a type, for texts and messages. Empty if the standard has none."""
    if value_type.kind == TENSOR:
        return _spell_tensor_type(value_type.elem_type, value_type.shape)
    proto = value_type.to_proto()

    def inner(nested: TypeProto) -> str:
        return spell_type(ValueType.from_proto(nested))

    match value_type.kind:
        case "sparse_tensor_type":
            return f"sparse_tensor({_spell_tensor_type(value_type.elem_type, value_type.shape)})"
        case "sequence_type":
            return f"seq({inner(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({inner(proto.optional_type.elem_type)})"
        case "map_type":
            key = dtypes.type_name(proto.map_type.key_type)
            return f"map({key}, {inner(proto.map_type.value_type)})"
        case "opaque_type":
            opaque = proto.opaque_type
            name = _spell_dotted(to_str(opaque.name)) if opaque.HasField("name") else ""
            if opaque.HasField("domain"):
                return f"opaque({_spell_dotted(to_str(opaque.domain))}, {name})"
            return f"opaque({name})"
    return ""


def spell_header(proto: ModelProto | FunctionProto) -> dict[str, str]:
    """Return the text of each header entry, by key."""
    entries = {}
    for key in MODEL_KEYS if isinstance(proto, ModelProto) else FUNCTION_KEYS:
        value = getattr(proto, key)
        if key == "opset_import":
            pairs = [f"{quote(to_str(entry.domain))} : {entry.version}" for entry in value]
            spelled = f"[{', '.join(pairs)}]" if pairs else ""
        elif key == "metadata_props":
            pairs = [f"{quote(to_str(e.key))} : {quote(to_str(e.value))}" for e in value]
            rows = "\n  " + ",\n  ".join(pairs) + "\n" if len(pairs) > 1 else "".join(pairs)
            spelled = f"[{rows}]" if pairs else ""
        elif proto.HasField(key):
            spelled = str(value) if isinstance(value, int) else quote(to_str(value))
        else:
            continue
        if spelled:
            entries[key] = f"{key}: {spelled}"
    return entries


class Speller:
    """Spells items one after another. `begin` resets what it found out about the last one."""

    def __init__(self, habits: Habits, inline: int | None = None) -> None:
        self.habits = habits
        self.inline = inline
        self.weights: dict[str, Blob] = {}
        self._names: dict[str, str] = {}
        self.begin()

    def begin(self) -> None:
        self.exact = True  # surely no note is needed
        self.has_weights = False
        self.subgraphs: list[Graph] = []
        self.decoded: list[str] = []  # the values of tensors that print as bit patterns

    def by_reference(self, data: TensorData) -> bool:
        """Whether a tensor's values go in `weights/`, and not in the text."""
        if data.blob is None or data.external:
            return False
        if self.inline is None and data.inline is not None:
            return not data.inline
        limit = INLINE_LIMIT if self.inline is None else self.inline
        # Dims can be wrong, so the bytes count too.
        size = data.blob.size
        return size > 0 and (data.count > limit or size > max(limit, 1) * _LARGEST_ELEMENT)

    def name(self, name: str) -> str:
        spelled = self._names.get(name)
        if spelled is None:
            spelled = spell_name(name)
            if name.isprintable():
                self._names[name] = spelled
            else:
                self.exact = False
        return spelled

    def _string(self, text: str) -> str:
        self.exact &= text.isprintable()
        return quote(text)

    def _slots(self, tensors: list[Tensor]) -> str:
        known = self._names
        return ", ".join([known.get(t.name) or self.name(t.name) for t in tensors])

    def value(self, name: str, value_type: ValueType | None) -> str:
        """Spell a name with its type, as in a signature."""
        spelled = quote(name) if name in TYPE_WORDS else self.name(name)
        self.exact &= bool(name)
        if value_type is None:
            return spelled
        words = spell_type(value_type)
        if value_type.wire is not None or not words.isascii() or words.startswith("undefined"):
            self.exact = False
        return f"{words} {spelled}" if words else spelled

    def initializer(self, constant: Constant) -> str:
        data = constant.data
        head = self.value(constant.name, ValueType(data.elem_type, data.dims))
        return f"{head} = {self._content(data)}"

    def _attribute_tensor(self, constant: Constant) -> str:
        data = constant.data
        head = _spell_tensor_type(data.elem_type, data.dims)
        if constant.name and is_identifier(constant.name):
            head = f"{head} {constant.name}"
        elif constant.name or constant.blank_name not in (None, self.habits.empty_tensor_names):
            self.exact = False
        content = self._content(data)
        return f"{head} {content}" if content[0] == "{" else f"{head} = {content}"

    def _content(self, data: TensorData) -> str:
        element = dtypes.ELEMENT_TYPES.get(data.elem_type)
        if data.extra or element is None or data.typed not in (None, self.habits.typed_tensors):
            self.exact = False
        if data.external:
            entries = data.external
            if len(entries) == 1 and WEIGHT_LOCATION.fullmatch(entries[0][1]):
                entries, self.exact = ((entries[0][0], f"./{entries[0][1]}"),), False
            return f"[{', '.join(f'{self._string(k)}: {self._string(v)}' for k, v in entries)}]"
        if data.blob is not None and self.by_reference(data):
            self.weights[data.blob.digest] = data.blob
            self.has_weights = True
            return f'["location": "{FOLDER}/{data.blob.digest}"]'
        literal, exact = spell_elements(data)
        self.exact &= exact
        if element and element.is_encoded and 0 < data.count <= INLINE_LIMIT and not data.fault():
            self.decoded.append(spell_values(data))
        return literal

    def _literal(self, kind: AttributeKind, value: Any) -> str:
        if kind is AttributeKind.TENSOR:
            return self._attribute_tensor(value)
        if kind is AttributeKind.FLOAT:
            self.exact &= value == value
            return spell_float(value)
        if kind is AttributeKind.STRING:
            return self._string(value)
        if kind is AttributeKind.GRAPH:
            self.subgraphs.append(value)
            return SUBGRAPH
        if kind is AttributeKind.TYPE_PROTO:
            self.exact = False
            return spell_type(ValueType.from_proto(value)) or "undefined[]"
        return str(value)

    def attribute(self, name: str, value: Any, form: AttributeForm | None) -> str:
        if form is None and name:
            if type(value) is int:
                return f"{self.name(name)} = {value}"
            if type(value) is Constant and not value.is_sparse:
                return f"{self.name(name)} = {self._attribute_tensor(value)}"
        spelled = self.name(str(name))
        if not name or (form and (form.extra or form.untyped or form.valueless)):
            self.exact = False
        if isinstance(value, AttributeRef):
            kind = reference_kind(value.type)
            annotation = f": {kind.name.lower()}" if kind else ""
            return f"{spelled}{annotation} = @{self.name(value.name)}"
        kind = AttributeKind.UNDEFINED
        if not isinstance(value, NoValue):
            kind, value = as_attribute(name, value, form)
        if not kind or SINGULAR.get(kind, kind) is AttributeKind.SPARSE_TENSOR:
            self.exact = False
            return f"{spelled}: {_NO_LITERAL}"
        if kind not in SINGULAR:
            return f"{spelled} = {self._literal(kind, value)}"
        if kind is AttributeKind.INTS and value:
            return f"{spelled} = {spell_list(list(map(str, value)), '[]', 16)}"
        items = [self._literal(SINGULAR[kind], item) for item in value]
        if kind in (AttributeKind.FLOATS, AttributeKind.STRINGS) and items:
            return f"{spelled} = {spell_list(items, '[]', 8)}"
        return f"{spelled}: {kind.name.lower()} = [{', '.join(items)}]"

    def _attributes(self, holder: Node | Function) -> str:
        """Return them in their brackets: one a line, if any takes several."""
        forms = holder.forms or {}
        spelled = [
            self.name(str(name))
            if value is None and isinstance(holder, Function)
            else self.attribute(name, value, forms.get(name))
            for name, value in holder.attrs.items()
        ]
        joined = ", ".join(spelled)
        if self.subgraphs or "\n" in joined:
            return "<\n  " + ",\n".join(spelled).replace("\n", "\n  ") + "\n>"
        return f"<{joined}>"

    def node(self, node: Node) -> str:
        """Spell a node. Each subgraph is left as `SUBGRAPH`, and added to `subgraphs`."""
        operator = self.name(node.op)
        if node.domain:
            operator = f"{_spell_dotted(node.domain)}.{operator}"
            self.exact &= node.domain.isprintable()
        elif node.domain is None:
            if node.loaded_domain is None and self.habits.empty_domains:
                self.exact = False
        elif not self.habits.empty_domains:
            self.exact = False
        if not node.op:
            self.exact = False
        if node.overload is not None:
            operator = f"{operator}:{self.name(node.overload)}"
        head = f"{self._slots(node.outputs)} = {operator}".lstrip()
        if node.name or node.blank_name:
            head = f"[{self.name(node.name)}] {head}"
        inputs = self._slots(node.inputs)
        if not node.attrs:
            return f"{head} ({inputs})"
        if "\n" in (attributes := self._attributes(node)):
            return f"{head} ({inputs}) {attributes}"
        return f"{head} {attributes} ({inputs})"

    def function_title(self, function: Function) -> str:
        """Return the name and the attributes."""
        name = self.name(function.name)
        return f"{name} {self._attributes(function)}" if function.attrs else name
