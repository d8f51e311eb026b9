"""A new node that was written for sizes or axes that the other side has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from textir.analysis.operators import BROADCASTING
from textir.ir import dtypes
from textir.ir.value_type import Dim, is_size
from textir.reconcile.conflict import Conflict
from textir.reconcile.edit import MEASURING, SIZELESS, Edit
from textir.reconcile.version import Key, Step, Version

#: The operands that hold sizes.
_SIZES = {"Reshape": 1, "Expand": 1, "Split": 1, "Resize": 3, "CenterCropPad": 1}


def _shapes(edit: Edit, value: Key) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    return edit.base.types[value].shape or (), edit.side.types[value].shape or ()


def _is_permuted(edit: Edit, value: Key) -> bool:
    old, new = _shapes(edit, value)
    return old != new and Counter(old) == Counter(new)


def _states_a_size(version: Version, step: Step, edit: Edit, value: Key) -> bool:
    """Whether a step has a constant that spells out a size which `edit` changed in `value`."""
    slot = _SIZES.get(step.standard_op, len(step.inputs))
    data = version.weights.get(step.inputs[slot]) if slot < len(step.inputs) else None
    if data is None or data.elem_type != dtypes.INT64 or data.fault():
        return False
    stated: list[int] = data.array().ravel().tolist()
    if step.standard_op == "Split":
        stated = [sum(stated)]
    lost = {a for a, b in zip(*_shapes(edit, value), strict=False) if a != b and is_size(a)}
    is_whole = step.standard_op == "Reshape" and all(size > 0 for size in stated)
    return bool(lost) and (is_whole or not lost.isdisjoint(stated))


def stale_sizes(edit: Edit, other: Edit) -> Iterator[Conflict]:
    base, side = edit.base, other.side
    # Each value of the other side, with a value of the base above it that `edit` resized.
    resized = {value: value for value in edit.retyped if value not in base.weights}
    for key, step in side.nodes() if resized else ():
        source = next((resized[value] for value in step.inputs if value in resized), None)
        is_new = key in other.added or key in other.replaced
        if source is None or edit.side.steps.get(key) == step or step.standard_op in MEASURING:
            continue
        resized |= {value: source for value in step.outputs if value not in base.items}
        is_elementwise = step.standard_op in SIZELESS or step.standard_op in BROADCASTING
        if is_new and not is_elementwise and _is_permuted(edit, source):
            what = "axes"
        elif (is_new or other.alters(key)) and _states_a_size(side, step, edit, source):
            what = "sizes"
            if not is_new and edit.alters(key):
                continue  # the two constants are joined, or clash
        else:
            continue
        where = f"in {other.who}, {side.describe(key)} is written for the {what}"
        reason = f"{where} of {base.describe(source)}, which {edit.who} changed"
        yield Conflict(reason, (key, source))
