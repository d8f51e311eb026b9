"""A tensor as a formula for each of its elements, with the operations that numpy has too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import zip_longest
from typing import Any, TypeAlias

from textir.analysis.sizes.algebra import (
    Term,
    as_size,
    at_least,
    broadcast,
    is_unnamed,
    product,
    terms_of,
)
from textir.ir import dtypes
from textir.ir.dtypes import ELEMENT_TYPES
from textir.proving import forms, indices
from textir.proving.arithmetic import MAX_CASES, Calculus
from textir.proving.atoms import Linearity
from textir.proving.forms import Normal, Summands, as_index, if_negative, of_index
from textir.proving.indices import Indexing, Position, axes_of, position, raveled, unraveled
from textir.proving.proof import Assumption
from textir.proving.tables import PRECISIONS, Coefficient

Extents: TypeAlias = tuple[Term, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Symbolic:
    """`form` is in terms of `axes`. A value of unknown rank, or no tensor, has no `shape`."""

    arithmetic: Calculus
    elem_type: int
    shape: Extents | None
    form: Normal

    @property
    def dims(self) -> Extents:
        if self.shape is None:
            raise LookupError
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def axes(self) -> tuple[Position, ...]:
        return axes_of(self.dims)

    @property
    def is_float(self) -> bool:
        return self.elem_type in ELEMENT_TYPES and ELEMENT_TYPES[self.elem_type].is_float

    def axis(self, axis: int) -> int:
        """Return an axis as counted from the front."""
        return range(self.rank)[axis]

    def like(
        self, form: Normal, dims: Iterable[Term] | None = None, elem_type: int = 0
    ) -> Symbolic:
        shape = self.dims if dims is None else tuple(map(as_size, dims))
        return Symbolic(self.arithmetic, elem_type or self.elem_type, shape, form)

    def number(self, value: float) -> Symbolic:
        """Return a scalar of this type. One that is not whole has the slack of an attribute."""
        is_exact = not self.is_float or float(value).is_integer()
        slack = 0 if is_exact else float(PRECISIONS[dtypes.FLOAT].slack(value))
        return self.like(forms.constant(Coefficient(value, slack)), ())

    def size(self, value: Term) -> Symbolic:
        """Return a size as a scalar of this type, without rounding."""
        return self.like(of_index(position(value)), ())

    # Moving elements

    def at(self, places: Sequence[Indexing]) -> Normal:
        move = indices.substitution(self.axes, tuple(map(position, places)))
        return self.arithmetic.moved(self.form, move)

    def made(self, dims: Iterable[Term], element: Callable[..., Normal]) -> Symbolic:
        """Return a tensor of this type, whose `element` a function of its indices gives."""
        shape = tuple(map(as_size, dims))
        return self.like(self.arithmetic.limited(element(*axes_of(shape))), shape)

    def reshape(self, *dims: Term) -> Symbolic:
        shape = tuple(map(as_size, dims))
        return self.like(self.at(_reshaped(self.dims, shape)), shape)

    def transpose(self, *order: int) -> Symbolic:
        if sorted(order) != list(range(self.rank)):
            raise ValueError
        back = [order.index(axis) for axis in range(self.rank)]
        return self.made([self.dims[a] for a in order], lambda *i: self.at([i[a] for a in back]))

    def spread_at(self, places: Sequence[Position]) -> Normal:
        """Return the element that is broadcast to some indices."""
        own = places[len(places) - self.rank :]
        return self.at([indices.spread(i, dim) for i, dim in zip(own, self.dims, strict=True)])

    def expand(self, *dims: Term) -> Symbolic:
        return self.made(broadcast_dims(self.dims, dims), lambda *i: self.spread_at(i))

    def along(self, axis: int, count: Term, source: Callable[[Position], Indexing]) -> Symbolic:
        """Return `count` elements along an axis, each from the place that `source` gives."""
        axis = self.axis(axis)
        dims = replaced(self.dims, axis, count)
        return self.made(dims, lambda *i: self.at(replaced(i, axis, source(i[axis]))))

    def part(self, axis: int, start: Term, count: Term) -> Symbolic:
        return self.along(axis, count, lambda index: index + start)

    def padded_at(self, places: Sequence[Position], filler: Normal) -> Normal:
        """Return an element, or `filler` where an index lies outside."""
        form = self.at(places)
        for index, dim in zip(places, self.dims, strict=True):
            form = if_negative(index, filler, if_negative(index - dim, form, filler))
        return form

    # Arithmetic

    def each(
        self, function: Callable[..., Normal], *others: Operand, elem_type: int = 0
    ) -> Symbolic:
        """Apply a function of sums to each element of this and of others, which broadcast."""
        if not others:
            return self.like(self.arithmetic.each(function, self.form), None, elem_type)
        operands = [self, *(o if isinstance(o, Symbolic) else self.number(o) for o in others)]
        dims = broadcast_dims(*(operand.dims for operand in operands))
        found = [o.form if o.dims == dims else o.spread_at(axes_of(dims)) for o in operands]
        return self.like(self.arithmetic.each(function, *found), dims, elem_type)

    def _calculated(
        self,
        other: Operand,
        of_sums: Callable[[Summands, Summands], Normal],
        of_indices: Callable[..., Position | None],
    ) -> Symbolic:
        if isinstance(other, Symbolic) and other.elem_type != self.elem_type:
            raise TypeError
        if self.elem_type in PRECISIONS:
            return self.each(of_sums, other)
        if self.is_float or self.elem_type == dtypes.BOOL:
            raise TypeError

        def whole(one: Summands, two: Summands) -> Normal:
            a, b = as_index(one), as_index(two)
            index = None if a is None or b is None else of_indices(a, b)
            return self.wrapped(of_sums(one, two) if index is None else of_index(index))

        return self.each(whole, other)

    def wrapped(self, form: Normal) -> Normal:
        """Return the result of integer arithmetic as this type holds it."""
        least, most = ELEMENT_TYPES[self.elem_type].limits
        index = as_index(form)
        if index is not None and least <= index.span[0] and index.span[1] <= most:
            return form
        if self.elem_type == dtypes.INT64:
            if forms.as_number(form) is not None:
                raise OverflowError
            if index is None or not _wraps_early(index):
                return form
        if forms.is_constant(form):
            return forms.by_cases(self._wrapped_constant, form)
        return self.arithmetic.atoms.apply(
            ("wrap", self.elem_type), (form,), held_by=self.elem_type
        )

    def _wrapped_constant(self, form: Summands) -> Normal:
        dtype = dtypes.numpy_dtype(self.elem_type)

        def held(values: Any) -> Any:
            return values.astype(dtype)

        name = "wrap", self.elem_type
        return form and forms.constant(self.arithmetic.computed(name, held, form[0][1]))

    def __add__(self, other: Operand) -> Symbolic:
        digits = PRECISIONS[self.elem_type].digits if self.elem_type in PRECISIONS else 0
        if digits and self.arithmetic.ignores_rounding:
            digits = PRECISIONS[dtypes.FLOAT].digits
        return self._calculated(
            other, lambda a, b: self.arithmetic.add(a, b, digits), Position.__add__
        )

    def __mul__(self, other: Operand) -> Symbolic:
        def scaled(a: Position, b: Position) -> Position | None:
            return None if a.terms and b.terms else a * b.offset if a.terms else b * a.offset

        return self._calculated(
            other, lambda a, b: self.arithmetic.multiply(a, b, not self.is_float), scaled
        )

    def __neg__(self) -> Symbolic:
        return self * -1

    def __sub__(self, other: Operand) -> Symbolic:
        return self + -other

    def __pow__(self, exponent: int) -> Symbolic:
        if self.elem_type not in PRECISIONS:
            raise TypeError
        return self.each(lambda form: self.arithmetic.power(form, exponent))

    def __truediv__(self, other: Operand) -> Symbolic:
        return self * (other if isinstance(other, Symbolic) else self.number(other)) ** -1

    def total(self, extents: Sequence[Term], factors: Callable[..., Sequence[Normal]]) -> Normal:
        """Return the sum of the product of two `factors`, over variables of these extents."""
        over = indices.variable("k", as_size(product(extents)))
        one, other = factors(*unraveled(over, extents))
        form = self.arithmetic.total(one, other, over, not self.is_float)
        return form if self.is_float else self.wrapped(form)

    def __matmul__(self, other: Symbolic) -> Symbolic:
        if other.elem_type != self.elem_type:
            raise TypeError
        if self.rank == 1:
            found = self.reshape(1, *self.dims) @ other
            return (
                found.reshape(*found.dims[:-2], *found.dims[-1:] * (other.rank > 1))
                if other.rank > 1
                else found.reshape()
            )
        if other.rank == 1:
            return (self @ other.reshape(*other.dims, 1)).reshape(*self.dims[:-1])
        stack = broadcast_dims(self.dims[:-2], other.dims[:-2])

        def stacked(x: Symbolic, places: Sequence[Position]) -> list[Position]:
            own = places[len(stack) - x.rank + 2 : len(stack)]
            return [indices.spread(i, dim) for i, dim in zip(own, x.dims, strict=False)]

        return self.made(
            (*stack, self.dims[-2], other.dims[-1]),
            lambda *i: self.total(
                [plainest(self.dims[-1], other.dims[-2])],
                lambda k: (
                    self.at([*stacked(self, i), i[-2], k]),
                    other.at([*stacked(other, i), k, i[-1]]),
                ),
            ),
        )

    def reduced(self, axes: Iterable[int], how: str = "sum") -> Symbolic:
        """Return the "sum", "max" or the like along some axes, which stay as 1s."""
        gone = sorted({self.axis(axis) for axis in axes})
        extents = [self.dims[axis] for axis in gone]

        def element(*places: Position) -> Normal:
            def operand(*inner: Position) -> Normal:
                bound = dict(zip(gone, inner, strict=True))
                return self.at([bound.get(axis, index) for axis, index in enumerate(places)])

            if how == "sum":
                return self.total(extents, lambda *k: (operand(*k), forms.TRUE))
            return self.extreme(how, extents, operand)

        return self.made([1 if a in gone else dim for a, dim in enumerate(self.dims)], element)

    def extreme(
        self, how: str, extents: Sequence[Term], operand: Callable[..., Normal], **traits: Any
    ) -> Normal:
        """Return the "max", "min" or "prod" of an operand over variables of these extents."""
        over = indices.variable("k", as_size(product(extents)))
        form = operand(*unraveled(over, extents))
        if not over.terms:
            return form
        # Data may leave nothing to choose from, and the largest of nothing is -inf.
        may_be_empty = how != "prod" and is_unnamed(product(extents))
        if how != "prod" and not may_be_empty and forms.as_number(form) is not None:
            if not at_least(product(extents), 1):
                self.arithmetic.rely(Assumption.ORDINARY_SIZES, (how, over))
            return form
        return self.arithmetic.atoms.apply(
            (how, self.is_float or self.elem_type),
            (form,),
            bound=(over,),
            linearity=Linearity.POSITIVE if self.is_float and how != "prod" else Linearity.SMOOTH,
            is_nonnegative=not may_be_empty and self.arithmetic.is_nonnegative(form),
            is_partial=may_be_empty and self.is_float,
            **traits,
        )

    def mean(self, axes: Iterable[int]) -> Symbolic:
        gone = {self.axis(axis) for axis in axes}
        return self.reduced(gone) / self.size(product(self.dims[axis] for axis in gone))


Operand: TypeAlias = Symbolic | float


def _wraps_early(index: Position) -> bool:
    """Whether an int64 overflows at sizes that are still ordinary."""
    terms = (index.offset, *(c for _, c in index.terms))
    return any(abs(number) > 2**40 for term in terms for _, number in terms_of(term))


def replaced(items: Sequence[Indexing], place: int, item: Indexing) -> list[Term]:
    return [*items[:place], item, *items[place + 1 :]]  # type: ignore[list-item]


def plainest(*dims: Term) -> Term:
    """Of dims that a node needs to be equal, return the one that is easiest to work with."""
    if len({dim for dim in dims if isinstance(dim, int)}) > 1:
        raise ValueError
    return min(dims, key=lambda dim: (not isinstance(dim, int), len(str(dim)), str(dim)))


def broadcast_dims(*shapes: Sequence[Term]) -> Extents:
    columns = [*zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)][::-1]
    if any(len({d for d in column if isinstance(d, int)} - {1}) > 1 for column in columns):
        raise ValueError
    return tuple([reduce(broadcast, column) for column in columns])


def concatenated(parts: Sequence[Symbolic], axis: int) -> Symbolic:
    first, axis = parts[0], parts[0].axis(axis)
    if len(parts) > MAX_CASES or any(part.elem_type != first.elem_type for part in parts):
        raise ValueError
    parts = [part for part in parts if part.dims[axis] != 0] or [first]
    columns = zip(*(part.dims for part in parts), strict=True)
    dims = [sum(column) if a == axis else plainest(*column) for a, column in enumerate(columns)]

    def element(*places: Position) -> Normal:
        end, form = dims[axis], None
        for part in reversed(parts):
            start = end - part.dims[axis]
            own = part.at(replaced(places, axis, places[axis] - start))
            form, end = own if form is None else if_negative(places[axis] - end, own, form), start
        assert form is not None
        return form

    return first.made(dims, element)


@lru_cache(maxsize=1 << 12)
def _reshaped(old: Extents, new: Extents) -> tuple[Position, ...]:
    """Return the old indices in terms of the new. Runs of axes of equal size stand alone."""
    axes, found = axes_of(new), list[Position]()
    sizes = [product(new[:end]) for end in range(len(new) + 1)]
    start = first = 0
    for end in range(1, len(old) + 1):
        whole = product(old[:end])
        if end == len(old) or whole in sizes[first:]:
            last = len(new) if end == len(old) else sizes.index(whole, first)
            found += unraveled(raveled(axes[first:last], new[first:last]), old[start:end])
            start, first = end, last
    if (
        0 in old
        or 0 in new
        or (
            isinstance(sizes[-1], int)
            and isinstance(product(old), int)
            and sizes[-1] != product(old)
        )
    ):
        raise ValueError
    return tuple(found)
