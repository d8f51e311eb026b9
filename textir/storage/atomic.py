"""Writing files so that a kill, an error or another save leaves the old state or the new one."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from textir.errors import Error
from textir.storage.folder_lock import locked
from textir.storage.guard import check_not_map, check_other_file
from textir.storage.paths import real_path
from textir.storage.source_file import FileStamp, SourceFile, file_error, file_stamp

_ATTEMPTS = 100
#: Seconds between tries to replace a file. A virus scanner keeps each new one open for a moment.
_PAUSES = (0, 0.01, 0.05, 0.2, 0.5, 1)

Result = TypeVar("Result")


class _Overtaken(Error):
    """Another program changed a file between our look at it and our commit."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"cannot write {path}: other programs keep changing it")


def _replace(new: Path, target: Path) -> None:
    """Rename over a file. Windows refuses while either is open, in this process or another."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(new, target)
        SourceFile.move_readers_off(target)
        time.sleep(pause)
    try:
        return os.replace(new, target)
    except PermissionError as error:
        error.strerror = f"{error.strerror}; is it open in another program?"
        raise


@dataclass
class _Staged:
    """One file's future content, and what it takes to put the old one back."""

    temporary: Path
    target: Path
    created: bool = False
    backup: Path | None = None

    def keep_old(self) -> None:
        self.backup = self.temporary.with_suffix(".old.tmp")
        try:
            os.link(self.target, self.backup)
        except OSError:  # not every file system has hard links
            shutil.copy2(self.target, self.backup)

    def take_back(self) -> None:
        if self.created:
            self.target.unlink()
        elif self.backup and not self.temporary.exists():
            backup, self.backup = self.backup, None  # if this fails, the old content must stay
            _replace(backup, self.target)


class AtomicWrite:
    """Files staged under temporary names, which `write_together` renames in the order staged.

    Stage a model after its data, and give that only names that nothing refers to yet: then one
    rename changes what loads, and a kill does no harm. An error takes back every file.
    """

    def __init__(self) -> None:
        self._staged: dict[Path, _Staged] = {}
        self._seen: dict[Path, FileStamp | None] = {}
        self._data: set[Path] = set()
        self._temporaries: list[Path] = []
        self._folders: list[Path] = []

    def future(self, path: Path) -> Path:
        """Return the file that now holds what `path` will."""
        staged = self._staged.get(real_path(path))
        return staged.temporary if staged else path

    def look(self, path: Path) -> Path:
        """As `future`, for a decision: if the file changes before the commit, all starts over."""
        target = real_path(path)
        self._seen.setdefault(target, file_stamp(target))
        return self.future(path)

    def reserve(self, path: Path) -> None:
        """Note that a model in this write keeps its data there, so that nothing else goes there."""
        self._data.add(real_path(path))

    def stage(self, path: Path, chunks: Iterable[bytes], *, make_folder: bool = False) -> Path:
        """Write the future content of `path`, and return the file that holds it for now."""
        if real_path(path) in self._data:
            raise Error(f"cannot write {path}: a saved model keeps its data in that file")
        _check_writable(path)
        return self.stage_again(path, chunks, make_folder=make_folder)

    def stage_again(
        self, path: Path, chunks: Iterable[bytes], *, make_folder: bool = False
    ) -> Path:
        """As `stage`, even for a data file, read-only or not, if its data stays in place."""
        try:
            target = real_path(path)  # so that a link stays a link
            if make_folder:
                self._make_folders(target)
            temporary = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.tmp")
            self._temporaries.append(temporary)
            with temporary.open("xb") as stream:
                _copy_permissions(target, temporary)
                for chunk in chunks:
                    stream.write(chunk)
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            if make_folder and isinstance(error, FileNotFoundError):
                raise _Overtaken(path) from None  # a failed save took its empty folder back
            raise file_error("write", path, error) from None
        self._staged.pop(target, None)
        self._staged[target] = _Staged(temporary, target)
        return temporary

    def stage_other(self, path: Path, content: bytes) -> None:
        """Stage a file that is no model, unless that would cost a model, its data or its map."""
        if content and b'"textir map"' not in content[:32]:
            check_not_map(path)
        check_other_file(path, self.future(path))
        self.stage(path, [content])

    def _make_folders(self, target: Path) -> None:
        for folder in reversed(target.parents):
            if not folder.exists():
                with suppress(FileExistsError):
                    folder.mkdir()
                    self._folders.append(folder)

    def _commit(self) -> None:
        """Under the lock, no other save can come to rely on a file that is then taken back."""
        files = list(self._staged.values())
        with locked(path.parent for path in (*self._staged, *self._seen)):
            for path, stamp in self._seen.items():
                if file_stamp(path) != stamp:
                    raise _Overtaken(path)
            try:
                for file in files:
                    self._publish(file, is_last=file is files[-1])
            finally:
                # The last temporary file is gone exactly when the write took effect.
                if files and files[-1].temporary.exists():
                    for file in reversed(files):
                        with suppress(OSError):
                            file.take_back()

    def _publish(self, file: _Staged, is_last: bool) -> None:
        try:
            if file.target in self._data and self._seen[file.target] is None:
                # This claims the name even against a program that takes no lock.
                file.target.touch(exist_ok=False)
                file.created = True
            elif file.target.exists():
                SourceFile.hold_readers_of(file.target)
                if not is_last:
                    file.keep_old()
            else:
                file.created = True
            _replace(file.temporary, file.target)
        except FileExistsError:
            raise _Overtaken(file.target) from None
        except OSError as error:
            raise file_error("write", file.target, error) from None

    def _clean_up(self) -> None:
        backups = [file.backup for file in self._staged.values() if file.backup]
        for path in (*self._temporaries, *backups):
            with suppress(OSError):
                path.unlink()
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()  # only if it is empty


def write_together(stage: Callable[[AtomicWrite], Result]) -> Result:
    """Write all the files that `stage` stages, or none. It reruns if another save gets ahead."""
    attempts = 0
    while True:
        writing = AtomicWrite()
        attempts += 1
        try:
            result = stage(writing)
            writing._commit()
            return result
        except _Overtaken:
            if attempts == _ATTEMPTS:
                raise
        except OSError as error:
            raise file_error("write", error.filename or "the model", error) from None
        finally:
            writing._clean_up()


def _check_writable(path: Path) -> None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise file_error("write", path, error) from None
    if not stat.S_ISREG(mode):
        raise Error(f"cannot write {path}: it is not a regular file")
    if not os.access(path, os.W_OK):
        raise Error(f"cannot write {path}: it is read-only")


def _copy_permissions(old: Path, new: Path) -> None:
    with suppress(FileNotFoundError):
        status = old.stat()
        with suppress(OSError, AttributeError):  # only root may give a file away
            os.chown(new, status.st_uid, status.st_gid)
        new.chmod(stat.S_IMODE(status.st_mode))


def write_file(path: Path, content: bytes) -> None:
    """Replace one file that is no model, whole. A model or a model's data there is an error."""
    write_together(lambda writing: writing.stage_other(path, content))
