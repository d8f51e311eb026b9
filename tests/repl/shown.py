"""Harvesting the names from what textir prints."""

import re

from textir.grammar.literals import unquote
from textir.grammar.reading.parser import parse_syntax
from textir.grammar.reading.syntax import GraphSyntax
from textir.grammar.source.syntax import AssignmentSyntax, inner_parts


def in_text(text):
    """Return the names that a source or layered text defines: values, labels and functions."""
    syntax = parse_syntax(text, "source")[0]
    found = [function.name for function in syntax.functions]
    found += [row.name for row in (syntax.table.items if syntax.table else ())]
    parts = [syntax.graph, *syntax.functions]
    for part in parts:
        parts += inner_parts(part)
        if isinstance(part, AssignmentSyntax):
            found += [part.label, *part.targets]
        elif isinstance(part, GraphSyntax):
            entries = (*part.inputs.items, *part.outputs.items, *part.declarations.items)
            found += [getattr(entry, "name", None) for entry in entries]
    own = re.findall(r"\bself\.[\w.]+", text)
    return {*(unquote(token.text) for token in found if token and token.text), *own}


def in_table(text):
    """Return the rows' names, and the classes, of `layers` or `profile`."""
    rows = re.findall(r"[├└] (\S+(?:, \S+)*)(?: +×\d+)?(?: +(?:call )?([A-Z]\w+))?", text)
    names = {name for row in rows for cell in row for name in cell.split(", ")}
    return names - {"", "its", "If", "Loop"}


def in_picture(dot):
    """Return the titles of an overview's frames and boxes, but for those that name operators."""
    titles = re.findall(r"<b>([^<]+)</b>", dot)
    return {x for x in titles if re.fullmatch(r"[a-z…][^ ]*", x)}


def in_found(text):
    """Return the results' names of `find`."""
    return [unquote(name) for name in re.findall(r'(?m)^  (?:\[\S+\] )?("[^"]*"|\w+) = ', text)]
