"""Carrying an edit into a stored source text, whose other statements and comments stay."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from textir.grammar.display.line_diff import common
from textir.grammar.literals import STRING
from textir.layered.comments import without_remarks
from textir.source.reading import code_of
from textir.source.units import TABLE, Block, Unit, units_of

_COMMENT = re.compile(rf"{STRING}|(#[^\r\n]*)")


def with_changes(stored: str, before: str, after: str, newline: str = "\n") -> str:
    """Return `stored` with the changes from `before` to `after`, which are two of textir's texts.

    Where `stored` says a thing in its own way, it keeps that way unless the thing has changed.
    """
    texts = (stored, *(re.sub(r"\r?\n", newline, text) for text in (before, after)))
    return _merged(*map(units_of, texts)).text()


def without_spares(stored: str, said: str) -> str:
    """Return `stored` with only the functions and weights that textir's text of it, `said`, has.

    The others are no part of the model, so no change of the model is a reason to drop them.
    """

    def keep(ours: Block, theirs: Block) -> None:
        known = {unit.key: unit for unit in theirs.units}
        # A family of weights has other names there.
        ours.units = [unit for unit in ours.units if unit.key in known or "{" in str(unit.key)]
        for unit in (unit for unit in ours.units if unit.key == TABLE):
            keep(*(b for u in (unit, known[TABLE]) for b in u.parts if isinstance(b, Block)))

    whole = units_of(stored)
    keep(whole, units_of(said))
    return whole.text()


def paired(old: Block, new: Block) -> dict[Unit, Unit]:
    """Return the counterpart in `new` of each unit of `old` that has one."""
    if not old.is_ordered:
        known = {unit.key: unit for unit in new.units}
        return {unit: known.pop(unit.key) for unit in old.units if unit.key in known}
    ours, theirs = old.units, new.units
    same = sorted(common([unit.code for unit in ours], [unit.code for unit in theirs]))
    found = {ours[a]: theirs[b] for a, b in same}
    for (a, b), (c, d) in pairwise([(-1, -1), *same, (len(ours), len(theirs))]):
        gone, come = ours[a + 1 : c], theirs[b + 1 : d]
        alike = common([unit.key for unit in gone], [unit.key for unit in come])
        found |= {gone[i]: come[j] for i, j in alike}
        if not alike and len(gone) == len(come):
            found |= dict(zip(gone, come, strict=True))
    return found


def _merged(ours: Block, base: Block, theirs: Block) -> Block:
    to_base, to_theirs = paired(ours, base), paired(base, theirs)
    from_base = {new: old for old, new in to_theirs.items()}
    in_ours = {old: unit for unit, old in to_base.items()}
    added: dict[Unit | None, list[Unit]] = {}
    above = None
    for new in theirs.units:
        old = from_base.get(new)
        if old in in_ours:
            above = in_ours[old]
        elif old is None or (old.code != new.code and theirs.is_ordered):
            added.setdefault(above, []).append(new)
    units = added.get(None, [])
    for unit in ours.units:
        if unit not in to_base:
            units.append(unit)
        elif changed := to_theirs.get(to_base[unit]):
            units.append(_unit(unit, to_base[unit], changed))
        units += added.get(unit, [])
    units.sort(key=lambda unit: unit.key == TABLE)  # which ends the text
    return replace(ours, units=units)


def _unit(ours: Unit, base: Unit, theirs: Unit) -> Unit:
    trail = ours.trail
    if "#=" in trail and base.trail != theirs.trail:
        written = without_remarks(trail).strip()
        trail = theirs.trail + (written and f"  {written}")
    if base.text() == theirs.text():
        return replace(ours, trail=trail)
    if not len(ours.parts) == len(base.parts) == len(theirs.parts):
        if base.code == theirs.code:
            return replace(ours, trail=trail)
        return replace(theirs, lead=_with_comments(ours.lead, ours.parts), trail=trail)
    parts: list[str | Block] = []
    replaced = []
    for own, old, new in zip(ours.parts, base.parts, theirs.parts, strict=True):
        if isinstance(own, Block) and isinstance(old, Block) and isinstance(new, Block):
            parts.append(_merged(own, old, new))
        elif own == old or code_of(str(old)) != code_of(str(new)):
            parts.append(new)
            replaced.append(own)
        else:
            parts.append(own)
    return replace(ours, parts=parts, lead=_with_comments(ours.lead, replaced), trail=trail)


def _with_comments(lead: str, replaced: Sequence[str | Block]) -> str:
    """The comments in the middle of what is written afresh go above it."""
    texts = (without_remarks(part) for part in replaced if isinstance(part, str))
    found = [c for text in texts for c in _COMMENT.findall(text) if c and not c.startswith("#:")]
    indent = re.search(r"\r?\n[ \t]*\Z", lead)
    return lead + "".join(comment + (indent[0] if indent else "\n") for comment in found)
