"""What git calls to merge a binary model, a text, a map or a data file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from textir.errors import Error, byte_size
from textir.files import is_text, read_text
from textir.git.commands import is_lfs_pointer, through_lfs, with_content
from textir.git.conflict_file import leave_for_a_person, marked_text, model_lines
from textir.git.data_driver import DataDriver
from textir.git.merge_data import MergeData, is_data_file
from textir.git.merge_map import merge_maps
from textir.git.merge_text import merge_texts, merged_text, read
from textir.git.three_way import plain_lines
from textir.grammar.document import Document
from textir.grammar.format_line import spell_format_line
from textir.grammar.text import print_lines
from textir.grammar.writing.printer import Printer
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.layered.text import is_layered
from textir.merging.common_names import give_common_names
from textir.merging.merge import Merge, computes_alike, held_to_proofs, merge_by_structure
from textir.source.reading import stored_source
from textir.storage.atomic import write_together
from textir.storage.binary import PROTOBUF_LIMIT, encode, read_binary
from textir.storage.external import DataFolder
from textir.storage.paths import MAP_SUFFIX
from textir.storage.skeleton import piece_chunks, total_size
from textir.storage.source_file import FileBlob, SourceFile

_SIDES = ("the base", "our version", "their version")


class MergeDriver:
    """Merges `files`, which are the base, ours and theirs, into ours. `name` is the real path."""

    def __init__(self, files: Sequence[Path], name: str, scratch: Path) -> None:
        self._ours, self._name, self._scratch = files[1], name, scratch
        self._files = [
            with_content(file, name, scratch / str(side)) for side, file in enumerate(files)
        ]
        self._has_base = bool(files[0].stat().st_size)
        self._data = MergeData(files, name, scratch)
        self._documents: list[Document] = []  # of texts
        self._graphs: list[Graph] = []
        self._merge: Merge | None = None
        #: What the user should know of a clean merge.
        self.remarks: list[str] = []

    def run(self) -> str | None:
        """If the merge cannot be done, return why, and how to finish it."""
        if self._name.lower().endswith(MAP_SUFFIX):
            self._replace([merge_maps(*(file.read_bytes() for file in self._files))])
            return None
        if is_data_file(self._name):
            driver = DataDriver(self._data, self._files, self._name, self._scratch)
            conflict = driver.run()
            if driver.result.exists():
                self._replace(FileBlob(SourceFile(driver.result)).chunks())
            return conflict
        if is_text(Path(self._name)):
            self._documents = [read_text(file) for file in self._files]
        else:
            self._read()
        try:
            reasons = self._join()
        except Error as error:
            reasons = [str(error).splitlines()[0]]
        return self._give_up(reasons) if reasons else None

    def _read(self) -> None:
        nowhere = DataFolder(self._scratch / "empty" / "model")
        graphs = []
        for side in (0 if self._has_base else 1, 1, 2):
            shown = f"{_SIDES[side]} of {self._name}"
            if self._documents:
                self._documents[side].name = shown
                graphs.append(read(self._documents[side]))
            else:
                graphs.append(read_binary(self._files[side], nowhere.resolve, shown=shown))
        self._graphs = graphs

    def _join(self) -> list[str]:
        """Write the merged model, or return the reasons against it."""
        if not self._graphs:
            self._read()
        graphs, data = self._graphs, self._data
        data.attach(graphs)
        if not self._has_base:
            if not computes_alike(graphs[1], graphs[2]):
                return ["both sides added this model, and the two differ"]
            graphs[0] = graphs[2]
        joined = merge_texts(graphs) if self._documents else merge_by_structure(*graphs)
        result = self._merge = held_to_proofs(joined, data.find_weight)
        if result.graph is None:
            return [conflict.reason for conflict in result.conflicts]
        data.settle(result.graph)
        if self._documents:
            self._write_text(result.graph)
        elif total_size(pieces := encode(result.graph)) >= PROTOBUF_LIMIT:
            return [f"the merged model would pass protobuf's {byte_size(PROTOBUF_LIMIT)}"]
        else:
            self._replace(piece_chunks(pieces))
        self.remarks = result.remarks + data.remarks
        return []

    def _write_text(self, merged: Graph) -> None:
        if any(remark.startswith("embedded") for remark in self._data.remarks):
            raise Error("each side has weights in a data file that the other side changed")
        needed, ours, theirs = (_digests(graph) for graph in (merged, *self._graphs[1:]))
        self._data.check_weights(sorted(needed - (ours & theirs)))
        self._replace([merged_text(merged, self._graphs, self._documents)])

    def _replace(self, chunks: Iterable[bytes]) -> None:
        """Write over ours, as an LFS pointer if ours is one."""
        result = self._scratch / "merged"
        with result.open("wb") as stream:
            stream.writelines(chunks)
        if is_lfs_pointer(self._ours):
            through_lfs("clean", result, self._scratch / "pointer", self._name)
            result = self._scratch / "pointer"
        content = FileBlob(SourceFile(result))
        write_together(lambda writing: writing.stage(self._ours, content.chunks()))

    def _give_up(self, reasons: list[str]) -> str:
        graphs, model = self._graphs, Path(self._name)
        disputed: set[str] = set()
        is_flat = bool(graphs) and not any(is_layered(g) or stored_source(g) for g in graphs)
        if self._merge and is_flat:
            versions = self._merge.versions
            give_common_names(versions)
            graphs = [version.graph for version in versions]
            keys = [key for conflict in self._merge.conflicts for key in conflict.keys]
            disputed = {v.name(key) for v in versions for key in keys if key in v.items} - {""}
        if self._documents:
            sides = [plain_lines(document.text) for document in self._documents]
            if self._merge and is_flat:
                sides = [print_lines(graph) for graph in graphs]
            # Git brings their weights itself, and would not overwrite a file that it finds.
            return leave_for_a_person(model, marked_text(sides, reasons, disputed), {}, reasons)
        ours = _digests(graphs[1])
        for graph in graphs:
            self._data.place(graph)
        printer = Printer(graphs[1].habits)
        sides = [
            model_lines(graph, printer)
            for graph in (graphs[0] if self._has_base else None, *graphs[1:])
        ]
        text = marked_text(sides, reasons, disputed, spell_format_line(graphs[1].habits))
        weights = printer.speller.weights.items()
        needed = {digest: blob for digest, blob in weights if digest not in ours and digest in text}
        said = leave_for_a_person(model, text, needed, reasons)
        for location in self._data.replaced:
            said += f"\nGit takes their {location}, which fits that text but may not fit {model}."
        return said


def _digests(graph: Graph) -> set[str]:
    """Return those of the weights that a text would keep in `weights/`, and of some more."""
    tensors = (constant.data for constant in all_constants(graph))
    return {data.blob.digest for data in tensors if data.blob and not data.external}
