"""Sizes that clash, and declared ones that the graph contradicts.

ONNX accepts `[1,4]` for a value that is `[N,4]`, since N could be 1. It also adds `past + seq`
numbers to `seq` numbers, since it cannot tell those sizes apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count, islice

from textir.analysis.describe import describe_type, restating
from textir.analysis.sizes.algebra import (
    Size,
    Term,
    at_least,
    bounds,
    is_variable,
    substitute,
    variables,
)
from textir.analysis.sizes.demand_words import describe_overruled, from_size, spell_demand
from textir.analysis.sizes.demands import EQUAL, Demand
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.input_demands import InputDemands, PlacedDemand
from textir.analysis.sizes.polynomials import Atom
from textir.analysis.sizes.reading import is_name
from textir.analysis.sizes.signature import stands_twice
from textir.analysis.sizes.solving import Sizes, fitting_sizes, is_met
from textir.diagnostics import Diagnostic
from textir.errors import clip, first_few, quoted
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import Dim

#: Strided models want round sizes.
_ROUND = 64
#: From here on, no usual stride brings a dim down to 1, which would broadcast.
_LARGE = 4 * _ROUND
#: Exporters write an open end as a number of this size or more.
_OPEN = 10**5


def size_problems(facts: Facts) -> list[Diagnostic]:
    """Return those of a main graph. Once it is inferred, a sound model takes next to no time."""
    problems = _problems(InputDemands(facts))
    twice = (dim for tensor in facts.root.inputs for dim in stands_twice(tensor.shape or ()))
    if problems and not facts.failures and any(map(is_name, twice)):
        return _problems(InputDemands.of(facts.root))  # which takes such a name for "any"
    return problems


def _problems(model: InputDemands) -> list[Diagnostic]:
    facts = model.facts
    enforced = {d for demands in facts.demands.values() for d in demands if d.is_enforced}
    errors = list(_impossible(model, set(filter(_never_holds, enforced))))
    if errors or facts.failures:
        return errors
    clashes = list(_clashes(model)) if any(map(_is_clash, enforced)) else []
    clashes = clashes or list(islice(_joint_clashes(model), 1))
    labels = [
        Diagnostic("shape", f"{words}, for the graph to run", entry, severity="warning")
        for entry, words in describe_overruled(facts)
    ]
    return [*labels, *(clashes or _outdated_outputs(model))]


def describe_operands(node: Node, facts: Facts, sizes: Sizes | None = None) -> str:
    """Return the types of a node's inputs, at `sizes` if there are any."""
    types = [facts.types.get(tensor) for tensor in node.inputs if tensor.name]
    if sizes:
        types = [
            t.with_shape(substitute(d, sizes) if isinstance(d, Size) else d for d in t.shape)
            if t and t.shape
            else t
            for t in types
        ]
    spelled = [describe_type(known and facts.as_declared(known)) for known in types]
    return f"({', '.join(first_few(spelled, 6))})"


@lru_cache(maxsize=4096)
def _never_holds(demand: Demand) -> bool:
    """That the node lets an empty tensor pass does not count."""
    return demand._replace(cases=1).holds() is False and from_size(demand, 1).holds() is False


@lru_cache(maxsize=4096)
def _is_clash(demand: Demand) -> bool:
    """Whether only small sizes can meet it. To fix a dim, or to set it a limit, is no clash."""
    if all(variables(side) and bounds(side)[1] >= _OPEN for side in (demand.left, demand.right)):
        return from_size(demand, _LARGE).holds() is False
    return from_size(demand, 1).holds() is False


def _impossible(model: InputDemands, impossible: set[Demand]) -> Iterator[Diagnostic]:
    facts = model.facts
    for node in facts.root.nodes if impossible else ():
        demand = next((d for d in facts.demands.get(node, ()) if d in impossible), None)
        if demand and node not in facts.failures:
            message = f"{clip(node.op)} cannot take {describe_operands(node, facts)}"
            yield Diagnostic(
                "shape", f"{message}: {model.named(spell_demand(demand))}", node, ("op", 0)
            )


def _clashes(model: InputDemands) -> Iterator[Diagnostic]:
    """Warn of each at its first node. It may be meant, as in a branch that never runs."""
    clashes = [p for p in model.placed if p.demand.is_enforced and _is_clash(p.demand)]
    others = [demand for demand in model.usual if not _is_clash(demand)]
    examples = [
        fitting_sizes(others, dict(zip(model.variables, count(first, step))), {})
        for first, step in ((2, 1), (_LARGE, _ROUND))
    ]
    warned: set[Node] = set()
    for demand, node, _ in clashes:
        sizes = next((sizes for sizes in examples if not is_met(demand, sizes)), None)
        if sizes is None or node in warned:
            continue
        warned.add(node)
        shapes = (model.facts.shape(tensor) or () for tensor in node.inputs)
        dims = [demand.left, demand.right, *(d for s in shapes for d in s if isinstance(d, Size))]
        message = (
            f"{clip(node.op)} cannot take {describe_operands(node, model.facts)} at most sizes: "
            f"{model.named(spell_demand(demand))}"
        )
        if example := _example(model, dims, sizes):
            message += f"; at {example} it gets {describe_operands(node, model.facts, sizes)}"
        yield Diagnostic("shape", message, node, ("op", 0), "warning")


def _joint_clashes(model: InputDemands) -> Iterator[Diagnostic]:
    """Warn of a demand that clashes once earlier ones have settled some of its dims."""
    settled: dict[Term, Term] = {}
    causes: dict[Term, PlacedDemand] = {}
    for each in (each for each in model.placed if each.is_certain):
        demand = each.demand.at(settled) if settled else each.demand
        if demand != each.demand and _is_clash(demand):
            cause = next(causes[dim] for dim in settled if variables(dim) <= each.demand.variables)
            message = (
                f"{clip(each.node.op)} cannot take {describe_operands(each.node, model.facts)}: "
                f"{model.named(spell_demand(each.demand))}, but for {quoted(cause.node.label)} "
                f"{model.named(spell_demand(cause.demand))}"
            )
            yield Diagnostic("shape", message, each.node, ("op", 0), "warning")
        elif demand.kind is EQUAL and at_least(from_size(demand, 1).cases, 1):
            for dim, size in (demand[1:3], demand[2:0:-1]):
                if is_variable(dim) and variables(dim).isdisjoint(variables(size)):
                    settled = {v: substitute(s, {dim: size}) for v, s in settled.items()}
                    settled[dim], causes[dim] = size, each
                    break


def _example(model: InputDemands, terms: Iterable[Term], sizes: Sizes) -> str:
    """Return the sizes that some terms depend on."""
    used = {variable for term in terms for variable in variables(term)}
    return model.named(", ".join(f"{v}={size}" for v, size in sizes.items() if v in used))


def _outdated_outputs(model: InputDemands) -> Iterator[Diagnostic]:
    """Compare sizes that are spelled differently at ordinary ones, which the graph allows."""
    facts, conflicts = model.facts, model.facts.conflicts
    if any(model.decides(size) for hidden in facts.narrowed.values() for size in hidden):
        model = InputDemands.of(facts.root)  # since declared numbers hide the computed sizes
    sizes: Sizes | None = None
    for tensor in facts.root.outputs:
        if not (node := tensor.producer) or tensor in conflicts:
            continue
        for axis, stated, computed in _disputed(tensor, model):
            sizes = _ordinary_sizes(model) if sizes is None else sizes
            if not sizes or substitute(stated, sizes) == substitute(computed, sizes):
                continue
            found = model.facts.as_declared(model.facts.types[tensor])
            message = (
                f"{quoted(tensor.name)} is declared as {describe_type(tensor.value_type)}, but its "
                f"dim {axis} is {substitute(computed, sizes)} at "
                f"{_example(model, (stated, computed), sizes)}; {restating(tensor, found)}"
            )
            slot = node.outputs.index(tensor)
            yield Diagnostic("shape", message, node, ("output", slot), "warning")
            break


def _disputed(tensor: Tensor, model: InputDemands) -> Iterator[tuple[int, Term, Term]]:
    """Yield each axis whose declared and computed sizes follow from the inputs, in other ways."""

    def meaning(dim: Dim) -> Term | None:
        if isinstance(dim, str) and is_name(dim):
            size = dim if isinstance(dim, Size) else model.facts.signature.size(dim)
            return size if model.decides(size) else None
        return dim if isinstance(dim, int) and dim >= 0 else None

    pairs = zip(tensor.shape or (), model.facts.shape(tensor) or (), strict=False)
    for axis, (stated, computed) in enumerate(map(meaning, pair) for pair in pairs):
        if stated is not None and computed is not None and stated != computed:
            if variables(stated) | variables(computed):
                yield axis, stated, computed


def _ordinary_sizes(model: InputDemands) -> Sizes:
    """Return a small batch and round lengths, or nothing if no such sizes fit."""
    lengths = count(3 * _ROUND, _ROUND)
    preferred = {v: next(lengths) if axis else 3 for v, (_, axis) in model.variables.items()}
    return _fitting(tuple(model.usual), tuple(preferred.items()))


@lru_cache(maxsize=8)
def _fitting(demands: tuple[Demand, ...], preferred: tuple[tuple[Atom, int], ...]) -> Sizes:
    """Most edits leave the demands as they were."""
    sizes = fitting_sizes(demands, dict(preferred), {})
    return sizes if all(is_met(demand, sizes) for demand in demands) else {}
