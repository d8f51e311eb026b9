"""Where an element comes from: sums of loop variables, with sizes for their coefficients.

Equal texts are equal positions. Every operator that only moves values is a substitution here.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Term, as_size, at_least, size_of, terms_of

_CACHED = 1 << 15
#: An index of a longer text is refused, so that cost stays linear.
_MAX_TEXT = 4000


class Digit(str):
    """A variable, a quotient, or an index that is 0 wherever one of some dims is broadcast."""

    operand: Position | None = None
    divisor: Term = 1
    dims: frozenset[Term] = frozenset()
    low: Term | None = None
    high: Term | None = None
    variables: frozenset[Digit]


class Position(str):
    """`offset` and the sum of `terms`. It lies from `low` to `high`, where those are known."""

    terms: tuple[tuple[Digit, Term], ...]
    offset: Term
    variables: frozenset[Digit]
    low: Term | None
    high: Term | None
    #: An order that a shift of all indices keeps.
    rank: tuple[str, str, int]

    def __add__(self, other: Indexing) -> Position:  # type: ignore[override]
        return _sum(self, position(other))

    def __sub__(self, other: Indexing) -> Position:
        return _sum(self, position(other) * -1)

    def __mul__(self, factor: Term) -> Position:  # type: ignore[override]
        return _scaled(self, factor)

    __radd__, __rmul__ = __add__, __mul__  # type: ignore[assignment]

    def __floordiv__(self, divisor: Term) -> Position:
        return _quotient(self, divisor)

    def __mod__(self, divisor: Term) -> Position:
        return self - self // divisor * divisor

    @property
    def span(self) -> tuple[float, float]:
        """Numbers that it lies between, whatever the sizes are."""
        return (
            -math.inf if self.low is None else algebra.bounds(self.low)[0],
            math.inf if self.high is None else algebra.bounds(self.high)[1],
        )

    @property
    def digit(self) -> Digit | None:
        """The digit that this is, if it is no more."""
        is_lone = len(self.terms) == 1 and self.terms[0][1] == 1 and self.offset == 0
        return self.terms[0][0] if is_lone else None


Indexing: TypeAlias = Position | Term


def position(value: Indexing) -> Position:
    return value if isinstance(value, Position) else linear((), value)


@lru_cache(maxsize=_CACHED)
def linear(terms: tuple[tuple[Digit, Term], ...], offset: Term = 0) -> Position:
    """`terms` must be sorted, and have no digit twice."""
    spelled = " + ".join(digit if c == 1 else f"({c})*{digit}" for digit, c in terms)
    if len(spelled) > _MAX_TEXT:
        raise OverflowError
    index = Position(f"[{spelled}; {offset}]")
    offset = size_of(terms_of(offset))  # that a size is not negative holds only where it is a dim
    index.terms, index.offset = terms, offset
    index.variables = frozenset().union(*(digit.variables for digit, _ in terms))
    number = dict(terms_of(offset)).get((), 0)
    index.rank = spelled, str(offset - number), -number
    index.low, index.high = _ends(index)
    return index


def _ends(index: Position) -> tuple[Term | None, Term | None]:
    if remainder := _remainder_in(index):
        rest, reach = remainder
        return rest.low, None if rest.high is None else rest.high + reach
    low: Any = index.offset
    high: Any = low
    for digit, c in index.terms:
        if not (at_least(c, 0) or at_least(0, c)):
            return None, None
        ends = digit.low, digit.high
        least, most = ends if at_least(c, 0) else ends[::-1]
        low = None if low is None or least is None else low + least * c
        high = None if high is None or most is None else high + most * c
    return low, high


def _remainder_in(index: Position) -> tuple[Position, Term] | None:
    """`a % b` is held as `a - b*(a // b)`. Return the index without one, and its greatest value."""
    factors = dict(index.terms)
    for digit, c in index.terms:
        if digit.operand is None or digit.dims or not at_least(0, c):
            continue
        finer = [d for d in factors if d.operand == digit.operand and d != digit and not d.dims]
        for base, unit in [(digit.operand, 1), *((linear(((d, 1),)), d.divisor) for d in finer)]:
            by = digit.divisor // unit
            times = -c // by if by * unit == digit.divisor else 0
            if times * by == -c and at_least(times, 0):
                if all(factors.get(d) == times * f for d, f in base.terms):
                    gone = {digit, *dict(base.terms)}
                    kept = tuple(term for term in index.terms if term[0] not in gone)
                    return linear(kept, index.offset - times * base.offset), times * (by - 1)
    return None


@lru_cache(maxsize=_CACHED)
def variable(name: str, extent: Term | None = None) -> Position:
    """Return what counts from 0 to below `extent`, or else what may be any whole number."""
    if extent == 1:
        return position(0)
    digit = Digit(name if extent is None else f"{name}<{extent}>")
    digit.variables = frozenset((digit,))
    if extent is not None:
        digit.low, digit.high = 0, extent - 1
    return linear(((digit, 1),))


@lru_cache(maxsize=_CACHED)
def axes_of(dims: tuple[Term, ...], letter: str = "i") -> tuple[Position, ...]:
    """Return a variable for each axis. They count from the last, as broadcasting does."""
    return tuple(variable(f"{letter}{len(dims) - axis}", dim) for axis, dim in enumerate(dims))


def real_axes(dims: tuple[Term, ...]) -> tuple[Position, ...]:
    """Return the variables of the axes that are not 1."""
    return tuple(axis for axis in axes_of(dims) if axis.terms)


@lru_cache(maxsize=_CACHED)
def _sum(one: Position, other: Position) -> Position:
    factors = dict(one.terms)
    for digit, c in other.terms:
        factors[digit] = factors.get(digit, 0) + c
    terms = tuple((digit, factors[digit]) for digit in sorted(factors) if factors[digit] != 0)
    return linear(terms, one.offset + other.offset)


@lru_cache(maxsize=_CACHED)
def _scaled(index: Position, factor: Term) -> Position:
    if factor == 0:
        return position(0)
    return linear(tuple((digit, c * factor) for digit, c in index.terms), index.offset * factor)


def _lies_below(index: Position, limit: Term) -> bool:
    low, high = index.low, index.high
    return low is not None and high is not None and at_least(low, 0) and at_least(limit, high + 1)


def _multiples(index: Position, unit: Term) -> tuple[Position, Position]:
    """Return `whole` and `rest`, such that the index is `whole * unit + rest`."""
    terms = tuple((digit, c // unit) for digit, c in index.terms if c % unit == 0)
    is_plain = isinstance(unit, int) and isinstance(index.offset, int)
    whole = linear(terms, index.offset // unit if is_plain or index.offset % unit == 0 else 0)
    return whole, index - whole * unit


@lru_cache(maxsize=_CACHED)
def _quotient(index: Position, by: Term) -> Position:
    by = as_size(by)  # it is a dim, or a product of dims
    if isinstance(by, int) and by < 1:
        raise ZeroDivisionError
    whole, rest = _multiples(index, by)
    if not rest.terms:
        return whole + rest.offset // by
    if _lies_below(rest, by):
        return whole
    for digit, c in rest.terms:
        if c != 1 and at_least(c, 0) and by % c == 0:
            coarse, fine = _multiples(rest, c)
            if _lies_below(fine, c):
                return whole + coarse // (by // c)
        if c == 1 and digit.operand is not None and not digit.dims:
            inner = digit.operand + (rest - linear(((digit, 1),))) * digit.divisor
            return whole + inner // (by * digit.divisor)
    digit = Digit(f"({rest} // ({by}))")
    digit.operand, digit.divisor, digit.variables = rest, by, rest.variables
    if rest.low is not None:
        digit.low = rest.low // by
    if rest.high is not None:
        is_exact = (rest.high + 1) % by == 0
        digit.high = (rest.high + 1) // by - 1 if is_exact else rest.high // by
    if digit.low is not None and digit.low == digit.high:
        return whole + digit.low
    return whole + linear(((digit, 1),))


@lru_cache(maxsize=_CACHED)
def spread(index: Position, dim: Term) -> Position:
    """Return the index into an axis that is broadcast: 0 if its `dim` is 1, and else itself."""
    if dim == 1:
        return position(0)
    dims, inner = {dim}, index.digit
    if inner and inner.dims and inner.operand:
        index, dims = inner.operand, dims | inner.dims
    # Where a broadcast dim is 1, so are all those that it came from.
    sources = {d: {*algebra.operands_of("broadcast", d)} for d in dims if not at_least(d, 2)}
    dims = {d for d in sources if not any(sources[other] < sources[d] for other in sources)}
    if index.low == 0 and index.high is not None:
        own = {*algebra.operands_of("broadcast", index.high + 1)}
        dims = {d for d in dims if not (own <= sources[d] or at_least(d, index.high + 1))}
    if not dims:
        return index
    digit = Digit(f"({index} in {sorted(map(str, dims))})")
    digit.operand, digit.dims, digit.variables = index, frozenset(dims), index.variables
    if index.low is not None and at_least(index.low, 0):
        digit.low, digit.high = 0, index.high
    return linear(((digit, 1),))


def rebuilt(digit: Digit, operand: Position) -> Position:
    """Return what a digit that is no variable comes to with another operand."""
    for dim in sorted(digit.dims, key=str):
        operand = spread(operand, dim)
    return operand // digit.divisor


class Substitution:
    """Puts positions in the place of digits, all at once."""

    def __init__(self, values: Mapping[Digit, Position]) -> None:
        self._values = values
        self._variables = frozenset().union(*(digit.variables for digit in values))
        self._known: dict[tuple[Position, ...], tuple[Position, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._values)

    def __call__(self, indices: tuple[Position, ...]) -> tuple[Position, ...]:
        if indices not in self._known:
            self._known[indices] = tuple(map(self._of, indices))
        return self._known[indices]

    def _of(self, index: Position) -> Position:
        if self._variables.isdisjoint(index.variables):
            return index
        result = position(index.offset)
        for digit, c in index.terms:
            if digit in self._values:
                result += self._values[digit] * c
            elif digit.operand is not None:
                result += rebuilt(digit, self._of(digit.operand)) * c
            else:
                result += linear(((digit, c),))
        return result


@lru_cache(maxsize=_CACHED >> 3)
def substitution(names: tuple[Position, ...], values: tuple[Position, ...]) -> Substitution:
    pairs = zip(names, values, strict=True)
    return Substitution({name.digit: new for name, new in pairs if name.digit and name != new})


def weighted(terms: Iterable[tuple[Position, Term]]) -> Position:
    return reduce(_sum, (index * factor for index, factor in terms), position(0))


def raveled(indices: Iterable[Indexing], dims: Iterable[Term]) -> Position:
    """Return the place of an element when all are counted row by row."""
    flat = position(0)
    for index, dim in zip(indices, dims, strict=True):
        flat = flat * dim + index
    return flat


def unraveled(flat: Position, dims: Sequence[Term]) -> tuple[Position, ...]:
    """The reverse of `raveled`."""
    indices = [position(0)] * len(dims)
    real = [axis for axis, dim in enumerate(dims) if dim != 1]
    for axis in reversed(real[1:]):
        flat, indices[axis] = flat // dims[axis], flat % dims[axis]
    if real:
        indices[real[0]] = flat
    return tuple(indices)


@lru_cache(maxsize=_CACHED)
def below_zero(index: Position) -> tuple[Position | None, bool]:
    """Return a canonical index, and whether this one is negative where that one is, or is not.

    Where the answer is the same everywhere, it is None and the answer.
    """
    if index.high is not None and at_least(-1, index.high):
        return None, True
    if index.low is not None and at_least(index.low, 0):
        return None, False
    factors = [c for _, c in index.terms] or [index.offset]
    if terms_of(factors[-1])[0][1] < 0:
        other, is_same = below_zero(index * -1 - 1)
        return other, not is_same
    numbers = [c for c in factors if isinstance(c, int)]
    if len(numbers) == len(factors) and (common := math.gcd(*numbers)) > 1:
        return below_zero(index // common)
    if len(index.terms) == 1 and factors == [1]:
        digit = index.terms[0][0]
        if digit.operand is not None and not digit.dims:
            return below_zero(digit.operand + index.offset * digit.divisor)
    # What cannot carry over into the leading digit has no say.
    unit = max((c for c in numbers), default=1)
    if unit > 1 and isinstance(index.offset, int) and index.offset % unit == 0:
        coarse, fine = _multiples(index, unit)
        if _lies_below(fine, unit):
            return below_zero(coarse)
    return index, True


@lru_cache(maxsize=_CACHED)
def follows(index: Position, known: Position, is_negative: bool) -> bool | None:
    """Return whether an index is negative, if it follows from whether a `known` one is."""
    if index.terms != known.terms:
        return None
    if is_negative:
        return True if at_least(known.offset, index.offset) else None
    return False if at_least(index.offset, known.offset) else None


def evaluated(index: Position, values: Mapping[Any, Any]) -> Any:
    """Return its value for arrays of the variables' values. Sizes must be numbers."""
    total = _number(index.offset)
    for digit, c in index.terms:
        if digit.dims:
            raise LookupError
        if digit.operand is None:
            total = total + values[digit] * _number(c)
        else:
            total = total + evaluated(digit.operand, values) // _number(digit.divisor) * _number(c)
    return total


def _number(term: Term) -> int:
    if not isinstance(term, int):
        raise LookupError
    return term
