"""Commands about files and the session itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from textir.errors import plural
from textir.repl.journal import left_behind
from textir.repl.registry import NAME, SOURCE, TARGET, command
from textir.repl.runner import Quit, run_script
from textir.repl.script import as_word
from textir.repl.session import Session
from textir.repl.shared_options import (
    TextForm,
    external_data_option,
    form_option,
    inline_option,
)


def _may_discard(session: Session, question: str) -> bool:
    must_ask = session.unsaved and session.console.interactive and not session.batch
    return not must_ask or session.console.confirm(question)


@command("open", "File", "open model.onnx")
@click.argument("file", type=SOURCE)
@click.option(
    "--weights", type=SOURCE, metavar="MODEL", help="Find a text's weights in this model."
)
def open_model(session: Session, file: Path, weights: Path | None) -> None:
    """Open a model, binary or text."""
    if _may_discard(session, "Discard the unsaved edits?"):
        session.open(file, weights)
        nodes = plural(session.state.outline.operators.total(), "node")
        session.console.say(f"opened {file} · {nodes} · opset {session.graph.opset}")
        for journal in () if session.batch else left_behind(file):
            session.console.warn(
                f"a crash left unsaved edits; to replay them:\nsource {as_word(str(journal))}"
            )


@command("save", "File", "save out.onnx")
@click.argument("file", type=TARGET, required=False)
@inline_option
@form_option
@external_data_option
@click.option(
    "--force", is_flag=True, help="Save despite new problems or another program's change."
)
def save(session: Session, file: Path | None, force: bool, **options: Any) -> None:
    """Save the model, as binary or text by the extension.

    Without FILE it goes to the file last opened or saved.
    """
    session.save(file, force, **options)


@command("undo", "File", "undo")
def undo(session: Session) -> None:
    """Take back the last edit."""
    session.undo()


@command("redo", "File", "redo")
def redo(session: Session) -> None:
    """Make the last undone edit again."""
    session.redo()


@command("quit", "File", "quit")
@click.option("--force", is_flag=True, help="Do not ask about unsaved edits.")
def quit_session(session: Session, force: bool) -> None:
    """Leave."""
    if force or _may_discard(session, "There are unsaved edits. Leave anyway?"):
        raise Quit


@command("edit", "File", "edit layer.0/attention/self/Softmax")
@click.argument("name", type=NAME, required=False)
@form_option
@click.option("--force", is_flag=True, help="Take the text even if it has new problems.")
def edit(session: Session, name: str | None, force: bool, form: TextForm | None) -> None:
    """Edit the text in $VISUAL or $EDITOR, at NAME.

    On a terminal that is the source text, and in a script the flat one. Except in the flat
    text, a layer NAME gets a function of its own, so that it alone changes.
    """
    from textir.repl.editor import edit_as_text

    edit_as_text(session, name, force, form)


@command("history", "File", "history edits.textir")
@click.argument("file", type=TARGET, required=False)
def history(session: Session, file: Path | None) -> None:
    """List the edits that still stand, or write them as a script."""
    script = "".join(f"{state.command}\n" for state in session.states[1:])
    if file is None:
        session.console.say(script.rstrip("\n") or "no edits")
        return
    count = plural(len(session.states[1:]), "edit")
    session.write_file(file, script.encode(), f"wrote {count} to {file}")


@command("source", "File", "source edits.textir")
@click.argument("script", type=SOURCE)
def source(session: Session, script: Path) -> None:
    """Run the commands in a file. If one fails, its edits are taken back."""
    with session.all_or_nothing():
        run_script(session, script)
