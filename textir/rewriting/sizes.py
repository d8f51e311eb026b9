"""Reading each size where the model first measures it, so that longer ways to it can go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from textir.analysis.sizes.facts import Facts
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.rewriting.rule import Rule, Site

#: From this opset on, Shape gives a part of the dims.
SHAPE_SLICES = 15
#: How many Shape nodes are tried for one size, which keeps the cost linear.
_MAX_TRIED = 8


class FirstMeasure(Rule):
    """Computes sizes in one node from the first Shape that has them all.

    No further value gets measured, since a reader would keep a rule from fusing it away.
    """

    reach = 0

    def __init__(self) -> None:
        self._shapes: dict[Graph, dict[str, list[Node]]] = {}

    def enter(self, site: Site) -> None:
        self._shapes[site.scope] = defaultdict(list)
        # Any earlier node may have become the first.
        site.revisit(node for node in site.ahead if _sizes(node, site.driver.facts) is not None)

    def apply(self, node: Node, site: Site) -> bool:
        entries = _sizes(node, site.driver.facts)
        if entries is None:
            return False
        is_changed = self._shorten(node, entries, site)
        if node.op == "Shape":
            known = self._shapes[site.scope]
            for size in dict.fromkeys(_measured(node, site.driver.facts)):
                if isinstance(size, str) and len(known[size]) < _MAX_TRIED:
                    known[size].append(node)
        return is_changed

    def _shorten(self, node: Node, entries: Array, site: Site) -> bool:
        facts, sizes = site.driver.facts, entries.reshape(-1).tolist()
        for first in self._earlier(sizes, site):
            run = _run(sizes, first.inputs[0], facts) if entries.ndim else None
            if run is not None:
                return _become(node, "Shape", first.inputs[:], run)
            given = facts.symbolic_value(first.outputs[0])
            if given is not None and set(sizes) <= set(listed := given.tolist()):
                if node.op == "Gather" and node.inputs[0] is first.outputs[0]:
                    return False
                places = np.array([listed.index(size) for size in sizes], np.int64)
                data = TensorData.from_array(places.reshape(entries.shape))
                axes = site.constant(f"{node.outputs[0].name}_axes", data)
                return _become(node, "Gather", [first.outputs[0], axes], {})
        return node.op == "Shape" and _measure_operand(node, sizes, site)

    def _earlier(self, sizes: list[Any], site: Site | None) -> Iterator[Node]:
        """Yield the Shape nodes that may have these sizes, those of outer graphs first."""
        if site is not None:
            yield from self._earlier(sizes, site.outer)
            known = self._shapes[site.scope]
            having = (known.get(size, []) for size in sizes if isinstance(size, str))
            yield from min(having, key=len, default=[])


def _sizes(node: Node, facts: Facts) -> Array | None:
    """Return the entries of a plain node that gives a size or a list of sizes, not all fixed."""
    if len(node.outputs) != 1 or node.outputs[0] in facts.values:
        return None
    entries = facts.symbolic_value(node.outputs[0])
    if entries is None or entries.ndim > 1 or not node.standard_op or node.bodies():
        return None
    return entries if facts.types[node.outputs[0]].elem_type == dtypes.INT64 else None


def _measured(node: Node, facts: Facts) -> Sequence[Any]:
    return facts.shape(node.inputs[0]) or ()


def _run(sizes: list[Any], value: Tensor, facts: Facts) -> dict[str, int] | None:
    """Return the attributes with which a Shape of the value gives these sizes."""
    dims = list(facts.shape(value) or ())
    if dims == sizes:
        return {} if dims else None
    for start in range(len(dims) if facts.opset >= SHAPE_SLICES else 0):
        if dims[start : start + len(sizes)] == sizes:
            return {"start": start, "end": start + len(sizes)}
    return None


def _measure_operand(node: Node, sizes: list[Any], site: Site) -> bool:
    """A value that is only measured need not be computed, if an operand of it has the sizes."""
    facts, value = site.driver.facts, node.inputs[0]
    maker = facts.producer(value)
    if maker is None or len(maker.outputs) > 1 or value in site.driver.pinned:
        return False
    if any(reader.standard_op != "Shape" for reader in value.readers):
        return False
    for operand in maker.inputs:
        if (run := _run(sizes, operand, facts)) is not None:
            return _become(node, "Shape", [operand], run)
    return False


def _become(node: Node, op: str, inputs: list[Tensor], attrs: dict[str, int]) -> bool:
    if node.op == op and node.inputs[0] is inputs[0]:
        return False
    node.op, node.attrs, node.inputs, node.forms = op, attrs, inputs, None
    return True
