"""A data file that does not exist yet, but is known piece by piece."""

from __future__ import annotations

from bisect import bisect_right

from textir.ir.blob import Blob


class AssembledFile(Blob):
    """It is written, whole, when a model that refers to it is saved."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._pieces: list[Blob] = []
        self._starts = [0]

    def append(self, piece: Blob) -> None:
        if piece.size:
            self._pieces.append(piece)
            self._starts.append(self.size + piece.size)

    @property
    def size(self) -> int:
        return self._starts[-1]

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        stop = self.size if length is None else min(start + length, self.size)
        parts, index = [], bisect_right(self._starts, start) - 1
        while start < stop:
            end = min(stop, self._starts[index + 1])
            parts.append(self._pieces[index].read(start - self._starts[index], end - start))
            start, index = end, index + 1
        return b"".join(parts)


class PlacedBlob(Blob):
    """A tensor's bytes, which belong in `file` at `offset`."""

    def __init__(self, content: Blob, file: AssembledFile, offset: int) -> None:
        self._content, self.file, self.offset = content, file, offset

    @property
    def size(self) -> int:
        return self._content.size

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        return self._content.read(start, length)

    def compute_digest(self) -> str:
        return self._content.digest


class Stretch(Blob):
    """A stretch of another blob."""

    def __init__(self, whole: Blob, start: int, size: int) -> None:
        self._whole, self._start, self._size = whole, start, size

    @property
    def size(self) -> int:
        return self._size

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        rest = self._size - start
        return self._whole.read(self._start + start, rest if length is None else min(length, rest))
