"""Keeping large computed tensors on disk, so that folding many weights needs little memory."""

from __future__ import annotations

import weakref
from contextlib import suppress
from pathlib import Path

from textir.ir.blob import Blob
from textir.storage.source_file import FileBlob, SourceFile

#: A tensor of this size or more goes to and from onnxruntime through a file.
SPILL_BYTES = 1 << 20


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def adopt_file(path: Path) -> Blob:
    """Return a temporary file's bytes. The file goes when nothing refers to them any more."""
    source = SourceFile(path)
    weakref.finalize(source, _discard, path)
    return FileBlob(source)
