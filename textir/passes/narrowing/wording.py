"""What `precision` says: what it kept and why, and how the result was checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from textir.analysis.keyed import grouped
from textir.analysis.precision.extremes import MASK, TOO_LARGE, HugeValues
from textir.analysis.precision.plan import PrecisionPlan
from textir.diagnostics import Diagnostic, note, warning
from textir.errors import clip, listing, plural, quoted
from textir.ir.dtypes import BFLOAT16, FLOAT, type_name
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.passes.narrowing.holding import Measurement
from textir.passes.narrowing.ranges import Ranges
from textir.passes.recasting import Recaster
from textir.sampling.arrays import Gap
from textir.sampling.given import describe_feed

_REASONS = {
    "asked": "as asked",
    "large": "where values could overflow",
    "small": "where values would underflow",
    "squares": "where squares are summed to normalise",
    "counts": "where sizes, indices or positions are computed",
    "angles": "where angles of many turns are computed",
    "decisions": "leading up to a comparison or a choice",
    "poles": "leading up to a Log, a divisor or the like",
    "sums": "of sums that grow with the input",
    "distances": "where a distance is the difference of large terms",
    "measured": "whose rounding would spoil the outputs",
    "quantized": "of quantization",
    "sequence": "sharing a sequence with kept ones",
    "schema": "whose operators cannot work in {target} at opset {opset}",
    "custom": "of custom operators",
    "unknown": "whose types are not known",
}
_MAX_ENDS = 3
_END_REASONS = {
    "large": "since it could overflow",
    "counts": "since it gives sizes, indices or positions",
    "sums": "since it is a sum that grows with the input",
    "poles": "since a Log or a divisor depends on its faintest parts",
    "small": "since a tiny weight scales it",
    "decisions": "since a comparison or a choice depends on its last digits",
    "measured": "since rounding it would spoil the outputs",
    "sequence": "since no Cast takes a sequence",
}


def say_plan(
    plan: PrecisionPlan, recaster: Recaster, masks: list[HugeValues], peaks: Mapping[Tensor, float]
) -> Iterator[Diagnostic]:
    flow, converted, kept = plan.flow, 0, dict[str, list[str]]()
    target = "float32" if flow.target == FLOAT else type_name(flow.target)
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
        f"{target}, and added {plural(len(recaster.casts), 'Cast')}"
    )
    old = "their type" if flow.target == FLOAT else "float32"
    for reason, words in _REASONS.items():
        if labels := kept.get(reason):
            why = words.format(target=target, opset=flow.graph.opset)
            examples = listing(dict.fromkeys(labels), 5 if reason == "schema" else 2)
            yield note(f"kept {old} for {plural(len(labels), 'node')} {why}: {examples}")
    if flow.target == BFLOAT16 and "schema" in kept and flow.graph.opset < 22:
        yield note("Conv, the pools and others have bfloat16 from `opset 22` on")
    if masks:
        names = listing((t.name for mask in masks for t in mask.constants), 2)
        yield note(f"masks now use ±{MASK:,.0f}, so that their sums stay finite: {names}")
    large = [tensor for tensor, why in plan.pinned.items() if why == "large"]
    worst = max(large, key=lambda tensor: peaks.get(tensor, 0), default=None)
    if worst and "large" in plan.kept.values() and peaks.get(worst, 0) > TOO_LARGE:
        top = f"{peaks[worst]:.3g}"
        yield note(f"{quoted(worst.name)} reaches {top}; the limit is half of float16's 65,504")


def _error(gap: Gap) -> str:
    if gap.problem:
        return f"{quoted(gap.name)} differs: {gap.problem}"
    share = f"{100 * gap.relative:.2g}%" if gap.relative < 0.5 else f"{gap.relative:.0%}"
    return (
        f"{quoted(gap.name)} is off by up to {gap.max_abs_diff:.2g}, {share} of its largest value"
    )


def say_measurement(
    plan: PrecisionPlan, ranges: Ranges, measured: Measurement
) -> Iterator[Diagnostic]:
    first = clip(describe_feed(ranges.samples[0]), 200)
    if ranges.are_given:
        yield note(f"ran it with rounding after every node, on the given inputs: {first}")
    else:
        yield note(
            f"ran it with rounding after every node, on {plural(len(ranges.samples), 'sample')} "
            f"made up like {first}; real data may behave otherwise, so give some with --inputs"
        )
    within = [gap for gap in measured.gaps if not gap.diverges and gap.name not in measured.blank]
    if worst := max(within, key=Gap.severity, default=None):
        among = f" (the worst of {len(within)} outputs)" if len(within) > 1 else ""
        error = f"0 for {listing((g.name for g in within), 3)}" if worst.identical else None
        yield note(f"measured error: {error or _error(worst) + among}")
    if tied := [gap for gap in measured.gaps if gap.diverges]:
        yield warning(
            f"a choice between nearly equal values went the other way, though each is within the "
            f"tolerance, so {_error(max(tied, key=Gap.severity))}"
        )
    if measured.spoiled and "measured" in (*plan.kept.values(), *plan.pinned.values()):
        worst = max(measured.spoiled, key=Gap.severity)
        hint = "" if worst.problem else "; --rtol and --atol allow more"
        yield note(f"without keeping what spoils the outputs, {_error(worst)}{hint}")
    if measured.blank:
        names = listing(measured.blank, 3)
        yield warning(f"unchecked, since no sample gave anything but zeros or NaNs: {names}")
    if missed := [tensor.name for tensor in ranges.missed if tensor not in plan.pinned]:
        yield warning(
            f"{plural(len(missed), 'value')} in subgraphs that no sample was seen to run "
            f"could not be checked: {listing(missed, 2)}"
        )


def say_ends(plan: PrecisionPlan) -> Iterator[Diagnostic]:
    graph = plan.flow.graph
    ends = filter(plan.flow.is_source, dict.fromkeys([*true_inputs(graph), *graph.outputs]))
    groups = grouped(ends, lambda t: ("output" if t.writers else "input", plan.pinned.get(t, "")))
    for (role, reason), tensors in groups.items():
        if why := _END_REASONS.get(reason):
            names = [tensor.name for tensor in tensors]
            for name in names[:_MAX_ENDS]:
                yield warning(f"the {role} {quoted(name)} keeps its type, {why}")
            if more := names[_MAX_ENDS:]:
                yield warning(f"likewise {plural(len(more), f'more {role}')}: {listing(more, 2)}")
