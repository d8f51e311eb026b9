"""Commands about sizes."""

from __future__ import annotations

import re
from typing import Any

import click

import textir
from textir.errors import Error, quoted
from textir.ir.value_type import Dim
from textir.passes.dims import Setting
from textir.repl.registry import TEXT, assignments, command
from textir.repl.script import split, unquoted
from textir.repl.session import Session


def _read_dim(word: str) -> int | str:
    if re.fullmatch(r"-?[0-9]{1,18}", word):
        return int(word)
    if not word or not (word[0] in "\"'_" or word[0].isalpha()):
        raise Error(f"a dim is a size or a name, not {quoted(word)}")
    return unquoted(word)


def _read_setting(text: str) -> Setting:
    bracketed = text.startswith("[") and text.endswith("]")
    words = split(text[1:-1] if bracketed else text, ", \t")
    if not bracketed and len(words) <= 1:
        return _read_dim(text)
    dims: list[Dim] = [None if word == "?" else _read_dim(word) for word in words]
    return dims


@command("dims", "Shape", "dims x=[N,3,224,224] batch=1")
@click.argument(
    "settings", metavar="NAME=DIMS...", type=assignments("dim"), nargs=-1, required=True
)
@click.option(
    "--follow/--no-follow",
    default=None,
    help="Repair for dims that are already free too; or only declare the sizes.",
)
@click.option("--keep", type=TEXT, multiple=True, metavar="NAME", help="A constant that stays.")
@click.option(
    "--adapt",
    type=TEXT,
    multiple=True,
    metavar="NAME[=WAY]",
    help="A constant that stands for an old size.",
)
@click.option(
    "--length",
    "lengths",
    type=TEXT,
    multiple=True,
    metavar="DIM",
    help="A freed dim that is no batch.",
)
def dims(session: Session, settings: tuple[tuple[str, str], ...], **options: Any) -> None:
    """Set the dims of inputs or outputs, or the size of a symbol.

    In a list, -1 makes a fresh symbol. All other shapes are inferred afresh. If a fixed size
    changes, the constants that hold it are repaired, and the result is run beside the original.
    """
    wanted = {name: _read_setting(text) for name, text in settings}
    session.edit(
        lambda graph: textir.dims(graph, wanted, report=session.remark, **options), risky=True
    )


@command("expand-outputs", "Shape", "expand-outputs 0")
@click.argument("axis", type=int)
def expand_outputs(session: Session, axis: int) -> None:
    """Add a dimension of size 1 to every output."""
    session.edit(lambda graph: textir.expand_outputs(graph, axis))


@command("hollow", "Tidy", "hollow --range")
@click.option("--range", "ramp", is_flag=True, help="Make a ramp from 0 to 1, not 0.5s.")
def hollow(session: Session, ramp: bool) -> None:
    """Replace the weights by made-up values, for sharing."""
    session.edit(lambda graph: textir.hollow(graph, range=ramp, report=session.remark))
