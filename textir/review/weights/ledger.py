"""Where each weight of the new model comes from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from textir.analysis.layers.alike import stored_source
from textir.analysis.quantization.origins import ALIKE, Composition, OriginSearch
from textir.analysis.quantization.weights import scale_tensors
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.matching.changes import Comparison, NodeOrValue, nodes_among
from textir.matching.weight_roles import SMALL, is_quantized_operator, weights_of
from textir.operators.constants import stored_value
from textir.review.weights.account import (
    EXACT,
    RELATED,
    ROUNDING,
    Account,
    joined,
    measured,
    split,
)
from textir.review.weights.derived import Derived, folded
from textir.review.weights.lookup import Lookup
from textir.review.weights.swaps import misplaced
from textir.review.weights.weight import MISFITS, Weight, fit

_MOST_CANDIDATES, _MOST_GUESSES, _MOST_PARTS = 8, 2, 32
_UNEXPLAINED = ("changed", "resized", "new")


def _weights(model: Graph) -> dict[Tensor, Weight]:
    return {t: Weight.of(t, data) for t in weights_of(model) if (data := stored_value(t))}


def _search(weights: Iterable[Weight]) -> OriginSearch[Weight]:
    return OriginSearch(weight for weight in weights if weight.is_dense and not weight.is_raw)


def _alike(origins: Iterable[Composition[Weight]]) -> list[Composition[Weight]]:
    return [origin for origin in origins if origin.distance < ALIKE]


class _Replaced:
    """What one change has taken away."""

    def __init__(self, nodes: list[Node], weights: list[Weight]) -> None:
        self.weights, self.lookup = weights, Lookup(weights)
        self.convolutions = [node for node in nodes if _is_convolution(node)]
        self.by_content = {weight.content: weight for weight in reversed(weights)}

    def candidates(self, new: Weight) -> list[Weight]:
        found = self.lookup.as_large_as(new)
        return found if len(found) <= _MOST_GUESSES else self.lookup.nearest(new, _MOST_CANDIDATES)


def _is_convolution(node: Node) -> bool:
    return node.standard_op in ("Conv", "ConvTranspose") and len(node.inputs) > 1


def _read_by(items: list[NodeOrValue]) -> Iterator[Tensor]:
    return (tensor for node in nodes_among(items) for tensor in node.inputs)


def _best(best: Account, others: Iterable[Account]) -> Account:
    """Return the first account that agrees, or else the nearest."""
    for other in others if best.status in _UNEXPLAINED else ():
        if other.status != "changed":
            return other
        if best.status != "changed" or other.error < best.error:
            best = other
    return best


class Ledger:
    """`accounts` has an entry for each new weight, by its tensor. Two are read at a time."""

    def __init__(self, result: Comparison) -> None:
        self._result = result
        self._old, self._new = _weights(result.old), _weights(result.new)
        self._scales = {part for t in (*self._old, *self._new) for part in scale_tensors(t)}
        self._by_content = {w.content: w for w in reversed(self._old.values())}
        self._lookup = Lookup(list(self._old.values()))
        self._was_quantized = any(weight.quantization for weight in self._old.values())
        self._partners = self._in_same_place()
        rewired = {b for change in result.changes for a, b in change.rewired.values() if a}
        paired = ((a, b) for a, b in result.values.items() if b in self._partners)
        self._moved = {b for a, b in paired if b not in rewired and result.has_moved(a, b)}
        self._neighbours = self._in_same_change()
        self._by_name = {tensor.name: weight for tensor, weight in self._old.items()}
        kept = (self._by_content.get(weight.content) for weight in self._new.values())
        self._living = {*self._partners.values(), *kept}
        with np.errstate(all="ignore"):
            self.accounts = {tensor: self._account(w) for tensor, w in self._new.items()}
            self._regroup()
            places = {tensor: replaced.weights for tensor, replaced in self._neighbours.items()}
            self.accounts |= misplaced(self.accounts, places, self._old.values(), result)
            self.accounts = {t: self._for_every_reader(a) for t, a in self.accounts.items()}
        self._mark_untied()
        self._mark_added()
        used = [(w, a.status) for a in self.accounts.values() for w in (a.old, *a.sources) if w]
        self._agreeing = {weight.tensor for weight, status in used if status != "changed"}
        #: The old weights that went into a convolution.
        self.folded = {
            weight.tensor
            for account in self.accounts.values()
            if "folded" in (account.status, account.form)
            for weight in account.sources
        }
        found = {weight.content for weight in (*(w for w, _ in used), *self._new.values())}
        self.dropped = {
            tensor: Account("dropped", weight, None, equal_to=self._transposed_twin(weight))
            for tensor, weight in self._old.items()
            if weight.content not in found and not self._is_scale(weight)
        }
        self._mark_tied()

    def _mark_tied(self) -> None:
        """A quantised weight with two layouts stands for an old one and its transposed copy."""
        tied = {a.old: a for a in self.accounts.values() if a.new and a.new.variants()}
        for tensor, lost in list(self.dropped.items()):
            if lost.equal_to and (account := tied.get(lost.equal_to)):
                account.sources = [lost.equal_to, self.dropped.pop(tensor).weight]

    def _mark_added(self) -> None:
        """A weight is no change of an unlike one nearby, if that lives on in another."""
        accounts = self.accounts
        living = {a.old for a in accounts.values() if a.status in ("quantised", "dequantised")}
        for tensor, account in accounts.items():
            is_guess = tensor not in self._partners and not (account.flaw or account.equal_to)
            is_unlike = account.status == "changed" and account.error > 1
            is_whole = not account.sources and account.form != "split"
            if is_guess and is_unlike and is_whole and account.old in living:
                accounts[tensor] = Account("new", None, account.new)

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
        kept = (a for a in self.accounts.values() if a.status in (*EXACT, "quantised"))
        return Lookup([account.old for account in kept if account.old])

    def _transposed_twin(self, old: Weight) -> Weight | None:
        """Find a weight that is still there and holds these values, as after they were tied."""
        if len(old.dims) == 2 and old.count > SMALL:
            for twin in self._unchanged.nearest(old, 1):
                if math.isclose(twin.moments[1], old.moments[1], rel_tol=ROUNDING):
                    return twin if self._is_transposed(twin, old) else None
        return None

    def _is_transposed(self, one: Weight, other: Weight) -> bool:
        """Tied weights are a model's largest, so only one of two plain ones is read whole."""
        if one.quantization or other.quantization or not (one.is_dense and other.is_dense):
            return self._measured(one, other).status == "transposed"
        if one.dims != other.dims[::-1] or one.data.elem_type != other.data.elem_type:
            return False
        turned, start = other.array().T.flat, 0
        for chunk in one.data.flat_chunks():
            if chunk.tobytes() != turned[start : start + chunk.size].tobytes():
                return False
            start += chunk.size
        return True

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
        if (has_moved or account.status in _UNEXPLAINED) and new.is_dense:
            with suppress(*MISFITS):
                return self._from_several(new, account)
        return account

    def _from_one(self, new: Weight) -> Account:
        partner, equal = self._partners.get(new.tensor), self._by_content.get(new.content)
        if new.is_absent and not (partner and partner.dims != new.dims):
            is_alike = partner and partner.data.content_key() == new.data.content_key()
            old = partner or equal or self._namesake(new)
            return Account("unread", old, new, error=0 if is_alike else math.inf)
        if partner and partner.content == new.content:
            return Account("same", partner, new)
        if partner and new.tensor in self._scales and not self._is_like_scale(partner, new):
            return Account("scale", partner if partner.tensor in self._scales else None, new)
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
        own = replaced.by_content.get(new.content) if replaced else None
        if own or (equal and new.count > SMALL):
            return Account("same", own or equal, new)
        if self._is_scale(new):
            return Account("scale", None, new)
        near, best = replaced.candidates(new) if replaced else [], None
        for tried in (self._measured(w, new) for w in near if w.tensor not in self._scales):
            if tried.status not in ("changed", "unread"):
                return tried
            best = tried if best is None or tried.error < best.error else best
        if new.count > SMALL:
            others = (w for w in self._guesses(new) if w not in near)
            found = next(filter(self._is_credible, (self._measured(w, new) for w in others)), None)
            best = min(filter(None, (best, found)), key=lambda a: a.error, default=None)
        if best is None and (named := self._namesake(new)):
            best = self._measured(named, new)
        if new.is_raw and (new.is_scaled or self._is_passed(new)) and not (best or equal):
            return Account("unread", None, new, error=math.inf)
        return best or Account("same" if equal else "new", equal, new)

    def _is_passed(self, new: Weight) -> bool:
        """Whether a function takes it, within which it may be scaled."""
        keys = {function.key for function in self._result.new.functions}
        return any(node.callee in keys for node in new.tensor.readers)

    @cached_property
    def _everywhere(self) -> OriginSearch[Weight]:
        return _search(weight for weight in self._old.values() if weight.tensor not in self._scales)

    def _guesses(self, new: Weight) -> list[Weight]:
        """Quantising blurs the sums by which weights are looked up, so it takes samples."""
        if not (new.is_dense and (new.quantization or self._was_quantized)):
            return self._lookup.nearest(new, _MOST_GUESSES)
        try:
            found = _alike(self._everywhere.singles(new.array()))
        except MISFITS:
            return []
        return [origin.sources[0] for origin in found[:_MOST_GUESSES]]

    @cached_property
    def _former(self) -> dict[Node, Node]:
        return {theirs: ours for ours, theirs in self._result.nodes.items()}

    def _folds(self, new: Weight) -> Iterator[Derived]:
        replaced = self._neighbours.get(new.tensor)
        nodes = [*map(self._former.get, new.tensor.readers)]
        nodes += replaced.convolutions[:_MOST_PARTS] if replaced else []
        for node in dict.fromkeys(nodes):
            if node and _is_convolution(node):
                yield from folded(node, new, self._result.nodes)

    def _from_several(self, new: Weight, best: Account) -> Account:
        """Return the account of a weight as folded or joined, if that explains it better."""
        least = best.error if best.status in ("changed", *EXACT) else math.inf
        for expected, tensors in self._folds(new):
            sources = [self._old[tensor] for tensor in tensors if tensor in self._old]
            found = fit(expected, new)
            old = next((w for w in sources if w.count == new.count), next(iter(sources), None))
            if found.layout or old is None:
                continue
            if not found.beyond.differing and best.status in EXACT:
                return Account(best.status, best.old, new, "folded", sources=sources)
            if not found.beyond.differing:
                return Account("folded", old, new, error=found.error, sources=sources)
            if found.error < least:
                least = found.error
                best = Account("changed", old, new, "folded", least, found.beyond, sources=sources)
        replaced = self._neighbours.get(new.tensor)
        if replaced and len(replaced.weights) <= _MOST_PARTS and not new.is_raw:
            parts = _search(w for w in replaced.weights if w.tensor not in self._scales)
            tried = ((joined(each, new), each.distance) for each in parts.joins_for(new))
            best = _best(best, (a for a, far in tried if far < ALIKE or a.status != "changed"))
        return best

    def _regroup(self) -> None:
        """Among all that is left over on both sides, find what was joined, and what was split."""
        news, olds = self._left_over()
        search = _search(olds)
        for new in news if len(olds) > 1 else ():
            with suppress(*MISFITS):
                found = (joined(origin, new) for origin in _alike(search.joins_for(new)))
                self.accounts[new.tensor] = _best(self.accounts[new.tensor], found)
        news, olds = self._left_over()
        search = _search(news)
        for old in olds if len(news) > 1 else ():
            with suppress(*MISFITS):
                for pieces in _alike(search.joins_for(old)):
                    for new, account in zip(pieces.sources, split(old, pieces), strict=True):
                        self.accounts[new.tensor] = _best(self.accounts[new.tensor], [account])

    def _left_over(self) -> tuple[list[Weight], list[Weight]]:
        """Return the new weights that nothing explains, and the old ones that explain nothing."""
        news, used = [], set[Weight | None]()
        for tensor, account in self.accounts.items():
            is_tuned = account.status == "changed" and not account.sources
            is_in_place = tensor in self._partners and tensor not in self._moved
            is_tuned &= account.error < RELATED or is_in_place
            if account.status in _UNEXPLAINED and not is_tuned:
                news.append(self._new[tensor])
            else:
                used.update((account.old, *account.sources))
        olds = [weight for weight in self._old.values() if weight not in used]
        return self._searchable(news), self._searchable(olds)

    def _searchable(self, weights: list[Weight]) -> list[Weight]:
        large = (w for w in weights if w.count > SMALL and w.tensor not in self._scales)
        return [weight for weight in large if weight.is_dense and not weight.is_raw]

    def _for_every_reader(self, account: Account) -> Account:
        """Each reader of a tied weight brings its own scales and attributes."""
        old, new = account.old, account.new
        if old and new and account.status in (*EXACT, "quantised") and old.count == new.count:
            others = (self._measured(old, variant) for variant in new.variants())
            return next((other for other in others if other.status == "changed"), account)
        return account

    def _is_credible(self, guess: Account) -> bool:
        """Mere nearness counts only for an old weight that is not known to live on elsewhere."""
        if guess.status not in ("changed", "unread"):
            return True
        return guess.error < RELATED and guess.old not in self._living

    def _is_like_scale(self, old: Weight, new: Weight) -> bool:
        """Scales of another shape or type are judged by the weight that they give."""
        is_alike = old.dims == new.dims and old.data.elem_type == new.data.elem_type
        return is_alike and self._is_scale(old)

    def _is_scale(self, weight: Weight) -> bool:
        is_single = weight.count == 1 and any(map(is_quantized_operator, weight.tensor.readers))
        return weight.tensor in self._scales or (is_single and not weight.quantization)

    def _namesake(self, new: Weight) -> Weight | None:
        """Quantisers and optimisers add an ending to a weight's name."""
        name = new.tensor.name
        old = self._by_name.get(name) or self._by_name.get(name.rpartition("_")[0])
        return old if old and old.count == new.count else None

    def _measured(self, old: Weight, new: Weight) -> Account:
        return measured(old, new, self._result.deltas.get((old.data, new.data)))
