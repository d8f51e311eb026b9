"""One version's source text as the lines of each layer, to be shown or compared with another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from textir.grammar.writing.render import CONTINUATION, STEP
from textir.grammar.writing.speller import Speller, spell_type
from textir.ir.graph import Graph
from textir.ir.order import CycleError
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant
from textir.ir.value_type import ValueType
from textir.ir.walk import bulk_allocation
from textir.layered.comments import without_remarks
from textir.repl.source_statements import SourceNames
from textir.source.layout import spell_path
from textir.source.parts import Manner
from textir.source.plan import SourcePlan
from textir.source.reading import stored_source
from textir.source.signatures import table_line
from textir.source.stored_values import NoSugar
from textir.source.text import _has_sugar
from textir.source.writer import SourceWriter

#: A layer's labels, and which of the calls with those labels it is, as in the branches of an If.
LayerKey = tuple[str, int]
MAIN: LayerKey = ("", -1)


class LayerLines(NamedTuple):
    """A layer's function, or all that is in none, with each statement on one line."""

    function: str
    lines: tuple[str, ...]


class SourceLines(NamedTuple):
    """What is kept of a version's source text."""

    layers: dict[LayerKey, LayerLines]
    sizes: set[str]  # the flat names of the values that it writes as sizes


class _UnhashedWriter(SourceWriter):
    """A weight in a data file goes by its place there, since its hash would read all of it."""

    def _table_lines(self) -> Iterator[str]:
        return iter(())

    def rows(self) -> Iterator[tuple[str, str]]:
        """Yield each name of the table with its line."""
        inputs = (t for t in true_inputs(self.plan.model) if isinstance(t, Constant))
        defaults = [(constant.name, constant.data, False) for constant in inputs]
        for name, given, is_list in (*defaults, *self.weights.lines()):
            if isinstance(given, str) or not given.external:
                yield name, STEP + table_line(name, given, is_list, self._speller)
            else:
                place = ", ".join(f"{key} {value}" for key, value in given.external)
                kind = spell_type(ValueType(given.elem_type, given.dims))
                yield name, f"{STEP}{kind} {spell_path(name)} = …  # {place}"


class SourceView:
    """Its `writer` holds only while the graph stays as it is; the `lines` hold for good."""

    def __init__(self, graph: Graph) -> None:
        plan = SourcePlan(graph, Manner.STORED if stored_source(graph) else Manner.FRESH, ())
        writer = _UnhashedWriter(plan, Speller(graph.habits))
        self.writer: SourceWriter = writer
        parts = writer.text().removesuffix("\n").split("\n\n")
        self.rows = dict(writer.rows())
        functions = {"\n".join(function.lines) for function in writer.functions}
        rest = "\n\n".join(part for part in parts if part not in functions).split("\n")
        table = ["", "weights {", *self.rows.values(), "}"] if self.rows else []
        layers = {MAIN: LayerLines("", (*_unwrapped(rest[1:]), *table))}
        written = {
            run: lines
            for function in writer.functions
            for lines in [LayerLines(function.name, _unwrapped(function.lines))]
            for run in function.runs
        }
        seen: Counter[str] = Counter()
        for run, prefix in writer.weights.prefixes.items():
            if run in written:
                layers[prefix.removesuffix("."), seen[prefix]] = written[run]
                seen[prefix] += 1
        self.names = SourceNames(writer)
        sizes = {tensor.name for node in self.names.size_nodes for tensor in node.outputs}
        self.lines = SourceLines(layers, sizes)

    @classmethod
    def of(cls, graph: Graph) -> SourceView | None:
        """Return a model's view, unless only the flat text can say it."""
        with bulk_allocation(), suppress(NoSugar, CycleError):
            return cls(graph) if _has_sugar(graph) else None
        return None


def _unwrapped(lines: list[str]) -> tuple[str, ...]:
    joined: list[str] = []
    for line in map(without_remarks, lines):
        indent = re.match(" *", joined[-1]) if joined else None
        if indent and line.startswith(indent[0] + CONTINUATION):
            joined[-1] += f" {line.lstrip()}"
        else:
            joined.append(line)
    return tuple(joined)
