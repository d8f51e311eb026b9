"""Deciding which layers become functions, and which of them share one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from textir.analysis.layers.layer import Layer
from textir.analysis.layers.paths import Steps
from textir.analysis.layers.tree import Layers
from textir.analysis.numbering import operator_key
from textir.ir.contents import ContentsTable, opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.proto import NodeProto
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import reads
from textir.layered.constants import Constants, is_mere_note
from textir.layered.placement import CallSite, placement_of
from textir.layered.runs import Run, cut_into_runs
from textir.layered.stored_layers import StoredLayers
from textir.operators.schemas import domain_of

#: A layer with fewer nodes reads better where it is used.
_FEWEST_IF_REPEATED, _FEWEST_IF_SINGLE = 4, 8
#: With more inputs and outputs, a call is harder to read than what it stands for.
_MOST_PORTS_IF_REPEATED, _MOST_PORTS_IF_SINGLE = 80, 40


#: A saved patch names lines of a text that is made anew, so each way to make it has a number. The
#: first plans each graph alone, leaves the model's functions be, counts weights as ports, and has
#: a layer return more than is needed.
EDITION = 2


#: The layers that share no function with the rest: their paths, or their calls in a stored text.
Apart = Collection[str | CallSite]


class RunTree:
    """Scopes as trees of runs, in which every run but the root is a call. They share functions.

    `roots` has the main graph or the function around each scope, outer scopes first. Without
    `layers`, they are those of the text that the model was read from.
    """

    def __init__(
        self,
        roots: Mapping[Graph, Graph],
        contents: ContentsTable,
        layers: Layers | None,
        apart: Apart,
        edition: int,
    ) -> None:
        self.constants = Constants(roots, contents)
        self.trees: dict[Graph, Run] = {}
        self.found_by: dict[Graph, str] = {}
        self.layer_of: dict[Node, Layer] = {}
        self.by_path: dict[str, Layer] = {}
        #: What each input of a function of the model's own stands for, in its first call.
        self.arguments: dict[Tensor, Tensor] = {}
        self.sites: dict[Layer, CallSite] = {}
        #: Each node that ends a layer which is written in place, with that layer.
        self.ends: dict[Node, Layer] = {}
        #: Each node of a small layer that is written in place, with that layer.
        self.within: dict[Node, Layer] = {}
        #: For each value, the nearest name upstream that says more than an operator does.
        self.anchors: dict[Tensor, str] = {}
        self.roots, self._apart, self.edition = roots, apart, edition
        self.nodes: dict[Graph, list[Node]] = {}  # in running order
        self._heads: dict[Node, int] = {}
        self._uses: dict[Graph, Counter[Tensor]] = {}
        self._returned: dict[Layer, set[Tensor]] = {}  # by a stored text's calls, needed or not
        moved = set(self.constants.holders.values())
        opsets = {root: opset_versions(root) for root in set(roots.values())}
        heads: dict[Hashable, int] = {}
        for scope, root in roots.items():
            self._cut(scope, [node for node in sorted_nodes(scope) if node not in moved], layers)
            for node in self.nodes[scope]:
                self._heads[node] = heads.setdefault(_head(node, opsets[root]), len(heads))
        self._compare(self.constants.outline)
        repeated = self._repeated_runs()
        for tree in self.trees.values():
            tree.keep_only(lambda run: self._is_worthy(run, run in repeated), self._lend_name)
        if layers:
            self._compare(self.constants.outline)
            self._pass_differing_literals()
        self._compare(self.constants.key, final=True)
        del self._heads, self._uses  # a plan is kept for as long as its text

    def _cut(self, scope: Graph, nodes: list[Node], layers: Layers | None) -> None:
        self.nodes[scope], operands = nodes, {node: reads(node) for node in nodes}
        self._uses[scope] = Counter([t for read in operands.values() for t in read] + scope.outputs)
        if layers is None:
            placed = StoredLayers(nodes, operands, placement_of)
            root, layer_of, nodes = placed.root, placed.of, placed.nodes
            self.sites |= placed.sites
            self._returned |= placed.returned() if self.edition > 1 else {}
            self.found_by[scope] = "text"
        else:
            found = layers.by_graph[scope][0]  # a function's layers are the same in every call
            root, layer_of, self.found_by[scope] = found.root, found.of, found.found_by
            self.arguments |= found.arguments
        self.layer_of |= layer_of
        if layers is None or (root is layers.root and not self.by_path):
            self.by_path |= {".".join(layer.plain): layer for layer in root.walk()}
        # A node with subgraphs stays in its graph, where they can be laid out in their turn.
        homes = {node: root if node.bodies() else layer_of[node] for node in nodes}
        self.trees[scope] = cut_into_runs(scope, nodes, root, homes, operands)

    def runs(self) -> list[Run]:
        """Return those that are calls, inner ones first."""
        return [run for tree in self.trees.values() for run in tree.runs()]

    def steps(self, run: Run) -> Steps:
        """Return the path of a run's layer, from the model or from the function around it."""
        root = self.roots[run.scope]
        start = len(self.trees[root].layer.plain) if isinstance(root, Function) else 0
        return run.layer.plain[start:]

    def is_apart(self, layer: Layer) -> bool:
        return bool(self._apart) and any(map(self._is_chosen, layer.outwards()))

    def _is_chosen(self, layer: Layer) -> bool:
        return self.sites.get(layer, layer.path) in self._apart

    def _compare(self, literal_key: Callable[[Tensor], Hashable], final: bool = False) -> None:
        """Work out each run's inputs, outputs and likeness."""
        literals, numbers = self.constants.literals, dict[Hashable, int]()
        reading: dict[Run, Counter[Tensor]] = {}
        for run in self.runs():
            local: dict[Tensor, int] = {}
            made: list[Tensor] = []
            read: Counter[Tensor] = Counter()
            key: list[Hashable] = [run.layer.kind]
            run.inputs = []
            for statement in run.body:
                if isinstance(statement, Run):
                    key.append(~statement.likeness)  # unlike any head
                    read.update(reading.pop(statement))
                else:
                    key.append(self._heads[statement])
                    read.update(reads(statement))
                for tensor in statement.inputs:
                    if not tensor.name or tensor in literals:
                        key.append((literal_key(tensor),) if tensor.name else None)
                        continue
                    if tensor not in local:
                        local[tensor] = len(local)
                        run.inputs.append(tensor)
                    key.append(local[tensor])
                for tensor in statement.outputs:
                    local[tensor] = len(local)
                    made.append(tensor)
            uses, returned = self._uses[run.scope], self._returned.get(run.layer, ())
            run.outputs = [t for t in made if t.name and (uses[t] > read[t] or t in returned)]
            ports = run.inputs if self.edition == 1 else [*run.inputs, *run.outputs]
            reading[run] = Counter({tensor: read[tensor] for tensor in ports})
            key.append(tuple([local[tensor] for tensor in run.outputs]))
            if final and self.is_apart(run.layer):
                key.append("apart")
            run.likeness = numbers.setdefault(tuple(key), len(numbers))

    def _repeated_runs(self) -> set[Run]:
        runs = self.runs()
        calls = Counter(node.callee for nodes in self.nodes.values() for node in nodes)
        anywhere: Counter[int] = Counter()
        for run in runs:
            root = self.roots[run.scope]
            anywhere[run.likeness] += calls[root.key] if isinstance(root, Function) else 1
        return repeated_runs(runs, anywhere, self._wraps_all)

    def _wraps_all(self, run: Run) -> bool:
        is_all = run.size == self.trees[run.scope].size
        return is_all or holds_stack(run.runs())

    def _lend_name(self, run: Run) -> None:
        last = run.body[-1]
        is_one_node = run.size == 1 and self.edition > 1
        if isinstance(last, Node) and (is_one_node or [t.producer for t in run.outputs] == [last]):
            if run.size < _FEWEST_IF_REPEATED or last not in self.ends:
                self.ends[last] = run.layer
        if run.size < _FEWEST_IF_SINGLE:
            for statement in run.body:
                if isinstance(statement, Node):
                    self.within.setdefault(statement, run.layer)

    def _is_worthy(self, run: Run, is_repeated: bool) -> bool:
        if not run.outputs:
            return False
        if run.layer in self.sites or self._is_chosen(run.layer):
            return True
        ports = len(run.inputs) + len(run.outputs)
        # A weight is named once in a call, as it would be in a node, so it makes no call longer.
        weights = sum(t in self.constants.data for t in run.inputs) if self.edition > 1 else 0
        if len(run.body) < 2 or ports - weights > 2 * run.size or _is_list(run.layer):
            return False
        if is_repeated:
            return run.size >= _FEWEST_IF_REPEATED and ports <= _MOST_PORTS_IF_REPEATED
        # A stack of layers, or the model's wrapper, would only hand its weights on.
        is_frame = holds_stack(run.body) or 2 * run.size > self.trees[run.scope].size
        return run.size >= _FEWEST_IF_SINGLE and ports <= _MOST_PORTS_IF_SINGLE and not is_frame

    def _pass_differing_literals(self) -> None:
        """A small constant that is not the same in every call is a weight after all."""
        constants = self.constants
        columns: dict[tuple[int, int], list[Tensor]] = {}
        for run in self.runs():
            nodes = (statement for statement in run.body if isinstance(statement, Node))
            used = (t for node in nodes for t in node.inputs if t in constants.literals)
            for position, literal in enumerate(used):
                columns.setdefault((run.likeness, position), []).append(literal)
        for column in columns.values():
            if len(set(map(constants.key, column))) > 1:
                constants.literals.difference_update(column)


def repeated_runs(
    runs: Collection[Run], anywhere: Counter[int], is_wrapper: Callable[[Run], bool]
) -> set[Run]:
    """One layer that was edited alone still counts, so that it reads like its siblings."""
    here = Counter((run.scope, run.likeness) for run in runs)
    roles = {r: (r.scope, r.layer.kind, re.sub(r"\d+", "0", r.layer.path)) for r in runs}
    repeated = {
        roles[run]
        for run in runs
        if here[run.scope, run.likeness] > 1
        # The model's wrapper is no more of a layer for being in both branches.
        or (anywhere[run.likeness] > 1 and not is_wrapper(run))
    }
    return {run for run in runs if roles[run] in repeated}


def holds_stack(statements: Iterable[Node | Run]) -> bool:
    return sum(isinstance(s, Run) and s.layer.parts[-1][-1:].isdigit() for s in statements) > 1


def _is_list(layer: Layer) -> bool:
    """Whether a layer only numbers its children, as a Sequential within a block does."""
    children = (child.parts[-1] for child in layer.children)
    is_named = not layer.parts[-1][-1:].isdigit()
    return is_named and not layer.own and all(step.isdigit() for step in children)


def _head(node: Node, opsets: Mapping[str, int]) -> Hashable:
    """All that the text says of a node but for its operands."""
    storage = {name: kept for name, value in node.attrs.items() if (kept := _storage(value))}
    return (
        *(operator_key(node), opsets.get(domain_of(node)), node.domain or "", node.overload),
        *(tuple(sorted(storage.items())), tuple((node.forms or {}).items()), len(node.inputs)),
        b"" if is_mere_note(node.extra, NodeProto) else node.extra,
    )


def _storage(value: object) -> Hashable:
    if isinstance(value, list):
        return tuple(map(_storage, value)) if value and isinstance(value[0], Constant) else None
    if not isinstance(value, Constant):
        return None
    return value.name, value.blank_name, value.data.typed, value.data.extra, value.data.external
