"""Sums over an axis or a window: matrix products, convolutions, pools and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from textir.analysis.sizes.algebra import Term, is_unnamed, maximum
from textir.ir import dtypes
from textir.proving import forms
from textir.proving.constants import settled
from textir.proving.definitions.elementwise import named
from textir.proving.forms import TRUE, ZERO, Normal, if_negative
from textir.proving.indices import Position
from textir.proving.node_view import NodeView, defines
from textir.proving.pointwise import function, sqrt
from textir.proving.symbolic import Symbolic, plainest
from textir.proving.tables import PRECISIONS, Coefficient


@defines("MatMul")
def _matmul(call: NodeView) -> Symbolic:
    return call[0] @ call[1]


def gemm(call: NodeView, a: Symbolic, b: Symbolic) -> Symbolic:
    """Return `alpha` times the product."""
    a, b = (
        x.transpose(1, 0) if call.attr(name) else x for x, name in ((a, "transA"), (b, "transB"))
    )
    if not a.is_float:
        raise TypeError
    return (a @ b) * float(call.attr("alpha", 1.0))


@defines("Gemm")
def _gemm(call: NodeView) -> Symbolic:
    found, bias, beta = gemm(call, call[0], call[1]), call.optional(2), call.attr("beta")
    return found + bias * beta if bias else found


@defines("Einsum")
def _einsum(call: NodeView) -> Symbolic:
    left, arrow, right = call.attr("equation").replace(" ", "").partition("->")
    pairs = [*zip(left.split(","), call.operands, strict=True)]
    if not call[0].is_float or len(pairs) > 2:
        raise LookupError
    # The axes that the dots stand for get digits for names.
    dots = "0123456789"[: max(x.rank + 3 - len(term) if "." in term else 0 for term, x in pairs)]
    terms = [term.replace("...", dots) for term, _ in pairs]
    sizes: dict[str, Term] = {}
    for term, x in zip(terms, call.operands, strict=True):
        for letter, dim in zip(term, x.dims, strict=True):
            if sizes.setdefault(letter, dim) != dim:
                raise LookupError
    once = "".join(sorted(x for x in sizes if x.isalpha() and left.count(x) == 1))
    kept = right.replace("...", dots) if arrow else dots + once
    summed = [letter for letter in sizes if letter not in kept]

    def element(*places: Position) -> Normal:
        def factors(*inner: Position) -> list[Normal]:
            at = dict(zip([*kept, *summed], places + inner, strict=True))
            found = [call[slot].at([at[x] for x in term]) for slot, term in enumerate(terms)]
            return [*found, TRUE][:2]

        return call[0].total([sizes[letter] for letter in summed], factors)

    return call[0].made([sizes[letter] for letter in kept], element)


class Sliding(NamedTuple):
    """How a window goes along one axis."""

    stride: int
    dilation: int
    before: Term
    after: Term

    def place(self, step: Position, within: Position) -> Position:
        return step * self.stride + within * self.dilation - self.before


def _slidings(call: NodeView, sizes: Sequence[Term], window: Sequence[Term]) -> list[Sliding]:
    count, automatic = len(sizes), call.attr("auto_pad", "NOTSET")
    strides, gaps = (call.attr(name) or [1] * count for name in ("strides", "dilations"))
    pads = call.attr("pads") or [0] * 2 * count
    if list(window) != call.attr("kernel_shape", list(window)):
        raise ValueError
    if automatic != "NOTSET" and (any(pads) or any(gap != 1 for gap in gaps)):
        raise ValueError
    if automatic in ("SAME_UPPER", "SAME_LOWER"):
        if not all(isinstance(k, int) and k >= s for k, s in zip(window, strides, strict=True)):
            raise LookupError  # onnxruntime would then pad by less than nothing
        axes = zip(sizes, window, strides, strict=True)
        totals = [maximum((size - 1) // s * s + k - size, 0) for size, k, s in axes]
        pads = [(total + (automatic == "SAME_LOWER")) // 2 for total in totals]
        pads += [total - first for total, first in zip(totals, pads, strict=True)]
    return [Sliding(*each) for each in zip(strides, gaps, pads[:count], pads[count:], strict=True)]


def _under_window(
    x: Symbolic,
    leading: Sequence[Position],
    slidings: list[Sliding],
    steps: Sequence[Position],
    within: Sequence[Position],
    filler: Normal,
) -> Normal:
    places = [s.place(i, k) for s, i, k in zip(slidings, steps, within, strict=True)]
    form = x.at([*leading, *places])
    for sliding, index, size in zip(slidings, places, x.dims[2:], strict=True):
        # Without padding no window leaves the input, though that may be hard to show.
        if sliding.after != 0:
            form = if_negative(index - size, form, filler)
        form = if_negative(index, filler, form)
    return form


def with_bias(x: Symbolic, bias: Symbolic | None) -> Symbolic:
    return x + bias.reshape(*bias.dims, *[1] * (x.rank - 2)) if bias else x


def convolved(call: NodeView, x: Symbolic, weight: Symbolic) -> Symbolic:
    (filters, channels, *window), groups = weight.dims, call.attr("group", 1)
    slidings = _slidings(call, x.dims[2:], window)
    plainest(x.dims[1], channels * groups)
    dims = [
        (size + s.before + s.after - (k - 1) * s.dilation - 1) // s.stride + 1
        for size, k, s in zip(x.dims[2:], window, slidings, strict=True)
    ]

    def element(n: Position, m: Position, *steps: Position) -> Normal:
        first = m // (filters // groups) * channels
        return x.total(
            [channels, *window],
            lambda c, *k: (
                _under_window(x, (n, first + c), slidings, steps, k, ZERO),
                weight.at([m, c, *k]),
            ),
        )

    return x.made((x.dims[0], filters, *dims), element)


@defines("Conv")
def _conv(call: NodeView) -> Symbolic:
    return with_bias(convolved(call, call[0], call[1]), call.optional(2))


@defines("ConvTranspose")
def _conv_transpose(call: NodeView) -> Symbolic:
    x, weight, groups = call[0], call[1], call.attr("group")
    (channels, filters, *window), dims = weight.dims, call.dims("output_padding")
    if call.attr("auto_pad") != "NOTSET":
        raise LookupError
    slidings, each = _slidings(call, x.dims[2:], window), channels // groups
    # With the filters of all groups on one axis, each can be found to have a factor of its own.
    by_filter = weight.made(
        (groups * filters, each, *window),
        lambda m, c, *k: weight.at([m // filters * each + c, m % filters, *k]),
    )
    by_filter = settled(by_filter) if groups > 1 else by_filter

    def element(n: Position, m: Position, *steps: Position) -> Normal:
        def factors(c: Position, *k: Position) -> tuple[Normal, Normal]:
            axes = [*zip(slidings, steps, k, strict=True)]
            spots = [i + s.before - within * s.dilation for s, i, within in axes]
            places = [spot // s.stride for spot, s in zip(spots, slidings, strict=True)]
            form = x.padded_at([n, m // filters * each + c, *places], ZERO)
            for spot, s in zip(spots, slidings, strict=True):
                form = if_negative(spot % s.stride - 1, form, ZERO)
            return form, by_filter.at([m, c, *k])

        return x.total([each, *window], factors)

    return with_bias(x.made(dims, element), call.optional(2))


def _norm(x: Symbolic, order: int, summed: Callable[[Symbolic], Symbolic]) -> Symbolic:
    if order == 2:
        return sqrt(summed(x * x))
    size = named("Abs", x)
    return summed(size) if order == 1 else function("Pow", summed(size**order), 1 / order)


@defines("GlobalLpPool")
def _global_norm(call: NodeView) -> Symbolic:
    return _norm(call[0], call.attr("p"), lambda x: x.reduced(range(2, x.rank)))


@defines("MaxPool", "AveragePool", "LpPool")
def _pool(call: NodeView) -> Symbolic:
    x, window = call[0], call.attr("kernel_shape")
    slidings, dims = _slidings(call, x.dims[2:], window), call.dims("storage_order")
    is_padded = any(s.before != 0 or s.after != 0 for s in slidings)
    if is_padded and any(s.dilation != 1 for s in slidings):
        raise LookupError  # a window may then hold nothing but padding
    if call.attr("ceil_mode"):
        if call.op != "MaxPool" or any(map(is_unnamed, dims)):
            raise LookupError
        slidings = [s._replace(after=s.after + s.stride - 1) for s in slidings]

    def summed(y: Symbolic) -> Symbolic:
        return y.made(
            dims,
            lambda n, c, *i: y.total(
                window, lambda *k: (_under_window(y, (n, c), slidings, i, k, ZERO), TRUE)
            ),
        )

    if call.op == "LpPool":
        return _norm(x, call.attr("p"), summed)
    if call.op == "AveragePool":
        if not call.attr("count_include_pad") and is_padded:
            raise LookupError
        return summed(x) / math.prod(window)
    # Each window holds a real element, so padding may be any value that never wins.
    lowest = -PRECISIONS[x.elem_type].largest
    filler = ZERO if x.arithmetic.is_nonnegative(x.form) else forms.constant(Coefficient(-math.inf))
    x = x.each(lambda form: filler if forms.as_number(form) == lowest else form)
    return x.made(
        dims,
        lambda n, c, *i: x.extreme(
            "max",
            window,
            lambda *k: _under_window(x, (n, c), slidings, i, k, filler),
            hides_infinity=True,
        ),
    )


@defines("GlobalAveragePool")
def _global_mean(call: NodeView) -> Symbolic:
    return call[0].mean(range(2, call[0].rank))


@defines("GlobalMaxPool")
def _global_max(call: NodeView) -> Symbolic:
    return call[0].reduced(range(2, call[0].rank), "max")


@defines("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSumSquare")
@defines("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def _reduce(call: NodeView) -> Symbolic:
    x, how, given = call[0], call.op.removeprefix("Reduce"), call.numbers(1, "axes")
    if call.attr("noop_with_empty_axes") and not given:
        if how not in ("Sum", "Mean", "Max", "Min", "Prod"):
            raise LookupError  # versions of onnxruntime differ on whether these still square
        return x
    axes = {*map(x.axis, given or range(x.rank))}
    if not x.is_float and (how not in ("Sum", "Max", "Min", "Prod") or x.elem_type == dtypes.BOOL):
        raise TypeError
    if how == "Mean":
        x = x.mean(axes)
    elif how in ("Max", "Min", "Prod"):
        x = x.reduced(axes, how.lower())
    elif how.startswith("Log"):
        x = named("Log", (named("Exp", x) if how == "LogSumExp" else x).reduced(axes))
    else:
        x = (x if how == "Sum" else named("Abs", x) if how == "L1" else x * x).reduced(axes)
        x = sqrt(x) if how == "L2" else x
    if call.attr("keepdims"):
        return x
    return x.reshape(*(dim for axis, dim in enumerate(x.dims) if axis not in axes))
