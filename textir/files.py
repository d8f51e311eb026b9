"""Loading and saving models, binary or text, by the file's extension."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from textir.diagnostics import Diagnostic, Reporter, error_at
from textir.errors import Error, byte_size, clip
from textir.grammar.document import Document, Mistake, stop_at
from textir.grammar.format_line import is_source_text
from textir.grammar.reading.interpreter import MISSING_WEIGHT
from textir.grammar.text import Inline, Printed, formatted, no_weights, print_model, read_document
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.layered.text import Layered, Stored, flatten, is_layered
from textir.source.reading import StoredSource, read_source, stored_source
from textir.source.staging import TextStaging, confirm_text
from textir.source.text import Source
from textir.storage import binary
from textir.storage.atomic import AtomicWrite, write_together
from textir.storage.external import DataFolder
from textir.storage.guard import (
    MODEL_SUFFIXES,
    SOURCE_SUFFIX,
    STANDARD_SUFFIXES,
    TEXT_SUFFIXES,
    check_not_data,
    check_not_map,
    holds_binary_model,
    holds_model_in_form,
)
from textir.storage.marking import Marking
from textir.storage.other_forms import form_of
from textir.storage.paths import beside
from textir.storage.paths import map_path as map_path
from textir.storage.reader import ExternalResolver
from textir.storage.saving import stage_binary
from textir.storage.source_file import SourceFile
from textir.storage.weights import (
    AbsentWeight,
    MissingWeight,
    WeightResolver,
    folder_weights,
    model_weights,
)

MAX_TEXT_BYTES = 4 << 30

FilePath = str | os.PathLike[str]


def is_text(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES


def is_source_path(path: Path) -> bool:
    return path.suffix.lower() == SOURCE_SUFFIX


def read_text(path: Path) -> Document:
    source = SourceFile(path)
    if source.size > MAX_TEXT_BYTES:
        raise Error(f"cannot read {path}: a text may have {byte_size(MAX_TEXT_BYTES)} at most")
    return Document.decode(source.read(0, source.size), str(path))


def weight_resolver(folder: DataFolder, model: Graph | FilePath | None) -> WeightResolver:
    """Weights are looked for in `model`, if there is one, and then beside the text."""
    beside = folder_weights(folder)
    if model is None:
        return beside
    return model_weights(model if isinstance(model, Graph) else load(model), beside)


def load(path: FilePath, *, weights: Graph | FilePath | None = None) -> Graph:
    """Load a model from its file. Large tensors stay on disk until they are needed.

    A text's weights are looked for in the model `weights` first, and then in `weights/`.
    """
    return _load(as_path(path), weights, stop_at)


def _load(path: Path, weights: Graph | FilePath | None, report: Reporter) -> Graph:
    if not is_text(path):
        return binary.read_binary(path)
    document, folder = read_text(path), DataFolder(path)
    resolver = weight_resolver(folder, weights)
    return read_model_text(document, resolver, folder.resolve, report, lambda: read_map(path))


def read_map(text: Path) -> bytes | None:
    if not os.path.isfile(path := map_path(text)):
        return None
    source = SourceFile(path)
    return source.read(0, source.size)


def read_model_text(
    document: Document,
    weights: WeightResolver = no_weights,
    external: ExternalResolver | None = None,
    report: Reporter = stop_at,
    find_map: Callable[[], bytes | None] = lambda: None,
) -> Graph:
    """Return the model of a text in any format. The graph is always flat."""
    if is_source_text(document):
        try:
            return read_source(document, weights, external, report, find_map())
        except Mistake as mistake:
            raise document.error(mistake.diagnostic) from None
    graph = read_document(document, weights, external, report)
    if not is_layered(graph):
        return graph
    try:
        return flatten(graph, find_map(), weights)
    except Mistake as mistake:
        raise document.error(mistake.diagnostic) from None


def parse(text: str) -> Graph:
    """Return the graph of a model in the ONNX textual syntax."""
    if not isinstance(text, str):
        raise Error(f"parse takes a string, not a {type(text).__name__}; textir.load takes a path")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Document(text).error(error_at("this is not valid Unicode", error.start)) from None
    return read_model_text(Document(text))


def to_text(
    graph: Graph, *, inline: Inline = None, layered: bool | None = None, source: bool | None = None
) -> str:
    """Return a model's text. Tensors of over `inline` elements appear as references.

    By default it is `layered` only if it was read from a layered text, and `source` likewise.
    """
    if layered and source:
        raise Error("a text is layered or source, not both")
    if source or (source is None and layered is None and stored_source(graph)):
        return Source(graph, inline=inline).print().text
    if is_layered(graph) if layered is None else layered:
        return Layered(graph).print(inline).text
    return print_model(graph, inline).text


def allow_absent_weights(problem: Diagnostic) -> None:
    """For work that can do with a weight's hash alone. An altered file is still an error."""
    if problem.rule != MISSING_WEIGHT:
        stop_at(problem)


def load_for_comparing(path: Path, weights: Path | None = None) -> Graph:
    """Load a model, even if its text's weights are absent."""
    return _load(path, weights, allow_absent_weights)


def _without_weights(path: Path) -> Graph:
    """Return a model as its own file has it. No other file is opened."""

    def missing(digest: str) -> Blob:
        raise MissingWeight(digest)

    if is_text(path):
        return read_model_text(read_text(path), missing, None, allow_absent_weights)
    return binary.read_binary(path, lambda entries, size: AbsentWeight("", size, "it is not read"))


def save(
    graph: Graph,
    path: FilePath,
    *,
    inline: Inline = None,
    external_data: bool | None = None,
    layered: bool | None = None,
) -> None:
    """Save a model in the form that its name gives. If that fails, the old files stay.

    `external_data` moves large tensors into one data file (True) or into the model (False). By
    default each stays where it is, unless the model would pass protobuf's 2 GB limit.
    Another folder gets only the data in use.
    A source text (.onnxsrc) and a `layered` one get a map beside them. By default, a .onnxtxt is
    as the one that was read.
    """
    write_model(graph, as_path(path), inline=inline, external_data=external_data, layered=layered)


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not a {type(path).__name__}")
    if "\0" in str(path):
        raise Error(f"{clip(str(path))} is no file name")
    return Path(path)


def check_target(path: Path) -> None:
    """Refuse a path that a model cannot be saved to, before any work is done."""
    check_not_data(path)
    check_not_map(path)
    if form_of(path):
        # Such a name may as well be that of a model's config.json or tokenizer.json.
        is_taken = os.path.isfile(path) and path.stat().st_size
        if is_taken and not (holds_binary_model(path) or holds_model_in_form(path)):
            raise Error(f"cannot write {path}: it holds something other than a model")
    elif path.suffix.lower() not in MODEL_SUFFIXES and not holds_binary_model(path):
        raise Error(f"cannot write {path}: a model's name ends in .onnx, .onnxtxt or .onnxsrc")
    if not os.path.isdir(folder := beside(path)):
        raise Error(f"cannot write {path}: the folder {folder} does not exist")


def write_model(graph: Graph, path: Path, **options: Any) -> list[str]:
    """Save, and return what the user should know about the other files that this wrote."""
    return write_together(lambda writing: stage_model(graph, path, writing, **options))


def stage_model(
    graph: Graph,
    path: Path,
    writing: AtomicWrite,
    *,
    inline: Inline = None,
    external_data: bool | None = None,
    canonical: bool = False,
    layered: bool | None = None,
    converts: bool = False,
) -> list[str]:
    """Stage a model's files, itself last, and return what the user should know of the others.

    Data that the model does not use is left out of the files that are written. Only a map keeps
    it, to give the same bytes back: if this `converts` to such a text, or that text is unchanged.
    """
    check_target(path)
    marking = Marking(path, _without_weights)
    if layered and (is_source_path(path) or not is_text(path)):
        raise Error(f"cannot write {path} layered: that is a form of text, NAME.onnxtxt")
    whole = _is_as_its_map_has_it(graph)
    if not is_text(path):
        return stage_binary(graph, path, writing, external_data, marking, whole)
    staging = TextStaging(path, writing, marking, inline, canonical)
    if is_source_path(path) or (layered is None and _is_source_by_its_line(graph)):
        staging.source(graph, external_data, whole or converts)
    elif is_layered(graph) if layered is None else layered:
        staging.layered(graph, external_data, whole or converts)
    else:
        staging.flat(graph, external_data, whole)
    return staging.said


def _is_as_its_map_has_it(graph: Graph) -> bool:
    stored = graph.stored_as
    return (
        isinstance(stored, Stored | StoredSource)
        and any(constant.data.external for constant in all_constants(graph))
        and stored.flat == binary.fingerprint(graph)
    )


def _is_source_by_its_line(graph: Graph) -> bool:
    """Whether it was read from a source text under another extension, which it may keep."""
    stored = stored_source(graph)
    return stored is not None and Path(stored.document.name).suffix.lower() in STANDARD_SUFFIXES


def format_file(path: Path, write: bool) -> bool:
    """Return whether a text departs from the canonical layout, and with `write`, mend that."""
    if not is_text(path):
        raise Error(f"cannot format {path}: it is not a .onnxtxt or .onnxsrc file")
    document, graph = read_text(path), None
    if is_source_text(document):
        from textir.source.formatting import formatted_source

        printed = Printed(formatted_source(document), {})
    else:
        folder = DataFolder(path)
        graph = read_document(
            document, folder_weights(folder), folder.resolve, allow_absent_weights
        )
        printed = formatted(graph)

    def stage(writing: AtomicWrite) -> None:
        staged = writing.stage(path, [printed.text.encode()])
        if graph is not None:
            confirm_text(staged, printed, graph, path)

    differs = printed.text != document.text or document.encoding != printed.encoding
    if differs and write:
        write_together(stage)
    return differs
