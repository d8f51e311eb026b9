"""Where each weight of the new model comes from."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from textir.analysis.layers_alike import stored_source
from textir.analysis.operators import stored_value
from textir.analysis.statistics import Delta
from textir.diff.changes import Comparison, NodeOrValue
from textir.diff.weights.quantized import quantization_of
from textir.diff.weights.roles import SMALL, is_quantized_operator, weights_of
from textir.diff.weights.weight import Weight, fit
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor

Status = Literal[
    "same", "transposed", "reshaped", "cast", "quantised", "dequantised", "rounded",
    "changed", "resized", "scale", "new", "dropped", "unread",
]  # fmt: skip
#: These hold the very values of an old weight.
EXACT: tuple[Status, ...] = ("same", "transposed", "reshaped")
#: Exporters round differently when they fold a BatchNorm into a weight.
_ROUNDING = 1e-6
#: Weights that nothing else links must be this near to count as one.
_RELATED = 0.25
_MOST_CANDIDATES, _MOST_GUESSES = 8, 2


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

    @property
    def weight(self) -> Weight:
        weight = self.old or self.new
        assert weight
        return weight


def _weights(model: Graph) -> dict[Tensor, Weight]:
    found = {}
    for tensor in weights_of(model):
        data = stored_value(tensor)
        assert data
        found[tensor] = Weight(tensor, data)
    for weight in found.values():
        try:
            weight.quantization = quantization_of(weight.tensor)
        except Error:
            continue  # its scale cannot be read, so its stored numbers are all that there is
    return found


def _content(weight: Weight) -> Hashable:
    """Equal for weights that stand for the same numbers, in the same shape."""
    how = weight.quantization
    parts = (stored_value(t) for t in (how.scale, how.zero) if t is not None) if how else ()
    return weight.data.content_key(), *(data and data.content_key() for data in parts)


def _read_by(items: list[NodeOrValue]) -> Iterator[Tensor]:
    return (t for item in items if isinstance(item, Node) for t in item.inputs)


class Ledger:
    """`accounts` has an entry for each new weight, by its tensor. Two are read at a time."""

    def __init__(self, result: Comparison) -> None:
        self._result = result
        self._old, self._new = _weights(result.old), _weights(result.new)
        self._scales = {
            tensor
            for weight in (*self._old.values(), *self._new.values())
            if (how := weight.quantization)
            for tensor in (how.scale, how.zero)
        }
        self._by_content = {_content(w): w for w in reversed(self._old.values())}
        self._by_count: dict[int, list[Weight]] = {}
        for weight in self._old.values():
            self._by_count.setdefault(weight.count, []).append(weight)
        self._partners = self._in_same_place()
        self._neighbours = self._in_same_change()
        self._by_name = {tensor.name: weight for tensor, weight in self._old.items()}
        kept = (self._by_content.get(_content(weight)) for weight in self._new.values())
        self._living = {*self._partners.values(), *kept}
        with np.errstate(all="ignore"):
            self.accounts = {tensor: self._account(w) for tensor, w in self._new.items()}
        used = {_content(a.old) for a in self.accounts.values() if a.old}
        used |= {_content(weight) for weight in self._new.values()}
        self.dropped = [
            Account("dropped", weight, None, equal_to=self._transposed_twin(weight))
            for tensor, weight in self._old.items()
            if _content(weight) not in used and tensor not in self._scales
        ]

    def _transposed_twin(self, old: Weight) -> Weight | None:
        """Find a weight that is still there and holds these values, as after they were tied."""
        if len(old.dims) == 2 and old.count > SMALL and old.is_numeric:
            twins = self._by_count[old.count]
            kept = [a.old for a in self.accounts.values() if a.old in twins and a.status in EXACT]
            for twin in kept if len(kept) <= _MOST_GUESSES else ():
                if twin and self._measured(twin, old).status == "transposed":
                    return twin
        return None

    def _in_same_place(self) -> dict[Tensor, Weight]:
        """Return, for a new weight, the old one that its reader's counterpart had in that slot."""
        pairs = [pair for change in self._result.changes for pair in change.rewired.values()]
        partners = {}
        for ours, theirs in (*pairs, *self._result.values.items()):
            if ours is not None and theirs is not None and stored_source(ours) in self._old:
                partners[stored_source(theirs)] = self._old[stored_source(ours)]
        return partners

    def _in_same_change(self) -> dict[Tensor, list[Weight]]:
        """Return, for a new weight, the old ones of the nodes that its reader has replaced."""
        found: dict[Tensor, list[Weight]] = {}
        for change in self._result.changes:
            ours = [*_read_by(change.old), *(a for a, _ in change.feeds)]
            old = [self._old[s] for s in dict.fromkeys(map(stored_source, ours)) if s in self._old]
            for tensor in (*_read_by(change.new), *(b for _, b in change.feeds)) if old else ():
                found.setdefault(stored_source(tensor), old)
        return found

    def _account(self, new: Weight) -> Account:
        partner, equal = self._partners.get(new.tensor), self._by_content.get(_content(new))
        if new.data.external and new.data.fault() and not (partner and partner.dims != new.dims):
            is_alike = partner and partner.data.content_key() == new.data.content_key()
            return Account("unread", partner or equal, new, error=0 if is_alike else math.inf)
        if partner and _content(partner) == _content(new):
            return Account("same", partner, new)
        if partner:
            account = self._measured(partner, new)
            account.equal_to = equal if new.count > 1 else None
            return account
        near = [w for w in self._neighbours.get(new.tensor, ()) if w.count == new.count]
        if equal:
            own = next((weight for weight in near if _content(weight) == _content(new)), None)
            if own or new.count > SMALL:
                return Account("same", own or equal, new)
        if new.tensor in self._scales or self._is_scale(new):
            return Account("scale", None, new)
        tried = [self._measured(weight, new) for weight in near[:_MOST_CANDIDATES]]
        best = min(tried, key=lambda account: account.error, default=None)
        if new.count > SMALL and not (best and best.status != "changed"):
            guesses = (self._measured(w, new) for w in self._look_alikes(new) if w not in near)
            found = next(filter(self._is_credible, guesses), None)
            best = min(filter(None, (best, found)), key=lambda a: a.error, default=None)
        if best is None and (named := self._namesake(new)):
            best = self._measured(named, new)
        return best or Account("same" if equal else "new", equal, new)

    def _is_credible(self, guess: Account) -> bool:
        """Mere nearness counts only for an old weight that is not known to live on elsewhere."""
        if guess.status != "changed":
            return True
        return guess.error < _RELATED and guess.old not in self._living

    def _is_scale(self, weight: Weight) -> bool:
        return weight.count == 1 and any(map(is_quantized_operator, weight.tensor.readers))

    def _namesake(self, new: Weight) -> Weight | None:
        """Quantisers and optimisers add an ending to a weight's name."""
        name = new.tensor.name
        old = self._by_name.get(name) or self._by_name.get(name.rpartition("_")[0])
        return old if old and old.count == new.count else None

    def _look_alikes(self, new: Weight) -> list[Weight]:
        others = [weight for weight in self._by_count.get(new.count, ()) if weight.is_numeric]
        if not (others and new.is_numeric):
            return []
        try:
            distances = {weight: math.dist(weight.moments, new.moments) for weight in others}
        except (Error, ValueError, IndexError):
            return []
        return sorted(others, key=distances.__getitem__)[:_MOST_GUESSES]

    def _measured(self, old: Weight, new: Weight) -> Account:
        if old.count != new.count:
            return Account("resized", old, new, error=math.inf)
        unknown = Account("changed", old, new, error=math.inf)
        if not (old.is_numeric and new.is_numeric):
            return unknown
        form: Status | None = None
        if bool(old.quantization) != bool(new.quantization):
            form = "quantised" if new.quantization else "dequantised"
        elif old.data.elem_type != new.data.elem_type:
            form = "quantised" if new.quantization else "cast"
        delta = self._result.deltas.get((old.data, new.data))
        if delta and not (form or new.quantization) and delta.relative < _RELATED:
            layout, error = "", delta.relative
        else:
            try:
                found = fit(old, new)
            except (Error, ValueError, IndexError):
                return unknown  # a scale that does not fit its weight
            layout, error, delta = found.layout, found.error, found.beyond
        if not delta.differing:
            exact: Status = "transposed" if layout == "transposed" else "reshaped"
            status = form or ("quantised" if new.quantization else exact if layout else "same")
            return Account(status, old, new, layout, error)
        is_rounded = 0 < error < _ROUNDING < delta.differing / new.count - 0.01
        status = "rounded" if is_rounded and not (form or delta.new_nans) else "changed"
        return Account(status, old, new, " and ".join(filter(None, (layout, form))), error, delta)
