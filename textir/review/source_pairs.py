"""Comparing each layer of a source text with itself, without what only follows from a change."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from textir.analysis.keyed import grouped
from textir.grammar.display.line_diff import align_for_reading, common
from textir.grammar.literals import STRING, unquote
from textir.grammar.writing.lines import Line
from textir.grammar.writing.render import STEP
from textir.review.sections import Section
from textir.review.source_lines import MAIN, SourceBody

Bodies: TypeAlias = dict[str, SourceBody]

_NAME = rf"{STRING}|[\w.{{}}+-]+"
_STATEMENT = re.compile(rf" +(?:\[(?P<label>{_NAME})\] )?(?P<target>{_NAME})(?:[{{,][^=]*)? = ")
_CALLEE = re.compile(rf"{STRING}|(\w+)(?= [(<])")
_LOOP = re.compile(r"( +)for (\w+) in (\d+)\.\.(\d+) \{")
_OUTPUTS = re.compile(r"=> \((.*?)\{$", re.DOTALL | re.MULTILINE)
#: A value's name, but no label, weight, attribute or callee.
_VALUE = re.compile(
    rf"^\s*\[[^\]]*\](?= )|{STRING}|<[^<>]*>|(?<![\w.])([A-Za-z_]\w*+)(?! [(<]|\.(?!shape\b))"
)


def source_line(text: str, kind: str, name: str = "") -> Line:
    line = Line(text)
    line.role, line.kind, line.name, line.note = "", kind, name, ""
    return line


def _statements(texts: Iterable[str]) -> list[Line]:
    lines, is_signature = [], True
    for text in texts:
        is_signature &= text != "{"
        if is_signature:
            lines.append(source_line(text, "header" if text.startswith("<") else "signature"))
        elif found := _STATEMENT.match(text):
            kind = "call" if found["label"] else "statement"
            lines.append(source_line(text, kind, unquote(found["label"] or found["target"])))
        else:
            lines.append(source_line(text, "loop" if text.lstrip().startswith("for ") else ""))
    return lines


def _kinds(old: Bodies, new: Bodies) -> list[dict[str, str]]:
    """Give one name to all the functions, old and new, that have a layer in common."""
    families: dict[tuple[int, str], set[tuple[int, str]]] = {}
    for path in old.keys() & new.keys():
        pair = (0, old[path].function), (1, new[path].function)
        family = families.get(pair[0], {pair[0]}) | families.get(pair[1], {pair[1]})
        families.update(dict.fromkeys(family, family))
    names: list[dict[str, str]] = [{}, {}]
    for (side, name), family in families.items():
        names[side][name] = min((len(other), other) for _, other in family)[1]
    return names


def source_sections(old: Bodies, new: Bodies) -> list[Section]:
    """Return the layers by the way in which they changed, if at all; the graph comes last."""
    kinds = _kinds(old, new)

    def by_kind(body: SourceBody | None, side: int) -> list[str]:
        lines = body.lines if body else ()
        return [_CALLEE.sub(lambda found: kinds[side].get(found[1], found[0]), x) for x in lines]

    # A layer that came or went is compared with its kind, if the other model has that.
    of_kind = [
        {kinds[side].get(b.function, b.function): b for b in reversed(version.values())}
        for side, version in enumerate((old, new))
    ]

    def bodies(path: str) -> tuple[SourceBody | None, SourceBody | None]:
        was, now = old.get(path), new.get(path)
        if was is None and now:
            was = of_kind[0].get(kinds[1].get(now.function, now.function))
        elif was and now is None:
            now = of_kind[1].get(kinds[0].get(was.function, was.function))
        return was, now

    groups: dict[object, Section] = {}
    pairs = grouped(old | new, bodies).items()
    for (was, now), paths in sorted(pairs, key=lambda pair: -len(pair[1])):
        side, body = (1, now) if now else (0, was)
        assert body
        name, texts = (
            kinds[side].get(body.function, body.function),
            (by_kind(was, 0), by_kind(now, 1)),
        )
        section = min(_readings(name, paths, *texts), key=lambda each: len(each.changed))
        same = groups.setdefault((name == MAIN, section.change or name), section)
        if same is not section:
            same.paths += paths
            same.functions += [name] * (name not in same.functions)
    return sorted(groups.values(), key=lambda each: (each.functions == [MAIN], -len(each.paths)))


def _readings(name: str, paths: list[str], old: list[str], new: list[str]) -> Iterator[Section]:
    ways = [(old, new)]
    if old != new:
        # One layer that differs breaks its loop in three, which is no change of the caller's.
        ways.append((_unrolled(old), _unrolled(new)))
        ways.append(_under_new_names(*ways[-1]))
    for way in ways:
        before, after = map(_statements, way)
        yield Section([name], paths, align_for_reading(before, after), before, after)


def _under_new_names(old: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """Make those statements equal that differ only in made-up names, which any edit can shift."""
    before, after = _meanings(old), _meanings(new)
    same = dict(common([meaning for _, meaning in before], [meaning for _, meaning in after]))
    altered = {line for at, (line, _) in enumerate(before) if at not in same}
    matched = set(same.values())
    if any(line in altered for at, (line, _) in enumerate(after) if at not in matched):
        return [*old], [*new]  # it reads other values by the same names, so only those show that
    lines = [after[same[at]][0] if at in same else line for at, (line, _) in enumerate(before)]
    return lines, [line for line, _ in after]


def _meanings(lines: Sequence[str]) -> list[tuple[str, str]]:
    """Return each line, but for a mere `a = b`, with where its values come from for their names."""
    sources: dict[str, str] = {}
    seen: Counter[str] = Counter()

    def spelled(text: str) -> str:
        return _VALUE.sub(lambda m: sources.get(m[1], m[0]), text)

    def bind(targets: str, origin: str) -> str:
        seen[origin] += 1
        for slot, name in enumerate(filter(None, _VALUE.findall(targets))):
            sources[name] = f"‹{origin} {seen[origin]} {slot}›"
        return _VALUE.sub(lambda m: "_" if m[1] and m[1] not in ends else m[0], targets)

    found = []
    inputs, arrow, outputs = lines[0].partition("=>") if lines else ("", "", "")
    is_layer = bool(arrow) and not inputs.startswith("<")
    # What a graph returns goes by its name.
    signatures = _OUTPUTS.findall("\n".join(lines[is_layer:]))
    ends = {name for signature in signatures for name in _VALUE.findall(signature)}
    heading = bind(inputs, "") if is_layer else ""
    for line in lines[is_layer:]:
        targets, sign, value = line.partition(" = ")
        if line == "weights {":
            sources.clear()
        if value.isidentifier() and targets.strip().isidentifier() and targets.strip() not in ends:
            sources[targets.strip()] = spelled(value)
        elif sign and value[:1] not in '"{…':
            read, origin = spelled(value), _VALUE.sub(_blanked, line)
            found.append((line, f"{bind(targets, origin)} = {read}"))
        else:
            found.append((line, line))
    return [*([(lines[0], heading + spelled(outputs))] if is_layer else []), *found]


def _blanked(match: re.Match[str]) -> str:
    return "_" if match[1] else match[0]


def _unrolled(lines: Sequence[str]) -> list[str]:
    """Return the lines with each trip of each loop written out."""
    found, position = list[str](), 0
    while position < len(lines):
        loop = _LOOP.fullmatch(lines[position])
        end = lines.index(f"{loop[1]}}}", position) if loop else position
        if loop is None:
            found.append(lines[position])
        else:
            pieces = re.compile(rf"\{{{loop[2]}([-+]\d+)?\}}").split
            body = [pieces(line.removeprefix(STEP)) for line in lines[position + 1 : end]]
            for trip in range(int(loop[3]), int(loop[4]) + 1):
                found += [
                    "".join(str(trip + int(p or 0)) if at % 2 else p for at, p in enumerate(line))
                    for line in body
                ]
        position = end + 1
    return found
