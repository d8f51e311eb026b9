"""The changes to a model's inputs and outputs as lines: one for each family of numbered names."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from textir.analysis.keyed import grouped
from textir.errors import clip
from textir.matching.changes import Change
from textir.numbered import families, renaming_pattern, spellings
from textir.review.entries import Entry, Rank, some_of

_WIDTH, _FEW = 200, 4


def _new_name(change: Change) -> str:
    """Return it if the change is a renaming."""
    return change.new[0].name if change.gist.endswith(" renamed") else ""


def _kind(change: Change) -> Hashable:
    if name := _new_name(change):
        return change.gist, renaming_pattern(change.where, name)
    return change.sign, change.text


def end_entries(changes: list[Change]) -> list[Entry]:
    """Members of a family to which something else happened stand apart from it."""
    entries = [entry for alike in grouped(changes, _kind).values() for entry in _entries(alike)]
    order = {change: place for place, change in enumerate(changes)}
    return sorted(entries, key=lambda entry: order[entry.changes[0]])


def _entries(alike: list[Change]) -> Iterator[Entry]:
    by_name, lone = grouped(alike, lambda change: change.where), list[Change]()
    for spelling, names in families(by_name):
        group = [change for name in names for change in by_name[name]]
        if len(names) == 1:
            lone += group
        elif _new_name(group[0]):
            renamed = clip(", ".join(spellings(map(_new_name, group))), _WIDTH)
            yield _entry(group, clip(spelling, _WIDTH), f"{group[0].gist} to {renamed}")
        else:
            yield _entry(group, clip(spelling, _WIDTH), group[0].text)
    for text, group in grouped(lone, lambda change: change.text).items():
        yield _entry(group, some_of([clip(change.where, 80) for change in group], _FEW), text)


def _entry(group: list[Change], place: str, text: str) -> Entry:
    text = f"{len(group):,}× {text}" if len(group) > 1 else text
    return Entry(group[0].sign, place, text, Rank.CALLERS, group, count=len(group))
