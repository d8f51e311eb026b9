"""The generated `#=` comments of a layered text."""

from __future__ import annotations

from functools import cache, cached_property

from textir.analysis.sizes.facts import Facts, gather_facts
from textir.analysis.sizes.reading import is_name, names_in, read_size
from textir.errors import plural
from textir.grammar.writing.speller import show_type
from textir.ir import dtypes
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR, Dim, ValueType, is_size
from textir.layered.outlining import Outline

#: A longer expression tells a reader less than `?` does.
_LONGEST = 48


class Remarks:
    """A shape is given where it is new, and the same in every call."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        shapes = (tensor.shape or () for tensor in outline.graph.inputs)
        self._symbols = {dim for shape in shapes for dim in shape if isinstance(dim, str)}
        self._shown = cache(self._without_counters)

    @cached_property
    def _facts(self) -> Facts:
        return gather_facts(self._outline.flat)

    def _type(self, tensor: Tensor | None) -> ValueType | None:
        if tensor is None or not tensor.name:
            return None
        declared = self._shown(tensor.value_type)
        if declared and None not in (declared.shape or ()):
            return declared
        inferred = self._shown(self._facts.stated(tensor))
        if not (declared and inferred and declared.admits(inferred)):
            return declared or inferred
        pairs = zip(declared.shape or (), inferred.shape or (), strict=True)
        return declared.with_shape(found if dim is None else dim for dim, found in pairs)

    def _without_counters(self, known: ValueType | None) -> ValueType | None:
        """Names of dims that no input has are the exporter's counters."""
        if not (known and known.kind == TENSOR and known.elem_type) or known.shape is None:
            return None
        return ValueType(known.elem_type, tuple(map(self._dim, known.shape)))

    def _dim(self, dim: Dim) -> Dim:
        if not isinstance(dim, str):
            return dim if is_size(dim) else None
        is_plain = len(dim) <= _LONGEST and names_in(read_size(dim)) <= self._symbols
        return dim if is_name(dim) and (is_plain or dim in self._symbols) else None

    def _shape(self, instances: list[tuple[Tensor, Tensor | None]]) -> str:
        result, source = map(self._type, instances[0])
        if result is None or result == source or not any(result.shape or ()):
            return ""
        if result.elem_type == dtypes.INT64 and len(result.shape or ()) <= 1:
            return ""  # a shape itself
        is_steady = all(self._type(output) == result for output, _ in instances[1:])
        return show_type(result) if is_steady else ""

    def all(self) -> dict[object, str]:
        remarks: dict[object, str] = {
            node: self._shape(instances) for node, instances in self._outline.instances.items()
        }
        for template in self._outline.templates:
            if len(template.runs) > 1:
                remarks[template.function] = plural(len(template.runs), "layer")
        return remarks
