"""What a NAME selects if it is not the model's own, but one that textir has shown for something."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from textir.analysis.shown_names import is_in_stored_source, results_of, shortened
from textir.errors import Error, quoted
from textir.ir.walk import nested

if TYPE_CHECKING:
    from textir.analysis.selection import Found, Index


def is_own(index: Index, name: str) -> bool:
    """Whether the model's own names settle what a name means.

    The source text's names are plain words, and "mask" ends "attention_mask" by mere chance.
    """
    if index.named(name) or index.within_branch(name):
        return True
    is_ending = index.ends_a_name if re.fullmatch("[a-z_]+", name) else index.only_ending
    return bool(is_ending(name)) and not is_in_stored_source(index.graph, name)


def shown_as(index: Index, name: str, in_full: bool, only_looks: bool) -> list[Found]:
    """The arguments are those of `Index.shown`."""
    if not name or is_own(index, name) or index.matches_a_name(name):
        return []
    if found := _spelled_otherwise(index, name):
        return found
    texts, other = index.shown_names, index.only_ending(name)
    meanings = [] if other else index.own_layers(name)
    values = texts.values(name, in_full) if len(meanings) != 1 else []
    if not (values or in_full or len(meanings) > 1):
        layers = meanings[0] if meanings else texts.layers(name, index.whole.tree)
        values = results_of(layers, index.graph) if layers else texts.results(name)
    found = index.located(values)
    if found and other.endswith(f"_{name}") and not only_looks:
        _refuse_rival(index, name, other, found)
    return found


def _refuse_rival(index: Index, name: str, other: str, found: list[Found]) -> None:
    graph = index.graph
    if not is_in_stored_source(graph, name) and [each.item.name for each in found] != [other]:
        title = graph.name if graph.name.isidentifier() else "FUNCTION"
        raise Error(
            f"{quoted(name)} could mean {quoted(other)}, or what the source text calls so; "
            f"for that, put its function or its layer first, as in {title}.{name}"
        )


def _spelled_otherwise(index: Index, name: str) -> list[Found]:
    """Read an own name that is cut short, stands for several, or follows its function's."""
    for function in (f for f in index.graph.functions if name.startswith(f"{f.name}.")):
        named = index.named(name.removeprefix(f"{function.name}."))
        if found := [each for each in named if each.scope in set(nested(function))]:
            return index.narrowed(name, found)
    pattern = shortened(name)
    return [f for f in index.everything if pattern.fullmatch(f.item.name)] if pattern else []
