"""The features that a forest gets for some rows of a model's inputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.boundary_values import KEY_ATTRIBUTES, attribute_values
from textir.errors import Error, quoted
from textir.ir.contents import import_standard_domain
from textir.ir.copying import Copier
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import running_order
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import nested, reads
from textir.runtime.run import Runnable, runnable
from textir.sampling.given import Feed

_MOST_COLUMNS = 1 << 16


class InputColumn(NamedTuple):
    """One element of an input's row."""

    name: str
    index: int  # type: ignore[assignment]
    dtype: Any


@dataclass
class Rows:
    """Some rows of the made-up inputs, each input as a matrix."""

    inputs: dict[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def __getitem__(self, column: InputColumn) -> Array:
        return self.inputs[column.name][:, column.index]

    def take(self, places: Any) -> Rows:
        return Rows({name: matrix[places] for name, matrix in self.inputs.items()})

    def into(self, feed: Feed) -> Iterator[Feed]:
        """Yield copies of a feed with these rows in place of its own, as many as that takes."""
        room = min(feed[name].size // m.shape[1] for name, m in self.inputs.items())
        for start in range(0, len(self), room) if room else ():
            filled = dict(feed)
            for name, matrix in self.inputs.items():
                part = matrix[start : start + room]
                filled[name] = np.resize(part, feed[name].shape)
            yield filled


class FeatureMap:
    """Runs the nodes before a forest: on all rows at once, if they allow that."""

    def __init__(self, model: Runnable, feed: Feed, free: list[str], nodes: list[Node]) -> None:
        self._model, self._feed = model, feed
        self.start = Rows({name: feed[name].reshape(1, -1) for name in free})
        self.columns = [
            InputColumn(name, index, matrix.dtype)
            for name, matrix in self.start.inputs.items()
            for index in range(matrix.size)
        ]
        if len(self.columns) > _MOST_COLUMNS:
            raise Error(f"its features come from over {_MOST_COLUMNS:,} values")
        #: What those nodes look for in their inputs, such as categories.
        self.keys = list(
            dict.fromkeys(
                key
                for node in nodes
                for key in attribute_values(node, (*KEY_ATTRIBUTES, "replaced_"))
            )
        )
        self.imputes = any(node.op in ("Imputer", "IsNaN") for node in nodes)
        if isinstance(first := self._run(feed), str):
            raise Error(f"the nodes before it do not run: {first}")
        self.width: int = first.shape[1]
        self.kind = np.float64 if first.dtype == np.float64 else np.float32
        three = self._at_once(self.start.take([0, 0, 0]))
        self.is_batched = three is not None and np.allclose(three, first[:1], equal_nan=True)

    def _run(self, feed: Feed) -> Array | str:
        if isinstance(result := self._model.run(feed), str):
            return result
        (value,) = result.values()
        if not (isinstance(value, np.ndarray) and value.size and value.dtype.kind in "iuf"):
            return "they give no numbers"
        return value.reshape(-1, value.shape[-1] if value.ndim else 1)

    def _at_once(self, rows: Rows) -> Array | None:
        feed = dict(self._feed)
        for name, matrix in rows.inputs.items():
            feed[name] = matrix.reshape(-1, *feed[name].shape[1:])
        found = self._run(feed)
        return None if isinstance(found, str) or found.shape != (len(rows), self.width) else found

    def __call__(self, rows: Rows) -> Array:
        """Return each row's features as doubles. Those of a row that is refused are all NaN."""
        if self.is_batched and (found := self._at_once(rows)) is not None:
            return found.astype(np.float64)
        features = np.full((len(rows), self.width), np.nan)
        for place in range(len(rows)):
            own = self._run(next(rows.take([place]).into(self._feed)))
            if not isinstance(own, str) and own.shape[1] == self.width:
                features[place] = own[0]
        return features


def _nodes_before(model: Graph, features: Tensor) -> tuple[list[Node], list[Tensor]]:
    """Return in running order the nodes that give a value, in any subgraph, and their inputs."""
    fed, found, waiting = set(true_inputs(model)), set[Node](), [features]
    inputs: dict[Tensor, None] = {}
    for tensor in waiting:
        if tensor in fed:
            inputs[tensor] = None
        elif (node := tensor.producer) is None:
            if not isinstance(tensor, Constant):
                raise Error(f"its features come from {quoted(tensor.name)}, which a loop hands on")
        elif node not in found:
            found.add(node)
            waiting += reads(node)
    order = (node for scope in nested(model) for node in running_order(scope))
    return [node for node in order if node in found], list(inputs)


@contextmanager
def feature_map(
    model: Graph, features: Tensor, feed: Feed, given: set[str]
) -> Iterator[FeatureMap]:
    """The inputs that are `given` keep its values."""
    nodes, inputs = _nodes_before(model, features)
    inputs = [tensor for tensor in inputs if tensor.name in feed]
    feed = {tensor.name: feed[tensor.name] for tensor in inputs}
    free = [n for n, v in feed.items() if n not in given and isinstance(v, np.ndarray) and v.size]
    if not free:
        raise Error("its features follow from no input that is made up")
    copies = Copier([])
    for tensor in inputs:  # without their sizes, so that they take many rows
        if tensor.name in free:
            copies[tensor] = Variable(tensor.name, tensor.elem_type)
    front = Graph(
        opset=model.opset, import_domains=model.import_domains, ir_version=model.ir_version
    )
    import_standard_domain(front, Graph.DEFAULT_OPSET)
    result = Variable(f"{features.name}\x01features")
    last = Node("Identity", inputs=[copies[features]], outputs=[result])
    front.nodes = [*map(copies.connected, nodes), last]
    front.inputs, front.outputs = [copies[tensor] for tensor in inputs], [result]
    with runnable(front) as running:
        row = feed | {name: feed[name][:1] for name in free if feed[name].ndim > 1}
        yield FeatureMap(running, feed if isinstance(running.run(row), str) else row, free, nodes)
