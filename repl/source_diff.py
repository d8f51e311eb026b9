"""An edit's diff in the source text: what changed alike in many layers is shown once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from textir.analysis.keyed import grouped
from textir.analysis.layers.alike import spell_names
from textir.errors import clip, plural, printable
from textir.grammar.display.line_diff import LinePair, align_for_reading, hunks
from textir.grammar.display.sample import MAX_LINES
from textir.grammar.display.terminal import Screen, height
from textir.grammar.literals import STRING
from textir.grammar.writing.lines import Line
from textir.grammar.writing.render import STEP
from textir.repl.source_statements import SpelledStatement
from textir.review.source_pairs import Bodies, source_sections

_LABEL = re.compile(rf"\s*(\[(?:{STRING}|[^\]])*\])?")
_TARGETS = re.compile(rf'((?:{STRING}|[^="])*)= ')
_FEWEST_ROWS, _MOST_GROUPS = 4, 8


@dataclass
class ChangedLines:
    """The layers that changed in one way, with their lines before and after."""

    function: str
    paths: list[str]
    old: list[Line]
    new: list[Line]
    rows: list[LinePair]

    @classmethod
    def of(
        cls, function: str, paths: list[str], old: Iterable[str], new: Iterable[str]
    ) -> ChangedLines:
        before, after = [*map(_line, old)], [*map(_line, new)]
        return cls(function, paths, before, after, align_for_reading(before, after))

    def reversed(self) -> ChangedLines:
        rows = [LinePair(row.new, row.old, row.changed) for row in self.rows]
        return ChangedLines(self.function, self.paths, self.new, self.old, rows)

    @property
    def changed(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            ("" if r.old is None else self.old[r.old], "" if r.new is None else self.new[r.new])
            for r in self.rows
            if r.changed
        )

    @property
    def heading(self) -> str:
        paths = [*filter(None, dict.fromkeys(self.paths))]
        layers = plural(len(paths), "layer") if len(paths) > 3 else spell_names(paths)
        parts = [clip(part, 60) for part in (self.function, layers) if part]
        return printable(" · ".join(parts) or "the graph")


def _line(text: str) -> Line:
    line, targets = Line(text), _TARGETS.match(text)
    line.name = targets[1].split()[-1] if targets and targets[1].split() else ""
    line.kind, line.role, line.note = "=" * bool(targets), "", ""
    return line


def together(changes: Iterable[ChangedLines]) -> list[ChangedLines]:
    found = []
    for key, (first, *others) in grouped(changes, lambda c: (not c.function, c.changed)).items():
        first.paths = [path for change in (first, *others) for path in change.paths]
        found += [first] if key[1] else []
    return sorted(found, key=lambda change: (not change.function, -len(change.paths)))


def changed_layers(old: Bodies, new: Bodies) -> list[ChangedLines]:
    return together(
        ChangedLines(name, [p for p in each.paths if p != name], each.old, each.new, each.rows)
        for each in source_sections(old, new)
        for name in each.functions[:1]
    )


def changed_statements(
    old: Sequence[SpelledStatement], new: Sequence[SpelledStatement]
) -> list[ChangedLines]:
    before, after = (grouped(listed, lambda statement: statement.scope) for listed in (old, new))
    return together(
        ChangedLines.of(
            scope.function,
            [scope.path],
            *([STEP + each.text for each in side.get(scope, ())] for side in (before, after)),
        )
        for scope in before | after
    )


def left_out(
    rows: Sequence[LinePair], old: Sequence[Line], new: Sequence[Line], sizes: Collection[str]
) -> list[str]:
    """Count the flat text's changes that source does not show. `sizes` name the size nodes."""
    counts = Counter(dict.fromkeys(("name", "note", "declared type", "size node", "moved node"), 0))
    gone = {old[row.old] for row in rows if row.old is not None and row.new is None}
    # A node that gives up its output's name to a new one is part of that change.
    handed = {new[row.new].name for row in rows if row.old is None and row.new is not None}
    handed.update(line.name for line in gone)
    for row in (row for row in rows if row.changed):
        lines = [text[at] for text, at in ((old, row.old), (new, row.new)) if at is not None]
        first, last = lines[0], lines[-1]
        if first.kind == "value" and first.role == "value_info":
            counts["declared type"] += 1
        elif first.kind == "#:" or first.note != last.note:
            counts["note"] += 1
        if first.role == "node" and first.name in sizes:
            counts["size node"] += 1
        elif first.role == "node" or first.kind == "weight":
            is_renamed = first.name != last.name and handed.isdisjoint((first.name, last.name))
            counts["name"] += is_renamed or _label(first) != _label(last)
            counts["moved node"] += first.role == "node" and row.old is None and first in gone
    return [plural(count, what) for what, count in counts.items() if count]


def _label(line: Line) -> str | None:
    match = _LABEL.match(line)
    return match[1] if match else None


def sampled_changes(changes: list[ChangedLines], screen: Screen) -> Iterator[str]:
    """Yield a screenful."""
    chosen, rest = changes[:_MOST_GROUPS], changes[_MOST_GROUPS:]
    room, shown = MAX_LINES - len(chosen), {}
    # The short ones first, so that the long ones get the room that they leave.
    for done, change in enumerate(sorted(chosen, key=lambda change: len(change.changed))):
        share = max(room // (len(chosen) - done), _FEWEST_ROWS)
        shown[id(change)] = list(_sampled(change, screen, share))
        room -= len(shown[id(change)])
    for change in chosen:
        yield from _heading(change, changes, screen)
        yield from shown[id(change)]
    if rest:
        lines = plural(sum(len(change.changed) for change in rest), "more changed line")
        places = clip(", ".join(change.function or "the graph" for change in rest), 60)
        yield screen.paint(printable(f"… {lines} in {places}; see `diff --full --source`"), "dim")


def _sampled(change: ChangedLines, screen: Screen, room: int) -> Iterator[str]:
    rows = change.rows
    changed = [index for index, row in enumerate(rows) if row.changed]
    ways = [(context, len(changed)) for context in (2, 1, 0) if len(changed) <= room]
    for context, count in [*ways, *((0, n) for n in range(min(room, len(changed) - 1), 0, -1))]:
        runs = hunks(rows, context, changed[:count])
        if height(rows, runs) + (count < len(changed)) <= room:
            break
    yield from screen.hunks(rows, runs, change.old, change.new)
    if left := len(changed) - count:
        yield screen.paint(
            f"… {plural(left, 'more changed line')}; see `diff --full --source`", "dim"
        )


def all_changes(changes: list[ChangedLines], screen: Screen) -> Iterator[str]:
    for change in changes:
        yield from _heading(change, changes, screen)
        yield from screen.hunks(change.rows, hunks(change.rows, 3), change.old, change.new)


def _heading(change: ChangedLines, changes: list[ChangedLines], screen: Screen) -> Iterator[str]:
    if changes[1:] or change.function or any(change.paths):
        yield screen.paint(change.heading, "type")


def changed_text(old: Iterable[str], new: Iterable[str]) -> list[ChangedLines]:
    """Return the difference of two texts as they stand."""
    return together([ChangedLines.of("", [], old, new)])
