"""The layout of a source text: names, and lines of at most 120 columns."""

from __future__ import annotations

import re

from textir.grammar.literals import STRING, TYPE_WORDS, quote
from textir.grammar.writing.packed import WIDTH
from textir.grammar.writing.render import CONTINUATION
from textir.ir.dtypes import CODES

_PATH = re.compile(r"[A-Za-z_]\w*(?:\.\w+)*", re.ASCII)
_LABEL = re.compile(r"(?=.*[A-Za-z_])\w+(?:\.\w+)*", re.ASCII)
_TYPES = "|".join(CODES)
#: Strings, types and families, which stay whole; brackets; and the places where a line may end.
_MARKS = re.compile(
    rf"{STRING}|(?<=[\w.])\{{[^{{}}]*\}}|=>|\b(?:{_TYPES})\[[^][]*\]|(?P<opens>[(\[{{<])|(?P<closes>[)\]}}>])"
    r"|(?P<gap>(?<=[,=]) (?=[^ ])|(?<=\d \{) |(?<=\]) (?=[\w\"])"
    r"|(?<=>) (?=\()| (?=(?:[-+*/@%]|//|\*\*) ))"
)
#: A line is not broken before it has this many columns, unless there is no later place.
_FULL_ENOUGH = 32


def is_path(name: str) -> bool:
    return bool(_PATH.fullmatch(name))


def spell_path(name: str) -> str:
    """A name with dots needs no quotes, unless it would read as something else."""
    first, dot, _ = name.partition(".")
    is_taken = (first in TYPE_WORDS and (bool(dot) or first != "seq")) or name in ("None", "for")
    is_taken |= bool(dot) and (first == "self" or name.endswith(".shape"))
    return name if is_path(name) and not is_taken else quote(name)


def spell_label(label: str) -> str:
    is_number = re.fullmatch(r"[\d.]+[eE]\d+", label)
    return (
        f"[{label if not label or (_LABEL.fullmatch(label) and not is_number) else quote(label)}]"
    )


def wrapped(text: str, indent: str, remark: str = "") -> list[str]:
    """Break a line where it is least nested. The remark is added only if it fits."""
    lines, start, lead = [], 0, indent
    gaps = _gaps(text) if len(indent) + len(text) > WIDTH else []
    first = 0
    while len(lead) + len(text) - start > WIDTH and first < len(gaps):
        last = first
        while last + 1 < len(gaps) and len(lead) + gaps[last + 1][0] - start <= WIDTH:
            last += 1
        fitting = range(first, last + 1)
        late = [at for at in fitting if len(lead) + gaps[at][0] - start >= _FULL_ENOUGH]
        chosen = min(late or [last], key=lambda at: (gaps[at][1], -at))
        lines.append(lead + text[start : gaps[chosen][0]])
        start, first, lead = gaps[chosen][0] + 1, chosen + 1, indent + CONTINUATION
    rest = lead + text[start:]
    noted = f"{rest}  #= {remark}"
    return [*lines, noted if remark and len(noted) <= WIDTH else rest]


def _gaps(text: str) -> list[tuple[int, int]]:
    """Return each space at which a line may end, with how bad a place that is."""
    gaps, depth = [], 0
    for mark in _MARKS.finditer(text):
        depth += (mark.lastgroup == "opens") - (mark.lastgroup == "closes")
        if mark.lastgroup == "gap":
            before = text[mark.start() - 1]
            is_within_entry = before == "]" and text[mark.end()] not in "+-*/@%"
            if before != "=" or not depth:
                badness = 2 * depth + (before == "," and not depth) + 99 * is_within_entry
                gaps.append((mark.start(), badness))
    return gaps
