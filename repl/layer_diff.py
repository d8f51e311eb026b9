"""An edit's diff by layers: what changed alike in many is shown once, in their short names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from textir.analysis.layers_alike import spell_names
from textir.diff.lines import Row, align_for_reading
from textir.diff.sample import MAX_LINES, sampled_rows
from textir.diff.terminal import Screen
from textir.errors import clip, plural, printable
from textir.grammar.literals import STRING
from textir.grammar.writing.lines import Line, without_note
from textir.ir.function import Function
from textir.repl.layer_view import GRAPH, Body, LayerView

_LABEL = re.compile(rf"\s*(\[(?:{STRING}|[^\]])*\])?")
#: A node's line: its label and results, its operator and attributes, and its operands.
_NODE = re.compile(rf'((?:{STRING}|[^="])*)= ((?:{STRING}|[^("])*)(.*)')
_NUMBER = re.compile(r"\d+")
#: With more different changes than this, the layers would not fit a screen either.
_MOST_DIFFERENT = 4 * MAX_LINES
_FEWEST_ROWS, _MOST_GROUPS = 4, 8


def may_repeat(rows: Sequence[Row], old: Sequence[Line], new: Sequence[Line]) -> bool:
    """Whether finding the layers can pay: nodes change alike, and in not too many ways."""
    places: dict[str, set[object]] = {}  # by what changed there
    different = set()
    for row in rows:
        if not row.changed:
            continue
        before, after = (_node_text(text, at) for text, at in ((old, row.old), (new, row.new)))
        if before == after:
            continue
        different.add(_NUMBER.sub("", f"{before}{after}"))
        if len(different) > _MOST_DIFFERENT:
            return False
        (results, was, read), (kept, now, reads) = _parts(before), _parts(after)
        place: object = row
        if was == now and results == kept:
            # The readers of one renamed or replaced value count as one place.
            place = frozenset(read).symmetric_difference(reads) or row
        elif was == now or (not (was and now) and (was or now).startswith("Constant ")):
            continue  # only a name, or another node's operand
        places.setdefault(_NUMBER.sub("", f"{was}{now}"), set()).add(place)
    return any(len(alike) > 1 for alike in places.values())


def _node_text(lines: Sequence[Line], at: int | None) -> str:
    return without_note(lines[at]) if at is not None and lines[at].role == "node" else ""


def _parts(text: str) -> tuple[str, str, list[str]]:
    match = _NODE.match(text)
    return (match[1], match[2], match[3].strip("()").split(", ")) if match else ("", "", [])


@dataclass
class _Group:
    """The layers that changed in one way."""

    functions: list[str]
    paths: list[str]
    rows: list[Row]
    old: list[Line]
    new: list[Line]

    @property
    def changed(self) -> list[Row]:
        return [row for row in self.rows if row.changed]

    @property
    def change(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            ("" if r.old is None else self.old[r.old], "" if r.new is None else self.new[r.new])
            for r in self.changed
        )

    @property
    def heading(self) -> str:
        if not self.functions[0]:
            return "the graph"
        count = len(self.paths)
        layers = plural(count, "layer") if count > 3 else spell_names(self.paths)
        return printable(f"{clip(', '.join(self.functions), 60)} · {clip(layers, 60)}")


def _pairs(old: LayerView, new: LayerView) -> dict[tuple[str | None, str], list[str]]:
    """Return the paths of the new layers, by the function that each had and the one that it has."""
    pairs: dict[tuple[str | None, str], list[str]] = {}

    def visit(was: str | None, now: str, path: str) -> None:
        pairs.setdefault((was, now), []).append(path)
        before = old.bodies[was].calls if was is not None else {}
        for label, call in new.bodies[now].calls.items():
            former = before.get(label, call).function
            inner = f"{path}.{label}".lstrip(".")
            visit(former if former in old.bodies else None, call.function, inner)

    visit(GRAPH, GRAPH, "")
    return pairs


def _retitled(line: Line, old: str, new: str) -> Line:
    twin = Line(line.replace(f"{old} ", f"{new} ", 1))
    twin.role, twin.kind, twin.name, twin.note = line.role, line.kind, line.name, line.note
    return twin


def _with_new_titles(lines: list[Line], old: Body, new: Body, domain: str) -> list[Line]:
    """A function's name is no change: each layer is compared with itself, whatever it is called."""
    callees = {
        call.node.outputs[0].name: (call.function, new.calls[label].function)
        for label, call in old.calls.items()
        if label in new.calls and call.node.outputs
    }
    retitled = []
    for line in lines:
        if line.role == "node" and line.name in callees:
            line = _retitled(line, *(f"{domain}.{name}" for name in callees[line.name]))
        elif isinstance(old.scope, Function) and line.startswith(f"{old.scope.name} ("):
            line = _retitled(line, old.scope.name, new.scope.name)
        retitled.append(line)
    return retitled


def _groups(old: LayerView, new: LayerView) -> list[_Group]:
    pairs = sorted(_pairs(old, new).items(), key=lambda pair: -len(pair[1]))
    earlier = {now: old.bodies[was] for (was, now), _ in reversed(pairs) if was is not None}
    old_lines, new_lines = old.lines(), new.lines(earlier)
    groups: dict[object, _Group] = {}
    for (was, now), paths in pairs:
        before, after = [], new_lines[now]
        if was is not None:
            before = _with_new_titles(old_lines[was], old.bodies[was], new.bodies[now], new.domain)
        group = _Group([now], paths, align_for_reading(before, after), before, after)
        same = groups.setdefault((now == GRAPH, group.change), group)
        if same is not group:
            same.paths += paths
            same.functions += [now] * (now not in same.functions)
    changed = (group for group in groups.values() if group.changed)
    return sorted(changed, key=lambda group: (group.functions == [GRAPH], -len(group.paths)))


def _flat_only(rows: Sequence[Row], old: Sequence[Line], new: Sequence[Line]) -> list[str]:
    """Count the changes to what the layered text leaves out."""
    counts = Counter({"name": 0, "note": 0, "declared type": 0})
    for row in rows:
        if not row.changed:
            continue
        lines = [text[at] for text, at in ((old, row.old), (new, row.new)) if at is not None]
        first, last = lines[0], lines[-1]
        if first.kind == "value" and first.role == "value_info":
            counts["declared type"] += 1
        elif first.kind == "#:" or first.note != last.note:
            counts["note"] += 1
        if first.role == "node" or first.kind == "weight":
            counts["name"] += (first.name, _label(first)) != (last.name, _label(last))
    return [plural(count, what) for what, count in counts.items() if count]


def _label(line: Line) -> str | None:
    match = _LABEL.match(line)
    return match[1] if match else None


def diff_by_layers(
    views: tuple[LayerView, LayerView],
    flat: tuple[Sequence[Row], Sequence[Line], Sequence[Line]],
    screen: Screen,
    always: bool = False,
) -> list[str]:
    """Return the diff, or nothing unless it says a change of several layers in fewer lines."""
    groups = _groups(*views)
    is_shorter = sum(len(group.changed) for group in groups) < sum(r.changed for r in flat[0])
    old, new = (len(view.bodies[GRAPH].calls) for view in views)
    is_of_several = abs(old - new) > 1 or any(len(group.paths) > 1 for group in groups)
    if not (groups and (always or (is_shorter and is_of_several))):
        return []
    shown = list(_shown(groups, screen))
    if counts := _flat_only(*flat):
        shown.append(
            screen.paint(f"… in the flat text, {', '.join(counts)}; see `diff --full`", "dim")
        )
    return shown


def _shown(groups: list[_Group], screen: Screen) -> Iterator[str]:
    chosen, rest = groups[:_MOST_GROUPS], groups[_MOST_GROUPS:]
    room, hunks = MAX_LINES - len(chosen), {}
    # The short ones first, so that the long ones get the room that they leave.
    for done, group in enumerate(sorted(chosen, key=lambda group: len(group.changed))):
        share = max(room // (len(chosen) - done), _FEWEST_ROWS)
        hunks[id(group)] = list(sampled_rows(group.rows, group.old, group.new, screen, share))
        room -= len(hunks[id(group)])
    for group in chosen:
        yield screen.paint(group.heading, "type")
        yield from hunks[id(group)]
    if rest:
        lines = plural(sum(len(group.changed) for group in rest), "more changed line")
        places = clip(", ".join(group.functions[0] or "the graph" for group in rest), 60)
        yield screen.paint(printable(f"… {lines} in {places}; see `diff --full`"), "dim")
