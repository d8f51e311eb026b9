"""Texts that may say the merge of three source texts."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from textir.git.three_way import merge_lines, plain_lines
from textir.grammar.display.line_diff import common
from textir.grammar.document import BOM, Mistake
from textir.grammar.literals import STRING
from textir.grammar.source.places import labels_of, written_as
from textir.grammar.writing.lines import Line
from textir.ir.graph import Graph
from textir.ir.walk import all_nodes
from textir.source.keeping import with_changes
from textir.source.reading import code_of, stored_source
from textir.source.text import Source
from textir.source.units import GRAPH, HEADER, TABLE, Block, Unit, units_of

#: A remark is one word, and ends where a person's comment starts.
_WORD = re.compile(rf"#=[^#]*|#.*|{STRING}|[\w.]+|\s+|.")
_RANGE = re.compile(rf"({STRING})|\d+\.\.\d+")
_CALL = re.compile(r"[^=]*=(\w+)(?:<[^<>]*>)?\([^()]*\)")


def _words(line: str) -> list[Line]:
    words = list(map(Line, _WORD.findall(line)))
    for word in words:
        word.role = word.name = word.note = ""
        word.kind = "value" if word.startswith("#=") else ""  # of two remarks, ours will do
    return words


def _by_words(base: str, ours: str, theirs: str) -> str | None:
    """A statement is many nodes, so two edits of one line need not meet."""
    words, conflicts = merge_lines(*map(_words, (base, ours, theirs)))
    return None if conflicts else "".join(words)


def joined_source(texts: Sequence[str]) -> str | None:
    """Return the three texts joined as they are written, if no two edits meet."""
    base, ours, theirs = map(plain_lines, texts)
    lines, conflicts = merge_lines(base, ours, theirs, settle=_by_words)
    return None if conflicts else "\n".join(lines)


def _without_ends(code: str) -> str:
    return _RANGE.sub(lambda found: found[1] or "..", code)


def _flattened(unit: Unit) -> Iterator[str]:
    for part in unit.parts:
        if isinstance(part, Block):
            yield from (code for inner in part.units for code in _flattened(inner))
        else:
            yield _without_ends(code_of(part))


class _Recountable:
    """A text's statements without the ends of their ranges, and the lines of its table."""

    def __init__(self, text: str) -> None:
        units = {unit.key: unit for unit in units_of(text).units}
        table = units.pop(TABLE).parts if TABLE in units else []
        self.rows = {row.code for part in table if isinstance(part, Block) for row in part.units}
        self.code = {key: [*_flattened(unit)] for key, unit in units.items()}

    def changed(self, base: _Recountable) -> set[Hashable]:
        return {key for key in self.code | base.code if self.code.get(key) != base.code.get(key)}

    def only_adds_calls(self, base: _Recountable) -> bool:
        for key in self.changed(base):
            old, new = base.code.get(key, []), self.code.get(key, [])
            kept = {at for _, at in common(old, new)}
            calls = (_CALL.fullmatch(code) for at, code in enumerate(new) if at not in kept)
            if len(kept) < len(old) or not all(call and call[1] in base.code for call in calls):
                return False
        return True


def _serves_each_call(base: _Recountable, counted: _Recountable, edited: _Recountable) -> bool:
    # A new layer's weights would have to follow an edit of the others'.
    has_same_weights = edited.rows == base.rows
    is_longer = {*map(_without_ends, counted.rows)} >= {*map(_without_ends, base.rows)}
    is_shorter = {*map(_without_ends, counted.rows)} <= {*map(_without_ends, base.rows)}
    if not (counted.rows <= base.rows or (has_same_weights and (is_longer or is_shorter))):
        return False
    if not (callers := counted.changed(base)):
        return True
    # Outside a loop, a new call would lack what an edit did around the other calls.
    edits = edited.changed(base)
    return (
        len(edits) == 1
        and edits.isdisjoint({HEADER, GRAPH, *callers})
        and counted.only_adds_calls(base)
    )


def only_recounts(texts: Sequence[str]) -> bool:
    """Whether one side only changed how often layers are called, so the other's edit serves all."""
    base, ours, theirs = map(_Recountable, texts)
    return _serves_each_call(base, ours, theirs) or _serves_each_call(base, theirs, ours)


def _join_layers(model: Graph) -> None:
    """A node that the other text brought into a layer is new there, and no call of its own."""
    stored = stored_source(model)
    written = {node: origin for node in all_nodes(model) if (origin := written_as(node))}
    ours = {node for node in written if stored and written[node].document is stored.document}
    layers = {tuple(labels_of(written[node].site)) for node in ours}
    for node in written.keys() - ours:
        if tuple(labels_of(written[node].site)) in layers:
            node.origin = None


def source_drafts(merged: Graph, graphs: Sequence[Graph], texts: Sequence[str]) -> Iterator[str]:
    """Yield first those that keep the most of what both sides wrote."""
    if joined := joined_source(texts):
        yield joined
    base, ours, theirs = (text.removeprefix(BOM).replace("\r\n", "\n") for text in texts)
    with suppress(Mistake):
        yield with_changes(ours, base, theirs)
        yield with_changes(theirs, base, ours)
    model = merged.copy()
    model.layout, model.stored_as = None, stored_source(graphs[1]) or stored_source(graphs[2])
    _join_layers(model)
    yield Source(model).confirmed().print().text
