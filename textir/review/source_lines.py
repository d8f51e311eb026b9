"""One version of a model as the statements of its source text, to be compared with another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from textir.grammar.literals import STRING
from textir.grammar.writing.render import CONTINUATION
from textir.grammar.writing.speller import Speller
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import CycleError
from textir.ir.tensor import Tensor
from textir.ir.walk import bulk_allocation, roots
from textir.layered.comments import without_remarks
from textir.layered.runs import Run
from textir.review.layer_view import branch_names
from textir.source.parts import Manner
from textir.source.plan import SourcePlan
from textir.source.stand_ins import StandIns
from textir.source.stored_values import NoSugar
from textir.source.text import has_sugar
from textir.source.writer import SourceWriter

MAIN = ""  # the path of the graph, and the name of its function
_END = re.compile(rf"{STRING}|(\n\}}\n\n?)")


class SourceBody(NamedTuple):
    """The graph or a function, with each statement on one line."""

    function: str
    lines: tuple[str, ...]


class SourceSpot(NamedTuple):
    """A statement: the path of its layer, and its label or else the name of its first result."""

    path: str
    name: str
    is_call: bool = False


class SourceVersion:
    """The `text` that a `writer` gave, by its layers."""

    def __init__(self, writer: SourceWriter, text: str) -> None:
        self._writer, plan, model = writer, writer.plan, writer.plan.model
        parts = iter(_top_level(text.partition("\n")[2]))
        #: By the path of each call. A function of the model's own goes by its name.
        self.bodies = {MAIN: SourceBody(MAIN, next(parts))}
        self._functions = {f: SourceBody(f.name, next(parts)) for f in writer.functions}
        self._of_run = {run: function for function in writer.functions for run in function.runs}
        #: The name of each value that has one, where it is made; and in the table.
        self.names = dict(writer.names)
        self.weights: dict[Tensor, str] = {}
        #: The statements around each node that is shown, outermost first.
        self.spots: dict[Node, tuple[SourceSpot, ...]] = {}
        self.ends = {*model.inputs, *model.outputs}
        #: Those whose name means nothing else in the graph, or in their layer.
        self.clear_in_graph, self.clear_in_layer = _bound_once(self.names), set[Tensor]()
        #: What each layer's function calls the values that it makes, or gets from its calls.
        self.within: dict[str, dict[Tensor, str]] = {}
        self._seen: Counter[str] = Counter()
        self._branches = {g: name for r in roots(model) for g, name in branch_names(r).items()}
        for root in plan.roots:
            path = MAIN if root is model else f"{getattr(root, 'domain', '')}.{root.name}"
            if root is not model:
                path = self._unique(path)
                self.bodies[path] = SourceBody(path, next(parts))
            self._visit(plan.trees[root], path, ())
        self.table = next(parts, ())[1:-1]
        #: The lines of the table that hold a node's long attributes, by their names.
        self.attributes: dict[Node, dict[str, str]] = {}
        for name, use in writer.weights.holders().items():
            if use.holder is not None:
                self.weights.setdefault(use.holder, name)
            elif use.reader is not None:
                self.attributes.setdefault(use.reader, {})[str(use.slot)] = name
        for tensor, holder in plan.stored.holder.items():
            if holder in self.weights:
                self.weights.setdefault(tensor, self.weights[holder])

    @classmethod
    def of(cls, model: Graph, is_stored: bool) -> SourceVersion | None:
        """Return nothing for a model that only the standard text can say.

        With `is_stored`, it has the functions and names of the text that the model was read from.
        """
        with bulk_allocation(), suppress(NoSugar, CycleError), StandIns(model) as stand_ins:
            if has_sugar(model):
                plan = SourcePlan(model, Manner.STORED if is_stored else Manner.FRESH, ())
                writer = SourceWriter(plan, Speller(model.habits))
                return cls(writer, stand_ins.worded(writer.text()))
        return None

    def _unique(self, path: str) -> str:
        self._seen[path] += 1
        return path if path and self._seen[path] == 1 else f"{path} ({self._seen[path]})".lstrip()

    def _visit(self, run: Run, path: str, around: tuple[SourceSpot, ...]) -> None:
        plan = self._writer.plan
        if function := self._of_run.get(run):
            self.bodies[path] = self._functions[function]
            own = {run.body[at].outputs[slot]: name for (at, slot), name in function.names.items()}
            self.within[path] = own
            self.names |= own
            self.clear_in_graph -= own.keys()
            self.clear_in_layer |= _bound_once(own)
        for item in run.body:
            if isinstance(item, Run):
                label = plan.label(item, run)
                branch = "" if function else self._branches.get(run.scope, "")
                inner = ".".join(filter(None, [path, branch, label or self._of_run[item].name]))
                self._visit(item, self._unique(inner), (*around, SourceSpot(path, label, True)))
                continue
            self.spots[item] = (*around, SourceSpot(path, self._statement(item)))
            for body in item.bodies():
                self._visit(plan.trees[body], path, around)

    def _statement(self, node: Node) -> str:
        """A result without a name stands within the statement of its one reader."""
        shown = self._writer.plan.shown
        while node.outputs and node.outputs[0] not in self.names:
            reader = next((r for r in node.outputs[0].readers if r in shown), None)
            if reader is None:
                return ""
            node = reader
        return self.names[node.outputs[0]] if node.outputs else ""


def _bound_once(names: dict[Tensor, str]) -> set[Tensor]:
    counts = Counter(names.values())
    return {tensor for tensor, name in names.items() if counts[name] == 1}


def _top_level(text: str) -> Iterator[tuple[str, ...]]:
    """Yield the lines of the graph, of each function and of the table."""
    start = 0
    for end in (found for found in _END.finditer(text) if found[1]):
        yield _unwrapped(text[start : end.start() + 2].split("\n"))
        start = end.end()


def _unwrapped(lines: Iterable[str]) -> tuple[str, ...]:
    joined: list[str] = []
    continuation = CONTINUATION
    for line in lines:
        line = without_remarks(line) if "#=" in line else line
        if joined and line.startswith(continuation):
            joined[-1] += f" {line.lstrip()}"
        else:
            joined.append(line)
            continuation = line[: len(line) - len(line.lstrip())] + CONTINUATION
    return tuple(joined)
