"""Making a model return its inner values, those of its subgraphs too."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from textir.ir import dtypes
from textir.ir.copying import Copier
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.ir.transaction import transaction
from textir.ir.value_type import TENSOR, ValueType
from textir.ir.walk import bulk_allocation, defined, nested
from textir.runtime.run import RUN_SECONDS, Runnable, runnable
from textir.runtime.steps import StepFailure
from textir.sampling.given import Feed
from textir.sampling.stepping import SteppedRun, Steps
from textir.sampling.wiring import NOT_REACHED, PeakWiring, Wiring, runs_in

#: The largest finite magnitude of each value that can be watched, or `NOT_REACHED`.
Peaks = dict[Tensor, float]
#: Runs a model for some of its outputs, within so many seconds, and returns a way to load each.
_Run = Callable[[Feed, set[Tensor], float], Callable[[Tensor], Any] | str]


@dataclass
class Values(Mapping[Tensor, Any]):
    """Those of one run. A subgraph's comes flat, with its runs joined: empty if it had none."""

    _load: Callable[[Tensor], Any]
    _ends: dict[Tensor, Tensor]
    _types: dict[Tensor, int]

    def __getitem__(self, tensor: Tensor) -> Any:
        runs = self.runs(tensor)
        if (code := self._types.get(tensor)) is None:
            return runs[0]
        flat = [run.reshape(-1) for run in runs]
        return np.concatenate(flat) if flat else np.zeros(0, dtypes.numpy_dtype(code))

    def runs(self, tensor: Tensor) -> list[Any]:
        """Return a value as it was each time that its scope ran."""
        value, code = self._load(self._ends[tensor]), self._types.get(tensor)
        return [value] if code is None else list(runs_in(value, dtypes.numpy_dtype(code)))

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._ends

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._ends)

    def __len__(self) -> int:
        return len(self._ends)


class Probed(NamedTuple):
    """A loaded model, the outputs that stand for watched values, and the types of inner ones."""

    model: _Run
    ends: dict[Tensor, Tensor]
    types: dict[Tensor, int]

    def run(
        self, feed: Feed, wanted: Container[Tensor], seconds: float = RUN_SECONDS
    ) -> Values | str:
        ends = {tensor: end for tensor, end in self.ends.items() if tensor in wanted}
        load = self.model(feed, set(ends.values()), seconds)
        return load if isinstance(load, str) else Values(load, ends, self.types)


def _at_once(model: Runnable, feed: Feed, ends: set[Tensor], seconds: float) -> Any:
    result = model.run(feed, sorted({end.name for end in ends}), seconds)
    return result if isinstance(result, str) else lambda end: result[end.name]


def _by_steps(steps: Steps, feed: Feed, ends: set[Tensor], seconds: float) -> Any:
    """Run a node at a time, and keep what is asked for on disk."""
    run = SteppedRun(steps, [feed])
    for node in steps.nodes:
        try:
            run.step(node, seconds)
        except StepFailure as failure:
            return str(failure)
        run.forget_behind(node, ends)
    return lambda end: run.values(end)[0]


def lead_out(
    copy: Graph, copies: Mapping[Tensor, Tensor], type_of: Callable[[Tensor], ValueType | None]
) -> tuple[dict[Tensor, Tensor], dict[Tensor, int]]:
    """Make a graph return these copies of values alone, but for those that cannot be led out.

    Return the output that stands for each original, and the types of those in subgraphs.
    """
    inner = {tensor for scope in nested(copy)[1:] for tensor in defined(scope)}
    ends, types = {}, {}
    for tensor, twin in copies.items():
        if twin not in inner:
            ends[tensor] = twin
        elif (known := type_of(tensor)) is None:
            types[tensor] = dtypes.FLOAT
        elif known.kind == TENSOR and known.elem_type != dtypes.STRING:
            types[tensor] = known.elem_type
    watched = {copies[t]: t for t in types}
    for vector, (tensor,) in Wiring(copy, watched).lead_out(copy) if watched else ():
        ends[watched[tensor]] = vector
    copy.outputs = list(ends.values())
    return ends, types


@contextmanager
def probed(
    graph: Graph,
    tensors: Iterable[Tensor],
    type_of: Callable[[Tensor], ValueType | None] = attrgetter("value_type"),
    stepwise: bool = False,
) -> Iterator[Probed]:
    """Load a copy that returns its outputs and `tensors`, but for those that cannot be led out."""
    copies = Copier(graph.functions)
    copy = copies.graph(graph)
    ends, types = lead_out(copy, {t: copies[t] for t in (*graph.outputs, *tensors)}, type_of)
    with loaded(copy, ends, types, stepwise) as model:
        yield model


@contextmanager
def loaded(
    copy: Graph, ends: dict[Tensor, Tensor], types: dict[Tensor, int], stepwise: bool
) -> Iterator[Probed]:
    """Load a graph that has been through `lead_out`."""
    if stepwise:
        yield Probed(partial(_by_steps, Steps(copy, copy.outputs)), ends, types)
        return
    with runnable(copy) as running:
        yield Probed(partial(_at_once, running), ends, types)


@contextmanager
def probed_for_peaks(graph: Graph, floats: set[Tensor]) -> Iterator[Callable[[Feed], Peaks | str]]:
    """Load the model, and yield a function that runs it. The graph itself is left as it was."""
    with ExitStack() as stack:
        with transaction() as edit, bulk_allocation():
            channels = PeakWiring(graph, floats).lead_out(graph)
            graph.outputs = [channel.vector for channel in channels] or graph.outputs[:]
            model = stack.enter_context(runnable(graph, in_order=True))
            edit.roll_back()

        def run(feed: Feed) -> Peaks | str:
            if isinstance(result := model.run(feed), str):
                return result
            peaks: Peaks = {}
            for vector, watched in channels:
                for tensor, top in zip(watched, result[vector.name].tolist(), strict=True):
                    peaks[tensor] = max(peaks.get(tensor, NOT_REACHED), top)
            return peaks

        yield run
