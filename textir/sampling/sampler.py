"""Making up a model's inputs, and running it until some fit."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from textir.analysis.boundary_values import find_boundary_values
from textir.analysis.describe import describe_type
from textir.errors import Error, quoted
from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType
from textir.runtime.run import Outputs, runnable
from textir.sampling.caches import computed_caches, resized
from textir.sampling.given import Feed, Given, describe_feed
from textir.sampling.masks import Masks, counted_masks
from textir.sampling.sizes import VARIED_PLANS, InputShapes, SizePlan
from textir.sampling.styles import ONE_SIDED, PLAIN, Habit, Style, any_style, draw

_MAX_ELEMENTS = 1 << 27
_MAX_AIMED_VALUES = 24
_PROMPT = SizePlan(3, 40, 1)
Result = TypeVar("Result")


class Sample(NamedTuple, Generic[Result]):
    """Inputs that the model took, with what running it gave."""

    plan: SizePlan
    feed: Feed
    result: Result


class Sampler:
    """Makes up what is not given. `twins` are the same inputs in an `other` model to be run.

    A `run` is any function of a feed; it returns a string to say why the model does not take that.
    """

    def __init__(
        self,
        graph: Graph,
        given: Given,
        twins: Mapping[Tensor, Tensor] | None = None,
        other: Graph | None = None,
    ) -> None:
        self._given, self._names = given, [tensor.name for tensor in graph.inputs]
        twins, inputs = twins or {}, true_inputs(graph)
        required = {t for t in inputs if not isinstance(t, Constant) or t.name in given.shapes}
        # A default stays where the other model could not be given anything else.
        made_up = [t for t in inputs if t in required or t in twins or t.name in given.fills]
        made_up = [tensor for tensor in made_up if tensor.name not in given.values]
        self._required = required | {t for t in twins if not isinstance(twins[t], Constant)}
        self._types = {t: _input_type(t, given.shapes.get(t.name)) for t in made_up}
        self._graph, self._twins = graph, twins
        #: What `fill_caches` has found, by the inputs' names.
        self.caches: Feed = {}
        self.aim_at({})
        #: How some inputs are filled in the plain style.
        self.habits: dict[Tensor, Habit] = {}
        counted = {*counted_masks(graph), *(counted_masks(other) if other else ())}
        #: The masks that are made up as all ones.
        self.full_masks = [
            t for t in made_up if t.name not in given and not counted.isdisjoint((t, twins.get(t)))
        ]
        #: If set, masks are only made up as a tokenizer gives them.
        self.masks: Masks | None = None
        self.sizes = InputShapes(graph, made_up, given, twins, other)
        self.are_all_given = not made_up
        #: In the order in which they are tried: those that fitted last come first.
        self.plans = [VARIED_PLANS[0]] if self.are_all_given else self.sizes.usual_plans()
        self._refused: tuple[Feed, str] | None = None

    def aim_at(self, rows: Mapping[Node, list[int]]) -> None:
        """Start anew, and also aim lookups at these entries of their tables."""
        twins, self._seeds = self._twins, count()
        self._boundaries = {
            t: find_boundary_values([t, twins[t]] if t in twins else [t], rows) for t in self._types
        }

    def fill_caches(self, run: Callable[[Feed], Outputs | str] | None = None) -> None:
        """From now on, make up a decoder's caches from what it returns for a prompt, if it does.

        Without a way to `run` the model, it is loaded for this.
        """
        if not (axes := {t.name: axis for t, axis in self.sizes.cache_axes().items()}):
            return
        prompts = Sampler(self._graph, Given())
        prompts.sizes.share_inference(self.sizes)
        with suppress(Error), ExitStack() as stack:
            run = run or stack.enter_context(runnable(self._graph)).run
            for plan in prompts.sizes.without_cache(_PROMPT):
                if not isinstance(outputs := run(feed := prompts.make(plan)), str):
                    self.caches = computed_caches(axes, feed, outputs)

    @property
    def failure(self) -> str:
        """The first feed that the model did not take, and why, as in "on x[2,7]: ..."."""
        if self._refused is None:
            return ""
        feed, reason = self._refused
        causes = filter(None, (self.sizes.mislabelled(feed), self.sizes.objection(feed) or reason))
        return f"on {describe_feed(feed)}: {'; '.join(causes)}"

    def make(self, plan: SizePlan, style: Style = PLAIN, seed: int | None = None) -> Feed:
        """Without a `seed`, the values are new at each call, and the same in each process."""
        seed = next(self._seeds) if seed is None else seed
        generator, feed = np.random.default_rng(seed), dict(self._given.values)
        for tensor, shape in self.sizes.shapes(plan).items():
            known, boundaries = self._types[tensor], self._boundaries[tensor]
            if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
                raise Error(
                    f"{quoted(tensor.name)} is too large to make up; give --inputs FILE.npz"
                )
            own = any_style(boundaries, generator) if style.apart else style
            if (fill := self._given.fills.get(tensor.name)) is not None:
                feed[tensor.name] = np.full([] if known.shape is None else shape, fill, fill.dtype)
            elif tensor.name in self.caches:
                feed[tensor.name] = resized(self.caches[tensor.name], shape, seed)
            elif tensor in self.full_masks:
                feed[tensor.name] = np.ones(shape, tensor.dtype)
            elif tensor in self.habits and style.plain:
                feed[tensor.name] = self.by_habit(tensor, self.habits[tensor], plan)
            elif tensor not in self._required and _keeps_default(tensor, style, generator):
                continue
            elif known.kind == "sequence_type":
                feed[tensor.name] = [
                    draw(known, shape, boundaries, own, generator) for _ in range(2 + seed % 3)
                ]
            elif known.kind == "optional_type" and seed % 3 == 1:
                feed[tensor.name] = None
            else:
                feed[tensor.name] = draw(known, shape, boundaries, own, generator)
        feed = {name: feed[name] for name in self._names if name in feed}
        return self.masks.padded(feed) if self.masks else feed

    def takes_habit(self, tensor: Tensor) -> bool:
        """Whether an input is made up as rows of integers."""
        known = self._types.get(tensor)
        is_rows = known is not None and known.kind == TENSOR and len(known.shape or ()) > 1
        is_wide = tensor.elem_type in (dtypes.INT32, dtypes.INT64)
        return is_rows and is_wide and tensor.name not in self._given

    def by_habit(self, tensor: Tensor, habit: Habit, plan: SizePlan) -> Array:
        shapes = self.sizes.shapes(plan)
        cached = max((shapes[t][axis] for t, axis in self.sizes.cache_axes().items()), default=0)
        return habit.values(shapes[tensor], cached).astype(tensor.dtype)

    def is_affordable(self, plan: SizePlan) -> bool:
        return sum(map(math.prod, self.sizes.shapes(plan).values())) <= _MAX_ELEMENTS

    def sample(
        self,
        run: Callable[[Feed], Result | str],
        wanted: int = 1,
        style: Style = PLAIN,
        preferred: Iterable[SizePlan] = (),
        patience: float = math.inf,
    ) -> list[Sample[Result]]:
        """Try one plan after another, `preferred` ones first, until `wanted` many have fitted.

        It gives up at a failure that took more seconds than it has `patience`.
        """
        found: list[Sample[Result]] = []
        plans = [style.sizes] if style.sizes else [*preferred, *self.plans]
        for plan in plans[: 1 if self.are_all_given else None]:
            started, feed = time.monotonic(), self.make(plan, style)
            if isinstance(result := run(feed), str):
                self._refused = self._refused or (feed, result)
                if time.monotonic() - started > patience:
                    break
            else:
                found.append(Sample(plan, feed, result))
            if len(found) == wanted:
                break
        fitting = {sample.plan for sample in found}
        self.plans.sort(key=lambda plan: plan not in fitting)
        return found

    def first(
        self, run: Callable[[Feed], Result | str], subject: str, preferred: Iterable[SizePlan] = ()
    ) -> Sample[Result]:
        """Return the first sample that fits. `subject` names the model, in case none does."""
        for sample in self.sample(run, preferred=preferred):
            return sample
        raise Error(f"{subject} does not run {self.failure}")

    def aimed_styles(self) -> Iterator[Style]:
        """Yield styles that go for the graph's boundary values, and then for rarer conditions."""
        boundaries = self._boundaries.values()
        most = max((len(found.values) for found in boundaries), default=0)
        yield from [Style(False, mixed=True)] * (2 if most else 0)
        for beside in (0, 1, -1):
            for index in range(min(most, _MAX_AIMED_VALUES)):
                yield Style(False, boundary=index, beside=beside)
        sizes = {size for found in boundaries for size in found.sizes}
        yield from (Style(sizes=plan) for plan in self.sizes.plans_around(sizes))
        yield from ONE_SIDED
        yield from [Style(False, apart=True)] * 40


def _keeps_default(tensor: Tensor, style: Style, generator: Any) -> bool:
    """Lists of integers are mostly shapes, with which little else would run."""
    if style.plain or style.apart:
        return style.plain or bool(generator.random() < 0.5)
    return tensor.elem_type == dtypes.INT64 and bool(tensor.shape) and style.boundary is None


def _input_type(tensor: Tensor, shape: tuple[int, ...] | None) -> ValueType:
    known = tensor.value_type
    kinds = (TENSOR, "sequence_type", "optional_type")
    if known is None or known.kind not in kinds or known.elem_type not in dtypes.ELEMENT_TYPES:
        raise Error(
            f"cannot make up the input {quoted(tensor.name)}, which is {describe_type(known)}"
        )
    return known if shape is None else known.with_shape(shape)
