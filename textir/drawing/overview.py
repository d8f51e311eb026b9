"""A graph as a few boxes: its layers, opened as far as there is room, with alike ones once."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import count

from textir.analysis.layers.alike import spell_names
from textir.analysis.layers.ends import weights_of
from textir.analysis.layers.layer import Instance, spell_layers
from textir.analysis.layers.paths import source_line
from textir.analysis.quantization.counts import parameter_count
from textir.drawing.boxes import Box, Cluster, count_range, node_box, short_name
from textir.drawing.families import family
from textir.drawing.groups import Grouper, NodeGroup, joined, regions
from textir.drawing.repeats import Repeats, stem
from textir.drawing.stream import find_stream
from textir.errors import clip, plural
from textir.ir.node import Node
from textir.ir.order import producers
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.operators.learned import learned_count
from textir.operators.traits import LOOKUPS, qualified_op

_MAX_BOXES = 40  # even for what must be opened
_REGIONS = 20
_WORTH_OPENING = 0.08
_WORKING = ("linear", "normalization", "activation", "reduction")


@dataclass(eq=False)
class _Panel:
    """A box, or if opened a frame. It has one piece for each copy of the stacks around it."""

    pieces: list[NodeGroup]
    inner: list[_Panel] = field(default_factory=list)

    @property
    def first(self) -> NodeGroup:
        return self.pieces[0]

    @property
    def units(self) -> list[NodeGroup]:
        return [unit for piece in self.pieces for unit in piece.copies]

    @property
    def size(self) -> int:
        return sum(len(piece.nodes) for piece in self.pieces)

    @property
    def title(self) -> str:
        return spell_names(layer.label for piece in self.pieces for layer in piece.layers())

    @property
    def times(self) -> str:
        beside = " side by side" if self.first.role == "siblings" else ""
        return f"×{len(self.first.members):,}{beside}" if self.first.repeats else ""


class Overview:
    """Plans the picture of some `nodes` of one graph, in about `room` boxes.

    Unless the picture can be `framed`, stacks stay closed.
    """

    def __init__(
        self,
        instance: Instance,
        nodes: list[Node],
        types: Mapping[Tensor, ValueType],
        room: int,
        framed: bool,
    ) -> None:
        self.stream, self.stream_values = find_stream(list(instance.of), types)
        if self.stream.isdisjoint(nodes):
            self.stream.update(nodes)
            self.stream_values.update(t for node in nodes for t in (*node.inputs, *node.outputs))
        self._cutter = Grouper(instance, self.stream)
        self._repeats = Repeats(instance.graph, self.stream_values)
        #: Where one copy of an opened stack feeds the next, which its "×N" says.
        self.implied: set[tuple[Node, Node]] = set()
        self.merges = False
        self._framed: _Panel | None = None  # the layer that was asked for
        self.alone: set[Node] = set()
        self.box_of: dict[Node, Box] = {}
        self._top = _Panel([NodeGroup("layer", nodes, instance.root)])
        self._sizes = _Sizes(nodes)
        self._parameters = self._sizes.parameters(nodes)
        self._open(room, framed)

    def _open(self, room: int, framed: bool) -> None:
        """Open the largest parts first. What holds most of the graph must open, however full."""
        turn, boxes, shown = count(), 1, set[Hashable]()
        waiting = [(-1.0, next(turn), [self._top])]
        while waiting:
            parts = heapq.heappop(waiting)[2]
            first = parts[0].first
            bulk = 4 * len(first.nodes) > 3 * self._top.size and not first.repeats
            needed = len(parts) == 1 and bulk and boxes < _MAX_BOXES // 4
            bare = boxes > 8 and not any(layer.children for layer in first.layers())
            if not needed and (bare or (first.repeats and boxes > 1 and not framed)):
                continue
            insides = [self._inside(part, _MAX_BOXES - boxes if needed else 0) for part in parts]
            more = sum(len(inside) - 1 for inside in insides if inside)
            look = stem(first), *(stem(inner.first) for inner in insides[0])
            if not needed and (boxes + more > room or look in shown):
                continue
            boxes += more
            shown.add(look)
            for part, inside in zip(parts, insides, strict=True):
                part.inner = inside
                if inside and part.first.repeats:
                    self._imply(part)
                self.merges |= any(inner.first.repeats for inner in inside)
                for group in self._worth_opening(inside):
                    share = sum(map(self._share, group))
                    if share > _WORTH_OPENING:
                        heapq.heappush(waiting, (-share, next(turn), group))

    def _share(self, part: _Panel) -> float:
        """Return how much of the picture a part holds, by its parameters and by its nodes."""
        nodes = part.size / self._top.size
        if not self._parameters:
            return nodes
        weights = self._sizes.parameters([node for piece in part.pieces for node in piece.nodes])
        return (nodes + 2 * weights / self._parameters) / 3

    def _worth_opening(self, parts: list[_Panel]) -> list[list[_Panel]]:
        """Those named alike open together. Where some are a stack, the largest speaks for all."""
        groups: dict[Hashable, list[_Panel]] = {}
        for part in parts:
            flowing = [node for node in part.first.copies[0].nodes if node in self.stream]
            if len(parts) == 1 or _colour(flowing) == "group":
                groups.setdefault(stem(part.first), []).append(part)
        return [
            [max(group, key=lambda part: part.size)] if any(p.times for p in group) else group
            for group in groups.values()
        ]

    def _inside(self, part: _Panel, limit: int) -> list[_Panel]:
        """Return its inner parts; none if its copies differ there. Crowd them into any `limit`."""
        copies = part.first.copies
        if copies[0].layer and len({self._sizes.parameters(unit.nodes) for unit in copies}) > 1:
            return []
        rows: list[list[NodeGroup]] = []
        outline = None
        for unit in part.units:
            rows.append(unit.members or self._repeats.merge(self._cutter.cut(unit)))
            outline = outline or list(map(_outline, rows[0]))
            if list(map(_outline, rows[-1])) != outline:
                return []
        if len(rows) == 1 and 0 < limit < len(rows[0]):
            rows = [_crowded(part.first.nodes, rows[0])]
        if len(rows[0]) == 1 and not rows[0][0].layers():
            return []
        return [_Panel(list(pieces)) for pieces in zip(*rows, strict=True)]

    def _imply(self, part: _Panel) -> None:
        for piece in part.pieces:
            copy_of = {node: unit for unit in piece.members for node in unit.nodes}
            for node, unit in copy_of.items():
                self.implied.update(
                    (s, node) for s in producers(node) if copy_of.get(s, unit) is not unit
                )

    def draw(self, cluster: Cluster, statuses: Mapping[Node, str]) -> None:
        """Put the boxes and frames into `cluster`."""
        top = self._top
        while len(top.inner) == 1 and top.inner[0].inner and not top.inner[0].times:
            top = top.inner[0]
        whole, holds_all = top.first.layer, self.stream.issubset(top.first.nodes)
        if whole and whole is not self._top.first.layer and not holds_all:
            self._framed = top
            self._draw(top, cluster, statuses, whole.name)
            return
        if whole and not cluster.title and holds_all:
            cluster.title, *cluster.remarks = self._sizes.remarks(top.first) or [""]
        for part in top.inner or [top]:
            self._draw(part, cluster, statuses)

    def flows(self, tensor: Tensor, reader: Node) -> bool:
        """Whether the stream runs through this value into this node."""
        return reader in self.stream and tensor in self.stream_values

    def _draw(
        self, part: _Panel, cluster: Cluster, statuses: Mapping[Node, str], title: str = ""
    ) -> None:
        title = title or part.title
        unit = part.first.copies[0]
        if len(part.inner) == 1 and not part.times:
            # A mere wrapper shares the box or the frame of what it holds.
            inner = part.inner[0]
            if inner.times and inner.first.copies[0].layer:
                is_enough = part.size == self._top.size or inner.title.startswith(f"{title}.")
                title = inner.title if is_enough else f"{title}.{inner.title}"
            self._draw(inner, cluster, statuses, title)
            return
        if part.inner:
            # A frame around nearly everything would set nothing apart.
            around_all = part is not self._framed and 10 * part.size > 9 * self._top.size
            if part.times or (unit.layer and not around_all and unit.layer.kind != "Sequential"):
                frame = Cluster(short_name(title, 44), self._sizes.remarks(part.first), part.times)
                cluster.clusters.append(frame)
                cluster = frame
            for inner in part.inner:
                self._draw(inner, cluster, statuses)
            return
        nodes = [node for piece in part.pieces for node in piece.nodes]
        box = self._box(part, title)
        touched = {statuses[node] for node in nodes if node in statuses}
        box.status = "changed" if len(touched) > 1 else next(iter(touched), "")
        cluster.boxes.append(box)
        self.box_of.update(dict.fromkeys(nodes, box))
        if len(nodes) == 1:
            self.alone.update(nodes)

    def _box(self, part: _Panel, title: str) -> Box:
        unit = part.first.copies[0]
        flowing = [node for node in unit.nodes if node in self.stream]
        operators = _operators(flowing or unit.nodes)
        if not title and len(unit.nodes) == 1:
            box = node_box(unit.nodes[0])
            box.name, box.details = "", []
            box.kind = box.kind if flowing else "plumbing"
            return box
        box = Box(short_name(title, 44), _colour(flowing), times=part.times)
        if title:
            box.name = clip(unit.layer.kind, 40) if unit.layer and unit.layer.kind else operators
        else:
            box.title = operators if flowing else "shapes and masks"
            if len(flowing) != 1 and len(unit.nodes) > len(operators.split(", ")) * bool(flowing):
                box.name = plural(len(unit.nodes), "node")
        box.details = [line] if (line := self._sizes.line(part.first)) else []
        layers = [layer for piece in part.pieces for layer in piece.layers()]
        counts = Counter(node.op for node in unit.nodes).most_common(30)
        heading = (
            clip(spell_layers(layers) or unit.nodes[0].label, 300),
            source_line(unit.nodes[-1]),
        )
        box.tooltip = "\n".join([*filter(None, heading), *(f"{n}× {op}" for op, n in counts)])
        return box


def _outline(piece: NodeGroup) -> Hashable:
    return piece.role, stem(piece), len(piece.members), piece.nodes[-1].op


def _crowded(nodes: list[Node], pieces: list[NodeGroup]) -> list[NodeGroup]:
    """Join pieces that are too many to draw: layers into runs, and bare nodes into regions."""
    if not any(piece.layers() for piece in pieces):
        return regions(nodes, min(_REGIONS, len(nodes) // 3 + 1))
    step = -(-len(pieces) // _REGIONS)
    runs = (pieces[start : start + step] for start in range(0, len(pieces), step))
    return [joined("run", run) if run[1:] else run[0] for run in runs]


class _Sizes:
    """Counts the parameters of any of some nodes, with each shared weight once."""

    def __init__(self, nodes: list[Node]) -> None:
        self._weights = {node: found for node in nodes if (found := weights_of([node]))}
        self._counts = {t: parameter_count({t: data}) for t, data in weights_of(nodes).items()}

    def parameters(self, nodes: list[Node]) -> int:
        read = (self._weights[node] for node in nodes if node in self._weights)
        stored = sum(self._counts[tensor] for tensor in {t for found in read for t in found})
        return stored + learned_count(nodes)

    def line(self, piece: NodeGroup) -> str:
        counts = count_range([self.parameters(unit.nodes) for unit in piece.copies])
        return counts and f"{counts} parameters" + " each" * piece.repeats

    def remarks(self, piece: NodeGroup) -> list[str]:
        layer = piece.copies[0].layer
        return [*filter(None, (clip(layer.kind, 40) if layer else "", self.line(piece)))]


def _operators(nodes: list[Node]) -> str:
    """Name a few. Those that do the work say more than those that shuffle shapes."""
    counts = Counter(node.op for node in nodes)
    families = {node.op: family(node) for node in nodes}
    ranked = sorted(
        counts, key=lambda op: (families[op] not in _WORKING, families[op] == "shape", -counts[op])
    )
    named = [clip(op, 24) for op in counts if op in ranked[:3]]
    return ", ".join(named) + " …" * (len(ranked) > 3)


def _colour(nodes: list[Node]) -> str:
    """Return the family of the one kind of work that is done here, or else "group"."""
    if not nodes:
        return "plumbing"
    families = Counter(map(family, nodes))
    if families["linear"] > 1:
        return "group"
    if any(qualified_op(node) in LOOKUPS and weights_of([node]) for node in nodes):
        return "linear"
    if not families["linear"] and {"ReduceMean", "Sqrt"} <= {node.op for node in nodes}:
        return "normalization"
    if len(nodes) > 16:
        return "group"
    return next((name for name in _WORKING if families[name]), families.most_common(1)[0][0])
