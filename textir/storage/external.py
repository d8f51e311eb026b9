"""A model's own external data: finding it safely, and reading it only when needed."""

from __future__ import annotations

from pathlib import Path, PurePosixPath, PureWindowsPath

from textir.errors import Error, quoted
from textir.ir.blob import Blob
from textir.storage.reader import Entries
from textir.storage.source_file import FileBlob, SourceFile


def check_location(location: str) -> None:
    """Refuse a location that could name a file outside the model's folder, on any system."""
    if not location or "\0" in location:
        raise Error(f"the data location {quoted(location)} is no file name")
    windows = PureWindowsPath(location)
    if windows.drive or windows.root:
        raise Error(f"the data location {quoted(location)} is absolute")
    if ".." in windows.parts:
        raise Error(f"the data location {quoted(location)} leads outside the model's folder")


class DataFolder:
    """The folder of a model file, in which its data files lie."""

    def __init__(self, model_path: Path) -> None:
        self.shown = model_path.parent
        self.path = model_path.parent.resolve()
        # The Hugging Face cache links both a model and its data into one other folder.
        self._allowed = {self.path, model_path.resolve().parent}
        self._files: dict[str, SourceFile] = {}

    def file(self, location: str) -> SourceFile:
        """Return a data file. A missing one is an error, and so is a link that leads outside."""
        if location not in self._files:
            check_location(location)
            path = self.path / PurePosixPath(location)
            try:
                target = path.resolve()
                present = target.exists()
            except (OSError, RuntimeError, ValueError):
                present = False
            if not present:
                raise Error(f"the data file {quoted(str(self.shown / location))} is missing")
            if not any(target.is_relative_to(folder) for folder in self._allowed):
                raise Error(f"the data file {quoted(location)} links outside the model's folder")
            self._files[location] = SourceFile(path)
        return self._files[location]

    def resolve(self, entries: Entries, expected: int) -> Blob:
        """The `ExternalResolver` for this folder. It never fails; reading the blob may."""
        return ExternalBlob(self, dict(entries), expected)


class ExternalBlob(Blob):
    """A missing or short file is an error only once the bytes are needed."""

    def __init__(self, folder: DataFolder, entries: dict[str, str], expected: int) -> None:
        self.folder = folder
        self.location = entries.get("location", "")
        self._found: FileBlob | str
        try:
            self._found = self._find(entries, expected)
        except Error as error:
            self._found = str(error)

    def _find(self, entries: dict[str, str], expected: int) -> FileBlob:
        source = self.folder.file(self.location)
        numbers = {}
        for key in ("offset", "length"):
            if key in entries:
                text = entries[key].strip()
                if not (text.isascii() and text.isdigit() and len(text) < 20):
                    raise Error(f"the data {key} {quoted(text)} is not a size")
                numbers[key] = int(text)
        offset = numbers.get("offset", 0)
        length = numbers.get("length") or expected
        if offset + length > source.size:
            raise Error(
                f"the data file {quoted(self.location)} is too short: "
                f"it has {source.size:,} bytes, and {offset + length:,} are needed"
            )
        return FileBlob(source, offset, length)

    @property
    def span(self) -> FileBlob:
        if isinstance(self._found, str):
            raise Error(self._found)
        return self._found

    @property
    def size(self) -> int:
        return self.span.size

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        return self.span.read(start, length)
