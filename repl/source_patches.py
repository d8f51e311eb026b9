"""An edit of a source text as statements that go and come, to be made again on another export.

Names are bound again and again there, so a statement is known by its function, its code and the
statements above it, and a name by the statement that last bound it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from textir.errors import quoted
from textir.grammar.display.line_diff import common
from textir.grammar.document import Document
from textir.grammar.literals import STRING
from textir.repl.patches import HEADING
from textir.repl.source_guards import (
    AGAIN,
    Callers,
    check_guards,
    check_layers,
    layers_guard,
    name_guards,
    refusal,
)
from textir.repl.source_passages import END, Passage, sections_of
from textir.source.reading import code_of
from textir.source.units import GRAPH, HEADER, TABLE

_ROW = re.compile(rf'\s*(?:\w+\s*(?:\[[^\]]*\]\s*|\s))??({STRING}|[^\s="]+)\s*=(.*)', re.DOTALL)


@dataclass
class _PatchRun:
    """A run of statements that go and lines that come, with what tells its place and its names."""

    above: list[Passage] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    removed: list[Passage] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


def _places(
    passages: Sequence[Passage], above: Sequence[Passage], removed: Sequence[Passage]
) -> list[int]:
    """Return each position at which these statements stand, below those."""
    codes, landmarks = [p.code for p in removed], [p.landmark for p in above]
    if not (codes or landmarks):
        return [0]
    return [
        at
        for at in range(len(above), len(passages) - len(removed) + 1)
        if all(passages[at + step].code == code for step, code in enumerate(codes))
        and all(passages[at - len(above) + i].landmark == mark for i, mark in enumerate(landmarks))
    ]


def _stands_at(passages: Sequence[Passage], start: int, added: Sequence[Passage]) -> bool:
    code = "".join(passage.code for passage in added)
    return bool(code) and "".join(passage.code for passage in passages[start:]).startswith(code)


def record_changes(old: str, new: str, callers: Callable[[], Callers]) -> list[str]:
    """Return the lines of the patch from one source text to another."""
    before, after, lines = sections_of(old), sections_of(new), []
    for name in before | after:
        record = _record_rows if name == TABLE else _record
        if recorded := list(record(before.get(name, []), after.get(name, []))):
            is_function = name in before and name not in (HEADER, GRAPH, TABLE, END)
            guard = layers_guard(name, callers()) if is_function else []
            lines += [f"{HEADING}{name}", *guard, *recorded]
    return lines


def _record(old: list[Passage], new: list[Passage]) -> Iterator[str]:
    keys = ([(passage.code, *passage.comments) for passage in each] for each in (old, new))
    start = other = runs = 0
    for stop, other_stop in [*common(*keys), (len(old), len(new))]:
        removed, added = old[start:stop], new[other:other_stop]
        if added and not removed and _stands_at(old, start, added):
            removed, added = old[start : stop + 1], new[other : other_stop + 1]  # it is doubled
        if removed or added:
            top = start
            while top and _places(old, old[top:start], removed) != [start]:
                top -= 1
            yield from [f"@{passage.said}" for passage in old[top:start]] or ["@"] * bool(runs)
            yield from name_guards(old, start, removed, added)
            staying = {comment for passage in added for comment in passage.comments}
            for passage in removed:
                yield from (f"-{said}" for said in passage.comments if said not in staying)
                yield f"-{passage.said}"
            yield from (f"+{line}" for passage in added for line in passage.lines)
            runs += 1
        start, other = stop + 1, other_stop + 1


def _row(passage: Passage) -> tuple[str, str]:
    """Return the name and the values of a line of the table."""
    match = _ROW.fullmatch(passage.said)
    if match is None:
        raise refusal(f"{quoted(passage.said)} is no line of {TABLE}")
    return match[1], code_of(match[2])


def _record_rows(old: list[Passage], new: list[Passage]) -> Iterator[str]:
    """Values that the patch writes may come from old lines, which must then be as they were."""
    before, after = ({_row(row)[0]: row for row in rows[1:-1]} for rows in (old, new))
    added, removed = (
        [row for name, row in ours.items() if name not in theirs or theirs[name].code != row.code]
        for ours, theirs in ((after, before), (before, after))
    )
    written = {values for _, values in map(_row, added) if values.startswith(('"', "{"))}
    for row in before.values():
        if row not in removed and _row(row)[1] in written:
            yield f"={row.said}"
    yield from (f"-{row.said}" if written else f"-{_row(row)[0]} =" for row in removed)
    yield from ("  ".join(["+", row.said, *row.comments]) for row in added)


def replay_changes(text: str, lines: Sequence[str], callers: Callable[[], Callers]) -> str:
    """Return a source text with the lines of a patch applied."""
    patches: dict[str, list[str]] = {}
    name = GRAPH
    for line in lines:
        if line.startswith(HEADING):
            name = line.removeprefix(HEADING).strip()
        else:
            patches.setdefault(name, []).append(line)
    sections = sections_of(text)
    for name, own in patches.items():
        if name == TABLE:
            table = sections.get(TABLE) or [Passage("\n\nweights {"), Passage("\n}")]
            sections[TABLE] = _replay_rows(table, own)
            continue
        is_new = all(line[0] == "+" for line in own)
        if name not in sections and not is_new:
            raise refusal(f"no function is named {quoted(name)}")
        if name in sections and is_new and name != HEADER:
            raise refusal(f"the function {quoted(name)} is there already")
        own = check_layers(name, own, callers)
        sections[name] = _replay(sections.get(name, []), _changes(own), name)
    order = sorted(sections, key=lambda name: (name == END, name == TABLE))
    patched = "".join(passage.text for name in order for passage in sections[name])
    return "\ufeff" * text.startswith("\ufeff") + patched.replace("\n", Document(text).newline)


def _changes(lines: Sequence[str]) -> list[_PatchRun]:
    changes, previous = [_PatchRun()], "@"
    for sign, text in ((line[0], line[1:]) for line in lines):
        if (sign == "@" and previous != "@") or (sign in "=-" and previous == "+"):
            changes.append(_PatchRun())
        change, previous = changes[-1], sign
        if sign == "+":
            change.added.append(text)
        elif sign == "=":
            change.guards.append(text)
        elif sign == "-" or text.strip():
            (change.removed if sign == "-" else change.above).append(Passage(text))
    return changes


def _replay(passages: list[Passage], changes: list[_PatchRun], where: str) -> list[Passage]:
    result, position = list[Passage](), 0
    for change in changes:
        removed = [passage for passage in change.removed if passage.code or not passage.comments]
        start = _locate(passages, change.above, removed, position, where)
        check_guards(change.guards, passages, range(start, start + len(removed)), where)
        added = Passage("".join(f"\n{line}" for line in change.added))
        if not removed and _stands_at(passages, start, [added]):
            raise refusal(f"{quoted(added.said)} is in {where} already")
        # A comment that the patch does not mention is this text's own.
        mentioned = {said for passage in (*change.removed, added) for said in passage.comments}
        old = passages[start : start + len(removed)]
        own = [said for passage in old for said in passage.comments if said not in mentioned]
        text = "".join(f"\n  {comment}" for comment in own) + added.text
        if old and not old[0].text.startswith("\n") and not own:
            text = text.removeprefix("\n")
        result += [*passages[position:start], Passage(text)]
        position = start + len(removed)
        if passages[position:] and not passages[position].text.startswith("\n") and text:
            result.append(Passage("\n"))
    return result + passages[position:]


def _locate(
    passages: list[Passage],
    above: list[Passage],
    removed: list[Passage],
    earliest: int,
    where: str,
) -> int:
    found = [at for at in _places(passages, above, removed) if at >= earliest]
    if len(found) == 1:
        return found[0]
    missing = [p for p in removed if not _places(passages, [], [p])]
    missing += [p for p in above if not _places(passages, [p], [])]
    said = quoted((missing or removed or above[-1:] or [Passage("@")])[0].said)
    if found:
        raise refusal(f"{said} is ambiguous in {where}; {AGAIN}")
    raise refusal(f"{said} is not in {where}" if missing else f"{said} has moved in {where}")


def _replay_rows(table: list[Passage], lines: Sequence[str]) -> list[Passage]:
    rows = {_row(row)[0]: row for row in table[1:-1]}
    gone = set()
    for sign, row in ((line[0], Passage(f"\n{line[1:]}")) for line in lines if line[0] != "@"):
        name, values = _row(row)
        if sign == "+":
            if name in rows and name not in gone:
                raise refusal(f"the weight {quoted(name)} is there already")
            own = rows[name].comments if name in rows else []
            above = (f"\n  {comment}" for comment in own if comment not in row.text)
            rows[name] = Passage("".join(above) + row.text)
            gone.discard(name)
        elif name not in rows:
            raise refusal(f"no weight is named {quoted(name)}")
        elif values and rows[name].code != row.code:
            raise refusal(
                f"{quoted(name)} has other values than when it was recorded, and the patch would"
                f" bring the old ones; {AGAIN}"
            )
        elif sign == "-":
            gone.add(name)
    return [table[0], *(row for name, row in rows.items() if name not in gone), table[-1]]
