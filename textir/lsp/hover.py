"""What the editor shows about the thing under the cursor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from textir.analysis.describe import describe_type
from textir.analysis.statistics import describe_weight
from textir.errors import clip, printable
from textir.grammar.literals import spell_name
from textir.ir.contents import opset_versions
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.lsp.navigation import Spot, function_at
from textir.matching.details import attribute_text
from textir.operators.constants import stored_value
from textir.operators.schemas import attributes_of, domain_of, find_schema


class Markup(NamedTuple):
    """How a client wants things set off. A model's own text stands only in blocks."""

    block: Callable[[str], str]
    code: Callable[[str], str]
    bold: Callable[[str], str]


def _fenced(text: str) -> str:
    """Nothing within it is markup."""
    return f"````onnxtxt\n{printable(text).replace('````', '')}\n````"


PLAIN_TEXT = Markup(printable, str, str)
MARKDOWN = Markup(_fenced, "`{}`".format, "**{}**".format)


def describe(spot: Spot, types: Mapping[Tensor, ValueType], markup: Markup) -> str | None:
    """Return a value's type and statistics, or an operator's or attribute's manual."""
    if function := function_at(spot):
        ends = (", ".join(t.name for t in side) for side in (function.inputs, function.outputs))
        signature = " => ".join(f"({names})" for names in ends)
        return markup.block(
            f"{function.name} {signature}  # {clip(function.doc_string, 300)}".removesuffix("  # ")
        )
    if spot.node is not None:
        opsets, domain = opset_versions(spot.root), domain_of(spot.node)
        return operator_manual(spot.node.op, domain, opsets, spot.attribute, markup)
    assert spot.tensor is not None
    known, data = types.get(spot.tensor) or spot.tensor.value_type, stored_value(spot.tensor)
    heading = markup.block(f"{describe_type(known)} {spell_name(spot.tensor.name)}")
    return f"{heading}\n\n{describe_weight(data)}" if data else heading


def operator_manual(
    op: str, domain: str, opsets: Mapping[str, int], attribute: str | None, markup: Markup
) -> str | None:
    schema = find_schema(op, domain, opsets.get(domain))
    if schema is None:
        return None
    attributes = {}
    for name, known in schema.attributes.items():
        kind, default = (attributes_of(op, domain, opsets.get(domain)) or {})[name]
        usually = "" if default is None else f", default {attribute_text(default)}"
        words = kind.name.lower() + usually
        attributes[name] = f"{markup.code(name)} ({words}): {' '.join(known.description.split())}"
    if attribute is not None:
        return attributes.get(attribute)
    heading = f"{markup.bold(op)}, as of opset {schema.since_version}"
    parts = [heading, inspect.cleandoc(schema.doc or "")]
    sections = {
        title: [f"{markup.code(f.name)}: {' '.join(f.description.split())}" for f in formals]
        for title, formals in (("Inputs", schema.inputs), ("Outputs", schema.outputs))
    }
    for title, rows in (*sections.items(), ("Attributes", list(attributes.values()))):
        parts += [markup.bold(title), "\n".join(f"- {row}" for row in rows)] if rows else []
    return "\n\n".join(parts)
