"""A model's values on a few feeds, computed a node at a time and kept on disk."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Tensor
from textir.ir.walk import reads
from textir.operators.constants import stored_value
from textir.runtime.run import RUN_SECONDS
from textir.runtime.steps import Stepper
from textir.sampling.given import Feed

_KEPT_BYTES, _SEGMENT_BYTES = 1 << 14, 1 << 28


class _ValueFile:
    """A temporary file of values, which goes with the last of them."""

    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile(prefix="textir-")  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.stream.close)

    def add(self, values: list[Any]) -> int:
        start = self.stream.seek(self.size)
        pickle.dump(values, self.stream, pickle.HIGHEST_PROTOCOL)
        self.stream.flush()
        self.size = self.stream.tell()
        return start


class Held:
    """One value on each feed. A large one lies in a temporary file."""

    def __init__(self, values: list[Any]) -> None:
        arrays = values if all(isinstance(each, np.ndarray) for each in values) else []
        self.nbytes = sum(array.nbytes for array in arrays)
        self._values = values
        self._place: tuple[_ValueFile, int] | None = None

    def move_to(self, segment: _ValueFile) -> None:
        self._values, self._place = [], (segment, segment.add(self._values))

    def load(self) -> list[Any]:
        if self._place is None:
            return self._values
        segment, start = self._place
        segment.stream.seek(start)
        return list(pickle.load(segment.stream))


class Steps:
    """The nodes that `ends` need, in running order, and a way to run each."""

    def __init__(self, graph: Graph, ends: Iterable[Tensor]) -> None:
        self.graph, self._stepper = graph, Stepper(graph)
        self._segment: _ValueFile | None = None
        self.reads: dict[Node, list[Tensor]] = {}
        needed = set(ends)
        for node in reversed(sorted_nodes(graph)):
            if not needed.isdisjoint(node.outputs) and not stored_value(node.outputs[0]):
                self.reads[node] = list(dict.fromkeys(reads(node)))
                needed.update(self.reads[node])
        self.nodes = list(self.reads)[::-1]
        self.rank = {node: index for index, node in enumerate(self.nodes)}
        #: Unlike a tensor's own, these count a subgraph's reading as its node's.
        self.readers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in self.reads[node]:
                self.readers.setdefault(tensor, []).append(node)

    def hold(self, values: list[Any]) -> Held:
        held = Held(values)
        if held.nbytes > _KEPT_BYTES:
            try:
                if self._segment is None or self._segment.size > _SEGMENT_BYTES:
                    self._segment = _ValueFile()
                held.move_to(self._segment)
            except OSError as error:
                raise Error(f"cannot keep a value in a temporary file: {error.strerror}") from None
        return held

    def fed(self, feeds: list[Feed]) -> dict[Tensor, Held]:
        """Return the inputs that the feeds give. One that leaves an input out gives its default."""
        found = {}
        for tensor in self.graph.inputs:
            if any(tensor.name in feed for feed in feeds):
                data = stored_value(tensor)
                found[tensor] = self.hold(
                    [feed.get(tensor.name, data and data.array()) for feed in feeds]
                )
        return found

    def run(
        self,
        node: Node,
        load: Callable[[Tensor], list[Any] | None],
        count: int,
        seconds: float = RUN_SECONDS,
    ) -> dict[Tensor, list[Any]]:
        """`load` gives a value on each of `count` feeds, or None if it has not been computed."""
        stored, computed = {}, {}
        for tensor in self.reads[node]:
            if (values := load(tensor)) is not None:
                computed[tensor] = values
            elif data := stored_value(tensor):
                stored[tensor] = data
            else:
                raise Error("one of its inputs could not be computed")
        if not computed and not node.op.startswith("Random"):
            results = self._stepper.run(node, stored, {}, 1, seconds)
            return {tensor: values * count for tensor, values in results.items()}
        return self._stepper.run(node, stored, computed, count, seconds)


class SteppedRun:
    """A model's values on some feeds, as far as it has run."""

    def __init__(self, steps: Steps, feeds: list[Feed]) -> None:
        self.steps, self.count, self.held = steps, len(feeds), steps.fed(feeds)

    def step(self, node: Node, seconds: float) -> dict[Tensor, list[Any]]:
        """Raises `StepFailure` for a feed that the node does not take."""
        results = self.steps.run(node, self.load, self.count, seconds)
        self.held |= {tensor: self.steps.hold(values) for tensor, values in results.items()}
        return results

    def forget_behind(self, node: Node, kept: Container[Tensor]) -> None:
        """Drop the values that this node was the last to read, but for those to be `kept`."""
        for tensor in self.steps.reads[node]:
            if self.steps.readers[tensor][-1] is node and tensor not in kept:
                self.held.pop(tensor, None)

    def load(self, tensor: Tensor) -> list[Any] | None:
        return self.held[tensor].load() if tensor in self.held else None

    def values(self, tensor: Tensor) -> list[Any]:
        """Return a value on each feed, also if it is stored."""
        data = stored_value(tensor)
        return self.load(tensor) or [data and data.array()] * self.count
