"""What one side did to the base, and how far that reaches."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from textir.analysis.dataflow import closure
from textir.ir import dtypes
from textir.ir.value_type import Dim, is_size
from textir.merging.version import ENDS, Computation, Key, Version
from textir.operators.traits import MEASURING, MOVING

#: Removing one of these relies on nothing around it.
INERT = {"Identity", "Dropout"}
#: Exporters share equal constants of up to about this many elements between unrelated nodes.
_LITERAL_COUNT = 32
#: Enough for the ones and zeros of a fresh normalisation.
_FILLER_COUNT = 1 << 16


class Rewiring(NamedTuple):
    """A slot of a kept step that reads another value now, or one that is defined anew."""

    reader: Key
    old: Key
    new: Key


class Edit:
    """The difference between `base` and `side`, by key."""

    def __init__(self, base: Version, side: Version) -> None:
        self.base, self.side, self.who = base, side, side.side
        #: Items whose counterpart could as well be another.
        self.ambiguous: set[Key] = set()
        old, new = base.steps, side.steps
        self.removed = {key: step for key, step in old.items() if key not in new}
        self.added = {key: step for key, step in new.items() if key not in old}
        self.changed = {key: step for key, step in new.items() if old.get(key, step) != step}
        #: Weights with other values, and those that are computed now, or computed no longer.
        self.revalued = {
            key: None
            for key in base.weights | side.weights
            if key in base.items and key in side.items and base.content(key) != side.content(key)
        }

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.changed or self.revalued)

    def equals(self, other: Edit) -> bool:
        ours, theirs = self.side, other.side
        return ours.steps == theirs.steps and all(
            ours.content(value) == theirs.content(value) for value in ours.weights | theirs.weights
        )

    def touches(self, key: Key) -> bool:
        return key in self.changed or key in self.removed or key in self.revalued

    def shares(self, key: Key, other: Edit) -> bool:
        """Whether a weight or a step of the base has become the same in both edits."""
        if key in other.revalued:
            return self.side.content(key) == other.side.content(key)
        return key in self.base.steps and self.side.steps.get(key) == other.side.steps.get(key)

    def changed_attributes(self, key: Key) -> list[str]:
        old, new = self.base.steps[key], self.changed.get(key)
        if new is None or new.op != old.op:
            return []
        return [n for n in old.attrs | new.attrs if old.attrs.get(n) != new.attrs.get(n)]

    def is_literal(self, value: Key) -> bool:
        """Whether a weight is more of a setting: a shape, an axis, a factor."""
        data = self.base.weights.get(value)
        if data is None:
            return False
        return data.count <= (_LITERAL_COUNT if data.elem_type == dtypes.INT64 else 1)

    def alters(self, key: Key, literals_only: bool = False) -> bool:
        """Whether a kept node does something else with what it is given."""
        old, new = self.base.steps[key], self.side.steps.get(key)
        if new is None:
            return False
        return (old.op, old.attrs) != (new.op, new.attrs) or any(
            self.base.content(a) != self.side.content(b)
            for a, b in zip_longest(old.inputs, new.inputs)
            if not literals_only or self.is_literal(a)
        )

    def redefines(self, key: Key) -> bool:
        """Whether a node is gone or has other settings. New weights alone do not count."""
        return key in self.replaced or self.alters(key, literals_only=True)

    def alters_within(self, key: Key) -> bool:
        """Whether a node's function, or one of its subgraphs, computes something else."""
        return not self.graphs.isdisjoint(self.base.runs(key))

    @cached_property
    def replaced(self) -> dict[Key, Computation]:
        """The base's nodes that are gone, or have become another operator."""
        old = self.base.steps
        recast = {key: old[key] for key, step in self.changed.items() if step.op != old[key].op}
        return {key: step for key, step in (self.removed | recast).items() if step.is_node}

    @cached_property
    def rewirings(self) -> list[Rewiring]:
        base, side = self.base, self.side
        return [
            Rewiring(key, old, new)
            for key, step in side.steps.items()
            if key in base.steps
            for old, new in zip(base.steps[key].inputs, step.inputs, strict=False)
            if old is not None and new is not None
            if old != new or base.producers.get(old) != side.producers.get(new)
        ]

    @cached_property
    def new_reads(self) -> list[tuple[Key, Key]]:
        """Each step, with a value of the base that it did not read before."""
        base = self.base
        return [
            (key, value)
            for key, step in (self.added | self.changed).items()
            for value in dict.fromkeys(step.inputs)
            if value in base.items and (key in self.added or value not in base.steps[key].inputs)
        ]

    @cached_property
    def superseded(self) -> set[Key]:
        """Values whose readers have all moved on, as when a node is put after one."""
        base, side = self.base, self.side
        moved = {r.old for r in self.rewirings if r.old != r.new} & side.readers.keys()
        return {v for v in moved if set(base.readers[v]).isdisjoint(side.readers[v])}

    @cached_property
    def fusions(self) -> tuple[dict[Key, Key], dict[Key, Key]]:
        """Nodes that may have taken in a removed one, and the values between the two."""
        base = self.base
        hosts: dict[Key, Key] = {}
        shifted: dict[Key, Key] = {}
        for upward in (True, False):
            # Each value that a removed node could be carried to, with the step before it.
            trail: dict[Key, tuple[Key, Key]] = {
                value: (key, None)
                for key, step in self.replaced.items()
                if key in self.removed and step.standard_op not in INERT
                for value in (step.inputs if upward else step.outputs)
            }
            waiting = list(trail)
            for value in waiting:
                lost = trail[value][0]
                for key in [base.node_of(value)] if upward else base.readers.get(value, ()):
                    if key not in self.side.steps or not (step := base.steps[key]).is_node:
                        continue
                    if self.alters(key) or self.alters_within(key):
                        hosts[key], on = lost, value
                        while on is not None and on not in shifted:
                            shifted[on], on = lost, trail[on][1]
                    elif step.standard_op in MOVING:  # a rewrite can carry a factor across it
                        for further in step.inputs[:1] if upward else step.outputs:
                            if further not in trail:
                                trail[further] = lost, value
                                waiting.append(further)
        return hosts, shifted

    def is_refitted(self, weight: Key) -> bool:
        """Whether a weight changed along with its readers, as when it is transposed or untied."""
        for key in self.base.readers.get(weight, ()):
            old, new = self.base.steps[key], self.side.steps.get(key)
            if new is None or weight not in new.inputs or key in self.fusions[0]:
                return True
            if (old.op, old.attrs) != (new.op, new.attrs):
                return True
        return False

    def is_filler(self, weight: Key) -> bool:
        """Whether a weight was all one value. Exporters share those between unrelated nodes."""
        data = self.base.weights.get(weight)
        if data is None or data.count > _FILLER_COUNT or data.fault():
            return False
        values = data.array().ravel()
        return bool((values == values[:1]).all())

    @cached_property
    def overtaken(self) -> dict[Key, Key]:
        """Kept nodes that have changed places with a neighbour, and that neighbour in the base."""
        base, side = self.base, self.side
        found: dict[Key, Key] = {}
        for key in self.changed:
            before, after = base.neighbours(key), side.neighbours(key)
            for way in (0, 1):
                arrived = {side.steps[k].op for k in after[1 - way] if k not in before[1 - way]}
                arrived -= {side.steps[k].op for k in after[way]}
                for passed in (k for k in before[way] if base.steps[k].op in arrived):
                    found[key] = passed
        return found

    @cached_property
    def retyped(self) -> dict[Key, bool]:
        """Values of which something known no longer holds. True if it is more than a size."""
        if not self:
            return {}
        found: dict[Key, bool] = {}
        symbols: dict[Dim, Dim] = {}
        for value, old in self.base.types.items():
            new = self.side.types.get(value)
            if new is None or (old.shape is not None and new.shape is None):
                continue
            rank = None if old.shape is None else len(old.shape)
            if old.elem_type != new.elem_type or rank not in (None, len(new.shape or ())):
                found[value] = True
            elif any(
                (a if is_size(a) else symbols.setdefault(a, b)) != b
                for a, b in zip(old.shape or (), new.shape or (), strict=False)
            ):
                found[value] = False
        return found

    @cached_property
    def refolded(self) -> set[Key]:
        """Values that a fold could work out in the base, and that may be others now."""
        base = self.base
        static = {value for value in base.weights if value not in base.producers}
        stale = static & self.revalued.keys()
        for key, step in base.nodes():
            needs = set(base.needs(key)) - {None}
            measures = step.standard_op in MEASURING
            if measures or needs <= static:
                static.update(step.outputs)
                if self.touches(key) or not needs.isdisjoint(self.retyped if measures else stale):
                    stale.update(step.outputs)
        return stale

    @cached_property
    def graphs(self) -> set[Key]:
        """The base's subgraphs and functions that compute something else, at any depth."""
        base = self.base
        found = {s.home for s in (self.added | self.changed | self.removed).values()}
        found |= {base.homes.get(value) for value in self.revalued}
        users: dict[Hashable, list[Key]] = {}
        for key, step in base.nodes():
            for used in base.runs(key):
                users.setdefault(used, []).append(step.home)
        reached = closure(found, lambda graph: users.get(graph, ()))
        return {graph for graph in reached if (ENDS, graph) in base.steps}
