"""Reports as one self-contained HTML page. It runs no script and loads nothing."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from textir.diff.aligned import AlignedTexts
from textir.diff.lines import Row, hunks
from textir.diff.marked_line import MarkedLine
from textir.diff.picture import changed_scene
from textir.diff.report import Report
from textir.draw.picture import render
from textir.errors import Error, plural, printable

_CLASSES = {"+": "added", "-": "removed", "~": "changed"}
#: Beyond these a browser crawls, so longer runs are counted instead.
_MAX_FOLDED_ROWS = 20_000
_MAX_CHANGED_ROWS = 10_000


def _safe(text: str) -> str:
    return escape(printable(text))


def _cell(
    number: int | None, lines: Sequence[str], other: str | None, style: str, plain: bool
) -> str:
    if number is None:
        return '<i></i><code class="gap"></code>'
    if plain:
        return f"<i>{number + 1}</i><code>{_safe(lines[number][:2000])}</code>"
    spans = []
    for text, role, marked in MarkedLine(lines[number], other).runs():
        span = f'<span class="{role}">{escape(text)}</span>' if role else escape(text)
        spans.append(f"<mark>{span}</mark>" if marked else span)
    return f'<i>{number + 1}</i><code class="{style}">{"".join(spans)}</code>'


def _rows(rows: Sequence[Row], texts: AlignedTexts, plain: bool = False) -> str:
    cells = []
    for old, new, changed in rows:
        paired = changed and old is not None and new is not None
        others = (texts.new[new or 0], texts.old[old or 0]) if paired else (None, None)
        cells.append(_cell(old, texts.old, others[0], "removed" if changed else "", plain))
        cells.append(_cell(new, texts.new, others[1], "added" if changed else "", plain))
    return f'<div class="rows">{"".join(cells)}</div>'


def _side_by_side(texts: AlignedTexts) -> Iterator[str]:
    """Yield both texts in two columns, with the unchanged runs folded away."""
    rows, position, shown = texts.rows, 0, 0
    for run in (*hunks(rows, 2), range(len(rows), len(rows))):
        if skipped := rows[position : run.start]:
            inner = _rows(skipped, texts, plain=True) if len(rows) <= _MAX_FOLDED_ROWS else ""
            count = plural(len(skipped), "unchanged line")
            yield f"<details><summary>{count}</summary>{inner}</details>"
        visible = rows[run.start : run.stop][: _MAX_CHANGED_ROWS - shown]
        yield _rows(visible, texts)
        position, shown = run.stop, shown + len(visible)
        if shown >= _MAX_CHANGED_ROWS:
            yield "<p>The rest is too long; <code>--format unified</code> has it all.</p>"
            return


def _section(report: Report | str) -> Iterator[str]:
    if isinstance(report, str):
        yield f"<h1>{_safe(report)}</h1>"
        return
    yield f"<h1>{_safe(report.title)}</h1><p class=headline>{_safe(report.headline)}</p><table>"
    for sign, where, text in report.entries():
        yield f'<tr><td class="{_CLASSES[sign]}">{sign}<th>{_safe(where)}<td>{_safe(text)}'
    yield "</table>"
    yield from (f"<p class=remark>{_safe(remark)}</p>" for remark in report.remarks())
    if report.verdict is not None:
        yield "<pre>" + "\n".join(map(_safe, report.verdict.lines())) + "</pre>"
    if report.result.identical:
        return
    texts = list(_side_by_side(report.texts))
    try:
        picture = base64.b64encode(render(changed_scene(report.result), "svg")).decode()
    except Error:
        pass  # no node has changed
    else:
        yield "<h2>Where</h2><p class=remark>A repeated change is drawn once.</p>"
        source = f"data:image/svg+xml;base64,{picture}"
        yield f'<div class=picture><img alt="The changed nodes" src="{source}"></div>'
    yield "<h2>Text</h2>"
    if report.result.renames or report.result.reordered:
        yield "<p class=remark>The new model is shown with the old one's names and order.</p>"
    yield from ("<div class=text>", *texts, "</div>")


def to_html(reports: Sequence[Report | str]) -> str:
    """A string stands for a model that has only that to say."""
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    body = [line for report in reports for line in _section(report)] or [
        "<h1>No model has changed</h1>"
    ]
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Model review</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><style>\n{style}</style><body>'
    )
    return "\n".join([head, *body, "</body></html>", ""])
