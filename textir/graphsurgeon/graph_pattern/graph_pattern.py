"""Patterns that match, and list a match's members, just as GraphSurgeon's do."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from textir.errors import Error
from textir.graphsurgeon import pattern as plain
from textir.graphsurgeon.pattern import MemberPath
from textir.graphsurgeon.pattern import PatternMapping as PatternMapping
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.rewriting.matching import Match, Pattern, PatternNode, check_connected


class GraphPattern(plain.GraphPattern):
    """A connected group of nodes to look for. An omitted input counts, and matches a variable."""

    def _single(self) -> GraphPattern:
        return GraphPattern()

    def get_inbound_or_outbound_onnx_node(
        self, mapping: PatternMapping, is_inbound: bool, tensor_index: int
    ) -> Node | None:
        """Return the matched node that first reads one of the inputs, or makes an output."""
        path = _entry(self, is_inbound, tensor_index)
        for name in path or ():
            mapping = mapping[name]
        return None if path is None else mapping.onnx_node

    def match(
        self,
        onnx_node: Node,
        from_inbound: bool,
        from_tensor_index: int,
        mapped_onnx_nodes: set[int],
        onnx_graph_output_tensors: Collection[str],
    ) -> PatternMapping | None:
        """Match with `onnx_node` at one of the inputs or outputs, within `Graph.node_ids()`.

        The nodes whose ids are in `mapped_onnx_nodes` are left out, and the match's are added.
        """

        def is_free(node: Node) -> bool:
            return hasattr(node, "id") and node.id not in mapped_onnx_nodes

        search = _Search(self, from_inbound, from_tensor_index, is_free, onnx_graph_output_tensors)
        mapping = search.at(onnx_node)
        if mapping is not None:
            mapped_onnx_nodes.update(node.id for node in _nodes_of(mapping))
        return mapping

    def match_all(self, graph: Graph) -> list[PatternMapping]:
        """Return the matches among the graph's own nodes, in their order."""
        returned = {tensor.name for tensor in graph.outputs}
        search = _Search(self, True, 0, set(graph.nodes).__contains__, returned)
        with graph.node_ids():
            return [found for found in map(search.at, graph.nodes) if found is not None]


def _nodes_of(mapping: PatternMapping) -> list[Node]:
    if mapping.onnx_node is not None:
        return [mapping.onnx_node]
    return [node for inner in mapping.values() for node in _nodes_of(inner)]


def _edge(pattern: plain.GraphPattern, inbound: bool, index: int) -> tuple[int, list[str]]:
    """Return one of the inputs with its readers, or one of the outputs with its maker."""
    ends = pattern.input_tensors if inbound else pattern.output_tensors
    near = pattern.tensor_outputs if inbound else pattern.tensor_inputs
    return (ends[index], near[ends[index]]) if index < len(ends) else (-1, [])


def _port(pattern: plain.GraphPattern, name: str, inbound: bool, value: int) -> int:
    return (pattern.node_inputs if inbound else pattern.node_outputs)[name].index(value)


def _entry(pattern: plain.GraphPattern, inbound: bool, index: int) -> MemberPath | None:
    """Return the path to the node at which a match enters the pattern."""
    if pattern.op is not None:
        return ()
    value, names = _edge(pattern, inbound, index)
    if not names:
        return None
    rest = _entry(pattern.nodes[names[0]], inbound, _port(pattern, names[0], inbound, value))
    return None if rest is None else (names[0], *rest)


def _has_ports(accepts: Callable[[Node], bool], counts: tuple[int, int], node: Node) -> bool:
    return accepts(node) and (len(node.inputs), len(node.outputs)) == counts


class _Search:
    """A pattern as goals for textir's matcher, to be tried at many nodes."""

    def __init__(
        self,
        pattern: plain.GraphPattern,
        inbound: bool,
        index: int,
        may_take: Callable[[Node], bool],
        returned: Collection[str],
    ) -> None:
        self._top, self._way_in, self._returned = pattern, (inbound, index), returned
        parts = list(pattern._parts((), {}))
        self._goals = {path: part for path, part, _ in parts if isinstance(part, PatternNode)}
        self._slots = {path: slots for path, _, slots in parts}
        constants = {slot for test in plain.constant_tests(parts) for slot in test.needs}
        for goal in self._goals.values():
            goal.accepts = partial(_has_ports, goal.accepts, (len(goal.inputs), len(goal.outputs)))
            goal.optional = {*goal.inputs, *goal.outputs} - constants
        check_connected(self._goals.values())
        entry = _entry(pattern, inbound, index)
        if entry is None:
            raise Error(f"no node of the pattern has its {'in' if inbound else 'out'}put {index}")
        self._first = self._goals.get(entry)
        self._matcher = Pattern([*self._goals.values(), *plain.constant_tests(parts)], may_take)

    def at(self, node: Node) -> PatternMapping | None:
        if self._first is None:  # the pattern is a single node
            fits = self._matcher.may_take(node) and self._top._accepts(node)
            return PatternMapping(node) if fits else None
        results = [self._slots[()][value] for value in self._top.output_tensors]
        for match in self._matcher.matches_at(self._first, node, Match()):
            made = [tensor for each in match.owned for tensor in each.outputs]
            if match.escaping(results, {t for t in made if t.name in self._returned}) is None:
                mapping = self._mapping(self._top, (), match, *self._way_in)
                if mapping is not None:
                    return mapping
        return None

    def _mapping(
        self, pattern: plain.GraphPattern, path: MemberPath, match: Match, inbound: bool, index: int
    ) -> PatternMapping | None:
        """List the members depth first from the way in. Programs take the first as the entry."""
        if pattern.op is not None:
            return PatternMapping(match.nodes[self._goals[path]])
        mapping = PatternMapping()
        value, names = _edge(pattern, inbound, index)
        waiting = [(name, True, -1) for name in reversed(pattern.nodes)]
        waiting += [(name, inbound, value) for name in reversed(names)]
        while waiting:
            name, inbound, value = waiting.pop()
            if name in mapping:
                continue
            index = 0 if value < 0 else _port(pattern, name, inbound, value)
            inner = self._mapping(pattern.nodes[name], (*path, name), match, inbound, index)
            if inner is None or not _take_edges(pattern, name, inner, mapping):
                return None
            mapping[name] = inner
            near = [
                (n, False, v) for v in pattern.node_inputs[name] for n in pattern.tensor_inputs[v]
            ]
            inside = [v for v in pattern.node_outputs[name] if v not in pattern.output_tensors]
            near += [(n, True, v) for v in inside for n in pattern.tensor_outputs[v]]
            waiting += reversed(near)
        return mapping


def _take_edges(
    pattern: plain.GraphPattern, name: str, inner: PatternMapping, mapping: PatternMapping
) -> bool:
    """Enter a member's tensors among the match's own. Return False if they contradict those."""
    fits = True
    inputs: list[Any] = inner.inputs
    for value, tensor in zip(pattern.node_inputs[name], inputs, strict=False):
        if tensor is not None and value in pattern.input_tensors:
            fits &= mapping.set_input_onnx_tensor(tensor, pattern.input_tensors.index(value))
        elif tensor is not None and value in pattern.constant_tensors:
            fits &= mapping.set_constant_onnx_tensor(tensor, pattern.constant_tensors[value])
    for value, tensor in zip(pattern.node_outputs[name], inner.outputs, strict=False):
        if value in pattern.output_tensors:
            fits &= mapping.set_output_onnx_tensor(tensor, pattern.output_tensors.index(value))
    return fits
