"""What git calls to show and to merge binary models."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path

from textir.check.model import new_problems
from textir.diff.formats import Options, Revision, render
from textir.diff.terminal import Screen
from textir.errors import Error, plural, printable
from textir.git.commands import is_lfs_pointer, through_lfs, with_content
from textir.git.history_text import history_text
from textir.git.three_way import merge_lines
from textir.grammar.document import Document
from textir.grammar.format_line import spell_format_line
from textir.grammar.text import read_document
from textir.grammar.writing.lines import Line, lines_of, pieces_of
from textir.grammar.writing.printer import Printer
from textir.grammar.writing.render import Renderer
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.passes.toposort import toposort
from textir.storage.atomic import AtomicWrite, write_together
from textir.storage.binary import encode, read_binary
from textir.storage.external import DataFolder
from textir.storage.skeleton import piece_chunks
from textir.storage.source_file import FileBlob, SourceFile
from textir.storage.weights import stage_weights


def _load(path: Path, name: str, scratch: Path) -> Graph:
    """Git hands over lone files, so a model's external data is not at hand."""
    spare = scratch / str(len(list(scratch.iterdir())))
    nowhere = DataFolder(scratch / "empty" / "model")
    return read_binary(with_content(path, name, spare), nowhere.resolve, shown=name)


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
    try:
        old, new = (
            None if path == "/dev/null" else _load(Path(path), name, scratch)
            for path, name in zip((arguments[1], arguments[4]), names, strict=True)
        )
        revision = Revision(*names, old, new)
    except Error as error:
        revision = Revision(*names, None, None, str(error))
    yield from render([revision], Options(), screen, several=True)[0]
    yield ""


def merge_driver(base: Path, ours: Path, theirs: Path, name: str, scratch: Path) -> str | None:
    """Write the merged model to `ours`. If that cannot be done, say why and how to finish."""
    mine, other = (_load(path, name, scratch) for path in (ours, theirs))
    origin = _load(base, name, scratch) if base.stat().st_size else None
    printer = Printer(mine.habits)

    def lines(graph: Graph | None) -> list[Line]:
        # With a comma after every item, adding a last one does not touch the one before.
        renderer = Renderer(trailing_commas=True)
        return lines_of(pieces_of(renderer, printer.model(graph))) if graph else []

    our_lines = lines(mine)
    our_weights = set(printer.speller.weights)
    merged, conflicts = merge_lines(lines(origin), our_lines, lines(other))
    text = "\n".join([spell_format_line(mine.habits), *merged, ""])
    weights = printer.speller.weights
    reason = plural(conflicts, "conflict")
    if not conflicts:
        try:
            graph = read_document(Document(text, "the merged text"), weights.__getitem__)
            if problems := new_problems(graph, mine, other):
                toposort(graph)
                problems = new_problems(graph, mine, other)
        except Error as error:
            reason = f"the edits do not fit together: {str(error).splitlines()[0]}"
        else:
            if not problems:
                _replace(ours, graph, name, scratch)
                return None
            reason = f"the edits do not fit together: {problems[0]}"
    needed = {d: blob for d, blob in weights.items() if d not in our_weights and d in text}
    return _leave_for_a_person(Path(name), text, needed, reason)


def _replace(ours: Path, graph: Graph, name: str, scratch: Path) -> None:
    """Write the merged model over ours, as an LFS pointer if ours is one."""
    result = scratch / "merged"
    with result.open("wb") as stream:
        stream.writelines(piece_chunks(encode(graph)))
    if is_lfs_pointer(ours):
        through_lfs("clean", result, scratch / "pointer", name)
        result = scratch / "pointer"
    write_together(lambda writing: writing.stage(ours, FileBlob(SourceFile(result)).chunks()))


def _leave_for_a_person(model: Path, text: str, weights: dict[str, Blob], reason: str) -> str:
    """Write the conflicting text beside the model, and return how to finish the merge."""

    def stage(writing: AtomicWrite) -> Path:
        path, number = model.with_suffix(".conflict.onnxtxt"), 1
        # An earlier one may hold someone's half-finished work.
        while writing.look(path).exists() and path.read_bytes() != text.encode():
            number += 1
            path = model.with_suffix(f".conflict-{number}.onnxtxt")
        stage_weights(weights, path.parent, writing)
        writing.stage(path, [text.encode()], make_folder=True)
        return path

    path = write_together(stage)
    binary, conflict = shlex.quote(str(model)), shlex.quote(str(path))
    return (
        f"{model}: {reason}; our version is kept. To finish, edit {path}, and then:\n"
        f"  textir convert {conflict} {binary} --weights {binary}\n"
        f"  textir check {binary} && git add {binary} && rm {conflict}"
    )
