"""What a model's inputs say of their dims, and where the graph knows better."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from textir.analysis.sizes.algebra import (
    Size,
    Term,
    is_unnamed,
    is_variable,
    maximum,
    named,
    variables,
)
from textir.analysis.sizes.demands import Demand
from textir.analysis.sizes.reading import declared_form, is_name, read_size, read_size_among
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.value_type import Dim


class Signature(NamedTuple):
    """A name is an expression, such as "past + seq", if each of its variables is a dim itself."""

    #: What each name of an input's dim stands for.
    sizes: dict[str, Size]
    #: The expressions that the graph contradicts. `sizes` has what it demands instead.
    overruled: dict[str, Size]

    @property
    def has_claims(self) -> bool:
        return not all(map(is_variable, self.sizes.values()))

    def size(self, name: str) -> Size:
        """Return what a name stands for, wherever in the model it is declared."""
        if name in self.sizes:
            return self.sizes[name]
        return read_size_among(name, self.sizes)

    def spelled(self, dim: Dim) -> Dim:
        """Return a dim as the model would state it: in the inputs' own words, if they have any."""
        if isinstance(dim, Size) and not is_variable(dim):
            for name, size in self.sizes.items():
                if size == dim and name not in self.overruled:
                    return name
        form = declared_form(dim)
        return None if form in self.overruled and dim != self.sizes[str(form)] else form


def declared_signature(graph: Graph) -> Signature:
    """Return what the inputs claim."""
    dims = (dim for tensor in true_inputs(graph) for dim in tensor.shape or ())
    names = {str(dim): read_size(str(dim)) for dim in dims if is_name(dim)}
    plain = {named(name) for name in names if read_size_among(name, names) == named(name)}
    sizes = {name: s if s.variables <= plain else named(name) for name, s in names.items()}
    return Signature(sizes, {})


def checked_signature(
    graph: Graph, demands_of: Callable[[Signature], Iterable[Demand]]
) -> Signature:
    """Return the signature after a look at what the graph demands if each claim is left open.

    The first demand that ties a dim to those in its name decides, so the rest is not inferred.
    """
    claimed = declared_signature(graph)
    if isinstance(graph, Function) or not claimed.has_claims:
        return claimed
    opened = {name: s if is_variable(s) else named(name) for name, s in claimed.sizes.items()}
    waiting = {opened[name]: name for name, size in claimed.sizes.items() if not is_variable(size)}
    sizes, overruled = dict(claimed.sizes), {}
    twins: dict[Term, Term] = {}
    for demand in demands_of(Signature(opened, {})):
        demand = demand.at(twins) if twins else demand
        for variable in [v for v in waiting if _ties(demand, v)]:
            name = waiting[variable]
            about = demand.at({opened[other]: s for other, s in sizes.items() if other != name})
            if about.variables.isdisjoint(sizes[name].variables):
                # Those dims can follow the claim, so what is asked of them is asked of it.
                if {about.left, about.right} > {variable}:
                    twins |= {side: variable for side in about[1:3] if is_variable(side)}
                continue
            del waiting[variable]
            is_right = about.holds({variable: maximum(sizes[name], 0)})
            if not (is_right or about.holds({variable: sizes[name]})):
                if wanted := _solved(about, variable):
                    overruled[name], sizes[name] = sizes[name], wanted
        if not waiting:
            break
    return Signature(sizes, overruled)


def _ties(demand: Demand, variable: Size) -> bool:
    """A limit, such as 512 positions, ties a dim to no other."""
    sides = variables(demand.left) | variables(demand.right)
    return str(variable) in sides and int not in (type(demand.left), type(demand.right))


def _solved(demand: Demand, variable: Size) -> Size | None:
    """Return the size that a dim has if the two sides of a demand are equal."""
    gap = demand.left - demand.right
    choices: tuple[Term, ...] = (variable - gap, variable + gap, demand.left, demand.right)
    for size in choices:
        if isinstance(size, Size) and str(variable) not in size.variables and not is_unnamed(size):
            if size.least >= 0 and demand.holds({variable: size}):
                return size
    return None


def stands_twice(shape: tuple[Dim, ...]) -> set[Dim]:
    """Return the names that stand twice in one input, as an exporter's word for "any" does."""
    return {dim for dim, count in Counter(shape).items() if count > 1}
