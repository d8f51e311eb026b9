"""Spelling small constants and attributes, as shortly as reading them back allows."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from textir.analysis.literals import converted, literal_type
from textir.analysis.numbering import attribute_key
from textir.errors import Error
from textir.grammar.elements import spell_elements, spell_values
from textir.grammar.literals import spell_float, spell_name
from textir.grammar.writing.speller import INLINE_LIMIT, Speller, spell_type
from textir.ir import dtypes
from textir.ir.attribute_types import reference_kind
from textir.ir.attributes import AttributeForm, AttributeRef
from textir.ir.data import TensorData, to_bytes
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType
from textir.layered.constants import bare, is_plain
from textir.operators.constants import TYPE_ATTRIBUTES, long_list
from textir.operators.schemas import schema_attributes
from textir.operators.traits import CONVOLUTIONS, POOLING
from textir.source.forms import is_incidental
from textir.source.parts import StoredUse
from textir.source.stored_values import NoSugar

#: The standard gives these in words: the entry, and how many there are for each axis.
_WINDOW_DEFAULTS = {
    "strides": (1, 1),
    "dilations": (1, 1),
    "pads": (0, 2),
    "output_padding": (0, 1),
}


def default_of(node: Node, name: str, root: Graph) -> Any:
    """Return what an attribute is if it is left out, or None."""
    known = (schema_attributes(node, root) or {}).get(name)
    if known is None or node.overload or any(f.key == node.callee for f in root.functions):
        return None
    if name in _WINDOW_DEFAULTS and node.standard_op in CONVOLUTIONS | POOLING:
        (entry, each), kernel = _WINDOW_DEFAULTS[name], node.attrs.get("kernel_shape")
        # Runtimes refuse explicit pads beside auto_pad, and they overrule an output_shape.
        is_plain_window = node.attrs.get("auto_pad", "NOTSET") == "NOTSET" or name != "pads"
        is_plain_window &= "output_shape" not in node.attrs
        return [entry] * each * len(kernel) if is_plain_window and type(kernel) is list else None
    return list(known[1]) if isinstance(known[1], list) else known[1]


def one_line(spelled: str) -> str:
    """Undo the rows of a long list. No string holds a line end."""
    lines = [line.strip() for line in spelled.split("\n")]
    return lines[0] + " ".join(lines[1:-1]) + lines[-1] if lines[1:] else spelled


def spell_content(data: TensorData) -> str | None:
    """Return the values in braces, unless that loses any of their bits."""
    text, is_exact = spell_elements(data)
    return one_line(text) if is_exact else None


class LiteralSpeller:
    """Remembers each spelling, since a stack has the same few constants in every layer."""

    def __init__(self, root: Graph, opsets: Mapping[str, int], code: Callable[[Tensor], int]):
        self._root, self._opsets, self._code = root, opsets, code
        self._plain: dict[Hashable, tuple[str, Array] | None] = {}
        self._attributes: dict[Hashable, str | None] = {}

    def typed(self, data: TensorData) -> str | None:
        content = spell_content(data)
        return content and f"{spell_type(ValueType(data.elem_type, data.dims))} {content}"

    def operands(
        self, node: Node, literals: Mapping[int, TensorData], may_be_plain: bool
    ) -> dict[int, str | None]:
        """Each is plain if it would get its own type back. None sends it to the table."""
        found = {slot: self._as_plain(data) for slot, data in literals.items() if may_be_plain}
        plain = {slot: pair for slot, pair in found.items() if pair}
        while True:
            arrays = {slot: array for slot, (_, array) in plain.items()}
            types = {s: literal_type(node, s, arrays, self._opsets, self._code) for s in plain}
            wrong = [slot for slot in plain if types[slot] != literals[slot].elem_type]
            if not wrong:
                break
            del plain[wrong[0]]
        return {s: plain[s][0] if s in plain else self.typed(d) for s, d in literals.items()}

    def _as_plain(self, data: TensorData) -> tuple[str, Array] | None:
        key = data.content_key()
        if key not in self._plain:
            self._plain[key] = _plain_numbers(data)
        return self._plain[key]

    def attribute(self, node: Node, name: str) -> list[str | StoredUse | Graph] | None:
        """Return an attribute's parts, or None if it is at its default."""
        value, form = node.attrs[name], (node.forms or {}).get(name)
        if isinstance(value, Graph):
            return [f"{spell_name(name)} = ", value]
        if isinstance(value, list | tuple) and value and isinstance(value[0], Graph):
            graphs = [part for graph in value for part in (", ", graph)]
            return [f"{spell_name(name)}: graphs = [", *graphs[1:], "]"]
        if isinstance(value, Constant):
            if not is_plain(value.data):
                raise NoSugar
            is_small = value.data.count <= INLINE_LIMIT and not value.data.fault()
            if is_small and (typed := self.typed(value.data)):
                return [f"{spell_name(name)} = {typed}"]
            return [f"{spell_name(name)}: tensor = ", StoredUse(value.data, None, node, name)]
        if (data := long_list(value)) and spell_content(data):
            return [f"{spell_name(name)} = ", StoredUse(bare(data), None, node, name)]
        if isinstance(value, str) and not value.isprintable():  # a string has no escapes
            data = TensorData.from_array(np.frombuffer(to_bytes(value), np.uint8))
            return [f"{spell_name(name)}: string = ", StoredUse(data, None, node, name)]
        window = repr(
            [node.attrs.get(each) for each in ("kernel_shape", "auto_pad", "output_shape")]
        )
        kind = reference_kind(value.type) if isinstance(value, AttributeRef) else None
        key = (
            node.callee,
            name,
            attribute_key(name, value),
            form,
            kind,
            name in _WINDOW_DEFAULTS and window,
        )
        if key not in self._attributes:
            self._attributes[key] = self._plain_attribute(node, name)
        spelled = self._attributes[key]
        return None if spelled is None else [spelled]

    def _plain_attribute(self, node: Node, name: str) -> str | None:
        value, form = node.attrs[name], (node.forms or {}).get(name)
        speller, default = Speller(Habits()), default_of(node, name, self._root)
        if form and is_incidental(form):
            form = AttributeForm(form.kind)
        spelled = one_line(speller.attribute(name, value, form))
        if not speller.exact:  # the speller doubts every NaN
            speller.begin()
            speller.attribute(name, _without_plain_nans(value), form)
        if (
            "\0" in spelled
            or speller.has_weights
            or not (speller.exact or _is_type(speller, value))
        ):
            raise NoSugar
        if default is not None and attribute_key(name, default) == attribute_key(name, value):
            return None
        if name in TYPE_ATTRIBUTES and node.standard_op and type(value) is int:
            return (
                f"{name} = {dtypes.type_name(value)}" if value in dtypes.ELEMENT_TYPES else spelled
            )
        return spelled


def _without_plain_nans(value: Any) -> Any:
    """Return an attribute with zero for each NaN that the word `nan` gives back."""
    if isinstance(value, list):
        return list(map(_without_plain_nans, value))
    is_plain_nan = type(value) is float and struct.pack("d", value) == struct.pack("d", math.nan)
    return 0.0 if is_plain_nan else value


def _is_type(speller: Speller, value: Any) -> bool:
    """The speller doubts every type, but a plain one reads back as it is."""
    return hasattr(value, "tensor_type") and bool(spell_type(ValueType.from_proto(value)))


def _plain_numbers(data: TensorData) -> tuple[str, Array] | None:
    """Return the numbers without their type, and as they are read, if they give the same bits."""
    element = dtypes.ELEMENT_TYPES[data.elem_type]
    if len(data.dims) > 1 or data.elem_type == dtypes.STRING or element.dtype.kind == "c":
        return None
    values: list[Any] = data.array().reshape(-1).tolist()
    if element.is_float:
        if any(map(math.isnan, values)):
            return None
        words = [spell_float(value, element.bits == 64) for value in values]
        words = spell_values(data)[1:-1].split(", ") if element.is_encoded and values else words
        values = list(map(float, words))
    else:
        words = [str(value).lower() for value in values]
    array = np.array(values, None if values else np.int64).reshape(data.dims)
    try:
        again = TensorData.from_array(converted(array, data.elem_type, ""))
    except Error:
        return None
    if array.dtype.kind == "u" or again.content_key() != data.content_key():
        return None
    return f"[{', '.join(words)}]" if data.dims else words[0], array
