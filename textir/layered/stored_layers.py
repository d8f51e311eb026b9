"""The layers that a stored text gave a model, which are kept when it is written again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from textir.analysis.layers.layer import Layer, common_layer
from textir.ir.node import Node
from textir.ir.order import ordered
from textir.ir.tensor import Tensor
from textir.layered.placement import CallSite, placement_of


class StoredLayers:
    """Each call of the text is a layer. A new node joins the layer around all its neighbours."""

    def __init__(
        self,
        nodes: list[Node],
        operands: Mapping[Node, list[Tensor]],
        place_of: Callable[[Node], Any],
    ) -> None:
        """`place_of` gives a node's `site` and `rank` in a layered or a source text, or None."""
        self.root = Layer(())
        self.sites: dict[Layer, Any] = {}
        self.of: dict[Node, Layer] = {}
        self._layers: dict[CallSite | None, Layer] = {None: self.root}
        ranks: dict[Node, int] = {}
        rank = -1
        for node in nodes:
            if placement := place_of(node):
                self.of[node], rank = self._layer(placement.site), placement.rank
            ranks[node] = rank
        placed = dict(self.of)

        def above(node: Node) -> list[Node]:
            return [writer for t in operands[node] for writer in t.writers if writer in ranks]

        for node in reversed(nodes):
            if node not in placed:
                readers = (r for tensor in node.outputs for r in tensor.readers if r in self.of)
                around = [self.of[reader] for reader in readers] or [self.root]
                around += [placed[writer] for writer in above(node) if writer in placed]
                self.of[node] = reduce(common_layer, around)
        #: In the text's order, as far as that is still a running order.
        self.nodes = ordered(
            sorted(nodes, key=ranks.__getitem__), above, "nodes", lambda n: n.label
        )

    def returned(self) -> dict[Layer, set[Tensor]]:
        """Return the values that each call gave back, whether or not anything reads them."""
        found: dict[Layer, set[Tensor]] = {}
        for node in self.nodes:
            placement = placement_of(node)
            if not (placement and isinstance(placement.item, Node)):
                continue
            for tensor, written in zip(node.outputs, placement.item.outputs, strict=False):
                site = placement.site
                while site and (outer := site.results.get(written)) is not None:
                    found.setdefault(self._layers[site], set()).add(tensor)
                    site, written = site.outer, outer
        return found

    def _layer(self, site: CallSite | None) -> Layer:
        if site is not None and site not in self._layers:
            parent = self._layer(site.outer)
            parts = (*parent.parts, site.label)
            layer = self._layers[site] = Layer(parts, kind=site.kind, parent=parent)
            layer.plain, layer.common_name = parts, layer.path
            self.sites[layer] = site
        return self._layers[site]
