"""Leading what is watched out of subgraphs and functions, as vectors that the model returns."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from textir.ir import dtypes
from textir.ir.contents import IR_WITH_DEFAULTS, import_standard_domain, opset_versions
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import raise_ir_version
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import defined

NOT_REACHED = -1.0


def make_room_for_probes(graph: Graph) -> None:
    """Let every scope take ONNX's own operators, and constants that are no inputs."""
    raise_ir_version(graph, IR_WITH_DEFAULTS)
    for root in (graph, *graph.functions):
        import_standard_domain(root, graph.opset)


class Channel(NamedTuple):
    """A vector in some scope, and the watched values that it tells of."""

    vector: Tensor
    watched: list[Tensor]


def runs_in(vector: Array, dtype: Any) -> Iterator[Array]:
    """Read a channel of a `Wiring`."""
    if dtype == np.int64:  # the largest, which stands for "to the end", rounds up as a double
        vector = vector.clip(max=np.nextafter(2.0**63, 0))
    while vector.size:
        start = 1 + int(vector[0])
        shape = vector[1:start].astype(np.int64).tolist()
        end = start + math.prod(shape)
        yield vector[start:end].astype(dtype).reshape(shape)
        vector = vector[end:]


class Wiring:
    """Watches all the elements of values, as doubles, which every branch and trip can give.

    Each value has a channel of its own, with the rank, the dims and the elements of each run.
    """

    _type = dtypes.CODES["double"]

    def __init__(self, graph: Graph, watched: Container[Tensor]) -> None:
        make_room_for_probes(graph)
        self._watched, self._count, self._opset = watched, count(), opset_versions(graph)[""]
        self._functions = {function.key: function for function in graph.functions}
        self._of_calls: dict[Graph, list[Channel]] = {}

    def _summary(self, nodes: list[Node], tensor: Tensor) -> Tensor:
        """Add to `nodes` what makes a vector of one run of a value."""
        dims = self._add(nodes, "Shape", tensor)
        parts = (self._add(nodes, "Shape", dims), dims, tensor)
        doubles = [self._flat(nodes, self._add(nodes, "Cast", t, to=self._type)) for t in parts]
        return self._add(nodes, "Concat", *doubles, axis=0)

    def _nothing(self, channel: Channel) -> Tensor:
        """Return what a channel holds if its scope does not run."""
        return self._constant([])

    def _joined(self, nodes: list[Node], channel: Channel, *runs: Tensor) -> Tensor:
        """Return one vector for several runs, of which each operand holds any number."""
        return self._add(nodes, "Concat", *runs, axis=0)

    def _packed(self, nodes: list[Node], channels: list[Channel]) -> list[Channel]:
        """Return the channels that leave a scope."""
        return channels

    def _fresh(self, channel: Channel | None = None) -> Variable:
        """The vector of a `channel` is declared, so that a scope can take or return it."""
        name = f"\x01probe{next(self._count)}"
        return Variable(name, self._type, channel.vector.shape) if channel else Variable(name)

    def _constant(self, values: Any, elem_type: int | None = None) -> Tensor:
        array = np.array(values, dtypes.numpy_dtype(elem_type or self._type))
        return Constant(self._fresh().name, array)

    def _add(self, nodes: list[Node], op: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        nodes.append(Node(op, "", attributes, inputs, [self._fresh()]))
        return nodes[-1].outputs[0]

    def _flat(self, nodes: list[Node], tensor: Tensor) -> Tensor:
        return self._add(nodes, "Reshape", tensor, self._constant([-1], dtypes.INT64))

    def _end(self, scope: Graph, vector: Tensor, channel: Channel) -> Tensor:
        end = self._fresh(channel)
        scope.nodes.append(Node("Identity", "", {}, [vector], [end]))
        return end

    def lead_out(self, scope: Graph) -> list[Channel]:
        """Return channels for what is watched in a scope, at any depth.

        Each probe stands right behind its value, so a run in that order can free the value at once.
        """
        nodes, channels = list[Node](), list[Channel]()

        def probe(tensors: list[Tensor]) -> None:
            watched = [tensor for tensor in tensors if tensor in self._watched]
            channels.extend(Channel(self._summary(nodes, tensor), [tensor]) for tensor in watched)

        probe([tensor for tensor in defined(scope) if not tensor.producer])
        for node in sorted_nodes(scope):
            nodes.append(node)
            results = node.outputs[:]
            channels += self._through(nodes, node)
            probe(results)
        if channels:
            channels = self._packed(nodes, channels)
            scope.nodes = nodes
        return channels

    def _through(self, nodes: list[Node], node: Node) -> list[Channel]:
        """Give a node more outputs, for the channels within it."""
        if (function := self._functions.get(node.callee)) is not None:
            return self._through_call(node, function)
        op, bodies = node.standard_op, node.bodies()
        if op not in ("If", "Loop") and not (op == "Scan" and self._opset > 8):
            return []
        inner = [(body, channel) for body in bodies for channel in self.lead_out(body)]
        step = {"If": self._through_if, "Loop": self._through_loop}.get(op, self._through_scan)
        return [Channel(step(nodes, node, *each), each[1].watched) for each in inner]

    def _new_output(self, node: Node, place: int, channel: Channel | None) -> Tensor:
        node.outputs.extend([self._fresh() for _ in range(place - len(node.outputs))])
        node.outputs.insert(place, result := self._fresh(channel))
        return result

    def _through_call(self, call: Node, function: Graph) -> list[Channel]:
        if function not in self._of_calls:
            outer, self._opset = self._opset, function.opset
            self._of_calls[function], self._opset = self.lead_out(function), outer
            function.outputs.extend([channel.vector for channel in self._of_calls[function]])
        channels = self._of_calls[function]
        places = enumerate(channels, len(function.outputs) - len(channels))
        return [Channel(self._new_output(call, at, each), each.watched) for at, each in places]

    def _through_if(self, nodes: list[Node], node: Node, body: Graph, channel: Channel) -> Tensor:
        for branch in node.bodies():
            vector = channel.vector if branch is body else self._nothing(channel)
            branch.outputs.append(self._end(branch, vector, channel))
        return self._new_output(node, len(body.outputs) - 1, channel)

    def _through_loop(self, nodes: list[Node], node: Node, body: Graph, channel: Channel) -> Tensor:
        """It is carried, since its length may change from trip to trip."""
        carried, so_far, joining = len(body.inputs) - 2, self._fresh(channel), list[Node]()
        omitted = [Variable("") for _ in body.inputs[len(node.inputs) :]]
        node.inputs.extend([*omitted, self._nothing(channel)])
        body.inputs.append(so_far)
        joined = self._joined(joining, channel, so_far, channel.vector)
        body.nodes.extend(joining)
        body.outputs.insert(1 + carried, self._end(body, joined, channel))
        return self._new_output(node, carried, channel)

    def _through_scan(self, nodes: list[Node], node: Node, body: Graph, channel: Channel) -> Tensor:
        body.outputs.append(self._end(body, channel.vector, channel))
        for name in ("scan_output_axes", "scan_output_directions"):
            if isinstance(node.attrs.get(name), list):
                node.attrs[name] = [*node.attrs[name], 0]
        trips = self._flat(nodes, self._new_output(node, len(body.outputs) - 1, None))
        return self._joined(nodes, channel, trips, self._nothing(channel))


class PeakWiring(Wiring):
    """Watches the largest finite magnitudes of floats, which are `NOT_REACHED` if they never ran.

    A value becomes one number at once, so a run needs little more memory than any other.
    """

    _type = dtypes.FLOAT

    def _summary(self, nodes: list[Node], tensor: Tensor) -> Tensor:
        zero = self._constant([0])  # for an empty tensor, of which onnxruntime has no maximum
        flat = self._add(nodes, "Concat", self._flat(nodes, tensor), zero, axis=0)
        sizes = self._add(nodes, "Abs", flat)
        if self._opset >= 9:  # an infinity is one in every type
            is_finite = self._add(nodes, "Less", sizes, self._constant([np.inf]))
            sizes = self._add(nodes, "Where", is_finite, sizes, zero)
        return self._add(nodes, "ReduceMax", sizes)

    def _nothing(self, channel: Channel) -> Tensor:
        return self._constant([NOT_REACHED] * len(channel.watched))

    def _joined(self, nodes: list[Node], channel: Channel, *runs: Tensor) -> Tensor:
        shape = self._constant([-1, len(channel.watched)], dtypes.INT64)
        rows = self._add(nodes, "Reshape", super()._joined(nodes, channel, *runs), shape)
        if self._opset < 18:
            return self._add(nodes, "ReduceMax", rows, axes=[0], keepdims=0)
        return self._add(nodes, "ReduceMax", rows, self._constant([0], dtypes.INT64), keepdims=0)

    def _packed(self, nodes: list[Node], channels: list[Channel]) -> list[Channel]:
        watched = [tensor for channel in channels for tensor in channel.watched]
        vector = Variable(self._fresh().name, self._type, [len(watched)])
        nodes.append(Node("Concat", "", {"axis": 0}, [each.vector for each in channels], [vector]))
        return [Channel(vector, watched)]
