"""Options that the command line and the REPL both have. This module must load quickly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import click

TextForm = Literal["source", "layered", "flat"]
_Command = TypeVar("_Command", bound=Callable[..., Any])
_FORMS = {
    "source": "The source text, as a person would have written it.",
    "layered": "Standard text with each kind of layer once, as a function.",
    "flat": "Standard text with every node.",
}


def _read_form(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    chosen = context.params.setdefault("form", None)
    if is_given and chosen:
        raise click.UsageError(f"give --{chosen} or --{parameter.name}, not both")
    if is_given:
        context.params["form"] = parameter.name


def form_option(command: _Command) -> _Command:
    """Add --source, --layered and --flat. The command gets the choice, or None, as `form`."""
    for form, said in reversed(_FORMS.items()):
        flag = click.option(
            f"--{form}", is_flag=True, expose_value=False, callback=_read_form, help=said
        )
        command = flag(command)
    return command


def _read_inline(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    if value is None or value == "all":
        return value
    if not (value.isascii() and value.isdigit() and len(value) < 19):
        raise click.BadParameter("expected a number of elements, or 'all'")
    return int(value)


inline_option = click.option(
    "--inline",
    metavar="N|all",
    callback=_read_inline,
    help="Write tensors of up to N elements into a text (default 32).",
)
external_data_option = click.option(
    "--external-data/--embed",
    default=None,
    help="Move large tensors into one data file, or into the model.",
)
rankdir_option = click.option(
    "--rankdir",
    type=click.Choice(["TB", "LR", "BT", "RL"], case_sensitive=False),
    default="TB",
    metavar="TB|LR|BT|RL",
    help="The direction of the arrows.",
)
depth_option = click.option(
    "--depth", type=click.IntRange(0), metavar="N", help="Take in the nodes up to N steps away."
)
by_option = click.option(
    "--by",
    type=click.Choice(["layer", "operator"]),
    metavar="layer|operator",
    help="The rows (default: layers, if there are any).",
)
INPUTS_HELP = "Run on the inputs in a .npz, .npy or .json file, or in a test_data_set_0 folder."
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,…",
    help="Make this input up in this shape. Repeat it for others.",
)
no_timing_option = click.option("--no-run", is_flag=True, help="Only count, from inferred sizes.")
