"""The result of comparing two models."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from textir.analysis.layers.alike import stored_source
from textir.analysis.statistics import Delta
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.forests import ForestDiff
from textir.operators.constants import stored_value

ChangeKind = Literal[
    "interface", "header", "node-added", "node-removed", "operator",
    "attribute", "input", "weight", "type", "doc",
]  # fmt: skip
Category = Literal["interface", "computation", "weights", "cosmetic"]
CATEGORIES: tuple[Category, ...] = ("interface", "computation", "weights", "cosmetic")
NodeOrValue = Node | Tensor
#: What an operand was, and what it is. None stands for one that is omitted.
Operands = tuple[Tensor | None, Tensor | None]

#: Stands in a change's text for the name of a value. Printable text never holds it.
NAME = "\0"

_USUAL: dict[ChangeKind, Category] = {
    "interface": "interface",
    "weight": "weights",
    "type": "cosmetic",
    "doc": "cosmetic",
}


@dataclass(eq=False)
class Change:
    """One difference, in words, with the nodes and values that it concerns in each model."""

    kind: ChangeKind
    where: str  # as the old model names it, if it has it
    text: str
    #: What it has in common with similar changes, if that is less than `text`.
    gist: str = ""
    sign: str = "~"
    old: list[NodeOrValue] = field(default_factory=list)
    new: list[NodeOrValue] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    #: Its class, if that is not the usual one of its kind.
    counts_as: Category | None = None
    #: What tells it from another with the same words, which may be cut short.
    exact: Hashable = None
    #: The attributes and constants that `text` leaves out, once a review has worded them.
    details: str = ""
    #: The value for each NAME in the text.
    mentions: list[Tensor] = field(default_factory=list)
    #: Of a node that reads something else, its changed operands by slot.
    rewired: dict[int, Operands] = field(default_factory=dict)
    #: Of nodes that came or went, what the nodes after them read before and after.
    feeds: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    #: Whether it is to weights that a node keeps in attributes; and if those are trees, how.
    is_learned: bool = False
    trees: ForestDiff | None = None

    @property
    def category(self) -> Category:
        return self.counts_as or _USUAL.get(self.kind, "computation")

    @property
    def nodes(self) -> list[Node]:
        """Those of both models, the old one's first."""
        return nodes_among(self.old + self.new)

    @property
    def is_cone(self) -> bool:
        """Whether nodes came, went or were replaced."""
        return self.kind.startswith("node-") or "old_ops" in self.facts


def nodes_among(items: Iterable[NodeOrValue]) -> list[Node]:
    return [item for item in items if isinstance(item, Node)]


def with_names(text: str, names: Sequence[str]) -> str:
    """Put a name in place of each NAME."""
    first, *rest = text.split(NAME) if names else [text]
    return first + "".join(name + after for name, after in zip(names, rest, strict=True))


@dataclass
class Comparison:
    """What differs, and which items are pairs. `old` and `new` are private copies."""

    old: Graph
    new: Graph
    identical: bool = False
    changes: list[Change] = field(default_factory=list)
    nodes: dict[Node, Node] = field(default_factory=dict)
    values: dict[Tensor, Tensor] = field(default_factory=dict)
    graphs: dict[Graph, Graph] = field(default_factory=dict)
    #: The model's inputs and outputs that live on, under whatever name and wherever they now are.
    inputs: dict[Tensor, Tensor] = field(default_factory=dict)
    outputs: dict[Tensor, Tensor] = field(default_factory=dict)
    #: The values that a replaced group of nodes and its replacement compute.
    results: dict[Tensor, Tensor] = field(default_factory=dict)
    #: What is read in place of an old value that was bypassed, or that got a node after it.
    detours: dict[Tensor, Tensor] = field(default_factory=dict)
    #: The inputs of both models that a caller can feed, so that their defaults are no constants.
    fed: set[Tensor] = field(default_factory=set)
    #: How two tensors differ, for those that have been read.
    deltas: dict[tuple[TensorData, TensorData], Delta] = field(default_factory=dict)
    renames: list[tuple[str, str]] = field(default_factory=list)
    renamed: int = 0  # nodes whose text differs by a name
    reordered: int = 0
    encoding: dict[str, None] = field(default_factory=dict)
    #: Tensors whose bytes could not be read, and so count by their references alone.
    unread: int = 0

    def stored(self, tensor: Tensor) -> TensorData | None:
        """Return a value's content, if it is the same in every run."""
        source = stored_source(tensor)
        return None if source in self.fed else stored_value(source)

    def has_moved(self, ours: Tensor, theirs: Tensor) -> bool:
        """Whether two stored values are both read, but by no node that stayed in the same slot."""
        readers = [(node, self.nodes.get(node)) for node in ours.readers]
        slots = (zip(a.inputs, b.inputs, strict=False) for a, b in readers if b)
        stays = any(a is ours and b is theirs for both in slots for a, b in both)
        return bool(readers and theirs.readers) and not stays

    def corresponds(self, ours: Tensor, theirs: Tensor) -> bool:
        return self.values.get(ours) is theirs or self.results.get(ours) is theirs
