"""Operators that work on each element alone."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce

import numpy as np

from textir.analysis.sizes.algebra import at_least
from textir.ir import dtypes
from textir.operators.traits import NONNEGATIVE, is_random
from textir.proving import forms
from textir.proving.arithmetic import GROUPED, Calculus
from textir.proving.atoms import Linearity
from textir.proving.forms import Normal, Summands, as_index, as_number, if_negative, of_index
from textir.proving.node_view import NodeView, defines
from textir.proving.opaque import unknown_tensor
from textir.proving.pointwise import cast, clip, compared, function, negated, sqrt, where
from textir.proving.symbolic import Symbolic
from textir.proving.tables import Coefficient

#: A higher power is an atom.
_MAX_POWER = 8
#: The default ends of an old Clip lie beyond this.
_NO_BOUND = 3.4e38


def scalar(x: Symbolic | None) -> Coefficient | None:
    """Return the one number that a value holds everywhere. Raises a LookupError if it has none."""
    if x is None:
        return None
    found = forms.as_constant(x.form)
    if found is None or found.entries:
        raise LookupError
    return found


@defines("Identity")
def _identity(call: NodeView) -> Symbolic:
    return call[0]


@defines("Dropout")
def _dropout(call: NodeView) -> Symbolic | list[Symbolic]:
    training = call.optional(2)
    if is_random(call.node, call.version) or (training and as_number(training.form) != 0):
        raise LookupError
    call.ignore("ratio", "seed", 1)
    x = call[0]
    if call.version >= 12:
        return [x, x.like(forms.TRUE, None, dtypes.BOOL)] if call.wants(1) else x
    kind = dtypes.BOOL if call.version >= 10 else x.elem_type
    return [x, unknown_tensor("old mask", [x], x.dims, kind)] if call.wants(1) else x


@defines("Add", "Sum", "Sub", "Mul")
def _arithmetic(call: NodeView) -> Symbolic:
    how = {"Sub": operator.sub, "Mul": operator.mul}.get(call.op, operator.add)
    result: Symbolic = reduce(how, call.operands)
    return result


@defines("Mean")
def _mean(call: NodeView) -> Symbolic:
    return reduce(Symbolic.__add__, call.operands) / len(call.operands)


@defines("Neg")
def _negative(call: NodeView) -> Symbolic:
    return -call[0]


@defines("Reciprocal")
def _reciprocal(call: NodeView) -> Symbolic:
    return call[0] ** -1


@defines("Div", "Mod")
def _quotient(call: NodeView) -> Symbolic:
    x, by = call[0], call[1]
    if call.op == "Div" and x.is_float:
        return x / by
    name = call.op, call.attr("fmod")
    if not (x.is_float or all(as_index(f) for f in forms.leaves(by.form))):
        call.demand_of_data("divisor", by.form, 0)

    def element(one: Summands, other: Summands) -> Normal:
        a, b = as_index(one), as_index(other)
        if not (x.is_float or a is None or b is None or b.terms or a.low is None):
            if (at_least(a.low, 0) or name == ("Mod", 0)) and at_least(b.offset, 0):
                call.demand_at_least(b.offset, 1)
                return of_index(a // b.offset if call.op == "Div" else a % b.offset)
        found = x.arithmetic.atoms.apply(
            (name, x.is_float), (one, other), linearity=Linearity.JUMPING, is_partial=x.is_float
        )
        # The least integer over -1 is too large.
        return found if x.is_float or (as_number(other) or 0) > 0 else x.wrapped(found)

    return x.each(element, by)


@defines("Pow")
def _power(call: NodeView) -> Symbolic:
    x, exponent = call[0], as_number(call[1].form)
    if not x.is_float:
        raise TypeError
    if not exponent or abs(exponent) > _MAX_POWER or (exponent % 1 and abs(exponent) != 0.5):
        # Only a whole power of a negative number is a number.
        is_whole = exponent is not None and math.isclose(exponent, np.round(exponent), rel_tol=1e-3)
        is_whole |= exponent is None and forms.is_constant(call[1].form)  # some of them may be
        return function(
            "Pow", x, call[1], linearity=Linearity.JUMPING if is_whole else Linearity.SMOOTH
        )
    found = x ** int(exponent) if exponent % 1 == 0 else sqrt(x) ** int(2 * exponent)
    return found.expand(*call[1].dims)


@defines("Sqrt")
def _root(call: NodeView) -> Symbolic:
    return sqrt(call[0])


def named(op: str, x: Symbolic) -> Symbolic:
    """Apply an operator without attributes, such as Erf, which is its own definition."""
    is_bounded = op in ("Sin", "Cos", "Tanh", "Erf", "Sigmoid")
    if not x.is_float:  # the least integer has no positive twin
        return function(op, x).each(x.wrapped)
    is_positive = op in ("Exp", "Sigmoid", "Softplus")
    return function(
        op, x, is_nonnegative=op in NONNEGATIVE, is_positive=is_positive, is_data=is_bounded
    )


def _multiplied_out(arithmetic: Calculus, form: Summands) -> Normal:
    """`x * (1 + c * x²)` is `x + c * x³`. Some write the one in Gelu's tanh, and some the other."""
    if len(form) != 1 or len(form[0][0]) != 2:
        return form
    ((factors, scale),) = form
    sums = {f for f in factors if arithmetic.atoms[f.atom].op == (GROUPED, False)}
    for x, rest in (factors, factors[::-1]):
        inner = arithmetic.opened(rest)[0] if rest in sums and rest.power == x.power == 1 else ()
        if isinstance(inner, forms.Cases) or forms.outline(inner) != ((), (x._replace(power=2),)):
            continue
        if all(c.number > 0 and not c.entries for _, c in inner):
            whole = arithmetic.opened(x)[0] if x in sums else forms.of_access(x)
            first = forms.by_cases(
                arithmetic.multiply, whole, forms.constant(inner[0][1].times(scale))
            )
            third = forms.of_access(x._replace(power=3), inner[1][1].times(scale))
            return forms.by_cases(arithmetic.add, first, third)
    return form


@defines("Tanh")
def _tanh(call: NodeView) -> Symbolic:
    return named("Tanh", call[0].each(partial(_multiplied_out, call[0].arithmetic)))


@defines("Abs", "Exp", "Log", "Sin", "Cos", "Erf", "Sigmoid", "Softplus")
def _named(call: NodeView) -> Symbolic:
    return named(call.op, call[0])


@defines("Max", "Min")
def _extreme(call: NodeView) -> Symbolic:
    is_max = call.op == "Max"

    def of_two(x: Symbolic, y: Symbolic) -> Symbolic:
        if x.elem_type != y.elem_type:
            raise TypeError
        for value, bound in ((x, y), (y, x)):
            if x.is_float and as_number(bound.form) is not None:
                ends = (scalar(bound), None) if is_max else (None, scalar(bound))
                return clip(value, *ends).expand(*bound.dims)
        if not x.is_float and all(
            as_index(f) is not None for v in (x, y) for f in forms.leaves(v.form)
        ):
            return x.each(lambda a, b: _by_order(a, b, is_max), y)
        return function(call.op, x, y, commutes=True)

    return reduce(of_two, call.operands)


def _by_order(one: Summands, other: Summands, is_max: bool) -> Normal:
    a, b = as_index(one), as_index(other)
    assert a is not None and b is not None
    return if_negative(a - b, *((other, one) if is_max else (one, other)))


@defines("Relu")
def _relu(call: NodeView) -> Symbolic:
    return clip(call[0], Coefficient(0), None)


@defines("Clip")
def _clip(call: NodeView) -> Symbolic:
    x = call[0]
    if call.version < 11:
        ends = (call.attr(name) for name in ("min", "max"))
        return clip(x, *(scalar(x.number(e)) if abs(e) < _NO_BOUND else None for e in ends))
    return clip(x, scalar(call.optional(1)), scalar(call.optional(2)))


def ramp(x: Symbolic, slope: float, offset: float) -> Symbolic:
    return clip(x * slope + offset, Coefficient(0), Coefficient(1))


@defines("HardSigmoid")
def _hard_sigmoid(call: NodeView) -> Symbolic:
    return ramp(call[0], call.attr("alpha"), call.attr("beta"))


@defines("HardSwish")
def _hard_swish(call: NodeView) -> Symbolic:
    return call[0] * ramp(call[0], 1 / 6, 0.5)


@defines("Swish")
def _swish(call: NodeView) -> Symbolic:
    return call[0] * named("Sigmoid", call[0] * call.attr("alpha"))


@defines("Mish")
def _mish(call: NodeView) -> Symbolic:
    return call[0] * named("Tanh", named("Softplus", call[0]))


def gelu(x: Symbolic, approximate: str = "none") -> Symbolic:
    if approximate == "none":
        curve = named("Erf", x * math.sqrt(0.5))
    elif approximate == "tanh":
        curve = named("Tanh", (x + x**3 * 0.044715) * math.sqrt(2 / np.pi))
    else:
        raise ValueError
    return x * (curve + 1) * 0.5


@defines("Gelu")
def _gelu(call: NodeView) -> Symbolic:
    return gelu(call[0], call.attr("approximate"))


def leaky(x: Symbolic, slope: Symbolic | float) -> Symbolic:
    return function("leaky", x, slope)


@defines("LeakyRelu", "PRelu")
def _leaky(call: NodeView) -> Symbolic:
    if call.op == "LeakyRelu" and call.attr("alpha") == 0:
        return clip(call[0], Coefficient(0), None)
    return leaky(call[0], call[1] if call.op == "PRelu" else call.attr("alpha"))


@defines("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _comparison(call: NodeView) -> Symbolic:
    how = "==" if call.op == "Equal" else "<=" if call.op.endswith("Equal") else "<"
    return compared(how, *call.operands[:: -1 if call.op.startswith("Greater") else 1])


@defines("Not")
def _not(call: NodeView) -> Symbolic:
    return negated(call[0])


@defines("And", "Or", "Xor")
def _logical(call: NodeView) -> Symbolic:
    x, y = call.operands
    then, otherwise = {"And": (y, x.number(0)), "Or": (x.number(1), y)}.get(call.op) or (
        negated(y),
        y,
    )
    return where(x, then, otherwise)


@defines("Where")
def _where(call: NodeView) -> Symbolic:
    return where(*call.operands)


@defines("Cast", "CastLike")
def _cast(call: NodeView) -> Symbolic:
    call.ignore("round_mode")  # it is for floats of 8 bits
    return cast(call[0], call.attr("to") if call.op == "Cast" else call[1].elem_type)
