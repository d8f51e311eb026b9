"""`precision`: make a model work in float16, bfloat16 or float32, but for what must not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from textir.analysis.float_extremes import (
    MASK,
    MAX_SCORE,
    TOO_LARGE,
    HugeValues,
    find_huge_values,
    literal_peaks,
    makes_extremes,
    peak,
    softened,
)
from textir.analysis.float_flow import FLOAT16, FloatFlow
from textir.analysis.float_plan import Plan
from textir.analysis.float_ranges import Ranges, measure_ranges
from textir.analysis.given import Given, as_given
from textir.analysis.operators import find_schema, stored_value
from textir.analysis.selection import Index
from textir.diagnostics import Diagnostic, Reporter, ignore, note, warning
from textir.errors import Error, clip, listing, plural, quoted, suggestion
from textir.ir.dtypes import BFLOAT16, FLOAT
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.transaction import transaction
from textir.ir.walk import all_nodes, nested
from textir.passes.detaching import leaving_emptied_files
from textir.passes.recasting import Recaster, set_literal
from textir.passes.specialize import specialize

_TYPES = {"float16": FLOAT16, "bfloat16": BFLOAT16, "float32": FLOAT}
_NAMES = {code: name for name, code in _TYPES.items()}
_FIRST_OPSET = {FLOAT: 1, FLOAT16: 7, BFLOAT16: 13}
_REASONS = {
    "asked": "as asked",
    "large": "where values could overflow",
    "small": "where values would underflow",
    "squares": "where squares are summed to normalise",
    "counts": "where sizes, indices or positions are computed",
    "angles": "where angles of many turns are computed",
    "quantized": "of quantization",
    "sequence": "that share a sequence with kept ones",
    "schema": "whose operators cannot work in {target} at opset {opset}",
    "custom": "of custom operators",
    "unknown": "whose types are not known",
}
_END_REASONS = {
    "large": "since it could overflow",
    "counts": "since it gives sizes, indices or positions",
    "sequence": "since no Cast takes a sequence",
}


def precision(
    graph: Graph,
    to: str,
    *,
    keep_io: bool = False,
    keep: Iterable[str] = (),
    inputs: Mapping[str, Any] | Given | None = None,
    run: bool = True,
    report: Reporter = ignore,
) -> Graph:
    """Convert to "float16", "bfloat16" or "float32", with Casts only around what keeps its type.

    `keep` has names of nodes, values, layers, functions or operators, or globs. For float16 the
    model is `run` to find what would overflow: on `inputs`, which gives arrays, numbers or the
    sizes of dims by name, and on made-up values for the rest.
    """
    target = _TYPES.get("float32" if to == "float" else to)
    if target is None:
        hint = suggestion(str(to), _TYPES)
        raise Error(f"expected float16, bfloat16 or float32, not {quoted(str(to))}{hint}")
    if graph.opset < _FIRST_OPSET[target]:
        first = _FIRST_OPSET[target]
        raise Error(
            f"{to} needs opset {first}, and this is {graph.opset}; run `opset {first}` first"
        )
    if graph.header.training_info:
        raise Error("the model has a training graph, which cannot be converted with it")
    names = [keep] if isinstance(keep, str) else list(keep)
    given = as_given(graph, inputs)
    with transaction() as edit, leaving_emptied_files(graph):
        conversion = _Conversion(graph, target, keep_io, names)
        if target != FLOAT and conversion.has({FLOAT16, BFLOAT16} - {target}):
            # Neither half type holds the other's values, and float32 holds both.
            _Conversion(graph, FLOAT, keep_io, names).carry_out(None)
            conversion = _Conversion(graph, target, keep_io, names)
            given = given if keep_io else given.widened()
        said = conversion.carry_out(given if run else None)
        if not said:
            edit.roll_back()
            said = [note(f"there is nothing to convert to {to}")]
    for diagnostic in said:
        report(diagnostic)
    return graph


def _selected(graph: Graph, names: list[str]) -> tuple[set[Node], list[Tensor]]:
    """Return the nodes to keep, with all within them, and the inputs and weights."""
    index, nodes, values = Index(graph), list[Node](), list[Tensor]()
    for name in names:
        of_operator = [node for node in all_nodes(graph) if node.op == name]
        is_operator = of_operator or find_schema(name, "", graph.opset)
        if is_operator and not index.named(name):
            if not of_operator:
                raise Error(f"the model has no {name} to keep")
            nodes += of_operator
        elif layers := index.layers_named(name):
            nodes += [node for layer in layers for node in layer.nodes()]
        else:
            for found in index.all(name):
                nodes += filter(None, [found.node])
                values += [t for t in found.values if not t.writers or stored_value(t)]
                # An output stays only if it is named itself.
                values += [t for t in graph.outputs if t is found.item and t.name == name]
    bodies = [scope for node in nodes for body in node.bodies() for scope in nested(body)]
    return {*nodes, *(node for scope in bodies for node in scope.nodes)}, values


class _Conversion:
    """One conversion of a model, from the plan to what there is to say of it."""

    def __init__(self, graph: Graph, target: int, keep_io: bool, names: list[str]) -> None:
        self._graph, self._target, self._name = graph, target, _NAMES[target]
        self._ends = list(dict.fromkeys([*true_inputs(graph), *graph.outputs]))
        nodes, values = _selected(graph, names)
        types = specialize(graph, nodes, lambda node: target == FLOAT16 and makes_extremes(node))
        self._flow = FloatFlow(graph, types, target)
        self._plan = Plan(self._flow)
        self._plan.keep_asked(nodes, [*values, *self._ends * keep_io])
        self._plan.keep_values([t for t in values if t not in graph.outputs], "asked")
        self._masks: list[HugeValues] = []
        self._peaks: dict[Tensor, float] = {}

    def has(self, elem_types: set[int]) -> bool:
        return any(known.elem_type in elem_types for known in self._flow.types.values())

    def carry_out(self, given: Given | None) -> list[Diagnostic]:
        """Return what there is to say, which is nothing if there was nothing to convert."""
        flow, plan, ranges = self._flow, self._plan, None
        if not any(map(flow.is_source, flow.types)):
            return []
        self._refuse_unreadable()
        if self._target != FLOAT:
            plan.keep_counts()
            plan.keep_quantized()
            plan.keep_squares()
        if self._target == FLOAT16:  # bfloat16 has the range of float32
            ranges = self._check_ranges(given)
        plan.settle()
        recaster = Recaster(plan)
        return [*self._account(recaster), *self._say_ranges(ranges), *self._say_ends()]

    def _refuse_unreadable(self) -> None:
        for tensor, data in self._flow.literals.items():
            if self._flow.is_source(tensor) and (fault := data.fault()):
                raise Error(f"cannot read {quoted(tensor.name)}: {fault}")

    def _check_ranges(self, given: Given | None) -> Ranges | None:
        flow, plan = self._flow, self._plan
        stored = literal_peaks(flow)
        plan.keep_small_constants(stored)
        plan.keep_wide_integers()
        asked = {step for step, reason in plan.kept.items() if reason == "asked"}
        huge = find_huge_values(flow, stored, asked)
        ranges = None
        if given is not None:
            with transaction() as trial:
                self._soften([each for each in huge if each.is_mask], remember=False)
                ranges = measure_ranges(flow, given)
                trial.roll_back()
        measured = dict(ranges.peaks) if ranges else {}
        for tensor in true_inputs(self._graph):
            if isinstance(tensor, Constant) and flow.is_source(tensor):
                measured[tensor] = max(measured.get(tensor, 0), peak(tensor.data))
        self._peaks = stored | measured
        for each in huge:
            if each.is_mask and all(self._peaks.get(t, 0) <= MAX_SCORE for t in each.scores):
                self._masks.append(each)
            else:
                # Whether they show depends on the inputs, so the samples cannot clear these.
                plan.keep_values(each.values, "large")
                after = (t for value in each.values for t in flow.carried(value, {"Mul"}))
                plan.keep_values((t for t in after if t not in measured), "large")
        self._soften(self._masks, remember=True)
        plan.keep_measured(measured)
        plan.keep_angles(measured)
        return ranges

    def _soften(self, masks: list[HugeValues], remember: bool) -> None:
        for tensor in (tensor for mask in masks for tensor in mask.constants):
            data = softened(self._flow.literals[tensor])
            set_literal(tensor, data)
            if remember:
                self._flow.literals[tensor], self._peaks[tensor] = data, MASK
                if tensor in self._flow.stored:
                    self._flow.stored[tensor] = data

    def _account(self, recaster: Recaster) -> Iterator[Diagnostic]:
        flow, plan = self._flow, self._plan
        converted, kept = 0, dict[str, list[str]]()
        for step in flow.steps:
            if plan.converts(step):
                converted += not step.is_passage
            elif step.obstacle or step.is_open:
                is_float = any(map(flow.is_source, (*step.inputs, *step.outputs)))
                reason = plan.kept.get(step) if step.is_open else step.obstacle
                if is_float and not step.is_passage:
                    is_by_operator = reason in ("schema", "custom")
                    label = step.node.op if is_by_operator else step.node.label
                    kept.setdefault(reason or "", []).append(label)
        weights = len(recaster.converted & flow.stored.keys())
        yield note(
            f"converted {plural(converted, 'node')} and {plural(weights, 'constant')} to "
            f"{self._name}, and added {plural(len(recaster.casts), 'Cast')}"
        )
        old = "their type" if self._target == FLOAT else "float32"
        for reason, words in _REASONS.items():
            if labels := kept.get(reason):
                why = words.format(target=self._name, opset=self._graph.opset)
                examples = listing(dict.fromkeys(labels), 5 if reason == "schema" else 2)
                yield note(f"kept {old} for {plural(len(labels), 'node')} {why}: {examples}")
        if self._target == BFLOAT16 and "schema" in kept and self._graph.opset < 22:
            yield note("Conv, the pools and others have bfloat16 from `opset 22` on")
        if self._masks:
            names = listing((t.name for mask in self._masks for t in mask.constants), 2)
            yield note(f"masks now use ±{MASK:,.0f}, so that their sums stay finite: {names}")

    def _say_ranges(self, ranges: Ranges | None) -> Iterator[Diagnostic]:
        if self._target != FLOAT16:
            return
        large = [tensor for tensor, why in self._plan.pinned.items() if why == "large"]
        worst = max(large, key=lambda tensor: self._peaks.get(tensor, 0), default=None)
        if worst and "large" in self._plan.kept.values() and self._peaks.get(worst, 0) > TOO_LARGE:
            top = f"{self._peaks[worst]:.3g}"
            yield note(f"{quoted(worst.name)} reaches {top}; the limit is half of float16's 65,504")
        if ranges is None:
            yield note("the model was not run, so only its constants were checked for overflow")
        elif not ranges.samples:
            yield warning(
                f"only the constants were checked for overflow, since the model was not run: "
                f"{ranges.failure}"
            )
        else:
            first = clip(ranges.samples[0], 200)
            if ranges.are_given:
                yield note(f"checked ranges on the given inputs: {first}")
            else:
                yield note(
                    f"checked ranges on {plural(len(ranges.samples), 'made-up sample')}, such as "
                    f"{first}; real data may reach further, so give some with --inputs"
                )
            if missed := [t.name for t in ranges.missed if t not in self._plan.pinned]:
                yield warning(
                    f"{plural(len(missed), 'value')} in subgraphs that no sample was seen to run "
                    f"could not be checked for overflow: {listing(missed, 2)}"
                )

    def _say_ends(self) -> Iterator[Diagnostic]:
        for tensor in filter(self._flow.is_source, self._ends):
            if why := _END_REASONS.get(self._plan.pinned.get(tensor, "")):
                role = "output" if tensor.writers else "input"
                yield warning(f"the {role} {quoted(tensor.name)} keeps its type, {why}")
