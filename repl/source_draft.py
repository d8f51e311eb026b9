"""The open model as a source text to be edited, and the way back from that text."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from textir.analysis.keyed import grouped
from textir.checking.source import CheckedSource, check_source
from textir.diagnostics import Diagnostic
from textir.errors import Error, quoted
from textir.grammar.document import Document, Mistake
from textir.grammar.format_line import find_format_line, spell_source_line
from textir.grammar.reading.interpreter import MISSING_WEIGHT
from textir.grammar.source.places import LayerCall, labels_of, written_as
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes
from textir.layered.comments import comments_in
from textir.merging.merge import computes_alike
from textir.repl.drafts import EditedText, MappedDraft
from textir.repl.kept_form import counterparts, keep_form
from textir.repl.patches import EDITION_LINE, edition_of, read_lines, spell_patch
from textir.repl.script import as_word
from textir.repl.session import Session, State
from textir.repl.source_copies import without_unchanged_copies
from textir.repl.source_diff import ChangedLines, together
from textir.repl.source_guards import Callers
from textir.repl.source_passages import statements_by_function
from textir.repl.source_patches import record_changes, replay_changes
from textir.source.reading import apply_map, expand, stored_source
from textir.source.text import EDITION, Source
from textir.source.units import units_of
from textir.storage.guard import SOURCE_SUFFIX


class SourceDraft(MappedDraft):
    """The source text. If it `is_kept`, the model goes on as this text, with its comments."""

    form: Source
    suffix = SOURCE_SUFFIX

    def __init__(self, session: Session, name: str | None = None, is_kept: bool = False) -> None:
        super().__init__(session, name)
        self._is_kept = is_kept or stored_source(self._state.graph) is not None
        self.form = Source(self._state.graph, self._paths()).confirmed()

    def _paths(self) -> list[str]:
        """The layers of a stored text are its calls, and go by their labels."""
        if not stored_source(self._state.graph):
            return [layer.path for layer in self._layers]
        chains = (_calls_around(layer.nodes(), self._state.graph)[0] for layer in self._layers)
        return [".".join(call.label for call in chain) for chain in chains if chain]

    def _weight(self, digest: str) -> Blob:
        return self.form.weights.get(digest) or super()._weight(digest)

    def _check_format(self, document: Document) -> None:
        """Under another format's line, a stored text would no longer be read as source."""
        if (line := find_format_line(document.text)) and not line.is_source:
            first = quoted(spell_source_line(line.habits))
            raise Mistake(f"this source text must start with the line {first}", line.start)

    def read(self, document: Document) -> EditedText:
        try:
            self._check_format(document)
            expansion = expand(document, self._weight, self._external_blob)
            model = apply_map(expansion, self.form.map, self._weight, self._external)
        except Mistake as mistake:
            raise document.error(mistake.diagnostic) from None
        return EditedText(model, model)

    def _checked(self, document: Document) -> CheckedSource:
        return check_source(
            document, self._weight, self._external_blob, self.form.map, self._external
        )

    def review(self, document: Document, force: bool) -> tuple[EditedText | None, list[Diagnostic]]:
        try:
            self._check_format(document)
        except Mistake as mistake:
            return None, [mistake.diagnostic]
        model, found = self._checked(document)
        errors = [problem for problem in found if problem.severity == "error"]
        if model is None or any(error.rule in (MISSING_WEIGHT, "weight") for error in errors):
            return None, found
        if errors and not force and State(model).problems_beyond(self._state):
            known = {problem.message for problem in self._checked(Document(self.printed.text))[1]}
            return None, [error for error in errors if error.message not in known] or errors
        return EditedText(model, model), [p for p in found if p.severity != "error"]

    @cached_property
    def _unedited(self) -> Graph:
        return self.read(Document(self.printed.text)).model

    def line_of(self, name: str | None) -> int | None:
        document = Document(self.printed.text)
        start = self._start_of(name) if name is not None else None
        if start is None:
            graph = units_of(document.text).units[1]
            body = graph.parts[1]
            start = graph.start if isinstance(body, str) or not body.units else body.units[0].start
        return document.place(start)[0]

    def _start_of(self, name: str) -> int | None:
        """An input, a literal or a size has no statement of its own, but what reads it does."""
        found = self._found(name)
        twins = counterparts(self._state.graph, self._unedited)
        if self._layers:
            nodes = [twins[node] for node in self._layers[0].nodes() if node in twins]
            calls, is_whole = _calls_around(nodes, self._unedited)
            if is_whole:
                return int(calls[-1].function.body.items[0].start)
        items = [found.node or found.item, *(r for value in found.values for r in value.readers)]
        seen = set(items)
        for item in items:  # which grows
            if (twin := twins.get(item)) is not None and twin.origin:
                return int(twin.origin.start)
            readers = (r for t in getattr(item, "outputs", ()) for r in getattr(t, "readers", ()))
            later = [reader for reader in readers if reader not in seen]
            seen.update(later)
            items += later
        return None

    def take(self, edited: EditedText, command: str | None = None) -> None:
        graph, old = edited.model, self.printed.text
        stored = stored_source(graph)
        assert stored
        new, comments = stored.document.text, set[str]()
        changes = _typed_changes(old, new, graph)
        if self._apart and (former := stored_source(self._state.graph)):
            text = without_unchanged_copies(new, former.document.text, old)
            with suppress(Error):
                tidy = self.read(Document(text, encoding=stored.document.encoding)).model
                graph = tidy if computes_alike(graph, tidy) else graph
        if not self._is_kept:
            comments = comments_in(new) - comments_in(old)
            keep_form(graph, self._state.graph)
        state = State(graph, command or self._as_command(new))
        self._accept(state, command is None, comments, changes)

    def _callers(self) -> Callers:
        labelled = (call for call in _calls_in(self._unedited) if call.label)
        by_path = grouped(labelled, lambda call: ".".join(labels_of(call)))
        return {path: {call.kind for call in calls} for path, calls in by_path.items()}

    def _as_command(self, text: str) -> str:
        options = ["--source", *([as_word(self._apart)] if self._apart else [])]
        lines = record_changes(self.printed.text, text, self._callers)
        return spell_patch(options, [f"{EDITION_LINE}{EDITION}", *lines])

    def patched(self, patch: str) -> Document:
        edition_of(patch, EDITION)
        lines = [line for line in read_lines(patch) if not line.startswith(EDITION_LINE)]
        text = replay_changes(self.printed.text, lines, self._callers)
        return Document(text, "the patched text", self.printed.encoding)


def patch_source(session: Session, name: str | None, patch: str) -> None:
    draft = SourceDraft(session, name)
    if not draft.form.is_sugared:
        raise Error("the patch does not apply: only the flat text can say this model")
    draft.patch(patch)


def _calls_in(model: Graph) -> Iterable[LayerCall]:
    sites = dict.fromkeys(written.site for n in all_nodes(model) if (written := written_as(n)))
    return dict.fromkeys(call for site in sites if site for call in site.chain())


def _typed_changes(old: str, new: str, model: Graph) -> list[ChangedLines]:
    """Return what was typed in each function, with the layers that `model` has of it."""
    paths = grouped(_calls_in(model), lambda call: call.kind)
    before, after = statements_by_function(old), statements_by_function(new)
    return together(
        ChangedLines.of(
            name,
            [".".join(labels_of(call)) for call in paths.get(name, ())],
            before.get(name, ()),
            after.get(name, ()),
        )
        for name in before | after
    )


def _calls_around(nodes: Iterable[Node], graph: Graph) -> tuple[list[LayerCall], bool]:
    """Return the calls down to the largest that is all among `nodes`, and True; or those around."""

    def by_call(listed: Iterable[Node]) -> dict[LayerCall, list[Node]]:
        sites = ((node, written.site) for node in listed if (written := written_as(node)))
        pairs = [(call, node) for node, site in sites if site for call in site.chain()]
        return {
            call: [node for _, node in own]
            for call, own in grouped(pairs, lambda pair: pair[0]).items()
        }

    nodes = [node for node in nodes if written_as(node)]
    ours, everything = by_call(nodes), by_call(all_nodes(graph))
    whole = [call for call, own in ours.items() if len(own) == len(everything[call])]
    if whole:
        return max(whole, key=lambda call: len(ours[call])).chain(), True
    return [call for call, own in ours.items() if len(own) == len(nodes)], False
