"""A comparison in words, for every format, and as text and JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from textir.analysis.summary import interface, interface_change, size_change, weight_bytes
from textir.columns import pad, width
from textir.diff.aligned import AlignedTexts
from textir.diff.changes import Change, Comparison
from textir.diff.lines import hunks
from textir.diff.terminal import Screen, height
from textir.errors import clip, plural, printable
from textir.verify.verdict import Verdict

#: Up to this many repeats of a change are listed one by one.
_FEW = 3
_CONTEXT_LINES = 34
_ROWS_OF_A_CHANGE = 8


class Entry(NamedTuple):
    """One printable line of a report: a change, or all the repeats of one."""

    sign: str
    where: str
    text: str


@dataclass
class Report:
    """The wording that all formats share, so that they say the same of a comparison."""

    result: Comparison
    title: str = ""
    full: bool = False
    names: bool = False
    verdict: Verdict | None = None

    def __post_init__(self) -> None:
        # Aligning the texts renames the new model, so all that depends on its names comes first.
        self.headline = self._headline()

    @cached_property
    def texts(self) -> AlignedTexts:
        return AlignedTexts(self.result)

    def _headline(self) -> str:
        result = self.result
        if result.identical:
            return "identical"
        parts = interface_change(interface(result.old), interface(result.new))
        parts += size_change(weight_bytes(result.old), weight_bytes(result.new))
        hidden = "" if self.names else " (hidden)"
        if result.renamed:
            parts.append(f"{plural(result.renamed, 'node')} renamed{hidden}")
        elif result.renames:
            parts.append(f"{plural(len(result.renames), 'name')} changed{hidden}")
        if result.reordered:
            parts.append(f"{plural(result.reordered, 'node')} reordered")
        return " · ".join(
            [*parts, plural(len(result.changes), "change") if result.changes else "no changes"]
        )

    def entries(self) -> list[Entry]:
        entries = []
        for group in self.result.groups():
            first = group[0]
            if self.full or len(group) <= _FEW or first.kind == "interface":
                entries += [Entry(c.sign, clip(c.where, 160), printable(c.text)) for c in group]
                continue
            largest = max(group, key=lambda change: change.facts.get("max_abs_diff") or 0)
            example = f"e.g. {clip(first.where, 160)}"
            if largest.facts.get("max_abs_diff"):
                example = f"largest: {clip(largest.where, 160)}  {printable(largest.text)}"
            entries.append(
                Entry(first.sign, f"{len(group):,}× {printable(first.gist or first.text)}", example)
            )
        return entries

    def remarks(self) -> list[str]:
        """Return what is worth saying but is no change, such as what could not be compared."""
        result, remarks = self.result, []
        if result.encoding:
            remarks.append(f"encoding differs: {'; '.join(result.encoding)}")
        if result.unread:
            count = plural(result.unread, "external tensor")
            remarks.append(f"{count} could not be read, and only the references were compared")
        if self.names:
            remarks += [
                f"renamed {clip(old, 160) or '(none)'} → {clip(new, 160) or '(none)'}"
                for old, new in result.renames
            ]
        return remarks

    def excerpt(self, budget: int | None) -> list[range]:
        """Return the rows of the text that show the changes: a repeated one only once."""
        if not self.result.changes:
            return []
        rows = self.texts.rows
        if budget is None:
            return hunks(rows, 2)
        wanted: list[int] = []
        examples = [
            c
            for group in self.result.groups()
            for c in (group if len(group) <= _FEW else group[:1])
        ]
        for change in examples[:budget]:
            more = sorted({*wanted, *self.texts.rows_of(change)[-_ROWS_OF_A_CHANGE:]})
            if height(rows, hunks(rows, 0, more)) <= budget:
                wanted = more
        fitting = (hunks(rows, context, wanted) for context in (2, 1, 0))
        return next(runs for runs in fitting if height(rows, runs) <= budget)

    def text(self, screen: Screen) -> Iterator[str]:
        if self.title:
            yield screen.paint(printable(self.title), "bold")
        yield screen.paint(self.headline, "bold")
        entries = self.entries()
        column = min(max((width(entry.where) for entry in entries), default=0), 44)
        for sign, where, text in entries:
            line = f"{pad(where, column)}   {text}"
            if screen.width and width(line) + 2 > screen.width:
                line = f"{where}\n    {text}"
            yield f"{screen.paint(sign, sign)} {line}"
        yield from (screen.paint(remark, "dim") for remark in self.remarks())
        if runs := self.excerpt(None if self.full else _CONTEXT_LINES):
            yield ""
            screen = replace(screen, width=None) if self.full else screen
            yield from screen.hunks(self.texts.rows, runs, self.texts.old, self.texts.new)
        if self.verdict is not None:
            yield from ("", *self.verdict.lines())

    def json(self) -> dict[str, Any]:
        result = self.result
        data: dict[str, Any] = {
            "identical": result.identical,
            "renamed": result.renamed or len(result.renames),
            "reordered": result.reordered,
            "encoding": list(result.encoding),
            "unread": result.unread,
            "changes": [_change_json(change) for change in result.changes],
        }
        if self.names:
            data["names"] = [{"old": old, "new": new} for old, new in result.renames]
        if self.verdict is not None:
            data["run"] = self.verdict.json()
        cleaned: dict[str, Any] = _finite(data)
        return cleaned


def _change_json(change: Change) -> dict[str, Any]:
    action = {"+": "added", "-": "removed"}.get(change.sign, "changed")
    return {
        "kind": change.kind,
        "where": change.where,
        "action": action,
        "detail": change.text,
        **change.facts,
    }


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
