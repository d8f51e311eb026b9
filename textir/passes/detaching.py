"""Letting go of data files that an edit has left all but unused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.walk import all_constants


def _location(data: TensorData) -> str:
    return dict(data.external).get("location", "")


def _bytes_by_file(graph: Graph) -> Counter[str]:
    used: Counter[str] = Counter()
    for constant in all_constants(graph):
        if constant.data.external:
            used[_location(constant.data)] += constant.data.nbytes
    return used


@contextmanager
def leaving_emptied_files(graph: Graph) -> Iterator[None]:
    """If an edit takes most weights out of a file, the rest follow, so that it need not ship."""
    before = _bytes_by_file(graph)
    yield
    emptied = {name for name, size in _bytes_by_file(graph).items() if 2 * size < before[name]}
    for constant in all_constants(graph) if emptied else ():
        data = constant.data
        if data.external and _location(data) in emptied and not data.fault():
            constant.data = replace(data, external=())
