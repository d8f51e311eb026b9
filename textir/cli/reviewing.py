"""The commands that compare models, and those that git calls."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from textir.cli.group import FILE, cli, console, weights_option

_REPORT_OPTIONS = (
    click.option(
        "--format",
        type=click.Choice(["text", "unified", "markdown", "html", "json"]),
        default="text",
        help="How to report.",
    ),
    click.option("--names", is_flag=True, help="List what was renamed."),
    click.option(
        "--full", is_flag=True, help="List every repeat of a change, and all changed text."
    ),
    click.option("--run", is_flag=True, help="Also run both models, and compare their outputs."),
    click.option("--inputs", type=FILE, metavar="X.npz", help="Run them on these inputs."),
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


@contextmanager
def _scratch() -> Iterator[Path]:
    import tempfile

    with tempfile.TemporaryDirectory(prefix="textir-") as folder:
        yield Path(folder)


def _report(revisions: Any, several: bool, output: Path | None, **options: Any) -> int:
    """Print or write the report, and return the exit code."""
    from textir.diff.formats import Options, render
    from textir.diff.terminal import Screen
    from textir.storage.atomic import write_file

    terminal = console()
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
    from textir.diff.formats import Revision
    from textir.files import load_for_comparing

    # Both stay open until the report is written, so that it cannot replace their data.
    with console().working("compare"):
        before, after = (load_for_comparing(path, weights) for path in (old, new))
    return _report([Revision(str(old), str(new), before, after)], False, **options)


@cli.command()
@click.argument("commits", metavar="A..B")
@_report_options
def review(commits: str, **options: Any) -> int:
    """Show every model that changed between two commits.

    A...B compares B with the point where it left A, as a pull request does.
    """
    from textir.git.commits import changed_models

    with _scratch() as scratch:
        return _report(changed_models(commits, scratch), True, **options)


@cli.group()
def git() -> None:
    """Make git diff and merge .onnx files."""


_global_option = click.option("--global", "everywhere", is_flag=True, help="For all repositories.")


@git.command()
@_global_option
def install(everywhere: bool) -> None:
    """Set up the diff driver, the textconv and the merge driver."""
    from textir.git.install import install

    console().say(f"git now diffs and merges .onnx files with textir, by {install(everywhere)}")
    if everywhere:
        console().say(
            "where Git LFS holds the models, also run `textir git install` in that repository"
        )


@git.command()
@_global_option
def uninstall(everywhere: bool) -> None:
    """Remove what `install` set up."""
    from textir.git.install import uninstall

    uninstall(everywhere)
    console().say("git no longer uses textir")


@git.command(hidden=True)
@click.argument("path", type=FILE)
def textconv(path: Path) -> None:
    from textir.git import drivers

    with _scratch() as scratch:
        sys.stdout.buffer.write(drivers.textconv(path, scratch).encode())


@git.command("diff-driver", hidden=True)
@click.argument("arguments", nargs=-1)
def diff_driver(arguments: tuple[str, ...]) -> None:
    from textir.git import commands, drivers

    terminal = console()
    screen = terminal.screen
    with _scratch() as scratch:
        if commands.pager_wants_colour():
            screen = replace(screen, colour=True)
        terminal.lines(drivers.external_diff(arguments, screen, scratch))


@git.command("merge-driver", hidden=True)
@click.argument("versions", type=FILE, nargs=3)
@click.argument("name")
def merge_driver(versions: tuple[Path, Path, Path], name: str) -> int:
    from textir.git import drivers

    with _scratch() as scratch:
        conflict = drivers.merge_driver(*versions, name, scratch)
    if conflict:
        console().complain(conflict)
    return int(conflict is not None)
