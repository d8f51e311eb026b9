"""What can be typed at a place of a source text."""

from __future__ import annotations

import re

from lsprotocol.types import CompletionItemKind as Kinds

from textir.checking.source_recovery import statement_start
from textir.grammar.literals import STRING
from textir.grammar.reading.syntax import FunctionSyntax, GraphSyntax, GroupSyntax, Token
from textir.grammar.source.syntax import SourceSyntax
from textir.ir import dtypes
from textir.lsp.answers import Offer, Offers
from textir.lsp.source_names import SELF, NameLinks, parameters_of
from textir.operators.constants import TYPE_ATTRIBUTES
from textir.operators.schemas import attribute_kind, find_schema, operator_versions

_TYPED = re.compile(r"(?<![\w.])[A-Za-z_](?:[\w.]|\{[\w+ -]*\})*\Z")
_NO_CODE = re.compile(rf"{STRING}|#[^\n]*\n")
_IN_ATTRIBUTES = re.compile(
    r"([\w.]+)\s*(?:\([^()]*\)\s*)?<(?:(?:[^<>[\]]|\[[^][]*\])*,)?\s*(?:(\w+)\s*=\s*(@?))?\Z"
)


def opsets_of(syntax: SourceSyntax, root: GraphSyntax) -> dict[str, int]:
    """A layer has the model's."""
    own = root.header.items if isinstance(root, FunctionSyntax) else []
    stated = (e.value for e in own or syntax.header.items if e.key.value == "opset_import")
    pairs = [pair for group in stated if isinstance(group, GroupSyntax) for pair in group.items]
    numbers = {p.key.value: p.value.text for p in pairs if isinstance(p.value, Token)}
    return {
        "" if domain == "ai.onnx" else domain: int(number[:9])
        for domain, number in numbers.items()
        if number.isdigit()
    }


def root_at(syntax: SourceSyntax, offset: int) -> GraphSyntax:
    return next((f for f in reversed(syntax.functions) if f.start <= offset), syntax.graph)


def source_choices(syntax: SourceSyntax, names: NameLinks, text: str, offset: int) -> Offers:
    """The syntax may be of an earlier text, if this one is too broken."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    typed = found[0] if (found := _TYPED.search(line[-300:])) else ""
    start = statement_start(text[:offset] + "x", offset)
    is_in_table = syntax.table and offset > syntax.table.start
    if start is None or is_in_table or re.search('["#]', _NO_CODE.sub("", line)):
        return Offers(typed, [])
    root, before = root_at(syntax, offset), _NO_CODE.sub('""', text[start : offset - len(typed)])
    opsets = opsets_of(syntax, root)
    if within := _IN_ATTRIBUTES.search(before[-600:]):
        operator, attribute, is_reference = within.groups()
        if attribute is None:
            return Offers(typed, _attributes(operator, names, opsets))
        if is_reference:
            own = parameters_of(root) if isinstance(root, FunctionSyntax) else ()
            return Offers(typed, [Offer(name, Kinds.Property) for name in own])
        if attribute in TYPE_ATTRIBUTES:
            return Offers(typed, [Offer(name, Kinds.TypeParameter) for name in dtypes.CODES])
        return Offers(typed, _weights(names, root, typed))
    visible = (m for m in reversed(names.mentions) if m.reach[0] <= offset <= m.reach[1])
    choices = [Offer(m.token.text, Kinds.Variable) for m in visible if ".." not in m.token.text]
    if "=" in before:
        choices += [Offer(dim, Kinds.Constant, "dim") for dim in names.dims]
        choices += [
            Offer(f"{domain}.{name}".lstrip("."), Kinds.Class, "function" if domain else "layer")
            for (domain, name), function in names.functions.items()
            if function is not root
        ]
        choices += [
            Offer(f"{domain}.{op}".lstrip("."), Kinds.Function)
            for domain, version in opsets.items()
            for op, since in sorted(operator_versions(domain).items())
            if since <= version
        ]
        choices += _weights(names, root, typed) + _members(names, offset)
    if "." in typed:  # clients disagree on whether a dot is part of a word
        choices = [each for each in choices if each.text.startswith(typed.rpartition(".")[0] + ".")]
    return Offers(typed, list({each.text: each for each in choices}.values()))


def _members(names: NameLinks, offset: int) -> list[Offer]:
    """Return the members of families, in a loop with its number in the place of their range."""
    visible = [m for m in names.mentions if m.reach[0] <= offset <= m.reach[1]]
    numbers = [f"{{{m.token.text}}}" for m in visible if m.kind == "number"]
    found = []
    for family in (m.token.text for m in visible if ".." in m.token.text):
        spellings = [re.sub(r"\{(\d+)\.\.\d+\}", numbers[-1] if numbers else r"\1", family)]
        while listed := re.search(r"\{([^{}]*,[^{}]*)\}", spellings[0]):
            words = listed[1].replace(" ", "").split(",")
            spellings = [s.replace(listed[0], word, 1) for s in spellings[:99] for word in words]
        found += [Offer(spelling, Kinds.Variable) for spelling in spellings]
    return found


def _weights(names: NameLinks, root: GraphSyntax, typed: str) -> list[Offer]:
    """Return a layer's own weights, and those by their full names that start as is typed."""
    selves = tuple(prefix for prefix in names.selves.get(root.start, ()) if prefix)
    plain = [name for name in names.table if re.fullmatch(r"[A-Za-z_][\w.]*", name)]
    own = (
        SELF + name.removeprefix(prefix)
        for name in plain
        if name.startswith(selves)
        for prefix in selves
        if name.startswith(prefix)
    )
    full = (name for name in plain if name.startswith(typed))
    return [Offer(name, Kinds.Field, "weight") for name in dict.fromkeys([*own, *full])]


def _attributes(operator: str, names: NameLinks, opsets: dict[str, int]) -> list[Offer]:
    domain, _, op = operator.rpartition(".")
    if function := names.functions.get((domain, op)):
        return [Offer(name, Kinds.Property) for name in parameters_of(function)]
    schema = find_schema(op, domain, opsets.get(domain))
    listed = schema.attributes.items() if schema else ()
    return [Offer(name, Kinds.Property, attribute_kind(a).name.lower()) for name, a in listed]
