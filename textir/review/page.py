"""Reports as one self-contained HTML page. It runs no script and loads nothing."""

from __future__ import annotations

import base64
import math
import secrets
from collections.abc import Iterator, Sequence

from textir.drawing.picture import NoGraphviz, render
from textir.equivalence.gains import Ranking
from textir.errors import Error, clip, plural
from textir.grammar.display.markup import fragment, highlighted, safe, style_sheet
from textir.matching.changes import Change
from textir.review.entries import Rank
from textir.review.picture import changed_scene
from textir.review.report import Report
from textir.review.texts import Texts
from textir.review.tree_view import TreeRow, TreeView

_CLASSES = {"+": "added", "-": "removed", "~": "changed"}
#: Beyond these a browser crawls, so longer runs are counted instead.
_MAX_FOLDED_ROWS = 20_000
_MAX_CHANGED_ROWS = 10_000
_MAX_ENTRIES, _MAX_MEMBERS, _MAX_WEIGHTS = 1000, 200, 3000
_LEGEND = (
    "<p class=legend><span class=changed>computation</span> <span class=weights>weights only</span>"
    " <span class=added>added</span> <span class=removed>removed</span></p>"
)


def _cell(
    number: int | None, lines: Sequence[str], other: str | None, style: str, plain: bool
) -> str:
    if number is None:
        return '<code class="gap"></code>'
    if plain:
        return f"<code>{safe(lines[number][:2000])}{'…' * (len(lines[number]) > 2000)}</code>"
    return f'<code class="{style}">{highlighted(lines[number], other)}</code>'


def _ranking(ranking: Ranking) -> Iterator[str]:
    titles, *rows = ranking.rows()
    yield f"<h2>Layers to return to float</h2><p>{safe(ranking.title)}</p>"
    if rows:
        yield "<table class=ranking><tr>" + "".join(f"<th>{title}" for title in titles)
        yield from ("<tr>" + "".join(f"<td>{safe(cell)}" for cell in row) for row in rows)
        yield "</table>"
    yield from (f"<p class=remark>{safe(remark)}</p>" for remark in ranking.remarks())


class _Page:
    """One report's part of the page. `key` keeps its anchors apart from those of the others."""

    def __init__(self, report: Report, key: str) -> None:
        self._report, self._key = report, key
        self._numbers = {entry: number for number, entry in enumerate(report.entries)}

    def parts(self) -> Iterator[str]:
        report = self._report
        if report.verdict is not None:
            first, *rest = map(safe, report.verdict.lines())
            style = {"agree": "added", "differ": "removed"}.get(report.verdict.outcome, "changed")
            yield f'<p class="run {style}">{first}</p>'
            yield "<pre>" + "\n".join(rest) + "</pre>" if rest else ""
            yield from _ranking(report.verdict.ranking) if report.verdict.ranking else ()
        if report.result.identical:
            yield "<p class=headline>identical</p>"
        else:
            yield "<table class=verdict>"
            for name, said, has_changed in report.headline():
                style = "changed" if has_changed and name != "cosmetic" else "remark"
                yield f'<tr class="{style}"><th>{name}<td>{safe(said)}'
            for name, lines in report.findings().items():
                style = "removed" if name == "callers" and report.breakages else "remark"
                yield f'<tr class="{style}"><th>{name}<td>{"<br>".join(map(safe, lines))}'
            yield "</table>"
        yield from (f"<p class=remark>{safe(remark)}</p>" for remark in report.remarks())
        if report.result.identical:
            return
        rows = TreeView(report.review, report.entries).rows
        tree = ["<section><h2>Layers</h2>", _LEGEND, *self._tree(rows, True), "</section>"]
        yield from ("<div class=columns>", *(tree if rows else ()), "<section>")
        yield from (*self._list(), *self._chart(), *self._weights(), "</section></div>")
        if report.entries:
            text = list(self._side_by_side(report.texts))  # drawing uses the models up
            yield from (*self._picture(), "<h2>Text</h2>")
            if report.result.renames or report.result.reordered:
                yield "<p class=remark>The new model has the old one's names and order.</p>"
            yield from ("<div class=text>", *text, "</div>")

    def _tree(self, rows: list[TreeRow], is_trunk: bool) -> Iterator[str]:
        for row in rows:
            label = f'<span class="name {row.status}">{safe(row.name)}</span>'
            label += f" <i>{f'×{row.count} ' * (row.count > 1)}{safe(row.kind)}</i>"
            if row.entries:
                count = f"{len(row.entries):,} listed"
                label += f' <a href="#{self._key}e{self._numbers[row.entries[0]]}">{count}</a>'
            if not row.children:
                yield f"<div class=leaf>{label}</div>"
                continue
            is_only = is_trunk and sum(bool(each.children) for each in rows) == 1 == row.count
            is_open = is_only or row.is_odd or (row.status == "changed" and len(self._numbers) < 12)
            yield f"<details class=layer{' open' * is_open}><summary>{label}</summary>"
            yield from (*self._tree(row.children, is_only), "</details>")

    def _link(self, change: Change | None, text: str) -> str:
        rows = self._report.texts.rows_of(change) if change else []
        return f'<a href="#{self._key}r{rows[0]}">{safe(text)}</a>' if rows else safe(text)

    def _list(self) -> Iterator[str]:
        entries, places = self._report.entries, self._report.review.places
        yield "<h2>Changes</h2>" * bool(entries)
        for number, entry in enumerate(entries[:_MAX_ENTRIES]):
            sign, place, text = self._report.line(entry)
            row = f'<span class="sign {_CLASSES[sign]}">{sign}</span> '
            row += f"<b>{self._link(next(iter(entry.changes), None), place)}</b>: {safe(text)}"
            is_urgent = entry.rank <= Rank.ODD and not self._report.proof_words.clears(entry)
            tag = f'id="{self._key}e{number}" class="entry{" odd" * is_urgent}"'
            if len(entry.changes) < 2:
                yield f"<div {tag}>{row}</div>"
                continue
            yield f"<details {tag}><summary>{row}</summary><ul>"
            for change in entry.changes[:_MAX_MEMBERS]:
                layer = "".join(each.name for each in places.of_change(change)[:1])
                yield f"<li>{self._link(change, clip(change.where))} <i>{safe(layer)}</i>"
            yield from _more(len(entry.changes) - _MAX_MEMBERS, "<li>")
            yield "</ul></details>"
        yield from _more(len(entries) - _MAX_ENTRIES, "<p class=remark>")

    def _chart(self) -> Iterator[str]:
        rows = self._report.review.weights.by_layer()
        most = max((row.relative for row in rows if row.relative < math.inf), default=0) or 1
        if rows:
            yield "<h2>Relative change of the weights</h2><table class=chart>"
            for row in rows[:_MAX_ENTRIES]:
                bar = f'<div style="width:{100 * min(row.relative / most, 1):.1f}%"></div>'
                yield f"<tr><th>{safe(row.name)}<td class=bar>{bar}<td>{row.note}"
            yield from ("</table>", *_more(len(rows) - _MAX_ENTRIES, "<p class=remark>"))

    def _weights(self) -> Iterator[str]:
        weights = self._report.review.weights
        if all(account.status == "same" for account in weights.accounts):
            return
        yield "<details class=ledger><summary>Each weight of the new model</summary><table>"
        for account in weights.accounts[:_MAX_WEIGHTS]:
            name = clip(account.weight.tensor.name)
            yield f"<tr><th>{safe(name)}<td>{safe(weights.words(account))}"
        yield from ("</table>", *_more(len(weights.accounts) - _MAX_WEIGHTS, "<p>"), "</details>")

    def _picture(self) -> Iterator[str]:
        report = self._report
        if "computation" not in report.review.categories:
            return
        try:
            picture = render(changed_scene(report.result, report.entries), "svg")
        except NoGraphviz:
            yield "<p class=remark>The changed nodes are not drawn: pip install pygraphviz.</p>"
            return
        except Error:
            return  # no node has changed
        yield "<h2>Where</h2><p class=remark>The first changes; a repeated one is drawn once.</p>"
        source = f"data:image/svg+xml;base64,{base64.b64encode(picture).decode()}"
        yield f'<div class=picture><img alt="The changed nodes" src="{source}"></div>'

    def _rows(self, texts: Texts, run: range, plain: bool = False) -> str:
        cells, headings = [], set(texts.headings)
        for index in run:
            old, new, changed = texts.rows[index]
            if index in headings and old is not None:
                cells.append(f"<h3>{safe(texts.old[old].removeprefix('# '))}</h3>")
                continue
            paired = changed and old is not None and new is not None
            others = (texts.new[new or 0], texts.old[old or 0]) if paired else (None, None)
            cells.append(f'<a id="{self._key}r{index}"></a>' if changed else "<a></a>")
            cells.append(_cell(old, texts.old, others[0], "removed" if changed else "", plain))
            cells.append(_cell(new, texts.new, others[1], "added" if changed else "", plain))
        return f'<div class="rows">{"".join(cells)}</div>'

    def _side_by_side(self, texts: Texts) -> Iterator[str]:
        """Yield both texts in two columns, with the unchanged runs folded away."""
        total, position, shown = len(texts.rows), 0, 0
        for run in (*texts.runs(2), range(total, total)):
            if skipped := range(position, run.start):
                inner = self._rows(texts, skipped, plain=True) if total <= _MAX_FOLDED_ROWS else ""
                count = plural(len(skipped), "unchanged line")
                yield f"<details><summary>{count}</summary>{inner}</details>"
            visible = run[: _MAX_CHANGED_ROWS - shown]
            yield self._rows(texts, visible)
            position, shown = run.stop, shown + len(visible)
            if shown >= _MAX_CHANGED_ROWS:
                rest = plural(total - visible.stop, "more line")
                yield f"<p>{rest}; <code>--format unified</code> has them all.</p>"
                return


def _more(count: int, tag: str) -> list[str]:
    return [f"{tag}… and {count:,} more; <code>--format json</code> has them all"] * (count > 0)


def _section(report: Report | str, number: int) -> Iterator[str]:
    yield f"<h1>{safe(report if isinstance(report, str) else report.title)}</h1>"
    if not isinstance(report, str):
        yield from _Page(report, f"m{number}").parts()


def to_fragment(report: Report) -> str:
    """Return a report for a notebook, in which others may stand with anchors of their own."""
    title = [f"<h2>{safe(report.title)}</h2>"] * bool(report.title)
    return fragment([*title, *_Page(report, f"m{secrets.token_hex(4)}").parts()])


def to_html(reports: Sequence[Report | str]) -> str:
    """A string stands for a model that has only that to say."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    sections = [line for n, report in enumerate(reports) for line in _section(report, n)]
    body = sections or ["<h1>No model has changed</h1>"]
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Model review</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><style>\n{style_sheet()}</style><body>'
    )
    return "\n".join([head, *body, "</body></html>", ""])
