"""`simplify`: fold, clean up, and rewrite in ways that keep every output bit for bit."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from textir.analysis.facts import Facts
from textir.analysis.fingerprints import attributes_key
from textir.analysis.operators import has_references
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart
from textir.ir.node import Node
from textir.ir.rewiring import (
    discard,
    new_constant,
    pinned_values,
    redirect_readers,
    take_over_output,
)
from textir.ir.tensor import Tensor
from textir.ir.walk import bulk_allocation
from textir.passes.cleanup import remove_dead
from textir.passes.fold import excluder
from textir.rewriting.folding import DEFAULT_GROWTH, FoldOptions, fold_graph
from textir.rewriting.no_ops import equal_value
from textir.rewriting.peepholes import shorten
from textir.runtime.evaluate import Evaluator

Seen = ChainMap[Hashable, list[Tensor]]


def simplify(
    graph: Graph, *, max_growth: int | None = DEFAULT_GROWTH, exclude: Iterable[str] | str = ()
) -> Graph:
    """Make a model smaller without changing a bit of its outputs, for any input."""
    options = FoldOptions(max_growth=max_growth, excluded=excluder(graph, exclude))
    evaluator, changed = Evaluator(), True
    with bulk_allocation():
        while changed:
            folders = fold_graph(graph, options, evaluator)
            remove_dead(graph)
            changed = False
            for folder in folders:
                changed |= _Rewriter(folder.root, graph, folder.facts, options.excluded).run()
            keep_scopes_apart(graph)
        remove_dead(graph)
    return graph


class _Rewriter:
    def __init__(
        self, root: Graph, model: Graph, facts: Facts, excluded: Callable[[Node], bool] | None
    ) -> None:
        self._root, self._model, self._facts, self._excluded = root, model, facts, excluded
        self._pinned = pinned_values(root)
        self._changed = False

    @cached_property
    def _namer(self) -> Namer:
        return Namer.of_values(self._root)

    def run(self) -> bool:
        self._scope(self._root, ChainMap())
        return self._changed

    def _scope(self, scope: Graph, outer: Seen) -> None:
        seen = outer.new_child()
        self._merge_constants(scope, seen)
        kept: dict[Node, None] = {}

        def make(name: str, data: TensorData) -> Tensor:
            tensor, nodes = new_constant(scope, self._model, self._namer.fresh(name), data)
            kept.update(dict.fromkeys(nodes))
            self._facts.learn(tensor, data)
            return tensor

        for node in scope.nodes:
            for body in node.bodies() if node.attrs else ():
                self._scope(body, seen)
            if node.outputs and self._may_change(node):
                self._changed |= shorten(node, self._facts, make)
                if self._is_redundant(node, seen, kept):
                    discard(node)
                    self._changed = True
                    continue
            kept[node] = None
        scope.nodes = kept

    def _may_change(self, node: Node) -> bool:
        if (self._excluded and self._excluded(node)) or (node.attrs and has_references(node)):
            return False
        # Runtimes fuse a quantization pattern only if each operator has its own pair of these.
        if node.op in ("QuantizeLinear", "DequantizeLinear"):
            return False
        return self._facts.calls.unpredictable(node, self._facts.opset) is None

    def _merge_constants(self, scope: Graph, seen: Seen) -> None:
        for constant in scope.initializers:
            data = self._facts.values.get(constant)
            if data is None or not constant.readers or data.fault():
                continue
            # Weights are hashed whole only if their beginnings agree.
            start = data.blob.read(0, min(data.blob.size, 256)) if data.blob else b""
            key = (data.elem_type, data.dims, start, bool(data.sparse))
            others = seen.get(key, [])
            twin = next((t for t in others if self._content(t) == data.content_key()), None)
            if twin is None:
                seen[key] = [*others[-64:], constant]
            elif constant not in self._pinned:
                redirect_readers(constant, twin)
                self._changed = True

    def _content(self, tensor: Tensor) -> Hashable:
        return self._facts.values[tensor].content_key()

    def _is_redundant(self, node: Node, seen: Seen, local: dict[Node, None]) -> bool:
        """If earlier values can stand for all of the node's outputs, make them do so."""
        facts, outputs = self._facts, node.outputs[:]
        keys: list[Hashable] = [
            (
                node.callee,
                attributes_key(node),
                *map(_identity, node.inputs),
                *(not t.name for t in outputs),
            )
        ]
        entries = facts.symbolic_value(outputs[0]) if len(outputs) == 1 else None
        if entries is not None and outputs[0] not in facts.values:
            keys.append((facts.types[outputs[0]].elem_type, entries.shape, *entries.flat))
        candidates = [seen[key] for key in keys if key in seen]
        if not any(t.readers or t in self._pinned for t in outputs[1:] if t.name):
            if (equal := equal_value(node, facts)) is not None:
                candidates.insert(0, [equal])
        for earlier in candidates:
            pairs = [(old, new) for old, new in zip(outputs, earlier, strict=False) if old.name]
            if not any(old in self._pinned for old, _ in pairs):
                for old, new in pairs:
                    redirect_readers(old, new)
                return True
            # An output keeps its name, so the earlier node must produce it under that name.
            old, new = pairs[0]
            if len(pairs) == 1 and new.producer in local and new not in self._pinned:
                if not (self._excluded and new.producer and self._excluded(new.producer)):
                    node.outputs.clear()
                    take_over_output(new, old)
                    for key in [
                        key for key, found in seen.maps[0].items() if any(t is new for t in found)
                    ]:
                        del seen[key]
                    return True
        seen.update({key: outputs for key in keys if key not in seen})
        return False


def _identity(tensor: Tensor) -> int:
    return id(tensor) if tensor.name else 0
