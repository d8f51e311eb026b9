"""Joining what only describes a model: metadata, doc strings and comments. These never conflict."""

from __future__ import annotations

from copy import copy
from typing import Any

from textir.ir.origin import Origin
from textir.merging.joining import merged_order
from textir.merging.picking import clash, pick


def _entries(message: Any) -> dict[tuple[str, Any], Any]:
    """Each key of the metadata counts as a field of its own."""
    entries: dict[tuple[str, Any], Any] = {}
    for field, value in message.ListFields():
        if field.name == "metadata_props":
            for entry in value:
                entries.setdefault((field.name, entry.key), []).append(entry)
        else:
            entries[field.name, None] = value
    return entries


def joined_fields(kind: Any, *wires: bytes, overruled: list[str] | None = None) -> bytes:
    """Join three encoded messages. Where both sides changed a field, ours wins over theirs."""
    if not clash(*wires):
        return pick(*wires)
    tables = [_entries(kind.FromString(wire)) for wire in wires]
    result = kind.FromString(wires[1])  # for its unknown fields
    for name, _ in tables[1]:
        result.ClearField(name)
    for key in merged_order(*map(list, tables)):
        values = [table.get(key) for table in tables]
        if clash(*values) and overruled is not None:
            overruled.append(str(key[1] or key[0]))
        if (value := pick(*values)) is None:
            continue
        if isinstance(value, int | float | str | bytes):
            setattr(result, key[0], value)
        elif hasattr(value, "ListFields"):
            getattr(result, key[0]).CopyFrom(value)
        else:
            getattr(result, key[0]).extend(value)
    return bytes(result.SerializeToString())


def _comments(origin: Origin | None) -> tuple[tuple[str, ...], tuple[str, ...], str]:
    return (tuple(origin.before), tuple(origin.inner), origin.after) if origin else ((), (), "")


def joined_origin(base: Origin | None, ours: Origin | None, theirs: Origin | None) -> Origin | None:
    """Return where an item stands in our text, unless their comments on it must be taken in."""
    old, mine, other = map(_comments, (base, ours, theirs))
    if ours is None or theirs is None or other in (old, mine) or hasattr(ours, "groups"):
        return ours or theirs
    result = copy(theirs)  # from another text, so the item is laid out afresh
    lines = [(*above, *inner) for above, inner, _ in (old, mine, other)]
    dropped = set(lines[0]) - (set(lines[1]) & set(lines[2]))
    result.before = [line for line in merged_order(*lines) if line not in dropped]
    result.inner, result.after = (), pick(old[2], mine[2], other[2])
    if clash(old[2], mine[2], other[2]):
        result.after = f"{mine[2]}  {other[2]}".strip()
    return result
