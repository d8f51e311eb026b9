"""Running commands and scripts against a session."""

from __future__ import annotations

import re
from pathlib import Path

import click

from textir.analysis.summary import end_names
from textir.errors import Error, clip, listing, quoted, suggestion
from textir.files import read_text
from textir.grammar.literals import STRING
from textir.numbered import selected, split_names, taken_for_set
from textir.repl import commands
from textir.repl.registry import COMMANDS
from textir.repl.script import split, statements
from textir.repl.session import Session
from textir.storage.paths import real_path
from textir.storage.source_file import file_error

_NAME = rf"(?:(?:[\w.]|\{{[-+\w., ]*\}})++|{STRING})"
_NODE_START = re.compile(
    rf"(?:\[{_NAME}?\]\s*)?(?:{_NAME}?\s*,\s*)*{_NAME}\s*=(?!>)|for\s+\w+\s+in\b"
)
_ALIASES = {"exit": "quit", "?": "help"}


class Quit(Exception):
    """The user has asked to leave."""


def is_node(text: str) -> bool:
    return bool(_NODE_START.match(text))


def run_command(session: Session, text: str) -> None:
    commands.load()
    name, rest = (*text.split(None, 1), "")[:2]
    if is_node(text):
        name, rest = "put", text
    name = _ALIASES.get(name, name)
    if name == "help" or name not in COMMANDS:  # looking for plug-ins takes a moment
        commands.load_plug_ins(session.console)
    command = COMMANDS.get(name)
    session.statement = text
    session.notice_outside_change()
    with session.console.working(clip(name, 30)):
        if command is None:
            raise Error(
                f"unknown command {quoted(name)}{suggestion(name, COMMANDS) or '; try `help`'}"
            )
        words = [rest] if command.raw else split(rest)
        if words in (["--help"], ["-h"]):
            command, words = COMMANDS["help"], [command.name]
        _warn_of_sets(session, words)
        try:
            arguments = ["--", *words] if command.raw else words
            with command.parser.make_context(command.name, arguments, obj=session) as context:
                command.parser.invoke(context)
            session.keep_journal()
        except OSError as error:
            if not error.filename:
                raise
            raise file_error("use", error.filename, error) from None
        except click.UsageError as error:
            message = clip(error.format_message(), 240).rstrip(".")
            raise Error(
                f"{command.name}: {message[0].lower()}{message[1:]}\n  example: {command.example}"
            ) from None


def _warn_of_sets(session: Session, words: list[str]) -> None:
    """In a layer's name "[26]" is that number, but in any other glob it is 2 or 6."""
    parts = (name for word in words for part in word.split("=") for name in split_names(part))
    for name in (name for name in parts if "[" in name and session.states):
        ends = end_names(session.state.graph)
        if plain := taken_for_set(name, ends):
            found = listing(sorted(selected(name, ends)))
            session.console.warn(f"{quoted(name)} is a glob for {found}, not {quoted(plain)}")


def run_commands(session: Session, text: str, source: str | None = None) -> None:
    """Run until the first failure. With a `source`, an error names the line."""
    for statement in statements(text):
        try:
            run_command(session, statement.text)
        except Error as error:
            if source is None:
                raise
            raise Error(f"{source}:{statement.line}: error: {error}") from None


def run_script(session: Session, path: Path) -> None:
    if real_path(path) in session.scripts:
        raise Error(f"the script {path} runs itself")
    text = read_text(path).text.removeprefix("\ufeff")
    folder, session.folder = session.folder, path.parent
    session.scripts.append(real_path(path))
    try:
        run_commands(session, text, str(path))
    finally:
        session.scripts.pop()
        session.folder = folder
