"""The names that textir makes up when it shows a model, and what they stand for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from textir import analysis
from textir.analysis.dependence import varying_values
from textir.analysis.layers.alike import only_stores
from textir.analysis.layers.ends import Ends
from textir.analysis.layers.layer import Layer, common_layer
from textir.analysis.layers.lookup import ANY_TRIP
from textir.analysis.layers.tree import Layers
from textir.grammar.source.places import written_as
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.transaction import only_reading
from textir.ir.walk import nested

T = TypeVar("T")
_MADE_UP = re.compile(r"[\w.]+")
_NUMBERS = r"[0-9]{1,4}(?:(?:[-,]|\.\.)[0-9]{1,4})+"
#: "…", a loop's number, "{0..3}", "{key,value}", and a picture's "0-3,5".
_GAP = re.compile(
    rf"(…|{ANY_TRIP}|\{{[\w.]+(?:, ?[\w.]+)+\}}|\{{{_NUMBERS}\}}|(?<![0-9]){_NUMBERS}(?![0-9]))"
)


class Naming(NamedTuple, Generic[T]):
    """One name of a text, and where it stands."""

    name: str
    meaning: T
    labels: str  # of the calls around it, each with a dot after it
    function: str  # or the graph's name

    def is_called(self, name: str, in_full: bool) -> bool:
        """In full, it comes after all its labels or after its function's name."""
        lead = name.removesuffix(self.name)
        if len(lead) + len(self.name) != len(name):
            return False
        if in_full:
            return lead in (self.labels, f"{self.function}.")
        return not lead or f".{self.labels}".endswith(f".{lead}")


class ShownCall(NamedTuple):
    """The nodes that a call of a text stands for."""

    function: str
    labels: str  # its own too
    path: str  # of the layer that it was written from
    nodes: Sequence[Node]
    results: Sequence[Tensor]


@dataclass
class TextNames:
    """What one text calls the model's values and layers."""

    #: A line of the table that is a long attribute stands for its node.
    values: list[Naming[Tensor | Node]] = field(default_factory=list)
    calls: list[Naming[ShownCall]] = field(default_factory=list)


class ShownNames:
    """Each text is laid out only when a name is asked for that the earlier ones do not have."""

    def __init__(self, graph: Graph) -> None:
        self._makers: Sequence[Callable[[], TextNames]] = ()
        self._graph, self._made = graph, list[TextNames]()

    def texts(self) -> Iterator[TextNames]:
        self._makers = self._makers or analysis.text_names(self._graph)
        for place, make in enumerate(self._makers):
            if place == len(self._made):
                with only_reading():
                    self._made.append(make())
            yield self._made[place]

    def _meant(self, name: str, in_full: bool) -> tuple[list[Tensor | Node], list[ShownCall]]:
        for text in self.texts() if _MADE_UP.fullmatch(name) else ():
            for is_full in (True,) if in_full else (True, False):
                values = {x.meaning: None for x in text.values if x.is_called(name, is_full)}
                calls = [x.meaning for x in text.calls if x.is_called(name, is_full)]
                calls = calls or [x.meaning for x in text.calls if x.meaning.function == name]
                if values or calls:
                    return list(values), calls
        return [], []

    def values(self, name: str, in_full: bool = False) -> Sequence[Tensor | Node]:
        return self._meant(name, in_full)[0]

    def starting_with(self, start: str) -> dict[str, str]:
        """Return the full names that start so, of the first text that has any, with remarks."""
        for text in self.texts() if _MADE_UP.fullmatch(start) else ():
            names = {x.labels + x.name: x.meaning.name for x in text.values}
            names |= {x.meaning.function: "function" for x in text.calls}
            if found := {name: what for name, what in names.items() if name.startswith(start)}:
                return found
        return {}

    def results(self, name: str) -> list[Tensor]:
        """Return what the calls with this label, or of this function, give first."""
        return [tensor for call in self._meant(name, False)[1] for tensor in call.results[:1]]

    def layers(self, name: str, tree: Layers) -> list[Layer]:
        """Return those of a class, or else the calls with this label or of this function."""
        layers = tree.root.walk()[1:]
        if of_class := [layer for layer in layers if name and layer.kind == name]:
            return of_class
        found = [_layers_of(call, tree) for call in self._meant(name, False)[1]]
        chosen = set(chain(*found)) if all(found) else set()
        return [layer for layer in layers if layer in chosen]


def is_in_stored_source(graph: Graph, name: str) -> bool:
    """Whether the source text that a model was read from binds a name in its main graph."""
    origins = filter(None, map(written_as, graph.nodes if graph.stored_as else ()))
    return any(aliases.get(None) == name for written in origins for aliases in written.results)


def _layers_of(call: ShownCall, tree: Layers) -> list[Layer]:
    """Return the layer that a call is, in each call of the model's function around it."""
    found = []
    home = call.nodes[0].graph if call.nodes else None
    for instance in tree.by_graph.get(home, ()) if home else ():
        around = reduce(common_layer, (instance.of[node] for node in call.nodes))
        for layer in around.outwards():
            if layer.path == call.path or f".{'.'.join(layer.plain)}.".endswith(f".{call.labels}"):
                found.append(layer)
                break
        else:  # a stored text has its own labels
            if around.parent and set(call.nodes) >= {*filter(_is_work, around.nodes())}:
                found.append(around)
    return found


def _is_work(node: Node) -> bool:
    return not only_stores(node)


def results_of(layers: Sequence[Layer], model: Graph) -> list[Tensor]:
    """Return the value that each layer stands for. In a function, it would be all calls' value."""
    portions = [layer.portions() for layer in layers if not layer.body]
    if not portions or any(len(own) != 1 or own[0].instance.calls for own in portions):
        return []
    varying = varying_values(model.nodes)
    returned = {tensor for scope in nested(model) for tensor in scope.outputs}
    ends = (Ends(nodes, varying, returned) for ((_, nodes),) in portions)
    return [each.main_result() for each in ends if each.results()]


def shortened(name: str) -> re.Pattern[str] | None:
    """Return the pattern of a name that is cut with "…", or that stands for several."""
    first, *rest = _GAP.split(name)
    pieces = (_filling(gap) + re.escape(after) for gap, after in zip(rest[::2], rest[1::2]))  # noqa: B905
    return re.compile(re.escape(first) + "".join(pieces), re.DOTALL) if rest else None


def _filling(gap: str) -> str:
    if gap == "…" or re.fullmatch(ANY_TRIP, gap):
        return ".+" if gap == "…" else "[0-9]+"
    members: list[str] = []
    for member in gap.strip("{}").replace(" ", "").split(","):
        ends = re.fullmatch(r"([0-9]{1,4})(?:-|\.\.)([0-9]{1,4})", member)
        members += map(str, range(int(ends[1]), int(ends[2]) + 1)) if ends else [re.escape(member)]
    return f"(?:{'|'.join(members) or '(?!)'})"
