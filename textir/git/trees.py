"""The files of a commit or of the working tree, and the models among them."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from textir.errors import Error, quoted
from textir.files import allow_absent_weights, is_text, read_model_text, read_text
from textir.git.commands import with_content
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.storage.binary import read_binary
from textir.storage.external import DataFolder, check_location
from textir.storage.git_command import git
from textir.storage.guard import MODEL_SUFFIXES
from textir.storage.other_forms import form_of
from textir.storage.paths import MAP_SUFFIX
from textir.storage.source_file import SourceFile
from textir.storage.weights import FOLDER, MissingWeight, folder_weights

LINK_MODE = "120000"
_MAX_LINKS = 40  # as in Linux


def is_model(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES)


class Tree:
    """Files under `root`, by their names from the top of the repository."""

    what: str

    def __init__(self, root: Path, names: set[str]) -> None:
        self.root, self.names = root, names
        #: Every name that was looked up, those of the links on the way too.
        self.visited: set[str] = set()

    def target(self, name: str) -> str | None:
        """Return what a symbolic link says, if this is one."""
        raise NotImplementedError

    def follow(self, name: str) -> str:
        """Return the name without links. They are followed within the tree only."""
        parts: list[str] = []
        waiting, followed = name.split("/")[::-1], 0
        while waiting:
            part = waiting.pop()
            if part == ".." and parts:
                parts.pop()
            elif part not in ("", "."):
                here = "/".join([*parts, part])
                self.visited.add(here)
                target = None if part == ".." else self.target(here)
                if part == ".." or (target or "").startswith("/"):
                    raise Error(f"{quoted(name)} is a link that leads out of {self.what}")
                if target is None:
                    parts.append(part)
                elif (followed := followed + 1) > _MAX_LINKS:
                    raise Error(f"{quoted(name)} is a link that leads in a circle")
                else:
                    waiting += target.split("/")[::-1]
        return "/".join(parts)

    def beyond(self, link: str) -> set[str]:
        """Return the files of a folder by their names through a link to it."""
        with suppress(Error):
            if self.target(link) is not None and (folder := self.follow(link)):
                inside = (name for name in self.names if name.startswith(f"{folder}/"))
                return {link + name.removeprefix(folder) for name in inside}
        return set()

    def fetch(self, name: str) -> Path:
        """Return the place of a file's content; it exists if the tree has that file."""
        return self.root / self.follow(name)

    def files_of(self, model: str) -> set[str]:
        """Return every name that loading a model looks up, as far as it loads."""
        self.visited.clear()
        with suppress(Error):
            self.load(model, with_data=False)
        return set(self.visited)

    def load(self, name: str, with_data: bool = True) -> Graph:
        path, real = self.fetch(name), self.follow(name)
        if not path.is_file():
            raise Error(f"{quoted(name)} links to {quoted(real)}, which is no file of {self.what}")
        folder = TreeFolder(self, name, with_data)
        if not is_text(Path(name)):
            return read_binary(path, folder.resolve, shown=name)
        document, beside = read_text(path), folder_weights(folder)
        document.name = name

        def weight(digest: str) -> Blob:
            if not folder.locate(f"{FOLDER}/{digest}"):
                raise MissingWeight(f"the weight file {FOLDER}/{digest} is not in {self.what}")
            return beside(digest)

        def find_map() -> bytes | None:
            found = self.fetch(f"{real}{MAP_SUFFIX}")
            return found.read_bytes() if found.is_file() else None

        return read_model_text(document, weight, folder.resolve, allow_absent_weights, find_map)


class Commit(Tree):
    """A commit, whose files appear in a scratch folder as they are asked for."""

    what = "the commit"

    def __init__(self, commit: str, scratch: Path) -> None:
        self.commit = commit
        self.objects: dict[str, str] = {}
        self.links: dict[str, str | None] = {}
        self.submodules: set[str] = set()
        for entry in filter(None, git("ls-tree", "-r", "-z", "--full-tree", commit).split("\0")):
            about, _, name = entry.partition("\t")
            mode, kind, digest = about.split()
            if kind == "blob":
                self.objects[name] = digest
            if kind == "commit":
                self.submodules.add(name)
            if mode == LINK_MODE:
                self.links[name] = None
        super().__init__(scratch, set(self.objects))

    def target(self, name: str) -> str | None:
        if self.links.get(name, "") is None:
            self.links[name] = git("cat-file", "blob", self.objects[name])
        return self.links.get(name)

    def fetch(self, name: str) -> Path:
        name = self.follow(name)
        if name not in self.objects:
            return self.root / "absent"
        form = Path(name).suffix if form_of(Path(name)) else ""  # which its reader goes by
        path = self.root / f"{self.objects[name]}{form}"
        if not path.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            stored = self.root / "stored"
            with stored.open("wb") as stream:
                git("cat-file", "blob", self.objects[name], stdout=stream)
            with_content(stored, name, self.root / "content").replace(path)
        return path


class WorkingTree(Tree):
    """The files on disk. `names` are those that git tracks or does not ignore."""

    what = "the working tree"

    def __init__(self) -> None:
        root = Path(git("rev-parse", "--show-toplevel"))
        listing = "-C", str(root), "ls-files", "-z"
        self.untracked = set(git(*listing, "--others", "--exclude-standard").split("\0"))
        names = {*git(*listing).split("\0"), *self.untracked} - {""}
        super().__init__(root, {name for name in names if os.path.lexists(root / name)})

    def target(self, name: str) -> str | None:
        return os.readlink(self.root / name) if os.path.islink(self.root / name) else None


class TreeFolder(DataFolder):
    """Finds a model's data in a tree: beside the model, and then beside what that links to."""

    def __init__(self, tree: Tree, model: str, with_data: bool = True) -> None:
        super().__init__(tree.root / "absent")
        self.shown, self._tree, self._with_data = Path(model).parent, tree, with_data
        self._prefixes = [name.rpartition("/")[0] for name in (model, tree.follow(model))]

    def name_of(self, location: str) -> str:
        """Return a data file's name in the tree, whether or not it is there."""
        check_location(location)
        names = [self._tree.follow(f"{prefix}/{location}") for prefix in self._prefixes]
        return next((name for name in names if name in self._tree.names), names[0])

    def locate(self, location: str) -> Path | None:
        name = self.name_of(location)
        return path if self._with_data and (path := self._tree.fetch(name)).is_file() else None

    def file(self, location: str) -> SourceFile:
        if location not in self._files:
            if (path := self.locate(location)) is None:
                raise Error(f"the data file {quoted(str(self.shown / location))} is missing")
            self._files[location] = SourceFile(path, is_data=True)
        return self._files[location]
