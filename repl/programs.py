"""Running the user's editor or pager as git does: its setting is a line for `sh`."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PureWindowsPath

from textir.errors import Error, clip

#: The status with which `sh` says that it could not run a command, or could not find it.
NOT_RUN = (126, 127)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class Program:
    """A setting such as `code --wait`, `~/bin/ed` or `TERM=xterm ed`."""

    def __init__(self, setting: str, role: str) -> None:
        # Unlike git, take a program's whole path as it is, whatever spaces it has.
        self._line = shlex.quote(setting) if shutil.which(setting) else setting
        self.failure = f"cannot run the {role} {clip(setting)}"
        lexer = shlex.shlex(self._line, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        self._shell = shutil.which("sh")
        if not self._shell:
            lexer.escape = ""  # a backslash is part of a Windows path
        try:
            self.words = list(lexer)
        except ValueError:
            raise Error(f"{self.failure}: a quote is not closed") from None
        self._variables = {}
        while self.words and _ASSIGNMENT.match(self.words[0]):
            name, _, value = self.words.pop(0).partition("=")
            self._variables[name] = value
        if not self.words:
            raise Error(f"{self.failure}: it names no program")

    @property
    def name(self) -> str:
        """The program's name; none for several commands, of which the last gets the arguments."""
        is_compound = any(re.search(r"[;|&]", word) for word in self.words[1:])
        return "" if is_compound else PureWindowsPath(self.words[0]).stem.lower()

    def start(
        self, arguments: Sequence[str] = (), stdin: int | None = None, **variables: str
    ) -> subprocess.Popen[bytes]:
        if self._shell:
            # With the trap, the shell outlasts a Ctrl-C that the program takes for itself.
            script = f"trap : INT; {self._line}" + ' "$@"' * bool(arguments)
            command = [self._shell, "-c", script, "sh"]
        else:
            command = [os.path.expanduser(os.path.expandvars(word)) for word in self.words]
            command[0] = shutil.which(command[0]) or command[0]  # `code` is code.cmd
            variables |= self._variables
        try:
            return subprocess.Popen([*command, *arguments], stdin=stdin, env=os.environ | variables)
        except OSError as error:
            raise Error(f"{self.failure}: {error.strerror}") from None


def wait_for(process: subprocess.Popen[bytes]) -> int:
    """Return a program's exit status. Ctrl-C belongs to it for as long as it runs."""
    while True:
        with suppress(KeyboardInterrupt):
            return process.wait()
