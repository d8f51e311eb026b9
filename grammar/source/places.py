"""Where each node of a model stood in its source text, so that it can go back there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from textir.errors import clip
from textir.grammar.reading.syntax import FunctionSyntax
from textir.grammar.source.patterns import Trip
from textir.grammar.source.syntax import Spanned
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.origin import Origin, OriginText
from textir.ir.tensor import Tensor


@dataclass(eq=False)
class LayerCall:
    """One expansion of a layer's function. Without a label, its `self` is the caller's."""

    label: str
    function: FunctionSyntax
    outer: LayerCall | None
    trip: Trip  # of the loops around the call
    is_nested: bool  # it stands within an expression

    @property
    def kind(self) -> str:
        return self.function.name.value

    def chain(self) -> list[LayerCall]:
        """Return the calls around it and itself, outermost first."""
        return [*self.outer.chain(), self] if self.outer else [self]


def labels_of(call: LayerCall | None) -> list[str]:
    return [each.label for each in call.chain() if each.label] if call else []


def whereabouts(call: LayerCall | None, trip: Trip) -> str:
    """Return which layer and which trip a message is about, as in " (in layers.3, i = 3)"."""
    chain = call.chain() if call else []
    layer = ".".join(labels_of(call)) or (call.kind if call else "")
    trips = (*(each.trip for each in chain), trip)
    numbers = [f"{name} = {number}" for each in trips for name, number in each.items()]
    said = ", ".join([*([f"in {clip(layer)}"] if layer else []), *numbers[-4:]])
    return said and f" ({said})"


#: What one value is called in each call that it passes through; None stands for the graph.
Aliases = dict[LayerCall | None, str]


class Written(Origin):
    """The expression that a node was read from. Edits hand it on to the node's replacement."""

    label: str | None = None
    #: The names of its operands and results. A result that has none stands within an expression.
    operands: Sequence[Aliases] = ()
    results: Sequence[Aliases] = ()
    #: For each operand, how the text spells it if it is a weight, as in `self.bias`.
    weights: Sequence[str] = ()
    #: What each operand was when the model had been read, to tell whether it has changed since.
    read_as: Sequence[object] = ()
    #: Its operator and the names of its results then. A replacement that has neither is new.
    known_as: Sequence[str] = ()
    #: The span of each operand that the text spells out.
    spans: Sequence[Spanned | None] = ()

    def __init__(
        self, document: OriginText, syntax: Spanned, site: LayerCall | None, trip: Trip, rank: int
    ) -> None:
        super().__init__(document, syntax.start, syntax.end)
        self.syntax, self.site, self.trip, self.rank = syntax, site, trip, rank


def written_as(item: Node | Tensor | Graph) -> Written | None:
    return item.origin if isinstance(item.origin, Written) else None
