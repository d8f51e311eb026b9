"""Edits made in an editor, as a command that a script can make again on another export."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from textir.analysis.keyed import grouped
from textir.errors import Error, quoted
from textir.grammar.display.line_diff import common
from textir.grammar.document import BOM
from textir.grammar.literals import STRING, spell_name
from textir.ir.graph import Graph
from textir.layered.comments import without_remarks
from textir.layered.plan import EDITION
from textir.repl.replay import GUARD, TAIL_GOES, TAIL_OF, Replay, partners
from textir.repl.script import as_word
from textir.repl.statements import GRAPH, Statement, TextSection, sections_of, squeezed
from textir.repl.value_marks import Marks

HEADING, EDITION_LINE = "in ", "edition "
_LINE = re.compile(rf"\s*({STRING})\s*")
#: The notes in which exporters keep stack traces and paths.
_TELLS_ORIGIN = re.compile(r"#:\s*(metadata_props|doc_string)\b")
_NO_SECTION = TextSection([], [])


def _domain(written: Graph) -> str | None:
    assert written.layout
    return written.layout.layers_domain


def as_command(old: Graph, new: Graph, apart: str | None = None) -> str:
    """Return the patch between two texts, flat or layered, that have been read as they stand."""
    before, after, lines = sections_of(old), sections_of(new), []
    if not _domain(old) and [*after] != [name for name in before | after if name in after]:
        before, after = (sections_of(text, as_one=True) for text in (old, new))  # to keep the order
    has_headings = _domain(old) or len(before | after) > 1
    for name in before | after:
        section, texts = before.get(name, _NO_SECTION), after.get(name, _NO_SECTION).texts
        if section.texts != texts:
            if recorded := _record(section.texts, texts, Marks(section.roots, _domain(old))):
                lines += [f"{HEADING}{name}", *recorded] if has_headings else recorded
    options = ["--layered", *([as_word(apart)] if apart else [])] if _domain(old) else []
    lines[:0] = [f"{EDITION_LINE}{EDITION}"] if _domain(old) else []
    return spell_patch(options, lines)


def spell_patch(options: Sequence[str], lines: Sequence[str]) -> str:
    spelled = (f"  {json.dumps(line, ensure_ascii=False)}" for line in lines)
    return "\n".join([" ".join(["patch", *options, "{"]), *spelled, "}"])


def _compared(statement: Statement) -> str:
    """An entry that only gains or loses its comma is left alone."""
    return squeezed(statement.with_comma(None).text)


def _record(old_texts: Sequence[str], new_texts: Sequence[str], marks: Marks) -> list[str]:
    read = {text: Statement(text) for text in {*old_texts, *new_texts}}
    keys = {text: _compared(statement) for text, statement in read.items()}
    old, new = ([read[text] for text in texts] for texts in (old_texts, new_texts))
    runs, a, b = [], 0, 0
    same = common([keys[text] for text in old_texts], [keys[text] for text in new_texts])
    for i, j in [*same, (len(old), len(new))]:
        if i > a or j > b:
            runs.append((a, old[a:i], new[b:j]))
        a, b = i + 1, j + 1
    paired = partners([s for run in runs for s in run[1]], [s for run in runs for s in run[2]])
    kept = {
        ours
        for ours, theirs in paired.items()
        if ours.tail == theirs.tail and "\n" not in ours.text
    }
    losing = {theirs for ours, theirs in paired.items() if theirs.tail and ours not in kept}
    anchors, lines = _Anchors(old), list[str]()
    noted = {s.tail: s.place for s in old if s.mentions and _TELLS_ORIGIN.match(s.tail)}
    lenders = []
    for start, removed, added in runs:
        above = anchors.above(start, removed)
        lines += [f"@{place}" for place in above] or ["@"] * bool(lines)
        for statement in removed:
            lines.append(
                f"-{statement.code or statement.tail}{f' {TAIL_GOES}' * (statement in losing)}"
            )
        for statement in added:
            text = without_remarks(statement.text).rstrip()
            if statement in kept:
                text = text.removesuffix(statement.tail)
            elif (place := noted.get(statement.tail)) and "\n" not in text:
                text = f"{text.removesuffix(statement.tail)}{TAIL_OF} {place}"
                lenders.append(f"@{place}")
            lines += [f"+{line.rstrip()}" for line in text.split("\n")]
    return [*_guards(lines + lenders, marks), *lines]


def _guards(lines: Sequence[str], marks: Marks) -> Iterator[str]:
    names = dict.fromkeys(name for line in lines for name in Statement(line[1:]).names())
    for name in names:
        yield from (f"{GUARD}{spell_name(name)} is {'.'.join(mark)}" for mark in marks.of(name))


class _Anchors:
    """Tells a run of changes from all other places, by the fewest statements above it."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements
        self._alike = grouped(range(len(statements)), lambda index: statements[index].place)

    def above(self, start: int, removed: Sequence[Statement]) -> list[str]:
        if not start:
            return []
        statements, top = self._statements, start
        first = start if removed else start - 1
        others = [index + start - first for index in self._alike[statements[first].place]]
        others.remove(start)
        while top and (others or top > first or not statements[top].place):
            top -= 1
            place, distance = statements[top].place, start - top
            others = [
                i for i in others if i >= distance and statements[i - distance].place == place
            ]
        return [statement.place for statement in statements[top:start]]


def read_lines(body: str) -> list[str]:
    body = body.strip()
    if not (body.startswith("{") and body.endswith("}")) or _LINE.sub("", body[1:-1]).strip():
        raise Error("a patch is a list of quoted lines in { }")
    lines = []
    for match in _LINE.finditer(body[1:-1]):
        try:
            line = json.loads(match[1], strict=False)
        except ValueError:
            line = ""
        if not line.startswith(("@", "-", "+", GUARD, HEADING, EDITION_LINE)):
            raise Error(f"a line of a patch starts with @, - or +, unlike {quoted(match[1])}")
        lines.append(line)
    return lines


def edition_of(body: str, latest: int = EDITION) -> int | None:
    """Return the edition of the text that a patch says it was made on."""
    said = [line for line in read_lines(body) if line.startswith(EDITION_LINE)]
    known = {f"{EDITION_LINE}{number}": number for number in range(1, latest + 1)}
    if len(said) > 1:
        raise Error("a patch is of one edition")
    if said and said[0] not in known:
        known_ones = f"1 to {latest}" if latest > 1 else "only 1"
        raise Error(f"the patch is of {quoted(said[0])}, but this textir knows {known_ones}")
    return known[said[0]] if said else None


def apply_patch(written: Graph, body: str) -> str:
    """Return a text, which has been read as `written`, with the patch applied."""
    assert written.layout
    patches: dict[str, list[str]] = {}
    name, lines = GRAPH, [line for line in read_lines(body) if not line.startswith(EDITION_LINE)]
    for line in lines:
        if line.startswith(HEADING):
            name = line.removeprefix(HEADING).strip()
        else:
            patches.setdefault(name, []).append(line)
    # Without headings, a flat patch may be about any line of the text.
    as_one = not (_domain(written) or any(line.startswith(HEADING) for line in lines))
    sections = sections_of(written, as_one)
    # A weight that comes back under another name must not bring an earlier export's values.
    adds_weights = any(line[0] == "+" and Statement(line[1:]).names("weight") for line in lines)
    result = {name: section.texts for name, section in sections.items()}
    for name, own in patches.items():
        only_adds = name != GRAPH and all(line[0] == "+" for line in own)
        if name not in sections and not only_adds:
            raise Error(f"the patch does not apply: no function is named {quoted(name)}")
        if name in sections and only_adds and any(line[1:].strip() == "}" for line in own):
            raise Error(f"the patch does not apply: the function {quoted(name)} is there already")
        section = sections.get(name, _NO_SECTION)
        marks = Marks(section.roots, _domain(written))
        where = "the text" if as_one else name
        result[name] = Replay(section.texts, marks, own, where, adds_weights).patched()
    document = written.layout.document
    patched = (line for texts in result.values() for text in texts for line in text.split("\n"))
    text = "".join([line.removesuffix("\r") + document.newline for line in patched])
    return BOM * document.text.startswith(BOM) + text
