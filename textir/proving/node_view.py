"""What an operator's definition is given of a node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from textir.analysis.sizes.algebra import Term, opaque
from textir.analysis.sizes.demands import AT_LEAST, Demand
from textir.analysis.sizes.given import NOT_KNOWN
from textir.ir.node import Node
from textir.operators.schemas import attributes_of, domain_of
from textir.operators.traits import qualified_op
from textir.proving.forms import Normal, accesses, is_constant
from textir.proving.symbolic import Symbolic

if TYPE_CHECKING:
    from textir.proving.normalizer import Normalizer

#: A definition raises one of `NOT_KNOWN` where it does not apply. The node is then an atom.
Definition = Callable[["NodeView"], Symbolic | Sequence[Symbolic | None]]
DEFINITIONS: dict[str, Definition] = {}


def defines(*operators: str) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        DEFINITIONS.update(dict.fromkeys(operators, definition))
        return definition

    return register


#: These come first where rounding is set aside. They return None to leave a node to the others.
UNROUNDED: dict[str, Callable[[NodeView], Symbolic | None]] = {}


def defines_unrounded(*operators: str) -> Callable[[Callable[[NodeView], Any]], Any]:
    return lambda definition: UNROUNDED.update(dict.fromkeys(operators, definition))


class NodeView:
    """It notes what is asked for, so that a node with more to it than that gets no definition."""

    def __init__(self, node: Node, model: Normalizer) -> None:
        self.node, self.op, self.model = node, node.op, model
        self.version = model.sizes.opsets.get(domain_of(node), 0)
        self._defaults = attributes_of(node.op, domain_of(node), self.version) or {}
        self._asked: set[str | int] = set()
        self.demands: list[Demand] = []

    def __getitem__(self, slot: int) -> Symbolic:
        found = self.optional(slot)
        if found is None:
            raise LookupError
        return found

    def optional(self, slot: int) -> Symbolic | None:
        self._asked.add(slot)
        tensor = self.node.input(slot)
        return None if tensor is None else self.model.value(tensor)

    @property
    def operands(self) -> list[Symbolic]:
        return [self[slot] for slot in range(len(self.node.inputs))]

    def attr(self, name: str, default: Any = None) -> Any:
        """The schema's default comes before the one that is given."""
        self._asked.add(name)
        found = self.node._attrs.get(name, self._defaults.get(name, (None, None))[1])
        return default if found is None else found

    def integers(self, slot: int, name: str = "") -> list[Term] | None:
        """Return what newer opsets take as an operand, and older ones as the attribute `name`."""
        self._asked.add(slot)
        if tensor := self.node.input(slot):
            return self.model.sizes.whole_numbers(tensor)
        found = self.attr(name)
        return None if found is None else list(found)

    def numbers(self, slot: int, name: str = "") -> list[int] | None:
        """Like `integers`, where sizes have no say."""
        found = self.integers(slot, name)
        if found is not None and not all(isinstance(entry, int) for entry in found):
            raise LookupError
        return None if found is None else [int(entry) for entry in found]

    def dims(self, *settled: str | int, output: int = 0) -> tuple[Term, ...]:
        """Return an output's dims. The `settled` attributes and operands decide nothing else."""
        self._asked.update(settled)
        found = self.model.sizes.dims(self.node.outputs[output])
        if found is None:
            raise LookupError
        return found

    def ignore(self, *names: str | int) -> None:
        """Take it that some attributes and operands have no bearing on exact results."""
        self._asked.update(names)

    def instead(self, other: Node, operands: Sequence[Symbolic | None]) -> list[Symbolic | None]:
        """Return what another node would make of some floats, if it wrote this one's outputs."""
        view = _OtherOperands(other, self, operands)
        self._asked.update(other._attrs)
        with suppress(*NOT_KNOWN):
            found = DEFINITIONS[qualified_op(other)](view)
            if view.is_covered:
                self.demands += view.demands
                return [found] if isinstance(found, Symbolic) else [*found]
        return self.model.undefined(self.node, other, operands)

    def wants(self, output: int) -> bool:
        return output < len(self.node.outputs) and bool(self.node.outputs[output].name)

    def demand_at_least(self, one: Term, other: Term) -> None:
        self.demands.append(Demand(AT_LEAST, one, other))

    def demand_of_data(self, role: str, form: Normal, limit: Term) -> None:
        """Note that the node fails on some values of a form: the fewer, the larger `limit` is."""
        if not is_constant(form):
            atom = self.model.arithmetic.atoms.apply(role, (form,))
            self.demand_at_least(limit, opaque(role, *(each.atom for each in accesses(atom))))

    @property
    def is_covered(self) -> bool:
        given = (slot for slot, tensor in enumerate(self.node.inputs) if tensor.name)
        return self._asked.issuperset(given) and all(
            name in self._asked or (name in self._defaults and value == self._defaults[name][1])
            for name, value in self.node._attrs.items()
        )


class _OtherOperands(NodeView):
    """A node with other operands, in the place of the one that is `replaced`."""

    def __init__(self, node: Node, replaced: NodeView, given: Sequence[Symbolic | None]) -> None:
        super().__init__(node, replaced.model)
        self._replaced, self._given = replaced, given

    def optional(self, slot: int) -> Symbolic | None:
        self._asked.add(slot)
        return self._given[slot] if slot < len(self._given) else None

    @property
    def operands(self) -> list[Symbolic]:
        return [self[slot] for slot in range(len(self._given))]

    def dims(self, *settled: str | int, output: int = 0) -> tuple[Term, ...]:
        self._asked.update(settled)
        return self._replaced.dims(output=output)

    def wants(self, output: int) -> bool:
        return self._replaced.wants(output)

    @property
    def is_covered(self) -> bool:
        given = (slot for slot, operand in enumerate(self._given) if operand)
        return self._asked.issuperset(given) and super().is_covered
