"""The rule of a three-way merge, for one value."""

from typing import TypeVar

T = TypeVar("T")


def pick(base: T, ours: T, theirs: T) -> T:
    """Return the one that was changed; ours, if both were."""
    return theirs if ours == base else ours


def clash(base: T, ours: T, theirs: T) -> bool:
    return base != ours != theirs != base
