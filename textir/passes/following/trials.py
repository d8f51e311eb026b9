"""Running the changed model beside the original, to confirm that the repairs are right."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from textir.analysis.calls import Calls
from textir.analysis.dataflow import flow_of
from textir.analysis.sizes.algebra import substitute, variables
from textir.analysis.sizes.input_demands import dim_key
from textir.errors import Error, quoted
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR
from textir.ir.walk import all_nodes, defined
from textir.operators.traits import SATURATING, is_random
from textir.passes.following.changes import ChangedDim, InputChange
from textir.passes.following.tracking import Tracker
from textir.runtime.run import Outputs, runnable
from textir.sampling.arrays import MASK, Gap, Tolerance, is_float
from textir.sampling.given import Feed, Given
from textir.sampling.probes import Probed, probed
from textir.sampling.sampler import Sampler

#: Which sample each row of a batch holds. It has no period that a misplaced row could hide in.
_PATTERN = (0, 1, 2, 2, 0, 1, 1)
_VALUES_AT_ONCE, _MAX_ROWS, _MAX_ELEMENTS = 100, 16, 1 << 26
_TOO_LARGE = "the model was not run, since its inputs are too large to make up"
#: Kernels approximate a saturating function to within this, however small the true result is.
_NEAR_ZERO = 3e-7
_Run = Callable[[Feed], Outputs | str]


class _ShareOfLargest(Tolerance):
    """Kernels round differently at different sizes. The `atol` is only the least that it allows."""

    def bounds(self, dtype: str, sizes: Array) -> tuple[float, float]:
        share = 1e-4 if dtype in ("float32", "float64") else 2e-2
        largest = float(sizes.max(initial=0, where=sizes < MASK))
        return share, max(share * largest, self.atol or 0) * self.slack


class Mismatch(Error):
    """The changed model fails, or gives other values. `value` names the first, if it is known."""

    def __init__(self, message: str, value: str = "") -> None:
        super().__init__(message)
        self.value = value


class Trials:
    """Made before the edit, with the original model, and samples on which that runs."""

    def __init__(self, graph: Graph, dims: list[ChangedDim], stack: ExitStack) -> None:
        self._original = graph.copy()
        self._model = stack.enter_context(runnable(graph))
        self._saturated = _saturated(graph)
        self._is_random = bool(random_node(graph))
        inputs = {tensor.name: tensor for tensor in graph.inputs}
        for name in (name for dim in dims for name, _ in dim.axes):
            if (known := inputs[name].value_type) and known.kind != TENSOR:
                raise Error(f"{quoted(name)} is no plain tensor")
        sizes = {dim_key(inputs[name], at): dim.old for dim in dims for name, at in dim.axes}
        sampler = Sampler(graph, Given(sizes={key: old for key, old in sizes.items() if old}))
        plan, self.sample, self._expected = sampler.first(self._model.run, "the model as it is")
        self._samples = [self.sample, sampler.make(plan), sampler.make(plan)]
        self._alone: list[Outputs] = []

    def confirm(self, graph: Graph, tracker: Tracker, is_suspect: bool) -> list[str]:
        """Return what was and was not checked, or raise a Mismatch."""
        change, batch = tracker.change, tracker.change.batch
        with runnable(graph) as model:
            if self._is_random:
                _run(model.run, self._batched(batch, [0, 1, 2]), "at other sizes")
                return self._try_lengths(change, model.run)
            try:
                self._compare_at_old_size(model.run)
                if batch:
                    self._alone = self._alone or self._run_alone(batch, self._model.run)
                    for count in _counts(batch):
                        self._compare_rows(
                            batch, count, model.run, self._alone, graph.outputs, tracker
                        )
            except Mismatch as mismatch:
                if batch and mismatch.value:
                    self._compare_inner_values(batch, graph, tracker)
                raise
            said = self._try_lengths(change, model.run)
        if batch:
            # Outputs such as a class can be right by luck, so then the values before them count.
            if is_suspect or not all(self._tells_rows_apart(t.name) for t in graph.outputs):
                self._compare_inner_values(batch, graph, tracker)
            where = f"at {batch.name} = {_listed(_counts(batch))}"
            return [f"{where}, each row is what the original gives for it alone", *said]
        return ["at the old sizes, the outputs are the original's", *said]

    def _tells_rows_apart(self, name: str) -> bool:
        rows = [alone[name] for alone in self._alone]
        gaps = (self._gap(name, rows[i], rows[i - 1], slack=10) for i in range(len(rows)))
        return is_float(rows[0]) and all(gap.diverges for gap in gaps)

    def _gap(self, name: str, original: Any, freed: Any, slack: float = 1) -> Gap:
        floor = _NEAR_ZERO if name in self._saturated else 0
        return Gap.between(name, original, freed, _ShareOfLargest(atol=floor, slack=slack))

    def _compare_at_old_size(self, model: _Run) -> None:
        got = _run(model, self.sample, "at the old sizes")
        for name, expected in self._expected.items():
            if (gap := self._gap(name, expected, got[name])).diverges:
                raise Mismatch(f"at the old sizes, {quoted(name)} is wrong: {gap.summary}", name)

    def _batched(self, batch: ChangedDim | None, rows: list[int]) -> Feed:
        feed = dict(self.sample)
        for name, axis in batch.axes if batch else ():
            feed[name] = np.concatenate(
                [self._samples[r][name].take([0], axis) for r in rows], axis
            )
        return feed

    def _run_alone(self, batch: ChangedDim, original: _Run) -> list[Outputs]:
        """The original takes only its own batch size, so a row fills all of that."""
        feeds = (self._batched(batch, [row] * batch.old) for row in range(len(self._samples)))
        return [_run(original, feed, "as it was") for feed in feeds]

    def _compare_rows(
        self,
        batch: ChangedDim,
        count: int,
        model: _Run,
        alone: list[Outputs],
        values: Iterable[Tensor],
        tracker: Tracker,
    ) -> None:
        rows, where = [*islice(cycle(_PATTERN), count)], f"at {batch.name} = {count}"
        got = _run(model, self._batched(batch, rows), where)
        for tensor in values:
            name = tensor.name
            parts = tracker.rows(tensor)
            place = parts[0] if parts else _batch_axis(got[name], alone[0][name], count, batch.old)
            if place is None and count == batch.old and not all(tracker.old_dims(tensor) or [0]):
                continue  # nothing tells where its rows are; the other sizes do
            if place is None and tensor not in tracker.from_data:
                continue  # a shape, which is meant to change
            for index, row in enumerate(rows):
                ours = _row(got[name], place, count, index)
                theirs = _row(alone[row][name], place, batch.old, 0)
                if (gap := self._gap(name, theirs, ours)).diverges:
                    found = f"{where}, {quoted(name)} is the first value that is wrong"
                    raise Mismatch(f"{found}: in row {index}, {gap.summary}", name)

    def _compare_inner_values(self, batch: ChangedDim, graph: Graph, tracker: Tracker) -> None:
        theirs = {t.name: t for node in self._original.nodes for t in node.outputs if t.name}
        made = (t for node in graph.nodes for t in node.outputs if t in tracker.from_data)
        if not (twins := {t: theirs[t.name] for t in made if t.name in theirs}):
            return
        values, count = list(twins), 3 if batch.old != 3 else 2
        with probed(self._original, twins.values()) as original, probed(graph, values) as freed:
            for start in range(0, len(values), _VALUES_AT_ONCE):
                some = values[start : start + _VALUES_AT_ONCE]
                alone = self._run_alone(
                    batch, partial(_by_name, original, [twins[t] for t in some])
                )
                self._compare_rows(
                    batch, count, partial(_by_name, freed, some), alone, some, tracker
                )

    def _try_lengths(self, change: InputChange, model: _Run) -> list[str]:
        def run(sizes: dict[ChangedDim, int]) -> Outputs | str:
            feed = self._batched(change.batch, [0, 1])
            given = {dim.variable: size for dim, size in sizes.items()}
            for tensor, shape in change.shapes.items():
                for axis, dim in enumerate(shape):
                    if tensor.name in feed and not given.keys().isdisjoint(variables(dim)):
                        array, size = feed[tensor.name], substitute(dim, change.old_sizes | given)
                        if array.size // array.shape[axis] * int(size) > _MAX_ELEMENTS:
                            return _TOO_LARGE
                        feed[tensor.name] = array.take(range(int(size)), axis, mode="wrap")
            return model(feed)

        said, unchecked = (
            [],
            "its values there were not checked, since the original cannot give them",
        )
        pinned = {dim: dim.pinned for dim in change.lengths if dim.pinned is not None}
        if pinned:
            where, result = change.describe_pinned(change.pinned)[2:], run(pinned)
            if isinstance(result, str) and result != _TOO_LARGE:
                raise Mismatch(f"{where}, the model does not run: {result}")
            found = result if isinstance(result, str) else f"the model runs; {unchecked}"
            said.append(f"{where}, {found}")
        for dim in [dim for dim in change.lengths if dim not in pinned]:
            tried = sorted({dim.old // 2, dim.old - 1, dim.old + 1, dim.old * 2} - {0, dim.old})
            results = {size: run({dim: size}) for size in tried}
            failed = [size for size in tried if isinstance(results[size], str)]
            if failed == tried:
                where = f"at {dim.name} = {failed[0]}"
                raise Mismatch(f"{where}, the model does not run: {results[failed[0]]}")
            fails = f", but not at {_listed(failed)}" if failed else ""
            ran = _listed([size for size in tried if size not in failed])
            said.append(f"with {dim.name} it also runs at {ran}{fails}; {unchecked}")
        return said


def random_node(graph: Graph) -> Node | None:
    reached = Calls.of(graph).reach(graph.nodes)[0]
    return next((node for node in reached if is_random(node, graph.opset)), None)


def _counts(batch: ChangedDim) -> list[int]:
    """A large batch would cost much memory, and show no more."""
    return sorted({1, 2, 5, batch.old} | ({batch.pinned or 1} & set(range(_MAX_ROWS + 1))))


def _saturated(graph: Graph) -> set[str]:
    """Return the names of the values that come of a saturating operator."""
    results = (t for n in all_nodes(graph) if n.standard_op in SATURATING for t in n.outputs)
    found = flow_of(graph.nodes, Calls.of(graph)).downstream(results)
    return {tensor.name for tensor in defined(graph) if tensor in found}


def _by_name(model: Probed, tensors: list[Tensor], feed: Feed) -> Outputs | str:
    values = model.run(feed, set(tensors))
    return values if isinstance(values, str) else {t.name: value for t, value in values.items()}


def _run(model: _Run, feed: Feed, where: str) -> Outputs:
    if isinstance(result := model(feed), str):
        raise Mismatch(f"{where}, the model does not run: {result}")
    return result


def _listed(sizes: list[int]) -> str:
    *first, last = map(str, sizes)
    return f"{', '.join(first)} and {last}" if first else last


def _batch_axis(ours: Any, theirs: Any, count: int, old: int) -> tuple[int, int] | None:
    """Find the rows of a value that inference did not reach, by its sizes."""
    if isinstance(ours, list) and isinstance(theirs, list) and ours and theirs:
        return _batch_axis(ours[0], theirs[0], count, old)
    pairs = enumerate(zip(np.shape(ours), np.shape(theirs), strict=False))
    return next(((i, 1) for i, (a, b) in pairs if a != b and a * old == b * count), None)


def _row(value: Any, place: tuple[int, int] | None, count: int, index: int) -> Any:
    if isinstance(value, list):
        return [_row(item, place, count, index) for item in value]
    if place is None or not isinstance(value, np.ndarray):
        return value
    axis, outer = place
    if axis >= value.ndim or not value.size or value.shape[axis] % (outer * count):
        return value
    return value.reshape(*value.shape[:axis], outer, count, -1, *value.shape[axis + 1 :]).take(
        index, axis + 1
    )
