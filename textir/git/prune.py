"""Finding the files in `weights/` that nothing uses. When in doubt, a file counts as used."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path

from textir.diagnostics import ignore
from textir.errors import Error
from textir.files import is_text, map_path, read_text
from textir.git.committed_weights import only_on_disk
from textir.grammar.document import Document, Mistake
from textir.grammar.format_line import is_source_text
from textir.grammar.text import read_document
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.source.reading import expand
from textir.storage.binary import read_binary
from textir.storage.external import DataFolder
from textir.storage.folder_lock import locked
from textir.storage.guard import MODEL_SUFFIXES, TEXT_SUFFIXES
from textir.storage.paths import MAP_SUFFIX, link_chain, real_path
from textir.storage.source_file import file_stamp
from textir.storage.weights import FOLDER, MissingWeight

_DIGEST = re.compile("[0-9a-f]{32}")
#: In protobuf, a length stands where a text has its quote.
_QUOTED = re.compile(rb"""(?:["']|\x12\x28)%b\\?/([0-9a-f]{32})""" % FOLDER.encode())
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CHUNK = 1 << 20
_MARKER = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)


class Pruning:
    """The files of `folder`'s `weights/` that no model in or below `folder` refers to."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.weights = folder, folder / FOLDER
        if not self.weights.is_dir():
            raise Error(f"{folder} has no {FOLDER}{os.sep}; give the folder that the texts are in")
        if self.weights.is_symlink():
            raise Error(f"{self.weights} is a link, so texts elsewhere may use it; prune there")
        self._real = real_path(self.weights)
        self._stamps = self._survey()
        used = {name for path in self._stamps for name in self._used_by(path)}
        used |= {name for path in self._others() for name in self._mentioned_by(path)}
        self.files = sorted(
            path
            for path in self.weights.iterdir()
            if _DIGEST.fullmatch(path.name) and not path.is_dir()
        )
        used |= only_on_disk(folder, {path.name for path in self.files} - used)
        self.unused = [path for path in self.files if path.name not in used]

    def _files(self) -> Iterator[tuple[Path, list[str]]]:
        """Yield each folder with its files. A linked one counts if it shares our weights."""

        def refuse(error: OSError) -> None:
            raise Error(f"cannot look into {error.filename}: {error.strerror}; nothing is removed")

        for parent, folders, names in os.walk(self._folder, onerror=refuse):
            folders[:] = [name for name in folders if name != ".git"]
            yield Path(parent), names
            for link in (Path(parent, name) for name in folders):
                if link.is_symlink() and self._can_reach(link):
                    yield link, next(os.walk(link, onerror=refuse))[2]

    def _survey(self) -> dict[Path, object]:
        """Return the models and maps, with the copies that editors and git leave of texts."""
        paths = (folder / name for folder, names in self._files() for name in names)
        return {path: file_stamp(path) for path in paths if _is_surveyed(path.name.lower())}

    def _others(self) -> Iterator[Path]:
        for folder, names in self._files():
            if self._can_reach(folder):
                yield from (
                    p for n in names if (p := folder / n).is_file() and p not in self._stamps
                )

    def _mentioned_by(self, path: Path) -> Iterator[str]:
        """A script, a model in JSON or a renamed copy cannot be read as a model, but searched."""
        try:
            locations = _quoted_locations(path)
        except OSError as error:
            raise Error(f"cannot look into {path}: {error.strerror}; nothing is removed") from None
        for location in locations:
            yield from self._names(path.parent / location)

    def _names(self, path: Path) -> Iterator[str]:
        """Yield the files of our `weights/` that a path is, or leads through."""
        return (link.name for link in link_chain(path) if link.parent == self._real)

    def _can_reach(self, folder: Path) -> bool:
        theirs = folder / FOLDER
        return real_path(theirs) == self._real or (
            theirs.is_dir() and any(any(self._names(p)) for p in theirs.iterdir() if p.is_symlink())
        )

    def _used_by(self, path: Path) -> Iterator[str]:
        folders = DataFolder(path).folders
        if not any(map(self._can_reach, folders)):
            return
        try:
            locations = _locations(path)
        except (Error, OSError) as error:
            reason = str(error).splitlines()[0]
            raise Error(
                f"cannot tell which weights {path} uses, so none is removed: {reason}"
            ) from None
        for folder in folders:
            for location in locations:
                yield from self._names(folder / location)

    def remove(self) -> None:
        with locked([real_path(self._folder), self._real]):  # as a save does
            if self._survey() != self._stamps:
                raise Error(f"a model in {self._folder} has just changed; nothing is removed")
            for path in self.unused:
                path.unlink()


def _is_surveyed(name: str) -> bool:
    return name.endswith(MODEL_SUFFIXES) or any(suffix in name for suffix in TEXT_SUFFIXES)


def _quoted_locations(path: Path) -> set[str]:
    """Without the quotes, a saved list of unused files would make them used."""
    found: set[str] = set()
    with path.open("rb") as stream:
        chunk, tail = stream.read(_CHUNK), b""
        is_binary_model = chunk.startswith(b"\x08") and ".onnx" in path.name.lower()
        if b"\0" in chunk and not is_binary_model and not chunk.startswith(_WIDE_MARKS):
            return found
        while chunk:
            tail = tail[-128:] + chunk.replace(b"\0", b"")
            found |= {f"{FOLDER}/{digest.decode()}" for digest in _QUOTED.findall(tail)}
            chunk = stream.read(_CHUNK)
    return found


def _locations(path: Path) -> set[str]:
    """Any hash in a text or a map counts, even in a comment or between conflict markers."""
    if path.suffix.lower() in MODEL_SUFFIXES and not is_text(path):
        return _references(read_binary(path))
    if not is_text(path) and not path.name.endswith(MAP_SUFFIX):
        content = path.read_bytes() if path.is_file() else b""
        return _hashes(content.decode("latin-1").replace("\0", ""))
    document = read_text(path)
    found = _hashes(document.text)
    if not is_text(path):
        if '"textir map"' not in document.text:
            raise Error("it is no map")
        return found
    if path.is_symlink() and map_path(path).exists():
        found |= _locations(map_path(path))
    if _MARKER.search(document.text):
        return found
    if is_source_text(document):
        return found | _source_references(document)
    return found | _references(read_document(document, report=ignore))


def _source_references(document: Document) -> set[str]:
    """Beyond its table, whose hashes stand bare, a source text may name files as any text does."""

    def missing(digest: str) -> Blob:
        raise MissingWeight(digest)

    try:
        return _references(expand(document, missing, report=ignore).graph)
    except Mistake as mistake:
        raise document.error(mistake.diagnostic) from None


def _hashes(text: str) -> set[str]:
    return {f"{FOLDER}/{digest}" for digest in _DIGEST.findall(text)}


def _references(graph: Graph) -> set[str]:
    tensors = [constant.data for constant in all_constants(graph)]
    found = {dict(data.external).get("location", "") for data in tensors}
    found |= {f"{FOLDER}/{data.blob.digest}" for data in tensors if data.blob and data.blob.absent}
    return {location for location in found if location and "\0" not in location}
