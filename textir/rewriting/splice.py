"""Putting a planned replacement into a graph, in the place of a match."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from google.protobuf.message import DecodeError

from textir.ir.copying import Copier
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.proto import NodeProto
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import defined
from textir.operators.constants import stored_value
from textir.operators.traits import COMPARISONS, MOVING
from textir.rewriting.replacement import NewConstant, Prepared
from textir.rewriting.rule import Site
from textir.rewriting.values import FreeDim, RuleScope, Unknown

#: How many nodes up a size is traced, so that reading it keeps no needless node alive.
_MAX_TRACED = 24
#: Beside others, such a node does not stand for an old one of its operator.
_HELPERS = MOVING | COMPARISONS


def size_source(size: FreeDim, going: Collection[Node], scene: RuleScope) -> tuple[Tensor, int]:
    """Return an early value that has this size, and at which axis."""
    found = None
    waiting = [size.tensor] if size.tensor else []
    for tensor in waiting:
        shape, node = scene.facts.shape(tensor) or (), tensor.producer
        if size.term in shape:
            found = found if node in going else (tensor, shape.index(size.term))
            if node is not None and len(waiting) < _MAX_TRACED:
                waiting += [t for t in node.inputs if t.name]
    if found is None:
        raise Unknown("no value that stays has one of the sizes")
    return found


class Splice:
    """One replacement. `root` is the matched node at which the rule was tried."""

    def __init__(
        self, site: Site, scene: RuleScope, root: Node, going: list[Node], node_names: Namer
    ) -> None:
        self._site, self._scene, self._root, self._going = site, scene, root, going
        self._node_names = node_names
        self._stem = next((tensor.name for tensor in root.outputs if tensor.name), root.op)
        self._successions: dict[Tensor, Tensor] = {}
        self.helpers: list[Node] = []  # those that read sizes

    def connect(self, template: Graph, plan: Prepared, results: Mapping[str, Tensor]) -> Copier:
        """Return the graph's value for each of the template's."""
        copier = Copier(self._site.driver.root.functions)
        for tensor, operand in plan.operands.items():
            if isinstance(operand, NewConstant):
                copier[tensor] = self._site.constant(f"{self._stem}_{operand.role}", operand.data)
                if operand.succeeds:
                    self._successions.setdefault(operand.succeeds, copier[tensor])
            elif isinstance(operand, list):
                copier[tensor] = self._sizes(operand)
            else:
                copier[tensor] = operand or Variable("")
        for tensor in defined(template):
            copier[tensor] = results.get(tensor.name) or self._variable(tensor.name)
        return copier

    def _variable(self, word: str) -> Variable:
        return Variable(self._site.driver.fresh_name(f"{self._stem}_{word}"))

    def _helper(self, op: str, inputs: list[Tensor], **attributes: int) -> Tensor:
        output = self._variable(op.lower())
        self.helpers.append(Node(op, attrs=attributes, inputs=inputs, outputs=[output]))
        return output

    def _sizes(self, sizes: list[int | FreeDim]) -> Tensor:
        pieces = []
        for size in sizes:
            if not isinstance(size, FreeDim):
                pieces.append(self._site.integers(f"{self._stem}_size", [int(size)]))
                continue
            source, axis = size_source(size, self._going, self._scene)
            if self._scene.facts.opset >= 15:
                pieces.append(self._helper("Shape", [source], start=axis, end=axis + 1))
            else:
                shape = self._helper("Shape", [source])
                place = self._site.integers(f"{self._stem}_axis", [axis])
                pieces.append(self._helper("Gather", [shape, place]))
        return self._helper("Concat", pieces, axis=0) if len(pieces) > 1 else pieces[0]

    def name(self, nodes: list[Node], as_fused: bool) -> None:
        """The last new node stands for the root, or `as_fused`, for an old one of its operator."""
        for node in nodes:
            node.name, node.origin = node.name and self._node_names.fresh(node.name), None
        heirs = {id(nodes[-1]): self._root}
        left = self._going[:]
        for node in reversed(nodes if as_fused else []):
            old = next((old for old in left if old.callee == node.callee), None)
            if old is not None and (len(nodes) == 1 or node.op not in _HELPERS):
                heirs = {key: other for key, other in heirs.items() if other is not old}
                heirs[id(node)], left = old, [other for other in left if other is not old]
        for node in (*self.helpers, *nodes):
            old = heirs.get(id(node))
            # Layers are found from the exporter's metadata.
            with suppress(DecodeError):
                notes = NodeProto.FromString((old or self._root).extra).metadata_props
                node.extra = NodeProto(metadata_props=notes).SerializeToString()
            if old is not None:
                node.name, node.origin = node.name or old.name, old.origin
                if as_fused and old.op != node.op:
                    ending = rf"(?<![A-Za-z]){re.escape(old.op)}(?=(?:_\d+)?$)"
                    renamed = re.sub(ending, node.op.replace("\\", ""), node.name, flags=re.I)
                    if renamed != node.name:
                        node.name = self._node_names.fresh(renamed)

    def finish(self, nodes: list[Node]) -> None:
        """Take the old nodes out, with the Constant nodes that only they read."""
        site, pinned = self._site, self._site.driver.pinned
        released = [tensor for old in self._going for tensor in old.inputs]
        site.insert([*self.helpers, *nodes])
        for old in self._going:
            site.remove(old)
        for tensor in released:
            if tensor.readers or tensor in pinned or not stored_value(tensor):
                continue
            if tensor.producer and tensor.producer.graph is site.scope:
                site.remove(tensor.producer)
            new = self._successions.pop(tensor, None)
            if isinstance(tensor, Constant) and isinstance(new, Constant):
                if tensor in site.scope.initializers:
                    tensor.name, new.name, new.origin = new.name, tensor.name, tensor.origin
