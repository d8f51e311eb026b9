"""The short cut for a node that the grammar took as one PLAIN_NODE token."""

from __future__ import annotations

import re
from typing import Any

from textir.grammar.literals import STRING, unquote
from textir.grammar.reading.interpreter import Interpreter
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import PlainNodeSyntax
from textir.ir.linking import LooseNode
from textir.ir.tensor import Constant

_NAME = rf"{STRING}|\w++"
_NAMES = rf"(?:{_NAME}|, )*+"
#: It only splits; the terminal has already checked the form.
_PARTS = re.compile(
    rf'(?:\[({_NAME})\] )?({_NAMES}) = ([\w.]++) (?:<((?:[^">]++|{STRING})++)> )?\((.*)\)',
    re.DOTALL,
)
_EACH_NAME = re.compile(_NAME)


def _names(listed: str) -> list[str]:
    if "," in listed:
        return list(map(unquote, _EACH_NAME.findall(listed)))
    return [unquote(listed)] if listed else []


def _own_copy(value: Any) -> Any:
    """Nodes must not share what can be changed in place."""
    if type(value) is list:
        return value[:]
    if type(value) is Constant:
        twin = Constant(value.name, value.data)
        if value.blank_name:
            twin.blank_name = True
        return twin
    return value


class PlainNodeReader:
    """Reads each distinct attribute list once, by the full rules and in its place in `text`."""

    def __init__(self, text: str, interpreter: Interpreter) -> None:
        self._text = text
        self._interpreter = interpreter
        self._attributes: dict[str, dict[str, Any]] = {}

    def node(self, syntax: PlainNodeSyntax) -> LooseNode:
        parts = _PARTS.match(self._text, syntax.start, syntax.end)
        assert parts
        label, outputs, operator, listed, inputs = parts.groups()
        attrs = self._read_attributes(listed, parts.start(4)) if listed else {}
        domain, _, op = operator.rpartition(".")
        node = self._interpreter.bare_node(domain, op, label and unquote(label), attrs)
        return LooseNode(node, _names(inputs), _names(outputs))

    def _read_attributes(self, listed: str, start: int) -> dict[str, Any]:
        """`listed` is what stands between `<` and `>`, at `start`."""
        known = self._attributes.get(listed)
        if known is None:
            interpreter = self._interpreter
            syntax, _ = parse_syntax(self._text, "attributes", start - 1, start + len(listed) + 1)
            holder, errors = interpreter.bare_node("", "", None, {}), interpreter.errors
            for attribute in syntax.items:
                interpreter.add_attribute(attribute, holder)
            known = dict(holder.attrs)
            if interpreter.errors == errors:  # an error is reported at each of its places
                self._attributes[listed] = known
        return {name: _own_copy(value) for name, value in known.items()}
