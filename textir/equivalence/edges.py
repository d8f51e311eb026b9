"""The values and sizes at which the two sides of a place are most likely to part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from textir.analysis.boundary_values import find_boundary_values, small_constant
from textir.analysis.dependence import Dependence, Level
from textir.equivalence.cases import exact_limit, is_count
from textir.equivalence.parts import Operands
from textir.equivalence.places import PlaceModels
from textir.ir import dtypes
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType
from textir.ir.walk import with_nested
from textir.operators.constants import stored_value
from textir.operators.traits import LOOKUPS, Role, operands
from textir.sampling.arrays import is_float, is_mask
from textir.sampling.styles import BROAD, ONE_SIDED, Style, any_style, draw

#: Where formulas that look equal part.
EDGES = (Style(False, edge="zeros"), Style(False, edge="halves"), Style(False, 1e-6, edge="tiny"))
_MARKS, _MIXTURES = 12, 8
#: The ordinary trials go beyond the first, and none could go beyond the second.
_SHORTEST, _LONGEST = 7, 1 << 17
#: A length of n + 2 has the position n + 1.
_BEYOND = 2
_FEW = 8


def _is_free(tensor: Tensor, value: Any, model: Dependence) -> bool:
    """Whether other floats may stand here. They Not for a mask, a count, or what the user gave."""
    if not (is_float(value) and value.size and tensor in model.made_up):
        return False
    is_flag = value.size > _FEW and np.isin(value, (0, 1)).all()
    is_data = model(tensor) == Level.DATA and not is_count(tensor, model)
    return is_data and not (is_flag or is_mask(value).any())


def edge_samples(
    place: PlaceModels, real: Operands, model: Dependence
) -> Iterator[tuple[Style, Operands]]:
    """Yield what a place once got, with other floats of the same shapes."""
    free = {t: value for t, value in real.items() if _is_free(t, value, model)}
    marks = replace(find_boundary_values(list(place.lone_inputs()), {}), limit=None)
    aimed = [
        Style(False, boundary=index, beside=beside)
        for index in range(min(len(marks.values), _MARKS))
        for beside in (0, 1, -1)
    ]
    aimed += [Style(False, mixed=True)] * (2 if aimed else 0)
    apart = [Style(False, apart=True)] * (_MIXTURES if len(free) > 1 else 0)
    for seed, style in enumerate((*BROAD, *EDGES, *aimed, *ONE_SIDED, *apart) if free else ()):
        generator, drawn = np.random.default_rng(seed), dict[Any, Any]()
        for value in free.values():
            own = any_style(marks, generator) if style.apart else style
            known = ValueType(dtypes.element_code(value.dtype), value.shape)
            drawn[_content(value)] = draw(known, list(value.shape), marks, own, generator)
        yield style, {**real, **{t: drawn[_content(value)] for t, value in free.items()}}


def _content(value: Any) -> Any:
    """Two inputs that are equal in the model stay so."""
    return value.shape, hash(value.tobytes())


def _limits(node: Node, counts: bool) -> Iterator[float]:
    """Floats, types and tables bear on sizes only in a place that `counts`."""
    for tensor in node.inputs:
        value = small_constant(tensor)
        if value is not None and value.size <= _FEW and value.dtype.kind in "iu" + "f" * counts:
            yield from abs(value.astype(np.float64)).reshape(-1).tolist()
    for name, value in node.attrs.items():
        if name != "to" and isinstance(value, int | list):
            numbers = value[:_FEW] if isinstance(value, list) else [value]
            yield from (abs(number) for number in numbers if isinstance(number, int))
    if counts:
        yield exact_limit(node) or 0
        tables = operands(node, Role.DATA) if node.standard_op in {*LOOKUPS, "Slice"} else []
        for data in filter(None, map(stored_value, tables)):
            yield from (size - _BEYOND for size in data.dims)


def long_sizes(place: PlaceModels, models: tuple[Dependence, Dependence]) -> set[int]:
    """Return a size beyond each constant and type limit in a place, and each table's length."""
    counts = any(
        is_count(tensor, model)
        for nodes, model in zip(place.nodes, models, strict=True)
        for node in with_nested(nodes)
        for tensor in (*node.inputs, *node.outputs)
    )
    limits = (limit for node in place.all_nodes for limit in _limits(node, counts))
    return {int(limit) + _BEYOND for limit in limits if _SHORTEST <= limit <= _LONGEST}


def longest_stride(nodes: list[Node]) -> int:
    """What a node does at an edge depends on the rest that its stride leaves of a size."""
    strides = (node.attrs.get("strides") for node in nodes if not node.domain)
    return max((max(each) for each in strides if each), default=1)
