"""The interactive loop, and its stand-in for piped input."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from textir.repl.console import explain
from textir.repl.runner import Quit, run_commands
from textir.repl.script import is_complete, with_newlines
from textir.repl.session import Session


def _attempt(session: Session, text: str) -> bool:
    """Run commands and show any error. Return whether all succeeded."""
    try:
        run_commands(session, text)
    except Quit:
        raise
    except Exception as error:  # nothing may take the open model down
        session.console.complain(explain(error))
        return False
    return True


def _piped_lines() -> Iterator[str]:
    for chunk in sys.stdin:
        lines = with_newlines(chunk.removeprefix("\ufeff")).removesuffix("\n")
        yield from (f"{line}\n" for line in lines.split("\n"))


def run_piped(session: Session) -> bool:
    """Run standard input as if it were typed, and return whether every command succeeded."""
    succeeded, text = True, ""
    try:
        for line in _piped_lines():
            text += line
            if is_complete(text):
                succeeded &= _attempt(session, text)
                text = ""
        succeeded &= _attempt(session, text)
    except Quit:
        pass
    return succeeded


def run_interactive(session: Session) -> bool:
    """Prompt until the user quits. Neither an error nor Ctrl-C ends the session."""
    from textir.repl.line_editor import LineEditor

    editor = LineEditor(session)
    session.console.say("`help` lists the commands; Tab completes; Ctrl-D leaves.", "dim")
    while True:
        try:
            try:
                text = editor.read()
            except EOFError:
                text = "quit"
            except KeyboardInterrupt:
                continue
            _attempt(session, text)
        except KeyboardInterrupt:
            session.console.say("\nstopped; the command changed nothing")
        except Quit:
            return True
