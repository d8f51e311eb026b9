"""Keeping declared types true: those that an edit outdates are stated afresh, and no others."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import copy_context

from textir.analysis.cache import AnalysisCache, analysis_cache, kept_during
from textir.analysis.sizes.derivations import Derivation
from textir.analysis.sizes.facts import gather_facts
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import Transaction, transaction
from textir.ir.value_type import ValueType
from textir.ir.walk import all_nodes, defined, nested


@contextmanager
def declarations_following(graph: Graph, output_elements: bool = False) -> Iterator[None]:
    """Make an edit in a transaction, and then restate the inner values that it has changed.

    The model's outputs are its interface, so `check` reports those instead. With
    `output_elements`, their element types follow too.
    """
    with transaction() as edit, kept_during(graph, edit):
        known = analysis_cache(graph)
        if not (output_elements or known.has_facts or _declares_inner_values(graph)):
            yield
            return
        known.infer()  # the derivations as they are before the edit
        known.derivations.on_change = _restating(graph, output_elements)
        try:
            yield
            analysis_cache(graph).infer()
        finally:
            known.derivations.on_change = None
        _mend_functions(graph, edit)


def follow_text_edit(old: AnalysisCache, graph: Graph) -> None:
    """Do the same for a model read from an edited text. A type that its author changed stays."""
    if not _declares_inner_values(graph):
        return
    old.infer()
    before = {(scope.name, t.name): t for scope in nested(old.graph) for t in defined(scope)}
    new = AnalysisCache(graph)
    for scope in nested(graph):
        for tensor in defined(scope):
            twin = before.get((scope.name, tensor.name))
            if (
                twin is not None
                and twin in old.derivations
                and twin.value_type == tensor.value_type
            ):
                new.derivations[tensor] = old.derivations[twin]
    new.derivations.on_change = _restating(graph, output_elements=False)
    new.infer()


def _declares_inner_values(graph: Graph) -> bool:
    ends = set(graph.outputs)
    nodes = all_nodes(graph)
    return any(t.value_type and t not in ends for node in nodes for t in node.outputs)


def _restating(
    graph: Graph, output_elements: bool
) -> Callable[[Tensor, Derivation, Derivation], None]:
    recording = copy_context()  # inference itself runs outside the transaction

    def restate(tensor: Tensor, old: Derivation, new: Derivation) -> None:
        declared = tensor.value_type
        if declared is None or not isinstance(tensor, Variable):
            return
        wanted = _restated(declared, old, new)
        if any(tensor is output for output in graph.outputs):
            if not output_elements or wanted.kind != declared.kind:
                return
            wanted = declared.changed(wanted.elem_type, declared.shape, declared.kind)
        if wanted != declared:
            recording.run(setattr, tensor, "value_type", wanted)

    return restate


def _restated(declared: ValueType, old: Derivation, new: Derivation) -> ValueType:
    """A declaration may know more than inference does, but only while its derivation stays."""
    found, before = new.inferred, old.inferred and old.inferred.shape
    if found is None:
        resized = old.callee == new.callee and old.shapes != new.shapes
        return declared.changed(declared.elem_type, None, declared.kind) if resized else declared
    if (old[1:], before) == (new[1:], found.shape) and found.kind == declared.kind:
        return declared.changed(found.elem_type or declared.elem_type, declared.shape, found.kind)
    dims = enumerate(zip(declared.shape or (), before or (), found.shape or (), strict=False))
    left_open = {axis for axis, (stated, was, size) in dims if stated is None and was == size}
    return restated(declared, found, left_open)


def restated(declared: ValueType, found: ValueType, kept: Container[int]) -> ValueType:
    """Return the inferred type, with the declared dims at the axes `kept`. No shape stays none."""
    if found.kind != declared.kind:
        return found
    shape, stated = found.shape, declared.shape
    if stated is None:
        shape = None
    elif shape and len(shape) == len(stated):
        shape = tuple(stated[axis] if axis in kept else size for axis, size in enumerate(shape))
    return declared.changed(found.elem_type or declared.elem_type, shape, declared.kind)


def _mend_functions(graph: Graph, edit: Transaction) -> None:
    """A function's types depend on its calls, so only a plain conflict there is restated."""
    declaring = [f for f in graph.functions if f.declared["value_info"]]
    touched = {node.graph for node in edit.changes().nodes} if declaring else set()
    if touched <= {graph, None}:
        return
    for function in declaring:
        if not touched.isdisjoint(nested(function)):
            facts = gather_facts(function, graph)
            for tensor in facts.conflicts:
                if isinstance(tensor, Variable):
                    tensor.value_type = facts.stated(tensor)
