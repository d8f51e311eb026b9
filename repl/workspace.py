"""An open model: one graph that edits change in place, its versions, and what is kept about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from textir.analysis.cache import AnalysisCache
from textir.analysis.selection import Index
from textir.analysis.sizes.facts import inferred_types
from textir.analysis.summary import Census, ModelSummary
from textir.checking.change import keeps_problems
from textir.checking.model import all_problems, newly
from textir.diagnostics import Diagnostic
from textir.grammar.text import remember_form
from textir.grammar.writing.lines import Line
from textir.grammar.writing.live_text import Excerpts, LiveText
from textir.ir.changes import Changes
from textir.ir.graph import Graph
from textir.ir.settling import settle
from textir.ir.structure import LocalChange
from textir.ir.tensor import Tensor
from textir.ir.transaction import Record, Transaction, only_reading, transaction, uninterrupted
from textir.ir.value_type import ValueType
from textir.ir.walk import bulk_allocation
from textir.repl.source_diff import ChangedLines
from textir.repl.source_statements import SourceNames
from textir.repl.source_view import SourceLines, SourceView
from textir.review.layer_view import LayerView

_MANY_OBJECTS = 1000


class Difference(NamedTuple):
    """Two versions of a model, as far as it takes to show what differs."""

    old: ModelSummary
    new: ModelSummary
    text: Excerpts
    local: LocalChange | None = None


class State:
    """One version of a model. All but the first hold only the record of the edit that made them."""

    command: str = ""  # what made it, as a script would say it
    parent: State | None = None
    depth = 0
    record: Record | None = None
    #: If an edit of another version's source text made it: that version, and what was typed.
    typed: tuple[State, list[ChangedLines]] | None = None
    #: Its problems, if they were found, or follow from an earlier version's by `keeps_problems`.
    known_problems: list[Diagnostic] | None = None

    def __init__(self, graph: Graph, command: str = "") -> None:
        self.command = command
        self.workspace = Workspace(graph, self)

    def child(self, record: Record, command: str) -> State:
        state = State.__new__(State)
        state.workspace, state.parent, state.record = self.workspace, self, record
        state.command, state.depth = command, self.depth + 1
        return state

    @cached_property
    def _copy(self) -> Workspace:
        with self.workspace.visiting(self) as graph:
            return State(graph.copy()).workspace

    @property
    def _present(self) -> Workspace:
        """A workspace that is at this version. If ours has moved on, that takes a copy."""
        return self.workspace if self.workspace.is_at(self) else self._copy

    @property
    def graph(self) -> Graph:
        return self._present.graph

    @property
    def lines(self) -> list[Line]:
        return self._present.text.lines

    @property
    def outline(self) -> ModelSummary:
        return self._present.summary

    @property
    def index(self) -> Index:
        return self._present.known.index

    @property
    def types(self) -> dict[Tensor, ValueType]:
        return self._present.types

    @cached_property
    def layer_view(self) -> LayerView | None:
        with self.workspace.visiting(self) as graph:
            return LayerView.of(graph)

    @cached_property
    def source(self) -> SourceLines | None:
        """Its source text, unless only the flat text can say it."""
        view = self.source_view()
        return view.lines if view else None

    @cached_property
    def source_names(self) -> SourceNames | None:
        """A local edit hands them on, so they are those of the last text that was planned."""
        view = self.source_view()
        return view.names if view else None

    def source_view(self) -> SourceView | None:
        if self.workspace.is_at(self):
            view = self.workspace.source_view()
        else:
            with self.workspace.visiting(self) as graph:
                view = SourceView.of(graph)
        self.source, self.source_names = (view.lines, view.names) if view else (None, None)
        return view

    @cached_property
    def problems(self) -> list[Diagnostic]:
        """From a check of the whole model."""
        workspace = self.workspace
        if workspace.is_at(self):
            self.known_problems = all_problems(workspace.graph, workspace.known.facts)
        else:
            with workspace.visiting(self) as graph:
                self.known_problems = all_problems(graph)
        return self.known_problems

    def problems_beyond(self, earlier: State) -> list[Diagnostic]:
        if self is earlier or not newly(self.problems):
            return []
        return newly(self.problems, earlier.problems)

    def problems_brought(self, earlier: State) -> list[Diagnostic]:
        """Like `problems_beyond`, but it spares the whole check where the change allows that.

        It also gives the new warnings about sizes.
        """
        ours, theirs = self.known_problems, earlier.known_problems
        ours = self.problems if ours is None else ours
        shapes = [
            problem for problem in ours if problem.rule == "shape" and problem.severity == "warning"
        ]
        if not newly(ours) and not shapes:
            return []
        theirs = earlier.problems if theirs is None else theirs
        known = {problem.subject for problem in theirs if problem.rule == "shape"}
        return newly(ours, theirs) + [problem for problem in shapes if problem.subject not in known]


class Workspace:
    """The graph is always exactly `state`, or on its way from there in a running edit."""

    def __init__(self, graph: Graph, state: State) -> None:
        self.graph, self.state = graph, state
        self.known = AnalysisCache(graph)
        self._running: Transaction | None = None
        self._shown = state  # the version that the views below are of
        self._text: LiveText | None = None
        self._census: Census | None = None
        self._types: dict[Tensor, ValueType] | None = None
        self._local: LocalChange | None = None  # what the views last followed
        self._source: SourceView | None = None

    def is_at(self, state: State) -> bool:
        return self.state is state and self._running is None

    @property
    def text(self) -> LiveText:
        self._refresh()
        if self._text is None:
            remember_form(self.graph)
            with bulk_allocation():
                self._text = LiveText(self.graph)
        return self._text

    @property
    def summary(self) -> ModelSummary:
        self._refresh()
        self._census = self._census or Census(self.graph)
        return self._census.summary

    @property
    def types(self) -> dict[Tensor, ValueType]:
        self._refresh()
        if self._types is None:
            self._types = inferred_types(self.graph, self.known.facts)
        return self._types

    def source_view(self) -> SourceView | None:
        self._refresh()
        with only_reading():
            self._source = self._source or SourceView.of(self.graph)
        return self._source

    def _refresh(self) -> Excerpts | None:
        """Bring the views to the present version. If the text could follow, return its change."""
        if self._shown is self.state:
            return None
        # They are put back only once they are right, so Ctrl-C cannot leave one half-way.
        text, census, problems = self._text, self._census, self._shown.known_problems
        self._text = self._census = self._types = self._source = None
        self._shown = self.state
        taken = self.known.take()
        if taken is None:
            self._local = None
            return None
        change, revisited = taken
        self._local = change
        excerpts = text.update(change, self.known.structure) if text else None
        if excerpts:
            self._text = text
        if census:
            census.update(change, self.known.structure)
            self._census = census
        if problems is not None and self.state.known_problems is None and self.known.has_facts:
            if revisited is not None and keeps_problems(problems, change, revisited, self.known):
                self.state.known_problems = problems
        return excerpts

    def compare(self, move: Callable[[], object]) -> Difference:
        """Return what `move` does, which takes the graph to another version."""
        summary, text = self.summary, self.text
        self.known.prepare()
        self._local = None
        move()
        excerpts = self._refresh() or Excerpts(text.lines, self.text.lines)
        return Difference(summary, self.summary, excerpts, self._local)

    def edit(self, change: Callable[[Graph], object], command: str) -> None:
        """Make a new version. After an error or Ctrl-C, the graph is as it was."""
        old, edit = self.state, None
        try:
            with transaction() as edit, self.known.serving(edit):
                self._running = edit
                change(self.graph)
                settle(edit)
            # Working out just what a sweeping edit changed would cost more than it could spare.
            sweeping = edit.objects_set() > max(_MANY_OBJECTS, len(self.graph.nodes) // 2)
            record = edit.rough_record() if sweeping else edit.record()
            self.state, self._running = old.child(record, command), None
            self.known.catch_up(Changes(others=True) if sweeping else record.changes(), last=True)
        except BaseException as error:
            with uninterrupted():
                if edit:
                    edit.roll_back()
                self.state, self._running = old, None
                if not isinstance(error, Exception):
                    self.known.forget()  # it may have been stopped anywhere
                self.known.catch_up(Changes(), last=True)
            raise

    def _way_to(self, target: State) -> list[Record]:
        """Return the records to swap: back to the last version in common, and on from there."""
        ours, theirs = self.state, target
        back: list[Record] = []
        onward: list[Record] = []
        while ours is not theirs:
            if ours.depth >= theirs.depth:
                assert ours.record and ours.parent
                back.append(ours.record)
                ours = ours.parent
            else:
                assert theirs.record and theirs.parent
                onward.append(theirs.record)
                theirs = theirs.parent
        return back + onward[::-1]

    def move_to(self, target: State) -> None:
        with uninterrupted():
            changes = Changes()
            for record in self._way_to(target):
                record.swap()
                changes |= record.changes()
            self.state = target
            self.known.advance(changes)

    @contextmanager
    def visiting(self, state: State) -> Iterator[Graph]:
        """Lend the graph as it is in another version, to be read."""
        records = [self._running.record()] if self._running else []
        swapped: list[Record] = []
        try:
            with uninterrupted():
                for record in records + self._way_to(state):
                    record.swap()
                    swapped.append(record)
            with only_reading():
                yield self.graph
        finally:
            with uninterrupted():
                for record in reversed(swapped):
                    record.swap()
