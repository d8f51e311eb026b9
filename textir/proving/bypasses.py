"""Assumptions that both models make alike, and that are needed all the same.

A guarded Softmax has the form of the bare one. If a model uses both, equal forms do not tell
which of them a node reads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import MEASURING
from textir.proving.forms import Normal
from textir.proving.normalizer import Normalizer
from textir.proving.proof import Assumption


def bypassed(model: Normalizer) -> set[Assumption]:
    """Return the assumptions behind each form that the model also uses without them."""
    relying: dict[tuple[Normal, Assumption, Hashable], set[Node]] = defaultdict(set)
    for node, reliances in model.reliances.items():
        for value in filter(None, map(model.values.get, node.outputs[:1])):
            for assumption, place in reliances:
                relying[value.form, assumption, place].add(node)
    if not relying:
        return set()
    holders: dict[Normal, list[Tensor]] = defaultdict(list)
    for tensor, value in model.values.items():
        holders[value.form].append(tensor)
    bodies = (body for node in model.steps for body in node.bodies())
    results = {tensor for scope in (model.sizes.root, *bodies) for tensor in scope.outputs}
    ranks = {node: rank for rank, node in enumerate(model.steps)}
    found = set()
    for (form, assumption, _), nodes in relying.items():
        if assumption not in found and not results.isdisjoint(_past(holders[form], nodes, ranks)):
            found.add(assumption)
    return found


def _past(tensors: list[Tensor], relying: set[Node], ranks: dict[Node, int]) -> Iterator[Tensor]:
    """Yield what some values lead to by other ways than through the `relying` nodes."""
    last = max(ranks.get(tensor.producer, -1) for tensor in tensors if tensor.producer)
    own = (tensor for node in relying for tensor in node.outputs)
    covered = set(_onward(own, lambda node: ranks.get(node, -1) <= last))
    bare = (tensor for tensor in tensors if tensor not in covered)
    return _onward(bare, lambda node: node not in relying)


def _onward(starts: Iterable[Tensor], passes: Callable[[Node], bool]) -> Iterator[Tensor]:
    waiting, seen = list(starts), set[Node]()
    for tensor in waiting:
        yield tensor
        for node in tensor.readers if tensor.name else ():
            if node not in seen and node.standard_op not in MEASURING and passes(node):
                seen.add(node)
                waiting += node.outputs
