"""Declaring a command once, for parsing, help and completion alike."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from textir.errors import Error, clip
from textir.repl.script import as_word, split, split_assignment, unquoted

GROUPS = ("File", "Look", "Judge", "Change", "Tidy", "Deploy", "Shape", "Compose")


class Word(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """An argument's type. `name` also tells completion what to offer for it."""

    def __init__(self, name: str, read: Callable[[str], Any] = unquoted) -> None:
        self.name = name
        self._read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        converted = self._read(value)
        # A script's files are looked for beside it first.
        if self.name == "source" and ctx and os.path.exists(ctx.obj.folder / converted):
            found = ctx.obj.folder / converted
            if found != converted:  # so that `history` names the same file
                ctx.obj.statement = ctx.obj.statement.replace(value, as_word(str(found)), 1)
            return found
        return converted


def _path(word: str) -> Path:
    name = unquoted(word)
    if "\0" in name:
        raise Error(f"{clip(name)} is no file name")
    return Path(os.path.expanduser(name))  # as in a shell, an unknown ~user stays as it is


TEXT = Word("text")
NAME = Word("name")
NAMES = Word("names", lambda word: [unquoted(name) for name in split(word, ",")])
OPERATOR = Word("operator")
SOURCE = Word("source", _path)
TARGET = Word("target", _path)


def assignments(name: str) -> Word:
    """Return the type of a NAME=VALUE argument, which completion knows as `name`."""
    return Word(name, split_assignment)


@dataclass(frozen=True)
class Command:
    """A registered command: its parser, which also runs it, and what `help` says of it."""

    parser: click.Command
    group: str
    example: str
    #: Gets the rest of its line as one text, since that is in the model's own syntax.
    raw: bool

    @property
    def name(self) -> str:
        return self.parser.name or ""

    @property
    def summary(self) -> str:
        return (self.parser.help or "").strip().splitlines()[0]


COMMANDS: dict[str, Command] = {}


def command(
    name: str, group: str, example: str, raw: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function of the session and of its click options. Its docstring is the help."""

    def register(run: Callable[..., None]) -> Callable[..., None]:
        # So that a negative number is an argument, and not an unknown option.
        settings = {"ignore_unknown_options": name == "expand-outputs"}
        parser = click.command(name, add_help_option=False, context_settings=settings)(
            click.pass_obj(run)
        )
        COMMANDS[name] = Command(parser, group, example, raw)
        return run

    return register
