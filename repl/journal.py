"""The unsaved edits as a script on disk, so that a crash does not lose them."""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from textir.errors import Error
from textir.repl.state_folder import state_folder
from textir.storage.atomic import write_file


def _stem(model: Path) -> str:
    return f"unsaved-{hashlib.sha256(os.fsencode(os.path.realpath(model))).hexdigest()[:12]}"


def _is_running(process: str) -> bool:
    if not process.isdigit():
        return False
    if sys.platform == "win32":  # where signal 0 is Ctrl-C
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, int(process))
        except OSError as error:
            return isinstance(error, PermissionError)
        state = _winapi.WaitForSingleObject(handle, 0)
        _winapi.CloseHandle(handle)
        return state == _winapi.WAIT_TIMEOUT
    try:
        os.kill(int(process), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


class Journal:
    """One session's file. Failing to keep it must never stop an edit, so errors are dropped."""

    def __init__(self) -> None:
        self._file: Path | None = None

    def record(self, model: Path, commands: list[str]) -> None:
        """Replace the script by these commands; with none, remove it."""
        folder = state_folder() if commands else None
        file = folder and folder / f"{_stem(model)}-{os.getpid()}.textir"
        if file != self._file:
            self.close()
        if file:
            with suppress(Error, UnicodeError):
                write_file(file, "".join(f"{command}\n" for command in commands).encode())
                self._file = file

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.unlink()
        self._file = None


def left_behind(model: Path) -> list[Path]:
    """Return the journals of ended processes that are newer than the model's file."""
    folder = state_folder()
    if folder is None:
        return []
    with suppress(OSError):
        return [
            file
            for file in sorted(folder.glob(f"{_stem(model)}-*.textir"))
            if not _is_running(file.stem.rpartition("-")[2])
            and file.stat().st_mtime >= model.stat().st_mtime
        ]
    return []
