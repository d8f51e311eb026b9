"""An editor's text with its model. A change within a list re-reads only the lines it touches."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from textir.analysis.sizes.facts import inferred_types
from textir.checking.files import Reading
from textir.checking.layered import with_call_problems
from textir.checking.names import NameCheck
from textir.checking.operators import check_nodes
from textir.checking.places import origin_of
from textir.checking.recovery import parse_recovering
from textir.diagnostics import Diagnostic
from textir.grammar.document import Document, Mistake
from textir.grammar.reading.builder import Builder
from textir.grammar.reading.parser import Start
from textir.grammar.reading.syntax import GroupSyntax, Token
from textir.ir.contents import ContentsTable
from textir.ir.declaration import Declaration
from textir.ir.graph import Graph
from textir.ir.linking import NameTable
from textir.ir.origin import GroupOrigin, Origin
from textir.ir.rewiring import discard
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import ValueType
from textir.ir.walk import all_graphs, bulk_allocation, nested_nodes, roots
from textir.layered.text import is_layered
from textir.lsp.layer_types import layered_types
from textir.lsp.neighbours import Neighbours


def _common_length(fits: Any, limit: int) -> int:
    """Return the largest size, up to `limit`, that `fits`."""
    return bisect_left(range(limit + 1), True, key=lambda size: not fits(size)) - 1


def _changed_span(old: str, new: str) -> tuple[int, int]:
    """Return the lines of `old` that differ."""
    limit = min(len(old), len(new))
    start = _common_length(lambda size: new.startswith(old[:size]), limit)
    end = len(old) - _common_length(
        lambda size: new.endswith(old[len(old) - size :]), limit - start
    )
    stop = old.find("\n", end)
    return old.rfind("\n", 0, start) + 1, len(old) if stop < 0 else stop


class Buffer:
    """One open text, and as much of its model as can be read."""

    def __init__(self, path: Path, text: str) -> None:
        self._files = Neighbours(path)
        self.reading = self.read(text)
        #: The last model that could be read, for completion while the text is broken.
        self.last_graph = self.reading.graph
        self._operator_problems: dict[Any, list[Diagnostic]] = {}

    @property
    def text(self) -> str:
        return self.reading.document.text

    @property
    def graph(self) -> Graph | None:
        return self.reading.graph

    @cached_property
    def types(self) -> dict[Tensor, ValueType]:
        if self.graph is None:
            return {}
        with bulk_allocation():
            return (layered_types if is_layered(self.graph) else inferred_types)(self.graph)

    def all_diagnostics(self, text: str) -> list[Diagnostic]:
        """Check a text as `check` does. This changes nothing, so it can run in another thread."""
        return self.read(text).all_diagnostics(self._files.weights, self._files.read_map)

    def read(self, text: str) -> Reading:
        """Read a whole text. This changes nothing, so it can run in another thread."""
        reading = Reading.of(
            Document(text, self._files.name), self._files.weights, self._files.external
        )
        reading.errors = list(filter(self._files.matters, reading.errors))
        for scope in all_graphs(reading.graph) if reading.graph else ():
            # A weight that is in the text stays defined, even once nothing reads it.
            scope.initializers = dict.fromkeys(scope.initializers, True)
        return reading

    def change(self, text: str) -> None:
        vars(self).pop("types", None)
        with bulk_allocation():
            if text != self.text and not self._patch(text):
                self.reading = self.read(text)
                self.last_graph = self.graph or self.last_graph
                self._operator_problems.clear()

    def quick_diagnostics(self) -> list[Diagnostic]:
        """Syntax, names and schemas. A node's schema is checked once."""
        graph, known = self.graph, self._operator_problems
        problems: list[Diagnostic] = []
        contents = ContentsTable()
        with bulk_allocation():
            for root in roots(graph) if graph else ():
                problems += NameCheck(contents).scope(root)
                nodes = nested_nodes(root)
                fresh = [node for node in nodes if node not in known]
                known.update({node: [] for node in fresh})
                for problem in check_nodes(fresh, root):
                    known[problem.subject].append(problem)
                problems += [problem for node in nodes for problem in known[node]]
            if graph and is_layered(graph):
                problems = with_call_problems(graph, problems)
        return self.reading.diagnostics(problems[:200], with_traps=False)

    def _patch(self, text: str) -> bool:
        """Read only the changed lines, if they lie within one list. Return whether that worked."""
        graph, old = self.graph, self.text
        start, stop = _changed_span(old, text)
        for root in roots(graph) if graph else ():
            for role in ("node", "value_info") if root is graph else ("node",):
                group = origin_of(root).groups[role]
                if group.start < start and stop < group.end:
                    return self._patch_list(root, role, group, (start, stop), text)
        return False

    def _patch_list(
        self, root: Graph, role: str, group: GroupOrigin, lines: tuple[int, int], text: str
    ) -> bool:
        """Read again the items of `group` on the old text's `lines`, or else change nothing."""
        old, items = self.text, group.items
        first = bisect_left(items, lines[0], key=lambda origin: origin.end)
        last = bisect_left(items, lines[1], key=lambda origin: origin.start)
        start = old.find("\n", items[first - 1].end if first else group.start)
        stop = items[last].start if last < len(items) else group.end - 1
        if first < last and items[first].start < start:
            return False  # it shares a line with an item before it
        shift = len(text) - len(old)
        run: Start = "node_run" if role == "node" else "value_run"
        parsed, broken = parse_recovering(text, run, start, stop + shift)
        if parsed is None:
            return False
        ends_in_item = parsed[0] and not isinstance(parsed[0][-1], Token)
        if role != "node" and last < len(items) and ends_in_item:
            return False  # a comma is missing
        syntax = GroupSyntax(start, stop + shift, [p for p in parsed[0] if type(p) is not Token])
        document = Document(text, self._files.name)
        errors: list[Diagnostic] = []
        try:
            builder = Builder(
                document, self._files.weights, self._files.external, errors.append, parsed
            )
            fresh: Any = builder.nodes(syntax) if role == "node" else builder.declarations(syntax)
        except Mistake:
            return False
        gone = set(items[first:last])
        self._shift(start, stop, shift, document)
        self.reading.broken += broken
        self.reading.errors += filter(self._files.matters, errors)
        place = _replace_nodes if role == "node" else _replace_declarations
        items[first:last] = place(root, gone, first, fresh)
        return True

    def _shift(self, start: int, stop: int, shift: int, document: Document) -> None:
        """Forget what was said about a span, and move all that comes after it."""
        reading = self.reading

        def moved(problems: list[Diagnostic]) -> list[Diagnostic]:
            after = [problem.shifted(shift) for problem in problems if problem.start >= stop]
            return [problem for problem in problems if problem.start < start] + after

        document.warnings += moved(reading.document.warnings)
        broken = [replace(line, error=e) for line in reading.broken for e in moved([line.error])]
        self.reading = Reading(document, reading.graph, broken, moved(reading.errors))
        assert reading.graph
        for span in _spans(reading.graph) if shift else ():
            if span.end > stop or span.start >= stop:
                span.end += shift
                if span.start >= stop:
                    span.start += shift


def _spans(graph: Graph) -> Iterator[Origin | GroupOrigin]:
    """Yield every span of a model's text, once."""
    assert graph.layout
    frames = {scope.origin: None for scope in all_graphs(graph) if scope.origin}
    yield from frames.keys() - graph.layout.origin.groups["functions"].items
    yield graph.layout.origin
    for frame in (graph.layout.origin, *frames):
        for group in frame.groups.values():
            yield group
            yield from group.items


def _scope_of(root: Graph) -> NameTable:
    """Return what the names mean now, those that nothing defines included."""
    declared = [entry.tensor for entry in root.declared["value_info"]]
    captured = [t for body in root.subgraphs(True) for t in body.mentioned() if not t.writers]
    tensors = (*captured, *declared, *root.initializers, *root.mentioned())
    return NameTable({tensor.name: tensor for tensor in tensors if tensor.name}, {})


def _replace_nodes(root: Graph, gone: set[Origin], first: int, fresh: Any) -> list[Origin]:
    """Put freshly read nodes in place of those that are gone, and return their origins."""
    loose, linker = fresh
    scope = _scope_of(root)
    for node in root.nodes[first : first + len(gone)]:
        discard(node)
    linker.connect(loose, root, scope)
    root.nodes[first : first + len(gone)] = [each.node for each in loose]
    return [each.node.origin for each in loose]


def _replace_declarations(root: Graph, gone: set[Origin], first: int, fresh: Any) -> list[Origin]:
    """As `_replace_nodes`, for initializers and declared values."""
    scope, entries = _scope_of(root), root.declared["value_info"]
    for constant in [c for c in root.initializers if c.origin in gone]:
        del root.initializers[constant]
        constant.to_variable().value_type = None
    for entry in entries:
        if entry.origin in gone and isinstance(entry.tensor, Variable) and entry.tensor.writers:
            entry.tensor.value_type = None
    entries[:] = [entry for entry in entries if entry.origin not in gone]
    for item in fresh:
        tensor = scope[item.name]
        if isinstance(item, Constant):
            constant = item if isinstance(tensor, Constant) else tensor.to_constant(item.data)
            constant.origin, root.initializers[constant] = item.origin, True
            continue
        if isinstance(tensor, Variable):
            tensor.value_type = tensor.value_type or item.type
        stored = isinstance(tensor, Constant)
        entries.append(
            Declaration(tensor, item.type, tensor.value_type, item.extra, item.origin, True, stored)
        )
    root.initializers = dict.fromkeys(
        sorted(root.initializers, key=lambda c: c.origin.start if c.origin else 0), True
    )
    return [item.origin for item in fresh]
