"""The commands, one module for each group. Importing a module registers its commands."""

from importlib import import_module

#: In the order in which `help` lists their commands.
_MODULES = (
    *("file", "survey", "look", "judge", "profile"),
    *("tidy", "rules", "compose", "shape", "precision", "ends", "change"),
)


def load() -> None:
    for module in _MODULES:
        import_module(f"{__name__}.{module}")
