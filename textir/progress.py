"""A count of the bytes that long work has read, for whoever shows progress."""

from __future__ import annotations

from textir.errors import byte_size

_bytes_read = 0


def reset() -> None:
    global _bytes_read
    _bytes_read = 0


def count(size: int) -> None:
    global _bytes_read
    _bytes_read += size


def status() -> str:
    return f" · {byte_size(_bytes_read)} read" if _bytes_read > 10_000_000 else ""
