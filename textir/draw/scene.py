"""What a picture shows, whatever it is drawn with: boxes, the clusters around them, and arrows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from textir.analysis.describe import describe_tensor, describe_type
from textir.analysis.facts import inferred_types
from textir.analysis.grouping import NameScope, group_nodes
from textir.analysis.operators import stored_value
from textir.columns import cut_start
from textir.draw.families import family
from textir.errors import byte_size, clip, plural, printable
from textir.grammar.elements import spell_elements
from textir.grammar.writing.speller import Speller
from textir.ir.data import TensorData, to_str
from textir.ir.dtypes import ELEMENT_TYPES
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import NodeProto
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import captured, roots

#: A graph with more nodes than this is drawn as groups.
MAX_UNGROUPED = 120
_MAX_FUNCTIONS = 8


@dataclass(eq=False)
class Box:
    """A node, a group of nodes, or a value that enters or leaves the picture."""

    title: str
    kind: str  # an operator family, "input", "output", "group" or "outside"
    name: str = ""
    details: list[str] = field(default_factory=list)
    tooltip: str = ""
    status: str = ""  # "added", "removed", "changed" or "focus"


@dataclass(eq=False)
class Cluster:
    """A frame around the boxes of a subgraph, a function or a name scope."""

    title: str = ""
    boxes: list[Box] = field(default_factory=list)
    clusters: list[Cluster] = field(default_factory=list)


@dataclass
class Arrow:
    """All the values that flow from one box to another."""

    values: dict[Tensor, None] = field(default_factory=dict)
    control: bool = False  # from a subgraph's result to the node that holds it
    status: str = ""


@dataclass
class Scene:
    """A picture before its layout. Both ends of every arrow are boxes within `top`."""

    top: Cluster
    arrows: dict[tuple[Box, Box], Arrow]
    types: Mapping[Tensor, ValueType]
    box_of: dict[Node | Tensor, Box]
    grouped: bool

    def type_of(self, tensor: Tensor) -> str:
        known = self.types.get(tensor)
        return describe_type(known) if known else ""


def short_name(name: str, limit: int = 34) -> str:
    """Keep a name's end, where exporters put what tells it from others."""
    return clip(cut_start(printable(name), limit))


def _constant_text(data: TensorData) -> str:
    """Return the values if they are few, and else the type."""
    if data.count <= 4 and not data.sparse and not data.fault():
        if not ELEMENT_TYPES[data.elem_type].is_encoded and len(data.dims) <= 1:
            literal = spell_elements(data)[0][1:-1]
            return clip(f"[{literal}]" if data.dims else literal, 40)
    return describe_tensor(data)


def node_box(node: Node, status: str = "") -> Box:
    """Return a box with the node's first attributes and the constants that it reads."""
    title = f"{node.domain}.{node.op}" if node.domain else node.op
    box = Box(clip(title, 40), family(node), short_name(node.name), status=status)
    speller = Speller(Graph.habits, inline=4)
    for name, value in node.attrs.items():
        if isinstance(value, Constant):
            box.details.append(f"{clip(name, 24)} = {_constant_text(value.data)}")
        elif not Node("", attrs={name: value}).bodies():
            short: Any = value[:9] if isinstance(value, list) else value
            box.details.append(clip(speller.attribute(name, short, None), 40))
    if len(box.details) > 6:
        box.details[5:] = [f"and {len(box.details) - 5} more attributes"]
    for slot, tensor in enumerate(node.inputs[:8]):
        if tensor.name and (data := stored_value(tensor)) is not None:
            named = isinstance(tensor, Constant) and data.count > 4
            label = f"{short_name(tensor.name, 22)} " if named else ""
            box.details.append(f"#{slot} {label}{_constant_text(data)}")
    documentation = to_str(NodeProto.FromString(node.extra).doc_string)
    box.tooltip = "\n".join(filter(None, (node.name or node.op, documentation[:2000])))
    return box


def _group_box(title: str, nodes: list[Node], statuses: Mapping[Node, str]) -> Box:
    counts = Counter(node.op for node in nodes)
    weights = {t: stored_value(t) for node in nodes for t in node.inputs if t.name}
    size = sum(data.nbytes for data in weights.values() if data)
    # The operators that do the work say more than those that shuffle shapes.
    telling = {
        node.op for node in nodes if family(node) in ("linear", "activation", "normalization")
    }
    ranked = sorted(counts, key=lambda op: (op not in telling, -counts[op]))[:3]
    details = [
        plural(len(nodes), "node") + (f" · {byte_size(size)}" if size >= 1000 else ""),
        ", ".join(f"{counts[op]}× {clip(op, 22)}" for op in ranked),
    ]
    touched = {statuses[node] for node in nodes if node in statuses}
    status = "changed" if len(touched) > 1 else next(iter(touched), "")
    tooltip = "\n".join(f"{count}× {op}" for op, count in counts.most_common(30))
    return Box(short_name(title), "group", "", details, tooltip, status)


class _SceneBuilder:
    """Gathers boxes and arrows scope by scope, with one arrow at most between two boxes."""

    def __init__(self, only: set[Node] | None, statuses: Mapping[Node, str], flat: bool) -> None:
        self.only, self.statuses, self.flat = only, statuses, flat
        self.box_of: dict[Node | Tensor, Box] = {}
        self.arrows: dict[tuple[Box, Box], Arrow] = {}
        self.grouped = False

    def _is_shown(self, node: Node) -> bool:
        if self.only is not None:
            return node in self.only or any(
                self._is_shown(n) for b in node.bodies() for n in b.nodes
            )
        # A Constant is written into the boxes of its readers.
        folded = (
            len(node.outputs) == 1 and node.outputs[0].readers and stored_value(node.outputs[0])
        )
        return not folded

    def arrow(self, source: Box, target: Box, tensor: Tensor, control: bool = False) -> None:
        if source is not target:
            self.arrows.setdefault((source, target), Arrow(control=control)).values[tensor] = None

    def source(self, tensor: Tensor, cluster: Cluster) -> Box:
        """Return the box that a value comes from, making one if its source is not drawn."""
        producer = tensor.producer
        if producer is not None and producer in self.box_of:
            return self.box_of[producer]
        if tensor not in self.box_of:
            kind = "outside" if producer is not None else "input"
            self.box_of[tensor] = Box(short_name(tensor.name), kind, tooltip=tensor.name)
            cluster.boxes.append(self.box_of[tensor])
        return self.box_of[tensor]

    def scope(self, scope: Graph, cluster: Cluster, owner: Box | None = None) -> None:
        """Add a graph to `cluster`. A subgraph's outputs lead to its `owner`."""
        nodes = [node for node in scope.nodes if self._is_shown(node)]
        for tensor in scope.inputs:
            shown = self.only is None or any(reader in self.only for reader in tensor.readers)
            if shown and not isinstance(tensor, Constant):
                self.source(tensor, cluster)
        alone = self._place(nodes, cluster)
        for node in nodes:
            box = self.box_of[node]
            read = list(node.inputs)
            for body in node.bodies():
                if node in alone and not self.flat:
                    inner = Cluster(f"{_attribute_of(node, body)}: {clip(body.name, 30)}")
                    self.scope(body, inner, box)
                    if inner.boxes or inner.clusters:
                        cluster.clusters.append(inner)
                else:
                    read += captured(body)
            for tensor in read:
                if tensor.name and (stored_value(tensor) is None or tensor.producer in self.box_of):
                    self.arrow(self.source(tensor, cluster), box, tensor)
        for tensor in scope.outputs:
            if self.only is None or tensor.producer in self.box_of:
                end = owner or Box(short_name(tensor.name), "output", tooltip=tensor.name)
                if not owner:
                    cluster.boxes.append(end)
                self.arrow(self.source(tensor, cluster), end, tensor, control=bool(owner))

    def _place(self, nodes: list[Node], cluster: Cluster) -> set[Node]:
        """Give each node a box, and return those that have one to themselves."""
        groups: list[tuple[NameScope, str, list[Node]]] = [((), "", [node]) for node in nodes]
        if len(nodes) > MAX_UNGROUPED:
            groups, self.grouped = group_nodes(nodes), True
        clusters: dict[NameScope, Cluster] = {(): cluster}
        for path, title, members in groups:
            for depth in range(1, len(path) + 1):
                if path[:depth] not in clusters:
                    clusters[path[:depth]] = Cluster(clip(path[depth - 1], 40))
                    clusters[path[: depth - 1]].clusters.append(clusters[path[:depth]])
            if len(members) == 1:
                box = node_box(members[0], self.statuses.get(members[0], ""))
                if len(nodes) > MAX_UNGROUPED:
                    box.details = []
            else:
                box = _group_box(title, members, self.statuses)
            clusters[path].boxes.append(box)
            self.box_of.update(dict.fromkeys(members, box))
        return {members[0] for _, _, members in groups if len(members) == 1}


def _attribute_of(node: Node, body: Graph) -> str:
    names = (name for name, value in node.attrs.items() if value is body)
    return clip(next(names, "graphs"), 30)


def build_scene(
    graph: Graph,
    only: set[Node] | None = None,
    statuses: Mapping[Node, str] | None = None,
    flat: bool = False,
) -> Scene:
    """Lay out a whole model, or `only` some of its nodes. `flat` leaves out inner graphs."""
    builder, top = _SceneBuilder(only, statuses or {}, flat), Cluster()
    shown = roots(graph)
    if flat:
        shown = [graph]
    elif not only:
        shown = shown[: 1 + _MAX_FUNCTIONS]
    for root in shown:
        cluster = top if root is graph else Cluster(f"function {clip(root.name, 40)}")
        builder.scope(root, cluster)
        if cluster is not top and (cluster.boxes or cluster.clusters):
            top.clusters.append(cluster)
    return Scene(top, builder.arrows, inferred_types(graph), builder.box_of, builder.grouped)
