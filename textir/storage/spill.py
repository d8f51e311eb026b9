"""Temporary files and folders. Large computed tensors go there, so folding needs little memory."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from textir.ir.blob import Blob
from textir.ir.data import TensorData
from textir.storage.source_file import FileBlob, SourceFile

#: A tensor of this size or more goes to and from onnxruntime through a file.
SPILL_BYTES = 1 << 20


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a folder that is removed afterwards, even if models that were read from it live on."""
    with tempfile.TemporaryDirectory(prefix="textir-", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        finally:
            SourceFile.close_within(Path(folder))


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def adopt_file(path: Path) -> Blob:
    """Return a temporary file's bytes. The file goes when nothing refers to them any more."""
    source = SourceFile(path)
    weakref.finalize(source, _discard, path)
    return FileBlob(source)


def spilled(data: TensorData) -> TensorData:
    """Return the same tensor, with its bytes in a temporary file if it is large."""
    if data.blob is None or data.nbytes < SPILL_BYTES:
        return data
    with tempfile.NamedTemporaryFile(prefix="textir-", delete=False) as stream:
        stream.writelines(data.blob.chunks())
    return replace(data, blob=adopt_file(Path(stream.name)))
