"""Comparing files, and giving the result in any format."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import or_
from pathlib import Path
from typing import Any

from textir.analysis.summary import signature_line
from textir.errors import plural, printable
from textir.grammar.display.line_diff import unified
from textir.grammar.display.terminal import Screen
from textir.grammar.text import print_lines
from textir.ir.graph import Graph
from textir.ir.walk import all_nodes
from textir.matching.compare import compare
from textir.proving.proof import Proof
from textir.review.annotations import to_annotations
from textir.review.callers import Breakage
from textir.review.learned import tree_lines
from textir.review.markdown import to_markdown
from textir.review.report import Report
from textir.sampling.arrays import Tolerance


@dataclass(frozen=True)
class Options:
    """The flags that `diff` and `review` share."""

    format: str = "text"
    full: bool = False
    names: bool = False
    layered: bool | None = None
    run: bool = False
    inputs: Path | None = None
    settings: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    #: The classes of change that make the exit code 1. With none, any difference does.
    fail_on: tuple[str, ...] = ()


@dataclass
class Revision:
    """Two versions of a model. One that was added or deleted has only one."""

    old_name: str
    new_name: str
    old: Graph | None
    new: Graph | None
    error: str = ""

    @property
    def title(self) -> str:
        return " → ".join(dict.fromkeys((self.old_name, self.new_name)))

    @property
    def status(self) -> str:
        if self.error:
            return "unreadable"
        if not self.old:
            return "added"
        return "changed" if self.new else "deleted"

    @property
    def is_lost(self) -> bool:
        """Whether its callers find no model that they can use. One that was added had none."""
        return self.status in ("deleted", "unreadable")

    def report(self, options: Options, titled: bool) -> Report | str:
        """Return the comparison, or one line where there are not two models to compare."""
        if self.old is None or self.new is None:
            graph = self.old or self.new
            if graph is None:
                return f"{self.title}: {self.error}"
            nodes = plural(sum(1 for _ in all_nodes(graph)), "node")
            return f"{self.title}: {self.status} · {nodes} · {signature_line(graph)}"
        result, title = compare(self.old, self.new), self.title if titled else ""
        report = Report(result, title, options.full, options.names, layered=options.layered)
        tolerance = Tolerance(options.rtol, options.atol)
        is_set_up = options.inputs or options.settings or options.shapes or not tolerance.is_default
        if options.run or is_set_up or "outputs" in options.fail_on:
            from textir.sampling.given import read_given

            given = read_given(self.old, options.inputs, options.settings, options.shapes)
            report.run(given, tolerance)
        return report

    def patch(self, screen: Screen) -> Iterator[str]:
        """Yield a unified diff of the canonical texts."""
        old, new = (print_lines(g, canonical=True) if g else [] for g in (self.old, self.new))
        old_name = self.old_name if self.old else "/dev/null"
        new_name = self.new_name if self.new else "/dev/null"
        for line in unified(old, new, (old_name, new_name)):
            yield screen.paint(printable(line), {"+": "+", "-": "-", "@": "type"}.get(line[0], ""))


def _differs(report: Report | str) -> bool:
    return isinstance(report, str) or not report.result.identical


def _data(revision: Revision, report: Report | str) -> dict[str, Any]:
    if not isinstance(report, str):
        return report.data
    reason = "the model cannot be read" if revision.error else f"the model was {revision.status}"
    breaking = [Breakage("the model", reason).json()] * revision.is_lost
    proof = Proof(reason=reason).json()
    return {"identical": False, "detail": report, "proof": proof, "breaking": breaking}


def _fails(classes: tuple[str, ...], revision: Revision, report: Report | str) -> bool:
    if isinstance(report, str):
        return revision.is_lost or set(classes) != {"breaking"}
    return report.fails_on(classes)


def render(
    revisions: Iterable[Revision], options: Options, screen: Screen, several: bool
) -> tuple[list[str], bool]:
    """Return the lines to print, and whether the exit code is 1."""
    revisions = list(revisions)
    reports = [each.report(options, several or options.format == "html") for each in revisions]
    differs = any(map(_differs, reports))
    lines: list[str] = []
    if options.format == "unified":
        for each, report in zip(revisions, reports, strict=True):
            if not isinstance(report, str) and report.verdict is not None:
                lines += [f"# {line}" for line in report.verdict.lines(options.full)]
            if not isinstance(report, str) and _differs(report):
                lines += [f"# {line}" for line in tree_lines(report.result)]
            if patch := list(each.patch(screen)):
                lines += patch
            elif _differs(report):
                lines.append(
                    printable(f"{each.title}: {each.error or 'the external data differs'}")
                )
    elif options.format == "json":
        models = list(map(_data, revisions, reports))
        places = (
            {"path": r.new_name, "old_path": r.old_name, "status": r.status} for r in revisions
        )
        whole = {"identical": not differs, "models": list(map(or_, places, models))}
        lines = [json.dumps(whole if several else models[0], indent=2)]
    elif options.format == "markdown":
        lines = [to_markdown(reports).rstrip("\n")]
    elif options.format == "github":
        both = zip(revisions, reports, strict=True)
        lines = to_annotations((each.new_name, report, each.is_lost) for each, report in both)
    elif options.format == "html":
        from textir.review.page import to_html

        lines = [to_html(reports).rstrip("\n")]
    else:
        for report in reports:
            if lines:
                lines.append("")
            if isinstance(report, str):
                lines.append(screen.paint(printable(report), "bold"))
            else:
                lines += report.text(screen)
        lines = lines or ["no model has changed"]
    if options.fail_on:
        return lines, any(map(partial(_fails, options.fail_on), revisions, reports))
    return lines, differs
