"""NumPy's subscripts as nodes: ranges are one Slice, a number a Gather, and `None` an Unsqueeze."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from textir.grammar.document import Mistake
from textir.grammar.reading.syntax import Token
from textir.grammar.source import sizes
from textir.grammar.source.syntax import Expression, PathSyntax, StretchSyntax, SubscriptSyntax
from textir.grammar.source.target import Target
from textir.grammar.source.values import Numbers, SizeValue, Value

#: What a range that is open at its end gives to Slice, forwards and backwards.
LAST, BEFORE_FIRST = 2**63 - 1, -(2**63)
NEGATIVE_AXES = 11


class Selection(NamedTuple):
    """One node of a subscript, without its first operand."""

    op: str
    operands: list[Value]
    attrs: dict[str, Any]


def _is_none(index: object) -> bool:
    return isinstance(index, PathSyntax) and index.parts[0].text == "None"


def _axes(indices: Sequence[Any], counts: Callable[[Any], bool]) -> Iterator[tuple[int, Any]]:
    """Yield the axis of each index that `counts`. After `...` they count from the end."""
    kept = [index for index in indices if isinstance(index, Token) or counts(index)]
    dots = next((at for at, index in enumerate(kept) if isinstance(index, Token)), len(kept))
    yield from enumerate(kept[:dots])
    yield from ((at - len(kept), kept[at]) for at in range(dots + 1, len(kept)))


def selections(
    syntax: SubscriptSyntax, target: Target, evaluate: Callable[[Expression], Value]
) -> Iterator[Selection]:
    indices = syntax.indices
    dots = [index for index in indices if isinstance(index, Token)]
    if dots[1:]:
        raise Mistake("a subscript has one '...' at most", dots[1].start, dots[1].end)
    if dots and dots[0] is not indices[-1] and target.opset < NEGATIVE_AXES:
        message = f"before opset {NEGATIVE_AXES}, write a ':' for each axis in the place of '...'"
        raise Mistake(message, dots[0].start, dots[0].end)
    given = list(_axes(indices, lambda index: not _is_none(index)))
    ranges = {axis: i for axis, i in given if isinstance(i, StretchSyntax) and any(i.bounds)}
    if ranges:
        yield _slice(syntax, ranges, target, evaluate)
    picks = [(axis, index) for axis, index in given if not isinstance(index, StretchSyntax)]
    values = {axis: evaluate(index) for axis, index in picks}
    if len(picks) > 1 and not all(map(_is_single, values.values())):
        message = "several indices must each be one whole number; use Gather or GatherND"
        raise Mistake(message, syntax.start, syntax.end)
    # Each takes an axis away, so the innermost go first.
    for axis in sorted(values, key=lambda axis: -abs(axis)):
        yield Selection("Gather", [values[axis]], {"axis": axis} if axis else {})
    left = _axes(indices, lambda index: isinstance(index, StretchSyntax) or _is_none(index))
    if added := [axis for axis, index in left if _is_none(index)]:
        if not all(map(_is_single, values.values())):
            raise Mistake("None cannot stand beside a tensor of indices", syntax.start, syntax.end)
        if target.opset < sizes.AXES_OPERAND:
            yield Selection("Unsqueeze", [], {"axes": added})
        else:
            yield Selection("Unsqueeze", [Value(target.integers(added))], {})


def _is_single(value: Value) -> bool:
    content = value.content
    return value.whole_number is not None or (
        isinstance(content, SizeValue) and not content.is_list
    )


def _slice(
    syntax: SubscriptSyntax,
    ranges: dict[int, StretchSyntax],
    target: Target,
    evaluate: Callable[[Expression], Value],
) -> Selection:
    def number(value: int) -> Value:
        return Value(Numbers(np.array(value, np.int64), syntax))

    def bound(given: Expression) -> Value:
        content = (value := evaluate(given)).content
        if isinstance(content, Numbers | SizeValue) and not _is_single(value):
            raise Mistake("this must be one whole number", given.start, given.end)
        return value

    rows = []
    for stretch in ranges.values():
        first, stop, step = (bound(b) if b and not _is_none(b) else None for b in stretch.bounds)
        if step and step.whole_number == 0:
            raise Mistake("a step cannot be 0", stretch.start, stretch.end)
        is_backwards = step is not None and (step.whole_number or 0) < 0
        is_natural = step and isinstance(step.content, SizeValue) and step.content.is_natural
        if step and step.whole_number is None and not (is_natural or (first and stop)):
            message = "this step may be negative, so the range needs both of its ends"
            raise Mistake(message, stretch.start, stretch.end)
        first = first or number(-1 if is_backwards else 0)
        rows.append([first, stop or number(BEFORE_FIRST if is_backwards else LAST), step])
    starts, ends, steps = ([value or number(1) for value in column] for column in zip(*rows))  # noqa: B905
    has_steps = any(row[2] for row in rows)
    if target.opset >= sizes.SLICE_OPERANDS:
        columns = [starts, ends, [*map(number, ranges)], *[steps] * has_steps]
        return Selection("Slice", [Value(sizes.listed(target, each)) for each in columns], {})
    attrs = {"starts": [v.whole_number for v in starts], "ends": [v.whole_number for v in ends]}
    if has_steps or None in (*attrs["starts"], *attrs["ends"]):
        message = f"before opset {sizes.SLICE_OPERANDS}, a range takes only numbers, and no step"
        raise Mistake(message, syntax.start, syntax.end)
    return Selection("Slice", [], {**attrs, "axes": list(ranges)})
