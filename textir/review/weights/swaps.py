"""Finding weights that agree with old ones, but are not used in their place.

Equal values pair the nodes that read them, and so show a swap in the graph. Others do not.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from textir.analysis.dataflow import closure
from textir.analysis.keyed import grouped
from textir.ir.graph import Graph
from textir.ir.tensor import Tensor
from textir.ir.walk import all_nodes
from textir.matching.changes import Comparison
from textir.operators import traits
from textir.review.weights.account import Account, measured
from textir.review.weights.joins import is_misjoined, sole_use
from textir.review.weights.weight import Weight

MISJOINED = "its parts are in the wrong order or place"
_LINEAR = traits.PRODUCTS | traits.CONVOLUTIONS | traits.ATTENTION

#: For each new weight, the old ones whose values it holds.
_Held = Mapping[Tensor, list[Weight]]


def _circling(held: _Held, places: _Held) -> Iterator[tuple[Tensor, Weight]]:
    """Yield those that hold what another's reader has replaced, each with its own predecessor."""
    strangers = [t for t in held if t in places and set(held[t]).isdisjoint(places[t])]
    holders = {weight: tensor for tensor in strangers for weight in held[tensor]}

    def ousted(tensor: Tensor) -> list[Weight]:
        counts = {weight.count for weight in held[tensor]}
        return [old for old in places[tensor] if old in holders and old.count in counts]

    def successors(tensor: Tensor) -> list[Tensor]:
        return [holders[old] for old in ousted(tensor)]

    # If they have merely moved up, as after a layer that went, the way does not lead back.
    circling = (t for t in strangers if t in closure(successors(t), successors))
    return ((tensor, ousted(tensor)[0]) for tensor in circling)


def _earlier(model: Graph, weights: list[Tensor]) -> list[int]:
    """Return for each weight, as bits, those whose results its product needs."""
    users = grouped(range(len(weights)), lambda at: sole_use(weights[at]))
    earlier, reached = [0] * len(weights), dict[Tensor, int]()
    for node in all_nodes(model):
        before = 0
        for tensor in () if node.standard_op in traits.MEASURING else node.inputs:
            before |= reached.get(tensor, 0)
        own = users.get(node, []) if traits.qualified_op(node) in _LINEAR else []
        for at in own:
            earlier[at] = before
        after = before | sum(1 << at for at in own)
        reached |= {output: after for output in node.outputs if output.name}
    return earlier


def _bits(number: int) -> Iterator[int]:
    while number:
        yield (number & -number).bit_length() - 1
        number &= number - 1


def _overtaking(held: _Held, result: Comparison) -> Iterator[tuple[Tensor, Weight]]:
    """Yield those that now come before weights that they came after. No pairing is needed."""
    news, olds = list(held), [weights[0] for weights in held.values()]
    was, now = _earlier(result.old, [w.tensor for w in olds]), _earlier(result.new, news)
    crossed = {(a, b) for a in range(len(news)) for b in _bits(now[a] & ~was[a]) if was[b] >> a & 1}
    blamed = list[int]()
    while crossed:  # the ones that moved have crossed all that lie between them
        counts = Counter(at for pair in crossed for at in pair).most_common()
        worst = {at for at, count in counts if count == counts[0][1]}
        blamed += worst
        crossed = {pair for pair in crossed if worst.isdisjoint(pair)}
    for alike in grouped(blamed, lambda at: olds[at].count).values():
        ours = sorted(alike, key=lambda at: was[at].bit_count())
        theirs = sorted(alike, key=lambda at: now[at].bit_count())
        yield from ((news[b], olds[a]) for a, b in zip(ours, theirs, strict=True) if a != b)


def _against(own: Weight, found: Account) -> Account:
    assert found.new
    if found.sources or found.form == "split":
        return replace(found, status="changed", old=own, error=math.inf, flaw=MISJOINED)
    account = measured(own, found.new)
    return replace(account, equal_to=found.old) if account.status == "changed" else account


def misplaced(
    accounts: Mapping[Tensor, Account], places: _Held, old: Iterable[Weight], result: Comparison
) -> dict[Tensor, Account]:
    """Return new accounts for them. `places` has what each new weight's reader has replaced."""
    copies = Counter(weight.content for weight in old)
    held = {
        tensor: account.sources or [account.old]
        for tensor, account in accounts.items()
        if account.old and account.status in ("quantised", "dequantised", "joined")
    }
    # Of several equal weights, any may have been found.
    held = {t: found for t, found in held.items() if all(copies[w.content] == 1 for w in found)}
    if not held:
        return {}
    owners = {
        tensor: parts[0]
        for tensor, parts in held.items()
        if parts[1:] and is_misjoined([part.tensor for part in parts], tensor)
    }
    rest = {tensor: weights for tensor, weights in held.items() if tensor not in owners}
    owners |= dict([*_circling(rest, places), *_overtaking(rest, result)])
    return {tensor: _against(own, accounts[tensor]) for tensor, own in owners.items()}
