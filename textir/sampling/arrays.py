"""Comparing two values element by element, within a tolerance; and what a mask is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from textir.errors import Error, clip, plural
from textir.ir.dtypes import Array

#: Each float type's rtol, and its atol for values of size 1.
_DEFAULTS = {
    "float64": (1e-9, 1e-10),
    "float32": (1e-4, 1e-5),
    "float16": (1e-2, 2e-3),
    "bfloat16": (4e-2, 1.6e-2),
}
#: Large inputs magnify rounding, so the default tolerances are this much wider for them.
SLACK = 10
#: A number of this size may stand for "masked", so it says nothing of how large the others are.
MASK = 9e3
#: So far below zero there is nothing else, so that no overflow is taken for a mask.
_ONLY_MASKS = -1e8


def is_mask(values: Array) -> Array:
    return values < -MASK


def are_one_mask(old: Array, new: Array) -> Any:
    """Return where the new value says "masked" as the old one does, perhaps in a narrower type."""
    return is_mask(new) & ((old == new) | (old < _ONLY_MASKS))


def is_float(value: Any) -> bool:
    """Whether it is an array of floats, also of those that NumPy itself lacks."""
    return isinstance(value, np.ndarray) and "float" in value.dtype.name


def unlike_where_not_finite(old: Array, new: Array) -> Any:
    return ~(np.isfinite(old) & np.isfinite(new)) & (old != new) & ~(np.isnan(old) & np.isnan(new))


@dataclass(frozen=True)
class Tolerance:
    """Elements agree if |new - old| ≤ atol + rtol·|old|. None stands for the type's default."""

    rtol: float | None = None
    atol: float | None = None
    #: Multiplies the defaults.
    slack: float = 1
    #: The default atol goes by the values' size, taken to be at least this.
    least_size: float = 1

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not 0 <= value < math.inf:
                raise Error(f"--{name} must be a finite number, 0 or more, not {value}")

    def filled(self, dtype: str, size: float) -> tuple[float, float]:
        """Return its rtol and atol, with a float type's defaults for values of this `size_of`."""
        rtol, atol = _DEFAULTS.get(dtype, (0, 0))  # 8 bits have no digit to spare
        return (
            rtol * self.slack if self.rtol is None else self.rtol,
            atol * (self.slack * size) if self.atol is None else self.atol,
        )

    def bounds(self, dtype: str, sizes: Array) -> tuple[float, float]:
        """Return its rtol and atol for an array whose finite elements have these magnitudes."""
        is_needed = self.atol is None
        return self.filled(dtype, max(self.least_size, _typical_size(sizes) if is_needed else 0))

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None


DEFAULT = Tolerance()


def _typical_size(sizes: Array) -> float:
    """Return the size that rounding errors go by, which a few huge values do not raise."""
    sizes = sizes[(sizes > 0) & (sizes < MASK)]
    if not sizes.size:
        return 0
    some = sizes[:: sizes.size // 4096 + 1]
    low = np.partition(some, tenth := (some.size - 1) // 10)[tenth]
    return float(min(sizes.max(), max(1, 100 * low)))


def size_of(value: Any) -> float:
    """Return the typical size of an array's floats, or the largest of a list or map of arrays."""
    if isinstance(value, dict):
        value = np.array(list(value.values()), np.float32)
    if isinstance(value, list):
        return max(map(size_of, value), default=0)
    if not is_float(value):
        return 0
    return _typical_size(np.abs(value.astype(np.float64)).reshape(-1))


def _not_finite(old: Array, new: Array) -> str:
    """Say which model has the NaNs, given the elements in which the two are unlike."""
    which = "the new" if np.isfinite(old).all() else "the old" if np.isfinite(new).all() else "one"
    verb = "is" if old.size == 1 else "are"
    return f"{plural(old.size, 'value')} {verb} NaN or infinite in {which} model only"


@dataclass
class Gap:
    """How one value differs between the two models."""

    name: str
    max_abs_diff: float = 0.0
    relative: float = 0.0  # to the largest value
    problem: str = ""
    identical: bool = True
    beyond_tolerance: int = 0  # how many elements

    @classmethod
    def between(cls, name: str, old: Any, new: Any, tolerance: Tolerance = DEFAULT) -> Gap:
        """Compare arrays, or lists and maps of them."""
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
            old, new = (np.array([each[key] for key in old], np.float32) for each in (old, new))
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            gaps = (cls.between(name, a, b, tolerance) for a, b in zip(old, new, strict=True))
            return max(gaps, key=Gap.severity, default=cls(name))
        if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
            same = old is None and new is None
            return cls(name, problem="" if same else "differs in length or kind", identical=same)
        if old.shape != new.shape or old.dtype != new.dtype:
            problem = f"{old.dtype}{list(old.shape)} → {new.dtype}{list(new.shape)}"
            return cls(name, problem=problem, identical=False)
        if not is_float(old):
            if not (count := int((old != new).sum())):
                return cls(name)
            return cls(name, 0, 0, f"{count:,} of {old.size:,} values differ", False, count)
        if old.tobytes() == new.tobytes():
            return cls(name)
        with np.errstate(all="ignore"):
            return cls._of_floats(name, old, new, tolerance)

    @classmethod
    def _of_floats(cls, name: str, old: Array, new: Array, tolerance: Tolerance) -> Gap:
        wide: Any = np.float64 if old.itemsize == 8 else np.float32
        a, b = (each.astype(wide, copy=False).reshape(-1) for each in (old, new))
        finite, unlike, problem = np.isfinite(a) & np.isfinite(b), 0, ""
        if not finite.all():
            odd = unlike_where_not_finite(a, b)
            if unlike := int(odd.sum()):
                problem = _not_finite(a[odd], b[odd])
            a, b = a[finite], b[finite]
        errors, sizes = np.abs(a - b), np.abs(a)
        rtol, atol = tolerance.bounds(old.dtype.name, sizes)
        largest = float(errors.max(initial=0))
        beyond = int((errors > atol + rtol * sizes).sum()) if largest > atol else 0
        relative = largest / (float(sizes.max(initial=0)) or 1.0)
        return cls(name, largest, relative, problem, False, beyond + unlike)

    def severity(self) -> tuple[bool, bool, float, bool]:
        return bool(self.problem), self.diverges, self.relative, not self.identical

    @property
    def diverges(self) -> bool:
        return bool(self.problem or self.beyond_tolerance)

    @property
    def may_be_rounding(self) -> bool:
        """Rounding can move a number, and so flip a choice. It gives no licence for a NaN."""
        return "NaN" not in self.problem

    @property
    def summary(self) -> str:
        error = f"max |Δ| {self.max_abs_diff:.3g} ({self.relative:.2g} of its largest value)"
        if self.beyond_tolerance:
            error += f", {self.beyond_tolerance:,} beyond the tolerance"
        return "identical" if self.identical else self.problem or error

    def __str__(self) -> str:
        return f"{clip(self.name)}: {self.summary}"
