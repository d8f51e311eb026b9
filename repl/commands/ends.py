"""Commands that change a model's inputs and outputs."""

from __future__ import annotations

from typing import Any

import click

import textir
from textir.numbered import by_member
from textir.passes.freeze import find_input, input_names
from textir.repl.registry import SOURCE, TEXT, Word, assignments, command
from textir.repl.script import unquoted
from textir.repl.session import Session
from textir.sampling.array_files import read_array
from textir.sampling.given import names_a_file, parse_value

Settings = tuple[tuple[str, str], ...]


@command("freeze", "Shape", "freeze rate=16000 mean=mean.npy")
@click.argument("settings", metavar="INPUT=VALUE...", type=assignments("frozen"), nargs=-1)
@click.option("--defaults", is_flag=True, help="Fix each input that has a default at that.")
def freeze(session: Session, settings: Settings, defaults: bool) -> None:
    """Make inputs constants.

    A VALUE is a list such as [1,2], a file (.npy, .npz, .json or .pb), or one number, which fills
    the input. Then `simplify` removes what no longer runs.
    """
    if not (settings or defaults):
        raise click.UsageError("give INPUT=VALUE or --defaults")
    values: dict[str, Any] = {}
    for name, text in by_member(dict(settings), input_names(session.graph)).items():
        tensor = find_input(session.graph, name)
        if names_a_file(tensor, unquoted(text)):
            values[name] = read_array(SOURCE.convert(text, None, click.get_current_context()), name)
        else:
            values[name] = parse_value(tensor, text if text[:1] == "[" else unquoted(text))
    session.edit(
        lambda graph: textir.freeze(graph, values, defaults=defaults, report=session.remark),
        risky=True,
    )


@command("retype", "Shape", "retype input_ids=int32 logits=float16")
@click.argument(
    "settings", metavar="NAME=TYPE...", type=assignments("retyped"), nargs=-1, required=True
)
def retype(session: Session, settings: Settings) -> None:
    """Change the element type of inputs or outputs.

    Each keeps its name, and one Cast leads to or from the old type.
    """
    types = {name: unquoted(text) for name, text in settings}
    session.edit(lambda graph: textir.retype(graph, types, report=session.remark))


@command("input", "Shape", "input float[1] temperature")
@click.argument("type", type=Word("type", str))
@click.argument("name", type=TEXT)
def add_input(session: Session, type: str, name: str) -> None:
    """Add an input, for nodes that you then put in."""
    session.edit(lambda graph: textir.add_input(graph, name, type), risky=True)
