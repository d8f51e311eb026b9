"""The models that changed between two commits, with their data as those commits have it."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from textir.diff.formats import Revision
from textir.errors import Error, quoted
from textir.files import allow_absent_weights, is_text, read_map, read_model_text, read_text
from textir.git.commands import git, with_content
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.layered.source_map import SUFFIX
from textir.storage.binary import read_binary
from textir.storage.external import DataFolder, check_location
from textir.storage.guard import MODEL_SUFFIXES
from textir.storage.source_file import SourceFile
from textir.storage.weights import FOLDER, folder_weights


def _is_model(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES)


class _Commit:
    """A commit, whose files appear in a scratch folder as they are asked for."""

    def __init__(self, commit: str, scratch: Path) -> None:
        self.commit, self.root = commit, scratch
        self.names = set(
            git("ls-tree", "-r", "-z", "--name-only", "--full-tree", commit).split("\0")
        )

    def fetch(self, name: str) -> Path:
        """Return a file's place in the scratch folder; it exists if the commit has that file."""
        check_location(name)
        path = self.root / name
        if name in self.names and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            stored = self.root / ".git-blob"
            with stored.open("wb") as stream:
                git("cat-file", "blob", f"{self.commit}:{name}", stdout=stream)
            with_content(stored, name, self.root / ".git-content").replace(path)
        return path

    def load(self, name: str, with_data: bool = True) -> Graph:
        path = self.fetch(name)
        folder = _CommitFolder(path, self if with_data else None, posixpath.dirname(name))
        if not is_text(path):
            return read_binary(path, folder.resolve, shown=name)
        document, beside = read_text(path), folder_weights(folder)
        document.name = name

        def weight(digest: str) -> Blob:
            self.fetch(posixpath.join(posixpath.dirname(name), FOLDER, digest))
            return beside(digest)

        def find_map() -> bytes | None:
            self.fetch(f"{name}{SUFFIX}")
            return read_map(path)

        return read_model_text(document, weight, folder.resolve, allow_absent_weights, find_map)


class _CommitFolder(DataFolder):
    """Fetches data files from the commit when needed. Without a commit, all are missing."""

    def __init__(self, model: Path, commit: _Commit | None, prefix: str) -> None:
        super().__init__(model)
        self.shown, self._commit, self._prefix = Path(prefix), commit, prefix

    def file(self, location: str) -> SourceFile:
        check_location(location)
        if self._commit:
            self._commit.fetch(str(PurePosixPath(self._prefix, location)))
        return super().file(location)


def _endpoints(revisions: str) -> tuple[str, str]:
    """Return the hashes of the two commits that a range compares."""
    since_fork = "..." in revisions
    first, _, last = revisions.partition("..." if since_fork else "..")
    git("rev-parse", "--git-dir")
    commits = []
    for name in (first or "HEAD", last or "HEAD"):
        found = git(
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            f"{name}^{{commit}}",
            check=False,
        )
        if not found:
            raise Error(f"git knows no commit {quoted(name)}")
        commits.append(found)
    return git("merge-base", *commits) if since_fork else commits[0], commits[1]


def _changed_files(old: str, new: str) -> Iterator[tuple[str | None, str | None]]:
    """Yield each file's old and new name, with None where it does not exist."""
    words = iter(git("diff-tree", "-r", "-z", "-M", "--name-status", old, new).split("\0"))
    for status in filter(None, words):
        name = next(words)
        if status[0] == "R":
            yield name, next(words)
        else:
            yield None if status == "A" else name, None if status == "D" else name


def _uses(commit: _Commit, name: str, changed: set[str]) -> bool:
    """Whether a model keeps external data in one of the `changed` files."""
    folder = posixpath.dirname(name)
    if not any(PurePosixPath(other).is_relative_to(folder) for other in changed):
        return False
    try:
        constants = all_constants(commit.load(name, with_data=False))
    except Error:
        return False  # it has not changed, so it is not this review's business
    locations = {dict(constant.data.external).get("location") for constant in constants}
    return any(
        str(PurePosixPath(folder, location)) in changed for location in locations if location
    )


def changed_models(revisions: str, scratch: Path) -> Iterator[Revision]:
    """`A..B` compares two commits, and `A...B` compares B with where it left A."""
    old, new = (
        _Commit(c, scratch / side) for c, side in zip(_endpoints(revisions), "ab", strict=True)
    )
    files = list(_changed_files(old.commit, new.commit))
    models = [
        (
            before if before and _is_model(before) else None,
            after if after and _is_model(after) else None,
        )
        for before, after in files
    ]
    listed = {name for pair in models for name in pair}
    others = {before for before, _ in files if before and not _is_model(before)}
    remapped = {n.removesuffix(SUFFIX) for pair in files for n in pair if n and n.endswith(SUFFIX)}
    models += [
        (n, n)
        for n in sorted(old.names & new.names - listed)
        if _is_model(n) and ((n in remapped and is_text(Path(n))) or _uses(new, n, others))
    ]
    for before, after in filter(any, models):
        names = (before or after or "", after or before or "")
        try:
            yield Revision(
                *names, old.load(before) if before else None, new.load(after) if after else None
            )
        except Error as error:
            yield Revision(*names, None, None, str(error).split("\n")[0])
