"""Giving values names, each of which is free again after its value's last use."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from itertools import chain, count

from textir.ir.tensor import Tensor


class Bindings:
    """`last_use` has the number of the last statement that reads each value."""

    def __init__(self, last_use: Mapping[Tensor, float], reserved: Container[str]) -> None:
        self.names: dict[Tensor, str] = {}
        self._last_use, self._reserved = last_use, reserved
        self._busy_until: dict[str, float] = {}
        self._counts: dict[str, int] = {}

    def can_take(self, name: str, now: int) -> bool:
        """Whether no value that is still needed has this name."""
        return self._busy_until.get(name, -math.inf) <= now

    def is_free(self, name: str, now: int) -> bool:
        return self.can_take(name, now) and name not in self._reserved

    def bind(self, tensor: Tensor, name: str, now: int) -> str:
        """The results of one statement need different names, even if nothing reads them."""
        self.names[tensor] = name
        self._busy_until[name] = max(self._last_use.get(tensor, now), now + 0.5)
        return name

    def release(self, name: str) -> None:
        self._busy_until.pop(name, None)

    def choose(self, tensor: Tensor, wishes: Iterable[str], now: int) -> str:
        """Take the first wish that is free, or else the first with a number."""
        wanted = [wish for wish in wishes if wish]
        name = next((wish for wish in wanted if self.is_free(wish, now)), None)
        if name is None:
            # Only the first few numbers are tried again, so that wide graphs take linear time.
            stem = wanted[0]
            highest = self._counts.get(stem, 9)
            numbers = chain(range(2, 10), count(highest + 1))
            number = next(n for n in numbers if self.is_free(f"{stem}_{n}", now))
            name, self._counts[stem] = f"{stem}_{number}", max(highest, number)
        return self.bind(tensor, name, now)
