"""Whether trials in which the outputs agreed gave every change a chance to show.

They did if, at each divergence, the two values were equal while their nodes worked on varied values
and went through all their cases. A difference there that some later node hid is no such evidence:
other inputs may let it through.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from textir.analysis.boundary_values import AXIS_LOOKUPS, small_constant
from textir.analysis.dependence import Dependence, Level
from textir.analysis.numbering import attribute_key
from textir.equivalence.cases import is_telling
from textir.equivalence.demands import Requirement, demands
from textir.equivalence.divergences import Divergences, Pair, settings, source
from textir.equivalence.forests import ForestEvidence
from textir.equivalence.tables import row_changes, worst_rows
from textir.equivalence.tracing import Tracer
from textir.errors import clip
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.learned import learned_names
from textir.operators.traits import (
    ADDITIVE,
    CASTS,
    COMPARISONS,
    MEASURING,
    NORMALIZATIONS,
    REDUCTIONS,
    RELAYING,
    VIEWS,
)
from textir.sampling.arrays import Gap, Tolerance
from textir.sampling.distance import Likeness, differ_only_in_masks, likeness
from textir.sampling.probes import Values

#: Operators in which one change can make up for another, and which hide nothing by themselves.
_SMOOTH = {
    *(RELAYING | ADDITIVE | NORMALIZATIONS),
    *("Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Cast", "Concat"),
    *("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"),
}
#: Operators that use all of their first operand or none, and only a layout of the others.
_LAID_OUT = VIEWS | REDUCTIONS | MEASURING | {"Expand", "CastLike", "Split", "Resize"}
#: Attributes that act on every element in every run, and that can say one thing in several ways.
_LAYOUT_ATTRIBUTES = {
    *("axis", "axes", "perm", "keepdims", "allowzero", "pads", "auto_pad", "strides", "dilations"),
    *("kernel_shape", "transA", "transB", "to", "split", "num_outputs", "equation", "start", "end"),
}

#: As a share of a value's largest element. It is the rtol of float.
_PILED_ROUNDING = 1e-4
_OTHER_MASK = "masks with another number, which shows only if a whole row is masked"


def _name(tensor: Tensor) -> str:
    return clip(tensor.name) + (f" ({clip(tensor.producer.op)})" if tensor.producer else "")


class Evidence:
    """Gathers what trials show."""

    def __init__(
        self,
        divergences: Divergences,
        models: tuple[Dependence, Dependence],
        tolerance: Tolerance,
        forests: ForestEvidence,
    ) -> None:
        self.forests = forests
        self._divergences, self._models, self._tolerance = divergences, models, tolerance
        self._users: dict[Pair, list[Pair]] = {}
        for pair, parts in divergences.parts.items():
            for part in parts:
                self._users.setdefault(part, []).append(pair)
        self._likeness: dict[Pair, Likeness] = {}
        #: The same, with the trials at an edge.
        self._furthest: dict[Pair, Likeness] = {}
        self._telling: set[Pair] = set()
        self._beyond_masks: set[Pair] = set()
        self._tracer = Tracer()
        #: Whether a value's difference always reached one that reads it at about its full size.
        self._handed_on: dict[tuple[Pair, Pair], bool] = {}
        #: The ends that would be beyond a given rtol, but for the default atol.
        self._too_small: set[Pair] = set()
        self.watched: dict[Pair, None] = dict.fromkeys(divergences.found)
        for pair in divergences.found:
            if all(map(stored_value, pair)) and self._level(pair) == Level.FIXED:
                old, new = map(_stored, pair)
                self._likeness[pair] = likeness(old, new)
                self._note_if_too_small(pair, old, new)
                del self.watched[pair]
        self._unmet = list(demands(divergences, self.watched, models, forests.compared))
        # These often differ harmlessly: a shape said in another way, or a broadcast left out.
        self._watch_users([pair for pair in divergences.found if self._level(pair) < Level.DATA], 1)
        self._watch_users([pair for pair in divergences.found if _is_expanded(pair)], 2)
        self._reach = 4
        self.has_divergences = bool(divergences.found)

    def _level(self, pair: Pair) -> Level:
        return max(model(tensor) for model, tensor in zip(self._models, pair, strict=True))

    @property
    def needs_variety(self) -> bool:
        """Whether other values of the inputs could show more."""
        pairs = self._divergences.found
        return any(self._level(pair) == Level.DATA or _is_one_float(pair[0]) for pair in pairs)

    def _changed_nodes(self) -> Iterator[Node]:
        return (node for each in self._divergences.found.values() for node in each.old + each.new)

    @property
    def longest_stride(self) -> int:
        """Of the changed nodes. What they do at an edge depends on the rest that a size leaves."""
        strides = (node.attrs.get("strides") for node in self._changed_nodes() if not node.domain)
        return max((max(each) for each in strides if each), default=1)

    @property
    def may_overflow(self) -> bool:
        return any(node.op in CASTS | {"Mul", "Pow"} for node in self._changed_nodes())

    def probes(self, side: int) -> list[Tensor]:
        """Return the inner values that one model must give."""
        asked = [t for own, _, case in self._unmet if own == side for t in case.tensors]
        asked = [t for t in asked if self._models[side](t) or small_constant(t) is None]
        asked += self.forests.probes(side)
        return list(dict.fromkeys([*(pair[side] for pair in self.watched), *asked]))

    def needed(self, side: int) -> set[Tensor]:
        """Return those of the probes that have more to tell."""
        done = {p for p in self._likeness if self._level(p) == Level.FIXED}
        needed = {pair[side] for pair in self.watched if pair not in done}
        needed.update(t for own, _, case in self._unmet if own == side for t in case.tensors)
        return needed.union(self.forests.probes(side))

    def take(self, values: tuple[Values, Values], slack: float, is_edge: bool) -> bool:
        """Take in a trial, and say whether all divergences were equal in it, but for rounding.

        Where inputs are at an edge, values may be nothing but rounding, so none counts as apart.
        """
        self.forests.take(values)
        now: dict[Pair, Likeness] = {}
        for pair in self.watched:
            if pair[0] in values[0] and pair[1] in values[1]:
                old, new = values[0][pair[0]], values[1][pair[1]]
                sizes = [each.size for each in (old, new) if isinstance(each, np.ndarray)]
                if 0 in sizes and self._is_inner(pair):
                    continue  # its subgraph did not run
                if pair not in self._telling and (
                    self._level(pair) < Level.DATA or is_telling(old)
                ):
                    self._telling.add(pair)
                now[pair] = likeness(old, new, slack)
                if now[pair] == Likeness.APART and pair not in self._beyond_masks:
                    if not differ_only_in_masks(old, new, slack):
                        self._beyond_masks.add(pair)
                self._furthest[pair] = max(now[pair], self._furthest.get(pair, Likeness.SAME))
                if not is_edge:
                    self._note_if_too_small(pair, old, new, slack)
                    self._likeness[pair] = max(now[pair], self._likeness.get(pair, Likeness.SAME))
        if not is_edge:
            (self._follow if self._tolerance.is_default else self._trace)(values, now)
        self._unmet = [
            Requirement(side, tensor, case)
            for side, tensor, case in self._unmet
            if not case.is_met([values[side].get(t, small_constant(t)) for t in case.tensors])
        ]
        known = self._likeness | now
        apart = (pair for pair in self.watched if known.get(pair) == Likeness.APART)
        return all(self._level(pair) < Level.DATA or self._ends(pair, known) for pair in apart)

    def _note_if_too_small(self, pair: Pair, old: Any, new: Any, slack: float = 1) -> None:
        if not self._tolerance.is_default and self._is_end(pair):
            tolerance = replace(self._tolerance, slack=slack, least_size=0)
            if Gap.between("", old, new, tolerance).diverges:
                self._too_small.add(pair)

    def _follow(self, values: tuple[Values, Values], now: dict[Pair, Likeness]) -> None:
        """Rounding piles up until a value is just beyond the tolerance, and the next within."""
        gap = cache(lambda pair: Gap.between("", values[0][pair[0]], values[1][pair[1]]))
        for part in (pair for pair in now if now[pair] == Likeness.APART):
            for user in filter(now.__contains__, self._users.get(part, ())):
                goes_on = now[user] == Likeness.CLOSE and _is_as_large(gap(user), gap(part))
                self._handed_on[part, user] = goes_on and self._handed_on.get((part, user), True)

    def _trace(self, values: tuple[Values, Values], now: dict[Pair, Likeness]) -> None:
        def of(pair: Pair) -> tuple[Any, Any]:
            if pair in now:
                return values[0][pair[0]], values[1][pair[1]]
            return _stored(pair[0]), _stored(pair[1])

        stored = {p: found for p, found in self._likeness.items() if all(map(stored_value, p))}
        steps = (
            (part, user)
            for part, found in (stored | now).items()
            for user in self._users.get(part, ())
            if found == Likeness.APART and user in now and user not in self._divergences.found
        )
        self._tracer.take(steps, of)

    def _ends(self, part: Pair, known: dict[Pair, Likeness]) -> bool:
        """Whether all that reads a difference makes up for it, or is itself seen to differ."""
        users = self._users.get(part, [])
        if not users or part not in self._likeness or part[0] in self._models[0].graph.outputs:
            return False
        return all(
            user in known and (known[user] == Likeness.APART or self._is_made_up_for(part, user))
            for user in users
        )

    def _is_end(self, pair: Pair) -> bool:
        return pair not in self._users or pair[0] in self._models[0].graph.outputs

    def _is_inner(self, pair: Pair) -> bool:
        return any(
            tensor.producer and tensor.producer.graph is not model.graph
            for model, tensor in zip(self._models, pair, strict=True)
        )

    def _differs(self, pair: Pair) -> bool:
        """A stored value has no rounding to excuse it."""
        least = Likeness.CLOSE if all(map(stored_value, pair)) else Likeness.RESHAPED
        return self._likeness.get(pair, Likeness.SAME) >= least

    def _watch_users(self, pairs: list[Pair], steps: float) -> None:
        """Watch what follows these pairs, for so many steps that depend on the inputs' values."""
        waiting, seen = [(pair, steps) for pair in pairs], set(pairs)
        for pair, left in waiting:
            for user in self._users.get(pair, ()):
                self.watched[user] = None
                after = left - (self._level(user) == Level.DATA)
                if after > 0 and user not in seen:
                    seen.add(user)
                    waiting.append((user, after))

    def widen(self) -> bool:
        """Watch what follows a difference, to see where it ends. Return whether that is new."""
        loose = [
            pair
            for pair in filter(self._differs, self._likeness)
            if any(user not in self.watched for user in self._users.get(pair, ()))
        ]
        if loose:
            self._reach *= 4  # each widening loads the models again
            self._watch_users(loose, self._reach)
        return bool(loose)

    def suspects(self) -> list[str]:
        """Name the divergences that were not the same to the bit, the furthest apart first."""
        found = {
            pair: self._furthest.get(pair) or self._likeness.get(pair)
            for pair in self._divergences.found
        }
        order = sorted(found, key=lambda pair: -(found[pair] or 0))
        return [
            _name(pair[1])
            for pair in order
            if found[pair] not in (None, Likeness.SAME, Likeness.RESHAPED)
        ]

    def unseen(self, but_masks: bool = False) -> list[str]:
        found = dict.fromkeys((*self.forests.unseen(), *self._unseen()))
        return [each for each in found if not (but_masks and each.endswith(_OTHER_MASK))]

    def _unseen(self) -> Iterator[str]:
        for pair in self._likeness:
            if not self._differs(pair):
                continue
            for user in self._users.get(pair, ()):
                is_shown = self._differs(user) and not self._tracer.is_hidden(pair, user)
                is_shown = is_shown or self._handed_on.get((pair, user), False)
                if not is_shown and not self._is_made_up_for(pair, user):
                    if self._is_other_mask(pair, user):
                        yield f"{_name(pair[1])} {_OTHER_MASK}"
                        continue
                    yield f"{_name(pair[1])} differs, but {_name(user[1])} hid that in every trial"
            is_end = self._is_end(pair)
            if is_end and self._likeness[pair] == Likeness.APART and self._tolerance.atol is None:
                if self._tolerance.is_default or pair in self._too_small:
                    yield f"{_name(pair[1])} differs, but is too small to judge without --atol"
        for pair in self._divergences.found:
            if pair not in self._likeness:
                yield f"{_name(pair[1])} never ran, or cannot be looked at"
            else:
                yield from self._idle_attributes(pair)
        for side, tensor, case in self._unmet:
            yield f"{_name(tensor)} {case.lack}" + ("" if side else ", in the old model")

    def is_worth_searching(self) -> bool:
        """Whether made-up inputs may show what is unseen. An empty mask has been tried."""
        is_open = any(not each.endswith(_OTHER_MASK) for each in self._unseen())
        return is_open or self.forests.is_worth_searching()

    def _is_other_mask(self, part: Pair, user: Pair) -> bool:
        is_apart = self._likeness[part] == Likeness.APART and part not in self._beyond_masks
        return is_apart and user[0].producer is not None and user[0].producer.op == "Softmax"

    def _is_made_up_for(self, part: Pair, user: Pair) -> bool:
        """Whether a difference ends at `user` for a reason that holds on other inputs too."""
        node, model = user[0].producer, self._models[0]
        if node is None or user not in self._telling:
            return False
        if self._likeness[part] == Likeness.RESHAPED:
            return True
        if node.op in ("Slice", *AXIS_LOOKUPS) and source(node.inputs[0]) is part[0]:
            if self._level(part) == Level.FIXED < self._level(user):
                return False  # other sizes read other entries
        if all(m.is_settled(t) for m, t in zip(self._models, user, strict=True)):
            return True
        if changed := self._divergences.found.get(user):
            return all(each.op in _SMOOTH | _LAID_OUT for each in changed.old + changed.new)
        if self._likeness[part] == Likeness.CLOSE:
            return node.op not in COMPARISONS
        is_data = node.input(0) is part[0] and node.op not in MEASURING
        if node.op in _LAID_OUT and not is_data:
            return self._level(part) < Level.DATA
        if node.op == "Slice" and not is_data:
            if not all(map(stored_value, part)):
                return self._level(part) < Level.DATA
            bounds = [_stored(t).astype(np.int64).clip(-(2**31 - 1), 2**31 - 1) for t in part]
            return np.array_equal(*bounds) or model.of_shape(node.inputs[0]) == Level.FIXED
        return (
            node.op in _SMOOTH and sum(map(self._differs, set(self._divergences.parts[user]))) > 1
        )

    def _idle_attributes(self, pair: Pair) -> Iterator[str]:
        """Name each changed attribute that no trial is known to have used."""
        a, b = pair[0].producer, pair[1].producer
        if not (a and b and a.op == b.op) or self._level(pair) == Level.FIXED:
            return
        ours, theirs = settings(a, self._models[0].graph), settings(b, self._models[1].graph)
        trees = {*learned_names(a), *learned_names(b)} if a in self.forests.compared else set()
        for name in sorted(ours.keys() & theirs.keys() - _LAYOUT_ATTRIBUTES - trees):
            keys = [attribute_key(name, each[name], lambda _: None) for each in (ours, theirs)]
            had_effect = isinstance(ours[name], float) and self._likeness[pair] != Likeness.SAME
            if keys[0] != keys[1] and not had_effect and not self._differs(pair):
                yield f"{_name(pair[1])} has another {clip(name)}, which no trial brought out"

    def changed_rows(self) -> dict[Node, list[int]]:
        """Return the lookups in changed tables, each with the entries that differ most."""
        found = {}
        for pair in filter(self._differs, self._likeness):
            for node in (user[0].producer for user in self._users.get(pair, ())):
                is_table = node and node.op in AXIS_LOOKUPS and source(node.inputs[0]) is pair[0]
                if node and is_table and all(map(stored_value, pair)):
                    old, new = map(_stored, pair)
                    axis = node.attrs.get("gather_axis", node.attrs.get("axis", 0))
                    is_numeric = old.dtype != object and old.size
                    if is_numeric and old.shape == new.shape and -old.ndim <= axis < old.ndim:
                        tables = (np.moveaxis(table, axis, 0) for table in (old, new))
                        found[node] = worst_rows(row_changes(*tables))
        return found


def _is_as_large(later: Gap, earlier: Gap) -> bool:
    """Whether a tiny difference has kept a quarter of its size, in itself or beside its values."""
    if later.problem or earlier.problem or earlier.relative > _PILED_ROUNDING:
        return False
    return 4 * later.max_abs_diff >= earlier.max_abs_diff or 4 * later.relative >= earlier.relative


def _stored(tensor: Tensor) -> Any:
    data = stored_value(tensor)
    return data and data.array()


def _is_one_float(tensor: Tensor) -> bool:
    """Such as an epsilon or a bound, which only unusual values bring out."""
    value = small_constant(tensor)
    return value is not None and value.size == 1 and value.dtype.kind == "f"


def _is_expanded(pair: Pair) -> bool:
    return any(tensor.producer and tensor.producer.op == "Expand" for tensor in pair)
