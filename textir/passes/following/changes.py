"""Which sizes of the inputs change, and which of them is the batch."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.sizes.algebra import Size, Term, is_variable, named, substitute
from textir.analysis.sizes.demands import AT_LEAST, EQUAL, Demand
from textir.analysis.sizes.input_demands import InputDemands
from textir.analysis.sizes.reading import is_name
from textir.analysis.sizes.signature import Signature
from textir.analysis.sizes.solving import fitting_sizes, is_met
from textir.errors import Error, clip, listing
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Dim, Shape, is_size
from textir.sampling.given import Feed

BATCH_NAME = re.compile(r"[NnBb]|bs|.*batch.*", re.IGNORECASE)
_LENGTH_NAME = re.compile(r"seq|len|time|frame|step|token", re.IGNORECASE)
#: An input's name, and one of its axes.
NamedAxis = tuple[str, int]
#: Each changed dim is probed at its own multiple of the old size.
_BATCH_RATIO, _RATIOS = 7, (2, 3, 5, 11, 13, 17)
#: Stands for a dim that was free all along, when nothing is run to find a size that works.
_ANY_SIZE = 32


class ChangedDim(NamedTuple):
    """A size that the model may hold. `pinned` is its new size, if that is a number."""

    name: str
    old: int  # 0 for a dim that is already free, until a run shows what the model takes
    axes: tuple[NamedAxis, ...]
    is_batch: bool
    pinned: int | None

    @property
    def variable(self) -> Size:
        return named(self.name)


class InputChange:
    """The inputs' shapes with a variable for each dim that changes or is free, and their sizes."""

    def __init__(
        self, inputs: list[Tensor], dims: list[ChangedDim], signature: Signature, sample: Feed
    ) -> None:
        self.dims, self.batch = dims, next((dim for dim in dims if dim.is_batch), None)
        self.lengths = [dim for dim in dims if not dim.is_batch]
        self.shapes: dict[Tensor, list[Term]] = {}
        #: The dims that the graph wants to be a size of the others, as a mask's length is.
        self.tied: dict[Any, Term] = {}
        self.labels: dict[Dim, Size] = dict(signature.sizes.items())
        self.old_sizes: dict[Any, int] = {dim.variable: dim.old for dim in dims}
        changed = {place: dim.variable for dim in dims for place in dim.axes}
        for tensor in inputs:
            if tensor.value_type and tensor.value_type.kind == TENSOR and tensor.shape is not None:
                self.shapes[tensor] = shape = list(tensor.shape)
                for axis, dim in enumerate(shape):
                    if not is_size(dim):
                        own = named(f"{tensor.name}_{axis}")
                        shape[axis] = self.labels.get(dim, own) if is_name(dim) else own
                    shape[axis] = size = changed.get((tensor.name, axis), shape[axis])
                    if is_variable(size):
                        given = np.shape(sample.get(tensor.name, 0))
                        self.old_sizes.setdefault(size, given[axis] if given else _ANY_SIZE)
        self.pinned: dict[Any, int] = {
            d.variable: d.pinned for d in self.lengths if d.pinned is not None
        }
        grown = {d.variable: d.old * _RATIOS[i % len(_RATIOS)] for i, d in enumerate(self.lengths)}
        grown |= {dim.variable: dim.old * _BATCH_RATIO for dim in dims if dim.is_batch}
        shrunk = {dim.variable: dim.old // 2 for dim in self.lengths if dim.old > 1}
        #: Other sizes, at which the model should work. Lengths may have to stay within a table.
        self.probes = [self.old_sizes | grown | more | self.pinned for more in ({}, shrunk)]

    def tie(self, variable: Term, size: Term) -> None:
        """Put a size in the place of an input's dim."""
        value = {variable: size}
        self.tied = {v: substitute(s, value) for v, s in self.tied.items()} | value
        self.shapes = {t: [substitute(d, value) for d in s] for t, s in self.shapes.items()}
        self.lengths = [dim for dim in self.lengths if dim.variable != variable]

    def describe_pinned(self, among: Collection[str]) -> str:
        sizes = [f"{clip(name)} = {size}" for name, size in self.pinned.items() if name in among]
        return f", at {', '.join(sizes)}" if sizes else ""


def changed_dims(
    shapes: Mapping[Tensor, Shape], lengths: Collection[str], suspected: Collection[NamedAxis]
) -> list[ChangedDim]:
    """Return the fixed sizes that new `shapes` change, and the free dims that are `suspected`."""
    groups = _axes_by_change(shapes, suspected)
    names: dict[tuple[Dim, int, object], str] = {}
    for key, axes in groups.items():
        is_named = is_name(key[0]) and key[0] not in names.values()
        names[key] = str(key[0]) if is_named else "{}_{}".format(*axes[0])
    if unknown := set(lengths) - set(names.values()):
        raise Error(f"{listing(sorted(unknown))} is not among the dims that are freed")
    others = [key for key in groups if names[key] not in lengths]
    batches = [key for key in others if BATCH_NAME.fullmatch(names[key])] or [
        key
        for key in others
        if any(axis == 0 for _, axis in groups[key]) and not _names_length(key[0], groups[key])
    ]
    for key in [key for key in batches[1:] if key[1] == batches[0][1]]:
        groups[batches[0]] += groups.pop(key)  # as in `dims a=[-1,8] b=[-1,8]`
    return [
        ChangedDim(names[key], old, tuple(axes), key in batches[:1], pin)
        for key, axes in groups.items()
        for new, old, _ in [key]
        for pin in [new if isinstance(new, int) else None]
    ]


def _names_length(dim: Dim, axes: list[NamedAxis]) -> bool:
    """The name that -1 makes says what the input is, and nothing of its axis."""
    is_chosen = isinstance(dim, str) and dim.rstrip("_") != "{}_{}".format(*axes[0])
    return is_chosen and bool(_LENGTH_NAME.search(str(dim)))


def _axes_by_change(
    shapes: Mapping[Tensor, Shape], suspected: Collection[NamedAxis]
) -> dict[tuple[Dim, int, object], list[NamedAxis]]:
    """Group the axes that go from one old size to one new dim."""
    fixed, free = {}, {}
    for tensor, shape in shapes.items():
        for axis, (old, new) in enumerate(zip(tensor.shape or (), shape, strict=False)):
            if not is_size(old):
                free[tensor.name, axis] = old, new
            elif old and old != new:
                fixed[tensor.name, axis] = old, new
    groups: dict[tuple[Dim, int, object], list[NamedAxis]] = {}
    for place, (old, new) in fixed.items():
        # A batch and a length may go to one number, and still differ.
        apart: object = place[1] == 0 if isinstance(new, int) else not is_name(new) and place
        groups.setdefault((new, old, apart), []).append(place)
    by_name = {key[0]: axes for key, axes in groups.items() if is_name(key[0])}
    for place, (old, new) in free.items():
        if new in by_name:  # it must be tried at the same sizes
            by_name[new].append(place)
        elif place in suspected:
            apart = old if isinstance(old, str) and old not in ("", "?") else place
            groups.setdefault((new, 0, apart), []).append(place)
    return groups


def with_held_sizes(graph: Graph, dims: list[ChangedDim]) -> list[ChangedDim]:
    """Return those of some free dims that the graph holds to one size. A batch is 1 otherwise."""
    found = InputDemands.of(graph)
    demands = [demand for demand in found.certain if demand.kind is not AT_LEAST]
    for output in graph.outputs:
        for label, size in zip(output.shape or (), found.facts.shape(output) or (), strict=False):
            if isinstance(size, int) and (named_size := found.facts.signature.sizes.get(label)):
                demands.append(Demand(EQUAL, named_size, size))
    places = {(tensor.name, axis): v for v, (tensor, axis) in found.variables.items()}
    by_variable = {places[axis]: dim for dim in dims for axis in dim.axes if axis in places}
    preferred = {variable: 1 for variable, dim in by_variable.items() if dim.is_batch}
    preferred |= {variable: _ANY_SIZE for variable in found.variables if variable not in preferred}
    sizes, held = fitting_sizes(demands, preferred, {}), {}
    for variable, dim in by_variable.items():
        doubled = fitting_sizes(demands, sizes, {variable: 2 * sizes[variable]})
        if dim.is_batch or not all(is_met(demand, doubled) for demand in demands):
            held[dim.name] = dim._replace(old=sizes[variable])
    return list(held.values())
