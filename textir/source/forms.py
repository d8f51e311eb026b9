"""How an attribute was stored, where that says nothing of its value and so belongs in the map."""

from __future__ import annotations

from typing import Any

from textir.ir.attributes import AttributeForm, AttributeRef, NoValue, classify
from textir.ir.node import Node
from textir.ir.proto import AttributeProto
from textir.layered.constants import is_mere_note
from textir.layered.recording import note_of
from textir.layered.source_map import Entry, get, note_in


def is_incidental(form: AttributeForm) -> bool:
    """A doc string is, and so is a zero without its field, as proto3 writes it."""
    return not form.untyped and is_mere_note(form.extra, AttributeProto)


def recorded_forms(node: Node) -> dict[str, Entry]:
    return {
        name: {"valueless": form.valueless, "note": note_of(form.extra, AttributeProto)}
        for name, form in (node.forms or {}).items()
        if name in node.attrs and (form.valueless or form.extra)
    }


def restore_forms(node: Node, entry: Entry) -> None:
    for name, fields in get(entry, "forms", dict[str, Any]()).items():
        value, form = node.attrs.get(name), (node.forms or {}).get(name)
        if not isinstance(fields, dict) or isinstance(value, NoValue | None):
            continue
        if form is None and not isinstance(value, AttributeRef):
            form = AttributeForm(classify(name, value)[0])
        if form:
            is_valueless = get(fields, "valueless", False) and value in (0, "")
            form = form._replace(valueless=is_valueless, extra=note_in(fields, AttributeProto))
            node.forms = {**(node.forms or {}), name: form}
