"""A picture of where two models differ."""

from __future__ import annotations

from textir.analysis.neighbourhood import neighbourhood
from textir.analysis.selection import Found
from textir.drawing.boxes import Arrow, Diagram
from textir.drawing.scene import build_scene
from textir.errors import Error
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.matching.changes import Change, Comparison
from textir.review.entries import Entry, Rank

_MAX_CHANGED_NODES = 14


def _changed_nodes(change: Change, result: Comparison) -> list[Node]:
    """Return the nodes to draw for a change: the new model's, and those that were removed."""
    nodes = []
    for item in (*change.old, *change.new):
        if isinstance(item, Node):
            if item not in result.nodes:
                nodes.append(item)
        elif change.kind == "weight":
            nodes += [result.nodes.get(reader, reader) for reader in list(item.readers)[:2]]
    # A constant is drawn within its reader.
    readers = [
        r for n in nodes if n.op == "Constant" for t in n.outputs for r in list(t.readers)[:2]
    ]
    return [n for n in nodes if n.op != "Constant"] + [result.nodes.get(r, r) for r in readers]


def changed_scene(
    result: Comparison, entries: list[Entry], depth: int = 1, flat: bool = False
) -> Diagram:
    """Draw the new model around its changes, a repeated one once, with what was removed.

    The removed nodes are put into `result.new`, so this must be its last use.
    """
    nodes: dict[Node, None] = {}
    for group in (entry.changes for entry in entries if entry.rank != Rank.COSMETIC):
        for change in group if len(group) <= 3 else group[:1]:
            if len(nodes) < _MAX_CHANGED_NODES:
                nodes |= dict.fromkeys(_changed_nodes(change, result)[-_MAX_CHANGED_NODES:])
    if not nodes:
        raise Error("no node has changed, so there is nothing to draw")
    old_scope = {node: after for before, after in result.graphs.items() for node in before.nodes}
    paired = set(result.nodes.values())
    statuses = {
        node: "changed" if node in paired else "added" for node in nodes if node not in old_scope
    }
    ghosts: dict[Tensor, Tensor] = {}
    lost: list[tuple[Node, Tensor, Node]] = []
    for node in (node for node in nodes if node in old_scope):
        inputs = [result.values.get(t) or ghosts.setdefault(t, t.copy()) for t in node.inputs]
        outputs = [ghosts.setdefault(t, Variable(t.name)) for t in node.outputs]
        ghost = Node(
            node.op, node.name, {} if node.bodies() else node.attrs, inputs, outputs, node.domain
        )
        ghost.extra = node.extra  # which tells its layer
        old_scope[node].nodes.append(ghost)
        statuses[ghost] = "removed"
        uses = ((t, r) for t in node.outputs for r in t.readers if r in result.nodes)
        lost += [(ghost, ghosts[tensor], result.nodes[reader]) for tensor, reader in uses]
    shown = neighbourhood([Found(result.new, node) for node in statuses], depth)
    scene = build_scene(result.new, shown | {reader for *_, reader in lost[:8]}, statuses, flat)
    for ghost, tensor, reader in lost:
        if ghost in scene.box_of and reader in scene.box_of:
            scene.arrows[scene.box_of[ghost], scene.box_of[reader]] = Arrow({tensor: None})
    for ends, arrow in scene.arrows.items():
        arrow.status = next(
            (s for s in ("removed", "added") if s in (ends[0].status, ends[1].status)), ""
        )
    return scene
