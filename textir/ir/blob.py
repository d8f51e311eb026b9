"""Immutable bytes that are read only when needed. Copies of a graph share them."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

#: A whole number of elements of every type, the 6-bit ones included.
CHUNK_BYTES = 3 << 20


class Blob(ABC):
    """Bytes that never change, so copies of a graph can share them. They may lie on disk."""

    _digest: str | None = None
    #: Why the bytes cannot be had, if they are known by their digest alone.
    absent = ""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def read(self, start: int = 0, length: int | None = None) -> bytes: ...

    def chunks(self) -> Iterator[bytes]:
        size = self.size
        for start in range(0, size, CHUNK_BYTES):
            yield self.read(start, min(CHUNK_BYTES, size - start))

    def __deepcopy__(self, memo: object) -> Blob:
        return self

    def __reduce__(self) -> tuple[type[Blob], tuple[bytes]]:
        return MemoryBlob, (self.read(),)

    def compute_digest(self) -> str:
        state = hashlib.sha256()
        for chunk in self.chunks():
            state.update(chunk)
        return state.hexdigest()[:32]

    @property
    def digest(self) -> str:
        """The first 32 hex digits of the bytes' SHA-256."""
        if self._digest is None:
            self._digest = self.compute_digest()
        return self._digest


class MemoryBlob(Blob):
    """Bytes that are held in memory: small tensors, and those that a script made."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    @property
    def size(self) -> int:
        return len(self._content)

    def compute_digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()[:32]

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        return self._content[start : None if length is None else start + length]
