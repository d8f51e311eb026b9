"""The open model as a text to be edited, and the way back from that text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from textir.analysis.layers.layer import Layer
from textir.analysis.selection import Found, Index, nodes_of
from textir.checking.files import Reading
from textir.checking.model import newly, quick_problems
from textir.diagnostics import Diagnostic
from textir.errors import Error, plural, quoted
from textir.files import map_path
from textir.grammar.document import Document, Mistake
from textir.grammar.text import Printed, print_model, read_document
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.walk import all_constants, all_nodes
from textir.layered.comments import comments_in
from textir.layered.placement import CallSite, calls_around, placement_of
from textir.layered.plan import EDITION
from textir.layered.text import Layered, external_blobs, flatten, is_layered
from textir.passes.declarations import follow_text_edit
from textir.passes.reaching import unshared_nodes
from textir.repl.kept_form import counterparts, keep_form
from textir.repl.patches import apply_patch, as_command, edition_of
from textir.repl.session import Session, State
from textir.repl.source_diff import ChangedLines
from textir.source.reading import stored_source
from textir.source.text import Source
from textir.storage.atomic import AtomicWrite, write_together
from textir.storage.binary import fingerprint
from textir.storage.external import DataFolder
from textir.storage.reader import Entries
from textir.storage.weights import folder_weights, stage_weights


class EditedText(NamedTuple):
    """An edited text, read as it stands, and the model that it gives."""

    written: Graph
    model: Graph


class Draft:
    """The flat text. Its tensors are found where the open model has them, so none is copied."""

    suffix = ".onnxtxt"

    def __init__(self, session: Session, state: State | None = None) -> None:
        assert session.path
        self._session, self._state = session, state or session.state
        self._folder = DataFolder(session.path)
        self._beside = folder_weights(self._folder)
        self._external = external_blobs(self._state.graph)

    @cached_property
    def printed(self) -> Printed:
        return print_model(self._state.graph)

    @cached_property
    def _written(self) -> Graph:
        """The unedited text as it stands, whose items know their lines."""
        return self._read(Document(self.printed.text))

    def _weight(self, digest: str) -> Blob:
        return self.printed.weights.get(digest) or self._beside(digest)

    def _external_blob(self, entries: Entries, size: int) -> Blob:
        return self._external.get(entries) or self._folder.resolve(entries, size)

    def _read(self, document: Document) -> Graph:
        return read_document(document, self._weight, self._external_blob)

    def _model(self, written: Graph) -> Graph:
        """Return the model of a text, with the declared types that the edit outdated restated."""
        follow_text_edit(self._state.workspace.known, written)
        if is_layered(self._state.graph) and not is_layered(written):
            keep_form(written, self._state.graph)
        return written

    def line_of(self, name: str | None) -> int | None:
        """Return where to open: at what NAME means, or else at the graph's body."""
        wanted, is_node = None, True
        if name is not None:
            found = self._found(name)
            node, is_node = found.node, found.node is not None
            wanted = node.outputs[0].name if node and node.outputs else found.item.name
        for number, line in enumerate(self._state.lines, 1):
            if wanted in (None, line.name) and (line.role == "node") == is_node:
                return number
        return None

    def _found(self, name: str) -> Found:
        if layers := self._layers_named(name):
            found = nodes_of(layers[:1])
            return next((f for f in found if f.node and f.node.op != "Constant"), found[0])
        return self._state.index.one(name)

    def _layers_named(self, name: str) -> list[Layer]:
        return self._state.index.layers_named(name)

    def read(self, document: Document) -> EditedText:
        written = self._read(document)
        try:
            return EditedText(written, self._model(written))
        except Mistake as mistake:
            raise document.error(mistake.diagnostic) from None

    def review(self, document: Document, force: bool) -> tuple[EditedText | None, list[Diagnostic]]:
        """Like `read`, but collect its mistakes, warnings and, without `force`, new problems."""
        reading = Reading.of(document, self._weight, self._external_blob)
        edited, problems = None, []
        try:
            if reading.graph and self._is_whole_enough(reading):
                edited = EditedText(reading.graph, self._model(reading.graph))
                problems = [] if force else self._problems(edited)
        except Mistake as mistake:
            reading.errors.append(mistake.diagnostic)
        return edited, reading.diagnostics(problems)

    def _is_whole_enough(self, reading: Reading) -> bool:
        return True

    def _problems(self, edited: EditedText) -> list[Diagnostic]:
        return State(edited.model).problems_beyond(self._state)

    def take(self, edited: EditedText, command: str | None = None) -> None:
        """Go on with an edited text. One that a `command` made has not been checked yet."""
        recorded = command or as_command(self._written, edited.written)
        if stored_source(self._state.graph) and not is_layered(edited.model):
            keep_form(edited.model, self._state.graph)
        self._session.accept(State(edited.model, recorded), risky=command is not None)

    def patched(self, patch: str) -> Document:
        text = apply_patch(self._written, patch)
        return Document(text, "the patched text", self.printed.encoding)

    def patch(self, patch: str) -> None:
        self.take(self.read(self.patched(patch)), self._session.statement)

    def patch_to(self, other: Draft) -> str:
        """Return the command that makes another version of this one."""
        return as_command(self._written, other._written)

    def keep(self, path: Path) -> None:
        """Put beside an edited text what it takes to make a model of it later."""


class MappedDraft(Draft):
    """A text whose map is in memory. If `name` means layers, they are written apart."""

    form: Layered | Source

    def __init__(self, session: Session, name: str | None, unshares: bool = True) -> None:
        super().__init__(session)
        self._layers = self._state.index.layers_named(name) if name is not None else []
        self._apart, self._notes = name if self._layers else None, list[Diagnostic]()
        if self._layers and self._state.graph.functions and unshares:
            self._unshare()

    @cached_property
    def printed(self) -> Printed:
        return self.form.print()

    def _unshare(self) -> None:
        """Start from a model in which no other call runs the functions that the layers lie in."""
        old, graph, notes = self._state.index, self._state.graph.copy(), list[Diagnostic]()
        index = Index(graph)
        unshared_nodes(index, self._layers_in(index, old), notes.append)
        if len(graph.functions) == len(old.graph.functions):
            return
        self._state, self._notes = State(self._with_own_lines(graph)), notes
        self._layers = self._layers_in(self._state.index, old)

    def _with_own_lines(self, graph: Graph) -> Graph:
        return graph

    def _layers_in(self, copy: Index, original: Index) -> list[Layer]:
        """They go by their places, since a name may mention a function that has been copied."""
        twins = dict(zip(original.tree.root.walk(), copy.tree.root.walk(), strict=True))
        return [twins[layer] for layer in self._layers]

    def _layers_named(self, name: str) -> list[Layer]:
        return self._layers

    def _accept(
        self,
        new: State,
        is_checked: bool,
        typed: Collection[str],
        views: list[ChangedLines] | None = None,
    ) -> None:
        """`typed` are the new comments that the model's own form may have no place for."""
        for remark in self._notes:
            self._session.remark(remark)
        self._session.accept(new, not is_checked, views)
        kept = "\n".join(new.lines) if typed else ""
        for comment in sorted(comment for comment in typed if comment not in kept):
            self._session.console.warn(f"the flat model has no place for {quoted(comment)}")

    def keep(self, path: Path) -> None:
        saved = {id(c.data.blob) for c in all_constants(self._session.saved.graph)}
        weights = {k: blob for k, blob in self.printed.weights.items() if id(blob) not in saved}

        def stage(writing: AtomicWrite) -> None:
            stage_weights(weights | self.form.weights, path.parent, writing)
            writing.stage_other(map_path(path), self.form.map or b"")

        write_together(stage)


class LayeredDraft(MappedDraft):
    """The layered text."""

    form: Layered

    def __init__(self, session: Session, name: str | None = None, edition: int = EDITION) -> None:
        super().__init__(session, name, unshares=edition > 1)
        apart = [place for layer in self._layers for place in self._place(layer, edition)]
        self.form = Layered(self._state.graph, apart, edition).confirmed()

    def _place(self, layer: Layer, edition: int) -> Sequence[str | CallSite]:
        """The layers of a stored text are its calls."""
        if is_layered(self._state.graph):
            return _sites_around(layer.nodes(), self._state.graph)[0][-1:]
        return [layer.path if edition > 1 else ".".join(layer.plain)]

    def _with_own_lines(self, graph: Graph) -> Graph:
        if is_layered(graph):  # a copy needs lines of its own, since those tell its layers
            self.form = Layered(graph).confirmed()
            graph = self._unedited
            del self.printed, self._written, self._unedited
        return graph

    def outcome(self, patch: str) -> bytes | None:
        """Return the fingerprint of the patched model, if the patch applies."""
        with suppress(Error):
            return fingerprint(self.read(self.patched(patch)).model)
        return None

    @cached_property
    def _unedited(self) -> Graph:
        return self._model(self._written)

    def _model(self, written: Graph) -> Graph:
        if not written.layout or written.layout.layers_domain != self.form.domain:
            first = self.printed.text.removeprefix("\ufeff").splitlines()[0]
            raise Mistake(f"this layered text must start with the line {quoted(first)}", 0)
        return flatten(written, self.form.map, self._weight, self._external)

    def line_of(self, name: str | None) -> int | None:
        places = [node.origin for node in self._written.nodes[:1]]
        if name is not None:
            places[:0] = self._places_of(name)
        place = next(filter(None, places), None)
        return Document(self.printed.text).place(place.start)[0] if place else None

    def _places_of(self, name: str) -> list[Origin | None]:
        """The best first. An input or a literal has no line of its own, but its readers do."""
        twins, found = counterparts(self._state.graph, self._unedited), self._found(name)
        items = [found.node or found.item, *(r for value in found.values for r in value.readers)]
        places: list[Origin | None] = [placement_of(twins.get(item)) for item in items]
        if self._apart:
            nodes = self._layers[0].nodes()
            sites, is_whole = _sites_around([twins[n] for n in nodes if n in twins], self._unedited)
            body = sites[-1].function.nodes if is_whole else []
            places[:0] = [node.origin for node in body if node.op != "Constant"]
        return places

    def _is_whole_enough(self, reading: Reading) -> bool:
        return not (reading.broken or reading.errors)  # what is missing is missed in every layer

    def _problems(self, edited: EditedText) -> list[Diagnostic]:
        # Names are checked as the text has them. Only types need each layer on its own.
        if found := newly(quick_problems(edited.written)):
            found = newly(found, quick_problems(self._written))
        return found or _once_a_line(super()._problems(edited))

    def take(self, edited: EditedText, command: str | None = None) -> None:
        (written, graph), old = edited, self._state.graph
        assert written.layout
        typed = comments_in(written.layout.document.text) - comments_in(self.printed.text)
        if not is_layered(old):
            has_comments = typed or (old.layout and old.layout.has_comments)
            keep_form(graph, old, self._unedited if has_comments else None)
        new = State(graph, command or as_command(self._written, written, self._apart))
        self._accept(new, command is None, () if is_layered(old) else typed)


def patch_layered(session: Session, name: str | None, patch: str) -> None:
    """A patch that names no edition was saved with the first, or else typed for today's."""
    edition = edition_of(patch)
    draft = LayeredDraft(session, name, edition or 1)
    current = draft if edition else LayeredDraft(session, name)
    if current.printed.text == draft.printed.text:
        current.patch(patch)
        return
    try:
        document = draft.patched(patch)
    except Error:
        current.patch(patch)
        return
    edited = draft.read(document)
    is_ambiguous = current.outcome(patch) not in (None, fingerprint(edited.model))
    draft.take(edited, session.statement)
    if is_ambiguous:
        session.console.warn(
            "this patch was applied to edition 1 of the layered text, and would do otherwise in"
            f' the text that `edit` opens; start it with "edition 1" or "edition {EDITION}"'
        )


def _sites_around(nodes: Collection[Node], graph: Graph) -> tuple[list[CallSite], bool]:
    """Return the calls down to the largest that is all among `nodes`, and True; or those around."""
    chains = [calls_around(node) for node in nodes if placement_of(node) and node.op != "Constant"]
    sizes = Counter(
        s for node in all_nodes(graph) if node.op != "Constant" for s in calls_around(node)
    )
    ours = Counter(site for chain in chains for site in chain)
    whole = [site for site, size in ours.items() if size == sizes[site]]
    largest = max(whole, key=ours.__getitem__, default=None)
    if largest is None:
        return [site for site, size in ours.items() if size == len(chains)], False
    chain = next(chain for chain in chains if largest in chain)
    return chain[: chain.index(largest) + 1], True


def _once_a_line(problems: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Return the problems of flat nodes as those of the text's lines, under the text's names."""
    groups: dict[object, list[Diagnostic]] = {}
    for problem in problems:
        placement = placement_of(problem.subject) if isinstance(problem.subject, Node) else None
        groups.setdefault(placement.item if placement else problem, []).append(problem)
    found = []
    for item, (first, *others) in groups.items():
        if not isinstance(item, Node):
            found.append(first)
            continue
        message, node = first.message, first.subject
        for flat, written in (
            *zip(node.inputs, item.inputs, strict=False),
            *zip(node.outputs, item.outputs, strict=False),
        ):
            message = message.replace(quoted(flat.name), quoted(written.name))
        if sites := calls_around(node):
            more = len({problem.subject for problem in others} - {node})
            rest = f" and {plural(more, 'other layer')}" if more else ""
            message += f" (in {'.'.join(site.label for site in sites)}{rest})"
        found.append(Diagnostic(first.rule, message, item, first.part, first.severity))
    return found
