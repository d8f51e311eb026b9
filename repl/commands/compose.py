"""Commands that join and cut models."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

import click

import textir
from textir.repl.registry import NAME, NAMES, SOURCE, TEXT, Word, assignments, command
from textir.repl.script import unquoted
from textir.repl.session import Session


@command("merge", "Compose", "merge head.onnxtxt last_hidden_state=h")
@click.argument("file", type=SOURCE)
@click.argument("io_map", metavar="OUT=IN...", type=assignments("joint"), nargs=-1)
@click.option("--before", is_flag=True, help="Put FILE in front: OUT is its, and IN ours.")
@click.option("--prefix1", type=TEXT, metavar="P", help="Prefix the names of the open model.")
@click.option("--prefix2", type=TEXT, metavar="P", help="Prefix the names of FILE.")
@click.option("--inputs", type=NAMES, metavar="A,B", help="Keep only these inputs.")
@click.option("--outputs", type=NAMES, metavar="C,D", help="Keep only these outputs.")
@click.option("--strict", is_flag=True, help="Refuse any clash of names or versions.")
def merge(
    session: Session, file: Path, io_map: tuple[tuple[str, str], ...], **options: Any
) -> None:
    """Feed values of this model into the inputs of another.

    OUT is any value of the open model, and IN an input of FILE. Clashing inner names are renamed,
    and the older opset is converted to the newer. Without OUT=IN, two parts of one model join by
    the names of their ends.
    """
    index = session.state.index
    if options["before"]:
        pairs = [(theirs, unquoted(ours)) for theirs, ours in io_map]
    else:
        pairs = [(index.value_name_or_as_given(ours), unquoted(theirs)) for ours, theirs in io_map]
    session.edit(
        lambda graph: textir.merge(
            graph, session.read(file), pairs, report=session.remark, **options
        )
    )


@command("prefix", "Compose", "prefix encoder/ --keep-io")
@click.argument("text", metavar="P", type=TEXT)
@click.option("--keep-io", is_flag=True, help="Leave the model's inputs and outputs as they are.")
@click.option(
    "--only",
    type=Word("kinds"),
    metavar="KINDS",
    help="Some of nodes,edges,inputs,outputs,initializers,value-info,functions.",
)
def prefix(session: Session, text: str, keep_io: bool, only: str | None) -> None:
    """Put a prefix before every name."""
    session.edit(lambda graph: textir.prefix(graph, text, keep_io=keep_io, only=only))


@command("extract", "Compose", "extract --inputs layer.0/output/LayerNorm/Add_1 --outputs y")
@click.argument("name", type=NAME, required=False)
@click.option("--inputs", type=NAMES, metavar="A,B", help="Where to start (default: the inputs).")
@click.option("--outputs", type=NAMES, metavar="C,D", help="Where to end (default: the outputs).")
def extract(
    session: Session, name: str | None, inputs: list[str] | None, outputs: list[str] | None
) -> None:
    """Keep only some layers, or the part between some values or layers.

    With NAME, --inputs and --outputs move one end of it. A layer in those cuts the model after it:
    `--outputs layers.14` is the first half, and `--inputs layers.14` the second.
    """
    if name is None and inputs is None and outputs is None:
        raise click.UsageError("give --inputs, --outputs or both, or a layer's NAME")
    index = session.state.index

    def spelled_out(name: str) -> list[str]:
        return [name] if index.layers_named(name) else index.value_names([name])

    ends = [names and [*chain(*map(spelled_out, names))] for names in (inputs, outputs)]
    session.edit(
        lambda graph: textir.extract(graph, *ends, name=name, report=session.remark), risky=True
    )
