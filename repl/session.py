"""The open model, with its undo."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from textir.analysis.summary import end_names
from textir.checking.genai_config import config_warnings
from textir.diagnostics import Diagnostic, as_diagnostic, warning
from textir.errors import Error, plural
from textir.files import stage_model
from textir.grammar.writing.live_text import Excerpts
from textir.ir.graph import Graph
from textir.ir.transaction import uninterrupted
from textir.ir.walk import bulk_allocation
from textir.numbered import folded
from textir.repl.console import Console
from textir.repl.edit_diff import describe_step, rewording
from textir.repl.journal import Journal
from textir.repl.reading import check_form, read_model
from textir.repl.shared_options import TextForm
from textir.repl.source_diff import ChangedLines
from textir.repl.workspace import Difference, State
from textir.storage.atomic import AtomicWrite, write_together
from textir.storage.guard import check_other_file
from textir.storage.paths import real_path
from textir.storage.source_file import FileStamp, file_stamp

__all__ = ["Session", "State"]


class _Output(NamedTuple):
    """What a command writes: how to stage it, which gives remarks, and what to say afterwards."""

    path: Path
    stage: Callable[[AtomicWrite], list[str] | None]
    done: str


class Session:
    """With `batch`, files are written only by `finish`, so that a failed script writes nothing."""

    def __init__(self, console: Console, batch: bool = False) -> None:
        self.console = console
        self.batch = batch
        self.path: Path | None = None
        self._origin = Path()  # the file that was opened
        self.states: list[State] = []
        self.undone: list[State] = []
        self.statement = ""  # the command that is running
        self.folder = Path()  # what a script's relative paths start from
        self.scripts: list[Path] = []  # those that are running
        self.found_problems = False
        self.unverified = False  # a `verify` was no match
        self.drafts: list[Path] = []  # edited texts, kept until a batch has saved them
        self.journal = Journal()
        self._journalled: tuple[State, State] | None = None
        #: The saved version, one that it does not lead to, and the patch between them.
        self._detour: tuple[State, State, str] | None = None
        self._noticed: FileStamp | None = None
        self._remarks: list[Diagnostic] = []
        self._saved: State | None = None
        self._seen: dict[Path, FileStamp | None] = {}
        self._postponed: list[_Output] = []
        self._actions: list[Callable[[], None]] = []
        self._unwritten: dict[Path, State] = {}

    @property
    def state(self) -> State:
        if not self.states:
            raise Error("no model is open; use `open FILE`")
        return self.states[-1]

    @property
    def opened(self) -> State:
        return self.states[0] if self.states else self.state

    @property
    def saved(self) -> State:
        """The version that the file at `path` holds."""
        return self._saved or self.state

    @property
    def graph(self) -> Graph:
        return self.state.graph

    @property
    def unsaved(self) -> bool:
        return bool(self.states) and self.state is not self._saved

    def read(self, path: Path, weights: Path | None = None) -> Graph:
        if real_path(path) in self._unwritten:
            return self._unwritten[real_path(path)].graph.copy()
        return read_model(self.console, path, weights)

    def open(self, path: Path, weights: Path | None = None) -> None:
        seen = file_stamp(path)
        state = State(self.read(path, weights))
        self.path, self.states, self.undone, self._saved = path, [state], [], state
        self._origin, self._seen[real_path(path)] = path, seen

    def notice_outside_change(self) -> None:
        """Say once that another program has changed the open file."""
        seen = self._seen.get(real_path(self.path)) if self.path else None
        if self.path and seen and (now := file_stamp(self.path)) not in (seen, self._noticed):
            self._noticed = now
            self.console.warn(f"{self.path} was changed by another program; `open` reads it again")

    def remark(self, message: str) -> None:
        """Keep what an edit has to say until its diff has been shown."""
        self._remarks.append(as_diagnostic(message))

    def edit(self, change: Callable[[Graph], object], risky: bool = False) -> None:
        """Run an edit in a transaction, so that a failure or Ctrl-C leaves the model as it was.

        A `risky` edit can make a valid model invalid, so the result is checked at once.
        """
        self._remarks.clear()
        workspace = self.state.workspace
        with self._staying_put(), bulk_allocation():
            difference = workspace.compare(lambda: workspace.edit(change, self.statement))
            self._take(workspace.state, difference, risky)

    def accept(
        self, new: State, risky: bool = False, views: list[ChangedLines] | None = None
    ) -> None:
        """Go on with another graph, read from an edited text. A source has `views` of the edit."""
        new.typed = None if views is None else (self.state, views)
        with self._staying_put():
            self._take(new, self._move(new), risky)

    def _take(self, new: State, difference: Difference, risky: bool) -> None:
        both = (*difference.old.interface.values(), *new.outline.interface.values())
        ends = {name for side in both for name, _ in side}
        if difference.text.old == difference.text.new and not rewording(self.state, new):
            self.console.say(f"{difference.old.summary(difference.old)} · no change", "dim")
        else:
            shown = describe_step(self.state, new, difference, self.console.screen)
            if risky:
                problems = (problem.description for problem in new.problems_brought(self.state))
                for problem in folded(problems, ends)[:5]:
                    self.remark(warning(f"new problem: {problem}"))
            self._become([*self.states, new], [])
            self.console.lines(shown)
        remarks, self._remarks = self._remarks, []
        for is_warning, alike in groupby(remarks, lambda remark: remark.severity == "warning"):
            for message in folded((remark.description for remark in alike), ends):
                if is_warning:
                    self.console.warn(message)
                else:
                    self.console.say(f"note: {message}")

    def _become(self, states: list[State], undone: list[State]) -> None:
        with uninterrupted():
            self.states, self.undone = states, undone
            if states:
                self.state.workspace.move_to(self.state)

    @contextmanager
    def _staying_put(self) -> Iterator[None]:
        """Afterwards the graph is the present state's, even if a move was given up half-way."""
        try:
            yield
        finally:
            self._become(self.states, self.undone)

    def _move(self, new: State) -> Difference:
        old, workspace = self.state, new.workspace
        if workspace is old.workspace:
            return workspace.compare(lambda: workspace.move_to(new))
        workspace.move_to(new)
        return Difference(old.outline, new.outline, Excerpts(old.lines, new.lines))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Take back the edits made within, if it fails."""
        states, undone, opened = self.states[:], self.undone[:], self.states[:1]
        try:
            yield
        except (Error, KeyboardInterrupt):
            if self.states[:1] == opened:
                self._become(states, undone)
                self.keep_journal()
            raise

    def keep_journal(self) -> None:
        """Record the commands that lead from the saved file to the present state."""
        if self.batch or not (self.path and self._saved):
            return
        if self._journalled == (self._saved, self.state):
            return
        self._journalled = (self._saved, self.state)
        start, commands = self._saved, []
        if start not in self.states:
            from textir.repl.drafts import Draft  # which imports this module

            if not (self._detour and self._detour[0] is start and self._detour[1] in self.states):
                self._detour = start, self.state, Draft(self, start).patch_to(Draft(self))
            start, commands = self._detour[1], [self._detour[2]]
        commands += [state.command for state in self.states[self.states.index(start) + 1 :]]
        self.journal.record(self.path, commands)

    def undo(self) -> None:
        old = self.state
        if len(self.states) < 2:
            raise Error("there is nothing to undo")
        self._step(self.states[:-1], [*self.undone, old], f"undid `{_opening(old)}`")

    def redo(self) -> None:
        if not self.undone:
            raise Error("there is nothing to redo")
        new = self.undone[-1]
        self._step([*self.states, new], self.undone[:-1], f"redid `{_opening(new)}`")

    def _step(self, states: list[State], undone: list[State], said: str) -> None:
        with self._staying_put():
            new = states[-1]
            shown = describe_step(self.state, new, self._move(new), self.console.screen)
            self._become(states, undone)
        self.console.say(said, "dim")
        self.console.lines(shown)

    def write(self, action: Callable[[], None]) -> None:
        """Run a plug-in's own writing. In a batch it follows the rest, and cannot be taken back."""
        if self.batch:
            self._actions.append(action)
        else:
            action()

    def write_file(self, path: Path, content: bytes, done: str) -> None:
        """Write what is no model, and then say `done`."""
        check_other_file(path)  # at once, so that a script's error names the line
        self._write(_Output(path, lambda writing: writing.stage_other(path, content), done))

    def _write(self, output: _Output) -> None:
        if self.batch:
            self._postponed.append(output)
        else:
            self._write_all([output])

    def _write_all(self, outputs: list[_Output]) -> None:
        remarks = write_together(lambda writing: [output.stage(writing) for output in outputs])
        for output in outputs:
            self._seen[real_path(output.path)] = file_stamp(output.path)
        for output, said in zip(outputs, remarks, strict=True):
            for remark in map(as_diagnostic, said or ()):
                if remark.severity == "warning":
                    self.console.warn(remark.description)
                else:
                    self.console.say(remark, "dim")
            self.console.say(output.done)

    def finish(self) -> bool:
        """Write all that a batch has put off, or none of it. Return whether there was anything."""
        self._write_all(self._postponed)
        for action in self._actions:
            action()
        return bool(self._postponed or self._actions)

    def save(
        self,
        path: Path | None = None,
        force: bool = False,
        form: TextForm | None = None,
        **options: Any,
    ) -> None:
        state, target = self.state, path or self.path
        origin = self._origin
        assert target
        check_form(target, form)
        if form:
            options["layered"] = form == "layered"
        if not force and (problems := state.problems_beyond(self.opened)):
            lines = folded(map(str, problems), end_names(state.graph))
            listed = "".join(f"\n  {line}" for line in lines[:5])
            count = plural(len(problems), "new problem")
            raise Error(f"{target} was not written: {count} (--force saves it anyway){listed}")

        def stage(writing: AtomicWrite) -> list[str]:
            key = real_path(target)
            if not force and key in self._seen:
                writing.look(target)
                if file_stamp(target) not in (None, self._seen[key]):
                    raise Error(
                        f"{target} was changed by another program; --force overwrites that change"
                    )
            said = stage_model(state.graph, target, writing, **options)
            return [*said, *config_warnings(state.graph, origin, target, writing.future(target))]

        self._write(_Output(target, stage, f"saved {target}"))
        if self.batch:
            self._unwritten[real_path(target)] = state
        self.path, self._saved = target, state


def _opening(state: State) -> str:
    return state.command.partition("\n")[0][:70]
