"""What an edit read: the properties of the base that it may have relied on.

A merge sees only the results of edits, not their grounds. So whatever an edit of that form can
rely on counts as read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from textir.errors import quoted
from textir.ir import dtypes
from textir.ir.attributes import AttributeRef
from textir.ir.walk import nested_nodes
from textir.merging.edit import INERT, Edit
from textir.merging.version import ENDS, Computation, Key, Version
from textir.merging.writes import Aspect, Property, kinds_of_work
from textir.operators.traits import BROADCASTING, DESCRIPTIONS, ELEMENTWISE, MEASURING, Role

#: What replaces one of these does not depend on sizes. A PRelu's slopes lie along an axis.
_SIZELESS = (ELEMENTWISE - BROADCASTING - {"PRelu"}) | INERT
#: The operands that spell out the sizes of a result, unlike repeats, steps or paddings.
_SIZES = {"Reshape": 1, "Expand": 1, "Split": 1, "Resize": 3, "CenterCropPad": 1}
_AXES_AS_OPERAND = {op for op, row in DESCRIPTIONS.items() if row.roles[1:2] == (Role.AXIS,)}


class Read(NamedTuple):
    """The edit of the step `by` relies on `what`. `why` begins a sentence."""

    what: Property
    by: Key
    why: str


def reads(edit: Edit) -> list[Read]:
    kinds = (_by_new_steps, _by_lost_nodes, _by_kept_steps, _by_calls, _by_sizes)
    return [read for kind in kinds for read in kind(edit)]


def _by_new_steps(edit: Edit) -> Iterator[Read]:
    """What was added or changed is written for its operands, and for the graphs that it runs."""
    base, side = edit.base, edit.side
    inherited = {value for step in edit.replaced.values() for value in step.inputs}
    for reader, value in edit.new_reads:
        why = f"in {edit.who}, {side.describe(reader)} now reads {base.describe(value)}"
        yield Read(Property(Aspect.MEANING, value), reader, why)
        if reader in edit.added and side.steps[reader].is_node:
            yield Read(Property(Aspect.SOURCE, value, side.form(reader)), reader, why)
        if value not in inherited:
            yield Read(Property(Aspect.PURPOSE, value), reader, why)
    for key, step in (edit.added | edit.changed).items():
        for graph in side.runs(key) if step.is_node else ():
            if (ENDS, graph) in base.steps:
                why = f"{edit.who} {'added' if key in edit.added else 'changed'}"
                why += f" {side.describe(key)}"
                yield Read(Property(Aspect.SIGNATURE, graph), key, why)
                if key in edit.added:
                    yield Read(Property(Aspect.SHARE, graph), key, why)


def _by_lost_nodes(edit: Edit) -> Iterator[Read]:
    """A node is fused, folded or dropped for what it reads, or since a neighbour does its work."""
    base = edit.base
    still_read = {value for _, value in edit.new_reads}
    for key, step in edit.replaced.items():
        did = f"{edit.who} {'removed' if key in edit.removed else 'replaced'} {base.describe(key)}"
        yield Read(Property(Aspect.BODY, step.op), key, did)
        now, operands = edit.side.steps.get(key), step.inputs
        is_bypassed = edit.side.weights.keys().isdisjoint(step.outputs)
        if step.standard_op in INERT and is_bypassed and operands[0] in edit.side.items:
            operands = operands[1:]  # the first just flows on
        is_sizeless = step.standard_op in _SIZELESS or bool(
            now and {step.standard_op, now.standard_op} <= BROADCASTING
        )
        for value in (value for value in operands if value is not None):
            why = f"{did}, which read {base.describe(value)}"
            yield Read(Property(Aspect.TYPE if is_sizeless else Aspect.SHAPE, value), key, why)
            if value not in edit.side.readers:
                yield Read(Property(Aspect.SOURCE, value), key, why)
            is_weight = value in base.weights and not edit.is_literal(value)
            is_passed_on = value in now.inputs if now else is_weight and value in still_read
            if not is_passed_on and step.standard_op not in MEASURING:
                yield Read(Property(Aspect.CONTENT, value), key, why)

    def by_heir(lost: Key, heir: Key, kind: Hashable = None) -> Read:
        why = f"{edit.who} removed {base.describe(lost)}, whose work {base.describe(heir)} may do"
        return Read(Property(Aspect.WORK, heir, kind), lost, why)

    for key, step in edit.replaced.items():
        if key in edit.removed and step.standard_op not in INERT:
            for near in _beside(base, step):
                yield from (by_heir(key, near, kind) for kind in kinds_of_work(step))
    yield from (by_heir(lost, host) for host, lost in edit.fusions[0].items())


def _beside(base: Version, step: Computation) -> Iterator[Key]:
    """Yield the nodes above and below a step, looking through those that do nothing."""
    above, below = list(step.inputs), list(step.outputs)
    for values in (above, below):
        for value in values:
            for key in [base.node_of(value)] if values is above else base.readers.get(value, ()):
                if key is not None and (near := base.steps[key]).is_node:
                    yield key
                    if near.standard_op in INERT:
                        values += set(near.inputs if values is above else near.outputs) - {*values}


def _by_kept_steps(edit: Edit) -> Iterator[Read]:
    """An operand may have gone, or two nodes have changed places, as it made no difference."""
    base, side = edit.base, edit.side
    for reader, old, new in edit.rewirings:
        if old != new and old not in side.readers:
            why = f"{edit.who} bypassed {base.describe(old)}, so that {side.describe(reader)}"
            yield Read(Property(Aspect.SOURCE, old), reader, f"{why} no longer reads it")
    for key, passed in edit.overtaken.items():
        why = f"{edit.who} moved {base.describe(key)} past {base.describe(passed)}"
        yield Read(Property(Aspect.SETTINGS, key), key, why)
    for key, step in edit.changed.items():
        for old, new in zip_longest(base.steps[key].inputs, step.inputs) if step.is_node else ():
            if new is None and old is not None and old not in step.inputs:
                why = f"in {edit.who}, {base.describe(key)} no longer reads {base.describe(old)}"
                yield Read(Property(Aspect.CONTENT, old), key, why)


def _by_calls(edit: Edit) -> Iterator[Read]:
    """A function may have taken in what its calls give it, and a call its function's default."""
    base, side = edit.base, edit.side
    unused = {
        function: sorted(_uses(base, function) - _uses(side, function))
        for function in base.functions.values()
        if function in edit.graphs and function in side.items
    }

    def by_function(function: Key, holder: Key) -> Iterator[Read]:
        for name in unused.get(function, ()):
            why = f"in {edit.who}, {base.describe(function)} has lost a use of {quoted(name)}"
            yield Read(Property(Aspect.ATTRIBUTE, holder, name), (ENDS, function), why)

    for function in unused:
        yield from by_function(function, (ENDS, function))
    for key, call in base.nodes():
        if not (ends := base.steps.get((ENDS, call.op))):
            continue
        yield from by_function(call.op, key)
        where = f"in {edit.who}, {base.describe(key)}"
        for parameter, value in zip(ends.outputs, call.inputs, strict=False):
            is_unread = parameter in base.readers and parameter not in side.readers
            if is_unread and value is not None and key in side.steps:
                why = f"{where} no longer depends on {base.describe(value)}"
                yield Read(Property(Aspect.CONTENT, value), key, why)
        for name in edit.changed_attributes(key):
            now, default = side.steps[key].attrs, ends.attrs.get(name)
            if call.attrs.get(name, default) == now.get(name, default):
                did = "states" if name in now else "leaves out"
                why = f"{where} {did} the default {quoted(name)}"
                yield Read(Property(Aspect.ATTRIBUTE, (ENDS, call.op), name), key, why)


def _uses(version: Version, function: Key) -> Counter[str]:
    """Count the references to each of a function's attributes."""
    nodes = nested_nodes(version.items[function])
    return Counter(v.name for n in nodes for v in n.attrs.values() if isinstance(v, AttributeRef))


def _by_sizes(edit: Edit) -> Iterator[Read]:
    """A node that names axes or sizes relies on those of the nearest old values above it."""
    base, side = edit.base, edit.side
    passed_up: dict[Key, dict[tuple[Aspect, Hashable], Key]] = {}
    for key, step in reversed(list(side.nodes())):
        if step.standard_op in MEASURING:
            continue
        needs = dict.fromkeys(_named_of_shapes(edit, key), key)
        for value in step.outputs:
            needs = passed_up.get(value, {}) | needs
        for value in step.inputs if needs else ():
            if value is not None and value not in base.items:
                passed_up.setdefault(value, {}).update(needs)
            elif value is not None and value not in base.weights:
                for (aspect, size), by in needs.items():
                    what = "sizes" if aspect is Aspect.SIZE else "axes"
                    why = f"in {edit.who}, {side.describe(by)} is written for the {what}"
                    why += f" of {base.describe(value)}"
                    yield Read(Property(aspect, value, size), by, why)


def _named_of_shapes(edit: Edit, key: Key) -> Iterator[tuple[Aspect, Hashable]]:
    step, is_new = edit.side.steps[key], key in edit.added or key in edit.replaced
    op = step.standard_op
    if is_new and op not in _SIZELESS and op not in BROADCASTING:
        yield Aspect.AXES, None
    # An axis can be counted from either end, as long as the rank stays.
    if not is_new and (
        {"axis", "axes"}.intersection(edit.changed_attributes(key))
        or (op in _AXES_AS_OPERAND and edit.alters(key, literals_only=True))
    ):
        yield Aspect.RANK, None
    slot = _SIZES.get(op, len(step.inputs))
    data = edit.side.weights.get(step.inputs[slot]) if slot < len(step.inputs) else None
    if data and data.elem_type == dtypes.INT64 and (is_new or edit.alters(key)):
        stated: list[int] = [] if data.fault() else data.array().ravel().tolist()
        if op == "Reshape" and all(size > 0 for size in stated):
            yield Aspect.SIZE, None
        yield from ((Aspect.SIZE, size) for size in ([sum(stated)] if op == "Split" else stated))
