"""Editing the open model's text in the user's editor."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from itertools import chain
from pathlib import Path

from textir.diagnostics import Diagnostic
from textir.errors import Error, shell_word
from textir.files import is_source_path, is_text, map_path, read_text
from textir.grammar.document import SourceError
from textir.layered.text import is_layered
from textir.repl.drafts import Draft, EditedText, LayeredDraft
from textir.repl.programs import NOT_RUN, Program, wait_for
from textir.repl.session import Session
from textir.repl.shared_options import TextForm
from textir.repl.source_draft import SourceDraft
from textir.source.reading import stored_source
from textir.storage.weights import DRAFT_PREFIX

_VI_FAMILY = {"vi", "vim", "nvim", "gvim", "view"}
_TAKE_PLUS_LINE = {*_VI_FAMILY, "nano", "emacs", "emacsclient", "kak", "micro", "gedit"}
_TAKE_GOTO = {"code", "code-insiders", "codium", "cursor"}
_TAKE_SUFFIX = {"subl", "hx", "helix", "zed"}
_TAKE_WAIT = {*_TAKE_GOTO, "subl", "zed"}
_DEFAULTS = ("nano", "vi", "notepad")


def editor_command(path: Path, line: int | None) -> tuple[Program, list[str]]:
    """Return the editor, and the arguments with which it opens a line and waits."""
    names = ("EDITOR", "VISUAL") if os.environ.get("TERM") == "dumb" else ("VISUAL", "EDITOR")
    settings = [os.environ.get(name, "").strip() for name in names]
    installed = (name for name in _DEFAULTS if shutil.which(name))
    if not (setting := next(filter(None, chain(settings, installed)), "")):
        raise Error("no editor was found; set VISUAL or EDITOR")
    editor = Program(setting, "editor")
    # These would return at once, and the text would be gone before it was edited.
    waits = editor.name not in _TAKE_WAIT or {"-w", "--wait"} & set(editor.words)
    options = [] if waits else ["--wait"]
    if line and editor.name in _TAKE_PLUS_LINE:
        return editor, [f"+{line}", str(path)]
    if line and editor.name in _TAKE_GOTO | _TAKE_SUFFIX:
        return editor, [*options, *["--goto"] * (editor.name in _TAKE_GOTO), f"{path}:{line}"]
    return editor, [*options, str(path)]


def _run_editor(session: Session, path: Path, line: int | None) -> None:
    editor, arguments = editor_command(path, line)
    with session.console.paused():
        status = wait_for(editor.start(arguments))
    if status in NOT_RUN:
        raise Error(editor.failure)  # the shell has said why
    if status:
        raise Error(f"the editor exited with status {status}, so nothing was changed")


def _reviewed(
    session: Session, path: Path, draft: Draft, force: bool
) -> tuple[EditedText | None, int | None]:
    """Return the edited text. If it cannot be taken, say why, and return the first line to mend."""
    try:
        document = read_text(path)
    except SourceError as error:
        session.console.complain(str(error))
        return None, None
    edited, found = draft.review(document, force)
    known = {line.strip() for line in draft.printed.text.split("\n")}

    def is_new(problem: Diagnostic) -> bool:
        start = document.line_starts[document.place(problem.start)[0] - 1]
        return document.text[start : start + 10_000].partition("\n")[0].strip() not in known

    for warning in [p for p in found if p.severity == "warning" and is_new(p)][:5]:
        session.console.warn(document.describe(warning))
    errors = [problem for problem in found if problem.severity == "error"]
    for problem in errors[:10]:
        session.console.complain(document.describe(problem))
    return (None, document.place(errors[0].start)[0]) if errors else (edited, None)


def where_kept(session: Session, path: Path, target: Path | None = None) -> str:
    """Say where an edited text is. If it needs its map, say how to finish too."""
    said = f"your text is kept in {path}"
    if not map_path(path).exists():
        return said
    assert session.path
    target = target or session.path
    kept, wanted, weights = map(shell_word, (path, target, session.path))
    command = f"textir convert {kept} {wanted} --weights {weights}"
    caveat = ""
    if is_text(target) and not is_source_path(target) and is_layered(session.graph):
        command += " --layered"
        is_own_form = not is_source_path(path)
    else:
        is_own_form = is_source_path(path) and is_source_path(target)
    if (
        is_text(target)
        and not is_own_form
        and (session.graph.layout or stored_source(session.graph))
    ):
        caveat = ", but with a fresh layout and only the kept text's comments"
    return f"{said}\nwith its map; once it is mended, this finishes{caveat}:\n  {command}"


def open_draft(
    session: Session, name: str | None, form: TextForm | None, target: Path | None = None
) -> Draft:
    """The default is source on a terminal. In a script, a stored text opens as itself."""
    graph = session.graph
    if form == "flat" and is_layered(graph):
        raise Error("a layered text is edited as it stands; `convert` makes a flat one of it")
    if form == "source" or (not form and (session.console.interactive or stored_source(graph))):
        draft = SourceDraft(session, name, is_kept=bool(target and is_source_path(target)))
        if draft.form.is_sugared:
            return draft
    if form == "layered" or is_layered(graph):
        return LayeredDraft(session, name)
    return Draft(session)


def edit_as_text(
    session: Session,
    name: str | None = None,
    force: bool = False,
    form: TextForm | None = None,
    target: Path | None = None,
) -> bool:
    """Return whether anything was changed. On failure, the edited text is kept for `target`."""
    draft, console = open_draft(session, name, form, target), session.console
    line, original = draft.line_of(name), draft.printed.text.encode(draft.printed.encoding)
    assert session.path
    # Windows hands the name to an editor's .cmd file through cmd, which acts on & and %.
    stem = re.sub(r"[^\w.-]", "_", session.path.stem[:50])
    path = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX), stem + draft.suffix)
    path.write_bytes(original)
    try:
        while True:
            _run_editor(session, path, line)
            if path.read_bytes() == original:
                console.say("no change")
                break
            edited, line = _reviewed(session, path, draft, force)
            if edited:
                draft.take(edited)
                break
            if not (console.interactive and console.confirm("Edit it again?", True)):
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
