"""The inputs and sizes that a user gives, inline or in a file."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from textir.errors import Error, clip, first_line, listing, quoted, suggestion
from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR

#: Each input's array; for a sequence, a list of arrays.
Feed = dict[str, Any]


@dataclass
class Given:
    """What is not to be made up. `fills` has one value for all of an input's elements."""

    values: Feed = field(default_factory=dict)
    fills: Feed = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.values or name in self.fills

    def widened(self) -> Given:
        """Return the same for a model whose float16 and bfloat16 inputs have become floats."""

        def widen(value: Any) -> Any:
            is_half = isinstance(value, np.ndarray) and value.dtype.name.endswith("float16")
            return value.astype(np.float32) if is_half else value

        values, fills = ({k: widen(v) for k, v in x.items()} for x in (self.values, self.fills))
        return Given(values, fills, self.sizes)


def as_given(graph: Graph, settings: Mapping[str, Any] | Given | None) -> Given:
    """Take a script's arrays, numbers and sizes of dims, by name, as `read_given` takes text."""
    if isinstance(settings, Given):
        return settings
    if not isinstance(settings, Mapping | None):
        raise Error(f"the inputs are a dict of values by name, not a {type(settings).__name__}")
    settings, inputs = settings or {}, {tensor.name: tensor for tensor in true_inputs(graph)}
    for name in settings:
        if not isinstance(name, str):
            raise Error(f"inputs are given by their names, not by a {type(name).__name__}")
    given = read_given(graph, None, [f"{k}={v}" for k, v in settings.items() if k not in inputs])
    for name in settings.keys() & inputs.keys():
        known, value = inputs[name].value_type, settings[name]
        if known and known.kind == TENSOR and known.elem_type != dtypes.STRING:
            value = _cast(inputs[name], _as_array(name, value))
        is_fill = isinstance(value, np.ndarray) and not value.ndim
        (given.fills if is_fill else given.values)[name] = value
    return given


def _as_array(name: str, value: Any) -> Array:
    try:
        array: Array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:  # ragged, or on a GPU
        raise Error(f"the value of {quoted(name)} is no array: {first_line(error)}") from None
    # NumPy does not count bfloat16 and its like as numbers. A float holds them exactly.
    is_narrow = array.dtype.type.__module__.startswith("ml_dtypes")
    return array.astype(np.float32) if is_narrow else array


def read_given(graph: Graph, path: Path | None = None, settings: Iterable[str] = ()) -> Given:
    """Read a .npz file, and then settings such as `sr=16000`, `x=[1,2]` or `batch=4`."""
    inputs = {tensor.name: tensor for tensor in true_inputs(graph)}
    dims = [dim for t in inputs.values() for dim in t.shape or () if isinstance(dim, str)]
    given = Given(_read_archive(path, inputs) if path else {})
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise Error(f"expected NAME=VALUE, not {quoted(setting)}")
        if name in inputs:
            value = parse_value(inputs[name], text)
            given.values.pop(name, None)
            (given.values if value.ndim else given.fills)[name] = value
        elif name not in dims:
            known = list(dict.fromkeys([*inputs, *dims]))
            hint = suggestion(name, known) or f"; there are {listing(known)}"
            raise Error(f"{quoted(name)} is no input and no dim of one{hint}")
        elif text.isdecimal() and len(text) < 19:
            given.sizes[name] = int(text)
        else:
            raise Error(f"the size of {quoted(name)} must be a whole number, not {quoted(text)}")
    return given


def _read_archive(path: Path, inputs: dict[str, Tensor]) -> Feed:
    try:
        with np.load(path, allow_pickle=False) as archive:
            feed = dict(archive)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or 'it is not a .npz archive'}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"cannot read {path} as a .npz archive: {first_line(error)}") from None
    for name, value in feed.items():
        if name not in inputs:
            hint = suggestion(name, list(inputs)) or f"; the inputs are {listing(list(inputs))}"
            raise Error(f"{path} has {quoted(name)}, which is no input{hint}")
        element = dtypes.ELEMENT_TYPES.get(inputs[name].elem_type)
        if element and element.code >= dtypes.BFLOAT16:  # a .npz has no such types
            is_bits = value.dtype.kind == "V" and value.itemsize == element.dtype.itemsize
            feed[name] = value.view(element.dtype) if is_bits else _cast(inputs[name], value)
    return feed


def parse_value(tensor: Tensor, text: str) -> Array:
    """Return a number or a list that was typed for an input, in its element type."""
    known = tensor.value_type
    if known is None or known.kind != TENSOR or known.elem_type not in dtypes.ELEMENT_TYPES:
        raise Error(f"{quoted(tensor.name)} is no tensor, so it cannot be given inline")
    try:
        if known.elem_type == dtypes.STRING:
            return np.array(json.loads(text) if text[:1] == "[" else text, str).astype(object)
        is_word = text.lstrip("+-") in ("inf", "nan")
        as_json = text.replace("True", "true").replace("False", "false")
        value = np.array(float(text) if is_word else json.loads(as_json))
    except (ValueError, RecursionError):
        raise Error(
            f"{quoted(tensor.name)} takes a number or a list such as [1,2], not {quoted(text)}"
        ) from None
    return _cast(tensor, value)


def _cast(tensor: Tensor, value: Array) -> Array:
    """Convert to the input's type. Floats may round, but nothing may wrap or overflow."""
    element = dtypes.ELEMENT_TYPES[tensor.elem_type]
    if value.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = value.astype(element.dtype)
            back = cast.astype(np.float64)
        if np.all(np.isfinite(back) == np.isfinite(value) if element.is_float else back == value):
            return cast
    shown = clip(str(value.tolist())) if math.prod(value.shape) <= 8 else "these values"
    raise Error(f"{quoted(tensor.name)} is {element.name}, which cannot hold {shown}")
