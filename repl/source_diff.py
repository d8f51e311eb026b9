"""An edit's diff in the source text: what changed alike in many layers is shown once."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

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
from textir.repl.source_view import MAIN, LayerKey, LayerLines

_LABEL = re.compile(rf"\s*(\[(?:{STRING}|[^\]])*\])?")
_TARGETS = re.compile(rf'((?:{STRING}|[^="])*)= ')
_LOOP = re.compile(r"( +)for (\w+) in (\d+)\.\.(\d+) \{")
_CALLEE = re.compile(r"(?<== )\w+(?= [(<])|^\w+(?= [(<])")
#: A value's name, but no label, weight, attribute or callee.
_VALUE = re.compile(
    rf"^\s*\[[^\]]*\](?= )|{STRING}|<[^<>]*>|(?<![\w.])([A-Za-z_]\w*+)(?! [(<]|\.(?!shape\b))"
)
_FEWEST_ROWS, _MOST_GROUPS = 4, 8


@dataclass
class LayerChange:
    """The layers that changed in one way, with their lines before and after."""

    function: str
    paths: list[str]
    old: list[Line]
    new: list[Line]
    rows: list[LinePair]

    @classmethod
    def of(cls, function: str, path: str, old: Iterable[str], new: Iterable[str]) -> LayerChange:
        before, after = [*map(_line, old)], [*map(_line, new)]
        return cls(function, [path], before, after, align_for_reading(before, after))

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


def _together(changes: Iterable[LayerChange]) -> list[LayerChange]:
    found = []
    for key, (first, *others) in grouped(changes, lambda c: (not c.function, c.changed)).items():
        first.paths = [path for change in (first, *others) for path in change.paths]
        found += [first] if key[1] else []
    return sorted(found, key=lambda change: (not change.function, -len(change.paths)))


def changed_statements(
    old: Sequence[SpelledStatement], new: Sequence[SpelledStatement]
) -> list[LayerChange]:
    before, after = (grouped(listed, lambda statement: statement.scope) for listed in (old, new))
    return _together(
        LayerChange.of(
            scope.function,
            scope.path,
            *([STEP + each.text for each in side.get(scope, ())] for side in (before, after)),
        )
        for scope in before | after
    )


def changed_layers(
    old: Mapping[LayerKey, LayerLines], new: Mapping[LayerKey, LayerLines]
) -> list[LayerChange]:
    """Compare each layer with itself, whichever function it has and whether it is in a loop."""
    kept = [(old[key].function, new[key].function) for key in new if key in old]
    kinds = _kinds(kept)
    pairs: dict[tuple[LayerLines | None, LayerLines], list[str]] = {}
    known = {layer.lines[1:] for layer in old.values()}
    for key, layer in new.items():
        if key in old or layer.lines[1:] not in known:
            pairs.setdefault((old.get(key), layer), []).append(key[0])

    @cache
    def by_kind(lines: tuple[str, ...], version: int) -> tuple[str, ...]:
        return tuple(_CALLEE.sub(lambda m: kinds.get((version, m[0]), m[0]), x) for x in lines)

    changes = []
    for (was, now), paths in pairs.items():
        texts = by_kind(was.lines if was else (), 0), by_kind(now.lines, 1)
        is_same = texts[0] == texts[1] or (
            now.function and _nameless(texts[0]) == _nameless(texts[1])
        )
        ways = [] if is_same else [texts, tuple(map(_unrolled, texts))]
        found = [LayerChange.of((was or now).function, "", *way) for way in ways]
        if change := min(found, key=lambda each: len(each.changed), default=None):
            change.paths = [] if now is new[MAIN] else paths
            changes.append(change)
    return _together(changes)


def _kinds(pairs: Iterable[tuple[str, str]]) -> dict[tuple[int, str], str]:
    """Give one name to all the functions, old (0) or new (1), that share a layer."""
    families: dict[tuple[int, str], set[tuple[int, str]]] = {}
    for was, now in set(pairs):
        family = families.get((0, was), {(0, was)}) | families.get((1, now), {(1, now)})
        families.update(dict.fromkeys(family, family))
    return {
        member: min((len(name), name) for _, name in family)[1]
        for member, family in families.items()
    }


def _nameless(lines: Sequence[str]) -> list[str]:
    """Number a function's values, since an edit elsewhere can change their made-up names."""
    if not lines or any(line.endswith(("<", "{")) and line != "{" for line in lines):
        return list(lines)  # in a loop or a subgraph, a name's last binding is not the one above
    numbers: dict[str, int] = {}
    count = itertools.count()

    def bound(text: str) -> str:
        numbers.update({name: next(count) for name in _VALUE.findall(text) if name})
        return read(text)

    def read(text: str) -> str:
        return _VALUE.sub(lambda m: f"%{numbers[m[1]]}" if m[1] in numbers else m[0], text)

    start = lines.index("{")
    inputs, _, outputs = "".join(lines[:start]).partition("=>")
    found = [bound(inputs)]
    for line in lines[start:]:
        targets, sign, value = line.partition(" = ")
        found += [read(value), bound(targets) + sign]
    return [*found, read(outputs)]


def _unrolled(lines: Sequence[str]) -> list[str]:
    found, position = list[str](), 0
    while position < len(lines):
        loop = _LOOP.fullmatch(lines[position])
        closing = f"{loop[1]}}}" if loop else ""
        if loop is None or closing not in lines[position:]:
            found.append(lines[position])
            position += 1
            continue
        end = lines.index(closing, position)
        place = re.compile(rf"\{{{loop[2]}(?: ?([-+]) ?(\d+))?\}}")
        for number in range(int(loop[3]), int(loop[4]) + 1):

            def fill(match: re.Match[str], number: int = number) -> str:
                return str(number + int("".join(match.groups("")) or 0))

            found += [place.sub(fill, x.removeprefix(STEP)) for x in lines[position + 1 : end]]
        position = end + 1
    return found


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


def sampled_changes(changes: list[LayerChange], screen: Screen) -> Iterator[str]:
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
        yield screen.paint(printable(f"… {lines} in {places}; see `diff --source`"), "dim")


def _sampled(change: LayerChange, screen: Screen, room: int) -> Iterator[str]:
    rows = change.rows
    changed = [index for index, row in enumerate(rows) if row.changed]
    ways = [(context, len(changed)) for context in (2, 1, 0) if len(changed) <= room]
    for context, count in [*ways, *((0, n) for n in range(min(room, len(changed) - 1), 0, -1))]:
        runs = hunks(rows, context, changed[:count])
        if height(rows, runs) + (count < len(changed)) <= room:
            break
    yield from screen.hunks(rows, runs, change.old, change.new)
    if left := len(changed) - count:
        yield screen.paint(f"… {plural(left, 'more changed line')}; see `diff --source`", "dim")


def all_changes(changes: list[LayerChange], screen: Screen) -> Iterator[str]:
    for change in changes:
        yield from _heading(change, changes, screen)
        yield from screen.hunks(change.rows, hunks(change.rows, 3), change.old, change.new)


def _heading(change: LayerChange, changes: list[LayerChange], screen: Screen) -> Iterator[str]:
    if changes[1:] or change.function or any(change.paths):
        yield screen.paint(change.heading, "type")


def changed_text(old: Iterable[str], new: Iterable[str]) -> list[LayerChange]:
    """Return the difference of two texts as they stand."""
    return _together([LayerChange.of("", "", old, new)])
