"""Writing a model's protobuf together with its data files."""

from __future__ import annotations

from pathlib import Path

from textir.errors import Error, byte_size
from textir.ir.graph import Graph
from textir.storage import binary
from textir.storage.atomic import AtomicWrite, write_together
from textir.storage.data_files import DataFiles
from textir.storage.marking import Marking
from textir.storage.other_forms import form_of, has_comments, in_form
from textir.storage.skeleton import piece_chunks, total_size


def write_binary(graph: Graph, path: Path) -> list[str]:
    """Write all of the files or none, and return what the user should know about the data files."""
    return write_together(lambda writing: stage_binary(graph, path, writing))


def stage_binary(
    graph: Graph,
    path: Path,
    writing: AtomicWrite,
    external_data: bool | None = None,
    marking: Marking | None = None,
    whole: bool = False,
) -> list[str]:
    """`external_data` and `whole` are those of `laid_out`. The graph is left as it is."""
    said: list[str] = []
    data_files = DataFiles(path, writing, said.append)
    graph = data_files.staged(data_files.laid_out(graph, external_data, whole))
    said += marking.stage(graph, writing) if marking else []
    pieces = binary.encode(graph)
    if form := form_of(path):
        try:
            content = in_form(pieces, form)
        except Error as error:
            raise Error(f"cannot write {path}: {error}") from None
        if has_comments(path):
            said.append(f"the comments in {path} were not kept; a .onnxtxt keeps its own")
        pieces = [content]
    elif (size := total_size(pieces)) >= binary.PROTOBUF_LIMIT and external_data is None:
        said.append(f"at {byte_size(size)}, the model is over protobuf's limit of 2 GB")
        graph = graph.copy()
        data_files.pack_the_rest(graph)
        pieces = binary.encode(graph)
    if not form and (size := total_size(pieces)) >= binary.PROTOBUF_LIMIT:
        raise Error(f"cannot write {path}: {byte_size(size)} is over protobuf's limit of 2 GB")
    writing.stage(path, piece_chunks(pieces))
    return said + data_files.left_behind() + data_files.needs()
