"""Keeping large computed tensors on disk, so that folding many weights needs little memory."""

from __future__ import annotations

import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from textir.ir.blob import Blob, MemoryBlob
from textir.storage.source_file import FileBlob, SourceFile, file_error

_SPILL_BYTES = 1 << 20


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def spilled(content: bytes) -> Blob:
    if len(content) < _SPILL_BYTES:
        return MemoryBlob(content)
    path = None
    try:
        with tempfile.NamedTemporaryFile(prefix="textir-", delete=False) as stream:
            path = Path(stream.name)
            stream.write(content)
    except OSError as error:
        if path:
            _discard(path)
        raise file_error("write to", tempfile.gettempdir(), error) from None
    source = SourceFile(path)
    weakref.finalize(source, _discard, path)
    return FileBlob(source)
