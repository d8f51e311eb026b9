"""Which of a removed layer's inputs take the places of its results."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from textir.analysis.dataflow import closure
from textir.analysis.describe import describe_type
from textir.analysis.layers.ends import measures
from textir.analysis.layers.layer import Layer
from textir.diagnostics import Diagnostic, note, warning
from textir.errors import Error, quoted
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor, Variable
from textir.ir.value_type import ValueType
from textir.operators.traits import qualified_op
from textir.passes.surfacing import branch_results

#: They normalise the sum of their first two operands, and give that sum as their fourth result.
_SUMMING_NORMS = {f"com.microsoft.Skip{kind}LayerNormalization" for kind in ("", "Simplified")}


class Bypasses:
    """Chooses by the types and the readers that the values had before any layer went."""

    def __init__(
        self,
        graph: Graph,
        types: dict[Tensor, ValueType],
        varying: Iterable[Tensor],
        report: Callable[[Diagnostic], object],
    ) -> None:
        self._types, self._report = types, report
        self._readers = {tensor: set(tensor.readers) for tensor in varying}
        self.last = branch_results(graph.outputs)
        #: The outputs that have taken their stand-in's type.
        self.retyped: set[Tensor] = set()

    def _fitting(self, result: Tensor, sources: Iterable[Tensor]) -> list[Tensor]:
        wanted, types = self._types.get(result), self._types
        return [t for t in sources if not wanted or t not in types or wanted.admits(types[t])]

    def of(self, layer: Layer, inside: set[Node], result: Tensor, sources: list[Tensor]) -> Tensor:
        """Choose the input whose type fits best; of those, the residual, or the layer's own."""
        wanted, summed = self._types.get(result), _summands(result, inside)

        def merit(source: Tensor) -> tuple[int, bool, bool]:
            is_own = all(map(measures, self._readers.get(source, set()) - inside))
            return _equal_dims(wanted, self._types.get(source)), source in summed, is_own

        if fitting := sorted(self._fitting(result, sources), key=merit, reverse=True):
            if fitting[1:] and merit(fitting[0]) == merit(fitting[1]):
                chosen, other, name = map(quoted, (fitting[0].name, fitting[1].name, layer.name))
                self._report(warning(f"{chosen} stands in for {name}, but {other} fits as well"))
            return fitting[0]
        if len(sources) == 1 and result in self.last and isinstance(result, Variable):
            # Without its head, a model gives what went into that.
            result.value_type = self._types[result] = self._types[sources[0]]
            self.retyped.add(result)
            self._report(note(f"{quoted(result.name)} is now {describe_type(result.value_type)}"))
            return sources[0]
        takes = ", ".join(describe_type(self._types.get(source)) for source in sources[:3])
        raise Error(
            f"cannot remove {quoted(layer.name)}: it gives {describe_type(wanted)}, but takes "
            f"{takes or 'no computed value'}, so nothing can stand in for {quoted(result.name)}"
        )

    def of_two(
        self, inside: set[Node], result: Tensor, second: Tensor, sources: list[Tensor]
    ) -> tuple[Tensor | None, Tensor] | None:
        """Return the stand-ins of a result and of a residual beside it, if those are clear.

        Where the next layer adds the two, they stand for their sum. None then stands for zeros.
        """
        summed, own = _summands(second, inside), _summands(result, inside)
        terms = [tensor for tensor in self._fitting(second, sources) if tensor in summed]
        terms.sort(key=lambda tensor: not _are_made_alike(tensor, second))
        others = self._fitting(result, sources)
        readers = _past_casts(result, inside)
        if readers:
            is_one_sum = all(_adds(node, result, second) for node in readers)
        else:  # the last layer of a piece, which gives what it takes
            is_one_sum = bool(terms[1:]) and _are_made_alike(terms[1], result)
        if is_one_sum and own.isdisjoint(sources) and len(terms) in (1, 2):
            return (terms[1] if terms[1:] else None), terms[0]
        if len(terms) != 1 or not _past_casts(second, inside):
            return None
        others = [t for t in others if t in own] or [
            t for t in others if t not in terms and _are_made_alike(t, result)
        ]
        return (others[0], terms[0]) if len(others) == 1 else None


def _terms(tensor: Tensor) -> list[Tensor]:
    """Return the values that one is the sum of."""
    node = tensor.producer
    if node and qualified_op(node) in _SUMMING_NORMS and node.outputs[3:] == [tensor]:
        return node.inputs[:2]
    return node.inputs[:] if node and node.standard_op in ("Add", "Sum", "Cast", "Identity") else []


def _summands(result: Tensor, inside: Container[Node]) -> set[Tensor]:
    """Return the values that reach a layer's result by additions alone, as a residual does."""
    return set(closure([result], lambda each: _terms(each) if each.producer in inside else []))


def _with_casts(tensor: Tensor) -> list[Tensor]:
    return [tensor, *(node.outputs[0] for node in tensor.readers if node.standard_op == "Cast")]


def _past_casts(tensor: Tensor, inside: Container[Node]) -> list[Node]:
    """Return the nodes outside that compute with a value, in whichever type."""
    readers = (node for each in _with_casts(tensor) for node in each.readers if node not in inside)
    casts = {each.producer for each in _with_casts(tensor)[1:] if each.readers}
    return [node for node in readers if node not in casts and not measures(node)]


def _adds(node: Node, *terms: Tensor) -> bool:
    is_sum = node.standard_op == "Add" or qualified_op(node) in _SUMMING_NORMS
    return is_sum and all({*_with_casts(term)} & {*node.inputs[:2]} for term in terms)


def _are_made_alike(source: Tensor, result: Tensor) -> bool:
    """Whether an input may be to the layer before what a result is to this one."""
    if source.producer is None or result.producer is None:
        return source.producer is None
    one, other = (
        (t.producer.op, t.producer.outputs.index(t)) for t in (source, result) if t.producer
    )
    return one == other


def _equal_dims(one: ValueType | None, other: ValueType | None) -> int:
    if one is None or other is None:
        return 0
    pairs = zip(one.shape or (), other.shape or (), strict=False)
    return sum(ours == theirs and ours is not None for ours, theirs in pairs)
