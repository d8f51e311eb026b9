"""A tensor's values in another float type, converted as they are read."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from textir.ir.blob import Blob, MemoryBlob
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, Array

_EAGER_BYTES = 4096


@cache
def largest_finite(elem_type: int) -> float:
    import ml_dtypes

    return float(ml_dtypes.finfo(ELEMENT_TYPES[elem_type].dtype).max)


def _saturated(values: Array, elem_type: int) -> Array:
    """Round to a float type. What is finite stays finite."""
    wide, top = values.astype(np.float32, copy=False), largest_finite(elem_type)
    with np.errstate(all="ignore"):
        if wide.size and not -top <= wide.min() <= wide.max() <= top:
            wide = np.where(np.isinf(wide), wide, wide.clip(-top, top))
        return wide.astype(ELEMENT_TYPES[elem_type].dtype)


class _RecastBlob(Blob):
    """Holds no bytes of its own, so converting a model takes no memory."""

    def __init__(self, source: Blob, old: int, new: int) -> None:
        self._source, self._old, self._new = source, ELEMENT_TYPES[old], ELEMENT_TYPES[new]

    @property
    def size(self) -> int:
        return self._source.size * self._new.bits // self._old.bits

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        stop = self.size if length is None else min(start + length, self.size)
        old, new = self._old.bits // 8, self._new.bits // 8
        first, last = start // new, -(-stop // new)
        raw = self._source.read(first * old, max(last - first, 0) * old)
        content = _saturated(np.frombuffer(raw, self._old.dtype), self._new.code).tobytes()
        return content[start - first * new : stop - first * new]


def recast(data: TensorData, elem_type: int) -> TensorData:
    """Return a readable, dense tensor of float, float16 or bfloat16 in another of these."""
    assert data.blob is not None
    blob: Blob = _RecastBlob(data.blob, data.elem_type, elem_type)
    if blob.size <= _EAGER_BYTES:
        blob = MemoryBlob(blob.read())
    return replace(data, elem_type=elem_type, blob=blob, external=(), typed=None)
