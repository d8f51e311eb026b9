"""What works on each element alone, and is no sum or product: casts, tests, roots and clips."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from textir.ir import dtypes
from textir.ir.dtypes import ELEMENT_TYPES
from textir.proving import forms
from textir.proving.arithmetic import Calculus, sorted_forms
from textir.proving.atoms import Linearity
from textir.proving.constants import holds_positions
from textir.proving.forms import (
    TRUE,
    ZERO,
    Cases,
    Normal,
    Summands,
    as_access,
    as_constant,
    as_index,
    as_number,
    by_cases,
    constant,
    if_negative,
    select,
)
from textir.proving.proof import Assumption
from textir.proving.symbolic import Operand, Symbolic
from textir.proving.tables import ONE, PRECISIONS, Coefficient, is_numeric, widened

#: Those that constants often go through. onnxruntime works out the others.
_FUNCTIONS: dict[Hashable, Callable[..., Any]] = {
    "Abs": np.abs,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Pow": np.float_power,
    "Max": np.maximum,
    "Min": np.minimum,
}
_TESTS = {"<": operator.lt, "<=": operator.le, "==": operator.eq}
_CLIP, _WIDENED = "clip", "widened"
#: The test that a Softmax gave NaN.
MASKED_ROW = "masked row"
SOFTMAX = "softmax"


def _constants(*operands: Normal) -> list[Coefficient] | None:
    found = [c for c in map(as_constant, operands) if c is not None]
    return found if len(found) == len(operands) else None


def function(
    name: Hashable, x: Symbolic, *others: Operand, commutes: bool = False, **traits: Any
) -> Symbolic:
    """Apply a function of which nothing is known but its `name`, and the atom's `traits`."""
    arithmetic = x.arithmetic

    def element(*operands: Summands) -> Normal:
        if name in _FUNCTIONS and (known := _constants(*operands)):
            return constant(arithmetic.computed(name, _FUNCTIONS[name], *known))
        ordered = sorted_forms(operands) if commutes else operands
        is_partial = name in ("Log", "Pow") and not arithmetic.is_positive(operands[0])
        own: dict[str, Any] = {"is_partial": is_partial, **traits}
        return arithmetic.atoms.apply((name, x.is_float), ordered, **own)

    return x.each(element, *others)


def sqrt(x: Symbolic) -> Symbolic:
    arithmetic = x.arithmetic

    def of_product(form: Summands) -> Normal:
        if known := _constants(form):
            return constant(arithmetic.computed("sqrt", np.sqrt, *known))
        ((factors, (number, slack, entries)),) = form
        rest = ((factors, Coefficient(math.copysign(1, number), 0, entries)),)
        root = arithmetic.atoms.apply(
            "sqrt",
            (rest,),
            is_nonnegative=True,
            is_positive=arithmetic.is_positive(rest),
            is_partial=not arithmetic.is_nonnegative(rest),
        )
        factor = arithmetic.computed("sqrt", np.sqrt, Coefficient(abs(number), slack))
        return by_cases(arithmetic.multiply, root, constant(factor))

    return x.each(lambda form: by_cases(of_product, arithmetic.grouped(form)))


def _starts_with_zero(known: Coefficient) -> bool:
    return any(table.read([np.array(0)] * len(at))[0] == 0 for table, at in known.entries)


def truth(arithmetic: Calculus, form: Normal) -> Normal:
    """Return a boolean as a choice between 0 and 1."""

    def decided(leaf: Summands) -> Normal:
        if (number := as_number(leaf)) is not None:
            return TRUE if number else ZERO
        if test := as_access(leaf):
            return select(test, TRUE, ZERO)
        if (known := as_constant(leaf)) and _starts_with_zero(known):
            # A table and its negation are one test.
            opposite = arithmetic.computed("==", operator.eq, known, Coefficient(0), smooth=False)
            holds = by_cases(decided, arithmetic.atoms.apply("true", (constant(opposite),)))
            return by_cases(lambda side: ZERO if side else TRUE, holds)
        return by_cases(decided, arithmetic.atoms.apply("true", (leaf,)))

    return by_cases(decided, form)


def compared(how: str, x: Symbolic, other: Operand) -> Symbolic:
    """`how` is "<", "<=" or "=="."""
    if isinstance(other, Symbolic) and other.elem_type != x.elem_type:
        raise TypeError
    if how == "<=" and not x.is_float:
        return negated(compared("<", other if isinstance(other, Symbolic) else x.number(other), x))
    arithmetic = x.arithmetic

    def element(one: Summands, two: Summands) -> Normal:
        if known := _constants(one, two):
            return constant(arithmetic.computed(how, _TESTS[how], *known, smooth=False))
        a, b = as_index(one), as_index(two)
        if a is not None and b is not None and not x.is_float:
            equal = if_negative(a - b - 1, TRUE, ZERO)
            return if_negative(a - b, *((TRUE, ZERO) if how == "<" else (ZERO, equal)))
        operands = sorted_forms((one, two)) if how == "==" else (one, two)
        op = how if x.is_float else (how, "whole")  # the form of an int64 does not show it wrap
        return truth(arithmetic, arithmetic.atoms.apply(op, operands, linearity=Linearity.JUMPING))

    return x.each(element, other, elem_type=dtypes.BOOL)


def where(condition: Symbolic, then: Symbolic, otherwise: Symbolic) -> Symbolic:
    if condition.elem_type != dtypes.BOOL or then.elem_type != otherwise.elem_type:
        raise TypeError
    arithmetic = then.arithmetic

    def element(test: Summands, yes: Summands, no: Summands) -> Normal:
        if (number := as_number(test)) is not None:
            return yes if number else no
        if known := _constants(test, yes, no):
            return constant(arithmetic.computed("where", _chosen, *known, smooth=True))
        return by_cases(lambda holds: yes if holds else no, truth(arithmetic, test))

    found = condition.each(element, then, otherwise, elem_type=then.elem_type)
    return found.like(_without_guards(arithmetic, found.form)) if then.is_float else found


def _chosen(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test != 0, yes, no)


def _without_guards(arithmetic: Calculus, form: Normal) -> Normal:
    """Leave out what mends masks. `c if x == c else x` is x, also if one c is off by rounding."""
    if not isinstance(form, Cases):
        return form
    then, otherwise = (_without_guards(arithmetic, side) for side in form[1:])
    if arithmetic.atoms[form.test.atom].op == MASKED_ROW or _hides_row(arithmetic, form):
        arithmetic.rely(Assumption.NO_MASKED_ROW, (form.test.atom, then))
        return otherwise
    if arithmetic.atoms[form.test.atom].op == "==" and as_number(then) is not None:
        number, value = arithmetic.opened(form.test)
        if arithmetic.atoms.are_equal(then, number) and arithmetic.atoms.are_equal(
            otherwise, value
        ):
            return otherwise
    return form if (then, otherwise) == form[1:] else select(form.test, then, otherwise)


def _hides_row(arithmetic: Calculus, form: Cases) -> bool:
    """Whether the test is that a mask is -inf all along the row of the Softmax that it guards."""
    atoms, weight = arithmetic.atoms, as_access(form.otherwise)
    if not weight or atoms[weight.atom].op != SOFTMAX or atoms[form.test.atom].op != "==":
        return False
    lowest, largest = arithmetic.opened(form.test)
    peak = as_access(largest)
    if as_number(lowest) != -math.inf or not peak or atoms[peak.atom].op != ("max", True):
        return False
    (mask,), (scores,) = arithmetic.opened(peak), arithmetic.opened(weight)
    along = forms.variables_of(mask) - forms.variables_of(largest)
    if not (along and along <= forms.variables_of(scores)):
        return False

    def differs(bias: Summands, score: Summands) -> Normal:
        is_finite = not (atoms.is_partial(bias) or atoms.is_data(bias))  # a fed mask may hold -inf
        return ZERO if is_finite or set(bias) <= set(score) else TRUE

    return by_cases(differs, mask, scores) == ZERO


def negated(x: Symbolic) -> Symbolic:
    return where(x, x.number(0), x.number(1))


def clip(x: Symbolic, low: Coefficient | None, high: Coefficient | None) -> Symbolic:
    """For floats, and bounds that are numbers. None is no bound."""
    arithmetic, largest = x.arithmetic, PRECISIONS[x.elem_type].largest
    if not arithmetic.ignores_rounding:  # a float16 does overflow
        largest = max(largest, PRECISIONS[dtypes.FLOAT].largest)
    ends = low or Coefficient(-math.inf), high or Coefficient(math.inf)
    if not ends[0].number <= ends[1].number or math.inf in (ends[0].number, -ends[1].number):
        raise ValueError

    def element(form: Summands) -> Normal:
        least, most = ends
        if not arithmetic.atoms.is_partial(form):  # else the ends of the type cut off infinities
            least = least if least.number > -largest else Coefficient(-math.inf)
            most = most if most.number < largest else Coefficient(math.inf)
        return clipped(arithmetic, form, least, most)

    return x.each(element)


def clips_of(arithmetic: Calculus, form: Summands) -> set[tuple[Coefficient, Coefficient]]:
    """Return the bounds to which the first model clips forms of the same atoms."""
    return arithmetic.clips[frozenset(access.atom for access in forms.accesses(form))]


def clipped(
    arithmetic: Calculus,
    form: Summands,
    low: Coefficient,
    high: Coefficient,
    only_old: bool = False,
) -> Normal:
    """Scale the larger bound to 1, so that `clip(x + 3, 0, 6) / 6` is a HardSigmoid."""
    if known := _constants(form):
        return constant(arithmetic.computed(_CLIP, np.clip, *known, low, high))
    if arithmetic.atoms.first_new == math.inf:
        clips_of(arithmetic, form).add((low, high))
    ((factors, scale), *others) = form
    if not others and len(factors) == 1 and scale.number > 0 and not scale.entries:
        if factors[0].power == 1 and arithmetic.atoms[factors[0].atom].op == _CLIP:
            inner, *bounds = (
                by_cases(arithmetic.multiply, each, constant(scale))
                for each in arithmetic.opened(factors[0])
            )
            least, most = (sorted((c, low, high))[1] for c in _constants(*bounds) or ())
            return by_cases(lambda leaf: clipped(arithmetic, leaf, least, most, only_old), inner)
    if low.number == high.number and not arithmetic.atoms.is_partial(form):
        return constant(low)
    sizes = [c._replace(number=abs(c.number)) for c in (low, high) if math.isfinite(c.number)]
    if not sizes or (
        low.number <= 0 and high.number == math.inf and arithmetic.is_nonnegative(form)
    ):
        return form
    unit = max(sizes) if max(sizes).number else ONE
    shrunk = arithmetic.power(constant(unit), -1)
    operands = [
        by_cases(arithmetic.multiply, f, shrunk) for f in (form, constant(low), constant(high))
    ]
    found = arithmetic.atoms.apply(
        _CLIP,
        operands,
        linearity=Linearity.SMOOTH if max(sizes).number else Linearity.POSITIVE,
        only_old=only_old,
        is_nonnegative=low.number >= 0,
        is_positive=low.number > 0,
    )
    return by_cases(arithmetic.multiply, found, constant(unit))


def holds_all(wide: int, narrow: int) -> bool:
    """Whether each value of one type is one of another."""
    if wide == narrow or narrow == dtypes.BOOL:
        return True
    if not (is_numeric(wide) and is_numeric(narrow)) or wide == dtypes.BOOL:
        return False
    if ELEMENT_TYPES[narrow].is_float:
        a, b = PRECISIONS.get(wide), PRECISIONS.get(narrow)
        return bool(a and b and a.digits >= b.digits and a.largest >= b.largest)
    least, most = ELEMENT_TYPES[narrow].limits
    if ELEMENT_TYPES[wide].is_float:
        return wide in PRECISIONS and most < 2 ** PRECISIONS[wide].digits
    return ELEMENT_TYPES[wide].limits[0] <= least and most <= ELEMENT_TYPES[wide].limits[1]


def _is_plain(elem_type: int) -> bool:
    """Types of fewer bits are cast by rules of their own."""
    element = ELEMENT_TYPES[elem_type]
    is_integer = is_numeric(elem_type) and not element.is_float and element.bits >= 8
    return is_integer or elem_type in PRECISIONS


def _is_only_rounded(arithmetic: Calculus, form: Summands, target: int) -> bool:
    """Whether a cast to another float costs only precision, and no position, count or constant."""
    if (number := as_number(form)) is not None:
        precision = PRECISIONS[target]
        return (
            not 0 < abs(number) < math.inf or precision.tiniest < abs(number) <= precision.largest
        )
    if forms.is_constant(form):
        return not holds_positions(form)
    access = as_access(form)
    op = access and arithmetic.atoms[access.atom].op
    return arithmetic.atoms.is_data(form) and not (
        isinstance(op, tuple) and op[:2] == ("cast", False)
    )


def cast(x: Symbolic, target: int) -> Symbolic:
    """Only a cast that can change no value leaves no trace."""
    source, arithmetic, atoms = x.elem_type, x.arithmetic, x.arithmetic.atoms
    if source == target:
        return x
    if not (_is_plain(source) and _is_plain(target)):
        raise TypeError
    if target == dtypes.BOOL:
        return negated(compared("==", x, 0))
    are_floats = source in PRECISIONS and target in PRECISIONS

    def converted(values: Any) -> Any:
        return widened(np.asarray(values).astype(dtypes.numpy_dtype(target)), target)[0]

    def element(form: Summands) -> Normal:
        if (
            are_floats
            and arithmetic.ignores_rounding
            and _is_only_rounded(arithmetic, form, target)
        ):
            return form
        if known := _constants(form):
            found = arithmetic.computed(("cast", target), converted, *known, smooth=False)
            return constant(found)
        access = as_access(form)
        atom = atoms[access.atom] if access else None
        if access and atom and atom.op == (_WIDENED, target):
            return arithmetic.opened(access)[0]
        if atom and atom.held_by and holds_all(target, atom.held_by):
            return form
        if holds_all(target, source) and not x.is_float and target not in PRECISIONS:
            return form
        if are_floats and holds_all(target, source):
            # The sum of two float16s is not that of the same numbers as floats.
            return atoms.apply((_WIDENED, source), (form,), held_by=source)
        if (index := as_index(form)) is not None and target == dtypes.INT32 and not x.is_float:
            if not -(2**31) <= index.span[0] <= index.span[1] < 2**31:
                arithmetic.rely(Assumption.ORDINARY_SIZES, index)
            return form
        linearity = Linearity.SMOOTH if are_floats else Linearity.JUMPING
        return atoms.apply(
            ("cast", x.is_float, target), (form,), linearity=linearity, held_by=target
        )

    return x.each(element, elem_type=target)
