"""Writing files so that a kill or an error leaves the old state or the new one, never a mix."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from textir.errors import Error
from textir.storage.source_file import SourceFile, file_error


class AtomicWrite:
    """Stages files under temporary names, then renames them into place in the order staged.

    Stage the model last, and give its data only names that nothing refers to yet: then the last
    rename is the one step that changes what loads. An error takes back all the rest.
    """

    def __init__(self) -> None:
        self._staged: list[tuple[Path, Path]] = []
        self._created: list[Path] = []
        self._folders: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def stage(self, path: Path, chunks: Iterable[bytes], *, make_folder: bool = False) -> Path:
        """Write the future content of `path`, and return the file that holds it for now."""
        try:
            target = path.resolve()  # so that a link stays a link
            if target.exists() and not target.is_file():
                raise Error(f"cannot write {path}: it is not a regular file")
            if target.exists() and not os.access(target, os.W_OK):
                raise Error(f"cannot write {path}: it is read-only")
            if make_folder:
                self._make_folders(target)
            temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
            with temporary.open("xb") as stream:
                self._staged.append((temporary, target))
                _copy_permissions(target, temporary)
                for chunk in chunks:
                    stream.write(chunk)
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise file_error("write", path, error) from None
        return temporary

    def _make_folders(self, target: Path) -> None:
        for folder in reversed(target.parents):
            if not folder.exists():
                folder.mkdir()
                self._folders.append(folder)

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self._commit()
            elif isinstance(error, OSError):
                raise file_error("write", error.filename or "the model", error) from None
        finally:
            # The last temporary file is gone exactly when the save took effect.
            if kind is not None or (self._staged and self._staged[-1][0].exists()):
                self._roll_back()

    def _commit(self) -> None:
        for temporary, target in self._staged:
            try:
                if target.exists():
                    SourceFile.hold_readers_of(target)
                else:
                    self._created.append(target)
                os.replace(temporary, target)
            except OSError as error:
                raise file_error("write", target, error) from None

    def _roll_back(self) -> None:
        for path in (*(temporary for temporary, _ in self._staged), *self._created):
            with suppress(OSError):
                path.unlink()
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()


def _copy_permissions(old: Path, new: Path) -> None:
    if old.exists():
        status = old.stat()
        with suppress(OSError, AttributeError):  # only root may give a file away
            os.chown(new, status.st_uid, status.st_gid)
        new.chmod(stat.S_IMODE(status.st_mode))


def write_file(path: Path, content: bytes) -> None:
    """Replace one file whole, or leave it as it was."""
    with AtomicWrite() as writing:
        writing.stage(path, [content])
