"""How an object of the IR comes to be one of the drop-in's."""

from __future__ import annotations

from typing import Any

_STANDS_FOR: dict[type, type] = {}
_STAND_INS: dict[type, type] = {}


class StandIn(type):
    """A class that `stands_for` one of the IR, and counts that one's objects as its own.

    textir's edits make plain nodes and tensors, in the drop-in's graphs too.
    """

    def __new__(cls, *parts: Any, stands_for: type | None = None) -> StandIn:
        made: StandIn = super().__new__(cls, *parts)
        if stands_for is not None:
            _STANDS_FOR[made], _STAND_INS[stands_for] = stands_for, made
        return made

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(_STANDS_FOR.get(cls, cls), instance)


def take_over(item: object) -> bool:
    """Change a plain object's class to its stand-in. Return whether it was plain."""
    stand_in = _STAND_INS.get(type(item))
    if stand_in is not None:
        object.__setattr__(item, "__class__", stand_in)
    return stand_in is not None
