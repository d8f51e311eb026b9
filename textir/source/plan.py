"""Deciding what a source text shows, and which of its layers become functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from functools import partial

from textir.analysis.calls import Calls
from textir.analysis.layers.layer import Layer
from textir.analysis.layers.tree import layer_tree
from textir.analysis.sizes.algebra import Term
from textir.grammar.source.places import LayerCall, written_as
from textir.ir.contents import ContentsTable, model_functions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Tensor
from textir.ir.walk import defined, reads
from textir.layered import naming
from textir.layered.placement import written_scopes
from textir.layered.plan import holds_stack, repeated_runs
from textir.layered.runs import Run, cut_into_runs
from textir.layered.stored_layers import StoredLayers
from textir.source import sharing
from textir.source.condensing import Condenser
from textir.source.parts import Manner, ShownNode, StoredUse, Use
from textir.source.stored_values import StoredValues

_FEWEST_IF_SINGLE, _MOST_PORTS = 8, 16
#: How many values above a node are looked at for one that has a size as its dim.
_NEARBY = 32
Piece = str | Use | StoredUse


class SourcePlan:
    """Each graph as a tree of runs, in which every run but the root is a call.

    In a stored `manner`, the layers are the calls of the text that the model was read from. The
    layers whose paths are in `apart` get functions of their own.
    """

    def __init__(self, model: Graph, manner: Manner, apart: Collection[str] = ()) -> None:
        self.model, self.is_stored, self._apart = model, manner.is_stored, apart
        self.contents = ContentsTable()
        self.roots: list[Graph] = [model, *model_functions(model)]
        self.root_of = {scope: root for root in self.roots for scope in written_scopes(root)}
        for root in self.roots:
            self.contents[root]
        ordered = {scope: sorted_nodes(scope) for scope in self.root_of}
        everything = [node for nodes in ordered.values() for node in nodes]
        self._owners = {body: node for node in everything for body in node.bodies()}
        self.stored = StoredValues(everything, list(ordered), self.contents)
        self.condensers: dict[Graph, Condenser] = {}
        self.shown: dict[Node, ShownNode] = {}
        self.nodes: dict[Graph, list[Node]] = {}  # those that are shown, in running order
        self.layer_of: dict[Node, Layer] = {}  # before anything is moved to its caller
        self.sites: dict[Layer, LayerCall] = {}
        self.trees: dict[Graph, Run] = {}
        self.layers = None if self.is_stored else layer_tree(model)
        #: The stored values that a graph gives as outputs.
        self.returned: dict[Tensor, StoredUse] = {}
        self._homes: dict[Graph, dict[Node, Layer]] = {}
        self._tops: dict[Graph, Layer] = {}
        self._reads: dict[Node, list[Tensor]] = {}
        calls = Calls.of(model)
        for root in self.roots:
            scopes = {scope: ordered[scope] for scope in written_scopes(root)}
            condenser = Condenser(root, calls, scopes, self.stored, manner)
            for scope, nodes in scopes.items():
                self.condensers[scope] = condenser
                self._condense(scope, [node for node in nodes if condenser.is_shown(node)])
        for scope in reversed(self.root_of):  # inner ones first, which tell what their node reads
            self._cut(scope)
        self._compare()
        repeated = self._repeated()
        for tree in self.trees.values():
            tree.keep_only(lambda run: self._is_worthy(run, run in repeated))
        for run in (*self.trees.values(), *self.runs()):
            self._limit_passing(run)
        self._compare(final=True)

    def flowing(self, node: Node) -> list[Tensor]:
        assert node.graph
        return list(filter(self.condensers[node.graph].flows, node.inputs))

    def _condense(self, scope: Graph, nodes: list[Node]) -> None:
        condenser, top = self.condensers[scope], Layer(())
        found = self.layers.by_graph.get(scope) if self.layers else None
        homes = dict.fromkeys(nodes, top)
        if found:
            top, homes = found[0].root, {node: found[0].of[node] for node in nodes}
        elif self.is_stored and not self._lies_in_call(scope):
            placed = StoredLayers(nodes, {node: reads(node) for node in nodes}, written_as)
            top, nodes, self.sites = placed.root, placed.nodes, self.sites | placed.sites
            homes = {node: placed.of[node] for node in nodes}
        self.layer_of |= homes
        sharing.hoist_shared(homes, self.flowing)
        if not self.is_stored:
            sharing.hoist_leading(homes, top, self.flowing)
        self.nodes[scope], self._homes[scope], self._tops[scope] = nodes, homes, top
        for node, home in sharing.substantial_layers(homes, top).items():
            self.shown[node] = condenser.shown(node, partial(self._nearby, node, home))
        for members in sharing.alike_layers(homes, top):
            shown = [[self.shown[node] for node in own] for own in members]
            sharing.level_differences(shown, condenser.sizes, self.is_stored)
        for tensor in filter(self.stored.data.__contains__, scope.outputs):
            self.returned[tensor] = condenser.stored_use(tensor, None, 0)

    def _lies_in_call(self, scope: Graph) -> bool:
        written = written_as(self._owners[scope]) if scope in self._owners else None
        return written is not None and written.site is not None

    def _nearby(self, reader: Node, home: Layer, size: Term) -> tuple[Tensor, int] | None:
        """Find a value in the reader's layer with this dim; best one that has a name anyway."""
        assert reader.graph
        homes, facts = self._homes[reader.graph], self.condensers[reader.graph].facts
        values, second_best = self.flowing(reader), None
        for tensor in values:
            maker, shape = tensor.producer, facts.shape(tensor) or ()
            is_inside = maker in homes and sharing.lies_in(homes[maker], home)
            if size in shape:
                if not is_inside or sum(each in homes for each in tensor.readers) > 1:
                    return tensor, shape.index(size)
                second_best = second_best or (tensor, shape.index(size))
            if maker and is_inside and len(values) < _NEARBY:
                values += self.flowing(maker)
        return second_best

    def pieces(self, node: Node) -> Iterator[Piece | tuple[Tensor]]:
        """Yield all that the text says of a node and its subgraphs; a definition as a 1-tuple."""
        for piece in self.shown[node].pieces():
            if not isinstance(piece, Graph):
                yield piece
                continue
            lists = self.contents[piece]
            yield repr([entry.type for entry in (*lists.inputs, *lists.outputs)])
            yield from ((tensor,) for tensor in piece.inputs)
            for inner in self.nodes[piece]:
                yield from self.pieces(inner)
                yield from ((tensor,) for tensor in inner.outputs)
            yield from (self.returned.get(tensor) or Use(tensor) for tensor in piece.outputs)

    def reads(self, node: Node) -> list[Tensor]:
        """Return the values that the text reads for a node, once for each time."""
        if node not in self._reads:
            inner = {t for body in node.subgraphs(recursive=True) for t in defined(body)}
            used = (piece.tensor for piece in self.pieces(node) if isinstance(piece, Use))
            self._reads[node] = [tensor for tensor in used if tensor not in inner]
        return self._reads[node]

    def _cut(self, scope: Graph) -> None:
        nodes, top, homes = self.nodes[scope], self._tops[scope], self._homes[scope]
        for node in nodes:
            # A subgraph with layers of its own cannot be part of a layer's function.
            if any(True for body in node.subgraphs(True) for _ in self.trees[body].runs()):
                homes[node] = top
        operands = {node: self.reads(node) for node in nodes}
        self.trees[scope] = cut_into_runs(scope, nodes, top, homes, operands)

    def runs(self) -> list[Run]:
        """Return those that are calls, inner ones first."""
        return [run for scope in self.root_of for run in self.trees[scope].runs()]

    def weights_of(self, run: Run) -> list[StoredUse]:
        """Return the weights that a run's own statements read; a subgraph's, if it is a call."""
        nodes = (node for node in run.body if isinstance(node, Node))
        is_call = run is not self.trees[run.scope]
        pieces = (p for n in nodes for p in (self.pieces(n) if is_call else self.shown[n].pieces()))
        return [piece for piece in pieces if isinstance(piece, StoredUse) and not piece.literal]

    def label(self, run: Run, caller: Run) -> str:
        if site := self.sites.get(run.layer):
            return site.label
        if caller is self.trees[run.scope] and not isinstance(self.root_of[run.scope], Function):
            return naming.short_path(run.layer)
        return ".".join(naming.steps_below(run.layer, caller.layer))

    def is_apart(self, layer: Layer) -> bool:
        return bool(self._apart) and any(x.path in self._apart for x in layer.outwards())

    def _compare(self, final: bool = False) -> None:
        """Work out each run's inputs, outputs and likeness, which goes by the text itself."""
        numbers: dict[Hashable, int] = {}
        variants: dict[Hashable, dict[Hashable, int]] = {}
        reading: dict[Run, Counter[Tensor]] = {}
        uses = {
            scope: Counter([*(t for node in nodes for t in self.reads(node)), *scope.outputs])
            for scope, nodes in self.nodes.items()
        }
        for run in self.runs():
            key, made, read, weights = self._describe(run, reading)
            run.outputs = [t for t in made if t.name and uses[run.scope][t] > read[t]]
            reading[run] = Counter({t: read[t] for t in (*run.inputs, *run.outputs)})
            key.append(tuple(map(made.__getitem__, run.outputs)))
            if final:
                # A label and a function must name the same weights wherever they stand.
                path = ".".join(filter(None, run.layer.plain))
                seen = variants.setdefault((*key, path), {})
                key += [seen.setdefault(weights, len(seen)), self.is_apart(run.layer)]
            run.likeness = numbers.setdefault(tuple(key), len(numbers))

    def _describe(
        self, run: Run, reading: dict[Run, Counter[Tensor]]
    ) -> tuple[list[Hashable], dict[Tensor, int], Counter[Tensor], Hashable]:
        """Return a run's text with numbers for names, and what it makes, reads and stores."""
        key: list[Hashable] = [run.layer.kind]
        local: dict[Tensor, int] = {}
        made: dict[Tensor, int] = {}
        read: Counter[Tensor] = Counter()
        weights: list[Hashable] = []
        run.inputs = []
        for statement in run.body:
            pieces: list[Piece | tuple[Tensor]]
            if isinstance(statement, Run):
                key.append((statement.likeness, self.label(statement, run)))
                pieces = [*map(Use, statement.inputs), *self.arguments(statement)]
                read.update(reading.pop(statement))
            else:
                pieces = list(self.pieces(statement))
                read.update(self.reads(statement))
            for piece in pieces:
                if isinstance(piece, str):
                    key.append(piece)
                elif isinstance(piece, StoredUse):
                    key.append(piece.literal)
                    weights += [] if piece.literal else [piece.holder or piece.data.content_key()]
                elif isinstance(piece, Use):
                    if piece.tensor not in local:
                        run.inputs.append(piece.tensor)
                    key.append(local.setdefault(piece.tensor, len(local)))
                else:
                    key.append(bool(piece[0].name) and local.setdefault(piece[0], len(local)) + 1)
            for tensor in statement.outputs:
                made[tensor] = local[tensor] = len(local)
                key.append(bool(tensor.name))
        return key, made, read, tuple(id(w) if isinstance(w, Tensor) else w for w in weights)

    def arguments(self, run: Run) -> list[str]:
        """Return the attributes that a call gives its layer."""
        own = (self.shown[node].attributes for node in run.body if isinstance(node, Node))
        return [str(a.spelled[name][0]) for a in own for name in a.passed if name in a.spelled]

    def _repeated(self) -> set[Run]:
        runs = self.runs()
        return repeated_runs(runs, Counter(run.likeness for run in runs), self._is_frame)

    def _is_frame(self, run: Run) -> bool:
        is_bulk = 2 * run.size > self.trees[run.scope].size
        return is_bulk or (holds_stack(run.body) and not run.layer.parts[-1][-1:].isdigit())

    def _limit_passing(self, run: Run) -> None:
        """Attributes come from a call only if their small layer has become a function."""
        own = (self.shown[node] for node in run.body if isinstance(node, Node))
        passing = [shown for shown in own if shown.attributes.passed]
        is_small = run is not self.trees[run.scope] and run.size <= sharing.MOST_WITH_ATTRIBUTES
        for shown in passing if passing[1:] or not is_small else ():
            shown.pass_attributes(())

    def _is_worthy(self, run: Run, is_repeated: bool) -> bool:
        if not run.outputs:
            return False
        if run.layer in self.sites or run.layer.path in self._apart:
            return True
        ports = len(run.inputs) + len(run.outputs)
        if len(run.body) < 2 or ports > min(run.size + 1, _MOST_PORTS) or _only_numbers(run.layer):
            return False
        if is_repeated:
            return run.size >= sharing.FEWEST_NODES
        return run.size >= _FEWEST_IF_SINGLE and not self._is_frame(run)


def _only_numbers(layer: Layer) -> bool:
    """Whether a layer is a mere list, as a Sequential is, whose items have no names."""
    return not layer.own and all(child.parts[-1][:1].isdigit() for child in layer.children)
