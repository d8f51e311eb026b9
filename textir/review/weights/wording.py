"""The account of the weights in words: one line on all, the outliers, and the change by layer."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from textir.analysis.describe import describe_tensor
from textir.analysis.keyed import grouped
from textir.analysis.layers.layer import Layer
from textir.analysis.quantization.counts import parameter_count
from textir.errors import clip, plural, short_count
from textir.ir.tensor import Tensor
from textir.matching.changes import NAME, Change
from textir.matching.details import literal, spell_delta
from textir.matching.weight_roles import SMALL
from textir.review.entries import Entry, Rank, some_of
from textir.review.places import Places, around, spell, stack_member, stem
from textir.review.risk import Risk
from textir.review.weights.account import EXACT, Account
from textir.review.weights.ledger import Ledger
from textir.review.weights.swaps import MISJOINED

#: Up to this many changed weights are listed one by one.
_FEW = 8
_LOSSY = ("cast", "quantised", "dequantised")
_CONVERTED = (*_LOSSY, "rounded", "folded", "joined", "split")
#: A conversion that loses more than this share of a weight is odd, whatever the others lose.
_COARSE = 0.3
_STRAY = "not rounded to the nearest step"
_WORDS = {
    "same": "the same",
    "rounded": "the same but for rounding",
    "unread": "not read",
    "scale": "new scales and zero points",
}


def percent(share: float) -> str:
    return "?" if not math.isfinite(share) else f"{100 * share:.{3 if share >= 1 else 2}g}%"


def _overall(accounts: Iterable[Account]) -> float:
    """Return the relative change of some weights, taken as one vector."""
    deltas = [(a.error, a.delta.old_squares) for a in accounts if a.delta]
    size = sum(squares for _, squares in deltas)
    moved = sum(error**2 * squares for error, squares in deltas)
    return math.sqrt(moved / size) if size else max((e for e, _ in deltas), default=math.inf)


@dataclass
class LayerChange:
    """How far the weights of some layers, or one weight, have moved."""

    layers: list[Layer]
    accounts: list[Account] = field(default_factory=list)

    @property
    def name(self) -> str:
        return spell(self.layers) if self.layers else clip(self.accounts[0].weight.tensor.name, 50)

    @property
    def changed(self) -> list[Account]:
        return [account for account in self.accounts if account.status == "changed"]

    @property
    def relative(self) -> float:
        return _overall(self.changed) if self.changed else 0.0

    @property
    def note(self) -> str:
        if not self.changed:
            return "frozen"
        frozen = len(self.accounts) - len(self.changed)
        share = f", {frozen:,} of {len(self.accounts):,} frozen" if frozen else ""
        return percent(self.relative) + share


class WeightWords:
    """Words a ledger. `changes` gives the change, if any, that shows a new weight in the text."""

    def __init__(self, ledger: Ledger, places: Places, changes: dict[Tensor, Change]) -> None:
        self._places, self._changes = places, changes
        self.accounts = list(ledger.accounts.values())
        self._dropped = list(ledger.dropped.values())
        self._counts = Counter(account.status for account in self.accounts)
        self._changed = self._with("changed")

    def _with(self, *statuses: str) -> list[Account]:
        return [a for a in (*self.accounts, *self._dropped) if a.status in statuses]

    @property
    def differ(self) -> bool:
        is_lost = any(account.equal_to is None for account in self._dropped)
        is_moved = any(account.error for account in self._with("unread"))
        return is_lost or is_moved or not self._counts.keys() <= {*EXACT, "unread"}

    @property
    def is_bulk(self) -> bool:
        return len(self._changed) > _FEW or len(self._with(*_CONVERTED)) > _FEW

    def summary(self) -> str:
        """Account for every weight of the new model."""
        total, parts = len(self.accounts), []
        if self._counts.keys() <= {"same"} and not self._dropped:
            return f"unchanged ({plural(total, 'tensor')})" if total else "none"
        for status, count in self._counts.most_common():
            is_tuned = status == "same" and len(self._changed) > _FEW
            part = f"{count:,} {'frozen' if is_tuned else _WORDS.get(status, status)}"
            if status == "changed" and 0 < (overall := _overall(self._changed)) < math.inf:
                part += f" (by {percent(overall)})"
            elif status in _LOSSY and (worst := max(a.error for a in self._with(status))):
                loose = sum(bool(account.strays) for account in self._with(status))
                part += f" (error up to {percent(worst)}{f'; {loose:,} {_STRAY}' * bool(loose)})"
            parts.append(part)
        if len(self._changed) > _FEW and "same" not in self._counts:
            parts.append("none frozen")
        dropped = len(self._dropped)
        said = f"{plural(total, 'tensor')}: {', '.join(parts)}" if total else "none"
        return said + f"; {plural(dropped, 'old one')} dropped" * bool(dropped)

    def layers_of(self, account: Account) -> list[Layer]:
        weights = (weight for weight in (account.weight, account.new) if weight)
        found = next(filter(None, (self._places.of_value(w.tensor) for w in weights)), [])
        return [layer for layer in found if layer.parent]

    def _entry(self, sign: str, accounts: list[Account], text: str, rank: Rank) -> Entry:
        layers = [layer for account in accounts for layer in self.layers_of(account)]
        changes = [c for a in accounts if a.new and (c := self._changes.get(a.new.tensor))]
        entry = Entry(sign, NAME, text, rank, changes, layers, [accounts[0].weight.tensor])
        entry.count = len(accounts)
        entry.order = () if sign == "~" else (math.inf,)  # after the nodes that they came with
        if len(accounts) > 1 and layers:
            entry.place, entry.mentions = spell(layers), []
        elif len(accounts) > 1:
            entry.place += f" and {len(accounts) - 1:,} more"
        return entry

    def entries(self, has_bulk: bool, full: bool) -> Iterator[Entry]:
        yield from self._resized()
        rank = Rank.ODD if has_bulk or self.is_bulk else Rank.SINGLE
        outliers = self._outliers() if len(self._changed) > _FEW else {}
        listed = self._changed if full or len(self._changed) <= _FEW else list(outliers)
        for account in listed:
            is_plain = len(self._changed) > _FEW and account not in outliers
            text = self.words(account, outliers.get(account, ""))
            yield self._entry("~", [account], text, Rank.REPEATED if is_plain else rank)
        for sign, status in (("+", "new"), ("-", "dropped")):
            accounts = self._with(status)
            if full or len(accounts) <= 2:
                yield from (self._entry(sign, [a], self.words(a), Rank.SINGLE) for a in accounts)
            else:
                size = short_count(
                    parameter_count({a.weight.tensor: a.weight.data for a in accounts})
                )
                text = f"{len(accounts):,} {status} weights, {size} parameters"
                yield self._entry(sign, accounts, text, Rank.REPEATED)
        raw = [account for account in self.accounts if account.lacks_scale]
        for account in raw if full or len(raw) <= _FEW else ():
            yield self._entry("~", [account], self.words(account), Rank.SINGLE)
        converted, coarse = self._with(*_LOSSY, "rounded"), self._coarse()
        for account in self._with("transposed", "reshaped", "scale", *_CONVERTED):
            # If only its values changed, no other line names its place.
            is_alone = len(converted) <= _FEW and account in converted
            is_alone = is_alone and bool(account.new and account.new.tensor in self._changes)
            if account in coarse or is_alone:
                text = self.words(account) + coarse.get(account, "")
                is_lost = account.error > _COARSE
                entry = self._entry("~", [account], text, Rank.ODD if is_lost else Rank.SINGLE)
                entry.order = (Risk.OUTSIDE,) if is_lost else (math.inf,)
                yield entry
            elif full:
                yield self._entry("~", [account], self.words(account), Rank.REPEATED)

    def _role(self, account: Account) -> Hashable:
        return *map(stem, self.layers_of(account)[:1]), account.weight.dims

    def _usual(self, accounts: list[Account]) -> dict[Hashable, float]:
        """Return the median error of each role that several weights have."""
        peers = grouped(accounts, self._role).items()
        return {role: median(a.error for a in like) for role, like in peers if len(like) >= 3}

    def _coarse(self) -> dict[Account, str]:
        """Return the weights that a quantiser or a cast has served far worse than their like."""
        lossy, found = self._with(*_LOSSY), {}
        usual, loose = self._usual(lossy), sum(bool(account.strays) for account in lossy)
        for account in sorted(lossy, key=lambda account: -account.error):
            norm = usual.get(self._role(account), 0)
            if account.error > max(5 * norm, 0.01) and norm:
                found[account] = f", {account.error / norm:.0f}× as much as its like"
            elif account.error > max(2 * norm, _COARSE) or (account.strays and loose <= _FEW):
                found[account] = ""
        return found

    def words(self, account: Account, oddity: str = "") -> str:
        old, new, delta = account.old, account.new, account.delta
        types = dict.fromkeys(describe_tensor(weight.data) for weight in (old, new) if weight)
        parts = [" → ".join(types)]
        if account.untied_from:
            parts.append(f"no longer tied to {clip(account.untied_from.tensor.name, 60)}")
        if len(account.sources) > 1:
            parts.append(self._sources(account))
        if old and new and account.status == "changed":
            parts += [f"{account.form}, but differs"] if account.form else []
            parts += [oddity or self._oddity(account)]
            spelled = [literal(w.data) for w in (old, new) if w.data.count <= SMALL]
            if len(set(spelled)) == 2 and "…" not in "".join(spelled) and not account.form:
                parts[0] += f"  {' → '.join(spelled)}"
            elif delta:
                parts += [
                    f"changed by {percent(account.error)}" * (0 < account.error < math.inf),
                    spell_delta(delta, new.dims),
                ]
            elif not account.flaw:
                parts.append("differs, and its values cannot be compared")
        elif account.lacks_scale:
            parts.append("not compared, since no stored scale says what its integers stand for")
        elif account.status == "dropped":
            twin = account.equal_to
            parts.append(
                f"a transposed copy of {clip(twin.tensor.name, 60)}" if twin else "dropped"
            )
        else:
            parts += [account.form, account.status if account.status != account.form else ""]
            parts += [f"error {percent(account.error)}"] if 0 < account.error < math.inf else []
            parts += [f"{plural(account.strays, 'value')} {_STRAY}"] if account.strays else []
        return ", ".join(filter(None, parts))

    def _sources(self, account: Account) -> str:
        if account.flaw != MISJOINED:
            return f"from {plural(len(account.sources), 'old weight')}"
        # Exporters number the weights of MatMuls, so their layers say more.
        homes = (self._places.of_value(source.tensor) for source in account.sources)
        names = list(dict.fromkeys(layers[0].name for layers in homes if layers))
        if len(names) < len(account.sources):
            names = [source.tensor.name for source in account.sources]
        return f"from {some_of([clip(name, 60) for name in names], 4)}"

    def _resized(self) -> Iterator[Entry]:
        groups: dict[tuple[str, str], list[Account]] = {}
        for account in self._with("resized"):
            assert account.old and account.new
            before, after = account.old.dims, account.new.dims
            sizes = dict.fromkeys(
                f"{a} → {b}" for a, b in zip(before, after, strict=False) if a != b
            )
            layers = self.layers_of(account)
            if layers and len(before) == len(after):
                groups.setdefault((", ".join(sizes), stem(layers[0])), []).append(account)
            else:
                groups.setdefault((self.words(account), ""), []).append(account)
        for (text, _), accounts in groups.items():
            entry = self._entry("~", accounts, text, Rank.REPEATED)
            entry.order = (-len(accounts),)
            if entry.layers:
                entry.place, entry.mentions = spell(entry.layers), []
            entry.rank = Rank.SINGLE if len(set(entry.layers)) <= 1 else Rank.REPEATED
            yield entry

    def _oddity(self, account: Account) -> str:
        """Say what is strange about a changed weight in itself, if anything is."""
        delta = account.delta
        if account.equal_to:
            return f"now holds the values of {clip(account.equal_to.tensor.name, 60)}"
        if account.flaw:
            return account.flaw
        if delta is None:
            return ""
        if delta.new_nans:
            return "now has NaN"
        if delta.largest == math.inf:
            return "differs by infinity"
        if delta.old_squares and not delta.new_squares:
            return "now all zero"
        if delta.rows is None or len(delta.rows) < _FEW or delta.differing <= 4:
            return ""
        usual = float(
            np.quantile(delta.rows, 0.9 if len(delta.rows) < 1000 else 0.99, method="lower")
        )
        rows = np.flatnonzero(delta.rows > 25 * usual)
        if not rows.size:
            return ""
        shown = some_of(list(map(str, rows)), 4)
        which = f"row{'s' * (rows.size > 1)} {shown}"
        has_others = delta.rows.sum() > delta.rows[rows].sum() * 1.000001
        return f"{which} far more than the rest" if has_others else f"only {which}"

    def _outliers(self) -> dict[Account, str]:
        """Return those of many changed weights that changed in another way than the rest."""
        overall = median(account.error for account in self._changed)
        usual = self._usual(self._changed)
        sparse = [a for a in self._changed if a.delta and 100 * a.delta.differing <= a.weight.count]
        found = {}
        for account in sorted(self._changed, key=lambda account: -account.error):
            norm = usual.get(self._role(account), 2 * overall)
            if oddity := self._oddity(account):
                found[account] = oddity
            elif account.error > 3 * norm > 0 and account.error > overall:
                times = f"{account.error / norm:.0f}× as much as its like"
                found[account] = times if math.isfinite(account.error) else ""
            elif len(sparse) <= _FEW and account in sparse:
                found[account] = ""
        return found

    def by_layer(self) -> list[LayerChange]:
        """Return how far each layer has moved, if too many weights have changed to list them."""
        if len(self._changed) <= _FEW:
            return []
        order = {layer: index for index, layer in enumerate(self._places.root.walk())}
        rows: dict[Any, LayerChange] = {}
        for account in self._with("changed", *EXACT, *_CONVERTED):
            layer = next(iter(self.layers_of(account)), None)
            if layer:
                free = [each for each in (layer, *around(layer)) if each not in self._places.trunk]
                layer = stack_member(layer) or (free[-1] if free else layer)
            row = rows.setdefault(layer or account, LayerChange([layer] if layer else []))
            row.accounts.append(account)
        return sorted(rows.values(), key=lambda r: order.get(r.layers[0], 0) if r.layers else 1e9)

    def json(self) -> list[dict[str, Any]]:
        return [
            {
                "name": account.new and account.new.tensor.name,
                "old_name": account.old and account.old.tensor.name,
                "sources": [source.tensor.name for source in account.sources],
                "status": account.status,
                "form": account.form,
                "layer": next((layer.name for layer in self.layers_of(account)), ""),
                "relative_change": account.error if account.old and account.new else None,
                "not_nearest": account.strays,
            }
            for account in (*self.accounts, *self._dropped)
        ]


def fewer(rows: list[LayerChange], room: int) -> tuple[list[LayerChange], int]:
    """Join neighbours in a stack until the rows fit. Return them, and how many had to go."""
    size = 1
    while True:
        joined: list[LayerChange] = []
        for row in rows:
            last = joined[-1] if joined else None
            is_next = (
                last and last.layers and row.layers and stem(last.layers[0]) == stem(row.layers[0])
            )
            if last and is_next and bool(last.changed) == bool(row.changed):
                if len(last.layers) < size or not row.changed:
                    joined[-1] = LayerChange(last.layers + row.layers, last.accounts + row.accounts)
                    continue
            joined.append(row)
        if len(joined) <= room or size > len(rows):
            break
        size += max(1, size // 4)
    kept = {id(row) for row in sorted(joined, key=lambda row: -row.relative)[:room]}
    return [row for row in joined if id(row) in kept], len(joined) - len(kept)
