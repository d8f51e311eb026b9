"""Polynomials with integer coefficients over atoms: their arithmetic, bounds and spelling."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

#: Long division takes a step for each term of the quotient.
_MAX_STEPS = 64


class Atom(str):
    """A variable, or an operation that no polynomial can express. Its text identifies it."""

    op: str  # empty for a variable
    operands: tuple[Any, ...]
    least: float
    most: float

    def __new__(
        cls,
        text: str,
        op: str = "",
        operands: tuple[Any, ...] = (),
        least: float = 0,
        most: float = math.inf,
    ) -> Atom:
        atom = super().__new__(cls, text)
        atom.op, atom.operands, atom.least, atom.most = op, operands, least, most
        return atom


#: A product of atoms, sorted. The empty one is 1.
Monomial = tuple[Atom, ...]
#: Monomials and their coefficients, none of them 0. The highest degree is first, a constant last.
Polynomial = tuple[tuple[Monomial, int], ...]


def _order(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return -len(term[0]), term[0]


def constant(number: int) -> Polynomial:
    return (((), number),) if number else ()


def summed(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    return tuple(sorted((term for term in totals.items() if term[1]), key=_order))


def scaled(polynomial: Polynomial, factor: int) -> Polynomial:
    return tuple([(monomial, c * factor) for monomial, c in polynomial]) if factor else ()


def multiplied(one: Polynomial, other: Polynomial) -> Polynomial:
    return summed((tuple(sorted(m + n)), c * d) for m, c in one for n, d in other)


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """Return the polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    (leading, coefficient), quotient = divisor[0], list[tuple[Monomial, int]]()
    while dividend:
        atoms, number = Counter(dividend[0][0]), dividend[0][1]
        atoms.subtract(leading)
        if number % coefficient or min(atoms.values(), default=0) < 0 or len(quotient) > _MAX_STEPS:
            return None
        quotient.append((tuple(sorted(atoms.elements())), number // coefficient))
        dividend = summed(dividend + scaled(multiplied((quotient[-1],), divisor), -1))
    return summed(quotient)


def factored(polynomial: Polynomial, atom: Atom) -> tuple[Polynomial, Polynomial]:
    """Return `factor` and `rest`, such that the polynomial is `factor * atom + rest`."""
    factor = [(m[: m.index(atom)] + m[m.index(atom) + 1 :], c) for m, c in polynomial if atom in m]
    return summed(factor), tuple([term for term in polynomial if atom not in term[0]])


def bounds(polynomial: Polynomial) -> tuple[float, float]:
    """Return numbers that it lies between, taking its atoms to be independent."""
    least: float = 0
    most: float = 0
    for monomial, coefficient in polynomial:
        ends: Sequence[float] = (coefficient,)
        for atom in monomial:
            ends = [a and b and a * b for a in ends for b in (atom.least, atom.most)]
            ends = min(ends), max(ends)
        least, most = least + ends[0], most + ends[-1]
    return least, most


def spelled(polynomial: Polynomial) -> str:
    """Return its text, with Python's precedence. What is subtracted comes last."""
    text = ""
    for monomial, c in sorted(polynomial, key=lambda term: term[1] < 0):
        is_alone = len(monomial) == 1 and abs(c) == 1 and (c > 0 or bool(text))
        factors = [f"({a})" if a.op == "//" and not is_alone else str(a) for a in monomial]
        product = "*".join(factors if factors and abs(c) == 1 else [str(abs(c)), *factors])
        text += (" - " if text else "-") if c < 0 else " + " * bool(text)
        text += product
    return text or "0"
