"""From real numbers to quantised ones, and back.

Where rounding is set aside, a quantised value is `steps(x, scale) + zero`. That atom stands for
`x / scale`, and gives `x` back once it is multiplied by the scale.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from textir.ir import dtypes
from textir.ir.dtypes import ELEMENT_TYPES
from textir.proving import forms
from textir.proving.arithmetic import Calculus
from textir.proving.atoms import Linearity
from textir.proving.definitions.quantized_weights import Limits, are_static, stepped, tabulated
from textir.proving.forms import ZERO, Access, Normal, Summands, as_constant, by_cases, constant
from textir.proving.pointwise import cast, clipped, clips_of
from textir.proving.proof import Assumption
from textir.proving.symbolic import Symbolic
from textir.proving.tables import ONE, PRECISIONS, Coefficient

_STEPS = "steps"


class Scaled(NamedTuple):
    """A scale and a zero point, which broadcast to the values that they are for."""

    scale: Symbolic
    zero: Symbolic


def limits_of(elem_type: int) -> Limits:
    element = ELEMENT_TYPES[elem_type]
    if not element.is_float:
        return element.limits
    import ml_dtypes

    largest = float(ml_dtypes.finfo(element.dtype).max)
    return -largest, largest


def _retyped(x: Symbolic, elem_type: int) -> Symbolic:
    return x.like(x.form, None, elem_type)


def in_steps(arithmetic: Calculus, real: Summands, scale: Summands) -> Normal:
    if not real:
        return ZERO
    return arithmetic.atoms.apply(_STEPS, (real, scale), is_transient=True, is_data=True)


def _is_steps(arithmetic: Calculus, access: Access) -> bool:
    return access.power == 1 and arithmetic.atoms[access.atom].op == _STEPS


def has_steps(arithmetic: Calculus, form: Normal) -> bool:
    return any(_is_steps(arithmetic, access) for access in forms.accesses(form))


def _range(scale: Summands, zero: Summands, limits: Limits) -> tuple[float, float, float] | None:
    """Return a range that holds those of all channels, and the least of their steps."""
    s, z = as_constant(scale), as_constant(zero)
    if s is None or z is None:
        return None
    steps, zeros = (np.ravel(c[0] * math.prod(e.table.dense[0] for e in c[2])) for c in (s, z))
    if not steps.min() > 0:
        raise ValueError
    low, high = ((limit - zeros) * steps for limit in limits)
    return float(low.min()), float(high.max()), float(steps.min())


def _within(arithmetic: Calculus, form: Summands, low: float, high: float, step: float) -> Normal:
    """Return the Clip of the other model that a range makes needless, or else the form itself."""
    if (number := forms.as_number(form)) is not None:
        held = min(max(number, low), high)
        return form if abs(held - number) <= step else constant(Coefficient(held, step))
    arithmetic.rely(Assumption.WIDE_RANGES, object())
    if arithmetic.atoms.first_new == math.inf:  # nothing tells yet what the range stands for
        is_relu = low == 0
        return clipped(arithmetic, form, Coefficient(0), Coefficient(math.inf)) if is_relu else form
    # A zero point is a whole number, so a range may lie half a step beside what it was made for.
    reach = step * 0.51
    for least, most in sorted(clips_of(arithmetic, form), key=lambda b: (-b[0][0], b[1][0])):
        if least.number - least.slack - reach <= low and high <= most.number + most.slack + reach:
            with suppress(LookupError):
                return clipped(arithmetic, form, least, most, only_old=True)
    return form


def quantized(x: Symbolic, by: Scaled) -> Symbolic:
    """The result is of the zero point's type."""
    arithmetic, elem_type = x.arithmetic, by.zero.elem_type
    limits = limits_of(elem_type)
    if x.elem_type not in PRECISIONS or by.scale.elem_type not in PRECISIONS:
        raise TypeError
    if are_static(x, *by) and not ELEMENT_TYPES[elem_type].is_float:

        def rounded(values: Any, scale: Any, zero: Any) -> Any:
            ratio = values.astype(np.float32) / scale.astype(np.float32)
            return np.clip(np.rint(ratio).astype(np.float64) + zero, *limits).astype(np.int64)

        return tabulated(("quantized", elem_type), rounded, elem_type, x, *by)

    def element(form: Summands, scale: Summands, zero: Summands) -> Normal:
        is_data = arithmetic.atoms.is_data(form) or forms.is_constant(form)
        if not (arithmetic.ignores_rounding and is_data):
            return arithmetic.atoms.apply(
                ("quantized", elem_type),
                (form, scale, zero),
                linearity=Linearity.JUMPING,
                held_by=elem_type,
            )
        ends = _range(scale, zero, limits)
        real = _within(arithmetic, form, *ends) if ends else form
        steps = by_cases(lambda leaf: in_steps(arithmetic, leaf, scale), real)
        return by_cases(arithmetic.add, steps, zero)

    return x.each(element, *by, elem_type=elem_type)


def _unscaled(arithmetic: Calculus, factors: forms.Product, c: Coefficient) -> Normal:
    """Return a product in which a scale has met the steps that it is for."""
    for place, access in enumerate(factors):
        if _is_steps(arithmetic, access):
            real, scale = arithmetic.opened(access)
            rest = ((factors[:place] + factors[place + 1 :], c),)
            if arithmetic.atoms.are_equal(rest, scale):
                return real
            if forms.is_constant(rest) and forms.is_constant(scale):
                inverse = by_cases(lambda leaf: arithmetic.power(leaf, -1), scale)
                ratio = by_cases(arithmetic.multiply, rest, inverse)
                return by_cases(arithmetic.multiply, real, ratio)
    return ((factors, c),)


def unscaled(x: Symbolic) -> Symbolic:
    arithmetic = x.arithmetic

    def element(form: Summands) -> Normal:
        total: Normal = ZERO
        for summand in form:
            total = by_cases(arithmetic.add, total, _unscaled(arithmetic, *summand))
        return total

    return x.each(element) if has_steps(arithmetic, x.form) else x


def as_real(x: Symbolic, elem_type: int) -> Symbolic:
    """Return quantised numbers as floats, which hold them all but for those of 32 bits."""
    is_unrounded = any(
        x.arithmetic.atoms[each.atom].is_transient for each in forms.accesses(x.form)
    )
    if is_unrounded or forms.is_constant(x.form):
        return _retyped(x, elem_type)
    return cast(x, elem_type)


def dequantized(x: Symbolic, by: Scaled, limits: Limits | None = None) -> Symbolic:
    """The result is of the scale's type. `limits` are for numbers that do not fill their type."""
    arithmetic, elem_type = x.arithmetic, by.scale.elem_type
    if elem_type not in PRECISIONS:
        raise TypeError
    ends = limits or limits_of(x.elem_type)
    if arithmetic.ignores_rounding and are_static(x, *by):
        operands = [each.spread_at(x.axes) for each in (x, *by)]
        if not any(isinstance(form, forms.Cases) for form in operands):
            return x.like(stepped(x, operands, elem_type, ends), None, elem_type)

    def element(form: Summands, scale: Summands, zero: Summands) -> Normal:
        if arithmetic.ignores_rounding and all(map(_is_fixed, (form, scale, zero))):
            return stepped(x, (form, scale, zero), elem_type, ends)
        minus = arithmetic.multiply(zero, constant(Coefficient(-1)))
        return by_cases(arithmetic.multiply, by_cases(arithmetic.add, form, minus), scale)

    def _is_fixed(form: Summands) -> bool:
        return are_static(x.like(form)) or forms.as_number(form) is not None

    numbers, zero = (as_real(each, elem_type) for each in (x, by.zero))
    return unscaled(numbers.each(element, by.scale, zero))


def _scalings(x: Symbolic) -> Iterator[Scaled]:
    for leaf in forms.leaves(x.form):
        for place, (factors, c) in enumerate(leaf):
            if c == ONE and len(factors) == 1 and _is_steps(x.arithmetic, factors[0]):
                scale, zero = x.arithmetic.opened(factors[0])[1], leaf[:place] + leaf[place + 1 :]
                if not (forms.variables_of(scale) or forms.variables_of(zero)):
                    yield Scaled(x.like(scale, (), dtypes.FLOAT), x.like(zero, ()))


def scaling_of(x: Symbolic) -> Scaled | None:
    """Return the one scale and zero point by which a value was quantised."""
    return next(_scalings(x), None)


def requantized(real: Symbolic, by: Scaled) -> Symbolic:
    """Like `quantized`, for values that cannot have left the range."""
    arithmetic = real.arithmetic

    def element(form: Summands, scale: Summands, zero: Summands) -> Normal:
        return by_cases(arithmetic.add, in_steps(arithmetic, form, scale), zero)

    return real.each(element, *by, elem_type=by.zero.elem_type)
