"""The folds that GraphSurgeon makes from declared shapes and types alone."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from textir.ir.data import TensorData
from textir.ir.dtypes import FLOAT, INT32, INT64, element_code, numpy_dtype
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import as_shape, is_size

Known = dict[Tensor, TensorData]
#: In this order, since a Shape that is folded no longer says whose shape it is.
SHAPE_READERS = ("Gather", "Slice", "Shape")
_WHOLE_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Concat"}


def static_dims(node: Node, known: Known, foldable: Collection[Tensor]) -> TensorData | None:
    """Return the result of a Shape, or of a Gather or Slice of one, if its sizes are declared."""
    source = node.input(0)
    measuring = node if node.op == "Shape" else source and source.producer
    if not measuring or measuring.standard_op != "Shape":
        return None
    measured, bounds = measuring.input(0), [measuring.attrs.get(end) for end in ("start", "end")]
    if measured is None or measured in foldable or measured.shape is None:
        return None
    if not all(isinstance(bound, int | None) for bound in bounds):
        return None
    dims = np.array(as_shape(measured.shape), object)[slice(*bounds)]
    if node is not measuring:
        if (index := _index(node, known)) is None:
            return None
        try:
            dims = np.array(dims[index], object)
        except (IndexError, ValueError):  # the runtime will say so
            return None
    return TensorData.from_array(dims.astype(np.int64)) if all(map(is_size, dims.flat)) else None


def _index(node: Node, known: Known) -> Any:
    """Return what a Gather or Slice takes of a vector, as NumPy's index."""
    if any(tensor.name and tensor not in known for tensor in node.inputs[1:]):
        return None
    given = [known[tensor].array() if tensor.name else None for tensor in node.inputs[1:]]
    if node.op == "Gather":
        return given[0] if given else None
    given = given or [node.attrs.get(name) for name in ("starts", "ends", "axes")]
    firsts = [None if part is None or not np.size(part) else np.ravel(part)[0] for part in given]
    start, end, axis, step = [*firsts, None, None, None][:4]
    return None if start is None or end is None or axis else slice(start, end, step)


def elide_casts(graph: Graph) -> None:
    """Do in integers what is cast to float and straight back, which TensorRT's shapes need."""
    for node in graph.nodes:
        if node.standard_op not in _WHOLE_ARITHMETIC or len(node.outputs) != 1:
            continue
        (result,) = node.outputs
        back = next(iter(result.readers)) if len(result.readers) == 1 else None
        whole = _cast_type(back)
        if back is None or whole not in (INT32, INT64) or not back.outputs:
            continue
        sources = list(_whole_sources(node, whole))
        if len(sources) < len(node.inputs) or result in graph.outputs:
            continue
        if all(isinstance(source, Constant) for source in sources):
            continue
        for source in dict.fromkeys(sources):
            if isinstance(source, Constant) and source.elem_type != whole:
                source.values = source.values.astype(numpy_dtype(whole))
        node.inputs[:] = sources
        node.outputs[0] = back.outputs.pop()


def _cast_type(node: Node | None) -> int:
    target = node.attrs.get("to") if node and node.standard_op == "Cast" else None
    return element_code(target) if isinstance(target, int | type | np.dtype) else 0


def _whole_sources(node: Node, whole: int) -> Iterator[Tensor]:
    """Yield the integer behind each input, and each constant that can become one unharmed."""
    for tensor in node.inputs:
        cast = tensor.producer
        if cast and _cast_type(cast) == FLOAT and cast.inputs[0].elem_type == whole:
            yield cast.inputs[0]
        elif isinstance(tensor, Constant) and len(tensor.readers) == 1:
            values = tensor.data.array()
            with np.errstate(invalid="ignore"):
                if np.array_equal(values, values.astype(numpy_dtype(whole))):
                    yield tensor
