"""Finding sizes that meet demands, near preferred ones, by a bounded and repeatable search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.sizes.algebra import Size, Term, is_variable, terms_of, variables
from textir.analysis.sizes.demands import AT_LEAST, EQUAL, Demand
from textir.analysis.sizes.polynomials import Atom

#: The size of each variable.
Sizes = dict[Atom, int]

#: Sizes are looked for this far beyond twice the preferred ones, and only then up to `LARGEST`.
_NEARBY, LARGEST = 1 << 10, 1 << 20
#: One search ends when it has tried so many sizes. A step counts as `_NEARBY` at least.
_BUDGET = 1 << 19
#: Before a search turns back, it gives a variable so many near sizes, and then round ones.
_NEAREST = 12
#: After so many demands that cannot be met, the rest are not tried.
_MAX_UNMET = 6

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "//": np.floor_divide,
    "min": lambda *terms: reduce(np.minimum, terms),
    "max": lambda *terms: reduce(np.maximum, terms),
    "broadcast": lambda *dims: reduce(lambda a, b: np.where(a == 1, b, a), dims),
    "==": lambda term: (term == 0) * 1.0,
    "<": lambda term: (term < 0) * 1.0,
}


def _value(term: Term, sizes: Mapping[Atom, Any]) -> Any:
    """In doubles, which do not wrap around. A variable may stand for an array of sizes."""
    total: Any = 0.0
    for monomial, coefficient in terms_of(term):
        part: Any = float(coefficient)
        for atom in monomial:
            operands = (_value(operand, sizes) for operand in atom.operands)
            part = part * (_OPERATIONS[atom.op](*operands) if atom.op else sizes[atom])
        total = total + part
    return total


def is_met(demand: Demand, sizes: Mapping[Atom, Any]) -> Any:
    """Whether a demand holds; for each size, if a variable stands for an array of them."""
    with np.errstate(all="ignore"):
        left, right, cases = (_value(t, sizes) for t in (demand.left, demand.right, demand.cases))
        if demand.kind is AT_LEAST:
            return (cases == 0) | (left >= right)
        is_single = demand.kind is not EQUAL and (left == 1) | (right == 1)
        return (cases == 0) | (left == right) | is_single


class _Goal(NamedTuple):
    """A demand, and whether it is to hold or to fail."""

    demand: Demand
    holds: bool


class _Search:
    """Gives one variable after another a size, and tests a goal when it reaches its last one."""

    def __init__(self, goals: Sequence[_Goal], preferred: Sizes, fixed: Sizes, now: Sizes) -> None:
        self._preferred, self.sizes = preferred, dict(now)
        free = {v for goal in goals for v in goal.demand.variables} - fixed.keys()
        sides = [side for goal in goals for side in _sides(goal.demand)]
        #: As a cache is at first. Other sizes of 0 would meet a demand only by making it void.
        self.parts = {variable for side in sides for variable in summands(side)} & free
        totals = {str(total) for goal in goals for total in _totals(goal.demand)}
        self._order = sorted((v for v in preferred if v in free), key=totals.__contains__)
        place = {variable: index for index, variable in enumerate(self._order)}
        self._goals: dict[int, list[_Goal]] = {}
        for goal in goals:
            last = max((place.get(v, -1) for v in goal.demand.variables), default=-1)
            self._goals.setdefault(last, []).append(goal)
        self._largest = self._budget = 0
        self._may_be_empty = False

    def run(self, largest: int, may_be_empty: bool) -> bool:
        self._largest, self._may_be_empty = largest, may_be_empty
        self._budget = max(_BUDGET, largest * len(self._order))
        choices = [iter([0] if self._fits(-1, self.sizes) else [])]
        while choices and self._budget >= 0:
            if (size := next(choices[-1], None)) is None:
                choices.pop()
                continue
            if (done := len(choices) - 1) > 0:
                self.sizes[self._order[done - 1]] = size
            if done == len(self._order):
                return True
            choices.append(self._candidates(done))
        return False

    def _fits(self, index: int, sizes: Mapping[Atom, Any]) -> Any:
        goals = self._goals.get(index, ())
        return reduce(np.logical_and, (is_met(d, sizes) == holds for d, holds in goals), True)

    def _candidates(self, index: int) -> Iterator[int]:
        variable = self._order[index]
        wanted = self._preferred[variable]
        if self._fits(index, self.sizes | {variable: wanted}):
            yield wanted
        self._budget -= max(self._largest, _NEARBY)
        least = 0 if self._may_be_empty and variable in self.parts else 1
        sizes = np.arange(least, self._largest + 1)
        sizes = sizes[self._fits(index, self.sizes | {variable: sizes}) & (sizes != wanted)]
        # Dims that were to differ still should, and 0 and 1 hide what other sizes show.
        others = self._preferred.keys() - self._order[index:]
        taken = [self.sizes[v] for v in others if self._preferred[v] != wanted]
        distance = abs(np.log((sizes + 0.5) / (wanted + 0.5)))
        distance += 20 * np.isin(sizes, taken) + 40 * np.maximum(2 - sizes, 0)
        sizes = sizes[np.argsort(distance.round(9), kind="stable")]
        near, far = sizes[:_NEAREST], sizes[_NEAREST:]
        yield from (*near.tolist(), *far[far & (far - 1) == 0].tolist())


def _sides(demand: Demand) -> tuple[Term, Term]:
    return demand.left, demand.right


def summands(term: Term) -> list[Atom]:
    """Return the variables of a sum of several, such as `past + seq`."""
    atoms = [m[0] for m, c in terms_of(term) if len(m) == 1 and c > 0 and not m[0].op]
    return atoms if len(atoms) > 1 else []


def _totals(demand: Demand) -> Iterator[Size]:
    """Yield a variable that the demand works out from others. It is chosen after them."""
    for one, other in (_sides(demand), _sides(demand)[::-1]):
        if isinstance(one, Size) and is_variable(one) and not is_variable(other):
            if variables(other):
                yield one


def _solved(
    goals: list[_Goal], preferred: Sizes, fixed: Sizes, now: Sizes, largest: int
) -> Sizes | None:
    """Return the sizes of the variables that the last goal is tied to, if all can be reached."""
    tied, count = set(goals[-1].demand.variables - fixed.keys()), -1
    while count < len(tied):
        count = len(tied)
        reached = [goal for goal in goals[:-1] if not tied.isdisjoint(goal.demand.variables)]
        tied.update(v for goal in reached for v in goal.demand.variables if v not in fixed)
    search = _Search([*reached, goals[-1]], preferred, fixed, now)
    nearby = min(_NEARBY + 2 * max(search.sizes.values(), default=0), largest)
    is_found = (
        search.run(nearby, False)
        or (bool(search.parts) and goals[-1].holds and search.run(nearby, True))
        or (nearby < largest and search.run(largest, False))
    )
    return {variable: search.sizes[variable] for variable in tied} if is_found else None


def fitting_sizes(demands: Iterable[Demand], preferred: Sizes, fixed: Sizes) -> Sizes:
    """Return sizes that meet the demands. Where not all can be met, the earlier ones count.

    `preferred` has every variable, and those that come first in it are the last to give way.
    """
    sizes, goals, unmet = preferred | fixed, list[_Goal](), 0
    for demand in demands:
        goals.append(_Goal(demand, True))
        if is_met(demand, sizes):
            continue
        if unmet < _MAX_UNMET and (found := _solved(goals, preferred, fixed, sizes, LARGEST)):
            sizes |= found
        else:
            unmet += not demand.variables <= fixed.keys()
            goals.pop()
    return sizes


def breaking_sizes(
    broken: Demand, demands: Sequence[Demand], preferred: Sizes, fixed: Sizes, largest: int
) -> Sizes | None:
    """Return sizes, up to `largest`, that meet the `demands` but not `broken`, if any are found."""
    sizes = fitting_sizes(demands, preferred, fixed)
    if not all(is_met(demand, sizes) for demand in demands):
        return None
    goals = [*(_Goal(demand, True) for demand in demands), _Goal(broken, False)]
    found = _solved(goals, preferred, fixed, sizes, largest)
    return None if found is None else sizes | found
