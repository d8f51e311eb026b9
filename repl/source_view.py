"""One version's source text as the lines of each layer, to be shown or compared with another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from textir.grammar.writing.render import STEP
from textir.grammar.writing.speller import Speller, spell_type
from textir.ir.graph import Graph
from textir.ir.order import CycleError
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant
from textir.ir.value_type import ValueType
from textir.ir.walk import bulk_allocation
from textir.repl.source_statements import SourceNames
from textir.review.source_lines import MAIN, SourceBody, SourceVersion
from textir.source.layout import spell_path
from textir.source.parts import Manner
from textir.source.plan import SourcePlan
from textir.source.reading import stored_source
from textir.source.shown import CodeWriter
from textir.source.signatures import table_line
from textir.source.stored_values import NoSugar
from textir.source.text import has_sugar
from textir.source.writer import SourceWriter


class SourceLines(NamedTuple):
    """What is kept of a version's source text."""

    layers: dict[str, SourceBody]  # the graph's ends with the table
    sizes: set[str]  # the flat names of the values that it writes as sizes


def _rows(writer: SourceWriter, speller: Speller) -> Iterator[tuple[str, str]]:
    """Yield the table's names and lines. A hash would read all the data, so its place stands in."""
    inputs = (t for t in true_inputs(writer.plan.model) if isinstance(t, Constant))
    defaults = [(constant.name, constant.data, False) for constant in inputs]
    for name, given, slot in (*defaults, *writer.weights.lines()):
        if isinstance(given, str) or not given.external:
            yield name, STEP + table_line(name, given, bool(slot), speller)
        else:
            place = ", ".join(f"{key} {value}" for key, value in given.external)
            kind = spell_type(ValueType(given.elem_type, given.dims))
            yield name, f"{STEP}{kind} {spell_path(name)} = …  # {place}"


class SourceView:
    """Its `writer` holds only while the graph stays as it is; the `lines` hold for good."""

    def __init__(self, graph: Graph) -> None:
        plan = SourcePlan(graph, Manner.STORED if stored_source(graph) else Manner.FRESH, ())
        speller = Speller(graph.habits)
        self.writer = writer = CodeWriter(plan, speller)
        layers = SourceVersion(writer, writer.text()).bodies
        self.rows = dict(_rows(writer, speller))
        table = ["", "weights {", *self.rows.values(), "}"] if self.rows else []
        layers[MAIN] = SourceBody(MAIN, (*layers[MAIN].lines, *table))
        self.names = SourceNames(writer)
        sizes = {tensor.name for node in self.names.size_nodes for tensor in node.outputs}
        self.lines = SourceLines(layers, sizes)

    @classmethod
    def of(cls, graph: Graph) -> SourceView | None:
        """Return a model's view, unless only the flat text can say it."""
        with bulk_allocation(), suppress(NoSugar, CycleError):
            return cls(graph) if has_sugar(graph) else None
        return None
