"""Computing each list of sizes in one step from the sizes that the model already has.

Sizes with equal terms are one value, so whatever took a longer way to them can go. No further
value gets measured, since that reader would keep a rule from fusing the value away.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from textir.analysis.sizes.algebra import Size, Term
from textir.analysis.sizes.facts import Facts
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.rewriting.rule import Rule, Site

#: From this opset on, Shape gives a part of the dims.
_SHAPE_SLICES = 15
#: How many Shape nodes are tried for one size, which keeps the cost linear.
_MAX_TRIED = 8


@dataclass
class _Sources:
    """Where the nodes of one graph, up to the current one, have each size."""

    shapes: dict[Term, list[Node]] = field(default_factory=lambda: defaultdict(list))
    #: The first list that holds only this size.
    alone: dict[Term, Tensor] = field(default_factory=dict)


class SharedSizes(Rule):
    """Makes a node a Shape of a value that is measured anyway, or else a Concat or a Gather."""

    reach = 0

    def __init__(self) -> None:
        self._sources: dict[Graph, _Sources] = {}

    def enter(self, site: Site) -> None:
        self._sources[site.scope] = _Sources()
        site.revisit(site.ahead)  # any node may have become the first to have a size

    def apply(self, node: Node, site: Site) -> bool:
        facts = site.driver.facts
        entries = _entries(node, facts)
        if entries is None:
            return False
        is_changed = self._shorten(node, entries, site)
        sources = self._sources[site.scope]
        if entries.shape == (1,):
            sources.alone.setdefault(entries.item(), node.outputs[0])
        for size in set(facts.shape(node.inputs[0]) or ()) if node.op == "Shape" else ():
            if isinstance(size, Size) and len(sources.shapes[size]) < _MAX_TRIED:
                sources.shapes[size].append(node)
        return is_changed

    def _shorten(self, node: Node, entries: Array, site: Site) -> bool:
        facts, sizes = site.driver.facts, entries.reshape(-1).tolist()
        free = [size for size in sizes if isinstance(size, Size)]
        shapes = [
            shape
            for sources in self._visible(site)
            for shape in min((sources.shapes[size] for size in free), key=len, default=[])
        ]
        for shape in shapes if entries.ndim else ():
            if (run := _run(sizes, shape.inputs[0], facts)) is not None:
                return _become(node, "Shape", shape.inputs[:], run)
        if node.op == "Shape":
            return _measure_operand(node, sizes, site)
        if len(sizes) > 1 and all(pieces := [self._alone(size, site) for size in free]):
            return node.op != "Concat" and _join(node, sizes, iter(filter(None, pieces)), site)
        for dims in (shape.outputs[0] for shape in shapes):
            if (places := _places(entries, dims, facts)) is not None:
                return node.inputs[0] is not dims and _pick(node, dims, places, site)
        return False

    def _visible(self, site: Site | None) -> Iterator[_Sources]:
        """Yield those of the outermost graph first."""
        if site is not None:
            yield from self._visible(site.outer)
            yield self._sources[site.scope]

    def _alone(self, size: Size, site: Site) -> Tensor | None:
        return next((s.alone[size] for s in self._visible(site) if size in s.alone), None)


def _entries(node: Node, facts: Facts) -> Array | None:
    """Return the entries of a plain node that gives a size or a list of sizes, not all fixed."""
    if len(node.outputs) != 1 or node.outputs[0] in facts.values:
        return None
    entries = facts.symbolic_value(node.outputs[0])
    if entries is None or entries.ndim > 1 or not node.standard_op or node.bodies():
        return None
    is_free = Size in map(type, entries.flat)
    return entries if is_free and facts.types[node.outputs[0]].elem_type == dtypes.INT64 else None


def _run(sizes: list[Term], value: Tensor, facts: Facts) -> dict[str, int] | None:
    """Return the attributes with which a Shape of the value gives these sizes."""
    dims = list(facts.shape(value) or ())
    if dims == sizes:
        return {}
    for start in range(len(dims) if facts.opset >= _SHAPE_SLICES else 0):
        if dims[start : start + len(sizes)] == sizes:
            return {"start": start, "end": start + len(sizes)}
    return None


def _measure_operand(node: Node, sizes: list[Term], site: Site) -> bool:
    """A value that is only measured need not be computed, if an operand of it has the sizes."""
    facts, found = site.driver.facts, None
    going, waiting = set[Node](), [node.inputs[0]]
    for value in waiting:
        if (run := _run(sizes, value, facts)) is None:
            continue
        found, maker = (value, run), facts.producer(value)
        if maker is None or maker in going or len(maker.outputs) > 1 or value in site.driver.pinned:
            continue
        if all(reader in going or reader.standard_op == "Shape" for reader in value.readers):
            going.add(maker)
            waiting += maker.inputs
    return found is not None and _become(node, "Shape", [found[0]], found[1])


def _join(node: Node, sizes: list[Term], pieces: Iterator[Tensor], site: Site) -> bool:
    """`pieces` has a list for each of the sizes that are not fixed."""
    inputs: list[Tensor] = []
    for is_free, run in groupby(sizes, lambda size: isinstance(size, Size)):
        if is_free:
            inputs += [next(pieces) for _ in run]
        else:
            inputs.append(site.integers(f"{node.outputs[0].name}_sizes", list(map(int, run))))
    return _become(node, "Concat", inputs, {"axis": 0})


def _places(entries: Array, shape: Tensor, facts: Facts) -> Array | None:
    """Return where a Shape's result has each entry, if it has them all."""
    given = facts.symbolic_value(shape)
    listed = [] if given is None else given.tolist()
    if not set(entries.flat) <= set(listed):
        return None
    return np.array([listed.index(size) for size in entries.flat], np.int64).reshape(entries.shape)


def _pick(node: Node, shape: Tensor, places: Array, site: Site) -> bool:
    axes = site.constant(f"{node.outputs[0].name}_axes", TensorData.from_array(places))
    return _become(node, "Gather", [shape, axes], {})


def _become(node: Node, op: str, inputs: list[Tensor], attrs: dict[str, int]) -> bool:
    if node.op == op and node.inputs[0] is inputs[0]:
        return False
    node.op, node.attrs, node.inputs, node.forms = op, attrs, inputs, None
    return True
