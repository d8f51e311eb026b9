"""The commands that change the types in which a model computes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import textir
from textir.errors import Error, quoted
from textir.repl.commands.judge import given_to, inputs_option, settings_argument
from textir.repl.registry import NAME, SOURCE, TEXT, command
from textir.repl.session import Session
from textir.repl.shared_options import shape_option


@command("precision", "Deploy", "precision float16 --keep-io --keep lm_head Softmax")
@click.argument("to", type=TEXT, metavar="float16|bfloat16|float32")
@settings_argument
@click.option("--keep-io", is_flag=True, help="Inputs and outputs keep their types.")
@click.option(
    "--keep",
    type=NAME,
    multiple=True,
    metavar="NAME...",
    help="These nodes, weights, layers or operators keep theirs.",
)
@inputs_option
@shape_option
@click.option("--rtol", type=float, metavar="R", help="The outputs' relative tolerance.")
@click.option("--atol", type=float, metavar="A", help="The outputs' absolute tolerance.")
@click.option("--no-run", is_flag=True, help="Convert by rules alone, and leave it unchecked.")
def precision(
    session: Session,
    settings: tuple[str, ...],
    keep: tuple[str, ...],
    inputs: Path | None,
    shapes: tuple[str, ...],
    no_run: bool,
    **options: Any,
) -> None:
    """Convert weights and arithmetic to another float type.

    What needs float32 keeps it, between Casts. The model is run with rounding after every node, to
    find what would spoil its outputs. NAME=VALUE gives an input or the size of a dim for that.
    """
    more = [word for word in settings if "=" not in word]
    if more and not keep:
        raise Error(f"expected NAME=VALUE or --keep NAME, not {quoted(more[0])}")
    given = given_to(session.graph, [word for word in settings if "=" in word], inputs, shapes)
    options |= {"keep": [*keep, *more], "inputs": given, "run": not no_run}
    session.edit(
        lambda graph: textir.precision(graph, report=session.remark, **options), risky=True
    )


@command("dequantize", "Deploy", "dequantize layer4.0 fc --from float.onnx")
@click.argument("names", type=NAME, nargs=-1, metavar="[NAME]...")
@click.option(
    "--from", "file", type=SOURCE, metavar="FLOAT_MODEL", help="Take the original weights from it."
)
def dequantize(session: Session, names: tuple[str, ...], file: Path | None) -> None:
    """Return quantised layers, nodes or operators to float, or else the whole model.

    A Relu or a Clip that a quantised range stood for is put back. `verify FLOAT_MODEL --full` ranks
    the layers by what this would gain.
    """
    original = session.read(file) if file else None
    session.edit(
        lambda graph: textir.dequantize(graph, *names, original=original, report=session.remark),
        risky=True,
    )
