"""Edits made in an editor, as a command that a script can make again on another export."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from textir.diff.lines import align, hunks
from textir.errors import Error, quoted
from textir.grammar.literals import STRING
from textir.grammar.writing.lines import Line

HASH = re.compile(r"weights/[0-9a-f]{32}")
_LINE = re.compile(rf"\s*({STRING})\s*")


def as_command(old: Sequence[Line], new: Sequence[Line]) -> str:
    """Each run of changes comes after the line above it, marked "@"."""
    rows, lines = align(old, new), []
    for run in hunks(rows, 0):
        above = rows[run.start - 1].old if run.start else None
        lines.append("@" if above is None else f"@{old[above]}")
        lines += [f"-{old[row.old]}" for row in rows[run.start : run.stop] if row.old is not None]
        lines += [f"+{new[row.new]}" for row in rows[run.start : run.stop] if row.new is not None]
    return spell_patch(lines)


def spell_patch(lines: Sequence[str], options: str = "") -> str:
    spelled = (f"  {json.dumps(line, ensure_ascii=False)}" for line in lines)
    return "\n".join([" ".join(filter(None, ("patch", options, "{"))), *spelled, "}"])


def _key(line: str) -> str:
    """The next export has other weights, and may have its items in another order."""
    return HASH.sub("", line).strip().removesuffix(",")


def read_lines(body: str, *other_starts: str) -> list[str]:
    body = body.strip()
    if not (body.startswith("{") and body.endswith("}")) or _LINE.sub("", body[1:-1]).strip():
        raise Error("a patch is a list of quoted lines in { }")
    lines = []
    for match in _LINE.finditer(body[1:-1]):
        try:
            line = json.loads(match[1], strict=False)
        except ValueError:
            line = ""
        if not line.startswith(("@", "-", "+", *other_starts)):
            raise Error(f"a line of a patch starts with @, - or +, unlike {quoted(match[1])}")
        lines.append(line)
    return lines


def _read(body: str) -> list[tuple[str, list[str], list[str]]]:
    runs: list[tuple[str, list[str], list[str]]] = []
    for line in read_lines(body):
        if line[0] == "@" or not runs:
            runs.append((line[1:] if line[0] == "@" else "", [], []))
        if line[0] != "@":
            _, removed, added = runs[-1]
            (removed if line[0] == "-" else added).append(line[1:])
    return runs


def apply_patch(lines: Sequence[str], body: str) -> list[str]:
    keys = [_key(line) for line in lines]
    places: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        places.setdefault(key, []).append(index)
    result: list[str] = []
    position = 0
    for above, removed, added in _read(body):
        wanted = [_key(line) for line in removed]
        after_anchor = (
            [index + 1 for index in places.get(_key(above), ())] if above or position else [0]
        )
        found = places.get(wanted[0], []) if wanted else after_anchor
        found = [i for i in found if i >= position and keys[i : i + len(wanted)] == wanted]
        found = [index for index in found if index in after_anchor] or found
        if len(found) != 1:
            line = quoted((removed or [above])[0].strip())
            raise Error(
                f"the patch does not apply: {line} is {'ambiguous' if found else 'not there'}"
            )
        start, stop = found[0], found[0] + len(wanted)
        result += lines[position:start]
        result += with_present_weights(added, removed, lines[start:stop])
        position = stop
    return [*result, *lines[position:]]


def with_present_weights(added: list[str], removed: list[str], present: Sequence[str]) -> list[str]:
    hashes = dict(zip(HASH.findall("".join(removed)), HASH.findall("".join(present)), strict=False))
    return [HASH.sub(lambda match: hashes.get(match[0], match[0]), line) for line in added]
