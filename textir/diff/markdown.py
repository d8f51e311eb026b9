"""Reports as a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Sequence

from textir.diff.report import Report
from textir.diff.terminal import Screen
from textir.errors import clip, plural, printable

#: GitHub refuses a comment of over 65,536 characters.
MAX_BYTES = 60_000
_EXCERPT_LINES = 150


def _code(text: str) -> str:
    """Within a code span, nothing that a model's names hold is markup, a link or a mention."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(lines: list[str], language: str, room: int) -> list[str]:
    """Return a code block of about `room` bytes at most, which no line within can close."""
    kept: list[str] = []
    for line in lines:
        room -= len(line.encode()) + 1
        if room < 0:
            kept.append(
                f"… {plural(len(lines) - len(kept), 'more line')}; run `textir diff` for all"
            )
            break
        kept.append(line)
    fence = "`" * max(3, max(map(len, re.findall("`+", "\n".join(kept))), default=0) + 1)
    return [fence + language, *kept, fence, ""]


def _section(report: Report | str, room: int) -> str:
    if isinstance(report, str):
        return f"### {_code(clip(report, 400))}\n"
    lines = [f"### {_code(clip(report.title, 300))}", ""] if report.title else []
    lines += [f"**{report.headline}**", ""]
    room -= 800
    listed = [
        f"{'!' if sign == '~' else sign} {where}   {text}" for sign, where, text in report.entries()
    ]
    listed += [f"  {remark}" for remark in report.remarks()]
    if report.verdict is not None:
        lines += _block([printable(line) for line in report.verdict.lines()], "text", room // 5)
    if listed:
        lines += _block(listed, "diff", room // 2)
    if runs := report.excerpt(None if report.full else _EXCERPT_LINES):
        texts = report.texts
        excerpt = list(Screen(width=200).hunks(texts.rows, runs, texts.old, texts.new))
        left = room - len("\n".join(lines).encode())
        lines += [
            "<details><summary>The changed text</summary>",
            "",
            *_block(excerpt, "diff", left),
            "</details>",
            "",
        ]
    return "\n".join(lines)


def to_markdown(reports: Sequence[Report | str]) -> str:
    """A string stands for a model that has only that to say."""
    shown = reports[:30]
    sections = [_section(report, (MAX_BYTES - 200) // len(shown)) for report in shown]
    if len(reports) > len(shown):
        sections.append(f"… and {plural(len(reports) - len(shown), 'more model')}\n")
    return "\n".join(sections) or "No model has changed.\n"
