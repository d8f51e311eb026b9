"""How far long work has come, for whoever shows progress."""

from __future__ import annotations

from textir.errors import byte_size

_bytes_read, _stage = 0, ""


def reset() -> None:
    global _bytes_read, _stage
    _bytes_read, _stage = 0, ""


def announce(stage: str) -> None:
    """Show these words in place of the bytes that were read."""
    global _stage
    _stage = stage


def count(size: int) -> None:
    global _bytes_read
    _bytes_read += size


def status() -> str:
    if _stage:
        return f" · {_stage}"
    return f" · {byte_size(_bytes_read)} read" if _bytes_read > 10_000_000 else ""
