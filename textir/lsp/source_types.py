"""What each expression of a source text comes to, in every layer and trip that evaluates it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from textir.analysis.calls import Calls
from textir.analysis.describe import describe_type
from textir.analysis.keyed import grouped
from textir.analysis.sizes.facts import Facts, gather_facts
from textir.checking.source_reading import SourceReading
from textir.diagnostics import ignore
from textir.grammar.reading.syntax import Token
from textir.grammar.source.frames import Frame
from textir.grammar.source.places import labels_of
from textir.grammar.source.syntax import Spanned
from textir.grammar.source.values import Numbers, SizeValue, TableWeight, Value
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import bulk_allocation, roots
from textir.passes.desugaring import type_literals
from textir.storage.reader import ExternalResolver
from textir.storage.weights import WeightResolver

UNKNOWN = "?"


class WatchedValue(NamedTuple):
    """One value of an expression. `where` is its layer, or else its trip."""

    value: Value
    where: str
    root: Graph


class SourceTypes:
    """Expands a text and infers it, which takes a while."""

    def __init__(
        self, reading: SourceReading, weights: WeightResolver, external: ExternalResolver
    ) -> None:
        #: By the span of an expression, or of a name that is bound.
        self.evaluations: dict[tuple[int, int], list[WatchedValue]] = defaultdict(list)
        self._facts: dict[Graph, Facts] = {}
        self.expansion = expansion = reading.expand(weights, external, self._watch).expansion
        if expansion:
            with bulk_allocation():
                type_literals(expansion, ignore)
                model, calls = expansion.graph, Calls.of(expansion.graph)
                self._facts = {root: gather_facts(root, model, calls) for root in roots(model)}

    def _watch(self, span: Spanned | Token, value: Value, frame: Frame) -> None:
        trip = ", ".join(f"{name} = {number}" for name, number in frame.trip.items())
        layer = ".".join(labels_of(frame.site)) or (frame.site.kind if frame.site else "")
        where = ", ".join(filter(None, [layer, trip]))
        self.evaluations[span.start, span.end].append(
            WatchedValue(value, where, frame.target.root.graph)
        )

    def innermost(self, offset: int) -> Spanned | None:
        around = [span for span in self.evaluations if span[0] <= offset < span[1]]
        return Spanned(*min(around, key=lambda span: span[1] - span[0])) if around else None

    def types(self, span: Spanned | Token) -> dict[str, list[str]]:
        """Return each type that an expression has, with where it has it."""
        groups = grouped(self.evaluations.get((span.start, span.end), []), self._type)
        return {known: [each.where for each in group] for known, group in groups.items()}

    def stored(self, span: Spanned | Token) -> list[tuple[str, TensorData]]:
        """Return the weights that an expression is, unless it is something else somewhere."""
        contents = [each.value.content for each in self.evaluations.get((span.start, span.end), [])]
        stored = [each for each in contents if isinstance(each, TableWeight | Constant)]
        return (
            list({c.name: c.data for c in stored}.items()) if len(stored) == len(contents) else []
        )

    def _type(self, evaluation: WatchedValue) -> str:
        content, facts = evaluation.value.content, self._facts.get(evaluation.root)
        if isinstance(content, Numbers):
            return "a list of numbers" if content.array.ndim else "a number"
        if isinstance(content, TableWeight | TensorData):
            data = content.data if isinstance(content, TableWeight) else content
            return describe_type(ValueType(data.elem_type, data.dims))
        if isinstance(content, SizeValue):
            kind = "sizes" if content.is_list else "a size"
            entries = facts.entries(content.tensor) if facts else None
            if facts is None or entries is None:
                return kind
            dims = facts.as_declared(ValueType(0, tuple(entries.reshape(-1).tolist()))).shape or ()
            said = ", ".join(UNKNOWN if dim is None else str(dim) for dim in dims)
            return f"{kind}: [{said}]" if content.is_list else f"{kind}: {said}"
        known = facts.stated(content) if facts and isinstance(content, Tensor) else None
        return describe_type(known) if known else UNKNOWN
