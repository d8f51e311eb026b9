"""Merging texts. The structure decides what is computed; the lines keep comments and layout."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from textir.checking.model import new_problems
from textir.errors import Error
from textir.files import allow_absent_weights, read_model_text
from textir.git.merge_source import joined_source, only_recounts, source_drafts
from textir.git.three_way import merge_lines, plain_lines
from textir.grammar.display.line_diff import align
from textir.grammar.document import BOM, Document
from textir.grammar.format_line import with_stale_types
from textir.grammar.text import print_model, print_packed
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.layered.comments import comments_in
from textir.layered.text import Layered, Stored, is_layered
from textir.merging.merge import Merge, computes_alike, merge_by_structure
from textir.merging.picking import pick
from textir.source.reading import stored_source
from textir.source.text import Source
from textir.storage.weights import MissingWeight

_WHOLE_LINE_COMMENT = re.compile(r"\s*(#|//)")


def _by_digest(digest: str) -> Blob:
    raise MissingWeight("git hands over no weights")


def read(document: Document) -> Graph:
    """A map is not needed, since it cannot change what a model computes."""
    return read_model_text(document, _by_digest, None, allow_absent_weights)


def _stored(graphs: Sequence[Graph]) -> Merge | None:
    """Merge layered texts as they are written, with each kind of layer as one function."""
    forms = [graph.stored_as for graph in graphs]
    if all(isinstance(form, Stored) for form in forms):
        return merge_by_structure(*(form.graph for form in forms))  # type: ignore[attr-defined]
    return None


def _printed(graph: Graph, graphs: Sequence[Graph]) -> str:
    assert graph.layout
    if not (domain := graph.layout.layers_domain):
        return print_model(graph).text
    text = (Layered(graph).print() if graph.stored_as else print_packed(graph, domain)).text
    has_stale_types = pick(*(bool(g.layout and g.layout.stale_types) for g in graphs))
    return with_stale_types(text) if has_stale_types else text


def merge_texts(graphs: Sequence[Graph]) -> Merge:
    result = merge_by_structure(*graphs)
    if result.graph and is_layered(graphs[0]) == is_layered(graphs[1]) != is_layered(graphs[2]):
        in_their_form = merge_by_structure(graphs[0], graphs[2], graphs[1])
        result.graph = in_their_form.graph or result.graph
    # A change to a layer's function holds for all of its calls, and so for a new one.
    is_about_copies = {conflict.kind for conflict in result.conflicts} == {"copy"}
    if is_about_copies and (stored := _stored(graphs)) and stored.graph:
        result.graph, result.conflicts = read(Document(_printed(stored.graph, graphs))), []
    elif result.conflicts and (graph := _as_written(graphs)):
        result.graph, result.conflicts = graph, []
    return result


def _as_written(graphs: Sequence[Graph]) -> Graph | None:
    """Return the model of three source texts, if one side only changed how many layers it has."""
    documents = [stored.document for stored in map(stored_source, graphs) if stored]
    texts = [document.text for document in documents]
    if len(texts) == len(graphs) and only_recounts(texts) and (text := joined_source(texts)):
        with suppress(Error):
            graph = read(Document(text, documents[1].name))
            return None if _has_new_problems(graph, *graphs[1:]) else graph
    return None


def _has_new_problems(graph: Graph, *others: Graph) -> bool:
    return any(problem.rule != "data" for problem in new_problems(graph, *others))


def _says(found: Graph, wanted: Graph) -> bool:
    """A source text leaves the nodes of its sizes, and which literals are shared, to textir."""
    if computes_alike(wanted, found):
        return True
    if not stored_source(found):
        return False
    afresh = (Source(graph, canonical=True).confirmed().print() for graph in (wanted, found))
    return computes_alike(*(read(Document(printed.text)) for printed in afresh))


def _drafts(merged: Graph, graphs: Sequence[Graph], texts: Sequence[str]) -> Iterator[str]:
    """Yield texts that may say `merged`, first those that keep the most of both sides' form."""
    if any(map(stored_source, graphs[1:])):
        yield from source_drafts(merged, graphs, texts)
        return
    lines, conflicts = merge_lines(*map(plain_lines, texts))
    if not conflicts:
        yield "\n".join(lines)
    if (stored := _stored(graphs)) and stored.graph:
        yield _printed(stored.graph, graphs)
    yield _printed(merged, graphs)


def merged_text(merged: Graph, graphs: Sequence[Graph], documents: Sequence[Document]) -> bytes:
    """Return the file's content. It has been read back, and found to be `merged`."""
    texts = [document.text for document in documents]
    # A text is read without its data, so the model must be too, for the two to be compared.
    has_data = any(constant.data.external for constant in all_constants(merged))
    wanted = read(Document(print_model(merged).text)) if has_data else merged
    newline = pick(*(d.newline for d in documents))
    mark, encoding = pick(*((BOM * d.text.startswith(BOM), d.encoding) for d in documents))
    for draft in _drafts(merged, graphs, texts):
        text = newline.join(_with_comments(draft, texts))
        with suppress(Error):
            found = read(Document(text, documents[1].name))
            if _says(found, wanted) and not _has_new_problems(found, wanted):
                return (mark + text).encode(encoding)
    raise Error("the merged text would not read back as the merged model")


def _comments_of_line(line: str) -> set[str]:
    """One line does not tell whether its `//` divides."""
    return comments_in(line) | comments_in(
        line.replace("//", "/", line.partition("#")[0].count("//"))
    )


def _with_comments(draft: str, texts: Sequence[str]) -> list[str]:
    """Return a draft's lines with the comments that it lacks, and without those deleted."""
    base, ours, theirs = map(comments_in, texts)
    deleted = base - (ours & theirs)
    # Two comments at the end of one line have become one.
    present = {part.strip() for c in comments_in(draft) for part in (c, *c.split("  #"))}
    lines, missing = plain_lines(draft), (ours | theirs) - deleted - present
    above: dict[int, list[str]] = {}
    for side in map(plain_lines, texts[1:] if missing else ()):
        place = 0
        for old, new, _ in align(side, lines):
            found = _comments_of_line(side[old]) & missing if old is not None else set()
            place = max(new if new is not None else place, lines[0].startswith("#: textir"))
            for comment in found:
                assert old is not None
                indent = side[old][: len(side[old]) - len(side[old].lstrip())]
                is_whole = _WHOLE_LINE_COMMENT.match(side[old])
                above.setdefault(place, []).append(
                    side[old] if is_whole else f"{indent}# {comment}"
                )
            missing -= found
            place += new is not None and place == new
    result: list[str] = []
    for place, line in enumerate([*lines, None]):
        result += above.get(place, ())
        is_deleted = line and _WHOLE_LINE_COMMENT.match(line) and comments_in(line) & deleted
        if line is not None and not is_deleted:
            result.append(line)
    return result
