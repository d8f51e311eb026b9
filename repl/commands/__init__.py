"""The commands, one module for each group. Importing a module registers its commands."""

from functools import cache
from importlib import import_module

from textir.errors import Error, listing
from textir.plug_ins import described, load_module, plug_ins
from textir.repl.console import Console
from textir.repl.registry import COMMANDS

#: In the order in which `help` lists their commands.
_MODULES = (
    *("file", "helping", "survey", "look", "judge", "profile"),
    *("tidy", "rules", "compose", "shape", "precision", "ends", "change", "patch"),
)


def load() -> None:
    for module in _MODULES:
        import_module(f"{__name__}.{module}")


@cache
def load_plug_ins(console: Console) -> None:
    """Add other packages' commands. One that fails, or takes a name in use, gets a warning."""
    load()
    for point in plug_ins("commands"):
        before = dict(COMMANDS)
        try:
            load_module(point)
        except Error as error:
            console.warn(str(error))
        if taken := [name for name, known in before.items() if COMMANDS[name] is not known]:
            COMMANDS.update(before)
            console.warn(f"{described(point)} cannot replace the command {listing(taken)}")
