"""Editing the open model's text in the user's editor."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from textir.check.files import Reading
from textir.diagnostics import Diagnostic
from textir.errors import Error, clip
from textir.files import read_text
from textir.grammar.document import Document, SourceError
from textir.grammar.text import Printed, print_model, read_document
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.passes.declarations import follow_text_edit
from textir.repl.patches import as_command
from textir.repl.session import Session, State
from textir.storage.external import DataFolder
from textir.storage.reader import Entries
from textir.storage.weights import DRAFT_PREFIX, folder_weights

_TAKE_PLUS_LINE = {
    "vi",
    "vim",
    "nvim",
    "gvim",
    "view",
    "nano",
    "emacs",
    "emacsclient",
    "kak",
    "micro",
    "gedit",
}
_TAKE_GOTO = {"code", "code-insiders", "codium", "cursor"}
_TAKE_SUFFIX = {"subl", "hx", "helix", "zed"}


class Sources:
    """Finds the tensors of an edited text where the open model has them, so none is copied."""

    def __init__(self, session: Session, printed: Printed) -> None:
        assert session.path
        self._state = session.state
        self._folder = DataFolder(session.path)
        self._known, self._beside = printed.weights, folder_weights(self._folder)
        tensors = (constant.data for constant in all_constants(session.graph))
        self._external = {data.external: data.blob for data in tensors if data.external}

    def weight(self, digest: str) -> Blob:
        return self._known.get(digest) or self._beside(digest)

    def external(self, entries: Entries, size: int) -> Blob:
        return self._external.get(entries) or self._folder.resolve(entries, size)

    def read(self, document: Document) -> Graph:
        return self.mended(read_document(document, self.weight, self.external))

    def mended(self, graph: Graph) -> Graph:
        """Restate the declared types that the edit of the text has outdated."""
        follow_text_edit(self._state.workspace.known, graph)
        return graph


def editor_command(path: Path, line: int | None) -> list[str]:
    setting = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    try:
        words = shlex.split(setting or "", posix=os.name != "nt")
    except ValueError:
        raise Error(f"cannot run the editor {clip(setting or '')}: a quote is not closed") from None
    if setting and shutil.which(setting):
        words = [setting]
    words = words or [name for name in ("nano", "vi", "notepad") if shutil.which(name)][:1]
    if not words:
        raise Error("no editor was found; set VISUAL or EDITOR")
    program = Path(words[0]).stem
    if line and program in _TAKE_PLUS_LINE:
        return [*words, f"+{line}", str(path)]
    if line and program in _TAKE_GOTO | _TAKE_SUFFIX:
        return [*words, *["--goto"] * (program in _TAKE_GOTO), f"{path}:{line}"]
    return [*words, str(path)]


def _run_editor(session: Session, path: Path, line: int | None) -> None:
    command = editor_command(path, line)
    with session.console.paused():
        try:
            status = subprocess.run(command, check=False).returncode
        except OSError as error:
            raise Error(f"cannot run the editor {clip(command[0])}: {error.strerror}") from None
    if status:
        raise Error(f"the editor exited with status {status}, so nothing was changed")


def _line_of(session: Session, name: str) -> int | None:
    found = session.state.index.one(name)
    node = found.node
    wanted = node.outputs[0].name if node and node.outputs else found.item.name
    for number, line in enumerate(session.state.lines, 1):
        if line.name == wanted and (line.role == "node") == (node is not None):
            return number
    return None


def _objections(
    session: Session, path: Path, sources: Sources, force: bool
) -> tuple[list[str], int | None]:
    """Return what keeps the edited text from being taken, and the line of the first."""
    try:
        document = read_text(path)
    except SourceError as error:
        return [str(error)], None
    reading = Reading.of(document, sources.weight, sources.external)
    found = reading.diagnostics(
        State(sources.mended(reading.graph)).problems_beyond(session.state)
        if reading.graph and not force
        else []
    )
    known = {line.strip() for line in session.state.lines}

    def is_new(problem: Diagnostic) -> bool:
        start = document.line_starts[document.place(problem.start)[0] - 1]
        return document.text[start : start + 10_000].partition("\n")[0].strip() not in known

    for warning in [p for p in found if p.severity == "warning" and is_new(p)][:5]:
        session.console.warn(document.describe(warning))
    errors = [problem for problem in found if problem.severity == "error"]
    first_line = document.place(errors[0].start)[0] if errors else None
    return [document.describe(error) for error in errors[:10]], first_line


def edit_as_text(session: Session, name: str | None = None, force: bool = False) -> bool:
    """Return whether anything was changed. On failure, the edited text is kept."""
    printed = print_model(session.graph)
    line = None if name is None else _line_of(session, name)
    sources, original = Sources(session, printed), printed.text.encode(printed.encoding)
    assert session.path
    path = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX), f"{session.path.stem[:50]}.onnxtxt")
    path.write_bytes(original)
    try:
        while True:
            _run_editor(session, path, line)
            if path.read_bytes() == original:
                session.console.say("no change")
                break
            objections, line = _objections(session, path, sources, force)
            if not objections:
                new = State(sources.read(read_text(path)))
                new.command = as_command(session.state.lines, new.lines)
                session.accept(new)
                break
            for objection in objections:
                session.console.complain(objection)
            if not (
                session.console.interactive and session.console.confirm("Edit it again?", True)
            ):
                raise Error("the edit was not taken")
    except (Error, KeyboardInterrupt) as error:
        if path.exists() and path.read_bytes() != original:
            raise Error(f"{str(error) or 'stopped'}; your text is kept in {path}") from None
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
    changed = path.read_bytes() != original
    if session.batch and changed:
        session.drafts.append(path)
    else:
        shutil.rmtree(path.parent, ignore_errors=True)
    return changed
