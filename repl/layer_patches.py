"""Patches of the layered text: by function and by statement, however the lines are wrapped."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from textir.diff.lines import common
from textir.errors import Error, quoted
from textir.grammar.document import BOM, Document
from textir.grammar.literals import STRING
from textir.ir.graph import Graph
from textir.ir.walk import all_graphs
from textir.layered.comments import without_remarks
from textir.repl.patches import HASH, read_lines, spell_patch, with_present_weights
from textir.repl.script import as_word

GRAPH = "the graph"
_HEADING = "in "
_NEEDED = "="
_SPACE = re.compile(rf"({STRING})|\s+")
_CODE = re.compile(rf'(?:{STRING}|[^#"\r\n])*')
_WEIGHT = re.compile(rf"\s*\w+(?:\[[^\]]*\])? *({STRING}|\w+) *= *[\[{{]")
_NAME = re.compile(rf"{STRING}|\w+")
_OPERANDS = re.compile(rf'{STRING}|\(((?:{STRING}|[^()"])*)\)')
_NODE = re.compile(rf"\s*(\[(?:{STRING}|\w*)\])?((?:{STRING}|[\w,\s])+)=\s*(layers\w*\.)?\w")

#: A node, a weight, a header or a signature with all its lines, or any other line.
Statement = str
Sections = dict[str, list[Statement]]


class _Run(NamedTuple):
    """Statements that go and lines that come, and the statement above them."""

    above: Statement | None
    removed: list[Statement]
    added: list[str]


def _spans(written: Graph) -> Iterator[tuple[int, int]]:
    """Yield what may be wrapped."""
    assert written.layout
    frames = [written.layout.origin]
    for scope in all_graphs(written):
        frames += [scope.origin] if scope.origin else []
        origins = [constant.origin for constant in scope.initializers]
        origins += [node.origin for node in scope.nodes if not node.bodies()]
        yield from ((origin.start, origin.end) for origin in origins if origin)
    for frame in frames:
        if "header" in frame.groups:
            yield frame.groups["header"].start, frame.groups["header"].end
        if "input" in frame.groups:
            yield frame.groups["input"].start, frame.groups["output"].end


def _sections(written: Graph) -> Sections:
    """Return the statements of the graph and of each function, with all that stands above it."""
    assert written.layout
    document = Document(written.layout.document.text)

    def line_at(offset: int) -> int:
        return document.place(offset)[0] - 1

    continuing = {
        number + 1
        for start, end in _spans(written)
        for number in range(line_at(start), line_at(end - 1))
    }
    starts, previous = {0: GRAPH}, written.origin
    for function in written.functions:
        assert previous
        is_layer = function.domain == written.layout.layers_domain and not function.overload
        name = function.name if is_layer else ".".join(filter(None, function.key))
        starts[line_at(previous.end - 1) + 1], previous = name, function.origin
    sections: Sections = {}
    statements: list[Statement] = []
    lines = document.text.removeprefix(BOM).removesuffix("\n").split("\n")
    for number, line in enumerate(lines):
        if number in starts:
            statements = sections.setdefault(starts[number], [])
        if number in continuing and statements:
            statements[-1] += f"\n{line}"
        else:
            statements.append(line)
    return sections


def _bare(statement: Statement) -> str:
    code = _SPACE.sub(lambda match: match[1] or "", without_remarks(statement))
    return code.removesuffix(",")


def _key(statement: Statement) -> str:
    return HASH.sub("", _bare(statement))


def _place_key(statement: Statement) -> str:
    """To mark a place, a weight's name is enough. The next export has other values."""
    weight = _WEIGHT.match(statement)
    return f"={weight[1]}" if weight else _key(statement)


def _on_one_line(statement: Statement) -> str:
    return " ".join(line.strip() for line in without_remarks(statement).split("\n"))


def _lines(old: Sequence[Statement], new: Sequence[Statement]) -> Iterator[str]:
    a = b = 0
    for i, j in [*common([*map(_bare, old)], [*map(_bare, new)]), (len(old), len(new))]:
        if (i > a or j > b) and a:
            weight = _WEIGHT.match(old[a - 1])
            yield f"@{weight[0].strip()}" if weight else f"@{_on_one_line(old[a - 1])}"
        yield from (f"-{_on_one_line(statement)}" for statement in old[a:i])
        for statement in new[b:j]:
            yield from (f"+{line.rstrip()}" for line in without_remarks(statement).split("\n"))
        a, b = i + 1, j + 1


def _results(statement: Statement) -> list[str]:
    node = _NODE.match(statement)
    return _NAME.findall(node[2]) if node else []


def _operands(lines: Sequence[str], sign: str) -> set[str]:
    text = "\n".join(line[1:] for line in lines if line[0] == sign)
    return {name for listed in _OPERANDS.findall(text) for name in _NAME.findall(listed)}


def _source_key(statement: Statement) -> str:
    """A layer's label tells its results, whatever it is given in the next export."""
    node = _NODE.match(statement)
    return _bare(f"{node[1]}{node[2]}") if node and node[1] and node[3] else _key(statement)


def _needed(old: Sequence[Statement], changes: Sequence[str]) -> Iterator[str]:
    """Yield what makes the newly read values. In the next export, `add` may be another Add."""
    names = _operands(changes, "+") - _operands(changes, "-")
    for statement in old:
        if names.intersection(_results(statement)):
            if f"-{(line := _on_one_line(statement))}" not in changes:
                yield f"{_NEEDED}{line}"


def as_layered_command(old: Graph, new: Graph, apart: str | None) -> str | None:
    """Return the patch between two layered texts as they were read, if it gives the new one."""
    before, after, lines = _sections(old), _sections(new), []
    for name in before | after:
        if changes := list(_lines(before.get(name, []), after.get(name, []))):
            lines += [f"{_HEADING}{name}", *_needed(before.get(name, []), changes), *changes]
    try:
        replayed = _apply(before, lines)
    except Error:
        return None
    for name in before | after:
        texts = (_with_commas(text.get(name, [])) for text in (replayed, after))
        if len({_bare("\n".join(statements)) for statements in texts}) > 1:
            return None
    return spell_patch(lines, "--layered" + (f" {as_word(apart)}" if apart else ""))


def apply_layered_patch(written: Graph, body: str) -> str:
    """Return a layered text, which has been read as `written`, with the patch applied."""
    assert written.layout
    document = written.layout.document
    sections = _apply(_sections(written), read_lines(body, _HEADING, _NEEDED))
    lines = (line for text in sections.values() for s in text for line in s.split("\n"))
    text = "".join([line.removesuffix("\r") + document.newline for line in lines])
    return BOM * document.text.startswith(BOM) + text


def _apply(sections: Sections, lines: Sequence[str]) -> Sections:
    runs: dict[str, list[_Run]] = {}
    name = GRAPH
    for is_heading, group in groupby(lines, lambda line: line.startswith(_HEADING)):
        if is_heading:
            name = [*group][-1].removeprefix(_HEADING).strip()
            continue
        own = runs.setdefault(name, [])
        listed = list(group)
        needed = [line[1:] for line in listed if line[0] == _NEEDED]
        standing = {*map(_source_key, sections.get(name, []))} if needed else set()
        if gone := [line for line in needed if _source_key(line) not in standing]:
            raise Error(f"the patch does not apply: {quoted(gone[0])} is not in {name}")
        for position, line in enumerate(line for line in listed if line[0] != _NEEDED):
            if line[0] == "@" or not position:
                own.append(_Run(line[1:] if line[0] == "@" else None, [], []))
            if line[0] != "@":
                (own[-1].removed if line[0] == "-" else own[-1].added).append(line[1:])
    # A weight that comes back under another name must not bring an earlier export's values.
    adds_weights = any(line[0] == "+" and _WEIGHT.match(line[1:]) for line in lines)
    result = dict(sections)
    for name, own in runs.items():
        is_new = all(run.above is None and not run.removed for run in own) and name != GRAPH
        is_whole = is_new and any(line.strip() == "}" for run in own for line in run.added)
        if name in sections and is_whole:
            raise Error(f"the patch does not apply: the function {quoted(name)} is there already")
        if name not in sections and not is_new:
            raise Error(f"the patch does not apply: no function is named {quoted(name)}")
        result[name] = _apply_runs(sections.get(name, []), own, name, adds_weights)
    return result


def _apply_runs(
    statements: list[Statement], runs: list[_Run], name: str, adds_weights: bool
) -> list[Statement]:
    key = _key if adds_weights else _place_key
    keys, places = [*map(key, statements)], [*map(_place_key, statements)]
    result: list[Statement] = []
    position = 0
    for above, removed, added in runs:
        wanted, anchor = [*map(key, removed)], None if above is None else _place_key(above)
        starts = range(position, len(statements) + 1)
        after_anchor = [i for i in starts if (places[i - 1] if i else None) == anchor]
        found = [i for i in starts if keys[i : i + len(wanted)] == wanted] if wanted else []
        found = [i for i in after_anchor if i in found or not wanted] or found
        if len(found) != 1:
            missing = [line for line in removed if key(line) not in keys]
            line = quoted((missing or removed or [above or ""])[0].strip())
            fault = "ambiguous" if found else "not"
            raise Error(f"the patch does not apply: {line} is {fault} in {name}")
        start, stop = found[0], found[0] + len(wanted)
        result += statements[position:start]
        result += with_present_weights(added, removed, statements[start:stop])
        position = stop
    result += statements[position:]
    touched = (line for run in runs for line in (*run.removed, *run.added))
    return _with_commas(result) if any(map(_WEIGHT.match, touched)) else result


def _with_commas(statements: list[Statement]) -> list[Statement]:
    """Of weights that have a line each, all but the last end in a comma."""
    result, following = [], ""
    for statement in reversed(statements):
        match = _CODE.match(statement)
        code = match[0].rstrip() if match else ""
        if _WEIGHT.match(code) and code.endswith(("]", "}", ",")) and "\n" not in statement:
            comma = "" if following.startswith(">") else ","
            statement = code.removesuffix(",") + comma + statement[len(code) :]
        following = code.lstrip() or following
        result.append(statement)
    return result[::-1]
