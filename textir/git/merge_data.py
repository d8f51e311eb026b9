"""The data files of a model that is being merged.

Git hands a driver three lone files, and merges the data files apart from them. So the commits are
found again, to compare weights by their values and to know which data will lie beside the result.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from textir.errors import Error, byte_size, listing, plural, quoted
from textir.git.trees import Commit, TreeFolder
from textir.ir.blob import Blob
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.merging.picking import clash, pick
from textir.storage.external import DataFolder
from textir.storage.git_command import git
from textir.storage.marks import MarkedFile
from textir.storage.reader import Entries
from textir.storage.weights import FOLDER, WeightResolver, folder_weights

#: The data files that have a merge driver. A save numbers a file whose name is taken.
DATA_PATTERNS = ("*.onnx.data", "*.onnx.[0-9]*.data", "*.onnx_data")


def is_data_file(name: str) -> bool:
    return any(fnmatchcase(posixpath.basename(name).lower(), pattern) for pattern in DATA_PATTERNS)


def _location(entries: Entries) -> str:
    return dict(entries).get("location", "")


def _references(graph: Graph) -> dict[Entries, str]:
    return {c.data.external: c.name for c in all_constants(graph) if c.data.external}


def _candidates(name: str, scratch: Path, blobs: list[str]) -> Iterator[tuple[str, str]]:
    """Yield what may be the base's commit and theirs. Ours is HEAD."""
    heads = [key.removeprefix("GITHEAD_") for key in os.environ if key.startswith("GITHEAD_")]
    for head in filter(str.isalnum, heads):  # set by `git merge`
        for base in git("merge-base", "--all", "HEAD", head, check=False).split():
            yield base, head
    if heads or "\n" in name:
        return
    # A rebase, a cherry-pick or a stash applies one commit's change, and a revert undoes it.
    options = "--all", "--reflog", "--full-history", "--format=%H %P", "--no-follow"
    log = git("--literal-pathspecs", "log", *options, "--", name, check=False)
    steps = [words[:2] for line in log.splitlines() if len(words := line.split()) > 1]
    asked = scratch / "asked"
    asked.write_bytes(b"".join(os.fsencode(f"{c}:{name}\n") for step in steps for c in step))
    with asked.open("rb") as stream:
        found = iter(git("cat-file", "--batch-check=%(objectname)", stdin=stream).splitlines())
    for (commit, parent), after, before in zip(steps, found, found, strict=False):
        if [before, after] == blobs[::2]:
            yield parent, commit
        if [after, before] == blobs[::2]:
            yield commit, parent


class MergeData:
    """`files` are the base, ours and theirs, as git handed them over."""

    def __init__(self, files: Sequence[Path], name: str, scratch: Path) -> None:
        self._files, self._name, self._scratch = files, name, scratch
        self.remarks: list[str] = []
        self.replaced: list[str] = []  # our data files that git replaces with theirs
        #: Where each content will be, in the data files that git leaves.
        self._places: dict[Hashable, list[Entries]] | None = None
        self._in_conflict: list[str] = []

    @cached_property
    def commits(self) -> list[list[Commit]]:
        """Each trio of commits that has these three files."""
        if not git("rev-parse", "--verify", "--quiet", "HEAD", check=False):
            return []
        blobs = git("hash-object", "--no-filters", "--", *map(str, self._files)).split()
        folder, trios = posixpath.dirname(self._name), []

        def has(commit: Commit, blob: str) -> bool:
            named = commit.objects.items()
            return any(found == blob and posixpath.dirname(n) == folder for n, found in named)

        for base, theirs in dict.fromkeys(_candidates(self._name, self._scratch, blobs)):
            trio = [Commit(commit, self._scratch / "objects") for commit in (base, "HEAD", theirs)]
            if all(map(has, trio, blobs)):
                trios.append(trio)
        return trios

    def _objects(self, trio: list[Commit], location: str) -> tuple[str | None, ...]:
        return tuple(c.objects.get(TreeFolder(c, self._name).name_of(location)) for c in trio)

    def attach(self, graphs: Sequence[Graph]) -> None:
        """Let each version read its own data. If that cannot be done safely, it is an Error."""
        references = [_references(graph) for graph in graphs]
        locations = sorted({_location(entries) for found in references for entries in found})
        if not locations:
            return
        found = {
            tuple(self._objects(trio, location) for location in locations): trio
            for trio in self.commits
        }
        if len(found) == 1 and all(map(any, next(iter(found)))):
            ((objects, trio),) = found.items()
            _resolve(graphs, [TreeFolder(commit, self._name) for commit in trio])
            files = zip(locations, objects, strict=True)
            self._foresee(graphs, {at: self._unmarked(trio, at, ids) for at, ids in files})
            return
        names = [posixpath.join(posixpath.dirname(self._name), place) for place in locations]
        if git("--literal-pathspecs", "ls-files", "--", *names, check=False):
            raise Error(f"cannot tell which versions of {listing(locations)} belong to the sides")
        _check_references(references)
        _resolve(graphs, [DataFolder(Path(self._name))] * 3)

    def _unmarked(
        self, trio: list[Commit], location: str, objects: tuple[str | None, ...]
    ) -> tuple[str | None, ...]:
        """Count the two sides' versions of a data file as one, if only their marks differ."""
        base, ours, theirs = objects
        if not (ours and theirs) or ours == theirs:
            return objects
        mine, other = (MarkedFile(TreeFolder(c, self._name).file(location)) for c in trio[1:])
        is_same = (mine.mark or other.mark) and mine.has_data_of(other)
        return (base, pick(*objects), pick(*objects)) if is_same else objects

    def _foresee(self, graphs: Sequence[Graph], files: dict[str, tuple[str | None, ...]]) -> None:
        final = {location: pick(*objects) for location, objects in files.items()}
        self._in_conflict = [location for location, objects in files.items() if clash(*objects)]
        self.replaced = [
            name for name, (_, ours, _) in files.items() if ours and final[name] != ours
        ]
        for side, other in ((1, 2), (2, 1)):
            # Git takes a lost file and a new one for a renaming, and carries a change across.
            if any(not o[side] and o[0] and o[other] not in (None, o[0]) for o in files.values()):
                final |= {name: None for name, o in files.items() if o[side] and not o[0]}
        self._places = {}
        for side in (1, 2):
            for data in (constant.data for constant in all_constants(graphs[side])):
                location = _location(data.external)
                if data.external and files[location][side] == final[location]:
                    self._places.setdefault(data.content_key(), []).append(data.external)

    def place(self, graph: Graph) -> list[TensorData]:
        """Point each tensor at the data that git leaves, or else embed it. Return the latter."""
        if self._places is None:
            return []
        embedded = []
        for constant in all_constants(graph):
            data = constant.data
            places = self._places.get(data.content_key(), []) if data.external else [()]
            if data.external not in places and (places or not data.fault()):
                constant.data = replace(data, external=places[0] if places else ())
                embedded += [] if places else [data]
        return embedded

    def settle(self, merged: Graph) -> None:
        if embedded := self.place(merged):
            size = byte_size(sum(data.nbytes for data in embedded))
            count = plural(len(embedded), "tensor")
            self.remarks.append(f"embedded {count} ({size}) that the data files will lack")
        for location in self._in_conflict:
            self.remarks.append(
                f"both sides changed {quoted(location)}; the merged model needs our version of it"
            )

    @cached_property
    def _weight_folders(self) -> list[WeightResolver]:
        commits = (commit for trio in self.commits[:1] for commit in trio)
        folders = DataFolder(Path(self._name)), *(TreeFolder(c, self._name) for c in commits)
        return [folder_weights(folder) for folder in folders]

    def find_weight(self, absent: Blob) -> Blob:
        """Look for a text's weight beside it, and then in the commits."""
        for resolve in self._weight_folders:
            with suppress(Error):
                return resolve(absent.digest)
        return absent

    def check_weights(self, digests: Sequence[str]) -> None:
        """Git removes a weight that one side has pruned, though the other may have a use for it."""
        for trio in self.commits[:1] if digests else ():
            for location in (f"{FOLDER}/{digest}" for digest in digests):
                base, ours, theirs = self._objects(trio, location)
                if base and not (ours and theirs):
                    who = "theirs" if ours else "ours"
                    raise Error(f"{who} removed {location}, which the other side's edit needs")


def _resolve(graphs: Sequence[Graph], folders: Sequence[DataFolder]) -> None:
    for graph, folder in zip(graphs, folders, strict=True):
        for constant in all_constants(graph):
            if (data := constant.data).external:
                constant.data = replace(data, blob=folder.resolve(data.external, data.nbytes))


def _check_references(references: list[dict[Entries, str]]) -> None:
    """Data that git does not hold has one version only, so the sides must agree on its layout."""
    base, ours, theirs = references
    places = {name: entries for entries, name in base.items() if name}
    grown = [{_location(e) for e in side if e not in base} for side in (ours, theirs)]
    unsure = grown[0] & grown[1] if ours.keys() != theirs.keys() else set()
    for side in (ours, theirs):
        for entries, name in side.items():
            was = places.get(name, entries)
            is_renumbering = side.keys() == base.keys() and set(side.values()) != set(base.values())
            if was != entries and _location(was) == _location(entries) and not is_renumbering:
                unsure.add(_location(entries))
    if unsure:
        raise Error(f"weights have moved within {listing(sorted(unsure))}, which git does not hold")
