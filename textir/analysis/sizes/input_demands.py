"""What a whole model demands of the dims of its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from textir.analysis.sizes.algebra import (
    UNNAMED,
    Size,
    Term,
    is_unnamed,
    is_variable,
    variables,
)
from textir.analysis.sizes.demands import Demand
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.polynomials import Atom
from textir.analysis.sizes.reading import is_name
from textir.analysis.sizes.solving import summands
from textir.errors import clip
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor

#: An input, and one of its axes.
InputAxis = tuple[Tensor, int]

_OPAQUE = re.compile(f"{UNNAMED}\\w+")


class PlacedDemand(NamedTuple):
    """A demand, with the first node that makes it."""

    demand: Demand
    node: Node
    #: The subgraph that holds the node, if the sizes do not tell whether that runs.
    body: str = ""

    @property
    def is_certain(self) -> bool:
        return self.demand.is_enforced and not self.body


class InputDemands:
    """Demands on sizes that data decides are left out."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        #: The size of each dim of an input that is no number.
        self.dims: dict[InputAxis, Size] = {
            (tensor, axis): dim
            for tensor in true_inputs(facts.root)
            for axis, dim in enumerate(facts.shape(tensor) or ())
            if isinstance(dim, Size)
        }
        #: Each variable, with the first dim that it stands for.
        self.variables: dict[Atom, InputAxis] = {}
        for place, size in self.dims.items():
            if is_variable(size):
                self.variables.setdefault(min(size.variables), place)

    @classmethod
    def of(cls, graph: Graph) -> InputDemands:
        """Infer a model anew. What it declares within counts for nothing, as in a run."""
        facts = Facts(graph, graph, fitting=True)
        facts.gather(graph)
        return cls(facts)

    def decides(self, term: Term) -> bool:
        """Whether a size follows from those of the inputs."""
        return variables(term) <= self.variables.keys()

    @cached_property
    def placed(self) -> list[PlacedDemand]:
        """In the order of the nodes."""
        found: dict[tuple[Demand, str], PlacedDemand] = {}
        for each in self._within(self.facts.root, 1, "") if self.facts.demands else ():
            if each.demand.variables <= self.variables.keys() and each.demand.cases != 0:
                found.setdefault((each.demand, each.body), each)
        return list(found.values())

    def _within(self, scope: Graph, runs: Term, body: str) -> Iterator[PlacedDemand]:
        """`runs` is 0 at the sizes at which the scope does not."""
        for node in scope.nodes:
            for demand in self.facts.demands.get(node, ()):
                yield PlacedDemand(demand._replace(cases=demand.cases * runs), node, body)
            for inner in node.bodies() if node._attrs else ():
                name = next((name for name, value in node.attrs.items() if value is inner), "body")
                if (condition := self._condition(node)) is None:
                    yield from self._within(inner, runs, body if name == "body" and body else name)
                else:
                    is_taken = condition if name == "then_branch" else 1 - condition
                    yield from self._within(inner, runs * is_taken, body)

    def _condition(self, node: Node) -> Term | None:
        """Return an If's condition, if the sizes of the inputs decide it."""
        condition = node.input(0) if node.standard_op == "If" else None
        entries = self.facts.symbolic_value(condition) if condition else None
        if entries is None or entries.size != 1:
            return None
        term: Term = entries.item()
        return term if self.decides(term) else None

    @cached_property
    def certain(self) -> list[Demand]:
        """Those without which no run succeeds."""
        return [each.demand for each in self.placed if each.is_certain]

    @cached_property
    def usual(self) -> list[Demand]:
        """The certain ones, and then those that inference assumed."""
        assumed = (p.demand for p in self.placed if not (p.demand.is_enforced or p.body))
        return [*self.certain, *assumed]

    @cached_property
    def inner_dims(self) -> list[Size]:
        """The sizes of all values that follow from those of the inputs."""
        dims = {dim: None for known in self.facts.types.values() for dim in known.shape or ()}
        return [dim for dim in dims if isinstance(dim, Size) and self.decides(dim)]

    def cache_lengths(self) -> list[Atom]:
        """Return the dims that are added to one that an output has alone, as `past` is to `seq`."""
        facts = self.facts
        dims = [*self.inner_dims, *(side for d in self.usual for side in (d.left, d.right))]
        alone = {dim for tensor in facts.root.outputs for dim in facts.shape(tensor) or ()}
        sums = [set(summands(dim)) for dim in dims]
        added = {variable for parts in sums if parts & alone for variable in parts} - alone
        return [variable for variable in self.variables if variable in added]

    def named(self, text: str) -> str:
        """Return the text of a size, with words such as `x.shape[2]` for dims without names."""
        names = {
            str(variable): f"{clip(tensor.name, 40)}.shape[{axis}]"
            for variable, (tensor, axis) in self.variables.items()
            if is_unnamed(variable)
        }
        return clip(_OPAQUE.sub(lambda match: names.get(match[0], "?"), text), 200)


def dim_key(tensor: Tensor, axis: int) -> Any:
    """Equal for dims that are declared to have one size."""
    dim = tensor.shape[axis] if tensor.shape and axis < len(tensor.shape) else None
    return dim if is_name(dim) else (tensor, axis)
