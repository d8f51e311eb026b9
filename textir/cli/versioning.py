"""The commands for models under version control, and those that git calls."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from textir.cli.group import FILE, cli, console, scratch
from textir.errors import Error, byte_size, plural


@cli.group()
def git() -> None:
    """Make git diff and merge models."""


_global_option = click.option("--global", "everywhere", is_flag=True, help="For all repositories.")


@git.command()
@_global_option
def install(everywhere: bool) -> None:
    """Set up the diff driver, the textconv, the merge driver and a pre-commit hook."""
    from textir.git.install import install, install_hook, obstacle

    files = " and ".join(map(str, install(everywhere)))
    kinds = ".onnx, .onnxtxt and .onnxsrc"
    console().say(f"git now diffs and merges {kinds} files with textir, by {files}")
    if everywhere:
        console().say(
            "where Git LFS holds the models, also run `textir git install` in that repository"
        )
        with suppress(Error):  # outside a repository
            if reason := obstacle():
                console().warn(f"not in this repository, where {reason}; run `textir git install`")
    elif line := install_hook():
        console().say(f"your pre-commit hook is left alone; to guard external data, add: {line}")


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
    from textir.git import commands, drivers
    from textir.git.invocation import Invocation

    if not commands.is_paged() and Invocation.find().wants_bytes:
        raise Error(
            f"this patch would hold a view of {path.name}, not its bytes; add --no-textconv"
        )
    sys.stdout.buffer.write(drivers.textconv(path, scratch()).encode())


@git.command("diff-driver", hidden=True)
@click.argument("arguments", nargs=-1)
def diff_driver(arguments: tuple[str, ...]) -> None:
    from textir.git import commands, drivers
    from textir.git.file_pair import FilePair
    from textir.git.invocation import Invocation
    from textir.git.saved_patch import saved_patch

    invocation = Invocation.find()
    if (output := invocation.output()) is not None:
        os.dup2(output, sys.stdout.fileno())
    terminal = console()
    if len(arguments) < 7:
        terminal.say(f"{' '.join(arguments)}: unmerged")
        return
    pair, screen, is_file = FilePair(arguments), terminal.screen, _writes_to_file()
    with_bytes = invocation.wants_bytes if invocation.words else is_file
    is_read = sys.stdout.isatty() or commands.is_paged()
    is_shown = is_read and not (is_file or with_bytes or output)
    if is_shown and commands.pager_wants_colour():
        screen = replace(screen, colour=True)
    terminal.lines(drivers.report(pair, screen, scratch(), with_lines=is_shown))
    if not is_shown:
        sys.stdout.flush()
        prefixes = invocation.prefix_options()
        sys.stdout.buffer.writelines(saved_patch(pair, with_bytes, prefixes, scratch()))


def _writes_to_file() -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    return False


@git.command("pre-commit", hidden=True)
def pre_commit() -> None:
    from textir.git.commit_hook import CommitHook

    for remark in CommitHook(scratch()).run():
        console().say(f"textir: {remark}")


@git.command("merge-driver", hidden=True)
@click.argument("versions", type=FILE, nargs=3)
@click.argument("name")
def merge_driver(versions: tuple[Path, Path, Path], name: str) -> int:
    from textir.git.merge_driver import MergeDriver

    driver = MergeDriver(versions, name, scratch())
    conflict = driver.run()
    for remark in driver.remarks:
        console().complain(f"{name}: {remark}", "warning")
    if conflict:
        console().complain(conflict)
    return int(conflict is not None)


@cli.command()
@click.argument("folder", type=FILE)
@click.option("--delete", is_flag=True, help="Remove the files that are listed.")
def prune(folder: Path, delete: bool) -> None:
    """List the files in FOLDER/weights/ that no text there uses."""
    from textir.git.prune import Pruning

    pruning, terminal = Pruning(folder), console()
    size = byte_size(sum(path.lstat().st_size for path in pruning.unused))
    if delete:
        pruning.remove()
    for path in pruning.unused:
        terminal.say(str(path))
    share = f"{len(pruning.unused):,} of {plural(len(pruning.files), 'file')} ({size})"
    if not pruning.unused:
        terminal.say(f"nothing in {pruning.weights} is unused")
    else:
        terminal.say(f"removed {share}" if delete else f"unused: {share}; --delete removes them")
