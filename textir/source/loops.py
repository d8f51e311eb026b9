"""Finding lines that repeat with a rising number. It goes by their text, so unrolling is exact."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from textir.grammar.literals import STRING

#: What holds no names, and then a name or a label, unless it is an operator or a type.
_NAMES = re.compile(
    rf'{STRING}|<(?:{STRING}|[^>"])*+>|\w++(?:\[[\d,]*+\])? \{{(?:{STRING}|[^}}"])*+\}}'
    r"|(?P<name>(?:(?<![\w.])[A-Za-z_]|(?<=^\[)\d(?=[\w.]*[A-Za-z_]))[\w.]*+(?! ?[(<]|:\w+ [(<]))"
    r"|[\w.]++"
)
_NUMBER = re.compile(r"(?<!\d)(0|[1-9]\d{0,8})(?!\d)")
#: The most lines of a loop's body, and how many are tried as the start of its second trip.
_LONGEST_BODY, _MOST_TRIED = 256, 4


class Loop(NamedTuple):
    """The lines from `start` to `stop`, as a body with `{i}` in it for each of the `trips`."""

    start: int
    stop: int
    body: list[str]
    trips: range

    def heading(self, variable: str) -> str:
        return f"for {variable} in {self.trips[0]}..{self.trips[-1]}"


class _Numbered(NamedTuple):
    """A line as the numbers in its names, and what lies around them."""

    around: tuple[str, ...]
    numbers: tuple[int, ...]
    names: tuple[int, ...] = ()  # where the name of each number starts

    @classmethod
    def of(cls, text: str, start: int = 0) -> _Numbered:
        around, numbers, names, position = [], [], [], 0
        for name in (match for match in _NAMES.finditer(text, start) if match.lastgroup):
            for number in _NUMBER.finditer(text, *name.span()):
                around.append(text[position : number.start()])
                numbers.append(int(number[0]))
                names.append(name.start())
                position = number.end()
        return cls((*around, text[position:]), tuple(numbers), tuple(names))


def find_loops(
    texts: Sequence[str | None], variable: str, gain: int, fixed: Sequence[int] = ()
) -> list[Loop]:
    """Return the loops that save `gain` lines or more. None is a line that stays where it is.

    `fixed` gives, for each line, how much of its start holds no names.
    """
    lines = [
        _Numbered((str(at),), ()) if text is None else _Numbered.of(text, fixed[at] if fixed else 0)
        for at, text in enumerate(texts)
    ]
    following: list[int | None] = [None] * len(lines)
    seen: dict[tuple[str, ...], int] = {}
    for at in reversed(range(len(lines))):
        following[at], seen[lines[at].around] = seen.get(lines[at].around), at
    loops, start = [], 0
    while start < len(lines):
        second, best = following[start], (0, 0)
        for _ in range(_MOST_TRIED):
            if second is None or second - start > _LONGEST_BODY:
                break
            period = second - start
            best = max(best, ((_trips(lines, start, period) - 1) * period, -period))
            second = following[second]
        saved, period = best[0], -best[1]
        if saved < gain:
            start += 1
            continue
        loops.append(_rolled(lines, start, period, saved // period + 1, variable))
        start = loops[-1].stop
    return loops


def _trips(lines: list[_Numbered], start: int, period: int) -> int:
    """Count the trips in which each number stays, or rises by one, as it did at first."""
    steps: list[tuple[int, ...]] = []
    for at in range(start + period, len(lines)):
        line, former = lines[at], lines[at - period]
        if line.around != former.around:
            break
        step = tuple(new - old for new, old in zip(line.numbers, former.numbers, strict=True))
        if not set(step) <= {0, 1} or (len(steps) >= period and step != steps[-period]):
            break
        rising = [name for name, rises in zip(line.names, step, strict=True) if rises]
        if len(set(rising)) < len(rising):  # `layer{i}.{i}` would be mere chance
            break
        steps.append(step)
    return len(steps) // period + 1


def _rolled(lines: list[_Numbered], start: int, period: int, count: int, variable: str) -> Loop:
    pairs = [(lines[at], lines[at + period]) for at in range(start, start + period)]
    rising = (
        a for old, new in pairs for a, b in zip(old.numbers, new.numbers, strict=True) if b > a
    )
    first, body = next(rising, 0), []
    for old, new in pairs:
        words = [
            str(a) if a == b else f"{{{variable}{f'{a - first:+}' * (a != first)}}}"
            for a, b in zip(old.numbers, new.numbers, strict=True)
        ]
        body.append("".join(a + b for a, b in zip(old.around, [*words, ""], strict=True)))
    return Loop(start, start + period * count, body, range(first, first + count))


def in_families(entries: Sequence[tuple[str, str]], variable: str, may_loop: bool) -> list[str]:
    """Write a list of names, each after its type if it has one, with each numbered run once."""
    texts = [f"{kind} {name}".lstrip() for kind, name in entries]
    fixed = [len(kind) for kind, _ in entries]
    written, position = [], 0
    for loop in find_loops(texts, variable, 2, fixed):
        kinds = (kind for kind, _ in entries[loop.start :])
        body = [
            (kind, text[len(kind) :].lstrip()) for kind, text in zip(kinds, loop.body, strict=False)
        ]
        body = _merged(_merged(body, 1), 2)
        joined = [f"{kind} {name}".lstrip() for kind, name in body]
        number, name = f"{{{variable}}}", body[0][1]
        if (
            len(body) == 1
            and name.count(number) == 1
            and not re.search(rf"\{{{variable}[-+]", name)
            and name.index("{") == name.index(number)
        ):
            family = name.replace(number, f"{{{loop.trips[0]}..{loop.trips[-1]}}}")
            joined = [f"{body[0][0]} {family}".lstrip()]
        elif may_loop:
            joined = [f"{loop.heading(variable)} {{ {', '.join(joined)} }}"]
        else:
            continue
        written += [*texts[position : loop.start], *joined]
        position = loop.stop
    return [*written, *texts[position:]]


def _merged(entries: list[tuple[str, str]], depth: int) -> list[tuple[str, str]]:
    """Join neighbours of one type whose names differ only in the step `depth` from the end."""

    def around(entry: tuple[str, str]) -> object:
        steps = entry[1].split(".")
        is_word = len(steps) > depth and steps[-depth].isidentifier() and '"' not in entry[1]
        is_last = is_word and "," not in "".join(steps[:-depth])
        return (entry[0], steps[:-depth], steps[len(steps) - depth + 1 :]) if is_last else object()

    merged = []
    for _, group in groupby(entries, around):
        (kind, name), *others = members = list(group)
        steps = name.split(".")
        if others:
            steps[-depth] = f"{{{','.join(each.split('.')[-depth] for _, each in members)}}}"
        merged.append((kind, ".".join(steps)))
    return merged
