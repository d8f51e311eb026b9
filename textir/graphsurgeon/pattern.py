"""GraphSurgeon's `GraphPattern`, on textir's own matcher."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from textir.errors import Error, quoted
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import pinned_values
from textir.ir.tensor import Constant, Tensor
from textir.rewriting.matching import Match, Pattern, PatternNode, Slot, Test, check_connected

MemberPath = tuple[str, ...]


class PatternMapping(dict[str, "PatternMapping"]):
    """One match: what each name of the pattern stands for, with the values at its edges."""

    def __init__(self, onnx_node: Node | None = None) -> None:
        self.onnx_node = onnx_node
        self.inputs: list[Tensor] = onnx_node.inputs if onnx_node else []
        self.outputs: list[Tensor] = onnx_node.outputs if onnx_node else []
        self.constants: dict[str, Tensor] = {}

    def get(self, name: str) -> Node | PatternMapping:  # type: ignore[override]
        """Return the node that has this name in the pattern, or a nested pattern's match."""
        return self[name].onnx_node or self[name]

    def __str__(self) -> str:
        if self.onnx_node is not None:
            return self.onnx_node.name
        return "{" + ", ".join(f"{name}: {inner}" for name, inner in self.items()) + "}"


@dataclass
class _Member:
    """A node of a pattern, or a pattern nested in it, with the numbers of its values."""

    op: str | GraphPattern
    check: Callable[[Node], bool] | None
    inputs: list[int]
    outputs: list[int]

    def accepts(self, node: Node) -> bool:
        return node.op == self.op and (self.check is None or bool(self.check(node)))


class GraphPattern:
    """A connected group of nodes to look for. Its methods return numbers for its values."""

    def __init__(self) -> None:
        self.input_tensors: list[int] = []
        self.output_tensors: list[int] = []
        self._constants: dict[int, str] = {}
        self._members: dict[str, _Member] = {}
        self._count = 0

    def _new_value(self) -> int:
        self._count += 1
        return self._count - 1

    def variable(self) -> int:
        """Add an input, which matches any value."""
        self.input_tensors.append(self._new_value())
        return self.input_tensors[-1]

    def constant(self, name: str | None = None) -> int:
        """Add a value that matches only a Constant."""
        value = self._new_value()
        self._constants[value] = f"unnamed_constant_tensor_{value}" if name is None else name
        return value

    def set_output_tensors(self, output_tensors: Iterable[int]) -> None:
        """Name the values that nodes outside a match may read."""
        self.output_tensors = list(output_tensors)

    def add(
        self,
        name: str,
        op: str | GraphPattern,
        check_func: Callable[[Node], bool] | None = None,
        inputs: Iterable[int] | None = None,
        num_output_tensors: int = 1,
    ) -> Any:
        """Add a node or a nested pattern. Return its output, a tuple of several, or None."""
        if name in self._members:
            raise Error(f"the pattern already has a node named {quoted(name)}")
        outputs = [self._new_value() for _ in range(num_output_tensors)]
        self._members[name] = _Member(op, check_func, list(inputs or ()), outputs)
        return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)

    def _parts(
        self, path: MemberPath, edges: dict[int, Slot]
    ) -> Iterator[tuple[MemberPath, Any, Any]]:
        """Yield this pattern and all within it, each with its path and its values' slots."""
        slots = {value: edges.get(value, (path, value)) for value in range(self._count)}
        yield path, self, slots
        for name, member in self._members.items():
            inputs, outputs = [slots[v] for v in member.inputs], [slots[v] for v in member.outputs]
            if isinstance(member.op, str):
                yield (*path, name), PatternNode(member.accepts, inputs, outputs), None
                continue
            inner = member.op
            if (len(inputs), len(outputs)) != (len(inner.input_tensors), len(inner.output_tensors)):
                raise Error(f"{quoted(name)} does not have its pattern's inputs and outputs")
            outer = zip(inner.input_tensors + inner.output_tensors, inputs + outputs, strict=True)
            yield from inner._parts((*path, name), dict(outer))

    def match_all(self, graph: Graph) -> list[PatternMapping]:
        """Return the matches among the graph's own nodes, in their order."""
        parts = list(self._parts((), {}))
        nodes = [part for _, part, _ in parts if isinstance(part, PatternNode)]
        if not nodes:
            return []
        check_connected(nodes)
        slots = parts[0][2]
        first = [slots[value] for value in self.input_tensors[:1]]
        nodes.sort(key=lambda node: not any(slot in node.inputs for slot in first))
        tests = [
            _is_constant(inner[value])
            for _, part, inner in parts
            if isinstance(part, GraphPattern)
            for value in part._constants
        ]
        pattern = Pattern([*nodes, *tests], set(graph.nodes).__contains__)
        returned = pinned_values(graph)
        results = [slots[value] for value in self.output_tensors]
        found = []
        for node in graph.nodes:
            matches = pattern.matches_at(nodes[0], node, Match())
            whole = (m for m in matches if m.escaping(results, returned) is None)
            if match := next(whole, None):
                found.append(_mapping(parts, match))
        return found


def _is_constant(slot: Slot) -> Test:
    def objection(match: Match) -> str | None:
        value = match.values[slot]
        return None if value is None or isinstance(value, Constant) else "it is no constant"

    return Test(frozenset([slot]), objection)


def _mapping(parts: list[tuple[MemberPath, Any, Any]], match: Match) -> PatternMapping:
    """Nest a flat match the way that the patterns are nested."""
    mappings: dict[MemberPath, PatternMapping] = {}
    for path, part, slots in parts:
        mapping = mappings[path] = PatternMapping(match.nodes.get(part))
        if isinstance(part, GraphPattern):
            values = {
                value: match.values[slot]
                for value, slot in slots.items()
                if match.values.get(slot) is not None
            }
            mapping.inputs = [values[value] for value in part.input_tensors if value in values]
            mapping.outputs = [values[value] for value in part.output_tensors]
            mapping.constants = {
                name: values[v] for v, name in part._constants.items() if v in values
            }
        if path:
            mappings[path[:-1]][path[-1]] = mapping
    return mappings[()]
