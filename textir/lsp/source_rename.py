"""Renaming within a source text. It is refused unless every name then means what it did."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from textir.analysis.keyed import grouped
from textir.checking.source_recovery import all_parts, parse_source
from textir.errors import Error, quoted
from textir.grammar.literals import TYPE_WORDS, quote, unquote
from textir.grammar.reading.syntax import Token, ValueSyntax
from textir.grammar.source.syntax import SourceSyntax
from textir.lsp.source_names import SELF, NameLinks, NameSite, spelled_out

_STEP = re.compile(r"(?:\{[^}]*\}|[^.])+")
_PLAIN = re.compile(r"[A-Za-z_](?:\w|\.(?=[\w{])|\{[\w.,+ -]+\})*", re.ASCII)


def renamed(
    syntax: SourceSyntax, names: NameLinks, text: str, mention: NameSite, name: str
) -> list[tuple[Token, str]]:
    """Return each token that changes with its new spelling, or raise an Error."""
    if mention.token.text.startswith(SELF) and not name.startswith(SELF):
        name = SELF + name
    group = names.related(mention)
    if all(each.token.value == mention.token.value for each in group):
        is_plain = _PLAIN.fullmatch(name) and name not in TYPE_WORDS and not name.startswith(SELF)
        edits = [(each.token, name if is_plain else quote(name)) for each in group]
    else:
        edits = [(each.token, _respelled(each.token, mention, name)) for each in group]
    changed = text
    for token, spelling in reversed(edits):
        changed = changed[: token.start] + spelling + changed[token.end :]
    parsed, broken = parse_source(changed)
    if broken or not parsed:
        raise Error(f"{quoted(name)} cannot stand in all the places of this name")
    after = NameLinks(parsed[0], changed)
    if _meaning(parsed[0], after) != _meaning(syntax, names):
        raise Error(f"the name {quoted(name)} is taken, so this would change the model")
    return edits


def _respelled(token: Token, chosen: NameSite, name: str) -> str:
    """Change the same steps in another spelling, as in `self.up` and `layers.{0..3}.up`."""
    old, new, steps = map(_STEP.findall, (chosen.token.value, name, token.value))
    first = last = 0
    while first < min(len(old), len(new)) - 1 and old[first] == new[first]:
        first += 1
    while first + last < min(len(old), len(new)) - 1 and old[-1 - last] == new[-1 - last]:
        last += 1
    gone, fresh = old[first : len(old) - last], new[first : len(new) - last]
    # The spellings of a weight end alike, and those of a value start alike.
    at = len(steps) - last - len(gone) if chosen.kind == "weight" else first
    if at < 0 or steps[at : at + len(gone)] != gone or "{" in "".join(gone + fresh):
        raise Error(f"this is also spelled {quoted(token.value)}, which cannot be renamed so")
    spelling = ".".join([*steps[:at], *fresh, *steps[at + len(gone) :]])
    return quote(unquote(spelling)) if token.text[0] == '"' else spelling


def _meaning(syntax: SourceSyntax, names: NameLinks) -> Any:
    """Return what refers to what, and how many names there are where none may stand twice."""
    rank = {mention: number for number, mention in enumerate(names.mentions)}
    links = [(m.kind, m.defines, [rank[target] for target in m.targets]) for m in names.mentions]
    ends = [[*syntax.graph.inputs.items, *syntax.graph.outputs.items]]
    ends += [function.inputs.items for function in syntax.functions]
    counts = [len(set(_listed(entries))) for entries in ends]
    # Nor may a loop's variable hide a value.
    values = grouped((m for m in names.mentions if m.kind == "value"), lambda m: m.token.value)
    hidden = sum(
        value.reach[0] <= number.token.start < value.reach[1]
        for number in names.mentions
        if number.kind == "number" and number.defines
        for value in values.get(number.token.value, ())
    )
    return links, counts, hidden, len(names.table), len(names.functions)


def _listed(entries: list[Any]) -> Iterator[str]:
    for part in (part for entry in entries for part in all_parts(entry)):
        if isinstance(part, ValueSyntax) and part.name:
            yield from spelled_out(part.name, {}) or [part.name.text]
