"""Keeping a model's text as it was, flat or layered, through an edit made in the other form."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from textir.grammar.text import recover_form
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.origin import Origin
from textir.ir.walk import all_constants, nested, roots


def _items(graph: Graph) -> Iterator[tuple[Hashable, Any]]:
    """Yield all that has an origin, each with a key that another reading of the model shares."""
    for root in roots(graph):
        home = root.key if isinstance(root, Function) else None
        places: dict[Graph, Hashable] = {root: home}
        for scope in nested(root):
            place = places[scope]
            yield (place, "graph"), scope
            for constant in scope.initializers:
                yield (place, "weight", constant.name), constant
            for role, entries in scope.declared.items():
                for entry in entries:
                    yield (place, role, entry.tensor.name), entry
            for node in scope.nodes:
                key = place, "node", next((t.name for t in node.outputs if t.name), node.name)
                places.update({body: (key, i) for i, body in enumerate(node.bodies())})
                yield key, node


def counterparts(graph: Graph, other: Graph) -> dict[Any, Any]:
    """Return the nodes and weights of `other`, by those of `graph` that have their names."""
    theirs = dict(_items(other))
    shared = ((key, item) for key, item in _items(graph) if key in theirs)
    return {item: theirs[key] for key, item in shared if key[1] in ("node", "weight")}  # type: ignore[index]


def _comments(origin: Origin | None) -> tuple[list[str], list[str], str]:
    return ([*origin.before], [*origin.inner], origin.after) if origin else ([], [], "")


def _comments_alone(origin: Origin | None) -> Origin | None:
    if origin is None or not any(_comments(origin)):
        return None
    alone = Origin(origin.document, origin.start, origin.end)
    alone.before, alone.inner, alone.after = _comments(origin)
    return alone


def keep_form(graph: Graph, old: Graph, unedited: Graph | None = None) -> None:
    """Give the items of `graph` the places in a text that they had in `old`, if it has one.

    An item whose comments differ from those in `unedited` keeps the new ones instead.
    """
    if old.layout and not old.layout.layers_domain:
        recover_form(old.layout)  # later, `graph` would be taken for what that text says
    graph.layout, graph.stored_as = old.layout, old.stored_as
    former = dict(_items(old))
    shown = dict(_items(unedited)) if unedited else {}
    for key, item in _items(graph):
        twin = former.pop(key, None)
        is_reworded = key in shown and _comments(item.origin) != _comments(shown[key].origin)
        if isinstance(item, Graph):
            item.origin = twin.origin if twin is not None else None
        elif twin is None or is_reworded:
            item.origin = _comments_alone(item.origin)
        else:
            item.origin = twin.origin
    chosen = {
        (constant.name, constant.data.content_key()): constant.data.inline
        for constant in all_constants(old)
        if constant.data.inline is not None
    }
    for constant in all_constants(graph):
        if not constant.data.external:
            inline = chosen.get((constant.name, constant.data.content_key())) if chosen else None
            constant.data = replace(constant.data, inline=inline)
