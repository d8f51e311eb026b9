"""From a flat model to its source text. The model is left as it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from textir.analysis.keyed import grouped
from textir.errors import plural
from textir.grammar.format_line import spell_source_line
from textir.grammar.literals import spell_name, subgraph_name
from textir.grammar.reading.syntax import ValueSyntax
from textir.grammar.source.places import LayerCall, written_as
from textir.grammar.source.syntax import WORDS
from textir.grammar.writing.render import STEP
from textir.grammar.writing.speller import Speller, show_type
from textir.ir import dtypes
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer, unused_name
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType
from textir.layered import naming
from textir.layered.outlining import signature
from textir.layered.runs import Run
from textir.source import signatures
from textir.source.bodies import BodyWriter, LayerFunction
from textir.source.function_names import name_functions
from textir.source.layout import spell_path
from textir.source.plan import SourcePlan
from textir.source.stored_values import NoSugar
from textir.source.subjects import STREAM, Subjects, word_of
from textir.source.weight_names import WeightNames

_KEYWORDS = {*WORDS, "self", "None", "for", "min", "max"}


class SourceWriter:
    """Raises NoSugar for a model that only the standard text can say."""

    def __init__(self, plan: SourcePlan, speller: Speller) -> None:
        self.plan, self._speller = plan, speller
        ends = {tensor.name for root in plan.roots for tensor in (*root.inputs, *root.outputs)}
        fed = {tensor.name for root in plan.roots for tensor in true_inputs(root)}
        dims = {dim for t in plan.model.inputs for dim in t.shape or () if isinstance(dim, str)}
        if not WORDS.keys().isdisjoint(ends | dims):
            raise NoSugar
        outputs = {tensor.name for root in plan.roots for tensor in root.outputs}
        self.weights = WeightNames(plan, fed | outputs | dims | _KEYWORDS)
        self._table = list(self.weights.lines())
        self.subjects = Subjects(plan)
        #: No value takes these names unless it has them in the model.
        self.reserved = {*dims, *_KEYWORDS, *(name for name, _, _ in self._table)}
        self.variable = unused_name("i", lambda name: name in self.reserved or name in ends)
        self.reserved.add(self.variable)
        groups = grouped(plan.runs(), lambda run: run.likeness)
        names = name_functions(plan, groups)
        self._functions = {key: LayerFunction(names[key], runs) for key, runs in groups.items()}
        #: Those that have been written, callers first.
        self.functions: list[LayerFunction] = []
        #: The name of each value that has one outside the layers' functions.
        self.names: dict[Tensor, str] = {}
        self._shown_type = cache(self._type)

    def text(self) -> str:
        model = self.plan.model
        if not model.name.isprintable():
            raise NoSugar
        lines = [spell_source_line(model.habits), *signatures.header_lines(model)]
        lines += self._root(model, spell_name(model.name))
        own = [line for root in self.plan.roots[1:] for line in self._own_function(root)]
        lines += [line for function in self.functions for line in ("", *function.lines)]
        return "\n".join([*lines, *own, *self._table_lines(), ""])

    def _own_function(self, function: Graph) -> list[str]:
        assert isinstance(function, Function)
        title = signatures.function_title(function, self._speller)
        return ["", *signatures.function_header(function), *self._root(function, title)]

    def _root(self, root: Graph, title: str) -> list[str]:
        lists, fed = self.plan.contents[root], set(true_inputs(root))
        typed = {entry.tensor: entry.type for entry in reversed(signature(root, lists))}
        inputs, outputs = (
            [
                (typed.pop(e.tensor, None) if isinstance(root, Function) else e.type, e.tensor.name)
                for e in entries
            ]
            for entries in ([e for e in lists.inputs if e.tensor in fed], lists.outputs)
        )
        given = {tensor: tensor.name for tensor in fed}
        fixed = {tensor: tensor.name for tensor in root.outputs}
        around, self.reserved = self.reserved, self.reserved | {*fixed.values()}
        self._within_layers = around
        body = BodyWriter(self, self.plan.trees[root], root.outputs, given, fixed)
        lines = body.lines(STEP)
        self.reserved = around
        self.names |= body.names
        may_loop = not isinstance(root, Function)
        ends = (
            signatures.spell_ports(ports, self.variable, may_loop) for ports in (inputs, outputs)
        )
        return [*signatures.signature_lines(title, next(ends), next(ends)), "{", *lines, "}"]

    def subgraph(
        self,
        graph: Graph,
        seen: Mapping[Tensor, str],
        results: Sequence[str],
        indent: str,
        site: LayerCall | None,
    ) -> list[str]:
        """Return its heading, unwrapped, and its other lines. `results` are those of its node."""
        lists, given = self.plan.contents[graph], dict(seen)
        namer = Namer({*self.reserved, *seen.values()})
        for tensor in graph.inputs:
            given[tensor] = namer.fresh(self._hint(tensor, site) or self.subjects[tensor])
        # What becomes an output of the model is named for it, as it is in a flat graph.
        pairs = zip(reversed(graph.outputs), reversed(results), strict=False)
        fixed = {t: name for t, name in pairs if name in self.reserved and t not in given}
        body = BodyWriter(self, self.plan.trees[graph], graph.outputs, given, fixed, site)
        lines = body.lines(indent + STEP)
        self.names |= body.names
        inputs = [(entry.type, given[entry.tensor]) for entry in lists.inputs]
        outputs = [(entry.type, body.names[entry.tensor]) for entry in lists.outputs]
        ends = [
            ", ".join(signatures.spell_ports(ports, self.variable)) for ports in (inputs, outputs)
        ]
        name = subgraph_name(graph.name) if naming.is_chosen(graph.name) else "body"
        return [f"{name} ({ends[0]}) => ({ends[1]}) {{", *lines, f"{indent}}}"]

    def _hint(self, tensor: Tensor, site: LayerCall | None) -> str:
        """Return what a stored text called a value in one call."""
        for reader in tensor.readers:
            written = written_as(reader)
            for operand, aliases in zip(
                reader.inputs, written.operands if written else (), strict=False
            ):
                if operand is tensor and site in aliases:
                    return aliases[site]
        return ""

    def function(self, run: Run, outer: Mapping[Tensor, str]) -> LayerFunction:
        """Return a run's function, which is written at its first call."""
        function = self._functions[run.likeness]
        if not function.outputs:
            self.functions.append(function)
            function.runs.sort(key=lambda other: other is not run)
            around, self.reserved = self.reserved, self._within_layers
            with self.subjects.agreed(function.runs):
                self._write(function, run, outer)
            self.reserved = around
        return function

    def _write(self, function: LayerFunction, run: Run, outer: Mapping[Tensor, str]) -> None:
        site = self.plan.sites.get(run.layer)
        given = self._parameters(function, run, outer, site)
        body = BodyWriter(self, run, run.outputs, given, {}, site)
        lines = body.lines(STEP)
        results = [body.names[tensor] for tensor in run.outputs]
        # The layer's own result comes first, before what it gives on the way.
        places = range(len(results))
        own = [at for at in places if self.subjects[run.outputs[at]] == STREAM][-1:]
        function.outputs = [*own, *(at for at in places if at not in own)]
        if site:
            _sort_as(function.outputs, results, site.function.outputs.items)
        function.results = [results[at] for at in function.outputs]
        for place, item in enumerate(run.body):
            named = ((slot, body.names.get(tensor)) for slot, tensor in enumerate(item.outputs))
            function.names |= {(place, slot): name for slot, name in named if name}
        passed = (self.plan.shown[n].attributes.passed for n in run.body if isinstance(n, Node))
        settings = ", ".join(name for names in passed for name in names)
        title = f"{function.name}{settings and f' <{settings}>'}"
        function.parameters = [given[run.inputs[at]] for at in function.inputs]
        inputs = list(map(spell_path, function.parameters))
        outputs = list(map(spell_path, function.results))
        remark = plural(len(function.runs), "layer") if function.runs[1:] else ""
        function.lines = [
            *signatures.signature_lines(title, inputs, outputs, remark),
            "{",
            *lines,
            "}",
        ]

    def _parameters(
        self, function: LayerFunction, run: Run, outer: Mapping[Tensor, str], site: LayerCall | None
    ) -> dict[Tensor, str]:
        """The stream comes first, then what all calls share, and then each layer's own inputs."""
        alike = [other for other in function.runs if other.scope is run.scope]

        def is_shared(at: int) -> bool:
            return len(alike) > 1 and len({other.inputs[at] for other in alike}) == 1

        def subject(at: int) -> str:
            return self.subjects[run.inputs[at]]

        def rank(at: int) -> tuple[bool, bool, bool]:
            is_own_input = not (is_shared(at) or alike[-1].inputs[at].writers)
            return is_own_input and subject(at) != STREAM, is_shared(at), subject(at) != STREAM

        function.inputs = sorted(range(len(run.inputs)), key=rank)
        namer, given = Namer(self.reserved), dict[Tensor, str]()
        for at in function.inputs:
            tensor = run.inputs[at]
            wanted = word_of(outer.get(tensor) or subject(at))
            is_input = not (tensor.writers or function.runs[1:])
            if subject(at) == STREAM and STREAM not in namer.taken and not is_input:
                wanted = STREAM
            elif tensor.writers and subject(at) != STREAM:
                wanted = wanted if subject(at) in namer.taken else subject(at)
            given[tensor] = namer.fresh((site and self._hint(tensor, site)) or wanted)
        if site:
            _sort_as(function.inputs, [given[t] for t in run.inputs], site.function.inputs.items)
        return given

    def remark(self, run: Run, item: Node | Run, slot: int, source: Tensor | None) -> str:
        """Return a result's type, where it is new and the same in every call."""
        result = self._shown_type(item.outputs[slot], run.scope)
        if result is None or (source and result == self._shown_type(source, run.scope)):
            return ""
        if not any(result.shape or ()) or (
            result.elem_type == dtypes.INT64 and len(result.shape or ()) < 2
        ):
            return ""
        if run is not self.plan.trees[run.scope]:
            place = next(at for at, other in enumerate(run.body) if other is item)
            for other in self._functions[run.likeness].runs:
                if self._shown_type(other.body[place].outputs[slot], other.scope) != result:
                    return ""
        return show_type(result)

    def _type(self, tensor: Tensor, scope: Graph) -> ValueType | None:
        known = self.plan.condensers[scope].facts.stated(tensor)
        return known if known and known.kind == TENSOR and known.shape is not None else None

    def _table_lines(self) -> Iterator[str]:
        model = self.plan.model
        defaults = [t for t in true_inputs(model) if isinstance(t, Constant)]
        rows = [*((constant.name, constant.data, None) for constant in defaults), *self._table]
        if rows:
            yield from ("", "weights {")
            for name, given, slot in rows:
                yield STEP + signatures.table_line(name, given, bool(slot), self._speller)
            yield "}"

    def shown_nodes(self) -> dict[Graph, list[Node]]:
        """Return the nodes of each graph that the text shows, in the order of its statements."""
        return {scope: tree.nodes() for scope, tree in self.plan.trees.items()}


def _sort_as(places: list[int], names: list[str], stored: list[ValueSyntax]) -> None:
    order = {entry.name.value: at for at, entry in enumerate(stored) if entry.name}
    places.sort(key=lambda place: order.get(names[place], len(order)))
