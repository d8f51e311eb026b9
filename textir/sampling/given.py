"""The inputs, shapes and sizes that a user gives: inline, in a file, or from a script."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textir.analysis.describe import describe_type
from textir.analysis.literals import converted
from textir.errors import Error, clip, listing, plural, quoted, suggestion
from textir.ir import dtypes
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.proto import TypeProto
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import TENSOR, ValueType
from textir.numbered import by_member, families
from textir.sampling import array_files

#: Each input's array; for a sequence, a list of arrays.
Feed = dict[str, Any]
Shapes = Mapping[str, Sequence[int]]

_SIZE = re.compile(r"[0-9]{1,18}")
_MAX_RANK = 32  # NumPy 1's
_MAX_DESCRIBED = 8


@dataclass
class Given:
    """What is not to be made up. `fills` has one value for all of an input's elements.

    `sizes` are those of named dims, and `shapes` those of whole inputs.
    """

    values: Feed = field(default_factory=dict)
    fills: Feed = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.values or name in self.fills

    def widened(self) -> Given:
        """Return the same for a model whose float16 and bfloat16 inputs have become floats."""

        def widen(value: Any) -> Any:
            is_half = isinstance(value, np.ndarray) and value.dtype.name.endswith("float16")
            return value.astype(np.float32) if is_half else value

        values, fills = ({k: widen(v) for k, v in x.items()} for x in (self.values, self.fills))
        return replace(self, values=values, fills=fills)


#: Arrays, numbers and the sizes of dims by name, or a file or folder that has them.
Inputs = Mapping[str, Any] | str | os.PathLike[str] | Given | None


def describe_feed(feed: Feed) -> str:
    def describe(value: Any) -> str:
        if not isinstance(value, np.ndarray):
            return "=none" if value is None else f"[a sequence of {len(value)}]"
        shape = f"[{','.join(map(str, value.shape))}]"
        if value.size != 1:
            return shape
        item = value.item()
        shown = f"{item:.7g}" if isinstance(item, float) else clip(repr(item), 30)
        return f"{shape if value.ndim else ''}={shown}"

    told = {name: describe(value) for name, value in feed.items()}
    found = families(told, told.get)
    texts = [clip(spelling, 60) + told[names[0]] for spelling, names in found[:_MAX_DESCRIBED]]
    more = sum(len(names) for _, names in found[_MAX_DESCRIBED:])
    return ", ".join(texts) + f" and {more:,} more" * bool(more) or "no inputs"


def as_given(graph: Graph, settings: Inputs, shapes: Shapes | None = None) -> Given:
    """Take a script's `inputs` and `shapes`, as `read_given` takes text."""
    if isinstance(settings, Given):
        if not shapes:
            return settings
        shapes = {**settings.shapes, **shapes}
        settings = settings.sizes | settings.fills | settings.values
    elif isinstance(settings, str | os.PathLike):
        settings = _read_file(graph, Path(settings))
    for what, named in (("inputs", settings), ("shapes", shapes)):
        if not isinstance(named, Mapping | None):
            raise Error(f"the {what} are a dict of values by name, not a {type(named).__name__}")
        for name in named or ():
            if not isinstance(name, str):
                raise Error(f"{what} are given by their names, not by a {type(name).__name__}")
    given, inputs = Given(), _inputs(graph)
    settings = by_member(settings or {}, inputs | dict.fromkeys(_dims(graph)))
    for name, value in settings.items():
        if name not in inputs:
            given.sizes[name] = _size_of_dim(graph, name, str(value))
    for name, shape in by_member(shapes or {}, inputs).items():
        if name not in inputs:
            raise Error(f"{quoted(name)} is no input{_hint(name, inputs)}")
        given.shapes[name] = _checked_shape(inputs[name], shape, given.sizes)
    for name, value in settings.items():
        if name in inputs:
            _take(given, inputs[name], value)
    return given


def read_given(
    graph: Graph,
    path: Path | None = None,
    settings: Iterable[str] = (),
    shapes: Iterable[str] = (),
    locate: Callable[[str], Path] = Path,
) -> Given:
    """Read a file, then settings such as `x=[1,2]` or `batch=4`, and shapes such as `x=1,3`.

    `locate` finds the file of a setting such as `x=x.npy`.
    """
    inputs, values = _inputs(graph), _read_file(graph, path) if path else {}
    texts = {}
    for setting in settings:
        if "=" not in setting:
            raise Error(f"expected NAME=VALUE, not {quoted(setting)}")
        fitting = [name for name in inputs if setting.startswith(f"{name}=")]
        name = max(fitting, key=len, default=setting.partition("=")[0])  # it may hold a "="
        texts[name] = setting[len(name) + 1 :]
    for name, text in by_member(texts, inputs | dict.fromkeys(_dims(graph))).items():
        if name not in inputs:
            values[name] = text
        elif names_a_file(inputs[name], text):
            values[name] = array_files.read_array(locate(text), name)
        else:
            values[name] = parse_value(inputs[name], text)
    return as_given(graph, values, dict(map(_parse_shape, shapes)))


def _inputs(graph: Graph) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in true_inputs(graph)}


def _dims(graph: Graph) -> list[str]:
    return [dim for t in true_inputs(graph) for dim in t.shape or () if isinstance(dim, str)]


def _hint(name: str, known: Iterable[str]) -> str:
    known = list(dict.fromkeys(known))
    return suggestion(name, known) or f"; there are {listing(known) or 'none'}"


def _size_of_dim(graph: Graph, name: str, text: str) -> int:
    if name not in (dims := _dims(graph)):
        hint = _hint(name, [*_inputs(graph), *dims])
        raise Error(f"{quoted(name)} is no input and no dim of one{hint}")
    if not _SIZE.fullmatch(text):
        raise Error(f"the size of {quoted(name)} must be a whole number, not {quoted(text)}")
    return int(text)


def _parse_shape(setting: str) -> tuple[str, list[int]]:
    name, _, text = setting.rpartition("=")
    sizes = [size.strip() for size in re.split("[,x]", text.strip("[]()"))] if text != "[]" else []
    if not (name and all(map(_SIZE.fullmatch, sizes))):
        raise Error(f"expected a shape such as x=1,3,48,192, not {quoted(setting)}")
    return name, list(map(int, sizes))


def _checked_shape(tensor: Tensor, shape: Any, sizes: Mapping[str, int]) -> tuple[int, ...]:
    name = quoted(tensor.name)
    is_list = isinstance(shape, list | tuple) or np.ndim(shape) == 1
    if not (is_list and all(_SIZE.fullmatch(str(size)) for size in shape)):
        raise Error(f"the shape of {name} must be a list of sizes, not {clip(repr(shape))}")
    if len(shape) > _MAX_RANK:
        raise Error(f"the shape of {name} has over {_MAX_RANK} dims")
    checked = tuple(map(int, shape))
    _check_fit(tensor, checked)
    for dim, size in zip(tensor.shape or (), checked, strict=False):
        if isinstance(dim, str) and sizes.get(dim, size) != size:
            raise Error(f"the shape of {name} makes {quoted(dim)} {size}, not {sizes[dim]}")
    return checked


def _check_fit(tensor: Tensor, shape: tuple[int, ...]) -> None:
    known = tensor.value_type
    # Exporters declare a scalar where they know no rank, and onnxruntime then takes any.
    if known and known.shape and not known.admits(ValueType(0, shape, "")):
        raise Error(
            f"{quoted(tensor.name)} is {describe_type(known)}, "
            f"so it cannot have the shape {clip(str(list(shape)))}"
        )


def _take(given: Given, tensor: Tensor, value: Any) -> None:
    name, known = tensor.name, tensor.value_type
    if known:
        value = _typed(value, known.to_proto(), quoted(name))
    if isinstance(value, np.ndarray):
        shape = given.shapes.get(name)
        if not value.ndim and (tensor.shape if shape is None else shape):
            given.fills[name] = value
            return
        if shape not in (None, value.shape):
            shapes = f"{list(value.shape)}, not {list(shape or ())}"
            raise Error(f"the value of {quoted(name)} has the shape {shapes}")
        _check_fit(tensor, value.shape)
    given.values[name] = value


def _typed(value: Any, declared: TypeProto, subject: str) -> Any:
    """Convert each tensor within a value to its declared element type."""
    if declared.HasField("tensor_type"):
        return np.asarray(converted(value, declared.tensor_type.elem_type, subject), order="C")
    if declared.HasField("optional_type") and value is not None:
        return _typed(value, declared.optional_type.elem_type, subject)
    if declared.HasField("sequence_type"):
        if not (isinstance(value, list | tuple) or np.ndim(value)):
            raise Error(f"{subject} is a sequence, so it takes a list of arrays")
        return [_typed(item, declared.sequence_type.elem_type, subject) for item in value]
    return value


def _read_file(graph: Graph, path: Path) -> Feed:
    """Return what a file or a folder of test data gives, by the names of inputs and dims."""
    inputs = _inputs(graph)
    required = [name for name, tensor in inputs.items() if not isinstance(tensor, Constant)]
    if os.path.isdir(path):
        files = array_files.numbered_inputs(path)
        return _read_test_data(files, inputs, required if max(files) < len(required) else [*inputs])
    content = array_files.read_arrays(path)
    own = array_files.read_test_value(path)[0] if path.suffix.lower() == ".pb" else None
    if isinstance(content, dict):
        known = {*inputs, *_dims(graph)}
        if unknown := [name for name in content if name not in known]:
            hint = _hint(unknown[0], inputs)
            raise Error(f"{path} has {quoted(unknown[0])}, which is no input{hint}")
        return content
    names = [name for name in (own, path.stem) if name in inputs][:1] or required or [*inputs]
    if len(names) != 1:
        hint = f"; write NAME={path} for one of {listing(names)}" * bool(names)
        raise Error(f"{path} does not say which input it is for{hint}")
    return {names[0]: content}


def _read_test_data(files: dict[int, Path], inputs: dict[str, Tensor], order: list[str]) -> Feed:
    """A file is for the input whose name it holds, or else for the one at its number."""
    feed = {}
    for number, path in files.items():
        if number >= len(order):
            raise Error(f"{path} is for no input: the model has {plural(len(order), 'input')}")
        known = inputs[order[number]].value_type
        name, value = array_files.read_test_value(path, known.kind if known else TENSOR)
        name = name if name in inputs else order[number]
        if name in feed:
            raise Error(f"{path} is the second file for {quoted(name)}")
        feed[name] = value
    return feed


def names_a_file(tensor: Tensor, text: str) -> bool:
    """Whether what was typed for an input is a file's name. Text may well end in .json."""
    is_text = tensor.elem_type == dtypes.STRING
    return text.lower().endswith(".npy" if is_text else array_files.SUFFIXES)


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
        value = float(text) if is_word else json.loads(as_json)
        np.shape(value)  # which refuses ragged lists
    except (ValueError, RecursionError):
        raise Error(
            f"{quoted(tensor.name)} takes a number or a list such as [1,2], not {quoted(text)}"
        ) from None
    return converted(value, known.elem_type, quoted(tensor.name))
