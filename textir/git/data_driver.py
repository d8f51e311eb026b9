"""Merging a data file that both sides changed.

A fine-tune may leave the `.onnx` as it was. Git then takes the other side's without asking any
driver, and neither side's data file is right for it.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from textir.errors import Error, plural, printable, shell_word
from textir.git.conflict_file import reason_lines
from textir.git.merge_data import MergeData
from textir.git.trees import Commit, TreeFolder, is_model
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.merging.merge import Merge, computes_alike, merge
from textir.merging.picking import clash
from textir.storage.external import ExternalBlob, open_ended
from textir.storage.marks import MarkedFile
from textir.storage.source_file import FileBlob, SourceFile


class DataDriver:
    """`contents` are the base's, our and their version of the data file `name`."""

    def __init__(self, data: MergeData, contents: Sequence[Path], name: str, scratch: Path) -> None:
        self._data, self._contents, self._name = data, contents, name
        self._files = [MarkedFile(SourceFile(content)) for content in contents]
        #: Where `run` leaves the file that is to take the place of ours, if it makes one.
        self.result = scratch / "merged data"

    def run(self) -> str | None:
        """If the merge cannot be done, return why, and how to finish it."""
        try:
            lines = self._merge()
        except Error as error:
            self.result.unlink(missing_ok=True)
            reason = str(error).splitlines()[0]
            lines = [f"both sides changed it, and {reason}; ours is kept", *self._advice()]
        if not lines:
            return None
        return "\n".join(map(printable, [f"{self._name}: {lines[0]}", *lines[1:]]))

    @cached_property
    def _editor(self) -> int | None:
        """The side that only marked the file, with an edit that took values from it."""
        base = self._files[0]
        return next((side for side in (1, 2) if self._files[side].has_data_of(base)), None)

    def _advice(self) -> list[str]:
        if not self._editor:
            return []
        editor, tuner = ("ours", "theirs") if self._editor == 1 else ("theirs", "ours")
        return [f"An edit in {editor} took the old values. Take {tuner}, and make that edit again."]

    def _mark_anew(self, side: int) -> None:
        """Write one side's data. The mark is new, since the merged model is neither side's."""
        with self.result.open("wb") as stream:
            stream.writelines(self._files[side].marked(self._files[3 - side].mark))

    def _users(self, commit: Commit) -> Iterator[str]:
        for name in commit.names:
            is_near = Path(self._name).is_relative_to(posixpath.dirname(name))
            if is_near and is_model(name) and name not in commit.links:
                if self._name in commit.files_of(name):
                    yield name

    def _models(self) -> tuple[list[str], list[Commit]]:
        """Return the models that have their data in the file, and the three commits."""
        trios = self._data.commits
        users = sorted({n for trio in trios for commit in trio[1:] for n in self._users(commit)})
        if trios and len(users) != 1 and not (users and self._editor):
            raise Error(f"{plural(len(users), 'model')} have their data in it")
        found = {tuple(c.objects.get(n) for c in trio for n in users): trio for trio in trios}
        if len(found) != 1 or not all(next(iter(found))):
            raise Error("there is no telling which versions of its model belong to the sides")
        return users, next(iter(found.values()))

    def _merge(self) -> list[str]:
        if self._files[1].has_data_of(self._files[2]):
            self._mark_anew(1)
            return []
        models, trio = self._models()
        if is_shared := len(models) > 1:
            assert self._editor
            self._mark_anew(3 - self._editor)
        for model in models:
            objects = [commit.objects[model] for commit in trio]
            if clash(*objects) and is_shared:
                raise Error(f"also {model}, which shares it with another model")
            if clash(*objects):
                return self._keep_ours(model, trio)
            side = 2 if objects[2] != objects[1] == objects[0] else 1  # whose model git takes
            result = merge(*(commit.load(model) for commit in trio))
            if result.graph and not is_shared:
                self._write(result, side)
            if not result.graph or not computes_alike(
                result.graph, self._with_result(trio[side], model)
            ):
                self.result.unlink(missing_ok=True)
                return self._conflict(model, trio, side, [c.reason for c in result.conflicts])
        return []

    def _keep_ours(self, model: str, trio: list[Commit]) -> list[str]:
        if not open_ended(trio[1].load(model, with_data=False)):
            self._mark_anew(1)  # the merged model may embed some of their weights
        return [
            f"both sides changed it; ours is kept, which is the one that {model} needs",
            f"To finish, once {model} is merged: git add {shell_word(Path(self._name))}",
        ]

    def _conflict(self, model: str, trio: list[Commit], side: int, reasons: list[str]) -> list[str]:
        reasons = reasons or [f"{model} does not read all of the changed weights from this file"]
        files = f"{shell_word(Path(model))} {shell_word(Path(self._name))}"
        fits = f"does not fit their {model}, which git takes" if side == 2 else f"fits {model}"
        return [
            f"{plural(len(reasons), 'conflict')}; our version is kept, and {fits}",
            *reason_lines(reasons),
            *self._advice(),
            "To finish, export the model again, or take both files from one side:",
            f"  git checkout HEAD -- {files}  # ours",
            f"  git checkout {trio[2].commit[:12]} -- {files}  # theirs",
        ]

    def _write(self, result: Merge, side: int) -> None:
        """Write one side's file, with the values that the other side changed."""
        base, kept, other = (result.versions[n] for n in (0, side, 3 - side))
        with self.result.open("wb") as stream:
            stream.writelines(FileBlob(SourceFile(self._contents[side])).chunks())
            for key, data in kept.weights.items():
                new = other.weights.get(key)
                if new and new.blob and other.content(key) != base.content(key):
                    if (place := self._place(data.blob)) and place.size == new.blob.size:
                        stream.seek(place.offset)
                        stream.writelines(new.blob.chunks())

    def _place(self, blob: Blob | None) -> FileBlob | None:
        """Return where a weight lies, if that is in this file."""
        if isinstance(blob, ExternalBlob) and isinstance(blob.folder, TreeFolder):
            return blob.span if blob.folder.name_of(blob.location) == self._name else None
        return None

    def _with_result(self, commit: Commit, model: str) -> Graph:
        """Return the model as it will read once the merged file lies beside it."""
        graph, source = commit.load(model), SourceFile(self.result, is_data=True)
        for constant in all_constants(graph):
            if place := self._place(constant.data.blob):
                blob = FileBlob(source, place.offset, place.size)
                constant.data = replace(constant.data, blob=blob)
        return graph
