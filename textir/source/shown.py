"""The names in a model's source text and layered text, so that commands can take them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from textir.analysis.shown_names import Naming, ShownCall, TextNames
from textir.grammar.source.places import labels_of, written_as
from textir.grammar.writing.speller import Speller
from textir.ir.graph import Graph
from textir.ir.names import all_values
from textir.ir.node import Node
from textir.ir.order import CycleError
from textir.ir.tensor import Tensor
from textir.ir.walk import all_nodes, bulk_allocation
from textir.layered.outlining import Outline, OutlinedScope, can_outline
from textir.layered.placement import Address, step_of
from textir.layered.runs import Run
from textir.layered.templates import Templates
from textir.layered.text import Stored
from textir.source.bodies import LayerFunction
from textir.source.parts import Manner
from textir.source.plan import SourcePlan
from textir.source.reading import stored_source
from textir.source.stored_values import NoSugar
from textir.source.text import has_sugar
from textir.source.weight_names import SELF
from textir.source.writer import SourceWriter
from textir.storage.binary import fingerprint


def shown_names(graph: Graph) -> list[Callable[[], TextNames]]:
    """The text that a model was read from comes first."""
    makers = [_in_stored_source, _in_source, _in_layered]
    if isinstance(graph.stored_as, Stored):
        makers.reverse()
    return [partial(make, graph) for make in makers]


def _in_stored_source(graph: Graph) -> TextNames:
    """After an edit, the text is the writer's to tell."""
    names, stored = TextNames(), stored_source(graph)
    for node in all_nodes(graph) if stored and stored.flat == fingerprint(graph) else ():
        written = written_as(node)
        for tensor, aliases in zip(node.outputs, written.results if written else (), strict=False):
            for site, name in aliases.items():
                labels = "".join(f"{label}." for label in labels_of(site))
                names.values.append(Naming(name, tensor, labels, site.kind if site else graph.name))
    return names


def _homes(graph: Graph) -> dict[Tensor, str]:
    """Return the name of the model's own function for each value within one."""
    return {tensor: f.name for f in graph.functions for tensor in all_values(f)}


class CodeWriter(SourceWriter):
    """Leaves the table out, since its hashes would read every weight."""

    def _table_lines(self) -> Iterator[str]:
        return iter(())


def _written(graph: Graph) -> SourceWriter | None:
    manners = [Manner.STORED] * bool(stored_source(graph)) + [Manner.FRESH, Manner.CAUTIOUS]
    for manner in manners if has_sugar(graph) else ():
        with bulk_allocation(), suppress(NoSugar, CycleError):
            writer = CodeWriter(SourcePlan(graph, manner, ()), Speller(graph.habits))
            writer.text()
            return writer
    return None


def _in_source(graph: Graph) -> TextNames:
    names, writer = TextNames(), _written(graph)
    if writer is None:
        return names
    homes = _homes(graph)
    for tensor, name in writer.names.items():
        names.values.append(Naming(name, tensor, "", homes.get(tensor, graph.name)))
    for name, use in writer.weights.holders().items():
        if (held := use.reader if use.holder is None else use.holder) is not None:
            names.values.append(Naming(name, held, "", graph.name))
    functions = {run: function for function in writer.functions for run in function.runs}
    for run in (*writer.plan.trees.values(), *functions):
        labels = writer.weights.prefixes[run]
        home = functions[run].name if run in functions else writer.plan.root_of[run.scope].name
        if run in functions:
            names.values += [
                Naming(*pair, labels, home) for pair in _values(writer, run, functions[run])
            ]
        for inner in (statement for statement in run.body if statement in functions):
            assert isinstance(inner, Run)
            function, within = functions[inner], writer.weights.prefixes[inner]
            results = [inner.outputs[place] for place in function.outputs]
            call = ShownCall(function.name, within, inner.layer.path, inner.nodes(), results)
            label = within.removeprefix(labels).removesuffix(".")
            names.calls.append(Naming(label or function.name, call, labels, home))
    return names


def _values(
    writer: SourceWriter, run: Run, function: LayerFunction
) -> Iterator[tuple[str, Tensor]]:
    """Yield what a layer's function names, as one call has it."""
    yield from zip(function.parameters, (run.inputs[at] for at in function.inputs), strict=True)
    for (place, slot), name in function.names.items():
        yield name, run.body[place].outputs[slot]
    for use in writer.plan.weights_of(run):
        if use.holder is not None and use.name.startswith(SELF):
            yield from ((name, use.holder) for name in (use.name, use.name.removeprefix(SELF)))


def _in_layered(graph: Graph) -> TextNames:
    stored = graph.stored_as if isinstance(graph.stored_as, Stored) else None
    if can_outline(graph):
        with bulk_allocation(), suppress(CycleError):
            return _NamedOutline(graph, stored.graph if stored else None).names
    return TextNames()


class _NamedOutline(Outline):
    """Notes the names in each body, as one call has them."""

    def __init__(self, flat: Graph, stored: Graph | None) -> None:
        self.names, self._homes = TextNames(), _homes(flat)
        super().__init__(flat, stored)
        self._note(self.values.items(), "", "")

    def _note(self, pairs: Iterable[tuple[Tensor, Tensor]], labels: str, home: str) -> None:
        named = ((flat, written.name) for flat, written in pairs if written.name)
        self.names.values += [
            Naming(name, flat, labels, home or self._homes.get(flat, self.flat.name))
            for flat, name in named
        ]

    def _address(
        self,
        run: Run,
        statements: list[Node],
        at: Address,
        outlined: OutlinedScope,
        templates: Templates,
    ) -> None:
        super()._address(run, statements, at, outlined, templates)
        labels = "".join(f"{step}." for step in at)
        home = templates.made[run.likeness].function.name if at else ""
        for flat, written in zip(run.body, statements, strict=True):
            inputs, outputs = flat.inputs[:], flat.outputs[:]
            if isinstance(flat, Run):
                template, label = templates.made[flat.likeness], step_of(written)
                inputs = [inputs[place] for place in template.inputs]
                outputs = [outputs[place] for place in template.outputs]
                within = f"{labels}{label}."
                call = ShownCall(written.op, within, flat.layer.path, flat.nodes(), outputs)
                self.names.calls.append(Naming(label, call, labels, home or self.flat.name))
            pairs = zip([*inputs, *outputs], [*written.inputs, *written.outputs], strict=True)
            self._note(pairs, labels, home)
