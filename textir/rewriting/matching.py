"""Finding a pattern of nodes in a graph. `GraphPattern` and `rewrite` both come down to this."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from textir.errors import Error
from textir.ir.node import Node
from textir.ir.tensor import Tensor

#: Stands for a value. None is an omitted input or output.
Slot = Hashable | None


@dataclass(eq=False)
class PatternNode:
    """A node of a pattern. If it `commutes`, its inputs may also match in reverse."""

    accepts: Callable[[Node], bool]
    inputs: list[Slot]
    outputs: list[Slot]
    commutes: bool = False


@dataclass
class Match:
    """What a pattern's nodes and slots stand for in a graph."""

    nodes: dict[PatternNode, Node] = field(default_factory=dict)
    values: dict[Slot, Tensor] = field(default_factory=dict)

    def escapes(self, results: Collection[Slot], returned: Collection[Tensor]) -> bool:
        """Whether an inner value is used elsewhere, by a node or as a graph's output."""
        matched = set(self.nodes.values())
        inner = (
            s for wanted in self.nodes for s in wanted.outputs if s is not None and s not in results
        )
        return any(
            tensor in returned or not matched.issuperset(tensor.readers)
            for tensor in (self.values[slot] for slot in inner)
        )


class Pattern:
    """The search starts at the first of `nodes`. `tests` must hold for the values of slots."""

    def __init__(
        self, nodes: list[PatternNode], tests: Mapping[Slot, Callable[[Tensor], bool]]
    ) -> None:
        self._tests = tests
        # Each node after the first shares a value with an earlier one, which yields its candidates.
        self._order: list[tuple[PatternNode, Slot]] = [(nodes[0], None)]
        bound, rest = {*nodes[0].inputs, *nodes[0].outputs} - {None}, nodes[1:]
        while rest:
            links = [(node, slot) for node in rest for slot in node.outputs if slot in bound]
            links += [(node, slot) for node in rest for slot in node.inputs if slot in bound]
            if not links:
                raise Error("the nodes of a pattern must be connected")
            self._order.append(links[0])
            rest.remove(links[0][0])
            bound |= {*links[0][0].inputs, *links[0][0].outputs} - {None}

    def matches_at(self, node: Node, among: Collection[Node]) -> Iterator[Match]:
        """Yield each way in which the pattern starts at `node` and stays `among` some nodes."""
        return self._extend(Match(), [node], among)

    def _extend(
        self, match: Match, candidates: Iterable[Node], among: Collection[Node]
    ) -> Iterator[Match]:
        wanted = self._order[len(match.nodes)][0]
        for node in candidates:
            taken = any(node is other for other in match.nodes.values())
            if taken or node not in among or not wanted.accepts(node):
                continue
            for inputs in (node.inputs[:], node.inputs[::-1])[: 1 + wanted.commutes]:
                grown = Match({**match.nodes, wanted: node}, dict(match.values))
                if not (
                    self._bind(grown, wanted.inputs, inputs)
                    and self._bind(grown, wanted.outputs, node.outputs)
                ):
                    continue
                if len(grown.nodes) == len(self._order):
                    yield grown
                    continue
                following, link = self._order[len(grown.nodes)]
                value = grown.values[link]
                uses = value.writers if link in following.outputs else value.readers
                yield from self._extend(grown, list(uses), among)

    def _bind(self, match: Match, slots: list[Slot], tensors: list[Tensor]) -> bool:
        # Omitted ones at the end are the same as none.
        if any(tensor.name for tensor in tensors[len(slots) :]):
            return False
        if any(slot is not None for slot in slots[len(tensors) :]):
            return False
        for slot, tensor in zip(slots, tensors, strict=False):
            if slot is None:
                if tensor.name:
                    return False
            elif match.values.setdefault(slot, tensor) is not tensor or (
                slot in self._tests and not self._tests[slot](tensor)
            ):
                return False
        return True
