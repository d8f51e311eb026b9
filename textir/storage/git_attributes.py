"""Adding lines to a folder's `.gitattributes`, as part of a save."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from textir.storage.atomic import AtomicWrite


def stage_attributes(folder: Path, lines: Iterable[str], writing: AtomicWrite) -> None:
    """Add those of the lines that are missing. They go first, so that the user's own win."""
    path = folder / ".gitattributes"
    try:
        old = writing.look(path).read_bytes()
    except FileNotFoundError:
        old = b""
    present = old.splitlines()
    if missing := [f"{line}\n".encode() for line in lines if line.encode() not in present]:
        writing.stage(path, [*missing, old], make_folder=True)
