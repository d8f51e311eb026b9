"""Demands in the words of a user: `seq must be at most 512`, however a node came to need that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from textir.analysis.sizes.algebra import Term, at_least, size_of_atom, substitute, variables
from textir.analysis.sizes.demands import AT_LEAST, EQUAL, Demand
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.input_demands import InputDemands
from textir.analysis.sizes.polynomials import Atom
from textir.analysis.sizes.solving import LARGEST, breaking_sizes, is_met
from textir.errors import clip, quoted
from textir.ir.contents import declarations
from textir.ir.declaration import Declaration
from textir.ir.rewiring import true_inputs

#: A rule for the sizes up to this one, twice the longest usual context, is taken to hold beyond.
_SCANNED = LARGEST // 4 + 1
#: So many demands that tie dims to each other are tested for whether they say anything new.
_MAX_TIES = 16


def from_size(demand: Demand, least: int) -> Demand:
    """Return a demand as it is where no variable is below `least`. Each then counts from there."""
    return demand.at({variable: size_of_atom(variable) + least for variable in demand.variables})


def describe_demand(demand: Demand, model: InputDemands) -> str:
    """Say a demand on one dim as the sizes that it allows, if those are simple."""
    demand = _without_empty_cases(demand)
    allowed = _allowed([demand]) if len(demand.variables) == 1 else None
    return model.named(allowed or spell_demand(demand))


def describe_demands(model: InputDemands) -> Iterator[str]:
    """Yield what a user must know to choose sizes. That none is 0 goes without saying."""
    yield from (words for _, words in describe_overruled(model.facts))
    by_dim: dict[Atom, list[Demand]] = {variable: [] for variable in model.variables}
    ties: list[Demand] = []
    for demand in dict.fromkeys(map(_without_empty_cases, model.usual)):
        is_told = demand.variables and (demand.is_enforced or demand.kind is EQUAL)
        if is_told and not from_size(demand, 1).holds():
            (ties if len(demand.variables) > 1 else by_dim[min(demand.variables)]).append(demand)
    for demands in filter(None, by_dim.values()):
        if (allowed := _allowed(demands)) is None:
            yield from (
                describe_demand(demand, model) for demand in demands if _allowed([demand]) != ""
            )
        elif allowed:
            yield model.named(allowed)
    said = [demand for demands in by_dim.values() for demand in demands]
    sizes = {variable: 2 + place for place, variable in enumerate(model.variables)}
    for tie in ties[:_MAX_TIES]:
        if breaking_sizes(tie, said, sizes, {}, 1024):
            said.append(tie)
            yield model.named(spell_demand(tie))


def _without_empty_cases(demand: Demand) -> Demand:
    return demand._replace(cases=1) if at_least(from_size(demand, 1).cases, 1) else demand


def _allowed(demands: Sequence[Demand]) -> str | None:
    """Return the sizes that demands on one dim allow, "" for all, or None if there is no rule."""
    (variable,), sizes = demands[0].variables, np.arange(1, _SCANNED + 1)
    for demand in demands:
        sizes = sizes[np.broadcast_to(is_met(demand, {variable: sizes}), sizes.shape)]
    if len(sizes) < 3:
        return f"{variable} must be {' or '.join(map(str, sizes))}" if len(sizes) else None
    first, last, step = sizes[0], sizes[-1], sizes[1] - sizes[0]
    if np.any(np.diff(sizes) != step):
        return None
    rest = f"{first % step} more than " * bool(first % step)
    rules = [f"{rest}a multiple of {step}"] * bool(step > 1)
    rules += [f"at least {first}"] * bool(first > step)
    rules += [f"at most {last}"] * bool(last + step <= _SCANNED)
    return f"{variable} must be {' and '.join(rules)}" if rules else ""


def spell_demand(demand: Demand) -> str:
    """Say a demand as its node makes it."""
    demand = _without_empty_cases(demand)
    kind, left, right = demand[:3]
    if isinstance(left, int) and isinstance(right, int) and kind is AT_LEAST:
        words = f"a size must be larger by {right - left}"
    elif isinstance(left, int) and isinstance(right, int):  # the 0 is mostly that of a remainder
        words = f"a size of {left} {kind.value} {right}" if right else "the sizes must fit evenly"
    elif kind is AT_LEAST and isinstance(left, int):
        words = f"{right} must be at most {left}"
    else:
        words = f"{left} {kind.value} {right}"
    if not variables(demand.cases):
        return words
    return f"{words}, unless {' or '.join(_waivers(demand.cases)) or f'{demand.cases} is 0'}"


def _waivers(cases: Term) -> Iterator[str]:
    """Yield the simple conditions under which a demand is waived."""
    dims = sorted(variables(cases))
    yield from (f"{dim} is 1" for dim in dims if substitute(cases, {dim: 1}) == 0)
    for one, other in combinations(dims, 2):
        if substitute(cases, {other: size_of_atom(one)}) == 0:
            yield f"{other} is {one}"


def describe_overruled(facts: Facts) -> Iterator[tuple[Declaration, str]]:
    """Yield the first input with each label that the graph contradicts, and what it demands."""
    for name in facts.signature.overruled:
        for entry in declarations(facts.root, "input", true_inputs(facts.root)):
            if name in (shape := (entry.type and entry.type.shape) or ()):
                dim = f"dim {shape.index(name)} of {quoted(entry.tensor.name)}"
                yield entry, f"{dim} must be {clip(facts.signature.sizes[name])}, not {clip(name)}"
                break
