"""The result of comparing two models."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor

ChangeKind = Literal[
    "interface", "header", "node-added", "node-removed", "operator",
    "attribute", "input", "weight", "type", "doc",
]  # fmt: skip
NodeOrValue = Node | Tensor


@dataclass
class Change:
    """One difference, in words, with the nodes and values that it concerns in each model."""

    kind: ChangeKind
    where: str  # as the old model names it, if it has it
    text: str
    #: What repeats of this change have in common, if that is less than `text`.
    gist: str = ""
    sign: str = "~"
    old: list[NodeOrValue] = field(default_factory=list)
    new: list[NodeOrValue] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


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
    #: The values that a replaced group of nodes and its replacement compute.
    results: dict[Tensor, Tensor] = field(default_factory=dict)
    renames: list[tuple[str, str]] = field(default_factory=list)
    renamed: int = 0  # nodes whose text differs by a name
    reordered: int = 0
    encoding: dict[str, None] = field(default_factory=dict)
    #: Tensors whose bytes could not be read, and so count by their references alone.
    unread: int = 0

    def groups(self) -> list[list[Change]]:
        """Return the changes with their repeats, those that break callers first."""
        groups: dict[tuple[str, ...], list[Change]] = {}
        for change in self.changes:
            groups.setdefault((change.kind, change.sign, change.gist or change.text), []).append(
                change
            )
        return list(groups.values())
