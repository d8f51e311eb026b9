"""The commands, one module for each group. Importing a module registers its commands."""

from importlib import import_module


def load() -> None:
    for module in ("file", "survey", "look", "judge", "tidy", "compose", "shape", "ends", "change"):
        import_module(f"{__name__}.{module}")
