"""The cost of each node in one run of a model: measured, or else inferred."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from textir.analysis.sizes.facts import Facts
from textir.errors import Error
from textir.ir.contents import opset_versions
from textir.ir.dtypes import CODES, ELEMENT_TYPES, STRING
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import transaction
from textir.ir.value_type import ValueType
from textir.ir.walk import nested, with_nested
from textir.operators.constants import stored_value
from textir.operators.cost import arithmetic
from textir.operators.schemas import domain_of, has_standard_body
from textir.runtime.run import KernelRun, Trace, runnable
from textir.sampling.given import Feed, Given, describe_feed
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import SizePlan, customary_plans

#: A value's element type and dims.
_Sized = tuple[int, tuple[int, ...]]
#: What onnxruntime puts before the names of the nodes within a SequenceMap.
_MAPPED = re.compile(r"^_inlfunc_SequenceMap[^#]*")


@dataclass
class Cost:
    """Of one node, over all the times that it runs, and without its subgraphs."""

    node: Node
    weights: dict[Tensor, int]
    flops: int = 0
    macs: int = 0
    activation_bytes: int = 0
    seconds: float = 0
    runs: int = 0
    #: What was not known for its count: "operator" or "size".
    gap: str = ""


@dataclass
class Costs:
    """Of a whole model. `trace` is None if it was not run, and `failure` says why it could not."""

    nodes: list[Cost] = field(default_factory=list)
    inputs: str = ""
    trace: Trace | None = None
    failure: str = ""


class _Counter:
    """Adds up the costs of a flat model's nodes as they run."""

    def __init__(self, flat: Graph) -> None:
        self._flat, self._opset = flat, opset_versions(flat).get("", 0)
        self._sizes: dict[Tensor, _Sized] = {}
        self._types: dict[Tensor, int] = {}
        self.costs: dict[Node, Cost] = {}
        for node in with_nested(flat.nodes):
            stored = {t: data for t in node.inputs if t.name and (data := stored_value(t))}
            self._sizes |= {t: (data.elem_type, data.dims) for t, data in stored.items()}
            if node.standard_op != "Constant":
                weights = {tensor: data.nbytes for tensor, data in stored.items()}
                self.costs[node] = Cost(node, weights)

    def infer(self, feed: Feed) -> None:
        """Take in the sizes that follow from those of the inputs."""
        facts = Facts(self._flat, self._flat)
        for tensor in true_inputs(self._flat):
            if isinstance(value := feed.get(tensor.name), np.ndarray):
                facts.assumed[tensor] = ValueType(tensor.elem_type, value.shape)
        facts.gather(self._flat)
        for tensor, known in facts.types.items():
            self._types[tensor] = known.elem_type
            if (dims := facts.static_shape(tensor)) is not None:
                self._sizes[tensor] = known.elem_type, dims

    def count(self, node: Node) -> None:
        cost = self.costs[node]
        inputs, outputs = ([*map(self._sizes.get, side)] for side in (node.inputs, node.outputs))
        found = arithmetic(
            node, [s and s[1] for s in inputs], [s and s[1] for s in outputs], self._opset
        )
        cost.runs += 1
        if isinstance(found, str):
            cost.gap = found
        else:
            cost.flops, cost.macs = cost.flops + found.flops, cost.macs + found.macs
        # What a subgraph returns is counted there.
        for elem_type, dims in filter(None, [] if node.bodies() else outputs):
            if elem_type in ELEMENT_TYPES and elem_type != STRING:
                cost.activation_bytes += ELEMENT_TYPES[elem_type].byte_count(math.prod(dims))

    def replay(self, trace: Trace, named: dict[str, Node]) -> None:
        """Count the nodes as onnxruntime ran them.

        It runs some operators as several nodes without names, and adds Casts. Their time goes to
        the silent nodes that the next named one reads, or else to that one.
        """
        nodes = [named.get(_MAPPED.sub("", call.name)) for call in trace.calls]
        heard = set(filter(None, nodes))
        silent, nameless = self.costs.keys() - heard, 0.0
        uses: Counter[tuple[Node, Node]] = Counter()
        last: Cost | None = None

        def silent_sources(node: Node) -> Iterator[Node]:
            for source in dict.fromkeys(t.producer for t in node.inputs):
                if source in silent and source is not None:
                    uses[node, source] += node.graph is source.graph
                    if self.costs[source].runs < max(uses[node, source], 1):
                        yield from silent_sources(source)
                        self.count(source)
                        yield source

        for call, node in zip(trace.calls, nodes, strict=True):
            if node is None:
                nameless += call.seconds
                continue
            self._observe(node, call)
            payers = [self.costs[source] for source in silent_sources(node)]
            if node in self.costs:
                self.count(node)
                last = self.costs[node]
                last.seconds += call.seconds
            payers = payers or [*filter(None, [last])]
            for cost in payers:
                cost.seconds += nameless / len(payers)
            nameless = 0
        if last:
            last.seconds += nameless

    def _observe(self, node: Node, call: KernelRun) -> None:
        """The trace leaves out what is no tensor, and weights that a kernel has packed."""
        for side, seen in ((node.inputs, call.inputs), (node.outputs, call.outputs)):
            values = [tensor for tensor in side if tensor.name]
            if len(values) != len(seen):
                values = [tensor for tensor in values if not stored_value(tensor)]
            if len(values) == len(seen):
                for tensor, (name, dims) in zip(values, seen, strict=True):
                    # Without a float16 kernel it works in float, but that is not the model's type.
                    own = self._sizes.get(tensor, (self._types.get(tensor, 0),))[0]
                    self._sizes[tensor] = own or CODES.get(name.lower(), 0), tuple(dims)

    def measure(self, sampler: Sampler, plans: list[SizePlan], costs: Costs) -> None:
        with transaction() as edit:
            named = _name_nodes(self._flat)
            with runnable(self._flat, exact=False) as model:  # the kernels that users will run
                samples = sampler.sample(model.trace, preferred=plans)
            for _, feed, trace in samples:
                self.infer(feed)
                self.replay(trace, named)
                costs.inputs, costs.trace = describe_feed(feed), trace
            edit.roll_back()
        if not samples:  # now that the nodes have their names again
            raise Error(f"it does not run {sampler.failure}")


def _name_nodes(flat: Graph) -> dict[str, Node]:
    """Number the nodes, and give a reader to each output whose node onnxruntime may expand."""
    opsets, names = opset_versions(flat), Namer.of_values(flat)
    for scope in nested(flat):
        for tensor in scope.outputs:
            if (node := tensor.producer) and not node.bodies():
                if has_standard_body(node.op, domain_of(node), opsets.get(domain_of(node))):
                    scope.nodes.append(
                        Node("Shape", "", {}, [tensor], [Variable(names.fresh("dims"))])
                    )
    named = {f"#{number}": node for number, node in enumerate(with_nested(flat.nodes))}
    for name, node in named.items():
        node.name = name
    return named


def find_costs(flat: Graph, given: Given, run: bool) -> Costs:
    """For a model without calls. Without a run, each node counts once, in any branch or loop."""
    counter, costs = _Counter(flat), Costs()
    sampler, plans = Sampler(flat, given), customary_plans(flat)
    if run:
        try:
            counter.measure(sampler, plans, costs)
        except Error as error:
            costs.failure = str(error)
    if costs.trace is None:
        feed = sampler.make(plans[0], seed=0)
        costs.inputs = describe_feed(feed)
        if (given.values or given.sizes or given.shapes) and (
            objection := sampler.sizes.objection(feed)
        ):
            raise Error(f"the model does not run on {costs.inputs}: {objection}")
        counter.infer(feed)
        for node in counter.costs:
            counter.count(node)
    costs.nodes = list(counter.costs.values())
    return costs
