"""What a node asks of sizes: that they are equal, large enough, or broadcast."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from textir.analysis.sizes.algebra import (
    UNNAMED,
    Term,
    at_least,
    operands_of,
    size_of,
    substitute,
    terms_of,
    variables,
)
from textir.analysis.sizes.polynomials import Atom

_OPAQUE = re.compile(f"{UNNAMED}\\w+")


class Relation(Enum):
    """How two sizes must stand to each other."""

    EQUAL = "must be"
    AT_LEAST = "must be at least"
    BROADCASTS = "must broadcast with"


EQUAL, AT_LEAST, BROADCASTS = Relation


class Demand(NamedTuple):
    """A node fails unless this holds; or, if it is not enforced, it may give other sizes."""

    kind: Relation
    left: Term
    right: Term
    is_enforced: bool = True
    #: It is waived where this is 0: no index can be wrong where there is none.
    cases: Term = 1

    @property
    def variables(self) -> frozenset[Atom]:
        return variables(self.left) | variables(self.right) | variables(self.cases)

    def at(self, sizes: Mapping[Any, Term]) -> Demand:
        """Return it with these sizes in the place of their variables."""
        left, right, cases = (substitute(t, sizes) for t in (self.left, self.right, self.cases))
        return self._replace(left=left, right=right, cases=cases)

    def holds(self, sizes: Mapping[Any, Term] | None = None) -> bool | None:
        """Return True or False if that is so whatever the remaining variables are, else None."""
        kind, left, right, _, cases = self.at(sizes) if sizes else self
        if cases == 0 or left == right or (kind is BROADCASTS and 1 in (left, right)):
            return True
        if kind is AT_LEAST and at_least(left, right):
            return True
        return False if at_least(cases, 1) and _excludes(kind, left, right) else None

    def simplified(self) -> Demand:
        """Return it without what both sides have in common, and with nothing subtracted."""
        if not self.variables:
            return self
        for whole, clamped in (self[1:3], self[2:0:-1]) if self.kind is not AT_LEAST else ():
            limits = operands_of("min", clamped)
            if len(limits) == 2 and whole in limits:
                limit = limits[limits[0] == whole]
                if self.kind is EQUAL or at_least(limit, 2):
                    return self._replace(kind=AT_LEAST, left=limit, right=whole).simplified()
        if self.kind is BROADCASTS or "%" in str(self.left) or _excludes(*self[:3]):
            return self
        difference = self.left - self.right
        terms = terms_of(difference)
        if self.kind is AT_LEAST and terms and terms[0][1] == 1 and len(terms[0][0]) == 1:
            atom = terms[0][0][0]
            rest = difference - size_of(terms[:1])
            if atom.op == "//" and isinstance(rest, int) and isinstance(atom.operands[1], int):
                above, by = atom.operands
                return self._replace(left=above, right=-rest * by).simplified()
        common = math.gcd(*(coefficient for _, coefficient in terms)) or 1
        right = size_of(tuple((m, -c // common) for m, c in terms if c < 0))
        left = difference // common + right
        if self.kind is EQUAL and isinstance(left, int):
            left, right = right, left
        return self._replace(left=left, right=right)

    def __str__(self) -> str:
        left, right = (_OPAQUE.sub("?", str(side)) for side in (self.left, self.right))
        if self.kind is AT_LEAST and isinstance(self.left, int) and not isinstance(self.right, int):
            return f"{right} must be at most {left}"
        return f"{left} {self.kind.value} {right}"


def _excludes(kind: Relation, left: Term, right: Term) -> bool:
    if kind is AT_LEAST:
        return at_least(right, left + 1)
    if kind is BROADCASTS and not all(side == 0 or at_least(side, 2) for side in (left, right)):
        return False
    return at_least(right, left + 1) or at_least(left, right + 1)
