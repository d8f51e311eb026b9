"""Merging the maps of a layered or a source text, record by record.

It never conflicts: a map cannot change what a model computes, and a record that does not fit the
merged text is passed over when the two are read.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from textir.analysis.keyed import grouped
from textir.layered.source_map import Entry
from textir.merging.joining import merged_order
from textir.merging.picking import pick
from textir.source.places import NodePlace

#: Records are found again by the first of these that they have.
_IDENTIFYING = ("at", "location", "outputs", "name")
_Records = dict[tuple[Any, ...], Entry]


def _records(content: bytes) -> _Records:
    """Each key starts with the graph that the record belongs to."""
    records: _Records = {}
    seen: Counter[Hashable] = Counter()
    scope = ""
    for line in content.decode("utf-8-sig", "replace").splitlines():
        with suppress(ValueError, RecursionError):
            if isinstance(entry := json.loads(line), dict):
                kind = str(entry.get("is"))
                name = next((str(entry[key]) for key in _IDENTIFYING if key in entry), "")
                if kind == "graph":
                    scope, name = f"graph {entry.get('at')}", ""
                seen[scope, kind, name] += 1
                records[scope, kind, name, seen[scope, kind, name]] = entry
    return records


def _field(base: Any, ours: Any, theirs: Any) -> Any:
    """Each side may have changed its own part, such as another operand of one node."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        old = base if isinstance(base, dict) else {}
        parts = {key: _field(old.get(key), ours.get(key), theirs.get(key)) for key in ours | theirs}
        return {key: part for key, part in parts.items() if part is not None}
    return pick(base, ours, theirs)


def _kept_apart(base: _Records, ours: _Records, theirs: _Records) -> _Records:
    """Return their records. Two new nodes that differ are two, even if both have one name."""
    clashing = {
        key
        for key in (ours.keys() & theirs.keys()) - base.keys()
        if len({NodePlace.read(side[key])._replace(rank=0) for side in (ours, theirs)}) > 1
    }
    return {(*key, "theirs") if key in clashing else key: entry for key, entry in theirs.items()}


def _by_layer(places: dict[tuple[Any, ...], NodePlace]) -> dict[Any, list[tuple[Any, ...]]]:
    ranked = sorted(places, key=lambda key: places[key].rank)
    return grouped(ranked, lambda key: (key[0], places[key].labels))


def _rank_anew(merged: _Records, tables: list[_Records]) -> None:
    """A source text's nodes are numbered within each layer, and each side counted only its own."""
    places = [
        {key: NodePlace.read(entry) for key, entry in table.items() if "sums" in entry}
        for table in tables
    ]
    layers = list(map(_by_layer, places))
    for layer in layers[1] | layers[2]:
        orders = (side.get(layer, []) for side in layers)
        kept = (key for key in merged_order(*orders) if key in merged)
        for rank, key in enumerate(k for k in kept if NodePlace.read(merged[k]).labels == layer[1]):
            versions = [side[key] for side in places if key in side]
            place = (
                NodePlace(*map(pick, *versions))
                if len(versions) == 3
                else NodePlace.read(merged[key])
            )
            merged[key] |= {k: v for k, v in place._replace(rank=rank).fields().items() if v}


def merge_maps(*contents: bytes) -> bytes:
    """Where both sides changed one field of a record, ours wins."""
    tables = [_records(content) for content in contents]
    tables[2] = _kept_apart(*tables)
    merged: _Records = {}
    for key in merged_order(*map(list, tables)):
        base, ours, theirs = (table.get(key) for table in tables)
        if ours is not None and theirs is not None:
            merged[key] = _field(base, ours, theirs)
        elif base is None:
            merged[key] = ours or theirs or {}
    _rank_anew(merged, tables)
    scopes: dict[str, list[Entry]] = {"": []}
    for key, entry in merged.items():
        scopes.setdefault(key[0], []).append(entry)
    entries = (entry for entries in scopes.values() for entry in entries)
    return "".join(f"{json.dumps(entry, separators=(',', ':'))}\n" for entry in entries).encode()
