"""What the prompt shows of a step from one version to another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from textir.grammar.display.line_diff import LinePair, split_lines
from textir.grammar.display.sample import full_diff, sampled_diff, sampled_rows
from textir.grammar.display.terminal import Screen
from textir.grammar.writing.lines import Line
from textir.grammar.writing.live_text import Excerpts
from textir.ir.graph import Graph
from textir.ir.structure import LocalChange
from textir.layered.text import is_layered
from textir.repl.pairing import align_edit
from textir.repl.reading import text_in
from textir.repl.shared_options import TextForm
from textir.repl.source_diff import (
    ChangedLines,
    all_changes,
    changed_layers,
    changed_statements,
    changed_text,
    left_out,
    sampled_changes,
)
from textir.repl.workspace import Difference, State
from textir.source.reading import stored_source
from textir.source.stored_values import NoSugar

#: With more, planning the source text would hold up an edit's diff for many seconds.
_MOST_NODES = 20_000
#: Up to this size, a flat text without layers may well be one that its reader has written.
_MOST_BY_HAND = 200
_FEW_ROWS = 24


def rewording(old: State, new: State) -> list[ChangedLines]:
    """Return how the stored text differs, whose comments and names no flat line shows."""
    if old.workspace is new.workspace:
        return []
    texts = {state: _stored_text(state.graph) for state in (old, new)}
    if not any(texts.values()):
        return []
    return changed_text(*(split_lines(t or text_in(s.graph, "source")) for s, t in texts.items()))


def _stored_text(graph: Graph) -> str:
    stored = graph.layout if is_layered(graph) else stored_source(graph)
    return stored.document.text if stored else ""


def describe_step(old: State, new: State, difference: Difference, screen: Screen) -> list[str]:
    """The graph is at `new`. What the source text does not show is counted, or shown flat."""
    summary = screen.paint(difference.old.summary(difference.new), "bold")
    if difference.text.old == difference.text.new:
        return [summary, *sampled_changes(rewording(old, new), screen)]
    rows = align_edit(*difference.text)
    local = difference.local or _with_new_literals(old, new, rows, difference.text)
    changes: list[ChangedLines] = []
    sizes: set[str] = set()
    if _suits_source(old, new):
        changes, sizes = _local_changes(old, new, local) if local else _whole_changes(old, new)
    if not changes:
        return [summary, *sampled_diff(*difference.text, screen, rows)]
    shown = [summary, *sampled_changes(changes, screen)]
    if local:
        shown += _ends_and_weights(rows, difference.text, screen)
    return [*shown, *_counted(left_out(rows, *difference.text, sizes), screen)]


def _counted(counts: list[str], screen: Screen) -> Iterator[str]:
    if counts:
        yield screen.paint(f"… in the flat text, {', '.join(counts)}; see `diff --full`", "dim")


def whole_diff(old: State, new: State, form: TextForm, screen: Screen) -> Iterable[str]:
    """Return every changed line of one form of text; the flat one's, if that form has none."""
    changes: list[ChangedLines] = []
    sizes: set[str] = set()
    if form == "layered":
        changes = changed_text(*(split_lines(text_in(s.graph, form)) for s in (old, new)))
    elif form == "source":
        changes, sizes = _whole_changes(old, new)
    if not changes:
        return full_diff(old.lines, new.lines, screen)
    counts = left_out(align_edit(old.lines, new.lines), old.lines, new.lines, sizes)
    return chain(all_changes(changes, screen), _counted(counts, screen))


def _suits_source(old: State, new: State) -> bool:
    graph = new.graph
    if len(graph.nodes) > _MOST_NODES:
        return False
    is_flat_text = graph.layout is not None and not is_layered(graph)
    if is_flat_text and len(graph.nodes) <= _MOST_BY_HAND:
        return any(text and len(text.layers) > 1 for text in (old.source, new.source))
    return True


def _with_new_literals(
    old: State, new: State, rows: list[LinePair], text: Excerpts
) -> LocalChange | None:
    """Return the change of a few nodes that only its new weights keep from being local."""
    is_undone = old.parent is new
    record, changed = (old if is_undone else new).record, [row for row in rows if row.changed]
    if record is None or old.workspace is not new.workspace or len(changed) > _FEW_ROWS:
        return None
    for row in changed:
        line = _line_of(row, text)
        is_added = (row.new if is_undone else row.old) is None
        is_inner = line.role in ("node", "value_info") or line.strip() in ("<", ">")
        if not (is_added if line.kind == "weight" else is_inner):
            return None
    changes, structure = record.changes(), new.workspace.known.structure
    if not structure.is_sound or any(
        n.bodies() or n.graph not in (None, new.graph) for n in changes.nodes
    ):
        return None
    present = sorted(
        filter(structure.rank.__contains__, changes.nodes), key=structure.rank.__getitem__
    )
    return LocalChange(
        present, [n for n in changes.nodes if n not in structure.rank], [], changes.tensors
    )


def _line_of(row: LinePair, text: Excerpts) -> Line:
    return text.old[row.old or 0] if row.new is None else text.new[row.new]


def _whole_changes(old: State, new: State) -> tuple[list[ChangedLines], set[str]]:
    if new.typed and new.typed[0] is old:
        return new.typed[1], set()
    if old.typed and old.typed[0] is new:
        return [change.reversed() for change in old.typed[1]], set()
    if (before := old.source) and (after := new.source):
        return changed_layers(before.layers, after.layers), before.sizes | after.sizes
    return [], set()


def _local_changes(
    old: State, new: State, change: LocalChange
) -> tuple[list[ChangedLines], set[str]]:
    """Return the statements that differ, and the names of the size nodes among the changed."""
    workspace, (parent, child) = new.workspace, sorted((old, new), key=lambda state: state.depth)
    names = child.source_names = parent.source_names
    if names is None:
        return [], set()
    graph, facts = workspace.graph, workspace.known.facts
    touched = [*change.nodes, *change.removed]
    stored = (tensor for node in touched if node.op == "Constant" for tensor in node.outputs)
    touched += [writer for tensor in change.fields for writer in tensor.writers]
    touched += [reader for tensor in (*change.fields, *stored) for reader in tensor.readers]
    with workspace.visiting(old):
        former = {t.name: t for node in touched if node.graph is graph for t in node.outputs}
        before = names.statements_of(node for node in touched if node.graph is graph)
    names.admit(change.nodes, former)
    after = names.statements_of(node for node in (*touched, *before) if node.graph is graph)
    sizes = {t.name for node in touched if node in names.size_nodes for t in node.outputs}
    with suppress(NoSugar):
        later = names.spelled_afresh(after, graph, facts)
        with workspace.visiting(old):
            before = names.statements_of(n for n in (*before, *after) if n.graph is graph)
            earlier = names.spelled_afresh(before, graph, facts)
        return changed_statements(earlier, later), sizes
    return [], set()


def _ends_and_weights(rows: list[LinePair], text: Excerpts, screen: Screen) -> Iterator[str]:
    """These are in no statement, and read much the same in the flat text."""

    def is_wanted(row: LinePair) -> bool:
        line = _line_of(row, text)
        # A weight that comes or goes is seen in the statement that reads it.
        is_altered = line.kind == "weight" and None not in (row.old, row.new)
        return is_altered or line.role in ("input", "output")

    if wanted := [row for row in rows if row.changed and is_wanted(row)]:
        yield screen.paint("in the flat text", "type")
        yield from sampled_rows(wanted, *text, screen, _FEW_ROWS // 2)
