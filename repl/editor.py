"""Editing the open model's text in the user's editor."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from textir.diagnostics import Diagnostic
from textir.errors import Error, clip
from textir.files import is_text, map_path, read_text
from textir.grammar.document import SourceError
from textir.layered.text import is_layered
from textir.repl.drafts import Draft, open_draft
from textir.repl.session import Session
from textir.storage.weights import DRAFT_PREFIX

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


def _objections(
    session: Session, path: Path, draft: Draft, force: bool
) -> tuple[list[str], int | None]:
    """Return what keeps the edited text from being taken, and the line of the first."""
    try:
        document = read_text(path)
    except SourceError as error:
        return [str(error)], None
    found = draft.diagnostics(document, force)
    known = {line.strip() for line in draft.printed.text.split("\n")}

    def is_new(problem: Diagnostic) -> bool:
        start = document.line_starts[document.place(problem.start)[0] - 1]
        return document.text[start : start + 10_000].partition("\n")[0].strip() not in known

    for warning in [p for p in found if p.severity == "warning" and is_new(p)][:5]:
        session.console.warn(document.describe(warning))
    errors = [problem for problem in found if problem.severity == "error"]
    first_line = document.place(errors[0].start)[0] if errors else None
    return [document.describe(error) for error in errors[:10]], first_line


def where_kept(session: Session, path: Path, target: Path | None = None) -> str:
    """Say where an edited text is. A layered one needs its map, so say how to finish too."""
    said = f"your text is kept in {path}"
    if not map_path(path).exists():
        return said
    assert session.path
    target = target or session.path
    words = ["textir", "convert", str(path), str(target), "--weights", str(session.path)]
    caveat = ""
    if is_text(target) and is_layered(session.graph):
        words.append("--layered")
    elif is_text(target) and session.graph.layout:
        caveat = ", but with a fresh layout and only the kept text's comments"
    return f"{said}\nwith its map; once it is mended, this finishes{caveat}:\n  {shlex.join(words)}"


def edit_as_text(
    session: Session,
    name: str | None = None,
    force: bool = False,
    layered: bool | None = None,
    target: Path | None = None,
) -> bool:
    """Return whether anything was changed. On failure, the edited text is kept for `target`."""
    draft = open_draft(session, name, layered)
    line, original = draft.line_of(name), draft.printed.text.encode(draft.printed.encoding)
    assert session.path
    path = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX), f"{session.path.stem[:50]}.onnxtxt")
    path.write_bytes(original)
    try:
        while True:
            _run_editor(session, path, line)
            if path.read_bytes() == original:
                session.console.say("no change")
                break
            objections, line = _objections(session, path, draft, force)
            if not objections:
                draft.take(read_text(path))
                break
            for objection in objections:
                session.console.complain(objection)
            if not (
                session.console.interactive and session.console.confirm("Edit it again?", True)
            ):
                raise Error("the edit was not taken")
    except (Error, KeyboardInterrupt) as error:
        if path.exists() and path.read_bytes() != original:
            draft.keep(path)
            kept = where_kept(session, path, target)
            raise Error(f"{str(error) or 'stopped'}; {kept}") from None
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
    changed = path.read_bytes() != original
    if session.batch and changed:
        draft.keep(path)
        session.drafts.append(path)
    else:
        shutil.rmtree(path.parent, ignore_errors=True)
    return changed
