"""What git calls to show a model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from textir.diff.formats import Options, Revision, render
from textir.diff.lines import unified
from textir.diff.terminal import Screen
from textir.errors import Error, plural, printable, quoted
from textir.files import allow_absent_weights, is_text, read_model_text, read_text
from textir.git.commands import with_content
from textir.git.history_text import history_text
from textir.git.three_way import plain_lines
from textir.git.trees import LINK_MODE
from textir.ir.graph import Graph
from textir.layered.comments import comments_in
from textir.storage.binary import fingerprint, read_binary
from textir.storage.external import DataFolder
from textir.storage.weights import folder_weights


def _content(path: Path, name: str, scratch: Path) -> Path:
    return with_content(path, name, scratch / str(len(list(scratch.iterdir()))))


def _load(path: Path, name: str, scratch: Path) -> Graph:
    """Git hands over lone files, so a model's external data is not at hand."""
    nowhere = DataFolder(scratch / "empty" / "model")
    if not is_text(Path(name)):
        return read_binary(_content(path, name, scratch), nowhere.resolve, shown=name)
    document = read_text(_content(path, name, scratch))
    document.name = name
    # A weight's name is its hash, so the working tree's file is the right one for any version.
    weights = folder_weights(DataFolder(Path(name)))
    return read_model_text(document, weights, nowhere.resolve, allow_absent_weights)


def textconv(path: Path, scratch: Path) -> str:
    """Never fails, since that would end the whole `git log`."""
    try:
        return history_text(_load(path, "this version", scratch))
    except Error as error:
        size = path.stat().st_size if path.exists() else 0
        return f"# {printable(str(error))} ({plural(size, 'byte')})\n"


def external_diff(arguments: tuple[str, ...], screen: Screen, scratch: Path) -> Iterator[str]:
    """`arguments` are those of GIT_EXTERNAL_DIFF. Never fails, since git would stop."""
    if len(arguments) < 7:
        yield printable(f"{' '.join(arguments)}: unmerged")
        return
    names = arguments[0], arguments[7] if len(arguments) > 7 else arguments[0]
    # A missing side is /dev/null or, on Windows, nul. Everywhere its mode is a dot.
    files = [None if arguments[i + 2] == "." else Path(arguments[i]) for i in (1, 4)]
    sides = list(zip(files, names, strict=True))
    if LINK_MODE in (arguments[3], arguments[6]):  # git hands over what the link says
        said = [
            f"a link to {quoted(os.fsdecode(path.read_bytes()))}"
            if path and mode == LINK_MODE
            else ("a file" if path else "nothing")
            for path, mode in zip(files, arguments[3:7:3], strict=True)
        ]
        yield printable(f"{names[1]}: {' → '.join(said)}; `textir review` follows links")
        return
    try:
        old, new = (_load(path, name, scratch) if path else None for path, name in sides)
        revision = Revision(*names, old, new)
    except Error as error:
        revision = Revision(*names, None, None, str(error))
    yield from render([revision], Options(), screen, several=True)[0]
    if all(is_text(Path(name)) for name in names):
        yield from _lines_beyond(revision, sides, screen, scratch)
    yield ""


def _lines_beyond(
    revision: Revision, sides: list[tuple[Path | None, str]], screen: Screen, scratch: Path
) -> Iterator[str]:
    """Yield the plain patch of two texts, if it has something that the report cannot show."""
    try:
        old, new = (
            read_text(_content(path, name, scratch)).text if path else "" for path, name in sides
        )
    except Error:
        return  # the report has said so
    if revision.old and revision.new and comments_in(old) == comments_in(new):
        if fingerprint(revision.old) != fingerprint(revision.new):
            return
    for line in unified(plain_lines(old), plain_lines(new), (sides[0][1], sides[1][1])):
        yield screen.paint(printable(line), {"+": "+", "-": "-", "@": "type"}.get(line[0], ""))
