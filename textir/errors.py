"""The one kind of error that a user can cause, and helpers for wording it."""

from __future__ import annotations

import re
import shlex
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from textir.numbered import families

#: Characters that a terminal or an editor would act on or hide, and undecodable bytes.
UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)


class Error(ValueError):
    """Bad input or an impossible edit. The message names the cause and the place."""


def _picture(match: re.Match[str]) -> str:
    code = ord(match.group())
    if code < 0x20:
        return chr(0x2400 + code)
    return f"‹{code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code:02x}›"


def printable(text: str) -> str:
    """Return `text` on one line, with a visible stand-in for each control character."""
    return UNPRINTABLE.sub(_picture, text)


def printable_lines(text: str) -> str:
    """Like `printable`, for a text whose line ends and tabs are its layout."""
    return UNPRINTABLE.sub(lambda match: match[0] if match[0] in "\n\t" else _picture(match), text)


def clip(text: str | bytes, limit: int = 120) -> str:
    """Make outside text safe and short enough for a message."""
    if isinstance(text, bytes):  # as protobuf gives a string that is not UTF-8
        text = text.decode("utf-8", "surrogateescape")
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
    return printable(text)


def quoted(name: str) -> str:
    return f"'{clip(name)}'"


def shell_word(path: PurePath) -> str:
    """Spell a path for a command to copy: for sh, and wherever it can, for PowerShell and cmd."""
    word = path.as_posix()
    word = f"./{word}" if word.startswith(("-", "@")) else word
    if re.fullmatch(r"[\w./:+-]+", word):
        return word
    return shlex.quote(word) if re.search(r'["$`\\!]', word) else f'"{word}"'


def listing(names: Iterable[str], limit: int = 5) -> str:
    """Join the first few names, or families of numbered names, and count the rest."""
    found = families(names)
    shown = ", ".join(quoted(family.spelling) for family in found[:limit])
    more = sum(len(family.names) for family in found[limit:])
    return f"{shown} and {more:,} more" if more else shown


def first_few(texts: Sequence[str], limit: int) -> list[str]:
    """Return the start of a list, and then how much is left out, so that it shows no false end."""
    return [*texts[:limit], *[f"and {len(texts) - limit:,} more"] * (len(texts) > limit)]


def _beside(name: str, others: list[str]) -> list[str]:
    others.sort()
    place = bisect_left(others, name)
    return others[max(place - 8, 0) : place + 8]


def suggestion(name: str, known: Iterable[str], count: int = 1) -> str:
    """Return "; did you mean …?" with the nearest of `known`, or nothing."""
    import difflib

    wanted = name[:200].lower()
    by_lowercase = {other[:200].lower(): other for other in known if other and other != name}
    shortlist = list(by_lowercase)
    if len(shortlist) > (400 if len(wanted) <= 16 else 40):
        # difflib is too slow for that many. A slip leaves the start or the end of a name intact.
        ends = _beside(wanted[::-1], [other[::-1] for other in shortlist])
        shortlist = list({*_beside(wanted, shortlist), *(other[::-1] for other in ends)})
    nearest = difflib.get_close_matches(wanted, shortlist, count, 0.6)
    if not nearest:
        return ""
    return f"; did you mean {' or '.join(quoted(by_lowercase[other]) for other in nearest)}?"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_count(number: float) -> str:
    for unit in ("", "k", "M"):
        if number < 999.5:
            return f"{number:.1f}{unit}" if unit and number < 99.95 else f"{number:.0f}{unit}"
        number /= 1000
    return f"{number:.1f}B"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.1f} {unit}" if size < 9.95 and unit != "B" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def first_line(error: BaseException, limit: int = 240) -> str:
    """Return the gist of another library's error."""
    lines = str(error).strip().splitlines()
    return clip(lines[0], limit) if lines else type(error).__name__


#: GraphSurgeon's name for its errors.
OnnxGraphSurgeonException = Error
