"""What other packages add through entry points."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from textir.errors import Error, clip, first_line, quoted

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def plug_ins(group: str) -> list[EntryPoint]:
    from importlib.metadata import entry_points  # slow, and most commands have no use for it

    return sorted(entry_points(group=f"textir.{group}"), key=lambda point: point.name)


def described(point: EntryPoint) -> str:
    return f"the plug-in {quoted(point.name)}" + (
        f" of {clip(point.dist.name)}" if point.dist else ""
    )


def load_module(point: EntryPoint) -> ModuleType:
    try:
        module = point.load()
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise Error(f"{described(point)} cannot be loaded: {cause}") from error
    if not isinstance(module, ModuleType):
        raise Error(f"{described(point)} must name a module, not {quoted(point.value)}")
    return module
