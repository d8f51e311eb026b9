"""Taking turns with other saves, for the moment in which files are renamed. No file is left."""

from __future__ import annotations

import os
import sys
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
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                while not _try_lock(descriptor) and time.monotonic() < deadline:
                    time.sleep(0.005)
        yield


def _try_lock(descriptor: int) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
