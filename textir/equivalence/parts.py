"""Some nodes of a model as a graph of their own, which runs on any values at its inputs."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any

from textir.analysis.dependence import Dependence
from textir.errors import Error
from textir.ir.contents import opset_imports
from textir.ir.copying import Copier
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.walk import reads
from textir.operators.constants import stored_value
from textir.runtime.steps import StepFailure
from textir.sampling.probes import Values, lead_out
from textir.sampling.stepping import SteppedRun, Steps

#: The values at some inputs. One that is left out has its default.
Operands = Mapping[Tensor, Any]
_SECONDS = 60


def behind(ends: Iterable[Tensor], is_input: Callable[[Tensor], bool]) -> list[Node]:
    """Return, in running order, the nodes that compute some values from inputs and constants."""
    found: dict[Node, None] = {}
    entered: set[Node] = set()
    waiting: list[Tensor | Node] = [*reversed(list(ends))]
    while waiting:
        top = waiting.pop()
        if isinstance(top, Node):
            found[top] = None
        elif (node := top.producer) and node not in entered:
            if not (stored_value(top) or is_input(top)):
                entered.add(node)
                waiting += [node, *reads(node)[::-1]]
    return list(found)


def inputs_of(nodes: list[Node], ends: Iterable[Tensor], fed: Container[Tensor]) -> list[Tensor]:
    """Return what the nodes and `ends` need from outside. Of stored values, only those `fed`."""
    made = {tensor for node in nodes for tensor in node.outputs}
    needed = dict.fromkeys([*(tensor for node in nodes for tensor in reads(node)), *ends])
    return [t for t in needed if t not in made and (t in fed or not stored_value(t))]


class PartOfModel:
    """It returns the `watched` values, also from the subgraphs of its nodes."""

    def __init__(
        self, model: Dependence, nodes: list[Node], inputs: list[Tensor], watched: list[Tensor]
    ) -> None:
        self.copies = copies = Copier()
        read = dict.fromkeys([*(tensor for node in nodes for tensor in reads(node)), *watched])
        constants = [t.producer for t in read if t.producer and stored_value(t)]
        graph = Graph(
            map(copies.connected, (*constants, *nodes)),
            [copies[tensor] for tensor in inputs],
            opset=model.graph.opset,
            import_domains=opset_imports(model.graph),
            ir_version=model.graph.ir_version,
        )
        wanted = {tensor: copies[tensor] for tensor in watched}
        self._ends, self._types = lead_out(graph, wanted, lambda t: model.facts.types.get(t))
        self._inputs, self._steps = inputs, Steps(graph, graph.outputs)

    def run(self, samples: list[Operands]) -> list[Values | str]:
        """Return the values on each sample, or why it fails. They load once for all samples."""
        results: dict[int, Values | str] = {}
        while left := [index for index in range(len(samples)) if index not in results]:
            try:
                run = self._run([samples[index] for index in left])
            except StepFailure as failure:
                results[left[failure.index]] = str(failure)
            except Error as error:
                results |= dict.fromkeys(left, str(error))
            else:
                for at, index in enumerate(left):
                    results[index] = Values(partial(_value, run, at), self._ends, self._types)
        return [results[index] for index in range(len(samples))]

    def _run(self, samples: list[Operands]) -> dict[Tensor, list[Any]]:
        run, steps = SteppedRun(self._steps, [{}] * len(samples)), self._steps
        for tensor in self._inputs:
            data = stored_value(tensor)
            run.held[self.copies[tensor]] = steps.hold(
                [each[tensor] if tensor in each else data and data.array() for each in samples]
            )
        for node in steps.nodes:
            run.step(node, _SECONDS)
        return {end: run.values(end) for end in self._ends.values()}


def _value(values: Mapping[Tensor, list[Any]], index: int, end: Tensor) -> Any:
    return values[end][index]
