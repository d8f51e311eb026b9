"""Comparing two whole source texts layer by layer, without what only follows from a change."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from textir.grammar.display.line_diff import common
from textir.grammar.literals import STRING
from textir.grammar.writing.render import STEP
from textir.repl.source_diff import LayerChange, together
from textir.repl.source_view import LayerKey, LayerLines

_LOOP = re.compile(r"( +)for (\w+) in (\d+)\.\.(\d+) \{")
_CALLEE = re.compile(r"(?<== )\w+(?= [(<])|^\w+(?= [(<])")
#: A value's name, but no label, weight, attribute or callee.
_VALUE = re.compile(
    rf"^\s*\[[^\]]*\](?= )|{STRING}|<[^<>]*>|(?<![\w.])([A-Za-z_]\w*+)(?! [(<]|\.(?!shape\b))"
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
        if texts[0] != texts[1]:
            unrolled = _unrolled(texts[0]), _unrolled(texts[1])
            ways = [texts, unrolled, _under_new_names(*unrolled)]
            found = (LayerChange.of((was or now).function, paths, *way) for way in ways)
            changes.append(min(found, key=lambda change: len(change.changed)))
    return together(changes)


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


def _under_new_names(old: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """Make those statements equal that differ only in made-up names, which any edit can shift."""
    before, after = _meanings(old), _meanings(new)
    same = dict(common([meaning for _, meaning in before], [meaning for _, meaning in after]))
    lines = [after[same[at]][0] if at in same else line for at, (line, _) in enumerate(before)]
    return lines, [line for line, _ in after]


def _meanings(lines: Sequence[str]) -> list[tuple[str, str]]:
    """Return each line, but for a mere `a = b`, with where its values come from for their names."""
    sources: dict[str, str] = {}
    seen: Counter[str] = Counter()

    def spelled(text: str, word: str | None = None) -> str:
        return _VALUE.sub(lambda m: (word or sources[m[1]]) if m[1] in sources else m[0], text)

    def bind(targets: str, origin: str) -> str:
        seen[origin] += 1
        for slot, name in enumerate(filter(None, _VALUE.findall(targets))):
            sources[name] = f"‹{origin} {seen[origin]} {slot}›"
        return spelled(targets, "_")

    found = []
    inputs, arrow, outputs = lines[0].partition("=>") if lines else ("", "", "")
    is_layer = bool(arrow) and not inputs.startswith("<")
    heading = bind(inputs, "") if is_layer else ""
    for line in lines[is_layer:]:
        targets, sign, value = line.partition(" = ")
        if line == "weights {":
            sources.clear()
        if value.isidentifier() and targets.strip().isidentifier():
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
