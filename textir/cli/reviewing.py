"""The commands that compare models."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from textir.cli.group import FILE, cli, console, scratch, weights_option
from textir.repl.shared_options import INPUTS_HELP, form_option, shape_option

_CLASSES = ("interface", "computation", "weights", "cosmetic", "outputs", "breaking")


def _classes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    words = (word.strip() for each in given for word in each.split(","))
    return tuple(click.Choice(_CLASSES).convert(word, option, context) for word in words)


_REPORT_OPTIONS = (
    click.option(
        "--format",
        type=click.Choice(["text", "unified", "markdown", "html", "github", "json"]),
        default="text",
        help="How to report.",
    ),
    click.option("--names", is_flag=True, help="List what was renamed."),
    click.option(
        "--full", is_flag=True, help="Leave nothing out; in a run, rank quantised layers."
    ),
    form_option,
    click.option(
        "--fail-on",
        multiple=True,
        callback=_classes,
        metavar="CLASSES",
        help=f"Exit 1 only for these, with commas between: {', '.join(_CLASSES)}.",
    ),
    click.option("--run", is_flag=True, help="Also run both models, and compare their outputs."),
    click.option("--inputs", type=FILE, metavar="FILE", help=INPUTS_HELP),
    shape_option,
    click.option(
        "--with",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        help="Run them with this input or size.",
    ),
    click.option("--rtol", type=float, metavar="R", help="The relative tolerance of a run."),
    click.option("--atol", type=float, metavar="A", help="The absolute tolerance of a run."),
    click.option("-o", "--output", type=FILE, metavar="FILE", help="Write the report to a file."),
)


def _report_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_REPORT_OPTIONS):
        command = option(command)
    return command


def _report(revisions: Any, several: bool, output: Path | None, **options: Any) -> int:
    """Print or write the report, and return the exit code."""
    from textir.grammar.display.terminal import Screen
    from textir.review.formats import Options, render
    from textir.storage.atomic import write_file

    terminal = console()
    options["layered"] = {"layered": True, "flat": False}.get(options.pop("form"))
    with terminal.working("compare"):
        screen = Screen() if output else terminal.screen
        lines, differs = render(revisions, Options(**options), screen, several)
    if output:
        write_file(output, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
    else:
        terminal.lines(lines)
    return int(differs)


@cli.command()
@click.argument("old", metavar="A", type=FILE)
@click.argument("new", metavar="B", type=FILE)
@_report_options
@weights_option
def diff(old: Path, new: Path, weights: Path | None, **options: Any) -> int:
    """Show what really changed between two models."""
    from textir.files import load_for_comparing
    from textir.review.formats import Revision

    # Both stay open until the report is written, so that it cannot replace their data.
    with console().working("compare"):
        before, after = (load_for_comparing(path, weights) for path in (old, new))
    return _report([Revision(str(old), str(new), before, after)], False, **options)


@cli.command()
@click.argument("commits", metavar="A..B")
@_report_options
def review(commits: str, **options: Any) -> int:
    """Show every model that changed between two commits.

    A...B compares B with the point where it left A, as a pull request does. A alone is compared
    with the working tree.
    """
    from textir.git.commits import changed_models

    warnings: list[str] = []
    status = _report(changed_models(commits, scratch(), warnings.append), True, **options)
    for warning in warnings:
        console().complain(warning, "warning")
    return status
