"""Sizes that are not known yet: canonical polynomials over the dims of a model's inputs.

Equal sizes are equal on every run; unequal ones prove nothing. Each rewrite holds for all values
of the variables, which are never negative, but for those at which the operation itself fails: a
division by zero, or sizes that do not broadcast.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from hashlib import blake2b
from itertools import chain
from typing import Any, TypeAlias

from textir.analysis.sizes import polynomials as poly
from textir.analysis.sizes.polynomials import Atom, Polynomial

#: Starts the text of an opaque atom, for which the model has no name.
UNNAMED = "\x01"
#: A size of more atoms, or with a larger coefficient, becomes opaque. So cost stays linear.
_MAX_ATOMS, _MAX_COEFFICIENT = 48, 2**40
#: A proof of an inequality takes this many atoms apart, each of at most this many operands.
_PROOF_DEPTH, _PROOF_WIDTH = 4, 3
PLAIN_NAME = re.compile(r"[^\W\d](?:[\w.: ]*\w)?")
_CACHED = 1 << 14


class Size(str):
    """Its text is its canonical spelling, so it can stand in a shape as any name of a dim can."""

    terms: Polynomial
    least: float
    most: float
    #: The number of its atoms, with those within atoms.
    weight: int
    variables: frozenset[Atom]

    def __add__(self, other: Term) -> Term:  # type: ignore[override]
        if other == 0:
            return self
        if not isinstance(other, int | Size):
            return str.__add__(self, other)
        return _signed_like(size_of(poly.summed(self.terms + terms_of(other))), self, other)

    def __radd__(self, other: int) -> Term:
        return self + other if isinstance(other, int) else NotImplemented

    def __neg__(self) -> Term:
        return size_of(poly.scaled(self.terms, -1))

    def __sub__(self, other: Term) -> Term:
        if isinstance(other, int) and other <= 0:
            return self + -other
        return size_of(poly.summed(self.terms + poly.scaled(terms_of(other), -1)))

    def __rsub__(self, other: int) -> Term:
        return -self + other

    def __mul__(self, other: Term) -> Term:  # type: ignore[override]
        if other == 1:
            return self
        return _signed_like(size_of(poly.multiplied(self.terms, terms_of(other))), self, other)

    def __rmul__(self, other: int) -> Term:  # type: ignore[override]
        return self * other

    def __floordiv__(self, other: Term) -> Term:
        return _signed_like(_quotient(self.terms, terms_of(other)), self, other)

    def __rfloordiv__(self, other: int) -> Term:
        return _signed_like(_quotient(terms_of(other), self.terms), self, other)

    def __mod__(self, other: Term) -> Term:  # type: ignore[override]
        return _signed_like(self - self // other * other, other)

    def __rmod__(self, other: int) -> Term:  # type: ignore[override]
        return _signed_like(other - other // self * self, self)


Term: TypeAlias = int | Size


def terms_of(term: Term) -> Polynomial:
    return term.terms if isinstance(term, Size) else poly.constant(int(term))


def bounds(term: Term) -> tuple[float, float]:
    return (term.least, term.most) if isinstance(term, Size) else (term, term)


def variables(term: Term) -> frozenset[Atom]:
    return term.variables if isinstance(term, Size) else frozenset()


def is_unnamed(dim: object) -> bool:
    """Whether a dim cannot be said in the names that the model has."""
    return isinstance(dim, str) and UNNAMED in dim


@lru_cache(maxsize=_CACHED)
def size_of(terms: Polynomial) -> Term:
    if not terms or not terms[0][0]:
        return terms[0][1] if terms else 0
    atoms = [atom for monomial, _ in terms for atom in monomial]
    inner = [o for atom in atoms for o in atom.operands if isinstance(o, Size)]
    size = Size(_as_remainder(terms) or poly.spelled(terms))
    size.terms, (size.least, size.most) = terms, poly.bounds(terms)
    size.weight = len(atoms) + sum(o.weight for o in inner)
    size.variables = frozenset(a for a in atoms if not a.op).union(*(o.variables for o in inner))
    wraps = any(abs(coefficient) > _MAX_COEFFICIENT for _, coefficient in terms)
    if wraps or size.weight > _MAX_ATOMS:
        return opaque(size, signed=wraps or size.least < 0)
    return size


def size_of_atom(atom: Atom) -> Term:
    return size_of((((atom,), 1),))


def _as_remainder(terms: Polynomial) -> str | None:
    """`a % b` is held as `a - b*(a // b)`, so that it cancels against quotients."""
    for atom in (atom for monomial, c in terms if c < 0 for atom in monomial if atom.op == "//"):
        dividend, divisor = map(terms_of, atom.operands)
        if poly.summed(terms + poly.multiplied(divisor, (((atom,), 1),))) == dividend:
            return " % ".join(map(_grouped, atom.operands))
    return None


def _grouped(term: Term) -> str:
    return f"({term})" if isinstance(term, Size) and not is_variable(term) else str(term)


def is_variable(term: Term) -> bool:
    return isinstance(term, Size) and str(term) in term.variables


def _atom(text: str, op: str, operands: Iterable[Term], least: float, most: float) -> Term:
    if least == most:
        return int(least)
    # Operands are stored without what `as_size` knows, which holds only where it was learnt.
    plain = tuple(size_of(terms_of(operand)) for operand in operands)
    return size_of_atom(Atom(text, op, plain, least, most))


def named(name: str) -> Size:
    """Return the variable of a name. One that could be read as more than a name is quoted."""
    size = _atom(name if PLAIN_NAME.fullmatch(name) else repr(name), "", (), 0, math.inf)
    assert isinstance(size, Size)
    return size


def opaque(*meaning: int | float | str, signed: bool = False) -> Size:
    """Return an atom of which nothing is known, but that equal meanings give equal values."""
    digest = blake2b(ascii(meaning).encode(), digest_size=12).hexdigest()
    size = _atom(UNNAMED + "s" * signed + digest, "", (), -math.inf if signed else 0, math.inf)
    assert isinstance(size, Size)
    return size


def as_size(term: Term) -> Term:
    """Return the term with the knowledge that it is not negative, as `height - 2` is in a shape."""
    if isinstance(term, int) or term.least >= 0:
        return term
    known = Size(term)
    vars(known).update(vars(term), least=0)
    return known


def _signed_like(result: Term, *operands: Term) -> Term:
    if isinstance(result, int) or result.least >= 0 or is_variable(result):  # that may have wrapped
        return result
    return as_size(result) if all(bounds(operand)[0] >= 0 for operand in operands) else result


def product(factors: Iterable[Term]) -> Term:
    result: Term = reduce(operator.mul, factors, 1)
    return result


@lru_cache(maxsize=_CACHED)
def _quotient(dividend: Polynomial, divisor: Polynomial) -> Term:
    if not divisor:
        return opaque("//", size_of(dividend), 0, signed=True)
    if (exact := poly.exact_quotient(dividend, divisor)) is not None:
        return size_of(exact)
    if divisor[0][1] < 0:
        return _quotient(poly.scaled(dividend, -1), poly.scaled(divisor, -1))
    if not divisor[0][0]:
        return _quotient_by_number(dividend, divisor[0][1])
    common = math.gcd(*(c for _, c in dividend + divisor))
    above, below = (size_of(tuple((m, c // common) for m, c in p)) for p in (dividend, divisor))
    is_natural = bounds(above)[0] >= 0 and bounds(below)[0] >= 0
    least, most = (0, bounds(above)[1]) if is_natural else (-math.inf, math.inf)
    return _atom(f"{_grouped(above)} // {_grouped(below)}", "//", (above, below), least, most)


def _quotient_by_number(dividend: Polynomial, number: int) -> Term:
    whole = size_of(
        tuple((m, c // number) for m, c in dividend if not (m and c % number) and c // number)
    )
    rest = tuple((m, c if m else c % number) for m, c in dividend if c % number)
    if not rest or not rest[0][0]:
        return whole
    if rest[0][1] < 0:
        return whole - (number - 1 - size_of(rest)) // number
    if (common := math.gcd(number, *(c for m, c in rest if m))) > 1:
        return whole + size_of(poly.summed((m, c // common) for m, c in rest)) // (number // common)
    above = size_of(rest)
    for (atom, *others), coefficient in (term for term in rest if term[0]):
        if (atom.op, others, coefficient) == ("//", [], 1) and isinstance(atom.operands[1], int):
            inner, by = atom.operands
            merged: Term = inner + (above - size_of_atom(atom)) * by
            return whole + merged // int(number * by)
    least, most = (end // number if math.isfinite(end) else end for end in bounds(above))
    return whole + _atom(f"{_grouped(above)} // {number}", "//", (above, number), least, most)


def at_least(one: Term, other: Term) -> bool:
    """Whether `one >= other` can be proved."""
    if one == other or bounds(one)[0] >= bounds(other)[1]:
        return True
    if isinstance(other, int) and (isinstance(one, int) or is_variable(one)):
        return False
    return _is_natural(poly.summed(terms_of(one) + poly.scaled(terms_of(other), -1)), _PROOF_DEPTH)


@lru_cache(maxsize=_CACHED)
def _is_natural(terms: Polynomial, depth: int) -> bool:
    """Replace the largest atom by its cases or its bound, until plain bounds decide."""
    least, most = poly.bounds(terms)
    atoms = [a for m, _ in terms for a in m if 1 < len(a.operands) <= _PROOF_WIDTH]
    if least >= 0 or most < 0 or not depth or not atoms:
        return least >= 0
    atom = max(atoms, key=lambda a: (len(a), a))
    factor, rest = poly.factored(terms, atom)
    rises, falls = poly.bounds(factor)[0] >= 0, poly.bounds(factor)[1] <= 0
    if atom.op == "//":
        above, by = atom.operands
        if not (isinstance(by, int) and (rises or falls)):
            return False
        bound = poly.multiplied(factor, terms_of(above - (by - 1 if rises else 0)))
        total = bound + poly.scaled(rest, by) + poly.constant(by - 1)
        return _is_natural(poly.summed(total), depth - 1)
    cases = (
        _is_natural(poly.summed(poly.multiplied(factor, terms_of(operand)) + rest), depth - 1)
        for operand in atom.operands
    )
    return (
        any(cases) if (atom.op == "max" and rises) or (atom.op == "min" and falls) else all(cases)
    )


def _one_of(op: str, given: Iterable[Term], hides: Callable[[Term, Term], bool]) -> Term:
    """Return an operation whose result is one of its operands, less those that another hides."""
    parts = [operands_of(op, each) for each in given]
    ranked = sorted(dict.fromkeys(chain(*parts)), key=_rank)
    compared, shown = {*max(parts, key=len)}, set[Term]()  # those of one atom have met before
    for term in ranked:
        rivals = shown - compared if term in compared else shown
        if not any(hides(other, term) for other in rivals):
            shown.difference_update([other for other in rivals if hides(term, other)])
            shown.add(term)
    kept = [term for term in ranked if term in shown]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*(bounds(size_of(terms_of(term))) for term in kept), strict=True)
    least, most = (max if op == "max" else min)(lows), (min if op == "min" else max)(highs)
    result = _atom(f"{op}({', '.join(map(str, kept))})", op, kept, least, most)
    return _signed_like(result, *kept)


def _rank(term: Term) -> tuple[bool, int, str]:
    return isinstance(term, int), len(str(term)), str(term)


def operands_of(op: str, term: Term) -> tuple[Term, ...]:
    """Return the operands of a term that is this operation, and else the term alone."""
    if isinstance(term, Size) and (atom := term.terms[0][0][0]).op == op and atom == str(term):
        return atom.operands
    return (term,)


def minimum(*terms: Term) -> Term:
    return _one_of("min", terms, lambda one, other: at_least(other, one))


def maximum(*terms: Term) -> Term:
    return _one_of("max", terms, at_least)


def broadcast(*dims: Term) -> Term:
    """Return the size that dims broadcast to, provided that they do."""
    real = {dim: None for dim in dims if dim != 1}
    fixed = [dim for dim in real if isinstance(dim, int)]
    if fixed or len(real) < 2:
        return next(iter(fixed or real), 1)
    return as_size(_one_of("broadcast", real, _decides))


def _decides(one: Term, other: Term) -> bool:
    """Where two dims broadcast and the first is not 1, it is the result. So only 1 needs a look."""
    if bounds(one)[0] > 1:
        return True
    return variables(other) <= variables(one) and where_zero(one - 1, other) == 1


def is_zero(term: Term) -> Term:
    """Return what is 1 where a term is 0, and else 0."""
    if isinstance(term, int) or at_least(term, 1) or at_least(-1, term):
        return int(term == 0)
    term //= math.gcd(*(c for _, c in term.terms)) * (-1 if term.terms[0][1] < 0 else 1)
    return _atom(f"({term} == 0)", "==", (term,), 0, 1)


def is_negative(term: Term) -> Term:
    """Return what is 1 where a term is below 0, and else 0."""
    if at_least(term, 0) or at_least(-1, term):
        return int(not at_least(term, 0))
    if at_least(0, term):
        return 1 - is_zero(term)
    if at_least(term, -1):
        return is_zero(term + 1)
    return _atom(f"({term} < 0)", "<", (term,), 0, 1)


def choose(condition: Term, then: Term, otherwise: Term) -> Term:
    """Return `then` where the condition is 1, and `otherwise` where it is 0."""
    plain = size_of(terms_of(otherwise))  # what `as_size` knows holds only where it is chosen
    if then == otherwise:
        return _signed_like(plain, then, otherwise)
    if isinstance(condition, int):
        return then if condition else otherwise
    atom = condition.terms[0][0][0]
    if atom.op == "==" and str(1 - condition) == atom:
        return choose(1 - condition, otherwise, then)
    change = then - otherwise
    if atom.op == "==" and str(condition) == atom:
        change = where_zero(atom.operands[0], change)
    return _signed_like(plain + condition * change, then, otherwise)


def where_zero(zero: Term, term: Term) -> Term:
    """Return what a term comes to wherever `zero` is 0."""
    if isinstance(zero, int) or isinstance(term, int):
        return term
    if poly.exact_quotient(term.terms, zero.terms) is not None:
        return 0
    lone = [(m[0], c) for m, c in zero.terms if len(m) == 1]
    if all(c > 0 and all(atom.least >= 0 for atom in m) for m, c in zero.terms):
        return substitute(term, {atom: 0 for atom, _ in lone})
    for atom, coefficient in lone:
        rest = tuple(t for t in zero.terms if t[0] != (atom,))
        if all(c % coefficient == 0 for _, c in rest):
            return substitute(term, {atom: size_of(tuple((m, -c // coefficient) for m, c in rest))})
    return term


_OPERATIONS: dict[str, Callable[..., Term]] = {
    "//": lambda a, b: _quotient(terms_of(a), terms_of(b)),
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "==": is_zero,
    "<": is_negative,
}


def substitute(term: Term, values: Mapping[Any, Term]) -> Term:
    """Put values in the place of variables. With all of them numbers, the result is one."""

    def value(atom: Atom) -> Term:
        if atom in values:
            return values[atom]
        operands = tuple(substitute(operand, values) for operand in atom.operands)
        if operands == atom.operands:
            return size_of_atom(atom)
        return _OPERATIONS[atom.op](*operands)

    if isinstance(term, int):
        return term
    return sum((product(map(value, monomial)) * c for monomial, c in term.terms), start=0)
