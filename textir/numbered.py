"""Names that differ only in a number, as a cache's do: one spelling for all, and its reading."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping
from fnmatch import translate
from itertools import groupby
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_FEWEST = 3  # two names read better as they are
_TOKEN = re.compile(r"([A-Za-z]+|[0-9]+)")
_RUN = r"[0-9]{1,9}(?:-[0-9]{1,9})?"
#: What is a set of characters in any glob: "[12]", "[0-9]" or "[0,2-5]".
_SET = r"[0-9]+\]|(?:[0-9]-[0-9])+\]|[0-9](?:[-,][0-9])*\]"
#: "[26-29]", "[0,2-15]" or "{key,value}".
_CHOICE = re.compile(rf"(\[(?!{_SET}){_RUN}(?:,{_RUN})*\]|\{{\w+(?:,\w+)+\}})", re.ASCII)
_MARK = "\0"  # stands for a choice while the rest is translated

#: A name cut into words, numbers and what lies between. A part may stand for several.
_Parts = tuple[str, ...]


class NameFamily(NamedTuple):
    """Some names, and a spelling that selects just those. A name on its own spells itself."""

    spelling: str
    names: list[str]


def families(
    names: Iterable[str], kind: Callable[[str], Hashable] | None = None
) -> list[NameFamily]:
    """Gather names into families, in the order of their first members.

    Only names of one `kind` go together, so that what is said of a family is true of each member.
    """
    rank = {name: place for place, name in enumerate(dict.fromkeys(names))}
    alike: dict[Hashable, dict[_Parts, list[str]]] = {}
    for name in rank:
        if re.search("[A-Za-z]", name) and not re.search(r"[*?\[\]{}\0]|[0-9]{10}", name):
            parts = tuple(_TOKEN.split(name))
            form = parts[::2], tuple(map(str.isdigit, parts[1::2])), kind and kind(name)
            alike.setdefault(form, {})[parts] = [name]
    family_of: dict[str, NameFamily] = {}
    for rows in alike.values():
        for parts, members in _joined(rows).items():
            if len(members) >= _FEWEST:
                members.sort(key=rank.__getitem__)
                family_of |= dict.fromkeys(members, NameFamily("".join(parts), members))
    found = ((name, family_of.get(name) or NameFamily(name, [name])) for name in rank)
    return [family for name, family in found if family.names[0] == name]


def spellings(names: Iterable[str]) -> list[str]:
    """Return names in short, as in ["input_ids", "past_key_values.[0-29].{key,value}"]."""
    return [family.spelling for family in families(names)]


def _joined(rows: dict[_Parts, list[str]]) -> dict[_Parts, list[str]]:
    """Join what differs in one part: first by numbers, and then the numbered ones by words."""
    columns = [set(column) for column in zip(*rows, strict=True)]
    varying = [at for at, column in enumerate(columns) if len(column) > 1][::-1]
    first = next(iter(rows))
    numbers = sorted((at for at in varying if first[at].isdigit()), key=lambda x: -len(columns[x]))
    for at in [*numbers, *(at for at in varying if not first[at].isdigit())]:
        stacks: dict[tuple[_Parts, _Parts], dict[str, list[str]]] = {}
        for parts, members in rows.items():
            stacks.setdefault((parts[:at], parts[at + 1 :]), {})[parts[at]] = members
        rows = {}
        for (start, end), stack in stacks.items():
            is_numbered = any(map(str.isdigit, start)) or "[" in "".join((*start, *end))
            if len(stack) > 1 and (choice := _choice(list(stack), is_numbered)):
                stack = {choice: [name for members in stack.values() for name in members]}
            rows |= {(*start, part, *end): members for part, members in stack.items()}
    return rows


def _choice(parts: list[str], is_numbered: bool) -> str:
    if not parts[0].isdigit():
        return f"{{{','.join(parts)}}}" if is_numbered else ""
    digits = max((len(part) for part in parts if part.startswith("0")), default=1)
    if any(part != str(int(part)).zfill(digits) for part in parts):
        return ""
    return f"[{spell_numbers(map(int, parts), digits)}]"


def spell_numbers(numbers: Iterable[int], digits: int = 1) -> str:
    """Return "0,2-5" for 0, 2, 3, 4 and 5."""
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    lists = ([str(number).zfill(digits) for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in lists)


def renaming_pattern(old: str, new: str) -> Hashable:
    """Equal for renamings by one rule: the same words change, and numbers move by the same step."""
    before, after = ([part for part in _TOKEN.split(name) if part] for name in (old, new))
    numbers = ([int(n[-9:]) for n in re.findall("[0-9]+", name)] for name in (old, new))
    steps = [b - a for a, b in zip(*numbers, strict=False)]
    before, after = (["0" if part.isdigit() else part for part in x] for x in (before, after))
    for end in (-1, 0):
        while before and after and before[end] == after[end]:
            del before[end], after[end]
    return tuple(before), tuple(after), *steps


def glob_matcher(pattern: str) -> re.Pattern[str]:
    """Compile a glob, which may hold a family's "[26-29]" and "{key,value}"."""
    pattern = re.sub(r"\{([0-9]+)\.\.([0-9]+)\}", r"[\1-\2,\2]", pattern)  # as in a source text
    pieces = _CHOICE.split(pattern)
    if _MARK in pattern or any(re.search(r"\[!?\]?[^\]]*$", text) for text in pieces[:-1:2]):
        return re.compile(translate(pattern))  # what looks like a choice is in a set of characters
    first, *rest = translate(_MARK.join(pieces[::2])).split(_MARK)
    choices = map(_choice_pattern, pieces[1::2])
    return re.compile(first + "".join(map(str.__add__, choices, rest)))


def _choice_pattern(choice: str) -> str:
    members = choice[1:-1].split(",")
    if choice.startswith("{"):
        return f"(?:{'|'.join(members)})"
    runs = [member.split("-") for member in members]
    blocks = "|".join(block for run in runs for block in _blocks(run[0], run[-1]))
    return f"(?<![0-9])(?:{blocks or '(?!)'})(?![0-9])"


def _blocks(first: str, last: str) -> Iterator[str]:
    """Yield a few patterns that cover a range, however long it is: "8", "9", "1[0-9]", "20"."""
    low, high = int(first), int(last)
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        spelled = str(low).zfill(len(first))
        yield spelled[: len(spelled) - free] + "[0-9]" * free
        low += 10**free


def selected(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the name itself if it is among `names`, or else all that it matches as a glob."""
    names = list(names)
    return [pattern] if pattern in names else [*filter(glob_matcher(pattern).match, names)]


def taken_for_set(pattern: str, names: Collection[str]) -> str:
    """Return "present.26.key" for "present.[26].key", if that selects other names instead."""
    plain = re.sub(r"\[([0-9]{2,})\]", r"\1", pattern)
    is_in_doubt = plain != pattern and pattern not in names and selected(plain, names)
    return plain if is_in_doubt and selected(pattern, names) else ""


def by_member(settings: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """Give each member the setting of its family or glob; one of its own comes first."""
    shared = {
        member: setting
        for pattern, setting in settings.items()
        if pattern not in names
        for member in selected(pattern, names) or [pattern]
    }
    return shared | {name: setting for name, setting in settings.items() if name in names}


def folded(messages: Iterable[str], names: Container[str]) -> list[str]:
    """Join the messages that differ only in which member of a family they quote."""
    lines = dict(enumerate(messages))
    alike: dict[tuple[str, str], dict[str, int]] = {}
    for place, line in lines.items():
        quotes = (match for match in re.finditer("(?<=')[^']+(?=')", line) if match[0] in names)
        if name := next(quotes, None):
            alike.setdefault((line[: name.start()], line[name.end() :]), {})[name[0]] = place
    for around, places in alike.items():
        for spelling, (first, *others) in families(places):
            lines[places[first]] = spelling.join(around)
            for other in others:
                del lines[places[other]]
    return list(lines.values())


def split_names(text: str) -> list[str]:
    """Split at commas, but not at those of a family's spelling."""
    return re.findall(r"(?:\[[^\[\]]*\]|\{[^{}]*\}|[^,])+", text)
