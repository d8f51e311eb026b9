"""The values of made-up inputs, in the styles that bring out different faults."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

import numpy as np

from textir.analysis.boundary_values import BoundaryValues
from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.value_type import ValueType, is_size
from textir.sampling.sizes import SizePlan

_WORDS = ("one", "two", "three", "Four fünf 6", "")
#: So few integers may be sizes.
_FEW = 8


class Habit(Enum):
    """What callers usually feed as token types, as a mask, and as positions."""

    ZEROS = auto()
    ONES = auto()
    COUNTING = auto()
    COUNTING_AFTER_CACHE = auto()

    def values(self, shape: list[int], cached: int) -> Array:
        if self in (Habit.ZEROS, Habit.ONES):
            return np.full(shape, int(self is Habit.ONES))
        first = cached if self is Habit.COUNTING_AFTER_CACHE else 0
        return np.broadcast_to(first + np.arange(shape[-1]), shape)


@dataclass(frozen=True)
class Style:
    """How values are drawn. The default gives what most models expect."""

    plain: bool = True
    scale: float = 1
    sign: int = 0  # of all values; 0 for both
    whole: bool = False  # which gives zeros and ties
    #: Which of an input's boundary values fills it, and how far off; or all of them, mixed.
    boundary: int | None = None
    beside: int = 0
    mixed: bool = False
    #: Each input takes a style of its own, for conditions on several.
    apart: bool = False
    sizes: SizePlan | None = None
    #: Values at which formulas that look equal part, such as integers that overflow.
    edge: Literal["zeros", "tiny", "halves", "ramp", "huge", "limits", "emptied"] | None = None

    @property
    def is_aimed(self) -> bool:
        """Whether it goes for a condition in the graph, however unusual the values must be."""
        return self.mixed or self.apart or self.boundary is not None

    @property
    def is_extreme(self) -> bool:
        """Whether its values may be so far from usual ones that a model magnifies rounding."""
        return self.is_aimed or self.edge is not None or (self.scale > 1 and not self.plain)


PLAIN = Style()
#: Both signs, and several magnitudes.
BROAD = (
    Style(False, 10),
    Style(False, 0.01),
    Style(False, 3, sign=-1),
    Style(False, 2, whole=True),
    Style(False, 1000),
)
ONE_SIDED = tuple(Style(False, scale, sign) for scale in (1, 30, 1e4) for sign in (1, -1))


def any_style(boundaries: BoundaryValues, generator: Any) -> Style:
    if boundaries.values and generator.random() < 0.7:
        index, beside = generator.integers(len(boundaries.values)), generator.choice([0, 0, 1, -1])
        return Style(False, boundary=index, beside=beside, mixed=generator.random() < 0.3)
    styles = (PLAIN, *BROAD, *ONE_SIDED)
    return styles[int(generator.integers(len(styles)))]


def draw(
    known: ValueType, shape: list[int], boundaries: BoundaryValues, style: Style, generator: Any
) -> Array:
    element = dtypes.ELEMENT_TYPES[known.elem_type]
    is_text = element.code == dtypes.STRING
    marks = [mark for mark in boundaries.values if isinstance(mark, str) == is_text]
    if is_text:
        if marks and style.boundary is not None and not style.beside:
            return np.full(shape, marks[style.boundary % len(marks)], object)
        return np.asarray(generator.choice([*marks, *_WORDS], shape)).astype(object)
    if element.code == dtypes.BOOL:
        return np.asarray(generator.random(shape) < (0.5, 1, 0)[style.sign])
    if element.is_float:
        values = _floats(known, shape, style, generator)
    else:
        values = _integers(element, shape, boundaries.limit, style, generator)
    if marks and (style.mixed or style.boundary is not None):
        if style.mixed:
            aims, beside = generator.choice(marks, shape), generator.integers(-1, 2, shape)
        else:
            aims, beside = np.full(shape, marks[(style.boundary or 0) % len(marks)]), style.beside
        reach = generator.uniform(0.01, 1, shape) * (1 + abs(aims) / 8) if element.is_float else 1
        aims = aims + beside * reach
        values = np.where(generator.random(shape) < 0.8, aims, values) if style.mixed else aims
    return _held(np.asarray(values), element, boundaries.limit)


def _floats(known: ValueType, shape: list[int], style: Style, generator: Any) -> Any:
    few = len(shape) <= 1 and math.prod(shape) <= 4 and all(map(is_size, known.shape or ()))
    if style.edge == "zeros":
        return np.zeros(shape)
    if style.edge == "halves":
        return np.arange(math.prod(shape)).reshape(shape) % 6 + generator.integers(-3, 1) + 0.5
    if style.edge == "ramp":
        return np.linspace(0, style.sign, math.prod(shape)).reshape(shape)
    if few and style.plain:  # usually scales, which should not be zero or negative
        return generator.uniform(0.5, 1.5, shape)
    values = generator.normal(size=shape) * style.scale
    if style.sign:
        values = abs(values) * style.sign
    return np.round(values) + 0.0 if style.whole else values


def _integers(
    element: dtypes.ElementType, shape: list[int], limit: int | None, style: Style, generator: Any
) -> Any:
    if limit is not None:
        return generator.integers(0, max(limit, 1), shape)
    if element.bits <= 8:
        signed = element.name.startswith("int")
        low = -(1 << element.bits - 1) if signed else 0
        return generator.integers(low, low + (1 << element.bits), shape)
    if style.edge == "limits" and math.prod(shape) > _FEW:
        limits = np.iinfo(element.dtype)
        offsets = generator.integers(0, limits.max, shape, element.dtype)
        offsets >>= generator.choice([0, 3], shape).astype(element.dtype)
        is_low = generator.random(shape) < 0.5
        return np.where(is_low, limits.min + offsets, limits.max - offsets)
    if style.edge == "huge":
        # As a size, each is either affordable or refused at once.
        least = 1 << {16: 14, 32: 24, 64: 40}[element.bits]
        return least + 2 * generator.integers(0, 1000, shape) + 1
    if not style.plain:
        # A few integers may be sizes or trip counts, which must stay affordable.
        top = math.ceil(min(style.scale, 100 if len(shape) <= 1 else math.inf))
        return generator.integers(0 if style.sign > 0 else -top, top * (style.sign >= 0) + 1, shape)
    if len(shape) <= 1:
        return generator.integers(2, 5, shape)  # lengths and counts
    values = generator.random(shape) < 0.8  # a mask, which should hide no whole row
    values[..., :1] = True
    return values.astype(np.int64)


def _held(values: Array, element: dtypes.ElementType, limit: int | None) -> Array:
    """Bring values within what the type, and the table that they index, can hold."""
    if element.is_float and element.bits < 32:
        import ml_dtypes

        top = float(ml_dtypes.finfo(element.dtype).max)
        values = values.clip(-top, top)
    elif element.name.startswith("uint"):
        values = abs(values)
    if limit and not element.is_float:
        values = np.asarray(values).clip(0, limit - 1)
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(element.dtype)
