"""The commands for working on a model as text."""

from __future__ import annotations

import shutil
from pathlib import Path

import click

from textir.cli.group import FILE, cli, console, files_argument, force_option, weights_option
from textir.errors import Error, printable
from textir.repl.shared_options import TextForm, form_option


@cli.command()
@click.argument("model", type=FILE)
@click.argument("name", required=False)
@click.option("-o", "--output", type=FILE, metavar="OUT", help="Save here instead.")
@form_option
@weights_option
@force_option
def edit(
    model: Path,
    name: str | None,
    output: Path | None,
    weights: Path | None,
    force: bool,
    form: TextForm | None,
) -> None:
    """Edit a model's text in $VISUAL or $EDITOR, at NAME. A layer NAME changes alone.

    On a terminal that is the source text, and in a script the flat one.
    """
    from textir.files import check_target, is_text
    from textir.repl.editor import edit_as_text, where_kept
    from textir.repl.session import Session
    from textir.storage.binary import fingerprint

    session = Session(console(), batch=True)
    check_target(output or model)
    session.open(model, weights)
    changed = edit_as_text(session, name, force, form, output)
    loses_layout = changed and not is_text(output or model)
    if loses_layout and fingerprint(session.graph) == fingerprint(session.opened.graph):
        session.console.say("the model is the same; a .onnx file keeps no comments or layout")
        changed = False
    kept = [where_kept(session, draft, output) for draft in session.drafts]
    try:
        if changed or output:
            session.save(output, force)
            session.finish()
    except Error as error:
        raise Error("; ".join([str(error), *kept])) from None
    for draft in session.drafts:
        shutil.rmtree(draft.parent, ignore_errors=True)


@cli.command()
@files_argument
@weights_option
def check(files: tuple[Path, ...], weights: Path | None) -> int:
    """Report every problem of these models, with its place."""
    from textir.checking.files import check_file

    terminal, status = console(), 0
    for path in files:
        try:
            with terminal.working("check"):
                found = list(check_file(path, weights))
        except Error as error:
            terminal.complain(str(error))
            status = 2
            continue
        for message, severity in found:
            word = f"{severity}:"
            safe = "\n".join(map(printable, message.split("\n")))
            painted = terminal.screen.paint(word, severity)
            terminal.lines([safe.replace(f" {word}", f" {painted}", 1)])
            status = max(status, int(severity == "error"))
    return status


@cli.command()
@files_argument
@click.option("--check", "only_check", is_flag=True, help="Change nothing; exit 1 if a file would.")
def fmt(files: tuple[Path, ...], only_check: bool) -> int:
    """Give texts the canonical layout, with their comments kept."""
    from textir.files import format_file

    terminal, status = console(), 0
    for path in files:
        try:
            if format_file(path, write=not only_check):
                terminal.say(f"{'would format' if only_check else 'formatted'} {path}")
                status = max(status, int(only_check))
        except Error as error:
            terminal.complain(str(error))
            status = 2
    return status


@cli.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some clients pass it
def lsp() -> int:
    """Run the language server on standard input and output."""
    from textir.lsp.server import serve

    return serve()
