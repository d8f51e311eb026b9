"""An edit of a source text as statements that go and come, to be made again on another export.

Names are bound again and again there, so a statement is known by its function, its code and the
statements above it, and a name by the statement that last bound it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from textir.errors import Error, quoted
from textir.grammar.display.line_diff import common
from textir.grammar.document import Document
from textir.grammar.format_line import find_format_line
from textir.grammar.literals import STRING
from textir.layered.comments import without_remarks
from textir.repl.patches import HEADING
from textir.source.reading import code_of
from textir.source.units import GRAPH, HEADER, TABLE, Block, Unit, units_of

_COMMENT = re.compile(rf"({STRING})|(#[^\r\n]*)")
_NAME = re.compile(rf"{STRING}|(?<![\w.])[A-Za-z_](?:[\w.]|\{{[^{{}}]*\}}(?<=[\w]\}}))*")
_TARGETS = re.compile(rf'(?:\[(?:{STRING}|[^\]])*\])?((?:{STRING}|[^="<(])*)=')
_FORMAT_LINE = re.compile(r"^ *#: *textir\b.*", re.MULTILINE)
_RANGE = re.compile(r"\d+\.\.\d+")
_GUARD = re.compile(rf"\s*({STRING}|\S+) is (.*)", re.DOTALL)
_ROW = re.compile(rf'\s*(?:\w+\s*(?:\[[^\]]*\]\s*|\s))??({STRING}|[^\s="]+)\s*=(.*)', re.DOTALL)
_END = "the end"
_GIVEN, _UNBOUND = "given", "new"
_AGAIN = "make the change again with `edit`, and record it with `history`"


@dataclass(eq=False)
class _Passage:
    """A statement, a signature, or a loop's first or last line, from the end of the line before."""

    text: str

    @cached_property
    def code(self) -> str:
        line = _FORMAT_LINE.search(self.text)
        return code_of(self.text) or (line[0].strip() if line else "")

    @cached_property
    def comments(self) -> list[str]:
        found = (match[2] for match in _COMMENT.finditer(without_remarks(self.text)))
        return [comment.rstrip() for comment in found if comment and comment != self.code]

    @property
    def said(self) -> str:
        """On one line, without comments."""
        bare = _COMMENT.sub(lambda match: match[1] or "", self.text)
        return " ".join(line.strip() for line in bare.split("\n")).strip() or self.code

    @property
    def lines(self) -> list[str]:
        text = without_remarks(self.text).removeprefix("\n")
        return [line.rstrip() for line in text.split("\n")]

    @cached_property
    def landmark(self) -> str:
        """What it is known by above a change, which a longer stack or other ends leave alone."""
        is_signature = "=>" in self.code and not self.targets
        return self.code.partition("(")[0] if is_signature else _RANGE.sub("..", self.code)

    @cached_property
    def names(self) -> list[str]:
        return _NAME.findall(self.said)

    @cached_property
    def targets(self) -> list[str]:
        match = _TARGETS.match(self.code)
        return _NAME.findall(match[1]) if match else []


@dataclass
class _Splice:
    """A run of statements that go and lines that come, with what tells its place and its names."""

    above: list[_Passage] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    removed: list[_Passage] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


def _refusal(reason: str) -> Error:
    return Error(f"the patch does not apply: {reason}")


def _stretches(unit: Unit) -> Iterator[tuple[str, bool]]:
    """Yield a unit's text in pieces, each with whether it is code."""
    yield unit.lead, False
    for part in unit.parts:
        if isinstance(part, str):
            yield part, True
            continue
        yield part.opening, False
        for inner in part.units:
            yield from _stretches(inner)
        yield part.closing, False
    yield unit.trail, False


def _passages(unit: Unit) -> list[_Passage]:
    texts, has_code = [""], False
    for text, is_code in _stretches(unit):
        if has_code and not is_code and "\n" in text:
            end = text.index("\n")
            texts[-1] += text[:end]
            texts.append("")
            text, has_code = text[end:], False
        texts[-1] += text
        has_code |= is_code and bool(text)
    return [_Passage(text) for text in texts if text]


def _sections(text: str) -> dict[str, list[_Passage]]:
    """Return the header, the graph, each function and the table. Joined, they are the text."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    whole = units_of(text)
    first, last = whole.units[0], whole.units[-1]
    first.lead = whole.opening + first.lead
    sections = {str(unit.key): _passages(unit) for unit in whole.units}
    if last.key == TABLE:
        rows = last.parts[1]
        assert isinstance(rows, Block)
        listed = [row.lead + row.text() + row.trail for row in rows.units]
        ends = f"{last.lead}{last.parts[0]}{rows.opening}", f"{rows.closing}}}{last.trail}"
        sections[TABLE] = [*map(_Passage, (ends[0], *listed, ends[1]))]
    if line := find_format_line(text):  # which is more than a comment
        head = "".join(passage.text for passage in sections[HEADER])
        end = (head + "\n").index("\n", min(line.start, len(head)))
        sections[HEADER] = [_Passage(piece) for piece in (head[:end], head[end:]) if piece]
    return sections | {_END: [_Passage(whole.closing)]}


def statements_by_function(text: str) -> dict[str, list[str]]:
    """Return the lines of each function, and under "" all the others, a statement on each."""
    found: dict[str, list[str]] = {}
    for name, passages in _sections(text).items():
        lines = found.setdefault("" if name in (HEADER, GRAPH, TABLE, _END) else name, [])
        for passage in passages:
            own = [line for line in passage.lines if line]
            is_wrapped = len(own) > 1 and not passage.comments and "=>" not in passage.code
            lines += [" ".join([own[0], *map(str.strip, own[1:])])] if is_wrapped else own
    return found


def _meaning(name: str, passages: Sequence[_Passage], position: int) -> str:
    """Return the statement that last bound a name."""
    for passage in reversed(passages[:position]):
        if name in passage.targets:
            return passage.said
    return _GIVEN if position and name in passages[0].names else _UNBOUND


def _places(
    passages: Sequence[_Passage], above: Sequence[_Passage], removed: Sequence[_Passage]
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


def _stands_at(passages: Sequence[_Passage], start: int, added: Sequence[_Passage]) -> bool:
    code = "".join(passage.code for passage in added)
    return bool(code) and "".join(passage.code for passage in passages[start:]).startswith(code)


def record_changes(old: str, new: str) -> list[str]:
    """Return the lines of the patch from one source text to another."""
    before, after, lines = _sections(old), _sections(new), []
    for name in before | after:
        record = _record_rows if name == TABLE else _record
        if recorded := list(record(before.get(name, []), after.get(name, []))):
            lines += [f"{HEADING}{name}", *recorded]
    return lines


def _record(old: list[_Passage], new: list[_Passage]) -> Iterator[str]:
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
            yield from _guards(old, start, removed, added)
            staying = {comment for passage in added for comment in passage.comments}
            for passage in removed:
                yield from (f"-{said}" for said in passage.comments if said not in staying)
                yield f"-{passage.said}"
            yield from (f"+{line}" for passage in added for line in passage.lines)
            runs += 1
        start, other = stop + 1, other_stop + 1


def _guards(
    old: list[_Passage], start: int, removed: list[_Passage], added: list[_Passage]
) -> Iterator[str]:
    """Say what each name means that only the new statements read or bind."""
    known = {name for passage in removed for name in passage.names}
    bound = {name for passage in added for name in passage.targets}
    for name in dict.fromkeys(name for passage in added for name in passage.names):
        if old and name not in known:
            meaning = _meaning(name, old, start)
            if meaning != _UNBOUND or name in bound:
                yield f"={name} is {meaning}"


def _row(passage: _Passage) -> tuple[str, str]:
    """Return the name and the values of a line of the table."""
    match = _ROW.fullmatch(passage.said)
    if match is None:
        raise _refusal(f"{quoted(passage.said)} is no line of {TABLE}")
    return match[1], code_of(match[2])


def _record_rows(old: list[_Passage], new: list[_Passage]) -> Iterator[str]:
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


def replay_changes(text: str, lines: Sequence[str]) -> str:
    """Return a source text with the lines of a patch applied."""
    patches: dict[str, list[str]] = {}
    name = GRAPH
    for line in lines:
        if line.startswith(HEADING):
            name = line.removeprefix(HEADING).strip()
        else:
            patches.setdefault(name, []).append(line)
    sections = _sections(text)
    for name, own in patches.items():
        if name == TABLE:
            table = sections.get(TABLE) or [_Passage("\n\nweights {"), _Passage("\n}")]
            sections[TABLE] = _replay_rows(table, own)
            continue
        is_new = all(line[0] == "+" for line in own)
        if name not in sections and not is_new:
            raise _refusal(f"no function is named {quoted(name)}")
        if name in sections and is_new and name != HEADER:
            raise _refusal(f"the function {quoted(name)} is there already")
        sections[name] = _replay(sections.get(name, []), _changes(own), name)
    order = sorted(sections, key=lambda name: (name == _END, name == TABLE))
    patched = "".join(passage.text for name in order for passage in sections[name])
    return "\ufeff" * text.startswith("\ufeff") + patched.replace("\n", Document(text).newline)


def _changes(lines: Sequence[str]) -> list[_Splice]:
    changes, previous = [_Splice()], "@"
    for sign, text in ((line[0], line[1:]) for line in lines):
        if (sign == "@" and previous != "@") or (sign in "=-" and previous == "+"):
            changes.append(_Splice())
        change, previous = changes[-1], sign
        if sign == "+":
            change.added.append(text)
        elif sign == "=":
            change.guards.append(text)
        elif sign == "-" or text.strip():
            (change.removed if sign == "-" else change.above).append(_Passage(text))
    return changes


def _replay(passages: list[_Passage], changes: list[_Splice], where: str) -> list[_Passage]:
    result, position = list[_Passage](), 0
    for change in changes:
        removed = [passage for passage in change.removed if passage.code or not passage.comments]
        start = _locate(passages, change.above, removed, position, where)
        for guard in change.guards:
            _check_name(guard, passages, start, where)
        added = _Passage("".join(f"\n{line}" for line in change.added))
        if not removed and _stands_at(passages, start, [added]):
            raise _refusal(f"{quoted(added.said)} is in {where} already")
        # A comment that the patch does not mention is this text's own.
        mentioned = {said for passage in (*change.removed, added) for said in passage.comments}
        old = passages[start : start + len(removed)]
        own = [said for passage in old for said in passage.comments if said not in mentioned]
        text = "".join(f"\n  {comment}" for comment in own) + added.text
        if old and not old[0].text.startswith("\n") and not own:
            text = text.removeprefix("\n")
        result += [*passages[position:start], _Passage(text)]
        position = start + len(removed)
        if passages[position:] and not passages[position].text.startswith("\n") and text:
            result.append(_Passage("\n"))
    return result + passages[position:]


def _locate(
    passages: list[_Passage],
    above: list[_Passage],
    removed: list[_Passage],
    earliest: int,
    where: str,
) -> int:
    found = [at for at in _places(passages, above, removed) if at >= earliest]
    if len(found) == 1:
        return found[0]
    missing = [p for p in removed if not _places(passages, [], [p])]
    missing += [p for p in above if not _places(passages, [p], [])]
    said = quoted((missing or removed or above[-1:] or [_Passage("@")])[0].said)
    if found:
        raise _refusal(f"{said} is ambiguous in {where}; {_AGAIN}")
    raise _refusal(f"{said} is not in {where}" if missing else f"{said} has moved in {where}")


def _check_name(guard: str, passages: list[_Passage], position: int, where: str) -> None:
    match = _GUARD.fullmatch(guard)
    if match is None:
        raise Error(f"a line that starts with = reads NAME is STATEMENT, unlike {quoted(guard)}")
    name, was = match.groups()
    if code_of(_meaning(name, passages, position)) == code_of(was):
        return
    if was == _UNBOUND:
        raise _refusal(f"it binds {quoted(name)}, which is in use in {where}; {_AGAIN}")
    raise _refusal(f"it needs {quoted(name)}, which means another value in {where}; {_AGAIN}")


def _replay_rows(table: list[_Passage], lines: Sequence[str]) -> list[_Passage]:
    rows = {_row(row)[0]: row for row in table[1:-1]}
    gone = set()
    for sign, row in ((line[0], _Passage(f"\n{line[1:]}")) for line in lines if line[0] != "@"):
        name, values = _row(row)
        if sign == "+":
            if name in rows and name not in gone:
                raise _refusal(f"the weight {quoted(name)} is there already")
            own = rows[name].comments if name in rows else []
            above = (f"\n  {comment}" for comment in own if comment not in row.text)
            rows[name] = _Passage("".join(above) + row.text)
            gone.discard(name)
        elif name not in rows:
            raise _refusal(f"no weight is named {quoted(name)}")
        elif values and rows[name].code != row.code:
            raise _refusal(
                f"{quoted(name)} has other values than when it was recorded, and the patch would"
                f" bring the old ones; {_AGAIN}"
            )
        elif sign == "-":
            gone.add(name)
    return [table[0], *(row for name, row in rows.items() if name not in gone), table[-1]]
