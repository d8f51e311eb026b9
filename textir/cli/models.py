"""The commands that print, convert and edit one model."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from textir.cli.group import FILE, cli, console, force_option, weights_option
from textir.repl.shared_options import (
    INPUTS_HELP,
    TextForm,
    by_option,
    depth_option,
    external_data_option,
    form_option,
    inline_option,
    no_timing_option,
    rankdir_option,
    shape_option,
)


@cli.command(hidden=True)
@click.argument("model", type=FILE, required=False)
@weights_option
def repl(model: Path | None = None, weights: Path | None = None) -> int:
    """Open the REPL."""
    from textir.repl.commands.file import open_model
    from textir.repl.prompt import run_interactive, run_piped
    from textir.repl.session import Session

    session = Session(console())
    if model is not None:
        with session.console.working("open"):
            open_model(session, model, weights)
    succeeded = (run_interactive if session.console.interactive else run_piped)(session)
    session.journal.close()
    return 2 if not succeeded else int(session.found_problems and not session.console.interactive)


@cli.command("print")
@click.argument("model", type=FILE)
@inline_option
@form_option
@weights_option
def print_text(model: Path, inline: Any, form: TextForm | None, weights: Path | None) -> None:
    """Print a model as text. No file is written."""
    from textir.repl.reading import read_model, show_text

    output = console()
    show_text(output, lambda: read_model(output, model, weights), inline, form or "flat")


@cli.command()
@click.argument("model", metavar="IN", type=FILE)
@click.argument("target", metavar="OUT", type=FILE)
@inline_option
@form_option
@weights_option
@external_data_option
def convert(
    model: Path, target: Path, weights: Path | None, form: TextForm | None, **options: Any
) -> None:
    """Convert between .onnx, .onnxtxt and .onnxsrc, losing nothing."""
    from textir.checking.genai_config import config_warnings
    from textir.files import write_model
    from textir.repl.reading import check_form, read_model

    output = console()
    check_form(target, form)
    options["layered"] = form == "layered"
    with output.working("convert"):
        graph = read_model(output, model, weights)
        for message in write_model(graph, target, converts=True, **options):
            output.say(message)
        for misfit in config_warnings(graph, model, target, target):
            output.warn(misfit.description)


@cli.command()
@click.argument("model", type=FILE)
@click.option("-c", "commands", metavar="COMMANDS", multiple=True, help='Such as "fold; cleanup".')
@click.option("-f", "script", type=FILE, metavar="SCRIPT", help="A file of commands.")
@click.option("-o", "--output", type=FILE, metavar="OUT", help="Where to save the result.")
@inline_option
@form_option
@weights_option
@external_data_option
@force_option
def apply(
    model: Path,
    commands: tuple[str, ...],
    script: Path | None,
    output: Path | None,
    weights: Path | None,
    **options: Any,
) -> int:
    """Run REPL commands and show their diffs. Nothing is written if one fails."""
    if bool(commands) == (script is not None):
        raise click.UsageError("give either -c COMMANDS or -f SCRIPT")
    from textir.repl.reading import check_form
    from textir.repl.runner import Quit, run_commands, run_script
    from textir.repl.session import Session

    # A model and the record of an edit live until the end, so early collections find nothing.
    gc.set_threshold(1_000_000)
    session = Session(console(), batch=True)
    if output is not None:
        check_form(output, options["form"])
    with session.console.working("open"):
        session.open(model, weights)
    with suppress(Quit):
        if script is None:
            run_commands(session, "\n".join(commands))
        else:
            run_script(session, script)
    if session.unverified and not options["force"]:
        session.console.say("nothing was written, since `verify` found no match; --force writes")
        return 1
    with session.console.working("save"):
        if output is not None:
            session.save(output, **options)
        if not session.finish() and session.unsaved:
            session.console.say("nothing was written; -o OUT saves the result", "dim")
    sys.stdout.flush()
    return int(session.found_problems)


@cli.command()
@click.argument("model", type=FILE)
@click.argument("name", required=False)
@weights_option
def layers(model: Path, name: str | None, weights: Path | None) -> None:
    """Show a model's tree of layers, or what lies within NAME."""
    from textir.repl.commands import survey
    from textir.repl.session import Session

    session = Session(console(), batch=True)
    with session.console.working("layers"):
        session.open(model, weights)
        survey.layers(session, name)


@cli.command()
@click.argument("model", type=FILE)
@click.argument("name", required=False)
@click.argument("settings", nargs=-1, metavar="[NAME=VALUE]...")
@by_option
@click.option("--inputs", type=FILE, metavar="FILE", help=INPUTS_HELP)
@shape_option
@no_timing_option
@weights_option
def profile(model: Path, weights: Path | None, **options: Any) -> None:
    """Show FLOPs, bytes and measured time, by layer or by operator."""
    from textir.repl.commands.profile import profile as show_profile
    from textir.repl.session import Session

    session = Session(console(), batch=True)
    with session.console.working("profile"):
        session.open(model, weights)
        show_profile(session, **options)


@cli.command()
@click.argument("model", type=FILE)
@click.argument("name", required=False)
@depth_option
@click.option("-o", "--output", type=FILE, metavar="FILE", help="Write .svg, .png, .pdf or .dot.")
@rankdir_option
@click.option("--diff", "old", type=FILE, metavar="OLD", help="Draw what has changed since OLD.")
@weights_option
def draw(model: Path, old: Path | None, weights: Path | None, **options: Any) -> None:
    """Draw a model, or the nodes around NAME. Without -o, in the terminal."""
    from textir.repl.commands import look
    from textir.repl.session import Session, State

    session = Session(console(), batch=True)
    with session.console.working("draw"):
        session.open(old or model, weights)
        if old:
            session.states.append(State(session.read(model, weights)))
        look.draw(session, changes=old is not None, **options)
        session.finish()
