"""The sizes of made-up inputs. Callers pick among plans, which only `InputShapes` makes shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.sizes.algebra import (
    Size,
    Term,
    at_least,
    is_variable,
    size_of_atom,
    substitute,
    variables,
)
from textir.analysis.sizes.demand_words import describe_demand
from textir.analysis.sizes.demands import AT_LEAST, EQUAL, Demand
from textir.analysis.sizes.input_demands import InputDemands, dim_key
from textir.analysis.sizes.solving import Sizes, breaking_sizes, fitting_sizes, is_met
from textir.diagnostics import Diagnostic
from textir.errors import clip, quoted
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, is_size
from textir.sampling.given import Feed, Given


class SizePlan(NamedTuple):
    """The size of a leading free dim, of the first other one, and the step to each further one.

    They are wishes: a dim gets the nearest size that the model's demands allow.
    """

    batch: int
    first: int
    step: int = 0
    #: Only an input's last dim is long; the others are the batch, as in a recurrent state.
    last_only: bool = False
    #: Which free dim has `single_size` instead, in the order of the inputs.
    single: int | None = None
    single_size: int = 1
    #: Of an input that declares none.
    rank: int = 1
    #: The least that strides and windows leave of a dim. A single position would hide most faults.
    inner: int = 1
    #: The subgraphs whose demands count too, such as "then_branch", before those of the others.
    branch: str = ""
    #: The sizes of some variables, whatever the demands are.
    exact: tuple[tuple[Any, int], ...] = ()
    #: Whether the demands of the model that it is compared with do not count.
    alone: bool = False


VARIED_PLANS = (
    SizePlan(2, 7, 2, inner=2),
    SizePlan(3, 16, 4, inner=2),
    SizePlan(1, 33, 2, inner=3),
)
#: For models that take a whole window of samples.
LONG_PLANS = (SizePlan(2, 256, last_only=True), SizePlan(2, 512, last_only=True))
#: For demands that inference does not see: equal dims, round sizes, or a window.
_BLIND_PLANS = (SizePlan(2, 8), SizePlan(1, 64), SizePlan(1, 224), *LONG_PLANS)
MAX_AIMED_SIZE, _MAX_LENGTH, _MAX_SIDE = 4096, 8192, 256
_MAX_AIMED_SIZES, _MAX_SINGLE_DIMS, _MAX_STRIDE, _MAX_COMPARED = 8, 4, 8, 16


def customary_plans(graph: Graph) -> list[SizePlan]:
    """Return a batch of one at the length or picture size that costs are usually stated for."""
    has_pictures = any(len(tensor.shape or ()) == 4 for tensor in true_inputs(graph)[:1])
    return [SizePlan(1, 224 if has_pictures else 128), SizePlan(1, 512, last_only=True)]


class _Rival(NamedTuple):
    """Another model, and its variables and demands in terms of this one's sizes."""

    model: InputDemands
    meanings: dict[Any, Term]
    usual: list[Demand]


class InputShapes:
    """Gives shapes to the `made_up` inputs. `twins` are the same inputs in an `other` model.

    The other's demands are met too, as far as this one's allow.
    """

    def __init__(
        self,
        graph: Graph,
        made_up: Iterable[Tensor],
        given: Given,
        twins: Mapping[Tensor, Tensor],
        other: Graph | None = None,
    ) -> None:
        self._graph, self._given, self._twins, self._other = graph, given, twins, other
        self._solved: dict[SizePlan, dict[Tensor, list[int]]] = {}
        self._declared = {t: given.shapes.get(t.name, t.shape) for t in made_up}
        self._fixed: dict[Any, int] = dict(given.sizes)
        for tensor in true_inputs(graph):
            like = given.values.get(tensor.name)
            like = twins.get(tensor) if like is None else like
            sizes = given.shapes.get(tensor.name) or getattr(like, "shape", None) or ()
            for axis, (dim, size) in enumerate(zip(tensor.shape or (), sizes, strict=False)):
                if is_size(size) and not is_size(dim):
                    self._fixed[dim_key(tensor, axis)] = size

    @cached_property
    def _model(self) -> InputDemands:
        return InputDemands.of(self._graph)

    def share_inference(self, other: InputShapes) -> None:
        """Take over what has been inferred of the same model."""
        self._model = other._model

    @cached_property
    def _rival(self) -> _Rival | None:
        if self._other is None or not self._has_choice:
            return None
        model, meanings = InputDemands.of(self._other), dict[Any, Term]()
        for tensor, twin in self._twins.items():
            for axis, dim in enumerate(self._model.facts.shape(tensor) or ()):
                size: Any = dim
                if is_variable(theirs := model.dims.get((twin, axis), 0)):
                    meanings.setdefault(theirs, size)
        usual = [d.at(meanings) for d in model.usual if d.variables <= meanings.keys()]
        return _Rival(model, meanings, usual)

    @cached_property
    def _has_choice(self) -> bool:
        return any(map(self._free_axes, self._declared))

    def usual_plans(self) -> list[SizePlan]:
        """Return the plans to try, in turn."""
        bodies = {each.body: None for each in self._model.placed} if self._has_choice else {}
        within = [plan._replace(branch=name) for plan in VARIED_PLANS for name in bodies if name]
        within = [p for p in within if self.shapes(p) != self.shapes(p._replace(branch=""))]
        return [*map(self._accommodating, VARIED_PLANS), *within, *_BLIND_PLANS]

    def _suits_other(self, plan: SizePlan) -> bool:
        if not self._rival or set(self._rival.usual) <= set(self._model.usual):
            return True
        return self.shapes(plan) == self.shapes(plan._replace(alone=True))

    def _accommodating(self, plan: SizePlan) -> SizePlan:
        """For the other model's sake, the batch gives way first: one token would show little."""
        choices = (plan, plan._replace(batch=1))
        return next(filter(self._suits_other, choices), plan)

    def shapes(self, plan: SizePlan) -> dict[Tensor, list[int]]:
        if plan not in self._solved:
            shapes = self._wished(plan)
            if self._has_choice:
                demands, preferred, fixed = self._problem(plan, shapes)
                demands += self._rival.usual if self._rival and not plan.alone else ()
                sizes = fitting_sizes(
                    demands + self._roomy(plan), preferred, fixed | dict(plan.exact)
                )
                for (tensor, axis), dim in self._model.dims.items():
                    size = substitute(dim, sizes)
                    if tensor in shapes and axis in self._free_axes(tensor):
                        shapes[tensor][axis] = max(size, 0) if isinstance(size, int) else 1
            self._solved[plan] = shapes
        return self._solved[plan]

    def _problem(
        self, plan: SizePlan, wished: Mapping[Tensor, list[int]]
    ) -> tuple[list[Demand], Sizes, Sizes]:
        """Return the demands, the most important first, and the preferred and the fixed sizes."""
        model, demands = self._model, list[Demand]()
        preferred, fixed = dict.fromkeys(model.variables, plan.first), Sizes()
        for (tensor, axis), dim in reversed(model.dims.items()):
            shape = wished.get(tensor) or tensor.shape or ()
            size = self._fixed.get(dim_key(tensor, axis), shape[axis] if axis < len(shape) else 1)
            is_open = tensor in wished and axis in self._free_axes(tensor)
            if is_variable(dim) and isinstance(size, int) and size >= 0:
                (preferred if is_open else fixed)[min(dim.variables)] = size
            elif is_open:
                demands.append(Demand(AT_LEAST, dim, 1))
            elif isinstance(size, int) and size >= 0:
                demands.append(Demand(EQUAL, dim, size))
        demands = [*dict.fromkeys(demands), *model.usual]
        if plan.branch:
            within = sorted(model.placed, key=lambda each: each.body != plan.branch)
            demands += [each.demand for each in within if each.body]
        return demands, preferred, fixed

    def _roomy(self, plan: SizePlan) -> list[Demand]:
        """Return the wishes for shrunk inner dims that a small picture or a short sound meets."""
        model = self._model
        shrunk = [
            dim
            for dim in model.inner_dims
            if not any(at_least(dim, size_of_atom(variable)) for variable in dim.variables)
        ]
        places = {model.variables[variable] for dim in shrunk for variable in dim.variables}
        sides = [tensor for tensor, axis in places if axis]
        is_flat = len(sides) == len(set(sides))
        largest = dict.fromkeys(model.variables, _MAX_LENGTH if is_flat else _MAX_SIDE)
        wishes = [Demand(AT_LEAST, dim, plan.inner) for dim in shrunk if plan.inner > 1]
        return [wish for wish in wishes if is_met(wish, largest)]

    def objection(self, feed: Feed) -> str:
        """Say the simplest demand that the sizes of a feed do not meet, if any, and its node."""
        sizes = self._sizes_in(feed)
        for each in sorted(self._model.placed, key=lambda each: len(each.demand.variables)):
            demand = each.demand
            if each.is_certain and demand.variables <= sizes.keys() and not is_met(demand, sizes):
                return Diagnostic("shape", describe_demand(demand, self._model), each.node)
        return ""

    def mislabelled(self, feed: Feed) -> str:
        """Say which input of a feed has another size than its dim's name stands for, if any."""
        sizes = self._sizes_in(feed)
        for (tensor, axis), dim in self._model.dims.items():
            size, meant = _size_at(feed, tensor, axis), substitute(dim, sizes)
            if size is not None and isinstance(meant, int) and size != meant:
                return f"dim {axis} of {quoted(tensor.name)} is {size}, but {clip(dim)} is {meant}"
        return ""

    def _sizes_in(self, feed: Feed) -> Sizes:
        found = {v: _size_at(feed, *place) for v, place in self._model.variables.items()}
        return {variable: size for variable, size in found.items() if size is not None}

    def plans_apart(
        self, pairs: Iterable[tuple[Tensor, Tensor]]
    ) -> tuple[list[SizePlan], list[SizePlan]]:
        """Return plans of this model on which the other may fail or differ, and the other's own.

        `pairs` are values of both models that should be equal, and so should have equal sizes.
        """
        if not self._rival:
            return [], []
        (model, meanings, usual), plan = self._rival, VARIED_PLANS[0]._replace(alone=True)
        ours, preferred, fixed = self._problem(plan, self._wished(plan))

        def breaking(broken: list[Demand], kept: list[Demand]) -> list[SizePlan]:
            own = [demand for demand in broken if demand not in kept][:_MAX_COMPARED]
            found = (breaking_sizes(d, kept, preferred, fixed, MAX_AIMED_SIZE) for d in own)
            return [*{plan._replace(exact=tuple(s.items())): None for s in found if s}]

        labels = [demand for demand in ours if demand not in self._model.usual]
        usually = fitting_sizes(ours + self._roomy(plan), preferred, fixed)
        alike = dict.fromkeys(
            Demand(EQUAL, size, substitute(twin, meanings))
            for old, new in pairs
            for size, twin in zip(_sizes_of(old, self._model), _sizes_of(new, model), strict=False)
            if self._model.decides(size) and variables(twin) <= meanings.keys()
        )
        unseen = [each for each in alike if each.left != each.right and is_met(each, usually)]
        ours_only = dict.fromkeys(breaking(usual, ours) + breaking(unseen, ours))
        return list(ours_only), breaking(self._model.certain, labels + usual)

    def avoided_plans(self) -> list[SizePlan]:
        """Return the usual plans as they were before the other model's demands changed them."""
        return [p._replace(alone=True) for p in VARIED_PLANS if not self._suits_other(p)]

    def _wished(self, plan: SizePlan) -> dict[Tensor, list[int]]:
        chosen, found, others = dict(self._fixed), {}, 0
        for tensor, declared in self._declared.items():
            dims, shape = (None,) * plan.rank if declared is None else declared, []
            for axis, dim in enumerate(dims):
                key = dim_key(tensor, axis)
                if not is_size(dim) and key not in chosen:
                    long = axis == len(dims) - 1 or (axis and not plan.last_only)
                    chosen[key] = plan.first + others * plan.step if long else plan.batch
                    others += bool(axis)
                    if len(chosen) - len(self._fixed) - 1 == plan.single:
                        chosen[key] = plan.single_size
                shape.append(dim if isinstance(dim, int) and dim >= 0 else chosen[key])
            found[tensor] = shape
        return found

    def _free_axes(self, tensor: Tensor, rank: int = 0) -> list[int]:
        """`rank` is for an input that declares none."""
        shape = self._given.shapes.get(tensor.name, tensor.shape)
        dims = enumerate((None,) * rank if shape is None else shape)
        return [at for at, d in dims if not is_size(d) and dim_key(tensor, at) not in self._fixed]

    def is_free(self, tensor: Tensor) -> bool:
        """Whether the input's shape can be another than those tried."""
        is_container = tensor.value_type is not None and tensor.value_type.kind != TENSOR
        return is_container or bool(self._free_axes(tensor, rank=1))

    def longest(self, feed: Feed) -> int:
        """Return the largest size of a free dim in a feed, or 0 if there is none."""
        arrays = {t: v for t in self._declared if isinstance(v := feed.get(t.name), np.ndarray)}
        sizes = (v.shape[axis] for t, v in arrays.items() for axis in self._free_axes(t, v.ndim))
        return max(sizes, default=0)

    def counts(self, feed: Feed, tensors: Iterable[Tensor]) -> Iterator[int]:
        """Yield how many elements these values have on a feed, as far as inference tells."""
        sizes = self._sizes_in(feed)
        for tensor in tensors:
            dims: Any = self._model.facts.shape(tensor) or ()
            yield math.prod(n for dim in dims if isinstance(n := substitute(dim, sizes), int))

    @cached_property
    def _free_dims(self) -> int:
        return len({dim_key(t, axis) for t in self._declared for axis in self._free_axes(t)})

    def plans_with_one_long(self, size: int) -> Iterator[SizePlan]:
        """Yield plans in which each free dim in turn has this size, while the others are small."""
        for at in range(min(self._free_dims, _MAX_SINGLE_DIMS)):
            yield SizePlan(1, 2, single=at, single_size=size)

    def degenerate_plans(self, plan: SizePlan) -> Iterator[SizePlan]:
        """Yield plans with other ranks, all free dims 1 or one at a time, and an empty cache."""
        if None in self._declared.values():
            yield from (SizePlan(3, 4, 1, rank=rank) for rank in (2, 3, 4))
        if self._free_dims:
            yield SizePlan(1, 1)
        if self._free_dims > 1:
            singles = range(min(self._free_dims, _MAX_SINGLE_DIMS))
            yield from (plan._replace(single=at, inner=1) for at in singles)
            yield from self.without_cache(plan)

    def without_cache(self, plan: SizePlan) -> Iterator[SizePlan]:
        """As in the first step of generating a text."""
        fixed = self._problem(plan, self._wished(plan))[2]
        if empty := [(dim, 0) for dim in self._model.cache_lengths() if dim not in fixed]:
            yield plan._replace(exact=tuple(empty))

    def cache_axes(self) -> dict[Tensor, int]:
        """Return the made-up inputs that hold what was computed for earlier tokens."""
        if not (self._has_choice and (lengths := self._model.cache_lengths())):
            return {}
        places = (place for place, dim in self._model.dims.items() if str(dim) in lengths)
        return {tensor: axis for tensor, axis in places if tensor in self._declared}

    def plans_within_stride(self, plan: SizePlan, stride: int) -> Iterator[SizePlan]:
        """Yield plans whose sizes leave each other remainder."""
        if any(map(self.is_free, self._declared)):
            sizes = (
                shape[axis]
                for t, shape in self.shapes(plan).items()
                for axis in self._free_axes(t)
                if axis
            )
            first = max(plan.first, next(sizes, 0))  # the plan's own may have been too small
            for more in range(1, min(stride, _MAX_STRIDE)):
                yield plan._replace(batch=plan.batch + more, first=first + more)

    def plans_around(self, sizes: set[int]) -> Iterator[SizePlan]:
        """Yield plans at these sizes, which the model tests for, and just beyond them."""
        if any(map(self.is_free, self._declared)):
            for size in sorted(s for s in sizes | {1} if 0 < s <= MAX_AIMED_SIZE)[
                :_MAX_AIMED_SIZES
            ]:
                for near in (size, size + 1):
                    yield from (SizePlan(1, near), SizePlan(near, 7))


def _size_at(feed: Feed, tensor: Tensor, axis: int) -> int | None:
    value = feed.get(tensor.name)
    return value.shape[axis] if isinstance(value, np.ndarray) and axis < value.ndim else None


def _sizes_of(tensor: Tensor, model: InputDemands) -> list[Term]:
    """Return a value's dims, and the sizes that it holds."""
    entries = model.facts.symbolic_value(tensor)
    sizes: list[Any] = [
        *(model.facts.shape(tensor) or ()),
        *(() if entries is None else entries.flat),
    ]
    return sizes if all(isinstance(size, int | Size) for size in sizes) else []
