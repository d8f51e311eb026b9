"""From a source text and its map to the model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textir.diagnostics import Reporter
from textir.grammar.document import Document, stop_at
from textir.grammar.format_line import find_format_line
from textir.grammar.literals import STRING
from textir.grammar.source.places import written_as
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_nodes, bulk_allocation
from textir.layered.data_layout import restore_files
from textir.layered.source_map import SourceMap
from textir.layered.text import keep_in_place
from textir.source.stored_values import operand_mark
from textir.storage.binary import fingerprint
from textir.storage.reader import Entries, ExternalResolver
from textir.storage.weights import WeightResolver

if TYPE_CHECKING:
    from textir.grammar.source.expander import Parsed
    from textir.grammar.source.target import Expansion

_NO_CODE = re.compile(rf"({STRING})|#[^\r\n]*|[\s\ufeff]+")


@dataclass
class StoredSource:
    """The source text that a graph was read from, with its map and the weights of its table."""

    document: Document
    map: bytes | None
    weights: dict[str, Blob]
    flat: bytes  # the graph's fingerprint when it was read


def stored_source(graph: Graph) -> StoredSource | None:
    return graph.stored_as if isinstance(graph.stored_as, StoredSource) else None


def code_of(text: str) -> str:
    """Return a text without its spacing and its comments, which is what a map's seal covers."""
    return _NO_CODE.sub(lambda match: match[1] or "", text)


def expand(
    document: Document,
    weights: WeightResolver,
    external: ExternalResolver | None = None,
    report: Reporter = stop_at,
    parsed: Parsed | None = None,
) -> Expansion:
    """Return a text's nodes, before any map. A fault that stops the reading is a Mistake."""
    from textir.grammar.source.expander import Expander  # printing alone does not need lark
    from textir.passes.desugaring import type_literals

    with bulk_allocation():
        expansion = Expander(document, weights, external, report, parsed).expand()
        type_literals(expansion, report)
    return expansion


def apply_map(
    expansion: Expansion,
    map_content: bytes | None,
    weights: WeightResolver,
    in_place: Mapping[Entries, Blob] | None = None,
) -> Graph:
    """Return the model, for which the expansion is used up.

    With `in_place`, a weight stays in its data file if it is that blob, and else leaves the file.
    """
    from textir.source.restoring import restore

    document, graph = expansion.document, expansion.graph
    assert isinstance(document, Document)
    line = find_format_line(document.text)
    with bulk_allocation():
        source_map = SourceMap(map_content or b"", code_of(document.text))
        external = restore(expansion, source_map, bool(line and line.stale_types))
        if in_place is None:
            restore_files(external, source_map, weights)
        else:
            keep_in_place(external, in_place)
        for node in all_nodes(graph):
            if written := written_as(node):
                written.read_as = list(map(operand_mark, node.inputs))
                written.known_as = [node.op, *(tensor.name for tensor in node.outputs)]
        rows = (weight.data for weight in expansion.table.values())
        blobs = {data.blob.digest: data.blob for data in rows if data.inline is False and data.blob}
        graph.stored_as = StoredSource(document, map_content, blobs, fingerprint(graph))
    return graph


def read_source(
    document: Document,
    weights: WeightResolver,
    external: ExternalResolver | None = None,
    report: Reporter = stop_at,
    map_content: bytes | None = None,
) -> Graph:
    return apply_map(expand(document, weights, external, report), map_content, weights)
