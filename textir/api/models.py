"""The forms in which a script may hand over a model."""

from __future__ import annotations

import os
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

from textir.api.arguments import refusal
from textir.errors import Error
from textir.files import as_path, load, load_for_comparing
from textir.ir.graph import Graph
from textir.ir.proto import ModelProto
from textir.storage.reader import import_onnx

Model = Graph | str | os.PathLike[str] | ModelProto


def is_path(model: Model) -> bool:
    return isinstance(model, str | os.PathLike)


def as_graph(model: Model, read: Callable[[Path], Graph] = load) -> Graph:
    if isinstance(model, Graph):
        return model
    if isinstance(model, ModelProto):
        return import_onnx(model)
    if not is_path(model):
        raise Error(f"expected {refusal('a Graph, a path or a ModelProto', model)}")
    if isinstance(model, str) and "\n" in model and "=>" in model:
        raise Error("a string is taken for a path; textir.parse reads a model's text")
    return read(as_path(model))


def snapshot(model: Model) -> Graph:
    """Return the model as it is now, for a result that may be shown after the next edit."""
    return deepcopy(model) if isinstance(model, Graph) else as_graph(model, load_for_comparing)
