"""The files that lie beside an open text."""

from __future__ import annotations

from pathlib import Path

from textir.diagnostics import Diagnostic
from textir.files import read_map
from textir.grammar.reading.interpreter import MISSING_WEIGHT
from textir.ir.blob import Blob
from textir.storage.external import DataFolder
from textir.storage.reader import Entries
from textir.storage.weights import DRAFT_PREFIX, FOLDER, AbsentWeight, folder_weights


class Neighbours:
    """Finds a text's weights, its data files and its map."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, DataFolder(path)
        self._is_draft = path.parent.name.startswith(DRAFT_PREFIX)
        self.name, self.weights = path.name, folder_weights(self._folder)

    def external(self, entries: Entries, size: int) -> Blob:
        if self._is_draft:  # `edit` has the data, and checks the references when it takes the text
            return AbsentWeight("", size, "the data is with the model that is being edited")
        return self._folder.resolve(entries, size)

    def read_map(self) -> bytes | None:
        return read_map(self._path)

    def matters(self, error: Diagnostic) -> bool:
        # `textir edit` and `textir print` give a text without its weights.
        return error.rule != MISSING_WEIGHT or self._folder.locate(FOLDER) is not None
