"""What became of a weight, found by measuring the new one against the old."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from textir.analysis.quantization.origins import Arrangement, Composition, arrangements
from textir.analysis.quantization.stored import Dims
from textir.analysis.statistics import Delta
from textir.ir.dtypes import ELEMENT_TYPES, Array
from textir.review.weights.uses import needed
from textir.review.weights.weight import MISFITS, Expected, Fit, Weight, fit

Status = Literal[
    "same", "transposed", "reshaped", "cast", "quantised", "dequantised", "rounded",
    "folded", "joined", "split", "changed", "resized", "scale", "new", "dropped", "unread",
]  # fmt: skip
#: These hold the very values of an old weight.
EXACT: tuple[Status, ...] = ("same", "transposed", "reshaped")
#: Exporters round differently when they fold a BatchNorm into a weight.
ROUNDING = 1e-6
#: Weights that nothing else links must be this near to count as one.
RELATED = 0.25


@dataclass(eq=False)
class Account:
    """A weight of the new model and its origin, or an old weight that has no successor."""

    status: Status
    old: Weight | None
    new: Weight | None
    #: What else became of a changed weight, such as "transposed" or "quantised".
    form: str = ""
    error: float = 0.0  # relative
    delta: Delta | None = None
    #: Another old weight, whose values a changed one now holds, or a dropped one held.
    equal_to: Weight | None = None
    #: All the old weights that went into a folded or a joined one.
    sources: list[Weight] = field(default_factory=list)
    #: The new weight that keeps the old one's values for its other readers.
    untied_from: Weight | None = None
    #: What is wrong with a changed weight, if that is known: "lies the wrong way round".
    flaw: str = ""
    #: How many values of a quantised weight are within a step, but not at the nearest.
    strays: int = 0

    @property
    def lacks_scale(self) -> bool:
        """Whether it was not read because it has integers whose scale is not known."""
        sides = [weight for weight in (self.old, self.new) if weight]
        return self.status == "unread" and not any(weight.is_absent for weight in sides)

    @property
    def weight(self) -> Weight:
        weight = self.old or self.new
        assert weight
        if self.new and self.untied_from and self.new.tensor.name != weight.tensor.name:
            return self.new
        return weight


def _conversion(old: Weight, new: Weight) -> Status | None:
    if new.quantization:
        return None if old.scaling == new.scaling else "quantised"
    if old.quantization:
        return "dequantised"
    return "cast" if old.data.elem_type != new.data.elem_type else None


def _has_one_layout(dims: Dims) -> bool:
    sizes = [size for size in dims if size != 1]
    return len(set(sizes)) == len(sizes)


def _is_rounded(old: Weight, delta: Delta) -> bool:
    """Whether many values are off, each by next to nothing."""
    if old.quantization or delta.new_nans or not ELEMENT_TYPES[old.data.elem_type].is_float:
        return False
    is_slight = 0 < delta.relative < ROUNDING and delta.differing > old.count / 100
    return is_slight and delta.largest < 1e-3 * old.typical()


def _ways(old: Weight, before: Dims, new: Weight, after: Dims) -> dict[Arrangement, float]:
    """Return the layouts and factors with which a quantised weight does what the other does.

    Nothing, if their uses do not tell. The dims may be those of a part.
    """
    if not (old.quantization or new.quantization):
        return {}  # then a "transposed" says it all
    return {
        how: ours.gain / theirs.gain if ours.gain and theirs.gain else 1.0
        for ours in old.uses
        for theirs in new.uses
        if (how := needed(ours, before, theirs, after))
    }


def _as_expected(weight: Weight) -> Expected:
    if not weight.quantization:
        return Expected(weight.array())
    reading = weight.read()
    return Expected(reading.values, margin=reading.slack())


def _expected(old: Weight, new: Weight) -> Expected:
    """A quantiser's rounding is no excuse where the scales or the numbers have stayed."""
    if old.quantization and old.scaling == new.scaling:
        return Expected(old.array(), ROUNDING, is_strict=True)
    if old.quantization and new.quantization and old.data.content_key() == new.data.content_key():
        share = max(old.quantization.precision, new.quantization.precision)
        return Expected(old.array(), share, is_strict=True)
    return _as_expected(old)


def _fit(expected: Expected, new: Weight, ways: dict[Arrangement, float]) -> Fit:
    gain = next(iter(ways.values()), 1.0)
    return fit(expected.times(gain), new, list(ways))


def measured(old: Weight, new: Weight, delta: Delta | None = None) -> Account:
    """`delta` is that of their stored values, if it is known."""
    if _are_unlike(old, new) and not _are_equal(old, new):
        return Account("unread", old, new, error=math.inf)
    if old.count != new.count:
        return Account("resized", old, new, error=math.inf)
    if old.is_absent:
        return Account("unread", old, new, error=math.inf)
    if old.stands_for(new):
        return Account("same", old, new)
    unknown = Account("changed", old, new, error=math.inf)
    # Sparse tensors may stand for more values than memory holds.
    if not (old.is_numeric and new.is_numeric) or (old.data.sparse and new.data.sparse):
        if delta is None:
            return unknown
        is_same = not delta.differing and old.scaling == new.scaling
        return Account("same" if is_same else "changed", old, new, "", delta.relative, delta)
    try:
        return _by_values(old, new, delta)
    except MISFITS:
        return unknown


def _are_unlike(old: Weight, new: Weight) -> bool:
    """Whether one has real numbers, and the other integers whose scale is not known."""
    return (old.is_raw and new.is_real) or (new.is_raw and old.is_real)


def _are_equal(old: Weight, new: Weight) -> bool:
    """Whether plain integers hold a float weight's very values, as after a Cast."""
    if old.is_scaled or new.is_scaled or not (old.is_dense and new.is_dense):
        return False
    return old.count == new.count and not Delta.between(old.data, new.data).differing


def _flaw(found: Fit) -> str:
    return f"{found.gain:.4g} times the old values" if found.gain else ""


def _by_values(old: Weight, new: Weight, delta: Delta | None) -> Account:
    form, flaw, strays = _conversion(old, new), "", 0
    is_plain = not (form or new.quantization)
    # Without another layout to look for, neither need be in memory whole.
    is_in_place = is_plain and old.dims == new.dims and _has_one_layout(new.dims)
    if is_in_place and delta is None:
        delta = Delta.between(old.data, new.data)
    if delta and is_plain and (is_in_place or delta.relative < RELATED):
        layout, error = "", delta.relative
    else:
        expected, ways = _expected(old, new), _ways(old, old.dims, new, new.dims)
        found = _fit(expected, new, ways)
        layout, error, delta, strays, _ = found
        flaw = _flaw(found)
        others = [how for how in arrangements(old.dims, new.dims) if how not in ways]
        if delta.differing and ways and others and not fit(expected, new, others).beyond.differing:
            flaw = "lies the wrong way round"
    if not delta.differing:
        exact: Status = "transposed" if layout == "transposed" else "reshaped"
        if old.quantization and new.quantization and not error:
            form = None  # another operator reads the same numbers
        return Account(
            form or (exact if layout else "same"), old, new, layout, error, strays=strays
        )
    status: Status = "rounded" if not form and _is_rounded(old, delta) else "changed"
    said = " and ".join(filter(None, (layout, form)))
    return Account(status, old, new, said, error, delta, flaw=flaw)


def _regrouped(how: Status, found: Fit, old: Weight, new: Weight) -> Account:
    if found.beyond.differing:
        return Account("changed", old, new, how, found.error, found.beyond, flaw=_flaw(found))
    form = _conversion(old, new)
    if form in ("quantised", "dequantised"):
        return Account(form, old, new, how, found.error, strays=found.strays)
    return Account(how, old, new, error=found.error)


def joined(origin: Composition[Weight], new: Weight) -> Account:
    """Measure a weight against several old ones, end to end."""
    values, margins = list[Array](), list[Array]()
    for part, found in origin.parts:
        ways = _ways(part, part.dims, new, found.dims) or {found: 1.0}
        how = found if found in ways else next(iter(ways))
        expected = _as_expected(part).times(ways[how]).laid_out(how)
        values.append(expected.values)
        margins.append(np.broadcast_to(expected.margin, how.dims))
    is_rounded = any(part.quantization for part in origin.sources)
    margin = np.concatenate(margins, origin.axis) if is_rounded else 0.0
    whole = Expected(np.concatenate(values, origin.axis), margin=margin)
    outcome, named = fit(whole, new, [Arrangement(new.dims)]), 0
    if outcome.beyond.differing:  # then it goes by the name of the part that is off most
        pieces = zip(values, origin.cut(new.array()), strict=True)
        named = int(np.argmax([np.abs(a.astype(np.float32) - b).mean() for a, b in pieces]))
    account = _regrouped("joined", outcome, origin.sources[named], new)
    return replace(account, sources=origin.sources)


def split(old: Weight, pieces: Composition[Weight]) -> Iterator[Account]:
    """Measure each of several new weights against its part of an old one."""
    values, _, slack, _ = _as_expected(old)
    arrays = pieces.cut(values), pieces.cut(np.broadcast_to(slack, old.dims))
    for new, part, margin in zip(pieces.sources, *arrays, strict=True):
        found = _fit(Expected(part, margin=margin), new, _ways(old, part.shape, new, new.dims))
        yield _regrouped("split", found, old, new)
