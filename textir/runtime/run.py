"""Running a whole model on given inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.ir.transaction import transaction
from textir.runtime.process import WORKER, gist
from textir.storage.saving import write_binary

RUN_SECONDS = 600

Outputs = dict[str, Any]


class Runnable:
    """A saved model that the worker process runs, so a crash in onnxruntime is only an error."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def run(self, feeds: list[dict[str, Array]]) -> list[Outputs | str]:
        """Return each feed's outputs, or why it failed."""
        results = WORKER.call("run", (str(self._path), feeds), RUN_SECONDS)
        return [gist(result) if isinstance(result, str) else result for result in results]


@contextmanager
def runnable(graph: Graph, also: list[Tensor] | None = None) -> Iterator[Runnable]:
    """Save a graph to a temporary folder. `also` are inner values to return beside the outputs."""
    WORKER.start()  # it loads onnxruntime while the model is written
    with tempfile.TemporaryDirectory(prefix="textir-") as folder:
        path = Path(folder, "model.onnx")
        with transaction() as edit:
            graph.outputs = list(dict.fromkeys([*graph.outputs, *(also or ())]))
            write_binary(graph, path)
            edit.roll_back()
        yield Runnable(path)
