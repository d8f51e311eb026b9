"""Where each weight of the new model comes from."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from textir.analysis.layers.alike import stored_source
from textir.analysis.statistics import Delta
from textir.errors import Error
from textir.ir.dtypes import ELEMENT_TYPES
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Comparison, NodeOrValue, nodes_among
from textir.matching.weight_roles import SMALL, is_quantized_operator, weights_of
from textir.operators.constants import stored_value
from textir.review.weights.derived import Derived, folded, joined
from textir.review.weights.lookup import Lookup
from textir.review.weights.quantized import quantization_of
from textir.review.weights.weight import MISFITS, Expected, Weight, fit

Status = Literal[
    "same", "transposed", "reshaped", "cast", "quantised", "dequantised", "rounded",
    "folded", "joined", "changed", "resized", "scale", "new", "dropped", "unread",
]  # fmt: skip
#: These hold the very values of an old weight.
EXACT: tuple[Status, ...] = ("same", "transposed", "reshaped")
#: Exporters round differently when they fold a BatchNorm into a weight.
_ROUNDING = 1e-6
#: Weights that nothing else links must be this near to count as one.
_RELATED = 0.25
_MOST_CANDIDATES, _MOST_GUESSES, _MOST_PARTS = 8, 2, 32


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

    @property
    def weight(self) -> Weight:
        weight = self.old or self.new
        assert weight
        if self.new and self.untied_from and self.new.tensor.name != weight.tensor.name:
            return self.new
        return weight


def _weights(model: Graph) -> dict[Tensor, Weight]:
    found = {t: Weight(t, data) for t in weights_of(model) if (data := stored_value(t))}
    for weight in found.values():
        with suppress(Error):  # if its scale cannot be read, its stored numbers are all there is
            weight.quantization = quantization_of(weight.tensor)
    return found


def _scaling(weight: Weight) -> Hashable:
    parts = map(stored_value, weight.quantization.parts if weight.quantization else ())
    return weight.data.elem_type, *(data and data.content_key() for data in parts)


def _content(weight: Weight) -> Hashable:
    """Equal for weights that stand for the same numbers, in the same shape."""
    return weight.data.content_key(), _scaling(weight)


def _conversion(old: Weight, new: Weight) -> Status | None:
    if new.quantization:
        return None if old.quantization and _scaling(old) == _scaling(new) else "quantised"
    if old.quantization:
        return "dequantised"
    return "cast" if old.data.elem_type != new.data.elem_type else None


def _has_one_layout(dims: tuple[int, ...]) -> bool:
    sizes = [size for size in dims if size != 1]
    return len(set(sizes)) == len(sizes)


def _is_rounded(old: Weight, delta: Delta) -> bool:
    """Whether many values are off, each by next to nothing."""
    if old.quantization or delta.new_nans or not ELEMENT_TYPES[old.data.elem_type].is_float:
        return False
    is_slight = 0 < delta.relative < _ROUNDING and delta.differing > old.count / 100
    return is_slight and delta.largest < 1e-3 * old.typical()


class _Replaced:
    """What one change has taken away."""

    def __init__(self, nodes: list[Node], weights: list[Weight]) -> None:
        self.weights, self.lookup = weights, Lookup(weights)
        self.convolutions = [node for node in nodes if _is_convolution(node)]
        self.by_content = {_content(weight): weight for weight in reversed(weights)}

    def candidates(self, new: Weight) -> list[Weight]:
        found = self.lookup.as_large_as(new)
        return found if len(found) <= _MOST_GUESSES else self.lookup.nearest(new, _MOST_CANDIDATES)


def _is_convolution(node: Node) -> bool:
    return node.standard_op in ("Conv", "ConvTranspose") and len(node.inputs) > 1


def _read_by(items: list[NodeOrValue]) -> Iterator[Tensor]:
    return (tensor for node in nodes_among(items) for tensor in node.inputs)


class Ledger:
    """`accounts` has an entry for each new weight, by its tensor. Two are read at a time."""

    def __init__(self, result: Comparison) -> None:
        self._result = result
        self._old, self._new = _weights(result.old), _weights(result.new)
        self._scales = {
            tensor
            for weight in (*self._old.values(), *self._new.values())
            if (how := weight.quantization)
            for tensor in how.parts
        }
        self._by_content = {_content(w): w for w in reversed(self._old.values())}
        self._lookup = Lookup(list(self._old.values()))
        self._partners = self._in_same_place()
        rewired = {b for change in result.changes for a, b in change.rewired.values() if a}
        paired = ((a, b) for a, b in result.values.items() if b in self._partners)
        self._moved = {b for a, b in paired if b not in rewired and result.has_moved(a, b)}
        self._neighbours = self._in_same_change()
        self._by_name = {tensor.name: weight for tensor, weight in self._old.items()}
        kept = (self._by_content.get(_content(weight)) for weight in self._new.values())
        self._living = {*self._partners.values(), *kept}
        with np.errstate(all="ignore"):
            self.accounts = {tensor: self._account(w) for tensor, w in self._new.items()}
        self._mark_untied()
        used = [(w, a.status) for a in self.accounts.values() for w in (a.old, *a.sources) if w]
        self._agreeing = {weight.tensor for weight, status in used if status != "changed"}
        #: The old weights that went into a convolution.
        self.folded = {
            weight.tensor
            for account in self.accounts.values()
            if "folded" in (account.status, account.form)
            for weight in account.sources
        }
        found = {_content(weight) for weight in (*(w for w, _ in used), *self._new.values())}
        self.dropped = {
            tensor: Account("dropped", weight, None, equal_to=self._transposed_twin(weight))
            for tensor, weight in self._old.items()
            if _content(weight) not in found and tensor not in self._scales
        }

    def _mark_untied(self) -> None:
        in_place = [a for t, a in self.accounts.items() if a.old and a.old is self._partners.get(t)]
        intact = {account.old: account.new for account in in_place if account.status == "same"}
        for account in in_place:
            if account.status in ("changed", "resized"):
                account.untied_from = intact.get(account.old)

    def explains(self, tensor: Tensor) -> bool:
        """Whether a stored value is a scale, or was found to agree with its counterpart."""
        account = self.accounts.get(tensor)
        return account.status not in ("new", "changed") if account else tensor in self._agreeing

    @cached_property
    def _unchanged(self) -> Lookup:
        return Lookup([a.old for a in self.accounts.values() if a.old and a.status in EXACT])

    def _transposed_twin(self, old: Weight) -> Weight | None:
        """Find a weight that is still there and holds these values, as after they were tied."""
        if len(old.dims) == 2 and old.count > SMALL:
            for twin in self._unchanged.nearest(old, 1):
                if math.isclose(twin.moments[1], old.moments[1], rel_tol=_ROUNDING):
                    return twin if self._measured(twin, old).status == "transposed" else None
        return None

    def _in_same_place(self) -> dict[Tensor, Weight]:
        """Return, for a new weight, the old one that its reader's counterpart had in that slot."""
        pairs = [pair for change in self._result.changes for pair in change.rewired.values()]
        partners = {}
        for ours, theirs in (*pairs, *self._result.values.items()):
            if ours is not None and theirs is not None and stored_source(ours) in self._old:
                partners[stored_source(theirs)] = self._old[stored_source(ours)]
        return partners

    def _in_same_change(self) -> dict[Tensor, _Replaced]:
        """Return, for a new weight, what its reader has replaced."""
        found: dict[Tensor, _Replaced] = {}
        for change in self._result.changes:
            ours = [*_read_by(change.old), *(a for a, _ in change.feeds)]
            old = [self._old[s] for s in dict.fromkeys(map(stored_source, ours)) if s in self._old]
            if old and change.category != "cosmetic":
                replaced = _Replaced(nodes_among(change.old), old)
                for tensor in (*_read_by(change.new), *(b for _, b in change.feeds)):
                    found.setdefault(stored_source(tensor), replaced)
        return found

    def _account(self, new: Weight) -> Account:
        account = self._from_one(new)
        # A bias that was added after a convolution has the same values within it.
        has_moved = new.tensor in self._moved or new.tensor not in self._partners
        has_moved &= len(new.dims) == 1 and any(map(_is_convolution, new.tensor.readers))
        has_moved &= account.status in EXACT
        if (has_moved or account.status in ("changed", "resized", "new")) and new.is_dense:
            with suppress(*MISFITS):
                return self._from_several(new, account)
        return account

    def _from_one(self, new: Weight) -> Account:
        partner, equal = self._partners.get(new.tensor), self._by_content.get(_content(new))
        if new.is_absent and not (partner and partner.dims != new.dims):
            is_alike = partner and partner.data.content_key() == new.data.content_key()
            old = partner or equal or self._namesake(new)
            return Account("unread", old, new, error=0 if is_alike else math.inf)
        if partner and _content(partner) == _content(new):
            return Account("same", partner, new)
        if partner is None:
            return self._from_elsewhere(new, equal)
        account = self._measured(partner, new)
        account.equal_to = equal if new.count > 1 else None
        if account.status in ("changed", "resized") and new.tensor in self._moved:
            # Exporters number their weights afresh, so a name alone proves nothing.
            found = self._from_elsewhere(new, equal)
            return found if found.old and found.error < account.error else account
        return account

    def _from_elsewhere(self, new: Weight, equal: Weight | None) -> Account:
        replaced = self._neighbours.get(new.tensor)
        own = replaced.by_content.get(_content(new)) if replaced else None
        if own or (equal and new.count > SMALL):
            return Account("same", own or equal, new)
        if new.tensor in self._scales or self._is_scale(new):
            return Account("scale", None, new)
        near, best = replaced.candidates(new) if replaced else [], None
        for tried in (self._measured(weight, new) for weight in near):
            if tried.status != "changed":
                return tried
            best = tried if best is None or tried.error < best.error else best
        if new.count > SMALL:
            others = (w for w in self._lookup.nearest(new, _MOST_GUESSES) if w not in near)
            found = next(filter(self._is_credible, (self._measured(w, new) for w in others)), None)
            best = min(filter(None, (best, found)), key=lambda a: a.error, default=None)
        if best is None and (named := self._namesake(new)):
            best = self._measured(named, new)
        return best or Account("same" if equal else "new", equal, new)

    @cached_property
    def _former(self) -> dict[Node, Node]:
        return {theirs: ours for ours, theirs in self._result.nodes.items()}

    def _derivations(self, new: Weight) -> Iterator[tuple[Status, Derived]]:
        replaced = self._neighbours.get(new.tensor)
        nodes = [*map(self._former.get, new.tensor.readers)]
        nodes += replaced.convolutions[:_MOST_PARTS] if replaced else []
        for node in dict.fromkeys(nodes):
            if node and _is_convolution(node):
                yield from (("folded", each) for each in folded(node, new, self._result.nodes))
        if replaced and len(replaced.weights) <= _MOST_PARTS:
            parts = [weight for weight in replaced.weights if weight.is_dense]
            yield from (("joined", each) for each in joined(parts, new))

    def _from_several(self, new: Weight, best: Account) -> Account:
        """Return the account of a weight as folded or joined, if that explains it better."""
        least = best.error if best.status in ("changed", *EXACT) else math.inf
        for status, (expected, tensors) in self._derivations(new):
            sources = [self._old[tensor] for tensor in tensors if tensor in self._old]
            found = fit(expected, new)
            old = next((w for w in sources if w.count == new.count), next(iter(sources), None))
            if found.layout or old is None:
                continue
            if not found.beyond.differing and best.status in EXACT:
                return Account(best.status, best.old, new, status, sources=sources)
            if not found.beyond.differing:
                return Account(status, old, new, error=found.error, sources=sources)
            if found.error < least:
                least = found.error
                best = Account("changed", old, new, status, least, found.beyond, sources=sources)
        return best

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

    def _measured(self, old: Weight, new: Weight) -> Account:
        if old.count != new.count:
            return Account("resized", old, new, error=math.inf)
        if old.is_absent:
            return Account("unread", old, new, error=math.inf)
        unknown = Account("changed", old, new, error=math.inf)
        delta = self._result.deltas.get((old.data, new.data))
        # Sparse tensors may stand for more values than memory holds.
        if not (old.is_numeric and new.is_numeric) or (old.data.sparse and new.data.sparse):
            if delta is None:
                return unknown
            is_same = not delta.differing and _scaling(old) == _scaling(new)
            return Account("same" if is_same else "changed", old, new, "", delta.relative, delta)
        form = _conversion(old, new)
        is_plain = not (form or new.quantization)
        # Without another layout to look for, neither need be in memory whole.
        is_in_place = is_plain and old.dims == new.dims and _has_one_layout(new.dims)
        try:
            if is_in_place and delta is None:
                delta = Delta.between(old.data, new.data)
            if delta and is_plain and (is_in_place or delta.relative < _RELATED):
                layout, error = "", delta.relative
            else:
                expected = Expected(old.read()[0], _ROUNDING * bool(old.quantization))
                found = fit(expected, new, has_own_step=bool(form))
                layout, error, delta = found.layout, found.error, found.beyond
        except MISFITS:
            return unknown
        if not delta.differing:
            exact: Status = "transposed" if layout == "transposed" else "reshaped"
            return Account(form or (exact if layout else "same"), old, new, layout, error)
        status: Status = "rounded" if not form and _is_rounded(old, delta) else "changed"
        return Account(status, old, new, " and ".join(filter(None, (layout, form))), error, delta)
