"""The `weights/` folder beside a text: one file for each large tensor, named by its hash."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from textir.errors import Error
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.storage.atomic import AtomicWrite
from textir.storage.external import DataFolder
from textir.storage.git_attributes import stage_attributes
from textir.storage.source_file import FileBlob, SourceFile

FOLDER = "weights"
#: Starts the name of the folder in which `edit` puts a text, away from its data.
DRAFT_PREFIX = "textir-draft-"
#: Git must not convert a weight that looks like text, nor Git LFS take the file that says so.
_ATTRIBUTES = (f"{'?' * 32} -text -ident -working-tree-encoding", ".gitattributes !filter")

#: Returns the bytes that have a digest, or raises an Error.
WeightResolver = Callable[[str], Blob]


class MissingWeight(Error):
    """There is no file for a digest."""


class AbsentWeight(Blob):
    """A weight known by its digest alone: enough to print and compare it."""

    def __init__(self, digest: str, size: int, reason: str) -> None:
        self._digest = digest
        self._size = size
        self.absent = reason

    @property
    def size(self) -> int:
        return self._size

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        raise Error(self.absent)


def folder_weights(folder: DataFolder) -> WeightResolver:
    """Look for weights in `weights/`. A file counts only if its hash is its name."""
    found: dict[str, Blob] = {}

    def resolve(digest: str) -> Blob:
        if digest not in found:
            location = f"{FOLDER}/{digest}"
            if not folder.locate(location):
                raise MissingWeight(
                    f"the weight file {location} is missing; "
                    "--weights MODEL takes it from a model that has it"
                )
            blob = FileBlob(folder.file(location))
            if blob.digest != digest:
                raise Error(f"the weight file {location} was altered: its hash is {blob.digest}")
            found[digest] = blob
        return found[digest]

    return resolve


def model_weights(graph: Graph, otherwise: WeightResolver) -> WeightResolver:
    """Look for weights in a model first, hashing no more of it than it takes."""
    waiting = (
        data.blob
        for data in (constant.data for constant in all_constants(graph))
        if data.blob is not None and not (data.external and data.fault())
    )
    found: dict[str, Blob] = {}

    def resolve(digest: str) -> Blob:
        while digest not in found:
            blob = next(waiting, None)
            if blob is None:
                return otherwise(digest)
            found[blob.digest] = blob
        return found[digest]

    return resolve


def stage_weights(weights: Mapping[str, Blob], folder: Path, writing: AtomicWrite) -> int:
    """Stage the weights that `folder` lacks or holds damaged, and return how many those are."""
    staged = 0
    for digest, blob in weights.items():
        path = folder / FOLDER / digest
        if not _holds(writing.look(path), digest, blob):
            if path.is_symlink():
                raise Error(f"cannot write {path}: it is a link to other data")
            writing.stage(path, blob.chunks(), make_folder=True)
            staged += 1
        writing.reserve(path)
    if weights:
        stage_attributes(folder / FOLDER, _ATTRIBUTES, writing)
    return staged


def _holds(path: Path, digest: str, blob: Blob) -> bool:
    source = blob.source if isinstance(blob, FileBlob) else None
    try:
        there = FileBlob(SourceFile(path))
        if source and source.path == there.source.path and source.is_current():
            return blob.size == there.size
        return there.digest == digest
    except Error:
        return False
