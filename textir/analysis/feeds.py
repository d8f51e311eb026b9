"""Inputs to run a model on: made up from a seed, or read from a file."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from textir.analysis.describe import describe_type
from textir.analysis.operators import VIEWS, stored_value
from textir.errors import Error, first_line, listing, quoted, suggestion
from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType, is_size

Feed = dict[str, Array]

#: The size of a leading symbolic dim, of the first other one, and the step to each further one.
#: The later plans are for models that need a batch of one, equal dims, or round sizes.
_PLANS = (
    (2, 7, 2),
    (3, 16, 4),
    (1, 33, 2),
    (2, 8, 0),
    (1, 32, 0),
    (1, 64, 0),
    (4, 4, 0),
    (1, 224, 0),
)
_MAX_ELEMENTS = 1 << 27
_KEEPS_VALUES = {*VIEWS, "Cast", "Transpose", "Slice", "Expand", "Tile", "Concat"}


def read_feed(path: Path, graph: Graph) -> Feed:
    try:
        with np.load(path, allow_pickle=False) as archive:
            feed = dict(archive)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or 'it is not a .npz archive'}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"cannot read {path} as a .npz archive: {first_line(error)}") from None
    known = [tensor.name for tensor in true_inputs(graph)]
    for name in feed.keys() - set(known):
        hint = suggestion(name, known) or f"; the inputs are {listing(known)}"
        raise Error(f"{path} has {quoted(name)}, which is no input{hint}")
    return feed


def _index_limit(tensor: Tensor) -> int | None:
    """Return the size of the smallest table that the value indexes."""
    limits, waiting = [], [tensor]
    for value in waiting:
        for node in value.readers if len(waiting) < 200 else ():
            if (
                node.op in ("Gather", "GatherElements", "GatherBlockQuantized")
                and node.input(1) is value
            ):
                table = node.inputs[0]
                while table.producer and table.producer.op in (
                    "Cast",
                    "DequantizeLinear",
                    "Identity",
                ):
                    table = table.producer.inputs[0]
                data = stored_value(table)
                shape, axis = data.dims if data else table.shape or (), node.attrs.get("axis", 0)
                known = (
                    isinstance(axis, int)
                    and -len(shape) <= axis < len(shape)
                    and is_size(shape[axis])
                )
                limits.append(shape[axis] if known else 2)
            elif node.op in _KEEPS_VALUES and node.input(0) is value:
                waiting += node.outputs
    return min(limits, default=None)


def _values(
    tensor: Tensor, code: int, shape: list[int], limit: int | None, generator: Any
) -> Array:
    dtype = dtypes.numpy_dtype(code)
    values: Any
    if code == dtypes.STRING:
        values = generator.choice(["one", "two", "three"], shape)
    elif dtypes.ELEMENT_TYPES[code].is_float:
        # A few numbers on their own are usually scales, which should not be zero or negative.
        few = (
            len(shape) <= 1
            and math.prod(shape) <= 4
            and not isinstance((tensor.shape or [0])[0], str)
        )
        values = generator.uniform(0.5, 1.5, shape) if few else generator.normal(size=shape)
    elif limit is not None:
        values = generator.integers(0, max(limit, 1), shape)
    elif code == dtypes.BOOL:
        values = generator.random(shape) < 0.5
    elif dtypes.ELEMENT_TYPES[code].bits == 8:
        values = generator.integers(0, 128, shape)
    elif len(shape) <= 1:
        values = generator.integers(2, 5, shape)  # lengths and counts
    else:
        values = generator.random(shape) < 0.8  # a mask, which should hide no whole row
        values[..., :1] = True
    return np.asarray(values).astype(dtype)


def made_up_feeds(graph: Graph, twins: dict[Tensor, Tensor], given: Feed) -> Iterator[Feed]:
    """Yield feeds of several sizes. `twins` are the same inputs in another model to be run."""
    inputs = [t for t in true_inputs(graph) if not isinstance(t, Constant) and t.name not in given]
    types = {tensor: _input_type(tensor) for tensor in inputs}
    fixed: dict[Any, int] = {}
    for tensor in true_inputs(graph):
        twin = twins.get(tensor)
        sizes = given[tensor.name].shape if tensor.name in given else (twin and twin.shape) or ()
        for axis, (dim, size) in enumerate(zip(tensor.shape or (), sizes, strict=False)):
            if is_size(size) and not is_size(dim):
                fixed[dim if isinstance(dim, str) else (tensor, axis)] = size
    for seed, (batch, first, step) in enumerate(_PLANS if inputs else _PLANS[:1]):
        generator, chosen, feed = np.random.default_rng(seed), dict(fixed), dict(given)
        others = 0
        for tensor, known in types.items():
            shape = []
            for axis, dim in enumerate((None,) if known.shape is None else known.shape):
                key = dim if isinstance(dim, str) else (tensor, axis)
                if not is_size(dim) and key not in chosen:
                    chosen[key] = (
                        first + others * step if axis or len(known.shape or ()) == 1 else batch
                    )
                    others += bool(axis)
                shape.append(dim if isinstance(dim, int) and dim >= 0 else chosen[key])
            if math.prod(shape) > _MAX_ELEMENTS:
                raise Error(
                    f"{quoted(tensor.name)} is too large to make up; give --inputs FILE.npz"
                )
            limits = [_index_limit(each) for each in (tensor, twins.get(tensor, tensor))]
            limit = min((each for each in limits if each is not None), default=None)
            feed[tensor.name] = _values(tensor, known.elem_type, shape, limit, generator)
        yield feed


def _input_type(tensor: Tensor) -> ValueType:
    known = tensor.value_type
    if known is None or known.kind != TENSOR or known.elem_type not in dtypes.ELEMENT_TYPES:
        raise Error(
            f"cannot make up the input {quoted(tensor.name)}, which is {describe_type(known)}"
        )
    return known
