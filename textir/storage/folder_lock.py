"""Taking turns with other saves, for the moment in which files are renamed. No file is left."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

#: A lock held for longer is not a save's: it may be that of `flock FOLDER textir ...`.
_PATIENCE_SECONDS = 10


@contextmanager
def locked(folders: Iterable[Path]) -> Iterator[None]:
    """Lock those of the folders that can be locked; in one order, so that no two saves jam."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with ExitStack() as held:
        for folder in sorted(set(folders)):
            with suppress(OSError):
                held.callback(os.close, _take_turn(folder, deadline))
        yield


def _take_turn(folder: Path, deadline: float) -> int:
    """Return the descriptor that holds the lock."""
    lock = _create_lock_file if hasattr(os, "O_TEMPORARY") else _lock_folder
    while time.monotonic() < deadline:
        with suppress(BlockingIOError, FileExistsError):
            return lock(folder)
        time.sleep(0.005)
    return lock(folder)


def _lock_folder(folder: Path) -> int:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _create_lock_file(folder: Path) -> int:
    """Windows cannot lock a folder, but deletes this file when it is closed, even by a kill."""
    path = folder / ".textir.lock"
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_TEMPORARY  # type: ignore[attr-defined]
    for _ in range(10):
        with suppress(PermissionError):  # as while the last one is being deleted
            return os.open(path, flags)
        time.sleep(0.005)
    return os.open(path, flags)
