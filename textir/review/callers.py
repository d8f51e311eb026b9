"""Whether a program that calls the old model can break on the new one, and with what input.

It breaks if a call fails, or if it gets an output of another name, place, type or shape. Other
values are a matter of the computation and the weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from textir.analysis.describe import describe_conflict, describe_type, inference_gist
from textir.analysis.keyed import grouped
from textir.analysis.sizes.facts import Facts
from textir.checking.model import newly, quick_problems
from textir.diagnostics import Diagnostic
from textir.errors import clip, quoted
from textir.ir.contents import stated_types
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType
from textir.matching.changes import Comparison
from textir.numbered import families
from textir.proving.alignment import Alignment
from textir.review.caller_sizes import CallerSizes, InputExample
from textir.review.caller_values import takes_any_value, value_limit

_OPTIONAL = "optional_type"
#: onnxruntime runs a model that breaks only these rules. Unread data is reported on its own.
_TOLERATED = ("untyped", "order", "unlisted", "data")


@dataclass(frozen=True, eq=False)
class Breakage:
    """One way in which a caller can break."""

    #: The input or output, as the old model names it if it has it.
    where: str
    detail: str
    #: What the new model has in its place, or the node that is at fault there.
    item: Tensor | Node | None = None
    #: The shapes of inputs on which it shows, unless it does on any.
    example: InputExample | None = None

    def json(self) -> dict[str, Any]:
        shapes = {name: list(shape) for name, shape in (self.example or {}).items()}
        return {"where": self.where, "detail": self.detail, "shapes": shapes}


def breakage_lines(found: list[Breakage]) -> Iterator[tuple[str, Breakage]]:
    """Yield a line for each family of ends that break alike, with its first member."""
    for alike in grouped(found, lambda each: each.detail).values():
        by_name = {each.where: each for each in alike}
        for spelling, names in families(by_name):
            first = by_name[names[0]]
            yield f"{clip(spelling, 80)}: {first.detail}{_try(first.example or {})}", first


def _try(example: InputExample) -> str:
    shapes = [
        f"{clip(spelling, 60)} of shape [{','.join(map(str, example[names[0]]))}]"
        for spelling, names in families(example, example.get)
    ]
    return f"; try {', '.join(shapes)}" if shapes else ""


def breakages(result: Comparison, aligned: Alignment | None, is_proved: bool) -> list[Breakage]:
    """If the models `is_proved` equal, a size that cannot be inferred has not changed."""
    found = list(_Callers(result, is_proved).breakages())
    return [*found, *_narrowed_values(aligned)] if aligned and not is_proved else found


def _narrowed_values(aligned: Alignment) -> Iterator[Breakage]:
    originals = {tensor.name: tensor for tensor in aligned.original.new.inputs}
    for ours, theirs in aligned.inputs.items():
        if (after := value_limit(theirs)) is None:
            continue
        before, words = value_limit(ours), f"its values must be below {after:,}"
        if before is None and takes_any_value(ours):
            yield Breakage(ours.name, f"{words}; try {after}", originals[theirs.name])
        elif before is not None and after < before:
            words += f", not {before:,}; try {before - 1}"
            yield Breakage(ours.name, words, originals[theirs.name])


def _faults(facts: Facts) -> list[Diagnostic]:
    """Return what keeps a model from being loaded or run, whatever its inputs."""
    found = [each for each in quick_problems(facts.root) if each.rule not in _TOLERATED]
    scopes = {*facts.root.nodes}  # a branch that cannot run may never be taken
    for node, failure in facts.failures.items():
        found += [Diagnostic("type", inference_gist(failure), node)] * (node in scopes)
    for tensor, known in facts.types.items():
        declared = tensor.elem_type if tensor.producer and known.kind == TENSOR else None
        if declared and declared != known.elem_type:
            found.append(Diagnostic("type", describe_conflict(tensor, known), tensor.producer))
    return found


def _form(known: ValueType) -> str:
    """A type without its dims, in words."""
    return describe_type(known.changed(known.elem_type, None, known.kind))


def _retyping(old: ValueType | None, new: ValueType | None) -> str:
    """Return how two types differ in more than their sizes, as far as both are known."""
    if old is None or new is None or not (old.elem_type and new.elem_type):
        return ""
    has_other_rank = None not in (old.shape, new.shape) and len(old[1] or ()) != len(new[1] or ())
    if _form(old) != _form(new) or has_other_rank:
        return f"{describe_type(new)}, not {describe_type(old)}"
    return ""


class _Callers:
    """Callers know an end by its name, or by its place."""

    def __init__(self, result: Comparison, is_proved: bool) -> None:
        self._result, self._is_proved = result, is_proved
        old, new = self._models = result.old, result.new
        self._inputs = _by_name(true_inputs(old), true_inputs(new))
        self._outputs = _by_name(old.outputs, new.outputs)
        self._taken = [stated_types(graph, "input", true_inputs(graph)) for graph in (old, new)]
        self._given = [stated_types(graph, "output", graph.outputs) for graph in (old, new)]
        self._sizes = CallerSizes(old, new, self._inputs)

    def breakages(self) -> Iterator[Breakage]:
        old, new = self._models
        yield from self._invalid()
        yield from self._lost("input", true_inputs(old), self._inputs, self._result.inputs)
        yield from self._required(new)
        for ours, theirs in self._inputs.items():
            yield from self._input(ours, theirs)
        for node, name, words, example in self._sizes.new_demands():
            yield Breakage(name, words, node, example)
        yield from self._lost("output", old.outputs, self._outputs, self._result.outputs)
        for ours, theirs in self._outputs.items():
            yield from self._output(ours, theirs)
        yield from self._moved()

    def _invalid(self) -> Iterator[Breakage]:
        old, new = self._sizes.facts
        faults = _faults(new)
        for fault in newly(faults, _faults(old))[:1] if newly(faults) else ():
            node = fault.subject if isinstance(fault.subject, Node) else None
            where = node.label if node else "the model"
            yield Breakage(where, f"every call fails: {clip(fault.message, 200)}", node)

    def _lost(
        self, role: str, ends: list[Tensor], kept: dict[Tensor, Tensor], heirs: dict[Tensor, Tensor]
    ) -> Iterator[Breakage]:
        for tensor in (tensor for tensor in ends if tensor not in kept):
            heir = heirs.get(tensor)
            fate = "has another name" if heir else "is gone"
            yield Breakage(tensor.name, f"this {role} {fate}", heir)

    def _required(self, new: Graph) -> Iterator[Breakage]:
        former = {theirs: ours for ours, theirs in self._inputs.items()}
        renamed = {b for a, b in self._result.inputs.items() if a not in self._inputs}
        for tensor in (t for t in true_inputs(new) if _is_required(t) and t not in renamed):
            if tensor not in former:
                yield Breakage(tensor.name, "this new input must be given", tensor)
            elif not _is_required(former[tensor]):
                yield Breakage(tensor.name, "this input can no longer be left out", tensor)

    def _input(self, ours: Tensor, theirs: Tensor) -> Iterator[Breakage]:
        old, new = self._taken[0][ours], self._taken[1][theirs]
        if old and new and (old.kind, new.kind) == (TENSOR, _OPTIONAL):
            new = ValueType.from_proto(new.to_proto().optional_type.elem_type)  # it takes one too
        if new and new.shape is not None and (old is None or old.shape is None):
            yield Breakage(ours.name, f"it must be {describe_type(new)}, not of any rank", theirs)
        elif retyping := _retyping(old, new):
            yield Breakage(ours.name, f"it must be {retyping}", theirs)
        elif old and new and (found := self._sizes.refused(ours, old, new)):
            yield Breakage(ours.name, found[0], theirs, found[1])

    def _output(self, ours: Tensor, theirs: Tensor) -> Iterator[Breakage]:
        stated = self._given[0][ours], self._given[1][theirs]
        old, new = self._sizes.output_types(ours, theirs, stated)
        if retyping := _retyping(old, new):
            yield Breakage(ours.name, f"it is {retyping}", theirs)
        elif not self._is_proved and (found := self._sizes.reshaped(ours, theirs, stated)):
            yield Breakage(ours.name, found[0], theirs, found[1])

    def _moved(self) -> Iterator[Breakage]:
        """Where ends came or went, that has been said, and only the order of the rest counts."""
        old, new = self._models
        fed = [theirs for ours, theirs in self._inputs.items() if _is_required(ours)]
        given = [self._outputs[tensor] for tensor in old.outputs if tensor in self._outputs]
        is_whole = len(given) == len(old.outputs)
        kept = {*fed}, {*(new.outputs if is_whole else given)}
        orders = ("input", fed, new.inputs, kept[0]), ("output", given, new.outputs, kept[1])
        for role, before, ends, counted in orders:
            after = (tensor for tensor in ends if tensor in counted)
            for ours, theirs in zip(before, after, strict=False):
                if ours is not theirs:
                    words = f"a caller that goes by position meets the {role} {quoted(theirs.name)}"
                    yield Breakage(ours.name, f"{words} in its place", ours)
                    break


def _by_name(ours: list[Tensor], theirs: list[Tensor]) -> dict[Tensor, Tensor]:
    named = {tensor.name: tensor for tensor in theirs}
    return {tensor: named[tensor.name] for tensor in ours if tensor.name in named}


def _is_required(tensor: Tensor) -> bool:
    known = tensor.value_type
    return not (isinstance(tensor, Constant) or (known and known.kind == _OPTIONAL))
