"""The open model, with its undo."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from textir.analysis.facts import inferred_types
from textir.analysis.selection import Index
from textir.analysis.summary import ModelSummary
from textir.check.model import all_problems, newly
from textir.diagnostics import Diagnostic
from textir.diff.lines import split_lines
from textir.diff.sample import sampled_diff
from textir.errors import Error, plural
from textir.files import check_target, write_model
from textir.grammar.text import print_model, remember_form
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import bulk_allocation
from textir.repl.console import Console
from textir.repl.journal import Journal
from textir.repl.patches import as_command
from textir.repl.reading import read_model
from textir.storage.source_file import FileStamp, file_stamp


@dataclass(eq=False)
class State:
    """One version of the model. Its graph never changes; an edit works on a copy."""

    graph: Graph
    command: str = ""  # what made it, as a script would say it

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(print_model(self.graph).text)

    @cached_property
    def outline(self) -> ModelSummary:
        return ModelSummary(self.graph)

    @cached_property
    def types(self) -> dict[Tensor, ValueType]:
        return inferred_types(self.graph)

    @cached_property
    def problems(self) -> list[Diagnostic]:
        return all_problems(self.graph)

    def problems_beyond(self, earlier: State) -> list[Diagnostic]:
        if self is earlier or not newly(self.problems):
            return []
        return newly(self.problems, earlier.problems)

    @cached_property
    def index(self) -> Index:
        return Index(self.graph)


class Session:
    """With `batch`, files are written only by `finish`, so that a failed script writes nothing."""

    def __init__(self, console: Console, batch: bool = False) -> None:
        self.console = console
        self.batch = batch
        self.path: Path | None = None
        self.states: list[State] = []
        self.undone: list[State] = []
        self.statement = ""  # the command that is running
        self.folder = Path()  # what a script's relative paths start from
        self.scripts: list[Path] = []  # those that are running
        self.found_problems = False
        self.drafts: list[Path] = []  # edited texts, kept until a batch has saved them
        self.journal = Journal()
        self._journalled: tuple[State, State] | None = None
        self._noticed: FileStamp | None = None
        self._remarks: list[str] = []
        self._saved: State | None = None
        self._seen: dict[Path, FileStamp | None] = {}
        self._postponed: list[Callable[[], None]] = []
        self._unwritten: dict[Path, Graph] = {}

    @property
    def state(self) -> State:
        if not self.states:
            raise Error("no model is open; use `open FILE`")
        return self.states[-1]

    @property
    def opened(self) -> State:
        return self.states[0] if self.states else self.state

    @property
    def graph(self) -> Graph:
        return self.state.graph

    @property
    def unsaved(self) -> bool:
        return bool(self.states) and self.state is not self._saved

    def read(self, path: Path, weights: Path | None = None) -> Graph:
        if path.resolve() in self._unwritten:
            return self._unwritten[path.resolve()]
        return read_model(self.console, path, weights)

    def open(self, path: Path, weights: Path | None = None) -> None:
        seen = file_stamp(path)
        state = State(self.read(path, weights))
        if state.graph.layout:  # unchanged, it prints as its own text
            state.lines = split_lines(state.graph.layout.document.text)
        self.path, self.states, self.undone, self._saved = path, [state], [], state
        self._seen[path.resolve()] = seen

    def notice_outside_change(self) -> None:
        """Say once that another program has changed the open file."""
        seen = self._seen.get(self.path.resolve()) if self.path else None
        if self.path and seen and (now := file_stamp(self.path)) not in (seen, self._noticed):
            self._noticed = now
            self.console.warn(f"{self.path} was changed by another program; `open` reads it again")

    def remark(self, message: str) -> None:
        """Keep what an edit has to say until its diff has been shown."""
        self._remarks.append(message)

    def edit(self, change: Callable[[Graph], object], risky: bool = False) -> None:
        """Run an edit on a copy, so that a failure or Ctrl-C leaves the model as it was."""
        self._remarks.clear()
        remember_form(self.graph)
        with bulk_allocation():
            graph = self.graph.copy()
            graph.disposable = True
            change(graph)
            self.accept(State(graph, self.statement), risky)

    def accept(self, new: State, risky: bool = False) -> None:
        """A `risky` edit can make a valid model invalid, so the result is checked at once."""
        old = self.state
        if new.lines == old.lines:
            self.console.say(f"{old.outline.summary(old.outline)} · no change", "dim")
        else:
            shown = self._describe(old, new)
            for problem in new.problems_beyond(old)[:5] if risky else ():
                self.remark(f"warning: new problem: {problem}")
            self.states.append(new)
            self.undone.clear()
            self.console.lines(shown)
        while self._remarks:
            message = self._remarks.pop(0)
            if message.startswith("warning: "):
                self.console.warn(message.removeprefix("warning: "))
            else:
                self.console.say(f"note: {message}")

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Take back the edits made within, if it fails."""
        states, undone, opened = self.states[:], self.undone[:], self.states[:1]
        try:
            yield
        except (Error, KeyboardInterrupt):
            if self.states[:1] == opened:
                self.states, self.undone = states, undone
                self.keep_journal()
            raise

    def keep_journal(self) -> None:
        """Record the commands that lead from the saved file to the present state."""
        if (
            self.batch
            or not (self.path and self._saved)
            or self._journalled == (self._saved, self.state)
        ):
            return
        self._journalled = (self._saved, self.state)
        if self._saved in self.states:
            commands = [
                state.command for state in self.states[self.states.index(self._saved) + 1 :]
            ]
        else:
            commands = [as_command(self._saved.lines, self.state.lines)]
        self.journal.record(self.path, commands)

    def _describe(self, old: State, new: State) -> list[str]:
        screen = self.console.screen
        summary = screen.paint(old.outline.summary(new.outline), "bold")
        return [summary, *sampled_diff(old.lines, new.lines, screen)]

    def undo(self) -> None:
        old = self.state
        if len(self.states) < 2:
            raise Error("there is nothing to undo")
        shown = self._describe(old, self.states[-2])
        self.undone.append(self.states.pop())
        self.console.say(f"undid `{old.command.splitlines()[0][:70]}`", "dim")
        self.console.lines(shown)

    def redo(self) -> None:
        if not self.undone:
            raise Error("there is nothing to redo")
        shown = self._describe(self.state, self.undone[-1])
        self.states.append(self.undone.pop())
        self.console.say(f"redid `{self.state.command.splitlines()[0][:70]}`", "dim")
        self.console.lines(shown)

    def write(self, action: Callable[[], None]) -> None:
        if self.batch:
            self._postponed.append(action)
        else:
            action()

    def finish(self) -> bool:
        """Write what a batch has put off, and return whether there was anything."""
        for action in self._postponed:
            action()
        return bool(self._postponed)

    def save(self, path: Path | None = None, force: bool = False, **options: Any) -> None:
        state, target = self.state, path or self.path
        assert target
        check_target(target)
        if not force and (problems := state.problems_beyond(self.opened)):
            listed = "".join(f"\n  {problem}" for problem in problems[:5])
            count = plural(len(problems), "new problem")
            raise Error(f"{target} was not written: {count} (--force saves it anyway){listed}")

        def write() -> None:
            key = target.resolve()
            if not force and file_stamp(target) not in (
                None,
                self._seen.get(key, file_stamp(target)),
            ):
                raise Error(
                    f"{target} was changed by another program; --force overwrites that change"
                )
            for message in write_model(state.graph, target, **options):
                self.console.say(message, "dim")
            self._seen[key] = file_stamp(target)
            self.console.say(f"saved {target}")

        self.write(write)
        if self.batch:
            self._unwritten[target.resolve()] = state.graph
        self.path, self._saved = target, state
