"""An edit that relied on two things being equal, against one that may have told them apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import reduce
from operator import or_

from textir.merging.conflict import Conflict
from textir.merging.edit import Edit
from textir.merging.version import Computation, Key, Version
from textir.operators.traits import MEASURING


def _reach(version: Version, other: Edit, bits: dict[Key, int]) -> dict[Key, int]:
    """Return for each value which of the other side's changes flow into it, as bits."""
    reach = {value: bits.get(value, 0) for value in version.weights}
    for key, step in version.nodes():
        found = reduce(or_, (bits.get(each, 0) for each in (key, *version.runs(key))))
        for value in version.needs(key):
            is_measured = step.standard_op in MEASURING
            found |= bits.get(("type", value), 0) if is_measured else reach.get(value, 0)
        reach |= dict.fromkeys(step.outputs, found)
    return reach


def parted_values(edit: Edit, other: Edit) -> Iterator[Conflict]:
    """A reader that was moved to an equal value, or to a copy, needs the two to stay equal."""
    base, side = edit.base, edit.side
    rewirings = set(edit.rewirings) - set(other.rewirings)
    if not rewirings:
        return
    changes: list[Key] = [*other.changed, *other.replaced, *other.revalued, *other.graphs]
    changes += [("type", value) for value in other.retyped]
    # What both sides did alike is in both values already.
    changes = [k for k in changes if not edit.shares(k, other)]
    bits = {key: 1 << place for place, key in enumerate(changes)}
    before, after = _reach(base, other, bits), _reach(side, other, bits)

    def culprit(mask: int) -> Key:
        key = changes[mask.bit_length() - 1]
        return key[1] if isinstance(key, tuple) and key[0] == "type" else key

    for reader, old, new in (rewiring for rewiring in edit.rewirings if rewiring in rewirings):
        where = f"in {edit.who}, {side.describe(reader)}"
        is_kept = old != new and old in side.items
        gained, lost = after.get(new, 0), before.get(old, 0)
        gained, lost = gained & ~lost, lost & ~gained
        if old != new and new in base.items and base.are_twins(old, new):
            if not other.side.are_twins(old, new) and other.side.items.keys() & {old, new}:
                pair = f"{base.describe(new)} for the equal {base.describe(old)}"
                reason = f"{where} reads {pair}, but in {other.who} they differ"
                yield Conflict(reason, (reader, old, new))
        elif gained and not (is_kept and old in side.readers and old not in base.weights):
            if new in base.items and is_kept and old not in base.weights:
                continue  # merely routed elsewhere
            reason = f"{where} has come to depend on {base.describe(culprit(gained))}"
            yield Conflict(f"{reason}, which {other.who} changed", (reader, culprit(gained)))
        elif lost and is_kept and (old in other.refolded or side.are_twins(old, new)):
            reason = f"{where} no longer depends on {base.describe(culprit(lost))}"
            yield Conflict(f"{reason}, which {other.who} changed", (reader, culprit(lost)))


def _outline(version: Version, function: Key) -> Counter[Hashable]:
    def own(step: Computation) -> Hashable:
        return step.standard_op, tuple(map(version.content, step.inputs))

    root = version.items[function]
    return Counter(own(step) for key, step in version.nodes() if version.root_of(key) is root)


def parted_functions(edit: Edit, other: Edit) -> Iterator[Conflict]:
    """A call that was moved to an equal function needs the two to stay equal."""
    base = edit.base
    called = {step.op for step in edit.replaced.values()}
    lost = [function for function in base.functions.values() if function in called]
    for key, step in (edit.added | edit.changed).items():
        was = base.steps[key].op if key in base.steps else None
        if step.op in other.graphs and step.op != was and other.side.steps.get(key) != step:
            for old in lost:
                if old != step.op and _outline(base, old) == _outline(base, step.op):
                    where = f"in {edit.who}, {edit.side.describe(key)} calls"
                    pair = f"{base.describe(step.op)} for {base.describe(old)}, which is like it"
                    yield Conflict(f"{where} {pair}, and {other.who} changed it", (key, step.op))
                    break
